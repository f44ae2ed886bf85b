//! Places in the user's source and in the binary.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
    /// 0 where it is unknown.
    pub column: u32,
}

/// An instruction as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListingLine {
    /// The line in PTX; the instruction's number in SPIR-V.
    pub number: u32,
    pub text: String,
}

impl SourceLine {
    /// The line that the user wrote, among those of an instruction and of the calls around it, innermost first.
    pub(crate) fn of_user(lines: impl IntoIterator<Item = Self>) -> Option<Self> {
        lines.into_iter().min_by_key(|line| (line.is_installed(), line.is_header()))
    }

    fn is_installed(&self) -> bool {
        self.file.split(['/', '\\']).any(|folder| folder == "include")
    }

    fn is_header(&self) -> bool {
        let extension = std::path::Path::new(&self.file).extension().and_then(|extension| extension.to_str());
        extension.is_none_or(|extension| {
            ["h", "hh", "hpp", "hxx", "cuh", "inl"].iter().any(|header| extension.eq_ignore_ascii_case(header))
        })
    }
}
