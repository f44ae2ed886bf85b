//! A kernel under one setting, as polynomials and guards. It proves nothing.
//!
//! Each integer becomes a [symbol](Symbol): a polynomial over ids, arguments, induction variables and opaque values,
//! with the [obligation](Obligation) under which the machine value equals it. Branches give [guards](Guard).

mod accesses;
mod bits;
mod branches;
mod builtins;
mod choices;
mod conventions;
mod division;
mod formula;
mod guards;
mod idioms;
mod loads;
mod loops;
mod obligations;
mod provisos;
mod values;
mod wrapping;

use rustc_hash::{FxHashMap, FxHashSet};

pub use conventions::{Convention, Conventions};
pub use formula::AtomValues;
pub use guards::{Edge, Guard, Guards};
pub(crate) use guards::{Fact, GuardId, GuardTree};
pub use obligations::{Condition, Obligation};
pub(crate) use obligations::{ObligationKind, Obligations};
pub(crate) use values::Symbol;

use crate::algebra::{Algebra, AtomKind, Expr, Indeterminate};
use crate::ir::{BlockId, Body, Builtin, ObjectId, Value};
use crate::kernel::Kernel;
use crate::launch::Setting;

/// An unknown that is no function of other polynomials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leaf {
    /// The unsigned value of an IR value that is the same for the whole launch.
    Given(Value),
    /// The bytes from an object's base to the end of the memory that the host provides.
    Size(ObjectId),
    Builtin(Builtin),
    /// The canonical induction variable of the loop with this header: how many times it has gone round.
    Counter(BlockId),
    /// The unsigned value of an IR value about which nothing more is known.
    Opaque(Value),
    /// What lies at an address in memory that nothing changes.
    Loaded {
        address: Expr,
        width: u8,
        obligation: Obligation,
    },
    /// Two to the power of an IR value, or of `most` if that is less.
    PowerOfTwo {
        exponent: Value,
        most: u8,
    },
    /// One of the arms of a select, or of a phi's forward edges.
    Choice(Value),
    /// A loop's phi that does not move by a fixed step.
    Carried {
        phi: Value,
        is_signed: bool,
    },
}

impl Indeterminate for Leaf {
    type Premise = Obligation;
    const UNCONDITIONAL: Obligation = Obligation::NONE;

    fn is_loop_carried(self) -> bool {
        matches!(self, Self::Counter(_) | Self::Carried { .. })
    }
}

pub struct Model<'a> {
    pub kernel: &'a Kernel,
    pub setting: &'a Setting,
    pub algebra: Algebra<Leaf>,
    pub(crate) obligations: Obligations,
    pub(crate) guards: GuardTree,
    /// What each [`Leaf::Choice`] may be.
    pub(crate) arms: FxHashMap<Value, choices::Arms>,
    /// The start of each carried value that only shrinks.
    pub(crate) shrinking: FxHashMap<Value, Symbol>,
    /// The slacks that make an operation defined. A host meets them, however little room they leave an argument.
    pub(crate) provisos: FxHashSet<Expr>,
    body: &'a Body,
    assumed: Conventions,
    /// Whether what the setting says of subgroups may be untrue of the last workgroup, and no convention covers that.
    doubts_subgroups: bool,
    loads: loads::Loads,
    /// For each value, once it is translated: one more than an index into `symbols`.
    symbol_ids: Vec<u32>,
    symbols: Vec<Symbol>,
    /// How deep the calls are that translate values and conditions.
    depth: u32,
    /// The values whose low bits a mask clears, as it does for the trip count of an unrolled loop.
    rounded_down: FxHashSet<Value>,
}

impl<'a> Model<'a> {
    /// Translates all that a proof about an access can meet, in the kernel's order. Later questions then find the same
    /// atoms, whichever of them comes first.
    pub fn new(kernel: &'a Kernel, setting: &'a Setting, assumed: Conventions) -> Self {
        let body = &kernel.body;
        // Growing is a good part of the cost of small tables.
        let room = (64 + 6 * body.accesses.len()).min(body.insts.len());
        let mut model = Self {
            kernel,
            setting,
            algebra: Algebra::new(room),
            obligations: Obligations::new(room / 3),
            guards: GuardTree::new(body.blocks.len(), room / 4),
            arms: FxHashMap::default(),
            shrinking: FxHashMap::default(),
            provisos: FxHashSet::default(),
            body,
            assumed,
            doubts_subgroups: !assumed.contains(Conventions::FULL_WORKGROUPS)
                && conventions::reads_subgroups_as_full(kernel, setting),
            loads: loads::Loads::default(),
            symbol_ids: vec![0; body.insts.len()],
            symbols: Vec::with_capacity(body.insts.len() / 2),
            depth: 0,
            rounded_down: body.insts.keys().filter_map(|value| bits::rounded_down(body, value)).collect(),
        };
        body.accesses.keys().for_each(|access| model.translate_access(access));
        model.translate_definitions();
        model.algebra.settle();
        model.obligations.settle();
        model
    }

    /// The edges and operands that define the atoms so far, and those that these bring in.
    fn translate_definitions(&mut self) {
        for index in 0.. {
            let Some(atom) = self.algebra.atom_number(index) else { break };
            match self.algebra[atom].kind {
                AtomKind::Leaf(Leaf::Counter(header)) => {
                    for latch in self.kernel.cfg.latches(header) {
                        self.guards_of_edge(latch, header);
                    }
                }
                AtomKind::Leaf(Leaf::Choice(value) | Leaf::Carried { phi: value, .. }) => {
                    for (arm, edge) in self.ways(value) {
                        self.symbol(arm);
                        self.with_edge(Guards::NONE, edge);
                    }
                }
                _ => {}
            }
        }
    }

    /// The leaf that `expr` is, if it is just one.
    pub fn leaf(&self, expr: Expr) -> Option<Leaf> {
        if let Some(AtomKind::Leaf(leaf)) = self.algebra.kind(expr) { Some(leaf) } else { None }
    }

    /// The leaves that are factors of the terms of `expr`, with repeats.
    pub fn leaves(&self, expr: Expr) -> impl Iterator<Item = Leaf> {
        self.algebra.atoms_of(expr).filter_map(|atom| match self.algebra[atom].kind {
            AtomKind::Leaf(leaf) => Some(leaf),
            _ => None,
        })
    }

    /// Whether it has only given values and built-ins, and no quotient, minimum or other derived atom.
    pub(crate) fn is_plain(&self, expr: Expr) -> bool {
        let is_plain = |atom| matches!(self.algebra[atom].kind, AtomKind::Leaf(Leaf::Given(_) | Leaf::Builtin(_)));
        self.algebra.atoms_of(expr).all(is_plain)
    }
}
