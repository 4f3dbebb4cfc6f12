//! The tables on both sides, and the spec that joins them.

use redoflow_e2e::Flavor;
use serde_json::{Value, json};

use super::origin::Origin;
use crate::case::{Column, FILTERED_GROUP, Reference, Row, System, Target};
use crate::spec::type_mappings;
use crate::types::{BIGINT, CASELESS_ORACLE_TEXT, CASELESS_TEXT, INT, NARROW_TEXT};

/// The `grp` of a row that the target has of its own, which lies outside `targetScope`.
pub const OWN_GROUP: &str = "9";

/// The keys in PostgreSQL's partition `low`, after the letter of a text key.
const LOW_KEYS: [&str; 6] = ["1", "2", "5", "101", "102", "105"];

/// When the source checks that `id` is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Statement,
    Commit,
    /// Only the spec's `primaryKey` names it.
    Never,
}

/// How the source stores a table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Organization {
    Heap,
    /// In the partitions `low` and `high`. Oracle divides the rows by `tag`, and the others must do
    /// so by the key.
    Partitioned,
    /// Its redo has no ROWIDs.
    Index,
}

/// Why a table that has turned up under a pattern cannot be streamed yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoKey,
    NoLogging,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    pub enforcement: Enforcement,
    pub organization: Organization,
    /// The writers keep to them at each commit, but only the target declares them.
    pub references: Vec<Reference>,
    pub requires_extra: bool,
    pub has_wide_note: bool,
    pub obstacle: Option<Obstacle>,
    /// PostgreSQL's default replica identity: of an old row, the log has only the key.
    pub logs_only_key: bool,
}

impl Table {
    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|it| it.name == column)
    }

    pub fn create(&self, source: Origin) -> String {
        let name = &self.name;
        let definition = |column: &Column| {
            let required = column.name == "id" || column.name == "extra" && self.requires_extra;
            source.definition(column) + if required { " NOT NULL" } else { "" }
        };
        let columns = Vec::from_iter(self.columns.iter().map(definition)).join(", ");
        let key = match self.enforcement {
            _ if self.obstacle == Some(Obstacle::NoKey) => "",
            Enforcement::Statement => ", PRIMARY KEY (id)",
            Enforcement::Commit => ", PRIMARY KEY (id) DEFERRABLE INITIALLY DEFERRED",
            Enforcement::Never => "",
        };
        // InnoDB locks the rows that a statement looks at, so a scan would wait for another writer.
        let index = if source.has_binlog() {
            ", KEY by_tag (tag)"
        } else {
            ""
        };
        let organization = match (self.organization, source) {
            (Organization::Heap, _) => "",
            (Organization::Partitioned, Origin::Oracle) => {
                " PARTITION BY RANGE (tag) (PARTITION low VALUES LESS THAN ('r3'), PARTITION high VALUES LESS THAN (MAXVALUE))"
            }
            (Organization::Partitioned, Origin::Postgres) => " PARTITION BY LIST (id)",
            (Organization::Partitioned, _) => " PARTITION BY KEY (id) PARTITIONS 2",
            (Organization::Index, _) => " ORGANIZATION INDEX",
        };
        let mut statements = vec![format!(
            "CREATE TABLE {name} ({columns}{key}{index}){organization}"
        )];
        if source == Origin::Postgres {
            statements.extend(self.postgres_storage());
        }
        match (self.obstacle, source) {
            (Some(Obstacle::NoLogging), Origin::Postgres) => {
                statements.push(format!("ALTER TABLE {name} REPLICA IDENTITY NOTHING"));
            }
            (Some(Obstacle::NoLogging), _) => {}
            _ if self.logs_only_key => {}
            _ => statements.extend(self.log_all_columns(source)),
        }
        statements.join("; ")
    }

    fn postgres_storage(&self) -> Vec<String> {
        let name = &self.name;
        let mut statements = Vec::new();
        // Compressed, a long value would fit in its row.
        if self.has("body") {
            statements.push(format!(
                "ALTER TABLE {name} ALTER body SET STORAGE EXTERNAL"
            ));
        }
        if self.organization == Organization::Partitioned {
            let letter = if self.columns[0].ty == INT { "" } else { "k" };
            let keys = LOW_KEYS.map(|key| format!("'{letter}{key}'")).join(", ");
            statements.extend([
                format!("CREATE TABLE low_{name} PARTITION OF {name} FOR VALUES IN ({keys})"),
                format!("CREATE TABLE high_{name} PARTITION OF {name} DEFAULT"),
            ]);
        }
        statements
    }

    /// Whether PostgreSQL keeps the rows in different partitions.
    pub fn parts(&self, rows: [&Row; 2]) -> bool {
        let is_low = |row: &Row| LOW_KEYS.contains(&row["id"].trim_start_matches('k'));
        self.organization == Organization::Partitioned && is_low(rows[0]) != is_low(rows[1])
    }

    pub fn log_all_columns(&self, source: Origin) -> Vec<String> {
        let name = &self.name;
        let whole = |prefix| format!("ALTER TABLE {prefix}{name} REPLICA IDENTITY FULL");
        match (source, self.organization) {
            (Origin::Oracle, _) => {
                vec![format!(
                    "ALTER TABLE {name} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
                )]
            }
            (Origin::Postgres, Organization::Partitioned) => ["low_", "high_"].map(whole).into(),
            (Origin::Postgres, _) => vec![whole("")],
            (Origin::MySql | Origin::MariaDb, _) => Vec::new(),
        }
    }
}

/// What the target does with a row that has left the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleted {
    Removed,
    Marked,
    /// `operations` has neither `Delete` nor `Truncate`.
    Kept,
}

/// How the spec spells a mirror. All ways mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entries {
    One,
    OneForEachTable,
    /// The same, and the last has an `updateWhen` that always holds.
    Unlike,
    /// Two that divide the rows by `filter` and `targetScope`, so a change of `grp` hands a row
    /// over.
    SplitByGroup,
    /// The same for a change of key.
    SplitByKey,
}

/// An `Upsert` entry or several, with their target table.
#[derive(Clone, Debug)]
pub struct Mirror {
    pub name: String,
    /// Places in [`Schema::tables`].
    pub tables: Vec<usize>,
    pub entries: Entries,
    pub filtered: bool,
    pub scoped: bool,
    pub deleted: Deleted,
    /// The target has the column `own`, which nothing maps.
    pub has_own_column: bool,
    /// The product creates the table if there is none.
    pub prepared: Option<Target>,
}

impl Mirror {
    pub fn plain(name: &str, tables: Vec<usize>) -> Mirror {
        let name = name.into();
        let deleted = Deleted::Removed;
        Mirror {
            name,
            tables,
            entries: Entries::One,
            filtered: false,
            scoped: false,
            deleted,
            has_own_column: false,
            prepared: None,
        }
    }

    pub fn selects(&self, row: &Row) -> bool {
        !self.filtered || row["grp"] != FILTERED_GROUP
    }

    pub fn ignores_case(&self) -> bool {
        self.prepared.as_ref().is_some_and(|target| {
            target.has("id", CASELESS_TEXT) || target.has("id", CASELESS_ORACLE_TEXT)
        })
    }

    pub fn has_narrow_note(&self) -> bool {
        self.prepared
            .as_ref()
            .is_some_and(|target| target.has("note", NARROW_TEXT))
    }
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub source: Origin,
    pub target: System,
    pub flavor: Flavor,
    pub has_text_keys: bool,
    pub tables: Vec<Table>,
    /// Each table is in one of them.
    pub mirrors: Vec<Mirror>,
    /// The tables that also go into a `History`.
    pub histories: Vec<usize>,
    /// A table that only the target has, with a foreign key to the first mirror.
    pub bystander: Option<Target>,
    pub has_pattern: bool,
    pub error_limit: usize,
    pub sets_aside: bool,
    pub batch_size: Option<usize>,
    /// `typeMappings` makes the target's integers wider than usual.
    pub maps_types: bool,
    /// Each named mirror takes `tag` from an expression that gives it as it is, and names the type
    /// of `grp`.
    pub overrides_columns: bool,
}

impl Schema {
    pub fn mirror_index(&self, table: usize) -> usize {
        self.mirrors
            .iter()
            .position(|mirror| mirror.tables.contains(&table))
            .unwrap()
    }

    pub fn mirror_of(&self, table: usize) -> &Mirror {
        &self.mirrors[self.mirror_index(table)]
    }

    pub fn table_named(&self, name: &str) -> usize {
        self.tables
            .iter()
            .position(|table| table.name == name)
            .unwrap()
    }

    pub fn history_name(&self, table: usize) -> String {
        self.tables[table].name.replace("t_", "history_")
    }

    pub fn create_targets(&self) -> Vec<String> {
        let targets = || {
            self.mirrors
                .iter()
                .flat_map(|mirror| &mirror.prepared)
                .chain(&self.bystander)
        };
        let mut statements: Vec<_> = targets()
            .flat_map(|target| self.target.create_target(target))
            .collect();
        statements.extend(targets().flat_map(|target| self.target.add_references(target)));
        if self.flavor == Flavor::StarRocks {
            for statement in &mut statements {
                *statement = statement
                    .replace("UNIQUE KEY", "PRIMARY KEY")
                    .replace("DATETIME(6)", "DATETIME");
            }
        }
        statements
    }

    /// All of `spec` but the source and the target.
    pub fn yaml(&self) -> String {
        let mut lines = vec!["parallelism: 2".to_owned(), "maxDeletePercent: 100".into()];
        lines.extend(
            (self.error_limit > 0).then(|| format!("errorLimit: {{rows: {}}}", self.error_limit)),
        );
        lines.extend(self.sets_aside.then(|| "onTableError: SetAside".into()));
        lines.extend(self.batch_size.map(|rows| format!("batchSize: {rows}")));
        let wider = BIGINT.declared_in(self.target);
        let usual = INT.declared_in(self.source.system());
        lines.extend(self.maps_types.then(|| type_mappings([usual, wider])));
        lines.push("tables:".into());
        lines.extend(self.has_pattern.then(|| "- {source: 't_*'}".into()));
        for mirror in self
            .mirrors
            .iter()
            .filter(|it| !self.is_left_to_pattern(it))
        {
            let mut entries = self.entries(mirror);
            for entry in entries.iter_mut().filter(|_| self.overrides_columns) {
                entry["overrideColumns"] = json!([
                    {"target": "tag", "expression": "coalesce(tag, tag)"},
                    {"target": "grp", "type": wider},
                ]);
            }
            lines.extend(entries.iter().map(|entry| format!("- {entry}")));
        }
        for &table in &self.histories {
            let source = &self.tables[table].name;
            let target = self.history_name(table);
            lines.push(format!(
                "- {}",
                json!({"source": source, "target": target, "writeMode": "History"})
            ));
        }
        lines.join("\n")
    }

    pub fn is_left_to_pattern(&self, mirror: &Mirror) -> bool {
        self.has_pattern && self.entries(mirror) == [json!({"source": mirror.name})]
    }

    fn entries(&self, mirror: &Mirror) -> Vec<Value> {
        let for_table = |&table: &usize| {
            let mut entry = self.entry(mirror);
            entry["source"] = self.tables[table].name.clone().into();
            entry
        };
        let for_rows = |predicate: &str| {
            let mut entry = self.entry(mirror);
            for field in ["filter", "targetScope"] {
                entry[field] = match entry[field].as_str() {
                    Some(own) => format!("{own} AND {predicate}").into(),
                    None => predicate.into(),
                };
            }
            entry
        };
        let mut for_each = Vec::from_iter(mirror.tables.iter().map(for_table));
        match mirror.entries {
            Entries::One => vec![self.entry(mirror)],
            Entries::OneForEachTable => for_each,
            Entries::Unlike => {
                for_each[1]["updateWhen"] = "source.tag IS NOT NULL".into();
                for_each
            }
            Entries::SplitByGroup => ["grp = 1", "grp <> 1"].map(for_rows).into(),
            Entries::SplitByKey => {
                let odd = "(1, 3, 5, 7, 101, 103, 105, 107)";
                let parts = [format!("id IN {odd}"), format!("id NOT IN {odd}")];
                parts.iter().map(|part| for_rows(part)).collect()
            }
        }
    }

    fn entry(&self, mirror: &Mirror) -> Value {
        let mut fields = match mirror.tables.len() {
            1 => json!({"source": mirror.name}),
            _ => json!({"source": "t_{a,b}", "target": mirror.name}),
        };
        if self.tables[mirror.tables[0]].enforcement == Enforcement::Never {
            fields["primaryKey"] = json!(["id"]);
        }
        if mirror.filtered {
            fields["filter"] = format!("grp <> {FILTERED_GROUP}").into();
        }
        if mirror.scoped {
            fields["targetScope"] = format!("grp <> {OWN_GROUP}").into();
        }
        match mirror.deleted {
            Deleted::Removed => {}
            Deleted::Marked => fields["markDeleted"] = json!({"column": "removed", "value": "Y"}),
            Deleted::Kept => fields["operations"] = json!(["Insert", "Update"]),
        }
        fields
    }
}
