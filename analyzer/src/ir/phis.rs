//! Where variables need phis: in the iterated dominance frontier of their assignments, where they are still to be read.

use cranelift_entity::EntityRef;

use super::cfg::{Cfg, Edges};
use super::promote::Promotion;
use super::*;

/// Variables are placed 64 at a time, with one bit of a word for each.
const BATCH: usize = u64::BITS as usize;

/// What one block does with the variables of a batch.
#[derive(Clone, Copy, Default)]
struct Touches {
    /// Before any assignment in the block.
    reads: u64,
    assigns: u64,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    touches: Touches,
    live_out: u64,
    merges: u64,
    /// What has been passed on already: back as live, and forward as assigned.
    passed: (u64, u64),
}

/// The phis, by block and then by variable. `order` has the old number of each block of `cfg`.
pub(super) fn place(old: &Body, cfg: &Cfg, order: &[BlockId], promotion: &Promotion) -> Vec<(BlockId, Variable)> {
    if old.variables.is_empty() {
        return Vec::new();
    }
    let frontiers = frontiers(cfg, order.len());
    let mut flows = Vec::new();
    let mut phis = Vec::new();
    for (batch, touched) in touches(old, order, promotion).into_iter().enumerate() {
        let (Some(&(first, _)), Some(&(last, _))) = (touched.first(), touched.last()) else { continue };
        // Nothing is assigned before these blocks, or read after them.
        let first = cfg.loops_around(first).last().unwrap_or(first).index();
        let last = cfg.loops_around(last).last().and_then(|header| cfg.loop_end(header)).unwrap_or(last).index();
        flows.clear();
        flows.resize(last + 1 - first, Flow::default());
        touched.into_iter().for_each(|(block, touches)| flows[block.index() - first].touches = touches);
        while spread(&mut flows, first, cfg, &frontiers) {}
        for (index, flow) in flows.iter().enumerate() {
            let mut needed = flow.merges & flow.live_in();
            while needed != 0 {
                phis.push((
                    BlockId::new(first + index),
                    Variable::new(BATCH * batch + needed.trailing_zeros() as usize),
                ));
                needed &= needed - 1;
            }
        }
    }
    phis.sort_by_key(|&(block, _)| block);
    phis
}

impl Flow {
    fn live_in(&self) -> u64 {
        self.touches.reads | self.live_out & !self.touches.assigns
    }
}

/// One pass back for what is live, and one forward for what merges. Returns whether a back edge brought news.
fn spread(flows: &mut [Flow], first: usize, cfg: &Cfg, frontiers: &[Edges]) -> bool {
    let mut has_news = false;
    for index in (0..flows.len()).rev() {
        let live = flows[index].live_in();
        if std::mem::replace(&mut flows[index].passed.0, live) == live {
            continue;
        }
        for from in cfg.predecessors(BlockId::new(first + index)).iter().map(|from| from.index().wrapping_sub(first)) {
            let Some(flow) = flows.get_mut(from) else { continue };
            has_news |= from >= index && live & !flow.live_out != 0;
            flow.live_out |= live;
        }
    }
    for index in 0..flows.len() {
        let assigned = flows[index].touches.assigns | flows[index].merges;
        if std::mem::replace(&mut flows[index].passed.1, assigned) == assigned {
            continue;
        }
        for join in frontiers[first + index].iter().map(|join| join.index().wrapping_sub(first)) {
            let Some(flow) = flows.get_mut(join) else { continue };
            has_news |= join <= index && assigned & !flow.merges != 0;
            flow.merges |= assigned;
        }
    }
    has_news
}

/// For each batch, the blocks that touch it, in order.
fn touches(old: &Body, order: &[BlockId], promotion: &Promotion) -> Vec<Vec<(BlockId, Touches)>> {
    let mut batches = vec![Vec::<(BlockId, Touches)>::new(); old.variables.len().div_ceil(BATCH)];
    for (index, &old_block) in order.iter().enumerate() {
        let block = BlockId::new(index);
        let mut note = |variable: Variable, is_assigned: bool| {
            let touched = &mut batches[variable.index() / BATCH];
            let bit = 1 << (variable.index() % BATCH);
            if touched.last().is_none_or(|last| last.0 != block) {
                touched.push((block, Touches::default()));
            }
            match touched.last_mut() {
                Some((_, touches)) if is_assigned => touches.assigns |= bit,
                Some((_, touches)) => touches.reads |= bit & !touches.assigns,
                None => {}
            }
        };
        let cells =
            |access, offset, scalar| promotion.cells_at(old, access, offset, old.width(scalar)).unwrap_or_default();
        for value in old.blocks[old_block].values() {
            match old.op(value) {
                Op::Set(variable, _) => note(variable, true),
                Op::Get(variable) => note(variable, false),
                Op::Write(access, offset, stored) => {
                    cells(access, offset, stored).iter().for_each(|cell| note(cell.1, true))
                }
                Op::Read(access, offset) => cells(access, offset, value).iter().for_each(|cell| note(cell.1, false)),
                _ => {}
            }
        }
    }
    batches
}

fn frontiers(cfg: &Cfg, blocks: usize) -> Vec<Edges> {
    let mut frontiers = vec![Edges::new(); blocks];
    for block in (0..blocks).map(BlockId::new).filter(|&block| cfg.predecessors(block).len() > 1) {
        for &predecessor in cfg.predecessors(block) {
            let mut runner = Some(predecessor);
            while let Some(at) = runner.filter(|&at| Some(at) != cfg.dominator(block)) {
                if frontiers[at.index()].last() == Some(&block) {
                    break;
                }
                frontiers[at.index()].push(block);
                runner = cfg.dominator(at);
            }
        }
    }
    frontiers
}
