//! Formulas as text.

use crate::algebra::{AtomId, AtomKind, Expr, Term};
use crate::ir::arithmetic::signed;
use crate::ir::{BinaryOp, Builtin, ObjectId, ObjectKind, Op, UnaryOp, Value};
use crate::model::{Edge, Leaf, Model};

/// Below this depth a formula is cut short.
const MAX_TEXT_DEPTH: u32 = 12;
/// From here on, a power of two is written as one.
const LEAST_POWER: u64 = 1 << 24;

impl Model<'_> {
    pub fn text(&self, expr: Expr) -> String {
        self.text_within(expr, MAX_TEXT_DEPTH)
    }

    fn text_within(&self, expr: Expr, depth: u32) -> String {
        let mut terms: Vec<(bool, bool, String)> = self
            .algebra
            .all_terms(expr)
            .map(|term| (term.coefficient < 0, term.monomial.atoms().count() == 0, self.term_text(term, depth)))
            .collect();
        // What is added comes before what is taken away, and a number after the names.
        terms.sort();
        let mut text = String::new();
        for (is_negative, _, term) in terms {
            text += match (is_negative, text.is_empty()) {
                (true, true) => "-",
                (true, false) => " - ",
                (false, true) => "",
                (false, false) => " + ",
            };
            text += &term;
        }
        if text.is_empty() { "0".to_owned() } else { text }
    }

    /// Without its sign.
    fn term_text(&self, term: Term, depth: u32) -> String {
        let mut factors: Vec<String> = term.monomial.atoms().map(|atom| self.atom_text(atom, depth)).collect();
        factors.sort();
        if term.coefficient.unsigned_abs() != 1 || factors.is_empty() {
            factors.insert(0, number_text(term.coefficient.unsigned_abs()));
        }
        factors.join(" * ")
    }

    fn atom_text(&self, atom: AtomId, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else { return "...".to_owned() };
        let plain = |expr| self.text_within(expr, depth);
        let operand = |expr: Expr| {
            if self.algebra.as_atom(expr).is_some() || expr.as_constant().is_some() {
                plain(expr)
            } else {
                format!("({})", plain(expr))
            }
        };
        match self.algebra[atom].kind {
            AtomKind::Leaf(Leaf::Given(value)) => self.value_text(value, depth),
            AtomKind::Leaf(Leaf::Size(object)) => format!("size({})", self.object_name(object)),
            AtomKind::Leaf(Leaf::Builtin(builtin)) => builtin_name(builtin),
            AtomKind::Leaf(Leaf::Counter(header)) => format!("iteration_{header}"),
            AtomKind::Leaf(Leaf::Opaque(value)) | AtomKind::AtMost(.., Leaf::Opaque(value)) => format!("data_{value}"),
            AtomKind::AtMost(..) => "data".to_owned(),
            AtomKind::Leaf(Leaf::Carried { phi, .. }) => format!("carried_{phi}"),
            AtomKind::Leaf(Leaf::Loaded { address, .. }) => format!("load({})", plain(address)),
            AtomKind::Quotient { of, by, .. } => format!("floor({} / {})", operand(of), operand(by)),
            AtomKind::Remainder { of, by, .. } | AtomKind::Truncated { of, by, is_remainder: true } => {
                format!("({} % {})", operand(of), operand(by))
            }
            AtomKind::Truncated { of, by, .. } => format!("trunc({} / {})", operand(of), operand(by)),
            AtomKind::Leaf(Leaf::PowerOfTwo { exponent, .. }) => format!("2^{}", self.value_text(exponent, depth)),
            AtomKind::Min(a, b) => format!("min({}, {})", plain(a), plain(b)),
            AtomKind::Max(a, b) => format!("max({}, {})", plain(a), plain(b)),
            AtomKind::Wrapped { of, width, is_signed } => {
                format!("{}{width}({})", if is_signed { 'i' } else { 'u' }, plain(of))
            }
            AtomKind::Leaf(Leaf::Choice(value))
                if let Some([(yes, Edge::When(test, _)), (no, _)]) = self.arms.get(&value).map(|arms| &arms[..]) =>
            {
                format!("({} ? {} : {})", self.test_text_within(*test, true, depth), plain(*yes), plain(*no))
            }
            AtomKind::Leaf(Leaf::Choice(value)) => format!("choice_{value}"),
        }
    }

    /// What the host calls an object.
    pub fn object_name(&self, object: ObjectId) -> &str {
        let object = &self.kernel.body.objects[object];
        if object.kind == ObjectKind::DynamicShared { "dynamic shared" } else { &object.name }
    }

    /// A launch-wide test, or its opposite.
    pub fn test_text(&self, test: Value, truth: bool) -> String {
        self.test_text_within(test, truth, MAX_TEXT_DEPTH)
    }

    fn test_text_within(&self, test: Value, truth: bool, depth: u32) -> String {
        use BinaryOp::*;
        let (test, truth) = self.kernel.body.without_negation(test, truth);
        let Op::Binary(op @ (Eq | Ne | ULt | ULe | SLt | SLe), a, b) = self.kernel.body.op(test) else {
            return format!("{}{}", if truth { "" } else { "not " }, self.value_text(test, depth));
        };
        // In the order of `a`, `b` and in the other: first for the test as it is, then for its opposite.
        let signs = match op {
            Eq => ["==", "==", "!=", "!="],
            Ne => ["!=", "!=", "==", "=="],
            ULt | SLt => ["<", ">", ">=", "<="],
            _ => ["<=", ">=", ">", "<"],
        };
        let is_swapped = self.kernel.body.constant(a).is_some();
        let [a, b] = if is_swapped { [b, a] } else { [a, b] }.map(|side| self.value_text(side, depth));
        format!("{a} {} {b}", signs[2 * usize::from(!truth) + usize::from(is_swapped)])
    }

    /// A launch-wide IR value.
    pub fn value_name(&self, value: Value) -> String {
        self.value_text(value, MAX_TEXT_DEPTH)
    }

    fn value_text(&self, value: Value, depth: u32) -> String {
        use BinaryOp::*;
        let of =
            |operand| depth.checked_sub(1).map_or_else(|| "...".to_owned(), |depth| self.value_text(operand, depth));
        match self.kernel.body.op(value) {
            Op::Const(bits) => signed(bits, self.kernel.body.width(value).max(32)).to_string(),
            Op::Input(object, offset) => self.kernel.input_name(object, offset),
            Op::Spec(spec) => self.kernel.interface.specs[spec].name.clone(),
            Op::Builtin(builtin) => builtin_name(builtin),
            Op::Base(object) => self.object_name(object).to_owned(),
            Op::SizeOf(object) => format!("size({})", self.object_name(object)),
            Op::Unary(UnaryOp::AsPointer | UnaryOp::ZeroExtend | UnaryOp::SignExtend, a) => self.value_text(a, depth),
            Op::Binary(Provided | Portable, a, _) => self.value_text(a, depth),
            Op::Unary(UnaryOp::Truncate, a) => format!("u{}({})", self.kernel.body.width(value), of(a)),
            Op::Unary(op, a) => format!("{op:?}({})", of(a)),
            Op::Binary(Eq | Ne | ULt | ULe | SLt | SLe, ..) if depth > 0 => {
                format!("({})", self.test_text_within(value, true, depth - 1))
            }
            Op::Binary(op, a, b) => {
                let sign = match op {
                    Add | FAdd => "+",
                    Sub | FSub => "-",
                    Mul | FMul => "*",
                    UDiv | SDiv | FDiv => "/",
                    URem | SRem => "%",
                    And => "&",
                    Or => "|",
                    Xor => "^",
                    Shl => "<<",
                    LShr | AShr => ">>",
                    FEq => "==",
                    FLt => "<",
                    FLe => "<=",
                    UMin | SMin | FMin => return format!("min({}, {})", of(a), of(b)),
                    UMax | SMax | FMax => return format!("max({}, {})", of(a), of(b)),
                    _ => return format!("{op:?}({}, {})", of(a), of(b)),
                };
                format!("({} {sign} {})", of(a), of(b))
            }
            Op::Select(test, yes, no) => format!("({} ? {} : {})", of(test), of(yes), of(no)),
            Op::FusedMultiplyAdd(a, b, c) => format!("fma({}, {}, {})", of(a), of(b), of(c)),
            _ => "data".to_owned(),
        }
    }
}

fn number_text(number: u64) -> String {
    match number {
        ..LEAST_POWER => number.to_string(),
        _ if number.is_power_of_two() => format!("2^{}", number.trailing_zeros()),
        _ => number.to_string(),
    }
}

fn builtin_name(builtin: Builtin) -> String {
    let (name, axis) = match builtin {
        Builtin::LocalId(axis) => ("local_id", axis),
        Builtin::GroupId(axis) => ("group_id", axis),
        Builtin::LocalSize(axis) | Builtin::ActualLocalSize(axis) => ("workgroup", axis),
        Builtin::GlobalSize(axis) => ("global", axis),
        Builtin::GlobalOffset(axis) => ("global_offset", axis),
        Builtin::GroupCount(axis) => ("groups", axis),
        Builtin::SubgroupSize | Builtin::ActualSubgroupSize => return "subgroup".to_owned(),
        Builtin::SubgroupCount => return "subgroups".to_owned(),
        Builtin::SubgroupId => return "subgroup_id".to_owned(),
        Builtin::LaneId => return "lane".to_owned(),
    };
    format!("{name}.{}", char::from(b'x' + axis))
}
