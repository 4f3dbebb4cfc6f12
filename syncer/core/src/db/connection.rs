//! The calls that every database answers.

use std::sync::Arc;

use async_trait::async_trait;
use redoflow_crds::state::stream::FileEnd;

use super::{
    ColumnUse, Counts, Ddl, Dialect, Footing, History, MarkerStore, Outlet, Query, Relation, Scan,
    Snapshot, Store, Table, TableKind, TableName, Write, Writer,
};
use crate::data::{Batch, Column, Twin, Value};
use crate::log::ChangeSource;
use crate::{Result, bail};

#[async_trait]
pub trait Database: Send + Sync {
    fn dialect(&self) -> &dyn Dialect;

    /// Reads the credentials afresh, logs in once within a deadline, and runs `sessionSql`. The
    /// caller retries.
    async fn connect(&self) -> Result<Box<dyn Connection>>;

    /// For a database that cannot share a [`Snapshot`]: the statements after which one connection
    /// sees one moment.
    fn begin_consistent_read(&self) -> Option<&'static [&'static str]> {
        None
    }

    /// Logs in once more, for a session of its own. `None` for a database whose log cannot be read.
    async fn open_log(self: Arc<Self>) -> Result<Option<Box<dyn ChangeSource>>> {
        Ok(None)
    }

    fn tail(&self) -> Option<&dyn Tail> {
        None
    }

    /// Behind a pooler: how many transactions, up to `most`, can be open at once. Asked after the
    /// first login.
    async fn connection_limit(&self, _most: usize) -> Option<usize> {
        None
    }
}

/// The end of a file. It cannot commit a stream's position with the rows, but it can be cut back to
/// a saved one.
pub trait Tail: Send + Sync {
    /// Removes what `writer` has added after `saved`, and from now on keeps track of the end.
    fn resume(&self, saved: Option<&FileEnd>, writer: &str) -> Result<()>;

    /// Where the file ended at the last commit. `None` for a pipe.
    fn end(&self) -> Option<FileEnd>;
}

/// What a connection learns about its server.
#[derive(Clone, Debug)]
pub struct Server {
    /// The database's own identity: the same under any URL and on a standby, different for any
    /// other database.
    pub identity: String,
    pub user: String,
    pub default_schema: String,
}

#[derive(Clone, Debug)]
pub struct Clock {
    pub now: jiff::Timestamp,
    /// The zone in which the server stamps columns that have none, by name if it tells, else as
    /// today's offset.
    pub zone: jiff::tz::TimeZone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenTransaction {
    /// Never reused for a later transaction.
    pub id: String,
    /// Lets a DBA find it: `pid 4711 (user app, since 10:02)`.
    pub session: String,
}

/// One session. Outside [`Sink::begin`] each statement commits by itself.
///
/// Errors carry the [`crate::Reason`] that decides what happens next. After a transient one, or
/// when a call is cancelled, the connection is dropped, and dropping it must roll back. Messages
/// hold no row values.
pub trait Connection: Catalog + Sink {
    /// Fails for a target that is no database, such as a file.
    fn sql(&mut self) -> Result<&mut dyn Sql>;

    /// Fails for one that can only be a target.
    fn reader(&mut self) -> Result<&mut dyn TableReader>;

    /// For [`super::Delivery::Commits`].
    fn store(&mut self) -> Result<&mut dyn Store> {
        bail!(Unsupported, "the target cannot be read, and runs no SQL")
    }

    /// Fails unless it [`super::Capabilities::has_marker_store`].
    fn marker_store(&mut self) -> Result<&mut dyn MarkerStore> {
        bail!(InternalError, "this target keeps no markers of its own")
    }
}

/// Short for the same calls on [`Connection::sql`].
impl dyn Connection + '_ {
    pub async fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<u64> {
        self.sql()?.execute(sql, parameters).await
    }

    pub async fn fetch(&mut self, query: &Query) -> Result<Batch> {
        self.sql()?.fetch(query).await
    }

    /// Reads a result that is known to be small, with or without SQL.
    pub async fn fetch_rows(&mut self, dialect: &dyn Dialect, scan: &Scan) -> Result<Batch> {
        if let Some(sql) = dialect.sql() {
            return self.fetch(&scan.query(sql)).await;
        }
        let (outlet, batches) = Outlet::of_columns(scan.columns());
        gather(self.store()?.read(scan, outlet), batches).await
    }
}

/// Describes the database and its tables as they are now. It changes nothing.
#[async_trait]
pub trait Catalog: Send {
    async fn server(&mut self) -> Result<Server>;

    /// Empty where there is nothing above the schemas.
    async fn database_name(&mut self) -> Result<String> {
        Ok(String::new())
    }

    /// The schemas that this user can see.
    async fn schemas(&mut self) -> Result<Vec<String>>;

    async fn tables(&mut self, schema: &str) -> Result<Vec<(String, TableKind)>>;

    /// By its exact name. `None` if it is missing or hidden from this user.
    async fn describe(&mut self, table: &TableName) -> Result<Option<Table>>;

    /// The tables that a view reads, also through other views. Empty if this login cannot see them,
    /// and `None` for anything but a view.
    async fn tables_behind(&mut self, _view: &TableName) -> Result<Option<Vec<TableName>>> {
        Ok(None)
    }

    /// The type that `column` has in `source`, which is the same kind of database, for a table in
    /// `schema`. `None` if this database cannot have it.
    async fn twin(
        &mut self,
        _source: &mut dyn Connection,
        _column: &Column,
        _schema: &str,
        _usage: ColumnUse,
    ) -> Result<Option<Twin>> {
        Ok(None)
    }

    /// One for each relation, which is empty if that does not exist.
    async fn footings(&mut self, relations: &[Relation]) -> Result<Vec<Footing>> {
        Ok(vec![Footing::default(); relations.len()])
    }

    /// For each table, a text that changes whenever its [`Table::outline`] does, and with no write
    /// to it. A stream asks in each transaction, so it must cost little.
    async fn definitions(&mut self, tables: &[TableName]) -> Result<Vec<String>> {
        let mut outlines = Vec::new();
        for table in tables {
            outlines.push(
                self.describe(table)
                    .await?
                    .map(|table| table.outline())
                    .unwrap_or_default(),
            );
        }
        Ok(outlines)
    }
}

/// Runs SQL, within the open transaction if there is one.
#[async_trait]
pub trait Sql: Send {
    /// Runs a statement, ours or the user's, and counts the rows that it matched.
    /// Parameters are integers or text, in the order of their placeholders.
    async fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<u64>;

    /// Runs statements in order and in one session of the server, each committing by itself.
    async fn execute_all(&mut self, statements: &[String]) -> Result<()> {
        for statement in statements {
            self.execute(statement, &[]).await?;
        }
        Ok(())
    }

    /// When it returns, the tables have their new shape.
    async fn alter(&mut self, steps: &[Ddl]) -> Result<()> {
        self.execute_all(&Vec::from_iter(steps.iter().map(Ddl::to_string)))
            .await
    }

    /// Streams the rows, each value in the variant of its column's type. Without a snapshot, and
    /// outside a transaction, it sees all that was committed before it began.
    async fn read(&mut self, query: &Query, outlet: Outlet) -> Result<()>;

    /// Reads a result that is known to be small.
    async fn fetch(&mut self, query: &Query) -> Result<Batch> {
        let (outlet, batches) = Outlet::channel(query);
        gather(self.read(query, outlet), batches).await
    }
}

async fn gather(
    read: impl Future<Output = Result<()>>,
    mut batches: tokio::sync::mpsc::Receiver<Batch>,
) -> Result<Batch> {
    let collect = async {
        let mut all = Batch::new();
        while let Some(batch) = batches.recv().await {
            all.append(&batch);
        }
        all
    };
    let (read, all) = tokio::join!(read, collect);
    read.map(|()| all)
}

/// What reading a source takes beyond [`Sql::read`]: one moment, ranges, and what a watermark rests
/// on.
#[async_trait]
pub trait TableReader: Send {
    /// The columns of a SELECT, without running it.
    async fn describe_query(&mut self, sql: &str) -> Result<Vec<Column>>;

    /// A moment that other connections can read for as long as this one stays open and does nothing
    /// else. `None` where the database, or this user's rights on `tables`, offer none.
    async fn snapshot(&mut self, tables: &[TableName]) -> Result<Option<Snapshot>>;

    /// About `ranges - 1` values of `column` that cut the table into ranges with like numbers of
    /// rows: not NULL, and strictly ascending in the server's own order. It must cost far less than
    /// a scan; fewer, or none, is right too.
    async fn cut_points(&mut self, table: &Table, column: &Column, ranges: usize) -> Result<Batch>;

    /// Predicates on the rows' places (ROWID, ctid) that, under one snapshot, select each row
    /// exactly once. Empty where there are none.
    async fn physical_ranges(&mut self, table: &Table, ranges: usize) -> Result<Vec<String>>;

    async fn history(&mut self) -> Result<History> {
        Ok(History::default())
    }

    async fn clock(&mut self) -> Result<Clock>;

    /// Other sessions' transactions that may have taken a time or an id for a row and not committed
    /// it. Fails with `LateCommitsUnknown`, naming the grant or cause, where that cannot be known.
    async fn open_transactions(&mut self, watermark: &Column) -> Result<Vec<OpenTransaction>>;
}

/// Whether the table is likely to have the keys of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expected {
    #[default]
    Either,
    New,
    Stored,
}

/// Takes rows. What it promises about them is its [`super::Delivery`].
#[async_trait]
pub trait Sink: Send {
    async fn begin(&mut self, writer: &Writer) -> Result<()>;

    /// Applies a batch within the open transaction. If a row's own values are at fault (a
    /// constraint, a range) it fails with `RowRejected`, nothing of this batch stays, and the
    /// transaction goes on.
    async fn write(&mut self, write: &Write, batch: &Batch) -> Result<Counts>;

    /// [`Sink::write`], with the same outcome whether or not the expectation holds.
    async fn write_expecting(
        &mut self,
        write: &Write,
        batch: &Batch,
        _keys: Expected,
    ) -> Result<Counts> {
        self.write(write, batch).await
    }

    /// Locks the stored rows that the write would change or delete, and gives `outlet` their
    /// `columns`. It returns their places in the batch, and then those of the rows that the write
    /// would add. `None` if lookups by key must tell, and then whatever it has sent is void.
    async fn lock_due_rows(
        &mut self,
        _write: &Write,
        _batch: &Batch,
        _keys: Expected,
        _columns: &[Column],
        _outlet: Outlet,
    ) -> Result<Option<[Vec<usize>; 2]>> {
        Ok(None)
    }

    /// For a sink that also finds rows under other spellings of their keys: the batch with the keys
    /// that it would write to. `None` if they are the given ones.
    async fn as_stored(&mut self, _write: &Write, _batch: &Batch) -> Result<Option<Batch>> {
        Ok(None)
    }

    /// After a `RowRejected`: the places, ascending, of the rows that seem to be at fault. Only
    /// speed rests on it.
    async fn suspects(&mut self, _write: &Write, _batch: &Batch) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }

    /// When it returns, all that was written is durable.
    async fn commit(&mut self) -> Result<()>;

    /// The session, if any can be seen, that holds a lock for which a write to `table` is waiting.
    async fn blocker(&mut self, _table: &TableName) -> Result<Option<String>> {
        Ok(None)
    }

    /// For a target without transactions. When it returns, no earlier writer of that name can
    /// change a table in `schema`. Gives the last epoch under which the checkpoint's `lineage`
    /// wrote any [`Writer::idempotency_key`] there.
    async fn shut_out_predecessors(
        &mut self,
        _writer: &Writer,
        _lineage: &str,
        _schema: &str,
    ) -> Result<Option<i64>> {
        Ok(None)
    }

    /// Whether the rows of [`Writer::idempotency_key`] have become visible. A database that cannot
    /// tell says that they may have.
    async fn has_landed(&mut self, _writer: &Writer, _table: &TableName) -> Result<bool> {
        Ok(true)
    }
}
