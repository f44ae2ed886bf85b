//! The inequalities that hold at each place.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Facts;
use super::atom::Traits;
use super::monomial::AtomId;
use super::needs::Need;
use super::polynomial::Expr;
use crate::ir::{BlockId, Value};

/// How many of the nearest guards a proof looks at.
const MAX_SEARCHED: usize = 256;
/// How many of those, the nearest first, go into one bound.
const MAX_RELEVANT: usize = 24;

/// The guards that hold somewhere: one node of a tree, and all above it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Guards(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct GuardId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Edge {
    Flow(BlockId, BlockId),
    When(Value, bool),
}

/// `expr >= 0`.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub expr: Expr,
    /// The same before any rounding.
    pub(super) as_tested: Expr,
    /// The comparison that it comes from; `None` for one that is only supposed.
    pub comparison: Option<Value>,
    /// Whether it is the test that keeps a loop going.
    pub is_loop_test: bool,
    /// Whether the producer promises it, and nothing tests it.
    pub is_assumed: bool,
    /// Whether it is how a loop ended. That says nothing new of the loop's limit.
    pub(super) is_loop_exit: bool,
    pub(super) needs: Need,
    pub(super) before: Guards,
    pub(super) is_refuted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Item {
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
    item: Item,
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

pub(super) struct Tree {
    nodes: Vec<TreeNode>,
    guards: Vec<(Guard, GuardMarks)>,
    pub of_block: Vec<Option<Guards>>,
    pub extended: FxHashMap<(Guards, Edge), Guards>,
    children: FxHashMap<(Guards, Item), Guards>,
    relevant: FxHashMap<(Guards, u64), Guards>,
}

impl Guards {
    pub const NONE: Self = Self(0);
}

impl std::ops::Index<GuardId> for Tree {
    type Output = Guard;

    fn index(&self, guard: GuardId) -> &Guard {
        &self.guards[guard.0 as usize].0
    }
}

impl std::ops::IndexMut<GuardId> for Tree {
    fn index_mut(&mut self, guard: GuardId) -> &mut Guard {
        &mut self.guards[guard.0 as usize].0
    }
}

impl TreeNode {
    fn guard(&self) -> Option<GuardId> {
        if let Item::Guard(guard) = self.item { Some(guard) } else { None }
    }
}

impl Tree {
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
    pub fn items(&self, guards: Guards) -> impl Iterator<Item = Item> {
        self.ancestors(guards).map(|node| node.item)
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

impl Facts<'_> {
    pub(super) fn add_guard(&mut self, guard: Guard) -> GuardId {
        let marks = GuardMarks { limits: self.limited_by(&guard), reach: self.algebra.reach(guard.expr) };
        self.guards.guards.push((guard, marks));
        GuardId(self.guards.guards.len() as u32 - 1)
    }

    pub(super) fn push(&mut self, parent: Guards, item: Item) -> Guards {
        let Tree { nodes, guards, children, .. } = &mut self.guards;
        *children.entry((parent, item)).or_insert_with(|| {
            let (signature, marks) = match item {
                Item::Guard(GuardId(index)) => {
                    let (guard, marks) = &guards[index as usize];
                    (self.algebra.signature(guard.expr), *marks)
                }
                _ => Default::default(),
            };
            let above = nodes.get(parent.0.wrapping_sub(1) as usize);
            let signature = signature | above.map_or(0, |node| node.signature);
            let is_unreachable = item == Item::Never || above.is_some_and(|node| node.is_unreachable);
            nodes.push(TreeNode { parent, item, signature, marks, is_unreachable });
            Guards(nodes.len() as u32)
        })
    }

    /// Those of `guards` that a bound of `expr` can use, so that more places share the bound.
    pub(super) fn relevant(&mut self, guards: Guards, expr: Expr) -> Guards {
        let key = (guards, self.algebra.reach(expr));
        if guards == Guards::NONE {
            return guards;
        }
        if let Some(&known) = self.guards.relevant.get(&key) {
            return known;
        }
        let (mut reach, mut before) = (key.1, !key.1);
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
        let is_kept = |node: &&TreeNode| match node.item {
            Item::Guard(_) => node.marks.limits & reach != 0 || node.marks.reach == 0,
            Item::Given(..) | Item::Never => false,
            Item::Previous(atom) => self.algebra.marks(atom).own & reach != 0,
            Item::Carried(..) => self.algebra.loop_atoms & reach != 0,
        };
        let mut kept: SmallVec<[Item; 16]> = SmallVec::new();
        for node in tree.ancestors(guards).filter(is_kept).take(MAX_RELEVANT) {
            if !kept.contains(&node.item) {
                kept.push(node.item);
            }
        }
        let is_unbroken = kept.iter().copied().eq(tree.items(guards).take(MAX_RELEVANT));
        if is_unbroken {
            guards
        } else {
            kept.into_iter().rev().fold(Guards::NONE, |guards, item| self.push(guards, item))
        }
    }

    /// `guards` without the nearest ones that can eliminate no atom with these marks.
    pub(super) fn as_far_as(&self, mut guards: Guards, marks: u64) -> Guards {
        if marks == 0 {
            return Guards::NONE;
        }
        for node in self.guards.ancestors(guards).take_while(|node| node.marks.limits & marks == 0) {
            guards = node.parent;
        }
        guards
    }

    /// The atoms that a guard can eliminate. A later atom helps only if it stands on the other side, as `s` does in `t < s`.
    fn limited_by(&self, guard: &Guard) -> u64 {
        let (algebra, lead) = (&self.algebra, self.algebra.lead(guard.expr));
        let last = |sign: i64| {
            let terms = algebra.terms(guard.expr).iter().filter(|term| term.coefficient.signum() == sign);
            terms.flat_map(|term| term.monomial.atoms()).max_by_key(|&atom| algebra.order(atom))
        };
        let may_detour =
            !guard.is_loop_exit && !lead.is_some_and(|lead| algebra[lead].traits.contains(Traits::DATA | Traits::WILD));
        let is_data = |atom: AtomId| algebra[atom].traits.contains(Traits::DATA);
        [1, -1]
            .into_iter()
            .filter_map(last)
            .filter(|&atom| may_detour || Some(atom) == lead || is_data(atom) && !guard.is_loop_exit)
            .fold(0, |marks, atom| marks | algebra.marks(atom).own)
    }

    /// A guard that is `expr >= 0` but for a constant that makes it no weaker.
    pub(super) fn guard_that_says(&self, expr: Expr, guards: Guards) -> Option<GuardId> {
        let says_it = |guard: &Guard| guard.expr.sum == expr.sum && guard.expr.constant <= expr.constant;
        let mut about = self.guards.about(guards, self.algebra.lead(expr)?);
        about.find(|&guard| says_it(&self.guards[guard]) && !self.guards[guard].is_refuted)
    }

    /// The inequalities that hold under `guards`, the nearest first.
    pub fn guards(&self, guards: Guards) -> impl Iterator<Item = &Guard> {
        self.guards
            .items(guards)
            .filter_map(|item| if let Item::Guard(guard) = item { Some(&self.guards[guard]) } else { None })
    }

    /// `guards`, and those of `other` that are not among them and that `keep` accepts.
    pub(super) fn merged(&mut self, guards: Guards, other: Guards, keep: impl Fn(&Self, Item) -> bool) -> Guards {
        // A node is made after its parent, so the larger number is never the ancestor.
        let (mut own, mut theirs, mut items) = (guards, other, SmallVec::<[Item; 16]>::new());
        for _ in 0..2 * MAX_SEARCHED {
            match (self.guards.node(own), self.guards.node(theirs)) {
                (Some(node), Some(_)) if own.0 > theirs.0 => own = node.parent,
                (_, Some(node)) if own != theirs => {
                    items.extend(keep(self, node.item).then_some(node.item));
                    theirs = node.parent;
                }
                _ => break,
            }
        }

        items.into_iter().rev().fold(guards, |guards, item| self.push(guards, item))
    }
}
