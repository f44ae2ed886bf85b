//! C++ symbols, as people write them.

use cpp_demangle::{DemangleOptions, Symbol};

const MAX_SHORT_NAME: usize = 80;

fn demangled(symbol: &str, options: DemangleOptions) -> Option<String> {
    let text = symbol.starts_with("_Z").then(|| Symbol::new(symbol))?.ok()?.demangle_with_options(&options).ok()?;
    // SYCL names a kernel by the `typeinfo` symbol of a class.
    Some(text.strip_prefix("typeinfo name for ").map_or(text.clone(), str::to_owned))
}

/// The whole name; a symbol that is not mangled is returned as it is.
pub fn full_name(symbol: &str) -> String {
    demangled(symbol, DemangleOptions::new()).unwrap_or_else(|| symbol.to_owned())
}

/// The name without parameters, and without template arguments where it would be long.
pub fn short_name(symbol: &str) -> String {
    let name =
        demangled(symbol, DemangleOptions::new().no_params().no_return_type()).unwrap_or_else(|| symbol.to_owned());
    let name = without(&name.replace("(anonymous namespace)::", ""), ['(', ')'], "");
    let name = if name.len() > MAX_SHORT_NAME { without(&name, ['<', '>'], "<...>") } else { name };
    match name.char_indices().nth(2 * MAX_SHORT_NAME) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name,
    }
}

/// The last part of a variable's name: `tile` for `blur(float*)::tile`, and for clang's `blur.tile`.
pub fn variable_name(symbol: &str) -> String {
    let name = full_name(symbol);
    let last = name.rsplit("::").next().unwrap_or_default();
    last.split_once('.')
        .filter(|(_, local)| local.starts_with(char::is_alphabetic))
        .map_or(last, |(_, local)| local)
        .to_owned()
}

/// `text` with each outermost pair of brackets, and all between them, replaced.
pub fn without(text: &str, [open, close]: [char; 2], replacement: &str) -> String {
    let mut depth = 0_usize;
    let mut kept = String::new();
    for character in text.chars() {
        if character == open {
            kept.push_str(if depth == 0 { replacement } else { "" });
            depth += 1;
        } else if character == close && depth > 0 {
            depth -= 1;
        } else if depth == 0 {
            kept.push(character);
        }
    }
    kept
}

/// The name of a function in no namespace, mangled or not.
pub(crate) fn base_name(symbol: &str) -> &str {
    let unmangled = || {
        let rest = symbol.strip_prefix("_Z")?;
        let (length, rest) = rest.split_at(rest.find(|character: char| !character.is_ascii_digit())?);
        rest.get(..length.parse().ok()?)
    };
    unmangled().unwrap_or(symbol)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        assert_eq!(short_name("_ZTSZN3Rod4stepERN4sycl3_V15queueEE8HeatStep"), "Rod::step::HeatStep");
        assert_eq!(short_name("_Z8row_normIdEvPKT_PS0_i"), "row_norm<double>");
        assert_eq!(variable_name("_ZZ9laplacianE4tile"), "tile");
        assert_eq!(variable_name("smooth.tile"), "tile");
        assert_eq!(base_name("_Z13get_global_idj"), "get_global_id");
    }
}
