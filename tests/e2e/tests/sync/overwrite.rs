//! `Overwrite`, and the daily load that is built on it.

use std::collections::BTreeSet;

use redoflow_e2e::Kind;

use crate::{Pair, USERS};

on_each_database!(
    always:
    overwrite_keeps_the_table_and_survives_failure,
    a_daily_load_replaces_only_its_day
);
on_each_server!(a_reader_sees_all_old_rows_or_all_new);

const OVERWRITE: &str = "tables: [{source: t, writeMode: Overwrite}]";

fn overwrite_keeps_the_table_and_survives_failure(db: Pair) {
    db.source.execute(USERS);
    db.target.execute(
        "CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20) UNIQUE); CREATE VIEW names AS SELECT name FROM t",
    );
    db.target.insert("t", ["1, 'old'", "9, 'gone'"]);
    db.source.insert("t", ["1, 'Ann'", "2, 'Bob'"]);
    let job = db.job(OVERWRITE);
    job.run().succeeds();
    assert_eq!(
        db.target.rows("SELECT * FROM names ORDER BY 1"),
        ["Ann", "Bob"]
    );

    db.source.insert("t", ["3, 'Ann'"]);
    job.run().exits(1);
    assert_eq!(db.rows(), ["1|Ann", "2|Bob"]);

    db.source.execute("DELETE FROM t");
    db.fill("t", "n, 'n' || n", 100);
    job.run().succeeds();
    db.source.execute("DELETE FROM t");
    job.run()
        .fails("DeleteLimitExceeded")
        .says("maxDeletePercent");
    assert_eq!(db.target.count("t"), 100);
    db.job(&format!("maxDeletePercent: 100\n{OVERWRITE}"))
        .run()
        .succeeds();
    assert_eq!(db.target.count("t"), 0);
}

#[test]
fn overwrite_keeps_grants_and_leaves_no_stage() {
    let db = Pair::new(Kind::Postgres);
    db.both(USERS);
    db.source.insert("t", ["1, 'Ann'"]);
    db.target
        .execute(&format!("GRANT SELECT ON t TO {}", db.source.name));
    db.job(OVERWRITE).run().succeeds();
    assert_eq!(
        db.target.value(&format!(
            "SELECT has_table_privilege('{}', 't', 'SELECT')::int",
            db.source.name
        )),
        "1"
    );
    assert_eq!(
        db.target
            .rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"),
        ["redoflow_state", "t"]
    );
}

fn a_reader_sees_all_old_rows_or_all_new(db: Pair) {
    db.both(USERS);
    db.fill("t", "n, 'new'", 3000);
    db.target.execute(&format!(
        "INSERT INTO t SELECT n, 'old' FROM {}",
        db.target.series(2000)
    ));
    let job = db.job(&format!("batchSize: 200\n{OVERWRITE}"));
    let mut run = job.spawn(&["run"]);
    let mut reader = db.target.session();
    let mut seen = BTreeSet::new();
    let mut look = || {
        seen.insert(
            reader
                .rows("SELECT name, COUNT(*) FROM t GROUP BY name")
                .join(" "),
        )
    };
    look();
    while run.status().is_none() {
        look();
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    look();
    run.finish().succeeds();
    seen.remove("old|2000");
    assert_eq!(Vec::from_iter(seen), ["new|3000"]);
}

fn a_daily_load_replaces_only_its_day(db: Pair) {
    db.both("CREATE TABLE t (day_key {varchar}(10), amount {int})");
    db.source.insert(
        "t",
        [
            "'2026-02-27', 1",
            "'2026-02-28', 2",
            "'2026-02-28', 3",
            "'2026-03-01', 4",
        ],
    );
    db.target
        .insert("t", ["'2026-02-26', 9", "'2026-02-28', 9"]);
    let spec = "
        schedule: 0 2 * * *
        timeZone: Asia/Shanghai
        variables: [{name: day, offset: -1d}]
        tables:
          - {source: t, writeMode: Overwrite, where: \"day_key = '${day}'\", targetScope: \"day_key = '${day}'\"}";
    let mut job = db.job(spec);
    for _retry in 0..2 {
        job.spawn(&["run", "--at", "2026-02-28T18:00:00Z"])
            .finish()
            .succeeds();
        assert_eq!(db.rows(), ["2026-02-26|9", "2026-02-28|2", "2026-02-28|3"]);
    }
    job.spawn(&["run", "--at", "2026-02-27T18:00:00Z"])
        .finish()
        .succeeds();
    let backfilled = [
        "2026-02-26|9",
        "2026-02-27|1",
        "2026-02-28|2",
        "2026-02-28|3",
    ];
    assert_eq!(db.rows(), backfilled);

    job.spec = spec.replacen("day_key = ", "day_key >= ", 1);
    job.spawn(&["run", "--at", "2026-02-28T18:00:00Z"])
        .finish()
        .says("outside `targetScope`")
        .exits(2);
    assert_eq!(db.rows(), backfilled);
}

#[test]
fn a_late_start_keeps_the_scheduled_day() {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(USERS);
    db.source.insert("t", ["1, 'Ann'"]);
    let spec = "
        schedule: 0 0 1 1 *
        variables: [{name: day, offset: -1d, format: '%m%d'}]
        tables: [{source: t, target: 't_${day}'}]";
    db.job(spec).run().succeeds();
    assert_eq!(db.target.count("t_1231"), 1);
}

#[test]
fn overwrite_is_refused_on_a_table_that_another_resource_writes() {
    let db = Pair::new(Kind::Postgres);
    db.both(USERS);
    db.source.insert("t", ["1, 'Ann'", "2, 'Bob'"]);
    let mut other = db.job("tables: [{source: t, where: id = 1}]");
    other.name = "other".into();
    other.run().succeeds();
    db.job("tables: [{source: t, where: id = 2, writeMode: Overwrite}]")
        .run()
        .exits(1)
        .says("targetScope");
    db.job("tables: [{source: t, where: id = 2, writeMode: Overwrite, targetScope: id > 1}]")
        .run()
        .succeeds();
    db.assert_equal("t");
}
