//! Arithmetic on floats, and conversions.

use super::{Activation, Lowerer, Step};
use crate::ir::compound::Integer;
use crate::ir::{BinaryOp, UnaryOp, Value};
use crate::ptx::opcode::{Flags, Kind, Type};

impl Lowerer<'_> {
    pub(super) fn float(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        // With a second type, some operands are small floats.
        if step.opcode.flags.contains(Flags::INEXACT) || step.opcode.types[1].width > 0 {
            return None;
        }
        let result = match step.opcode.name() {
            b"add" => self.binary(activation, step, BinaryOp::FAdd),
            b"sub" => self.binary(activation, step, BinaryOp::FSub),
            b"mul" => self.binary(activation, step, BinaryOp::FMul),
            b"div" => self.binary(activation, step, BinaryOp::FDiv),
            b"min" => self.binary(activation, step, BinaryOp::FMin),
            b"max" => self.binary(activation, step, BinaryOp::FMax),
            b"abs" => self.unary(activation, step, UnaryOp::FloatAbs),
            b"neg" => self.unary(activation, step, UnaryOp::FloatNegate),
            b"sqrt" => self.unary(activation, step, UnaryOp::SquareRoot),
            b"fma" | b"mad" => self
                .sources(activation, step, [step.opcode.types[0]; 3])
                .map(|[a, b, c]| self.builder.fused_multiply_add(a, b, c)),
            _ => None,
        };
        Some(self.finished_float(result?, step))
    }

    /// A result, flushed and clamped to `[0, 1]` if the opcode asks for that.
    fn finished_float(&mut self, value: Value, step: Step) -> Value {
        // These give one of their operands, which are flushed already.
        let is_chosen = matches!(step.opcode.name(), b"min" | b"max");
        let value = if is_chosen { value } else { self.flushed(value, step.opcode.types[0], step) };
        if !step.opcode.flags.contains(Flags::SATURATE) {
            return value;
        }
        let one = self.builder.float_like(1.0, value);
        let raised = self.builder.binary_with(BinaryOp::FMax, value, 0);
        self.builder.binary(BinaryOp::FMin, raised, one)
    }

    /// An operand or a result as `.ftz` leaves it.
    #[inline]
    pub(super) fn flushed(&mut self, value: Value, own: Type, step: Step) -> Value {
        if step.opcode.flags.contains(Flags::FLUSH) && own == (Type { kind: Kind::Float, width: 32 }) {
            self.builder.unary(UnaryOp::FlushToZero, value, own.width)
        } else {
            value
        }
    }

    pub(super) fn convert(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        let [to, from] = step.opcode.types;
        let flags = step.opcode.flags;
        let is_plain = |own: Type| own.kind != Kind::Exotic && own.width > 0;
        if !is_plain(to) || !is_plain(from) || flags.contains(Flags::INEXACT) {
            return None;
        }
        let [mut value] = self.sources(activation, step, [from])?;
        let rounding = step.opcode.modifiers().filter(|_| !from.is_integer()).find_map(|modifier| match modifier {
            b"rni" => Some(UnaryOp::RoundToEven),
            b"rzi" => Some(UnaryOp::RoundToZero),
            b"rmi" => Some(UnaryOp::Floor),
            b"rpi" => Some(UnaryOp::Ceil),
            _ => None,
        });
        if let Some(rounding) = rounding {
            value = self.builder.unary(rounding, value, from.width);
        }
        if to.is_integer() {
            let to = Integer { width: to.width, is_signed: to.is_signed() };
            return Some(match from.kind {
                // A float that does not fit is clamped, and here it is left unknown.
                Kind::Float => self.builder.float_to_integer(value, to),
                _ if flags.contains(Flags::SATURATE) => self.builder.saturate(value, from.is_signed(), to),
                _ => self.builder.resize(value, to.width, from.is_signed()),
            });
        }
        let op = match from.kind {
            Kind::Float => UnaryOp::FloatToFloat,
            Kind::Signed => UnaryOp::SignedToFloat,
            _ => UnaryOp::UnsignedToFloat,
        };
        let converted = self.builder.unary(op, value, to.width);
        Some(self.finished_float(converted, step))
    }
}
