//! A column type as a user writes it.

/// Its words and its sizes. Nothing else of the text is kept, and a dialect spells the type anew,
/// so no part of a user's text reaches a statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeName {
    /// In lower case, with one blank between them.
    words: String,
    sizes: Vec<i32>,
}

impl TypeName {
    /// Takes such texts as `numeric(10, 2)`, `VARCHAR2(30 CHAR)` and `timestamp(3) with time zone`.
    pub fn parse(text: &str) -> Option<TypeName> {
        let (before, inside, after) = match text.split_once('(') {
            Some((before, rest)) => {
                let (inside, after) = rest.split_once(')')?;
                (before, Some(inside), after)
            }
            None => (text, None, ""),
        };
        let mut words: Vec<&str> = before.split_whitespace().collect();
        let mut sizes = Vec::new();
        for part in inside.iter().flat_map(|inside| inside.split(',')) {
            let mut pieces = part.split_whitespace();
            sizes.push(pieces.next()?.parse().ok()?);
            words.extend(pieces);
        }
        words.extend(after.split_whitespace());
        let is_word = |word: &&str| {
            word.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let is_plain = !words.is_empty() && words.iter().all(is_word);
        is_plain.then(|| TypeName {
            words: words.join(" ").to_ascii_lowercase(),
            sizes,
        })
    }

    /// For `VARCHAR2(30 CHAR)` these are `varchar2 char` and 30.
    pub fn parts(&self) -> (&str, &[i32]) {
        (&self.words, &self.sizes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_and_sizes_make_a_type() {
        let name = TypeName::parse(" Timestamp (3)  WITH time zone").unwrap();
        assert_eq!(name.parts(), ("timestamp with time zone", &[3][..]));
        let name = TypeName::parse("NUMBER(5, -2)").unwrap();
        assert_eq!(name.parts(), ("number", &[5, -2][..]));
        for text in [
            "",
            "int; DROP TABLE t",
            "int, b int",
            "int(1))",
            "int()",
            "int --",
            "a(1)(2)",
        ] {
            assert_eq!(TypeName::parse(text), None, "{text}");
        }
    }
}
