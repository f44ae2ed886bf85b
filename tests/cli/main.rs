//! The `kscan` binary, end to end. These are one test program so that it is linked once.

mod baseline;
mod baseline_version1;
mod cases;
mod config;
mod confirm;
mod confirm_breakdowns;
mod confirm_devices;
mod confirm_guesses;
mod confirm_kernels;
mod confirm_patching;
mod confirm_support;
mod contract;
mod docs;
mod formats;
mod hostile;
mod inputs;
mod launch;
mod libraries;
mod limits;
mod mutations;
mod nvidia;
mod project;
mod unchecked;
