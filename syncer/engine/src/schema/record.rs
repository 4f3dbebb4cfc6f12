//! `redoflow_schema`: which of the target's tables a resource has created, and what they have got.
//!
//! It is in the target and not in the saved state, so that it is lost only with the tables.

use std::collections::BTreeMap;

use redoflow_core::data::{Column, Type, Value};
use redoflow_core::db::schema::{RuleKind, texts};
use redoflow_core::db::{Pool, Table, TableName};
use redoflow_core::{Reason, Result, names};

use super::Part;
use crate::context::Share;
use crate::write::OwnTable;

/// The parts that are no steps.
const CREATED: &str = "created";
const FINISHED: &str = "finished";
/// Oracle has no empty text.
const NOTHING: &str = "-";

const KINDS: [(RuleKind, &str); 4] = [
    (RuleKind::Reference, "foreign key"),
    (RuleKind::Check, "check"),
    (RuleKind::UniqueConstraint, "unique constraint"),
    (RuleKind::Index, "index"),
];
const REMARK: &str = "remark";

/// One resource's rows, as they were when it was read.
pub(super) struct Record {
    target: Pool,
    writer: String,
    own_table: Table,
    /// By the table's digest, and then the part's: the kind, the holder and the name.
    rows: BTreeMap<String, BTreeMap<String, [String; 3]>>,
}

impl Record {
    pub async fn read(target: &Pool, writer: &str) -> Result<Record> {
        let mut record = Record {
            target: target.clone(),
            writer: writer.to_owned(),
            own_table: OwnTable::Schema.definition(target)?,
            rows: BTreeMap::new(),
        };
        if OwnTable::Schema.find(target).await?.is_none() {
            return Ok(record);
        }
        let sql = target.sql()?;
        let writer = sql.literal(Value::Text(writer), &Column::new("", Type::varchar(128)));
        let query = format!(
            "SELECT {} FROM {} WHERE {} = {writer}",
            record.columns()?.join(", "),
            sql.table(&record.own_table.name),
            record.columns()?[2]
        );
        let mut session = target.get().await?;
        for [table, part, _, kind, holder, name] in texts(&mut *session, query).await? {
            let parts = record.rows.entry(table).or_default();
            parts.insert(part, [kind, holder, name]);
        }
        session.release();
        Ok(record)
    }

    pub fn has_table(&self, table: &TableName) -> bool {
        self.has(table, CREATED)
    }

    pub fn is_finished(&self, table: &TableName) -> bool {
        self.has(table, FINISHED)
    }

    /// Whether each worker has done its share of the first load.
    pub fn is_loaded(&self, table: &TableName, workers: usize) -> bool {
        (0..workers).all(|index| self.has(table, &loaded_by(Share { index, workers })))
    }

    pub fn has(&self, table: &TableName, part: &str) -> bool {
        let parts = self.rows.get(&self.digest(table));
        parts.is_some_and(|parts| parts.contains_key(part))
    }

    pub fn parts(&self, table: &TableName) -> Vec<Part> {
        let rows = self.rows.get(&self.digest(table)).into_iter().flatten();
        let steps = rows.filter(|(_, [kind, ..])| kind != NOTHING);
        let part = |(digest, [kind, holder, name]): (&String, &[String; 3])| Part {
            table: table.clone(),
            digest: digest.clone(),
            kind: KINDS.iter().find(|it| it.1 == kind).map(|it| it.0),
            holder: holder.clone(),
            name: name.clone(),
        };
        steps.map(part).collect()
    }

    /// It forgets all about an earlier table of that name.
    pub async fn add_table(&self, table: &TableName) -> Result<()> {
        if self.rows.contains_key(&self.digest(table)) {
            self.delete(&[&self.digest(table)]).await?;
        }
        self.mark(table, CREATED).await
    }

    pub async fn mark_loaded(&self, table: &TableName, share: Share) -> Result<()> {
        self.mark(table, &loaded_by(share)).await
    }

    pub async fn mark_finished(&self, table: &TableName) -> Result<()> {
        self.mark(table, FINISHED).await
    }

    pub async fn add(&self, part: &Part) -> Result<()> {
        let kind = KINDS.iter().find(|it| Some(it.0) == part.kind);
        let kind = kind.map_or(REMARK, |it| it.1);
        self.insert(&part.table, &part.digest, [kind, &part.holder, &part.name])
            .await
    }

    pub async fn remove(&self, part: &Part) -> Result<()> {
        self.delete(&[&self.digest(&part.table), &part.digest])
            .await
    }

    async fn mark(&self, table: &TableName, part: &str) -> Result<()> {
        self.insert(table, part, [NOTHING, &table.name, NOTHING])
            .await
    }

    async fn insert(&self, table: &TableName, part: &str, rest: [&str; 3]) -> Result<()> {
        let sql = self.target.sql()?;
        let digest = self.digest(table);
        let values = [&[&digest, part, &self.writer], &rest[..]].concat();
        let places = Vec::from_iter((1..=values.len()).map(|place| sql.placeholder(place)));
        let statement = format!(
            "INSERT INTO {} ({}) VALUES ({})",
            sql.table(&self.own_table.name),
            self.columns()?.join(", "),
            places.join(", ")
        );
        match self.execute(&statement, &values).await {
            // Another worker has been first.
            Err(error) if error.reason == Reason::RowRejected => Ok(()),
            outcome => outcome,
        }
    }

    /// `key` has the values of the first columns.
    async fn delete(&self, key: &[&str]) -> Result<()> {
        let sql = self.target.sql()?;
        let columns = self.columns()?.into_iter().zip(1..=key.len());
        let tests = columns.map(|(column, place)| format!("{column} = {}", sql.placeholder(place)));
        let statement = format!(
            "DELETE FROM {} WHERE {}",
            sql.table(&self.own_table.name),
            Vec::from_iter(tests).join(" AND ")
        );
        self.execute(&statement, key).await
    }

    async fn execute(&self, statement: &str, values: &[&str]) -> Result<()> {
        let values = Vec::from_iter(values.iter().copied().map(Value::Text));
        let mut session = self.target.get().await?;
        session.execute(statement, &values).await?;
        session.release();
        Ok(())
    }

    fn columns(&self) -> Result<Vec<String>> {
        let sql = self.target.sql()?;
        let columns = self.own_table.columns.iter();
        Ok(columns.map(|column| sql.quote(&column.name)).collect())
    }

    fn digest(&self, table: &TableName) -> String {
        names::digest([&self.writer, &table.schema, &table.name])
    }
}

fn loaded_by(Share { index, workers }: Share) -> String {
    format!("loaded by {} of {workers}", index + 1)
}
