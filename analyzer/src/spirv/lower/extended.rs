//! The extended instruction sets of GLSL and OpenCL.

use spirv::{GlslStd450Op, OpenclStd100Op};

use super::{Leaves, Lowerer};
use crate::ir::{AccessKind, BinaryOp, UnaryOp, Value};
use crate::spirv::words::Instruction;
use crate::spirv::{InstructionSet, Type};

/// The maximum, the minimum and the comparison of each kind of number.
const UNSIGNED_ORDER: [BinaryOp; 3] = [BinaryOp::UMax, BinaryOp::UMin, BinaryOp::ULe];
const SIGNED_ORDER: [BinaryOp; 3] = [BinaryOp::SMax, BinaryOp::SMin, BinaryOp::SLe];
const FLOAT_ORDER: [BinaryOp; 3] = [BinaryOp::FMax, BinaryOp::FMin, BinaryOp::FLe];

/// The word that GLSL packs small floats into.
const PACKED_WIDTH: u8 = 32;

impl Lowerer<'_> {
    pub(super) fn extended(&mut self, inst: Instruction) {
        let number = inst.word(3);
        let ids = inst.words_from(4);
        let lowered = match self.module.instruction_sets.get(&inst.word(2)) {
            Some(InstructionSet::Glsl) => GlslStd450Op::from_u32(number).and_then(|op| self.glsl(op, inst, ids)),
            Some(InstructionSet::OpenCl) => OpenclStd100Op::from_u32(number).and_then(|op| self.opencl(op, inst, ids)),
            Some(InstructionSet::OpenClDebug | InstructionSet::ShaderDebug | InstructionSet::NonSemantic) => Some(()),
            Some(InstructionSet::Other) | None => return self.unknown_use(inst, ids, true),
        };
        if lowered.is_some() {
            return;
        }
        // Functions such as `modf` and `sincos` give a second result through their last operand.
        match ids.split_last() {
            Some((&last, rest)) if matches!(self.module.type_(self.module.type_of(last)), Type::Pointer { .. }) => {
                let pointer = self.pointer(last);
                let operands = self.all_values(rest.iter().copied());
                self.define_opaque(inst, &operands);
                if number != GlslStd450Op::InterpolateAtCentroid as u32 || self.module.is_kernel {
                    let second: Leaves = self
                        .widths(pointer.pointee)
                        .into_iter()
                        .map(|width| self.builder.opaque(&operands, width))
                        .collect();
                    self.write(&pointer, pointer.pointee, &second, None);
                }
            }
            _ => self.opaque_each(inst, ids),
        }
    }

    /// It is undefined where the limits are the wrong way round.
    fn clamp(&mut self, inst: Instruction, ids: &[u32], [max, min, at_most]: [BinaryOp; 3]) {
        self.componentwise(inst, ids, |this, [value, low, high], _| {
            let raised = this.builder.binary(max, value, low);
            let clamped = this.builder.binary(min, raised, high);
            this.builder.provided(clamped, low, at_most, high)
        });
    }

    /// The product of two factors that must fit in 24 bits: with any other, devices differ.
    fn product_of_24_bits(&mut self, factors: [Value; 2], is_signed: bool) -> Value {
        let builder = &mut self.builder;
        let product = builder.binary(BinaryOp::Mul, factors[0], factors[1]);
        factors.into_iter().fold(product, |product, factor| {
            if !is_signed {
                return builder.provided_below(product, factor, 1 << 24);
            }
            let product = builder.provided_from(product, factor, -(1 << 23));
            let limit = builder.constant_like(1 << 23, factor);
            builder.provided(product, factor, BinaryOp::SLt, limit)
        })
    }

    /// A function in which each scalar of the result depends on all of the operands.
    fn mixing(&mut self, inst: Instruction, ids: &[u32]) {
        let operands = self.all_values(ids.iter().copied());
        self.define_each(inst, |this, _, width| this.builder.opaque(&operands, width));
    }

    /// A function in which a scalar of the result may come from any of the operands, and need not from all.
    fn picking(&mut self, inst: Instruction, ids: &[u32]) {
        let operands = self.all_values(ids.iter().copied());
        self.define_opaque(inst, &operands);
    }

    /// Each component is converted on its own, and fills its own part of the word, the first the lowest.
    fn pack(&mut self, inst: Instruction, ids: &[u32]) -> Option<()> {
        let components = self.values(*ids.first()?);
        let field = PACKED_WIDTH.checked_div(u8::try_from(components.len()).ok()?)?;
        let fields: Leaves = components.iter().map(|&component| self.builder.opaque(&[component], field)).collect();
        let word = self.builder.regroup(&fields, std::iter::once(PACKED_WIDTH))[0];
        self.define_each(inst, |_, _, _| word);
        Some(())
    }

    fn unpack(&mut self, inst: Instruction, ids: &[u32]) -> Option<()> {
        let word = self.scalar(*ids.first()?);
        let count = u8::try_from(self.module.leaves(inst.word(0))).ok()?;
        let field = PACKED_WIDTH.checked_div(count).filter(|&field| field > 0)?;
        self.define_each(inst, |this, index, width| {
            let bits = this.builder.extract(word, index as u8 * field, field);
            this.builder.opaque(&[bits], width)
        });
        Some(())
    }

    fn glsl(&mut self, op: GlslStd450Op, inst: Instruction, ids: &[u32]) -> Option<()> {
        use GlslStd450Op::*;
        match op {
            UMin => self.binary(inst, ids, BinaryOp::UMin),
            UMax => self.binary(inst, ids, BinaryOp::UMax),
            SMin => self.binary(inst, ids, BinaryOp::SMin),
            SMax => self.binary(inst, ids, BinaryOp::SMax),
            FMin | NMin => self.binary(inst, ids, BinaryOp::FMin),
            FMax | NMax => self.binary(inst, ids, BinaryOp::FMax),
            UClamp => self.clamp(inst, ids, UNSIGNED_ORDER),
            SClamp => self.clamp(inst, ids, SIGNED_ORDER),
            FClamp | NClamp => self.clamp(inst, ids, FLOAT_ORDER),
            SAbs => self.componentwise(inst, ids, |this, [a], _| this.builder.absolute(a)),
            FAbs => self.unary(inst, ids, UnaryOp::FloatAbs),
            Floor => self.unary(inst, ids, UnaryOp::Floor),
            Ceil => self.unary(inst, ids, UnaryOp::Ceil),
            Trunc => self.unary(inst, ids, UnaryOp::RoundToZero),
            Round | RoundEven => self.unary(inst, ids, UnaryOp::RoundToEven),
            Sqrt => self.unary(inst, ids, UnaryOp::SquareRoot),
            Fma => self.componentwise(inst, ids, |this, [a, b, c], _| this.builder.fused_multiply_add(a, b, c)),
            FindUMsb => self.componentwise(inst, ids, |this, [a], width| {
                let top = this.builder.constant(u64::from(width) - 1, width);
                let zeros = this.builder.unary(UnaryOp::LeadingZeros, a, width);
                this.builder.binary(BinaryOp::Sub, top, zeros)
            }),
            FindILsb => self.componentwise(inst, ids, |this, [a], width| {
                let zeros = this.builder.unary(UnaryOp::TrailingZeros, a, width);
                let none = this.builder.constant(u64::MAX, width);
                let is_zero = this.builder.binary_with(BinaryOp::Eq, a, 0);
                this.builder.select(is_zero, none, zeros)
            }),
            PackHalf2x16 | PackSnorm2x16 | PackUnorm2x16 | PackSnorm4x8 | PackUnorm4x8 => self.pack(inst, ids)?,
            UnpackHalf2x16 | UnpackSnorm2x16 | UnpackUnorm2x16 | UnpackSnorm4x8 | UnpackUnorm4x8 => {
                self.unpack(inst, ids)?
            }
            PackDouble2x32 | UnpackDouble2x32 => {
                let parts = self.values(*ids.first()?);
                let pieces = self.builder.regroup(&parts, self.widths(inst.word(0)).into_iter());
                self.define(inst.word(1), &pieces);
            }
            Length | Distance | Determinant | Normalize | Reflect | Refract => self.mixing(inst, ids),
            Cross | FaceForward | MatrixInverse => self.picking(inst, ids),
            _ => return None,
        }
        Some(())
    }

    fn opencl(&mut self, op: OpenclStd100Op, inst: Instruction, ids: &[u32]) -> Option<()> {
        use OpenclStd100Op::*;
        match op {
            u_min => self.binary(inst, ids, BinaryOp::UMin),
            u_max => self.binary(inst, ids, BinaryOp::UMax),
            s_min => self.binary(inst, ids, BinaryOp::SMin),
            s_max => self.binary(inst, ids, BinaryOp::SMax),
            fmin | fmin_common => self.binary(inst, ids, BinaryOp::FMin),
            fmax | fmax_common => self.binary(inst, ids, BinaryOp::FMax),
            u_mul_hi => self.binary(inst, ids, BinaryOp::UMulHigh),
            s_mul_hi => self.binary(inst, ids, BinaryOp::SMulHigh),
            u_mul24 | s_mul24 => {
                self.componentwise(inst, ids, |this, factors, _| this.product_of_24_bits(factors, op == s_mul24))
            }
            u_mad24 | s_mad24 => self.componentwise(inst, ids, |this, [a, b, c], _| {
                let product = this.product_of_24_bits([a, b], op == s_mad24);
                this.builder.binary(BinaryOp::Add, product, c)
            }),
            u_clamp => self.clamp(inst, ids, UNSIGNED_ORDER),
            s_clamp => self.clamp(inst, ids, SIGNED_ORDER),
            fclamp => self.clamp(inst, ids, FLOAT_ORDER),
            s_abs => self.componentwise(inst, ids, |this, [a], _| this.builder.absolute(a)),
            u_abs => self.componentwise(inst, ids, |_, [a], _| a),
            u_sub_sat => self.saturating_subtract(inst, ids),
            clz => self.unary(inst, ids, UnaryOp::LeadingZeros),
            ctz => self.unary(inst, ids, UnaryOp::TrailingZeros),
            popcount => self.unary(inst, ids, UnaryOp::CountOnes),
            fabs => self.unary(inst, ids, UnaryOp::FloatAbs),
            floor => self.unary(inst, ids, UnaryOp::Floor),
            ceil => self.unary(inst, ids, UnaryOp::Ceil),
            trunc => self.unary(inst, ids, UnaryOp::RoundToZero),
            rint => self.unary(inst, ids, UnaryOp::RoundToEven),
            sqrt => self.unary(inst, ids, UnaryOp::SquareRoot),
            fma | mad => self.componentwise(inst, ids, |this, [a, b, c], _| this.builder.fused_multiply_add(a, b, c)),
            select => {
                // A scalar condition is true when it is not zero, and a vector's component when it is negative.
                let test = if self.module.leaves(inst.word(0)) == 1 { BinaryOp::Ne } else { BinaryOp::SLt };
                self.componentwise(inst, ids, |this, [no, yes, condition], _| {
                    let condition = this.builder.binary_with(test, condition, 0);
                    this.builder.select(condition, yes, no)
                });
            }
            vloadn | vload_half | vload_halfn => self.vector_access(inst, AccessKind::Read, false),
            vloada_halfn => self.vector_access(inst, AccessKind::Read, true),
            vstoren | vstore_half | vstore_half_r | vstore_halfn | vstore_halfn_r => {
                self.vector_access(inst, AccessKind::Write, false)
            }
            vstorea_halfn | vstorea_halfn_r => self.vector_access(inst, AccessKind::Write, true),
            prefetch => {}
            printf => {
                let printed = self.all_values(ids.iter().copied().skip(1));
                self.builder.effect(&printed);
                self.define_foreign(inst, &[]);
            }
            u_upsample | s_upsample => {
                self.componentwise(inst, ids, |this, [high, low], _| this.builder.binary(BinaryOp::Concat, low, high))
            }
            length | distance | normalize | fast_length | fast_distance | fast_normalize => self.mixing(inst, ids),
            cross | shuffle | shuffle2 | bitselect | rotate => self.picking(inst, ids),
            _ => return None,
        }
        Some(())
    }

    pub(super) fn saturating_subtract(&mut self, inst: Instruction, ids: &[u32]) {
        self.componentwise(inst, ids, |this, [a, b], _| {
            let larger = this.builder.binary(BinaryOp::UMax, a, b);
            this.builder.binary(BinaryOp::Sub, larger, b)
        });
    }

    /// `vloadn` and its kin: `n` elements at `pointer + n * offset`. They need only an element's alignment, but for
    /// the aligned forms, in which three elements also count as four.
    fn vector_access(&mut self, inst: Instruction, kind: AccessKind, is_aligned: bool) {
        let module = self.module;
        let (type_id, first) =
            if kind == AccessKind::Read { (inst.word(0), 4) } else { (module.type_of(inst.word(4)), 5) };
        let offset = self.scalar(inst.word(first));
        let mut pointer = self.pointer(inst.word(first + 1));
        let is_half = ![OpenclStd100Op::vloadn as u32, OpenclStd100Op::vstoren as u32].contains(&inst.word(3));
        let count = module.leaves(type_id) as u32;
        let element = if is_half { 2 } else { module.largest_scalar(type_id) };
        let step = element * if is_aligned { count.next_power_of_two() } else { count };
        let [stride, width] =
            [step, element * count].map(|bytes| self.builder.constant(bytes.into(), module.pointer_width));
        pointer.address = self.advance(pointer.address, offset, stride);
        if self.builder.body.constant(offset) != Some(0) {
            pointer.path.leave_arrays();
        }
        let access =
            self.builder.access(self.new_access(&pointer, kind, width, if is_aligned { step } else { element }));
        let convert =
            |this: &mut Self, value, width| if is_half { this.builder.opaque(&[value], width) } else { value };
        if kind == AccessKind::Read {
            return self.define_each(inst, |this, index, width| {
                let value = this.builder.read(access, index as u32 * element, element as u8 * 8);
                convert(this, value, width)
            });
        }
        for (index, value) in self.values(inst.word(4)).into_iter().enumerate() {
            let value = convert(self, value, 16);
            self.builder.write(access, index as u32 * element, value);
        }
    }
}
