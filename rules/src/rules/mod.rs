//! One file for each rule: its explanation, its check and its messages.

pub mod data_race;
pub mod divergent_barrier;
pub mod host_pointer;
pub mod invalid_launch;
pub mod misaligned;
pub mod out_of_bounds;
pub mod unguarded_index;
pub mod uninitialized_read;
pub mod unsupported_feature;

pub struct About {
    pub name: &'static str,
    pub summary: &'static str,
    pub explanation: &'static str,
    pub example_case: &'static str,
}
