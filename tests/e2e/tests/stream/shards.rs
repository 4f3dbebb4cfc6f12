//! Tables that share a target, from sources that cannot show an earlier commit. A key that one
//! table gives up may be in another, and the row that is there today may be from a later commit.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redoflow_e2e::{Job, Logged, eventually_eq};

use crate::Pair;

const KEYS: u32 = 300;

from_each_source!(
    readers_see_whole_transactions_while_rows_change_shards,
    an_archived_row_stays_whatever_its_key,
);

/// Each row starts in `shard_a` with no hits, and `total` counts the hits.
fn started(log: Logged) -> (Pair, Job) {
    let pair = Pair::of(log.db(), "postgres");
    pair.source.execute(&format!(
        "CREATE TABLE shard_a (id int PRIMARY KEY, hits int); CREATE TABLE shard_b (id int PRIMARY KEY, hits int);
         CREATE TABLE total (id int PRIMARY KEY, hits int); INSERT INTO total VALUES (1, 0);
         INSERT INTO shard_a SELECT n, 0 FROM {}",
        pair.source.series(KEYS.into())
    ));
    let job = pair.started("tables: [{source: 'shard_*', target: merged}, {source: total}]");
    (pair, job)
}

fn readers_see_whole_transactions_while_rows_change_shards(log: Logged) {
    const SURPLUS: &str = "SELECT count(*), sum(hits) - (SELECT hits FROM total) FROM merged";
    let (pair, job) = started(log);
    let running = pair.following(&job);
    let is_done = AtomicBool::new(false);
    let move_rows = || {
        let mut session = pair.source.session();
        for id in (1..=KEYS).take_while(|_| !is_done.load(Relaxed)) {
            session.execute(&format!("INSERT INTO shard_b VALUES ({id}, 0)"));
            std::thread::sleep(Duration::from_millis(10));
            session.execute(&format!(
                "DELETE FROM shard_a WHERE id = {id};
                 BEGIN; UPDATE shard_b SET hits = 1 WHERE id = {id}; UPDATE total SET hits = hits + 1; COMMIT"
            ));
        }
    };
    let mut seen = BTreeSet::new();
    std::thread::scope(|scope| {
        let writer = scope.spawn(move_rows);
        let began = Instant::now();
        while !writer.is_finished() {
            seen.extend(pair.rows(SURPLUS));
            is_done.store(began.elapsed() > Duration::from_secs(2), Relaxed);
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    assert_eq!(Vec::from_iter(seen), [format!("{KEYS}|0")]);
    let moved = "SELECT id FROM merged WHERE hits = 1";
    let wanted = pair.source.count("shard_b") as usize;
    eventually_eq(|| pair.rows(moved).len(), wanted);
    running.terminate().succeeds();
}

fn an_archived_row_stays_whatever_its_key(log: Logged) {
    let pair = Pair::of(log.db(), "postgres");
    let keys = [
        ("float", "k double precision", "k double precision", "1.5"),
        ("padded", "k char(10)", "k char(6)", "'abc'"),
        ("partly", "id int, k float8", "id int, k float8", "1, 1.5"),
    ];
    let mut entries = Vec::new();
    for (name, live, archive, values) in keys {
        let key = if name == "partly" { "id, k" } else { "k" };
        pair.source.execute(&format!(
            "CREATE TABLE {name}_live ({live}, PRIMARY KEY ({key})); INSERT INTO {name}_live VALUES ({values});
             CREATE TABLE {name}_old ({archive}, PRIMARY KEY ({key}))"
        ));
        entries.push(format!("{{source: '{name}_*', target: {name}_all}}"));
    }
    let job = pair.started(&format!("tables: [{}]", entries.join(", ")));
    for (name, .., values) in keys {
        pair.source
            .execute(&format!("INSERT INTO {name}_old VALUES ({values})"));
    }
    job.run().succeeds();
    for (table, rows) in [("live", 1), ("old", 0)] {
        for (name, ..) in keys {
            pair.source.execute(&format!("DELETE FROM {name}_{table}"));
        }
        job.run().succeeds();
        for (name, ..) in keys {
            assert_eq!(pair.sql().count(&format!("{name}_all")), rows, "{name}");
        }
    }
}

#[test]
fn a_backlog_takes_the_targets_own_columns_through_an_archive_to_a_new_key() {
    let (pair, job) = started(Logged::Postgres);
    pair.execute("ALTER TABLE merged ADD note text; UPDATE merged SET note = 'mine' WHERE id = 1");
    for change in [
        "INSERT INTO shard_b VALUES (1, 0)",
        "DELETE FROM shard_a WHERE id = 1",
        "UPDATE shard_b SET id = -1",
    ] {
        pair.source.execute(change);
    }
    job.run().succeeds();
    assert_eq!(
        pair.rows("SELECT id, note FROM merged WHERE id < 2"),
        ["-1|mine"]
    );
}
