//! Where a copy meets the stream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use redoflow_e2e::{Logged, eventually, eventually_eq};

use super::{USERS, alone, either, shared};
use crate::{ALL, T};

on_both!(
    a_copy_under_load_and_kills_has_each_change_once,
    a_commit_that_waits_for_a_replica_is_neither_early_nor_lost
);

fn a_copy_under_load_and_kills_has_each_change_once(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    let series = source.series(5000);
    source.execute(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT n, 0 FROM {series};
         CREATE TABLE keyless (n INT)"
    ));
    let job = pair.job(
        "tables: [{source: t}, {source: t, target: t_log, writeMode: History}, \
         {source: keyless, writeMode: History}]",
    );
    let is_over = AtomicBool::new(false);
    let write = |first: u32| {
        let mut session = source.session();
        for n in (first..)
            .step_by(2)
            .take_while(|_| !is_over.load(Ordering::Relaxed))
            .take(50_000)
        {
            let id = n % 5000;
            session.execute(&format!(
                "BEGIN; UPDATE t SET n = n + 1 WHERE id = {id}; INSERT INTO keyless VALUES ({n});
                 COMMIT; DO SLEEP(0.002)"
            ));
        }
    };
    let running = thread::scope(|scope| {
        scope.spawn(|| write(0));
        scope.spawn(|| write(1));
        pair.following(&job).kill();
        let running = pair.following(&job);
        let has_followed = |table| {
            let sql = format!("SELECT 1 FROM {table} WHERE change_op <> 'snapshot' LIMIT 1");
            !pair.rows(&sql).is_empty()
        };
        eventually("the copies are done", || {
            has_followed("t_log") && has_followed("keyless")
        });
        running.kill();
        let running = pair.following(&job);
        thread::sleep(Duration::from_millis(300));
        is_over.store(true, Ordering::Relaxed);
        running
    });
    pair.await_equal("SELECT id, n FROM t");
    pair.await_equal("SELECT n FROM keyless");
    running.terminate().succeeds();
    // Each row's history counts on from its copy, without a gap or a repeat.
    let broken = "SELECT id FROM t_log GROUP BY id
                  HAVING COUNT(*) <> MAX(n) - MIN(n) + 1 OR COUNT(*) <> COUNT(DISTINCT n)";
    assert_eq!(pair.sql().rows(broken), [""; 0]);
    let last = "SELECT SUM(n) FROM (SELECT MAX(n) AS n FROM t_log GROUP BY id) last";
    assert_eq!(pair.sql().value(last), source.value("SELECT SUM(n) FROM t"));
}

fn a_commit_that_waits_for_a_replica_is_neither_early_nor_lost(logged: Logged) {
    let (_turn, pair) = alone(logged);
    let source = &pair.source;
    let role = either(source, "source", "master");
    let prepare = either(
        source,
        "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'",
        "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC",
    );
    source.execute(&format!(
        "{USERS}; {prepare}; SET GLOBAL rpl_semi_sync_{role}_timeout = 600000"
    ));
    let old = pair.started(T);
    source.execute("INSERT INTO t VALUES (1, 'seen')");
    let switch = |state| {
        source.execute(&format!(
            "SET GLOBAL rpl_semi_sync_{role}_enabled = {state}"
        ))
    };
    let mut new = pair.job("tables: [{source: t, target: copied}]");
    new.name = "new".into();
    switch("ON");
    let runs = thread::scope(|scope| {
        scope.spawn(|| source.execute("INSERT INTO t VALUES (2, 'held')"));
        let waiting = "information_schema.processlist WHERE state LIKE '%semi-sync ACK%'";
        eventually("the commit waits", || source.count(waiting) == 1);
        let runs = [pair.following(&old), pair.following(&new)];
        redoflow_e2e::within(Duration::from_secs(20), || !pair.rows(ALL).is_empty());
        thread::sleep(Duration::from_secs(1));
        let early = pair.rows(ALL);
        switch("OFF");
        assert_eq!(early, source.rows("SELECT id, name FROM t WHERE id = 1"));
        runs
    });
    pair.await_equal(ALL);
    eventually_eq(|| pair.rows("SELECT id FROM copied"), ["1", "2"]);
    drop(runs);
}
