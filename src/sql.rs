//! Quoting. Every name or text that goes into SQL, for DuckDB or Postgres, goes through here.

use crate::error::{Result, bail};

fn quote(text: &str, mark: &str) -> String {
    format!("{mark}{}{mark}", text.replace(mark, &mark.repeat(2)))
}

pub fn identifier(name: &str) -> String {
    quote(name, "\"")
}

pub fn literal(text: &str) -> String {
    quote(text, "'")
}

/// `"a"."b"."c"`.
pub fn path(parts: &[&str]) -> String {
    parts.iter().map(|part| identifier(part)).collect::<Vec<_>>().join(".")
}

/// A pattern for DuckDB's `glob` that matches `path` itself.
pub fn glob(path: &str) -> String {
    path.replace('[', "[[]").replace('*', "[*]")
}

/// Joins with commas.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// Reads a dotted name as users write it: `orders`, `sales.orders`, `"odd.name"`.
pub fn split_path(text: &str) -> Result<Vec<String>> {
    let (mut parts, mut part) = (Vec::new(), String::new());
    let mut quoted = false;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => quoted = !quoted,
            '.' if !quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(character),
        }
    }
    if quoted {
        bail!(Invalid, "the name {} has an unclosed double quote", literal(text));
    }
    parts.push(part);
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_quoted_path_reads_back(schema in "[a.\"' é]{0,6}", table in "[a.\"' é]{0,6}") {
            assert_eq!(split_path(&path(&[&schema, &table])).unwrap(), [schema, table]);
        }
    }

    #[test]
    fn an_unclosed_quote_is_refused() {
        assert!(split_path("sales.\"orders").is_err());
    }
}
