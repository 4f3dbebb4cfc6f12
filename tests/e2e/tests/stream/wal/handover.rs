//! A commit is in the log before a snapshot sees it.

use redoflow_e2e::eventually;

use super::{LARGE, TABLE, private, set, shared};
use crate::{ALL, T};

#[test]
fn a_commit_that_waits_for_a_synchronous_standby_is_neither_lost_nor_applied_early() {
    let pair = private(&["--synchronous_commit=local"]);
    pair.source.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, name text, body text); INSERT INTO t VALUES (1, 'old', {LARGE}), (2, 'old', '');
         CREATE TABLE late (id int PRIMARY KEY, name text); ALTER TABLE late REPLICA IDENTITY FULL; INSERT INTO late VALUES (1, 'old')"
    ));
    let mut job = pair.started(T);
    set(&pair.source, "synchronous_standby_names", "absent");
    let mut held = pair.source.begin();
    held.execute(&format!(
        "SET synchronous_commit = on; UPDATE t SET body = {LARGE} WHERE id = 1; UPDATE t SET name = 'held' WHERE id = 1;
         UPDATE late SET name = 'held'"
    ));
    let committer = std::thread::spawn(|| held.commit());
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("the commit waits", || pair.source.admin(waiting) == ["1"]);
    pair.source
        .execute("UPDATE t SET name = 'overtook' WHERE id = 2");

    job.spec = "tables: [{source: t}, {source: late, writeMode: History}]".into();
    let mut running = job.spawn(&["run", "--until-caught-up", "--snapshot", "t"]);
    eventually("it reads the slot", || {
        pair.source.count("pg_replication_slots WHERE active") == 1
    });
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(running.status().is_none());
    assert_eq!(pair.rows(ALL), ["1|old", "2|old"]);

    set(&pair.source, "synchronous_standby_names", "");
    committer.join().unwrap();
    running.finish().succeeds();
    pair.assert_equal("SELECT id, name, md5(body) FROM t");
    assert_eq!(
        pair.rows("SELECT change_op, name FROM late"),
        ["snapshot|held"]
    );
}

#[test]
fn a_transaction_that_is_open_while_its_table_is_published_arrives_whole() {
    let pair = shared();
    pair.source
        .execute(&format!("{TABLE}; CREATE TABLE first (id int PRIMARY KEY)"));
    let mut job = pair.started("tables: [{source: first}]");
    let mut open = pair.source.begin();
    open.execute("INSERT INTO t VALUES (1, 'before')");
    job.spec = "tables: [{source: first}, {source: t}]".into();
    let _running = pair.following(&job);
    pair.source.execute("INSERT INTO first VALUES (1)");
    pair.await_equal("SELECT id FROM first");
    open.execute("INSERT INTO t VALUES (2, 'after'); PREPARE TRANSACTION 'handover'");
    pair.source.execute("INSERT INTO first VALUES (2)");
    pair.await_equal("SELECT id FROM first");
    pair.source.execute("COMMIT PREPARED 'handover'");
    pair.await_equal(ALL);
}
