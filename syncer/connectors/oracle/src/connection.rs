//! Hands each call to the session's thread, under a deadline.

use std::time::Duration;

use async_trait::async_trait;
use redoflow_core::data::{Batch, Column, Twin, Value};
use redoflow_core::db::blocking::Blocking;
use redoflow_core::db::{
    Catalog, Clock, ColumnUse, Connection, Counts, Footing, History, OpenTransaction, Outlet,
    Query, Relation, Server, Sink, Snapshot, Sql, Table, TableKind, TableName, TableReader, Write,
    Writer,
};
use redoflow_core::{Result, error};

use super::driver::Binds;
use super::session::{Deadlines, Facts, Session};

pub struct OracleConnection {
    session: Blocking<Session>,
    deadlines: Deadlines,
}

impl OracleConnection {
    pub fn new(session: Blocking<Session>, deadlines: Deadlines) -> Self {
        OracleConnection { session, deadlines }
    }

    pub async fn prepare(&self, session_sql: Vec<String>) -> Result<Facts> {
        self.brief(move |session| session.prepare(&session_sql))
            .await
    }

    /// For a call that waits on its own listener too, so that only the driver's deadline applies.
    pub async fn unhurried<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let deadline = self.deadlines.long;
        let call = move |session: &mut Session| {
            session.driver.set_deadline(deadline);
            call(session)
        };
        self.session.call(call).await
    }

    async fn brief<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.within(self.deadlines.brief, call).await
    }

    /// A driver's deadline covers only waiting for a reply. A second one ends a send that the
    /// network never takes.
    async fn within<T: Send + 'static>(
        &self,
        deadline: Duration,
        call: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let call = self.session.call(move |session| {
            session.driver.set_deadline(deadline);
            call(session)
        });
        let stuck = |_| {
            error!(
                ConnectionFailed,
                "the server has taken no data for {deadline:?}"
            )
        };
        tokio::time::timeout(deadline * 4, call)
            .await
            .map_err(stuck)?
    }
}

impl Connection for OracleConnection {
    fn sql(&mut self) -> Result<&mut dyn Sql> {
        Ok(self)
    }

    fn reader(&mut self) -> Result<&mut dyn TableReader> {
        Ok(self)
    }
}

#[async_trait]
impl Catalog for OracleConnection {
    async fn server(&mut self) -> Result<Server> {
        self.brief(Session::server).await
    }

    async fn database_name(&mut self) -> Result<String> {
        let sql = "SELECT SYS_CONTEXT('USERENV', 'DB_NAME') FROM DUAL";
        let [name] = self.brief(move |session| session.row(sql)).await?;
        Ok(name)
    }

    async fn schemas(&mut self) -> Result<Vec<String>> {
        self.brief(Session::schemas).await
    }

    async fn tables(&mut self, schema: &str) -> Result<Vec<(String, TableKind)>> {
        let schema = schema.to_owned();
        self.brief(move |session| session.tables(&schema)).await
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Table>> {
        let table = table.clone();
        self.brief(move |session| session.describe(table)).await
    }

    async fn tables_behind(&mut self, view: &TableName) -> Result<Option<Vec<TableName>>> {
        let view = view.clone();
        self.within(self.deadlines.long, move |session| {
            session.tables_behind(&view)
        })
        .await
    }

    async fn twin(
        &mut self,
        _source: &mut dyn Connection,
        column: &Column,
        _schema: &str,
        usage: ColumnUse,
    ) -> Result<Option<Twin>> {
        let column = column.clone();
        self.brief(move |session| Ok(super::types::twin(&column, usage, &session.facts)))
            .await
    }

    async fn footings(&mut self, relations: &[Relation]) -> Result<Vec<Footing>> {
        let relations = relations.to_vec();
        self.within(self.deadlines.long, move |session| {
            session.footings(&relations)
        })
        .await
    }

    async fn definitions(&mut self, tables: &[TableName]) -> Result<Vec<String>> {
        let tables = tables.to_vec();
        self.within(self.deadlines.long, move |session| {
            tables
                .iter()
                .map(|table| session.definition(table))
                .collect()
        })
        .await
    }
}

#[async_trait]
impl Sql for OracleConnection {
    async fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<u64> {
        let spell = |value: &Value<'_>| {
            if value.is_null() {
                String::new()
            } else {
                value.to_string()
            }
        };
        let sql = sql.to_owned();
        let binds = Binds::one_row(parameters.iter().map(spell));
        // Only our own small statements have parameters.
        let deadline = if binds.is_empty() {
            self.deadlines.long
        } else {
            self.deadlines.brief
        };
        self.within(deadline, move |session| session.execute(&sql, &binds))
            .await
    }

    async fn read(&mut self, query: &Query, outlet: Outlet) -> Result<()> {
        let query = query.clone();
        self.unhurried(move |session| session.read(&query, &outlet))
            .await
    }
}

#[async_trait]
impl TableReader for OracleConnection {
    async fn describe_query(&mut self, sql: &str) -> Result<Vec<Column>> {
        let sql = sql.to_owned();
        self.brief(move |session| session.describe_query(&sql))
            .await
    }

    async fn snapshot(&mut self, tables: &[TableName]) -> Result<Option<Snapshot>> {
        let tables = tables.to_vec();
        self.brief(move |session| session.snapshot(&tables)).await
    }

    async fn cut_points(&mut self, table: &Table, column: &Column, ranges: usize) -> Result<Batch> {
        let table = table.clone();
        let column = column.clone();
        self.within(self.deadlines.long, move |session| {
            session.cut_points(&table, &column, ranges)
        })
        .await
    }

    async fn physical_ranges(&mut self, table: &Table, ranges: usize) -> Result<Vec<String>> {
        let table = table.clone();
        self.within(self.deadlines.long, move |session| {
            session.rowid_ranges(&table, ranges)
        })
        .await
    }

    async fn history(&mut self) -> Result<History> {
        self.brief(Session::history).await
    }

    async fn clock(&mut self) -> Result<Clock> {
        self.brief(Session::clock).await
    }

    /// A transaction can take its time or id long before it touches the table, so all of them
    /// count.
    async fn open_transactions(&mut self, watermark: &Column) -> Result<Vec<OpenTransaction>> {
        let ty = watermark.ty;
        self.brief(move |session| session.open_transactions(ty))
            .await
    }
}

#[async_trait]
impl Sink for OracleConnection {
    async fn begin(&mut self, _: &Writer) -> Result<()> {
        self.brief(|session| {
            session.in_transaction = true;
            Ok(())
        })
        .await
    }

    async fn write(&mut self, write: &Write, batch: &Batch) -> Result<Counts> {
        let write = write.clone();
        let batch = batch.clone();
        self.brief(move |session| session.write(&write, &batch))
            .await
    }

    async fn commit(&mut self) -> Result<()> {
        self.brief(Session::commit).await
    }

    async fn blocker(&mut self, _: &TableName) -> Result<Option<String>> {
        self.brief(Session::blocker).await
    }
}
