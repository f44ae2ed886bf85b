//! Arithmetic, comparisons, conversions and moves.

use super::operands::Values;
use super::{Activation, Lowerer, Step};
use crate::ir::{BinaryOp, UnaryOp, Value};
use crate::ptx::opcode::{Flags, Kind, StateSpace, Type};
use crate::ptx::statements::Operand;

pub(super) const U32: Type = Type { kind: Kind::Unsigned, width: 32 };
pub(super) const PREDICATE: Type = Type { kind: Kind::Bits, width: 1 };

impl<'a> Lowerer<'a> {
    #[inline]
    pub(super) fn arithmetic(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let (destination, main) = (step.destination?, step.opcode.types[0]);
        let result = match step.opcode.name() {
            b"mov" => return self.move_(activation, step),
            b"setp" => return self.set_predicates(activation, step),
            b"cvt" => self.convert(activation, step),
            b"cvta" => self.sources(activation, step, [main]).map(|[address]| match step.opcode.space {
                Some(StateSpace::Global) => self.builder.unary(UnaryOp::AsPointer, address, main.width.clamp(1, 64)),
                _ => address,
            }),
            b"selp" => self
                .sources(activation, step, [main, main, PREDICATE])
                .map(|[yes, no, condition]| self.builder.select(condition, yes, no)),
            b"add" | b"sub" | b"mul" | b"mad" | b"fma" | b"div" | b"rem" | b"min" | b"max" | b"abs" | b"neg"
            | b"sqrt" | b"mul24" | b"mad24" => {
                if main.kind == Kind::Float {
                    self.float(activation, step)
                } else {
                    self.integer(activation, step)
                }
            }
            b"and" | b"or" | b"xor" | b"not" | b"cnot" | b"shl" | b"shr" | b"popc" | b"clz" => {
                self.bitwise(activation, step)
            }
            b"bfe" | b"bfi" | b"bmsk" | b"prmt" | b"lop3" | b"shf" => self.bitwise(activation, step),
            b"ex2" | b"lg2" | b"rcp" | b"rsqrt" | b"sin" | b"cos" | b"tanh" | b"copysign" | b"testp" | b"set"
            | b"slct" => None,
            b"brev" | b"bfind" => self.bitwise(activation, step),
            b"dp4a" | b"dp2a" | b"sad" | b"szext" | b"fns" => None,
            _ => return None,
        };
        match (result, destination) {
            (Some(result), _) => self.write(activation, destination, result, main.is_signed()),
            (None, Operand::Register(register)) => {
                let operands = self.all_values(activation, step.sources);
                let result = self.builder.opaque(&operands, activation.code.registers[register as usize].width);
                self.write(activation, destination, result, false);
            }
            (None, _) => return None,
        }
        Some(())
    }

    /// The sources as values of `types`, if there are just as many.
    #[inline]
    pub(super) fn sources<const N: usize>(
        &mut self,
        activation: &mut Activation,
        step: Step,
        types: [Type; N],
    ) -> Option<[Value; N]> {
        let operands: &[Operand; N] = step.sources.try_into().ok()?;
        Some(std::array::from_fn(|index| self.read(activation, operands[index], types[index])))
    }

    fn binary(&mut self, activation: &mut Activation, step: Step, op: BinaryOp) -> Option<Value> {
        let [a, b] = self.sources(activation, step, [step.opcode.types[0]; 2])?;
        Some(self.builder.binary(op, a, b))
    }

    fn unary(&mut self, activation: &mut Activation, step: Step, op: UnaryOp) -> Option<Value> {
        let [a] = self.sources(activation, step, [step.opcode.types[0]])?;
        Some(self.builder.unary(op, a, self.builder.body.width(a)))
    }

    fn integer(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        use BinaryOp::*;
        let (main, flags) = (step.opcode.types[0], step.opcode.flags);
        if !main.is_integer() || flags.intersects(Flags::SATURATE | Flags::INEXACT) {
            return None;
        }
        let by_sign = |unsigned, signed| if main.is_signed() { signed } else { unsigned };
        let op = match step.opcode.name() {
            b"add" => Add,
            b"sub" => Sub,
            b"div" => by_sign(UDiv, SDiv),
            b"rem" => by_sign(URem, SRem),
            b"min" => by_sign(UMin, SMin),
            b"max" => by_sign(UMax, SMax),
            b"abs" => return self.sources(activation, step, [main]).map(|[a]| self.builder.absolute(a)),
            b"neg" => return self.sources(activation, step, [main]).map(|[a]| self.builder.negate(a)),
            b"mul24" | b"mad24" if flags.contains(Flags::HIGH) => return None,
            b"mul" | b"mad" | b"mul24" | b"mad24" => {
                let result = Type {
                    width: if flags.contains(Flags::WIDE) { (2 * main.width).min(64) } else { main.width },
                    ..main
                };
                let [a, b] = [step.sources.first()?, step.sources.get(1)?].map(|&operand| {
                    let factor = self.read(activation, operand, main);
                    self.builder.resize(factor, result.width, main.is_signed())
                });
                let product = self.builder.binary(
                    if flags.contains(Flags::HIGH) { by_sign(UMulHigh, SMulHigh) } else { Mul },
                    a,
                    b,
                );
                let addend = step.sources.get(2).map(|&operand| self.read(activation, operand, result));
                // The addend goes first, as it is the one that may be a pointer.
                return Some(addend.map_or(product, |addend| self.builder.binary(Add, addend, product)));
            }
            _ => return None,
        };
        self.binary(activation, step, op)
    }

    fn float(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        if step.opcode.flags.contains(Flags::INEXACT) {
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
        Some(self.saturated(result?, step))
    }

    /// Clamps a float to `[0, 1]`, if the opcode asks for that.
    fn saturated(&mut self, value: Value, step: Step) -> Value {
        if !step.opcode.flags.contains(Flags::SATURATE) {
            return value;
        }
        let one = if self.builder.body.width(value) == 32 { 1_f32.to_bits().into() } else { 1_f64.to_bits() };
        let raised = self.builder.binary_with(BinaryOp::FMax, value, 0);
        self.builder.binary_with(BinaryOp::FMin, raised, one)
    }

    fn bitwise(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        use BinaryOp::*;
        let main = Some(step.opcode.types[0]).filter(|main| main.is_integer())?;
        match step.opcode.name() {
            b"and" => self.binary(activation, step, And),
            b"or" => self.binary(activation, step, Or),
            b"xor" => self.binary(activation, step, Xor),
            b"popc" => self.unary(activation, step, UnaryOp::CountOnes),
            b"clz" => self.unary(activation, step, UnaryOp::LeadingZeros),
            b"brev" => self.unary(activation, step, UnaryOp::ReverseBits),
            b"bfind" if !main.is_signed() => self.sources(activation, step, [main]).map(|[a]| {
                let (zeros, top) = (
                    self.builder.unary(UnaryOp::LeadingZeros, a, 32),
                    self.builder.constant(u64::from(main.width) - 1, 32),
                );
                let (is_zero, none) = (self.builder.binary_with(Eq, a, 0), self.builder.constant(u64::MAX, 32));
                if step.opcode.has("shiftamt") {
                    self.builder.select(is_zero, none, zeros)
                } else {
                    self.builder.binary(Sub, top, zeros)
                }
            }),
            b"not" => self.sources(activation, step, [main]).map(|[a]| self.builder.not(a)),
            b"cnot" => self.sources(activation, step, [main]).map(|[a]| self.builder.binary_with(Eq, a, 0)),
            b"shl" => self.sources(activation, step, [main, U32]).map(|[a, by]| self.builder.binary(Shl, a, by)),
            b"shr" => self
                .sources(activation, step, [main, U32])
                .map(|[a, by]| self.builder.binary(if main.is_signed() { AShr } else { LShr }, a, by)),
            b"bfe" => self
                .sources(activation, step, [main, U32, U32])
                .map(|[a, first, count]| self.builder.bit_field(a, first, count, main.is_signed())),
            b"bfi" => {
                let [inserted, base, first, count] = self.sources(activation, step, [main, main, U32, U32])?;
                Some(self.builder.insert_bit_field(base, inserted, first, count))
            }
            b"bmsk" if step.opcode.has("clamp") => {
                let [first, count] = self.sources(activation, step, [U32; 2])?;
                let field = self.builder.low_bits(count, 32);
                Some(self.builder.binary(Shl, field, first))
            }
            b"shf" => {
                let [low, high, by] = self.sources(activation, step, [U32; 3])?;
                let by = if step.opcode.has("clamp") {
                    self.builder.binary_with(UMin, by, 32)
                } else {
                    self.builder.binary_with(And, by, 31)
                };
                let (both, is_left) = (self.builder.binary(Concat, low, high), step.opcode.has("l"));
                let shifted = self.builder.binary(if is_left { Shl } else { LShr }, both, by);
                Some(self.builder.extract(shifted, if is_left { 32 } else { 0 }, 32))
            }
            b"prmt" if step.opcode.modifiers().count() == 1 => {
                self.sources(activation, step, [U32; 3]).and_then(|operands| self.permute(operands))
            }
            b"lop3" => self.sources(activation, step, [U32; 4]).and_then(|[a, b, c, table]| {
                let table = self.builder.body.constant(table)?;
                Some(self.truth_table(&[c, b, a], table))
            }),
            _ => None,
        }
    }

    /// Each digit of the selector picks one of the eight bytes, or spreads its sign.
    fn permute(&mut self, [low, high, selector]: [Value; 3]) -> Option<Value> {
        let selector = self.builder.body.constant(selector)?;
        let bytes = [0, 4, 8, 12].map(|shift| {
            let digit = (selector >> shift & 15) as u8;
            let byte = self.builder.extract(if digit & 4 == 0 { low } else { high }, 8 * (digit & 3), 8);
            if digit & 8 == 0 { byte } else { self.builder.binary_with(BinaryOp::AShr, byte, 7) }
        });
        self.builder.regroup(&bytes, std::iter::once(32)).pop()
    }

    /// The bitwise function of `inputs` whose results are the bits of `table`. The first input changes fastest.
    fn truth_table(&mut self, inputs: &[Value], table: u64) -> Value {
        let Some((&last, rest)) = inputs.split_last() else {
            return self.builder.constant((table & 1).wrapping_neg(), 32);
        };
        let half = 1 << rest.len();
        let (low, high) = (table & ((1 << half) - 1), table >> half & ((1 << half) - 1));
        let clear = self.truth_table(rest, low);
        if low == high {
            return clear;
        }
        let set = self.truth_table(rest, high);
        let set = self.builder.binary(BinaryOp::And, last, set);
        // Where the result with `last` clear implies the one with it set, that half needs no mask.
        let clear = if low & !high == 0 {
            clear
        } else {
            let opposite = self.builder.not(last);
            self.builder.binary(BinaryOp::And, opposite, clear)
        };
        self.builder.binary(BinaryOp::Or, set, clear)
    }

    fn move_(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let (main, code) =
            (Some(step.opcode.types[0]).filter(|main| main.width <= 64 && step.opcode.vector == 1)?, activation.code);
        let part_type = |count: usize| {
            (main.width as usize)
                .checked_div(count)
                .filter(|&width| width >= 8)
                .map(|width| Type { kind: Kind::Bits, width: width as u8 })
        };
        let value = match *step.sources {
            [Operand::List(run)] => {
                let part = part_type(code.operands(run).len())?;
                let parts: Values =
                    code.operands(run).iter().map(|&operand| self.read(activation, operand, part)).collect();
                self.builder.regroup(&parts, std::iter::once(main.width)).pop()?
            }
            [source] => self.read(activation, source, main),
            _ => return None,
        };
        match step.destination? {
            Operand::List(run) => {
                let part = part_type(code.operands(run).len())?;
                for (index, &destination) in code.operands(run).iter().enumerate() {
                    let bits = self.builder.extract(value, index as u8 * part.width, part.width);
                    self.write(activation, destination, bits, false);
                }
            }
            destination => self.write(activation, destination, value, main.is_signed()),
        }
        Some(())
    }

    fn convert(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        let ([to, from], flags) = (step.opcode.types, step.opcode.flags);
        if to.kind == Kind::Exotic || from.kind == Kind::Exotic || to.width == 0 || flags.contains(Flags::INEXACT) {
            return None;
        }
        let [mut value] = self.sources(activation, step, [from])?;
        if from.is_integer() {
            let op = if from.is_signed() { UnaryOp::SignedToFloat } else { UnaryOp::UnsignedToFloat };
            return (!flags.contains(Flags::SATURATE)).then(|| match to.is_integer() {
                true => self.builder.resize(value, to.width, from.is_signed()),
                false => self.builder.unary(op, value, to.width),
            });
        }
        let rounding = step.opcode.modifiers().find_map(|modifier| match modifier {
            b"rni" => Some(UnaryOp::RoundToEven),
            b"rzi" => Some(UnaryOp::RoundToZero),
            b"rmi" => Some(UnaryOp::Floor),
            b"rpi" => Some(UnaryOp::Ceil),
            _ => None,
        });
        if let Some(rounding) = rounding {
            value = self.builder.unary(rounding, value, self.builder.body.width(value));
        }
        Some(match to.kind {
            Kind::Float => {
                let converted = self.builder.unary(UnaryOp::FloatToFloat, value, to.width);
                self.saturated(converted, step)
            }
            Kind::Signed => self.builder.unary(UnaryOp::FloatToSigned, value, to.width),
            _ => self.builder.unary(UnaryOp::FloatToUnsigned, value, to.width),
        })
    }

    /// `setp.lt.and.s32 p|q, a, b, c`: `q` takes the opposite of the comparison, and `c` is combined with both.
    fn set_predicates(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let main = Some(step.opcode.types[0]).filter(|main| main.kind != Kind::Exotic)?;
        let mut modifiers = step.opcode.modifiers();
        let [a, b] = [step.sources.first()?, step.sources.get(1)?].map(|&operand| self.read(activation, operand, main));
        let mut result = self.compare(modifiers.next()?, main, a, b)?;
        let combination = match (modifiers.next(), step.sources.get(2)) {
            (Some(b"and"), Some(&other)) => Some((BinaryOp::And, other)),
            (Some(b"or"), Some(&other)) => Some((BinaryOp::Or, other)),
            (Some(b"xor"), Some(&other)) => Some((BinaryOp::Xor, other)),
            _ => None,
        };
        let combination = combination.map(|(op, other)| (op, self.read(activation, other, PREDICATE)));
        let (code, destination) = (activation.code, step.destination?);
        let destinations = code.elements(&destination);
        for (index, &destination) in destinations.iter().enumerate() {
            result = if index == 0 { result } else { self.builder.not(result) };
            let combined = combination.map_or(result, |(op, other)| self.builder.binary(op, result, other));
            self.write(activation, destination, combined, false);
        }
        Some(())
    }

    fn compare(&mut self, relation: &[u8], main: Type, a: Value, b: Value) -> Option<Value> {
        use BinaryOp::*;
        let [equal, less, at_most] = match main.kind {
            Kind::Float => [FEq, FLt, FLe],
            Kind::Signed => [Eq, SLt, SLe],
            _ => [Eq, ULt, ULe],
        };
        let (op, a, b, is_negated) = match relation {
            b"eq" => (equal, a, b, false),
            b"ne" if main.kind != Kind::Float => (Ne, a, b, false),
            b"lt" | b"lo" => (less, a, b, false),
            b"le" | b"ls" => (at_most, a, b, false),
            b"gt" | b"hi" => (less, b, a, false),
            b"ge" | b"hs" => (at_most, b, a, false),
            b"neu" => (equal, a, b, true),
            b"ltu" => (at_most, b, a, true),
            b"leu" => (less, b, a, true),
            b"gtu" => (at_most, a, b, true),
            b"geu" => (less, a, b, true),
            _ => return None,
        };
        let result = self.builder.binary(op, a, b);
        Some(if is_negated { self.builder.not(result) } else { result })
    }
}
