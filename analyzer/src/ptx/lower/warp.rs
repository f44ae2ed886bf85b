//! Barriers, and operations across a warp.

use super::arithmetic::U32;
use super::{Activation, Lowerer, Step};
use crate::ir::{BarrierKind, BinaryOp, Builtin, Fence};

impl<'a> Lowerer<'a> {
    pub(super) fn warp(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        match step.opcode.name() {
            b"shfl" => self.shuffle(activation, step),
            b"bar" | b"barrier" => {
                self.barrier(activation, step);
                Some(())
            }
            _ => None,
        }
    }

    fn barrier(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) {
        let opcode = step.opcode;
        let is_counted = step.sources.len() > 1 + usize::from(opcode.has("red"));
        self.builder.barrier(match opcode.name() {
            _ if opcode.has("warp") => BarrierKind::Subgroup,
            _ if is_counted || opcode.has("arrive") || opcode.has("cluster") => BarrierKind::Unknown,
            b"barrier" if !opcode.has("aligned") => BarrierKind::Unaligned,
            _ => BarrierKind::Workgroup { fence: Fence::Workgroup },
        });
        if step.destination.is_some() {
            let operands = self.all_values(activation, step.sources);
            let result = self.builder.foreign(&operands, 32);
            self.write_unknown(activation, step.destination, result);
        }
    }

    /// `shfl.sync.down.b32 d|p, value, offset, limits, members`. A lane whose source is out of range keeps its own.
    fn shuffle(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        use BinaryOp::*;
        let [value, offset, limits] = [step.sources.first()?, step.sources.get(1)?, step.sources.get(2)?]
            .map(|&operand| self.read(activation, operand, U32));
        let builder = &mut self.builder;
        let lane = builder.builtin(Builtin::LaneId, 32);
        let segment = builder.binary_with(LShr, limits, 8);
        let [offset, segment, clamp] = [offset, segment, limits].map(|bits| builder.binary_with(And, bits, 31));
        let first = builder.binary(And, lane, segment);
        let inside = builder.not(segment);
        let mut in_segment = |position| {
            let position = builder.binary(And, position, inside);
            builder.binary(Or, first, position)
        };
        let limit = in_segment(clamp);
        let indexed = in_segment(offset);
        let mode = step.opcode.modifiers().find(|&modifier| matches!(modifier, b"up" | b"down" | b"bfly" | b"idx"))?;
        let source = match mode {
            b"up" => builder.binary(Sub, lane, offset),
            b"down" => builder.binary(Add, lane, offset),
            b"bfly" => builder.binary(Xor, lane, offset),
            _ => indexed,
        };
        let in_range =
            if mode == b"up" { builder.binary(SLe, limit, source) } else { builder.binary(SLe, source, limit) };
        let source = builder.select(in_range, source, lane);
        let results = [builder.shuffle(value, source), in_range];

        let code = activation.code;
        let destination = step.destination?;
        let destinations = code.elements(&destination);
        destinations
            .iter()
            .zip(results)
            .for_each(|(&destination, result)| self.write(activation, destination, result, false));
        Some(())
    }
}
