//! Reads the long lists in `values` piece by piece.
//!
//! The TOML parser holds all that it is given at once, at over 100 bytes for each number. So a long list is read in
//! pieces, and the rest of the file is parsed with a short stand-in where it was. Every offset stays the same.

use std::ops::Range;

use serde::Deserialize;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::LaunchError;
use super::given::{Given, Reader};

const PIECE_TOKENS: usize = 16 << 10;
/// The parser refuses less than this, and says so.
const MAX_DEPTH: usize = 128;
/// The only key of a stand-in. Its value is an index into [`Reader::long_lists`].
pub(super) const STAND_IN_KEY: &str = "\0";

/// A list or an inline table that is not closed yet.
struct Open {
    /// Of the bracket, and of each comma that ends a piece.
    cuts: Vec<usize>,
    /// How many tokens lie before the last cut, and how many after it.
    tokens_cut: usize,
    tokens: usize,
    is_in_values: bool,
}

/// Hands the long lists to `reader`, and returns the text without them.
pub(super) fn take(text: &str, reader: &mut Reader) -> Result<String, LaunchError> {
    let mut rest = text.to_owned();
    let mut open: Vec<Open> = Vec::new();
    let mut last_word = "";
    for token in Source::new(text).lex() {
        let span = token.span().start()..token.span().end();
        match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                if open.len() == MAX_DEPTH {
                    return Err(LaunchError::new("lists and tables are nested too deep here", span));
                }
                let is_in_values = last_word == "values" || open.last().is_some_and(|outer| outer.is_in_values);
                open.push(Open { cuts: vec![span.start], tokens_cut: 0, tokens: 0, is_in_values });
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                let Some(mut closed) = open.pop() else { continue };
                let whole = closed.cuts[0]..span.end;
                let is_list = text[whole.clone()].starts_with('[') && text[whole.clone()].ends_with(']');
                if is_list && closed.is_in_values && closed.tokens_cut + closed.tokens >= PIECE_TOKENS {
                    closed.cuts.push(span.start);
                    let list = read_pieces(&rest, &closed.cuts, reader)?;
                    replace(&mut rest, whole, reader.long_lists.len());
                    reader.long_lists.push(list);
                } else if let Some(outer) = open.last_mut() {
                    outer.tokens += closed.tokens_cut + closed.tokens;
                }
            }
            TokenKind::Atom | TokenKind::BasicString | TokenKind::LiteralString => {
                last_word = text[span.clone()].trim_matches(['"', '\'']);
            }
            _ => {}
        }
        if let Some(innermost) = open.last_mut() {
            innermost.tokens += 1;
            if token.kind() == TokenKind::Comma && innermost.tokens >= PIECE_TOKENS {
                innermost.cuts.push(span.start);
                innermost.tokens_cut += std::mem::take(&mut innermost.tokens);
            }
        }
    }
    Ok(rest)
}

/// A list of lists, which lies in memory as the flat list would.
fn read_pieces(text: &str, cuts: &[usize], reader: &Reader) -> Result<Given, LaunchError> {
    let read = |ends: &[usize]| {
        // The piece keeps its comma, so that the parser sees an empty place before it.
        let piece = &text[ends[0] + 1..=ends[1]];
        let piece = format!("[{}]", piece.strip_suffix(']').unwrap_or(piece));
        let value = toml::de::ValueDeserializer::parse(&piece).and_then(toml::Value::deserialize).map_err(|error| {
            let span = error.span().unwrap_or_default();
            LaunchError::new(error.message(), ends[0] + span.start..ends[0] + span.end)
        })?;
        reader.value(&value).map_err(|message| LaunchError::new(message, ends[0]..ends[1]))
    };
    cuts.windows(2).map(read).collect::<Result<_, _>>().map(Given::Struct)
}

fn replace(text: &mut String, list: Range<usize>, index: usize) {
    let stand_in = toml::Value::Table(toml::Table::from_iter([(STAND_IN_KEY.to_owned(), (index as i64).into())]));
    let stand_in = stand_in.to_string();
    let padding = " ".repeat(list.len() - stand_in.len());
    text.replace_range(list, &(stand_in + &padding));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Module;
    use crate::launch::{LaunchFile, Setting};

    fn parse(values: &str, after: &str) -> (String, Result<LaunchFile, LaunchError>) {
        let text = format!("[[launch]]\nkernel = 'k'\nargs = [{{ buffer = 9999999, values = {values} }}]\n{after}");
        let parsed = LaunchFile::parse(&text, &|_| unreachable!());
        (text, parsed)
    }

    #[test]
    fn a_long_list_gives_the_bytes_that_it_states() {
        let count = 3 * PIECE_TOKENS as u64;
        let numbers: String = (0..count).map(|number| format!("{number}, # a ] and a ,\n")).collect();
        let file = parse(&format!("[[{numbers}], '?', {{ u8 = 7 }}, {numbers}]"), "").1.unwrap();
        let module = Module::parse(b".version 8.0 .target sm_80 .address_size 64 .entry k(.param .u64 p) { ret; }");
        let setting = Setting::of_launch(&module.unwrap().kernel(0).unwrap(), &file.target, &file.launches[0]).unwrap();
        let content = &setting.allocations[0].content;
        for start in [0, 4 * count + 12] {
            assert!((0..count).all(|number| content.read(start + 4 * number, 32) == Some(number)));
        }
        assert_eq!((content.byte(4 * count), content.byte(4 * count + 8)), (None, Some(7)));
        assert_eq!(content.stated_length() as u64, 8 * count + 12);
    }

    #[test]
    fn a_mistake_in_or_after_a_long_list_is_pointed_at() {
        let numbers = "1,\n".repeat(PIECE_TOKENS);
        for (values, after, mistake) in
            [(format!("[{numbers} 2x, {numbers}]"), "", "x"), (format!("[{numbers}]"), "workgrup = [1]", "workgrup")]
        {
            let (text, parsed) = parse(&values, after);
            assert!(text[parsed.unwrap_err().span].contains(mistake));
        }
        assert!(parse(&format!("[{numbers}, 1]"), "").1.is_err());
        assert!(parse(&"[".repeat(100_000), "").1.is_err());
    }
}
