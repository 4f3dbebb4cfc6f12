//! What `check` prints for a person.

use redoflow_e2e::{Db, Job, Kind};

use crate::Pair;

#[test]
fn many_tables_and_their_problems_fit_a_screen() {
    let db = Pair::new(Kind::Sqlite);
    let create = |index: usize| {
        let key = if index < 170 { "PRIMARY KEY" } else { "" };
        let watermark = ["updated_at", "modified"][index % 2];
        format!("CREATE TABLE t{index} (id INTEGER {key}, {watermark} INTEGER);")
    };
    let all = String::from_iter((0..200).map(create));
    db.source.execute(&format!("BEGIN; {all} COMMIT"));
    let job = db.job("tables: [{source: '*', watermark: {firstOf: [updated_at, modified]}}]");
    let check = job.plain(&["check"]).fails("KeyMissing");
    assert!(check.output().lines().count() < 12, "{}", check.output());
    check
        .says("85  Upsert  by modified")
        .says("170 tables planned, 30 problems")
        .says("and 29 more like it");
}

#[test]
fn verbose_has_each_column_and_each_problem() {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT); CREATE TABLE a (n); \
         CREATE TABLE b (n)",
    );
    let job = db.job("tables: [{source: '*'}]");
    job.plain(&["check"])
        .never_says("note")
        .never_says("b has no key");
    let verbose = job.plain(&["check", "--verbose"]).exits(1);
    verbose
        .says("note  TEXT")
        .says("a has no key")
        .says("b has no key");
}

#[test]
fn the_script_is_all_the_ddl_that_a_run_needs() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, m mood);
         CREATE TABLE u (id int PRIMARY KEY, m mood); INSERT INTO t VALUES (1, 'sad')",
    );
    let job = db.job("errorLimit: {rows: 1}\ntables: [{source: '*'}]");
    let script = job.plain(&["check", "--ddl"]).succeeds().stdout;
    assert!(!db.target.has_table("t"));
    db.target.execute(&script);
    let tables = || db.target.count("pg_tables WHERE schemaname = 'public'");
    let before = tables();
    job.run().succeeds().never_says("CREATE");
    assert_eq!(tables(), before);
    db.assert_equal("t");
}

#[test]
fn the_script_has_the_schema_and_what_follows_the_load() {
    let db = Pair::new(Kind::Postgres);
    db.source
        .execute("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE INDEX by_n ON t (n)");
    let job = db.job("copySchema: true\ntables: [{source: t, target: new.t}]");
    db.target
        .execute(&job.plain(&["check", "--ddl"]).succeeds().stdout);
    assert_eq!(
        db.target
            .count("pg_indexes WHERE schemaname = 'new' AND tablename = 't'"),
        2
    );
}

#[test]
fn a_type_that_has_no_effect_is_named() {
    let db = Pair::new(Kind::Sqlite);
    db.both("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)");
    let job = db.job(
        "typeMappings: [{source: blob, target: text}]\n\
         tables: [{source: t, overrideColumns: [{target: n, type: text}]}]",
    );
    let check = job.plain(&["check"]).succeeds();
    check
        .says("n is INTEGER, and not text")
        .says("no column has the type blob");
}

#[test]
fn entries_that_share_a_table_go_by_their_places() {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO t VALUES (1, 1), (2, 2)",
    );
    db.target
        .execute("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER CHECK (n < 2))");
    let job = db.job(
        "errorLimit: {rows: 1}\n\
         tables: [{source: t, where: id = 1, targetScope: id = 1}, {source: t, where: id \
         = 2, targetScope: id = 2}]",
    );
    for command in ["check", "run", "verify"] {
        job.plain(&[command]).says("t (tables[1])").never_says(" #");
    }
    job.plain(&["rejects"]).says("CHECK").never_says(" #");
    job.run().says("t (tables[1])").never_says(" #");
}

#[test]
fn a_wrong_schedule_gets_a_sentence() {
    let db = Pair::new(Kind::Sqlite);
    for (schedule, words) in [("daily", "five fields"), ("61 * * * *", "minute (0-59)")] {
        let job = db.job(&format!("schedule: '{schedule}'\ntables: [{{source: t}}]"));
        job.check().exits(2).says(words);
    }
}

#[test]
fn a_table_that_the_target_would_not_create_is_found_and_none_is_left() {
    let source = Db::new(Kind::Sqlite);
    source.execute(
        "CREATE TABLE fine (id INTEGER PRIMARY KEY);
         CREATE TABLE odd (id INTEGER PRIMARY KEY, db_row_id INTEGER)",
    );
    // Each finds a name taken.
    for (kind, entry) in [
        (Kind::Postgres, "source: odd"),
        (Kind::MariaDb, "source: odd"),
        (Kind::Sqlite, "source: odd, target: sqlite_odd"),
    ] {
        let target = Db::new(kind);
        if kind == Kind::Postgres {
            target.execute("CREATE TYPE odd AS ENUM ()");
        }
        let spec = format!("tables: [{{source: fine}}, {{{entry}}}]");
        let check = Job::sync(&source, &target, &spec).plain(&["check"]);
        check.exits(1).says("1 problem").says("creating");
        assert!(!target.has_table("fine"));
    }
}
