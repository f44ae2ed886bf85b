//! From the paths on the command line to kernels: `files` finds and opens the inputs, `modules` unpacks them, and
//! `kernels` parses each module and pairs its kernels with their `launches`.

mod cubins;
pub mod files;
pub mod kernels;
pub mod lasting;
mod launch_use;
pub mod launches;
pub mod modules;
pub mod text;
