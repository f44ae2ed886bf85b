//! Finds the branches by which a function leaves its loops.

use kscan_analyzer::spirv::words::Instruction;
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::FxHashMap;
use spirv::Op;

/// Loops nested deeper than this get no fuel of their own.
const MAX_DEPTH: usize = 16;

/// For each conditional branch out of a loop, by position: the value of its condition that leaves.
pub fn exits(function: &[Instruction]) -> FxHashMap<u32, bool> {
    let labels = function.iter().filter(|inst| inst.is(Op::Label));
    let order: FxHashMap<u32, usize> = labels.enumerate().map(|(index, label)| (label.word(0), index)).collect();
    let (mut graph, mut branches, mut block) = (DiGraphMap::<usize, ()>::new(), Vec::new(), 0);
    for inst in function {
        let targets = match inst.op() {
            Some(Op::Label) => {
                block = order[&inst.word(0)];
                continue;
            }
            Some(Op::Branch) => inst.operands,
            Some(Op::BranchConditional) => inst.operands.get(1..3).unwrap_or_default(),
            // A case's literal may pass for a label. The extra edge can only hide an exit, or give fuel to no loop.
            Some(Op::Switch) => inst.words_from(1),
            _ => continue,
        };
        let targets: Vec<usize> = targets.iter().filter_map(|label| order.get(label).copied()).collect();
        targets.iter().for_each(|&target| _ = graph.add_edge(block, target, ()));
        if let (true, &[yes, no]) = (inst.is(Op::BranchConditional), &targets[..]) {
            branches.push((inst.position, block, yes, no));
        }
    }

    // Cutting the edges into a loop's first block leaves the loops inside it.
    let mut exits = FxHashMap::default();
    for _ in 0..MAX_DEPTH {
        let mut loops = kosaraju_scc(&graph);
        loops.retain(|blocks| blocks.len() > 1 || graph.contains_edge(blocks[0], blocks[0]));
        let loop_of: FxHashMap<usize, usize> = loops
            .iter()
            .enumerate()
            .flat_map(|(index, blocks)| blocks.iter().map(move |&block| (block, index)))
            .collect();
        for &(position, block, yes, no) in &branches {
            let [own, yes, no] = [block, yes, no].map(|block| loop_of.get(&block));
            if own.is_some() && (own == yes) != (own == no) {
                exits.insert(position, own == no);
            }
        }
        for blocks in &loops {
            let header = blocks.iter().copied().min().unwrap_or_default();
            blocks.iter().for_each(|&block| _ = graph.remove_edge(block, header));
        }
        if loops.is_empty() {
            break;
        }
    }
    exits
}
