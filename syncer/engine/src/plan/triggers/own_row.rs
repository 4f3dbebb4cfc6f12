//! Finds the columns that the text of a trigger may change in the row that sets it off.

use std::collections::{BTreeMap, BTreeSet};

/// Names are in lower case.
#[derive(Clone, Default)]
pub(super) struct OwnRow {
    /// The columns that some statement assigns to.
    pub assigned: BTreeSet<String>,
    /// Each procedure that it calls with a column, and that column.
    passed: Vec<(String, String)>,
    /// It may give back another row, and so change any column.
    pub is_replaced: bool,
}

impl OwnRow {
    pub fn of(statements: &[Vec<String>]) -> OwnRow {
        let clauses = statements.iter().flat_map(|statement| {
            statement.split(|token| matches!(token.as_str(), "then" | "else" | "loop"))
        });
        let mut row = OwnRow::default();
        for clause in clauses {
            let words: Vec<&str> = clause.iter().map(String::as_str).collect();
            row.add_uses(&words);
            row.is_replaced |= replaces(&words);
        }
        row
    }

    /// A procedure with an output parameter may assign to the columns that it is given.
    pub fn follow_calls(&mut self, routines: &BTreeMap<String, Vec<Option<String>>>) {
        for (procedure, column) in &self.passed {
            let mut texts = routines.get(procedure).into_iter().flatten();
            if texts.any(|text| text.as_ref().is_none_or(|text| text.ends_with("INOUT"))) {
                self.assigned.insert(column.clone());
            }
        }
    }

    /// Elsewhere than at the start of a statement, or in MySQL's `SET`, an equals sign compares.
    fn add_uses(&mut self, words: &[&str]) {
        for place in 0..words.len() {
            let ["new", ".", column, ref rest @ ..] = words[place..] else {
                continue;
            };
            let before = &words[..place];
            let is_in_set = words[0] == "set" && !before.contains(&"select");
            let may_assign = place == 0 || is_in_set && !matches!(words[place - 1], "=" | "(");
            let sets_whole = may_assign && rest.starts_with(&["="]) || is_in_into_list(before);
            let sets_part = place == 0 && matches!(rest, [_, "=", ..] | [".", _, "=", ..]);
            if sets_whole || sets_part {
                self.assigned.insert(column.to_owned());
            }
            if let Some(["call", .., procedure]) = before.split(|word| *word == "(").next() {
                self.passed
                    .push(((*procedure).to_owned(), column.to_owned()));
            }
        }
    }
}

/// Whether what follows `before` gets a value, as in `SELECT a, b INTO NEW.a, NEW.b`.
fn is_in_into_list(before: &[&str]) -> bool {
    match before {
        [.., "into"] | [.., "into", "strict"] => true,
        [earlier @ .., "new", ".", _] => is_in_into_list(earlier),
        _ => false,
    }
}

fn replaces(words: &[&str]) -> bool {
    match words {
        ["new", "=", ..] | [.., "into", "new"] | [.., "alias", "for", "new"] => true,
        ["return", row, ..] => !["new", "old", "null", "case", "coalesce"].contains(row),
        _ => words.windows(3).any(|it| it == ["into", "new", "from"]),
    }
}

#[cfg(test)]
mod tests {
    use super::super::program::Program;

    #[test]
    fn a_column_is_assigned_in_any_way() {
        for (text, expected) in [
            (
                "NEW.a := NEW.b; IF NEW.c = 1 THEN NEW.d[1] := 2; END IF",
                "ad",
            ),
            (
                "SELECT x, NEW.a INTO NEW.b, NEW.c FROM u WHERE y = NEW.d",
                "bc",
            ),
            ("INSERT INTO u VALUES (NEW.a, NEW.b)", ""),
        ] {
            let row = Program::parse(text).own_row;
            assert_eq!(String::from_iter(row.assigned), expected, "{text}");
        }
    }
}
