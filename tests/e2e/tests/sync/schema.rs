//! `createTables` and `schemaChanges`.

use redoflow_e2e::{Db, Job, Kind};

use crate::{Pair, USERS};

on_each_database!(
    always:
    created_tables_have_the_key_and_not_null,
    added_and_dropped_columns
);
on_each_server!(a_widened_column_is_widened);

fn created_tables_have_the_key_and_not_null(db: Pair) {
    db.source.execute("CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20) NOT NULL, note {int}); INSERT INTO t VALUES (1, 'Ann', 1)");
    db.job("createTables: Never\ntables: [{source: t}]")
        .run()
        .fails("TableNotFound");
    db.job("tables: [{source: t}]").run().succeeds();
    let takes = |row| {
        db.target
            .try_execute(&format!("INSERT INTO t VALUES ({row})"))
            .is_ok()
    };
    assert_eq!(
        ["1, 'Bob', 1", "2, NULL, 1", "2, 'Bob', NULL"].map(takes),
        [false, false, true]
    );
}

fn added_and_dropped_columns(db: Pair) {
    db.source.execute(&format!(
        "{USERS}; INSERT INTO t VALUES (1, 'Ann'); INSERT INTO t VALUES (2, 'Bob')"
    ));
    let spec = |policy| {
        format!("schemaChanges: {policy}\ntables: [{{source: t, watermark: {{columns: [id]}}}}]")
    };
    let mut job = db.job(&spec("Stop"));
    job.run().succeeds();
    db.source
        .execute("ALTER TABLE t ADD age {int}; UPDATE t SET age = 30");
    job.run().fails("SchemaChanged");
    job.spec = spec("Ignore");
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|Ann", "2|Bob"]);
    job.spec = spec("Evolve");
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|Ann|30", "2|Bob|30"]);

    db.source
        .execute("ALTER TABLE t DROP COLUMN name; INSERT INTO t VALUES (3, 40)");
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|Ann|30", "2|Bob|30", "3|NULL|40"]);
}

fn a_widened_column_is_widened(db: Pair) {
    db.source.execute(USERS);
    let job = db.job("tables: [{source: t}]");
    job.run().succeeds();
    db.source.execute(match db.kind {
        Kind::Postgres => "ALTER TABLE t ALTER name TYPE varchar(200)",
        _ => "ALTER TABLE t MODIFY name {varchar}(200)",
    });
    db.source.insert("t", [format!("1, '{}'", "x".repeat(200))]);
    job.run().succeeds();
    db.assert_equal("t");
}

#[test]
fn a_number_that_becomes_text_keeps_its_zeros() {
    for kind in [Kind::Postgres, Kind::MariaDb, Kind::Sqlite] {
        let source = Db::new(Kind::Postgres);
        let target = Db::new(kind);
        source.execute(
            "CREATE TABLE t (id int PRIMARY KEY, zip int); INSERT INTO t VALUES (1, 90210)",
        );
        let job = Job::sync(&source, &target, "tables: [{source: t}]");
        job.run().succeeds();
        source.execute("ALTER TABLE t ALTER zip TYPE text; INSERT INTO t VALUES (2, '00501')");
        if kind == Kind::Sqlite {
            job.run().fails("SchemaChanged").says("is now text");
            target.execute("ALTER TABLE t DROP zip; ALTER TABLE t ADD zip TEXT");
        }
        job.run().succeeds();
        assert_eq!(
            target.rows("SELECT zip FROM t ORDER BY id"),
            ["90210", "00501"]
        );
    }
}

#[test]
fn a_column_that_would_misread_its_new_values_stops_its_table() {
    let db = Pair::new(Kind::Postgres);
    let changes = [
        ("a", "varchar(5)", "bytea USING 'ab'", "is now bytes"),
        ("b", "bytea", "text", "is now text"),
        ("c", "uuid", "text", "is now text"),
        ("d", "date", "text", "is now text"),
        ("e", "boolean", "int USING 1", "is now a number"),
        ("f", "jsonb", "text", "is now text"),
    ];
    for (table, before, ..) in changes {
        db.source.execute(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, v {before})"
        ));
    }
    // The size that the target has says nothing about the source's.
    db.target
        .execute("CREATE TABLE a (id int PRIMARY KEY, v varchar(99))");
    let job = db.job("schemaChanges: Ignore\ntables: [{source: '*'}]");
    job.run().succeeds();
    let convert =
        changes.map(|(table, _, after, _)| format!("ALTER TABLE {table} ALTER v TYPE {after}"));
    db.source.execute(&convert.join("; "));
    for _run in 0..2 {
        let run = job.run().fails("SchemaChanged");
        for (table, .., words) in changes {
            assert!(
                run.mentions(&format!("{words}, and public.{table}.v")),
                "{}",
                run.output()
            );
        }
    }
    db.target.execute(&convert.join("; "));
    job.run().succeeds();
}

#[test]
fn a_column_that_comes_back_as_text_keeps_its_zeros() {
    let db = Pair::new(Kind::Postgres);
    db.source
        .execute("CREATE TABLE t (id int PRIMARY KEY, zip int); INSERT INTO t VALUES (1, 7)");
    let job = db.job("tables: [{source: t}]");
    job.run().succeeds();
    db.source.execute("ALTER TABLE t DROP zip");
    job.run().succeeds();
    db.source
        .execute("ALTER TABLE t ADD zip text DEFAULT '007'");
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|007"]);
}

#[test]
fn a_new_kind_of_type_is_noticed_through_an_edit_of_entries_that_share_a_table() {
    let db = Pair::new(Kind::Postgres);
    db.source
        .execute("CREATE TABLE t (id int PRIMARY KEY, zip int); INSERT INTO t VALUES (1, 7)");
    let spec = |cut: u8| {
        format!("tables: [{{source: t, where: id < {cut}}}, {{source: t, where: id >= {cut}}}]")
    };
    let mut job = db.job(&spec(5));
    job.run().succeeds();
    db.source
        .execute("ALTER TABLE t ALTER zip TYPE text USING '00' || zip");
    job.spec = spec(6);
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|007"]);
}

#[test]
fn a_column_under_a_view_takes_the_values_that_fit() {
    let db = Pair::new(Kind::Postgres);
    db.both("CREATE TABLE t (id int PRIMARY KEY, name varchar(3))");
    db.target.execute("CREATE VIEW names AS SELECT name FROM t");
    let job = db.job("tables: [{source: t}]");
    job.run().succeeds();
    db.source
        .execute("ALTER TABLE t ALTER name TYPE varchar(9); INSERT INTO t VALUES (1, 'Ann')");
    job.check().succeeds();
    job.run().succeeds().says("view names");
    db.assert_equal("t");
    db.source.insert("t", ["2, 'Barbara'"]);
    job.run().fails("RowRejected");
}

#[test]
fn times_do_not_shift_when_their_column_gains_a_zone() {
    let db = Pair::new(Kind::Postgres);
    db.source
        .execute("CREATE TABLE t (id int PRIMARY KEY, at timestamp); INSERT INTO t VALUES (1, '2026-07-01 12:00')");
    let jobs = [
        db.job("tables: [{source: t}]"),
        db.job("tables: [{source: t, target: local}]"),
    ];
    let [converted, mut mapped] = jobs;
    mapped.name = "mapped".into();
    converted.run().succeeds();
    mapped.run().succeeds();
    let convert = "ALTER TABLE t ALTER at TYPE timestamptz USING at AT TIME ZONE 'Europe/Berlin'";
    db.source.execute(convert);
    for _run in 0..2 {
        converted
            .run()
            .fails("SchemaChanged")
            .says("is now a time with a zone");
    }
    db.target.execute(convert);
    converted.run().succeeds();
    db.assert_equal("t");

    let columns =
        "[{target: id, source: id}, {target: at, expression: at at time zone 'Europe/Berlin'}]";
    mapped.spec = format!("tables: [{{source: t, target: local, columns: {columns}}}]");
    mapped.run().succeeds();
    assert_eq!(db.target.count("local WHERE at = '2026-07-01 12:00'"), 1);
}

on!(integer_keys_grow_as_far_as_mysql_lets_them: mariadb = MariaDb; and mysql);

fn integer_keys_grow_as_far_as_mysql_lets_them(db: Pair) {
    db.both("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY); CREATE TABLE parent (id int PRIMARY KEY)");
    db.target
        .execute("CREATE TABLE child (parent int, FOREIGN KEY (parent) REFERENCES parent (id))");
    let job = db.job("tables: [{source: t}, {source: parent}]");
    job.run().succeeds();
    db.source.execute(
        "ALTER TABLE t MODIFY id bigint unsigned AUTO_INCREMENT; INSERT INTO t VALUES (18446744073709551614);
         ALTER TABLE parent MODIFY id bigint; INSERT INTO parent VALUES (1)",
    );
    job.run().succeeds().says("parent.id is not widened");
    db.assert_equal("t");
    db.assert_equal("parent");
}
