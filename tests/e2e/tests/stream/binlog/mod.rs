//! What only the binlogs of MySQL and MariaDB can get wrong.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use redoflow_e2e::{Db, Logged, Options, Server};

use crate::Pair;

/// Runs each function on both servers, as `FUNCTION::SERVER`.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[test]
            fn mysql() {
                super::$test(redoflow_e2e::Logged::MySql);
            }

            #[test]
            fn mariadb() {
                super::$test(redoflow_e2e::Logged::MariaDb);
            }
        })+
    };
}

mod copying;
mod ddl;
mod positions;
mod transactions;
mod values;

const USERS: &str = "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20))";
const COPIED_AGAIN: &str = "copied again";

fn shared(logged: Logged) -> Pair {
    Pair::of(logged.db(), "postgres")
}

/// For a test that would disturb every stream of its server. These take turns on one more server.
fn alone(logged: Logged) -> (MutexGuard<'static, ()>, Pair) {
    static TURNS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    static SERVERS: [OnceLock<Arc<Server>>; 2] = [const { OnceLock::new() }; 2];
    let index = usize::from(logged == Logged::MySql);
    let turn = TURNS[index].lock().unwrap_or_else(PoisonError::into_inner);
    // MySQL takes it only before its first start.
    let ignores_case = (logged == Logged::MariaDb).then_some("--lower-case-table-names=1");
    let server = SERVERS[index].get_or_init(|| logged.server(Options::args(ignores_case)));
    (turn, Pair::of(logged.db_on(server), "postgres"))
}

/// Picks by the server.
fn either<T>(db: &Db, mysql: T, mariadb: T) -> T {
    if db.is_mysql() { mysql } else { mariadb }
}

fn gtids(db: &Db) -> String {
    let variable = either(db, "gtid_executed", "gtid_binlog_pos");
    db.value(&format!(
        "SELECT REPLACE(@@global.{variable}, CHAR(10 USING ascii), '')"
    ))
}

fn copy_anew(job: &redoflow_e2e::Job) {
    let run = job.spawn(&["run", "--until-caught-up", "--snapshot"]);
    run.finish().succeeds();
}
