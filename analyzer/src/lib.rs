//! From bytes to facts about a GPU kernel. This crate does no I/O.
//!
//! [`Module::parse`] reads SPIR-V or PTX, and [`Module::kernel`] lowers one entry point to the [`ir`]. Under a
//! [`launch::Setting`], [`facts`] proves what it can of each access, and [`eval`] runs a workgroup to find witnesses.

pub mod container;
pub mod eval;
pub mod facts;
pub mod ir;
pub mod kernel;
pub mod launch;
mod module;
pub mod names;
pub mod plural;
pub mod ptx;
mod source;
pub mod spirv;

pub use kernel::Kernel;
pub use module::{Entry, Format, MissingFeature, Module, Place, ReadError, Remedy};
pub use source::{ListingLine, SourceLine};
