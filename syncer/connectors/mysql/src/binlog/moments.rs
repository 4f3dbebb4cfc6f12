//! Snapshots for a copy, and which commits they see.
//!
//! Sessions cannot share a snapshot, so each takes its own, and the commits that come meanwhile are
//! in doubt. The engine settles that by key. Only for a busy table without one is more paid.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use redoflow_core::db::{Connection, TableName};
use redoflow_core::log::{Commit, Moment, MomentRequest, Moments, Reading, Visibility};
use redoflow_core::{Reason, Result};

use super::follow::LastXaCommit;
use super::gtid::{Gtid, GtidSet};
use super::server::Server;
use super::status::{Offset, Status};
use crate::connection::MysqlConnection;
use crate::session::Session;
use crate::{BEGIN_CONSISTENT_READ, Flavor, qualified};

const CHEAP_TRIES: u32 = 2;
/// While one commit waits, those after it do too, so the stream loses nothing by waiting as well.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_UNDER_LOCK: Duration = Duration::from_millis(100);

pub struct Snapshots {
    pub server: Arc<Server>,
    pub flavor: Flavor,
    pub last_xa_commit: LastXaCommit,
}

#[async_trait]
impl Moments for Snapshots {
    async fn take(&self, request: MomentRequest<'_>) -> Result<Option<Moment>> {
        let must_be_sharp = request.unclear_tries >= CHEAP_TRIES;
        let is_exact = must_be_sharp && self.flavor == Flavor::MariaDb;
        let count = if is_exact { 1 } else { request.connections };
        let mut status = Status::new(self.server.session().await?);
        let mut sessions = try_join_all((0..count).map(|_| self.server.session())).await?;
        let keyless = request.tables.iter().filter(|it| it.key().is_none());
        let locked = keyless.filter(|_| must_be_sharp && !is_exact);
        let locks = try_join_all(locked.map(|table| self.lock(&table.name))).await?;
        let patience = match locks.iter().any(Option::is_some) {
            true => PATIENCE_UNDER_LOCK,
            false => PATIENCE,
        };

        let mut seen = status.visible().await?;
        try_join_all(sessions.iter_mut().map(begin)).await?;
        let may_be_seen = if is_exact {
            seen = status
                .set_at(Offset::of_snapshot(&mut sessions[0]).await?)
                .await?;
            Some(seen.clone())
        } else {
            status.all_seen(patience).await?
        };
        drop(locks);

        let connection = |session| -> Box<dyn Connection> {
            Box::new(MysqlConnection::new(session, Arc::default()))
        };
        Ok(may_be_seen.map(|may_be_seen| Moment {
            reading: Reading::Own(sessions.into_iter().map(connection).collect()),
            end: may_be_seen.scn(),
            visibility: self.visibility(seen, may_be_seen),
        }))
    }
}

async fn begin(session: &mut Session) -> Result<()> {
    session.client.run(BEGIN_CONSISTENT_READ.join("; ")).await?;
    Ok(())
}

impl Snapshots {
    /// A session that keeps writers of the table waiting until it is dropped. `None` if they left
    /// it no gap in time.
    ///
    /// Writers go first while it waits. It holds no other lock, so the server never takes it to be
    /// part of a deadlock, and never ends an application's statement because of it.
    async fn lock(&self, table: &TableName) -> Result<Option<Session>> {
        static WARNING: Once = Once::new();
        const TIMED_OUT: u32 = 1205;
        let mut session = self.server.session().await?;
        let sql = format!(
            "SET lock_wait_timeout = 1; LOCK TABLES {} READ",
            qualified(table)
        );
        match session.client.run(sql).await {
            Err(error) if error.has_code(&[TIMED_OUT]) => Ok(None),
            Err(error) if error.reason == Reason::PermissionDenied => {
                WARNING.call_once(|| {
                    tracing::warn!(
                        "{table} has no key and is busy, so its copy waits for a pause in its \
                         writes; grant LOCK TABLES on its database, or give it a key"
                    )
                });
                Ok(None)
            }
            outcome => outcome.map(|_| Some(session)),
        }
    }

    fn visibility(
        &self,
        seen: GtidSet,
        may_be_seen: GtidSet,
    ) -> Box<dyn Fn(&Commit) -> Visibility + Send + Sync> {
        let last_xa_commit = self.last_xa_commit.clone();
        let sent_before = last_xa_commit.load(Ordering::SeqCst);
        Box::new(move |commit| {
            let may_be_late = sent_before + 1..=last_xa_commit.load(Ordering::SeqCst);
            match Gtid::parse(&commit.xid) {
                Some(gtid) if !may_be_seen.has(&gtid) => Visibility::Unseen,
                Some(gtid) if seen.has(&gtid) && !may_be_late.contains(&commit.scn.get()) => {
                    Visibility::Seen
                }
                _ => Visibility::Unknown,
            }
        })
    }
}
