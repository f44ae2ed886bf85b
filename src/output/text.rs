//! Wording, and keeping text from a module harmless.

use std::fmt::Display;

pub use kscan_analyzer::plural::counted;
use kscan_rules::Level;

/// How many names a message lists before it counts the rest.
const FEW: usize = 5;

/// One line of text that no terminal and no CI runner takes for a command.
pub fn inert(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => line.push(character),
            _ if is_unprintable(character) => line.extend(character.escape_default()),
            _ => line.push(character),
        }
    }
    // GitHub obeys `::` at the start of a line; it and Azure Pipelines obey these two anywhere.
    let line = line.replace("##[", "##\\[").replace("##vso[", "##vso\\[");
    if line.trim_start().starts_with("::") { line.replacen("::", ":\\:", 1) } else { line }
}

/// [`inert`], for text that may have several lines.
pub fn inert_lines(text: &str) -> String {
    text.split('\n').map(inert).collect::<Vec<_>>().join("\n")
}

/// Control characters, line separators, and the marks that reorder the text around them.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `a, b, c, d, e and 7 more`.
pub fn first_few(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = items.len().saturating_sub(FEW);
    let listed = items.take(FEW).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{listed} and {more} more") } else { listed }
}

pub fn level_name(level: Level) -> &'static str {
    match level {
        Level::Error => "error",
        Level::Warning => "warning",
        Level::Note => "note",
    }
}
