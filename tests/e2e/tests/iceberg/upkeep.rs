//! Compaction and expiry, and tables that other engines have written.

use redoflow_e2e::{Job, Kind, Lake, Logged, eventually_eq, setting};
use serde_json::json;

use crate::{T, assert_mirrors, files, fill, source};

fn count_in(lake: &Lake, folder: &str) -> usize {
    std::fs::read_dir(lake.path().join(folder)).unwrap().count()
}

#[test]
fn many_commits_leave_few_files_and_snapshots() {
    let rows = setting("ICEBERG_ROWS", 25_000);
    let source = fill(Logged::Postgres.db(), rows);
    let lake = Lake::folder();
    let properties = json!({"history.expire.max-snapshot-age-ms": "0", "history.expire.min-snapshots-to-keep": "2"});
    let target = lake.endpoint_with(json!({"commitInterval": "0s", "tableProperties": properties}));
    let job = Job::stream(&source, target, T);
    job.run().succeeds();
    let running = job.spawn(&["run"]);
    let last_commit = || {
        let properties = lake.metadata("t")["properties"].take();
        let mut receipts = properties.as_object().unwrap().iter();
        receipts
            .find(|(name, _)| name.starts_with("redoflow.commit."))
            .unwrap()
            .1
            .clone()
    };
    let mut session = source.session();
    for round in 1..=setting("ICEBERG_COMMITS", 30) {
        let before = last_commit();
        session.execute(&format!(
            "BEGIN; UPDATE t SET version = version + 1 WHERE id IN (1, {}); DELETE FROM t WHERE id = {} % {rows};
             INSERT INTO t VALUES ({}, 'new', 0); COMMIT",
            rows + round - 1,
            round * 997,
            rows + round
        ));
        eventually_eq(|| last_commit() != before, true);
    }
    running.terminate();
    let totals = "SELECT count(*), sum(id), sum(version), max(version) FROM";
    assert_eq!(
        lake.rows(&format!("{totals} @t")),
        source.rows(&format!("{totals} t"))
    );
    let [data, deletes] = files(&lake, "t");
    assert!(data <= 10 && deletes <= 10, "{data} and {deletes}");
    assert!(lake.metadata("t")["snapshots"].as_array().unwrap().len() <= 13);
    assert!(count_in(&lake, "t/data") <= 45);
    assert!(count_in(&lake, "t/metadata") <= 80);
}

#[test]
fn a_table_that_is_upserted_whole_keeps_no_deletes() {
    let source = source(Kind::Sqlite, 50);
    let lake = Lake::folder();
    let job = Job::sync(&source, &lake, T);
    job.run().succeeds();
    source.execute("UPDATE t SET version = 2");
    job.run().succeeds();
    assert_eq!(files(&lake, "t"), [1, 0]);
    assert_mirrors(&lake, &source);
}

#[test]
fn the_files_and_position_deletes_of_another_engine_are_read() {
    let source = source(Kind::Sqlite, 10);
    let lake = Lake::catalog();
    // A table bucket refuses the names of DuckDB's manifest lists.
    let elsewhere = json!({"write.metadata.path": format!("s3://plain/{}", lake.namespace)});
    let job = Job::sync(
        &source,
        lake.endpoint_with(json!({"tableProperties": elsewhere})),
        T,
    );
    job.run().succeeds();
    let table = format!("other.{}.t", lake.namespace);
    lake.rows(&format!(
        "ATTACH 'lake' AS other (TYPE iceberg, ENDPOINT 'http://{}', AUTHORIZATION_TYPE 'none', \
           ACCESS_DELEGATION_MODE 'none', DISABLE_MULTI_TABLE_COMMIT true);
         DELETE FROM {table} WHERE id IN (2, 3); INSERT INTO {table} VALUES (3, 'theirs', 1), (11, 'extra', 1)",
        lake.address()
    ));
    let report = job.verify().exits(1);
    report
        .says("id=2")
        .says("id=3")
        .says("id=11")
        .never_says("id=4");
    job.plain(&["verify", "--repair"]).succeeds();
    assert_mirrors(&lake, &source);
    Job::sync(
        &source,
        &lake,
        "tables: [{source: t, writeMode: Overwrite}]",
    )
    .run()
    .succeeds();
    assert_eq!(files(&lake, "t"), [1, 0]);
    assert_mirrors(&lake, &source);
}
