//! SQL as words and parentheses, each of which remembers its exact text.

use std::ops::Range;

use sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};

use crate::db::Syntax;

#[derive(Clone, Debug)]
pub struct Term<'a> {
    /// `Token::LParen` for parentheses with all that is in them.
    token: Token,
    inner: Vec<Term<'a>>,
    whole_sql: &'a str,
    range: Range<usize>,
}

impl<'a> Term<'a> {
    /// `None` if a quote or parenthesis is not closed. Of comments it keeps those that MySQL runs.
    pub fn parse(sql: &'a str, syntax: Syntax) -> Option<Vec<Term<'a>>> {
        let tokens = Tokenizer::new(&syntax, sql).tokenize_with_location().ok()?;
        let mut offsets = Offsets::new(sql);
        let mut terms = Vec::new();
        let mut outer_levels = Vec::new();
        for found in tokens {
            let range = offsets.of(found.span.start)..offsets.of(found.span.end);
            let term = |token, inner, range| Term {
                token,
                inner,
                whole_sql: sql,
                range,
            };
            match found.token {
                Token::Whitespace(Whitespace::MultiLineComment(ref text))
                    if text.starts_with('!') =>
                {
                    terms.push(term(found.token, Vec::new(), range));
                }
                Token::Whitespace(_) => {}
                Token::LParen => outer_levels.push((range.start, std::mem::take(&mut terms))),
                Token::RParen => {
                    let (start, outer) = outer_levels.pop()?;
                    let inner = std::mem::replace(&mut terms, outer);
                    terms.push(term(Token::LParen, inner, start..range.end));
                }
                token => terms.push(term(token, Vec::new(), range)),
            }
        }
        outer_levels.is_empty().then_some(terms)
    }

    pub fn text(&self) -> &'a str {
        &self.whole_sql[self.range.clone()]
    }

    /// Whether it is this keyword or sign, without quotes.
    pub fn is(&self, word: &str) -> bool {
        self.text().eq_ignore_ascii_case(word)
    }

    /// A word, without its quotes.
    pub fn name(&self) -> Option<&str> {
        match &self.token {
            Token::Word(word) => Some(&word.value),
            _ => None,
        }
    }

    /// What a string holds.
    pub fn string(&self) -> Option<&str> {
        match &self.token {
            Token::SingleQuotedString(text) => Some(text),
            _ => None,
        }
    }

    /// What parentheses hold.
    pub fn inner(&self) -> Option<&[Term<'a>]> {
        (self.token == Token::LParen).then_some(&self.inner)
    }

    /// Whether nothing stands between it and `next`.
    pub fn touches(&self, next: &Term<'_>) -> bool {
        self.range.end == next.range.start
    }
}

/// Is shown the terms from some place on, and may give a text to stand for so many of them.
type Replacement<'a, 'f> = dyn Fn(&[Term<'a>]) -> Option<(String, usize)> + 'f;

/// Terms that follow each other.
pub trait Phrase<'a> {
    fn text(&self) -> &'a str;

    /// The parts between its commas.
    fn list(&self) -> Vec<&[Term<'a>]>;

    /// What follows `words`, if it begins with them.
    fn strip(&self, words: &str) -> Option<&[Term<'a>]>;

    /// What follows `words`, wherever they stand outside parentheses.
    fn after(&self, words: &str) -> Option<&[Term<'a>]>;

    /// Its words, also those in parentheses.
    fn names(&self) -> Vec<&str>;

    /// Its text, with each term replaced for which `replacement` gives another.
    fn rewrite(&self, replacement: &Replacement<'a, '_>) -> String;
}

impl<'a> Phrase<'a> for [Term<'a>] {
    fn text(&self) -> &'a str {
        match self.first().zip(self.last()) {
            Some((first, last)) => &first.whole_sql[first.range.start..last.range.end],
            None => "",
        }
    }

    fn list(&self) -> Vec<&[Term<'a>]> {
        self.split(|term| term.token == Token::Comma).collect()
    }

    fn strip(&self, words: &str) -> Option<&[Term<'a>]> {
        words.split(' ').try_fold(self, |rest, word| {
            let (first, rest) = rest.split_first()?;
            first.is(word).then_some(rest)
        })
    }

    fn after(&self, words: &str) -> Option<&[Term<'a>]> {
        (0..self.len()).find_map(|start| self[start..].strip(words))
    }

    fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for term in self {
            names.extend(term.name());
            names.extend(term.inner.names());
        }
        names
    }

    fn rewrite(&self, replacement: &Replacement<'a, '_>) -> String {
        let mut text = String::new();
        let mut place = 0;
        while let Some(term) = self.get(place) {
            if place > 0 && !self[place - 1].touches(term) {
                text.push(' ');
            }
            let (piece, count) = match (replacement(&self[place..]), term.inner()) {
                (Some(replaced), _) => replaced,
                (None, Some(inner)) => (format!("({})", inner.rewrite(replacement)), 1),
                (None, None) => (term.text().to_owned(), 1),
            };
            text += &piece;
            place += count;
        }
        text
    }
}

/// Turns lines and columns, which must come in order, into places in the text.
struct Offsets<'a> {
    rest: std::str::Chars<'a>,
    length: usize,
    reached: Location,
}

impl<'a> Offsets<'a> {
    fn new(sql: &'a str) -> Self {
        Offsets {
            rest: sql.chars(),
            length: sql.len(),
            reached: Location::new(1, 1),
        }
    }

    fn of(&mut self, location: Location) -> usize {
        while self.reached < location {
            match self.rest.next() {
                Some('\n') => self.reached = Location::new(self.reached.line + 1, 1),
                Some(_) => self.reached.column += 1,
                None => break,
            }
        }
        self.length - self.rest.as_str().len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments_hide_what_is_in_them() {
        let sql = "t (\"é,(\" int -- a, b\n DEFAULT 'it''s, )', CHECK (a IN (1,2)))";
        let terms = Term::parse(sql, Syntax::STANDARD).unwrap();
        let parts = terms[1].inner().unwrap().list();
        assert_eq!(parts[0][0].name(), Some("é,("));
        assert_eq!(parts[0].after("default").unwrap().text(), "'it''s, )'");
        let renamed = parts[1].rewrite(&|terms| terms[0].is("a").then(|| ("b".into(), 1)));
        assert_eq!(renamed, "CHECK (b IN (1,2))");
    }
}
