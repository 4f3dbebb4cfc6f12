//! Names as users type them: unquoted ones match in any letter case, quoted ones exactly.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Result, bail};

/// The name inside `"..."` or backticks.
pub fn unquote(typed: &str) -> Option<String> {
    ["\"", "`"].into_iter().find_map(|quote| {
        let inside = typed.trim().strip_prefix(quote)?.strip_suffix(quote)?;
        Some(inside.replace(&quote.repeat(2), quote))
    })
}

pub fn is_pattern(typed: &str) -> bool {
    typed.contains(['*', '?', '[', '{'])
}

pub fn same_but_for_case(one: &str, other: &str) -> bool {
    one.chars()
        .flat_map(char::to_lowercase)
        .eq(other.chars().flat_map(char::to_lowercase))
}

/// Refuses columns that a database which ignores letter case would take for one.
pub fn require_distinct_columns<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = std::collections::HashMap::new();
    for name in names {
        if let Some(other) = seen.insert(name.to_ascii_lowercase(), name) {
            bail!(
                InvalidSpec,
                "the target takes {other} and {name} for one column; rename one {UNDER_COLUMNS}"
            );
        }
    }
    Ok(())
}

/// The candidate that `typed` names. Among several that differ only in case, the exact spelling
/// wins.
pub fn find<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Result<Option<&'a str>> {
    match unquote(typed) {
        Some(exact) => Ok(candidates.into_iter().find(|candidate| *candidate == exact)),
        None => find_unquoted(typed.trim(), candidates),
    }
}

/// As [`find`], for a name from a catalog, in which a quote is an ordinary character.
pub fn find_unquoted<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Result<Option<&'a str>> {
    let matches: Vec<&str> = candidates
        .into_iter()
        .filter(|candidate| same_but_for_case(candidate, name))
        .collect();
    match (
        matches.iter().find(|candidate| **candidate == name),
        matches.as_slice(),
    ) {
        (Some(only), _) | (None, [only]) => Ok(Some(only)),
        (None, []) => Ok(None),
        (None, several) => bail!(
            InvalidSpec,
            "{name} could be \"{}\"; write one in quotes",
            several.join("\" or \"")
        ),
    }
}

/// The candidate of which `typed` looks like a misspelling.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = unquote(typed).as_deref().unwrap_or(typed).to_lowercase();
    let scored = candidates
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .map(|(_, name)| name)
}

/// `; did you mean X?`, or nothing.
pub fn hint<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, candidates).map_or(String::new(), |name| format!("; did you mean {name}?"))
}

/// `wanted`, or a longer form of it that is none of `taken`, in any letter case.
pub fn unused<'a>(wanted: &str, taken: impl IntoIterator<Item = &'a str>) -> String {
    let taken: Vec<&str> = taken.into_iter().collect();
    let mut name = wanted.to_owned();
    while taken.iter().any(|other| same_but_for_case(other, &name)) {
        name.push('_');
    }
    name
}

/// Ends advice to map one column. Whoever listed only that one under `columns` would stop copying
/// all the others.
pub const UNDER_COLUMNS: &str = "under `overrideColumns` (or `columns`, if the entry has that)";

/// `text` as it must be written after a field's name in a manifest.
pub fn in_yaml(text: &str) -> String {
    let starts_plainly =
        text.starts_with(|first: char| first.is_alphanumeric() || "(_".contains(first));
    let is_plain = starts_plainly
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(char::is_control);
    if is_plain {
        text.to_owned()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

/// A column's name as an expression, or a list in a manifest, takes it.
pub fn as_typed(name: &str) -> String {
    let is_word = !name.starts_with(|first: char| first.is_ascii_digit())
        && name
            .chars()
            .all(|character| character.is_alphanumeric() || character == '_');
    if is_word {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

/// Cuts `SCHEMA.TABLE` at the first dot that is outside quotes and braces. The parts keep their
/// quotes.
pub fn split_schema(typed: &str) -> (Option<&str>, &str) {
    let mut closer = None;
    for (at, character) in typed.char_indices() {
        match (closer, character) {
            (None, '.') => return (Some(typed[..at].trim()), typed[at + 1..].trim()),
            (None, '"' | '`') => closer = Some(character),
            (None, '{') => closer = Some('}'),
            _ if closer == Some(character) => closer = None,
            _ => {}
        }
    }
    (None, typed.trim())
}

/// A short, stable stand-in for some texts, in hex. Saved state holds these, so the recipe must
/// never change.
pub fn digest<T: AsRef<str>>(parts: impl IntoIterator<Item = T>) -> String {
    let parts = Vec::from_iter(parts);
    long_digest(parts.iter().map(|part| part.as_ref()))[..16].to_owned()
}

/// [`digest`] in 32 characters, for where there is one for each row.
pub fn long_digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    use sha2::Digest;
    let mut hasher = sha2::Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_be_bytes());
        hasher.update(part.as_ref());
    }
    hex::encode(&hasher.finalize()[..16])
}

/// `text` without the ` #DIGEST` that keeps apart the saved positions of entries which share a
/// target. It tells a person nothing.
pub fn without_digests(text: String) -> String {
    static DIGEST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r" #[0-9a-f]{16}(-[0-9]+)?(?-u:\b)").expect("the pattern is valid")
    });
    match text.contains(" #") {
        true => DIGEST.replace_all(&text, "").into_owned(),
        false => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_decide_whether_case_matters() {
        let columns = ["qty", "QTY", "UserName", "a\"b"];
        assert_eq!(find("USERNAME", columns), Ok(Some("UserName")));
        assert_eq!(find("\"username\"", columns), Ok(None));
        assert_eq!(find("QTY", columns), Ok(Some("QTY")));
        assert_eq!(find("\"a\"\"b\"", columns), Ok(Some("a\"b")));
        assert!(
            find("Qty", columns)
                .unwrap_err()
                .message
                .contains("in quotes")
        );
        assert_eq!(nearest("usrname", columns), Some("UserName"));
    }

    #[test]
    fn only_a_bare_dot_ends_the_schema() {
        assert_eq!(
            split_schema("\"shop.v2\".\"a.b\""),
            (Some("\"shop.v2\""), "\"a.b\"")
        );
        assert_eq!(split_schema("{schema}_{table}"), (None, "{schema}_{table}"));
    }
}
