//! From bytes to facts about a GPU kernel. This crate does no I/O.

pub mod container;
