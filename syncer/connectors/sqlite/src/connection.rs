//! Hands each call to the thread that owns the file.

use std::path::PathBuf;

use async_trait::async_trait;
use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Twin, Value};
use redoflow_core::db::blocking::Blocking;
use redoflow_core::db::{
    Catalog, Clock, ColumnUse, Connection, Counts, Footing, History, OpenTransaction, Outlet,
    Query, Relation, Server, Settings, Sink, Snapshot, Sql, Table, TableKind, TableName,
    TableReader, Write, Writer,
};
use rusqlite::types::Value as Owned;

use super::session::{Interrupter, Session};
use super::{catalog, footing, spelling, types, values, write};
use crate::classify;

pub struct SqliteConnection {
    session: Blocking<Session>,
    interrupter: Interrupter,
    identity: String,
}

impl SqliteConnection {
    pub async fn open(path: PathBuf, settings: &Settings) -> Result<Self> {
        let identity = format!("sqlite:{}", path.display());
        let interrupter = Interrupter::default();
        let role = settings.role;
        let session_sql = settings.endpoint.session_sql.clone();
        let handle = interrupter.clone();
        let session = Blocking::spawn("sqlite", move || {
            Session::open(path, role, session_sql, handle)
        })
        .await?;
        Ok(SqliteConnection {
            session,
            interrupter,
            identity,
        })
    }
}

impl Drop for SqliteConnection {
    fn drop(&mut self) {
        self.interrupter.interrupt();
    }
}

impl Connection for SqliteConnection {
    fn sql(&mut self) -> Result<&mut dyn Sql> {
        Ok(self)
    }

    fn reader(&mut self) -> Result<&mut dyn TableReader> {
        Ok(self)
    }
}

#[async_trait]
impl Catalog for SqliteConnection {
    async fn server(&mut self) -> Result<Server> {
        Ok(Server {
            identity: self.identity.clone(),
            user: String::new(),
            default_schema: String::new(),
        })
    }

    async fn schemas(&mut self) -> Result<Vec<String>> {
        Ok(vec![String::new()])
    }

    async fn tables(&mut self, schema: &str) -> Result<Vec<(String, TableKind)>> {
        if !schema.is_empty() {
            return Ok(Vec::new());
        }
        self.session
            .call(|session| catalog::tables(session.reader()?))
            .await
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Table>> {
        if !table.schema.is_empty() {
            return Ok(None);
        }
        let name = table.name.clone();
        self.session
            .call(move |session| catalog::describe(session.reader()?, &name))
            .await
    }

    async fn tables_behind(&mut self, view: &TableName) -> Result<Option<Vec<TableName>>> {
        let view = view.name.clone();
        self.session
            .call(move |session| footing::tables_behind(session.reader()?, &view))
            .await
    }

    async fn twin(
        &mut self,
        _source: &mut dyn Connection,
        column: &Column,
        _schema: &str,
        _usage: ColumnUse,
    ) -> Result<Option<Twin>> {
        Ok(Some(types::twin(column)))
    }

    async fn footings(&mut self, relations: &[Relation]) -> Result<Vec<Footing>> {
        let relations = relations.to_vec();
        self.session
            .call(move |session| footing::footings(session.reader()?, &relations))
            .await
    }
}

#[async_trait]
impl Sql for SqliteConnection {
    async fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<u64> {
        let owned = |value: &Value<'_>| match *value {
            Value::Null => Owned::Null,
            Value::Int(number) => Owned::Integer(number),
            other => Owned::Text(other.to_string()),
        };
        let sql = sql.to_owned();
        let parameters: Vec<_> = parameters.iter().map(owned).collect();
        self.session
            .call(move |session| execute(session.writer()?, &sql, parameters))
            .await
    }

    async fn read(&mut self, query: &Query, outlet: Outlet) -> Result<()> {
        let query = query.clone();
        self.session
            .call(move |session| read(session.reader()?, &query, &outlet))
            .await
    }
}

#[async_trait]
impl TableReader for SqliteConnection {
    async fn describe_query(&mut self, sql: &str) -> Result<Vec<Column>> {
        let sql = sql.to_owned();
        self.session
            .call(move |session| catalog::describe_query(session.reader()?, &sql))
            .await
    }

    async fn snapshot(&mut self, _tables: &[TableName]) -> Result<Option<Snapshot>> {
        Ok(None)
    }

    async fn cut_points(&mut self, table: &Table, column: &Column, ranges: usize) -> Result<Batch> {
        let table = table.clone();
        let column = column.clone();
        self.session
            .call(move |session| catalog::cut_points(session.reader()?, &table, &column, ranges))
            .await
    }

    async fn physical_ranges(&mut self, _table: &Table, _ranges: usize) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn history(&mut self) -> Result<History> {
        Ok(History {
            visible: Some(jiff::Timestamp::now()),
            ..History::default()
        })
    }

    async fn clock(&mut self) -> Result<Clock> {
        Ok(Clock {
            now: jiff::Timestamp::now(),
            zone: jiff::tz::TimeZone::UTC,
        })
    }

    /// Writers take turns, so none can commit a time or an id from before another's commit.
    async fn open_transactions(&mut self, _watermark: &Column) -> Result<Vec<OpenTransaction>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Sink for SqliteConnection {
    async fn begin(&mut self, _writer: &Writer) -> Result<()> {
        self.execute("BEGIN IMMEDIATE", &[]).await.map(drop)
    }

    async fn write(&mut self, write: &Write, batch: &Batch) -> Result<Counts> {
        let write = write.clone();
        let batch = batch.clone();
        self.session
            .call(move |session| write::apply(session.writer()?, &write, &batch))
            .await
    }

    async fn as_stored(&mut self, write: &Write, batch: &Batch) -> Result<Option<Batch>> {
        if !spelling::applies_to(write) {
            return Ok(None);
        }
        let write = write.clone();
        let batch = batch.clone();
        self.session
            .call(move |session| spelling::as_stored(session.writer()?, &write, &batch))
            .await
    }

    async fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT", &[]).await.map(drop)
    }

    async fn blocker(&mut self, _table: &TableName) -> Result<Option<String>> {
        Ok(None)
    }
}

fn execute(file: &rusqlite::Connection, sql: &str, parameters: Vec<Owned>) -> Result<u64> {
    let before = file.total_changes();
    if parameters.is_empty() {
        file.execute_batch(sql).map_err(classify)?;
    } else {
        file.prepare_cached(sql)
            .map_err(classify)?
            .execute(rusqlite::params_from_iter(parameters))
            .map_err(classify)?;
    }
    // After a statement that changes no rows, `changes` still tells of an earlier one.
    Ok(if file.total_changes() == before {
        0
    } else {
        file.changes()
    })
}

fn read(file: &rusqlite::Connection, query: &Query, outlet: &Outlet) -> Result<()> {
    let mut statement = file.prepare(&query.sql).map_err(classify)?;
    let mut rows = statement.raw_query();
    let mut batch = outlet.batch();
    let mut scratch = String::new();
    while let Some(row) = rows.next().map_err(classify)? {
        for (index, column) in query.columns.iter().enumerate() {
            values::decode(
                row.get_ref(index).map_err(classify)?,
                column.ty,
                &mut scratch,
                &mut batch,
            );
        }
        batch.end_row();
        if outlet.is_full(&batch) {
            outlet.blocking_send(std::mem::replace(&mut batch, outlet.batch()))?;
        }
    }
    if batch.is_empty() {
        Ok(())
    } else {
        outlet.blocking_send(batch)
    }
}
