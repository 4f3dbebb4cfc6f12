//! The log holds more, and less, than was committed.

use redoflow_e2e::Logged;

use super::{COPIED_AGAIN, USERS, alone, copy_anew, either, gtids};
use crate::{ALL, T};

on_both!(
    only_what_was_committed_arrives,
    a_change_without_its_rows_stalls_until_a_snapshot
);

fn only_what_was_committed_arrives(logged: Logged) {
    let (_turn, pair) = alone(logged);
    let source = &pair.source;
    let prepare = |name: &str, id: u32| {
        source.execute(&format!(
            "XA START '{name}', 'b', 7; INSERT INTO t VALUES ({id}, '{name}');
             XA END '{name}', 'b', 7; XA PREPARE '{name}', 'b', 7"
        ))
    };
    let end = |verb: &str, name: &str| {
        // The session that prepared it may not have quite gone.
        let sql = format!("XA {verb} '{name}', 'b', 7");
        redoflow_e2e::eventually("it has ended", || source.try_execute(&sql).is_ok());
    };
    source.execute(&format!(
        "{USERS}; CREATE TABLE plain (n INT) ENGINE = MyISAM"
    ));
    prepare("early", 1);
    let job = pair.started(T);
    end("COMMIT", "early");
    prepare("kept", 2);
    prepare("undone", 3);
    job.run().succeeds();
    pair.assert_equal(ALL);

    end("ROLLBACK", "undone");
    // After a write that it cannot take back, MariaDB logs the rows that it does take back.
    let lasting = either(source, "DO 0", "INSERT INTO plain VALUES (1)");
    source.execute(&format!(
        "XA START 'one'; INSERT INTO t VALUES (4, 'one'); XA END 'one'; XA COMMIT 'one' ONE PHASE;
         BEGIN; INSERT INTO t VALUES (5, 'stays'); SAVEPOINT \"a b\"; INSERT INTO t VALUES (6, 'goes');
         SAVEPOINT inner_one; {lasting}; INSERT INTO t VALUES (7, 'goes');
         ROLLBACK TO inner_one; ROLLBACK TO \"A B\"; INSERT INTO t VALUES (8, 'stays'); COMMIT;
         BEGIN; INSERT INTO t VALUES (-1, 'stays'); SAVEPOINT e; INSERT INTO t VALUES (-2, 'stays');
         {lasting}; SAVEPOINT \"é\"; INSERT INTO t VALUES (-3, 'goes'); ROLLBACK TO E;
         SAVEPOINT \"Ñя\"; INSERT INTO t VALUES (-4, 'goes'); ROLLBACK TO \"nЯ\"; COMMIT;
         BEGIN; INSERT INTO t VALUES (9, 'goes'); CREATE TEMPORARY TABLE scratch (n INT);
         {lasting}; ROLLBACK; FLUSH BINARY LOGS"
    ));
    job.run().succeeds().never_says(COPIED_AGAIN);
    pair.assert_equal(ALL);

    end("COMMIT", "kept");
    let series = source.series(20_000);
    let (unusual, usual) = either(
        source,
        (
            "SET gtid_next = 'AUTOMATIC:tagged', binlog_transaction_compression = ON",
            "SET GLOBAL binlog_checksum = CRC32",
        ),
        (
            "SET gtid_domain_id = 7; SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
            "SET GLOBAL binlog_checksum = CRC32, GLOBAL log_bin_compress = OFF",
        ),
    );
    source.execute(&format!(
        "SET GLOBAL binlog_checksum = NONE; {unusual};
         INSERT INTO t SELECT n + 10, REPEAT('x', 20) FROM {series}; ALTER TABLE t ADD n INT;
         UPDATE t SET name = 'y' WHERE id > 19000; DELETE FROM t WHERE id > 20000; {usual}"
    ));
    job.run().succeeds().never_says(COPIED_AGAIN);
    pair.assert_equal(ALL);
    let name = either(source, "t", "T");
    source.execute(&format!(
        "TRUNCATE {name}; INSERT INTO t VALUES (10, 'last', 1)"
    ));
    job.run().succeeds().never_says(COPIED_AGAIN);
    pair.assert_equal("SELECT id, name, n FROM t");
    let position = &job.state()["checkpoint"]["stream"]["position"]["gtids"];
    assert_eq!(position["reached"], gtids(source));
    assert!(position["restart"].is_null());
}

fn a_change_without_its_rows_stalls_until_a_snapshot(logged: Logged) {
    let (_turn, pair) = alone(logged);
    let source = &pair.source;
    source.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20), doc JSON); CREATE TABLE u (n INT);
         INSERT INTO t VALUES (0, 'a', JSON_OBJECT('a', 1, 'b', REPEAT('x', 99)));
         CREATE TRIGGER spread AFTER INSERT ON u FOR EACH ROW INSERT INTO t (id) VALUES (NEW.n)",
    );
    let job = pair.started(T);
    let mut cases = vec![
        (
            "SET binlog_format = STATEMENT; /* x */ INSERT INTO u VALUES (1)",
            "binlog_format",
        ),
        (
            "SET binlog_row_image = MINIMAL; UPDATE t SET name = 'b'",
            "binlog_row_image",
        ),
        (
            "SET GLOBAL binlog_row_metadata = MINIMAL; UPDATE t SET name = 'c';
             SET GLOBAL binlog_row_metadata = FULL",
            "binlog_row_metadata",
        ),
    ];
    if source.is_mysql() {
        let partial = "SET binlog_row_value_options = PARTIAL_JSON;
                       UPDATE t SET doc = JSON_SET(doc, '$.a', 2) WHERE id = 0";
        cases.push((partial, "binlog_row_value_options"));
    }
    for (change, cause) in cases {
        source.execute(change);
        job.run()
            .fails("RedoUnreadable")
            .says(cause)
            .says("--snapshot");
        copy_anew(&job);
        pair.assert_equal(ALL);
    }

    source.execute(
        "CREATE TABLE big (b LONGBLOB) ENGINE = MyISAM; SET GLOBAL max_binlog_stmt_cache_size = 65536",
    );
    let series = source.series(99);
    let overflow = format!("INSERT INTO big SELECT REPEAT('x', 9000) FROM {series}");
    source.try_execute(&overflow).unwrap_err();
    source.execute("SET GLOBAL max_binlog_stmt_cache_size = DEFAULT; UPDATE t SET name = 'd'");
    job.run().fails("RedoUnreadable").says("incident");
    copy_anew(&job);
    job.verify().succeeds();
}
