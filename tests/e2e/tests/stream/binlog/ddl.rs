//! Rows that change with no row in the log.

use redoflow_e2e::Logged;

use super::{COPIED_AGAIN, USERS, either, shared};
use crate::{ALL, T};

on_both!(
    harmless_ddl_causes_no_copy,
    rows_that_ddl_changes_arrive,
    rows_that_foreign_keys_change_arrive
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
