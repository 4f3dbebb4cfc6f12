//! Redo in the awkward forms that real servers were seen to give.

use crate::lobs::{expire_undo, large, with_locator};
use crate::{ALL, Pair, T, USERS};

const BOTH: &str = "tables: [{source: t}, {source: t, target: h, writeMode: History}]";
const DOCS: &str = "id NUMBER(10) PRIMARY KEY, n NUMBER(10), body CLOB";
const ALL_DOCS: &str = "SELECT id, n, LENGTH(body) FROM t";

#[test]
fn one_undo_row_takes_back_one_statement_whatever_rows_it_had() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", (1..=5).map(|id| format!("{id}, 0, 'old'")));
    let job = db.started(BOTH);
    let (a, b) = (large('a'), large('b'));
    db.source.execute(&format!(
        "UPDATE t SET body = {a} WHERE id = 2; UPDATE t SET n = 1, body = {a} WHERE id = 3; UPDATE t SET n = 1 WHERE id = 4; \
         SAVEPOINT s; UPDATE t SET n = 9, body = 'small' WHERE id = 1; UPDATE t SET body = {b}; \
         INSERT INTO t VALUES (6, 0, {b}); INSERT INTO t VALUES (7, 0, NULL); ROLLBACK TO s; UPDATE t SET n = 2 WHERE id = 5"
    ));
    db.source.execute(&with_locator(
        1,
        "DBMS_LOB.WRITEAPPEND(l, 1, 'x'); SAVEPOINT s; DBMS_LOB.WRITEAPPEND(l, 1, 'y'); ROLLBACK TO s",
    ));
    expire_undo(&db);
    job.run().succeeds().never_says("copied again");
    db.assert_equal(ALL_DOCS);
    assert_eq!(
        db.rows("SELECT change_op, id, n, LEFT(body, 1) FROM h WHERE change_op <> 'snapshot'"),
        ["update|1|0|NULL", "update|2|0|a", "update|3|1|a", "update|4|1|NULL", "update|5|2|NULL"]
    );
}

#[test]
fn a_locator_may_lie_in_a_trim_or_name_only_the_rowid() {
    for fault in ["LOCATE_IN_TRIM(1)", "LOCATE_BY_ROWID(1)"] {
        let db = Pair::simulated(&[]);
        db.create("t", DOCS);
        db.source.insert("t", ["1, 0, 'old'", "2, 0, 'old'"]);
        let job = db.started(T);
        db.fault(fault);
        db.source.execute(&format!("UPDATE t SET body = {} WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2", large('a')));
        job.run().succeeds().never_says("copied again");
        assert_eq!(db.rows(ALL_DOCS), ["1|0|3003", "2|1|3"]);
    }
}

#[test]
fn the_rows_of_an_update_without_where_are_looked_up() {
    let db = Pair::simulated(&[]);
    db.create("t", USERS);
    db.source.insert("t", ["1, 'a'", "2, 'b'", "3, 'c'"]);
    let job = db.started(BOTH);
    db.fault("OMIT_WHERE(1)");
    db.source.execute(
        "DELETE FROM t WHERE id = 3; UPDATE t SET id = id + 1; UPDATE t SET name = 'x' WHERE id = 2; INSERT INTO t VALUES (1, 'n')",
    );
    job.run().succeeds().never_says("copied again");
    db.assert_equal(ALL);
    assert_eq!(
        db.rows("SELECT change_op, before_id, id, name FROM h WHERE change_unknown = 'change_seq'"),
        ["delete|3|NULL|NULL", "insert|NULL|1|n", "update|1|2|x", "update|2|3|b"]
    );
    db.source.execute("UPDATE t SET name = 'y'");
    expire_undo(&db);
    job.run().succeeds().says("copied again");
    db.assert_equal(ALL);
}

#[test]
fn an_index_organized_table_is_followed_without_rowids() {
    let db = Pair::simulated(&[]);
    db.source.execute(&format!(
        "CREATE TABLE t ({DOCS}) ORGANIZATION INDEX; ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
    ));
    db.source.insert("t", ["1, 0, 'a'", "2, 0, 'bb'"]);
    let job = db.started(T);
    db.source.execute("INSERT INTO t VALUES (3, 0, 'ccc'); UPDATE t SET id = id + 1");
    db.source.execute(
        "UPDATE t SET n = 1 WHERE id = 2; SAVEPOINT s; UPDATE t SET n = 2; DELETE FROM t WHERE id = 3; ROLLBACK TO s",
    );
    job.run().succeeds().never_says("copied again");
    db.assert_equal(ALL_DOCS);
}

#[test]
fn rows_that_reach_the_log_after_later_ones_are_not_lost() {
    let db = Pair::simulated(&[]);
    db.create("t", USERS);
    let job = db.started(BOTH);
    let mut slow = db.source.session();
    slow.execute("INSERT INTO t VALUES (1, 'slow')");
    db.source.insert("t", ["2, 'quick'"]);
    job.run().succeeds();
    let running = db.following(&job);
    for id in [3, 5, 7] {
        slow.execute("COMMIT");
        slow.execute(&format!("INSERT INTO t VALUES ({id}, 'slow')"));
        db.source.insert("t", [format!("{}, 'quick'", id + 1)]);
        db.await_equal(ALL);
    }
    slow.execute("COMMIT");
    db.await_equal(ALL);
    drop(running);
    assert_eq!(db.sql().value("SELECT COUNT(*) FROM h"), "8");
}

#[test]
fn a_transaction_older_than_the_logs_holds_up_a_start_only_for_its_own_tables() {
    let db = Pair::simulated(&[]);
    db.create("t", USERS);
    db.create("other", USERS);
    let mut old = db.source.session();
    old.execute("INSERT INTO other VALUES (1, 'old')");
    db.switch_logs(4);
    db.fault("PURGE_LOGS");
    let job = db.started(T);
    old.execute("INSERT INTO t VALUES (1, 'a')");
    old.execute("COMMIT");
    job.run().succeeds();
    assert_eq!(db.rows(ALL), ["1|a"]);
}

#[test]
fn a_closed_pdb_is_waited_for() {
    let db = Pair::simulated(&[]);
    db.create("t", USERS);
    let job = db.started(T);
    db.fault("CLOSE_OTHER_PDB(1)");
    db.source.insert("t", ["1, 'a'"]);
    let _running = db.following(&job);
    std::thread::sleep(std::time::Duration::from_millis(300));
    db.fault("CLOSE_OTHER_PDB(0)");
    db.await_equal(ALL);
}

#[test]
fn an_owner_with_a_long_name_is_refused() {
    let db = Pair::simulated(&[]);
    let owner = "O".repeat(31);
    db.source.execute(&format!("CREATE USER {owner} IDENTIFIED BY secret QUOTA UNLIMITED ON USERS"));
    db.create(&format!("{owner}.t"), USERS);
    db.job(&format!("tables: [{{source: {owner}.t, target: t}}]")).check().fails("LimitExceeded").says(&owner);
}

#[test]
fn a_login_to_the_root_takes_no_other_container_s_rows() {
    let db = Pair::simulated(&["--cdb"]);
    db.create("t", USERS);
    let mut root = db.source.session();
    root.execute(&format!(
        "ALTER SESSION SET CONTAINER = CDB$ROOT; CREATE TABLE t ({USERS}); ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
    ));
    let mut job = db.job(T);
    job.source = job.source.with("sessionSql", serde_json::json!(["ALTER SESSION SET CONTAINER = CDB$ROOT"]));
    job.run().succeeds();
    root.execute("INSERT INTO t VALUES (1, 'root')");
    db.source.insert("t", ["2, 'pdb'"]);
    root.commit();
    job.run().succeeds();
    assert_eq!(db.rows(ALL), ["1|root"]);
}

#[test]
fn amazon_rds_gets_its_own_forms_and_must_keep_its_logs() {
    let db = Pair::simulated(&[]);
    db.create("t", USERS);
    db.source.execute(
        "CREATE USER rdsadmin IDENTIFIED BY secret QUOTA UNLIMITED ON USERS; \
         CREATE TABLE rdsadmin.rds_configuration (name VARCHAR2(30), value VARCHAR2(30)); \
         INSERT INTO rdsadmin.rds_configuration VALUES ('archivelog retention hours', '0')",
    );
    let job = db.job(T);
    job.check().fails("RedoRetentionShort").says("set_configuration('archivelog retention hours', '24')");
    db.source.execute("UPDATE rdsadmin.rds_configuration SET value = '24'");
    let script = job.spawn(&["check", "--grants"]).finish().succeeds().json["source"].to_string();
    assert!(script.contains("grant_sys_object('V_$LOGMNR_CONTENTS', 'APP', 'SELECT')") && !script.contains(" ON SYS."));
}

#[test]
fn national_text_arrives_from_a_database_that_keeps_it_in_utf8() {
    let db = Pair::simulated(&["--national-utf8", "--charset", "zhs16gbk"]);
    db.create("t", "id NUMBER(10) PRIMARY KEY, name NVARCHAR2(9), body NCLOB");
    db.source.insert("t", ["1, UNISTR('\\0142\\00f3d'), UNISTR('\\0142')", "2, NULL, NULL"]);
    db.started(T);
    assert_eq!(db.rows("SELECT * FROM t"), ["1|łód|ł", "2|NULL|NULL"]);
}
