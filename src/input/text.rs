//! The text files that users write: launch files, baselines and the configuration.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::files::read_at_most;
use crate::notice::{Notice, Span};

pub const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub struct TextFile {
    pub path: PathBuf,
    pub text: Arc<str>,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<TextFile, Notice> {
        let bytes = File::open(path).and_then(|file| read_at_most(file, 0, MAX_TEXT_BYTES));
        let bytes = bytes.map_err(|cause| Notice::error(cause).about(path.display()))?;
        let text = str::from_utf8(&bytes)
            .map_err(|cause| Notice::error(format!("not UTF-8 text: {cause}")).about(path.display()))?;
        Ok(TextFile { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').into() })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T, Notice> {
        toml::from_str(&self.text)
            .map_err(|error| self.point_at(error.span().unwrap_or_default(), Notice::error(error.message())))
    }

    pub fn point_at(&self, range: Range<usize>, notice: Notice) -> Notice {
        Notice { span: Some(Span { text: self.text.clone(), range }), ..notice.about(self.path.display()) }
    }
}
