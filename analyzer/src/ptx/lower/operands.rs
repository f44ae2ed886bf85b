//! Reading and writing registers and other operands.

use smallvec::SmallVec;

use super::{Activation, Held, Lowerer, WARP_SIZE};
use crate::ir::{BinaryOp, Builtin, ObjectId, Op, Value};
use crate::ptx::cursor::Number;
use crate::ptx::opcode::{Kind, Type};
use crate::ptx::statements::Operand;

pub(super) type Values = SmallVec<[Value; 8]>;

impl<'a> Lowerer<'a> {
    #[inline]
    pub(super) fn register(&mut self, activation: &mut Activation, register: u32) -> Value {
        match self.held(activation, register) {
            Held::Value(value) => value,
            Held::Variable(variable) => self.builder.get(variable),
            Held::Nothing => self.builder.leaf(Op::Undefined, activation.code.registers[register as usize].width),
        }
    }

    #[inline]
    fn held(&mut self, activation: &mut Activation, register: u32) -> Held {
        let held = &mut activation.registers[register as usize];
        let declared = activation.code.registers[register as usize];
        if declared.is_mutable && matches!(held, Held::Nothing) {
            *held = Held::Variable(self.builder.variable(declared.width));
        }
        *held
    }

    /// The object that an operand names.
    pub(super) fn named_object(&mut self, activation: &mut Activation, operand: Operand) -> Option<ObjectId> {
        match operand {
            Operand::Variable(variable) => Some(self.object(&self.module.variables[variable as usize])),
            Operand::Local(local) => Some(
                *activation.locals[local as usize]
                    .get_or_insert_with(|| self.object(&activation.code.locals[local as usize])),
            ),
            _ => None,
        }
    }

    /// The value of an operand, as wide as it happens to be. `literal` is the type of a number.
    fn natural(&mut self, activation: &mut Activation, operand: Operand, literal: Type) -> Value {
        let width = literal.width.clamp(1, 64);
        match operand {
            Operand::Register(register) => self.register(activation, register),
            Operand::Not(register) => {
                let value = self.register(activation, register);
                self.builder.not(value)
            }
            Operand::Number(Number::Bits(bits)) => self.builder.constant(bits, width),
            Operand::Number(Number::Decimal(number)) if literal.kind == Kind::Float || width == 64 => self
                .builder
                .constant(if width == 32 { (number as f32).to_bits().into() } else { number.to_bits() }, width),
            Operand::Address(terms) | Operand::Sum(terms) => {
                let code = activation.code;
                let mut sum = None;
                for &term in code.operands(terms) {
                    let width = sum.map_or(self.module.address_width, |sum| self.builder.body.width(sum));
                    let term = self.natural(activation, term, Type { kind: Kind::Bits, width });
                    sum = Some(sum.map_or(term, |sum| self.builder.binary(BinaryOp::Add, sum, term)));
                }
                sum.unwrap_or_else(|| self.builder.opaque(&[], width))
            }
            Operand::Element(terms) => {
                let terms = activation.code.operands(terms);
                self.element_address(activation, terms).unwrap_or_else(|| self.builder.foreign(&[], width))
            }
            Operand::List(_) => {
                let parts = self.all_values(activation, &[operand]);
                let part = self.builder.any_part(&parts);
                self.builder.opaque(&[part], width)
            }
            Operand::Other(name) => self.special_register(name).unwrap_or_else(|| self.builder.foreign(&[], width)),
            _ => match self.named_object(activation, operand) {
                Some(object) => self.builder.body.objects[object].base,
                None => self.builder.opaque(&[], width),
            },
        }
    }

    /// The index counts scalars of the array's own type, whatever the instruction moves.
    fn element_address(&mut self, activation: &mut Activation, terms: &[Operand]) -> Option<Value> {
        let (&array, index) = terms.split_first()?;
        let element = match array {
            Operand::Variable(variable) => self.module.variables[variable as usize].element,
            Operand::Local(local) => activation.code.locals[local as usize].element,
            _ => return None,
        };
        let base = self.address(activation, array);
        let offset_type = Type { kind: Kind::Signed, width: self.module.address_width };
        Some(index.iter().fold(base, |address, &term| {
            let term = self.read(activation, term, offset_type);
            let offset = self.builder.binary_with(BinaryOp::Mul, term, element.bytes().into());
            self.builder.binary(BinaryOp::Add, address, offset)
        }))
    }

    /// The value of an operand, as a value of a type.
    #[inline]
    pub(super) fn read(&mut self, activation: &mut Activation, operand: Operand, as_type: Type) -> Value {
        let value = self.natural(activation, operand, as_type);
        self.builder.resize(value, as_type.width.clamp(1, 64), as_type.is_signed())
    }

    pub(super) fn address(&mut self, activation: &mut Activation, operand: Operand) -> Value {
        self.natural(activation, operand, Type { kind: Kind::Bits, width: self.module.address_width })
    }

    /// The values of all operands that are not constants, those inside lists too.
    pub(super) fn all_values(&mut self, activation: &mut Activation, operands: &[Operand]) -> Values {
        let code = activation.code;
        let mut values = Values::new();
        for &operand in operands {
            match operand {
                Operand::List(run) => values.extend(self.all_values(activation, code.operands(run))),
                Operand::Number(_) | Operand::Label(_) => {}
                _ => values.push(self.address(activation, operand)),
            }
        }
        values
    }

    /// Gives a register a value, which is extended or cut to fit.
    #[inline]
    pub(super) fn write(&mut self, activation: &mut Activation, destination: Operand, value: Value, is_signed: bool) {
        let Operand::Register(register) = destination else { return };
        let value = self.builder.resize(value, activation.code.registers[register as usize].width, is_signed);
        match self.held(activation, register) {
            Held::Variable(variable) => self.builder.set(variable, value),
            _ => activation.registers[register as usize] = Held::Value(value),
        }
    }

    /// Makes each register of `destination` some function of `cause`.
    pub(super) fn write_unknown(&mut self, activation: &mut Activation, destination: Option<Operand>, cause: Value) {
        let code = activation.code;
        match destination {
            Some(Operand::List(run)) => {
                code.operands(run).iter().for_each(|&part| self.write_unknown(activation, Some(part), cause))
            }
            Some(register @ Operand::Register(index)) => {
                let value = self.builder.opaque(&[cause], code.registers[index as usize].width);
                self.write(activation, register, value, false);
            }
            _ => {}
        }
    }

    fn special_register(&mut self, name: &[u8]) -> Option<Value> {
        let builtin = match name {
            b"WARP_SZ" => return Some(self.builder.constant(WARP_SIZE.into(), 32)),
            b"%laneid" => Builtin::LaneId,
            b"%dynamic_smem_size" => return Some(self.builder.leaf(Op::SizeOf(self.dynamic_shared?), 64)),
            [stem @ .., b'.', axis @ b'x'..=b'z'] => match stem {
                b"%tid" => Builtin::LocalId(axis - b'x'),
                b"%ntid" => Builtin::LocalSize(axis - b'x'),
                b"%ctaid" => Builtin::GroupId(axis - b'x'),
                b"%nctaid" => Builtin::GroupCount(axis - b'x'),
                _ => return None,
            },
            _ => return None,
        };
        Some(self.builder.builtin(builtin, 32))
    }
}
