//! From the atoms that two invocations have in common, back to their ids.

use smallvec::SmallVec;

use super::disjoint::{Apart, Equation, Meeting};
use crate::algebra::{AtomId, AtomKind, Expr};
use crate::ir::Builtin;
use crate::kernel::Platform;
use crate::model::{Leaf, Obligation};

/// How often new equalities are followed to further ones.
const MAX_ROUNDS: usize = 4;
const WARP: i64 = 32;

/// Digits of a number in a mixed radix: `(whole / unit) % count`, or with no count all from `unit` up.
#[derive(Clone, Copy)]
struct Digits {
    whole: Expr,
    unit: Expr,
    count: Option<Expr>,
    /// What makes the atom equal to that.
    premise: Obligation,
}

impl Meeting<'_, '_> {
    pub fn is_one_invocation(&mut self) -> Result<bool, Apart> {
        let mut solved: SmallVec<[Expr; 4]> = SmallVec::new();
        for round in 0..MAX_ROUNDS {
            let known = self.same.len();
            if self.has_same_ids() {
                return Ok(true);
            }
            if round == 0 {
                self.note_pinned();
            }
            let same = self.same.clone();
            let digits: SmallVec<[Digits; 4]> = same.into_iter().filter_map(|atom| self.digits_in(atom)).collect();
            for own in &digits {
                if !solved.contains(&own.whole) && self.is_determined(own.whole, &digits) {
                    solved.push(own.whole);
                    self.solve_within(own.whole, 0)?;
                } else if let (None, Some(unit)) = (own.count, own.unit.as_constant()) {
                    self.solve_within(own.whole, unit - 1)?;
                }
            }
            if self.same.len() == known {
                break;
            }
        }
        Ok(self.has_same_ids())
    }

    fn solve_within(&mut self, whole: Expr, distance: i64) -> Result<(), Apart> {
        Equation::between([whole; 2], -distance, distance).map_or(Ok(()), |equation| self.solve(equation))
    }

    fn has_same_ids(&mut self) -> bool {
        if [Builtin::LaneId, Builtin::SubgroupId].into_iter().all(|id| self.has_same(id)) {
            return true;
        }
        let open: SmallVec<[u8; 3]> = (0..3).filter(|&axis| !self.has_same(Builtin::LocalId(axis))).collect();
        self.are_flat(&open)
    }

    /// Where the reference launch has one invocation along some axes, a clause says that the launch has too.
    fn are_flat(&mut self, axes: &[u8]) -> bool {
        let is_flat =
            |&axis: &u8| axis > 0 && self.reference.workgroup.is_some_and(|size| size[usize::from(axis)] == 1);
        axes.iter().all(is_flat)
            && axes.iter().all(|&axis| {
                let model = &mut self.prover.model;
                let slack = model.side(axis).and_then(|side| model.algebra.sub(Expr::of(1), side.expr));
                slack.and_then(|slack| self.require(slack, self.guards[0])).map(|proof| self.rely_on(proof)).is_some()
            })
    }

    fn has_same(&mut self, id: Builtin) -> bool {
        self.prover.model.builtin(id).is_some_and(|id| self.is_shared(id))
    }

    /// Adds the atoms that have one and the same value on each side, as a lane has behind `lane == 0`.
    fn note_pinned(&mut self) {
        let model = &self.prover.model;
        let tested = self.guards.into_iter().flat_map(|guards| model.guards(guards));
        let tested = tested.filter_map(|guard| match *model.algebra.terms(guard.expr) {
            [term] if term.coefficient < 0 => term.monomial.as_atom(),
            _ => None,
        });
        let mut atoms: SmallVec<[AtomId; 8]> = tested.chain(self.pinned[0].iter().map(|pin| pin.0)).collect();
        atoms.sort_unstable();
        atoms.dedup();
        for atom in atoms {
            if !self.is_shared_atom(atom)
                && self.value_in(0, atom).is_some_and(|value| self.value_in(1, atom) == Some(value))
            {
                self.same.push(atom);
            }
        }
    }

    /// The one value that an atom can have in one of the invocations.
    fn value_in(&mut self, side: usize, atom: AtomId) -> Option<Expr> {
        if let Some(&(_, value)) = self.pinned[side].iter().find(|pin| pin.0 == atom) {
            return Some(value);
        }
        let guards = self.guards[side];
        let limits = self.prover.model.guards(guards).map(|guard| guard.expr);
        let limits: SmallVec<[Expr; 2]> =
            limits.filter(|&slack| self.prover.model.algebra.mentions(slack, atom)).collect();
        limits.into_iter().find_map(|slack| {
            let (cofactor, value) = self.prover.model.algebra.split(slack, atom);
            if cofactor != Expr::of(-1) || !self.is_shared(value) {
                return None;
            }
            let proof = self.prover.established(guards, |prover| {
                let opposite = prover.model.algebra.scale(slack, -1)?;
                let at_most = prover.prove_without_clause(slack, guards)?;
                let at_least = prover.prove_without_clause(opposite, guards)?;
                Some(prover.model.obligations.both(at_most, at_least))
            })?;
            self.rely_on(proof);
            Some(value)
        })
    }

    fn digits_in(&mut self, atom: AtomId) -> Option<Digits> {
        if self.prover.model.algebra[atom].kind == AtomKind::Leaf(Leaf::Builtin(Builtin::LaneId)) {
            return self.lane_digits();
        }
        let algebra = &mut self.prover.model.algebra;
        let digits = match algebra[atom].kind {
            AtomKind::Quotient { of, by, .. } => match algebra.kind(of) {
                Some(AtomKind::Remainder { of: whole, by: span, premise })
                    if let Some(count) = algebra.divide_exactly(span, by) =>
                {
                    Digits { whole, unit: by, count: Some(count), premise }
                }
                _ => Digits { whole: of, unit: by, count: None, premise: Obligation::NONE },
            },
            AtomKind::Remainder { of, by, premise } => match algebra.kind(of) {
                Some(AtomKind::Quotient { of: whole, by: unit, .. }) => {
                    Digits { whole, unit, count: Some(by), premise }
                }
                _ => Digits { whole: of, unit: Expr::of(1), count: Some(by), premise },
            },
            _ => return None,
        };
        if !self.is_shared(digits.unit) || !digits.count.is_none_or(|count| self.is_shared(count)) {
            return None;
        }
        for guards in self.guards {
            let proof = self.prover.established(guards, |_| Some(digits.premise))?;
            self.rely_on(proof);
        }
        Some(digits)
    }

    /// CUDA fills its warps in the order of the ids, so in one row a lane is the low digits of x.
    fn lane_digits(&mut self) -> Option<Digits> {
        if self.prover.kernel.interface.platform != Platform::Cuda || !self.are_flat(&[1, 2]) {
            return None;
        }
        let whole = self.prover.model.builtin(Builtin::LocalId(0))?;
        Some(Digits { whole, unit: Expr::of(1), count: Some(Expr::of(WARP)), premise: Obligation::NONE })
    }

    /// Whether equal digits leave a number no room to differ.
    fn is_determined(&mut self, whole: Expr, all: &[Digits]) -> bool {
        // The two values are congruent modulo this.
        let mut modulus = Expr::of(1);
        for _ in all {
            for digits in all {
                let algebra = &mut self.prover.model.algebra;
                let span = digits.count.and_then(|count| algebra.mul(digits.unit, count));
                // A remainder has lost the multiples of its divisor.
                let dropped = algebra.sub(whole, digits.whole);
                let is_of_it = dropped.is_some_and(|dropped| {
                    dropped == Expr::of(0) || span.is_some_and(|span| algebra.divide_exactly(dropped, span).is_some())
                });
                if is_of_it && algebra.divide_exactly(modulus, digits.unit).is_some() {
                    let Some(span) = span else { return digits.count.is_none() };
                    modulus = algebra.divide_exactly(span, modulus).map_or(modulus, |_| span);
                }
            }
        }
        modulus != Expr::of(1) && self.differs_by_less(whole, modulus)
    }
}
