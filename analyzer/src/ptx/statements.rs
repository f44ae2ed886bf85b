//! Parses the body of a function, with each name resolved in its scope.

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cursor::{Cursor, Number};
use super::declaration::Declaration;
use super::opcode::Opcode;
use super::{Function, PtxModule, Symbol};
use crate::ir::builder::MAX_INSTRUCTIONS;
use crate::kernel::Incomplete;

const MAX_REGISTERS: usize = 4 * MAX_INSTRUCTIONS;
/// Operands nest as deep as `[texture, {x, y}]`.
const MAX_OPERAND_DEPTH: u8 = 3;

pub struct Code<'a> {
    pub statements: Vec<Statement<'a>>,
    /// The function's results, then its parameters, then what its body declares. Registers are not among them.
    pub locals: Vec<Declaration<'a>>,
    pub registers: Vec<Register>,
    /// For each label, in the order of first mention, the index of the statement that it stands before.
    pub labels: Vec<Option<u32>>,
    /// The labels that something branches to. Debug information adds many others.
    pub branch_targets: Vec<u32>,
    /// What the results and the parameters are called inside the body.
    pub signature: Vec<Operand<'a>>,
    /// The labels that each `.branchtargets` list names, by the list's own label.
    pub jump_tables: Vec<(u32, Run)>,
    /// By how deep they lie in lists. The parts of `a + 4` lie one deeper.
    operands: [Vec<Operand<'a>>; MAX_OPERAND_DEPTH as usize + 2],
}

#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub position: u32,
    /// The predicate register, and the value that it must have.
    pub guard: Option<(u32, bool)>,
    pub opcode: Opcode<'a>,
    pub operands: Run,
    has_destination: bool,
}

/// A run of operands; [`Code::operands`] gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Run {
    start: u32,
    end: u32,
    depth: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand<'a> {
    Register(u32),
    /// `!%p`.
    Not(u32),
    Number(Number),
    Local(u32),
    Variable(u32),
    Function(u32),
    Label(u32),
    /// A special register such as `%tid.x`, a vector register, an expression, or a name that nothing declares.
    Other(&'a [u8]),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Run),
    /// `[a + 4]`, as the terms of the sum.
    Address(Run),
    /// `table[i + 4]`, as the array and then the terms of the index.
    Element(Run),
    /// `a + 4`.
    Sum(Run),
}

#[derive(Clone, Copy, Default)]
pub struct Register {
    pub width: u8,
    is_written: bool,
    /// Whether it needs a variable: one that is written once, before any use, is just a name for a value.
    pub is_mutable: bool,
}

#[derive(Clone, Copy)]
enum Binding {
    Registers {
        first: u32,
        count: u32,
    },
    Local(u32),
    /// A register with several components, whose value is not followed.
    Vector,
}

/// A name, and whether it is the stem of a family such as `%r<8>`.
type Name<'a> = (&'a [u8], bool);

struct Parser<'a, 'm> {
    module: &'m PtxModule<'a>,
    cursor: Cursor<'a>,
    code: Code<'a>,
    names: FxHashMap<Name<'a>, Binding>,
    /// What each declaration hid, to be put back when its scope ends.
    hidden: Vec<(Name<'a>, Option<Binding>)>,
    /// For each open scope, its number and the length of `hidden` when it began.
    open_scopes: Vec<(u32, usize)>,
    parent_scopes: Vec<u32>,
    labels: FxHashMap<(u32, &'a [u8]), u32>,
    opcodes: FxHashMap<&'a [u8], Opcode<'a>>,
    /// The families with short stems among `names`: each stem packed into a word, its first register and its count.
    short_families: Vec<(u32, u32, u32)>,
    /// Of any family, so that a long name need not be looked for among them.
    longest_stem: usize,
}

impl Operand<'_> {
    pub(super) fn is_address(&self) -> bool {
        matches!(self, Self::Address(_) | Self::Element(_))
    }
}

impl<'a> Code<'a> {
    pub fn operands(&self, run: Run) -> &[Operand<'a>] {
        &self.operands[usize::from(run.depth)][run.start as usize..run.end as usize]
    }

    /// The operands inside a list, or the operand itself.
    pub fn elements<'c>(&'c self, operand: &'c Operand<'a>) -> &'c [Operand<'a>] {
        if let Operand::List(run) = operand { self.operands(*run) } else { std::slice::from_ref(operand) }
    }

    /// The operands that `statement` writes, if any, and those that it reads.
    #[inline]
    pub fn split(&self, statement: &Statement) -> (Option<Operand<'a>>, &[Operand<'a>]) {
        match self.operands(statement.operands) {
            [first, rest @ ..] if statement.has_destination => (Some(*first), rest),
            all => (None, all),
        }
    }
}

fn has_destination(opcode: &Opcode, operands: &[Operand]) -> bool {
    match (opcode.name(), operands.first()) {
        (b"bar" | b"barrier", _) if !opcode.has("red") => false,
        (b"brx" | b"nanosleep" | b"stackrestore", _) => false,
        (name, Some(Operand::Register(_) | Operand::Other(_))) => name != b"call",
        (_, first) => matches!(first, Some(Operand::List(_))),
    }
}

/// Visits the registers of `operands`, those inside lists too.
#[inline(always)]
fn for_each_register(
    all: &[Vec<Operand>],
    operands: &[Operand],
    registers: &mut [Register],
    visit: &impl Fn(&mut Register),
) {
    #[inline(never)]
    fn inside(all: &[Vec<Operand>], run: Run, registers: &mut [Register], visit: &impl Fn(&mut Register)) {
        for_each_register(all, &all[usize::from(run.depth)][run.start as usize..run.end as usize], registers, visit)
    }
    for operand in operands {
        match *operand {
            Operand::Register(register) | Operand::Not(register) => visit(&mut registers[register as usize]),
            Operand::List(run) | Operand::Address(run) | Operand::Element(run) | Operand::Sum(run) => {
                inside(all, run, registers, visit)
            }
            _ => {}
        }
    }
}

impl<'a> PtxModule<'a> {
    pub fn code(&self, function: &Function<'a>) -> Result<Code<'a>, Incomplete> {
        let body = function.body.clone().unwrap_or_default();
        let expected = (body.len() / 28).min(MAX_INSTRUCTIONS);
        let signature = function.results.len() + function.parameters.len();
        let mut parser = Parser {
            module: self,
            cursor: Cursor::new(&self.text[..body.end], body.start),
            code: Code {
                statements: Vec::with_capacity(expected),
                locals: Vec::with_capacity(signature + 4),
                registers: Vec::new(),
                labels: Vec::new(),
                branch_targets: Vec::new(),
                signature: Vec::with_capacity(signature),
                jump_tables: Vec::new(),
                operands: [3 * expected, expected, 0, 0, 0].map(Vec::with_capacity),
            },
            names: FxHashMap::with_capacity_and_hasher(signature + 12, FxBuildHasher),
            hidden: Vec::with_capacity(signature + 12),
            open_scopes: vec![(0, 0)],
            parent_scopes: vec![0],
            labels: FxHashMap::with_capacity_and_hasher(expected / 16, FxBuildHasher),
            opcodes: FxHashMap::with_capacity_and_hasher(expected.min(56), FxBuildHasher),
            short_families: Vec::new(),
            longest_stem: 0,
        };
        for declaration in function.results.iter().chain(&function.parameters) {
            let operand = match parser.declare(declaration.clone())? {
                Binding::Local(local) => Operand::Local(local),
                Binding::Registers { first, count: 1.. } => {
                    parser.code.registers[first as usize].is_mutable = true;
                    Operand::Register(first)
                }
                Binding::Registers { .. } | Binding::Vector => Operand::Other(declaration.name),
            };
            parser.code.signature.push(operand);
        }
        while let Some(byte) = parser.cursor.peek() {
            parser.item(byte)?;
        }
        parser.resolve_outer_labels();
        Ok(parser.code)
    }
}

impl<'a> Parser<'a, '_> {
    fn item(&mut self, first_byte: u8) -> Result<(), Incomplete> {
        match first_byte {
            b'{' => {
                self.cursor.at += 1;
                self.parent_scopes.push(self.scope());
                self.open_scopes.push((self.parent_scopes.len() as u32 - 1, self.hidden.len()));
            }
            b'}' => {
                self.cursor.at += 1;
                let (_, kept) = self.open_scopes.pop().unwrap_or_default();
                for (key, binding) in self.hidden.drain(kept..).rev() {
                    match binding {
                        Some(binding) => self.names.insert(key, binding),
                        None => self.names.remove(&key),
                    };
                }
            }
            b';' => self.cursor.at += 1,
            b'.' => self.directive()?,
            _ => self.statement()?,
        }
        Ok(())
    }

    fn scope(&self) -> u32 {
        self.open_scopes.last().map_or(0, |scope| scope.0)
    }

    fn directive(&mut self) -> Result<(), Incomplete> {
        let mut ahead = self.cursor.clone();
        match ahead.word() {
            b".loc" | b".file" => self.cursor.skip_line(),
            b".pragma" | b".callprototype" | b".calltargets" => _ = self.cursor.skip_statement(),
            b".branchtargets" => {
                self.cursor = ahead;
                let here = Some(self.code.statements.len() as u32);
                let table = self.code.labels.iter().rposition(|&label| label == here).unwrap_or(0) as u32;
                let targets = self.list(b';', 0, Names::Labels);
                self.code.jump_tables.push((table, targets));
            }
            _ => {
                let first = Declaration::parse(&mut self.cursor);
                self.declare(first.clone())?;
                while self.cursor.eat(b',') {
                    let sibling = first.sibling(&mut self.cursor);
                    self.declare(sibling)?;
                }
                self.cursor.skip_statement();
            }
        }
        Ok(())
    }

    fn declare(&mut self, declaration: Declaration<'a>) -> Result<Binding, Incomplete> {
        let key = (declaration.name, declaration.family.is_some());
        let binding = if declaration.space.is_some() {
            self.code.locals.push(declaration);
            Binding::Local(self.code.locals.len() as u32 - 1)
        } else if declaration.size != Some(declaration.element.bytes().into()) {
            Binding::Vector
        } else {
            let first = self.code.registers.len();
            let count = declaration.family.unwrap_or(1);
            if first + count as usize > MAX_REGISTERS {
                return Err(Incomplete::TooLarge);
            }
            let register = Register { width: declaration.element.width.clamp(1, 64), ..Register::default() };
            self.code.registers.resize(first + count as usize, register);
            Binding::Registers { first: first as u32, count }
        };
        self.longest_stem = self.longest_stem.max(if key.1 { key.0.len() } else { 0 });
        match (binding, pack(key.0)) {
            (Binding::Registers { first, count }, Some(stem))
                if key.1 && self.open_scopes.len() == 1 && self.short_families.len() < 16 =>
            {
                self.short_families.insert(0, (stem, first, count))
            }
            // An inner scope may hide a member of any family.
            _ if pack(split_number(key.0).0)
                .is_some_and(|stem| self.short_families.iter().any(|family| family.0 == stem)) =>
            {
                self.short_families.clear()
            }
            _ => {}
        }
        self.hidden.push((key, self.names.insert(key, binding)));
        Ok(binding)
    }

    fn statement(&mut self) -> Result<(), Incomplete> {
        let position = self.cursor.at as u32;
        let guard = if self.cursor.eat(b'@') {
            let wanted = !self.cursor.eat(b'!');
            let predicate =
                self.common_register().map_or_else(|| self.simple_operand(Names::Values), Operand::Register);
            let Operand::Register(predicate) = predicate else {
                return Err(Incomplete::Malformed("a predicate is not declared"));
            };
            Some((predicate, wanted))
        } else {
            None
        };
        let word = self.cursor.opcode();
        if word.is_empty() {
            return Err(Incomplete::Malformed("an instruction was expected"));
        }
        if self.cursor.eat(b':') {
            let label = self.label(word);
            self.code.labels[label as usize] = Some(self.code.statements.len() as u32);
            return Ok(());
        }
        let opcode = *self.opcodes.entry(word).or_insert_with(|| Opcode::new(word));
        let names = if matches!(opcode.name(), b"bra" | b"brx") { Names::Labels } else { Names::Values };
        let operands = self.list(b';', 0, names);
        let has_destination = has_destination(&opcode, self.code.operands(operands));
        if has_destination {
            self.widen_destination(operands.start as usize);
        }
        let statement = Statement { position, guard, opcode, operands, has_destination };
        self.note_writes(&statement);
        self.code.statements.push(statement);
        if self.code.statements.len() > MAX_INSTRUCTIONS { Err(Incomplete::TooLarge) } else { Ok(()) }
    }

    /// A video instruction writes a part of a register, such as `%r1.h0`, and so changes the whole.
    fn widen_destination(&mut self, index: usize) {
        if let Operand::Other(name) = self.code.operands[0][index]
            && let Some(dot) = name.iter().position(|&byte| byte == b'.')
            && let register @ Operand::Register(_) = self.resolve(&name[..dot])
        {
            self.code.operands[0][index] = register;
        }
    }

    /// Decides which registers need a variable. Reads are noted after the fact, so that a destination is not one.
    fn note_writes(&mut self, statement: &Statement) {
        let Code { operands: all, registers, .. } = &mut self.code;
        let (written, read) = all[0][statement.operands.start as usize..].split_at(statement.has_destination.into());
        // A copy is how a phi reaches PTX, and its one definition need not dominate its uses.
        let is_conditional =
            statement.guard.is_some() || matches!(read, [Operand::Register(_)]) && statement.opcode.name() == b"mov";
        for_each_register(all, read, registers, &|register| register.is_mutable |= !register.is_written);
        for_each_register(all, written, registers, &|register| {
            register.is_mutable |= register.is_written || is_conditional;
            register.is_written = true;
        });
        if let Some((predicate, _)) = statement.guard {
            let register = &mut registers[predicate as usize];
            register.is_mutable |= !register.is_written;
        }
    }

    /// Reads operands up to `close`, whatever separates them.
    fn list(&mut self, close: u8, depth: u8, names: Names) -> Run {
        let level = usize::from(depth);
        let start = self.code.operands[level].len();
        while let Some(byte) = self.cursor.peek() {
            let nested = |parser: &mut Self, close| {
                parser.cursor.at += 1;
                parser.list(close, depth + 1, names)
            };
            let operand = match byte {
                b'%' if let Some(register) = self.common_register() => Operand::Register(register),
                _ if byte == close => {
                    self.cursor.at += 1;
                    break;
                }
                b';' => break,
                b',' => {
                    self.cursor.at += 1;
                    continue;
                }
                b'{' if depth < MAX_OPERAND_DEPTH => Operand::List(nested(self, b'}')),
                b'(' if depth < MAX_OPERAND_DEPTH => Operand::List(nested(self, b')')),
                b'[' if depth < MAX_OPERAND_DEPTH => Operand::Address(nested(self, b']')),
                b'+' if close == b']' => {
                    self.cursor.at += 1;
                    continue;
                }
                b'|' | b'+' if let Some(pair) = self.pair(depth, start, names) => {
                    if byte == b'|' {
                        Operand::List(pair)
                    } else {
                        Operand::Sum(pair)
                    }
                }
                _ => self.simple_operand(names),
            };
            let is_whole = self.cursor.skip_comma() || close == b']';
            let operand = if is_whole { operand } else { self.continued(operand, depth, names) };
            self.code.operands[level].push(operand);
        }
        Run { start: start as u32, end: self.code.operands[level].len() as u32, depth }
    }

    /// An operand with the subscript that follows it. One that starts an expression other than a sum is unknown.
    #[inline]
    fn continued(&mut self, operand: Operand<'a>, depth: u8, names: Names) -> Operand<'a> {
        match (operand, self.cursor.peek()) {
            (_, None | Some(b';' | b',' | b')' | b'}')) | (Operand::Address(_), _) => operand,
            (Operand::Register(_) | Operand::Other(_) | Operand::List(_), Some(b'|')) => operand,
            (Operand::Register(_) | Operand::Variable(_) | Operand::Local(_) | Operand::Number(_), Some(b'+')) => {
                operand
            }
            (Operand::Variable(_) | Operand::Local(_), Some(b'[')) if depth < MAX_OPERAND_DEPTH => {
                self.cursor.at += 1;
                self.code.operands[usize::from(depth) + 1].push(operand);
                let index = self.list(b']', depth + 1, names);
                Operand::Element(Run { start: index.start - 1, ..index })
            }
            _ => {
                self.cursor.skip_expression();
                self.with_unknown_term(operand, depth)
            }
        }
    }

    /// An address stays one into its variable.
    fn with_unknown_term(&mut self, operand: Operand<'a>, depth: u8) -> Operand<'a> {
        let deeper = &mut self.code.operands[usize::from(depth) + 1];
        let start = match operand {
            Operand::Sum(terms) => terms.start,
            Operand::Variable(_) | Operand::Local(_) => {
                deeper.push(operand);
                deeper.len() as u32 - 1
            }
            _ => return Operand::Other(&[]),
        };
        deeper.push(Operand::Other(&[]));
        Operand::Sum(Run { start, end: deeper.len() as u32, depth: depth + 1 })
    }

    /// Takes the last operand of the list that began at `start`, and joins it with the one after the next sign.
    fn pair(&mut self, depth: u8, start: usize, names: Names) -> Option<Run> {
        let list = Some(&mut self.code.operands[usize::from(depth)]).filter(|list| list.len() > start)?;
        let first = list.pop_if(|last| !matches!(last, Operand::List(_) | Operand::Sum(_)))?;
        self.cursor.at += 1;
        let second = self.simple_operand(names);
        let deeper = &mut self.code.operands[usize::from(depth) + 1];
        deeper.extend([first, second]);
        Some(Run { start: deeper.len() as u32 - 2, end: deeper.len() as u32, depth: depth + 1 })
    }

    /// Most operands are like `%rd12`, and are found without hashing.
    #[inline(always)]
    fn common_register(&mut self) -> Option<u32> {
        let (stem, number, length) = self.cursor.numbered_register()?;
        let &(_, first, _) = self.short_families.iter().find(|family| family.0 == stem && number < family.2)?;
        self.cursor.at += length;
        Some(first + number)
    }

    fn simple_operand(&mut self, names: Names) -> Operand<'a> {
        if matches!(self.cursor.peek(), Some(b'-' | b'0'..=b'9')) {
            return self.cursor.number().map_or(Operand::Other(&[]), Operand::Number);
        }
        let is_negated = self.cursor.eat(b'!');
        let name = self.cursor.word();
        self.cursor.at += usize::from(name.is_empty() && !is_negated);
        match self.resolve(name) {
            Operand::Register(register) if is_negated => Operand::Not(register),
            Operand::Other(_) if names == Names::Labels => {
                let label = self.label(name);
                self.code.branch_targets.push(label);
                Operand::Label(label)
            }
            operand => operand,
        }
    }

    #[inline]
    fn resolve(&self, name: &'a [u8]) -> Operand<'a> {
        let (stem, number) = split_number(name);
        if let Some(number) = number.filter(|_| stem.len() <= self.longest_stem)
            && let Some(&Binding::Registers { first, count }) = self.names.get(&(stem, true))
            && number < count
        {
            return Operand::Register(first + number);
        }
        match self.names.get(&(name, false)) {
            Some(&Binding::Registers { first, .. }) => Operand::Register(first),
            Some(&Binding::Local(local)) => Operand::Local(local),
            Some(Binding::Vector) => Operand::Other(name),
            None => match self.module.symbols.get(name) {
                Some(&Symbol::Variable(variable)) => Operand::Variable(variable),
                Some(&Symbol::Function(function)) => Operand::Function(function),
                None => Operand::Other(name),
            },
        }
    }

    /// The label of this name in the current scope, which may turn out to be one of a scope around it.
    fn label(&mut self, name: &'a [u8]) -> u32 {
        let next = self.code.labels.len() as u32;
        let label = *self.labels.entry((self.scope(), name)).or_insert(next);
        self.code.labels.extend((label == next).then_some(None));
        label
    }

    fn resolve_outer_labels(&mut self) {
        for (&(scope, name), &label) in self.labels.iter().filter(|((scope, _), _)| *scope != 0) {
            let scopes =
                std::iter::successors(Some(scope), |&scope| (scope != 0).then(|| self.parent_scopes[scope as usize]));
            let defined = |scope| self.code.labels[*self.labels.get(&(scope, name))? as usize];
            self.code.labels[label as usize] = scopes.take(64).find_map(defined);
        }
    }
}

/// What an undeclared name in an operand is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Names {
    Values,
    Labels,
}

/// A name without the number at its end, and that number.
fn split_number(name: &[u8]) -> (&[u8], Option<u32>) {
    let count = name.iter().rev().take(9).take_while(|byte| byte.is_ascii_digit()).count();
    let (stem, digits) = name.split_at(name.len() - count);
    (stem, (count > 0).then(|| digits.iter().fold(0, |number, digit| 10 * number + u32::from(digit - b'0'))))
}

/// A stem of up to four bytes, as [`Cursor::numbered_register`] gives it.
fn pack(stem: &[u8]) -> Option<u32> {
    (stem.len() <= 4).then(|| stem.iter().fold(0, |word, &byte| word << 8 | u32::from(byte)))
}
