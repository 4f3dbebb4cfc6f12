//! Values that a row's own redo lacks: LOBs, extended strings, virtual columns and unstored
//! defaults.

use redoflow_e2e::{Endpoint, Job};

use crate::{Pair, T};

const HISTORY: &str = "tables: [{source: t, writeMode: History}]";
const DOCS: &str = "id NUMBER(10) PRIMARY KEY, n NUMBER(10), body CLOB";

/// Too long for its row.
pub fn large(letter: char) -> String {
    format!("TO_CLOB(RPAD('{letter}', 3000, '.')) || '''仓😀'")
}

/// Each change as `operation|id|old body|new body|unknown`, with a body as its beginning and its
/// length.
fn history(db: &Pair) -> Vec<String> {
    db.sql().rows(
        "SELECT change_op, COALESCE(id, before_id), LEFT(before_body, 3) || LENGTH(before_body), \
         LEFT(body, 3) || LENGTH(body), change_unknown FROM t WHERE change_op <> 'snapshot' ORDER BY change_scn, change_seq",
    )
}

/// Leaves no undo even for the moment after the last commit.
pub fn expire_undo(db: &Pair) {
    db.fault("JUMP_SCN(9)");
    db.fault("EXPIRE_UNDO");
}

pub fn with_locator(id: u32, calls: &str) -> String {
    format!(
        "DECLARE l CLOB; BEGIN SELECT body INTO l FROM t WHERE id = {id} FOR UPDATE; {calls}; END;"
    )
}

#[test]
fn a_history_has_each_value_of_one_transaction() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 0, 'old'", "2, 0, 'two'"]);
    let job = db.started(HISTORY);
    db.source.execute(&format!(
        "UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET body = {} WHERE id = 1; UPDATE t SET id = id + 1; \
         UPDATE t SET n = 2, body = 'b' WHERE id = 2; INSERT INTO t VALUES (7, 0, {}); UPDATE t SET body = NULL WHERE id = 7; \
         UPDATE t SET body = EMPTY_CLOB() WHERE id = 7; DELETE FROM t",
        large('a'),
        large('c')
    ));
    job.run().succeeds().never_says("copied again");
    let expected = [
        "update|1|old3|old3|NULL",
        "update|1|old3|a..3003|NULL",
        "update|2|a..3003|a..3003|NULL",
        "update|3|two3|two3|NULL",
        "update|2|a..3003|b1|NULL",
        "insert|7|NULL|c..3003|NULL",
        "update|7|c..3003|NULL|NULL",
        "update|7|NULL|0|NULL",
        "delete|2|b1|NULL|NULL",
        "delete|3|two3|NULL|NULL",
        "delete|7|0|NULL|NULL",
    ];
    assert_eq!(history(&db), expected);
}

#[test]
fn without_undo_a_history_takes_the_redo_and_names_what_that_lacks() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 0, 'old'"]);
    let job = db.started(HISTORY);
    for change in [
        "UPDATE t SET n = 1".into(),
        format!("UPDATE t SET body = {}", large('a')),
        with_locator(
            1,
            "DBMS_LOB.WRITE(l, 2, 2, 'xy'); DBMS_LOB.TRIM(l, 9); DBMS_LOB.WRITEAPPEND(l, 1, 'z')",
        ),
        "UPDATE t SET n = 2".into(),
        with_locator(1, "DBMS_LOB.ERASE(l, 1, 1)"),
        "UPDATE t SET body = 'new'".into(),
    ] {
        db.source.execute(&change);
    }
    expire_undo(&db);
    job.run().succeeds().never_says("copied again");
    let expected = [
        "update|1|NULL|NULL|body,before_body",
        "update|1|NULL|a..3003|before_body",
        "update|1|a..3003|axy10|NULL",
        "update|1|axy10|axy10|NULL",
        "update|1|axy10|NULL|body",
        "update|1|NULL|new3|before_body",
    ];
    assert_eq!(history(&db), expected);
}

#[test]
fn an_older_history_table_and_an_event_say_so_too() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 0, 'old'"]);
    let table = db.started(HISTORY);
    db.execute("ALTER TABLE t DROP COLUMN change_unknown");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("events.jsonl");
    let events = Job::stream(
        &db.source,
        Endpoint::new(format!("jsonl:{}", file.display())),
        T,
    );
    events.run().succeeds();
    db.source.execute("UPDATE t SET n = 1");
    expire_undo(&db);
    table.run().succeeds();
    assert_eq!(
        db.rows("SELECT change_op, n, body FROM t WHERE change_seq = 1"),
        ["gap|NULL|NULL", "update|1|NULL"]
    );
    events.run().succeeds();
    let text = std::fs::read_to_string(&file).unwrap();
    let last: serde_json::Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    assert_eq!(
        last["source"]["unknown"].to_string().to_lowercase(),
        r#"["body","before_body"]"#
    );
}

#[test]
fn a_virtual_column_is_known_only_at_the_ends_of_a_transaction() {
    let db = Pair::simulated(&[]);
    db.create("t", "n NUMBER(10), twice NUMBER(10) AS (n * 2)");
    db.source.execute("INSERT INTO t (n) VALUES (1)");
    let job = db.started(HISTORY);
    db.source.execute("UPDATE t SET n = 2; UPDATE t SET n = 3");
    job.run().succeeds();
    assert_eq!(
        db.rows("SELECT n, before_twice, twice, change_unknown FROM t WHERE change_op = 'update'"),
        ["2|2|NULL|twice", "3|NULL|6|before_twice"]
    );
}

#[test]
fn rows_that_are_kept_after_their_deletion_keep_their_lobs() {
    for expires in [false, true] {
        let db = Pair::simulated(&[]);
        db.create("t", DOCS);
        db.source.insert("t", ["1, 0, 'one'", "2, 0, 'two'"]);
        let job = db.started("tables: [{source: t, markDeleted: {column: gone, value: Y}}]");
        db.source.execute("UPDATE t SET n = 1 WHERE id = 1");
        db.source.execute(&format!(
            "INSERT INTO t VALUES (3, 0, {}); UPDATE t SET body = 'last' WHERE id = 2; UPDATE t SET n = n + 1; DELETE FROM t",
            large('c')
        ));
        if expires {
            expire_undo(&db);
        }
        job.run().succeeds().never_says("copied again");
        assert_eq!(
            db.rows("SELECT id, n, LEFT(body, 4), LENGTH(body), gone FROM t"),
            ["1|2|one|3|Y", "2|1|last|4|Y", "3|1|c...|3003|Y"]
        );
    }
}

#[test]
fn large_values_after_small_ones_are_looked_up_in_smaller_rounds() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert(
        "t",
        (0..39).map(|id| {
            format!(
                "{id}, 0, RPAD('x', {}, 'y')",
                if id < 30 { 1 } else { 4000 }
            )
        }),
    );
    db.source
        .execute(&["UPDATE t SET body = body || body WHERE id >= 30"; 8].join("; "));
    let job = db.started("start: {from: Now}\ntables: [{source: t}]");
    db.source.execute("UPDATE t SET n = 1");
    job.run().succeeds();
    assert_eq!(
        db.rows("SELECT n, COUNT(*), SUM(LENGTH(body)) FROM t GROUP BY n"),
        ["1|39|9216030"]
    );
}

#[test]
fn a_lob_that_is_never_in_its_row_is_not_taken_for_null() {
    let db = Pair::simulated(&[]);
    db.source.execute(&format!(
        "CREATE TABLE t ({DOCS}) LOB (body) STORE AS BASICFILE (DISABLE STORAGE IN ROW); \
         ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
    ));
    let job = db.started("tables: [{source: t, writeMode: History}, {source: t, target: copy}]");
    db.source.execute(
        "INSERT INTO t VALUES (1, 0, 'a'); INSERT INTO t VALUES (2, 0, NULL); UPDATE t SET body = 'bc' WHERE id = 1",
    );
    job.run().succeeds().never_says("copied again");
    assert_eq!(
        history(&db),
        [
            "insert|1|NULL|a1|NULL",
            "insert|2|NULL|NULL|NULL",
            "update|1|a1|bc2|NULL"
        ]
    );
    assert_eq!(db.rows("SELECT id, body FROM copy"), ["1|bc", "2|NULL"]);
}

#[test]
fn extended_strings_copy_no_table_again() {
    for expires in [false, true] {
        let db = Pair::simulated(&["--extended-strings"]);
        db.create(
            "t",
            "id NUMBER(10) PRIMARY KEY, name VARCHAR2(9), a VARCHAR2(9000), b VARCHAR2(4000 CHAR)",
        );
        let job = db.started(T);
        db.source.insert(
            "t",
            [
                "1, 'o''k', RPAD('it''s', 8000, 'x'), 'it''s'",
                "2, 'b', 'a''''b', RPAD('仓', 3000, '仓')",
            ],
        );
        db.source
            .execute("UPDATE t SET a = RPAD('y', 5000, 'y') WHERE id = 2; UPDATE t SET name = 'c'");
        if expires {
            expire_undo(&db);
        }
        job.run().succeeds().never_says("copied again");
        db.assert_equal("SELECT * FROM t");
    }
}

#[test]
fn a_default_that_old_rows_do_not_store_is_not_taken_for_null() {
    let db = Pair::simulated(&[]);
    for (table, column) in [("t", "DEFAULT 7 NOT NULL"), ("u", "DEFAULT 7")] {
        db.create(table, "id NUMBER(10) PRIMARY KEY, n NUMBER(10)");
        db.source.insert(table, ["1, 0", "2, 0"]);
        db.source
            .execute(&format!("ALTER TABLE {table} ADD late NUMBER(3) {column}"));
    }
    let job = db
        .started("tables: [{source: t}, {source: u}, {source: u, target: h, writeMode: History}]");
    db.source
        .execute("UPDATE t SET n = 1; UPDATE u SET late = NULL WHERE id = 2; UPDATE u SET n = 1");
    job.run().succeeds().never_says("copied again");
    db.assert_equal("SELECT * FROM t");
    db.assert_equal("SELECT * FROM u");
    assert_eq!(
        db.rows(
            "SELECT id, n, before_late, late, change_unknown FROM h WHERE change_op = 'update'"
        ),
        ["1|1|7|7|NULL", "2|0|7|NULL|NULL", "2|1|NULL|NULL|NULL"]
    );
}

#[test]
fn a_history_keeps_the_values_of_columns_that_were_dropped_later() {
    let db = Pair::simulated(&[]);
    db.create("t", "id NUMBER(10) PRIMARY KEY, n NUMBER(5,2), at DATE, body CLOB, photo BLOB, kept VARCHAR2(9)");
    let job = db.started(HISTORY);
    db.source.execute(&format!(
        "INSERT INTO t VALUES (1, 1.25, DATE '2024-02-29', {}, HEXTORAW('ff01'), 'a')",
        large('a')
    ));
    db.source.execute(
        "ALTER TABLE t ADD brief VARCHAR2(9); UPDATE t SET n = 2, body = 'é', brief = 'here'",
    );
    db.source
        .execute("ALTER TABLE t DROP (n, at, body, photo, brief); UPDATE t SET kept = 'b'");
    job.run().succeeds().never_says("copied again");
    let rows = "SELECT before_n, n, at, LENGTH(body), LENGTH(photo), brief, kept FROM t ORDER BY change_scn";
    let expected = [
        "NULL|1.25|2024-02-29 00:00:00|3003|2|NULL|a",
        "1.25|2|2024-02-29 00:00:00|1|NULL|here|a",
        "NULL|NULL|NULL|NULL|NULL|NULL|b",
    ];
    assert_eq!(db.sql().rows(rows), expected);
    assert_eq!(
        db.rows("SELECT change_unknown FROM t WHERE brief = 'here'"),
        ["photo,before_body,before_photo"]
    );
}

#[test]
fn a_lob_that_only_the_target_has_goes_along_to_the_key_of_a_kept_row() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 1, 'one'", "2, 2, 'two'"]);
    let job = db.started("tables: [{source: t, operations: [Insert, Update]}]");
    db.source
        .execute("DELETE FROM t WHERE id = 1; UPDATE t SET id = 1");
    db.source.execute("DELETE FROM t");
    expire_undo(&db);
    job.run().succeeds().never_says("copied again");
    assert_eq!(db.rows("SELECT n, body FROM t WHERE id = 1"), ["2|two"]);
}

#[test]
fn a_lob_call_before_a_column_is_dropped_has_that_column_s_value() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 14, 'one'"]);
    let job = db.started(HISTORY);
    db.source
        .execute(&with_locator(1, "DBMS_LOB.WRITEAPPEND(l, 1, 'x')"));
    db.fault("JUMP_SCN(9)");
    db.source.execute("ALTER TABLE t DROP COLUMN n");
    job.run().succeeds().never_says("copied again");
    assert_eq!(
        db.rows("SELECT before_n, n, change_unknown FROM t WHERE change_op = 'update'"),
        ["14|14|body,before_body"]
    );
}

#[test]
fn rows_that_share_a_key_each_have_their_own_lob() {
    let db = Pair::simulated(&[]);
    db.create("t", "id NUMBER(10), n NUMBER(10), body CLOB");
    db.source
        .insert("t", ["1, 0, 'past'", "2, 0, 'hidden'", "2, 1, 'shown'"]);
    let job = db.started("tables: [{source: t, target: copy, primaryKey: [id], filter: n > 0}]");
    db.source.execute(&format!(
        "INSERT INTO t VALUES (1, 1, {}); UPDATE t SET n = 2 WHERE id = 2 AND n = 1",
        large('a')
    ));
    job.run().succeeds().never_says("copied again");
    assert_eq!(
        db.rows("SELECT id, n, LEFT(body, 5) FROM copy"),
        ["1|1|a....", "2|2|shown"]
    );
}

#[test]
fn without_undo_a_kept_row_gets_its_last_edits_on_top_of_the_target_s_value() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source
        .insert("t", ["1, 0, 'one'", "2, 0, 'two'", "3, 0, 'three'"]);
    let job = db.started("tables: [{source: t, markDeleted: {column: gone, value: Y}}]");
    for change in [
        "UPDATE t SET n = 1".into(),
        with_locator(1, "DBMS_LOB.WRITEAPPEND(l, 1, '+')"),
        with_locator(1, "DBMS_LOB.WRITE(l, 1, 1, 'O')"),
        with_locator(2, "DBMS_LOB.ERASE(l, 1, 1)"),
        with_locator(2, "DBMS_LOB.WRITEAPPEND(l, 1, '+')"),
        "UPDATE t SET id = 4 WHERE id = 3".into(),
        "INSERT INTO t VALUES (3, 0, 'new')".into(),
        "DELETE FROM t".into(),
    ] {
        db.source.execute(&change);
    }
    expire_undo(&db);
    job.run()
        .succeeds()
        .says("a value of BODY that is not in the log");
    assert_eq!(
        db.rows("SELECT id, body, gone FROM t"),
        ["1|One+|Y", "2|two|Y", "3|new|Y", "4|three|Y"]
    );
}

#[test]
fn without_undo_a_kept_row_brings_its_null_to_another_row_s_key() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 1, 'one'", "2, 2, NULL"]);
    let job = db.started("tables: [{source: t, markDeleted: {column: gone, value: Y}}]");
    for change in [
        "UPDATE t SET id = 6 WHERE n = 2",
        "UPDATE t SET id = 2 WHERE n = 1",
        "UPDATE t SET id = 1 WHERE n = 2",
        "DELETE FROM t WHERE n = 2",
    ] {
        db.source.execute(change);
    }
    expire_undo(&db);
    job.run().succeeds();
    assert_eq!(
        db.rows("SELECT * FROM t WHERE id < 3"),
        ["1|2|NULL|Y", "2|1|one|N"]
    );
}

#[test]
fn without_undo_a_row_ends_with_its_own_lob_after_passing_through_another_s_key() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 1, 'one'", "2, 2, 'two'"]);
    let job = db.started("tables: [{source: t, markDeleted: {column: gone, value: Y}}]");
    // The DDL has the first change committed by itself.
    for change in [
        "UPDATE t SET id = 3 WHERE n = 2",
        "ALTER TABLE t MODIFY n NUMBER(12)",
        "UPDATE t SET id = 7 WHERE n = 2",
        "UPDATE t SET id = 3 WHERE n = 1",
        "UPDATE t SET id = 2 WHERE n = 2",
    ] {
        db.source.execute(change);
    }
    expire_undo(&db);
    job.run().succeeds();
    assert_eq!(
        db.rows("SELECT id, body FROM t WHERE gone = 'N'"),
        ["2|two", "3|one"]
    );
}

#[test]
fn a_mirror_that_stops_has_the_edits_of_a_row_that_has_moved_since() {
    let db = Pair::simulated(&[]);
    db.create(
        "t",
        "id NUMBER(10) PRIMARY KEY, name VARCHAR2(20), body CLOB",
    );
    db.source.insert("t", ["1, 'a', 'old'"]);
    db.create_target("t", "id {int}, name {varchar}(3), body {text}");
    let job = db.started(T);
    db.source
        .execute("DECLARE l CLOB; BEGIN SELECT body INTO l FROM t FOR UPDATE; DBMS_LOB.WRITEAPPEND(l, 2, 'er'); END;");
    // DDL makes the stream commit what came before it.
    db.source
        .execute("ALTER TABLE t ADD note NUMBER(1); UPDATE t SET id = 2, name = 'too long'");
    db.fault("EXPIRE_UNDO(0)");
    job.run().fails("RowRejected");
    assert_eq!(db.rows("SELECT id, body FROM t"), ["1|older"]);
}

#[test]
fn a_look_ahead_past_ddl_gives_a_marked_row_its_own_lob() {
    let db = Pair::simulated(&[]);
    db.create(
        "t",
        "id NUMBER(10) PRIMARY KEY, name VARCHAR2(20), body CLOB",
    );
    db.source.insert("t", ["1, 'a', 'first'"]);
    db.create_target(
        "t",
        "id {int}, name {varchar}(3), body {text}, gone {varchar}(1) DEFAULT 'N'",
    );
    let job = db.started("tables: [{source: t, markDeleted: {column: gone, value: 'Y'}}]");
    for change in [
        "INSERT INTO t VALUES (2, 'too long', 'second')",
        "ALTER TABLE t ADD note NUMBER(1)",
        "DELETE FROM t WHERE id = 1",
        "UPDATE t SET id = 1, name = 'b'",
        "DELETE FROM t",
    ] {
        db.source.execute(change);
    }
    expire_undo(&db);
    job.run().succeeds();
    assert_eq!(
        db.rows("SELECT name, body, gone FROM t WHERE id = 1"),
        ["b|second|Y"]
    );
}

/// Today's row has changed, so it lends no value, and the target does not have the row yet.
#[test]
fn a_conditional_mirror_edits_a_lob_that_it_has_not_committed() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    let job = db.started("tables: [{source: t, updateWhen: source.n >= target.n}]");
    db.source.execute("INSERT INTO t VALUES (1, 1, 'old')");
    db.source
        .execute(&with_locator(1, "DBMS_LOB.WRITEAPPEND(l, 2, 'er')"));
    db.source.execute("UPDATE t SET n = 0, body = 'later'");
    expire_undo(&db);
    job.run().succeeds();
    assert_eq!(db.rows("SELECT n, body FROM t"), ["1|older"]);
}

#[test]
fn a_lob_of_a_change_that_is_held_back_stays_out() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 1, 'first'"]);
    let job = db.started("tables: [{source: t, updateWhen: source.n > target.n}]");
    db.source.execute("UPDATE t SET n = 2");
    db.source.execute("UPDATE t SET n = 0, body = 'later'");
    expire_undo(&db);
    job.run().succeeds().says("the log lacks BODY");
    assert_eq!(db.rows("SELECT n, body FROM t"), ["2|first"]);
}

#[test]
fn a_value_that_one_transaction_left_unknown_is_looked_up_for_the_next() {
    let db = Pair::simulated(&[]);
    db.create("t", "id NUMBER(10) NOT NULL, n NUMBER(10), body CLOB");
    db.create_target("t", "id int, n int, body text, gone text");
    db.source.insert("t", ["1, 1, 'one'", "2, 2, 'two'"]);
    let job = db
        .started("tables: [{source: t, primaryKey: [id], markDeleted: {column: gone, value: Y}}]");
    db.source.execute("UPDATE t SET id = id + 1");
    expire_undo(&db);
    let append = with_locator(2, "DBMS_LOB.WRITEAPPEND(l, 1, '!')");
    let mut session = db.source.session();
    for statement in [&append, "DELETE FROM t WHERE id = 2", "COMMIT"] {
        session.execute(statement);
    }
    job.run().succeeds();
    assert_eq!(db.rows("SELECT body, gone FROM t WHERE id = 2"), ["one!|Y"]);
}

#[test]
fn a_row_that_is_shifted_and_then_marked_keeps_its_lob_without_undo() {
    let db = Pair::simulated(&[]);
    db.create("t", DOCS);
    db.source.insert("t", ["1, 1, 'one'", "2, 2, 'two'"]);
    let job = db.started("tables: [{source: t, markDeleted: {column: gone, value: Y}}]");
    db.source.execute("UPDATE t SET id = id + 1");
    db.source.execute("DELETE FROM t WHERE id = 3");
    expire_undo(&db);
    job.run().succeeds();
    assert_eq!(db.rows("SELECT body, gone FROM t WHERE id = 3"), ["two|Y"]);

    // Another row has since come to the key that it passed through.
    db.source.execute(
        "UPDATE t SET id = 5; UPDATE t SET id = 6; DELETE FROM t; INSERT INTO t VALUES (5, 5, 'new')",
    );
    expire_undo(&db);
    job.run().succeeds();
    assert_eq!(db.rows("SELECT body, gone FROM t WHERE id = 6"), ["one|Y"]);
}
