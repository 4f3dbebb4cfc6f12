//! Nothing is skipped in silence, whatever becomes of the slot or the publication.

use redoflow_e2e::eventually;
use serde_json::json;

use super::{TABLE, private, set, shared, slot_of};
use crate::{ALL, T};

#[test]
fn a_slot_that_is_ahead_gone_or_made_again_stops_the_stream() {
    let pair = shared();
    pair.source.execute(TABLE);
    let job = pair.started(T);
    let slot = slot_of(&pair.source);
    let drop = format!("SELECT pg_drop_replication_slot('{slot}')");
    let mishaps = [
        format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"),
        format!("{drop}; SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"),
        drop,
    ];
    for (id, mishap) in mishaps.iter().enumerate() {
        pair.source
            .execute(&format!("INSERT INTO t VALUES ({id}, 'unread'); {mishap}"));
        job.run().fails("RedoMissing").says("--snapshot");
        job.spawn(&["run", "--until-caught-up", "--snapshot"])
            .finish()
            .succeeds();
        pair.assert_equal(ALL);
    }
}

#[test]
fn a_slot_that_the_server_gave_up_is_made_again_if_a_snapshot_is_allowed() {
    let pair = private(&[
        "--max_slot_wal_keep_size=1MB",
        "--max_wal_size=32MB",
        "--min_wal_size=32MB",
    ]);
    pair.source.execute(TABLE);
    let mut job = pair.started(T);
    for id in 0..3 {
        pair.source.admin(&format!(
            "INSERT INTO t VALUES ({id}, 'unread'); SELECT pg_switch_wal(); CHECKPOINT"
        ));
    }
    assert_eq!(
        pair.source
            .value("SELECT wal_status FROM pg_replication_slots"),
        "lost"
    );
    job.run().fails("RedoMissing");
    job.spec = format!("onRedoMissing: Snapshot\n{T}");
    job.run().succeeds();
    pair.assert_equal(ALL);

    set(&pair.source, "synchronous_standby_names", "*");
    job.check()
        .fails("Unsupported")
        .says("list the standbys there by name");
}

#[test]
fn what_the_publication_missed_is_copied() {
    let pair = shared();
    pair.source.execute(TABLE);
    let job = pair.started(T);
    let alter = format!("ALTER PUBLICATION {}", slot_of(&pair.source));
    for (id, (before, after)) in [
        ("DROP TABLE t", "ADD TABLE t"),
        ("DROP TABLE t", "OWNER TO CURRENT_USER"),
        (
            "SET (publish = 'update')",
            "SET (publish = 'insert, update, delete, truncate')",
        ),
    ]
    .iter()
    .enumerate()
    {
        pair.source.execute(&format!(
            "{alter} {before}; INSERT INTO t VALUES ({id}, 'missed'); {alter} {after}"
        ));
        job.run().succeeds().says("copied again");
        pair.assert_equal(ALL);
    }
    let _running = pair.following(&job);
    pair.source
        .execute(&format!("{alter} DROP TABLE t; DELETE FROM t WHERE id = 1"));
    pair.await_equal(ALL);
}

#[test]
fn a_dba_s_slot_and_publication_are_checked_and_left_as_they_are() {
    let pair = shared();
    let slot = &pair.source.name;
    pair.source
        .execute(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a')"));
    let mut job = pair.job(T);
    job.source = job.source.with(
        "postgres",
        json!({"slot": slot, "publication": "It's theirs"}),
    );
    job.check()
        .fails("InvalidSpec")
        .says("there is no slot")
        .says("there is no publication");
    pair.source.execute(&format!(
        "CREATE PUBLICATION \"It's theirs\" FOR TABLE t WHERE (id > 5) WITH (publish = 'insert');
         SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
    ));
    job.run()
        .fails("SupplementalLoggingOff")
        .says("row filter")
        .says("some kinds of change");
    pair.source.execute(
        "ALTER PUBLICATION \"It's theirs\" SET TABLE t;
         ALTER PUBLICATION \"It's theirs\" SET (publish = 'insert, update, delete, truncate')",
    );
    job.run().succeeds();
    pair.source.execute("INSERT INTO t VALUES (2, 'b')");
    job.run().succeeds();
    pair.assert_equal(ALL);
    assert_eq!(slot_of(&pair.source), *slot);
    assert_eq!(pair.source.count("pg_publication"), 1);
}

#[test]
fn an_idle_stream_gives_up_the_log_that_no_table_needs() {
    let pair = shared();
    pair.source
        .execute(&format!("{TABLE}; CREATE TABLE other (n int)"));
    let job = pair.started(T);
    let _running = pair.following(&job);
    pair.source.execute("INSERT INTO other VALUES (1)");
    let end = pair.source.value("SELECT pg_current_wal_lsn()");
    let moved = format!(
        "pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn >= '{end}'"
    );
    eventually("the slot has moved", || pair.source.count(&moved) == 1);
}

#[test]
fn the_slot_keeps_the_log_for_a_table_that_is_set_aside() {
    let pair = shared();
    pair.source
        .execute(&format!("{TABLE}; CREATE TABLE u (id int PRIMARY KEY)"));
    pair.execute(
        "CREATE TABLE t (id int PRIMARY KEY, name text CONSTRAINT strict CHECK (name <> 'bad'))",
    );
    let job = pair.started("onTableError: SetAside\ntables: [{source: t}, {source: u}]");
    pair.source.execute(
        "INSERT INTO t VALUES (1, 'bad'); INSERT INTO u VALUES (1); INSERT INTO t VALUES (2, 'b')",
    );
    job.run().exits(1);
    pair.assert_equal("SELECT id FROM u");
    pair.execute("ALTER TABLE t DROP CONSTRAINT strict");
    job.run().succeeds().never_says("copied again");
    pair.assert_equal(ALL);
}
