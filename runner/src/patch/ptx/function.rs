//! The edits that put checks into one function.

use std::ops::Range;

use kscan_analyzer::ptx::PtxModule;
use kscan_analyzer::ptx::cursor::Cursor;
use kscan_analyzer::ptx::opcode::StateSpace;
use kscan_analyzer::ptx::statements::{self, Operand, Statement};

use super::Edit;
use super::emitter::Code;
use crate::patch::Coverage;
use crate::patch::checks::{Arithmetic, Checks, Comparison, Emitter, Flag, Number, Place};
use crate::watch::{Base, Site};

pub struct Function<'a> {
    pub module: &'a PtxModule<'a>,
    pub parsed: &'a statements::Code<'a>,
    pub body: Range<usize>,
    pub checks: &'a Checks<'a>,
}

/// A statement as it is written.
struct Written<'a> {
    statement: &'a Statement<'a>,
    /// The guard under which it does not run.
    skipped_if: Option<String>,
    /// Without its guard and its semicolon.
    instruction: &'a str,
    end: usize,
}

impl<'a> Function<'a> {
    pub fn edits(&self, coverage: &mut [Coverage]) -> Vec<Edit> {
        let watch = self.checks.watch;
        let mut code = Code::new(self.checks.report_address());
        let mut edits = Vec::new();
        let mut prologue = String::new();
        for (index, statement) in self.parsed.statements.iter().enumerate() {
            let position = statement.position;
            let is_barrier = watch.barriers.contains_key(&position);
            let closes_loop = self.closes_loop(index, statement);
            let is_access = matches!(
                statement.opcode.name(),
                b"ld" | b"ldu" | b"st" | b"atom" | b"red" | b"ldmatrix" | b"stmatrix" | b"wmma" | b"cp"
            ) && !matches!(statement.opcode.space, Some(StateSpace::Param | StateSpace::Cluster))
                && !statement.opcode.has("bulk")
                && watch.sites_at(position).next().is_some();
            let is_patched = is_access || closes_loop || is_barrier && !watch.probes.is_empty();
            let Some(written) = is_patched.then(|| self.written(statement)).flatten() else { continue };
            let rounds = closes_loop.then(|| code.number(0));
            prologue += &code.take();
            let mut patch = |code: &mut Code| match rounds {
                Some(rounds) => self.back_edge(code, &written, rounds),
                None if is_barrier => self.barrier(code, &written),
                None => self.access(code, &written, coverage),
            };
            match &written.skipped_if {
                Some(guard) => code.unless(format_args!("{guard}"), patch),
                None => patch(&mut code),
            }
            edits.push(Edit { span: position as usize..written.end, text: code.take() });
        }
        let start = self.body.start;
        edits.push(Edit { span: start..start, text: code.register_declarations() + &prologue });
        edits
    }

    fn closes_loop(&self, index: usize, statement: &Statement) -> bool {
        let [Operand::Label(label)] = self.parsed.operands(statement.operands) else { return false };
        self.parsed.labels[*label as usize].is_some_and(|target| target as usize <= index)
    }

    fn written(&self, statement: &'a Statement<'a>) -> Option<Written<'a>> {
        let text = self.module.text();
        let mut cursor = Cursor::new(text, statement.position as usize);
        let skipped_if = cursor.eat(b'@').then(|| {
            let negation = if cursor.eat(b'!') { "" } else { "!" };
            format!("{negation}{}", String::from_utf8_lossy(cursor.word()))
        });
        cursor.peek();
        let start = cursor.at;
        if !cursor.skip_statement() {
            return None;
        }
        let instruction = str::from_utf8(text.get(start..cursor.at - 1)?).ok()?;
        Some(Written { statement, skipped_if, instruction, end: cursor.at })
    }

    /// A thread that has exited counts as having arrived at every barrier, so leaving is safe.
    fn back_edge(&self, code: &mut Code, written: &Written, rounds: Number) {
        code.line(format_args!("add.u64 {rounds}, {rounds}, 1"));
        let is_out = self.checks.is_out_of_fuel(code, rounds);
        code.line(format_args!("@{is_out} exit"));
        code.line(format_args!("{}", written.instruction));
    }

    fn barrier(&self, code: &mut Code, written: &Written) {
        self.checks.barrier(code, written.statement.position);
        // A reduction has a result, which the kernel needs.
        if !self.checks.watch.drops_barriers() || written.statement.opcode.has("red") {
            code.line(format_args!("{}", written.instruction));
        }
    }

    fn access(&self, code: &mut Code, written: &Written, coverage: &mut [Coverage]) {
        let mut is_good = None;
        for (index, site) in self.checks.watch.sites_at(written.statement.position) {
            let Some(place) = self.place(code, written, site) else { continue };
            coverage[index] = place.coverage(site);
            let flag = match self.is_idle(code, written, site) {
                None => self.checks.access(code, index, &place),
                Some(is_idle) => {
                    let flag = code.new_flag("mov.pred", format_args!("{is_idle}"));
                    code.unless(format_args!("{is_idle}"), |code| {
                        let checked = self.checks.access(code, index, &place);
                        code.line(format_args!("mov.pred {flag}, {checked}"));
                    });
                    flag
                }
            };
            is_good = Some(is_good.map_or(flag, |other| code.both(other, flag)));
        }
        let Some(mut is_good) = is_good else { return code.line(format_args!("{}", written.instruction)) };
        // The whole warp makes a matrix access, or none of it does.
        if written.statement.opcode.has("aligned") {
            is_good = code.new_flag("vote.sync.all.pred", format_args!("{is_good}, 0xffffffff"));
        }
        code.line(format_args!("@{is_good} {}", written.instruction));
        for (name, width) in self.destinations(written) {
            code.line(format_args!("@!{is_good} mov.b{width} {name}, 0"));
        }
    }

    /// Whether this thread's address is ignored: the spare lanes of `ldmatrix`, and a copy that reads no bytes.
    fn is_idle(&self, code: &mut Code, written: &Written, site: &Site) -> Option<Flag> {
        let opcode = written.statement.opcode;
        if opcode.name() == b"cp" && !site.writes {
            let operands = self.parsed.operands(written.statement.operands);
            let limit = operands.get(3).filter(|_| operands.len() > 4 || !opcode.has("L2::cache_hint"))?;
            let text = written.instruction.split(',').nth(3)?.trim();
            return Some(match *limit {
                Operand::Not(_) => code.new_flag("not.pred", format_args!("{}", text.trim_start_matches('!'))),
                Operand::Register(register) if self.parsed.registers[register as usize].width == 1 => {
                    code.new_flag("mov.pred", format_args!("{text}"))
                }
                _ => code.new_flag("setp.eq.u32", format_args!("{text}, 0")),
            });
        }
        let matrices = [("x1", 1), ("x2", 2)].into_iter().find(|(name, _)| opcode.has(name))?.1;
        let lane = code.new_word("mov.u32", format_args!("%laneid"));
        let lane = code.new_number("cvt.u64.u32", format_args!("{lane}"));
        let last = code.number(8 * matrices - 1);
        Some(code.compare(Comparison::Below, last, lane))
    }

    /// The name and the width of each register that a load or an atomic defines.
    fn destinations(&self, written: &Written<'a>) -> Vec<(&'a str, u8)> {
        let (Some(destination), _) = self.parsed.split(written.statement) else { return Vec::new() };
        let operands = written.instruction.get(written.statement.opcode.text().len()..).unwrap_or_default();
        let names =
            operands.split(|next: char| next.is_whitespace() || "{},".contains(next)).filter(|name| !name.is_empty());
        let is_movable = written.statement.opcode.types[0].width <= 64;
        let named = self.parsed.elements(&destination).iter().zip(names).filter_map(|(operand, name)| match operand {
            Operand::Register(register) => Some((name, self.parsed.registers[*register as usize].width)),
            _ => None,
        });
        named.filter(|&(_, width)| is_movable && width >= 16).collect()
    }

    fn place(&self, code: &mut Code, written: &Written, site: &Site) -> Option<Place> {
        let opcode = written.statement.opcode;
        let (index, space) = match opcode.name() {
            b"cp" if site.writes => (0, Some(StateSpace::Shared)),
            b"cp" => (1, Some(StateSpace::Global)),
            _ => (0, opcode.space),
        };
        let operands = self.parsed.operands(written.statement.operands).iter();
        let mut addresses =
            operands.filter_map(|operand| if let Operand::Address(terms) = operand { Some(*terms) } else { None });
        let text = written.instruction.split('[').nth(index + 1)?.split(']').next()?.trim();
        let (base, offset) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
        let base = base.trim();
        let mut address = match *self.parsed.operands(addresses.nth(index)?).first()? {
            Operand::Register(register) if self.parsed.registers[register as usize].width == 32 => {
                code.new_number("cvt.u64.u32", format_args!("{base}"))
            }
            Operand::Register(_) | Operand::Number(_) => code.new_number("mov.b64", format_args!("{base}")),
            Operand::Local(local) => variable_address(code, base, self.parsed.locals[local as usize].space?, space)?,
            Operand::Variable(variable) => {
                variable_address(code, base, self.module.variables[variable as usize].space?, space)?
            }
            _ => return None,
        };
        if !offset.is_empty() {
            let offset = code.new_number("mov.s64", format_args!("{}", offset.trim_start_matches('+')));
            address = code.apply(Arithmetic::Add, address, offset);
        }
        // These spaces have 32-bit addresses, and one that has wrapped lies before its object.
        if matches!(space, Some(StateSpace::Shared | StateSpace::Local)) {
            let low = code.new_word("cvt.u32.u64", format_args!("{address}"));
            address = code.new_number("cvt.s64.s32", format_args!("{low}"));
        }
        let bases = self.checks.bases(code, site, |code, base| {
            let Base::Declared(position) = base else { return None };
            let is_visible = position < written.statement.position;
            let mut declarations = self.module.variables.iter().chain(&self.parsed.locals);
            let declared = declarations.find(|declared| is_visible && declared.position == position)?;
            variable_address(code, str::from_utf8(declared.name).ok()?, declared.space?, space)
        });
        let has_heap = || self.module.functions.iter().any(|function| function.name == b"malloc");
        Some(Place {
            address,
            length: None,
            bases,
            has_other_places: !site.has_object && has_heap(),
            indices_fit: None,
        })
    }
}

/// The address of a variable, as an access in `space` would have it.
fn variable_address(code: &mut Code, name: &str, own: StateSpace, space: Option<StateSpace>) -> Option<Number> {
    let opcode = match (own, space) {
        (StateSpace::Param | StateSpace::Cluster, _) => return None,
        (_, Some(space)) => (own == space).then_some("mov.u64")?,
        (StateSpace::Global, None) => "cvta.global.u64",
        (StateSpace::Constant, None) => "cvta.const.u64",
        (StateSpace::Shared, None) => "cvta.shared.u64",
        (StateSpace::Local, None) => "cvta.local.u64",
    };
    Some(code.new_number(opcode, format_args!("{name}")))
}
