//! Finds the SPIR-V and PTX modules in a file.
