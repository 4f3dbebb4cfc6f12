//! Lost replies, crashes between commits, stale writers and rival commits.

use redoflow_e2e::{Db, Endpoint, Job, Kind, Lake, Logged};

use crate::{T, assert_mirrors, fill, source};

/// Only the commit of a transaction that has rows has these words.
const TO_LEDGER: &str = r#"\"commits\":[{"#;
const HISTORIES: &str = "tables: [{source: t, target: a, writeMode: History}, {source: t, target: b, writeMode: History}]";

fn commit_to(table: &str) -> String {
    format!(r#""name":"{table}"}},"requirements""#)
}

#[track_caller]
fn assert_each_insert_once(lake: &Lake, source: &Db) {
    for table in ["a", "b"] {
        assert_eq!(
            lake.rows(&format!("SELECT id FROM @{table} ORDER BY id")),
            source.rows("SELECT id FROM t ORDER BY id")
        );
    }
}

#[test]
fn each_change_is_there_once_after_lost_replies_and_crashes() {
    let source = fill(Logged::Postgres.db(), 1);
    let lake = Lake::catalog();
    let (proxy, target) = lake.proxied();
    let job = Job::stream(&source, target, HISTORIES);
    job.run().succeeds();
    let mut ids = 2..;
    let mut insert = || source.insert("t (id)", ids.next());

    for request in [TO_LEDGER.into(), commit_to("a")] {
        insert();
        proxy.drop_reply_to(request, 1);
        job.run().succeeds();
        assert!(proxy.sprung());
    }
    // The request that was under way arrives once the next run has finished.
    for request in [TO_LEDGER.into(), commit_to("b")] {
        insert();
        proxy.stall_at(request, 1);
        let running = job.spawn(&["run"]);
        proxy.wait_until_sprung();
        running.kill();
        let mut successor = job.twin();
        successor.target = Endpoint::from(&lake);
        successor.run().succeeds();
        proxy.resume();
        assert_each_insert_once(&lake, &source);
    }
    insert();
    job.run().succeeds();
    assert_each_insert_once(&lake, &source);
}

#[test]
fn a_writer_that_has_been_overtaken_adds_nothing() {
    let source = Db::new(Kind::Sqlite);
    source.execute("CREATE TABLE t (id {int}); INSERT INTO t VALUES (1), (2)");
    let lake = Lake::catalog();
    let (proxy, target) = lake.proxied();
    let spec = "tables: [{source: t, writeMode: Insert, watermark: {columns: [id]}}]";
    let job = Job::sync(&source, target, spec);
    job.run().succeeds();
    source.insert("t", ["3"]);
    proxy.stall_at(TO_LEDGER, 1);
    let stale = job.spawn(&["run"]);
    proxy.wait_until_sprung();
    let mut successor = job.twin();
    successor.target = Endpoint::from(&lake);
    successor.run().succeeds();
    proxy.resume();
    stale.finish().reports("Superseded");
    assert_eq!(lake.rows("SELECT id FROM @t ORDER BY id"), ["1", "2", "3"]);
}

#[test]
fn a_key_that_a_rival_commits_first_is_replaced_and_not_repeated() {
    let (ours, theirs) = (source(Kind::Sqlite, 3), source(Kind::Sqlite, 2));
    theirs.execute("UPDATE t SET name = 'theirs'");
    let lake = Lake::catalog();
    let (proxy, target) = lake.proxied();
    proxy.stall_at(commit_to("t"), 1);
    let job = Job::sync(&ours, target, T);
    let slow = job.spawn(&["run"]);
    proxy.wait_until_sprung();
    let mut rival = Job::sync(&theirs, &lake, T);
    rival.name = "rival".into();
    rival.run().succeeds();
    proxy.resume();
    slow.finish().succeeds();
    assert_mirrors(&lake, &ours);
}
