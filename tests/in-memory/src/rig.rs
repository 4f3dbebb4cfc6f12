//! A source, a target and a saved state, and runs of one resource on them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use redoflow_core::db::{Database, Role, Settings};
use redoflow_crds::state::job::Outcome;
use redoflow_crds::{CdcStream, Resource, SyncJob};
use redoflow_engine::context::{Options, Selection};
use redoflow_engine::state::State;
use redoflow_engine::{Context, job, stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::log::LoggedSource;
use crate::store::MemoryStore;
use crate::target::GuardedTarget;
use crate::{Change, KillSwitch, Row, Statement};

const NO_FSYNC: &str = "PRAGMA synchronous = OFF";

pub struct Rig {
    source: rusqlite::Connection,
    pub target: rusqlite::Connection,
    rows: BTreeMap<i64, Row>,
    log: Vec<Vec<Change>>,
    state: Arc<Mutex<String>>,
    folder: TempDir,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Finished,
    Killed,
}

impl Rig {
    pub fn new(target_schema: &str) -> Rig {
        let folder = tempfile::tempdir().unwrap();
        let open = |role: Role, schema: &str| {
            let file = rusqlite::Connection::open(folder.path().join(role.to_string())).unwrap();
            file.execute_batch(&format!("{NO_FSYNC}; {schema}"))
                .unwrap();
            file
        };
        let source_schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, code INTEGER NOT NULL, amount INTEGER NOT NULL);
                             CREATE TABLE versions (scn INTEGER, id INTEGER, code INTEGER, amount INTEGER)";
        Rig {
            source: open(Role::Source, source_schema),
            target: open(Role::Target, target_schema),
            rows: BTreeMap::new(),
            log: vec![Vec::new()],
            state: Arc::new(Mutex::new(State::default().to_json())),
            folder,
        }
    }

    /// Commits each transaction in the source, without the statements that would fail. Gives their
    /// changes in order.
    pub fn commit(&mut self, transactions: &[Vec<Statement>]) -> Vec<Change> {
        let mut all = Vec::new();
        for statements in transactions {
            let mut changes = Vec::new();
            for statement in statements {
                changes.extend(statement.apply(&mut self.rows));
            }
            all.extend(&changes);
            self.log_commit(changes);
        }
        // As on a real server, the end of the log is past the last commit.
        self.log_commit(Vec::new());
        all
    }

    fn log_commit(&mut self, changes: Vec<Change>) {
        let mut sql = "BEGIN; DELETE FROM t;".to_owned();
        for Row { id, code, amount } in self.rows.values() {
            sql += &format!("INSERT INTO t VALUES ({id}, {code}, {amount});");
        }
        sql += &format!(
            "INSERT INTO versions SELECT {}, * FROM t; COMMIT",
            self.log.len()
        );
        self.source.execute_batch(&sql).unwrap();
        self.log.push(changes);
    }

    /// What `t` holds after its changes were applied one by one, in the order of `id`.
    pub fn source_rows(&self) -> Vec<Row> {
        self.rows.values().copied().collect()
    }

    /// In the order of `id`.
    pub fn target_rows(&self, table: &str) -> Vec<Row> {
        let mut query = self
            .target
            .prepare(&format!("SELECT id, code, amount FROM {table} ORDER BY id"))
            .unwrap();
        let rows = query.query_map([], |row| {
            Ok(Row {
                id: row.get(0)?,
                code: row.get(1)?,
                amount: row.get(2)?,
            })
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    /// Whether the saved state says that the job's last run succeeded.
    pub fn has_finished_run(&self) -> bool {
        let state = State::parse(self.state.lock().unwrap().as_bytes()).unwrap();
        state
            .checkpoint
            .job
            .unwrap_or_default()
            .runs
            .values()
            .any(|run| run.outcome == Outcome::Succeeded)
    }

    /// `spec` lacks its source and target.
    pub fn run_job(&self, spec: &Value, kill_switch: KillSwitch) -> Ending {
        let job = SyncJob::new(
            "test",
            serde_json::from_value(self.with_endpoints(spec)).unwrap(),
        );
        self.run(&Resource::SyncJob(job), kill_switch)
    }

    /// Until it has caught up.
    pub fn run_stream(&self, spec: &Value, kill_switch: KillSwitch) -> Ending {
        let stream = CdcStream::new(
            "test",
            serde_json::from_value(self.with_endpoints(spec)).unwrap(),
        );
        self.run(&Resource::CdcStream(stream), kill_switch)
    }

    fn with_endpoints(&self, spec: &Value) -> Value {
        let mut spec = spec.clone();
        for side in ["source", "target"] {
            let url = format!("sqlite:{}", self.folder.path().join(side).display());
            spec[side] = json!({"url": url, "sessionSql": [NO_FSYNC]});
        }
        spec
    }

    /// Dropping the runtime ends all of the run's tasks, and closes its connections.
    fn run(&self, resource: &Resource, kill_switch: KillSwitch) -> Ending {
        let kill_switch = Arc::new(kill_switch);
        let context = self.context(resource, &kill_switch);
        let work = async {
            match resource {
                Resource::SyncJob(it) => job::run(&it.spec, &context).await,
                Resource::CdcStream(it) => stream::run(&it.spec, &context).await,
            }
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            tokio::select! {
                outcome = Box::pin(work) => outcome.map(|()| Ending::Finished).unwrap(),
                () = kill_switch.wait_until_tripped() => Ending::Killed,
            }
        })
    }

    fn context(&self, resource: &Resource, kill_switch: &Arc<KillSwitch>) -> Context {
        let log = self.log.clone();
        let source = match resource {
            Resource::SyncJob(_) => settings(resource, Role::Source, |tables| tables),
            Resource::CdcStream(_) => settings(resource, Role::Source, move |tables| {
                Arc::new(LoggedSource::new(tables, log.clone()))
            }),
        };
        let guard = kill_switch.clone();
        let target = settings(resource, Role::Target, move |inner| {
            Arc::new(GuardedTarget {
                inner,
                kill_switch: guard.clone(),
            })
        });
        Context {
            writer: format!("{}/default/test", resource.kind().lowercase()),
            selections: Selection::all(resource),
            source,
            target,
            store: Arc::new(MemoryStore {
                document: self.state.clone(),
                kill_switch: kill_switch.clone(),
            }),
            spool: self.folder.path().to_owned(),
            stop: Default::default(),
            progress: Arc::default(),
            options: Options {
                until_caught_up: true,
                ..Options::default()
            },
        }
    }
}

/// The engine gets what `wrap` makes of that side's SQLite file.
fn settings(
    resource: &Resource,
    role: Role,
    wrap: impl Fn(Arc<dyn Database>) -> Arc<dyn Database> + Send + Sync + 'static,
) -> Settings {
    let common = resource.common();
    let endpoint = if role == Role::Source {
        &common.source
    } else {
        &common.target
    };
    Settings {
        role,
        endpoint: endpoint.clone(),
        secret: None,
        tls: None,
        log_reader: None,
        spool: None,
        connector: Arc::new(move |settings| {
            Box::pin(std::future::ready(
                redoflow_sqlite::open(settings).map(&wrap),
            ))
        }),
    }
}
