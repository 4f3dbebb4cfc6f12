//! `Upsert`, `Insert` and `Update`, with their options.

use redoflow_e2e::Kind;

use crate::{Pair, USERS, figure};

on_each_database!(
    always:
    upsert_writes_only_what_differs,
    insert_and_update_each_do_their_half,
    composite_keys_and_update_columns,
    conditions_guard_updates,
    mapping_and_filter,
    reserved_and_mixed_case_names,
);

fn upsert_writes_only_what_differs(db: Pair) {
    db.source.execute(USERS);
    db.target.execute("CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20), note {varchar}(9) DEFAULT 'new')");
    db.source.insert(
        "t",
        ["1, 'Ann'", "2, 'bob'", "3, NULL", "4, NULL", "5, 'Eve'"],
    );
    db.target.insert(
        "t",
        [
            "1, 'Ann', 'kept'",
            "2, 'Bob', 'kept'",
            "3, NULL, 'kept'",
            "4, 'Dan', 'kept'",
            "9, 'Own', 'kept'",
        ],
    );

    let job = db.job("tables: [{source: t}]");
    let run = job.run().succeeds();
    assert_eq!(
        db.rows(),
        [
            "1|Ann|kept",
            "2|bob|kept",
            "3|NULL|kept",
            "4|NULL|kept",
            "5|Eve|new",
            "9|Own|kept"
        ]
    );
    assert_eq!(
        ["read", "written", "unchanged"].map(|name| figure(&run, name)),
        [5, 3, 2]
    );
    if db.kind != Kind::Oracle {
        assert_eq!(
            ["inserted", "updated"].map(|name| figure(&run, name)),
            [1, 2]
        );
    }
    assert_eq!(figure(&job.run().succeeds(), "written"), 0);
}

#[test]
fn an_unchanged_row_fires_no_trigger() {
    let db = Pair::new(Kind::Postgres);
    db.both(USERS);
    db.source.insert("t", ["1, 'Ann'", "2, 'Bo'"]);
    db.target.insert("t", ["1, 'Ann'", "2, 'Bob'"]);
    db.target.execute(
        "CREATE TABLE fired (id int, operation text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN INSERT INTO fired VALUES (NEW.id, TG_OP); RETURN NEW; END $$;
         CREATE TRIGGER note BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()",
    );
    db.job("tables: [{source: t}]").run().succeeds();
    assert_eq!(db.target.rows("SELECT * FROM fired"), ["2|UPDATE"]);
}

fn insert_and_update_each_do_their_half(db: Pair) {
    db.both(USERS);
    db.source.insert("t", ["1, 'new'", "2, 'new'"]);
    db.target.insert("t", ["1, 'old'"]);
    db.job("tables: [{source: t, writeMode: Insert}]")
        .run()
        .succeeds();
    assert_eq!(db.rows(), ["1|old", "2|new"]);

    db.source.insert("t", ["3, 'new'"]);
    db.job("tables: [{source: t, writeMode: Update}]")
        .run()
        .succeeds();
    assert_eq!(db.rows(), ["1|new", "2|new"]);
}

fn composite_keys_and_update_columns(db: Pair) {
    db.both("CREATE TABLE t (region {varchar}(5), id {int}, status {int}, born {int}, PRIMARY KEY (region, id))");
    db.source
        .insert("t", ["'eu', 1, 2, 2", "'us', 1, 2, 2", "'us', 2, 1, 2"]);
    db.target.insert("t", ["'eu', 1, 1, 1", "'us', 2, 1, 1"]);
    let run = db
        .job("batchSize: 2\ntables: [{source: t, updateColumns: [status]}]")
        .run()
        .succeeds();
    assert_eq!(db.rows(), ["eu|1|2|1", "us|1|2|2", "us|2|1|1"]);
    assert_eq!(figure(&run, "unchanged"), 1);
}

fn conditions_guard_updates(db: Pair) {
    db.both("CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(9), version {int})");
    db.source.insert(
        "t",
        [
            "1, 'new', 5",
            "2, 'new', 5",
            "3, 'new', 5",
            "4, 'new', NULL",
            "5, 'new', 5",
            "6, 'new', 1",
        ],
    );
    db.target.insert(
        "t",
        [
            "1, 'old', 4",
            "2, 'old', 5",
            "3, 'old', 6",
            "4, 'old', 1",
            "5, 'old', NULL",
        ],
    );
    db.job("tables: [{source: t, versionColumn: version}]")
        .run()
        .succeeds();
    assert_eq!(
        db.rows(),
        [
            "1|new|5", "2|new|5", "3|old|6", "4|old|1", "5|new|5", "6|new|1"
        ]
    );

    db.source.insert("t", ["7, 'new', 9"]);
    db.job(
        "tables: [{source: t, updateWhen: 'target.version > source.version -- downgrades only'}]",
    )
    .run()
    .succeeds();
    assert_eq!(
        db.rows(),
        [
            "1|new|5", "2|new|5", "3|new|5", "4|old|1", "5|new|5", "6|new|1", "7|new|9"
        ]
    );
}

fn mapping_and_filter(db: Pair) {
    db.source
        .execute("CREATE TABLE src (id {int} PRIMARY KEY, name {varchar}(20), secret {int})");
    db.source
        .insert("src", ["1, ' Ann ', 7", "2, 'Bob', 8", "3, 'Cy', 9"]);
    let spec = "
        tables:
          - source: src
            target: t
            filter: name <> 'Bob'
            columns:
              - {source: id, target: k}
              - {expression: 'upper(trim(name))', target: shout}
              - {sourceSql: 'secret + 1', target: next_secret}
          - {source: src, target: public_part, excludeColumns: [secret], where: id > 2}";
    db.job(spec).run().succeeds();
    assert_eq!(
        db.target
            .rows("SELECT k, shout, next_secret FROM t ORDER BY k"),
        ["1|ANN|8", "3|CY|10"]
    );
    assert_eq!(db.target.rows("SELECT * FROM public_part"), ["3|Cy"]);
}

fn reserved_and_mixed_case_names(db: Pair) {
    let columns = r#""key" {int} PRIMARY KEY, "desc" {varchar}(9), "limit" {int}, "group" {int}, "UserName" {varchar}(9), "名 称" {int}"#;
    db.both(&format!(r#"CREATE TABLE "order" ({columns})"#));
    db.fill(r#""order""#, "n, 'd', n, n, 'Ann', n", 40);
    for mode in ["Insert", "Update", "Overwrite"] {
        db.job(&format!(
            "tables: [{{source: order, writeMode: {mode}, splitBy: key}}]"
        ))
        .run()
        .succeeds();
        db.assert_equal(r#""order""#);
    }
    let job = db.job(
        "tables: [{source: order, splitBy: key, watermark: {columns: [limit]}, updateColumns: [username, limit], \
         deletes: {compareKeysEvery: 0s}}]",
    );
    job.run().succeeds();
    db.source.execute(
        r#"UPDATE "order" SET "UserName" = 'Bob', "limit" = 99 WHERE "key" = 7; DELETE FROM "order" WHERE "key" = 8"#,
    );
    job.run().succeeds();
    db.assert_equal(r#""order""#);
}

#[test]
fn known_rows_after_batches_of_new_ones_are_updated_and_never_added_again() {
    for key in [
        "PRIMARY KEY (id)",
        "PRIMARY KEY (id) DEFERRABLE INITIALLY DEFERRED",
    ] {
        let db = Pair::new(Kind::Postgres);
        db.source.execute(USERS);
        db.fill("t", "n, 'new'", 2000);
        db.target.execute(&format!(
            "CREATE TABLE t (id int NOT NULL, name varchar(20) NOT NULL, {key}); INSERT INTO t VALUES (1500, 'old')"
        ));
        let run = db
            .job("batchSize: 300\nparallelism: 1\ntables: [{source: t, primaryKey: [id]}]")
            .run()
            .succeeds();
        assert_eq!(
            ["inserted", "updated"].map(|name| figure(&run, name)),
            [1999, 1],
            "{key}"
        );
        db.assert_equal("t");
    }
}
