//! What happens between runs besides changes to rows: restores, DDL on either side, and edits of
//! the spec.

use super::Theme;
use super::history::{Counters, History};
use crate::case::{BYSTANDER, Column, Guard, Layout, Step, System};
use crate::dice::weight_if;
use crate::spec::{Entry, Mode, Options, Reading, Selection, Wording};
use crate::types::{INT, NARROW_TEXT, TEXT};

pub(super) const ADDED_COLUMN: &str = "added";

/// How the source goes back to its backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Restore {
    None,
    Remade,
    Truncated,
    /// By DELETE and INSERT, so that only the highest watermark shows it.
    Fallen,
    /// Oracle opens with RESETLOGS.
    NewIncarnation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SourceDdl {
    None,
    AddColumn,
    DropColumn,
    DropAndAddColumn,
    RewriteColumn,
    RenameTable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Disturbance {
    None,
    Emptied,
    Dropped,
    DropColumn,
    DropAndAddColumn,
    RewriteColumn,
    Widened,
    RowsUpdated,
    RowsDeleted,
    OwnColumnSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Edit {
    None,
    Selection,
    Secret,
    SoftDeletes,
    Upsert,
    Query,
    ErrorLimit,
    Rename,
    SecondEntry,
    Mask,
    Wording,
}

impl History<'_> {
    /// Gives whether the restore shows only in the fall of the highest watermarks.
    pub fn restore_source(&mut self, is_last_round: bool) -> bool {
        let source = self.world.source;
        let ways = [
            (Restore::None, 78),
            (
                Restore::Remade,
                weight_if(self.frame.theme != Theme::Inherited, 9),
            ),
            (
                Restore::Truncated,
                weight_if(
                    source != System::Sqlite && self.frame.theme != Theme::Inherited,
                    8,
                ),
            ),
            (
                Restore::Fallen,
                weight_if(is_last_round && self.restore_would_lower_all(), 25),
            ),
            (
                Restore::NewIncarnation,
                weight_if(source == System::Oracle, 5),
            ),
        ];
        let way = self.frame.dice.pick("source-restored", &ways);
        if way == Restore::None {
            return false;
        }
        for (index, (table, counters)) in self.backup.clone().into_iter().enumerate() {
            match way {
                Restore::Remade => {
                    self.drop_view(index);
                    self.source(format!("DROP TABLE {}", table.name));
                    self.create_source_table(index);
                    self.create_view(index);
                }
                Restore::Truncated => self.source(source.truncate(&table.name)),
                _ => self.source(format!("DELETE FROM {}", table.name)),
            }
            for row in &table.rows {
                self.source(self.insert_statement(index, row));
            }
            self.counters[index].tick = counters.tick;
            // The model tells the rows of a keyless table apart by their ids, so there none is used
            // again.
            if table.is_keyed() {
                self.counters[index].last_id = counters.last_id;
            }
            self.world.tables[index] = table;
        }
        if way == Restore::NewIncarnation {
            self.source("BEGIN COMMIT; SIM.RESET_LOGS; END;".into());
        }
        way == Restore::Fallen
    }

    /// Whether each table is as in the backup, or has had a higher watermark in a row that the
    /// first run read.
    fn restore_would_lower_all(&self) -> bool {
        let loads = self.world.spec.loads(&self.world.tables);
        let reads_all = loads
            .iter()
            .all(|entry| entry.options.selection == Selection::All);
        let mut tables = self.world.tables.iter().zip(&self.backup);
        let lowers_all = tables.all(|(table, (backup, counters))| {
            let highest = self.rev_at(counters.tick);
            table.rows == backup.rows
                || table.rows.iter().any(|row| row.get("rev") > Some(&highest))
        });
        reads_all && lowers_all && !self.has_ties && self.frame.theme != Theme::Inherited
    }

    pub fn alter_source(&mut self, round: &str) {
        let label = format!("{round}.source-ddl");
        let index = self
            .frame
            .dice
            .number(&format!("{label}.table"), self.world.tables.len());
        let system = self.world.source;
        let table = self.world.tables[index].clone();
        let has = |name: &str| table.columns.iter().any(|column| column.name == name);
        let alterable = matches!(self.frame.theme, Theme::Independent | Theme::Related);
        // The manual leaves open whether a column that `columns` names is added to a target that
        // lacks it.
        let listed = self
            .world
            .spec
            .entries
            .iter()
            .any(|entry| entry.table == index && entry.masks_secret);
        let can_rename = self.world.spec.pattern.is_none()
            && matches!(self.frame.theme, Theme::Independent | Theme::Keyless)
            && table.layout == Layout::Plain;
        let options = [
            (SourceDdl::None, 75),
            (
                SourceDdl::AddColumn,
                weight_if(alterable && !listed && !has(ADDED_COLUMN), 6),
            ),
            (
                SourceDdl::DropColumn,
                weight_if(alterable && has("note"), 4),
            ),
            (SourceDdl::DropAndAddColumn, weight_if(alterable, 7)),
            (
                SourceDdl::RewriteColumn,
                weight_if(alterable && system == System::Postgres, 8),
            ),
            (SourceDdl::RenameTable, weight_if(can_rename, 7)),
        ];
        let ddl = self.frame.dice.pick(&label, &options);
        if ddl == SourceDdl::None {
            return;
        }
        let name = &table.name;
        self.drop_view(index);
        match ddl {
            SourceDdl::None => {}
            SourceDdl::AddColumn => self.add_source_column(index, ADDED_COLUMN, round),
            SourceDdl::DropColumn => self.drop_source_column(index, "note"),
            SourceDdl::DropAndAddColumn => {
                self.drop_source_column(index, "amount");
                self.add_source_column(index, "amount", round);
            }
            SourceDdl::RewriteColumn => {
                self.source(format!(
                    "ALTER TABLE {name} ALTER amount TYPE integer USING 5"
                ));
                self.set_in_all_rows(index, "amount", "5");
            }
            SourceDdl::RenameTable => {
                self.source(format!("ALTER TABLE {name} RENAME TO {name}_{round}"));
                self.world.tables[index].name = format!("{name}_{round}");
            }
        }
        self.create_view(index);
    }

    fn add_source_column(&mut self, index: usize, name: &str, round: &str) {
        let system = self.world.source;
        let column = Column::new(name, INT);
        let default = self
            .frame
            .dice
            .number(&format!("{round}.default"), 1000)
            .to_string();
        let definition = format!("{} DEFAULT {default}", system.definition(&column));
        self.source(system.add_column(&self.world.tables[index].name, &definition));
        self.world.tables[index].columns.push(column);
        self.set_in_all_rows(index, name, &default);
    }

    fn set_in_all_rows(&mut self, index: usize, column: &str, value: &str) {
        for row in &mut self.world.tables[index].rows {
            row.insert(column.into(), value.into());
        }
    }

    fn drop_source_column(&mut self, index: usize, name: &str) {
        self.source(format!(
            "ALTER TABLE {} DROP COLUMN {name}",
            self.world.tables[index].name
        ));
        let table = &mut self.world.tables[index];
        table.columns.retain(|column| column.name != name);
        for row in &mut table.rows {
            row.remove(name);
        }
    }

    /// `full` says that the next run reads all rows, whatever the watermarks say.
    pub fn disturb_target(&mut self, round: &str, full: bool) {
        let dice = self.frame.dice;
        let system = self.world.target;
        self.let_bystander_refer(round);
        let label = format!("{round}.target");
        let loads = self.world.spec.loads(&self.world.tables);
        let entry = dice.any(&format!("{label}.table"), &loads);
        let name = &entry.target;
        let prepared = self.world.prepared(name);
        let keyed = self.world.tables[entry.table].is_keyed();
        let standalone = !matches!(self.frame.theme, Theme::Related | Theme::Inherited);
        let has_rule = prepared.is_some_and(|target| target.guard == Guard::Rule);
        let alterable = keyed && self.frame.theme != Theme::Inherited;
        // The routing trigger copies columns by their places.
        let can_drop = alterable && prepared.is_none_or(|target| target.layout != Layout::Routed);
        let rereads = keyed
            && (full
                || loads
                    .iter()
                    .all(|other| other.target != *name || !other.options.watermark));
        let narrow = prepared.is_some_and(|target| target.has("note", NARROW_TEXT));
        let has_own = prepared.is_some_and(|target| target.has("own", TEXT));
        let options = [
            (Disturbance::None, 65),
            (Disturbance::Emptied, weight_if(standalone, 8)),
            (
                Disturbance::Dropped,
                weight_if(standalone && prepared.is_none(), 5),
            ),
            (
                Disturbance::DropColumn,
                weight_if(can_drop && !entry.masks_secret, 5),
            ),
            (Disturbance::DropAndAddColumn, weight_if(can_drop, 5)),
            (
                Disturbance::RewriteColumn,
                weight_if(alterable && system == System::Postgres, 8),
            ),
            (
                Disturbance::Widened,
                weight_if(narrow && !has_rule && system != System::Doris, 50),
            ),
            (Disturbance::RowsUpdated, weight_if(rereads, 12)),
            (
                Disturbance::RowsDeleted,
                weight_if(rereads && standalone, 10),
            ),
            (Disturbance::OwnColumnSet, weight_if(has_own && keyed, 25)),
        ];
        let drop_column = format!("ALTER TABLE {name} DROP COLUMN amount");
        let sql = match dice.pick(&label, &options) {
            Disturbance::None => return,
            Disturbance::Emptied
                if system != System::Doris && dice.chance(&format!("{label}.by-delete"), 50) =>
            {
                format!("DELETE FROM {name}")
            }
            Disturbance::Emptied => system.truncate(name),
            Disturbance::Dropped => format!("DROP TABLE {name}"),
            Disturbance::DropColumn => drop_column,
            Disturbance::DropAndAddColumn => {
                format!(
                    "{drop_column}; {}",
                    system.add_column(name, &system.definition(&Column::new("amount", INT)))
                )
            }
            Disturbance::RewriteColumn => {
                format!("ALTER TABLE {name} ALTER amount TYPE integer USING -4")
            }
            Disturbance::Widened => {
                let target = self
                    .world
                    .targets
                    .iter_mut()
                    .find(|target| target.name == *name)
                    .unwrap();
                let note = target
                    .columns
                    .iter_mut()
                    .find(|column| column.name == "note")
                    .unwrap();
                note.ty = TEXT;
                let sql = system.retype_column(name, note);
                return self.steps.push(Step::Target(sql));
            }
            Disturbance::RowsUpdated => format!("UPDATE {name} SET amount = -3 WHERE grp = 0"),
            Disturbance::RowsDeleted => format!("DELETE FROM {name} WHERE grp = 1"),
            Disturbance::OwnColumnSet => format!("UPDATE {name} SET own = 'by hand' WHERE grp = 0"),
        };
        self.on_copy(name, sql);
    }

    fn let_bystander_refer(&mut self, round: &str) {
        let Some(reference) = self.world.prepared(BYSTANDER).unwrap().references.first() else {
            return;
        };
        let parent = reference.parent.clone();
        let sql = format!(
            "INSERT INTO {BYSTANDER} SELECT id, id FROM {parent} WHERE id < 900 AND id NOT IN (SELECT id FROM {BYSTANDER})"
        );
        if self
            .frame
            .dice
            .chance(&format!("{round}.bystander-rows"), 85)
        {
            self.on_copy(&parent, sql);
        }
    }

    pub fn edit_spec(&mut self, round: &str) {
        let theme = self.frame.theme;
        let label = format!("{round}.edit");
        let loads = self.world.spec.loads(&self.world.tables);
        let spec = &mut self.world.spec;
        let first = spec.entries.first().map_or_else(
            || spec.pattern.clone().unwrap(),
            |entry| entry.options.clone(),
        );
        let reads_table = spec.pattern.is_none() && spec.entries[0].reading == Reading::Table;
        let masks_secret = spec.entries.first().is_some_and(|entry| entry.masks_secret);
        let independent = theme == Theme::Independent;
        // Under a new name the resource would be the rival of the old one.
        let removes = loads
            .iter()
            .any(|entry| entry.options.prunes() || entry.options.soft_deletes);
        let can_flag = independent
            && first.mode == Mode::Upsert
            && !first.marks_deleted
            && spec.name == "first";
        let can_join = theme == Theme::Keyless
            && !removes
            && spec.pattern.is_none()
            && spec.entries.len() == 1;
        let has_secret = |entry: &Entry| {
            let columns = &self.world.tables[entry.table].columns;
            columns.iter().any(|column| column.name == "secret")
        };
        let can_mask = independent
            && spec.wording.overrides
            && !first.excludes_secret
            && spec.entries.first().is_some_and(has_secret);
        let options = [
            (Edit::None, if theme == Theme::Keyless { 40 } else { 70 }),
            (Edit::Selection, 8),
            (Edit::Secret, weight_if(independent && !masks_secret, 5)),
            (Edit::SoftDeletes, weight_if(can_flag, 4)),
            (
                Edit::Upsert,
                weight_if(
                    independent && matches!(first.mode, Mode::Insert | Mode::Update),
                    20,
                ),
            ),
            (
                Edit::Query,
                weight_if(reads_table && theme != Theme::Inherited, 7),
            ),
            (Edit::ErrorLimit, 4),
            (Edit::Rename, weight_if(!removes, 8)),
            (Edit::SecondEntry, weight_if(can_join, 6)),
            (Edit::Mask, weight_if(can_mask, 25)),
            (Edit::Wording, 8),
        ];
        let edit = self.frame.dice.pick(&label, &options);
        let edited: &mut Options = match spec.entries.first_mut() {
            Some(entry) => &mut entry.options,
            None => spec.pattern.as_mut().unwrap(),
        };
        match edit {
            Edit::None => {}
            Edit::Selection if edited.selection == Selection::All => {
                edited.selection = Selection::Where
            }
            Edit::Selection => edited.selection = Selection::All,
            Edit::Secret => edited.excludes_secret = !edited.excludes_secret,
            Edit::SoftDeletes => edited.soft_deletes = !edited.soft_deletes,
            Edit::Upsert => edited.mode = Mode::Upsert,
            Edit::Query => spec.entries[0].reading = Reading::Query,
            Edit::ErrorLimit => {
                spec.error_limit = if spec.error_limit.is_some() {
                    None
                } else {
                    Some(50)
                }
            }
            Edit::Rename => spec.name = format!("renamed-{round}"),
            Edit::Mask => spec.entries[0].masks_secret = !masks_secret,
            Edit::Wording => {
                // A list of all columns would not survive the DDL that overrides do.
                spec.wording = Wording {
                    overrides: spec.wording.overrides,
                    ..self.frame.wording(&format!("{round}.wording"))
                }
            }
            Edit::SecondEntry => self.add_second_entry(),
        }
    }

    /// A new keyless table whose rows go into the first entry's target as well.
    fn add_second_entry(&mut self) {
        let index = self.world.tables.len();
        let mut table = self.world.tables[0].clone();
        table.name = "t_late".into();
        table.layout = Layout::Plain;
        table.rows.truncate(1);
        table.rows[0].insert("id".into(), "500".into());
        let row = table.rows[0].clone();
        self.world.tables.push(table);
        self.counters.push(Counters {
            last_id: 500,
            ..self.counters[0]
        });
        self.create_source_table(index);
        self.source(self.insert_statement(index, &row));
        let entry = Entry {
            table: index,
            reading: Reading::Table,
            ..self.world.spec.entries[0].clone()
        };
        self.world.spec.entries.push(entry);
    }
}
