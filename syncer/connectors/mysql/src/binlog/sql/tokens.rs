//! Splits a statement as the server did, and reads it from left to right.

use redoflow_core::db::TableName;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, a name or a number.
    Word(String),
    Quoted(String),
    Text(String),
    Symbol(char),
}

#[derive(Clone, Copy)]
pub struct Syntax {
    pub has_ansi_quotes: bool,
    pub has_backslash_escapes: bool,
    pub is_mariadb: bool,
}

pub struct Tokens<'a> {
    rest: &'a str,
    syntax: Syntax,
    /// Inside `/*! ... */`. The server logs one that it has not run as a plain comment.
    is_in_hint: bool,
}

impl<'a> Tokens<'a> {
    pub fn new(rest: &'a str, syntax: Syntax) -> Self {
        Tokens {
            rest,
            syntax,
            is_in_hint: false,
        }
    }

    fn skip_comments(&mut self) {
        loop {
            let rest = self.rest.trim_start_matches(|it: char| it <= ' ');
            let after = |end: &str| rest[1..].split_once(end).map_or("", |(_, after)| after);
            let own_hint = rest.strip_prefix("/*M!").filter(|_| self.syntax.is_mariadb);
            let is_dashed = rest.starts_with("--") && !rest[2..].starts_with(|it| it > ' ');
            self.rest = if let Some(hint) = rest.strip_prefix("/*!").or(own_hint) {
                self.is_in_hint = true;
                hint.trim_start_matches(|it: char| it.is_ascii_digit())
            } else if let Some(after) = rest.strip_prefix("*/").filter(|_| self.is_in_hint) {
                self.is_in_hint = false;
                after
            } else if let Some(comment) = rest.strip_prefix("/*") {
                comment.split_once("*/").map_or("", |(_, after)| after)
            } else if is_dashed || rest.starts_with('#') {
                after("\n")
            } else {
                self.rest = rest;
                return;
            };
        }
    }

    fn until(&mut self, quote: char, has_escapes: bool) -> String {
        let mut text = String::new();
        let mut characters = self.rest.chars();
        while let Some(character) = characters.next() {
            if character == quote && !characters.as_str().starts_with(quote) {
                break;
            } else if character == quote || character == '\\' && has_escapes {
                text.extend(characters.next());
            } else {
                text.push(character);
            }
        }
        self.rest = characters.as_str();
        text
    }
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        self.skip_comments();
        let is_in_word = |it: char| it.is_ascii_alphanumeric() || "_$".contains(it) || it > '\x7f';
        let first = self.rest.chars().next()?;
        if is_in_word(first) {
            let word;
            let length = self.rest.find(|it| !is_in_word(it));
            (word, self.rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
            return Some(Token::Word(word.to_owned()));
        }
        self.rest = &self.rest[1..];
        Some(match first {
            '`' => Token::Quoted(self.until(first, false)),
            '"' if self.syntax.has_ansi_quotes => Token::Quoted(self.until(first, false)),
            '"' | '\'' => Token::Text(self.until(first, self.syntax.has_backslash_escapes)),
            _ => Token::Symbol(first),
        })
    }
}

impl Token {
    /// `words` has blanks between them.
    pub fn is_among(&self, words: &str) -> bool {
        let mut words = words.split_whitespace();
        matches!(self, Token::Word(own) if words.any(|word| word.eq_ignore_ascii_case(own)))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Token::Word(name) | Token::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

/// What is left of a statement or a clause.
#[derive(Clone, Copy)]
pub struct Phrase<'a>(pub &'a [Token]);

impl<'a> Phrase<'a> {
    pub fn starts_with_any(&self, words: &str) -> bool {
        self.0.first().is_some_and(|token| token.is_among(words))
    }

    /// Passes over these words, if they come next and in this order.
    pub fn skip(&mut self, words: &str) -> bool {
        let mut after = *self;
        let is_there = words.split(' ').all(|word| after.skip_any(word));
        if is_there {
            *self = after;
        }
        is_there
    }

    pub fn skip_any(&mut self, words: &str) -> bool {
        self.starts_with_any(words) && self.take().is_some()
    }

    pub fn skip_symbol(&mut self, symbol: char) -> bool {
        self.0.first() == Some(&Token::Symbol(symbol)) && self.take().is_some()
    }

    /// MariaDB's limit on the wait for a lock.
    pub fn skip_wait(&mut self) {
        if !self.skip("NOWAIT") && self.skip("WAIT") {
            self.take();
        }
    }

    pub fn take(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    pub fn name(&mut self) -> Option<&'a str> {
        self.take()?.name()
    }

    pub fn table(&mut self, default_schema: &str) -> Option<TableName> {
        let first = self.name()?;
        Some(match self.skip_symbol('.') {
            true => TableName::new(first, self.name()?),
            false => TableName::new(default_schema, first),
        })
    }

    /// What follows the first of these words, outside parentheses.
    pub fn after(&self, words: &str) -> Option<Phrase<'a>> {
        let found = self.outermost().find(|at| self.0[*at].is_among(words))?;
        Some(Phrase(&self.0[found + 1..]))
    }

    pub fn has_any(&self, words: &str) -> bool {
        self.after(words).is_some()
    }

    /// Passes over a list in parentheses, and gives it.
    pub fn parenthesized(&mut self) -> Option<Phrase<'a>> {
        let mut inner = *self;
        inner.skip_symbol('(').then_some(())?;
        let end = self.outermost().next()?;
        let list = Phrase(&self.0[1..end]);
        self.0 = &self.0[end + 1..];
        Some(list)
    }

    /// The parts between its commas.
    pub fn items(&self) -> Vec<Phrase<'a>> {
        let commas = self.outermost();
        let commas = commas.filter(|at| self.0[*at] == Token::Symbol(','));
        let mut start = 0;
        let item = |end: usize| Phrase(&self.0[std::mem::replace(&mut start, end + 1)..end]);
        commas.chain([self.0.len()]).map(item).collect()
    }

    /// The places that no parenthesis is open after.
    fn outermost(&self) -> impl Iterator<Item = usize> {
        let mut depth = 0;
        (0..self.0.len()).filter(move |at| {
            match self.0[*at] {
                Token::Symbol('(') => depth += 1,
                Token::Symbol(')') => depth -= 1,
                _ => {}
            }
            depth == 0
        })
    }
}
