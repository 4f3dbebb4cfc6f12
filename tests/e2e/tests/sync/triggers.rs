//! Triggers, rules and conflict clauses in the target that drop a change without an error, or send
//! it elsewhere.

use redoflow_e2e::Kind;

use crate::{Pair, USERS, figure};

const TOLERANT: &str = "errorLimit: {rows: 10}";
const KEYLESS: &str = "CREATE TABLE t (id {int}, name {varchar}(20))";

/// Each way to drop an `event` on the row whose id is 2.
fn swallowers(kind: Kind, event: &str) -> Vec<String> {
    let row = if event == "INSERT" { "NEW" } else { "OLD" };
    if kind == Kind::MariaDb {
        let keep = "CREATE TRIGGER guard BEFORE UPDATE ON t FOR EACH ROW SET NEW.name = IF(OLD.id = 2, OLD.name, NEW.name)";
        return Vec::from_iter((event == "UPDATE").then(|| keep.to_owned()));
    }
    if kind == Kind::Sqlite {
        return vec![format!(
            "CREATE TRIGGER guard BEFORE {event} ON t WHEN {row}.id = 2 BEGIN SELECT RAISE(IGNORE); END"
        )];
    }
    let trigger = |when: &str, body: &str| {
        format!(
            "CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; END';
             CREATE TRIGGER guard {when} {event} ON t FOR EACH ROW WHEN ({row}.id = 2) EXECUTE FUNCTION guard()"
        )
    };
    let mut ways = vec![
        trigger("BEFORE", "RETURN NULL"),
        format!("CREATE RULE guard AS ON {event} TO t WHERE {row}.id = 2 DO INSTEAD NOTHING"),
    ];
    match event {
        "INSERT" => ways.push(trigger(
            "AFTER",
            "DELETE FROM t WHERE id = NEW.id; RETURN NULL",
        )),
        "UPDATE" => ways.push(trigger("BEFORE", "RETURN OLD")),
        _ => {}
    }
    ways
}

#[test]
fn a_swallowed_change_is_a_reject() {
    let cases = [
        (
            "INSERT",
            "INSERT INTO t VALUES (2, 'Bob'), (3, 'Cy')",
            &["1|Ann", "3|Cy"][..],
        ),
        ("UPDATE", "UPDATE t SET name = 'new'", &["1|new", "2|Bob"]),
        ("DELETE", "DELETE FROM t", &["2|Bob"]),
    ];
    for kind in [Kind::Postgres, Kind::MariaDb, Kind::Sqlite] {
        for (event, change, expected) in cases {
            for swallower in swallowers(kind, event) {
                let db = Pair::new(kind);
                db.both(&format!("{USERS}; INSERT INTO t VALUES (1, 'Ann')"));
                if event != "INSERT" {
                    db.both("INSERT INTO t VALUES (2, 'Bob')");
                }
                db.target.execute(&swallower);
                db.source.execute(change);
                let tables = "tables: [{source: t, deletes: {compareKeysEvery: 0s}}]";
                db.job(tables)
                    .run()
                    .fails("RowRejected")
                    .says("dropped the change");
                let run = db.job(&format!("{TOLERANT}\n{tables}")).run();
                assert_eq!(figure(&run, "rejected"), 1, "{swallower}");
                assert_eq!(db.rows(), expected, "{swallower}");
            }
        }
    }
}

#[test]
fn a_swallowed_row_without_a_key_is_a_reject() {
    for kind in [Kind::Postgres, Kind::Sqlite] {
        for swallower in swallowers(kind, "INSERT") {
            let db = Pair::new(kind);
            db.both(KEYLESS);
            db.target.execute(&swallower);
            db.fill("t", "n, 'x'", 40);
            let run = db
                .job(&format!(
                    "{TOLERANT}\ntables: [{{source: t, writeMode: Insert}}]"
                ))
                .run();
            assert_eq!(
                [figure(&run, "written"), figure(&run, "rejected")],
                [39, 1],
                "{swallower}"
            );
            assert_eq!(db.target.count("t"), 39);
        }
    }
}

#[test]
fn overwrite_notices_a_row_that_can_be_neither_deleted_nor_added() {
    let db = Pair::new(Kind::Postgres);
    db.both("CREATE TABLE t (id int, name text)");
    db.source.insert("t", ["2, 'new'"]);
    db.target.insert("t", ["2, 'old'"]);
    db.target
        .execute("CREATE RULE keep AS ON DELETE TO t DO INSTEAD NOTHING");
    db.target.execute(&swallowers(Kind::Postgres, "INSERT")[0]);
    db.job("tables: [{source: t, writeMode: Overwrite}]")
        .run()
        .fails("Unsupported")
        .says("trigger or rule");
}

#[test]
fn a_trigger_on_one_partition_is_noticed() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(USERS);
    db.fill("t", "n, 'x'", 3);
    db.target.execute(
        "CREATE TABLE whole (id int PRIMARY KEY, name text) PARTITION BY RANGE (id); CREATE TABLE t PARTITION OF whole DEFAULT",
    );
    db.target.execute(&swallowers(Kind::Postgres, "INSERT")[0]);
    db.job("tables: [{source: t, target: whole}]")
        .run()
        .fails("RowRejected")
        .says("dropped the change");
}

#[test]
fn a_view_takes_only_the_rows_that_its_trigger_stores() {
    let triggers = [
        (
            Kind::Postgres,
            "CREATE FUNCTION store() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN INSERT INTO t SELECT NEW.* WHERE NEW.id <> 2; RETURN NEW; END';
             CREATE TRIGGER store INSTEAD OF INSERT ON shown FOR EACH ROW EXECUTE FUNCTION store()",
        ),
        (
            Kind::Sqlite,
            "CREATE TRIGGER store INSTEAD OF INSERT ON shown BEGIN INSERT INTO t SELECT NEW.id, NEW.name WHERE NEW.id <> 2; END",
        ),
    ];
    for (kind, trigger) in triggers {
        let db = Pair::new(kind);
        db.both(KEYLESS);
        db.fill("t", "n, 'x'", 3);
        db.target
            .execute(&format!("CREATE VIEW shown AS SELECT * FROM t; {trigger}"));
        let run = db
            .job(&format!(
                "{TOLERANT}\ntables: [{{source: t, target: shown, writeMode: Insert}}]"
            ))
            .run();
        assert_eq!(figure(&run, "rejected"), 1);
        assert_eq!(db.rows(), ["1|x", "3|x"]);
    }
}

#[test]
fn a_conflict_clause_neither_drops_a_row_nor_replaces_another() {
    for clause in ["IGNORE", "REPLACE"] {
        for mode in ["Upsert", "Insert", "Overwrite"] {
            let db = Pair::new(Kind::Sqlite);
            db.source.execute(USERS);
            db.source.insert("t", ["1, 'Ann'", "2, 'Ann'"]);
            db.target.execute(&format!(
                "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT UNIQUE ON CONFLICT {clause})"
            ));
            db.job(&format!("tables: [{{source: t, writeMode: {mode}}}]"))
                .run()
                .fails("RowRejected");
        }
    }
}

#[test]
fn a_row_that_is_routed_to_a_child_has_landed() {
    let routers = [
        "CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO even VALUES (NEW.*); RETURN NULL; END';
         CREATE TRIGGER route BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id % 2 = 0) EXECUTE FUNCTION route()",
        "CREATE RULE route AS ON INSERT TO t WHERE NEW.id % 2 = 0 DO INSTEAD INSERT INTO even VALUES (NEW.*)",
    ];
    for router in routers {
        for options in ["deletes: {compareKeysEvery: 0s}", "writeMode: Overwrite"] {
            let db = Pair::new(Kind::Postgres);
            db.both(USERS);
            db.target
                .execute(&format!("CREATE TABLE even () INHERITS (t); {router}"));
            db.fill("t", "n, 'x'", 6);
            let job = db.job(&format!("tables: [{{source: t, {options}}}]"));
            job.run().succeeds();
            db.source.execute(
                "DELETE FROM t WHERE id = 2; UPDATE t SET name = 'y' WHERE id > 3; INSERT INTO t VALUES (8, 'z')",
            );
            job.run().succeeds();
            db.assert_equal("t");
            assert_eq!(
                db.target.rows("SELECT id FROM even ORDER BY 1"),
                ["4", "6", "8"]
            );
            job.verify().succeeds();
        }
    }
}

#[test]
fn triggers_and_rules_that_let_rows_pass_reject_nothing() {
    let db = Pair::new(Kind::Postgres);
    db.both(USERS);
    db.target.execute(
        "CREATE TABLE audit (id int); CREATE RULE audit AS ON INSERT TO t DO ALSO INSERT INTO audit VALUES (NEW.id);
         CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.name := upper(NEW.name); RETURN NEW; END';
         CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION shout()",
    );
    db.source.insert("t", ["1, 'Ann'"]);
    let job = db.job("tables: [{source: t}]");
    job.run().succeeds();
    db.source.insert("t", ["2, 'Bob'"]);
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|ANN", "2|BOB"]);
    assert_eq!(db.target.count("audit"), 2);
}

on!(a_row_whose_key_a_trigger_changes_is_rejected: postgres = Postgres, mariadb = MariaDb);

fn a_row_whose_key_a_trigger_changes_is_rejected(db: Pair) {
    db.both(USERS);
    db.target.execute(match db.kind {
        Kind::Postgres => {
            "CREATE FUNCTION renumber() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.id = abs(NEW.id); RETURN NEW; END';
             CREATE TRIGGER renumber BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION renumber()"
        }
        _ => "CREATE TRIGGER renumber BEFORE INSERT ON t FOR EACH ROW SET NEW.id = abs(NEW.id)",
    });
    db.source.insert("t", ["-7, 'Ann'", "2, 'Bob'"]);
    db.job("tables: [{source: t}]")
        .run()
        .fails("RowRejected")
        .says("changed the row's key");
    let job = db.job("tables: [{source: t}]\nerrorLimit: {rows: 1}");
    for _run in 0..2 {
        assert_eq!(figure(&job.run().succeeds(), "rejected"), 1);
        assert_eq!(db.rows(), ["2|Bob"]);
    }
}

on!(a_table_that_another_s_trigger_changes_is_copied_again: postgres = Postgres, mariadb = MariaDb, sqlite = Sqlite);

/// Runs `statement` after each `event` on `table`.
fn add_trigger(db: &Pair, table: &str, event: &str, statement: &str) {
    let head = format!("CREATE TRIGGER on_{table}_{event} AFTER {event} ON {table} FOR EACH ROW");
    db.target.execute(&match db.kind {
        Kind::Postgres => format!(
            "CREATE FUNCTION on_{table}_{event}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {statement}; RETURN NULL; END';
             {head} EXECUTE FUNCTION on_{table}_{event}()"
        ),
        Kind::MariaDb => format!("{head} {statement}"),
        _ => format!("{head} BEGIN {statement}; END"),
    });
}

fn a_table_that_another_s_trigger_changes_is_copied_again(db: Pair) {
    db.both(
        "CREATE TABLE carts (id {int} PRIMARY KEY, worth {int});
         CREATE TABLE items (id {int} PRIMARY KEY, cart {int}, price {int}, FOREIGN KEY (cart) REFERENCES carts (id))",
    );
    db.target
        .execute("CREATE TABLE journal (cart {int}, price {int})");
    add_trigger(
        &db,
        "items",
        "INSERT",
        "INSERT INTO journal VALUES (NEW.cart, NEW.price)",
    );
    add_trigger(
        &db,
        "journal",
        "INSERT",
        "UPDATE carts SET worth = worth + NEW.price WHERE id = NEW.cart",
    );
    db.source.insert("carts", ["1, 7", "2, 0"]);
    db.source.insert("items", ["1, 1, 3", "2, 1, 4"]);
    let job = db.job(
        "tables: [{source: '{carts,items}', watermark: {columns: [id], lateCommits: LookbackOnly, lookback: 0s}}]",
    );
    job.run().succeeds();
    db.assert_equal("carts");

    // The cart lies behind the mark.
    db.source.insert("items", ["3, 1, 5"]);
    job.run().succeeds();
    db.assert_equal("carts");
    job.run().succeeds().never_says("copied again");

    db.job("tables: [{source: carts, writeMode: Insert}, {source: items}]")
        .check()
        .fails("Unsupported")
        .says("cannot put the source's rows back");
}

#[test]
fn triggers_that_keep_changing_each_other_s_table_fail_the_run() {
    let db = Pair::new(Kind::Postgres);
    db.both(
        "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int)",
    );
    db.source
        .execute("INSERT INTO a VALUES (1, 0); INSERT INTO b VALUES (1, 0)");
    db.target
        .execute("INSERT INTO a VALUES (1, 5); INSERT INTO b VALUES (1, 5)");
    add_trigger(&db, "a", "UPDATE", "UPDATE b SET n = n + 1 WHERE NEW.n = 0");
    add_trigger(&db, "b", "UPDATE", "UPDATE a SET n = n + 1 WHERE NEW.n = 0");
    db.job("parallelism: 1\ntables: [{source: '*'}]")
        .run()
        .fails("Unsupported")
        .says("may differ from its source");
}

on!(an_update_clears_no_reference_of_another_table: postgres = Postgres, mariadb = MariaDb, sqlite = Sqlite);

fn an_update_clears_no_reference_of_another_table(db: Pair) {
    db.both("CREATE TABLE t (id {int} PRIMARY KEY, code {int} NOT NULL UNIQUE, n {int})");
    db.target.execute(
        "CREATE TABLE own (code {int}, FOREIGN KEY (code) REFERENCES t (code) ON UPDATE SET NULL)",
    );
    db.target.insert(
        "t",
        ["1, 10, 0", "2, 20, 0", "3, 30, 0", "4, 40, 0", "5, 50, 0"],
    );
    db.target.insert("own", ["10", "50"]);
    db.source.insert(
        "t",
        ["1, 20, 0", "2, 10, 0", "3, 40, 0", "4, 30, 0", "5, 50, 1"],
    );
    db.job("errorLimit: {rows: 2}\ntables: [{source: t}]")
        .run()
        .succeeds();
    assert_eq!(
        db.rows(),
        ["1|10|0", "2|20|0", "3|40|0", "4|30|0", "5|50|1"]
    );
    assert_eq!(
        db.target.rows("SELECT code FROM own ORDER BY 1"),
        ["10", "50"]
    );
    assert_eq!(
        db.target
            .count("redoflow_rejects WHERE reason LIKE '%would clear the references%'"),
        1
    );
}

#[test]
fn rows_that_a_trigger_changes_beside_its_own_are_put_right() {
    let db = Pair::new(Kind::Postgres);
    db.both("CREATE TABLE t (id int PRIMARY KEY, up int, replies int)");
    db.target.execute(
        "CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN UPDATE t SET replies = replies + 1 WHERE id = NEW.up; RETURN NULL; END';
         CREATE TRIGGER tally AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION tally()",
    );
    db.source.insert("t", ["1, NULL, 1", "2, 1, 0"]);
    db.job("tables: [{source: t, watermark: {columns: [id]}}]")
        .run()
        .succeeds();
    db.assert_equal("t");
}

#[test]
fn a_change_that_a_second_copy_would_not_undo_is_refused() {
    let db = Pair::new(Kind::Postgres);
    db.both(
        "CREATE TABLE carts (id int PRIMARY KEY, worth int); CREATE TABLE items (id int PRIMARY KEY, cart int);
         CREATE TABLE audit (id serial PRIMARY KEY, item int)",
    );
    let statements = "UPDATE carts SET worth = worth + 1 WHERE id = NEW.cart; INSERT INTO audit (item) VALUES (NEW.id)";
    add_trigger(&db, "items", "INSERT", statements);
    let beside_items =
        |entry: &str| db.job(&format!("tables: [{{source: items}}, {{source: {entry}}}]"));
    beside_items("carts, versionColumn: worth")
        .check()
        .fails("Unsupported")
        .says("from being put back");
    beside_items("carts, updateWhen: source.worth > target.worth")
        .check()
        .fails("Unsupported")
        .says("from being put back");
    beside_items("audit")
        .check()
        .fails("Unsupported")
        .says("adds rows that the source lacks");

    db.source
        .execute("INSERT INTO items VALUES (1, 1); INSERT INTO audit VALUES (7, 1)");
    beside_items("audit, deletes: {compareKeysEvery: 1h}")
        .run()
        .succeeds();
    db.assert_equal("audit");
}

#[test]
fn rows_that_a_deferred_trigger_judges_together_commit_together() {
    let db = Pair::new(Kind::Postgres);
    db.both(
        "CREATE TABLE t (id int PRIMARY KEY, entry int, amount int); CREATE INDEX ON t (entry)",
    );
    db.target.execute(
        "CREATE FUNCTION balance() RETURNS trigger LANGUAGE plpgsql AS
         'BEGIN ASSERT (SELECT coalesce(sum(amount), 0) FROM t WHERE entry = coalesce(NEW.entry, OLD.entry)) = 0; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER balance AFTER INSERT OR UPDATE OR DELETE ON t
         DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION balance()",
    );
    db.fill(
        "t",
        "n, n % 300, CASE WHEN n <= 300 THEN 5 ELSE -5 END",
        600,
    );
    let job = db
        .job("batchSize: 50\ntables: [{source: t, splitBy: id, deletes: {compareKeysEvery: 0s}}]");
    job.run().succeeds();
    db.source.execute("UPDATE t SET id = 1001 WHERE id = 1");
    job.run().succeeds();
    db.assert_equal("t");
}
