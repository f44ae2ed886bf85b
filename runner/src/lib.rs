//! From findings to confirmations: runs a kernel on a device, with checks patched into its binary.
//!
//! A [`Session`] turns a finding into a [`Plan`] of the launch and a [`Watch`] of what to check, and hands both to a
//! worker process. There [`patch`] adds the checks, a driver runs the result, and the records that the device wrote
//! come back to be judged. Only `patch` changes a binary, and only `driver` knows an API.

mod device;
mod discovery;
mod driver;
mod guess;
mod job;
mod module_uses;
pub mod patch;
mod plan;
mod question;
mod record;
mod reliance;
mod runs;
mod session;
mod verdict;
mod watch;
mod worker;

pub use device::{Api, Device};
pub use job::{Failure, Job, Outcome};
pub use plan::{Addresses, Plan};
pub use session::{Candidate, Replayed, Session, Totals};
pub use verdict::{Confirmation, Status};
pub use watch::Watch;
pub use worker::{Worker, WorkerCommand, serve};
