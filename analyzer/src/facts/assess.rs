//! Whether each access stays inside its object, and is aligned.

use cranelift_entity::EntityRef;

use super::atom::{AtomKind, Traits};
use super::bounds::Bound;
use super::estimate::Launches;
use super::guards::{Edge, Guards};
use super::interval::Interval;
use super::monomial::Term;
use super::needs::{Basis, Need, Node};
use super::polynomial::Expr;
use super::values::Symbol;
use super::{Facts, Purpose};
use crate::ir::{Access, AccessId, Builtin, ObjectId, Op, Value};

#[derive(Clone, Copy, Debug)]
pub struct Assessment {
    pub bounds: Check,
    pub alignment: Check,
    /// Whether each index stays inside the array that it selects from, where that is only part of the object.
    pub subscripts: Check,
    /// Whether the subscripts are known to be inside their arrays at the default specialization constants.
    pub subscripts_usually_fit: bool,
    /// From the object's base, in bytes.
    pub offset: Option<Expr>,
    /// A formula that the end of the access does not exceed, where the verdict took one.
    pub end: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Proved,
    /// It holds if the launch meets some clauses.
    Conditional(Need),
    Unknown(Undecided),
}

/// An access, where it is in one object.
#[derive(Clone, Copy)]
pub(super) struct Way<'a> {
    pub access: AccessId,
    pub object: ObjectId,
    pub offset: Symbol,
    /// The edges on which the pointer came to point there, if it may point elsewhere too.
    pub edges: &'a [Edge],
}

/// Why a check is undecided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Undecided {
    Call,
    Pointer,
    LoadedPointer,
    Width,
    Data,
    NoUpperBound,
    NoLowerBound,
    Wrapping,
    Exceeds,
    Alignment,
    Budget,
}

impl Check {
    /// The check whose needs have been established, on this basis.
    pub(super) fn passed(needs: Need, basis: Basis) -> Self {
        if basis.contains(Basis::CLAUSES) { Self::Conditional(needs) } else { Self::Proved }
    }
}

impl Undecided {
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
            Self::Alignment => "the offset was not shown to be aligned",
            Self::Budget => "the analysis ran out of steps",
        }
    }
}

impl Assessment {
    pub fn checks(&self) -> [Check; 3] {
        [self.bounds, self.alignment, self.subscripts]
    }
}

/// The question whether `0 <= start` and `end <= size` under `guards`. The three are right where `needs` hold.
#[derive(Clone, Copy)]
struct Fit {
    start: Expr,
    end: Expr,
    size: Expr,
    needs: Need,
    guards: Guards,
}

impl Facts<'_> {
    pub fn assess(&mut self, id: AccessId) -> Assessment {
        let access = &self.body.accesses[id];
        let (address, subscripts) = (self.symbol(access.address), self.check_subscripts(access));
        let subscripts_usually_fit = match subscripts {
            Check::Conditional(_) => self.purpose == Purpose::Verdicts && self.subscripts_usually_fit(access),
            check => check == Check::Proved,
        };
        let way = access.object.zip(address).and_then(|(object, address)| {
            Some(Way { access: id, object, offset: self.offset_in(id, object, address)?, edges: &[] })
        });
        let Some(way) = way else {
            let checks = address.and_then(|address| self.check_alternatives(id, address, &[]));
            let cause = if access.unfollowed.is_some() { Undecided::Call } else { Undecided::Pointer };
            let [bounds, alignment] = checks.unwrap_or([Check::Unknown(cause); 2]);
            return Assessment { bounds, alignment, subscripts, subscripts_usually_fit, offset: None, end: None };
        };
        let mut end = None;
        let bounds = self.check_bounds(way, &mut end).unwrap_or_else(|cause| match self.steps_left {
            0 => Check::Unknown(Undecided::Budget),
            _ if cause >= Undecided::NoUpperBound && self.algebra.traits(way.offset.expr).contains(Traits::DATA) => {
                Check::Unknown(Undecided::Data)
            }
            _ => Check::Unknown(cause),
        });
        let alignment = self.check_alignment(way).unwrap_or(Check::Unknown(Undecided::Alignment));
        Assessment { bounds, alignment, subscripts, subscripts_usually_fit, offset: Some(way.offset.expr), end }
    }

    pub(super) fn offset_in(&mut self, access: AccessId, object: ObjectId, address: Symbol) -> Option<Symbol> {
        let base = self.symbol(self.body.objects[object].base)?;
        let offset = self.combined(address, base, |algebra, address, base| algebra.sub(address, base))?;
        let offset = self.reduced(offset, self.body.width(self.body.accesses[access].address))?;
        Some(self.with_exact_quotient(access, offset).unwrap_or(offset))
    }

    /// What holds at an access whose pointer came by some edges.
    pub(super) fn guards_on(&mut self, access: AccessId, edges: &[Edge]) -> Guards {
        let guards = self.guards_of(self.body.accesses[access].block);
        edges.iter().fold(guards, |guards, &edge| self.with_edge(guards, edge))
    }

    /// The offsets of the first byte that counts and of the one after the last, from the access's address.
    pub fn touched(&mut self, id: AccessId) -> Option<(i64, Expr)> {
        self.touched_symbol(id).map(|(first, end)| (first, end.expr))
    }

    fn touched_symbol(&mut self, id: AccessId) -> Option<(i64, Symbol)> {
        match self.kernel.used_bytes(id) {
            Some(used) => Some((used.start.into(), Expr::of(used.end.into()).into())),
            None if matches!(self.body.op(self.body.accesses[id].width), Op::Opaque(_)) => None,
            None => Some((0, self.integer(self.body.accesses[id].width, false)?)),
        }
    }

    fn find_limits(&mut self, object: ObjectId) -> Result<(i64, Symbol), Undecided> {
        let size = match (self.setting.extent(self.kernel, object), self.body.objects[object].size) {
            (Some((first, end)), _) => return Ok((first, Expr::of(end).into())),
            (None, Some(size)) => self.integer(size, false),
            _ if self.kernel.is_behind_loaded_pointer(object) => return Err(Undecided::LoadedPointer),
            _ => self.size_atom(object).map(Symbol::from),
        };
        Ok((0, size.ok_or(Undecided::Budget)?))
    }

    pub(super) fn check_bounds(&mut self, way: Way, end_formula: &mut Option<Expr>) -> Result<Check, Undecided> {
        let Way { access: id, object, offset, edges } = way;
        let (first, width) = self.touched_symbol(id).ok_or(Undecided::Width)?;
        if width.expr == Expr::of(0) {
            return Ok(Check::Proved);
        }
        let (lowest, size) = self.limits[object.index()].map_or_else(|| self.find_limits(object), Ok)?;
        self.limits[object.index()] = Some((lowest, size));
        let end = self
            .combined(offset, width, |algebra, offset, width| algebra.add(offset, width))
            .ok_or(Undecided::NoUpperBound)?;
        let start = offset.expr.plus(first - lowest).ok_or(Undecided::NoLowerBound)?;
        let needs = self.ledger.both(end.needs, size.needs);
        let fits = self.never_exceeds(end.expr, size.expr);
        if fits && self.algebra.range(start).low >= 0 && needs == Need::NOTHING {
            return Ok(Check::Proved);
        }

        let guards = self.guards_on(id, edges);
        if self.guards.is_unreachable(guards) {
            return Ok(Check::Proved);
        }
        if !fits && self.follows_raw_data(end.expr, guards) {
            return Err(Undecided::Data);
        }
        let fit = Fit { start, end: end.expr, size: size.expr, needs, guards };
        if !fits && let Some(needs) = self.fit_by_estimate(fit) {
            return Ok(Check::Conditional(needs));
        }
        let (is_clause, needs, basis) = self.fit_by_bound(fit, end_formula)?;
        // The largest value of a type says nothing of how large a buffer must be, unless it is a table of all bytes.
        let is_sized_by_type = is_clause
            && basis.contains(Basis::DATA_WIDTH | Basis::CLAUSES)
            && self.body.objects[object].size.is_none()
            && !self.is_byte_lookup(offset.expr);
        if is_sized_by_type { Err(Undecided::Data) } else { Ok(Check::passed(needs, basis)) }
    }

    /// Shows that some clause makes an access fit, where nobody will ask which.
    fn fit_by_estimate(&mut self, Fit { start, end, size, needs, guards }: Fit) -> Option<Need> {
        (self.purpose == Purpose::Verdicts).then_some(())?;
        let (_, needs, basis) = self.established(guards, |facts| {
            let (inside, above) = (facts.ends_inside_by_estimate(end, size, guards)?, facts.require(start, guards)?);
            Some(((), [inside, above].into_iter().fold(needs, |all, need| facts.ledger.both(all, need))))
        })?;
        (basis == Basis::CLAUSES).then_some(needs)
    }

    /// Bounds the end of an access. The first of the results says whether the bound may exceed the size.
    fn fit_by_bound(&mut self, fit: Fit, end_formula: &mut Option<Expr>) -> Result<(bool, Need, Basis), Undecided> {
        let Fit { start, end, size, needs, guards } = fit;
        let mut cause = Undecided::Wrapping;
        let established = self.established(guards, |facts| {
            cause = Undecided::NoUpperBound;
            let (mut all, mut is_clause) = (needs, false);
            if !facts.never_exceeds(end, size) {
                let bound = facts.end_bound(end, size, guards)?;
                (*end_formula, cause) = (Some(bound.formula), Undecided::Exceeds);
                let margin = facts.algebra.sub(size, bound.formula)?;
                let inside = facts.require_formula(margin, guards)?;
                is_clause = facts.algebra.range(margin).low < 0;
                let inside = facts.ledger.both(bound.needs, inside);
                all = facts.ledger.both(all, inside);
            }
            cause = Undecided::NoLowerBound;
            let above = facts.require(start, guards)?;
            cause = Undecided::Wrapping;
            Some((is_clause, facts.ledger.both(all, above)))
        });
        established.ok_or(cause)
    }

    fn never_exceeds(&self, end: Expr, size: Expr) -> bool {
        self.algebra.range(end).high <= self.algebra.range(size).low
    }

    /// A bound that is fit to be a clause.
    fn end_bound(&mut self, end: Expr, size: Expr, guards: Guards) -> Option<Bound> {
        let is_of_use = |facts: &Self, bound: &Bound| {
            (!facts.is_astronomic(bound.formula) || size.as_constant().is_some())
                && !facts.has_grid_slack(end, bound.formula)
        };
        let bound = self
            .upper_bound(end, guards)
            .or_else(|| self.is_left_to_host(size).then(|| self.rough_bound(end, guards))?);
        bound.filter(|bound| is_of_use(self, bound))
    }

    /// Whether a size is one that the kernel never asks for, so that no bound could prove an access to fit.
    fn is_left_to_host(&self, size: Expr) -> bool {
        self.algebra.kind(size).is_some_and(|kind| self.is_unread_size(kind))
    }

    pub(super) fn is_unread_size(&self, kind: AtomKind) -> bool {
        matches!(kind, AtomKind::Size(object) if !self.read_sizes.contains(&object))
    }

    /// `None` where finding the clause is as quick.
    fn ends_inside_by_estimate(&mut self, end: Expr, size: Expr, guards: Guards) -> Option<Need> {
        if self.is_left_to_host(size) {
            let estimate = (!self.strides_by_grid(end)).then(|| self.estimate(end, 1, Launches::All))??;
            return Some(self.with_some_clause(estimate.needs));
        }
        let margin = self.algebra.sub(size, end).filter(|_| self.is_worth_estimating(end, size))?;
        self.usually_met(margin, guards)
    }

    /// An index of one term may well be proved to fit a size that constants set, and that takes no longer.
    fn is_worth_estimating(&self, index: Expr, size: Expr) -> bool {
        size.as_constant().is_none() && self.algebra.is_formula(size) && self.algebra.terms(index).len() > 1
    }

    /// A formula that the end of an access does not exceed, as tight as can be found.
    pub fn end_of(&mut self, access: AccessId) -> Option<Expr> {
        let declared = &self.body.accesses[access];
        let offset =
            self.symbol(declared.address).and_then(|address| self.offset_in(access, declared.object?, address))?;
        let (end, guards) = (
            self.touched(access).and_then(|(_, width)| self.algebra.add(offset.expr, width))?,
            self.guards_of(declared.block),
        );
        self.supposed_bound(end, guards)
    }

    /// Whether an offset is a byte times a constant, and nothing else.
    fn is_byte_lookup(&self, offset: Expr) -> bool {
        let mut atoms = self.algebra.atoms_of(offset);
        matches!((atoms.next(), atoms.next()), (Some(byte), None) if self.algebra[byte].range == Interval::of_type(8, false))
    }

    /// Whether a loop that strides by the grid has a bound of a length and some grids more. Its trip count
    /// was then not followed, and the bound would ask for memory that is never touched.
    fn has_grid_slack(&self, end: Expr, bound: Expr) -> bool {
        let algebra = &self.algebra;
        let is_input = |term: &Term| algebra.term_traits(*term).contains(Traits::INPUT);
        let terms = || algebra.terms(bound).iter();
        self.strides_by_grid(end)
            && terms().any(|term| term.coefficient > 0 && self.has_grid(*term) && !is_input(term))
            && terms().any(|term| !self.has_grid(*term) && is_input(term))
    }

    fn has_grid(&self, term: Term) -> bool {
        term.monomial.atoms().any(|atom| matches!(self.algebra[atom].kind, AtomKind::Builtin(Builtin::GroupCount(_))))
    }

    fn strides_by_grid(&self, expr: Expr) -> bool {
        let is_bare_counter =
            |term| self.algebra.term_traits(term) & (Traits::COUNTER | Traits::INPUT) == Traits::COUNTER;
        self.algebra.traits(expr).contains(Traits::COUNTER)
            && self.algebra.terms(expr).iter().any(|&term| self.has_grid(term) && is_bare_counter(term))
    }

    /// The index and the length of a subscript, and how many elements come after the index.
    fn subscript(&mut self, pair: &[Value]) -> Option<(Symbol, Symbol, Symbol)> {
        let (index, length) = (self.integer(pair[0], true)?, self.integer(pair[1], false)?);
        Some((
            index,
            length,
            self.combined(length, index, |algebra, length, index| algebra.sub(length, index)?.plus(-1))?,
        ))
    }

    fn subscripts_usually_fit(&mut self, access: &Access) -> bool {
        let guards = self.guards_of(access.block);
        self.body.list(access.subscripts).chunks(2).all(|pair| {
            self.subscript(pair).is_some_and(|(index, _, margin)| {
                self.algebra.range(index.expr).low >= 0 && self.usually_met(margin.expr, guards).is_some()
            })
        })
    }

    fn check_subscripts(&mut self, access: &Access) -> Check {
        let mut needs = Need::NOTHING;
        for pair in self.body.list(access.subscripts).chunks(2) {
            let within = self.subscript(pair).map(|(index, length, margin)| {
                let mut open = [index.expr, margin.expr].map(|expr| {
                    self.ledger.need(if self.algebra.range(expr).low < 0 {
                        Node::Nonnegative(expr)
                    } else {
                        Node::Nothing
                    })
                });
                if self.purpose == Purpose::Verdicts && self.is_worth_estimating(index.expr, length.expr) {
                    let guards = self.guards_of(access.block);
                    open[1] = self.usually_met(margin.expr, guards).unwrap_or(open[1]);
                }
                open.into_iter().fold(margin.needs, |all, need| self.ledger.both(all, need))
            });
            let Some(within) = within else { return Check::Unknown(Undecided::Budget) };
            needs = self.ledger.both(needs, within);
        }
        if needs == Need::NOTHING {
            return Check::Proved;
        }
        let guards = self.guards_of(access.block);
        match self.established(guards, |_| Some(((), needs))) {
            Some((_, needs, basis)) => Check::passed(needs, basis),
            None => Check::Unknown(Undecided::NoUpperBound),
        }
    }

    /// The polynomial of an IR value, modulo its width.
    pub fn expr(&mut self, value: Value) -> Option<Expr> {
        self.symbol(value).map(|symbol| symbol.expr)
    }
}
