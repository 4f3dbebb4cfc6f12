//! A SyncJob's spec, and its text.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::case::{BYSTANDER, Column, FILTERED_GROUP, Table};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Upsert,
    Insert,
    Update,
    Overwrite,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Selection {
    #[default]
    All,
    Where,
    Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Table,
    View,
    Query,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookback {
    Zero,
    Default,
    Hour,
}

/// What a pattern and a named entry have in common.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub mode: Mode,
    pub watermark: bool,
    pub selection: Selection,
    pub excludes_secret: bool,
    pub updates_only_amount: bool,
    pub compares_keys: bool,
    pub soft_deletes: bool,
    pub marks_deleted: bool,
    /// The values of `region` that the entry owns.
    pub scope: Option<RangeInclusive<usize>>,
    /// A statement that has the word DELETE in it and changes nothing.
    pub post_sql: bool,
}

impl Options {
    /// Whether it removes the rows that the source lacks, and must therefore own the table or its
    /// scope.
    pub fn prunes(&self) -> bool {
        self.compares_keys || self.mode == Mode::Overwrite
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// An index into the source's tables.
    pub table: usize,
    pub reading: Reading,
    pub target: String,
    /// It takes `secret` from an expression.
    pub masks_secret: bool,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub name: String,
    /// An entry whose pattern matches every table of the source.
    pub pattern: Option<Options>,
    pub entries: Vec<Entry>,
    /// An entry for a second schema, which has a table with the name of the first table.
    pub second_schema: bool,
    pub lookback: Lookback,
    pub tracks_commits: bool,
    pub error_limit: Option<usize>,
    pub scheduled: bool,
    pub batch_size: Option<usize>,
    pub parallelism: usize,
    pub wording: Wording,
}

/// Other ways to ask for the same rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wording {
    /// `overrideColumns` in place of a list of all columns.
    pub overrides: bool,
    /// `watermark.firstOf` in place of `columns`.
    pub first_of: bool,
    /// The source's usual integer, and the target's wider one that is created for it.
    pub type_mapping: Option<[&'static str; 2]>,
    /// The type that is created for `grp`.
    pub group_type: Option<&'static str>,
}

impl Wording {
    pub fn names_types(&self) -> bool {
        self.type_mapping.is_some() || self.group_type.is_some()
    }
}

pub fn type_mappings([source, target]: [&str; 2]) -> String {
    format!(
        "typeMappings: {}",
        json!([{"source": source, "target": target}])
    )
}

pub fn view_of(table: usize) -> String {
    format!("view_{table}")
}

impl Spec {
    /// An entry for each table that is copied. A named entry replaces the pattern's with the same
    /// source and target.
    pub fn loads(&self, tables: &[Table]) -> Vec<Entry> {
        let mut loads = Vec::new();
        for (index, table) in tables.iter().enumerate() {
            let replaced = self
                .entries
                .iter()
                .any(|entry| entry.table == index && entry.target == table.name);
            if let Some(options) = self.pattern.clone().filter(|_| !replaced) {
                loads.push(Entry {
                    table: index,
                    reading: Reading::Table,
                    target: table.name.clone(),
                    masks_secret: false,
                    options,
                });
            }
        }
        loads.extend(self.entries.iter().cloned());
        loads
    }

    /// All of `spec` but the source and the target.
    pub fn yaml(&self, tables: &[Table]) -> String {
        let mut lines = vec![
            format!("parallelism: {}", self.parallelism),
            "maxDeletePercent: 100".into(),
        ];
        lines.extend(
            self.error_limit
                .map(|rows| format!("errorLimit: {{rows: {rows}}}")),
        );
        lines.extend(self.batch_size.map(|rows| format!("batchSize: {rows}")));
        lines.extend(self.scheduled.then(|| "schedule: '*/5 * * * *'".into()));
        lines.extend(self.wording.type_mapping.map(type_mappings));
        lines.push("tables:".into());
        if let Some(options) = &self.pattern {
            lines.push(format!(
                "- {}",
                self.with_options(json!({"source": "t_*"}), options)
            ));
        }
        for entry in &self.entries {
            lines.push(format!(
                "- {}",
                self.with_options(
                    names(entry, &tables[entry.table], self.wording),
                    &entry.options
                )
            ));
        }
        lines.extend(self.second_schema.then(|| "- {source: 'second.*'}".into()));
        lines.join("\n")
    }

    fn with_options(&self, mut fields: Value, options: &Options) -> Value {
        if options.mode != Mode::Upsert {
            fields["writeMode"] = format!("{:?}", options.mode).into();
        }
        if let Some(ty) = self
            .wording
            .group_type
            .filter(|_| fields["columns"].is_null())
        {
            let mut overrides = fields["overrideColumns"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            overrides.push(json!({"target": "grp", "type": ty}));
            fields["overrideColumns"] = overrides.into();
        }
        if options.watermark {
            fields["watermark"] = self.watermark();
        }
        match options.selection {
            Selection::All => {}
            Selection::Where => fields["where"] = format!("grp <> {FILTERED_GROUP}").into(),
            Selection::Filter => fields["filter"] = format!("grp <> {FILTERED_GROUP}").into(),
        }
        if options.excludes_secret {
            fields["excludeColumns"] = json!(["secret"]);
        }
        if options.updates_only_amount {
            fields["updateColumns"] = json!(["amount"]);
        }
        if options.compares_keys {
            fields["deletes"]["compareKeysEvery"] = "0s".into();
        }
        if options.soft_deletes {
            fields["deletes"]["when"] = "gone = 1".into();
        }
        if options.marks_deleted {
            fields["markDeleted"] = json!({"column": "removed", "value": "Y"});
        }
        if let Some(scope) = &options.scope {
            fields["targetScope"] =
                format!("region >= {} AND region <= {}", scope.start(), scope.end()).into();
        }
        if options.post_sql {
            fields["postSql"] = json!([format!("DELETE FROM {BYSTANDER} WHERE id = 0")]);
        }
        fields
    }

    fn watermark(&self) -> Value {
        let mut watermark = match self.wording.first_of {
            true => json!({"firstOf": ["absent", "note", "rev", "amount"]}),
            false => json!({"columns": ["rev"]}),
        };
        match self.lookback {
            Lookback::Zero => watermark["lookback"] = "0s".into(),
            Lookback::Default => {}
            Lookback::Hour => watermark["lookback"] = "1h".into(),
        }
        if !self.tracks_commits {
            watermark["lateCommits"] = "LookbackOnly".into();
        }
        watermark
    }
}

fn names(entry: &Entry, table: &Table, wording: Wording) -> Value {
    let mut fields = match entry.reading {
        Reading::Table => json!({"source": table.name}),
        Reading::View => json!({"source": view_of(entry.table)}),
        Reading::Query => json!({"query": format!("SELECT * FROM {}", table.name)}),
    };
    if entry.reading != Reading::Table || entry.target != table.name {
        fields["target"] = entry.target.as_str().into();
    }
    if entry.reading != Reading::Table && table.is_keyed() {
        fields["primaryKey"] = json!(table.key);
    }
    let mask = json!({"target": "secret", "expression": "upper(secret)"});
    if entry.masks_secret && wording.overrides {
        fields["overrideColumns"] = json!([mask]);
    } else if entry.masks_secret {
        let mapping = |column: &Column| match column.name.as_str() {
            "secret" => mask.clone(),
            name => json!({"target": name, "source": name}),
        };
        fields["columns"] = table.columns.iter().map(mapping).collect();
    }
    fields
}
