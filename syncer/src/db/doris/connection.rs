//! One session on the MySQL port, and the loads that go with it.

use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::{self, Model};
use super::write::Draft;
use super::{Shared, session};
use crate::data::{Batch, Column, Value};
use crate::db::mysql::Client;
use crate::db::{
    Clock, Connection, Counts, OpenTransaction, Outlet, Query, Server, Snapshot, Table, TableKind, TableName, Write,
    Writer,
};
use crate::{Result, bail, error};

pub struct DorisConnection {
    pub(super) shared: Arc<Shared>,
    /// Queries go through [`DorisConnection::synced`].
    pub(super) client: Client,
    writer: Option<Writer>,
    /// The rows that must go in once.
    pub(super) held: Option<Draft>,
}

impl DorisConnection {
    pub(super) async fn open(shared: Arc<Shared>) -> Result<Self> {
        let client = session::log_in(&shared).await?;
        Ok(DorisConnection { shared, client, writer: None, held: None })
    }

    pub(super) async fn model(&mut self, table: &TableName) -> Result<Model> {
        if !self.shared.dialect.models().contains_key(table) {
            self.describe(table).await?;
        }
        let model = self.shared.dialect.models().get(table).cloned();
        model.ok_or_else(|| error!(TableNotFound, "the target has no table {table}"))
    }

    pub(super) fn writer(&self) -> Result<Writer> {
        self.writer.clone().ok_or_else(|| error!(InternalError, "a write came before its transaction"))
    }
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
        Ok(self.synced().await?.texts::<1>("SHOW DATABASES").await?.into_flattened())
    }

    async fn tables(&mut self, schema: &str) -> Result<Vec<(String, TableKind)>> {
        catalog::tables(self.synced().await?, schema).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        let flavor = self.shared.dialect.flavor;
        let Some((table, model)) = catalog::describe(self.synced().await?, name, flavor).await? else {
            return Ok(None);
        };
        self.shared.dialect.models().insert(name.clone(), model);
        Ok(Some(table))
    }

    async fn describe_query(&mut self, _: &str) -> Result<Vec<Column>> {
        only_a_target()
    }

    async fn execute(&mut self, sql: &str, _: &[Value<'_>]) -> Result<u64> {
        self.execute_fenced(&[sql.to_owned()]).await
    }

    async fn execute_all(&mut self, statements: &[String]) -> Result<()> {
        if statements.is_empty() { Ok(()) } else { self.execute_fenced(statements).await.map(drop) }
    }

    async fn read(&mut self, query: &Query, outlet: Outlet) -> Result<()> {
        self.synced().await?.read(query, outlet).await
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
        self.write_rows(write, batch).await
    }

    async fn shut_out_predecessors(&mut self, writer: &Writer, lineage: &str, schema: &str) -> Result<Option<i64>> {
        self.take_over(writer, lineage, schema).await
    }

    async fn has_landed(&mut self, writer: &Writer, table: &TableName) -> Result<bool> {
        self.may_have_landed(writer, table).await
    }

    async fn commit(&mut self) -> Result<()> {
        let Some(draft) = self.held.take() else { return Ok(()) };
        let load = draft.finish(&self.shared)?;
        let table = load.label.table.clone();
        self.load_once(load).await.map_err(|error| error.at(&table))
    }
}
