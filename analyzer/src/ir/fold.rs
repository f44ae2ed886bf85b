//! The pure operations of the builder, which simplify as they go.

use super::arithmetic::mask;
use super::builder::Builder;
use super::*;

impl Builder {
    fn scope(&self, value: Value) -> Scope {
        self.body.insts[value].scope
    }

    fn models_floats(&self, width: u8) -> bool {
        matches!(width, 32 | 64) && !self.altered_floats.contains(&width)
    }

    /// Extends or truncates `value` to `width` bits.
    #[inline]
    pub fn resize(&mut self, value: Value, width: u8, is_signed: bool) -> Value {
        match self.body.width(value) {
            from if from == width => value,
            from if from > width => self.extract(value, 0, width),
            _ if is_signed => self.unary(UnaryOp::SignExtend, value, width),
            _ => self.unary(UnaryOp::ZeroExtend, value, width),
        }
    }

    /// The `width` bits of `value` from bit `first` on.
    pub fn extract(&mut self, mut value: Value, mut first: u8, width: u8) -> Value {
        loop {
            let whole = self.body.width(value);
            if first == 0 && width >= whole {
                return self.resize(value, width, false);
            }
            let end = u64::from(first) + u64::from(width);
            let holds = |part: Value| end <= self.body.width(part).into();
            (value, first) = match self.body.op(value) {
                Op::Const(bits) => return self.constant(bits.unbounded_shr(first.into()), width),
                Op::Input(object, offset) if holds(value) && self.is_packed_input(object, first, width) => {
                    return self.leaf(Op::Input(object, offset.saturating_add(u32::from(first / 8))), width);
                }
                Op::Unary(UnaryOp::ZeroExtend | UnaryOp::SignExtend | UnaryOp::Truncate, inner)
                | Op::Binary(BinaryOp::Concat, inner, _)
                    if holds(inner) && holds(value) =>
                {
                    (inner, first)
                }
                Op::Unary(extension @ (UnaryOp::ZeroExtend | UnaryOp::SignExtend), inner) if first == 0 => {
                    return self.unary(extension, inner, width);
                }
                // Several small fields are masked at once, and then taken apart.
                Op::Binary(BinaryOp::And, inner, bits)
                    if let Some(bits) = self.body.constant(bits)
                        && width == 8
                        && holds(value) =>
                {
                    let shifted = self.binary_with(BinaryOp::LShr, inner, first.into());
                    let field = self.push(Op::Unary(UnaryOp::Truncate, shifted), width, self.scope(shifted));
                    return self.binary_with(BinaryOp::And, field, bits >> first);
                }
                Op::Binary(BinaryOp::Concat, low, high) if first >= self.body.width(low) => {
                    (high, first - self.body.width(low))
                }
                Op::Binary(BinaryOp::LShr, inner, by)
                    if matches!(
                        self.body.op(inner),
                        Op::Input(..) | Op::Binary(BinaryOp::Concat | BinaryOp::And, ..)
                    ) =>
                {
                    match self.body.constant(by) {
                        Some(by @ ..64) if by + end <= whole.into() => (inner, first + by as u8),
                        _ => break,
                    }
                }
                _ => break,
            };
        }
        let shifted = self.binary_with(BinaryOp::LShr, value, first.into());
        self.push(Op::Unary(UnaryOp::Truncate, shifted), width, self.scope(shifted))
    }

    /// Compilers load neighbouring members of a struct as one integer, and take it apart afterwards.
    fn is_packed_input(&self, object: ObjectId, first: u8, width: u8) -> bool {
        first.is_multiple_of(8) && width.is_multiple_of(8) && self.body.objects[object].element.is_none()
    }

    pub fn unary(&mut self, op: UnaryOp, value: Value, width: u8) -> Value {
        use UnaryOp::*;
        let from = self.body.width(value);
        if op.takes_float() && !self.models_floats(from) || op.gives_float() && !self.models_floats(width) {
            return self.opaque(&[value], width);
        }
        match (op, self.body.op(value)) {
            (Truncate, _) => self.extract(value, 0, width),
            (_, Op::Const(bits)) => match op.apply(bits, from, width) {
                Some(bits) => self.constant(bits, width),
                None => self.opaque(&[value], width),
            },
            (ZeroExtend | SignExtend, Op::Unary(ZeroExtend, inner)) => self.unary(ZeroExtend, inner, width),
            (SignExtend, Op::Unary(SignExtend, inner)) => self.unary(SignExtend, inner, width),
            (AsPointer, Op::Unary(AsPointer, _)) => value,
            (FlushToZero, Op::Unary(FlushToZero, _)) => value,
            (AsPointer, _) if self.body.constant_address(value).is_some() => value,
            _ => self.push(Op::Unary(op, value), width, self.scope(value)),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        use BinaryOp::*;
        let first = &self.body.insts[a];
        let second = &self.body.insts[b];
        let width = first.width;
        let scope = first.scope.max(second.scope);
        let result_width = match op {
            Concat => (width + second.width).min(64),
            Shl | LShr | AShr | Provided | Portable => width,
            _ if second.width != width => {
                let b = self.resize(b, width, false);
                return self.binary(op, a, b);
            }
            _ if op.is_comparison() => 1,
            _ => width,
        };
        if op.is_float() && !self.models_floats(width) {
            return self.opaque(&[a, b], result_width);
        }
        let (a, b, constant) = match (first.op, second.op) {
            (_, Op::Const(bits)) => (a, b, Some(bits)),
            (Op::Const(bits), _) if op.commutes() => (b, a, Some(bits)),
            // A member that was copied piece by piece.
            (Op::Input(object, low), Op::Input(same, high))
                if op == Concat
                    && object == same
                    && width.is_multiple_of(8)
                    && high.checked_sub(low) == Some(u32::from(width / 8)) =>
            {
                return self.leaf(Op::Input(object, low), result_width);
            }
            _ => (a, b, None),
        };
        constant
            .and_then(|bits| self.with_constant(op, a, bits, result_width))
            .or_else(|| self.spelt_out_division(op, a, b))
            .unwrap_or_else(|| self.push(Op::Binary(op, a, b), result_width, scope))
    }

    /// A simpler form of `a op bits`, if there is one.
    fn with_constant(&mut self, op: BinaryOp, a: Value, bits: u64, result_width: u8) -> Option<Value> {
        use BinaryOp::*;
        let width = self.body.width(a);
        Some(match (op, self.body.op(a), bits) {
            (Provided, _, 0) => self.unknown_constant(width),
            (Portable, _, 0) => return None,
            (Provided | Portable, ..) => a,
            (_, Op::Const(first), _) => self.constant(op.apply(first, bits, width)?, result_width),
            (Add | Sub | Or | Xor | Shl | LShr | AShr, _, 0) | (Mul | UDiv | SDiv, _, 1) => a,
            (Mul | And, _, 0) => self.constant(0, width),
            (And, ..) if bits == mask(width) => a,
            (Or, ..) if bits == mask(width) => self.constant(bits, width),
            (And, Op::Unary(UnaryOp::ZeroExtend, inner), _) if !bits & mask(self.body.width(inner)) == 0 => a,
            (Sub, ..) => self.binary_with(Add, a, bits.wrapping_neg()),
            (Add | Xor, Op::Binary(inner_op, inner, first), _) if inner_op == op => {
                let both = op.apply(self.body.constant(first)?, bits, width)?;
                self.binary_with(op, inner, both)
            }
            // Code generators reach the members of an aligned stack slot by setting low bits.
            (Or, ..) => {
                let (object, offset) = self.body.constant_address(a)?;
                let is_disjoint = bits < self.body.objects[object].alignment?.into() && offset as u64 & bits == 0;
                return is_disjoint.then(|| self.binary_with(Add, a, bits));
            }
            // Whether a shift by this count is defined.
            (ULt, Op::Unary(UnaryOp::TrailingZeros, inner), _) if bits == self.body.width(inner).into() => {
                let zero = self.constant_like(0, inner);
                self.binary(ULt, zero, inner)
            }
            // A truth value that went through an integer, as unoptimised code keeps it.
            (Eq | Ne, Op::Unary(UnaryOp::ZeroExtend, inner), 0 | 1) if self.body.width(inner) == 1 => {
                if (op == Eq) == (bits == 1) { inner } else { self.not(inner) }
            }
            (Eq | Ne, Op::Select(condition, yes, no), _) => {
                let yes = self.body.constant(yes)?;
                let no = self.body.constant(no)?;
                let [yes, no] = [yes, no].map(|arm| self.constant(u64::from((arm == bits) == (op == Eq)), 1));
                self.select(condition, yes, no)
            }
            (Eq | Ne, _, 0) if self.body.constant_address(a).is_some() && width == 64 => {
                self.constant(u64::from(op == Ne), 1)
            }
            _ => return None,
        })
    }

    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Value {
        let width = self.body.width(yes);
        let condition = self.resize(condition, 1, false);
        let no = self.resize(no, width, false);
        match (self.body.constant(condition), self.body.constant(yes), self.body.constant(no)) {
            (Some(0), ..) => no,
            (Some(_), ..) => yes,
            _ if yes == no => yes,
            (_, Some(1), Some(0)) => self.resize(condition, width, false),
            (_, _, Some(0)) if width == 1 => self.binary(BinaryOp::And, condition, yes),
            (_, Some(1), _) if width == 1 => self.binary(BinaryOp::Or, condition, no),
            (_, Some(0), _) | (_, _, Some(1)) if width == 1 => {
                let opposite = self.not(condition);
                self.select(opposite, no, yes)
            }
            _ => {
                let scope = self.scope(condition).max(self.scope(yes)).max(self.scope(no));
                self.push(Op::Select(condition, yes, no), width, scope)
            }
        }
    }

    pub fn fused_multiply_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        let width = self.body.width(a);
        if !self.models_floats(width) {
            return self.opaque(&[a, b, c], width);
        }
        self.push(Op::FusedMultiplyAdd(a, b, c), width, self.scope(a).max(self.scope(b)).max(self.scope(c)))
    }

    /// Joins `parts`, the lowest first, and cuts the bits again into pieces of `widths`.
    pub fn regroup(&mut self, parts: &[Value], widths: impl Iterator<Item = u8>) -> SmallVec<[Value; 4]> {
        let mut parts = parts.iter().copied().peekable();
        let mut used = 0;
        let mut pieces = SmallVec::new();
        for width in widths {
            let mut piece = None;
            let mut filled = 0;
            while filled < width {
                let part = parts.peek().copied().unwrap_or_else(|| self.leaf(Op::Undefined, 64));
                let available = self.body.width(part).max(1) - used;
                let taken = available.min(width - filled);
                let bits = self.extract(part, used, taken);
                piece = Some(piece.map_or(bits, |low| self.binary(BinaryOp::Concat, low, bits)));
                (filled, used) = (filled + taken, used + taken);
                if taken == available {
                    parts.next();
                    used = 0;
                }
            }
            pieces.extend(piece);
        }
        pieces
    }
}
