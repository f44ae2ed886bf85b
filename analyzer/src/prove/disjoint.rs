//! Two symbolic invocations: if their accesses touch one byte, they are the same invocation.
//!
//! The two offsets give an equation, in which each side has its own copy of every atom that is not uniform. Delinearization
//! splits it at a stride that exceeds all the smaller terms, until it has no solution or says that an atom is the same on
//! both sides. [`super::identity`] follows such atoms back to the local ids.

use smallvec::SmallVec;

use super::Prover;
use super::discharge::Proof;
use crate::algebra::{AtomId, AtomKind, Expr, Monomial, Term, Terms, gcd};
use crate::flow::{Skew, Uniformities, Uniformity};
use crate::ir::{Builtin, Scope, Value};
use crate::launch::Setting;
use crate::model::{Condition, Guards, Leaf, Obligation};

/// How many equations one pair may lead to.
const MAX_EQUATIONS: u32 = 48;

/// The bytes that one invocation touches, and what holds there.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub start: Expr,
    pub length: i64,
    pub guards: Guards,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    overlap: Equation,
    guards: [Guards; 2],
    skew: Skew,
}

/// `low <= own[0] - own[1] + shared <= high`, where `own[i]` is as invocation `i` has it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Equation {
    own: [Expr; 2],
    shared: Expr,
    low: i64,
    high: i64,
}

/// An equation has no solution, so the two accesses never meet.
pub(super) struct Apart;

/// What follows from two invocations touching the same byte.
pub(super) struct Meeting<'m, 'a> {
    pub prover: &'m mut Prover<'a>,
    pub guards: [Guards; 2],
    pub reference: &'m Setting,
    uniformities: &'m Uniformities,
    skew: Skew,
    /// The atoms that have turned out to be the same in both.
    pub same: SmallVec<[AtomId; 8]>,
    /// For each invocation, atoms of its own that have turned out to equal something shared.
    pub pinned: [SmallVec<[(AtomId, Expr); 2]>; 2],
    pub proof: Proof,
    equations: u32,
}

impl Pair {
    pub fn new([first, second]: [Side; 2], skew: Skew) -> Option<Self> {
        let overlap = Equation::between([first.start, second.start], 1 - first.length, second.length - 1)?;
        Some(Self { overlap, guards: [first.guards, second.guards], skew })
    }
}

impl Equation {
    /// `low <= sides[0] - sides[1] <= high`.
    pub fn between(sides: [Expr; 2], low: i64, high: i64) -> Option<Self> {
        let gap = sides[0].constant.checked_sub(sides[1].constant)?;
        let own = sides.map(Expr::without_constant);
        Some(Self { own, shared: Expr::of(0), low: low.checked_sub(gap)?, high: high.checked_sub(gap)? })
    }
}

impl<'a> Prover<'a> {
    pub(super) fn disjoint(&mut self, pair: Pair, uniformities: &Uniformities, reference: &Setting) -> Option<Proof> {
        if pair.overlap.low > pair.overlap.high
            || pair.guards.iter().any(|&guards| self.model.guards.is_unreachable(guards))
        {
            return Some(Proof::by_ranges());
        }
        let mut meeting = Meeting {
            prover: self,
            guards: pair.guards,
            reference,
            uniformities,
            skew: pair.skew,
            same: SmallVec::new(),
            pinned: Default::default(),
            proof: Proof::by_ranges(),
            equations: 0,
        };
        let is_one = meeting.solve(pair.overlap).and_then(|()| meeting.is_one_invocation());
        is_one.unwrap_or(true).then_some(meeting.proof)
    }

    /// Whether two invocations with this skew have the same value.
    pub(super) fn is_same_in_both(&self, value: Value, uniformities: &Uniformities, skew: Skew) -> bool {
        let is_before_skew = match skew {
            Skew::From(header) if self.body.insts[value].scope == Scope::Block => self.body.block_of(value) < header,
            _ => true,
        };
        is_before_skew && uniformities.of_value(value) != Uniformity::Invocation
    }
}

impl Meeting<'_, '_> {
    pub fn is_shared(&self, expr: Expr) -> bool {
        self.prover.model.algebra.atoms_of(expr).all(|atom| self.is_shared_atom(atom))
    }

    pub fn is_shared_atom(&self, atom: AtomId) -> bool {
        if !atom.is_varying() || self.same.contains(&atom) {
            return true;
        }
        let is_same = |value| self.prover.is_same_in_both(value, self.uniformities, self.skew);
        match self.prover.model.algebra[atom].kind {
            AtomKind::Leaf(Leaf::Builtin(builtin)) => matches!(builtin, Builtin::GroupId(_)),
            AtomKind::Leaf(Leaf::Counter(header)) => {
                self.uniformities.of_block(header) != Uniformity::Invocation && Skew::From(header) < self.skew
            }
            AtomKind::Leaf(Leaf::Opaque(value) | Leaf::Choice(value) | Leaf::Carried { phi: value, .. })
            | AtomKind::Leaf(Leaf::PowerOfTwo { exponent: value, .. }) => is_same(value),
            AtomKind::Leaf(Leaf::Loaded { address, obligation, .. }) => {
                obligation == Obligation::NONE && self.is_shared(address)
            }
            AtomKind::AtMost(.., Leaf::Opaque(value)) => is_same(value),
            AtomKind::Leaf(_) | AtomKind::AtMost(..) => false,
            AtomKind::Remainder { premise, .. } if premise != Obligation::NONE => false,
            derived => derived.parts().into_iter().all(|part| self.is_shared(part)),
        }
    }

    /// Notes what an equation says of its atoms.
    pub fn solve(&mut self, equation: Equation) -> Result<(), Apart> {
        self.equations += 1;
        let Some(equation) = self.normalized(equation).filter(|_| self.equations <= MAX_EQUATIONS) else {
            return Ok(());
        };
        let Equation { own, shared, low, high } = equation;
        let is_symmetric = own[0] == own[1] && shared == Expr::of(0) && (low..=high).contains(&0);
        if low > high || !is_symmetric && self.is_out_of_reach(equation) {
            return Err(Apart);
        }
        if low == high && self.note_single_atom(equation).is_some() {
            return Ok(());
        }
        for stride in self.strides(equation) {
            if let Some([outer, inner]) = self.split(equation, stride) {
                return self.solve(outer).and_then(|()| self.solve(inner));
            }
        }
        Ok(())
    }

    /// With the shared terms together, and no common factor: the GCD test.
    fn normalized(&mut self, Equation { own, shared, low, high }: Equation) -> Option<Equation> {
        let terms = own.map(|side| -> Terms {
            let terms = self.prover.model.algebra.terms(side).iter().copied();
            terms.filter(|term| term.monomial.atoms().all(|atom| self.is_shared_atom(atom))).collect()
        });
        let algebra = &mut self.prover.model.algebra;
        let common = [algebra.collect(&terms[0], 0)?, algebra.collect(&terms[1], 0)?];
        let own = [algebra.sub(own[0], common[0])?, algebra.sub(own[1], common[1])?];
        let shared = algebra.add(shared, common[0]).and_then(|sum| algebra.sub(sum, common[1]))?;
        let factor =
            [own[0], own[1], shared].into_iter().fold(0, |factor, part| gcd(factor, algebra.content(part))).max(1);
        let mut reduced = |part: Expr| algebra.map(part.without_constant(), |coefficient| Some(coefficient / factor));
        Some(Equation {
            own: [reduced(own[0])?, reduced(own[1])?],
            shared: reduced(shared)?,
            low: num_integer::div_ceil(low.checked_sub(shared.constant)?, factor),
            high: high.checked_sub(shared.constant)?.div_euclid(factor),
        })
    }

    /// Whether the two values of `whole` are less than `distance` apart.
    pub fn differs_by_less(&mut self, whole: Expr, distance: Expr) -> bool {
        let mut prove = || {
            let own = self.prover.model.algebra.terms(whole).iter().copied();
            let own: Terms = own.filter(|term| !term.monomial.atoms().all(|atom| self.is_shared_atom(atom))).collect();
            let equation = Equation::between([self.prover.model.algebra.collect(&own, 0)?; 2], 0, 0)?;
            let most = distance.plus(-1)?;
            let least = self.prover.model.algebra.scale(most, -1)?;
            Some(self.stays_within(equation, 1, most)?.and(self.stays_within(equation, -1, least)?))
        };
        prove().map(|proof| self.rely_on(proof)).is_some()
    }

    fn is_out_of_reach(&mut self, equation: Equation) -> bool {
        let beyond = [(1, equation.low.checked_sub(1)), (-1, equation.high.checked_add(1))];
        beyond.into_iter().any(|(sign, limit)| {
            let proof = limit.and_then(|limit| self.stays_within(equation, sign, Expr::of(limit)));
            proof.map(|proof| self.rely_on(proof)).is_some()
        })
    }

    fn note_single_atom(&mut self, Equation { own, shared, low, .. }: Equation) -> Option<()> {
        let algebra = &mut self.prover.model.algebra;
        let gap = algebra.sub(Expr::of(low), shared)?;
        let single = |side: Expr| match *algebra.terms(side) {
            [Term { monomial, coefficient: sign @ (1 | -1) }] => Some((monomial.as_atom()?, sign)),
            _ => None,
        };
        if own[0] == own[1] {
            self.same.push(single(own[0]).filter(|_| gap == Expr::of(0))?.0);
            return Some(());
        }
        let side = (0..2).find(|&side| own[1 - side] == Expr::of(0))?;
        let (atom, sign) = single(own[side])?;
        self.pinned[side].push((atom, algebra.scale(gap, if side == 0 { sign } else { -sign })?));
        Some(())
    }

    /// The strides at which an equation may split, the likeliest first.
    fn strides(&mut self, equation: Equation) -> SmallVec<[Expr; 4]> {
        let mut strides: SmallVec<[Expr; 4]> = SmallVec::new();
        for side in equation.own {
            for (_, stride) in self.digits(side) {
                if !strides.contains(&stride) {
                    strides.push(stride);
                }
            }
        }
        let algebra = &mut self.prover.model.algebra;
        let mut numbers: SmallVec<[i64; 8]> =
            strides.iter().filter_map(|stride| stride.as_constant()?.checked_abs()).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        strides.retain(|stride| stride.as_constant().is_none());
        for stride in &mut strides {
            let sign = algebra.terms(*stride)[0].coefficient.signum();
            *stride = algebra.scale(*stride, sign).unwrap_or(*stride);
        }
        let mut common = 0;
        for number in numbers {
            common = gcd(common, number);
            if common > 1 && !strides.contains(&Expr::of(common)) {
                strides.push(Expr::of(common));
            }
        }
        strides
    }

    /// The products of atoms that are an invocation's own, each with the shared polynomial that it is multiplied by.
    fn digits(&mut self, side: Expr) -> SmallVec<[(Monomial, Expr); 4]> {
        let mut parts: SmallVec<[(Monomial, Term); 8]> = SmallVec::new();
        for term in self.prover.model.algebra.terms(side) {
            let (own, shared) = term.monomial.parted_by(|atom| !self.is_shared_atom(atom));
            parts.push((own, Term { monomial: shared, ..*term }));
        }
        parts.sort_unstable();
        let digit = |group: &[(Monomial, Term)]| {
            let terms: Terms = group.iter().map(|part| part.1).collect();
            Some((group[0].0, self.prover.model.algebra.collect(&terms, 0)?))
        };
        parts.chunk_by(|a, b| a.0 == b.0).filter_map(digit).collect()
    }

    /// `side` as `stride * outer + inner`.
    fn divided(&mut self, side: Expr, stride: Expr) -> Option<[Expr; 2]> {
        let mut outer = Expr::of(0);
        for (digit, own_stride) in self.digits(side) {
            let algebra = &mut self.prover.model.algebra;
            if let Some(times) = algebra.divide_exactly(own_stride, stride) {
                let digit = algebra.collect(&[Term { monomial: digit, coefficient: 1 }], 0)?;
                outer = algebra.add_product(outer, times, digit)?;
            }
        }
        let algebra = &mut self.prover.model.algebra;
        let whole = algebra.mul(outer, stride)?;
        Some([outer, algebra.sub(side, whole)?])
    }

    /// Two equations that together say the same, if what `stride` does not divide spans less than it.
    fn split(&mut self, equation: Equation, stride: Expr) -> Option<[Equation; 2]> {
        let Equation { own, shared, low, high } = equation;
        let [first_outer, first_inner] = self.divided(own[0], stride)?;
        let [second_outer, second_inner] = self.divided(own[1], stride)?;
        let [shared_outer, shared_inner] = self.prover.model.algebra.long_division(shared, stride)?;
        let mut inner = Equation { own: [first_inner, second_inner], shared: shared_inner, low, high };
        let strides = self.whole_strides(inner, stride).unwrap_or(0);

        let algebra = &mut self.prover.model.algebra;
        inner.shared = algebra.add_scaled(shared_inner, stride, strides)?;
        let most = stride.plus(low.checked_sub(1)?)?;
        let least = algebra.sub(Expr::of(high.checked_add(1)?), stride)?;
        let proof = self.stays_within(inner, 1, most)?.and(self.stays_within(inner, -1, least)?);
        self.rely_on(proof);
        Some([Equation { own: [first_outer, second_outer], shared: shared_outer, low: strides, high: strides }, inner])
    }

    /// How many strides the outer terms must make up, if the reference launch is anything to go by.
    fn whole_strides(&mut self, inner: Equation, stride: Expr) -> Option<i64> {
        let prover = &mut *self.prover;
        let negated = prover.model.algebra.scale(inner.own[0], -1)?;
        let bounds = [prover.upper_bound(negated, self.guards[0])?, prover.upper_bound(inner.own[1], self.guards[1])?];
        let value = |formula| prover.model.evaluate(formula, self.reference);
        let least = value(inner.shared)? - value(bounds[0].formula)? - value(bounds[1].formula)?;
        (i128::from(inner.high) - least).checked_div_euclid(value(stride)?)?.try_into().ok()
    }

    /// Shows that the sum of an equation is at most `limit`, or for a negative sign at least. One invocation's part is
    /// bounded by a formula, and the other's guards may then relate its own to what is shared.
    fn stays_within(&mut self, Equation { own, shared, .. }: Equation, sign: i64, limit: Expr) -> Option<Proof> {
        let algebra = &mut self.prover.model.algebra;
        let room = algebra.sub(limit, shared).and_then(|room| algebra.scale(room, sign))?;
        let parts = [algebra.scale(own[0], sign)?, algebra.scale(own[1], -sign)?];
        let orders = if algebra.is_formula(room) { 1 } else { 2 };
        (0..orders).find_map(|related| {
            let bounded = 1 - related;
            let mut most = Expr::of(0);
            let of_other = self.prover.established(self.guards[bounded], |prover| {
                let bound = prover.upper_bound(parts[bounded], self.guards[bounded])?;
                most = bound.formula;
                Some(bound.obligation)
            })?;
            let algebra = &mut self.prover.model.algebra;
            let slack = algebra.sub(room, most).and_then(|rest| algebra.sub(rest, parts[related]))?;
            Some(of_other.and(self.require(slack, self.guards[related])?))
        })
    }

    /// A proof that `slack` is not negative, whose own clause the reference launch meets.
    pub fn require(&mut self, slack: Expr, guards: Guards) -> Option<Proof> {
        let reference = self.reference;
        let slack = self.without_quotient(slack).unwrap_or(slack);
        self.prover.established(guards, |prover| {
            prover.nonnegative(slack, guards, |prover, formula, guards| {
                let is_met = prover.model.evaluate(formula, reference).is_some_and(|value| value >= 0);
                let clause = |prover: &mut Prover| prover.model.obligations.clause(Condition::Nonnegative(formula));
                prover.show(formula, guards).or_else(|| is_met.then(|| clause(prover)))
            })
        })
    }

    /// `x / d + rest >= 0` is `x + d * rest >= 0`, which a guard on `x` can show.
    fn without_quotient(&mut self, slack: Expr) -> Option<Expr> {
        let algebra = &mut self.prover.model.algebra;
        let lead = algebra.lead(slack).filter(|lead| lead.is_varying())?;
        let AtomKind::Quotient { of, by, .. } = algebra[lead].kind else { return None };
        let (cofactor, rest) = algebra.split(slack, lead);
        algebra.add_scaled(of, rest, by.as_constant().filter(|_| cofactor == Expr::of(1))?)
    }

    pub fn rely_on(&mut self, proof: Proof) {
        self.proof = std::mem::take(&mut self.proof).and(proof);
    }
}
