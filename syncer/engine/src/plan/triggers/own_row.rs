//! Finds what the text of a trigger does with the row that sets it off, and with its old values.

use std::collections::BTreeSet;

/// The words of code that looks at nothing but its row, apart from the names of columns.
const ROW_WORDS: &str = "begin end if elsif elseif case when is not null distinct from and or in \
    between true false return set new old tg_op inserting updating coalesce nvl ifnull";

const WHOLE_ROW: &str = "*";

/// Names are in lower case.
#[derive(Clone, Default)]
pub(super) struct OwnRow {
    /// The columns that some statement assigns to.
    pub assigned: BTreeSet<String>,
    /// Those whose new value it reads.
    pub read: BTreeSet<String>,
    /// It may give back another row, and so change any column.
    pub is_replaced: bool,
    /// The columns whose old values it may put back, or [`WHOLE_ROW`].
    restored: BTreeSet<String>,
    /// Whether it does so may depend on more than the row, such as another table or the time.
    pub looks_elsewhere: bool,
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
            row.restored.extend(restored(&words));
            row.looks_elsewhere |= looks_elsewhere(&words);
        }
        row
    }

    pub fn may_restore(&self, column: &str) -> bool {
        self.restored.contains(column) || self.restored.contains(WHOLE_ROW)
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
            if !sets_whole {
                self.read.insert(column.to_owned());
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
        ["new", "=", ..] | [.., "into", "new"] => true,
        ["return", row, ..] => !["new", "old", "null", "case", "coalesce"].contains(row),
        _ => words.windows(3).any(|it| it == ["into", "new", "from"]),
    }
}

/// A condition, or a row for another table, only reads the old values.
fn restored(words: &[&str]) -> Vec<String> {
    let values = match words {
        ["if" | "elsif" | "elseif" | "when" | "insert" | "raise", ..] => None,
        ["return", "coalesce", "(", "new", "old"] => None,
        _ => words.split(|word| *word == "where").next(),
    };
    let after_old = values.unwrap_or_default().split(|word| *word == "old");
    let column = |rest: &[&str]| match rest {
        [".", column, ..] => (*column).to_owned(),
        _ => WHOLE_ROW.to_owned(),
    };
    after_old.skip(1).map(column).collect()
}

fn looks_elsewhere(words: &[&str]) -> bool {
    let only_stamps = matches!(words, ["new", ".", ..]) && !words.contains(&"old");
    let is_of_row = |place: usize| {
        let word = words[place];
        let is_name = word.starts_with(|first: char| first.is_alphabetic() || first == '_');
        let is_column = matches!(words[..place], [.., "new" | "old", "."]);
        !is_name || is_column || ROW_WORDS.split(' ').any(|known| known == word)
    };
    !only_stamps && !(0..words.len()).all(is_of_row)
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

    #[test]
    fn an_old_value_is_kept_for_good_only_if_the_row_alone_decides() {
        let may_withhold = |text| {
            let row = Program::parse(text).own_row;
            row.may_restore("a") && row.looks_elsewhere
        };
        for text in [
            "IF frozen() THEN NEW.a := OLD.a; END IF",
            "IF now() < OLD.until THEN RETURN OLD; END IF",
            "SELECT OLD.a INTO kept FROM locks; NEW.a := coalesce(kept, NEW.a)",
        ] {
            assert!(may_withhold(text), "{text}");
        }
        for text in [
            "IF TG_OP = 'INSERT' THEN NEW.a := now(); ELSE NEW.a := OLD.a; END IF; RETURN NEW",
            "IF NEW.a <> OLD.a THEN NEW.a := upper(NEW.a); INSERT INTO log VALUES (OLD.a); END IF",
        ] {
            assert!(!may_withhold(text), "{text}");
        }
    }
}
