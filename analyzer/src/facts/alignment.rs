//! Whether an access is aligned.

use smallvec::SmallVec;

use super::Facts;
use super::assess::{Check, Way};
use super::atom::{AtomKind, Traits};
use super::guards::Item;
use super::monomial::{Monomial, Term};
use super::needs::{Basis, Condition, Need, Node};
use super::polynomial::{Expr, Terms};
use super::values::Symbol;
use crate::ir::{Access, AccessId, BinaryOp, ObjectId, ObjectKind, Op, UnaryOp, Value};

/// What the launch file's buffers are aligned to, and its local arguments unless they are packed.
const ALLOCATION_ALIGNMENT: u32 = 256;

/// How many instructions in a row are looked at for the low bits of an address.
const MAX_EVIDENT_DEPTH: u32 = 6;

impl Facts<'_> {
    /// What an object's base is known to be modulo a power of two: that power, and the remainder.
    pub fn base_alignment(&self, object: ObjectId) -> Option<(u32, u64)> {
        let declared = &self.body.objects[object];
        match self.setting.allocation_of(self.kernel, object) {
            Some((allocation, offset)) if declared.kind != ObjectKind::DynamicShared => {
                Some((ALLOCATION_ALIGNMENT, allocation.address.wrapping_add(offset)))
            }
            _ => declared.alignment.map(|alignment| (alignment, 0)),
        }
    }

    /// How many low bits of an object's base are known to be zero.
    pub(super) fn base_zeros(&self, object: ObjectId) -> u32 {
        self.base_alignment(object).map_or(0, |(alignment, start)| (u64::from(alignment) | start).trailing_zeros())
    }

    /// The part of `expr` that is not certainly a multiple of `alignment`.
    pub fn residue(&mut self, expr: Expr, alignment: u32) -> Option<Expr> {
        let open =
            self.algebra.filter(expr, |algebra, term| algebra.term_trailing_zeros(term) < alignment.trailing_zeros());
        open.plus(expr.constant.rem_euclid(alignment.into()))
    }

    /// Where `id % 32 == 0`, compilers write `4 * (id / 32)` as `id / 8`. This gives the offset its alignment back.
    pub(super) fn with_exact_quotient(&mut self, access: AccessId, offset: Symbol) -> Option<Symbol> {
        let access = &self.body.accesses[access];
        let unaligned = |term: &Term| {
            let atom = term.monomial.as_atom().filter(|_| term.coefficient % i64::from(access.alignment) != 0)?;
            let AtomKind::Quotient { of, by, .. } = self.algebra[atom].kind else { return None };
            Some((atom, of, by.as_constant()?))
        };
        let (atom, dividend, divisor) = self.algebra.terms(offset.expr).iter().find_map(unaligned)?;
        let guards = self.guards_of(access.block);
        let guards: SmallVec<[Item; 16]> = self.guards.items(guards).collect();
        guards.into_iter().find_map(|item| {
            let Item::Guard(guard) = item else { return None };
            let (algebra, margin) = (&mut self.algebra, self.guards[guard].expr);
            let zero = algebra.scale(margin, -1)?;
            let AtomKind::Remainder { by, needs, .. } = algebra.kind(zero)? else { return None };
            let times = by.as_constant().filter(|by| by % divisor == 0)? / divisor;
            (algebra.remainder(dividend, by, needs)? == zero).then_some(())?;
            let exact = algebra.quotient(dividend, by).and_then(|whole| algebra.scale(whole, times))?;
            let (expr, guard) = (algebra.substitute(offset.expr, atom, exact)?, self.ledger.need(Node::Guard(guard)));
            Some(Symbol {
                expr,
                needs: [needs, guard].into_iter().fold(offset.needs, |all, need| self.ledger.both(all, need)),
            })
        })
    }

    pub(super) fn check_alignment(&mut self, Way { access: id, object, offset, edges }: Way) -> Option<Check> {
        let (access, base) = (&self.body.accesses[id], self.body.objects[object].base);
        let wanted = access.alignment.trailing_zeros();
        let is_evident = wanted == 0
            || offset.needs == Need::NOTHING && self.algebra.trailing_zeros(offset.expr) >= wanted
            || self.has_zeros(access.address, Some(base), wanted, MAX_EVIDENT_DEPTH);
        let offset = if is_evident { Symbol::default() } else { offset };
        let Some(check) = self.check_residue(access, object, offset.expr) else {
            // An address that a mask has rounded is aligned wherever its object starts.
            return self.has_zeros(access.address, None, wanted, MAX_EVIDENT_DEPTH).then_some(Check::Proved);
        };
        if offset.needs == Need::NOTHING {
            return Some(check);
        }
        let guards = self.guards_on(id, edges);
        let (_, needs, basis) = self.established(guards, |_| Some(((), offset.needs)))?;
        Some(match check {
            Check::Conditional(clauses) => Check::Conditional(self.ledger.both(clauses, needs)),
            _ if basis.contains(Basis::CLAUSES) => Check::Conditional(needs),
            _ => check,
        })
    }

    fn check_residue(&mut self, access: &Access, object: ObjectId, offset: Expr) -> Option<Check> {
        let (alignment, declared) = (access.alignment, &self.body.objects[object]);
        if alignment == 1 {
            return Some(Check::Proved);
        }
        let address = match self.base_alignment(object) {
            Some((known, start)) if known >= alignment => offset.plus((start % u64::from(alignment)) as i64)?,
            None if !self.kernel.is_behind_loaded_pointer(object) => {
                self.symbol(declared.base).and_then(|base| self.algebra.add(base.expr, offset))?
            }
            _ => return None,
        };
        if address == Expr::of(0) {
            return Some(Check::Proved);
        }
        let key = (Expr { constant: address.constant.rem_euclid(alignment.into()), ..address }, alignment);
        if let Some(&known) = self.alignments.get(&key) {
            return known;
        }
        let check = self.check_multiple(key.0, alignment);
        self.alignments.insert(key, check);
        check
    }

    fn check_multiple(&mut self, address: Expr, alignment: u32) -> Option<Check> {
        let mut residue = self.residue(address, alignment)?;
        if !self.algebra.is_formula(residue) {
            residue = self
                .algebra
                .without_remainders(residue)
                .and_then(|whole| self.residue(whole, alignment))
                .filter(|&whole| self.algebra.terms(whole).len() < self.algebra.terms(residue).len())
                .unwrap_or(residue);
        }
        if let Some(constant) = residue.as_constant() {
            return (constant == 0).then_some(Check::Proved);
        }
        // Each factor that the host decides must be aligned on its own, whatever varying value it is multiplied by.
        let mut parts: SmallVec<[(Monomial, Term); 16]> = SmallVec::new();
        for term in self.algebra.all_terms(residue) {
            let (varying, fixed) = term.monomial.parted();
            let known_zeros: u32 = varying.atoms().map(|atom| u32::from(self.algebra[atom].trailing_zeros)).sum();
            let coefficient = term.coefficient.checked_mul(1 << known_zeros.min(31))?;
            parts.push((varying, Term { monomial: fixed, coefficient }));
        }
        parts.sort_unstable_by_key(|part| part.0);
        let mut needs = Need::NOTHING;
        for factor in parts.chunk_by(|a, b| a.0 == b.0) {
            let terms: Terms = factor.iter().map(|part| part.1).collect();
            let formula = self.algebra.collect(&terms, 0).filter(|formula| {
                formula.as_constant().is_none() && !self.algebra.traits(*formula).contains(Traits::ADDRESS)
            })?;
            let clause = self.ledger.need(Node::Clause(Condition::MultipleOf(formula, alignment)));
            needs = self.ledger.both(needs, clause);
        }
        Some(Check::Conditional(needs))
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
