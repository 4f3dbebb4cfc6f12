//! The tables that redoflow keeps in a target: in its default schema, unless another is named.

use redoflow_core::data::{Column, Type};
use redoflow_core::db::{Action, ColumnUse, Index, Pool, Table, TableName, Write};
use redoflow_core::{Result, error, names};
use redoflow_crds::Common;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnTable {
    State,
    Rejects,
    /// The rejected rows that a person has given up. Only `redoflow rejects --discard` creates it.
    Discards,
    /// See [`super::register`].
    Claims,
    /// See [`super::MoveLog`].
    Moves,
    /// What `copySchema` has created and built.
    Schema,
    /// See [`super::journal`].
    Undo,
    /// What triggers have made of the rows that they changed.
    Outcomes,
}

const STATE: [(&str, Type); 4] = [
    ("writer", Type::varchar(128)),
    ("part", Type::varchar(64)),
    ("epoch", Type::BIGINT),
    ("note", Type::varchar(4000)),
];

const REJECTS: [(&str, Type); 7] = [
    ("id", Type::varchar(32)),
    ("writer", Type::varchar(128)),
    ("target_table", Type::varchar(400)),
    ("rejected_at", Type::TimestampTz { digits: 0 }),
    ("row_key", Type::varchar(400)),
    ("reason", Type::varchar(1000)),
    ("row_data", Type::TEXT),
];

const DISCARDS: [(&str, Type); 2] = [
    ("row_digest", Type::varchar(32)),
    ("writer", Type::varchar(128)),
];

const OUTCOMES: [(&str, Type); 2] = [
    ("row_digest", Type::varchar(32)),
    ("outcome", Type::varchar(32)),
];

const MOVES: [(&str, Type); 3] = [
    ("writer_digest", Type::varchar(32)),
    ("piece", Type::BIGINT),
    ("data", Type::TEXT),
];

const SCHEMA: [(&str, Type); 6] = [
    ("table_digest", Type::varchar(32)),
    ("part", Type::varchar(32)),
    ("writer", Type::varchar(128)),
    ("kind", Type::varchar(32)),
    ("table_name", Type::varchar(255)),
    ("name", Type::varchar(255)),
];

const UNDO: [(&str, Type); 7] = [
    ("kind", Type::varchar(8)),
    ("writer_digest", Type::varchar(16)),
    ("run", Type::BIGINT),
    ("epoch", Type::BIGINT),
    ("piece", Type::BIGINT),
    ("expires", Type::BIGINT),
    (
        "data",
        Type::Bytes {
            length: Some(super::journal::PIECE_BYTES as u32),
        },
    ),
];

impl OwnTable {
    pub fn needed(target: &Pool, spec: &Common) -> Vec<OwnTable> {
        let tolerant = spec.error_limit.as_ref().is_some_and(|limit| {
            limit.rows() != Some(0)
                && limit.percent() != Some(0.0)
                && (limit.rows.is_some() || limit.percent.is_some())
        });
        let tables = [
            (
                OwnTable::State,
                target.dialect().capabilities().has_transactions(),
            ),
            (OwnTable::Rejects, tolerant),
            (OwnTable::Schema, spec.copy_schema()),
        ];
        tables
            .into_iter()
            .filter_map(|(table, needed)| needed.then_some(table))
            .collect()
    }

    /// Its name, its columns, and how many of them are the key.
    fn outline(self) -> (&'static str, &'static [(&'static str, Type)], usize) {
        match self {
            OwnTable::State => ("redoflow_state", &STATE, 2),
            OwnTable::Claims => ("redoflow_claims", &STATE, 2),
            OwnTable::Rejects => ("redoflow_rejects", &REJECTS, 1),
            OwnTable::Schema => ("redoflow_schema", &SCHEMA, 2),
            OwnTable::Outcomes => ("redoflow_outcomes", &OUTCOMES, 1),
            OwnTable::Moves => ("redoflow_moves", &MOVES, 2),
            OwnTable::Undo => ("redoflow_undo", &UNDO, 5),
            OwnTable::Discards => ("redoflow_discards", &DISCARDS, 1),
        }
    }

    pub fn name(self) -> &'static str {
        self.outline().0
    }

    pub fn definition(self, target: &Pool) -> Result<Table> {
        let dialect = target.dialect();
        let (name, columns, key_size) = self.outline();
        let column = |(index, &(name, ty)): (usize, &(&str, Type))| {
            let usage = if index < key_size {
                ColumnUse::Key
            } else {
                ColumnUse::Value
            };
            let natural = dialect.natural_type(ty, usage);
            let (ty, declared) =
                natural.ok_or_else(|| error!(Unsupported, "the target has no type for {name}"))?;
            Ok(Column {
                declared,
                nullable: index >= key_size,
                ..Column::new(dialect.usual_name(name), ty)
            })
        };
        let columns: Vec<Column> = columns
            .iter()
            .enumerate()
            .map(column)
            .collect::<Result<_>>()?;
        let key = columns[..key_size]
            .iter()
            .map(|column| column.name.clone())
            .collect();
        Ok(Table {
            name: TableName::new(&target.server().default_schema, dialect.usual_name(name)),
            indexes: vec![Index::primary(key)],
            columns,
            ..Table::default()
        })
    }

    pub async fn find(self, target: &Pool) -> Result<Option<Table>> {
        describe(target, &self.definition(target)?.name).await
    }

    /// Creates the table if it is missing, and gives the upsert of its columns in the order above.
    pub(crate) async fn open(self, target: &Pool) -> Result<Write> {
        self.open_at(target, &self.definition(target)?.name).await
    }

    pub(super) async fn open_at(self, target: &Pool, name: &TableName) -> Result<Write> {
        let definition = Table {
            name: name.clone(),
            ..self.definition(target)?
        };
        let mut found = describe(target, name).await?;
        if found.is_none() && !target.dialect().capabilities().takes_events() {
            let created = target.alter(&target.dialect().creation(&definition)).await;
            // Another writer may have been first.
            found = describe(target, name).await?;
            if let (None, Err(mut error)) = (&found, created) {
                error.message += "; `redoflow check --grants` prints its DDL for a DBA";
                return Err(error.at(format_args!("cannot create {}", definition.name)));
            }
        }
        let table = found.unwrap_or(definition);
        let (_, wanted, key_size) = self.outline();
        let column = |(name, _): &(&str, Type)| {
            let found = table
                .columns
                .iter()
                .find(|column| names::same_but_for_case(&column.name, name));
            found.cloned().ok_or_else(|| {
                error!(
                    ColumnNotFound,
                    "{} lacks the column {name}; rename that table", table.name
                )
            })
        };
        Ok(Write::new(
            table.name.clone(),
            Action::Upsert,
            wanted.iter().map(column).collect::<Result<_>>()?,
            (0..key_size).collect(),
        ))
    }
}

async fn describe(target: &Pool, name: &TableName) -> Result<Option<Table>> {
    let mut connection = target.get().await?;
    let found = connection.describe(name).await?;
    connection.release();
    Ok(found)
}
