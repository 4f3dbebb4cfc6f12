//! What `ALTER TABLE` does to a table's columns and rows.

use redoflow_core::db::Table;
use redoflow_core::log::Effect;
use redoflow_core::names::same_but_for_case;

use super::column::Definition;
use super::tokens::Phrase;
use super::{Change, Setting, Subject};

/// They begin the clauses that leave every value as it is.
const HARMLESS: &str = "ALTER ALGORITHM LOCK FORCE COMMENT AUTO_INCREMENT ENGINE ROW_FORMAT \
    DEFAULT CHARACTER CHARSET COLLATE KEY_BLOCK_SIZE COMPRESSION ENCRYPTION ENCRYPTED TABLESPACE \
    STATS_AUTO_RECALC STATS_PERSISTENT STATS_SAMPLE_PAGES PAGE_COMPRESSED AUTOEXTEND_SIZE \
    MAX_ROWS MIN_ROWS AVG_ROW_LENGTH ENABLE DISABLE WITH WITHOUT";
/// The same, for those that end the statement and may have commas of their own.
const HARMLESS_ENDS: &str = "ORDER PARTITION REMOVE COALESCE ANALYZE OPTIMIZE REBUILD CHECK";
const INDEXES: &str = "INDEX KEY UNIQUE FULLTEXT SPATIAL FOREIGN CHECK CONSTRAINT PRIMARY";

struct Alteration<'a, 'b> {
    setting: &'a Setting<'b>,
    table: Option<&'a Table>,
    fills_new_columns: bool,
    effects: Vec<Effect>,
    hides_keys: bool,
    vacates: bool,
    of_others: Vec<Change>,
}

/// `phrase` follows the word ALTER.
pub(super) fn changes(mut phrase: Phrase<'_>, setting: &Setting<'_>) -> Option<Vec<Change>> {
    phrase.skip("ONLINE");
    // It drops the rows that a new key would refuse.
    let ignores = phrase.skip("IGNORE");
    phrase.skip("TABLE").then_some(())?;
    phrase.skip("IF EXISTS");
    let name = phrase.table(setting.schema)?;
    phrase.skip_wait();
    let clauses = phrase.items();
    let sets_charset =
        |it: &Phrase<'_>| it.starts_with_any(HARMLESS) && it.has_any("CHARACTER CHARSET COLLATE");
    let bends_types = setting.bends_types || clauses.iter().any(sets_charset);
    // These reach a column that the same statement adds.
    let gives_values = |it: &Phrase<'_>| {
        it.starts_with_any("ALTER") && it.has_any("DEFAULT")
            || it.starts_with_any("ADD") && it.has_any("PRIMARY")
    };
    let mut alteration = Alteration {
        setting,
        table: (setting.known)(&name).filter(|_| !bends_types),
        fills_new_columns: clauses.iter().any(gives_values),
        effects: vec![Effect::Altered],
        hides_keys: false,
        vacates: false,
        of_others: Vec::new(),
    };
    if ignores || setting.is_doubtful {
        alteration.effects.push(Effect::RowsChanged);
    }
    for mut clause in clauses {
        if clause.starts_with_any(HARMLESS_ENDS) || clause.0.is_empty() {
            break;
        } else if clause.skip("DROP PARTITION") || clause.skip("TRUNCATE PARTITION") {
            alteration.effects.push(Effect::RowsRemoved);
            break;
        } else if alteration.follow(clause).is_none() {
            alteration.effects.push(Effect::RowsChanged);
            // A partition may be exchanged with a table, made from one, or turned into one.
            if let Some(mut other) = clause.after("TABLE") {
                let other = Subject::Table(other.table(setting.schema)?);
                alteration.of_others.push(Change::replacing(other));
            }
        }
    }
    let own = Change {
        subject: Subject::Table(name),
        effects: alteration.effects,
        hides_keys: alteration.hides_keys,
        vacates: alteration.vacates,
    };
    Some([own].into_iter().chain(alteration.of_others).collect())
}

impl Alteration<'_, '_> {
    /// `None` if the clause may have changed rows.
    fn follow(&mut self, mut clause: Phrase<'_>) -> Option<()> {
        if clause.starts_with_any(HARMLESS) {
            let Some(mut engine) = clause.after("ENGINE") else {
                return Some(());
            };
            engine.skip_symbol('=');
            engine.name()?.eq_ignore_ascii_case("InnoDB").then_some(())
        } else if clause.skip("ADD") {
            self.add(clause)
        } else if clause.skip("DROP") {
            self.drop(clause)
        } else if clause.skip("RENAME") {
            self.rename(clause)
        } else {
            let renames = clause.starts_with_any("CHANGE");
            clause.skip_any("CHANGE MODIFY").then_some(())?;
            clause.skip("COLUMN");
            clause.skip("IF EXISTS");
            let old_name = { clause }.name()?;
            if renames {
                clause.take();
            }
            self.modify(old_name, &Definition::read(clause)?);
            Some(())
        }
    }

    fn add(&mut self, mut clause: Phrase<'_>) -> Option<()> {
        if clause.starts_with_any(INDEXES) || clause.skip("VECTOR INDEX") {
            // A primary key's columns can no longer be NULL.
            return (self.setting.is_strict || !clause.has_any("PRIMARY")).then_some(());
        } else if clause.skip("PARTITION") {
            return Some(());
        } else if clause.skip("SYSTEM VERSIONING") || clause.skip("PERIOD FOR") {
            return None;
        }
        clause.skip("COLUMN");
        clause.skip("IF NOT EXISTS");
        for item in clause.parenthesized().unwrap_or(clause).items() {
            let column = Definition::read(item).filter(|_| !item.starts_with_any(INDEXES))?;
            let name = column.name.to_owned();
            self.effects
                .push(Effect::Add(name.clone(), column.storage()));
            if self.fills_new_columns || !column.is_null_at_first() {
                self.effects.push(Effect::AddFilled(name));
            }
        }
        Some(())
    }

    fn drop(&mut self, mut clause: Phrase<'_>) -> Option<()> {
        if clause.starts_with_any(INDEXES) {
            self.hides_keys |= clause.starts_with_any("FOREIGN CONSTRAINT");
            self.effects.push(Effect::ConstraintLifted);
            return Some(());
        } else if clause.skip("SYSTEM VERSIONING") || clause.skip("PERIOD FOR") {
            return None;
        }
        clause.skip("COLUMN");
        clause.skip("IF EXISTS");
        self.effects.push(Effect::Drop(clause.name()?.to_owned()));
        Some(())
    }

    fn rename(&mut self, mut clause: Phrase<'_>) -> Option<()> {
        if clause.skip("COLUMN") {
            clause.skip("IF EXISTS");
            let (from, to) = (clause.name()?, clause.after("TO")?.name()?);
            self.effects.push(Effect::Rename(from.into(), to.into()));
        } else if !clause.starts_with_any("INDEX KEY") {
            _ = clause.skip_any("TO AS") || clause.skip_symbol('=');
            let other = Change::replacing(Subject::Table(clause.table(self.setting.schema)?));
            self.effects.extend_from_slice(&other.effects);
            self.hides_keys = true;
            self.vacates = true;
            self.of_others.push(other);
        }
        Some(())
    }

    fn modify(&mut self, old_name: &str, new: &Definition<'_>) {
        self.effects
            .push(Effect::Modify(old_name.into(), new.storage()));
        let mut columns = self.table.iter().flat_map(|table| &table.columns);
        let old = columns.find(|column| same_but_for_case(&column.name, old_name));
        if old.map_or(old_name, |old| &old.name) != new.name {
            self.effects
                .push(Effect::Rename(old_name.into(), new.name.into()));
        }
        if !(self.setting.is_strict && old.is_some_and(|old| new.keeps_values_of(old))) {
            self.effects.push(Effect::Converted(old_name.into()));
        }
    }
}
