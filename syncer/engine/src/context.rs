//! What a run gets from its surroundings. A terminal and a pod differ only in how they fill this
//! in.

use std::path::PathBuf;
use std::sync::Arc;

use redoflow_core::db::Settings;
use redoflow_crds::Resource;
use tokio_util::sync::CancellationToken;

use crate::progress::Progress;
use crate::state::Store;

#[derive(Clone)]
pub struct Context {
    /// `syncjob/NAMESPACE/NAME` or `cdcstream/NAMESPACE/NAME`: the resource's name in
    /// `redoflow_state`.
    pub writer: String,
    /// One for each entry of `tables`.
    pub selections: Arc<[Selection]>,
    pub source: Settings,
    pub target: Settings,
    pub store: Arc<dyn Store>,
    /// The folder for what outgrows memory.
    pub spool: PathBuf,
    /// Asks the run to end. A SyncJob then fails with `Interrupted`; a stream saves its position
    /// and returns.
    pub stop: CancellationToken,
    pub progress: Arc<Progress>,
    pub options: Options,
}

/// The rows that an entry reads, as the manifest has it: before variables make it differ from run
/// to run.
pub struct Selection {
    /// `source` or `query`.
    pub source: String,
    /// The name of a table that it reads today does not stand for it.
    pub source_varies: bool,
    /// `where` and `filter`.
    pub conditions: Vec<String>,
    /// `targetScope`, if it has a variable that changes from run to run.
    pub varying_scope: Option<String>,
}

impl Selection {
    pub fn all(resource: &Resource) -> Arc<[Selection]> {
        let variables = if let Resource::SyncJob(job) = resource {
            &job.spec.variables[..]
        } else {
            &[]
        };
        let varies = |text: &String| {
            variables.iter().any(|variable| {
                variable.value.is_none() && text.contains(&format!("${{{}}}", variable.name))
            })
        };
        let select = |table: &redoflow_crds::TableCommon,
                      query: &Option<String>,
                      where_sql: &Option<String>| {
            let source = query.clone().or(table.source.clone()).unwrap_or_default();
            let conditions = where_sql.iter().chain(&table.filter).cloned().collect();
            let varying_scope = table.target_scope.clone().filter(varies);
            Selection {
                source_varies: query.is_some() || source.contains("${"),
                source,
                conditions,
                varying_scope,
            }
        };
        match resource {
            Resource::SyncJob(job) => job
                .spec
                .tables
                .iter()
                .map(|it| select(&it.common, &it.query, &it.where_sql))
                .collect(),
            Resource::CdcStream(stream) => stream
                .spec
                .tables
                .iter()
                .map(|it| select(&it.common, &None, &None))
                .collect(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The run's scheduled time, from which `variables` count. Default: the schedule's last time,
    /// else now.
    pub at: Option<jiff::Timestamp>,
    /// Read every row, whatever the watermarks say.
    pub full: bool,
    /// A run, preview or comparison is of this table alone. See [`crate::plan::Planner::table`].
    pub table: Option<String>,
    pub share: Share,
    /// A stream returns once it has applied all that was committed when it started.
    pub until_caught_up: bool,
    pub snapshot: Option<SnapshotRequest>,
}

/// This pod's place among the `workers` of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub index: usize,
    pub workers: usize,
}

impl Default for Share {
    fn default() -> Self {
        Share {
            index: 0,
            workers: 1,
        }
    }
}

/// Asks a stream to copy tables again. The stream saves the token, and so acts on each request
/// once.
#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotRequest {
    pub token: String,
    /// A source table; `None` means all.
    pub table: Option<String>,
}

/// The value of `--at`. Without an offset it is in `zone`.
pub fn parse_at(text: &str, zone: jiff::tz::TimeZone) -> redoflow_core::Result<jiff::Timestamp> {
    let local = || {
        text.parse::<jiff::civil::DateTime>()?
            .to_zoned(zone)
            .map(|time| time.timestamp())
    };
    text.parse().or_else(|_| local()).map_err(|_| {
        redoflow_core::error!(
            InvalidSpec,
            "--at: {text} is no time such as 2026-03-01 or 2026-03-01T08:00:00Z"
        )
    })
}
