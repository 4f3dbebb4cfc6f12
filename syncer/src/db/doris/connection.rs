//! Turns each write into loads. Each load commits by itself, except that rows which must go in once wait in the spool,
//! and go as one load under a label that their retry would have too.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;

use super::catalog::{self, Kind, Model, Sequence, table_sql};
use super::dialect::AWAIT_ALTERATION;
use super::load::{Load, abort_if_open, is_visible};
use super::rows::Encoder;
use super::{Flavor, Shared};
use crate::data::{Batch, Column, Row, Value};
use crate::db::mysql::Client;
use crate::db::{
    Action, Clock, Connection, Counts, OpenTransaction, Outlet, Query, Relation, Scan, Server, Snapshot, Table,
    TableKind, TableName, Write, Writer, key_predicate,
};
use crate::{Result, bail, error, names};

const KEYS_PER_QUERY: usize = 1000;
const SEQUENCE_FIELD: &str = "redoflow_sequence";

/// Counts this process's loads, so that a later one always outranks an earlier.
static LOADS: AtomicU64 = AtomicU64::new(0);

pub struct DorisConnection {
    pub(super) shared: Arc<Shared>,
    pub(super) client: Client,
    writer: Option<Writer>,
    held: Option<Held>,
}

struct Held {
    table: TableName,
    encoder: Encoder,
}

impl DorisConnection {
    pub(super) fn new(shared: Arc<Shared>, client: Client) -> Self {
        DorisConnection { shared, client, writer: None, held: None }
    }

    async fn model(&mut self, table: &TableName) -> Result<Model> {
        if !self.shared.dialect.models().contains_key(table) {
            self.describe(table).await?;
        }
        self.shared
            .dialect
            .models()
            .get(table)
            .cloned()
            .ok_or_else(|| error!(TableNotFound, "the target has no table {table}"))
    }

    fn writer(&self) -> Result<Writer> {
        self.writer.clone().ok_or_else(|| error!(InternalError, "a write came before its transaction"))
    }

    /// The rows of `batch` whose key is in the table, and the others.
    async fn split_by_presence(&mut self, write: &Write, batch: &Batch) -> Result<(Batch, Batch)> {
        let (shared, columns) = (self.shared.clone(), Vec::from_iter(write.key_columns().cloned()));
        let key_of = |row: Row<'_>, places: &[usize]| {
            let mut key = Vec::new();
            row.key(places, &mut key);
            key
        };
        let (mut present, all) = (HashSet::new(), Vec::from_iter(0..columns.len()));
        for rows in batch.rows().collect::<Vec<_>>().chunks(KEYS_PER_QUERY) {
            let mut keys = Batch::new();
            rows.iter().for_each(|row| keys.push_values(write.key.iter().map(|index| row.get(*index))));
            let scan =
                Scan::new(&shared.dialect, Relation::Table(write.table.clone()), &columns).and(write.within.clone());
            let found =
                self.fetch(&scan.and([key_predicate(&shared.dialect, &columns, &keys)]).query(&shared.dialect)).await?;
            present.extend(found.rows().map(|row| key_of(row, &all)));
        }
        let of = |wanted| batch.rows().filter(|row| present.contains(&key_of(*row, &write.key)) == wanted).collect();
        Ok((of(true), of(false)))
    }

    /// For the fence's own table.
    pub(super) async fn load_unfenced(&mut self, write: &Write, rows: &Batch) -> Result<()> {
        let (model, shared) = (self.model(&write.table).await?, self.shared.clone());
        let load = self.encode(&shared, write, &model, false, rows)?;
        if rows.is_empty() { Ok(()) } else { load.run().await }
    }

    /// `updates` sends only the key and the columns that an update sets, and keeps the rest.
    async fn load(&mut self, write: &Write, model: &Model, updates: bool, rows: &Batch) -> Result<()> {
        if rows.is_empty() || updates && write.update_columns.is_empty() {
            return Ok(());
        }
        let (shared, writer) = (self.shared.clone(), self.writer()?);
        let mut load = self.encode(&shared, write, model, updates, rows)?;
        if write.action == Action::Append || model.sequence == Sequence::Ours {
            return load.run().await;
        }
        load.label = self.fenced_label(&writer, &write.table).await?;
        if !shared.has_two_phases {
            self.require_newest(&writer, &write.table).await?;
            return load.run().await;
        }
        load.prepare().await?;
        match self.require_newest(&writer, &write.table).await {
            Ok(()) => load.commit().await,
            Err(error) => abort_if_open(&shared, &write.table, &load.label).await.and(Err(error)),
        }
    }

    fn encode<'a>(
        &self,
        shared: &'a Shared,
        write: &'a Write,
        model: &Model,
        updates: bool,
        rows: &Batch,
    ) -> Result<Load<'a>> {
        let Writer { epoch, spool, .. } = self.writer()?;
        let (flavor, number) = (shared.dialect.flavor, LOADS.fetch_add(1, Relaxed));
        let sequence_field = names::unused(SEQUENCE_FIELD, write.names());
        let (mut constants, mut options) = (Vec::new(), Vec::new());
        let sent: Vec<usize> = if updates {
            write.key.iter().chain(&write.update_columns).copied().collect()
        } else {
            (0..write.columns.len()).collect()
        };
        if write.action == Action::Delete {
            constants.push((if flavor == Flavor::Doris { "__DORIS_DELETE_SIGN__" } else { "__op" }, "1".to_owned()));
        }
        if model.sequence == Sequence::Ours {
            constants.push((&sequence_field, format!("\"{}\"", i128::from(epoch) << 64 | i128::from(number))));
            options.push(("function_column.sequence_col", sequence_field.clone()));
        }
        if (updates || write.action == Action::Delete) && model.takes_parts && sent.len() < model.columns {
            options.push((if flavor == Flavor::Doris { "partial_columns" } else { "partial_update" }, "true".into()));
        }
        let version = write.version.filter(|_| flavor == Flavor::StarRocks);
        options.extend(version.map(|index| ("merge_condition", write.columns[index].name.clone())));
        let mut encoder = Encoder::new(flavor, &write.columns, &sent, &constants, &spool);
        encoder.push(rows)?;
        let label = format!("redoflow_{}", uuid::Uuid::from_u128(rand::random()).simple());
        Ok(Load {
            shared,
            table: &write.table,
            label,
            options,
            body: encoder.finish()?,
            is_keyed: model.kind == Kind::Keyed,
        })
    }

    fn hold(&mut self, write: &Write, batch: &Batch) -> Result<()> {
        let (flavor, spool, all) = (self.shared.dialect.flavor, self.writer()?.spool, 0..write.columns.len());
        let new = || Held {
            table: write.table.clone(),
            encoder: Encoder::new(flavor, &write.columns, &Vec::from_iter(all), &[], &spool),
        };
        self.held.get_or_insert_with(new).encoder.push(batch)
    }

    /// Only the table's size tells a load that never arrived, which may be tried again, from one that was forgotten.
    async fn load_once(&mut self, table: &TableName, encoder: Encoder) -> Result<()> {
        let (shared, label) = (self.shared.clone(), work_label(&self.writer()?, table));
        let load =
            Load { shared: &shared, table, label, options: Vec::new(), body: encoder.finish()?, is_keyed: false };
        let counting = Scan::new(&shared.dialect, Relation::Table(table.clone()), []).counting().query(&shared.dialect);
        let with_the_load = self.fetch(&counting).await?.count() + load.body.rows as u64;
        let outcome = load.run().await;
        if outcome.as_ref().is_err_and(|error| error.reason.is_transient())
            && load.is_unknown().await?
            && self.fetch(&counting).await?.count() >= with_the_load
        {
            bail!(
                SqlFailed,
                "the reply to the load {} was lost, and the server has forgotten it; check the table for its rows before the next run",
                load.label
            );
        }
        outcome
    }

    /// A loaded delete would need a value for the table's own sequence column.
    async fn delete_by_sql(&mut self, write: &Write, keys: &Batch) -> Result<()> {
        for start in (0..keys.len()).step_by(KEYS_PER_QUERY) {
            let predicate = key_predicate(
                &self.shared.dialect,
                &write.columns,
                &keys.slice(start..keys.len().min(start + KEYS_PER_QUERY)),
            );
            self.client.execute(&format!("DELETE FROM {} WHERE {predicate}", table_sql(&write.table))).await?;
        }
        Ok(())
    }
}

fn work_label(writer: &Writer, table: &TableName) -> String {
    format!("redoflow_{}", names::digest([&writer.name, &table.name, &writer.work.clone().unwrap_or_default()]))
}

fn only_a_target<T>() -> Result<T> {
    bail!(Unsupported, "Doris and StarRocks can only be targets")
}

#[async_trait]
impl Connection for DorisConnection {
    async fn server(&mut self) -> Result<Server> {
        let (database, user) =
            (self.shared.database.clone(), self.shared.settings.login(self.shared.address.user.as_deref())?.user);
        Ok(Server { identity: format!("{:?}:{database}", self.shared.dialect.flavor), user, default_schema: database })
    }

    async fn schemas(&mut self) -> Result<Vec<String>> {
        Ok(self.client.texts::<1>("SHOW DATABASES").await?.into_flattened())
    }

    async fn tables(&mut self, schema: &str) -> Result<Vec<(String, TableKind)>> {
        catalog::tables(&mut self.client, schema).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        let Some((table, model)) = catalog::describe(&mut self.client, name, self.shared.dialect.flavor).await? else {
            return Ok(None);
        };
        self.shared.dialect.models().insert(name.clone(), model);
        Ok(Some(table))
    }

    async fn describe_query(&mut self, _: &str) -> Result<Vec<Column>> {
        only_a_target()
    }

    async fn execute(&mut self, sql: &str, _: &[Value<'_>]) -> Result<u64> {
        let is_under_way =
            |cell: &Option<String>| matches!(cell.as_deref(), Some("PENDING" | "WAITING_TXN" | "RUNNING"));
        while sql.starts_with(AWAIT_ALTERATION) && self.client.rows(sql).await?.iter().flatten().any(is_under_way) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.client.execute(sql).await.map_err(|mut error| {
            if error.message.contains("replication num") {
                error.message += "; set `doris.tableProperties: {replication_num: \"1\"}`";
            }
            error
        })
    }

    async fn read(&mut self, query: &Query, outlet: Outlet) -> Result<()> {
        self.client.read(query, outlet).await
    }

    async fn snapshot(&mut self, _: &[TableName]) -> Result<Option<Snapshot>> {
        Ok(None)
    }

    async fn cut_points(&mut self, _: &Table, _: &Column, _: usize) -> Result<Batch> {
        Ok(Batch::new())
    }

    async fn physical_ranges(&mut self, _: &Table, _: usize) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn clock(&mut self) -> Result<Clock> {
        only_a_target()
    }

    async fn open_transactions(&mut self, _: bool) -> Result<Vec<OpenTransaction>> {
        only_a_target()
    }

    async fn blocker(&mut self, _: &TableName) -> Result<Option<String>> {
        Ok(None)
    }

    async fn begin(&mut self, writer: &Writer) -> Result<()> {
        self.writer = Some(writer.clone());
        Ok(())
    }

    async fn write(&mut self, write: &Write, batch: &Batch) -> Result<Counts> {
        let model = self.model(&write.table).await?;
        // A load has no conditions, so the rows are looked up first.
        let is_bounded = write.action == Action::Delete && write.within.is_some();
        let bounded = if is_bounded { Some(self.split_by_presence(write, batch).await?.0) } else { None };
        let batch = bounded.as_ref().unwrap_or(batch);
        let sets_all = write.key.len() + write.update_columns.len() == model.columns;
        match write.action {
            Action::Rekey => bail!(Unsupported, "a load cannot change a key"),
            Action::Append if model.kind == Kind::Duplicates && self.writer()?.work.is_some() => {
                self.hold(write, batch)?
            }
            Action::Delete if matches!(model.sequence, Sequence::Visible(_)) => {
                self.delete_by_sql(write, batch).await?
            }
            Action::Append | Action::Delete => self.load(write, &model, false, batch).await?,
            Action::Upsert if sets_all => self.load(write, &model, false, batch).await?,
            // Strict mode, which keeps values from being cut, refuses new keys in a load of only some columns.
            Action::Upsert | Action::Insert | Action::Update => {
                let (mut present, mut new) = self.split_by_presence(write, batch).await?;
                match write.action {
                    Action::Insert => present.clear(),
                    Action::Update => new.clear(),
                    _ => {}
                }
                self.load(write, &model, true, &present).await?;
                self.load(write, &model, false, &new).await?;
                return Ok(Counts::merged(batch.len(), new.len() as u64, present.len() as u64));
            }
        }
        Ok(if write.action == Action::Delete {
            Counts::deleted(batch.len() as u64)
        } else {
            Counts::written(batch.len(), batch.len() as u64)
        })
    }

    async fn has_landed(&mut self, writer: &Writer, table: &TableName) -> Result<bool> {
        is_visible(&self.shared, table, &work_label(writer, table)).await
    }

    async fn commit(&mut self) -> Result<()> {
        let Some(Held { table, encoder }) = self.held.take() else { return Ok(()) };
        self.load_once(&table, encoder).await.map_err(|error| error.at(&table))
    }
}
