//! A list of operations, and their operands.
//!
//! A line is `WIDTHS | RESULT = OPERANDS | CODE`. The code makes `%d` from `%a`, `%b` and `%c`. It stands for one operation
//! for each of the widths, which replaces `#`, and for each word of each `<one of these>`, where `_` is no word.

use kscan_analyzer::ir::arithmetic::mask;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Results;

/// Each invocation has this many 64-bit slots for an operation: three operands, then the result.
pub const SLOTS: usize = 4;
/// How far, in units of the last place, an inexact result may be from the exact one.
const TOLERANCE: u64 = 4;

const COUNTS: [u64; 16] = [0, 1, 7, 8, 15, 16, 24, 31, 32, 33, 63, 64, 65, 255, 256, 260];
const MAGNITUDES: [f64; 16] = [
    0.0,
    0.5,
    1.0,
    1.5,
    2.5,
    127.5,
    128.0,
    255.5,
    256.0,
    65535.5,
    2147483520.0,
    2147483648.0,
    4294967296.0,
    9223372036854775808.0,
    18446744073709551616.0,
    1e-20,
];

pub struct Table {
    pub operations: Vec<Operation>,
    pub lanes: usize,
}

pub struct Operation {
    pub code: String,
    pub result: Type,
    pub parameters: Vec<Type>,
}

/// A letter and a width, such as `i32`.
#[derive(Clone, Copy)]
pub struct Type {
    kind: Kind,
    pub width: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// `i`
    Integer,
    /// `n`: of bits or lanes, so mostly small.
    Count,
    /// `q`: an integer that no processor traps on dividing by.
    Divisor,
    /// `f`
    Float,
    /// `r`: a float with no infinities, NaNs or subnormals, and no sign on its zero. Vulkan need not keep those.
    Real,
    /// `x`: a real result that need not be rounded exactly.
    Inexact,
}

impl Table {
    pub fn parse(text: &str, lanes: usize) -> Self {
        let mut operations = Vec::new();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("//")) {
            let (widths, rest) = line.split_once('|').unwrap();
            for width in widths.split_whitespace() {
                operations.extend(expanded(&rest.replace('#', width)).iter().map(|text| Operation::parse(text)));
            }
        }
        Self { operations, lanes }
    }

    /// The slots of each operation, invocation by invocation.
    pub fn buffer(&self) -> Vec<u8> {
        let slots = |operation: &Operation, lane| {
            let mut slots = operation.operands(lane);
            slots.resize(SLOTS, 0);
            slots
        };
        let all = self.operations.iter().flat_map(|each| (0..self.lanes).flat_map(move |lane| slots(each, lane)));
        all.flat_map(u64::to_le_bytes).collect()
    }

    pub fn results(&self, buffer: &[u8]) -> Results<u64> {
        let results: Vec<_> =
            buffer.chunks(8 * SLOTS).map(|slots| u64::from_le_bytes(*slots.last_chunk().unwrap())).collect();
        results.chunks(self.lanes).map(<[_]>::to_vec).collect()
    }
}

fn expanded(text: &str) -> Vec<String> {
    let Some((before, rest)) = text.split_once('<') else { return vec![text.to_owned()] };
    let (choices, after) = rest.split_once('>').unwrap();
    let with = |choice| expanded(&format!("{before}{}{after}", if choice == "_" { "" } else { choice }));
    choices.split(' ').flat_map(with).collect()
}

impl Operation {
    fn parse(text: &str) -> Self {
        let (signature, code) = text.split_once('|').unwrap();
        let mut types = signature.split_whitespace().filter(|&word| word != "=").map(Type::parse);
        Self { code: code.trim().to_owned(), result: types.next().unwrap(), parameters: types.collect() }
    }

    /// They follow from the code and the invocation alone, so a record outlives changes to the list.
    pub fn operands(&self, lane: usize) -> Vec<u64> {
        let random = |index| xxh3_64_with_seed(self.code.as_bytes(), (SLOTS * lane + index) as u64);
        self.parameters.iter().enumerate().map(|(index, parameter)| parameter.operand(random(index))).collect()
    }
}

impl Type {
    fn parse(word: &str) -> Self {
        let kind = match &word[..1] {
            "i" => Kind::Integer,
            "n" => Kind::Count,
            "q" => Kind::Divisor,
            "f" => Kind::Float,
            "r" => Kind::Real,
            "x" => Kind::Inexact,
            _ => panic!("`{word}` is no type"),
        };
        Self { kind, width: word[1..].parse().unwrap() }
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::Real | Kind::Inexact)
    }

    fn operand(self, random: u64) -> u64 {
        let bits = match self.kind {
            Kind::Integer => self.integer(random),
            Kind::Count if random.is_multiple_of(2) => COUNTS[(random >> 8) as usize % COUNTS.len()],
            Kind::Count => (random >> 8) % 32,
            Kind::Divisor => match self.integer(random) & mask(self.width) {
                bits if bits == 0 || bits == mask(self.width) => 3,
                bits => bits,
            },
            Kind::Float | Kind::Real | Kind::Inexact => self.float(random),
        };
        bits & mask(self.width)
    }

    /// Mostly beside a power of two, with either sign.
    fn integer(self, random: u64) -> u64 {
        let [choice, sign, step, place, ..] = random.to_le_bytes();
        let beside = |power: u8| (1_u64 << power).wrapping_add(u64::from(step % 3)).wrapping_sub(1);
        let magnitude = match choice % 8 {
            0 => u64::from(step % 3),
            1 => beside(self.width - 1),
            2 | 3 => beside(place % self.width),
            // Just past the middle between two floats, where rounding twice goes wrong.
            4 => (1 << (self.width - 2)) + (1_u64 << (self.width - 2) >> f32::MANTISSA_DIGITS) + 1,
            5 => random >> 56,
            _ => random.rotate_right(8),
        };
        if sign % 3 == 0 { magnitude.wrapping_neg() } else { magnitude }
    }

    fn float(self, random: u64) -> u64 {
        let [choice, sign, index, ..] = random.to_le_bytes();
        let least = if self.width == 32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        let special = [f64::NAN, f64::INFINITY, least, least / 2.0, least * 1.5];
        let magnitude = match choice % 4 {
            0 if self.kind == Kind::Float => special[usize::from(index) % special.len()],
            0 | 1 => MAGNITUDES[usize::from(index) % MAGNITUDES.len()],
            _ => (random >> 24) as f64 / 2_f64.powi(28 + i32::from(index % 14)),
        };
        let is_negative = sign % 3 == 0 && (magnitude != 0.0 || self.kind == Kind::Float);
        let number = if is_negative { -magnitude } else { magnitude };
        if self.width == 32 { (number as f32).to_bits().into() } else { number.to_bits() }
    }

    fn number(self, bits: u64) -> f64 {
        if self.width == 32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }

    /// Whether a device that gives `seen` bears out `own`.
    pub fn is_same(self, own: u64, seen: u64) -> bool {
        let [x, y] = [own, seen].map(|bits| self.number(bits));
        let is_real = x.is_finite() && (self.width == 64 || (x as f32).is_normal()) && x.is_normal() || x == 0.0;
        match self.kind {
            Kind::Float if x.is_nan() => y.is_nan(),
            Kind::Real | Kind::Inexact if !is_real || x == y => true,
            Kind::Inexact => own.abs_diff(seen) <= TOLERANCE,
            _ => own == seen,
        }
    }
}
