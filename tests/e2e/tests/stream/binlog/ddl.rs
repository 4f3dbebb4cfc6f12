//! Rows that change with no row in the log.

use redoflow_e2e::Logged;

use super::{COPIED_AGAIN, USERS, either, shared};
use crate::{ALL, T};

on_both!(
    harmless_ddl_causes_no_copy,
    rows_that_ddl_changes_arrive,
    a_converted_column_is_filled,
    a_generated_column_may_depend_on_the_time_zone,
    rows_that_foreign_keys_change_arrive,
    a_table_that_is_gone_gets_its_last_changes_or_a_warning,
    a_renamed_table_leaves_no_ghost
);

fn harmless_ddl_causes_no_copy(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    source.execute(&format!("{USERS}; INSERT INTO t VALUES (1, 'a')"));
    let job = pair.started(T);
    source.execute(
        "INSERT INTO t VALUES (2, 'b');
         ALTER TABLE t ADD note TEXT FIRST, ADD KEY (name), COMMENT 'NOT NULL DEFAULT 7';
         INSERT INTO t VALUES ('x', 3, 'c'); CREATE TABLE IF NOT EXISTS t (id INT);
         OPTIMIZE TABLE t; CREATE TABLE u AS SELECT * FROM t; DROP TABLE u",
    );
    let running = pair.following(&job);
    pair.await_equal("SELECT id, name, note FROM t");
    source.execute(
        "ALTER TABLE t MODIFY name VARCHAR(40) COMMENT 'longer';
         INSERT INTO t VALUES ('y', 4, REPEAT('d', 40))",
    );
    pair.await_equal("SELECT id, name, note FROM t");
    source.execute("/* all */ TRUNCATE \"t\"; INSERT INTO t VALUES ('z', 5, 'e')");
    pair.await_equal("SELECT id, name, note FROM t");
    running.terminate().succeeds().never_says(COPIED_AGAIN);
}

fn rows_that_ddl_changes_arrive(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    source.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, name ENUM('a', 'b'), Old INT, price DECIMAL(5, 2))
         PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (2), PARTITION high VALUES LESS THAN (99));
         INSERT INTO t VALUES (1, 'a', 1, 1.25), (2, 'b', 2, 2.25), (3, 'a', 3, 3.25)",
    );
    let job = pair.started(T);
    let behind = either(source, "", "SET STATEMENT lock_wait_timeout = 9 FOR");
    for (ddl, columns) in [
        (
            "INSERT INTO t VALUES (4, 'a', 4, 4); ALTER TABLE t MODIFY name ENUM('b', 'a'), \
             MODIFY price DECIMAL(5, 1)",
            "ROUND(price, 2)",
        ),
        (&format!("{behind} ALTER TABLE t ADD n INT DEFAULT 7"), "n"),
        ("ALTER TABLE t DROP OLD; ALTER TABLE t ADD Old INT", "old"),
        ("ALTER TABLE t TRUNCATE PARTITION low", "n"),
        (
            "CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho SELECT id, 'b', price, 8, 9 FROM t;
             rename /* gh-ost */ table t to _t_del, _t_gho to t; UPDATE t SET n = 0 WHERE id = 2",
            "n, old",
        ),
    ] {
        source.execute(ddl);
        job.run().succeeds();
        pair.assert_equal(&format!("SELECT id, name, {columns} FROM t"));
    }
}

fn a_converted_column_is_filled(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    source.execute(
        "CREATE TABLE t (id DECIMAL(5, 2) PRIMARY KEY, name VARCHAR(9), n INT,
             size INT AS (LENGTH(name)) VIRTUAL);
         INSERT INTO t (id, name, n) VALUES (1.25, 'abcdef', 1);
         CREATE TABLE h (id INT PRIMARY KEY, a INT, b INT)",
    );
    let job = pair.started(
        "tables: [{source: t}, {source: t, target: kept, updateColumns: [n]}, \
         {source: h, writeMode: History}]",
    );
    let all = "SELECT id, name, n, size FROM t";
    source.execute("SET sql_mode = ''; ALTER TABLE t MODIFY NAME VARCHAR(3)");
    source.execute(
        "SET sql_mode = DEFAULT; ALTER TABLE h CHANGE a x INT, MODIFY b BIGINT;
         INSERT INTO h VALUES (1, 2, 3); DELETE FROM h",
    );
    job.run().succeeds().never_says(".t: DDL changed its rows");
    assert_eq!(pair.rows(all), ["1.25|abc|1|3"]);
    assert_eq!(pair.rows("SELECT name, size FROM kept"), ["abcdef|6"]);
    let inserted = pair.rows("SELECT id, x, b FROM h WHERE change_op = 'insert'");
    assert_eq!(inserted, ["1|2|3"]);
    source.execute("ALTER TABLE t MODIFY id DECIMAL(5, 1)");
    job.run().succeeds();
    assert_eq!(pair.rows(all), ["1.3|abc|1|3"]);
    source.execute("ALTER TABLE t MODIFY name VARBINARY(3)");
    job.run().fails("SchemaChanged").says("is now bytes");
}

fn a_generated_column_may_depend_on_the_time_zone(logged: Logged) {
    let pair = shared(logged);
    pair.source.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP NULL, born DATE AS (DATE(ts)) VIRTUAL,
             alive INT AS (IF(ts IS NULL, 1, NULL)) VIRTUAL, kept DATE AS (DATE(ts)) STORED);
         INSERT INTO t (id, ts) VALUES (1, '2020-01-01 12:00:00')",
    );
    pair.job(T).run().fails("Unsupported").says("born of");
    let job = pair.started("tables: [{source: t, excludeColumns: [born]}]");
    pair.source
        .execute("SET time_zone = '-12:59'; ALTER TABLE t FORCE, ALGORITHM = COPY");
    job.run().succeeds();
    assert_eq!(pair.rows("SELECT kept FROM t"), ["2019-12-31"]);
}

fn rows_that_foreign_keys_change_arrive(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    source.execute(
        "CREATE TABLE top (id INT PRIMARY KEY, note INT);
         CREATE TABLE middle (id VARCHAR(20) PRIMARY KEY, top INT,
             FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE);
         CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20), CONSTRAINT up
             FOREIGN KEY (name) REFERENCES middle (id) ON DELETE SET NULL ON UPDATE CASCADE);
         INSERT INTO top VALUES (1, 0), (2, 0); INSERT INTO middle VALUES ('a', 1), ('b', 2);
         INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    let job = pair.started(T);
    source.execute("UPDATE top SET note = 1; UPDATE middle SET top = 3 - top");
    job.run().succeeds().never_says(COPIED_AGAIN);
    for change in [
        "UPDATE middle SET id = 'c' WHERE id = 'a'",
        "DELETE FROM top WHERE id = 1",
        "DELETE FROM middle; ALTER TABLE t DROP FOREIGN KEY up",
    ] {
        source.execute(change);
        job.run().succeeds();
        pair.assert_equal(ALL);
    }
}

fn a_table_that_is_gone_gets_its_last_changes_or_a_warning(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    source.execute(&format!(
        "{USERS}; INSERT INTO t VALUES (1, 'a');
         CREATE TABLE t_dropped (id BIGINT UNSIGNED PRIMARY KEY, e ENUM('a', 'b'), c CHAR(3),
             d DECIMAL(5, 2), at DATETIME(3), b VARBINARY(4), y YEAR, f DOUBLE);
         INSERT INTO t_dropped (id) VALUES (1), (2);
         CREATE TABLE t_child (id INT PRIMARY KEY, up INT,
             FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO t_child VALUES (1, 1);
         CREATE TABLE t_renamed LIKE t; CREATE TABLE t_swapped LIKE t;
         CREATE TABLE f_changed LIKE t; CREATE TABLE f_idle LIKE t"
    ));
    let job = pair.started("tables: [{source: 't*'}, {source: 'f*', filter: id > 0}]");
    source.execute(
        "DELETE FROM t_dropped WHERE id = 1; UPDATE t_dropped SET e = 'a';
         INSERT INTO t_dropped VALUES (18446744073709551615, 'b', 'abc', 1.25,
             '2024-02-29 01:02:03.456', 'xy', 2024, 0.5);
         DROP TABLE t_dropped; DROP TABLE IF EXISTS t_dropped;
         INSERT INTO t_renamed VALUES (1, 'early'); TRUNCATE t_renamed;
         INSERT INTO t_renamed VALUES (2, 'last'); ALTER TABLE t_renamed RENAME TO old;
         INSERT INTO old VALUES (3, 'late');
         RENAME TABLE t_swapped TO older, old TO t_swapped; DROP TABLE t_swapped;
         DELETE FROM t; DROP TABLE t_child;
         INSERT INTO f_changed VALUES (1, 'a'); DROP TABLE f_changed, f_idle;
         CREATE TABLE f_new LIKE t",
    );
    let outcome = job.run().succeeds();
    let warnings = outcome.json["warnings"].to_string();
    for (table, is_lacking) in [
        ("t_dropped", false),
        ("t_renamed", false),
        ("f_idle", false),
        ("t_swapped", true),
        ("t_child", true),
        ("f_changed", true),
    ] {
        assert_eq!(warnings.contains(table), is_lacking, "{table}: {warnings}");
    }
    assert_eq!(
        pair.rows("SELECT concat_ws(' ', id, e, c, d, at, b, y, f) FROM t_dropped"),
        [
            r"18446744073709551615 b abc 1.25 2024-02-29 01:02:03.456 \x7879 2024 0.5",
            "2 a"
        ]
    );
    assert_eq!(pair.rows("SELECT id, name FROM t_renamed"), ["2|last"]);
    job.run().succeeds();
}

fn a_renamed_table_leaves_no_ghost(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    source.execute(&format!(
        "{USERS}; INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');
         CREATE TABLE m1 LIKE t; CREATE TABLE m2 LIKE t;
         INSERT INTO m1 SELECT * FROM t; INSERT INTO m2 VALUES (4, 'd')"
    ));
    let spec = |name: &str| {
        format!("tables: [{{source: {name}, target: t}}, {{source: 'm*', target: m}}]")
    };
    let mut job = pair.started(&spec("t"));
    source.execute(
        "RENAME TABLE t TO u, m1 TO m3; DELETE FROM u WHERE id = 1; DELETE FROM m3 WHERE id = 1",
    );
    job.spec = spec("u");
    job.run().succeeds().never_says("lacks");
    assert_eq!(pair.rows(ALL), ["2|b", "3|c"]);
    assert_eq!(pair.rows("SELECT id FROM m"), ["2", "3", "4"]);
}
