//! Runs a generated kernel one invocation at a time. It shares no code with the analyzer.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;

use crate::program::{
    Access, FIRST_FREE, Linkage, Memory, Operand, Platform, Program, Query, RECORD_ITEMS, REGISTERS, Statement, Test,
};

const FUEL: u32 = 400;
/// What buffers hold: mostly numbers that pass a guard.
const WORDS: [u32; 12] = [0, 0, 1, 1, 2, 3, 5, 7, 63, 64, 1000, u32::MAX];
/// What an operation gives where it is undefined.
const HOSTILE: [u32; 6] = [64, 1000, 0x1234_5677, 0x7fff_ffff, 0x8000_0000, u32::MAX];

/// What all invocations together did at one access.
#[derive(Clone, Copy, Debug, Default)]
pub struct Touched {
    /// The lowest and the highest offset.
    pub span: Option<(i64, i64)>,
    pub is_shared: bool,
    pub is_store: bool,
    pub is_misaligned: bool,
    pub leaves_array: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub groups: u32,
    /// How many invocations the last workgroup lacks.
    pub shortfall: u32,
    pub global_offset: u32,
    pub arguments: [u32; 2],
    /// Whether `Out` and `Data` are one buffer.
    pub is_aliased: bool,
    /// Whether a Vulkan device defines the remainder of a negative number.
    pub has_signed_remainders: bool,
    /// Decides what buffers hold, what the host writes, and what is undefined.
    pub seed: u64,
}

pub struct Run {
    /// By site.
    pub direct: Vec<Touched>,
    /// The same, inside calls through a pointer, to another module or from a function to itself.
    pub indirect: Vec<Touched>,
    /// Whether a store went to what is loaded, so that the order of the invocations may have mattered.
    pub may_race: bool,
}

enum Stop {
    Returned,
    /// Its behaviour is undefined, or it went on for too long.
    Undefined,
}

struct Machine<'a> {
    program: &'a Program,
    launch: Launch,
    run: Run,
    /// What was stored over the words of `Data`.
    data: HashMap<i64, u32>,
    host: Rng,
    group: u32,
    local: u32,
    registers: [u32; REGISTERS],
    fuel: u32,
    callee: &'a [Statement],
    is_indirect: bool,
}

/// Runs some workgroups of a launch. `None` where the kernel has no defined result.
pub fn run(program: &Program, launch: Launch, groups: Range<u32>) -> Option<Run> {
    let untouched = vec![Touched::default(); program.sites];
    let mut machine = Machine {
        program,
        launch,
        run: Run { direct: untouched.clone(), indirect: untouched, may_race: false },
        data: HashMap::new(),
        host: Rng::with_seed(launch.seed),
        group: 0,
        local: 0,
        registers: [0; REGISTERS],
        fuel: 0,
        callee: &[],
        is_indirect: false,
    };
    for group in groups {
        machine.group = group;
        let size = machine.workgroup_size();
        for local in 0..size {
            let [n, m] = launch.arguments;
            let global = launch.global_offset + group * program.workgroup + local;
            machine.registers = [local, group, size, global, n, m, 0, 0, 0, 0];
            machine.local = local;
            machine.fuel = FUEL;
            if let Err(Stop::Undefined) = machine.block(&program.body) {
                return None;
            }
        }
    }
    Some(machine.run)
}

impl<'a> Machine<'a> {
    fn value(&self, operand: Operand) -> u32 {
        match operand {
            Operand::Register(register) => self.registers[register],
            Operand::Constant(constant) => constant as u32,
        }
    }

    fn holds(&self, Test(relation, a, b): Test) -> bool {
        let a = self.value(a);
        let b = self.value(b);
        let order = if relation.ends_with("s32") { (a as i32).cmp(&(b as i32)) } else { a.cmp(&b) };
        match &relation[..2] {
            "lt" => order.is_lt(),
            "le" => order.is_le(),
            "gt" => order.is_gt(),
            "ge" => order.is_ge(),
            "eq" => order.is_eq(),
            _ => order.is_ne(),
        }
    }

    fn block(&mut self, statements: &'a [Statement]) -> Result<(), Stop> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<(), Stop> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Stop::Undefined)?;
        match *statement {
            Statement::Compute(to, operation, a, b) => {
                self.registers[to] = self.result(operation, self.value(a), self.value(b)).ok_or(Stop::Undefined)?
            }
            Statement::Narrow { to, from, bits, is_signed } => {
                let raised = self.registers[from] << (32 - bits);
                self.registers[to] =
                    if is_signed { (raised as i32 >> (32 - bits)) as u32 } else { raised >> (32 - bits) };
            }
            Statement::Select(to, test, yes, no) => {
                self.registers[to] = self.value(if self.holds(test) { yes } else { no })
            }
            Statement::If(test, ref yes, ref no) => self.block(if self.holds(test) { yes } else { no })?,
            Statement::Loop { test, ref body, tests_first } => {
                let mut goes_on = !tests_first || self.holds(test);
                while goes_on {
                    self.block(body)?;
                    goes_on = self.holds(test);
                }
            }
            Statement::ReturnIf(test) if self.holds(test) => return Err(Stop::Returned),
            Statement::ReturnIf(_) => {}
            Statement::Ask(to, query) => self.registers[to] = self.answer(query),
            Statement::Store(access, value) => {
                let offset = self.touch(access, true);
                if access.memory == Memory::Data || access.memory == Memory::Out && self.launch.is_aliased {
                    self.data.insert(offset, self.value(value));
                    self.run.may_race = true;
                }
            }
            Statement::Load { to, access, is_volatile } => {
                let offset = self.touch(access, false);
                self.registers[to] = match self.data.get(&offset) {
                    _ if is_volatile => WORDS[self.host.usize(..WORDS.len())],
                    Some(&stored) => stored,
                    None => self.seeded(&WORDS, offset as u64),
                };
            }
            Statement::Call(ref callee) => {
                self.callee = &callee.body;
                self.call(matches!(callee.linkage, Linkage::Pointer | Linkage::External))?
            }
            Statement::Recur => self.call(true)?,
        }
        Ok(())
    }

    fn call(&mut self, is_indirect: bool) -> Result<(), Stop> {
        let mut registers = self.registers;
        let was_indirect = std::mem::replace(&mut self.is_indirect, is_indirect);
        if let Err(Stop::Undefined) = self.block(self.callee) {
            return Err(Stop::Undefined);
        }
        registers[FIRST_FREE] = self.registers[FIRST_FREE];
        self.registers = registers;
        self.is_indirect = was_indirect;
        Ok(())
    }

    /// Records an access, and returns its offset.
    fn touch(&mut self, Access { site, memory, index, scale, is_signed }: Access, is_store: bool) -> i64 {
        let index = self.registers[index];
        let wide = if is_signed { i64::from(index as i32) } else { index.into() };
        let offset = match memory {
            Memory::Tile if self.program.platform == Platform::Cuda => (index as i32).wrapping_mul(scale).into(),
            Memory::Record => (i64::from(RECORD_ITEMS) + wide) * i64::from(scale),
            _ => wide * i64::from(scale),
        };
        let touched = if self.is_indirect { &mut self.run.indirect[site] } else { &mut self.run.direct[site] };
        touched.span = Some(touched.span.map_or((offset, offset), |(low, high)| (low.min(offset), high.max(offset))));
        touched.is_shared = memory == Memory::Tile;
        touched.is_store = is_store;
        touched.is_misaligned |= offset % 4 != 0;
        touched.leaves_array |= memory == Memory::Record && index >= RECORD_ITEMS;
        offset
    }

    fn workgroup_size(&self) -> u32 {
        let is_last = self.group + 1 == self.launch.groups;
        self.program.workgroup - if is_last { self.launch.shortfall } else { 0 }
    }

    fn answer(&self, query: Query) -> u32 {
        let Launch { groups, shortfall, global_offset, .. } = self.launch;
        let subgroup = self.program.subgroup;
        match query {
            Query::Lane => self.local % subgroup,
            Query::SubgroupId => self.local / subgroup,
            Query::SubgroupSize if self.program.platform == Platform::OpenCl => {
                subgroup.min(self.workgroup_size() - self.local / subgroup * subgroup)
            }
            Query::SubgroupSize | Query::FullSubgroupSize => subgroup,
            Query::SubgroupCount => self.workgroup_size().div_ceil(subgroup),
            Query::GroupCount => groups,
            Query::FullWorkgroupSize => self.program.workgroup,
            Query::GlobalSize => groups * self.program.workgroup - shortfall,
            Query::GlobalOffset => global_offset,
        }
    }

    /// One of some words, and always the same for one key in one launch.
    fn seeded(&self, words: &[u32], key: u64) -> u32 {
        words[Rng::with_seed(self.launch.seed ^ key).usize(..words.len())]
    }

    fn result(&self, operation: &str, a: u32, b: u32) -> Option<u32> {
        let platform = self.program.platform;
        let is_unspecified = match operation {
            "shl.b32" | "shr.u32" | "shr.s32" => platform != Platform::Cuda && b >= u32::BITS,
            "rem.s32" | "mod.s32" if platform == Platform::Vulkan => {
                (b as i32) < 0 || (a as i32) < 0 && !self.launch.has_signed_remainders
            }
            "div.u32" | "div.s32" | "rem.u32" | "rem.s32" => platform == Platform::Cuda && b == 0,
            _ => false,
        };
        if is_unspecified {
            Some(self.seeded(&HOSTILE, u64::from(a) << 32 | u64::from(b)))
        } else {
            compute(operation, a, b)
        }
    }
}

fn compute(operation: &str, a: u32, b: u32) -> Option<u32> {
    let x = a as i32;
    let y = b as i32;
    Some(match operation {
        "add.s32" => a.wrapping_add(b),
        "sub.s32" => a.wrapping_sub(b),
        "mul.lo.s32" => a.wrapping_mul(b),
        "and.b32" => a & b,
        "or.b32" => a | b,
        "xor.b32" => a ^ b,
        "shl.b32" => a.unbounded_shl(b),
        "shr.u32" => a.unbounded_shr(b),
        "shr.s32" => x.unbounded_shr(b) as u32,
        "div.u32" => a.checked_div(b)?,
        "div.s32" => x.checked_div(y)? as u32,
        "rem.u32" => a.checked_rem(b)?,
        "rem.s32" => x.checked_rem(y)? as u32,
        "mod.s32" => match x.checked_rem(y)? {
            rest if rest != 0 && (rest < 0) != (y < 0) => (rest + y) as u32,
            rest => rest as u32,
        },
        "min.u32" => a.min(b),
        "min.s32" => x.min(y) as u32,
        "max.u32" => a.max(b),
        "max.s32" => x.max(y) as u32,
        "mul.hi.u32" => ((u64::from(a) * u64::from(b)) >> 32) as u32,
        "mul.hi.s32" => ((i64::from(x) * i64::from(y)) >> 32) as u32,
        other => unreachable!("{other} is never generated"),
    })
}
