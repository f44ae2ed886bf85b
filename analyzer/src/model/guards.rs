//! The inequalities that hold at each place.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Model, Obligation};
use crate::algebra::{AtomId, Expr, Traits};
use crate::ir::{BlockId, Value};

/// How many of the nearest guards a proof looks at.
const MAX_SEARCHED: usize = 256;
/// How many of those, the nearest first, go into one bound.
const MAX_RELEVANT: usize = 24;

/// The guards that hold somewhere: one node of a tree, and all above it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Guards(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GuardId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    Flow(BlockId, BlockId),
    When(Value, bool),
}

/// `expr >= 0`.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub expr: Expr,
    /// The same before any rounding.
    pub as_tested: Expr,
    /// The comparison that it comes from; `None` for one that is only supposed.
    pub comparison: Option<Value>,
    /// Whether it is the test that keeps a loop going.
    pub is_loop_test: bool,
    /// Whether the producer promises it, and nothing tests it.
    pub is_assumed: bool,
    /// Whether it is how a loop ended. That says nothing new of the loop's limit.
    pub(crate) is_loop_exit: bool,
    pub(crate) obligation: Obligation,
    pub(crate) before: Guards,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Fact {
    Guard(GuardId),
    /// A condition that is the same for the whole launch, and its value.
    Given(Value, bool),
    /// These are the guards of the iteration before, of the loop that this atom belongs to.
    Previous(AtomId),
    /// A truth value that a loop carries round, and what it is in this iteration.
    Carried(Value, bool),
    /// A test that cannot pass, as that before an unrolled loop cannot if the loop is short.
    Never,
}

struct TreeNode {
    parent: Guards,
    fact: Fact,
    /// The signature of the atoms in this and all earlier guards.
    signature: u64,
    marks: GuardMarks,
    is_unreachable: bool,
}

/// The marks of the atoms that a guard can eliminate, and of all that it may bring in.
#[derive(Clone, Copy, Default)]
struct GuardMarks {
    limits: u64,
    reach: u64,
}

pub(crate) struct GuardTree {
    nodes: Vec<TreeNode>,
    guards: Vec<(Guard, GuardMarks)>,
    pub of_block: Vec<Option<Guards>>,
    pub extended: FxHashMap<(Guards, Edge), Guards>,
    children: FxHashMap<(Guards, Fact), Guards>,
    relevant: FxHashMap<(Guards, u64), Guards>,
}

impl Guards {
    pub const NONE: Self = Self(0);
}

impl std::ops::Index<GuardId> for GuardTree {
    type Output = Guard;

    fn index(&self, guard: GuardId) -> &Guard {
        &self.guards[guard.0 as usize].0
    }
}

impl TreeNode {
    fn guard(&self) -> Option<GuardId> {
        if let Fact::Guard(guard) = self.fact { Some(guard) } else { None }
    }
}

impl GuardTree {
    pub fn new(blocks: usize, room: usize) -> Self {
        Self {
            nodes: Vec::with_capacity(2 * room),
            guards: Vec::with_capacity(room),
            of_block: vec![None; blocks],
            extended: FxHashMap::default(),
            children: FxHashMap::with_capacity_and_hasher(room, Default::default()),
            relevant: FxHashMap::with_capacity_and_hasher(room, Default::default()),
        }
    }

    fn node(&self, guards: Guards) -> Option<&TreeNode> {
        self.nodes.get(guards.0.wrapping_sub(1) as usize)
    }

    fn ancestors(&self, guards: Guards) -> impl Iterator<Item = &TreeNode> {
        std::iter::successors(self.node(guards), |node| self.node(node.parent)).take(MAX_SEARCHED)
    }

    pub fn is_unreachable(&self, guards: Guards) -> bool {
        self.node(guards).is_some_and(|node| node.is_unreachable)
    }

    /// The nearest first.
    pub fn facts(&self, guards: Guards) -> impl Iterator<Item = Fact> {
        self.ancestors(guards).map(|node| node.fact)
    }

    /// The inequalities among them, the nearest first.
    pub fn ids(&self, guards: Guards) -> impl Iterator<Item = GuardId> {
        self.ancestors(guards).filter_map(TreeNode::guard)
    }

    /// The guards that may be able to eliminate an atom with this mark, the nearest first. A formula's has none.
    pub fn limiting(&self, guards: Guards, atom: AtomId, mark: u64) -> impl Iterator<Item = GuardId> {
        self.nodes_about(guards, atom).filter(move |node| node.marks.limits & mark == mark).filter_map(TreeNode::guard)
    }

    fn nodes_about(&self, guards: Guards, atom: AtomId) -> impl Iterator<Item = &TreeNode> {
        self.ancestors(guards).take_while(move |node| node.signature & atom.signature() != 0)
    }

    /// The guards that may mention an atom, the nearest first.
    pub fn about(&self, guards: Guards, atom: AtomId) -> impl Iterator<Item = GuardId> {
        self.nodes_about(guards, atom).filter_map(TreeNode::guard)
    }
}

impl Model<'_> {
    pub(crate) fn add_guard(&mut self, guard: Guard) -> GuardId {
        let marks = GuardMarks { limits: self.limited_by(&guard), reach: self.algebra.reach(guard.expr) };
        self.guards.guards.push((guard, marks));
        GuardId(self.guards.guards.len() as u32 - 1)
    }

    pub(crate) fn push(&mut self, parent: Guards, fact: Fact) -> Guards {
        let GuardTree { nodes, guards, children, .. } = &mut self.guards;
        *children.entry((parent, fact)).or_insert_with(|| {
            let (signature, marks) = match fact {
                Fact::Guard(GuardId(index)) => {
                    let (guard, marks) = &guards[index as usize];
                    (self.algebra.signature(guard.expr), *marks)
                }
                _ => Default::default(),
            };
            let above = nodes.get(parent.0.wrapping_sub(1) as usize);
            let signature = signature | above.map_or(0, |node| node.signature);
            let is_unreachable = fact == Fact::Never || above.is_some_and(|node| node.is_unreachable);
            nodes.push(TreeNode { parent, fact, signature, marks, is_unreachable });
            Guards(nodes.len() as u32)
        })
    }

    /// Those of `guards` that a bound of `expr` can use, so that more places share the bound.
    pub(crate) fn relevant(&mut self, guards: Guards, expr: Expr) -> Guards {
        let key = (guards, self.algebra.reach(expr));
        if guards == Guards::NONE {
            return guards;
        }
        if let Some(&known) = self.guards.relevant.get(&key) {
            return known;
        }
        let mut reach = key.1;
        let mut before = !key.1;
        while std::mem::replace(&mut before, reach) != reach {
            for node in self.guards.ancestors(guards).take(4 * MAX_RELEVANT) {
                reach |= if node.marks.limits & reach != 0 { node.marks.reach } else { 0 };
            }
        }
        // Many expressions lead to the same atoms in the end.
        let known = self.guards.relevant.get(&(guards, reach)).copied();
        let relevant = known.unwrap_or_else(|| self.about_marks(guards, reach));
        self.guards.relevant.extend([(key, relevant), ((guards, reach), relevant)]);
        relevant
    }

    fn about_marks(&mut self, guards: Guards, reach: u64) -> Guards {
        let tree = &self.guards;
        let is_kept = |node: &&TreeNode| match node.fact {
            Fact::Guard(_) => node.marks.limits & reach != 0 || node.marks.reach == 0,
            Fact::Given(..) | Fact::Never => false,
            Fact::Previous(atom) => self.algebra.marks(atom).own & reach != 0,
            Fact::Carried(..) => self.algebra.loop_marks() & reach != 0,
        };
        let mut kept: SmallVec<[Fact; 16]> = SmallVec::new();
        for node in tree.ancestors(guards).filter(is_kept).take(MAX_RELEVANT) {
            if !kept.contains(&node.fact) {
                kept.push(node.fact);
            }
        }
        let is_unbroken = kept.iter().copied().eq(tree.facts(guards).take(MAX_RELEVANT));
        if is_unbroken {
            guards
        } else {
            kept.into_iter().rev().fold(Guards::NONE, |guards, fact| self.push(guards, fact))
        }
    }

    /// The atoms that a guard can eliminate. A later atom helps only if it stands on the other side, as `s` does in `t < s`.
    fn limited_by(&self, guard: &Guard) -> u64 {
        let algebra = &self.algebra;
        let lead = self.algebra.lead(guard.expr);
        let last = |sign: i64| {
            let terms = algebra.terms(guard.expr).iter().filter(|term| term.coefficient.signum() == sign);
            terms.flat_map(|term| term.monomial.atoms()).max_by_key(|&atom| algebra.order(atom))
        };
        let may_detour = !guard.is_loop_exit
            && !lead.is_some_and(|lead| algebra[lead].traits.contains(Traits::DATA | Traits::FULL_RANGE));
        let is_data = |atom: AtomId| algebra[atom].traits.contains(Traits::DATA);
        [1, -1]
            .into_iter()
            .filter_map(last)
            .filter(|&atom| may_detour || Some(atom) == lead || is_data(atom) && !guard.is_loop_exit)
            .fold(0, |marks, atom| marks | algebra.marks(atom).own)
    }

    /// The guards that are `expr >= 0` but for a constant that makes them no weaker.
    pub(crate) fn guards_that_say(&self, expr: Expr, guards: Guards) -> impl Iterator<Item = GuardId> {
        let about = self.algebra.lead(expr).into_iter().flat_map(move |lead| self.guards.about(guards, lead));
        about.filter(move |&guard| {
            let own = self.guards[guard].expr;
            own.without_constant() == expr.without_constant() && own.constant <= expr.constant
        })
    }

    /// The inequalities that hold under `guards`, the nearest first.
    pub fn guards(&self, guards: Guards) -> impl Iterator<Item = &Guard> {
        self.guards.ids(guards).map(|guard| &self.guards[guard])
    }

    /// `guards`, and those of `other` that are not among them and that `keep` accepts.
    pub(crate) fn merged(&mut self, guards: Guards, other: Guards, keep: impl Fn(&Self, Fact) -> bool) -> Guards {
        // A node is made after its parent, so the larger number is never the ancestor.
        let mut own = guards;
        let mut theirs = other;
        let mut facts = SmallVec::<[Fact; 16]>::new();
        for _ in 0..2 * MAX_SEARCHED {
            match (self.guards.node(own), self.guards.node(theirs)) {
                (Some(node), Some(_)) if own.0 > theirs.0 => own = node.parent,
                (_, Some(node)) if own != theirs => {
                    facts.extend(keep(self, node.fact).then_some(node.fact));
                    theirs = node.parent;
                }
                _ => break,
            }
        }

        facts.into_iter().rev().fold(guards, |guards, fact| self.push(guards, fact))
    }
}
