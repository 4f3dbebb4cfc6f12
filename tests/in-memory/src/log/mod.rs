//! A source with a log of the table `t`. The transaction at index `n` commits at SCN `n`.

mod dialect;
mod entries;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use redoflow_core::db::{Connection, Database, Dialect, Table};
use redoflow_core::log::{
    ChangeSource, Commit, Event, Layout, LogEnd, Mark, Observation, Obstacles, Place, Storage,
    Stored, Subscription, Transaction,
};
use redoflow_core::{Result, error};
use redoflow_crds::state::stream::{ClockReading, Position, Scn};
use tokio::sync::mpsc;

use self::dialect::VersionedDialect;
use self::entries::ListedEntries;
use crate::Change;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct LoggedSource {
    tables: Arc<dyn Database>,
    dialect: VersionedDialect,
    log: Log,
}

#[derive(Clone)]
struct Log(Vec<Vec<Change>>);

impl LoggedSource {
    pub fn new(tables: Arc<dyn Database>, transactions: Vec<Vec<Change>>) -> LoggedSource {
        LoggedSource {
            dialect: VersionedDialect(tables.clone()),
            tables,
            log: Log(transactions),
        }
    }
}

#[async_trait]
impl Database for LoggedSource {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        self.tables.connect().await
    }

    async fn open_log(self: Arc<Self>) -> Result<Option<Box<dyn ChangeSource>>> {
        Ok(Some(Box::new(self.log.clone())))
    }
}

impl Log {
    fn last_scn(&self) -> Scn {
        Scn::new(self.0.len() as u64 - 1)
    }

    /// The transactions that `position` lacks.
    fn after(&self, position: &Position) -> Vec<Transaction> {
        let newest = position
            .applied
            .values()
            .map(|applied| applied.scn)
            .fold(position.scn, Scn::max);
        let mut transactions = Vec::new();
        for (index, changes) in self.0.iter().enumerate().skip(newest.get() as usize + 1) {
            if changes.is_empty() {
                continue;
            }
            let scn = Scn::new(index as u64);
            let previous = Scn::new(index as u64 - 1);
            let entries = ListedEntries::new(changes.clone(), previous);
            transactions.push(Transaction {
                commit: Commit {
                    xid: format!("x{scn}"),
                    scn,
                    complete_to: previous,
                    restart_scn: previous,
                    ..Commit::default()
                },
                open: Box::new(|_| Ok(Box::new(entries))),
            });
        }
        transactions
    }

    fn end_mark(&self) -> Mark {
        Mark {
            scn: self.last_scn(),
            restart_scn: self.last_scn(),
            caught_up: Some(Instant::now()),
            ..Mark::default()
        }
    }
}

#[async_trait]
impl ChangeSource for Log {
    async fn observe(&self) -> Result<Observation> {
        let clock = ClockReading {
            scn: self.last_scn(),
            time: Timestamp::now(),
            offset: 0,
        };
        Ok(Observation {
            clock,
            forces_logging: true,
        })
    }

    async fn obstacles(&self, tables: Vec<Table>) -> Result<Obstacles> {
        let by_table = tables
            .into_iter()
            .map(|table| (table.name, Vec::new()))
            .collect();
        Ok(Obstacles {
            by_table,
            ..Obstacles::default()
        })
    }

    async fn stored(&self, _table: &Table) -> Result<Stored> {
        let layout = Layout(
            ["id", "code", "amount"]
                .map(|name| Layout::entry(name, Storage::Number))
                .into(),
        );
        Ok(Stored {
            layout,
            listed_at: self.last_scn(),
            is_index_organized: true,
            ..Stored::default()
        })
    }

    async fn end(&self) -> Result<LogEnd> {
        let scn = self.last_scn();
        Ok(LogEnd {
            place: Place { scn, gtids: None },
            next_scn: scn,
            database: None,
            incarnation: "1".into(),
        })
    }

    async fn fork(&self, _position: &Position, _end: &LogEnd) -> Result<Option<String>> {
        Ok(None)
    }

    async fn can_resume(&self, _position: &Position) -> Result<bool> {
        Ok(true)
    }

    async fn follow(
        self: Box<Self>,
        subscription: Subscription,
        events: mpsc::Sender<Result<Event>>,
    ) -> Result<()> {
        drop(subscription.acknowledged);
        let mut event = Event::Transactions(self.after(&subscription.position));
        while events.send(Ok(event)).await.is_ok() {
            tokio::time::sleep(POLL_INTERVAL).await;
            event = Event::Mark(self.end_mark());
        }
        Err(error!(Interrupted, "nobody reads the log any more"))
    }
}
