//! Partitions and children, whose rows the log has under ids of their own.

use super::shared;
use crate::{ALL, Pair, T};

const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
    CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE t2 (name text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 'a'), (2, 'b'), (11, 'c')";

fn follows_maintenance(pair: &Pair, job: &redoflow_e2e::Job) {
    for statements in [
        "CREATE TABLE t4 (LIKE t); INSERT INTO t4 VALUES (31, 'attached'); ALTER TABLE t ATTACH PARTITION t4 FOR VALUES FROM (30) TO (40)",
        "TRUNCATE t1",
        "ALTER TABLE t DETACH PARTITION t4; INSERT INTO t4 VALUES (32, 'apart'); ALTER TABLE t ATTACH PARTITION t4 FOR VALUES FROM (30) TO (40)",
        "ALTER TABLE t DETACH PARTITION t2; INSERT INTO t2 (id) VALUES (19)",
    ] {
        pair.source.execute(statements);
        job.run().succeeds();
        pair.assert_equal(ALL);
    }
}

#[test]
fn a_partitioned_table_is_followed_through_its_maintenance() {
    let pair = shared();
    pair.source.execute(PARTITIONED);
    let job = pair.started(T);
    pair.source.execute(
        "CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 'new');
         UPDATE t SET id = 12 WHERE id = 2; UPDATE t SET name = 'x' WHERE id = 11; VACUUM FULL t1",
    );
    job.run().succeeds().never_says("copied again");
    pair.assert_equal(ALL);
    follows_maintenance(&pair, &job);
}

#[test]
fn the_first_rows_of_a_partition_that_is_made_while_the_stream_runs_arrive() {
    let pair = shared();
    pair.source.execute(PARTITIONED);
    let job = pair.started(T);
    let _running = pair.following(&job);
    for first in [20, 30] {
        pair.source.execute(&format!(
            "CREATE TABLE t{first} PARTITION OF t FOR VALUES FROM ({first}) TO ({first} + 10); INSERT INTO t VALUES ({first}, 'new')"
        ));
        pair.source
            .execute("UPDATE t SET name = name || '!' WHERE id = 1");
        pair.await_equal(ALL);
    }
}

#[test]
fn the_changes_of_a_detached_table_are_not_its_former_parents() {
    let pair = shared();
    pair.source.execute(PARTITIONED);
    let job = pair.started("tables: [{source: t, operations: [Insert, Update, Delete]}]");
    pair.source.execute(
        "ALTER TABLE t DETACH PARTITION t2; DELETE FROM t2; INSERT INTO t2 (id, name) VALUES (1, 'apart'), (15, 'apart')",
    );
    job.run().succeeds();
    assert_eq!(pair.rows(ALL), ["11|c", "1|a", "2|b"]);
}

#[test]
fn a_history_marks_the_changes_of_a_partition_that_has_come_and_gone() {
    const GAPS: &str = "SELECT count(*) FROM t WHERE change_op = 'gap'";
    for (publication, departure) in [
        (None, "DROP TABLE t3"),
        (Some("theirs"), "ALTER TABLE t DETACH PARTITION t3"),
    ] {
        let pair = shared();
        pair.source.execute(&format!(
            "{PARTITIONED}; ALTER TABLE t1 REPLICA IDENTITY FULL; ALTER TABLE t2 REPLICA IDENTITY FULL;
             CREATE TABLE twin (LIKE t); CREATE PUBLICATION theirs FOR TABLE t, twin"
        ));
        let mut job = pair.job("tables: [{source: t, writeMode: History}]");
        job.source = job
            .source
            .with("postgres", serde_json::json!({"publication": publication}));
        job.run().succeeds();
        pair.source.execute("INSERT INTO twin VALUES (1, 'alike')");
        job.run().succeeds();
        assert_eq!(pair.rows(GAPS), ["0"]);
        pair.source.execute(&format!(
            "CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 'brief'); {departure}"
        ));
        for _ in 0..2 {
            job.run().succeeds();
            assert_eq!(pair.rows(GAPS), ["1"]);
        }
    }
}

#[test]
fn a_publication_that_goes_by_the_root_loses_nothing() {
    let pair = shared();
    pair.source.execute(&format!(
        "{PARTITIONED}; ALTER TABLE t REPLICA IDENTITY FULL;
         CREATE PUBLICATION theirs FOR TABLE t WITH (publish_via_partition_root = true)"
    ));
    let mut job = pair.job("tables: [{source: t1}]");
    job.source = job
        .source
        .with("postgres", serde_json::json!({"publication": "theirs"}));
    job.check().fails("SupplementalLoggingOff");
    job.spec = T.into();
    job.run().succeeds();
    pair.source
        .execute("UPDATE t SET id = 3 WHERE id = 2; UPDATE t SET name = 'x' WHERE id = 11");
    job.run().succeeds();
    pair.assert_equal(ALL);
    follows_maintenance(&pair, &job);
}

#[test]
fn children_that_inherit_arrive_in_their_parent() {
    let pair = shared();
    pair.source.execute(
        "CREATE TABLE t (id int PRIMARY KEY, name text); CREATE TABLE child (extra int) INHERITS (t);
         INSERT INTO t VALUES (1, 'a'); INSERT INTO child VALUES (2, 'b', 0)",
    );
    let job = pair.job(T);
    job.check()
        .fails("SupplementalLoggingOff")
        .says("\"child\" REPLICA IDENTITY FULL");
    pair.source
        .execute("ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE child REPLICA IDENTITY FULL");
    job.run().succeeds();
    pair.source
        .execute("UPDATE t SET name = 'x'; INSERT INTO child VALUES (3, 'c', 0); TRUNCATE ONLY t");
    job.run().succeeds();
    pair.assert_equal(ALL);
}
