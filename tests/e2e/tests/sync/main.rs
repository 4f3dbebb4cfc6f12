//! SyncJob through the `redoflow` command. Tests under `on_each_database!` are the suite that every
//! SQL database must pass alike; for Oracle they rest on the simulator.

use std::sync::{Mutex, PoisonError};

use redoflow_e2e::{Db, Job, Kind, Outcome};

/// Runs each function once for each database, as `FUNCTION::DATABASE`. MySQL shares its connector
/// with MariaDB, and is left to `make test-long` unless the list begins with `always:`.
macro_rules! on_each_database {
    (always: $($test:ident),+ $(,)?) => {
        $(on!($test: postgres = Postgres, mariadb = MariaDb, oracle = Oracle, sqlite = Sqlite; and mysql);)+
    };
    ($($test:ident),+ $(,)?) => {
        $(on!($test: postgres = Postgres, mariadb = MariaDb, oracle = Oracle, sqlite = Sqlite;
            and #[ignore = "make test-long"] mysql);)+
    };
}

/// The same without SQLite, for tests that need sessions side by side or a network.
macro_rules! on_each_server {
    ($($test:ident),+ $(,)?) => {
        $(on!($test: postgres = Postgres, mariadb = MariaDb, oracle = Oracle;
            and #[ignore = "make test-long"] mysql);)+
    };
}

macro_rules! on {
    ($test:ident: $($name:ident = $kind:ident),+ $(; and $(#[$attribute:meta])? $mysql:ident)?) => {
        mod $test {
            $(#[test]
            $(#[$attribute])?
            fn $mysql() {
                crate::on_mysql(super::$test);
            })?

            $(#[test]
            fn $name() {
                super::$test(crate::Pair::new(redoflow_e2e::Kind::$kind));
            })+
        }
    };
}

mod advice;
mod cascades;
mod checking;
mod command;
mod concurrent;
mod constraints;
mod copied_schema;
mod deletes;
mod entries;
mod file;
mod first_of;
mod given_types;
mod inheritance;
mod init;
mod keyless;
mod keys;
mod limits;
mod lookback;
mod memory;
mod modes;
mod namesakes;
mod one_table;
mod oracle;
mod overrides;
mod overwrite;
mod partitions;
mod preview;
mod reading;
mod rejects;
mod resuming;
mod retries;
mod rewriting;
mod rivals;
mod schema;
mod scopes;
mod sequences;
mod statements;
mod terminal;
mod text;
mod triggers;
mod undo;
mod views;
mod voiding;
mod warnings;
mod watermarks;

/// One test at a time, since in MySQL even another's DDL is an open transaction that holds a
/// watermark.
fn on_mysql(test: fn(Pair)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    test(Pair::beside(Db::mysql()));
}

/// A source and a target of one kind.
struct Pair {
    kind: Kind,
    source: Db,
    target: Db,
}

impl Pair {
    fn new(kind: Kind) -> Pair {
        Pair::beside(Db::new(kind))
    }

    fn beside(source: Db) -> Pair {
        Pair {
            kind: source.kind,
            target: source.sibling(),
            source,
        }
    }

    fn both(&self, sql: &str) {
        self.source.execute(sql);
        self.target.execute(sql);
    }

    fn job(&self, spec: &str) -> Job {
        Job::sync(&self.source, &self.target, spec)
    }

    /// Adds to the source's `table` the rows that `columns` makes of `n`, from 1 to `last`, and
    /// refreshes its statistics.
    fn fill(&self, table: &str, columns: &str, last: u64) {
        self.source.execute(&format!(
            "INSERT INTO {table} SELECT {columns} FROM {}",
            self.source.series(last)
        ));
        self.source.execute(&match self.kind {
            Kind::MariaDb => format!("ANALYZE TABLE {table}"),
            Kind::Oracle => format!("ANALYZE TABLE {table} COMPUTE STATISTICS"),
            Kind::Postgres | Kind::Sqlite => format!("ANALYZE {table}"),
        });
    }

    /// The target's table `t`, in the order of its first two columns.
    #[track_caller]
    fn rows(&self) -> Vec<String> {
        self.target.rows("SELECT * FROM t ORDER BY 1, 2")
    }

    #[track_caller]
    fn assert_equal(&self, table: &str) {
        let sorted = |db: &Db| {
            let mut rows = db.rows(&format!("SELECT * FROM {table}"));
            rows.sort();
            rows
        };
        let source = sorted(&self.source);
        let target = sorted(&self.target);
        let first_difference = source
            .iter()
            .zip(&target)
            .find(|(source, target)| source != target);
        assert_eq!(
            (source.len(), first_difference),
            (target.len(), None),
            "{table} differs"
        );
    }
}

/// A figure of a run, such as `read`.
#[track_caller]
fn figure(run: &Outcome, name: &str) -> u64 {
    run.json["rows"][name]
        .as_u64()
        .unwrap_or_else(|| panic!("no {name} in: {}", run.output()))
}

const USERS: &str = "CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20))";
