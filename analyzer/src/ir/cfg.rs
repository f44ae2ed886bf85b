//! The shape of a kernel's control flow: block order, dominators and loops.

use cranelift_entity::{EntityRef, SecondaryMap};
use fixedbitset::FixedBitSet;
use petgraph::visit::{DfsPostOrder, GraphBase, IntoNeighbors, Visitable};
use smallvec::SmallVec;

use super::{BlockId, Body};

pub type Edges = SmallVec<[BlockId; 2]>;

/// Blocks are numbered so that only a loop's back edges lead to a lower number, and a loop is one run of numbers that
/// starts with its header.
#[derive(Default)]
pub struct Cfg {
    nodes: Vec<Node>,
}

#[derive(Clone, Default)]
struct Node {
    predecessors: Edges,
    dominator: Option<BlockId>,
    /// The numbers that a walk of the dominator tree gives this block and the last one that it dominates.
    subtree: (u32, u32),
    /// The header of the innermost loop around this block, which for a header is itself.
    header: Option<BlockId>,
    /// For a header: the header of the loop around its own.
    outer: Option<BlockId>,
    /// For a header: the last block of its loop.
    last: Option<BlockId>,
}

/// A loop with more than one way in, which the analysis does not handle.
pub(crate) struct Irreducible;

/// Successor lists, as a graph that petgraph can walk.
struct Graph(Vec<Edges>);

impl GraphBase for Graph {
    type NodeId = usize;
    type EdgeId = (usize, usize);
}

impl Visitable for Graph {
    type Map = FixedBitSet;

    fn visit_map(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.0.len())
    }

    fn reset_map(&self, map: &mut FixedBitSet) {
        map.clear();
    }
}

impl<'a> IntoNeighbors for &'a Graph {
    type Neighbors = std::iter::Map<std::slice::Iter<'a, BlockId>, fn(&BlockId) -> usize>;

    fn neighbors(self, node: usize) -> Self::Neighbors {
        self.0[node].iter().map(|block| block.index())
    }
}

impl Graph {
    /// The nodes that `root` reaches, in reverse postorder.
    fn reverse_postorder(&self, root: usize) -> Vec<BlockId> {
        let mut walk = DfsPostOrder::new(self, root);
        let mut order = Vec::with_capacity(self.0.len());
        order.extend(std::iter::from_fn(|| walk.next(self)).map(BlockId::new));
        order.reverse();
        order
    }
}

/// The immediate dominator of each node but the first, for nodes that are numbered in reverse postorder. petgraph's own
/// hashes every node, which costs more than all else that is done with the graph.
pub(super) fn dominators<I: Iterator<Item = usize>>(count: usize, predecessors: impl Fn(usize) -> I) -> Vec<usize> {
    const NOT_YET: usize = usize::MAX;
    let mut dominators = vec![NOT_YET; count];
    dominators[0] = 0;
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for node in 1..count {
            let common = predecessors(node).filter(|&from| dominators[from] != NOT_YET).reduce(|mut a, mut b| {
                while a != b {
                    let later = if a > b { &mut a } else { &mut b };
                    *later = dominators[*later];
                }
                a
            });
            has_changed |= std::mem::replace(&mut dominators[node], common.unwrap_or(0)) != dominators[node];
        }
    }
    dominators
}

/// The blocks that `root` reaches, each after those that dominate it.
pub(crate) fn reverse_postorder(successors: Vec<Edges>, root: usize) -> Vec<BlockId> {
    Graph(successors).reverse_postorder(root)
}

impl Cfg {
    /// Orders the reachable blocks of `body`. The graph is in terms of the new numbers; the list gives the old ones.
    pub(crate) fn new(body: &Body) -> Result<(Self, Vec<BlockId>), Irreducible> {
        let graph = Graph(body.blocks.values().map(|block| block.exit.successors().collect()).collect());
        let order = graph.reverse_postorder(0);
        let mut cfg = Self::with_order(&graph, &order);
        cfg.find_loops()?;
        let order = if cfg.has_packed_loops() {
            order
        } else {
            let order: Vec<_> = cfg.pack_loops().iter().map(|block| order[block.index()]).collect();
            cfg = Self::with_order(&graph, &order);
            cfg.find_loops()?;
            order
        };
        cfg.find_dominators();
        Ok((cfg, order))
    }

    fn with_order(graph: &Graph, order: &[BlockId]) -> Self {
        let mut number = vec![0; graph.0.len()];
        for (new, old) in order.iter().enumerate() {
            number[old.index()] = new;
        }
        let mut nodes = vec![Node::default(); order.len()];
        for (new, old) in order.iter().enumerate() {
            for successor in &graph.0[old.index()] {
                nodes[number[successor.index()]].predecessors.push(BlockId::new(new));
            }
        }
        Self { nodes }
    }

    /// Walks back from the back edges of each header, inner loops first.
    fn find_loops(&mut self) -> Result<(), Irreducible> {
        let mut pending = Vec::new();
        for header in (0..self.nodes.len()).rev().map(BlockId::new) {
            pending.extend(self.latches(header));
            if pending.is_empty() {
                continue;
            }
            self.nodes[header.index()].header = Some(header);
            let mut last = header;
            while let Some(mut block) = pending.pop() {
                if block < header {
                    return Err(Irreducible);
                }
                match self.loops_around(block).last() {
                    Some(outermost) if outermost == header => continue,
                    Some(inner) => {
                        block = inner;
                        self.nodes[inner.index()].outer = Some(header);
                    }
                    None => self.nodes[block.index()].header = Some(header),
                }
                last = last.max(self.nodes[block.index()].last.unwrap_or(block));
                pending.extend(self.predecessors(block).iter().filter(|&&from| from < block));
            }
            self.nodes[header.index()].last = Some(last);
        }
        Ok(())
    }

    /// Whether no block lies between two of a loop that it is not in.
    fn has_packed_loops(&self) -> bool {
        (1..self.nodes.len()).map(BlockId::new).all(|block| {
            let around =
                self.loops_around(BlockId::new(block.index() - 1)).find(|&header| self.loop_contains(header, block));
            around == self.loops_around(block).find(|&header| header != block)
        })
    }

    /// An order in which each loop's blocks follow its header directly.
    fn pack_loops(&self) -> Vec<BlockId> {
        let mut members: SecondaryMap<BlockId, Vec<BlockId>> = SecondaryMap::new();
        let mut pending = Vec::new();
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let block = BlockId::new(index);
            match if node.header == Some(block) { node.outer } else { node.header } {
                Some(header) => members[header].push(block),
                None => pending.push(block),
            }
        }
        let mut order = Vec::with_capacity(self.nodes.len());
        while let Some(block) = pending.pop() {
            order.push(block);
            pending.extend(members.get(block).into_iter().flatten());
        }
        order
    }

    fn find_dominators(&mut self) {
        // The latest way in comes first, so that a long row of early exits is walked once.
        let dominators =
            dominators(self.nodes.len(), |node| self.nodes[node].predecessors.iter().rev().map(|from| from.index()));
        self.nodes
            .iter_mut()
            .zip(dominators)
            .skip(1)
            .for_each(|(node, dominator)| node.dominator = Some(BlockId::new(dominator)));
        let mut sizes = vec![1; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let Some(dominator) = node.dominator {
                sizes[dominator.index()] += sizes[index];
            }
        }
        let mut next = vec![1; self.nodes.len()];
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let first = node.dominator.map_or(0, |dominator| {
                next[dominator.index()] += sizes[index];
                next[dominator.index()] - sizes[index]
            });
            next[index] = first + 1;
            node.subtree = (first, first + sizes[index] - 1);
        }
    }

    pub fn predecessors(&self, block: BlockId) -> &[BlockId] {
        &self.nodes[block.index()].predecessors
    }

    /// The blocks whose back edges lead to `header`.
    pub fn latches(&self, header: BlockId) -> impl Iterator<Item = BlockId> {
        self.predecessors(header).iter().copied().filter(move |&from| from >= header)
    }

    /// The block from which the loop at `header` is entered, if there is only one.
    pub fn only_entry(&self, header: BlockId) -> Option<BlockId> {
        match *self.predecessors(header) {
            [only, next, ..] if next >= header => Some(only),
            _ => None,
        }
    }

    pub fn dominator(&self, block: BlockId) -> Option<BlockId> {
        self.nodes[block.index()].dominator
    }

    pub fn dominates(&self, a: BlockId, b: BlockId) -> bool {
        let (first, last) = self.nodes[a.index()].subtree;
        (first..=last).contains(&self.nodes[b.index()].subtree.0)
    }

    /// The last block of the loop that `header` starts, if it starts one.
    pub fn loop_end(&self, header: BlockId) -> Option<BlockId> {
        self.nodes[header.index()].last
    }

    pub fn loop_contains(&self, header: BlockId, block: BlockId) -> bool {
        self.loop_end(header).is_some_and(|last| (header..=last).contains(&block))
    }

    /// The headers of the loops around `block`, from the innermost out.
    pub fn loops_around(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        std::iter::successors(self.nodes[block.index()].header, |header| self.nodes[header.index()].outer)
    }

    /// The blocks of a loop that end in a branch out of it.
    pub fn loop_exits(&self, body: &Body, header: BlockId) -> impl Iterator<Item = BlockId> {
        let blocks = (header.index()..=self.loop_end(header).unwrap_or(header).index()).map(BlockId::new);
        blocks.filter(move |&block| body.blocks[block].exit.successors().any(|to| !self.loop_contains(header, to)))
    }
}
