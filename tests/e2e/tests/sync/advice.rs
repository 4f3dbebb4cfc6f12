//! Following a message's advice to the letter mends the fault.

use redoflow_e2e::{Kind, Outcome};

use crate::{Pair, USERS};

on_each_database!(adding_a_unique_index);

/// What the first problem says after `lead`.
#[track_caller]
fn advice(check: &Outcome, lead: &str) -> String {
    let message = check.json["message"].as_str().unwrap();
    message
        .split_once(lead)
        .unwrap_or_else(|| panic!("{message}"))
        .1
        .trim_end_matches('`')
        .to_owned()
}

fn adding_a_unique_index(db: Pair) {
    db.source
        .execute(&format!("{USERS}; INSERT INTO t VALUES (1, 'Ann')"));
    db.target.execute(&USERS.replace("PRIMARY KEY", ""));
    let job = db.job("tables: [{source: t}]");
    db.target
        .execute(&advice(&job.check().fails("KeyMissing"), "run: ").replace('`', "\""));
    job.run().succeeds();
    db.assert_equal("t");
}

#[test]
fn a_key_and_an_expression_can_be_pasted_into_the_manifest() {
    let db = Pair::new(Kind::Postgres);
    let create =
        r##"CREATE TABLE t (id int, "#, part" int, "seen at" TYPE, PRIMARY KEY (id, "#, part"))"##;
    db.source.execute(&create.replace("TYPE", "timestamp"));
    db.target.execute(&create.replace("TYPE", "timestamptz"));
    db.source.insert("t", ["1, 2, '2026-03-01 10:00'"]);

    let expression = advice(
        &db.job("tables: [{source: t}]")
            .check()
            .says("`overrideColumns`"),
        "`expression: ",
    );
    let entry = format!(
        "tables:\n- source: t\n  columns:\n  - {{target: id, source: id}}\n  - {{target: '#, part', source: '#, part'}}\n  \
         - target: seen at\n    expression: {expression}\n  primaryKey: "
    );
    let key = advice(
        &db.job(&format!("{entry}[id]")).check().fails("KeyMissing"),
        "`primaryKey: ",
    );
    db.job(&format!("{entry}{key}")).run().succeeds();
    assert_eq!(
        db.target.count("t WHERE \"seen at\" = '2026-03-01 10:00Z'"),
        1
    );
}

/// A bare MODIFY would drop the column's default.
#[test]
fn no_statement_is_offered_that_loses_attributes() {
    let db = Pair::new(Kind::MariaDb);
    db.source.execute(USERS);
    db.target
        .execute(&USERS.replace("(20)", "(20) NOT NULL DEFAULT 'none'"));
    let job = db.job("schemaChanges: Stop\ntables: [{source: t}]");
    job.run().succeeds();
    db.source.execute("ALTER TABLE t MODIFY name varchar(40)");
    job.run()
        .fails("SchemaChanged")
        .says("varchar(40)")
        .says("SHOW CREATE TABLE")
        .never_says("run: ALTER");
}

#[test]
fn check_finds_a_write_that_no_row_could_make() {
    let db = Pair::new(Kind::Postgres);
    db.both(USERS);
    db.target
        .execute("CREATE MATERIALIZED VIEW frozen AS SELECT * FROM t");
    db.job("tables: [{source: t, updateWhen: source.name > target.name}]")
        .check()
        .succeeds();
    db.job("tables: [{source: t, updateWhen: target.age > 1}]")
        .check()
        .fails("ColumnNotFound");
    db.job("tables: [{source: t, target: frozen, writeMode: Insert}]")
        .check()
        .fails("SqlFailed")
        .says("materialized");
    db.target.execute(&format!(
        "ALTER DATABASE {} SET default_transaction_read_only = on",
        db.target.name
    ));
    db.job("tables: [{source: t}]")
        .check()
        .fails("Unsupported")
        .says("read-only");
}
