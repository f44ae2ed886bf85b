//! Random kernels, as a tree that can be printed as PTX and also be run directly.

use std::fmt::Write;

use fastrand::Rng;

pub const REGISTERS: usize = 10;
/// The registers before this hold the local id, the group id, the workgroup size, the global id and two arguments.
pub const FIRST_FREE: usize = 6;
pub const TILE_BYTES: i64 = 256;

const OPERATIONS: [&str; 24] = [
    "add.s32",
    "add.s32",
    "add.s32",
    "sub.s32",
    "sub.s32",
    "mul.lo.s32",
    "mul.lo.s32",
    "and.b32",
    "and.b32",
    "or.b32",
    "xor.b32",
    "shl.b32",
    "shr.u32",
    "shr.s32",
    "div.u32",
    "div.s32",
    "rem.u32",
    "rem.s32",
    "min.u32",
    "min.s32",
    "max.u32",
    "max.s32",
    "mul.hi.u32",
    "mul.hi.s32",
];
const RELATIONS: [&str; 12] = [
    "lt.u32", "lt.u32", "lt.s32", "lt.s32", "le.u32", "le.s32", "gt.u32", "gt.s32", "ge.u32", "ge.s32", "eq.s32",
    "ne.s32",
];
const CONSTANTS: [i32; 24] = [
    0,
    1,
    1,
    2,
    2,
    3,
    4,
    4,
    5,
    7,
    8,
    15,
    16,
    31,
    32,
    63,
    64,
    -1,
    -4,
    12,
    0x5555_5556,
    -0x5555_5555,
    i32::MAX,
    i32::MIN,
];

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Register(usize),
    Constant(i32),
}

#[derive(Clone, Copy, Debug)]
pub struct Test(pub &'static str, pub Operand, pub Operand);

#[derive(Clone, Debug)]
pub enum Statement {
    Compute(usize, &'static str, Operand, Operand),
    /// Cuts a register to 8 or 16 bits and extends it again.
    Narrow {
        to: usize,
        from: usize,
        bits: u32,
        is_signed: bool,
    },
    Select(usize, Test, Operand, Operand),
    If(Test, Vec<Statement>, Vec<Statement>),
    Loop {
        test: Test,
        body: Vec<Statement>,
        tests_first: bool,
    },
    ReturnIf(Test),
    /// A store of four bytes at `index * scale`.
    Store {
        site: usize,
        is_global: bool,
        index: usize,
        scale: i32,
        is_signed: bool,
    },
}

pub struct Generator {
    pub random: Rng,
    pub sites: usize,
}

impl Generator {
    pub fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.random.usize(..from.len())]
    }

    pub fn register(&mut self) -> Operand {
        Operand::Register(self.random.usize(..REGISTERS))
    }

    pub fn operand(&mut self) -> Operand {
        if self.random.u8(..5) < 3 { Operand::Constant(self.pick(&CONSTANTS)) } else { self.register() }
    }

    fn test_of(&mut self, register: usize) -> Test {
        let limit =
            if self.random.u8(..3) == 0 { Operand::Register(self.random.usize(4..FIRST_FREE)) } else { self.operand() };
        Test(self.pick(&RELATIONS), Operand::Register(register), limit)
    }

    /// `focus` is the register that was last computed or tested, which makes guards and indices meet often.
    pub fn block(&mut self, depth: u32, mut focus: usize) -> Vec<Statement> {
        let mut statements = Vec::new();
        for _ in 0..self.random.usize(2..6) {
            let to = self.random.usize(FIRST_FREE..REGISTERS);
            if self.random.u8(..4) == 0 {
                focus = self.random.usize(..REGISTERS);
            }
            if self.random.u8(..8) == 0 {
                statements.extend(self.idiom(focus));
                focus = FIRST_FREE;
            }
            let statement = match self.random.u8(..if depth == 0 { 14 } else { 20 }) {
                0..6 => Statement::Compute(
                    to,
                    self.pick(&OPERATIONS),
                    Operand::Register(std::mem::replace(&mut focus, to)),
                    self.operand(),
                ),
                6 => Statement::Compute(
                    to,
                    self.pick(&OPERATIONS),
                    self.operand(),
                    Operand::Register(std::mem::replace(&mut focus, to)),
                ),
                7 => Statement::Narrow {
                    to,
                    from: std::mem::replace(&mut focus, to),
                    bits: self.pick(&[8, 16]),
                    is_signed: self.random.bool(),
                },
                8 => Statement::Select(
                    to,
                    self.test_of(focus),
                    Operand::Register(std::mem::replace(&mut focus, to)),
                    self.operand(),
                ),
                9 => Statement::ReturnIf(self.test_of(focus)),
                10..14 => self.store(focus),
                14..17 => Statement::If(
                    self.test_of(focus),
                    self.block(depth - 1, focus),
                    if self.random.bool() { self.block(0, focus) } else { Vec::new() },
                ),
                _ => {
                    statements.push(Statement::Compute(to, "add.s32", self.operand(), Operand::Constant(0)));
                    self.counting_loop(depth - 1, to)
                }
            };
            statements.push(statement);
        }
        statements.push(self.store(focus));
        statements
    }

    pub fn store(&mut self, index: usize) -> Statement {
        self.sites += 1;
        Statement::Store {
            site: self.sites - 1,
            is_global: self.random.bool(),
            index,
            scale: self.pick(&[4, 4, 4, 8, 1, 2]),
            is_signed: self.random.bool(),
        }
    }

    fn counting_loop(&mut self, depth: u32, counter: usize) -> Statement {
        let constant = Operand::Constant;
        let steps = [
            ("add.s32", constant(1)),
            ("add.s32", constant(4)),
            ("add.s32", Operand::Register(2)),
            ("add.s32", constant(-1)),
            ("shr.u32", constant(1)),
            ("shl.b32", constant(1)),
            ("div.s32", constant(2)),
            ("xor.b32", constant(1)),
            ("add.s32", self.register()),
        ];
        let ((operation, step), mut body) = (self.pick(&steps), self.block(depth, counter));
        if self.random.u8(..4) > 0 {
            body.retain(|statement| !matches!(statement, Statement::Compute(to, ..) | Statement::Select(to, ..) | Statement::Narrow { to, .. } if *to == counter));
        }
        body.push(Statement::Compute(counter, operation, Operand::Register(counter), step));
        Statement::Loop { test: self.test_of(counter), body, tests_first: self.random.bool() }
    }
}

impl std::fmt::Display for Operand {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Register(register) => write!(out, "%r{register}"),
            Self::Constant(constant) => write!(out, "{constant}"),
        }
    }
}

/// The kernel as PTX. Each store is followed by a comment with its site.
pub fn to_ptx(statements: &[Statement], required_size: Option<u32>) -> String {
    let mut text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 out, .param .u32 n, .param .u32 m) {} {{
.shared .align 4 .b8 tile[{TILE_BYTES}];\n.reg .pred %p;\n.reg .b16 %h;\n.reg .b32 %r<{REGISTERS}>, %a;\n.reg .b64 %out, %at;
ld.param.u64 %out, [out];\nmov.u32 %r0, %tid.x;\nmov.u32 %r1, %ctaid.x;\nmov.u32 %r2, %ntid.x;\nmad.lo.u32 %r3, %r1, %r2, %r0;
ld.param.u32 %r4, [n];\nld.param.u32 %r5, [m];\n",
        required_size.map(|size| format!(".reqntid {size}")).unwrap_or_default()
    );
    (FIRST_FREE..REGISTERS).for_each(|register| text += &format!("mov.u32 %r{register}, 0;\n"));
    write_block(&mut text, statements).expect("writing to a string");
    text + "ret;\n}\n"
}

fn write_block(text: &mut String, statements: &[Statement]) -> std::fmt::Result {
    let set = |Test(relation, a, b): &Test| format!("setp.{relation} %p, {a}, {b};");
    let sign = |is_signed| if is_signed { 's' } else { 'u' };
    for statement in statements {
        let label = text.len();
        match statement {
            Statement::Compute(to, operation, a, b) => writeln!(text, "{operation} %r{to}, {a}, {b};")?,
            Statement::Narrow { to, from, bits, is_signed } => {
                writeln!(text, "cvt.u16.u32 %h, %r{from};\ncvt.{0}32.{0}{bits} %r{to}, %h;", sign(*is_signed))?
            }
            Statement::Select(to, test, yes, no) => writeln!(text, "{}\nselp.b32 %r{to}, {yes}, {no}, %p;", set(test))?,
            Statement::ReturnIf(test) => writeln!(text, "{}\n@%p ret;", set(test))?,
            Statement::If(test, yes, no) => {
                writeln!(text, "{}\n@!%p bra ELSE{label};", set(test))?;
                write_block(text, yes)?;
                writeln!(text, "bra END{label};\nELSE{label}:")?;
                write_block(text, no)?;
                writeln!(text, "END{label}:")?;
            }
            Statement::Loop { test, body, tests_first } => {
                writeln!(
                    text,
                    "TOP{label}:{}",
                    if *tests_first { format!("\n{}\n@!%p bra END{label};", set(test)) } else { String::new() }
                )?;
                write_block(text, body)?;
                writeln!(
                    text,
                    "{} bra TOP{label};\nEND{label}:",
                    if *tests_first { String::new() } else { format!("{}\n@%p", set(test)) }
                )?;
            }
            Statement::Store { site, is_global: true, index, scale, is_signed } => {
                writeln!(
                    text,
                    "mad.wide.{}32 %at, %r{index}, {scale}, %out;\nst.global.u32 [%at], 0; // {site}",
                    sign(*is_signed)
                )?;
            }
            Statement::Store { site, index, scale, .. } => writeln!(
                text,
                "mov.u32 %a, tile;\nmad.lo.s32 %a, %r{index}, {scale}, %a;\nst.shared.u32 [%a], 0; // {site}"
            )?,
        }
    }
    Ok(())
}
