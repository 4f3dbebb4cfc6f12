//! The text of a PostgreSQL array.

/// The elements, with `None` for NULL. `None` unless it has one dimension that begins at 1.
pub(super) fn elements(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.strip_prefix('{')?.strip_suffix('}')?;
    let mut elements = Vec::new();
    while !rest.is_empty() {
        let (element, after) = match rest.strip_prefix('"') {
            Some(quoted) => unquote(quoted).map(|(element, after)| (Some(element), after))?,
            None if rest.starts_with('{') => return None,
            None => {
                let (word, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
                ((word != "NULL").then(|| word.to_owned()), after)
            }
        };
        elements.push(element);
        rest = after.strip_prefix(',').unwrap_or(after);
    }
    Some(elements)
}

/// Gives the text up to the closing quote, and what follows that.
fn unquote(quoted: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    let mut characters = quoted.chars();
    loop {
        match characters.next()? {
            '"' => return Some((text, characters.as_str())),
            '\\' => text.push(characters.next()?),
            other => text.push(other),
        }
    }
}
