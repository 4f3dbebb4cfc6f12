//! Whether a server's log goes on from a position, or has other transactions in its place.

use std::time::{Duration, Instant};

use redoflow_core::Result;

use super::gtid::{Gtid, GtidSet};
use super::status::{Status, pause};
use crate::{Flavor, portable_text};

/// A replica that has just been promoted may still be applying what it had received.
const PATIENCE: Duration = Duration::from_secs(2);

/// See [`redoflow_core::log::ChangeSource::fork`]. Both servers would send their log all the same.
pub async fn fork(status: &mut Status, ours: &GtidSet) -> Result<Option<String>> {
    let began = Instant::now();
    loop {
        let theirs = status.visible().await?;
        if theirs.has_all(ours) && knows_servers(status, ours).await? {
            return Ok(None);
        } else if began.elapsed() > PATIENCE {
            return Ok(Some(format!(
                "the source is at GTID {:?} and lacks some of {:?}, as after a failover to a \
                 replica that lagged, a restore or a reset of its log",
                theirs.to_string(),
                ours.to_string()
            )));
        }
        pause(began).await;
    }
}

/// A promoted MariaDB uses the sequence numbers that it missed once more, under its own id.
async fn knows_servers(status: &mut Status, ours: &GtidSet) -> Result<bool> {
    if status.flavor() == Flavor::MySql {
        return Ok(true);
    }
    let state = status.global("gtid_binlog_state").await?;
    let theirs = Vec::from_iter(state.split(',').filter_map(|it| Gtid::parse(it.trim())));
    let covers = |theirs: &Gtid, ours: &Gtid| match (theirs, ours) {
        (Gtid::MariaDb(domain, last), Gtid::MariaDb(wanted, step)) => {
            domain == wanted && last.server == step.server && last.sequence >= step.sequence
        }
        _ => false,
    };
    let mut steps = ours.last_steps();
    Ok(steps.all(|ours| theirs.iter().any(|theirs| covers(theirs, &ours))))
}

/// One file of one server's log.
pub struct LogFile {
    pub server: String,
    pub name: String,
    /// In seconds since 1970.
    pub created: u32,
}

impl std::fmt::Display for LogFile {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}/{}", self.server, self.name, self.created)
    }
}

/// Whether the server has lost transactions of `ours`, and has given their GTIDs to others, as
/// after a reset or a crash. No comparison of sets shows that.
///
/// The server resumes in the file that was being read, or in one that begins just at `ours`. So any
/// other `first` file holds, under our GTIDs, transactions that we have never read.
pub async fn is_rewritten(
    status: &mut Status,
    ours: &GtidSet,
    saved_file: &str,
    first: &LogFile,
) -> Result<bool> {
    let is_same_server = saved_file.split('/').next() == Some(&first.server);
    if !is_same_server || saved_file == first.to_string() {
        return Ok(false);
    }
    let file = portable_text(&first.name);
    let before = if status.flavor() == Flavor::MariaDb {
        let sql = format!("SELECT BINLOG_GTID_POS({file}, 4)");
        status.session.client.value(&sql).await?.unwrap_or_default()
    } else {
        let sql = format!("SHOW BINLOG EVENTS IN {file} LIMIT 1, 1");
        let [_, _, _, _, _, previous] = status.session.client.record(&sql).await?;
        // The file does not list what came with a backup.
        format!("{previous},{}", status.global("gtid_purged").await?)
    };
    Ok(!GtidSet::parse(&before)?.has_all(ours))
}
