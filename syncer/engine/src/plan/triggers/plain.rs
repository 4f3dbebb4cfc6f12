//! Recognizes plain trigger code: assignments to its own row and `IF`s, whose effect the row alone
//! decides. Only such code allows a write to be skipped, so whatever is not listed here is refused.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

/// Operators, functions and types whose results depend on their arguments alone.
const PURE_WORDS: &str = "( ) , + - * / % | = < > ! :: is not null distinct from and or in between \
    like true false case when then else end tg_op inserting updating deleting if iif coalesce nvl \
    ifnull nullif greatest least upper lower initcap trim btrim ltrim rtrim concat concat_ws left \
    right substr substring replace regexp_replace length char_length md5 abs round floor ceil mod \
    text varchar character varying bpchar int integer bigint numeric boolean";

/// The time, the login and new ids. They may be stored, but must decide nothing.
const FRESH_WORDS: &str = "now current_timestamp current_date localtimestamp clock_timestamp \
    statement_timestamp transaction_timestamp utc_timestamp unix_timestamp sysdate systimestamp \
    datetime strftime unixepoch timezone at time zone 'now' 'today' 'tomorrow' 'yesterday' \
    current_user session_user user nextval gen_random_uuid uuid sys_guid";

const WHOLE_ROW: &str = "*";

/// The table of a trigger, in lower case.
pub(super) struct Subject {
    pub name: String,
    pub key: BTreeSet<String>,
    pub columns: BTreeSet<String>,
}

/// Names are in lower case.
#[derive(Default)]
pub(super) struct PlainCode {
    /// The columns that it always sets to a fresh value, or to one made from their own old value.
    pub stamps: BTreeSet<String>,
    /// Those that it may give a fresh value.
    pub fresh: BTreeSet<String>,
    /// Those whose new value it reads, or [`WHOLE_ROW`].
    read: BTreeSet<String>,
    /// The statements from here on may not run.
    has_branched: bool,
}

impl PlainCode {
    /// `None` unless both the code and the condition in the trigger's heading are plain.
    pub fn parse(heading: &str, code: &str, subject: &Subject) -> Option<PlainCode> {
        let mut plain = PlainCode::default();
        let heading = tokens(heading);
        let heading = Vec::from_iter(heading.iter().map(String::as_str));
        if let Some((_, rest)) = split_at_word(&heading, "when") {
            let condition = rest.split(|it| matches!(*it, "begin" | "execute")).next()?;
            plain.has_branched = !condition.is_empty();
            plain.add_reads(condition)?;
        }
        let code = tokens(code);
        let code = Vec::from_iter(code.iter().map(String::as_str));
        let body = match code[..] {
            ["create", ..] => split_at_word(&code, "begin")?.1,
            _ => &code,
        };
        for statement in body.split(|word| *word == ";") {
            plain.add_statement(statement, subject)?;
        }
        Some(plain)
    }

    pub fn reads(&self, column: &str) -> bool {
        self.read.contains(column) || self.read.contains(WHOLE_ROW)
    }

    fn add_statement(&mut self, words: &[&str], subject: &Subject) -> Option<()> {
        match words {
            [] | ["null" | "end" | "when"] | ["end", "if"] => {}
            ["begin" | "else", rest @ ..] => self.add_statement(rest, subject)?,
            ["if" | "elsif" | "elseif", rest @ ..] => {
                let (condition, rest) = split_at_word(rest, "then")?;
                self.has_branched = true;
                self.add_reads(condition)?;
                self.add_statement(rest, subject)?;
            }
            ["return", "new"] => self.has_branched = true,
            ["return", "old" | "null"] => {
                self.has_branched = true;
                self.stamps.clear();
            }
            ["raise", "exception" | "warning" | "notice", rest @ ..] => self.add_reads(rest)?,
            ["new", ..] => self.add_assignments(words)?,
            ["set", rest @ ..] => self.add_assignments(rest)?,
            ["update", table, "set", rest @ ..] if unquoted(table) == subject.name => {
                let (assignments, filter) = split_at_word(rest, "where")?;
                subject.is_own_row(filter).then_some(())?;
                self.add_assignments(&subject.qualify(assignments))?;
            }
            _ => return None,
        }
        Some(())
    }

    fn add_assignments(&mut self, list: &[&str]) -> Option<()> {
        let mut depth = 0;
        let is_separator = |word: &&str| {
            depth += i32::from(*word == "(") - i32::from(*word == ")");
            depth == 0 && *word == ","
        };
        for assignment in list.split(is_separator) {
            let ["new", ".", column, "=", value @ ..] = assignment else {
                return None;
            };
            self.add_assignment(unquoted(column), value)?;
        }
        Some(())
    }

    fn add_assignment(&mut self, column: &str, value: &[&str]) -> Option<()> {
        let fallback = match value {
            [
                "coalesce" | "ifnull" | "nvl",
                "(",
                "new",
                ".",
                _,
                ",",
                rest @ ..,
            ] => rest,
            _ => value,
        };
        if is_fresh(fallback) {
            self.add_reads(&value[..value.len() - fallback.len()])?;
            self.fresh.insert(column.to_owned());
        } else {
            self.add_reads(value)?;
        }
        // What is constant, or follows from other columns, may be just what the source holds.
        let is_own_old = |words: &[&str]| words[0] == "old" && unquoted(words[2]) == column;
        let counts_on = value.windows(3).any(is_own_old) && !value.contains(&"new");
        if !self.has_branched && (is_fresh(value) || counts_on) {
            self.stamps.insert(column.to_owned());
        } else {
            self.stamps.remove(column);
        }
        Some(())
    }

    /// `None` unless the row alone decides the expression's value.
    fn add_reads(&mut self, mut expression: &[&str]) -> Option<()> {
        loop {
            expression = match expression {
                [] => return Some(()),
                ["new", ".", column, rest @ ..] => {
                    self.add_read(unquoted(column)).map(|()| rest)?
                }
                ["new", rest @ ..] => self.add_read(WHOLE_ROW).map(|()| rest)?,
                ["old", ".", _, rest @ ..] | ["old", rest @ ..] => rest,
                [word, rest @ ..] => is_pure(word).then_some(rest)?,
            };
        }
    }

    fn add_read(&mut self, column: &str) -> Option<()> {
        self.read.insert(column.to_owned());
        let mut fresh = self.fresh.iter();
        (!fresh.any(|it| it == column || column == WHOLE_ROW)).then_some(())
    }
}

impl Subject {
    /// Whether `filter` is just `id = NEW.id`, for each column of the key.
    fn is_own_row(&self, filter: &[&str]) -> bool {
        let tied = |term: &[&str]| match term {
            [one, "=", "new" | "old", ".", other] if one == other => Some(unquoted(one).to_owned()),
            _ => None,
        };
        let tied: Option<BTreeSet<_>> = filter.split(|word| *word == "and").map(tied).collect();
        tied.is_some_and(|tied| tied == self.key || tied.contains("rowid") && tied.len() == 1)
    }

    /// Puts `NEW.` before each bare name of a column.
    fn qualify<'a>(&self, words: &[&'a str]) -> Vec<&'a str> {
        let mut qualified = Vec::new();
        for (place, word) in words.iter().enumerate() {
            let is_bare = qualified.last() != Some(&".") && words.get(place + 1) != Some(&"(");
            if is_bare && self.columns.contains(unquoted(word)) {
                qualified.extend(["new", "."]);
            }
            qualified.push(*word);
        }
        qualified
    }
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn is_pure(word: &str) -> bool {
    let is_string = word.len() > 1 && word.starts_with('\'') && !is_among(word, FRESH_WORDS);
    let is_number = word.chars().all(|it| it.is_ascii_digit() || it == '.') && word != ".";
    is_string || is_number || is_among(word, PURE_WORDS)
}

/// Whether the value is new each time, and owes nothing to the row.
fn is_fresh(value: &[&str]) -> bool {
    let mut others = value.iter().filter(|word| !is_pure(word)).peekable();
    others.peek().is_some() && others.all(|word| is_among(word, FRESH_WORDS))
}

fn unquoted(name: &str) -> &str {
    name.trim_matches(['"', '`'])
}

fn split_at_word<'a, 'b>(
    words: &'a [&'b str],
    word: &str,
) -> Option<(&'a [&'b str], &'a [&'b str])> {
    let place = words.iter().position(|it| *it == word)?;
    Some((&words[..place], &words[place + 1..]))
}

/// It drops only what every dialect takes for a comment, and the colons of `:NEW` and `:=`. The
/// start of any other comment, or of a string with a backslash, is a token that no form allows.
fn tokens(text: &str) -> Vec<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?m)--(?:\s*?$|[ \t].*)|/\*\s[^*]*\*/|('[^'\\]*'|"[^"]*"|`[^`]*`|\d+\.\d+|\w+|--|/\*|::|\S)"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let found = TOKEN.captures_iter(text).filter_map(|token| token.get(1));
    let words = found.map(|token| token.as_str().to_lowercase());
    words.filter(|word| word != ":").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamps(heading: &str, code: &str) -> Option<String> {
        let subject = Subject {
            name: "t".into(),
            key: ["id".into()].into(),
            columns: ["id", "a", "b"].map(String::from).into(),
        };
        PlainCode::parse(heading, code, &subject).map(|it| String::from_iter(it.stamps))
    }

    #[test]
    fn a_stamp_is_always_set_and_owes_nothing_to_what_was_given() {
        for (code, expected) in [
            ("BEGIN NEW.a := now(); -- when\n RETURN NEW; END; ", "a"),
            ("SET NEW.a = NOW(6), NEW.`b` = OLD.b + 1", "ab"),
            ("BEGIN :NEW.a := SYSDATE; :NEW.b := 0; END;", "a"),
            ("UPDATE t SET a = datetime('now') WHERE id = NEW.id", "a"),
            ("UPDATE t SET a = upper(a) WHERE id = NEW.id", ""),
            ("NEW.a := coalesce(NEW.a, now())", ""),
            ("IF NEW.a = OLD.a THEN NEW.a := now(); END IF", ""),
            ("RETURN NEW; NEW.a := now()", ""),
        ] {
            assert_eq!(stamps("", code).as_deref(), Some(expected), "{code}");
        }
    }

    #[test]
    fn code_that_more_than_the_row_decides_is_not_plain() {
        for code in [
            "FOR i IN 2..NEW.n LOOP NEW.a := now(); END LOOP",
            "NEW.a := f(NEW)",
            "NEW.a := app.upper(NEW.a)",
            "NEW.a := trim(to_jsonb(NEW) ->> 'a')",
            "DECLARE r ALIAS FOR NEW; BEGIN NEW.a := trim(r.a); END",
            "BEGIN NEW.a := now(); EXCEPTION WHEN others THEN NULL; END",
            "DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END; SET NEW.a = now()",
            "IF (SELECT v FROM flags) THEN NEW.a := 1; END IF",
            "IF @sync IS NULL THEN SET NEW.a = 1; END IF",
            "IF now() < OLD.b THEN RETURN OLD; END IF",
            "NEW.a := least(NEW.a, now())",
            "NEW.b := now(); IF NEW.b < OLD.b THEN NEW.a := OLD.a; END IF",
            "UPDATE t SET a = now() WHERE id = NEW.id AND b",
            "SET NEW.a = now() /*! , NEW.b = f() */",
        ] {
            assert_eq!(stamps("", code), None, "{code}");
        }
        assert_eq!(stamps("update on when user <> 'a'", "NEW.a := 1"), None);
    }
}
