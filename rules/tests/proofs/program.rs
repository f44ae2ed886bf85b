//! Random kernels, as a tree that can be printed as PTX or SPIR-V and also be run directly.

use fastrand::Rng;

pub const REGISTERS: usize = 10;
/// The registers before this hold the local id, the group id, the workgroup size, the global id and two arguments.
pub const FIRST_FREE: usize = 6;
pub const TILE_BYTES: i64 = 256;
/// A record is a struct of three arrays of this many words. Only the middle one is indexed.
pub const RECORD_ITEMS: u32 = 8;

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
    Ask(usize, Query),
    Store(Access, Operand),
    Load {
        to: usize,
        access: Access,
        is_volatile: bool,
    },
    /// The callee starts with copies of all registers, and returns the first free one into the caller's.
    Call(Callee),
    /// A callee calls itself.
    Recur,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Cuda,
    Vulkan,
    OpenCl,
}

/// An id or a size that no register starts with.
#[derive(Clone, Copy, Debug)]
pub enum Query {
    Lane,
    SubgroupId,
    SubgroupSize,
    SubgroupCount,
    GroupCount,
    FullSubgroupSize,
    FullWorkgroupSize,
    GlobalSize,
    GlobalOffset,
}

/// The first three are buffers. A launch may pass one buffer as both `Out` and `Data`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    Out,
    Data,
    Record,
    Tile,
}

/// Four bytes at `index * scale`, from the start of the memory or of the record's middle array.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub site: usize,
    pub memory: Memory,
    pub index: usize,
    pub scale: i32,
    pub is_signed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Direct,
    Pointer,
    /// The module only declares it.
    External,
    Recursive,
}

#[derive(Clone, Debug)]
pub struct Callee {
    pub linkage: Linkage,
    pub body: Vec<Statement>,
}

pub struct Program {
    pub platform: Platform,
    pub body: Vec<Statement>,
    pub sites: usize,
    pub workgroup: u32,
    pub requires_workgroup: bool,
    pub subgroup: u32,
    pub requires_subgroup: bool,
}

pub struct Generator {
    pub random: Rng,
    pub platform: Platform,
    sites: usize,
    /// That of the callee that is being made.
    linkage: Option<Linkage>,
}

impl Program {
    pub fn of_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let platform = [Platform::Cuda, Platform::Cuda, Platform::Vulkan, Platform::OpenCl][random.usize(..4)];
        let mut generator = Generator { random, platform, sites: 0, linkage: None };
        let body = generator.block(seed as u32 % 3, seed as usize % 4);
        let workgroup = generator.pick(&[1, 4, 8, 16, 24]);
        // A shader always states its size.
        let requires_workgroup = platform == Platform::Vulkan || generator.random.bool();
        let subgroup = generator.pick(&[4, 8, 16]);
        let requires_subgroup = platform == Platform::OpenCl && generator.random.bool();
        Self { platform, body, sites: generator.sites, workgroup, requires_workgroup, subgroup, requires_subgroup }
    }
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

    fn operation(&mut self) -> &'static str {
        match self.pick(&OPERATIONS) {
            "rem.s32" if self.platform != Platform::Cuda && self.random.bool() => "mod.s32",
            operation => operation,
        }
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
            if self.random.u8(..10) == 0 {
                statements.extend(self.hazard(focus));
                focus = FIRST_FREE;
            }
            let statement = match self.random.u8(..if depth == 0 { 14 } else { 20 }) {
                0..6 => Statement::Compute(
                    to,
                    self.operation(),
                    Operand::Register(std::mem::replace(&mut focus, to)),
                    self.operand(),
                ),
                6 => Statement::Compute(
                    to,
                    self.operation(),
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

    pub fn access(&mut self, memory: Memory, index: usize) -> Access {
        self.sites += 1;
        // These index an array of words, and SPIR-V's indices are signed.
        let is_typed = self.platform == Platform::Vulkan || matches!(memory, Memory::Data | Memory::Record);
        Access {
            site: self.sites - 1,
            memory,
            index,
            scale: if is_typed { 4 } else { self.pick(&[4, 4, 4, 8, 1, 2]) },
            is_signed: is_typed || self.random.bool(),
        }
    }

    pub fn store(&mut self, index: usize) -> Statement {
        let memory = match self.pick(&[Memory::Out, Memory::Out, Memory::Tile, Memory::Tile, Memory::Record]) {
            // Another module has no name for the tile.
            Memory::Tile if self.linkage == Some(Linkage::External) => Memory::Out,
            memory => memory,
        };
        Statement::Store(self.access(memory, index), Operand::Constant(0))
    }

    /// A call to a new function. Inside a callee, its statements stand in for it.
    pub fn call(&mut self, make_body: impl FnOnce(&mut Self) -> Vec<Statement>) -> Vec<Statement> {
        if self.linkage.is_some() {
            return make_body(self);
        }
        let linkage = match self.platform {
            Platform::Vulkan => Linkage::Direct,
            _ => self.pick(&[Linkage::Direct, Linkage::Pointer, Linkage::External, Linkage::Recursive]),
        };
        self.linkage = Some(linkage);
        let mut body = make_body(self);
        self.linkage = None;
        if linkage == Linkage::Recursive {
            // No launch has this group id, so it marks the inner call.
            let group = 1;
            let mark = Operand::Constant(-1);
            let again = vec![
                Statement::Compute(group, "add.s32", mark, Operand::Constant(0)),
                Statement::Compute(FIRST_FREE, "add.s32", Operand::Register(FIRST_FREE), self.operand()),
                Statement::Recur,
            ];
            body.push(Statement::If(Test("ne.s32", Operand::Register(group), mark), again, Vec::new()));
        }
        vec![Statement::Call(Callee { linkage, body })]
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
        let (operation, step) = self.pick(&steps);
        let mut body = self.block(depth, counter);
        if self.random.u8(..4) > 0 {
            body.retain(|statement| !matches!(statement, Statement::Compute(to, ..) | Statement::Select(to, ..) | Statement::Narrow { to, .. } if *to == counter));
        }
        body.push(Statement::Compute(counter, operation, Operand::Register(counter), step));
        Statement::Loop { test: self.test_of(counter), body, tests_first: self.random.bool() }
    }
}
