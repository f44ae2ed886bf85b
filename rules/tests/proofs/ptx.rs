//! Prints a generated kernel as PTX. Each access is followed by a comment with its site.

use std::fmt::{self, Write};

use crate::program::{
    Access, Callee, FIRST_FREE, Linkage, Memory, Operand, Program, RECORD_ITEMS, REGISTERS, Statement, TILE_BYTES, Test,
};

const POINTERS: [&str; 3] = ["out", "data", "record"];

impl fmt::Display for Operand {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(register) => write!(out, "%r{register}"),
            Self::Constant(constant) => write!(out, "{constant}"),
        }
    }
}

#[derive(Default)]
struct Printer {
    /// The callees so far.
    functions: String,
    /// The name of the one that is being printed.
    callee: Option<String>,
}

pub fn print(program: &Program) -> String {
    let required = if program.requires_workgroup { format!(".reqntid {}", program.workgroup) } else { String::new() };
    let mut text = format!(
        ".entry k(.param .u64 out, .param .u64 data, .param .u64 record, .param .u32 n, .param .u32 m) {required} {{
{}mov.u32 %r0, %tid.x;\nmov.u32 %r1, %ctaid.x;\nmov.u32 %r2, %ntid.x;\nmad.lo.u32 %r3, %r1, %r2, %r0;
ld.param.u32 %r4, [n];\nld.param.u32 %r5, [m];\n",
        declarations()
    );
    text.extend(POINTERS.map(|name| format!("ld.param.u64 %{name}, [{name}];\n")));
    text.extend((FIRST_FREE..REGISTERS).map(|register| format!("mov.u32 %r{register}, 0;\n")));
    let mut printer = Printer::default();
    printer.block(&mut text, &program.body).expect("writing to a string");
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.shared .align 4 .b8 tile[{TILE_BYTES}];\n{}{text}ret;\n}}\n",
        printer.functions
    )
}

/// The site of the instruction at a byte offset, if it has one.
pub fn site_at(text: &str, position: usize) -> Option<usize> {
    text[position..].lines().next()?.split_once("// ")?.1.parse().ok()
}

fn declarations() -> String {
    format!(".reg .pred %p;\n.reg .b16 %h;\n.reg .b32 %r<{REGISTERS}>, %a;\n.reg .b64 %out, %data, %record, %at;\n")
}

/// Joins a text for the width and the name of each register that a call passes.
fn passed(separator: &str, text: impl Fn(u8, &str) -> String) -> String {
    let registers = (0..REGISTERS).map(|register| text(32, &format!("r{register}")));
    POINTERS.map(|name| text(64, name)).into_iter().chain(registers).collect::<Vec<_>>().join(separator)
}

fn call(target: &str) -> String {
    format!("call (%r{FIRST_FREE}), {target}, ({})", passed(", ", |_, name| format!("%{name}")))
}

fn sign(is_signed: bool) -> char {
    if is_signed { 's' } else { 'u' }
}

/// Computes an address, and returns its space and its operand.
fn address(text: &mut String, Access { memory, index, scale, is_signed, .. }: Access) -> (&'static str, String) {
    if memory == Memory::Tile {
        *text += &format!("mov.u32 %a, tile;\nmad.lo.s32 %a, %r{index}, {scale}, %a;\n");
        return ("shared", "[%a]".to_owned());
    }
    *text += &format!("mad.wide.{}32 %at, %r{index}, {scale}, %{};\n", sign(is_signed), POINTERS[memory as usize]);
    ("global", format!("[%at+{}]", if memory == Memory::Record { 4 * RECORD_ITEMS } else { 0 }))
}

impl Printer {
    fn block(&mut self, text: &mut String, statements: &[Statement]) -> fmt::Result {
        statements.iter().try_for_each(|statement| self.statement(text, statement))
    }

    fn statement(&mut self, text: &mut String, statement: &Statement) -> fmt::Result {
        let set = |Test(relation, a, b): &Test| format!("setp.{relation} %p, {a}, {b};");
        let label = text.len();
        match statement {
            Statement::Compute(to, operation, a, b) => writeln!(text, "{operation} %r{to}, {a}, {b};"),
            Statement::Narrow { to, from, bits, is_signed } => {
                writeln!(text, "cvt.u16.u32 %h, %r{from};\ncvt.{0}32.{0}{bits} %r{to}, %h;", sign(*is_signed))
            }
            Statement::Select(to, test, yes, no) => writeln!(text, "{}\nselp.b32 %r{to}, {yes}, {no}, %p;", set(test)),
            Statement::ReturnIf(test) if self.callee.is_some() => writeln!(text, "{}\n@%p bra DONE;", set(test)),
            Statement::ReturnIf(test) => writeln!(text, "{}\n@%p ret;", set(test)),
            Statement::If(test, yes, no) => {
                writeln!(text, "{}\n@!%p bra ELSE{label};", set(test))?;
                self.block(text, yes)?;
                writeln!(text, "bra END{label};\nELSE{label}:")?;
                self.block(text, no)?;
                writeln!(text, "END{label}:")
            }
            Statement::Loop { test, body, tests_first: true } => {
                writeln!(text, "TOP{label}:\n{}\n@!%p bra END{label};", set(test))?;
                self.block(text, body)?;
                writeln!(text, "bra TOP{label};\nEND{label}:")
            }
            Statement::Loop { test, body, tests_first: false } => {
                writeln!(text, "TOP{label}:")?;
                self.block(text, body)?;
                writeln!(text, "{}\n@%p bra TOP{label};", set(test))
            }
            Statement::Ask(..) => unreachable!("only SPIR-V kernels ask for more ids"),
            Statement::Store(access, value) => {
                let (space, at) = address(text, *access);
                writeln!(text, "st.{space}.u32 {at}, {value}; // {}", access.site)
            }
            Statement::Load { to, access, is_volatile } => {
                let (space, at) = address(text, *access);
                let load = if *is_volatile { "ld.volatile" } else { "ld" };
                writeln!(text, "{load}.{space}.u32 %r{to}, {at}; // {}", access.site)
            }
            Statement::Call(callee) => {
                let name = format!("f{label}");
                self.function(&name, callee)?;
                if callee.linkage != Linkage::Pointer {
                    return writeln!(text, "{};", call(&name));
                }
                let shape = passed(", ", |width, _| format!(".reg .b{width} _"));
                writeln!(text, "SHAPE{label}: .callprototype (.reg .b32 _) _ ({shape});")?;
                writeln!(text, "mov.u64 %at, {name};\n{}, SHAPE{label};", call("%at"))
            }
            Statement::Recur => writeln!(text, "{};", call(self.callee.as_ref().expect("only a callee recurs"))),
        }
    }

    fn function(&mut self, name: &str, callee: &Callee) -> fmt::Result {
        let parameters = passed(", ", |width, name| format!(".reg .b{width} %in_{name}"));
        let head = format!(".func (.reg .b32 %result) {name}({parameters})");
        if callee.linkage == Linkage::External {
            return writeln!(self.functions, ".extern {head};");
        }
        let copies = passed(" ", |width, name| format!("mov.b{width} %{name}, %in_{name};"));
        let mut text = format!("{head} {{\n{}{copies}\n", declarations());
        self.callee = Some(name.to_owned());
        self.block(&mut text, &callee.body)?;
        self.callee = None;
        writeln!(self.functions, "{text}DONE:\nmov.b32 %result, %r{FIRST_FREE};\nret;\n}}")
    }
}
