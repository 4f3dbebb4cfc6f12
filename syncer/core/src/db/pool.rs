//! A bounded set of connections to one database.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Connection, Database, Ddl, Dialect, Query, Role, Scan, Server, Settings, SqlDialect, Tail,
};
use crate::data::{Batch, Column, Type};
use crate::log::{ChangeSource, LogDialect};
use crate::{Error, Reason, Result, bail, error};

/// Its number, and its connection if that is open.
type Slot = (usize, Option<Box<dyn Connection>>);

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    role: Role,
    database: Arc<dyn Database>,
    server: Server,
    size: usize,
    has_spare_connection: bool,
    /// The statements with which each connection begins.
    preamble: &'static [&'static str],
    /// Its connections see one moment, which a new one would not.
    is_closed_to_logins: bool,
    permits: Arc<Semaphore>,
    /// Every waiting table would otherwise try the same password, and lock the account.
    refused_login: OnceLock<Error>,
    /// The slots that nobody holds. Those with an open connection are at the end, and are taken
    /// first.
    free: Mutex<Vec<Slot>>,
    /// See [`Pool::fetch_aside`].
    aside: tokio::sync::Mutex<Option<Box<dyn Connection>>>,
}

/// A pooler is not probed for more connections than this.
const MOST_THROUGH_A_POOLER: usize = 33;

/// A database after its first login.
struct Opened {
    role: Role,
    database: Arc<dyn Database>,
    server: Server,
    connection: Box<dyn Connection>,
}

impl Opened {
    async fn log_in(settings: &Settings) -> Result<Opened> {
        let open = async {
            let database = settings.open().await?;
            let mut connection = database.connect().await?;
            Ok(Opened {
                role: settings.role,
                server: connection.server().await?,
                database,
                connection,
            })
        };
        open.await.map_err(|error: Error| error.at(settings.role))
    }

    /// Readers and writers wait for each other, so together they must never need more connections
    /// than a pooler has. Each side takes less than half, which also leaves room for the
    /// applications.
    async fn into_pool(self, wanted: usize, shares_pooler: bool) -> Pool {
        let Opened {
            role,
            database,
            server,
            connection,
        } = self;
        let mut size = wanted;
        if role == Role::Target {
            size = size.min(database.dialect().capabilities().max_writers);
        }
        let limit = database
            .connection_limit((2 * size + 1).min(MOST_THROUGH_A_POOLER))
            .await;
        if let Some(limit) = limit {
            size = size.min(limit.saturating_sub(1) / 2).max(1);
        }
        let has_spare_connection =
            limit.is_none_or(|limit| limit > if shares_pooler { 2 * size } else { size });
        let free = (1..size)
            .rev()
            .map(|slot| (slot, None))
            .chain([(0, Some(connection))])
            .collect();
        Pool(Arc::new(Shared {
            role,
            database,
            server,
            size,
            has_spare_connection,
            preamble: &[],
            is_closed_to_logins: false,
            permits: Arc::new(Semaphore::new(size)),
            refused_login: OnceLock::new(),
            free: Mutex::new(free),
            aside: tokio::sync::Mutex::default(),
        }))
    }
}

impl Pool {
    /// For a command that needs only one side.
    pub async fn open(settings: &Settings) -> Result<Pool> {
        Ok(Opened::log_in(settings).await?.into_pool(1, false).await)
    }

    /// Logs in to each side once before any parallel work does, so that a wrong password is tried
    /// only once.
    pub async fn open_both(
        source: &Settings,
        target: &Settings,
        size: usize,
    ) -> Result<(SqlPool, Pool)> {
        let (source, target) = match tokio::join!(Opened::log_in(source), Opened::log_in(target)) {
            (Ok(source), Ok(target)) => (source, target),
            (source, target) => {
                return Err(Error::all(source.err().into_iter().chain(target.err()))
                    .expect_err("one of them failed"));
            }
        };
        // A pooler keeps one pool for each database and user.
        let shares_pooler = source.server.identity == target.server.identity;
        Ok((
            source.into_pool(size, shares_pooler).await.try_into()?,
            target.into_pool(size, shares_pooler).await,
        ))
    }

    /// Whether a connection can be held, as for a snapshot, while all of the pool's are at work.
    pub fn has_spare_connection(&self) -> bool {
        self.0.has_spare_connection
    }

    pub fn dialect(&self) -> &dyn Dialect {
        self.0.database.dialect()
    }

    /// Fails for a target that runs no SQL.
    pub fn sql(&self) -> Result<&dyn SqlDialect> {
        self.dialect().require_sql()
    }

    /// See [`Database::tail`].
    pub fn tail(&self) -> Option<&dyn Tail> {
        self.0.database.tail()
    }

    pub async fn open_log(&self) -> Result<Box<dyn ChangeSource>> {
        let log = self
            .0
            .database
            .clone()
            .open_log()
            .await
            .map_err(|error| error.at(self.0.role))?;
        log.ok_or_else(|| self.has_no_log())
    }

    pub fn log_dialect(&self) -> Result<&'static dyn LogDialect> {
        self.dialect().log().ok_or_else(|| self.has_no_log())
    }

    fn has_no_log(&self) -> Error {
        let product = self.dialect().capabilities().name;
        error!(
            InvalidSpec,
            "spec.source: a CdcStream reads the log of Oracle, PostgreSQL, MySQL or MariaDB; copy {product} with a SyncJob"
        )
    }

    pub fn server(&self) -> &Server {
        &self.0.server
    }

    pub fn role(&self) -> Role {
        self.0.role
    }

    pub fn size(&self) -> usize {
        self.0.size
    }

    /// A connection outside the pool, for work that holds one for long.
    pub async fn connect(&self) -> Result<Box<dyn Connection>> {
        if let Some(refusal) = self.0.refused_login.get() {
            return Err(refusal.clone());
        }
        self.0
            .database
            .connect()
            .await
            .map_err(|error| match error.at(self.0.role) {
                refusal if refusal.reason == Reason::AuthenticationFailed => {
                    self.0.refused_login.get_or_init(|| refusal).clone()
                }
                other => other,
            })
    }

    /// Waits for a free connection.
    pub async fn get(&self) -> Result<Pooled> {
        let permit = self
            .0
            .permits
            .clone()
            .acquire_owned()
            .await
            .expect("the semaphore is never closed");
        let (slot, idle) = self.free().pop().expect("each permit has a slot");
        let seat = Seat {
            pool: self.clone(),
            slot,
            kept: None,
            _permit: permit,
        };
        let connection = match idle {
            Some(connection) => connection,
            None if self.0.is_closed_to_logins => {
                bail!(SnapshotTooOld, "a session that held the snapshot has ended")
            }
            None => {
                let mut connection = self.connect().await?;
                for statement in self.0.preamble {
                    connection.execute(statement, &[]).await?;
                }
                connection
            }
        };
        Ok(Pooled { connection, seat })
    }

    /// Reads a small result.
    pub async fn fetch(&self, query: &Query) -> Result<Batch> {
        let mut connection = self.get().await?;
        let rows = connection.fetch(query).await?;
        connection.release();
        Ok(rows)
    }

    /// [`Pool::fetch`], with or without SQL.
    pub async fn fetch_rows(&self, scan: &Scan) -> Result<Batch> {
        let mut connection = self.get().await?;
        let rows = connection.fetch_rows(self.dialect(), scan).await?;
        connection.release();
        Ok(rows)
    }

    /// [`Pool::fetch`] on one further connection, for a caller that the pool's own connections may
    /// be waiting for.
    pub async fn fetch_aside(&self, query: &Query) -> Result<Batch> {
        let mut aside = self.0.aside.lock().await;
        let mut connection = match aside.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let rows = connection.fetch(query).await;
        let is_usable = rows
            .as_ref()
            .err()
            .is_none_or(|error| error.reason == Reason::SqlFailed);
        if is_usable {
            *aside = Some(connection);
        }
        rows
    }

    /// Runs statements in order, each committing by itself.
    pub async fn execute(&self, statements: &[String]) -> Result<()> {
        let mut connection = self.get().await?;
        connection.sql()?.execute_all(statements).await?;
        connection.release();
        Ok(())
    }

    pub async fn alter(&self, steps: &[Ddl]) -> Result<()> {
        let mut connection = self.get().await?;
        if self.dialect().sql().is_some() {
            connection.sql()?.alter(steps).await?;
        }
        for step in steps {
            if let Ddl::Change(change) = step {
                connection.store()?.alter(change).await?;
            }
        }
        connection.release();
        Ok(())
    }

    pub async fn has_rows(&self, scan: &Scan) -> Result<bool> {
        if self.dialect().sql().is_none() {
            return Ok(self.count_in_store(scan, 1).await? > 0);
        }
        let one = scan
            .selecting(vec![("1".into(), Column::new("one", Type::BIGINT))])
            .and(["1 = 1".to_owned()]);
        let query = one.query(self.sql()?);
        Ok(!self
            .fetch(&Query {
                sql: self.sql()?.first_row(&query.sql),
                ..query
            })
            .await?
            .is_empty())
    }

    async fn count_in_store(&self, scan: &Scan, enough: u64) -> Result<u64> {
        let mut connection = self.get().await?;
        let count = connection.store()?.count(scan, enough).await?;
        connection.release();
        Ok(count)
    }

    pub async fn count(&self, scan: &Scan) -> Result<u64> {
        if self.dialect().sql().is_none() {
            return self.count_in_store(scan, u64::MAX).await;
        }
        Ok(self
            .fetch(&scan.counting().query(self.sql()?))
            .await?
            .count())
    }

    fn free(&self) -> MutexGuard<'_, Vec<Slot>> {
        self.0.free.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The pool of a database that runs SQL, as every source does.
#[derive(Clone)]
pub struct SqlPool(Pool);

impl SqlPool {
    pub fn dialect(&self) -> &dyn SqlDialect {
        self.0.sql().expect("it was checked when the pool was made")
    }

    /// One more connection, on which all reads see one moment. `None` where the database offers no
    /// such thing. After a failed read it connects again, at a later moment.
    pub fn at_one_moment(&self) -> Option<SqlPool> {
        Some(SqlPool(Pool(Arc::new(Shared {
            preamble: self.0.0.database.begin_consistent_read()?,
            ..self.with_slots(vec![(0, None)])
        }))))
    }

    /// A pool of these connections to the same database, each of which holds a snapshot.
    pub fn of_only(&self, connections: Vec<Box<dyn Connection>>) -> SqlPool {
        let slots = connections.into_iter().map(Some).enumerate().collect();
        SqlPool(Pool(Arc::new(Shared {
            is_closed_to_logins: true,
            ..self.with_slots(slots)
        })))
    }

    fn with_slots(&self, slots: Vec<Slot>) -> Shared {
        let shared = &self.0.0;
        Shared {
            role: shared.role,
            database: shared.database.clone(),
            server: shared.server.clone(),
            size: slots.len(),
            has_spare_connection: false,
            preamble: &[],
            is_closed_to_logins: false,
            permits: Arc::new(Semaphore::new(slots.len())),
            refused_login: OnceLock::new(),
            free: Mutex::new(slots),
            aside: tokio::sync::Mutex::default(),
        }
    }
}

impl TryFrom<Pool> for SqlPool {
    type Error = Error;

    fn try_from(pool: Pool) -> Result<SqlPool> {
        pool.sql()?;
        Ok(SqlPool(pool))
    }
}

impl Deref for SqlPool {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        &self.0
    }
}

/// Dropping it closes the connection, since a failed or cancelled call leaves it in no known state.
pub struct Pooled {
    connection: Box<dyn Connection>,
    seat: Seat,
}

struct Seat {
    pool: Pool,
    slot: usize,
    kept: Option<Box<dyn Connection>>,
    _permit: OwnedSemaphorePermit,
}

impl Pooled {
    /// No two connections that are in use share one.
    pub fn slot(&self) -> usize {
        self.seat.slot
    }

    /// Gives back a connection that is idle and outside a transaction.
    pub fn release(mut self) {
        self.seat.kept = Some(self.connection);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut free = self.pool.free();
        let at = if self.kept.is_some() { free.len() } else { 0 };
        free.insert(at, (self.slot, self.kept.take()));
    }
}

impl Deref for Pooled {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        self.connection.as_ref()
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.connection.as_mut()
    }
}
