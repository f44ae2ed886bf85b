//! The values in a launch file, before a kernel gives them their types.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Bytes;
use super::long_lists::STAND_IN_KEY;
use crate::ir::arithmetic::mask;
use crate::kernel::Scalar;

pub type ReadFile<'a> = &'a dyn Fn(&str) -> std::io::Result<Vec<u8>>;

/// A value that the host passes.
#[derive(Clone, Debug)]
pub(super) enum Given {
    Unknown,
    /// A bare number, which takes the type that the binary has there.
    Number(Number),
    Typed(Scalar, u64),
    Buffer(Box<Buffer>),
    Host(u64),
    Local(u64),
    Struct(Arc<[Given]>),
}

#[derive(Clone, Debug)]
pub(super) struct Buffer {
    pub size: u64,
    pub offset: u64,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Unknown,
    Values(Arc<[Given]>),
    Bytes(Bytes),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i64),
    Float(f64),
    Bool(bool),
}

/// Turns TOML values into [`Given`]s.
pub(super) struct Reader<'a> {
    read_file: ReadFile<'a>,
    /// By path, as many launches may name one large file.
    files: RefCell<FxHashMap<String, Bytes>>,
    pub long_lists: Vec<Given>,
}

impl<'a> Reader<'a> {
    pub fn new(read_file: ReadFile<'a>) -> Self {
        Self { read_file, files: RefCell::default(), long_lists: Vec::new() }
    }

    pub fn value(&self, value: &toml::Value) -> Result<Given, String> {
        match value {
            toml::Value::String(text) if text == "?" => Ok(Given::Unknown),
            toml::Value::Array(members) => {
                members.iter().map(|member| self.value(member)).collect::<Result<_, _>>().map(Given::Struct)
            }
            toml::Value::Table(table) => self.table(table),
            _ => Number::new(value).map(Given::Number),
        }
    }

    pub fn table(&self, table: &toml::Table) -> Result<Given, String> {
        if table.contains_key("buffer") {
            return self.buffer(table).map(|buffer| Given::Buffer(Box::new(buffer)));
        }
        let mut entries = table.iter();
        let (Some((key, value)), None) = (entries.next(), entries.next()) else {
            return Err(format!("a table here has one key: {VALUE_KEYS}"));
        };
        let scalar = match key.as_str() {
            "host" => return byte_count(table, key).map(Given::Host),
            "local" => return byte_count(table, key).map(Given::Local),
            STAND_IN_KEY
                if let Some(list) = value.as_integer().and_then(|index| self.long_lists.get(index as usize)) =>
            {
                return Ok(list.clone());
            }
            "i8" | "u8" => Scalar::Integer(8),
            "i16" | "u16" => Scalar::Integer(16),
            "i32" | "u32" => Scalar::Integer(32),
            "i64" | "u64" => Scalar::Integer(64),
            "f16" => Scalar::Float(16),
            "f32" => Scalar::Float(32),
            "f64" => Scalar::Float(64),
            _ => return Err(format!("unknown key `{key}`, expected {VALUE_KEYS}")),
        };
        Ok(Given::Typed(scalar, Number::new(value)?.bits(scalar)?))
    }

    fn buffer(&self, table: &toml::Table) -> Result<Buffer, String> {
        if let Some(key) = table.keys().find(|key| !["buffer", "offset", "values", "file"].contains(&key.as_str())) {
            return Err(format!("unknown key `{key}`: a `buffer` takes `offset`, and `values` or `file`"));
        }
        let values = table.get("values").map(|values| self.value(values)).transpose()?;
        let content = match (values, table.get("file")) {
            (None, None) => Content::Unknown,
            (Some(Given::Struct(values)), None) => Content::Values(values),
            (None, Some(toml::Value::String(path))) => Content::Bytes(self.file(path)?),
            _ => return Err("a buffer's content is either a list in `values` or a path in `file`".to_owned()),
        };
        let size = byte_count(table, "buffer")?;
        let offset = byte_count(table, "offset")?;
        if offset > size {
            return Err("`offset` is past the end of the buffer".to_owned());
        }
        Ok(Buffer { size, offset, content })
    }

    fn file(&self, path: &str) -> Result<Bytes, String> {
        let mut files = self.files.borrow_mut();
        if !files.contains_key(path) {
            let bytes = (self.read_file)(path).map_err(|error| format!("cannot read `{path}`: {error}"))?;
            files.insert(path.to_owned(), Bytes::padded(bytes));
        }
        Ok(files[path].clone())
    }
}

fn byte_count(table: &toml::Table, key: &str) -> Result<u64, String> {
    let count = table.get(key).map_or(Some(0), |value| value.as_integer()?.try_into().ok());
    count.ok_or_else(|| format!("`{key}` is a number of bytes"))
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
