//! `redoflow_schema`: which of the target's tables a resource has created, and what they have got.
//!
//! It is in the target and not in the saved state, so that it is lost only with the tables.

use std::collections::BTreeMap;

use redoflow_core::data::{Column, Type, Value};
use redoflow_core::db::schema::{RuleKind, texts};
use redoflow_core::db::{Pool, Table, TableName};
use redoflow_core::{Reason, Result, names};

use super::{Blueprint, Part};
use crate::context::Share;
use crate::write::OwnTable;

/// The parts that are no steps.
const CREATED: &str = "created";
const FINISHED: &str = "finished";
const SEQUENCE: &str = "sequence";
/// Oracle has no empty text.
const NOTHING: &str = "-";

const KINDS: [(RuleKind, &str); 4] = [
    (RuleKind::Reference, "foreign key"),
    (RuleKind::Check, "check"),
    (RuleKind::UniqueConstraint, "unique constraint"),
    (RuleKind::Index, "index"),
];
const REMARK: &str = "remark";

/// Something that a table got when it was created.
#[derive(Debug)]
pub(super) struct Mark {
    pub table: TableName,
    pub part: String,
    pub value: String,
}

/// Says whose copy a sequence is. Every resource reads these.
#[derive(Debug)]
pub(super) struct Claim {
    pub sequence: TableName,
    pub origins: [String; 2],
}

/// In the order of the columns.
type Row = [String; 6];

/// One resource's rows, as they were when it was read.
pub(super) struct Record {
    target: Pool,
    writer: String,
    own_table: Table,
    /// By the table's digest, and then the part's: the kind, the holder and the name.
    rows: BTreeMap<String, BTreeMap<String, [String; 3]>>,
    /// By the sequence's digest.
    claims: BTreeMap<String, [String; 2]>,
}

impl Record {
    pub fn empty(target: &Pool, writer: &str) -> Result<Record> {
        Ok(Record {
            target: target.clone(),
            writer: writer.to_owned(),
            own_table: OwnTable::Schema.definition(target)?,
            rows: BTreeMap::new(),
            claims: BTreeMap::new(),
        })
    }

    pub async fn read(target: &Pool, writer: &str) -> Result<Record> {
        let mut record = Record::empty(target, writer)?;
        if OwnTable::Schema.find(target).await?.is_none() {
            return Ok(record);
        }
        let sql = target.sql()?;
        let writer = record.literal(writer)?;
        let query = format!(
            "SELECT {} FROM {} WHERE {} = {writer} OR {} = '{SEQUENCE}'",
            record.columns()?.join(", "),
            sql.table(&record.own_table.name),
            record.columns()?[2],
            record.columns()?[1]
        );
        let mut session = target.get().await?;
        for [table, part, _, kind, holder, name] in texts(&mut *session, query).await? {
            if part == SEQUENCE {
                let (one, other) = name.split_once(' ').unwrap_or_default();
                record.claims.insert(table, [one.into(), other.into()]);
                continue;
            }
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

    /// A [`Mark`]'s value.
    pub fn marked(&self, table: &TableName, part: &str) -> Option<&str> {
        let [.., value] = self.rows.get(&self.digest(table))?.get(part)?;
        Some(value)
    }

    pub fn origins_of(&self, sequence: &TableName) -> Option<&[String; 2]> {
        self.claims.get(&sequence_digest(sequence))
    }

    /// Whether the sequence is noted as the copy that `claim` takes it for.
    pub fn grants(&self, claim: &Claim) -> bool {
        let mut origins = self.origins_of(&claim.sequence).into_iter().flatten();
        origins.any(|origin| claim.origins.contains(origin))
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

    pub async fn add_table(&self, table: &TableName) -> Result<()> {
        self.mark(table, CREATED).await
    }

    /// Removes what was noted of an earlier table of that name. Rows that the new one is to get
    /// stay, since another worker may have just added them and rely on them.
    pub async fn forget_table(&self, table: &TableName, marks: &[Mark]) -> Result<()> {
        let digest = self.digest(table);
        for (part, [.., value]) in self.rows.get(&digest).into_iter().flatten() {
            let is_it = |it: &Mark| it.table == *table && it.part == *part && it.value == *value;
            if part != CREATED && !marks.iter().any(is_it) {
                self.delete(&digest, part).await?;
            }
        }
        Ok(())
    }

    pub async fn mark_loaded(&self, table: &TableName, share: Share) -> Result<()> {
        self.mark(table, &loaded_by(share)).await
    }

    pub async fn mark_finished(&self, table: &TableName) -> Result<()> {
        self.mark(table, FINISHED).await
    }

    pub async fn add(&self, part: &Part) -> Result<()> {
        self.insert(self.row_of_part(part)).await
    }

    pub async fn add_mark(&self, mark: &Mark) -> Result<()> {
        self.insert(self.row_of_mark(mark)).await
    }

    pub async fn add_claim(&self, claim: &Claim) -> Result<()> {
        self.insert(self.row_of_claim(claim)).await
    }

    /// The statements that record all of the blueprint as done.
    pub fn script(&self, blueprint: &Blueprint) -> Result<Vec<String>> {
        let own_table = self.target.sql()?.table(&self.own_table.name);
        let mut statements = Vec::new();
        let mut rows = Vec::new();
        for table in &blueprint.new_tables {
            let column = &self.columns()?[0];
            let digest = self.literal(&self.digest(table))?;
            statements.push(format!("DELETE FROM {own_table} WHERE {column} = {digest}"));
            rows.push(self.row_of_stage(table, CREATED));
        }
        rows.extend(blueprint.marks.iter().map(|it| self.row_of_mark(it)));
        rows.extend(blueprint.claims.iter().map(|it| self.row_of_claim(it)));
        rows.extend(blueprint.steps.iter().map(|it| self.row_of_part(&it.part)));
        let unfinished = blueprint.unfinished.iter();
        rows.extend(unfinished.map(|table| self.row_of_stage(table, FINISHED)));
        for row in rows {
            let values: Result<Vec<_>> = row.iter().map(|text| self.literal(text)).collect();
            statements.push(self.insertion(&values?)?);
        }
        Ok(statements)
    }

    pub async fn remove(&self, part: &Part) -> Result<()> {
        self.delete(&self.digest(&part.table), &part.digest).await
    }

    async fn mark(&self, table: &TableName, part: &str) -> Result<()> {
        self.insert(self.row_of_stage(table, part)).await
    }

    fn row(&self, digest: &str, part: &str, [kind, holder, name]: [&str; 3]) -> Row {
        [digest, part, &self.writer, kind, holder, name].map(str::to_owned)
    }

    fn row_of_stage(&self, table: &TableName, stage: &str) -> Row {
        self.row(&self.digest(table), stage, [NOTHING, &table.name, NOTHING])
    }

    fn row_of_part(&self, part: &Part) -> Row {
        let kind = KINDS.iter().find(|it| Some(it.0) == part.kind);
        let kind = kind.map_or(REMARK, |it| it.1);
        let digest = self.digest(&part.table);
        self.row(&digest, &part.digest, [kind, &part.holder, &part.name])
    }

    fn row_of_mark(&self, Mark { table, part, value }: &Mark) -> Row {
        self.row(&self.digest(table), part, [NOTHING, &table.name, value])
    }

    fn row_of_claim(&self, Claim { sequence, origins }: &Claim) -> Row {
        let digest = sequence_digest(sequence);
        self.row(
            &digest,
            SEQUENCE,
            [NOTHING, &sequence.name, &origins.join(" ")],
        )
    }

    fn literal(&self, text: &str) -> Result<String> {
        let column = Column::new("", Type::varchar(255));
        Ok(self.target.sql()?.literal(Value::Text(text), &column))
    }

    fn insertion(&self, values: &[String]) -> Result<String> {
        Ok(format!(
            "INSERT INTO {} ({}) VALUES ({})",
            self.target.sql()?.table(&self.own_table.name),
            self.columns()?.join(", "),
            values.join(", ")
        ))
    }

    async fn insert(&self, row: Row) -> Result<()> {
        let sql = self.target.sql()?;
        let values = row.each_ref().map(String::as_str);
        let places = Vec::from_iter((1..=values.len()).map(|place| sql.placeholder(place)));
        let statement = self.insertion(&places)?;
        match self.execute(&statement, &values).await {
            // Another worker has been first.
            Err(error) if error.reason == Reason::RowRejected => Ok(()),
            outcome => outcome,
        }
    }

    async fn delete(&self, digest: &str, part: &str) -> Result<()> {
        let sql = self.target.sql()?;
        let columns = self.columns()?;
        let statement = format!(
            "DELETE FROM {} WHERE {} = {} AND {} = {}",
            sql.table(&self.own_table.name),
            columns[0],
            sql.placeholder(1),
            columns[1],
            sql.placeholder(2)
        );
        self.execute(&statement, &[digest, part]).await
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

fn sequence_digest(sequence: &TableName) -> String {
    names::digest([&sequence.schema, &sequence.name])
}

fn loaded_by(Share { index, workers }: Share) -> String {
    format!("loaded by {} of {workers}", index + 1)
}
