//! Decides claims about a [`Model`], without running the kernel. Only this can call something safe.
//!
//! To bound a polynomial, its atoms are eliminated one by one, as in Fourier–Motzkin elimination, until a formula is
//! left that the host can compute. Each query has a budget of its own, which earlier questions do not use up.

mod alignment;
mod alternatives;
mod bounds;
mod clauses;
mod definitions;
mod discharge;
mod disjoint;
mod identity;
mod in_bounds;
mod induction;
mod memo;
mod nonnegative;
mod sync;
mod trace;
mod typical;

use rustc_hash::FxHashMap;

pub use clauses::{Broken, Clause};
pub use discharge::Proof;
pub use sync::{KernelOutcome, SyncOutcomes};
pub use trace::{Explanation, TraceLine};

use crate::algebra::Expr;
use crate::ir::{AccessId, Body};
use crate::kernel::Kernel;
use crate::launch::Setting;
use crate::model::{Conventions, Guards, Model, Obligation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The access stays inside its object.
    InBounds(AccessId),
    /// Each index stays inside the array that it selects from, where that is only part of the object.
    InArrays(AccessId),
    Aligned(AccessId),
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Proved,
    /// It holds if the launch meets the [clauses](Prover::clauses) of the proof.
    Conditional(Proof),
    Unknown(Cause),
}

/// Why a claim is undecided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Call,
    Pointer,
    LoadedPointer,
    Width,
    Data,
    NoUpperBound,
    NoLowerBound,
    Wrapping,
    Exceeds,
    Subscript,
    Alignment,
    Budget,
    UnmodelledBarrier,
    Divergence,
    SharedFlag,
    UnmodelledAccess,
    Stray,
    Overlap,
}

pub struct Prover<'a> {
    pub model: Model<'a>,
    kernel: &'a Kernel,
    setting: &'a Setting,
    body: &'a Body,
    memo: memo::Memo,
    steps: discharge::Steps,
    /// The guards that the attempt in progress does without, as their comparisons may have wrapped.
    excluded: Guards,
    /// What it takes for an address to be a multiple of an alignment.
    alignments: FxHashMap<(Expr, u32), Option<Obligation>>,
    typical: typical::TypicalValues<'a>,
    /// The same kernel with no convention assumed, once a proof is tried without them.
    strict: Option<Box<Prover<'a>>>,
    /// The bounds that were looked for, while a claim is being explained.
    trace: Option<Vec<TraceLine>>,
}

impl Claim {
    /// All that makes an access safe.
    pub fn of_access(access: AccessId) -> [Self; 3] {
        [Self::InBounds(access), Self::Aligned(access), Self::InArrays(access)]
    }
}

impl Outcome {
    pub fn is_proved(&self) -> bool {
        matches!(self, Self::Proved)
    }

    pub fn proof(&self) -> Option<&Proof> {
        if let Self::Conditional(proof) = self { Some(proof) } else { None }
    }

    pub fn cause(&self) -> Option<Cause> {
        if let Self::Unknown(cause) = self { Some(*cause) } else { None }
    }
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Call => "the call is not followed: it is indirect, external, recursive or nested too deep",
            Self::Pointer => "the pointer may point into more than one object, or into none that is known",
            Self::LoadedPointer => "the pointer is loaded from memory",
            Self::Width => "how many bytes the instruction touches is not known",
            Self::Data => "the index depends on loaded data",
            Self::NoUpperBound => "no upper bound was found for the index",
            Self::NoLowerBound => "the index was not shown to be at least zero",
            Self::Wrapping => "the arithmetic of the index or of its guard may wrap",
            Self::Exceeds => "the best bound found is past the end, and no run reached it",
            Self::Subscript => "an index was not shown to stay inside its own array",
            Self::Alignment => "the offset was not shown to be aligned",
            Self::Budget => "the analysis ran out of steps",
            Self::UnmodelledBarrier => "a named, counted or split barrier, or code that is not followed, has no model",
            Self::Divergence => "a test before a barrier was not shown to be the same in the whole workgroup",
            Self::SharedFlag => {
                "a test before a barrier reads workgroup memory, which was not shown to be free of races"
            }
            Self::UnmodelledAccess => "a matrix or asynchronous access has no model",
            Self::Stray => "an access between the same barriers was not shown to stay inside its object",
            Self::Overlap => "two invocations were not shown to keep to different bytes between two barriers",
        }
    }
}

impl<'a> Prover<'a> {
    pub fn new(kernel: &'a Kernel, setting: &'a Setting) -> Self {
        Self::of_model(Model::new(kernel, setting, Conventions::left_open(kernel, setting)))
    }

    fn of_model(model: Model<'a>) -> Self {
        let Model { kernel, setting, .. } = model;
        Self {
            model,
            kernel,
            setting,
            body: &kernel.body,
            memo: memo::Memo::new(kernel.body.accesses.len()),
            steps: discharge::Steps::default(),
            excluded: Guards::NONE,
            alignments: FxHashMap::default(),
            typical: typical::TypicalValues::new(kernel, setting),
            strict: None,
            trace: None,
        }
    }

    pub fn prove(&mut self, claim: Claim) -> Outcome {
        match self.attempt(claim) {
            Ok(proof) if proof.has_clauses() || self.rests_on_conventions(claim, &proof) => Outcome::Conditional(proof),
            Ok(_) => Outcome::Proved,
            Err(cause) => Outcome::Unknown(cause),
        }
    }

    fn attempt(&mut self, claim: Claim) -> Result<Proof, Cause> {
        match claim {
            Claim::InBounds(access) => self.in_bounds(access),
            Claim::InArrays(access) => self.in_arrays(access),
            Claim::Aligned(access) => self.aligned(access),
        }
    }

    /// Whether a claim that was proved with the model's conventions cannot be proved without them.
    fn rests_on_conventions(&mut self, claim: Claim, proof: &Proof) -> bool {
        if proof.is_evident() || self.model.conventions().next().is_none() {
            return false;
        }
        let Self { kernel, setting, .. } = *self;
        let strict = self
            .strict
            .get_or_insert_with(|| Box::new(Self::of_model(Model::new(kernel, setting, Conventions::empty()))));
        !strict.attempt(claim).is_ok_and(|proof| !proof.has_clauses())
    }
}
