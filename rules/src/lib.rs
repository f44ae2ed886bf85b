//! From facts about a GPU kernel to findings.
//!
//! ```
//! use kscan_analyzer::{Module, launch::Target};
//! use kscan_rules::{Level, Options, Rule, scan_kernel};
//!
//! let ptx = b".version 8.0 .target sm_80 .address_size 64
//!     .entry fill() .reqntid 64 {
//!         .shared .align 4 .u32 tile[32];
//!         .reg .b32 %t, %at;
//!         mov.u32 %t, %tid.x;
//!         mov.u32 %at, tile;
//!         mad.lo.u32 %at, %t, 4, %at;
//!         st.shared.u32 [%at], %t;
//!     }";
//! let module = Module::parse(ptx)?;
//! let options = Options { target: &Target::default(), launches: &[], list_unknown: false };
//! let report = scan_kernel(&module, 0, &options)?;
//! assert_eq!((report.findings[0].rule, report.findings[0].level), (Rule::OutOfBounds, Level::Error));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod analysis;
mod contract;
mod finding;
mod key;
mod report;
mod rule;
mod rules;
mod scan;
mod search;
mod shapes;
mod template;
pub mod wording;

pub use contract::{Clause, Contract, contract};
pub use finding::{Finding, Label, Replay, Subject, Witness};
pub use key::{FindingKey, Kind, ObjectKey, Occurrence, Slot, Variable};
pub use kscan_analyzer::{ListingLine, Place, SourceLine};
pub use report::{AccessCounts, KernelReport, Options, SyncCounts, UnknownAccess, VerdictCounts, scan_kernel};
pub use rule::{Level, Rule};
pub use template::launch_template;
