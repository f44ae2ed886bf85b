//! Barrier phases: which accesses to workgroup memory two invocations may make with no barrier between.
//!
//! The nodes of the graph are the stretches of blocks between barriers that the whole workgroup reaches together. Up to
//! such a barrier all invocations take one path, but for the sides of divergent branches. So two stretches share a
//! phase if a path leads from one to the other, where an edge that only some invocations take leads both ways.

use cranelift_entity::{EntityRef, SecondaryMap};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use rustc_hash::FxHashMap;

use super::uniformity::{Uniformities, Uniformity, reaching};
use crate::ir::{AccessId, BarrierKind, BlockId, Exit, Fence, Op};
use crate::kernel::Kernel;

/// How far apart in time two invocations may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Skew {
    /// They may be in different iterations of the loop with this header, and of later ones.
    From(BlockId),
    /// They are in the same iteration of every loop.
    None,
}

pub struct Phases {
    /// Each node has its accesses. Only a loop's back edge has a skew.
    graph: DiGraph<Vec<AccessId>, Skew>,
}

impl Phases {
    /// The whole workgroup must reach each barrier together.
    pub fn new(kernel: &Kernel, uniformities: &Uniformities) -> Self {
        let body = &kernel.body;
        let is_divergent = |block| uniformities.of_block(block) == Uniformity::Invocation;
        let mut graph = DiGraph::<Vec<AccessId>, Skew>::with_capacity(body.blocks.len(), 2 * body.blocks.len());
        body.blocks.keys().for_each(|_| _ = graph.add_node(Vec::new()));
        let first = |block: BlockId| NodeIndex::new(block.index());

        let orders = |&(barrier, _): &(_, BlockId)| {
            matches!(
                body.op(barrier),
                Op::Barrier(BarrierKind::Workgroup { fence: Fence::Workgroup } | BarrierKind::Unaligned, _)
            )
        };
        let shared = || body.accesses.iter().filter(|&(id, _)| kernel.may_be_shared(id));
        let mut events: Vec<_> = shared().map(|(id, access)| (access.inst, access.block, Some(id))).collect();
        events.extend(kernel.barriers().filter(orders).map(|(barrier, block)| (barrier, block, None)));
        events.sort_unstable();
        let mut last: SecondaryMap<BlockId, Option<NodeIndex>> = SecondaryMap::new();
        for (_, block, access) in events {
            match access {
                Some(access) => graph[last[block].unwrap_or(first(block))].push(access),
                None => last[block] = Some(graph.add_node(Vec::new())),
            }
        }

        let reaches_access = reaching(kernel, shared().map(|(_, access)| access.block));
        for (from, block) in body.blocks.iter() {
            let end = last[from].unwrap_or(first(from));
            let parts =
                matches!(block.exit, Exit::Branch(test, ..) if uniformities.of_value(test) == Uniformity::Invocation);
            for to in block.exit.successors() {
                graph.add_edge(end, first(to), if to <= from { Skew::From(to) } else { Skew::None });
                // All ways out end in one block. Were it to lead back, the first phase would meet the last.
                if is_divergent(to) && (parts || is_divergent(from)) && reaches_access[to] {
                    graph.add_edge(first(to), end, Skew::None);
                }
            }
        }
        Self { graph }
    }

    /// The stretches that have accesses.
    pub fn stretches(&self) -> impl Iterator<Item = NodeIndex> {
        self.graph.node_indices().filter(|&stretch| !self.graph[stretch].is_empty())
    }

    pub fn accesses(&self, stretch: NodeIndex) -> &[AccessId] {
        &self.graph[stretch]
    }

    /// Every stretch that shares a phase with this one, itself included, with the greatest skew between the two.
    pub fn concurrent(&self, stretch: NodeIndex) -> Vec<(NodeIndex, Skew)> {
        let mut all = self.reached(stretch, Direction::Outgoing);
        for (other, skew) in self.reached(stretch, Direction::Incoming) {
            all.entry(other).and_modify(|known| *known = skew.min(*known)).or_insert(skew);
        }
        let mut all: Vec<_> = all.into_iter().collect();
        all.sort_unstable();
        all
    }

    fn reached(&self, start: NodeIndex, direction: Direction) -> FxHashMap<NodeIndex, Skew> {
        let mut reached = FxHashMap::default();
        let mut pending = vec![(start, Skew::None)];
        while let Some((stretch, skew)) = pending.pop() {
            if reached.get(&stretch).is_some_and(|&known| known <= skew) {
                continue;
            }
            reached.insert(stretch, skew);
            for edge in self.graph.edges_directed(stretch, direction) {
                let next = if direction == Direction::Outgoing { edge.target() } else { edge.source() };
                pending.push((next, skew.min(*edge.weight())));
            }
        }
        reached
    }
}
