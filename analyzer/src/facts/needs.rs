//! What a fact rests on.
//!
//! A machine value equals its polynomial only if nothing wrapped on the way. The analysis goes ahead as if nothing
//! did and notes the debt; a verdict stands once all that it rests on is proved or has become a clause.

use std::hash::BuildHasher;

use bitflags::bitflags;
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::guards::{Edge, GuardId, Guards};
use super::polynomial::Expr;
use super::{Facts, Purpose};
use crate::ir::BlockId;

const MAX_DEPTH: usize = 200;

/// A set of things that must hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Nothing,
    Both(Need, Need),
    /// The expression is not negative, at the place where the need is checked.
    Nonnegative(Expr),
    /// The same, where no clause may be added to make it so.
    Provable(Expr),
    /// The need is checked under these guards instead.
    Under(Need, Guards),
    /// The need is checked with an edge's guards added.
    OnEdge(Need, Edge),
    /// The same, for the edge that chooses an access's object. Its clauses apply only where that edge is taken.
    Alternative(Need, Edge),
    /// The need is checked where control goes from one block to another.
    AtEdge(Need, BlockId, BlockId),
    /// The need is checked at the end of a block, before its branch.
    AtEnd(Need, BlockId),
    Guard(GuardId),
    Clause(Condition),
    /// Only [`Need::SOME_CLAUSE`] and [`Need::DATA_WIDTH`], which are known by their basis.
    Mark,
    /// What keeps a value from wrapping, which may well rest on the width of data.
    NoWrap(Need),
}

/// Something that the host can check. Of two that are alike, the lesser is the stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Condition {
    Nonnegative(Expr),
    MultipleOf(Expr, u32),
}

bitflags! {
    /// What a need that holds has turned out to rest on.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Basis: u8 {
        const CLAUSES = 1;
        const DATA_WIDTH = 1 << 1;
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    nodes: Vec<Node>,
    /// By the hash of their nodes.
    ids: HashTable<Need>,
    /// For each need, its basis if that is known and is the same under any guards.
    anywhere: Vec<Option<Basis>>,
    /// `None` while the need is being checked.
    settled: FxHashMap<(Need, Guards), Option<Basis>>,
    /// For each `Nonnegative` need that was checked, what its proof rests on.
    proofs: FxHashMap<(Need, Guards), Need>,
    of_guards: FxHashMap<GuardId, Vec<Condition>>,
    /// What the check in progress has added to `settled`.
    trail: Vec<(Need, Guards)>,
    met_cycle: bool,
    /// Whether the check in progress found a guard that may have wrapped, so that another proof may do without it.
    refuted_guard: bool,
}

impl Node {
    /// Whether it says where it is checked, so that the guards at the place of its use do not matter.
    fn has_own_place(self) -> bool {
        matches!(self, Self::Under(..) | Self::AtEdge(..) | Self::AtEnd(..) | Self::Guard(_))
    }
}

impl Condition {
    /// Whether two conditions differ in a margin's constant at most.
    pub fn is_like(self, other: Self) -> bool {
        match (self, other) {
            (Self::Nonnegative(a), Self::Nonnegative(b)) => a.without_constant() == b.without_constant(),
            _ => self == other,
        }
    }
}

impl Need {
    pub const NOTHING: Self = Self(0);
    /// A clause that is known to exist, and that nobody will ask for.
    pub(super) const SOME_CLAUSE: Self = Self(1);
    /// Loaded data was taken to be as large as its type allows.
    pub(super) const DATA_WIDTH: Self = Self(2);

    fn index(self) -> usize {
        self.0 as usize
    }
}

impl Ledger {
    pub fn new(room: usize) -> Self {
        let mut ledger = Self {
            nodes: Vec::with_capacity(4 * room),
            anywhere: Vec::with_capacity(4 * room),
            ids: HashTable::with_capacity(room),
            settled: FxHashMap::with_capacity_and_hasher(room / 2, FxBuildHasher),
            ..Self::default()
        };
        ledger.nodes.extend([Node::Nothing, Node::Mark, Node::Mark]);
        ledger.anywhere.extend([Basis::empty(), Basis::CLAUSES, Basis::DATA_WIDTH].map(Some));
        ledger
    }

    /// Whether a need is being checked, so that what is settled now may rest on it as a hypothesis.
    pub fn is_busy(&self) -> bool {
        !self.trail.is_empty()
    }

    pub fn need(&mut self, node: Node) -> Need {
        match node {
            Node::Nothing
            | Node::NoWrap(Need::NOTHING)
            | Node::Under(Need::NOTHING, _)
            | Node::OnEdge(Need::NOTHING, _) => Need::NOTHING,
            _ => self.intern(node),
        }
    }

    #[inline(never)]
    fn intern(&mut self, node: Node) -> Need {
        let (Self { nodes, ids, anywhere, .. }, hash) = (self, |node: Node| FxBuildHasher.hash_one(node));
        let next = Need(nodes.len() as u32);
        let entry = ids.entry(hash(node), |need| nodes[need.index()] == node, |need| hash(nodes[need.index()]));
        let need = *entry.or_insert(next).get();
        if need == next {
            nodes.push(node);
            anywhere.push(matches!(node, Node::Clause(_)).then_some(Basis::CLAUSES));
        }
        need
    }

    #[inline]
    pub fn both(&mut self, a: Need, b: Need) -> Need {
        let (first, last) = (a.min(b), a.max(b));
        if first == Need::NOTHING || first == last {
            return last;
        }
        match self.node(last) {
            Node::Both(x, y) if x == first || y == first => last,
            _ => self.need(Node::Both(first, last)),
        }
    }

    #[inline]
    fn node(&self, need: Need) -> Node {
        self.nodes[need.index()]
    }
}

impl Facts<'_> {
    /// Runs a proof and checks what it rests on. A guard that turns out unusable is left out of the next attempt.
    pub(super) fn established<T>(
        &mut self,
        guards: Guards,
        mut prove: impl FnMut(&mut Self) -> Option<(T, Need)>,
    ) -> Option<(T, Need, Basis)> {
        for _ in 0..4 {
            let (result, need) = prove(self)?;
            if let Some(basis) = self.ledger.anywhere[need.index()] {
                return Some((result, need, basis));
            }
            (self.ledger.met_cycle, self.ledger.refuted_guard) = (false, false);
            let basis = self.settle(need, guards, 0);
            let Ledger { nodes, anywhere, trail, settled, met_cycle, refuted_guard, .. } = &mut self.ledger;
            // Inside a cycle, a need was settled before all that it rests on was known.
            for key @ (need, _) in trail.drain(..) {
                match basis {
                    Some(basis) if *met_cycle => _ = settled.insert(key, Some(basis)),
                    None if *met_cycle || settled[&key].is_none() => _ = settled.remove(&key),
                    _ => {}
                }
                if basis.is_some() && nodes[need.index()].has_own_place() {
                    anywhere[need.index()] = settled[&key];
                }
            }
            match basis {
                Some(basis) => return Some((result, need, basis)),
                None if *refuted_guard => {
                    self.bounds.clear();
                    self.estimates = Default::default();
                }
                None => break,
            }
        }
        None
    }

    /// A need that is quick to check and that comes to the same, unless the need does not hold. Its clauses are lost.
    pub(super) fn condensed(&mut self, need: Need, guards: Guards) -> Option<Need> {
        if need == Need::NOTHING || self.ledger.is_busy() {
            return Some(need);
        }
        let (_, _, basis) = self.established(guards, |_| Some(((), need)))?;
        let [clause, width] = [(Basis::CLAUSES, Need::SOME_CLAUSE), (Basis::DATA_WIDTH, Need::DATA_WIDTH)]
            .map(|(part, need)| if basis.contains(part) { need } else { Need::NOTHING });
        Some(self.ledger.both(clause, width))
    }

    /// A proof leans only on earlier points of a run, so a need that comes up again is an induction hypothesis.
    fn settle(&mut self, need: Need, guards: Guards, depth: usize) -> Option<Basis> {
        if let Some(basis) = self.basis_anywhere(need, depth) {
            return Some(basis);
        }
        let node = self.ledger.node(need);
        let guards = self.context(node, guards);
        if let Some(&settled) = self.ledger.settled.get(&(need, guards)) {
            self.ledger.met_cycle |= settled.is_none();
            return Some(settled.unwrap_or(Basis::empty()));
        }
        (depth < MAX_DEPTH).then_some(())?;
        self.ledger.settled.insert((need, guards), None);
        self.ledger.trail.push((need, guards));
        let parts = if let Node::Nonnegative(expr) | Node::Provable(expr) = node {
            let proof = if node == Node::Provable(expr) {
                self.prove_in_full(expr, guards)
            } else {
                self.require(expr, guards)
            }?;
            if self.purpose == Purpose::Contract {
                self.ledger.proofs.insert((need, guards), proof);
            }
            [(proof, guards), (Need::NOTHING, Guards::NONE)]
        } else {
            self.parts(need, guards)
        };
        let mut basis = Basis::empty();
        for (part, guards) in parts.into_iter().filter(|part| part.0 != Need::NOTHING) {
            let Some(found) = self.settle(part, guards, depth + 1) else {
                if let (Node::Guard(guard), false) = (node, self.ledger.refuted_guard) {
                    (self.guards[guard].is_refuted, self.ledger.refuted_guard) = (true, true);
                }
                return None;
            };
            basis |= found;
        }
        basis.remove(if let Node::Nonnegative(_) | Node::NoWrap(_) = node {
            Basis::DATA_WIDTH
        } else {
            Basis::empty()
        });
        self.ledger.settled.insert((need, guards), Some(basis));
        // Its parts may have turned out to hold anywhere.
        (!matches!(node, Node::Nonnegative(_))).then(|| self.basis_anywhere(need, depth));
        Some(basis)
    }

    /// The basis of a need that no guard has a part in, as most needs that nothing wraps are.
    fn basis_anywhere(&mut self, need: Need, depth: usize) -> Option<Basis> {
        if let known @ Some(_) = self.ledger.anywhere[need.index()] {
            return known;
        }
        let known = |ledger: &Ledger, need: Need| ledger.anywhere[need.index()];
        let basis = match self.ledger.node(need) {
            _ if depth >= MAX_DEPTH => return None,
            Node::Both(a, b) => known(&self.ledger, a)? | known(&self.ledger, b)?,
            Node::OnEdge(inner, _) => known(&self.ledger, inner)?,
            Node::Nonnegative(margin) if self.purpose == Purpose::Verdicts => {
                let proof = self.require_by_estimate(margin)?;
                self.basis_anywhere(proof, depth + 1)? - Basis::DATA_WIDTH
            }
            _ => return None,
        };
        self.ledger.anywhere[need.index()] = Some(basis);
        Some(basis)
    }

    /// The guards that matter to a need.
    fn context(&mut self, node: Node, guards: Guards) -> Guards {
        match node {
            _ if node.has_own_place() => Guards::NONE,
            Node::Nonnegative(expr) | Node::Provable(expr) => self.relevant(guards, expr),
            _ => guards,
        }
    }

    /// What a need directly rests on, and where each part is checked.
    fn parts(&mut self, need: Need, guards: Guards) -> [(Need, Guards); 2] {
        let only = |need, guards| [(need, guards), (Need::NOTHING, Guards::NONE)];
        match self.ledger.node(need) {
            Node::Both(a, b) => [(a, guards), (b, guards)],
            Node::Nonnegative(_) | Node::Provable(_) => {
                only(self.ledger.proofs.get(&(need, guards)).copied().unwrap_or_default(), guards)
            }
            Node::NoWrap(inner) => only(inner, guards),
            Node::Under(inner, guards) => only(inner, guards),
            Node::OnEdge(inner, edge) | Node::Alternative(inner, edge) => only(inner, self.with_edge(guards, edge)),
            Node::AtEdge(inner, from, to) => only(inner, self.guards_of_edge(from, to)),
            Node::AtEnd(inner, block) => only(inner, self.guards_of(block)),
            Node::Guard(guard) => only(self.guards[guard].needs, self.guards[guard].before),
            Node::Nothing | Node::Clause(_) | Node::Mark => only(Need::NOTHING, Guards::NONE),
        }
    }

    /// The clauses that an established need rests on, each with `guards` and those of the edges that it is needed on.
    pub(super) fn conditions(&mut self, need: Need, guards: Guards) -> Vec<(Condition, Guards)> {
        self.conditions_through(need, guards, true)
    }

    /// Each guard may rest on the one before, so those that a need uses remember theirs, if `notes_guards`.
    fn conditions_through(&mut self, need: Need, guards: Guards, notes_guards: bool) -> Vec<(Condition, Guards)> {
        let (mut pending, mut seen, mut conditions) = (vec![(need, guards, guards)], FxHashSet::default(), Vec::new());
        let mut add = |condition: Condition, place| match conditions
            .iter_mut()
            .find(|(known, own): &&mut (Condition, _)| *own == place && known.is_like(condition))
        {
            Some((known, _)) => *known = condition.min(*known),
            None => conditions.push((condition, place)),
        };
        while let Some((need, guards, place)) = pending.pop() {
            let node = self.ledger.node(need);
            if let (Node::Guard(guard), true) = (node, notes_guards)
                && !self.ledger.of_guards.contains_key(&guard)
            {
                let own = self.conditions_through(need, Guards::NONE, false).into_iter().map(|found| found.0).collect();
                self.ledger.of_guards.insert(guard, own);
            }
            match node {
                Node::Clause(condition) => add(condition, place),
                Node::Guard(guard) if let Some(known) = self.ledger.of_guards.get(&guard) => {
                    known.iter().for_each(|&condition| add(condition, place))
                }
                _ if need != Need::NOTHING && seen.insert((need, guards, place)) => {
                    let (is_on_edge, guards) = (matches!(node, Node::Alternative(..)), self.context(node, guards));
                    pending.extend(
                        self.parts(need, guards)
                            .map(|(part, guards)| (part, guards, if is_on_edge { guards } else { place })),
                    )
                }
                _ => {}
            }
        }
        conditions
    }
}
