//! A table that is copied again keeps what its entry has told it to keep, and loses no change on
//! the way.

use crate::{ALL, Pair, T, USERS};

const ARCHIVE: &str = "operations: [Insert, Update]";

fn with_two_rows(db: &Pair) {
    db.create("t", USERS);
    db.source.insert("t", ["1, 'a'", "2, 'b'"]);
}

fn entry(options: &str) -> String {
    format!("tables: [{{source: t, {options}}}]")
}

#[test]
fn rows_that_outlived_a_truncate_outlive_later_copies() {
    let db = Pair::into("postgres");
    with_two_rows(&db);
    let mut job = db.started(&entry("operations: [Insert, Update, Delete]"));
    db.source
        .execute("TRUNCATE TABLE t; INSERT INTO t VALUES (3, 'c'); INSERT INTO t VALUES (4, 'd')");
    job.run().succeeds();
    db.source.execute("DELETE FROM t WHERE id = 4");
    job.spec = entry("operations: [Insert, Update, Delete], filter: id < 100");
    job.run().succeeds().says("keeps rows that DDL removed");
    assert_eq!(db.rows(ALL), ["1|a", "2|b", "3|c"]);
}

#[test]
fn an_edit_of_the_entry_passes_over_no_unread_change() {
    let db = Pair::into("postgres");
    with_two_rows(&db);
    db.execute("CREATE TABLE own (id int PRIMARY KEY, name text, note text)");
    let spec = |filter: &str| {
        let entries = ["target: own", ARCHIVE, "target: log, writeMode: History"];
        let entries = entries.map(|options| format!("{{source: t, {options}{filter}}}"));
        format!("tables: [{}]", entries.join(", "))
    };
    let mut job = db.started(&spec(""));
    db.execute("UPDATE own SET note = name");
    db.source
        .execute("UPDATE t SET id = id + 1; INSERT INTO t VALUES (9, 'brief'); COMMIT; DELETE FROM t WHERE id = 9");
    job.spec = spec(", filter: id < 100");
    job.run().succeeds();
    assert_eq!(db.rows("SELECT * FROM own"), ["2|a|a", "3|b|b"]);
    assert_eq!(db.rows(ALL), ["2|a", "3|b", "9|brief"]);
    assert_eq!(
        db.sql()
            .count("log WHERE change_op IN ('insert', 'update', 'delete')"),
        4
    );
}

#[test]
fn a_history_has_the_changes_that_follow_a_new_default() {
    let db = Pair::into("postgres");
    with_two_rows(&db);
    let job = db.started(&entry("writeMode: History"));
    db.source.execute(
        "ALTER TABLE t ADD age NUMBER(3) DEFAULT 7; INSERT INTO t VALUES (3, 'c', 8); COMMIT",
    );
    db.source.execute("DELETE FROM t WHERE id = 3");
    job.run().succeeds();
    let changes = "SELECT change_op, age, before_age FROM t WHERE 3 IN (id, before_id)";
    assert_eq!(db.rows(changes), ["delete|NULL|8", "insert|8|NULL"]);
}

on!(a_fill_sets_its_column_and_no_other: postgres, mariadb, oracle, doris);

fn a_fill_sets_its_column_and_no_other(db: Pair) {
    with_two_rows(&db);
    let mut entries = vec![
        "t, operations: [Insert]",
        "t, target: late, operations: [Update, Delete]",
    ];
    if matches!(db.target, crate::Target::Sql(_)) {
        entries.push("t, target: guarded, updateWhen: source.name < target.name");
    }
    let job = db.started(&format!(
        "tables: [{{source: {}}}]",
        entries.join("}, {source: ")
    ));
    db.source
        .execute("UPDATE t SET name = 'z' WHERE id = 1; INSERT INTO t VALUES (3, 'c')");
    job.run().succeeds();
    db.source
        .execute("ALTER TABLE t ADD age NUMBER(3) DEFAULT 7");
    job.run().succeeds();
    let rows = |table: &str| db.rows(&format!("SELECT id, name, age FROM {table}"));
    assert_eq!(rows("t"), ["1|a|7", "2|b|7", "3|c|7"]);
    assert_eq!(rows("late"), ["1|z|7", "2|b|7"]);
    if entries.len() == 3 {
        assert_eq!(rows("guarded"), rows("t"));
    }
}

#[test]
fn an_archive_gets_the_last_changes_of_a_table_that_another_has_replaced() {
    for (source, removal) in [
        ("t", "DROP TABLE t"),
        ("'t*'", "DROP TABLE t"),
        ("t", "ALTER TABLE t RENAME TO old"),
    ] {
        let db = Pair::into("sqlite");
        with_two_rows(&db);
        let job = db.started(&format!("tables: [{{source: {source}, {ARCHIVE}}}]"));
        db.source
            .execute(&format!("INSERT INTO t VALUES (3, 'last'); {removal}"));
        db.create("t", USERS);
        db.source.insert("t", ["4, 'new'"]);
        job.run().succeeds();
        assert_eq!(
            db.rows(ALL),
            ["1|a", "2|b", "3|last", "4|new"],
            "{source}: {removal}"
        );
    }
}

#[test]
fn rows_that_share_a_key_which_the_source_has_given_up_stop_the_stream() {
    let db = Pair::into("postgres");
    with_two_rows(&db);
    let job = db.started(T);
    db.source
        .execute("ALTER TABLE t DROP PRIMARY KEY; INSERT INTO t VALUES (3, 'c')");
    job.run().succeeds();
    db.source.insert("t", ["1, 'twin'"]);
    job.run()
        .fails("RowRejected")
        .says("no longer enforces the key");
    db.source.execute("UPDATE t SET id = 4 WHERE name = 'twin'");
    job.run().succeeds();
    db.assert_equal(ALL);
}

#[test]
fn truncated_rows_that_were_kept_outlast_the_checkpoint() {
    let db = Pair::into("postgres");
    db.create("t", "id NUMBER(9) PRIMARY KEY");
    db.source.insert("t", ["1"]);
    let job = db.started("tables: [{source: t, operations: [Insert, Update, Delete]}]");
    db.source.execute("TRUNCATE TABLE t");
    db.source.insert("t", ["2"]);
    job.run().succeeds();
    std::fs::remove_dir_all(job.state_dir()).unwrap();
    job.run().succeeds();
    assert_eq!(db.rows("SELECT id FROM t"), ["1", "2"]);
}

#[test]
fn swapped_rows_keep_their_own_columns_while_another_row_waits_for_its_parent_s_copy() {
    let db = Pair::into("sqlite");
    db.create("p", "id NUMBER(9) PRIMARY KEY");
    db.create(
        "c",
        "id NUMBER(9) PRIMARY KEY, code NUMBER(9), p NUMBER(9), up NUMBER(9)",
    );
    db.execute(
        "CREATE TABLE p (id int PRIMARY KEY);
         CREATE TABLE c (id int PRIMARY KEY, code int UNIQUE, p int REFERENCES p, up int REFERENCES c, own int)",
    );
    db.source.insert("p", ["1"]);
    db.source.insert("c", ["1, 1, 1, 1", "2, 2, 1, 2"]);
    let job = db.started("tables: [{source: p}, {source: c}]");
    db.execute("UPDATE c SET own = code");
    db.source.execute(
        "INSERT INTO p VALUES (2); UPDATE c SET id = 3 - id; INSERT INTO c VALUES (3, 3, 2, NULL)",
    );
    job.plain(&["run", "--until-caught-up", "--snapshot", "p"])
        .succeeds()
        .says("depend on a table");
    assert_eq!(
        db.rows("SELECT id, code, own FROM c"),
        ["1|2|2", "2|1|1", "3|3|NULL"]
    );
}
