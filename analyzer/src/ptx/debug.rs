//! Source lines and readable instructions. Nothing here runs until there is something to report.

use super::PtxModule;
use super::cursor::Cursor;
use crate::source::{ListingLine, SourceLine};

const MAX_LISTED_LINE: usize = 160;

/// A file's number, a line and a column.
type Location = [u64; 3];

impl PtxModule<'_> {
    pub(super) fn line_number(&self, position: u32) -> u32 {
        let ends = self.line_ends.get_or_init(|| memchr::memchr_iter(b'\n', self.text).map(|end| end as u32).collect());
        ends.partition_point(|&end| end < position) as u32 + 1
    }

    /// The source line of the instruction at `position`, then those of the calls that it was inlined from.
    pub(crate) fn source_lines(&self, position: u32) -> Vec<SourceLine> {
        if self.files.is_empty() {
            return Vec::new();
        }
        let position = position as usize;
        let bodies = self.functions.iter().filter_map(|function| function.body.clone());
        let Some(body) =
            bodies.into_iter().find(|body| body.contains(&position)).filter(|_| self.text[position] != b'.')
        else {
            return Vec::new();
        };
        let earlier = memchr::memmem::rfind_iter(&self.text[body.start..position], b".loc");
        let mut directives = earlier.filter_map(|start| read_loc(&mut Cursor::new(self.text, body.start + start)));

        let mut chain = Vec::new();
        let mut next = directives.find(|(location, _)| location[1] > 0);
        while let Some((location, inlined_at)) = next {
            chain.push(location);
            next = inlined_at.map(|call| directives.find(|(location, _)| *location == call).unwrap_or((call, None)));
        }
        let line = |[file, line, column]: Location| {
            Some(SourceLine {
                file: String::from_utf8_lossy(self.files.get(&file)?).into_owned(),
                line: line as u32,
                column: column as u32,
            })
        };
        chain.into_iter().filter_map(line).collect()
    }

    pub(crate) fn source_files(&self) -> Vec<String> {
        self.files.values().map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    pub(crate) fn listing(&self, positions: &[u32]) -> Vec<ListingLine> {
        let line = |&position: &u32| {
            let rest = &self.text[position as usize..];
            let statement = rest.split_inclusive(|&byte| byte == b';').next().unwrap_or_default();
            let is_directive = statement.starts_with(b".");
            let statement = statement.split(|&byte| is_directive && byte == b'\n').next().unwrap_or_default();
            let text = String::from_utf8_lossy(&statement[..statement.len().min(MAX_LISTED_LINE)]);
            ListingLine {
                number: self.line_number(position),
                text: text.split_whitespace().collect::<Vec<_>>().join(" "),
            }
        };
        positions.iter().map(line).collect()
    }
}

/// `.loc 1 27 86, function_name $name, inlined_at 1 6 9`.
fn read_loc(cursor: &mut Cursor) -> Option<(Location, Option<Location>)> {
    let location = |cursor: &mut Cursor| Some([cursor.integer()?, cursor.integer()?, cursor.integer()?]);
    let own = (cursor.word() == b".loc").then(|| location(cursor))??;
    while cursor.eat(b',') {
        if cursor.word() == b"inlined_at" {
            return Some((own, location(cursor)));
        }
        cursor.word();
        if cursor.eat(b'+') {
            cursor.integer();
        }
    }
    Some((own, None))
}
