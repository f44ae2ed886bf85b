//! Reads launch files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

use super::{LaunchError, Target};
use crate::ir::arithmetic::mask;
use crate::kernel::Scalar;
use crate::module::Module;

pub type ReadFile<'a> = &'a dyn Fn(&str) -> std::io::Result<Vec<u8>>;

#[derive(Clone, Debug, Default)]
pub struct LaunchFile {
    pub target: Target,
    pub launches: Vec<Launch>,
}

/// One `[[launch]]` table.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: String,
    /// Where the kernel's name stands in the file.
    pub span: Range<usize>,
    module: Option<WildMatch>,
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

/// A value that the host passes.
#[derive(Clone, Debug)]
pub(super) enum Given {
    Unknown,
    /// A bare number, which takes the type that the binary has there.
    Number(Number),
    Typed(Scalar, u64),
    Buffer {
        size: u64,
        offset: u64,
        content: Content,
    },
    Host(u64),
    Local(u64),
    Struct(Vec<Given>),
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Unknown,
    Values(Vec<Given>),
    Bytes(Arc<[u8]>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i64),
    Float(f64),
    Bool(bool),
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
        let raw: RawFile = toml::from_str(text)
            .map_err(|error| LaunchError::new(error.message(), error.span().unwrap_or_default()))?;
        let launches = raw.launch.into_iter().map(|launch| launch.check(read_file)).collect::<Result<_, _>>()?;
        Ok(Self { target: raw.target, launches })
    }

    /// For each entry of a module, the indices of its launches. An exact name wins over a part of one.
    pub fn matching(&self, module_name: &str, module: &Module) -> Vec<Vec<usize>> {
        let entries = module.entries();
        let mut matches = vec![Vec::new(); entries.len()];
        let mut full_names = None;
        let stem = module_name.strip_suffix(".spv").or(module_name.strip_suffix(".ptx")).unwrap_or(module_name);
        let is_here =
            |launch: &Launch| launch.module.as_ref().is_none_or(|glob| glob.matches(module_name) || glob.matches(stem));
        for (index, launch) in self.launches.iter().enumerate().filter(|(_, launch)| is_here(launch)) {
            let names = full_names.get_or_insert_with(|| {
                entries.iter().map(|entry| [entry.full_name(), entry.short_name()]).collect::<Vec<_>>()
            });
            let is_exact =
                |entry: &usize| entries[*entry].name == launch.kernel || names[*entry].contains(&launch.kernel);
            let has_exact = (0..entries.len()).any(|entry| is_exact(&entry));
            for entry in (0..entries.len())
                .filter(|entry| if has_exact { is_exact(entry) } else { names[*entry][0].contains(&launch.kernel) })
            {
                matches[entry].push(index);
            }
        }
        matches
    }
}

impl RawLaunch {
    fn check(self, read_file: ReadFile) -> Result<Launch, LaunchError> {
        if let (Some(_), Some(global)) = (&self.groups, &self.global) {
            return Err(LaunchError::new("give `groups` or `global`, not both", global.span()));
        }
        let value = |raw: &Spanned<toml::Value>| spanned(raw.span(), Given::new(raw.get_ref(), read_file));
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
            module: self.module.as_deref().map(WildMatch::new),
            workgroup: self.workgroup.map(sides).transpose()?,
            groups: self.groups.map(sides).transpose()?,
            global: self.global.map(sides).transpose()?,
            global_offset: self.global_offset.map(offsets).transpose()?,
            dynamic_shared: self.dynamic_shared,
            is_packed,
            args: self.args.map(list).transpose()?,
            push: self.push.map(list).transpose()?,
            bindings: self.bindings.into_iter().map(|table| binding(table, read_file)).collect::<Result<_, _>>()?,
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

fn binding(table: Spanned<toml::Table>, read_file: ReadFile) -> Result<(u32, u32, Spanned<Given>), LaunchError> {
    let (span, mut table) = (table.span(), table.into_inner());
    let mut number = |key: &str, default| {
        let number = table.remove(key).map_or(default, |value| value.as_integer()?.try_into().ok());
        number.ok_or_else(|| LaunchError::new(format!("a binding needs a number for `{key}`"), span.clone()))
    };
    let (set, binding) = (number("set", Some(0))?, number("binding", None)?);
    let given = if table.is_empty() { Ok(Given::Unknown) } else { Given::from_table(&table, read_file) };
    Ok((set, binding, spanned(span, given)?))
}

impl Given {
    fn new(value: &toml::Value, read_file: ReadFile) -> Result<Self, String> {
        match value {
            toml::Value::String(text) if text == "?" => Ok(Self::Unknown),
            toml::Value::Array(members) => {
                members.iter().map(|member| Self::new(member, read_file)).collect::<Result<_, _>>().map(Self::Struct)
            }
            toml::Value::Table(table) => Self::from_table(table, read_file),
            _ => Number::new(value).map(Self::Number),
        }
    }

    fn from_table(table: &toml::Table, read_file: ReadFile) -> Result<Self, String> {
        let bytes = |key: &str| {
            table
                .get(key)
                .map_or(Some(0), |value| value.as_integer()?.try_into().ok())
                .ok_or(format!("`{key}` is a number of bytes"))
        };
        if table.contains_key("buffer") {
            if let Some(key) = table.keys().find(|key| !["buffer", "offset", "values", "file"].contains(&key.as_str()))
            {
                return Err(format!("unknown key `{key}`: a `buffer` takes `offset`, and `values` or `file`"));
            }
            let content = match (
                table.get("values").map(|values| Self::new(values, read_file)).transpose()?,
                table.get("file"),
            ) {
                (None, None) => Content::Unknown,
                (Some(Self::Struct(values)), None) => Content::Values(values),
                (None, Some(toml::Value::String(path))) => {
                    Content::Bytes(read_file(path).map_err(|error| format!("cannot read `{path}`: {error}"))?.into())
                }
                _ => return Err("a buffer's content is either a list in `values` or a path in `file`".to_owned()),
            };
            let (size, offset) = (bytes("buffer")?, bytes("offset")?);
            return if offset <= size {
                Ok(Self::Buffer { size, offset, content })
            } else {
                Err("`offset` is past the end of the buffer".to_owned())
            };
        }
        let mut entries = table.iter();
        let (Some((key, value)), None) = (entries.next(), entries.next()) else {
            return Err(format!("a table here has one key: {VALUE_KEYS}"));
        };
        let scalar = match key.as_str() {
            "host" => return bytes(key).map(Self::Host),
            "local" => return bytes(key).map(Self::Local),
            "i8" | "u8" => Scalar::Integer(8),
            "i16" | "u16" => Scalar::Integer(16),
            "i32" | "u32" => Scalar::Integer(32),
            "i64" | "u64" => Scalar::Integer(64),
            "f16" => Scalar::Float(16),
            "f32" => Scalar::Float(32),
            "f64" => Scalar::Float(64),
            _ => return Err(format!("unknown key `{key}`, expected {VALUE_KEYS}")),
        };
        Ok(Self::Typed(scalar, Number::new(value)?.bits(scalar)?))
    }
}

const VALUE_KEYS: &str =
    "`buffer`, `host`, `local`, or a type from `i8` to `i64`, `u8` to `u64`, `f16`, `f32` or `f64`";

impl Number {
    fn new(value: &toml::Value) -> Result<Self, String> {
        match *value {
            toml::Value::Integer(integer) => Ok(Self::Integer(integer)),
            toml::Value::Float(float) => Ok(Self::Float(float)),
            toml::Value::Boolean(flag) => Ok(Self::Bool(flag)),
            _ => Err(format!(
                "expected a number, `true`, `false`, \"?\", a list or a table, and found a {}",
                value.type_str()
            )),
        }
    }

    /// The type of a bare number where the binary has only bytes.
    pub fn own_type(self) -> Scalar {
        match self {
            Self::Integer(_) => Scalar::Integer(32),
            Self::Float(_) => Scalar::Float(32),
            Self::Bool(_) => Scalar::Integer(8),
        }
    }

    pub fn bits(self, scalar: Scalar) -> Result<u64, String> {
        let width = scalar.width();
        match (self, scalar) {
            (Self::Bool(flag), _) => Ok(flag.into()),
            (Self::Integer(integer), Scalar::Float(_)) => Self::Float(integer as f64).bits(scalar),
            (Self::Integer(integer), _) if (-(1_i128 << (width - 1))..1 << width).contains(&integer.into()) => {
                Ok(integer as u64 & mask(width))
            }
            (Self::Integer(integer), _) => Err(format!("{integer} does not fit a {scalar}")),
            // PTX may declare a float as plain bits.
            (Self::Float(float), Scalar::Float(16) | Scalar::Integer(16)) => {
                Ok(half::f16::from_f64(float).to_bits().into())
            }
            (Self::Float(float), Scalar::Float(32) | Scalar::Integer(32)) => Ok((float as f32).to_bits().into()),
            (Self::Float(float), Scalar::Float(64) | Scalar::Integer(64)) => Ok(float.to_bits()),
            (Self::Float(float), _) => Err(format!("{float} is not a {scalar}")),
        }
    }
}
