//! The operator and its pods in a real cluster, installed by the chart. `make test-cluster` starts
//! one around these. PostgreSQL is real; Oracle and Doris are simulators.

use redoflow_e2e::cluster::{Namespace, reachable};
use redoflow_e2e::{Db, Job, Kind};

mod admission;
mod chart;
mod checking;
mod iceberg;
mod jobs;
mod kafka;
mod operator;
mod outage;
mod pagila;
mod slots;
mod state;
mod streams;
mod troubles;
mod undo;

const USERS: &str =
    "CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20)); INSERT INTO t VALUES (1, 'a')";
const T: &str = "tables: [{source: t}]";
const ALL: &str = "SELECT id, name FROM t ORDER BY id";
const JOB: &str = "sj/test";
const STREAM: &str = "cdc/test";

/// A namespace, and a table `t` to be brought into PostgreSQL.
struct Scene {
    cluster: Namespace,
    source: Db,
    target: Db,
}

impl Scene {
    fn new(namespace: &str, source: Kind) -> Scene {
        let scene = Scene {
            cluster: Namespace::new(namespace),
            source: reachable(source),
            target: reachable(Kind::Postgres),
        };
        scene.source.execute(USERS);
        if source == Kind::Oracle {
            scene
                .source
                .execute("ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS");
        }
        scene
    }

    fn job(&self, spec: &str) -> Job {
        Job::sync(&self.source, &self.target, spec)
    }

    /// A stream that is Ready.
    fn stream(&self, spec: &str) -> Job {
        let stream = Job::stream(&self.source, &self.target, spec);
        self.cluster.apply(&stream);
        self.cluster.await_condition(STREAM, "Ready=True Streaming");
        stream
    }

    #[track_caller]
    fn await_equal(&self) {
        redoflow_e2e::eventually_eq(|| self.target.rows_or_none(ALL), self.source.rows(ALL));
    }

    fn saved_scn(&self) -> u64 {
        let checkpoint = self
            .cluster
            .redoflow("checkpoint get cdc/test")
            .succeeds()
            .json;
        checkpoint["stream"]["position"]["scn"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }
}
