//! Where the paths from each branch meet again, and which branches decide whether a block runs.

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;

use super::cfg::{Cfg, Edges, dominators, reverse_postorder};
use super::{BlockId, Body, Exit};

/// For each block that can reach an end: the first block that all its ways there go through, if any.
fn postdominators(body: &Body, cfg: &Cfg, is_end: impl Fn(Exit) -> bool) -> Vec<Option<Option<BlockId>>> {
    let end = body.blocks.len();
    let mut reversed: Vec<Edges> = body.blocks.keys().map(|block| Edges::from_slice(cfg.predecessors(block))).collect();
    reversed.push(body.blocks.iter().filter(|(_, block)| is_end(block.exit)).map(|(id, _)| id).collect());
    let order = reverse_postorder(reversed, end);
    let mut numbers = vec![None; end];
    order.iter().enumerate().skip(1).for_each(|(number, block)| numbers[block.index()] = Some(number));
    let after = dominators(order.len(), |number| {
        let exit = body.blocks[order[number]].exit;
        exit.successors().filter_map(|to| numbers[to.index()]).chain(is_end(exit).then_some(0))
    });
    numbers.into_iter().map(|number| Some(after[number?]).map(|join| (join != 0).then(|| order[join]))).collect()
}

pub struct Control {
    joins: Vec<Option<BlockId>>,
    deciders: Vec<Edges>,
    doomed: FixedBitSet,
}

impl Control {
    pub(crate) fn new(body: &Body, cfg: &Cfg) -> Self {
        let ends = postdominators(body, cfg, |exit| matches!(exit, Exit::Return | Exit::Abort));
        let mut joins: Vec<_> = ends.into_iter().map(Option::flatten).collect();
        let mut deciders = vec![Edges::new(); joins.len()];
        for (branch, block) in body.blocks.iter().filter(|(_, block)| block.exit.condition().is_some()) {
            for successor in block.exit.successors() {
                let path = std::iter::successors(Some(successor), |block| joins[block.index()]);
                for decided in path.take_while(|&block| Some(block) != joins[branch.index()]) {
                    deciders[decided.index()].push(branch);
                }
            }
        }
        let mut doomed = FixedBitSet::new();
        if body.blocks.values().any(|block| block.exit == Exit::Abort) {
            doomed.grow(joins.len());
            for (block, join) in postdominators(body, cfg, |exit| exit == Exit::Return).into_iter().enumerate() {
                doomed.set(block, join.is_none());
                joins[block] = join.unwrap_or(joins[block]);
            }
        }
        Self { joins, deciders, doomed }
    }

    /// Whether a block never leads to a return, as one that reports a failed assertion does not.
    pub fn is_doomed(&self, block: BlockId) -> bool {
        self.doomed.contains(block.index())
    }

    /// The first block that every path from `block` goes through, but for those that end in a trap.
    pub fn join(&self, block: BlockId) -> Option<BlockId> {
        self.joins[block.index()]
    }

    /// The blocks whose branches directly decide whether `block` runs.
    pub fn deciders(&self, block: BlockId) -> &[BlockId] {
        &self.deciders[block.index()]
    }

    /// The blocks whose branches decide whether any of `blocks` runs, directly or not.
    pub fn all_deciders(&self, blocks: impl IntoIterator<Item = BlockId>) -> Vec<BlockId> {
        let mut seen = FixedBitSet::with_capacity(self.deciders.len());
        let mut pending: Vec<BlockId> = blocks.into_iter().collect();
        while let Some(block) = pending.pop() {
            pending.extend(self.deciders(block).iter().filter(|decider| !seen.put(decider.index())));
        }
        seen.ones().map(BlockId::new).collect()
    }
}
