//! `overrideColumns`.

use redoflow_e2e::{Db, Job, Kind};

use crate::{Pair, figure};

const MD5_OF_A: &str = "0cc175b9c0f1b6a831c399e269772661";

fn people() -> Pair {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT, nick TEXT, age INTEGER);
         CREATE TABLE other (id INTEGER PRIMARY KEY, n INTEGER);
         INSERT INTO t VALUES (1, 'a', 'Ann', 30), (2, NULL, 'Bob', 40); \
         INSERT INTO other VALUES (1, 2)",
    );
    db
}

#[test]
fn a_pattern_overrides_the_tables_that_have_the_columns() {
    let db = people();
    let job = db.job(
        "
         tables:
         - source: '*'
           overrideColumns:
           - {target: EMAIL, expression: md5(email)}
           - {target: name, source: nick}
           - {target: months, sourceSql: age * 12}",
    );
    job.run().succeeds();
    let names = |table| {
        db.target
            .rows(&format!("SELECT name FROM pragma_table_info('{table}')"))
    };
    assert_eq!(names("t"), ["id", "email", "name", "age", "months"]);
    assert_eq!(db.rows()[0], format!("1|{MD5_OF_A}|Ann|30|360"));
    db.assert_equal("other");
    job.verify().succeeds();
}

#[test]
fn a_mistake_never_lets_the_plain_values_through() {
    let db = people();
    for (source, mapping) in [
        ("t", "{target: emial, expression: md5(emial)}"),
        ("'*'", "{target: emial, expression: md5(emial)}"),
        ("'*'", "{target: email, expression: md5(emial)}"),
        ("'*'", "{target: email, sourceSql: hex(emial)}"),
    ] {
        let job = db.job(&format!(
            "tables: [{{source: {source}, overrideColumns: [{mapping}]}}]"
        ));
        job.run().fails("ColumnNotFound").says("emial");
        assert!(!db.target.has_table("t"), "{mapping}");
    }
    let typed = "excludeColumns: [email], overrideColumns: [{target: email, type: text}]";
    db.job(&format!("tables: [{{source: t, {typed}}}]"))
        .run()
        .succeeds();
    assert_eq!(db.rows(), ["1|Ann|30", "2|Bob|40"]);
}

#[test]
fn an_edit_voids_the_marks_only_if_it_changes_values() {
    let db = people();
    db.source.execute("INSERT INTO t (id) VALUES (3), (4), (5)");
    let spec = |mappings: &str| {
        let watermark = "watermark: {columns: [id], lookback: 0s}";
        format!("tables: [{{source: t, {watermark}, overrideColumns: [{mappings}]}}]")
    };
    let mut job = db.job(&spec(""));
    job.run().succeeds();
    job.spec = spec("{target: age, type: bigint}");
    assert!(figure(&job.run().succeeds(), "read") <= 1);
    job.spec = spec("{target: email, expression: md5(email)}, {target: old, expression: age > 35}");
    job.run().succeeds();
    assert_eq!(db.rows()[0], format!("1|{MD5_OF_A}|Ann|30|0"));
}

#[test]
fn a_masked_column_that_is_renamed_is_not_copied_plain() {
    let source = Db::new(Kind::Sqlite);
    let target = Db::new(Kind::Sqlite);
    for table in ["a", "b"] {
        source.execute(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, email text); INSERT INTO {table} VALUES (1, 'secret')"
        ));
    }
    let spec =
        "tables: [{source: '*', overrideColumns: [{target: email, expression: md5(email)}]}]";
    let job = Job::sync(&source, &target, spec);
    job.run().succeeds();
    source.execute("ALTER TABLE a RENAME COLUMN email TO mail");
    job.run().fails("SchemaChanged").says("mail may hold");
    assert!(!target.rows("SELECT * FROM a")[0].contains("secret"));
}
