//! Conversions between numbers, with the decorations that round and saturate them.

use spirv::{Decoration, FPRoundingMode, Op as SpvOp};

use super::Lowerer;
use crate::ir::UnaryOp;
use crate::ir::compound::Integer;
use crate::spirv::words::Instruction;

impl Lowerer<'_> {
    pub(super) fn conversion(&mut self, op: SpvOp, inst: Instruction) -> Option<()> {
        match op {
            SpvOp::UConvert | SpvOp::SConvert if self.is_saturated(inst) => {
                self.saturate(inst, op == SpvOp::SConvert, op == SpvOp::SConvert);
            }
            SpvOp::UConvert | SpvOp::SConvert | SpvOp::ConvertPtrToU => {
                self.componentwise(inst, inst.words_from(2), |this, [a], width| {
                    this.builder.resize(a, width, op == SpvOp::SConvert)
                });
            }
            SpvOp::SatConvertSToU => self.saturate(inst, true, false),
            SpvOp::SatConvertUToS => self.saturate(inst, false, true),
            SpvOp::ConvertFToU | SpvOp::ConvertFToS => self.convert_to_integer(inst, op == SpvOp::ConvertFToS),
            SpvOp::FConvert => self.convert_to_float(inst, UnaryOp::FloatToFloat),
            SpvOp::ConvertUToF => self.convert_to_float(inst, UnaryOp::UnsignedToFloat),
            SpvOp::ConvertSToF => self.convert_to_float(inst, UnaryOp::SignedToFloat),
            _ => return None,
        }
        Some(())
    }

    fn is_saturated(&self, inst: Instruction) -> bool {
        self.module.decoration(inst.word(1), Decoration::SaturatedConversion).is_some()
    }

    fn rounding_mode(&self, inst: Instruction) -> Option<FPRoundingMode> {
        self.module.decoration(inst.word(1), Decoration::FPRoundingMode).and_then(FPRoundingMode::from_u32)
    }

    fn saturate(&mut self, inst: Instruction, from_signed: bool, to_signed: bool) {
        self.componentwise(inst, inst.words_from(2), |this, [a], width| {
            this.builder.saturate(a, from_signed, Integer { width, is_signed: to_signed })
        });
    }

    fn convert_to_integer(&mut self, inst: Instruction, is_signed: bool) {
        let rounding = match self.rounding_mode(inst) {
            Some(FPRoundingMode::RTE) => Some(UnaryOp::RoundToEven),
            Some(FPRoundingMode::RTP) => Some(UnaryOp::Ceil),
            Some(FPRoundingMode::RTN) => Some(UnaryOp::Floor),
            Some(FPRoundingMode::RTZ) | None => None,
        };
        let is_saturated = self.is_saturated(inst);
        self.componentwise(inst, inst.words_from(2), |this, [a], width| {
            let builder = &mut this.builder;
            let rounded = rounding.map_or(a, |rounding| builder.unary(rounding, a, builder.body.width(a)));
            let to = Integer { width, is_signed };
            if is_saturated { builder.saturate_float(rounded, to) } else { builder.float_to_integer(rounded, to) }
        });
    }

    fn convert_to_float(&mut self, inst: Instruction, op: UnaryOp) {
        match self.rounding_mode(inst) {
            None | Some(FPRoundingMode::RTE) => self.unary(inst, inst.words_from(2), op),
            Some(_) => self.opaque_each(inst, inst.words_from(2)),
        }
    }
}
