//! Whether an access is aligned.

use smallvec::SmallVec;

use super::in_bounds::Placement;
use super::{Cause, Proof, Prover};
use crate::algebra::{AtomId, Expr, Monomial, Term, Terms, Traits};
use crate::ir::{AccessId, BinaryOp, ObjectId, Op, UnaryOp, Value};
use crate::model::{Condition, Obligation, Symbol};

/// How many instructions in a row are looked at for the low bits of an address.
const MAX_EVIDENT_DEPTH: u32 = 6;

impl Prover<'_> {
    pub(super) fn aligned(&mut self, access: AccessId) -> Result<Proof, Cause> {
        if self.body.accesses[access].alignment == 1 {
            return Ok(Proof::default());
        }
        self.in_each_object(access, |this, placement| this.aligned_in(placement).ok_or(Cause::Alignment))
    }

    fn aligned_in(&mut self, Placement { access: id, object, offset, edges }: Placement) -> Option<Proof> {
        let access = &self.body.accesses[id];
        let wanted = access.alignment.trailing_zeros();
        let is_evident =
            self.has_zeros(access.address, Some(self.body.objects[object].base), wanted, MAX_EVIDENT_DEPTH);
        let is_multiple =
            offset.obligation == Obligation::NONE && self.model.algebra.trailing_zeros(offset.expr) >= wanted;
        let offset = if is_evident || is_multiple { Symbol::default() } else { offset };
        let Some(clauses) = self.require_aligned(object, offset.expr, access.alignment) else {
            // An address that a mask has rounded is aligned wherever its object starts.
            return self.has_zeros(access.address, None, wanted, MAX_EVIDENT_DEPTH).then(Proof::default);
        };
        let obligation = self.model.obligations.both(clauses, offset.obligation);
        if obligation == Obligation::NONE {
            return Some(if is_evident { Proof::default() } else { Proof::by_ranges() });
        }
        let guards = self.guards_on(id, edges);
        self.established(guards, |_| Some(obligation))
    }

    fn require_aligned(&mut self, object: ObjectId, offset: Expr, alignment: u32) -> Option<Obligation> {
        let address = match self.model.base_alignment(object) {
            Some((known, start)) if known >= alignment => offset.plus((start % u64::from(alignment)) as i64)?,
            None if !self.kernel.is_behind_loaded_pointer(object) => {
                let base = self.model.symbol(self.body.objects[object].base)?;
                self.model.algebra.add(base.expr, offset)?
            }
            _ => return None,
        };
        if address == Expr::of(0) {
            return Some(Obligation::NONE);
        }
        let address = address.without_constant().plus(address.constant.rem_euclid(alignment.into()))?;
        if let Some(&known) = self.alignments.get(&(address, alignment)) {
            return known;
        }
        let obligation = self.require_multiple(address, alignment);
        self.alignments.insert((address, alignment), obligation);
        obligation
    }

    fn require_multiple(&mut self, address: Expr, alignment: u32) -> Option<Obligation> {
        let mut residue = self.model.residue(address, alignment)?;
        if !self.model.algebra.is_formula(residue) {
            residue = self
                .model
                .algebra
                .without_remainders(residue)
                .and_then(|whole| self.model.residue(whole, alignment))
                .filter(|&whole| self.model.algebra.terms(whole).len() < self.model.algebra.terms(residue).len())
                .unwrap_or(residue);
        }
        if let Some(constant) = residue.as_constant() {
            return (constant == 0).then_some(Obligation::NONE);
        }
        // Each factor that the host decides must be aligned on its own, whatever varying value it is multiplied by.
        let mut parts: SmallVec<[(Monomial, Term); 16]> = SmallVec::new();
        for term in self.model.algebra.all_terms(residue) {
            let (varying, fixed) = term.monomial.parted_by(AtomId::is_varying);
            let known_zeros: u32 = varying.atoms().map(|atom| u32::from(self.model.algebra[atom].trailing_zeros)).sum();
            let coefficient = term.coefficient.checked_mul(1 << known_zeros.min(31))?;
            parts.push((varying, Term { monomial: fixed, coefficient }));
        }
        parts.sort_unstable_by_key(|part| part.0);
        let mut obligation = Obligation::NONE;
        for factor in parts.chunk_by(|a, b| a.0 == b.0) {
            let terms: Terms = factor.iter().map(|part| part.1).collect();
            let formula = self.model.algebra.collect(&terms, 0).filter(|formula| {
                formula.as_constant().is_none() && !self.model.algebra.traits(*formula).contains(Traits::ADDRESS)
            })?;
            let clause = self.model.obligations.clause(Condition::MultipleOf(formula, alignment));
            obligation = self.model.obligations.both(obligation, clause);
        }
        Some(obligation)
    }

    /// Whether the last few instructions alone show that `value - base` ends in `count` zeros, whatever wrapped before.
    fn has_zeros(&self, value: Value, base: Option<Value>, count: u32, depth: u32) -> bool {
        use BinaryOp::*;
        let has = |operand, base, count| count == 0 || depth > 0 && self.has_zeros(operand, base, count, depth - 1);
        let holds_base = |operand| base.is_some_and(|base| self.kernel.origin(operand) == self.kernel.origin(base));
        match self.body.op(value) {
            _ if Some(value) == base => true,
            Op::Unary(UnaryOp::AsPointer | UnaryOp::ZeroExtend | UnaryOp::SignExtend | UnaryOp::Truncate, a) => {
                has(a, base, count)
            }
            Op::Binary(Add, a, b) if holds_base(b) && !holds_base(a) => has(a, None, count) && has(b, base, count),
            Op::Binary(Add | Sub, a, b) => has(b, None, count) && has(a, base, count),
            _ if base.is_some() => false,
            Op::Const(bits) => bits.trailing_zeros() >= count,
            Op::Binary(Mul, a, b) => {
                let own = self.body.constant(b).map_or(0, u64::trailing_zeros);
                has(a, None, count.saturating_sub(own)) || own == 0 && has(b, None, count)
            }
            Op::Binary(Shl, a, b) => {
                has(a, None, count.saturating_sub(self.body.constant(b).map_or(0, |by| by.min(64) as u32)))
            }
            Op::Binary(And, a, b) => has(b, None, count) || has(a, None, count),
            Op::Binary(Or | Xor, a, b) => has(b, None, count) && has(a, None, count),
            _ => false,
        }
    }
}
