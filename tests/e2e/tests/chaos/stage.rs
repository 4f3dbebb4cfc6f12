//! The databases of one campaign, on servers of their own, and the links to them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rand::RngExt;
use rand::rngs::StdRng;
use redoflow_e2e::{Db, Doris, Endpoint, Flavor, Job, Kind, Lake, Logged, Options, Proxy, Server};
use serde_json::Value;

use crate::workload::Workload;

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    /// From this server, or else from Oracle.
    Stream(Option<Logged>),
    Sync,
}

impl Resource {
    pub fn is_stream(self) -> bool {
        self != Resource::Sync
    }

    pub fn log(self) -> Option<Logged> {
        match self {
            Resource::Stream(log) => log,
            Resource::Sync => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Source,
    Target,
}

pub enum Target {
    Sql(Db),
    Doris(Doris),
    Iceberg(Lake),
}

pub struct Stage {
    pub resource: Resource,
    pub source: Arc<Db>,
    pub target: Target,
    /// SQLite has none. Doris's leads to its back end, and Iceberg's to its catalog.
    source_link: Option<Proxy>,
    target_link: Option<Proxy>,
    endpoints: [Endpoint; 2],
    options: Options,
    workload: Mutex<Workload>,
}

/// A point in the traffic to the target: the `nth` request that holds `write`, or `commit`.
pub struct Point {
    pub write: &'static str,
    pub commit: &'static str,
    pub nth: usize,
}

const STREAMED: &str = "
    errorLimit: {rows: 100}
    maxDeletePercent: 100
    tables:
      - {source: '{accounts,items,events,bulk,scratch,folders,files,notes}'}";
const HISTORY: &str = "
      - {source: accounts, target: ledger, writeMode: History}";
const SYNCED: &str = "
    batchSize: 40
    errorLimit: {rows: 100}
    maxDeletePercent: 100
    tables:
      - {source: accounts, watermark: {columns: [version]}}
      - {source: items, watermark: {columns: [version]}, deletes: {compareKeysEvery: 0s}}
      - {source: events, writeMode: Insert, watermark: {columns: [id]}}
      - {source: bulk, watermark: {columns: [id]}}
      - {source: '{scratch,folders,files,notes}', deletes: {compareKeysEvery: 0s}}
      - {source: accounts, target: mirror, writeMode: Overwrite}";
/// Rejects `too long` where the target has no constraints.
const SHORT_NOTES: &str = "
      - {source: notes, overrideColumns: [{target: fits, expression: '1 / (length(text) - 8)'}]}";
const CONSTRAINED: &str = "
    CREATE TABLE folders (id {int} PRIMARY KEY, code {int} NOT NULL UNIQUE, body {text});
    CREATE TABLE files (id {int} PRIMARY KEY, folder {int} NOT NULL, FOREIGN KEY (folder) REFERENCES folders (id));
    CREATE TABLE notes (id {int} PRIMARY KEY, text {varchar}(20) CHECK (LENGTH(text) <= 5))";

impl Stage {
    /// `options` are those of each server.
    pub fn new(resource: Resource, target: &str, options: Options, seed: u64) -> Stage {
        let kind = Kind::ALL
            .into_iter()
            .find(|kind| format!("{kind:?}").eq_ignore_ascii_case(target));
        let source = match resource {
            Resource::Stream(None) => private(Kind::Oracle, &options),
            Resource::Stream(Some(log)) => log.db_on(&log.server(options.clone())),
            Resource::Sync => private(kind.unwrap_or(Kind::Postgres), &options),
        };
        let target = match kind {
            Some(Kind::Oracle) => Target::Sql(source.sibling()),
            Some(kind) => Target::Sql(private(kind, &options)),
            None if target == "iceberg" => Target::Iceberg(Lake::catalog()),
            None if target == "doris" => Target::Doris(Doris::with(Flavor::Doris, &options)),
            None => Target::Doris(Doris::with(Flavor::StarRocks, &options)),
        };
        Stage::set_up(resource, source, target, options, seed)
    }

    /// New databases on the same servers. The simulators are replaced, since they keep all their
    /// past in memory.
    pub fn emptied(&self, seed: u64) -> Stage {
        let source = match (self.source.kind, self.resource.log()) {
            (Kind::Oracle, _) => private(Kind::Oracle, &self.options),
            // A slot that is left behind would keep all the later log.
            (_, Some(log)) => log.db_on(&log.server(self.options.clone())),
            _ => self.source.sibling(),
        };
        let target = match &self.target {
            Target::Sql(db) if db.kind == Kind::Oracle => Target::Sql(source.sibling()),
            Target::Sql(db) => Target::Sql(db.sibling()),
            Target::Doris(doris) => Target::Doris(Doris::with(doris.flavor, &self.options)),
            Target::Iceberg(_) => Target::Iceberg(Lake::catalog()),
        };
        Stage::set_up(self.resource, source, target, self.options.clone(), seed)
    }

    fn set_up(
        resource: Resource,
        source: Db,
        target: Target,
        options: Options,
        seed: u64,
    ) -> Stage {
        match &target {
            Target::Sql(db) => db.execute(CONSTRAINED),
            Target::Doris(doris) => doris.create("notes", "id INT NOT NULL, text VARCHAR(5)", "id"),
            Target::Iceberg(_) => {}
        }
        // Without a key, a row that is written twice shows.
        match &target {
            _ if resource.is_stream() => {}
            Target::Sql(db) => db.execute("CREATE TABLE events (id {int})"),
            Target::Doris(doris) => doris.create("events", "id INT", ""),
            Target::Iceberg(_) => {}
        }
        let (source_link, from) = linked(&source);
        let (target_link, to) = match &target {
            Target::Sql(db) => linked(db),
            Target::Doris(doris) => {
                let link = Proxy::to(&doris.backend.to_string());
                let settings =
                    serde_json::json!({"flushInterval": "100ms", "backends": [link.address()]});
                (Some(link), doris.endpoint_with(settings))
            }
            Target::Iceberg(lake) => {
                let (link, endpoint) = lake.proxied();
                (Some(link), endpoint)
            }
        };
        let source = Arc::new(source);
        let workload = Workload::new(source.clone(), resource.is_stream(), seed).into();
        Stage {
            resource,
            source,
            target,
            source_link,
            target_link,
            endpoints: [from, to],
            options,
            workload,
        }
    }

    /// The resource, with no state yet.
    pub fn job(&self) -> Job {
        let [from, to] = self.endpoints.clone();
        match (self.resource, &self.target) {
            (Resource::Stream(_), Target::Sql(_)) => {
                Job::stream(from, to, &format!("{STREAMED}{HISTORY}"))
            }
            (Resource::Stream(_), Target::Doris(_)) => Job::stream(from, to, STREAMED),
            (Resource::Stream(_), Target::Iceberg(_)) => {
                Job::stream(from, to, &format!("{STREAMED}{HISTORY}{SHORT_NOTES}"))
            }
            (Resource::Sync, Target::Iceberg(_)) => {
                // The table that is created for a query has no key.
                let synced = SYNCED.replace(
                    "source: events",
                    "query: 'SELECT id FROM events', target: events",
                );
                Job::sync(from, to, &format!("{synced}{SHORT_NOTES}"))
            }
            (Resource::Sync, _) => Job::sync(from, to, SYNCED),
        }
    }

    pub fn workload(&self) -> MutexGuard<'_, Workload> {
        self.workload.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn sql_target(&self) -> Option<&Db> {
        if let Target::Sql(db) = &self.target {
            Some(db)
        } else {
            None
        }
    }

    /// `query` reads one table.
    pub fn target_rows(&self, query: &str) -> Vec<String> {
        match &self.target {
            Target::Sql(db) => db.rows(query),
            Target::Doris(doris) => doris.rows(query),
            Target::Iceberg(lake) => lake.rows(&query.replace("FROM ", "FROM @")),
        }
    }

    pub fn link(&self, side: Side) -> Option<&Proxy> {
        if side == Side::Source {
            self.source_link.as_ref()
        } else {
            self.target_link.as_ref()
        }
    }

    /// A run has several commits. Doris has no other commit than a load's.
    pub fn any_point(&self, random: &mut StdRng) -> Point {
        let (write, commit, nth) = match &self.target {
            Target::Sql(_) => ("SAVEPOINT", "COMMIT", random.random_range(1..6)),
            Target::Doris(doris) if doris.flavor == Flavor::StarRocks => (
                "transaction/load",
                "transaction/prepare",
                random.random_range(1..3),
            ),
            Target::Doris(_) => ("accounts/_stream_load", "events/_stream_load", 1),
            // The ledger's commits, and those of the tables that follow them.
            Target::Iceberg(_) => ("/tables/", "add-snapshot", random.random_range(1..12)),
        };
        Point { write, commit, nth }
    }

    /// As a stream's position counts it.
    pub fn current_scn(&self) -> u64 {
        let number = |text: &str| text.trim().parse::<u64>().unwrap();
        let sum_of_ends = |sql: &str| {
            let gtids = self.source.value(sql);
            let ends = gtids
                .split(',')
                .filter_map(|gtid| gtid.rsplit(['-', ':']).next());
            ends.map(number).sum()
        };
        match self.resource.log() {
            None => number(&self.source.value("SELECT CURRENT_SCN FROM V$DATABASE")),
            Some(Logged::Postgres) => number(
                &self
                    .source
                    .value("SELECT pg_logical_emit_message(true, 'chaos', '') - '0/0'"),
            ),
            Some(Logged::MySql) => {
                sum_of_ends("SELECT REPLACE(@@gtid_executed, CHAR(10 USING ascii), '')")
            }
            Some(Logged::MariaDb) => sum_of_ends("SELECT @@gtid_binlog_pos"),
        }
    }

    /// Has the source come back as a promoted replica with all commits would: on a new timeline, or
    /// under a new identity.
    pub fn promote_the_source(&self) {
        let server = self.source.server();
        let data = server.folder().join("data");
        server.stop();
        match self.resource.log().expect("only these have replicas") {
            Logged::Postgres => {
                std::fs::write(data.join("standby.signal"), "").unwrap();
                server.start();
                self.source.admin("SELECT pg_promote()");
            }
            Logged::MySql => {
                std::fs::remove_file(data.join("auto.cnf")).unwrap();
                server.start();
            }
            Logged::MariaDb => {
                server.start();
                let id = 2 + self.current_scn() % 1000;
                self.source.admin(&format!("SET GLOBAL server_id = {id}"));
            }
        }
    }
}

/// As a checkpoint has it: the SCN, or the watermark of the table whose rows must go in once.
pub fn position(checkpoint: &Value) -> u64 {
    let mark =
        events(checkpoint).and_then(|table| table["watermarks"].as_object()?.values().next());
    let value = mark.map_or(&checkpoint["stream"]["position"]["scn"], |mark| {
        &mark["settled"]["value"]
    });
    value.as_str().map_or(0, |text| text.parse().unwrap())
}

/// A SyncJob's checkpoint for the table whose rows must go in once.
pub fn events(checkpoint: &Value) -> Option<&Value> {
    let mut tables = checkpoint["job"]["tables"].as_object()?.iter();
    tables
        .find(|(name, _)| name.to_lowercase().contains("events"))
        .map(|(_, table)| table)
}

/// Whether a stream's checkpoint has all its tables copied.
pub fn is_following(checkpoint: &Value) -> bool {
    let tables = checkpoint["stream"]["tables"].as_object();
    tables.is_some_and(|tables| {
        !tables.is_empty() && tables.values().all(|table| table["snapshot"].is_null())
    })
}

fn private(kind: Kind, options: &Options) -> Db {
    match kind {
        Kind::Sqlite => {
            // Otherwise a paused reader would hold up the writers, and they its successor.
            let db = Db::new(kind);
            db.rows("PRAGMA journal_mode = WAL");
            db
        }
        Kind::Oracle => Db::simulator(options.clone()),
        _ => Server::private(kind, options.clone()).db(),
    }
}

fn linked(db: &Db) -> (Option<Proxy>, Endpoint) {
    if db.kind == Kind::Sqlite {
        return (None, db.endpoint());
    }
    let (link, endpoint) = db.proxied();
    (Some(link), endpoint)
}
