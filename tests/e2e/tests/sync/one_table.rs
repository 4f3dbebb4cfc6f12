//! `--table`.

use redoflow_e2e::{Job, Kind, Outcome, catalog};

use crate::{Pair, figure};

fn run_alone(job: &Job, table: &str) -> Outcome {
    job.spawn(&["run", "--table", table]).finish()
}

fn with_tables(kind: Kind, names: &[&str]) -> Pair {
    let db = Pair::new(kind);
    for name in names {
        db.source.execute(&format!(
            "CREATE TABLE {name} (id {{int}} PRIMARY KEY); INSERT INTO {name} VALUES (1), (2)"
        ));
    }
    db
}

#[test]
fn the_other_tables_keep_their_rows_positions_and_claims() {
    let db = with_tables(Kind::Sqlite, &["orders", "users"]);
    let job = db.job("tables: [{source: '*', target: 'dw_{table}', watermark: {columns: [id]}}]");
    run_alone(&job, "ORDERS").succeeds();
    assert!(!db.target.has_table("dw_users"));
    job.run().succeeds();

    db.source
        .execute("INSERT INTO orders VALUES (3); INSERT INTO users VALUES (3)");
    let position = || job.state()["checkpoint"]["job"]["tables"]["users -> dw_users"].take();
    let claims = || {
        db.target
            .rows("SELECT part FROM redoflow_state WHERE part LIKE 'table/%'")
    };
    let before = (position(), claims());
    assert!(before.0.is_object() && before.1.len() == 2, "{before:?}");
    run_alone(&job, "dw_orders").succeeds();
    assert_eq!((position(), claims()), before);
    assert_eq!(
        [db.target.count("dw_orders"), db.target.count("dw_users")],
        [3, 2]
    );

    job.plain(&["verify", "--table", "orders"]).succeeds();
    job.plain(&["verify", "--table", "users"]).exits(1);
    run_alone(&job, "oders")
        .exits(2)
        .says("did you mean orders?");
}

#[test]
fn entries_that_share_the_target_run_together_and_statements_are_not_divided() {
    let db = with_tables(Kind::Sqlite, &["east", "west", "x1", "x2"]);
    db.source.execute("UPDATE west SET id = id + 2");
    let job = db.job(
        "tables:
- {source: east, target: t}
- {source: west, target: t}
- {source: 'x*', preSql: [DELETE FROM x1, DELETE FROM x2]}
- {source: gone}",
    );
    run_alone(&job, "east").succeeds();
    assert_eq!(db.target.count("t"), 4);
    run_alone(&job, "x1").exits(2).says("cannot run alone");
}

#[test]
fn one_table_s_success_does_not_end_a_run_that_failed() {
    let db = with_tables(Kind::Sqlite, &["broken", "other"]);
    db.source
        .execute("CREATE TABLE log (n {int}); INSERT INTO log VALUES (1)");
    db.target
        .execute("CREATE TABLE broken (id {int} PRIMARY KEY CHECK (id = 1))");
    let job =
        db.job("tables: [{source: log, writeMode: Insert}, {source: broken}, {source: other}]");
    job.run().fails("RowRejected");
    db.source.insert("other", ["3"]);
    assert_eq!(figure(&run_alone(&job, "other").succeeds(), "written"), 1);
    db.source.execute("DELETE FROM broken WHERE id = 2");
    job.run().succeeds();
    assert_eq!(db.target.count("log"), 1);
}

#[test]
fn a_copied_foreign_key_waits_for_its_parent() {
    let db = with_tables(Kind::Postgres, &["parents"]);
    db.source.execute(
        "CREATE TABLE children (id int PRIMARY KEY, parent int REFERENCES parents);
         CREATE INDEX by_parent ON children (parent); INSERT INTO children VALUES (1, 2)",
    );
    let job = db.job("copySchema: true\ntables: [{source: '*'}]");
    run_alone(&job, "children").succeeds();
    assert!(!db.target.has_table("parents"));
    job.run().succeeds();
    let differences = catalog::differences(&db.source, &db.target).concat();
    assert!(differences.is_empty(), "{differences:?}");
}
