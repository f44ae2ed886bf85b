//! Runs a generated kernel one invocation at a time. It shares no code with the analyzer.

use crate::program::{Operand, REGISTERS, Statement, Test};

const FUEL: u32 = 400;

/// What all invocations together did at one store.
#[derive(Clone, Copy, Debug, Default)]
pub struct Touched {
    /// The lowest and the highest offset.
    pub span: Option<(i64, i64)>,
    pub is_misaligned: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub workgroup: u32,
    pub groups: u32,
    pub arguments: [u32; 2],
}

enum Stop {
    Returned,
    /// It divided by zero or went on for too long.
    Undefined,
}

struct Invocation<'a> {
    registers: [u32; REGISTERS],
    fuel: u32,
    sites: &'a mut [Touched],
}

/// `None` where the kernel has no defined result.
pub fn run(statements: &[Statement], sites: usize, launch: Launch) -> Option<Vec<Touched>> {
    let mut sites = vec![Touched::default(); sites];
    for global in 0..launch.workgroup * launch.groups {
        let [n, m] = launch.arguments;
        let registers =
            [global % launch.workgroup, global / launch.workgroup, launch.workgroup, global, n, m, 0, 0, 0, 0];
        if let Err(Stop::Undefined) = (Invocation { registers, fuel: FUEL, sites: &mut sites }).block(statements) {
            return None;
        }
    }
    Some(sites)
}

impl Invocation<'_> {
    fn value(&self, operand: Operand) -> u32 {
        match operand {
            Operand::Register(register) => self.registers[register],
            Operand::Constant(constant) => constant as u32,
        }
    }

    fn holds(&self, Test(relation, a, b): Test) -> bool {
        let (a, b) = (self.value(a), self.value(b));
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

    fn block(&mut self, statements: &[Statement]) -> Result<(), Stop> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), Stop> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Stop::Undefined)?;
        match *statement {
            Statement::Compute(to, operation, a, b) => {
                self.registers[to] = compute(operation, self.value(a), self.value(b)).ok_or(Stop::Undefined)?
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
            Statement::ReturnIf(test) => (!self.holds(test)).then_some(()).ok_or(Stop::Returned)?,
            Statement::Store { site, is_global, index, scale, is_signed } => {
                let offset = match (self.registers[index], is_global, is_signed) {
                    (index, false, _) => (index as i32).wrapping_mul(scale).into(),
                    (index, true, true) => i64::from(index as i32) * i64::from(scale),
                    (index, true, false) => i64::from(index) * i64::from(scale),
                };
                let touched = &mut self.sites[site];
                touched.span =
                    Some(touched.span.map_or((offset, offset), |(low, high)| (low.min(offset), high.max(offset))));
                touched.is_misaligned |= offset % 4 != 0;
            }
        }
        Ok(())
    }
}

fn compute(operation: &str, a: u32, b: u32) -> Option<u32> {
    let (x, y) = (a as i32, b as i32);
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
        "min.u32" => a.min(b),
        "min.s32" => x.min(y) as u32,
        "max.u32" => a.max(b),
        "max.s32" => x.max(y) as u32,
        "mul.hi.u32" => ((u64::from(a) * u64::from(b)) >> 32) as u32,
        "mul.hi.s32" => ((i64::from(x) * i64::from(y)) >> 32) as u32,
        other => unreachable!("{other} is never generated"),
    })
}
