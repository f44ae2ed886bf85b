//! Where each access goes: an offset in an object, and the bytes that count from there.

use smallvec::SmallVec;

use super::{Fact, Guards, Model, Symbol};
use crate::algebra::{AtomKind, Expr, Term};
use crate::ir::{AccessId, ObjectId, ObjectKind, Op};

/// What the launch file's buffers are aligned to, and its local arguments unless they are packed.
const ALLOCATION_ALIGNMENT: u32 = 256;

impl Model<'_> {
    pub(super) fn translate_access(&mut self, id: AccessId) {
        let access = &self.body.accesses[id];
        let subscripts = self.body.list(access.subscripts);
        for &value in [access.address, access.width].iter().chain(subscripts) {
            self.symbol(value);
        }
        let is_fixed = self.body.constant_address(access.address).is_some() && subscripts.is_empty();
        match access.object.map(|object| (object, self.body.objects[object].size)) {
            Some((_, Some(size))) if is_fixed && self.body.constant(size).is_some() => return,
            Some((_, Some(size))) => _ = self.symbol(size),
            Some((object, None)) => _ = self.size_atom(object),
            None => {}
        }
        self.guards_of(access.block);
    }

    /// From the base of the access's object, in bytes. It is right where its obligation holds.
    pub fn offset(&mut self, access: AccessId) -> Option<Expr> {
        self.offset_symbol(access).map(|offset| offset.expr)
    }

    pub(crate) fn offset_symbol(&mut self, id: AccessId) -> Option<Symbol> {
        let access = &self.body.accesses[id];
        let address = self.symbol(access.address)?;
        self.offset_in(id, access.object?, address)
    }

    pub(crate) fn offset_in(&mut self, access: AccessId, object: ObjectId, address: Symbol) -> Option<Symbol> {
        let base = self.symbol(self.body.objects[object].base)?;
        let offset = self.combined(address, base, |algebra, address, base| algebra.sub(address, base))?;
        let offset = self.reduced(offset, self.body.width(self.body.accesses[access].address))?;
        Some(self.with_exact_quotient(access, offset).unwrap_or(offset))
    }

    /// The offsets of the first byte that counts and of the one after the last, from the access's address.
    pub(crate) fn touched(&mut self, id: AccessId) -> Option<(i64, Symbol)> {
        match self.kernel.used_bytes(id) {
            Some(used) => Some((used.start.into(), Expr::of(used.end.into()).into())),
            None if matches!(self.body.op(self.body.accesses[id].width), Op::Opaque(_)) => None,
            None => Some((0, self.integer(self.body.accesses[id].width, false)?)),
        }
    }

    /// The offset of the byte after the last that counts, from the base of the access's object.
    pub fn end(&mut self, access: AccessId) -> Option<Expr> {
        let offset = self.offset(access)?;
        let (_, width) = self.touched(access)?;
        self.algebra.add(offset, width.expr)
    }

    /// What holds at an access.
    pub fn guards_at(&mut self, access: AccessId) -> Guards {
        self.guards_of(self.body.accesses[access].block)
    }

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
    pub(crate) fn base_zeros(&self, object: ObjectId) -> u32 {
        self.base_alignment(object).map_or(0, |(alignment, start)| (u64::from(alignment) | start).trailing_zeros())
    }

    /// The part of `expr` that is not certainly a multiple of `alignment`.
    pub fn residue(&mut self, expr: Expr, alignment: u32) -> Option<Expr> {
        let open =
            self.algebra.filter(expr, |algebra, term| algebra.term_trailing_zeros(term) < alignment.trailing_zeros());
        open.plus(expr.constant.rem_euclid(alignment.into()))
    }

    /// Where `id % 32 == 0`, compilers write `4 * (id / 32)` as `id / 8`. This gives the offset its alignment back.
    fn with_exact_quotient(&mut self, access: AccessId, offset: Symbol) -> Option<Symbol> {
        let access = &self.body.accesses[access];
        let unaligned = |term: &Term| {
            let atom = term.monomial.as_atom().filter(|_| term.coefficient % i64::from(access.alignment) != 0)?;
            let AtomKind::Quotient { of, by, .. } = self.algebra[atom].kind else { return None };
            Some((atom, of, by.as_constant()?))
        };
        let (atom, dividend, divisor) = self.algebra.terms(offset.expr).iter().find_map(unaligned)?;
        let guards = self.guards_of(access.block);
        let guards: SmallVec<[Fact; 16]> = self.guards.facts(guards).collect();
        guards.into_iter().find_map(|fact| {
            let Fact::Guard(guard) = fact else { return None };
            let algebra = &mut self.algebra;
            let slack = self.guards[guard].expr;
            let zero = algebra.scale(slack, -1)?;
            let AtomKind::Remainder { by, premise: obligation, .. } = algebra.kind(zero)? else { return None };
            let times = by.as_constant().filter(|by| by % divisor == 0)? / divisor;
            if algebra.remainder(dividend, by, obligation)? != zero {
                return None;
            }
            let exact = algebra.quotient(dividend, by).and_then(|whole| algebra.scale(whole, times))?;
            let expr = algebra.substitute(offset.expr, atom, exact)?;
            let guard = self.obligations.guard(guard);
            Some(Symbol {
                expr,
                obligation: [obligation, guard]
                    .into_iter()
                    .fold(offset.obligation, |all, obligation| self.obligations.both(all, obligation)),
            })
        })
    }
}
