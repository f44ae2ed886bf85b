//! Spells the checks in PTX.

use std::fmt::{self, Arguments, Write};

use crate::patch::checks::{Arithmetic, Atomic, Comparison, Emitter, Flag, Id, Number};

pub const RECORD_FUNCTION: &str = "kscan_record";

/// The instructions that are added to one function. Registers and labels take their numbers from one count.
pub struct Code {
    text: String,
    names: u32,
    report_address: u64,
}

/// A 32-bit register.
pub struct Word(u32);

pub struct Label(u32);

impl Code {
    pub fn new(report_address: u64) -> Self {
        Self { text: String::new(), names: 0, report_address }
    }

    /// What was added since the last call.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    pub fn register_declarations(&self) -> String {
        let count = self.names + 1;
        format!("\n\t.reg .b64 %kscan_n<{count}>;\n\t.reg .b32 %kscan_w<{count}>;\n\t.reg .pred %kscan_f<{count}>;\n")
    }

    pub fn line(&mut self, instruction: Arguments) {
        _ = write!(self.text, "{instruction};\n\t");
    }

    pub fn new_number(&mut self, opcode: &str, sources: Arguments) -> Number {
        self.define(Number, opcode, sources)
    }

    pub fn new_word(&mut self, opcode: &str, sources: Arguments) -> Word {
        self.define(Word, opcode, sources)
    }

    pub fn new_flag(&mut self, opcode: &str, sources: Arguments) -> Flag {
        self.define(Flag, opcode, sources)
    }

    /// Runs `then` unless a guard such as `!%p1` holds.
    pub fn unless(&mut self, guard: Arguments, then: impl FnOnce(&mut Self)) {
        self.names += 1;
        let after = Label(self.names);
        self.line(format_args!("@{guard} bra {after}"));
        then(self);
        _ = write!(self.text, "{after}:\n\t");
    }

    fn define<R: fmt::Display>(&mut self, register: fn(u32) -> R, opcode: &str, sources: Arguments) -> R {
        self.names += 1;
        let register = register(self.names);
        self.line(format_args!("{opcode} {register}, {sources}"));
        register
    }

    fn narrow(&mut self, number: Number) -> Word {
        self.new_word("cvt.u32.u64", format_args!("{number}"))
    }
}

impl Emitter for Code {
    fn number(&mut self, value: u64) -> Number {
        self.new_number("mov.u64", format_args!("{value:#x}"))
    }

    fn apply(&mut self, operation: Arithmetic, a: Number, b: Number) -> Number {
        let opcode = match operation {
            Arithmetic::Add => "add.u64",
            Arithmetic::Subtract => "sub.u64",
            Arithmetic::Multiply => "mul.lo.u64",
            Arithmetic::And => "and.b64",
            Arithmetic::Or => "or.b64",
            Arithmetic::Xor => "xor.b64",
            Arithmetic::ShiftLeft => "shl.b64",
            Arithmetic::ShiftRight => "shr.u64",
        };
        if let Arithmetic::ShiftLeft | Arithmetic::ShiftRight = operation {
            let distance = self.narrow(b);
            return self.new_number(opcode, format_args!("{a}, {distance}"));
        }
        self.new_number(opcode, format_args!("{a}, {b}"))
    }

    fn compare(&mut self, comparison: Comparison, a: Number, b: Number) -> Flag {
        let opcode = match comparison {
            Comparison::Equal => "setp.eq.u64",
            Comparison::NotEqual => "setp.ne.u64",
            Comparison::Below => "setp.lt.u64",
        };
        self.new_flag(opcode, format_args!("{a}, {b}"))
    }

    fn both(&mut self, a: Flag, b: Flag) -> Flag {
        self.new_flag("and.pred", format_args!("{a}, {b}"))
    }

    fn either(&mut self, a: Flag, b: Flag) -> Flag {
        self.new_flag("or.pred", format_args!("{a}, {b}"))
    }

    fn not(&mut self, flag: Flag) -> Flag {
        self.new_flag("not.pred", format_args!("{flag}"))
    }

    fn select(&mut self, flag: Flag, yes: Number, no: Number) -> Number {
        self.new_number("selp.b64", format_args!("{yes}, {no}, {flag}"))
    }

    fn when(&mut self, flag: Flag, then: impl FnOnce(&mut Self)) {
        self.unless(format_args!("!{flag}"), then);
    }

    fn atomic(&mut self, operation: Atomic, word: Number, operand: Number) -> Number {
        let opcode = match operation {
            Atomic::Add => "atom.global.add.u32",
            Atomic::Or => "atom.global.or.b32",
            Atomic::Max => "atom.global.max.u32",
        };
        let report = self.report_address;
        let operand = self.narrow(operand);
        let address = self.new_number("mad.lo.u64", format_args!("{word}, 4, {report:#x}"));
        let old = self.new_word(opcode, format_args!("[{address}], {operand}"));
        self.new_number("cvt.u64.u32", format_args!("{old}"))
    }

    fn ids(&mut self, id: Id) -> [Number; 3] {
        let register = if id == Id::Local { "%tid" } else { "%ctaid" };
        ['x', 'y', 'z'].map(|axis| {
            let word = self.new_word("mov.u32", format_args!("{register}.{axis}"));
            self.new_number("cvt.u64.u32", format_args!("{word}"))
        })
    }

    fn call_record(&mut self, record: Number, detail: Number) {
        self.line(format_args!("call {RECORD_FUNCTION}, ({record}, {detail})"));
    }
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "%kscan_n{}", self.0)
    }
}

impl fmt::Display for Word {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "%kscan_w{}", self.0)
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "%kscan_f{}", self.0)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "$kscan_l{}", self.0)
    }
}
