//! Whether an access stays inside its object, and inside the arrays on the way to it.

use super::bounds::Bound;
use super::discharge::Basis;
use super::{Cause, Proof, Prover};
use crate::algebra::{Algebra, AtomKind, Expr, Interval, Term, Traits};
use crate::ir::{AccessId, Builtin, ObjectId, Value};
use crate::model::{Edge, Guards, Leaf, Obligation, Symbol};

/// An access, where it is in one object.
#[derive(Clone, Copy)]
pub(super) struct Placement<'a> {
    pub access: AccessId,
    pub object: ObjectId,
    pub offset: Symbol,
    /// The edges on which the pointer came to point there, if it may point elsewhere too.
    pub edges: &'a [Edge],
}

/// The question whether `0 <= start` and `end <= size` under `guards`. The three are right where `obligation` holds.
#[derive(Clone, Copy)]
struct Fit {
    start: Expr,
    end: Expr,
    size: Expr,
    obligation: Obligation,
    guards: Guards,
}

impl Prover<'_> {
    pub(super) fn in_bounds(&mut self, access: AccessId) -> Result<Proof, Cause> {
        self.in_each_object(access, |this, placement| {
            this.inside_object(placement).map_err(|cause| this.or_data(cause, placement.offset.expr))
        })
    }

    /// Loaded data in an index is the likely reason why it has no good bound.
    fn or_data(&self, cause: Cause, index: Expr) -> Cause {
        if self.is_loaded(index) && cause >= Cause::NoUpperBound { Cause::Data } else { cause }
    }

    pub(super) fn is_loaded(&self, index: Expr) -> bool {
        self.model.algebra.traits(index).contains(Traits::DATA)
    }

    /// What holds at an access whose pointer came by some edges.
    pub(super) fn guards_on(&mut self, access: AccessId, edges: &[Edge]) -> Guards {
        let guards = self.model.guards_at(access);
        edges.iter().fold(guards, |guards, &edge| self.model.with_edge(guards, edge))
    }

    /// The offset of an object's first byte, and that of the byte after its last.
    fn limits(&mut self, object: ObjectId) -> Result<(i64, Symbol), Cause> {
        let size = match (self.setting.extent(self.kernel, object), self.body.objects[object].size) {
            (Some((first, end)), _) => return Ok((first, Expr::of(end).into())),
            (None, Some(size)) => self.model.integer(size, false),
            _ if self.kernel.is_behind_loaded_pointer(object) => return Err(Cause::LoadedPointer),
            _ => self.model.size_atom(object).map(Symbol::from),
        };
        Ok((0, size.ok_or(Cause::Budget)?))
    }

    fn inside_object(&mut self, Placement { access, object, offset, edges }: Placement) -> Result<Proof, Cause> {
        let (first, width) = self.model.touched(access).ok_or(Cause::Width)?;
        if width.expr == Expr::of(0) {
            return Ok(Proof::default());
        }
        let (lowest, size) = self.limits(object)?;
        let end = self.model.combined(offset, width, Algebra::add).ok_or(Cause::NoUpperBound)?;
        let start = offset.expr.plus(first - lowest).ok_or(Cause::NoLowerBound)?;
        let obligation = self.model.obligations.both(end.obligation, size.obligation);
        let fits = self.never_exceeds(end.expr, size.expr);
        if fits && self.model.algebra.range(start).low >= 0 && obligation == Obligation::NONE {
            let declared = &self.body.accesses[access];
            let is_fixed =
                self.body.constant_address(declared.address).is_some() && self.body.constant(declared.width).is_some();
            return Ok(if is_fixed { Proof::default() } else { Proof::by_ranges() });
        }

        let guards = self.guards_on(access, edges);
        if self.model.guards.is_unreachable(guards) {
            return Ok(Proof::by_ranges());
        }
        if !fits && self.follows_raw_data(end.expr, guards) {
            return Err(Cause::Data);
        }
        let (proof, may_exceed) = self.fit(Fit { start, end: end.expr, size: size.expr, obligation, guards })?;
        // The largest value of a type says nothing of how large a buffer must be, unless it is a table of all bytes.
        let is_sized_by_type = may_exceed
            && proof.basis.contains(Basis::DATA_WIDTH | Basis::CLAUSES)
            && self.body.objects[object].size.is_none()
            && !self.is_byte_lookup(offset.expr);
        if is_sized_by_type { Err(Cause::Data) } else { Ok(proof) }
    }

    /// Bounds both ends. The flag says whether the bound on the end exceeds the size in some launch.
    fn fit(&mut self, Fit { start, end, size, obligation, guards }: Fit) -> Result<(Proof, bool), Cause> {
        let mut cause = Cause::Wrapping;
        let mut may_exceed = false;
        let proof = self.established(guards, |this| {
            let mut inside = Obligation::NONE;
            if !this.never_exceeds(end, size) {
                cause = Cause::NoUpperBound;
                let bound = this.end_bound(end, size, guards)?;
                cause = Cause::Exceeds;
                let slack = this.model.algebra.sub(size, bound.formula)?;
                may_exceed = this.model.algebra.range(slack).low < 0;
                inside = this.require_formula(slack, guards)?;
                inside = this.model.obligations.both(bound.obligation, inside);
            }
            cause = Cause::NoLowerBound;
            let above = this.require(start, guards)?;
            cause = Cause::Wrapping;
            Some(this.model.obligations.all([obligation, inside, above]))
        });
        Ok((proof.ok_or(cause)?, may_exceed))
    }

    fn never_exceeds(&self, end: Expr, size: Expr) -> bool {
        self.model.algebra.range(end).high <= self.model.algebra.range(size).low
    }

    /// A bound that is fit to be a clause.
    fn end_bound(&mut self, end: Expr, size: Expr, guards: Guards) -> Option<Bound> {
        let is_left_to_host = self.model.leaf(size).is_some_and(|leaf| self.is_unread_size(leaf));
        let bound = match self.upper_bound(end, guards) {
            None if is_left_to_host => self.rough_bound(end, guards),
            tight => tight,
        }?;
        let is_of_use = !self.is_type_limit(bound.formula) || size.as_constant().is_some();
        (is_of_use && !self.overshoots_by_grids(end, bound.formula)).then_some(bound)
    }

    /// Whether a size is one that the kernel never asks for, so that no guard could show an access to fit.
    pub(super) fn is_unread_size(&self, leaf: Leaf) -> bool {
        matches!(leaf, Leaf::Size(object) if !self.kernel.measured_objects().contains(&object))
    }

    /// A formula that the end of an access does not exceed, if nothing wraps.
    pub fn end_of(&mut self, access: AccessId) -> Option<Expr> {
        let end = self.model.end(access)?;
        let guards = self.model.guards_at(access);
        if self.follows_raw_data(end, guards) {
            return None;
        }
        let (_, size) = self.limits(self.body.accesses[access].object?).ok()?;
        self.end_bound(end, size.expr, guards).map(|bound| bound.formula)
    }

    /// Whether an offset is a byte times a constant, and nothing else.
    fn is_byte_lookup(&self, offset: Expr) -> bool {
        let mut atoms = self.model.algebra.atoms_of(offset);
        matches!((atoms.next(), atoms.next()), (Some(byte), None) if self.model.algebra[byte].range == Interval::of_type(8, false))
    }

    /// Whether a loop that strides by the grid has a bound of a length and some grids more. Its trip count
    /// was then not followed, and the bound would ask for memory that is never touched.
    fn overshoots_by_grids(&self, end: Expr, bound: Expr) -> bool {
        let algebra = &self.model.algebra;
        let is_input = |term: &Term| algebra.term_traits(*term).contains(Traits::INPUT);
        let terms = || algebra.terms(bound).iter();
        self.strides_by_grid(end)
            && terms().any(|term| term.coefficient > 0 && self.has_grid(*term) && !is_input(term))
            && terms().any(|term| !self.has_grid(*term) && is_input(term))
    }

    fn has_grid(&self, term: Term) -> bool {
        term.monomial
            .atoms()
            .any(|atom| matches!(self.model.algebra[atom].kind, AtomKind::Leaf(Leaf::Builtin(Builtin::GroupCount(_)))))
    }

    fn strides_by_grid(&self, expr: Expr) -> bool {
        let is_bare_counter =
            |term| self.model.algebra.term_traits(term) & (Traits::COUNTER | Traits::INPUT) == Traits::COUNTER;
        self.model.algebra.traits(expr).contains(Traits::COUNTER)
            && self.model.algebra.terms(expr).iter().any(|&term| self.has_grid(term) && is_bare_counter(term))
    }

    pub(super) fn in_arrays(&mut self, access: AccessId) -> Result<Proof, Cause> {
        let subscripts = self.body.list(self.body.accesses[access].subscripts);
        subscripts
            .chunks(2)
            .try_fold(Proof::default(), |all, pair| Ok(all.and(self.in_array(access, pair[0], pair[1])?)))
    }

    fn in_array(&mut self, access: AccessId, index: Value, length: Value) -> Result<Proof, Cause> {
        let index = self.model.integer(index, true).ok_or(Cause::Budget)?;
        let length = self.model.integer(length, false).ok_or(Cause::Budget)?;
        let end = index.expr.plus(1).ok_or(Cause::Budget)?;
        let obligation = self.model.obligations.both(index.obligation, length.obligation);
        let guards = self.model.guards_at(access);
        if self.model.guards.is_unreachable(guards) {
            return Ok(Proof::by_ranges());
        }
        let fit = self.fit(Fit { start: index.expr, end, size: length.expr, obligation, guards });
        fit.map(|(proof, _)| proof).map_err(|_| self.or_data(Cause::Subscript, index.expr))
    }
}
