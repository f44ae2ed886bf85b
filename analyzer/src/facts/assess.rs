//! Whether each access stays inside its object, and is aligned.

use super::atom::{AtomKind, Traits};
use super::bounds::Bound;
use super::guards::{Edge, Guards, Item};
use super::interval::Interval;
use super::needs::{Basis, Condition, Need, Node};
use super::polynomial::{Expr, Term};
use super::values::Symbol;
use super::{Facts, Purpose};
use crate::ir::{Access, AccessId, BinaryOp, Builtin, ObjectId, Op, Space, Value};

#[derive(Clone, Copy, Debug)]
pub struct Assessment {
    pub bounds: Check,
    pub alignment: Check,
    /// Whether each index stays inside the array that it selects from, where that is only part of the object.
    pub subscripts: Check,
    /// From the object's base, in bytes.
    pub offset: Option<Expr>,
    /// A formula that the end of the access does not exceed, where one was needed and found.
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

/// One condition on the launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clause {
    pub condition: Condition,
    /// It applies only where each of these launch-wide tests has the value beside it.
    pub when: Vec<(Value, bool)>,
}

impl Undecided {
    pub fn describe(self) -> &'static str {
        match self {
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

impl Facts<'_> {
    pub fn assess(&mut self, id: AccessId) -> Assessment {
        let access = &self.body.accesses[id];
        let (address, subscripts) = (self.symbol(access.address), self.check_subscripts(access));
        let way = access.object.zip(address).and_then(|(object, address)| {
            Some(Way { access: id, object, offset: self.offset_in(id, object, address)?, edges: &[] })
        });
        let Some(way) = way else {
            let checks = address.and_then(|address| self.check_alternatives(id, address, &[]));
            let [bounds, alignment] = checks.unwrap_or([Check::Unknown(Undecided::Pointer); 2]);
            return Assessment { bounds, alignment, subscripts, offset: None, end: None };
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
        Assessment { bounds, alignment, subscripts, offset: Some(way.offset.expr), end }
    }

    pub(super) fn offset_in(&mut self, access: AccessId, object: ObjectId, address: Symbol) -> Option<Symbol> {
        let base = self.symbol(self.body.objects[object].base)?;
        let offset = self.combined(address, base, |algebra, address, base| algebra.sub(address, base))?;
        self.reduced(offset, self.body.width(self.body.accesses[access].address))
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

    /// The offset of an object's first byte from its base, and that of the byte after its last.
    fn limits(&mut self, object: ObjectId) -> Result<(i64, Symbol), Undecided> {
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
        let (lowest, size) = self.limits(object)?;
        let end = self
            .combined(offset, width, |algebra, offset, width| algebra.add(offset, width))
            .ok_or(Undecided::NoUpperBound)?;
        let start = offset.expr.plus(first - lowest).ok_or(Undecided::NoLowerBound)?;
        let needs = self.ledger.both(end.needs, size.needs);
        let fits = self.algebra.range(end.expr).high <= self.algebra.range(size.expr).low;
        if fits && self.algebra.range(start).low >= 0 && needs == Need::NOTHING {
            return Ok(Check::Proved);
        }

        let guards = self.guards_on(id, edges);
        if !fits && self.follows_raw_data(end.expr, guards) {
            return Err(Undecided::Data);
        }
        let mut cause = Undecided::Wrapping;
        // No bound proves anything of a buffer whose size the kernel never asks for.
        let is_any_enough = self.purpose == Purpose::Verdicts
            && self.body.objects[object].space == Space::Global
            && matches!(self.algebra.kind(size.expr), Some(AtomKind::Size(_)))
            && !self.read_sizes.contains(&object);
        let established = self.established(guards, |facts| {
            cause = Undecided::NoUpperBound;
            let (mut all, mut is_clause) = (needs, false);
            if !fits {
                let is_of_use = |facts: &Self, bound: &Bound| {
                    (!facts.is_astronomic(bound.formula) || size.expr.as_constant().is_some())
                        && !facts.has_grid_slack(end.expr, bound.formula)
                };
                let rough = is_any_enough
                    .then(|| facts.rough_bound(end.expr, guards))
                    .flatten()
                    .filter(|bound| is_of_use(facts, bound));
                let bound =
                    rough.or_else(|| facts.upper_bound(end.expr, guards).filter(|bound| is_of_use(facts, bound)))?;
                (*end_formula, cause) = (Some(bound.formula), Undecided::Exceeds);
                let margin = facts.algebra.sub(size.expr, bound.formula)?;
                let inside = facts.require_formula(margin, guards)?;
                is_clause = facts.algebra.range(margin).low < 0;
                all = [bound.needs, inside].into_iter().fold(all, |all, need| facts.ledger.both(all, need));
            }
            cause = Undecided::NoLowerBound;
            let above = facts.require(start, guards)?;
            cause = Undecided::Wrapping;
            Some((is_clause, facts.ledger.both(all, above)))
        });
        match established.ok_or(cause)? {
            // The largest value of a type says nothing of how large a buffer must be, unless it is a table of all bytes.
            (true, _, basis)
                if basis.contains(Basis::DATA_WIDTH | Basis::CLAUSES)
                    && self.body.objects[object].size.is_none()
                    && !self.is_byte_lookup(offset.expr) =>
            {
                Err(Undecided::Data)
            }
            (_, needs, basis) if basis.contains(Basis::CLAUSES) => Ok(Check::Conditional(needs)),
            _ => Ok(Check::Proved),
        }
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
        let has_grid = |term: &Term| {
            term.monomial.atoms().any(|atom| matches!(algebra[atom].kind, AtomKind::Builtin(Builtin::GroupCount(_))))
        };
        let is_length = |term: &Term| !has_grid(term) && algebra.term_traits(*term).contains(Traits::INPUT);
        let strides = |term: &Term| {
            has_grid(term)
                && algebra.term_traits(*term).contains(Traits::COUNTER)
                && !algebra.term_traits(*term).contains(Traits::INPUT)
        };
        algebra.terms(end).iter().any(strides)
            && algebra.terms(bound).iter().any(|term| {
                term.coefficient > 0 && has_grid(term) && !algebra.term_traits(*term).contains(Traits::INPUT)
            })
            && algebra.terms(bound).iter().any(is_length)
    }

    fn check_subscripts(&mut self, access: &Access) -> Check {
        let mut needs = Need::NOTHING;
        for pair in self.body.list(access.subscripts).chunks(2) {
            let within = self.integer(pair[0], true).zip(self.integer(pair[1], false)).and_then(|(index, length)| {
                let margin =
                    self.combined(length, index, |algebra, length, index| algebra.sub(length, index)?.plus(-1))?;
                let open = [index.expr, margin.expr].map(|expr| {
                    self.ledger.need(if self.algebra.range(expr).low < 0 {
                        Node::Nonnegative(expr)
                    } else {
                        Node::Nothing
                    })
                });
                Some(open.into_iter().fold(margin.needs, |all, need| self.ledger.both(all, need)))
            });
            let Some(within) = within else { return Check::Unknown(Undecided::Budget) };
            needs = self.ledger.both(needs, within);
        }
        if needs == Need::NOTHING {
            return Check::Proved;
        }
        let guards = self.guards_of(access.block);
        match self.established(guards, |_| Some(((), needs))) {
            Some((_, needs, basis)) if basis.contains(Basis::CLAUSES) => Check::Conditional(needs),
            Some(_) => Check::Proved,
            None => Check::Unknown(Undecided::NoUpperBound),
        }
    }

    /// The clauses under which a check of an access holds.
    pub fn clauses(&mut self, access: AccessId, check: Check) -> Vec<Clause> {
        let Check::Conditional(needs) = check else { return Vec::new() };
        let guards = self.guards_of(self.body.accesses[access].block);
        let conditions = self.conditions(needs, guards).into_iter();
        conditions.map(|(condition, guards)| Clause { condition, when: self.launch_tests(guards) }).collect()
    }

    /// The launch-wide tests that lead to a place, but for those such as `n > 0` that only an empty launch fails.
    fn launch_tests(&self, guards: Guards) -> Vec<(Value, bool)> {
        let is_trivial = |test: Value, truth: bool| match self.body.op(test) {
            Op::Binary(BinaryOp::ULt | BinaryOp::ULe | BinaryOp::SLt | BinaryOp::SLe, a, b) => {
                self.body.constant(if truth { a } else { b }).is_some_and(|least| least <= 1)
            }
            _ => false,
        };
        let tests = self
            .guards
            .items(guards)
            .filter_map(|item| if let Item::Given(test, truth) = item { Some((test, truth)) } else { None });
        let mut tests: Vec<_> = tests.filter(|&(test, truth)| !is_trivial(test, truth)).collect();
        tests.sort_unstable();
        tests.dedup();
        tests
    }

    /// The object whose size a condition asks for, and the least size.
    pub fn size_clause(&mut self, condition: Condition) -> Option<(ObjectId, Expr)> {
        let Condition::Nonnegative(margin) = condition else { return None };
        let (atom, object) = self.algebra.atoms_of(margin).find_map(|atom| {
            if let AtomKind::Size(object) = self.algebra[atom].kind { Some((atom, object)) } else { None }
        })?;
        let (cofactor, rest) = self.algebra.split(margin, atom);
        (cofactor == Expr::of(1)).then(|| Some((object, self.algebra.scale(rest, -1)?)))?
    }

    /// The polynomial of an IR value, modulo its width.
    pub fn expr(&mut self, value: Value) -> Option<Expr> {
        self.symbol(value).map(|symbol| symbol.expr)
    }
}
