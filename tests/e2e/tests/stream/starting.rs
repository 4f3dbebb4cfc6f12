//! Checks, snapshots, and positions that no longer fit.

use std::time::Duration;

use redoflow_e2e::{Db, Job, Kind, Options};

use crate::{ALL, Pair, T, USERS};

on_each_target!(a_transaction_open_across_the_snapshot_arrives_whole);

fn a_transaction_open_across_the_snapshot_arrives_whole(db: Pair) {
    db.create("t", USERS);
    let mut open = db.source.begin();
    open.execute("INSERT INTO t VALUES (10, 'before')");
    db.switch_logs(1);
    let job = db.started(T);
    open.execute("INSERT INTO t VALUES (11, 'after')");
    job.run().succeeds();
    assert_eq!(db.rows(ALL), [""; 0]);
    open.commit();
    job.run().succeeds();
    assert_eq!(db.rows(ALL), ["10|before", "11|after"]);
    job.verify().succeeds();
}

#[test]
fn every_problem_is_named_at_once_and_nothing_is_written() {
    let db = Pair::simulated(&[]);
    db.source.execute(&format!(
        "CREATE TABLE t ({USERS}); ALTER DATABASE DROP SUPPLEMENTAL LOG DATA"
    ));
    db.create("a_name_that_is_longer_than_thirty", USERS);
    db.source
        .execute("CREATE TABLE x (id NUMBER PRIMARY KEY, doc ORA_MINING_NUMBER_NT) NESTED TABLE doc STORE AS docs");
    db.source
        .execute("ALTER TABLE x ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS");
    db.fault("SET_ARCHIVING(0)");
    let job = db.job("tables: [{source: '*'}]");
    for outcome in [job.check(), job.run()] {
        let outcome = outcome
            .exits(1)
            .says("ALTER DATABASE ARCHIVELOG")
            .says("ALTER DATABASE ADD SUPPLEMENTAL LOG DATA");
        outcome
            .says(r#"ALTER TABLE "APP"."T" ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"#)
            .says("longer than 30")
            .says("ORA_MINING_NUMBER_NT");
    }
    assert!(!db.sql().has_table("t") && !db.sql().has_table("redoflow_state"));
    Job::stream(&Db::new(Kind::Sqlite), db.sql(), T)
        .run()
        .fails("InvalidSpec")
        .says("SyncJob");
}

#[test]
fn the_printed_grants_are_enough() {
    let db = Pair::simulated(&[]);
    db.create("t", "id NUMBER(10) PRIMARY KEY, name CLOB");
    db.source
        .execute("CREATE USER miner IDENTIFIED BY secret; GRANT CREATE SESSION TO miner; GRANT SELECT ON t TO miner");
    let mut job = db.job("tables: [{source: app.t}]");
    job.source = job.source.login("miner", "secret");
    job.run()
        .fails("PermissionDenied")
        .says("V_$LOGMNR_CONTENTS")
        .says("FLASHBACK");
    let grants = job.spawn(&["check", "--grants"]).finish().succeeds();
    for grant in grants.json["source"].as_array().unwrap().iter() {
        db.source.execute(grant.as_str().unwrap());
    }
    job.run().succeeds();
    db.source.insert("t", ["1, 'a'"]);
    job.run().succeeds();
    db.assert_equal(ALL);
}

#[test]
fn a_change_without_whole_rows_stops_the_stream() {
    let db = Pair::into("postgres");
    db.create(
        "t",
        "id NUMBER(10) PRIMARY KEY, name VARCHAR2(20), weight NUMBER",
    );
    db.source.insert("t", ["5, 'anvil', 1"]);
    let job = db.started(T);
    db.source
        .execute("ALTER TABLE t DROP SUPPLEMENTAL LOG DATA (ALL) COLUMNS; UPDATE t SET weight = 2");
    db.source
        .execute("ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS");
    job.run().fails("SupplementalLoggingOff").says("--snapshot");
    assert_eq!(db.rows("SELECT * FROM t"), ["5|anvil|1"]);
}

#[test]
fn a_stream_starts_where_it_is_told() {
    let db = Pair::into("postgres");
    db.create("t", USERS);
    db.source.insert("t", ["1, 'before'"]);
    let mut open = db.source.begin();
    open.execute("INSERT INTO t VALUES (2, 'open')");
    std::thread::sleep(Duration::from_millis(1100));
    let scn = db.source.value("SELECT CURRENT_SCN FROM V$DATABASE");
    let time = jiff::Timestamp::now();
    open.commit();
    db.source.insert("t", ["3, 'after'"]);
    let starts = [
        ("now", "{from: Now}".into()),
        ("scn", format!("{{from: Scn, scn: '{scn}'}}")),
        ("time", format!("{{from: Time, time: '{time}'}}")),
    ];
    for ((name, start), expected) in starts.into_iter().zip([&[][..], &["2", "3"], &["2", "3"]]) {
        let mut job = db.job(&format!(
            "start: {start}\ntables: [{{source: t, target: by_{name}}}]"
        ));
        job.name = name.into();
        job.run().succeeds();
        assert_eq!(
            db.sql()
                .rows(&format!("SELECT id FROM by_{name} ORDER BY id")),
            expected,
            "{start}"
        );
    }
    db.job(&format!("start: {{from: Scn, scn: '1'}}\n{T}"))
        .run()
        .fails("RedoMissing");
}

#[test]
fn a_snapshot_outlasts_a_kill_the_undo_and_the_logs() {
    let db = Pair::simulated(&[]);
    db.create("t", USERS);
    db.source.execute(&format!(
        "INSERT INTO t SELECT n, 'old' FROM {}; ANALYZE TABLE t COMPUTE STATISTICS",
        db.source.series(20_000)
    ));
    let (proxy, source) = db.source.proxied();
    let job = Job::stream(
        source,
        db.endpoint(),
        "parallelism: 1\ntables: [{source: t}, {source: t, target: h, writeMode: History}]",
    );
    proxy.stall_at("\"ID\" >= ", 2);
    let mut running = job.spawn(&["run"]);
    proxy.wait_until_sprung();
    db.source.execute("UPDATE t SET name = 'new' WHERE MOD(id, 100) = 0; UPDATE t SET id = id + 30000 WHERE id < 5; DELETE FROM t WHERE id = 19999");
    db.switch_logs(4);
    db.fault("EXPIRE_UNDO");
    proxy.stall_at("\"ID\" >= ", 4);
    proxy.resume();
    proxy.wait_until_sprung();
    assert!(running.status().is_none());
    running.kill();
    proxy.cut();
    proxy.resume();
    db.fault("PURGE_LOGS");
    let read = job.run().succeeds().json["rows"]["read"].as_u64().unwrap();
    assert!(
        read < 30_000,
        "the ranges that were done were read again: {read}"
    );
    db.assert_equal(ALL);
    assert_eq!(
        db.rows("SELECT id FROM h WHERE change_op = 'snapshot' GROUP BY id HAVING count(*) > 1"),
        [""; 0]
    );
}

#[test]
fn an_added_table_gets_a_snapshot_of_its_own() {
    let db = Pair::into("postgres");
    for table in ["t", "u"] {
        db.create(table, USERS);
    }
    db.source
        .execute("INSERT INTO t VALUES (1, 'a'); INSERT INTO u VALUES (1, 'a')");
    let mut open = db.source.begin();
    open.execute("INSERT INTO u VALUES (2, 'open')");
    db.switch_logs(1);
    let mut job = db.started(T);
    job.spec = "tables: [{source: t}, {source: u}]".into();
    assert_eq!(job.run().succeeds().json["rows"]["read"], 1);
    open.commit();
    job.run().succeeds();
    db.assert_equal("SELECT * FROM u");
}

#[test]
fn a_first_snapshot_deletes_nothing_and_a_later_one_does() {
    let db = Pair::into("postgres");
    db.create("t", USERS);
    db.source.insert("t", ["1, 'a'", "2, 'b'"]);
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (9, 'theirs')",
    );
    let mut job = db.job(T);
    job.run().succeeds().says("1 rows that the source lacks");
    assert_eq!(db.rows(ALL).len(), 3);
    job.spec = "tables: [{source: t, filter: id > 1}]".into();
    job.run().succeeds();
    assert_eq!(db.rows(ALL), ["2|b"]);
    db.execute("DROP TABLE t");
    job.run().succeeds();
    assert_eq!(db.rows(ALL), ["2|b"]);
}

#[test]
fn a_lost_state_is_made_up_for_or_stalls() {
    let db = Pair::into("postgres");
    db.create("t", USERS);
    db.source.insert("t", ["1, 'a'", "2, 'b'"]);
    let mut history = db.job("tables: [{source: t, target: h, writeMode: History}]");
    history.name = "history".into();
    let copy = db.started(T);
    history.run().succeeds();
    for job in [&copy, &history] {
        std::fs::remove_dir_all(job.state_dir()).unwrap();
    }
    db.source.execute("DELETE FROM t WHERE id = 1");
    copy.run().succeeds();
    db.assert_equal(ALL);
    history.run().fails("StateMissing");
    history.run().fails("StateMissing");
}

#[test]
fn a_position_is_never_used_on_another_database() {
    let db = Pair::simulated(&[]);
    db.create("t", USERS);
    let mut job = db.started(T);
    let other = Db::simulator(Options::args(["--cdb"]));
    other.execute(&format!(
        "CREATE TABLE t ({USERS}); ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
    ));
    job.source = other.endpoint();
    job.run().fails("SourceChanged");
}

#[test]
fn a_target_that_was_restored_gets_its_changes_again() {
    let db = Pair::into("sqlite");
    db.create("t", USERS);
    let job = db.started(T);
    let backup = db.sql().path().with_extension("backup");
    db.execute(&format!("VACUUM INTO '{}'", backup.display()));
    db.source.insert("t", ["1, 'a'"]);
    job.run().succeeds();
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)");
    std::fs::rename(backup, db.sql().path()).unwrap();
    job.run().succeeds();
    db.assert_equal(ALL);
}

#[test]
fn a_checkpoint_that_is_set_takes_the_whole_of_a_transaction_that_spans_it() {
    let db = Pair::into("postgres");
    db.create("t", USERS);
    let job = db.started(&format!("start: {{from: Now}}\n{T}"));
    let mut open = db.source.begin();
    open.execute("INSERT INTO t VALUES (1, 'before')");
    let scn = db.source.value("SELECT CURRENT_SCN FROM V$DATABASE");
    open.execute("INSERT INTO t VALUES (2, 'after')");
    open.commit();
    // This is what `checkpoint set --scn` leaves.
    let mut state = job.state();
    state["checkpoint"]["stream"] = serde_json::json!({"startAt": scn});
    state["checkpoint"]["lineage"] = "renewed".into();
    let mut files = std::fs::read_dir(job.state_dir())
        .unwrap()
        .map(|file| file.unwrap().path());
    let file = files
        .find(|file| {
            file.extension()
                .is_some_and(|extension| extension == "json")
        })
        .unwrap();
    std::fs::write(file, state.to_string()).unwrap();
    job.run().succeeds();
    db.assert_equal(ALL);
}

#[test]
fn a_first_snapshot_stays_the_first_after_a_kill_at_the_takeover() {
    let db = Pair::into("postgres");
    db.create("t", USERS);
    db.source.insert("t", ["1, 'a'"]);
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (9, 'theirs')",
    );
    let (proxy, endpoint) = db.source.proxied();
    let job = redoflow_e2e::Job::stream(endpoint, db.endpoint(), T);
    // The logs are listed while planning, and again between the takeover and the saving of the
    // position.
    for listing in 1.. {
        proxy.stall_at("V$THREAD", listing);
        let running = job.spawn(&["run"]);
        proxy.wait_until_sprung();
        running.kill();
        proxy.resume();
        if !db.rows("SELECT writer FROM redoflow_state").is_empty() {
            break;
        }
    }
    assert!(
        job.state()["checkpoint"]["stream"]["position"].is_null(),
        "it was killed too late"
    );
    job.run().succeeds();
    assert_eq!(db.rows(ALL), ["1|a", "9|theirs"]);
}

#[test]
fn a_stream_that_begins_anew_does_not_take_the_target_back_from_its_successor() {
    let db = Pair::into("postgres");
    db.create("t", USERS);
    let (proxy, endpoint) = db.sql().proxied();
    let job = redoflow_e2e::Job::stream(&db.source, endpoint, T);
    job.run().succeeds();
    let mut stale = db.following(&job);
    db.source.insert("t", ["1, 'a'"]);
    db.await_equal(ALL);
    proxy.refuse();
    proxy.cut();
    stale.wait_for("trying again");
    stale.signal("STOP");
    proxy.resume();
    job.twin().run().succeeds();
    stale.signal("CONT");
    stale.finish().fails("Superseded");
}

#[test]
fn an_entry_that_follows_a_renamed_table_leaves_no_ghost() {
    let db = Pair::into("sqlite");
    db.create("t", USERS);
    db.source.insert("t", ["1, 'a'", "2, 'b'"]);
    let mut job = db.started(T);
    db.source
        .execute("DELETE FROM t WHERE id = 1; ALTER TABLE t RENAME TO u");
    job.spec = "tables: [{source: u, target: t}]".into();
    job.run().succeeds();
    assert_eq!(db.rows(ALL), ["2|b"]);
}

#[test]
fn an_entry_that_follows_a_renamed_table_gets_its_unread_changes() {
    let db = Pair::into("sqlite");
    db.create("t", USERS);
    let mut job = db.started("tables: [{source: t, target: h, writeMode: History}]");
    db.source
        .execute("INSERT INTO t VALUES (1, 'a'); ALTER TABLE t RENAME TO u");
    db.source.execute("UPDATE u SET name = 'b'");
    db.source.execute("DELETE FROM u");
    job.spec = "tables: [{source: u, target: h, writeMode: History}]".into();
    job.run().succeeds();
    let changes = "SELECT change_op, COALESCE(name, before_name) FROM h WHERE change_xid IS NOT NULL ORDER BY change_scn";
    assert_eq!(db.sql().rows(changes), ["insert|a", "update|b", "delete|b"]);
}

#[test]
fn a_table_that_is_renamed_during_the_upgrade_from_0_1_0_gets_its_unread_changes() {
    let db = Pair::into("sqlite");
    db.create("t", USERS);
    db.source.insert("t", ["1, 'a'", "2, 'b'"]);
    let mut job = db.started(T);
    let mut state = job.state();
    for table in state["checkpoint"]["stream"]["tables"]
        .as_object_mut()
        .unwrap()
        .values_mut()
    {
        for newer_field in ["sourceId", "pairing"] {
            table.as_object_mut().unwrap().remove(newer_field).unwrap();
        }
    }
    std::fs::write(
        job.state_dir().join("default.test.cdcstream.json"),
        state.to_string(),
    )
    .unwrap();
    db.source
        .execute("DELETE FROM t WHERE id = 1; ALTER TABLE t RENAME TO u");
    job.spec = "tables: [{source: u, target: t}]".into();
    job.run().succeeds();
    assert_eq!(db.rows(ALL), ["2|b"]);
}
