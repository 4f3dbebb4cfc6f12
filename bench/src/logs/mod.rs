//! Streams from real PostgreSQL, MySQL and MariaDB into PostgreSQL, on a server of its own.

mod backlog;
pub mod kafka;
mod rivals;

use std::time::Duration;

use redoflow_e2e::{Db, Job, Kind, Logged, Options};

use self::backlog::Backlog;
use crate::measure::{Cost, Table, rows, run, wall_only};
use crate::orders::{self, ALL, CREATE, ROWS, assert_equal, database, settle};

/// One that keeps a target of its own in step with the source.
struct Follower<'a> {
    name: &'static str,
    target: Db,
    catch_up: Box<dyn Fn(&Db) -> Cost + 'a>,
}

fn source(log: Logged) -> Db {
    let settings = match log {
        Logged::Postgres => ["--shared_buffers=1GB", "--max_wal_size=8GB"],
        Logged::MySql => [
            "--innodb-buffer-pool-size=1G",
            "--innodb-redo-log-capacity=2G",
        ],
        Logged::MariaDb => ["--innodb-buffer-pool-size=1G", "--innodb-log-file-size=2G"],
    };
    let source = log.db_on(&log.server(Options::args(settings)));
    source.execute(CREATE);
    source
}

fn redoflow(source: &Db) -> Follower<'static> {
    let target = database(Kind::Postgres);
    let job = Job::stream(source, &target, ALL);
    run(&job);
    Follower {
        name: "redoflow",
        target,
        catch_up: Box::new(move |_| run(&job)),
    }
}

pub fn from_postgres() {
    catching_up(Logged::Postgres);
}

pub fn from_mysql() {
    catching_up(Logged::MySql);
}

pub fn from_mariadb() {
    catching_up(Logged::MariaDb);
}

fn catching_up(log: Logged) {
    let source = source(log);
    let backlog = Backlog::stage(&source);
    let mut followers = vec![redoflow(&source), rivals::apitap(&source)];
    if log == Logged::Postgres {
        followers.push(rivals::subscription(&source));
    }
    // Debezium's package has no connector for MariaDB.
    if log != Logged::MariaDb {
        followers.push(rivals::debezium(&source));
    }
    backlog.write();
    settle(&source);
    let mut table = Table::new(&format!("Catching up on {} changes from {log:?}", rows()));
    for Follower {
        name,
        target,
        catch_up,
    } in followers
    {
        target.execute("VACUUM ANALYZE orders");
        settle(&target);
        table.line(name, catch_up(&target));
        assert_equal(&source, &target, ROWS);
    }
    let target = database(Kind::Postgres);
    target.execute(CREATE);
    let backlog = Backlog::stage(&target);
    settle(&target);
    table.line(
        "the same changes as three statements in the target",
        wall_only(|| backlog.write_at_once()),
    );
}

pub fn latency() {
    for log in Logged::ALL {
        let source = source(log);
        let target = database(Kind::Postgres);
        let job = Job::stream(&source, &target, ALL);
        run(&job);
        let _stream = job.spawn(&["run"]);
        std::thread::sleep(Duration::from_secs(2));
        let insert = |id| format!("INSERT INTO orders (id, created_at) VALUES ({id}, {{now}})");
        let (rate, delays) = orders::time_inserts(&source, &target, insert);
        println!(
            "Insert in {log:?} to commit in PostgreSQL, at {rate:.0} transactions/s: median, 99%, worst = {delays} ms"
        );
    }
}

pub fn a_large_transaction() {
    let mut table = Table::new(&format!(
        "One transaction of {} rows, to PostgreSQL",
        5 * rows()
    ));
    for log in Logged::ALL {
        let source = source(log);
        let follower = redoflow(&source);
        orders::fill(&source, 0, 5 * rows());
        table.line(
            &format!("from {log:?}"),
            (follower.catch_up)(&follower.target),
        );
        assert_equal(
            &source,
            &follower.target,
            "SELECT COUNT(*), SUM(amount) FROM orders",
        );
    }
}
