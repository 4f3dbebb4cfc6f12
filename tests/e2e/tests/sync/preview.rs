//! `run --dry-run`. The generated cases hold it to every mode and target.

use redoflow_e2e::{Endpoint, Job, Kind, Outcome, temp_dir};
use serde_json::json;

use crate::{Pair, USERS};

on!(a_reader_foresees_each_kind_of_change: postgres = Postgres, mariadb = MariaDb, oracle = Oracle, sqlite = Sqlite);

fn preview(job: &Job) -> Outcome {
    job.spawn(&["run", "--dry-run"]).finish()
}

/// Each as `KIND KEY COLUMNS`, in lower case.
fn samples(preview: &Outcome, table: usize) -> Vec<String> {
    let samples = preview.json["tables"][table]["samples"].as_array().unwrap();
    let describe = |sample: &serde_json::Value| {
        let text = format!("{} {} {}", sample["kind"], sample["key"], sample["columns"]);
        let plain = text.replace(['"', '[', ']', '\\'], "");
        plain.trim_end().to_lowercase()
    };
    let mut samples: Vec<String> = samples.iter().map(describe).collect();
    samples.sort();
    samples
}

/// A login that can only read the target. Other databases have the usual one.
fn reader(db: &Pair) -> Endpoint {
    if db.kind != Kind::Postgres {
        return db.target.endpoint();
    }
    let login = format!("{}_reader", db.target.name);
    db.target.admin(&format!(
        "CREATE USER {login} PASSWORD 'reads'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {login};
         ALTER USER {login} SET default_transaction_read_only = on"
    ));
    db.target.endpoint().login(&login, "reads")
}

fn a_reader_foresees_each_kind_of_change(db: Pair) {
    db.both("CREATE TABLE owners (id {int} PRIMARY KEY)");
    db.source.execute(
        "CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20), owner_id {int}, amount {int})",
    );
    db.target.execute(
        "CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20) NOT NULL UNIQUE, owner_id {int},
           amount {int}, CONSTRAINT positive CHECK (amount > 0), FOREIGN KEY (owner_id) REFERENCES owners (id))",
    );
    db.source.insert("owners", ["1", "2"]);
    db.source
        .insert("t", (1..=5).map(|id| format!("{id}, 'n{id}', 1, 5")));
    let mut job = db.job(
        "errorLimit: {rows: 4}
tables:
- {source: owners, deletes: {compareKeysEvery: 0s}}
- {source: t, deletes: {compareKeysEvery: 0s}, updateWhen: source.amount >= target.amount}",
    );
    job.run().succeeds();
    db.source.execute(
        "UPDATE t SET amount = 6 WHERE id = 1; UPDATE t SET amount = 4 WHERE id = 2;
         DELETE FROM t WHERE id = 3; DELETE FROM owners WHERE id = 2",
    );
    let fitting = ["6, 'n3', 1, 1"];
    let refused = [
        "7, NULL, 1, 1",
        "8, 'n4', 1, 1",
        "9, 'n9', 77, 1",
        "10, 'n10', 1, 0",
    ];
    db.source.insert("t", fitting.iter().chain(&refused));

    let ledger = || db.target.rows("SELECT * FROM redoflow_state ORDER BY 1, 2");
    let before = (job.state(), ledger(), db.rows());
    job.target = reader(&db);
    let foreseen = preview(&job).succeeds();
    assert_eq!((job.state(), ledger(), db.rows()), before);
    assert_eq!(samples(&foreseen, 0), ["delete id=2"]);
    assert_eq!(
        samples(&foreseen, 1),
        [
            "delete id=3",
            "insert id=6",
            "reject id=10",
            "reject id=7",
            "reject id=8",
            "reject id=9",
            "update id=1 amount"
        ],
        "{}",
        foreseen.output()
    );

    let tolerant = job.spec.clone();
    job.spec = tolerant.replace("rows: 4", "rows: 3");
    job.plain(&["run", "--dry-run"])
        .fails("RowRejected")
        .says("would fail");

    job.spec = tolerant;
    job.target = db.target.endpoint();
    let rows = &job.run().succeeds().json["rows"];
    assert_eq!(
        [&rows["written"], &rows["deleted"], &rows["rejected"]],
        [2, 2, 4]
    );
}

#[test]
fn it_starts_at_the_saved_mark_and_leaves_a_running_job_alone() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(USERS);
    db.fill("t", "n, 'secret'", 600);
    let mut job = db.job(
        "tables:
- source: t
  watermark: {columns: [id]}
  overrideColumns: [{target: name, expression: md5(name)}]
  postSql: [SELECT 1]",
    );
    let first = job.plain(&["run", "--dry-run"]).succeeds();
    first
        .says("CREATE TABLE")
        .says("insert 600")
        .says("postSql")
        .never_says("secret");
    assert!(
        job.state().is_null()
            && !db.target.has_table("t")
            && !db.target.has_table("redoflow_state")
    );

    let spec = job.spec.clone();
    job.spec += "\nrateLimit: {rowsPerSecond: 300}";
    let running = job.spawn(&["run"]);
    redoflow_e2e::eventually("it has begun", || db.target.has_table("redoflow_state"));
    job.spec = spec;
    preview(&job).succeeds();
    running.finish().succeeds();

    db.target.execute("UPDATE t SET name = 'mine' WHERE id = 7");
    db.source.insert("t", ["601, 'secret'"]);
    assert_eq!(samples(&preview(&job), 0), ["insert id=601"]);
    let full = job.spawn(&["run", "--dry-run", "--full"]).finish();
    assert_eq!(samples(&full, 0), ["insert id=601", "update id=7 name"]);
}

#[test]
fn the_server_is_asked_which_values_a_column_takes() {
    let columns = [
        (Kind::Postgres, "CREATE TYPE mood AS ENUM ('é');", "mood"),
        (Kind::MariaDb, "", "varchar(20) CHARACTER SET latin1"),
    ];
    for (kind, definition, ty) in columns {
        let db = Pair::new(kind);
        db.source.execute(USERS);
        db.source.insert("t", ["1, 'é'", "2, '仓'"]);
        db.target.execute(&format!(
            "{definition} CREATE TABLE t (id int PRIMARY KEY, name {ty})"
        ));
        let foreseen = preview(&db.job("tables: [{source: t}]")).fails("RowRejected");
        assert_eq!(samples(&foreseen, 0), ["insert id=1", "reject id=2"]);
    }
}

#[test]
fn an_overwrite_that_would_empty_its_table_is_shown_with_its_refusal() {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(USERS);
    db.fill("t", "n, 'a'", 30);
    let job = db.job("tables: [{source: t, writeMode: Overwrite}]");
    job.run().succeeds();
    db.source
        .execute("DELETE FROM t WHERE id > 2; UPDATE t SET name = 'b' WHERE id = 2");
    let foreseen = preview(&job).fails("DeleteLimitExceeded");
    let rows = json!({"insert": 0, "update": 1, "delete": 28, "reject": 0});
    assert_eq!(foreseen.json["rows"], rows);
    assert_eq!(foreseen.json["tables"][0]["fails"], true);
}

#[test]
fn a_missing_file_stays_missing() {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(USERS);
    db.source.insert("t", ["1, 'a'", "2, 'b'"]);
    let folder = temp_dir();
    for scheme in ["jsonl", "sqlite"] {
        let file = folder.path().join(scheme);
        let target = Endpoint::new(format!("{scheme}:{}", file.display()));
        let job = Job::sync(&db.source, target, "tables: [{source: t}]");
        assert_eq!(preview(&job).succeeds().json["rows"]["insert"], 2);
        assert!(!file.exists(), "{scheme}");
    }
}
