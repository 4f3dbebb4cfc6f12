//! What a stream does in the same way from PostgreSQL, MySQL and MariaDB. The sources are real.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redoflow_e2e::{Db, Kind, Logged, Options, eventually};

use crate::{ALL, Pair, T};

from_each_source!(
    changes_reach_every_target,
    entries_filter_compute_mark_and_record,
    tables_join_under_a_pattern,
    a_table_that_was_set_aside_gets_the_logs_last_commit,
    a_copy_meets_the_stream_exactly_under_load,
);

/// Creates a source table that logs whole rows.
fn create(source: &Db, table: &str, columns: &str) {
    source.execute(&format!("CREATE TABLE {table} ({columns})"));
    if source.kind == Kind::Postgres {
        source.execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL"));
    }
}

/// The columns by which a `History` is in the order of the commits.
fn history_order(log: Logged) -> &'static str {
    match log {
        Logged::Postgres => "change_lsn, change_seq",
        Logged::MySql | Logged::MariaDb => "change_number, change_seq",
    }
}

/// The sources share the targets among them, since the way there is the same.
fn changes_reach_every_target(log: Logged) {
    let targets = match log {
        Logged::Postgres => ["mysql", "doris"],
        Logged::MySql => ["sqlite", "starrocks"],
        Logged::MariaDb => ["mariadb", "oracle"],
    };
    for target in targets {
        let pair = Pair::of(log.db(), target);
        pair.source.execute("CREATE TABLE t (id int PRIMARY KEY, name varchar(20)); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, NULL)");
        let job = pair.started(T);
        pair.source.execute(
            "BEGIN; INSERT INTO t VALUES (4, 'd'); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; UPDATE t SET id = 20 WHERE id = 2; COMMIT;
             BEGIN; DELETE FROM t; ROLLBACK; DELETE FROM t WHERE id = 1; UPDATE t SET name = 'c' WHERE id = 3",
        );
        job.run().succeeds();
        assert_eq!(pair.rows(ALL), ["20|b", "3|c", "4|d"]);
        job.verify().succeeds();
    }
}

fn entries_filter_compute_mark_and_record(log: Logged) {
    let pair = Pair::of(log.db(), "postgres");
    create(&pair.source, "t", "id int PRIMARY KEY, name varchar(20)");
    pair.source.execute("INSERT INTO t VALUES (1, 'a')");
    pair.create_target("kept", "id int, name varchar(20), is_gone int, note text");
    let job = pair.started(
        "start: {from: Now}
tables:
  - {source: t, target: some, filter: \"name <> 'out'\", columns: [{source: id, target: id}, {target: loud, expression: UPPER(name)}]}
  - {source: t, target: kept, markDeleted: {column: is_gone, value: 1}}
  - {source: t, target: changes, writeMode: History}",
    );
    pair.source
        .execute("INSERT INTO t VALUES (2, 'b'), (3, 'c'), (4, 'd')");
    job.run().succeeds();
    pair.execute("UPDATE kept SET note = 'own' WHERE id = 4");
    pair.source.execute("UPDATE t SET name = 'out' WHERE id = 2; DELETE FROM t WHERE id = 3; UPDATE t SET id = 5 WHERE id = 4");
    job.run().succeeds();
    assert_eq!(pair.rows("SELECT * FROM \"some\""), ["5|D"]);
    assert_eq!(
        pair.rows("SELECT id, name, coalesce(is_gone, 0), note FROM kept WHERE id <> 4"),
        ["2|out|0|NULL", "3|c|1|NULL", "5|d|0|own"]
    );
    let changes = format!(
        "SELECT change_op, before_id, before_name, id, name FROM changes ORDER BY {}",
        history_order(log)
    );
    assert_eq!(
        pair.sql().rows(&changes)[3..],
        ["update|2|b|2|out", "delete|3|c|NULL|NULL", "update|4|d|5|d"]
    );
}

fn tables_join_under_a_pattern(log: Logged) {
    let pair = Pair::of(log.db(), "postgres");
    pair.source
        .execute("CREATE TABLE t1 (id int PRIMARY KEY, name varchar(5))");
    let job = pair.started("tables: [{source: 't*'}]");
    let _running = pair.following(&job);
    pair.source.execute("CREATE TABLE t2 (id int PRIMARY KEY); INSERT INTO t2 VALUES (1); CREATE TABLE t3 (id int NOT NULL)");
    pair.await_equal("SELECT id FROM t2");
    pair.source.execute(
        "INSERT INTO t2 VALUES (2); INSERT INTO t3 VALUES (1); ALTER TABLE t3 ADD PRIMARY KEY (id)",
    );
    pair.source.execute("INSERT INTO t1 VALUES (1, 'a'); ALTER TABLE t1 ADD n int DEFAULT 7; INSERT INTO t1 VALUES (2, 'b', 8)");
    for query in ["id FROM t2", "id FROM t3", "id, name, n FROM t1"] {
        pair.await_equal(&format!("SELECT {query}"));
    }
}

/// The source is idle, so its log ends with that commit.
fn a_table_that_was_set_aside_gets_the_logs_last_commit(log: Logged) {
    let pair = Pair::of(log.db_on(&log.server(Options::default())), "postgres");
    let source = &pair.source;
    create(source, "t", "id int PRIMARY KEY, name varchar(20)");
    create(source, "u", "id int PRIMARY KEY");
    pair.execute("CREATE TABLE t (id int PRIMARY KEY, name text CHECK (name <> 'bad'))");
    let job = pair.started("onTableError: SetAside\ntables: [{source: t}, {source: u}]");
    for last in ["t VALUES (9, 'last')", "u VALUES (9)"] {
        source.execute("INSERT INTO t VALUES (1, 'bad')");
        job.run().exits(1);
        source.execute(&format!("DELETE FROM t WHERE id = 1; INSERT INTO {last}"));
        job.run().succeeds().never_says("copied again");
        pair.assert_equal(ALL);
        pair.assert_equal("SELECT id FROM u");
    }
}

/// No row is changed twice, so nothing makes up for one that the handover gets wrong. In the
/// history of a table without a key, each row must be there just once.
fn a_copy_meets_the_stream_exactly_under_load(log: Logged) {
    const WRITERS: u64 = 3;
    const ROWS: u64 = 30_000;
    let pair = Pair::of(log.db(), "postgres");
    let source = &pair.source;
    source.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(20)); INSERT INTO t SELECT n, 'old' FROM {}; ANALYZE {}t",
        source.series(ROWS),
        if log == Logged::Postgres { "" } else { "TABLE " }
    ));
    create(source, "visits", "id int");
    let job = pair.job("tables: [{source: t}, {source: visits, writeMode: History}]");
    let is_done = AtomicBool::new(false);
    let write = |writer: u64| {
        let mut session = source.session();
        let ids = (1 + 3 * writer..ROWS).step_by(3 * WRITERS as usize);
        for id in ids.take_while(|_| !is_done.load(Relaxed)) {
            session.execute(&format!(
                "BEGIN; UPDATE t SET name = 'new' WHERE id = {id}; DELETE FROM t WHERE id = {id} + 1;
                 UPDATE t SET id = -id WHERE id = {id} + 2; COMMIT; INSERT INTO visits VALUES ({id})"
            ));
        }
    };
    let outcome = std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || write(writer));
        }
        eventually("the writers have begun", || source.count("visits") > 0);
        let outcome = job.run();
        is_done.store(true, Relaxed);
        outcome
    });
    outcome.succeeds();
    job.run().succeeds();
    pair.assert_equal(ALL);
    pair.assert_equal("SELECT id FROM visits");
}

/// PostgreSQL takes large batches of inserts by COPY, and of updates by a plain UPDATE.
#[test]
fn large_batches_land_in_a_target_whose_keys_are_not_as_the_log_implies() {
    let pair = Pair::of(Logged::Postgres.db(), "postgres");
    pair.source.execute("CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t SELECT n, 'old' FROM generate_series(1, 600) n");
    let job = pair.started(T);
    pair.execute("DELETE FROM t WHERE id = 7; INSERT INTO t VALUES (1700, 'stray')");
    for round in 1..=2 {
        pair.source.execute(&format!(
            "BEGIN; UPDATE t SET name = 'round {round}'; INSERT INTO t SELECT {round} * 1000 + n, 'new' FROM generate_series(401, 800) n; COMMIT"
        ));
        let outcome = job.run().succeeds();
        assert_eq!(outcome.json["rows"]["written"], 600 + 400 * round);
        pair.assert_equal(ALL);
    }
}
