//! Reads launch files.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

use super::given::{Given, ReadFile, Reader};
use super::matching::{LaunchIndex, ModuleName};
use super::{LaunchError, Target, long_lists};
use crate::module::Module;

#[derive(Clone, Debug, Default)]
pub struct LaunchFile {
    pub target: Target,
    pub launches: Vec<Launch>,
    index: LaunchIndex,
}

/// One `[[launch]]` table.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: String,
    /// Where the kernel's name stands in the file.
    pub span: Range<usize>,
    /// A glob over names and paths.
    pub module: Option<String>,
    pub workgroup: Option<[u32; 3]>,
    pub groups: Option<[u64; 3]>,
    /// The size of the launch in invocations.
    pub global: Option<[u64; 3]>,
    pub(super) global_offset: Option<Spanned<[u64; 3]>>,
    pub dynamic_shared: Option<u64>,
    /// Whether local arguments lie back to back.
    pub is_packed: bool,
    pub(super) args: Option<Spanned<Vec<Spanned<Given>>>>,
    pub(super) push: Option<Spanned<Vec<Spanned<Given>>>>,
    pub(super) bindings: Vec<(u32, u32, Spanned<Given>)>,
    pub(super) specs: Vec<(u32, Spanned<Given>)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawFile {
    #[serde(default)]
    target: Target,
    #[serde(default)]
    launch: Vec<RawLaunch>,
}

type RawValues = Spanned<Vec<Spanned<toml::Value>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawLaunch {
    module: Option<String>,
    kernel: Spanned<String>,
    workgroup: Option<Spanned<Vec<u32>>>,
    groups: Option<Spanned<Vec<u64>>>,
    global: Option<Spanned<Vec<u64>>>,
    global_offset: Option<Spanned<Vec<u64>>>,
    dynamic_shared: Option<u64>,
    local_layout: Option<Spanned<String>>,
    args: Option<RawValues>,
    push: Option<RawValues>,
    #[serde(default)]
    bindings: Vec<Spanned<toml::Table>>,
    #[serde(default)]
    spec: BTreeMap<String, Spanned<toml::Value>>,
}

impl LaunchFile {
    /// `read_file` gives the bytes of a buffer's `file`.
    pub fn parse(text: &str, read_file: ReadFile) -> Result<Self, LaunchError> {
        let mut reader = Reader::new(read_file);
        let raw: RawFile = toml::from_str(&long_lists::take(text, &mut reader)?)
            .map_err(|error| LaunchError::new(error.message(), error.span().unwrap_or_default()))?;
        let launches: Vec<_> = raw.launch.into_iter().map(|launch| launch.check(&reader)).collect::<Result<_, _>>()?;
        Ok(Self { target: raw.target, index: LaunchIndex::new(&launches), launches })
    }

    /// For each entry of a module, the indices of its launches. An exact name wins over a part of one.
    pub fn matching(&self, module_name: &str, module: &Module) -> Vec<Vec<usize>> {
        self.matching_at(ModuleName { name: module_name, path: "" }, module)
    }

    /// The same for a module in a file, which a launch may pick by its path.
    pub fn matching_at(&self, name: ModuleName, module: &Module) -> Vec<Vec<usize>> {
        self.index.matching(name, module.entries())
    }
}

impl RawLaunch {
    fn check(self, reader: &Reader) -> Result<Launch, LaunchError> {
        if let (Some(_), Some(global)) = (&self.groups, &self.global) {
            return Err(LaunchError::new("give `groups` or `global`, not both", global.span()));
        }
        let value = |raw: &Spanned<toml::Value>| spanned(raw.span(), reader.value(raw.get_ref()));
        let list = |raw: RawValues| {
            Ok(Spanned::new(raw.span(), raw.get_ref().iter().map(value).collect::<Result<_, LaunchError>>()?))
        };
        let spec = |(id, raw): (&String, &Spanned<toml::Value>)| {
            Ok((
                id.parse()
                    .map_err(|_| LaunchError::new(format!("`{id}` is not the number of a `SpecId`"), raw.span()))?,
                value(raw)?,
            ))
        };
        let is_packed = match &self.local_layout {
            Some(layout) if layout.get_ref().eq_ignore_ascii_case("packed") => true,
            Some(layout) if !layout.get_ref().eq_ignore_ascii_case("aligned") => {
                return Err(LaunchError::new("`local_layout` is \"aligned\" or \"packed\"", layout.span()));
            }
            _ => false,
        };
        Ok(Launch {
            span: self.kernel.span(),
            kernel: self.kernel.into_inner(),
            module: self.module,
            workgroup: self.workgroup.map(sides).transpose()?,
            groups: self.groups.map(sides).transpose()?,
            global: self.global.map(sides).transpose()?,
            global_offset: self.global_offset.map(offsets).transpose()?,
            dynamic_shared: self.dynamic_shared,
            is_packed,
            args: self.args.map(list).transpose()?,
            push: self.push.map(list).transpose()?,
            bindings: self.bindings.into_iter().map(|table| binding(table, reader)).collect::<Result<_, _>>()?,
            specs: self.spec.iter().map(spec).collect::<Result<_, LaunchError>>()?,
        })
    }
}

fn spanned<T>(span: Range<usize>, result: Result<T, String>) -> Result<Spanned<T>, LaunchError> {
    result.map(|value| Spanned::new(span.clone(), value)).map_err(|message| LaunchError::new(message, span))
}

fn sides<T: Copy + From<u8> + PartialEq>(given: Spanned<Vec<T>>) -> Result<[T; 3], LaunchError> {
    let sides = given.get_ref();
    if !(1..=3).contains(&sides.len()) || sides.contains(&T::from(0)) {
        return Err(LaunchError::new("a size has one to three sides, each at least 1", given.span()));
    }
    Ok([0, 1, 2].map(|axis| sides.get(axis).copied().unwrap_or(T::from(1))))
}

fn offsets(given: Spanned<Vec<u64>>) -> Result<Spanned<[u64; 3]>, LaunchError> {
    let offsets = given.get_ref();
    if !(1..=3).contains(&offsets.len()) {
        return Err(LaunchError::new("an offset has one to three numbers", given.span()));
    }
    Ok(Spanned::new(given.span(), [0, 1, 2].map(|axis| offsets.get(axis).copied().unwrap_or(0))))
}

fn binding(table: Spanned<toml::Table>, reader: &Reader) -> Result<(u32, u32, Spanned<Given>), LaunchError> {
    let span = table.span();
    let mut table = table.into_inner();
    let mut number = |key: &str, default| {
        let number = table.remove(key).map_or(default, |value| value.as_integer()?.try_into().ok());
        number.ok_or_else(|| LaunchError::new(format!("a binding needs a number for `{key}`"), span.clone()))
    };
    let set = number("set", Some(0))?;
    let binding = number("binding", None)?;
    let given = if table.is_empty() { Ok(Given::Unknown) } else { reader.table(&table) };
    Ok((set, binding, spanned(span, given)?))
}
