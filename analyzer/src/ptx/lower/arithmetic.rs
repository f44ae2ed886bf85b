//! Integer arithmetic, comparisons and moves, and the way to the other operations on registers.

use super::operands::Values;
use super::{Activation, Lowerer, Step};
use crate::ir::{BinaryOp, UnaryOp, Value};
use crate::ptx::opcode::{Flags, Kind, Opcode, StateSpace, Type};
use crate::ptx::statements::Operand;

pub(super) const U32: Type = Type { kind: Kind::Unsigned, width: 32 };
pub(super) const PREDICATE: Type = Type { kind: Kind::Bits, width: 1 };

impl<'a> Lowerer<'a> {
    #[inline]
    pub(super) fn arithmetic(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let destination = step.destination?;
        let main = step.opcode.types[0];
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
                let result = self.not_modelled(activation, step, activation.code.registers[register as usize].width);
                self.write(activation, destination, result, false);
            }
            (None, _) => return None,
        }
        Some(())
    }

    /// An unknown result, in which each part depends on no more operands than it certainly does.
    fn not_modelled(&mut self, activation: &mut Activation, step: Step, width: u8) -> Value {
        let mut operands = self.all_values(activation, step.sources);
        match (step.opcode.name(), step.sources) {
            (b"cvt", [_]) => {}
            // Two numbers are converted and packed, the first into the upper half.
            (b"cvt", &[high, low]) if width.is_multiple_of(2) => {
                let [low, high] = [low, high].map(|source| {
                    let operands = self.all_values(activation, &[source]);
                    self.builder.opaque(&operands, width / 2)
                });
                return self.builder.binary(BinaryOp::Concat, low, high);
            }
            (b"cvt" | b"prmt" | b"lop3" | b"slct" | b"dp4a" | b"dp2a" | b"szext" | b"fns", _) => {
                operands = Values::from_slice(&[self.builder.any_part(&operands)]);
            }
            _ => {}
        }
        self.builder.opaque(&operands, width)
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
        Some(std::array::from_fn(|index| {
            let value = self.read(activation, operands[index], types[index]);
            self.flushed(value, types[index], step)
        }))
    }

    pub(super) fn binary(&mut self, activation: &mut Activation, step: Step, op: BinaryOp) -> Option<Value> {
        let [a, b] = self.sources(activation, step, [step.opcode.types[0]; 2])?;
        Some(self.builder.binary(op, a, b))
    }

    pub(super) fn unary(&mut self, activation: &mut Activation, step: Step, op: UnaryOp) -> Option<Value> {
        let [a] = self.sources(activation, step, [step.opcode.types[0]])?;
        Some(self.builder.unary(op, a, self.builder.body.width(a)))
    }

    fn integer(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        use BinaryOp::*;
        let main = step.opcode.types[0];
        let flags = step.opcode.flags;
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
            b"mul" | b"mad" | b"mul24" | b"mad24" => return self.multiply(activation, step),
            _ => return None,
        };
        self.binary(activation, step, op)
    }

    fn multiply(&mut self, activation: &mut Activation, step: Step) -> Option<Value> {
        let main = step.opcode.types[0];
        let flags = step.opcode.flags;
        let (factors, addend) = match (step.opcode.name(), step.sources) {
            (b"mul" | b"mul24", &[a, b]) => ([a, b], None),
            (b"mad" | b"mad24", &[a, b, c]) => ([a, b], Some(c)),
            _ => return None,
        };
        let factors = factors.map(|factor| self.read(activation, factor, main));
        let product = if step.opcode.name().ends_with(b"24") {
            self.product_of_24_bits(factors, main.is_signed(), flags.contains(Flags::HIGH))
        } else if flags.contains(Flags::HIGH) {
            let op = if main.is_signed() { BinaryOp::SMulHigh } else { BinaryOp::UMulHigh };
            self.builder.binary(op, factors[0], factors[1])
        } else {
            let width = if flags.contains(Flags::WIDE) { (2 * main.width).min(64) } else { main.width };
            let [a, b] = factors.map(|factor| self.builder.resize(factor, width, main.is_signed()));
            self.builder.binary(BinaryOp::Mul, a, b)
        };
        let Some(addend) = addend else { return Some(product) };
        let addend = self.read(activation, addend, Type { width: self.builder.body.width(product), ..main });
        // The addend goes first, as it is the one that may be a pointer.
        Some(self.builder.binary(BinaryOp::Add, addend, product))
    }

    /// The low or the high 32 of the 48 bits that the low 24 bits of two factors multiply to.
    fn product_of_24_bits(&mut self, factors: [Value; 2], is_signed: bool, is_high: bool) -> Value {
        let builder = &mut self.builder;
        let [a, b] = factors.map(|factor| {
            let low = builder.resize(factor, 24, false);
            builder.resize(low, if is_high { 64 } else { 32 }, is_signed)
        });
        let product = builder.binary(BinaryOp::Mul, a, b);
        builder.extract(product, if is_high { 16 } else { 0 }, 32)
    }

    fn move_(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let main = Some(step.opcode.types[0]).filter(|main| main.width <= 64 && step.opcode.vector == 1)?;
        let code = activation.code;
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

    /// `setp.lt.and.s32 p|q, a, b, c`: `q` takes the opposite of the comparison, and `c` is combined with both.
    fn set_predicates(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let main = Some(step.opcode.types[0]).filter(|main| main.kind != Kind::Exotic)?;
        let operands = Step { sources: step.sources.get(..2)?, ..step };
        let [a, b] = self.sources(activation, operands, [main; 2])?;
        let mut result = step.opcode.modifiers().find_map(|relation| self.compare(relation, main, a, b))?;
        let combination = match step.sources[2..] {
            [] => None,
            [other] => Some((combining_op(step.opcode)?, self.read(activation, other, PREDICATE))),
            _ => return None,
        };
        let code = activation.code;
        let destination = step.destination?;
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
            b"ne" if main.kind == Kind::Float => return Some(self.builder.floats_differ(a, b)),
            b"ne" => (Ne, a, b, false),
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

fn combining_op(opcode: &Opcode) -> Option<BinaryOp> {
    opcode.modifiers().find_map(|modifier| match modifier {
        b"and" => Some(BinaryOp::And),
        b"or" => Some(BinaryOp::Or),
        b"xor" => Some(BinaryOp::Xor),
        _ => None,
    })
}
