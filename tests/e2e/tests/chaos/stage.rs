//! The databases of one campaign, on servers of their own, and the links to them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redoflow_e2e::{Db, Doris, Endpoint, Flavor, Job, Kind, Options, Proxy, Server};

use crate::workload::Workload;

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Stream,
    Sync,
}

pub enum Target {
    Sql(Db),
    Doris(Doris),
}

pub struct Stage {
    pub resource: Resource,
    pub source: Arc<Db>,
    pub target: Target,
    /// SQLite has none. Doris's leads to its back end.
    pub source_link: Option<Proxy>,
    pub target_link: Option<Proxy>,
    workload: Mutex<Workload>,
}

const STREAMED: &str = "{source: accounts}, {source: items}, {source: events}, {source: bulk}";
const HISTORY: &str = "{source: accounts, target: ledger, writeMode: History}";
const SYNCED: &str = "
    batchSize: 40
    maxDeletePercent: 100
    tables:
      - {source: accounts, watermark: {columns: [version]}}
      - {source: items, watermark: {columns: [version]}, deletes: {compareKeysEvery: 0s}}
      - {source: events, writeMode: Insert, watermark: {columns: [id]}}
      - {source: bulk}
      - {source: accounts, target: mirror, writeMode: Overwrite}";

impl Stage {
    pub fn new(resource: Resource, target: &str, seed: u64) -> (Stage, Job) {
        let kind = Kind::ALL.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(target));
        let source = Arc::new(match resource {
            Resource::Stream => private(Kind::Oracle),
            Resource::Sync => private(kind.unwrap_or(Kind::Postgres)),
        });
        let target = match kind {
            Some(Kind::Oracle) => Target::Sql(source.sibling()),
            Some(kind) => Target::Sql(private(kind)),
            None => Target::Doris(Doris::new(if target == "doris" { Flavor::Doris } else { Flavor::StarRocks })),
        };
        let workload = Workload::new(source.clone(), resource == Resource::Stream, seed).into();
        let (source_link, from) = linked(&source);
        let (target_link, to) = match &target {
            Target::Sql(db) => linked(db),
            Target::Doris(doris) => {
                let link = Proxy::to(&doris.backend.to_string());
                let settings = serde_json::json!({"flushInterval": "100ms", "backends": [link.address()]});
                (Some(link), doris.endpoint_with(settings))
            }
        };
        let job = match (resource, &target) {
            (Resource::Stream, Target::Sql(_)) => Job::stream(from, to, &format!("tables: [{STREAMED}, {HISTORY}]")),
            (Resource::Stream, Target::Doris(_)) => Job::stream(from, to, &format!("tables: [{STREAMED}]")),
            // Without a key, a row that is written twice shows.
            (Resource::Sync, target) => {
                match target {
                    Target::Sql(db) => db.execute("CREATE TABLE events (id {int})"),
                    Target::Doris(doris) => doris.create("events", "id INT", ""),
                }
                Job::sync(from, to, SYNCED)
            }
        };
        (Stage { resource, source, target, source_link, target_link, workload }, job)
    }

    pub fn workload(&self) -> MutexGuard<'_, Workload> {
        self.workload.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn sql_target(&self) -> Option<&Db> {
        if let Target::Sql(db) = &self.target { Some(db) } else { None }
    }

    #[track_caller]
    pub fn assert_equal(&self, query: &str) {
        let mut missing = BTreeSet::from_iter(self.source.rows(query));
        let mut extra = match &self.target {
            Target::Sql(db) => db.rows(query),
            Target::Doris(doris) => doris.rows(query),
        };
        extra.retain(|row| !missing.remove(row));
        assert!(missing.is_empty() && extra.is_empty(), "{query}: the target lacks {missing:?} and has {extra:?} too");
    }
}

fn private(kind: Kind) -> Db {
    match kind {
        Kind::Sqlite => Db::new(kind),
        Kind::Oracle => Db::simulator(Options::default()),
        _ => Server::private(kind, Options::default()).db(),
    }
}

fn linked(db: &Db) -> (Option<Proxy>, Endpoint) {
    if db.kind == Kind::Sqlite {
        return (None, db.endpoint());
    }
    let (link, endpoint) = db.proxied();
    (Some(link), endpoint)
}
