//! Arithmetic and comparisons.

use spirv::Op as SpvOp;

use super::{Leaves, Lowerer};
use crate::ir::{BinaryOp, UnaryOp, Value};
use crate::spirv::Type;
use crate::spirv::words::Instruction;

/// An IR operation, and how to get a SPIR-V one from it.
enum Form {
    Plain(BinaryOp),
    Swapped(BinaryOp),
    Negated(BinaryOp),
    SwappedAndNegated(BinaryOp),
}

fn binary_form(op: SpvOp) -> Option<Form> {
    use BinaryOp::*;
    use Form::*;
    Some(match op {
        SpvOp::IAdd => Plain(Add),
        SpvOp::ISub => Plain(Sub),
        SpvOp::IMul => Plain(Mul),
        SpvOp::UDiv => Plain(UDiv),
        SpvOp::SDiv => Plain(SDiv),
        SpvOp::UMod => Plain(URem),
        SpvOp::BitwiseAnd | SpvOp::LogicalAnd => Plain(And),
        SpvOp::BitwiseOr | SpvOp::LogicalOr => Plain(Or),
        SpvOp::BitwiseXor | SpvOp::LogicalNotEqual => Plain(Xor),
        SpvOp::LogicalEqual => Negated(Xor),
        SpvOp::IEqual | SpvOp::PtrEqual => Plain(Eq),
        SpvOp::INotEqual | SpvOp::PtrNotEqual => Plain(Ne),
        SpvOp::ULessThan => Plain(ULt),
        SpvOp::ULessThanEqual => Plain(ULe),
        SpvOp::SLessThan => Plain(SLt),
        SpvOp::SLessThanEqual => Plain(SLe),
        SpvOp::UGreaterThan => Swapped(ULt),
        SpvOp::UGreaterThanEqual => Swapped(ULe),
        SpvOp::SGreaterThan => Swapped(SLt),
        SpvOp::SGreaterThanEqual => Swapped(SLe),
        SpvOp::FAdd => Plain(FAdd),
        SpvOp::FSub => Plain(FSub),
        SpvOp::FMul | SpvOp::VectorTimesScalar | SpvOp::MatrixTimesScalar => Plain(FMul),
        SpvOp::FDiv => Plain(FDiv),
        SpvOp::FOrdEqual => Plain(FEq),
        SpvOp::FOrdLessThan => Plain(FLt),
        SpvOp::FOrdLessThanEqual => Plain(FLe),
        SpvOp::FOrdGreaterThan => Swapped(FLt),
        SpvOp::FOrdGreaterThanEqual => Swapped(FLe),
        SpvOp::FUnordNotEqual => Negated(FEq),
        SpvOp::FUnordGreaterThan => Negated(FLe),
        SpvOp::FUnordGreaterThanEqual => Negated(FLt),
        SpvOp::FUnordLessThan => SwappedAndNegated(FLe),
        SpvOp::FUnordLessThanEqual => SwappedAndNegated(FLt),
        _ => return None,
    })
}

impl Lowerer<'_> {
    pub(super) fn arithmetic(&mut self, op: SpvOp, inst: Instruction) -> Option<()> {
        let ids = inst.words_from(2);
        if let Some(form) = binary_form(op) {
            self.componentwise(inst, ids, |this, [a, b], _| {
                let result = match form {
                    Form::Plain(op) | Form::Negated(op) => this.builder.binary(op, a, b),
                    Form::Swapped(op) | Form::SwappedAndNegated(op) => this.builder.binary(op, b, a),
                };
                if matches!(form, Form::Plain(_) | Form::Swapped(_)) { result } else { this.builder.not(result) }
            });
            return Some(());
        }
        match op {
            SpvOp::ShiftLeftLogical => self.shift(inst, BinaryOp::Shl),
            SpvOp::ShiftRightLogical => self.shift(inst, BinaryOp::LShr),
            SpvOp::ShiftRightArithmetic => self.shift(inst, BinaryOp::AShr),
            SpvOp::FNegate => self.unary(inst, ids, UnaryOp::FloatNegate),
            SpvOp::BitReverse => self.unary(inst, ids, UnaryOp::ReverseBits),
            SpvOp::BitCount => self.unary(inst, ids, UnaryOp::CountOnes),
            SpvOp::SNegate => self.componentwise(inst, ids, |this, [a], _| this.builder.negate(a)),
            SpvOp::Not | SpvOp::LogicalNot => self.componentwise(inst, ids, |this, [a], _| this.builder.not(a)),
            SpvOp::Select => {
                self.componentwise(inst, ids, |this, [condition, yes, no], _| this.builder.select(condition, yes, no))
            }
            SpvOp::SRem | SpvOp::SMod if !self.module.is_kernel => {
                self.componentwise(inst, ids, |this, [a, b], _| this.shader_remainder(op, a, b))
            }
            SpvOp::SRem => self.binary(inst, ids, BinaryOp::SRem),
            SpvOp::SMod => self.componentwise(inst, ids, |this, [a, b], _| this.builder.floored_remainder(a, b)),
            SpvOp::IsNan => self.componentwise(inst, ids, |this, [a], _| {
                let is_number = this.builder.binary(BinaryOp::FEq, a, a);
                this.builder.not(is_number)
            }),
            SpvOp::FOrdNotEqual | SpvOp::LessOrGreater => {
                self.componentwise(inst, ids, |this, [a, b], _| this.builder.floats_differ(a, b))
            }
            SpvOp::BitFieldUExtract | SpvOp::BitFieldSExtract => {
                self.componentwise(inst, ids, |this, [a, first, count], _| {
                    let field = this.builder.bit_field(a, first, count, op == SpvOp::BitFieldSExtract);
                    this.where_field_fits(field, first, count)
                })
            }
            SpvOp::BitFieldInsert => self.componentwise(inst, ids, |this, [base, inserted, first, count], _| {
                let whole = this.builder.insert_bit_field(base, inserted, first, count);
                this.where_field_fits(whole, first, count)
            }),
            SpvOp::UMulExtended => self
                .with_second_half(inst, BinaryOp::Mul, |this, a, b, _| this.builder.binary(BinaryOp::UMulHigh, a, b)),
            SpvOp::SMulExtended => self
                .with_second_half(inst, BinaryOp::Mul, |this, a, b, _| this.builder.binary(BinaryOp::SMulHigh, a, b)),
            SpvOp::IAddCarry => {
                self.with_second_half(inst, BinaryOp::Add, |this, a, _, sum| this.builder.binary(BinaryOp::ULt, sum, a))
            }
            SpvOp::ISubBorrow => {
                self.with_second_half(inst, BinaryOp::Sub, |this, a, b, _| this.builder.binary(BinaryOp::ULt, a, b))
            }
            SpvOp::Any | SpvOp::All => {
                let components = self.values(inst.word(2));
                self.define_folded(inst, &components, if op == SpvOp::Any { BinaryOp::Or } else { BinaryOp::And });
            }
            SpvOp::Dot => {
                let a = self.values(inst.word(2));
                let b = self.values(inst.word(3));
                let products: Leaves =
                    a.iter().zip(&b).map(|(&a, &b)| self.builder.binary(BinaryOp::FMul, a, b)).collect();
                self.define_folded(inst, &products, BinaryOp::FAdd);
            }
            SpvOp::FRem | SpvOp::FMod | SpvOp::IsInf | SpvOp::IsFinite | SpvOp::IsNormal | SpvOp::SignBitSet => {
                self.opaque_each(inst, ids)
            }
            SpvOp::Ordered | SpvOp::Unordered | SpvOp::FUnordEqual | SpvOp::QuantizeToF16 | SpvOp::PtrDiff => {
                self.opaque_each(inst, ids)
            }
            _ => return self.conversion(op, inst),
        }
        Some(())
    }

    /// A shift by the width or more is undefined.
    fn shift(&mut self, inst: Instruction, op: BinaryOp) {
        self.componentwise(inst, inst.words_from(2), |this, [a, count], width| {
            let shifted = this.builder.binary(op, a, count);
            this.builder.provided_below(shifted, count, width.into())
        });
    }

    /// Vulkan defines the signed remainders of negative operands only where the `maintenance8` feature is on.
    fn shader_remainder(&mut self, op: SpvOp, a: Value, b: Value) -> Value {
        let builder = &mut self.builder;
        let remainder = if op == SpvOp::SRem { builder.binary(BinaryOp::SRem, a, b) } else { builder.modulo(a, b) };
        let remainder = builder.provided_from(remainder, b, 0);
        let zero = builder.constant_like(0, a);
        let is_portable = builder.binary(BinaryOp::SLe, zero, a);
        builder.binary(BinaryOp::Portable, remainder, is_portable)
    }

    /// An operation on a bit field that runs past the top of its value is undefined.
    fn where_field_fits(&mut self, result: Value, first: Value, count: Value) -> Value {
        let builder = &mut self.builder;
        let limit = u64::from(builder.body.width(result)) + 1;
        // With both parts in range, their sum does not wrap.
        let end = builder.binary(BinaryOp::Add, first, count);
        [first, count, end].into_iter().fold(result, |result, part| builder.provided_below(result, part, limit))
    }

    /// Defines each scalar of the result from the same scalar of the first `N` of `ids`, and its own width.
    #[inline]
    pub(super) fn componentwise<const N: usize>(
        &mut self,
        inst: Instruction,
        ids: &[u32],
        mut make: impl FnMut(&mut Self, [Value; N], u8) -> Value,
    ) {
        // An integer of over 64 bits has no exact value in the IR.
        if self.module.scalar_width(inst.word(0)).is_none() && self.module.type_(inst.word(0)) == Type::Opaque {
            let operands = self.all_values(ids.iter().copied().take(N));
            return self.define_opaque(inst, &operands);
        }
        self.define_each(inst, |this, index, width| {
            let operands = std::array::from_fn(|operand| this.component(ids.get(operand).copied().unwrap_or(0), index));
            make(this, operands, width)
        });
    }

    pub(super) fn unary(&mut self, inst: Instruction, ids: &[u32], op: UnaryOp) {
        self.componentwise(inst, ids, |this, [a], width| this.builder.unary(op, a, width));
    }

    pub(super) fn binary(&mut self, inst: Instruction, ids: &[u32], op: BinaryOp) {
        self.componentwise(inst, ids, |this, [a, b], _| this.builder.binary(op, a, b));
    }

    /// A function that is not modelled. Where the operands have the result's shape, it works scalar by scalar.
    pub(super) fn opaque_each(&mut self, inst: Instruction, ids: &[u32]) {
        let count = self.module.leaves(inst.word(0));
        let is_whole = |id| self.module.is_blob(self.module.type_of(id));
        if ids.iter().any(|&id| is_whole(id)) || !ids.iter().all(|&id| self.slot(id).count as usize == count) {
            let operands = self.all_values(ids.iter().copied());
            return self.define_opaque(inst, &operands);
        }
        self.define_each(inst, |this, index, width| {
            let operands: Leaves = ids.iter().map(|&id| this.component(id, index)).collect();
            this.builder.opaque(&operands, width)
        });
    }

    fn define_folded(&mut self, inst: Instruction, values: &[Value], op: BinaryOp) {
        let folded = values.iter().copied().reduce(|a, b| self.builder.binary(op, a, b));
        self.define_each(inst, |this, _, width| folded.unwrap_or_else(|| this.undefined(width)));
    }

    /// An operation whose result is a struct of two halves: that of `op`, and one made from its operands and result.
    fn with_second_half(
        &mut self,
        inst: Instruction,
        op: BinaryOp,
        second: impl Fn(&mut Self, Value, Value, Value) -> Value,
    ) {
        let count = (self.module.leaves(inst.word(0)) / 2).max(1);
        self.define_each(inst, |this, index, _| {
            let a = this.component(inst.word(2), index % count);
            let b = this.component(inst.word(3), index % count);
            let first = this.builder.binary(op, a, b);
            if index < count { first } else { second(this, a, b, first) }
        });
    }
}
