//! A saved position is used only where it leaves no row missing and none twice.

use redoflow_e2e::{Db, Job, Kind, Options, Server, eventually};

use crate::{Pair, USERS, figure};

on_each_database!(
    a_new_command_brings_what_changed_since_the_kill,
    a_killed_run_resumes_at_its_unfinished_ranges,
    changes_never_leave_rows_missing
);
on_each_server!(a_lost_commit_reply_repeats_nothing);
on!(a_new_command_skips_the_tables_that_nobody_has_written: oracle = Oracle);

const BY_ID: &str = "tables: [{source: t, watermark: {columns: [id], lateCommits: LookbackOnly}}]";

fn a_killed_run_resumes_at_its_unfinished_ranges(db: Pair) {
    db.source.execute(USERS);
    db.target
        .execute("CREATE TABLE t (id {int}, name {varchar}(20))");
    db.fill("t", "n, 'n'", 20_000);
    let tables = "tables: [{source: t, writeMode: Insert}]";
    let mut job = db.job(&format!(
        "parallelism: 1\nrateLimit: {{rowsPerSecond: 4000}}\n{tables}"
    ));
    let run = job.spawn(&["run"]);
    eventually("a range is in", || {
        !db.target
            .rows_or_none("SELECT MAX(id) FROM t HAVING MAX(id) > 0")
            .is_empty()
    });
    run.kill();

    job.spec = tables.into();
    let read = figure(&job.run().succeeds(), "read");
    assert!(read < 20_000, "it read all {read} rows again");
    db.assert_equal("t");
}

/// Leaves a run that has finished the table `small`, and some ranges of `t`.
fn interrupted(db: &Pair, arguments: &[&str]) -> Job {
    db.both(
        "CREATE TABLE small (id {int} PRIMARY KEY, name {varchar}(20));
         CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20), up {int}, FOREIGN KEY (up) REFERENCES small (id))",
    );
    db.source.insert("small", ["1, 'old'"]);
    db.fill("t", "n, 'old', 1", 20_000);
    let tables = "tables: [{source: small}, {source: t}]";
    let mut job = db.job(&format!(
        "parallelism: 1\nrateLimit: {{rowsPerSecond: 4000}}\n{tables}"
    ));
    let run = job.spawn(arguments);
    eventually("a table and a range are in", || {
        let state = job.state().to_string();
        state.contains("lastPass") && state.contains("\"done\":[0")
    });
    run.kill();
    job.spec = tables.into();
    job
}

fn a_new_command_brings_what_changed_since_the_kill(db: Pair) {
    let job = interrupted(&db, &["run"]);
    db.source
        .execute("UPDATE small SET name = 'new'; UPDATE t SET name = 'new' WHERE id = 1");
    job.run().succeeds();
    db.assert_equal("small");
    db.assert_equal("t");
}

#[test]
fn a_new_command_does_not_trust_what_a_scheduled_run_has_read() {
    let db = Pair::new(Kind::Sqlite);
    let job = interrupted(&db, &["run", "--at", "2024-01-01T00:00:00Z"]);
    db.source.execute("UPDATE small SET name = 'new'");
    job.run().succeeds();
    db.assert_equal("small");
}

fn a_new_command_skips_the_tables_that_nobody_has_written(db: Pair) {
    let job = interrupted(&db, &["run"]);
    db.source.execute("UPDATE small SET name = 'new'");
    let read = figure(&job.run().succeeds(), "read");
    assert!(read < 20_000, "it read {read} rows");
    db.assert_equal("small");
    db.assert_equal("t");
}

/// On a shared server another test's open transaction could have written any of its rows.
#[test]
fn a_new_command_skips_unwritten_postgres_tables() {
    let server = Server::private(Kind::Postgres, Options::default());
    a_new_command_skips_the_tables_that_nobody_has_written(Pair::beside(server.db()));
}

#[test]
fn a_damaged_note_repeats_no_range() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(USERS);
    db.target.execute("CREATE TABLE t (id int, name text)");
    db.fill("t", "n, 'n'", 20_000);
    let mut job = db.job("parallelism: 1\nrateLimit: {rowsPerSecond: 4000}\ntables: [{source: t, writeMode: Insert}]");
    let check = |job: &Job| {
        let state = job.state_dir().display().to_string();
        job.spawn(&["check", "--state", &state]).finish()
    };
    let run = job.spawn(&["run"]);
    eventually("a range is in", || db.target.count("t") > 0);
    run.kill();
    check(&job).succeeds();
    let edited = job.spec.replace("Insert", "Insert, where: id > 0");
    let original = std::mem::replace(&mut job.spec, edited);
    check(&job).fails("SourceChanged").says("added twice");

    job.spec = original;
    db.target
        .execute("UPDATE redoflow_state SET note = '?' WHERE part LIKE '%range/%'");
    for outcome in [check(&job), job.run()] {
        outcome.fails("StateDamaged").says("empty the target table");
    }
    db.target.execute("DELETE FROM t");
    check(&job).succeeds();
    job.run().succeeds();
    db.assert_equal("t");
}

#[test]
fn a_first_load_that_is_killed_gets_its_key_from_the_next_run() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(USERS);
    db.fill("t", "n, 'n'", 120_000);
    let keys = || {
        db.target
            .count("pg_index WHERE indisprimary AND indrelid = 't'::regclass AND obj_description(indrelid) IS NULL")
    };
    let mut job = db.job("rateLimit: {rowsPerSecond: 20000}\ntables: [{source: t}]");
    let run = job.spawn(&["run"]);
    eventually("a range is in", || {
        !db.target.rows_or_none("SELECT 1 FROM t LIMIT 1").is_empty()
    });
    run.kill();
    assert_eq!(keys(), 0);

    job.spec = "tables: [{source: t}]".into();
    for before in ["SELECT", "DROP TABLE t"] {
        db.target.execute(before);
        job.run().succeeds();
        assert_eq!(keys(), 1);
        db.assert_equal("t");
    }
}

fn changes_never_leave_rows_missing(db: Pair) {
    db.source.execute(USERS);
    db.source.insert("t", ["1, 'Ann'", "2, 'Bob'", "3, 'Cy'"]);
    let entry = |fields: &str| BY_ID.replace("source: t", &format!("source: t, {fields}"));
    let mut job = db.job(&entry("filter: id > 1"));
    job.run().succeeds();
    assert_eq!(figure(&job.run().succeeds(), "read"), 0);

    job.spec =
        entry("columns: [{source: id, target: id}, {expression: upper(name), target: name}]");
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|ANN", "2|BOB", "3|CY"]);

    job.spec = BY_ID.into();
    job.run().succeeds();
    for loss in ["DROP TABLE t", "DELETE FROM t"] {
        db.target.execute(loss);
        job.run().succeeds();
        db.assert_equal("t");
    }

    let other = db.target.sibling();
    other.execute(&format!("{USERS}; INSERT INTO t VALUES (3, 'Cy')"));
    job.target = other.endpoint();
    job.run().succeeds();
    assert_eq!(other.count("t"), 3);
}

fn a_lost_commit_reply_repeats_nothing(db: Pair) {
    db.both("CREATE TABLE t (id {int}, name {varchar}(20))");
    db.fill("t", "n, 'n'", 100);
    let (proxy, target) = db.target.proxied();
    proxy.drop_reply_to("COMMIT", 2);
    Job::sync(
        &db.source,
        target,
        "tables: [{source: t, writeMode: Insert}]",
    )
    .run()
    .succeeds();
    assert!(proxy.sprung());
    db.assert_equal("t");
}

#[test]
fn a_target_restored_from_a_backup_is_filled_again() {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(USERS);
    db.source.insert("t", ["1, 'Ann'"]);
    let job = db.job(BY_ID);
    job.run().succeeds();
    db.target.execute("PRAGMA wal_checkpoint(TRUNCATE)");
    let backup = std::fs::read(db.target.path()).unwrap();
    db.source.insert("t", ["2, 'Bob'"]);
    job.run().succeeds();
    std::fs::write(db.target.path(), backup).unwrap();
    job.run().succeeds();
    db.assert_equal("t");
}

#[test]
fn a_position_belongs_to_the_database_and_not_to_its_url() {
    let db = Pair::new(Kind::Postgres);
    let other = Db::new(Kind::Postgres);
    db.source
        .execute(&format!("{USERS}; INSERT INTO t VALUES (5, 'Eve')"));
    other.execute(&format!(
        "{USERS}; INSERT INTO t VALUES (1, 'Ann'), (9, 'Ida')"
    ));
    let mut job = db.job(BY_ID);
    job.run().succeeds();
    let (_proxy, same_source) = db.source.proxied();
    job.source = same_source;
    assert_eq!(figure(&job.run().succeeds(), "read"), 0);
    job.source = other.endpoint();
    job.run().succeeds();
    assert_eq!(db.target.count("t"), 3);
}

#[test]
fn a_paused_run_cannot_commit_after_a_newer_one() {
    // Its first transaction takes over, and its second writes.
    for transaction in [1, 2] {
        let db = Pair::new(Kind::Postgres);
        db.both(USERS);
        db.source.insert("t", ["1, 'old'"]);
        let (proxy, target) = db.target.proxied();
        proxy.stall_at("BEGIN", transaction);
        let paused = Job::sync(&db.source, target, "tables: [{source: t}]");
        let old = paused.spawn(&["run"]);
        proxy.wait_until_sprung();

        db.source.execute("UPDATE t SET name = 'new'");
        db.job("tables: [{source: t}]").run().succeeds();
        proxy.resume();
        old.finish().fails("Superseded");
        assert_eq!(db.rows(), ["1|new"]);
    }
}

#[test]
fn a_killed_run_whose_takeover_commits_late_does_not_stop_the_next() {
    let db = Pair::new(Kind::Postgres);
    db.both(USERS);
    let (proxy, target) = db.target.proxied();
    let job = Job::sync(&db.source, target, "tables: [{source: t}]");
    job.run().succeeds();
    db.source.insert("t", ["1, 'new'"]);
    proxy.stall_at("COMMIT\0", 1);
    let mut killed = job.spawn(&["run"]);
    proxy.wait_until_sprung();
    killed.signal("KILL");
    killed.wait();
    proxy.leave_half_open();

    let next = job.spawn(&["run"]);
    let waiting =
        "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'";
    eventually("it waits for the fences", || db.target.count(waiting) > 0);
    proxy.resume();
    next.finish().succeeds();
    assert_eq!(db.rows(), ["1|new"]);
}

#[test]
fn a_damaged_state_is_left_alone_and_a_second_process_is_refused() {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(USERS);
    db.fill("t", "n, 'n'", 1000);
    let job = db.job("rateLimit: {rowsPerSecond: 1}\ntables: [{source: t}]");
    let first = job.spawn(&["run"]);
    eventually("the first run has begun", || !job.state().is_null());
    job.run().fails("RunsOverlapping");
    first.terminate().fails("Interrupted");

    let file = job.state_dir().join("default.test.syncjob.json");
    for (text, advice) in [
        ("{\"version\": 1, \"checkp", "damaged"),
        ("{\"version\": 99}", "upgrade"),
    ] {
        std::fs::write(&file, text).unwrap();
        job.run().fails("StateDamaged").says(advice);
        assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
    }
}

#[test]
fn a_state_from_a_backup_adds_no_row_twice() {
    let db = Pair::new(redoflow_e2e::Kind::Postgres);
    db.source
        .execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    db.target.execute("CREATE TABLE t (id int)");
    let job = db.job("tables: [{source: t, writeMode: Insert, watermark: {columns: [id]}}]");
    job.run().succeeds();
    let restored = job.twin();
    db.source.insert("t", [2]);
    job.run().succeeds();
    db.source.insert("t", [3]);
    restored.run().succeeds();
    db.assert_equal("t");
}

#[test]
fn a_table_that_fails_before_its_pass_keeps_its_position() {
    let db = Pair::new(Kind::Sqlite);
    db.source
        .execute("CREATE TABLE t (id INTEGER NOT NULL); INSERT INTO t VALUES (1), (2)");
    db.target.execute("CREATE TABLE scratch (id INTEGER)");
    let job = db.job(
        "errorLimit: {rows: 1}\n\
         tables: [{source: t, writeMode: Insert, watermark: {columns: [id]}, preSql: [DELETE FROM scratch]}]",
    );
    job.run().succeeds();
    let positions = || job.state()["checkpoint"]["job"]["tables"].clone();
    let before = positions();
    db.target.execute("DROP TABLE scratch");
    job.run().fails("TableNotFound");
    assert_eq!(positions(), before);
}
