//! The [`Miner`] as a stream's source.

use std::collections::BTreeMap;

use async_trait::async_trait;
use jiff::Timestamp;
use jiff::tz::Offset;
use redoflow_core::Result;
use redoflow_core::db::{Table, TableName};
use redoflow_core::log::{
    ChangeSource, Event, LogEnd, Observation, Obstacles, Place, Stored, Subscription,
};
use redoflow_crds::state::stream::{Position, Scn};
use tokio::sync::mpsc;

use super::follow::Follower;
use super::{Miner, Mining};

#[async_trait]
impl ChangeSource for Miner {
    async fn observe(&self) -> Result<Observation> {
        self.call(|mining| mining.observe()).await
    }

    async fn obstacles(&self, tables: Vec<Table>) -> Result<Obstacles> {
        self.call(move |mining| obstacles(mining, tables)).await
    }

    async fn last_unlogged_write(&self) -> Result<Option<Scn>> {
        let scn = self.call(|mining| mining.last_unlogged_write()).await?;
        Ok(scn.map(Scn::new))
    }

    async fn allows_unlogged_writes(&self, table: &TableName) -> Result<bool> {
        let table = table.clone();
        Ok(self
            .call(move |mining| mining.unlogged_problem(&table))
            .await?
            .is_some())
    }

    async fn stored(&self, table: &Table) -> Result<Stored> {
        let table = table.name.clone();
        self.call(move |mining| mining.stored(&table)).await
    }

    async fn end(&self) -> Result<LogEnd> {
        let survey = self.call(|mining| mining.survey()).await?;
        let scn = Scn::new(survey.current_scn);
        Ok(LogEnd {
            place: Place { scn, gtids: None },
            next_scn: scn,
            database: None,
            incarnation: survey.incarnation,
        })
    }

    async fn fork(&self, position: &Position, end: &LogEnd) -> Result<Option<String>> {
        let has_forked = position.incarnation != end.incarnation;
        Ok(has_forked.then(|| "the database was opened with RESETLOGS".into()))
    }

    async fn can_resume(&self, position: &Position) -> Result<bool> {
        Ok(self.whole_since(position.restart_scn).await?.is_some())
    }

    /// Nothing says which transactions were open at a past SCN, so all the redo that there is gets
    /// searched for them.
    async fn before_open_transactions(&self, past: Option<Scn>) -> Result<Option<Scn>> {
        if let Some(scn) = past {
            return Ok(self.whole_since(scn).await?.or(past));
        }
        let scn = self.call(|mining| mining.before_open_transactions());
        Ok(Some(Scn::new(scn.await?)))
    }

    async fn scn_at(&self, time: Timestamp, offset: Offset) -> Result<Scn> {
        self.call(move |mining| mining.scn_at(time, offset))
            .await
            .map(Scn::new)
    }

    async fn follow(
        self: Box<Self>,
        subscription: Subscription,
        events: mpsc::Sender<Result<Event>>,
    ) -> Result<()> {
        let encodings = self.call(|mining| mining.encodings()).await?;
        Follower::new(subscription, encodings, events)
            .run(*self)
            .await
    }
}

impl Miner {
    /// The earliest SCN from which the redo is whole up to `scn`. `None` if the redo from `scn` on
    /// is not whole.
    async fn whole_since(&self, scn: Scn) -> Result<Option<Scn>> {
        let survey = self.call(|mining| mining.survey()).await?;
        Ok(survey.inventory.whole_since(scn.get()).ok().map(Scn::new))
    }
}

fn obstacles(mining: &mut Mining<'_>, tables: Vec<Table>) -> Result<Obstacles> {
    let of_database = mining.database_problems()?;
    let logs_all_columns = mining.logs_all_columns()?;
    let forces_logging = mining.forces_logging()?;
    let mut by_table = BTreeMap::new();
    for table in tables {
        let mut errors = mining.table_problems(&table, logs_all_columns)?;
        if !forces_logging {
            errors.extend(mining.unlogged_problem(&table.name)?);
        }
        errors.extend(mining.flashback_problem(&table.name)?);
        by_table.insert(table.name, errors);
    }
    Ok(Obstacles {
        of_database,
        by_table,
        ..Obstacles::default()
    })
}
