//! From bytes to facts about a GPU kernel. This crate does no I/O.
//!
//! [`Module::parse`] reads SPIR-V or PTX, and [`Module::kernel`] lowers one entry point to the [`ir`]. Under a
//! [`launch::Setting`], [`facts`] proves what it can of each access, and [`eval`] runs a workgroup to find witnesses.

pub mod algebra;
pub mod container;
pub mod contract;
pub mod eval;
pub mod flow;
pub mod ir;
pub mod kernel;
pub mod launch;
pub mod model;
mod module;
pub mod names;
pub mod plural;
pub mod prove;
pub mod ptx;
mod source;
pub mod spirv;
pub mod witness;

pub use kernel::Kernel;
pub use module::{Entry, Format, MissingFeature, Module, Place, ReadError, Remedy};
pub use source::{ListingLine, SourceLine};
