//! Finds the tables that the text of a trigger, rule or routine changes, in any database's dialect.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use redoflow_core::db::TableName;
use regex::Regex;

use super::own_row::OwnRow;

/// What may stand between a verb and its table.
const FILLERS: [&str; 12] = [
    "into",
    "from",
    "only",
    "table",
    "ignore",
    "or",
    "abort",
    "fail",
    "replace",
    "rollback",
    "low_priority",
    "quick",
];

/// Statements of PL/SQL that look like calls.
const NO_CALLS: [&str; 9] = [
    "null",
    "raise",
    "return",
    "exit",
    "continue",
    "commit",
    "rollback",
    "sys",
    "raise_application_error",
];

/// Names are in lower case, without their quotes.
#[derive(Clone)]
pub(super) struct Program {
    /// All that it names. Routines that it calls are among them.
    pub words: BTreeSet<String>,
    pub changes: Vec<Change>,
    /// The parts of each name that it calls as a statement of its own, as PL/SQL does.
    pub bare_calls: Vec<Vec<String>>,
    /// It builds statements as it runs, so it may change any table among its `words`.
    pub is_dynamic: bool,
    /// The columns of its own row that it seems to overwrite, whatever they held. That is reason to
    /// refuse an entry, but none to skip a write.
    pub stamps: BTreeSet<String>,
    pub own_row: OwnRow,
    pub text: String,
}

#[derive(Clone)]
pub(super) struct Change {
    /// The schema is empty if the statement names none.
    pub table: TableName,
    /// For an UPDATE, the words from its SET on. `None` where rows come or go.
    pub assignments: Option<BTreeSet<String>>,
    /// For an UPDATE, the columns that it sets.
    pub set_columns: BTreeSet<String>,
    /// For an UPDATE or DELETE, the columns in which it requires the values of the trigger's own
    /// row.
    pub tied_columns: Option<BTreeSet<String>>,
    /// For an INSERT that lists its columns, those.
    pub listed_columns: Option<BTreeSet<String>>,
}

impl Program {
    pub fn parse(text: &str) -> Program {
        let mut tokens = tokens(text);
        let is_dynamic = tokens.iter().any(|token| token == "execute");
        let strings: Vec<String> = tokens
            .extract_if(.., |token| token.starts_with('\''))
            .collect();
        let mut changes = Vec::new();
        for statement in tokens.split(|token| token == ";" || token == "begin") {
            for (place, verb) in statement.iter().enumerate() {
                changes.extend(changes_by(verb, &statement[place + 1..]));
            }
        }
        let bare_calls = tokens
            .split(|token| token == ";")
            .filter_map(bare_call)
            .collect();
        let stamps = stamps(&tokens);
        let statements = tokens.split(|token| token == ";" || token == "begin");
        let statements: Vec<Vec<String>> = statements.map(<[_]>::to_vec).collect();
        let mut words = BTreeSet::from_iter(tokens);
        if is_dynamic {
            words.extend(
                strings
                    .iter()
                    .flat_map(|string| self::tokens(&string.replace('\'', " "))),
            );
        }
        Program {
            words,
            changes,
            bare_calls,
            is_dynamic,
            stamps,
            own_row: OwnRow::of(&statements),
            text: text.to_owned(),
        }
    }
}

/// Words, names, strings with their quotes, and the punctuation that matters here.
pub(super) fn tokens(text: &str) -> Vec<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"--.*|/\*(?s:.*?)\*/|"([^"]*)"|`([^`]*)`|('[^']*'|\w[\w$#]*|[<>!]?=|[.;(])"#)
            .expect("the pattern is valid")
    });
    let content = |token: regex::Captures<'_>| {
        Some(
            token
                .iter()
                .skip(1)
                .flatten()
                .next()?
                .as_str()
                .to_lowercase(),
        )
    };
    TOKEN.captures_iter(text).filter_map(content).collect()
}

/// `rest` is what follows `verb` in its statement.
fn changes_by(verb: &str, rest: &[String]) -> Vec<Change> {
    match verb {
        // MySQL can update several tables at once.
        "update" => {
            let Some(set) = rest.iter().position(|token| token == "set") else {
                return Vec::new();
            };
            let assignments = BTreeSet::from_iter(rest[set + 1..].iter().cloned());
            let clause = rest[set..].split(|token| token == "where").next();
            let pairs = clause.unwrap_or_default().windows(2);
            let set_columns = pairs
                .filter(|pair| pair[1] == "=")
                .map(|pair| pair[0].clone());
            let set_columns = BTreeSet::from_iter(set_columns);
            let change = |table| Change {
                table,
                set_columns: set_columns.clone(),
                assignments: Some(assignments.clone()),
                tied_columns: Some(tied_columns(rest)),
                listed_columns: None,
            };
            names(&rest[..set]).map(change).collect()
        }
        "insert" | "delete" | "merge" | "replace" | "truncate" => {
            let table = names(rest).find(|table| !FILLERS.contains(&table.name.as_str()));
            let tied_columns = (verb == "delete").then(|| tied_columns(rest));
            let listed_columns = listed_columns(rest).filter(|_| verb == "insert");
            Vec::from_iter(table.map(|table| Change {
                table,
                assignments: None,
                set_columns: BTreeSet::new(),
                tied_columns,
                listed_columns,
            }))
        }
        _ => Vec::new(),
    }
}

/// The names between the bracket that follows an INSERT's table and its VALUES or SELECT.
fn listed_columns(statement: &[String]) -> Option<BTreeSet<String>> {
    let head = statement
        .split(|token| token == "values" || token == "select")
        .next()?;
    let list = head
        .split(|token| token == "(")
        .nth(1)
        .filter(|list| !list.is_empty())?;
    Some(list.iter().cloned().collect())
}

/// A program with a condition may well spare the rows that we write, so it has none.
fn stamps(tokens: &[String]) -> BTreeSet<String> {
    let words: Vec<&str> = tokens.iter().map(String::as_str).collect();
    if words
        .iter()
        .any(|word| matches!(*word, "if" | "case" | "when"))
    {
        return BTreeSet::new();
    }
    let mut assigned = BTreeSet::new();
    let mut read = BTreeSet::new();
    for place in 0..words.len() {
        match words[place..] {
            ["new", ".", column, "=", ..] => _ = assigned.insert(column.to_owned()),
            ["new", ".", column, ..] => _ = read.insert(column.to_owned()),
            _ => {}
        }
    }
    &assigned - &read
}

/// Leaves out Oracle's own procedures.
fn bare_call(statement: &[String]) -> Option<Vec<String>> {
    let call = statement
        .rsplit(|token| matches!(token.as_str(), "begin" | "then" | "else" | "loop"))
        .next()?;
    let name = call.split(|token| token == "(").next()?;
    let first = name.first()?.as_str();
    let is_oracle_s = ["dbms_", "utl_"]
        .iter()
        .any(|prefix| first.starts_with(prefix));
    let is_call = names(name).count() == 1 && !call.iter().any(|token| token == "end");
    (is_call && !is_oracle_s && !NO_CALLS.contains(&first)).then(|| name.to_vec())
}

/// The columns that the statement's WHERE compares as in `id = NEW.id`.
fn tied_columns(statement: &[String]) -> BTreeSet<String> {
    let condition: Vec<&str> = statement
        .iter()
        .map(String::as_str)
        .skip_while(|token| *token != "where")
        .collect();
    if condition.contains(&"or") {
        return BTreeSet::new();
    }
    let tied = |term: &[&str]| match term {
        [column, "=", "new" | "old", ".", same] | ["new" | "old", ".", same, "=", column]
            if column == same =>
        {
            Some((*column).to_owned())
        }
        _ => None,
    };
    condition.windows(5).filter_map(tied).collect()
}

fn names(tokens: &[String]) -> impl Iterator<Item = TableName> {
    tokens
        .chunk_by(|one, next| one == "." || next == ".")
        .map(|parts| match parts {
            [.., schema, _, name] => TableName::new(schema, name),
            _ => TableName::new("", &parts[0]),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(text: &str) -> Vec<String> {
        Program::parse(text)
            .changes
            .iter()
            .map(|change| change.table.to_string())
            .collect()
    }

    #[test]
    fn only_the_tables_of_writing_statements_are_changed() {
        let text = "BEGIN IF TG_OP = 'UPDATE' THEN SELECT n FROM stock FOR UPDATE; END IF; -- don't delete from notes
                    UPDATE \"Big Orders\" SET n = 1; INSERT OR IGNORE INTO audit.Log SELECT * FROM stock; END";
        assert_eq!(changed(text), ["big orders", "audit.log"]);
    }

    #[test]
    fn a_stamp_owes_nothing_to_the_value_that_was_given() {
        let stamps = |text| Vec::from_iter(Program::parse(text).stamps);
        assert_eq!(
            stamps("BEGIN NEW.at := now(); NEW.n := coalesce(NEW.n, 1); RETURN NEW; END"),
            ["at"]
        );
        assert!(stamps("IF current_user <> 'copier' THEN NEW.at := now(); END IF").is_empty());
    }

    #[test]
    fn a_name_alone_is_a_call() {
        let text = "DECLARE n NUMBER; BEGIN n := f(1); IF n > 0 THEN audit.note(n); ELSE NULL; END IF; tidy;
                    n := CASE WHEN n = 1 THEN abs(n) ELSE g(n) END; dbms_output.put_line(n); END;";
        assert_eq!(
            Program::parse(text).bare_calls,
            [&["audit", ".", "note"][..], &["tidy"]]
        );
    }

    #[test]
    fn strings_count_only_where_they_may_be_run() {
        assert!(
            !Program::parse("RAISE NOTICE 'update stock'")
                .words
                .contains("stock")
        );
        assert!(
            Program::parse("EXECUTE format('update %I', 'stock')")
                .words
                .contains("stock")
        );
    }
}
