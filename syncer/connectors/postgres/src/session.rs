//! The [`Connection`]: its transaction, and the calls that the other modules answer.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use redoflow_core::data::{Batch, Column, Length, Twin, Type, Value};
use redoflow_core::db::{
    Action, Catalog, Clock, ColumnUse, Connection, Counts, Expected, Footing, History,
    OpenTransaction, Outlet, Query, Relation, Server, Sink, Snapshot, Spelling, Sql, Table,
    TableKind, TableName, TableReader, Write, Writer,
};
use redoflow_core::{Error, Reason, Result, error};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{Format, ToSql, Type as Pg};

use super::dialect::{PostgresDialect, string};
use super::link::{Encoded, Link};
use super::write::{Prepared, Shortcut};
use super::{activity, catalog, encoding, footing, read, script, twin};
use crate::errors::classify;

const KEPT_WRITES: usize = 256;
/// Before it, a range of `ctid` scans the whole table.
const FIRST_VERSION_WITH_PAGE_RANGES: i32 = 14_00_00;

/// A TRUNCATE that waits for the snapshot's holder keeps our other sessions, and every
/// application's, waiting behind it. The server cannot see that deadlock, so ours give up soon,
/// which ends the snapshot.
const GIVE_WAY: &str = "SET LOCAL lock_timeout = '2s'";

pub struct Session {
    link: Link,
    dialect: Arc<PostgresDialect>,
    version: i32,
    /// The newest first.
    writes: VecDeque<Prepared>,
}

impl Session {
    pub fn new(link: Link, dialect: Arc<PostgresDialect>, version: i32) -> Self {
        Session {
            link,
            dialect,
            version,
            writes: VecDeque::new(),
        }
    }

    async fn run(&self, sql: &str) -> Result<()> {
        self.link.client.batch_execute(sql).await.map_err(classify)
    }

    async fn prepared(&mut self, write: &Write) -> Result<(&mut Prepared, &mut Link)> {
        let known = self
            .writes
            .iter()
            .position(|prepared| prepared.write == *write);
        if known.is_none() {
            self.writes
                .push_front(Prepared::new(&self.link, &*self.dialect, write).await?);
            self.writes.truncate(KEPT_WRITES);
        }
        Ok((&mut self.writes[known.unwrap_or(0)], &mut self.link))
    }

    async fn apply(
        &mut self,
        write: &Write,
        batch: &Batch,
        shortcut: Option<Shortcut>,
    ) -> Result<Counts> {
        let (prepared, link) = self.prepared(write).await?;
        let outcome = prepared.apply(link, batch, shortcut).await;
        if outcome
            .as_ref()
            .is_err_and(|failure| failure.reason == Reason::SchemaChanged)
        {
            self.writes.clear();
        }
        outcome
    }

    async fn count_rows(&self, sql: &str, parameters: &[Value<'_>]) -> Result<u64> {
        // Only the simple protocol takes several statements, as users write them.
        if parameters.is_empty() {
            let last_count = async |count, message| match message {
                SimpleQueryMessage::CommandComplete(rows) => Ok(rows),
                _ => Ok(count),
            };
            return self
                .link
                .client
                .simple_query_raw(sql)
                .await
                .map_err(classify)?
                .try_fold(0, last_count)
                .await
                .map_err(classify);
        }
        let as_text = |value: &Value<'_>| {
            Encoded(
                Format::Text,
                (!value.is_null()).then(|| value.to_string().into()),
            )
        };
        let texts: Vec<_> = parameters.iter().map(as_text).collect();
        let untyped: Vec<_> = texts
            .iter()
            .map(|text| (text as &(dyn ToSql + Sync), Pg::UNKNOWN))
            .collect();
        self.link
            .client
            .execute_typed(sql, &untyped)
            .await
            .map_err(classify)
    }

    async fn stream(&self, query: &Query, outlet: Outlet) -> Result<()> {
        let outcome = read::stream(&self.link, query, outlet).await;
        // The server would go on sending the rest.
        if let Err(Error {
            reason: Reason::Interrupted | Reason::Unsupported | Reason::LimitExceeded,
            ..
        }) = outcome
        {
            self.link.close();
        }
        outcome
    }

    /// A transaction for statements that lock a table while another session may hold a snapshot.
    async fn begin_beside_snapshot(&self) -> Result<()> {
        self.link.begin().await?;
        self.run(GIVE_WAY).await
    }

    async fn read_at(&self, snapshot: &Snapshot, query: &Query, outlet: Outlet) -> Result<()> {
        let import = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT {}",
            string(&snapshot.0)
        );
        self.link
            .begin_with(&import)
            .await
            .map_err(|failure| match failure.reason {
                Reason::SqlFailed => error!(
                    SnapshotTooOld,
                    "the session that held the snapshot has ended"
                ),
                _ => failure,
            })?;
        tokio::try_join!(biased; self.run(GIVE_WAY), self.stream(query, outlet))?;
        Ok(())
    }
}

impl Connection for Session {
    fn sql(&mut self) -> Result<&mut dyn Sql> {
        Ok(self)
    }

    fn reader(&mut self) -> Result<&mut dyn TableReader> {
        Ok(self)
    }
}

#[async_trait]
impl Catalog for Session {
    async fn server(&mut self) -> Result<Server> {
        let encoding = self
            .link
            .within(self.link.row("SELECT getdatabaseencoding()::text"))
            .await?;
        self.dialect.learn_encoding(encoding.get(0));
        self.link.within(catalog::server(&self.link)).await
    }

    async fn database_name(&mut self) -> Result<String> {
        let name = self.link.row("SELECT current_database()::text");
        Ok(self.link.within(name).await?.get(0))
    }

    async fn schemas(&mut self) -> Result<Vec<String>> {
        self.link.within(catalog::schemas(&self.link)).await
    }

    async fn tables(&mut self, schema: &str) -> Result<Vec<(String, TableKind)>> {
        self.link.within(catalog::tables(&self.link, schema)).await
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Table>> {
        self.link.within(catalog::describe(&self.link, table)).await
    }

    async fn tables_behind(&mut self, view: &TableName) -> Result<Option<Vec<TableName>>> {
        footing::tables_behind(&self.link, view).await
    }

    async fn twin(
        &mut self,
        source: &mut dyn Connection,
        column: &Column,
        schema: &str,
        _usage: ColumnUse,
    ) -> Result<Option<Twin>> {
        let has_longer_values = matches!(
            column.ty,
            Type::Text {
                length: Some(Length::Chars(_)),
                ..
            }
        );
        if has_longer_values && self.dialect.counts_bytes() {
            return Ok(None);
        }
        twin::find(source, self, column, schema).await
    }

    async fn footings(&mut self, relations: &[Relation]) -> Result<Vec<Footing>> {
        footing::footings(&self.link, &*self.dialect, relations).await
    }

    async fn definitions(&mut self, tables: &[TableName]) -> Result<Vec<String>> {
        self.link
            .within(super::definition::read(&self.link, tables))
            .await
    }
}

#[async_trait]
impl Sql for Session {
    async fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<u64> {
        self.link.within(self.count_rows(sql, parameters)).await
    }

    async fn execute_all(&mut self, statements: &[String]) -> Result<()> {
        let Some(pooler) = &self.link.pooler else {
            for sql in statements {
                self.run(sql).await?;
            }
            return Ok(());
        };
        pooler
            .watch_settings_in(&self.link.client, statements)
            .await?;
        self.link
            .within(script::run(&self.link.client, statements))
            .await
    }

    async fn read(&mut self, query: &Query, outlet: Outlet) -> Result<()> {
        let Some(snapshot) = &query.snapshot else {
            return self.link.within(self.stream(query, outlet)).await;
        };
        let outcome = self.read_at(snapshot, query, outlet).await;
        outcome.and(self.link.roll_back().await)
    }
}

#[async_trait]
impl TableReader for Session {
    async fn describe_query(&mut self, sql: &str) -> Result<Vec<Column>> {
        self.link
            .within(catalog::describe_query(&self.link, sql))
            .await
    }

    /// TRUNCATE and some ALTERs make a table look empty to older snapshots, so the tables are
    /// locked against them first. That is why this transaction itself reads committed: its snapshot
    /// would be from before the locks.
    async fn snapshot(&mut self, tables: &[TableName]) -> Result<Option<Snapshot>> {
        let locks: String = tables
            .iter()
            .map(|table| format!("SELECT FROM {} LIMIT 0;", self.dialect.table(table)))
            .collect();
        self.link.roll_back().await?;
        self.link.begin().await?;
        if let Err(failure) = self.run(&locks).await {
            _ = self.link.roll_back().await;
            return Err(failure);
        }
        Ok(Some(Snapshot(
            self.link.row("SELECT pg_export_snapshot()").await?.get(0),
        )))
    }

    async fn cut_points(&mut self, table: &Table, column: &Column, ranges: usize) -> Result<Batch> {
        self.begin_beside_snapshot().await?;
        let points = async {
            match read::pages(&self.link, &table.name).await? {
                Some(pages) if ranges > 1 => {
                    let query =
                        read::cut_points(&*self.dialect, &table.name, column, ranges, &pages);
                    self.fetch(&query).await
                }
                _ => Ok(Batch::new()),
            }
        };
        let points = points.await;
        let ended = self.link.roll_back().await;
        points.and_then(|points| ended.map(|()| points))
    }

    async fn physical_ranges(&mut self, table: &Table, ranges: usize) -> Result<Vec<String>> {
        if self.version < FIRST_VERSION_WITH_PAGE_RANGES {
            return Ok(Vec::new());
        }
        self.begin_beside_snapshot().await?;
        let pages = read::pages(&self.link, &table.name).await;
        let ended = self.link.roll_back().await;
        let pages = pages.and_then(|pages| ended.map(|()| pages))?;
        Ok(pages.map_or(Vec::new(), |pages| read::page_ranges(&pages, ranges)))
    }

    async fn history(&mut self) -> Result<History> {
        footing::history(&self.link).await
    }

    async fn clock(&mut self) -> Result<Clock> {
        self.link.within(activity::clock(&self.link)).await
    }

    async fn open_transactions(&mut self, _watermark: &Column) -> Result<Vec<OpenTransaction>> {
        self.link
            .within(activity::open_transactions(&self.link))
            .await
    }
}

#[async_trait]
impl Sink for Session {
    async fn begin(&mut self, _: &Writer) -> Result<()> {
        self.link.begin().await
    }

    async fn write(&mut self, write: &Write, batch: &Batch) -> Result<Counts> {
        self.write_expecting(write, batch, Expected::Either).await
    }

    async fn write_expecting(
        &mut self,
        write: &Write,
        batch: &Batch,
        keys: Expected,
    ) -> Result<Counts> {
        if batch.is_empty() {
            return Ok(Counts::default());
        }
        let plain = encoding::plain_write(write, batch);
        let write = plain.as_ref().unwrap_or(write);
        let (prepared, link) = self.prepared(write).await?;
        if let Some(shortcut) = prepared.shortcut(link, batch.len(), keys).await? {
            let quick = write.with_action(match shortcut {
                Shortcut::Copy => Action::Append,
                Shortcut::Update => Action::Update,
            });
            match self.apply(&quick, batch, Some(shortcut)).await {
                Err(failure) if failure.reason == Reason::RowRejected => {
                    self.prepared(write).await?.0.distrust(shortcut);
                }
                outcome => return outcome,
            }
        }
        self.apply(write, batch, None).await
    }

    async fn lock_due_rows(
        &mut self,
        write: &Write,
        batch: &Batch,
        keys: Expected,
        columns: &[Column],
        outlet: Outlet,
    ) -> Result<Option<[Vec<usize>; 2]>> {
        let dialect = self.dialect.clone();
        let plain = encoding::plain_write(write, batch);
        let (prepared, link) = self.prepared(plain.as_ref().unwrap_or(write)).await?;
        prepared
            .lock_due_rows(link, &*dialect, (batch, keys), columns, outlet)
            .await
    }

    async fn suspects(&mut self, write: &Write, batch: &Batch) -> Result<Vec<usize>> {
        let refused = self.writes.iter().find(|prepared| prepared.write == *write);
        match refused.filter(|_| !matches!(write.action, Action::Delete | Action::Rekey)) {
            Some(prepared) => prepared.suspects(&self.link, &*self.dialect, batch).await,
            None => Ok(Vec::new()),
        }
    }

    async fn commit(&mut self) -> Result<()> {
        if self.link.pooler.is_some() {
            self.writes.clear();
        }
        self.link.commit().await
    }

    async fn blocker(&mut self, table: &TableName) -> Result<Option<String>> {
        self.link.within(activity::blocker(&self.link, table)).await
    }
}
