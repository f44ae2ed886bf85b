//! The control-flow graph as petgraph sees it, with no copy made.

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;
use petgraph::Direction;
use petgraph::visit::{GraphBase, GraphRef, IntoNeighbors, IntoNeighborsDirected, VisitMap, Visitable};
use smallvec::SmallVec;

use crate::ir::BlockId;
use crate::kernel::Kernel;

#[derive(Clone, Copy)]
pub(super) struct BlockGraph<'a>(&'a Kernel);

pub(super) struct Visited(FixedBitSet);

pub(super) fn block_graph(kernel: &Kernel) -> BlockGraph<'_> {
    BlockGraph(kernel)
}

impl<N: EntityRef> VisitMap<N> for Visited {
    fn visit(&mut self, node: N) -> bool {
        !self.0.put(node.index())
    }

    fn is_visited(&self, node: &N) -> bool {
        self.0.contains(node.index())
    }

    fn unvisit(&mut self, node: N) -> bool {
        let was_visited = self.is_visited(&node);
        self.0.remove(node.index());
        was_visited
    }
}

impl GraphBase for BlockGraph<'_> {
    type EdgeId = (BlockId, BlockId);
    type NodeId = BlockId;
}

impl GraphRef for BlockGraph<'_> {}

impl Visitable for BlockGraph<'_> {
    type Map = Visited;

    fn visit_map(&self) -> Visited {
        Visited(FixedBitSet::with_capacity(self.0.body.blocks.len()))
    }

    fn reset_map(&self, map: &mut Visited) {
        *map = self.visit_map();
    }
}

impl IntoNeighbors for BlockGraph<'_> {
    type Neighbors = smallvec::IntoIter<[BlockId; 2]>;

    fn neighbors(self, block: BlockId) -> Self::Neighbors {
        self.neighbors_directed(block, Direction::Outgoing)
    }
}

impl IntoNeighborsDirected for BlockGraph<'_> {
    type NeighborsDirected = Self::Neighbors;

    fn neighbors_directed(self, block: BlockId, direction: Direction) -> Self::Neighbors {
        match direction {
            Direction::Outgoing => self.0.body.blocks[block].exit.successors().collect::<SmallVec<_>>().into_iter(),
            Direction::Incoming => SmallVec::from_slice(self.0.cfg.predecessors(block)).into_iter(),
        }
    }
}
