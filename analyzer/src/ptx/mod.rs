//! The PTX front end. Reading a module only finds its functions; each is parsed when a kernel needs it.

pub mod cursor;
mod debug;
pub mod declaration;
mod features;
mod lower;
pub mod opcode;
mod reach;
pub mod statements;

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use crate::ir::calls::CallGraph;
use crate::launch::Arch;
use crate::module::{Entry, ReadError};
use cursor::Cursor;
use declaration::Declaration;
use opcode::StateSpace;

pub struct PtxModule<'a> {
    text: &'a [u8],
    pub functions: Vec<Function<'a>>,
    pub variables: Vec<Declaration<'a>>,
    symbols: FxHashMap<&'a [u8], Symbol>,
    pub(crate) entries: Vec<Entry>,
    /// The function of each entry.
    kernels: Vec<u32>,
    files: FxHashMap<u64, &'a [u8]>,
    /// Where each line ends, once a report needs the number of one.
    line_ends: OnceLock<Vec<u32>>,
    /// Once a kernel has a call that is not followed.
    call_graph: OnceLock<CallGraph>,
    /// Of the language, as its major and its minor number.
    version: [u32; 2],
    /// Of all its `.const` variables.
    constant_bytes: u64,
    /// The architecture that `.target` names, and where.
    target: Option<(Arch, u32)>,
    pub address_width: u8,
}

#[derive(Clone, Copy)]
enum Symbol {
    Function(u32),
    Variable(u32),
}

pub struct Function<'a> {
    pub name: &'a [u8],
    pub parameters: Vec<Declaration<'a>>,
    pub results: Vec<Declaration<'a>>,
    /// The text between its braces; `None` if it is only declared.
    pub body: Option<Range<usize>>,
    pub required_size: Option<[u32; 3]>,
    pub max_size: Option<[u32; 3]>,
    pub is_kernel: bool,
    is_visible: bool,
}

impl<'a> PtxModule<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self, ReadError> {
        let mut cursor = Cursor::new(text, if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
        if cursor.clone().word() != b".version" {
            let cause = if text.is_empty() {
                "the file is empty"
            } else {
                "neither SPIR-V (no magic number) nor PTX (no `.version` at its start)"
            };
            return Err(ReadError(cause.to_owned()));
        }
        let mut module = Self {
            text,
            functions: Vec::new(),
            variables: Vec::new(),
            symbols: FxHashMap::default(),
            entries: Vec::new(),
            kernels: Vec::new(),
            files: FxHashMap::default(),
            line_ends: OnceLock::new(),
            call_graph: OnceLock::new(),
            version: [0; 2],
            constant_bytes: 0,
            target: None,
            address_width: 32,
        };
        while cursor.peek().is_some() {
            let start = cursor.at;
            module
                .directive(&mut cursor)
                .map_err(|cause| ReadError(format!("{cause} (line {})", module.line_number(start as u32))))?;
        }
        for (index, function) in
            module.functions.iter().enumerate().filter(|(_, function)| function.is_kernel && function.body.is_some())
        {
            module.kernels.push(index as u32);
            module.entries.push(Entry { name: String::from_utf8_lossy(function.name).into_owned() });
        }
        let is_constant = |variable: &&Declaration| variable.space == Some(StateSpace::Constant) && !variable.is_extern;
        let sizes = module.variables.iter().filter(is_constant).filter_map(|variable| variable.size);
        module.constant_bytes = sizes.fold(0, u64::saturating_add);
        Ok(module)
    }

    fn directive(&mut self, cursor: &mut Cursor<'a>) -> Result<(), &'static str> {
        let start = cursor.clone();
        let mut word = cursor.word();
        let is_visible = word == b".visible";
        if matches!(word, b".visible" | b".extern" | b".weak" | b".common") {
            word = cursor.word();
        }
        match word {
            b".version" => self.version = version(cursor.word()).unwrap_or([u32::MAX; 2]),
            b".target" => loop {
                let arch = str::from_utf8(cursor.word()).ok().and_then(|name| name.parse().ok());
                self.target = self.target.or(arch.map(|arch| (arch, start.at as u32)));
                if !cursor.eat(b',') {
                    break;
                }
            },
            b".address_size" => self.address_width = if cursor.integer() == Some(32) { 32 } else { 64 },
            b".file" => {
                self.files.extend(cursor.integer().zip(cursor.string()));
                cursor.skip_line();
            }
            b".loc" => cursor.skip_line(),
            b".entry" | b".func" => self.function(cursor, word == b".entry", is_visible)?,
            b".section" => {
                cursor.word();
                (cursor.eat(b'{') && cursor.skip_block()).then_some(()).ok_or("truncated PTX: a section has no end")?;
            }
            [b'.', ..] => {
                *cursor = start;
                let mut variable = Declaration::parse(cursor);
                while variable.space.is_some() {
                    let sibling = cursor.eat(b',').then(|| variable.sibling(cursor));
                    self.symbols.insert(variable.name, Symbol::Variable(self.variables.len() as u32));
                    self.variables.push(variable);
                    let Some(sibling) = sibling else { break };
                    variable = sibling;
                }
                cursor.skip_statement().then_some(()).ok_or("truncated PTX: a declaration has no end")?;
            }
            [] if cursor.eat(b';') => {}
            [] if cursor.eat(b'#') => return Err("PTX with preprocessor lines: run it through `cpp -P` first"),
            _ => return Err("damaged PTX: a directive was expected"),
        }
        Ok(())
    }

    fn function(&mut self, cursor: &mut Cursor<'a>, is_kernel: bool, is_visible: bool) -> Result<(), &'static str> {
        let results = Declaration::parse_list(cursor);
        let name = cursor.word();
        let parameters = Declaration::parse_list(cursor);
        let mut function = Function {
            name,
            parameters,
            results,
            body: None,
            required_size: None,
            max_size: None,
            is_kernel,
            is_visible,
        };
        while !cursor.eat(b';') {
            if cursor.eat(b'{') {
                let start = cursor.at;
                cursor.skip_block().then_some(()).ok_or("truncated PTX: a function has no end")?;
                function.body = Some(start..cursor.at - 1);
                break;
            }
            match cursor.word() {
                b".reqntid" => function.required_size = Some(sides(cursor)),
                b".maxntid" => function.max_size = Some(sides(cursor)),
                b".pragma" => _ = cursor.skip_statement(),
                [] if cursor.peek().is_none() => return Err("truncated PTX: a function has no body"),
                [] => cursor.at += 1,
                _ => {}
            }
        }
        match self.symbols.get(name) {
            Some(&Symbol::Function(_)) if function.body.is_none() => {}
            Some(&Symbol::Function(declared)) => self.functions[declared as usize] = function,
            _ => {
                self.symbols.insert(name, Symbol::Function(self.functions.len() as u32));
                self.functions.push(function);
            }
        }
        Ok(())
    }

    pub fn text(&self) -> &'a [u8] {
        self.text
    }

    /// The index in `functions` of an entry.
    pub fn kernel_function(&self, entry: usize) -> u32 {
        self.kernels[entry]
    }
}

fn version(word: &[u8]) -> Option<[u32; 2]> {
    let (major, minor) = str::from_utf8(word).ok()?.split_once('.')?;
    Some([major.parse().ok()?, minor.parse().ok()?])
}

fn sides(cursor: &mut Cursor) -> [u32; 3] {
    [0, 1, 2]
        .map(|axis| (axis == 0 || cursor.eat(b',')).then(|| cursor.integer()?.try_into().ok()).flatten().unwrap_or(1))
}
