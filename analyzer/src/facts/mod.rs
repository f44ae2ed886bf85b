//! What can be proved of a kernel's accesses, without running it.
//!
//! Each integer becomes a [polynomial](Expr) over ids, arguments, loop counters and opaque values. Branches give
//! [guards](Guard). To bound an offset, its atoms are eliminated one by one, the latest first, until a formula is
//! left that the host can compute.

mod alignment;
mod alternatives;
mod assess;
mod atom;
mod bits;
mod bounds;
mod branches;
mod causes;
mod choices;
mod clauses;
mod definitions;
mod division;
mod estimate;
mod extremes;
mod formula;
mod guards;
mod interval;
mod invariants;
mod loops;
mod margins;
mod monomial;
mod needs;
mod ordinary;
mod pieces;
mod polynomial;
mod provisos;
mod samples;
mod searches;
mod sums;
mod unrolled;
mod values;

use rustc_hash::{FxHashMap, FxHashSet};

pub use assess::{Assessment, Check, Undecided};
pub use atom::{Atom, AtomKind, Traits};
pub use causes::{Causes, Dependence};
pub use clauses::Clause;
pub use guards::{Guard, Guards};
pub use interval::Interval;
pub use monomial::{AtomId, Term};
pub use needs::{Condition, Need};
pub use polynomial::{Algebra, Expr};

use crate::ir::{Body, ObjectId, Value};
use crate::kernel::Kernel;
use crate::launch::Setting;

/// The steps that the proofs for one kernel may take: this many, and some for each instruction.
const BASE_STEPS: usize = 20_000;
const STEPS_PER_INSTRUCTION: usize = 8;

/// What an analysis is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Nobody reads the clauses, so any that makes an access safe will do. Such a one is found much sooner.
    Verdicts,
    /// The clauses are to ask for as little as they can.
    Contract,
}

/// The analysis of one kernel under one setting. Everything is computed when first asked for.
pub struct Facts<'a> {
    pub kernel: &'a Kernel,
    pub setting: &'a Setting,
    pub algebra: Algebra,
    body: &'a Body,
    purpose: Purpose,
    /// For each value, once it is computed: one more than an index into `symbols`.
    symbol_ids: Vec<u32>,
    symbols: Vec<values::Symbol>,
    /// How deep the calls are that compute symbols and guards.
    depth: u32,
    arms: FxHashMap<Value, choices::Arms>,
    /// The values whose low bits a mask clears, as it does for the trip count of an unrolled loop.
    rounded_down: FxHashSet<Value>,
    /// The margins that make an operation defined. A host meets them, however little room they leave an argument.
    provisos: FxHashSet<Expr>,
    /// The start of each carried value that only shrinks.
    shrinking: FxHashMap<Value, values::Symbol>,
    /// What shows that a margin is never negative in its loop; `None` also while that is being tried.
    invariants: FxHashMap<Expr, Option<Need>>,
    /// The objects whose size the kernel itself asks for.
    read_sizes: Vec<ObjectId>,
    /// For each object, once asked for: the offset of its first byte, and that of the byte after its last.
    limits: Vec<Option<(i64, values::Symbol)>>,
    /// Whether an address is a multiple of an alignment.
    alignments: FxHashMap<(Expr, u32), Option<Check>>,
    ordinary: ordinary::Ordinary,
    ledger: needs::Ledger,
    guards: guards::Tree,
    bounds: FxHashMap<(Expr, Guards, bounds::Aim), Option<bounds::Bound>>,
    /// How often the search for a bound has run out of steps.
    too_hard: FxHashMap<(Expr, bounds::Aim), u8>,
    estimates: estimate::Estimates,
    steps_left: usize,
    /// The steps that the bound in progress may still take.
    query_steps: Option<u32>,
}

impl<'a> Facts<'a> {
    pub fn new(kernel: &'a Kernel, setting: &'a Setting, purpose: Purpose) -> Self {
        let body = &kernel.body;
        // Growing is a good part of the cost of small tables.
        let room = (64 + 6 * body.accesses.len()).min(body.insts.len());
        Self {
            kernel,
            setting,
            algebra: Algebra::new(room, purpose == Purpose::Contract),
            body,
            purpose,
            symbol_ids: vec![0; body.insts.len()],
            symbols: Vec::with_capacity(body.insts.len() / 2),
            depth: 0,
            arms: FxHashMap::default(),
            rounded_down: FxHashSet::default(),
            provisos: FxHashSet::default(),
            shrinking: FxHashMap::default(),
            invariants: FxHashMap::default(),
            read_sizes: Vec::new(),
            limits: vec![None; body.objects.len()],
            alignments: FxHashMap::default(),
            ordinary: Default::default(),
            ledger: needs::Ledger::new(room / 3),
            guards: guards::Tree::new(body.blocks.len(), room / 4),
            bounds: FxHashMap::with_capacity_and_hasher(room / 4, Default::default()),
            steps_left: BASE_STEPS + STEPS_PER_INSTRUCTION * body.insts.len(),
            too_hard: FxHashMap::default(),
            estimates: Default::default(),
            query_steps: None,
        }
    }
}
