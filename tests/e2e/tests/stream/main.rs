//! CdcStream through the `redoflow` command. The source is `oracle-sim`, or the server at
//! `ORACLE_URL` for tests that need no side door. Doris and StarRocks are `doris-sim`.

use std::collections::BTreeSet;

use redoflow_e2e::{Db, Doris, Endpoint, Flavor, Job, Kind, Options, Running, eventually_eq};

/// Runs each function once for each SQL target, as `FUNCTION::TARGET`. MySQL and StarRocks share
/// their connectors with MariaDB and Doris, and are left to `make test-long`.
macro_rules! on_each_sql_target {
    ($($test:ident),+ $(,)?) => {
        $(on!($test: postgres, mariadb, oracle, sqlite; mysql);)+
    };
}

macro_rules! on_each_target {
    ($($test:ident),+ $(,)?) => {
        $(on!($test: postgres, mariadb, oracle, sqlite, doris; mysql, starrocks);)+
    };
}

macro_rules! on {
    ($test:ident: $($target:ident),+ $(; $($long:ident),+)?) => {
        mod $test {
            $(#[test]
            fn $target() {
                super::$test(crate::Pair::into(stringify!($target)));
            })+
            $($(#[test]
            #[ignore = "make test-long"]
            fn $long() {
                super::$test(crate::Pair::into(stringify!($long)));
            })+)?
        }
    };
}

/// Runs each function once for each source, as `FUNCTION::SOURCE`.
macro_rules! from_each_source {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use redoflow_e2e::Logged;

            #[test]
            fn postgres() {
                super::$test(Logged::Postgres);
            }

            #[test]
            fn mysql() {
                super::$test(Logged::MySql);
            }

            #[test]
            fn mariadb() {
                super::$test(Logged::MariaDb);
            }
        })+
    };
}

mod altered;
mod applying;
mod binlog;
mod checking;
mod clock;
mod constraints;
mod cut_over;
mod ddl;
mod decode;
mod dropped;
mod events;
mod evolving;
mod history;
mod lobs;
mod logs;
mod netting;
mod notes;
mod overrides;
mod partitions;
mod peers;
mod platforms;
mod recopying;
mod recorded;
mod rejects;
mod reset;
mod shards;
mod simulator;
mod sources;
mod starting;
mod unlogged;
mod unread;
mod values;
mod waiting;
mod wal;

enum Target {
    Sql(Db),
    Doris(Doris),
}

struct Pair {
    source: Db,
    target: Target,
}

impl Pair {
    fn into(target: &str) -> Pair {
        Pair::of(Db::new(Kind::Oracle), target)
    }

    /// For tests that use the side door, or the simulator's own flags.
    fn simulated(flags: &[&str]) -> Pair {
        Pair::of(Db::simulator(Options::args(flags)), "postgres")
    }

    fn of(source: Db, target: &str) -> Pair {
        let target = match target {
            "postgres" => Target::Sql(Db::new(Kind::Postgres)),
            "mariadb" => Target::Sql(Db::new(Kind::MariaDb)),
            "mysql" => Target::Sql(Db::mysql()),
            "sqlite" => Target::Sql(Db::new(Kind::Sqlite)),
            "oracle" if source.kind == Kind::Oracle => Target::Sql(source.sibling()),
            "oracle" => Target::Sql(Db::new(Kind::Oracle)),
            "doris" => Target::Doris(Doris::new(Flavor::Doris)),
            _ => Target::Doris(Doris::new(Flavor::StarRocks)),
        };
        Pair { source, target }
    }

    /// Creates a source table that logs all its columns.
    fn create(&self, table: &str, columns: &str) {
        self.source.execute(&format!(
            "CREATE TABLE {table} ({columns}); ALTER TABLE {table} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
        ));
    }

    /// Creates a target table that is keyed on its first column.
    fn create_target(&self, table: &str, columns: &str) {
        let key = columns.split(' ').next().unwrap();
        match &self.target {
            Target::Sql(db) => db.execute(&format!(
                "CREATE TABLE {table} ({columns}, PRIMARY KEY ({key}))"
            )),
            Target::Doris(doris) => doris.create(
                table,
                &columns
                    .replace("{int}", "INT")
                    .replace("{varchar}", "VARCHAR"),
                key,
            ),
        }
    }

    fn sql(&self) -> &Db {
        let Target::Sql(db) = &self.target else {
            panic!("the target is no SQL database")
        };
        db
    }

    fn endpoint(&self) -> Endpoint {
        match &self.target {
            Target::Sql(db) => db.endpoint(),
            Target::Doris(doris) => {
                doris.endpoint_with(serde_json::json!({"flushInterval": "100ms"}))
            }
        }
    }

    fn job(&self, spec: &str) -> Job {
        Job::stream(&self.source, self.endpoint(), spec)
    }

    /// A stream whose snapshot is done.
    #[track_caller]
    fn started(&self, spec: &str) -> Job {
        let job = self.job(spec);
        job.run().succeeds();
        job
    }

    /// A stream in the background that has begun to follow.
    fn following(&self, job: &Job) -> Running {
        let before = job.state()["checkpoint"]["epoch"].clone();
        let running = job.spawn(&["run"]);
        redoflow_e2e::eventually("the stream has taken over", || {
            job.state()["checkpoint"]["epoch"] != before
        });
        running
    }

    /// Calls a procedure of the simulator's side door.
    fn fault(&self, call: &str) {
        self.source.execute(&format!("BEGIN SIM.{call}; END;"));
    }

    fn switch_logs(&self, times: usize) {
        for _ in 0..times {
            self.source.execute("ALTER SYSTEM SWITCH LOGFILE");
        }
    }

    fn execute(&self, sql: &str) {
        match &self.target {
            Target::Sql(db) => db.execute(sql),
            Target::Doris(doris) => doris.execute(sql),
        }
    }

    /// Sorted; none if the query fails.
    fn rows(&self, sql: &str) -> Vec<String> {
        let mut rows = match &self.target {
            Target::Sql(db) => db.rows_or_none(sql),
            Target::Doris(doris) => doris.rows_or_none(sql),
        };
        rows.sort();
        rows
    }

    /// The rows of a query that only the source gives, and those that only the target does.
    fn differences(&self, sql: &str) -> [Vec<String>; 2] {
        let source = BTreeSet::from_iter(self.source.rows(sql));
        let target = self.rows(sql);
        let repeated = target
            .windows(2)
            .filter(|pair| pair[0] == pair[1])
            .map(|pair| &pair[0]);
        let missing = source
            .iter()
            .filter(|row| target.binary_search(row).is_err());
        [
            missing.take(5).cloned().collect(),
            target
                .iter()
                .filter(|row| !source.contains(*row))
                .chain(repeated)
                .take(5)
                .cloned()
                .collect(),
        ]
    }

    #[track_caller]
    fn assert_equal(&self, sql: &str) {
        assert_eq!(
            self.differences(sql),
            SAME,
            "missing and extra rows of {sql}"
        );
    }

    #[track_caller]
    fn await_equal(&self, sql: &str) {
        eventually_eq(|| self.differences(sql), SAME);
    }
}

const SAME: [Vec<String>; 2] = [Vec::new(), Vec::new()];
const USERS: &str = "id NUMBER(10) PRIMARY KEY, name VARCHAR2(20)";
const T: &str = "tables: [{source: t}]";
const ALL: &str = "SELECT id, name FROM t";
