//! Entries that write one table in different ways, and change keys that the others' rows had.

use redoflow_e2e::Job;

use crate::Pair;

const ROWS: &str = "SELECT id, a, b, own FROM merged WHERE gone IS NULL OR gone <> 'Y'";
const SCOPES: [&str; 2] = ["targetScope: \"side = 't'\"", "targetScope: \"side = 'u'\""];
const MARK: &str = "markDeleted: {column: gone, value: Y}";
const NO_DELETES: &str = "operations: [Insert, Update]";

fn merged(target: &str) -> Pair {
    let db = Pair::into(target);
    for (table, column) in [("t", "a"), ("u", "b")] {
        let both = "side VARCHAR2(9), v NUMBER(9)";
        db.create(
            table,
            &format!("id NUMBER(9) PRIMARY KEY, {column} VARCHAR2(9), {both}"),
        );
    }
    db.create_target(
        "merged",
        "id int NOT NULL, a varchar(9), b varchar(9), side varchar(9), v int, gone varchar(9), \
         own varchar(9)",
    );
    db
}

fn spec([t, u]: [&str; 2]) -> String {
    format!("tables: [{{source: t, target: merged, {t}}}, {{source: u, target: merged, {u}}}]")
}

/// `t` has the keys 1 and 3, and `u` has 2 and 4. Each row's own column holds its first name.
fn interleaved(target: &str, options: [&str; 2]) -> (Pair, Job) {
    let db = merged(target);
    db.source
        .insert("t", ["1, 'a1', 't', 1", "3, 'a3', 't', 3"]);
    db.source
        .insert("u", ["2, 'b2', 'u', 2", "4, 'b4', 'u', 4"]);
    let job = db.started(&spec(options));
    db.execute("UPDATE merged SET own = COALESCE(a, b) WHERE id > 0");
    (db, job)
}

/// A shift, a swap, a move to the key of a deleted row, and a new row at a key that was left.
fn trade(target: &str, options: [&str; 2], swapped: &str) {
    let (db, job) = interleaved(target, options);
    db.source.execute(
        "UPDATE t SET id = id + 1; UPDATE u SET id = id + 1; INSERT INTO u VALUES (1, 'b1', 'u', 0)",
    );
    job.run().succeeds();
    let shifted = [
        "1|NULL|b1|NULL",
        "2|a1|NULL|a1",
        "3|NULL|b2|b2",
        "4|a3|NULL|a3",
        "5|NULL|b4|b4",
    ];
    assert_eq!(db.rows(ROWS), shifted, "{target} {options:?}");

    db.source.execute("UPDATE t SET a = 'last' WHERE id = 4");
    db.source.execute(
        "UPDATE t SET id = 3, a = 'new', v = 0 WHERE id = 2; UPDATE u SET id = 2 WHERE id = 3; \
         DELETE FROM t WHERE id = 4; UPDATE u SET id = 4 WHERE id = 5; \
         INSERT INTO t VALUES (5, 'a5', 't', 0)",
    );
    job.run().succeeds();
    let traded = [
        "1|NULL|b1|NULL",
        "2|NULL|b2|b2",
        &format!("3|{swapped}|NULL|a1"),
        "4|NULL|b4|b4",
        "5|a5|NULL|NULL",
    ];
    assert_eq!(db.rows(ROWS), traded, "{target} {options:?}");
}

#[test]
fn rows_that_trade_keys_keep_the_target_s_own_columns() {
    for target in ["postgres", "mariadb", "sqlite", "doris"] {
        trade(target, ["", ""], "new");
    }
}

#[test]
fn rows_trade_keys_between_scopes() {
    trade("postgres", SCOPES, "new");
    trade("doris", SCOPES, "new");
}

#[test]
fn rows_trade_keys_under_a_mark() {
    trade("sqlite", [MARK, ""], "new");
    trade("doris", [MARK, MARK], "new");
}

#[test]
fn rows_trade_keys_without_deletes() {
    trade("mariadb", [NO_DELETES, NO_DELETES], "new");
    trade("doris", [NO_DELETES, ""], "new");
}

#[test]
fn a_traded_row_is_updated_under_the_conditions_of_its_own_entry() {
    trade("sqlite", ["versionColumn: v", "versionColumn: v"], "a1");
    trade("sqlite", ["", "versionColumn: v"], "new");
    trade("postgres", ["updateWhen: source.v >= target.v", ""], "a1");
    trade("doris", ["updateColumns: [v]", ""], "a1");
}

#[test]
fn the_first_values_of_a_new_row_do_not_reach_the_row_that_left_its_key() {
    let (db, job) = interleaved("sqlite", ["", "updateColumns: [b]"]);
    db.source.execute(
        "INSERT INTO u VALUES (1, 'first', 'u', 0); UPDATE u SET b = 'b1' WHERE id = 1; \
         UPDATE t SET id = 9 WHERE id = 1",
    );
    job.run().succeeds();
    assert_eq!(
        db.rows("SELECT id, a, b, own FROM merged WHERE id IN (1, 9)"),
        ["1|NULL|b1|NULL", "9|a1|NULL|a1"]
    );
}

#[test]
fn a_new_row_obeys_its_conditions_where_another_entry_s_row_stays() {
    let (db, job) = interleaved("sqlite", ["versionColumn: v", "versionColumn: v"]);
    db.source.insert("u", ["3, 'older', 'u', 0"]);
    job.run().succeeds();
    let found = db.rows("SELECT a, b, v, own FROM merged WHERE id = 3");
    assert_eq!(found, ["a3|NULL|3|a3"]);
}

#[test]
fn a_row_that_changes_its_entry_keeps_the_target_s_own_columns() {
    for (target, options) in [("postgres", ""), ("doris", NO_DELETES), ("sqlite", "")] {
        let db = merged(target);
        db.source.insert(
            "t",
            ["1, 'a1', 't', 1", "2, 'a2', 'u', 2", "3, 'a3', 't', 3"],
        );
        let entry = |side: &str| {
            format!(
                "{{source: t, target: merged, filter: \"side = '{side}'\", \
                 targetScope: \"side = '{side}'\", {options}}}"
            )
        };
        let job = db.started(&format!("tables: [{}, {}]", entry("t"), entry("u")));
        db.execute("UPDATE merged SET own = a WHERE id > 0");
        if target == "sqlite" {
            // Each entry then looks the rows up by itself.
            db.fault("OMIT_WHERE(1)");
        }
        db.source.execute(
            "UPDATE t SET id = 3 - id, side = CASE side WHEN 't' THEN 'u' ELSE 't' END WHERE id < 3; \
             UPDATE t SET side = 'u' WHERE id = 3; UPDATE t SET id = 4 WHERE id = 3",
        );
        job.run().succeeds();
        let found = db.rows("SELECT id, a, side, own FROM merged");
        assert_eq!(found, ["1|a2|t|a2", "2|a1|u|a1", "4|a3|u|a3"], "{target}");
    }
}

#[test]
fn a_row_that_is_kept_gives_way_to_a_later_one() {
    let (db, job) = interleaved("sqlite", [NO_DELETES, NO_DELETES]);
    db.source.execute("UPDATE t SET id = 9 WHERE id = 1");
    db.source.execute("DELETE FROM t WHERE id = 9");
    db.source.execute("UPDATE u SET id = 9 WHERE id = 2");
    job.run().succeeds();
    let rows = ["3|a3|NULL|a3", "4|NULL|b4|b4", "9|NULL|b2|b2"];
    assert_eq!(db.rows(ROWS), rows);
}

#[test]
fn rows_that_are_written_whole_under_their_new_keys_obey_their_own_entries() {
    let options = [
        format!("{}, {MARK}, updateWhen: source.v >= target.v", SCOPES[0]),
        SCOPES[1].into(),
    ];
    let (db, job) = interleaved("postgres", [&options[0], &options[1]]);
    db.execute("CREATE TABLE child (id int REFERENCES merged ON UPDATE SET NULL)");
    db.source.execute(
        "UPDATE t SET id = id + 1, a = 'new', v = 2; UPDATE u SET id = id + 1; \
         INSERT INTO u VALUES (1, 'b1', 'u', 0)",
    );
    job.run().succeeds();
    db.source
        .execute("UPDATE t SET id = 8 WHERE id = 2; UPDATE u SET id = 9 WHERE id = 3");
    job.run().succeeds();
    let rows = [
        "1|NULL|b1|NULL|NULL",
        "2|new|NULL|Y|a1",
        "4|a3|NULL|N|a3",
        "5|NULL|b4|NULL|b4",
        "8|new|NULL|N|a1",
        "9|NULL|b2|NULL|b2",
    ];
    assert_eq!(db.rows("SELECT id, a, b, gone, own FROM merged"), rows);
}

#[test]
fn a_row_that_both_fill_is_moved_once() {
    for options in [["", ""], SCOPES] {
        let db = merged("postgres");
        db.source
            .insert("t", ["1, 'a1', 't', 1", "2, 'a2', 't', 2"]);
        let job = db.started(&spec(options));
        db.source
            .insert("u", ["1, 'b1', 'u', 1", "2, 'b2', 'u', 2"]);
        job.run().succeeds();
        db.execute("UPDATE merged SET own = a");
        db.source
            .execute("UPDATE t SET id = id + 1; UPDATE u SET id = id + 1, b = b || 'x'");
        job.run().succeeds();
        assert_eq!(db.rows(ROWS), ["2|a1|b1x|a1", "3|a2|b2x|a2"], "{options:?}");
    }
}

#[test]
fn a_condition_holds_for_a_row_whose_old_values_do_not_fit_its_new_key() {
    let db = Pair::into("postgres");
    db.create("t", "id NUMBER(9) PRIMARY KEY, twin NUMBER(9), v NUMBER(9)");
    db.create_target("t", "id int, twin int CHECK (twin = id), v int");
    db.source.insert("t", ["1, 1, 5"]);
    let job = db.started("tables: [{source: t, updateWhen: source.v >= target.v}]");
    db.source.execute("UPDATE t SET id = 2, twin = 2, v = 6");
    job.run().succeeds();
    assert_eq!(db.rows("SELECT * FROM t"), ["2|2|6"]);
    db.source.execute("UPDATE t SET id = 3, twin = 3, v = 0");
    job.run().fails("RowRejected");
    assert_eq!(db.rows("SELECT * FROM t"), ["2|2|6"]);
}
