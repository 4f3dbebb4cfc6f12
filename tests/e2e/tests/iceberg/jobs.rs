//! The modes of a SyncJob, partitions, and what is refused.

use redoflow_e2e::{Db, Endpoint, Job, Kind, Lake};
use serde_json::json;

use crate::{T, assert_mirrors, files, source};

#[test]
fn a_job_upserts_deletes_and_is_verified_through_the_catalog() {
    let source = source(Kind::Sqlite, 100);
    let lake = Lake::catalog();
    let target = lake.endpoint_with(json!({"catalogPath": "/secured"}));
    let spec =
        "tables: [{source: t, watermark: {columns: [version]}, deletes: {compareKeysEvery: 0s}}]";
    let mut job = Job::sync(
        &source,
        target
            .clone()
            .secret("username", "loader")
            .secret("password", "s3cret &"),
        spec,
    );
    source.execute("UPDATE t SET version = id");
    job.check().succeeds();
    job.run().succeeds();
    assert_eq!(files(&lake, "t"), [1, 0]);

    source.execute(
        "UPDATE t SET name = 'changed', version = 200 WHERE id = 7; DELETE FROM t WHERE id IN (1, 50);
         INSERT INTO t VALUES (101, NULL, 201)",
    );
    job.run().succeeds();
    assert_mirrors(&lake, &source);
    assert_ne!(files(&lake, "t")[1], 0);
    job.verify().succeeds();

    source.execute("UPDATE t SET name = 'unseen' WHERE id = 9; DELETE FROM t WHERE id = 10");
    job.verify().exits(1).says("id=9");
    job.plain(&["verify", "--repair"]).succeeds();
    assert_mirrors(&lake, &source);

    job.target = job.target.secret("AWS_SECRET_ACCESS_KEY", "wrong");
    job.check().fails("PermissionDenied");
    job.target = job.target.secret("password", "wrong");
    job.check().fails("AuthenticationFailed");
    job.target = target;
    job.check().fails("AuthenticationFailed").says("token");
}

#[test]
fn writes_that_depend_on_the_stored_row_read_it() {
    let source = source(Kind::Sqlite, 4);
    let lake = Lake::folder();
    let mut job = Job::sync(&source, &lake, T);
    job.run().succeeds();
    let mut after = |change: &str, options: &str| {
        source.execute(change);
        job.spec = format!("tables: [{{source: t, {options}}}]");
        job.run().succeeds();
        lake.rows("SELECT * FROM @t ORDER BY id").join(" ")
    };
    assert_eq!(
        after(
            "UPDATE t SET name = 'a', version = id - 2",
            "versionColumn: version"
        ),
        "1|row 1|1 2|row 2|1 3|a|1 4|a|2"
    );
    assert_eq!(
        after(
            "DELETE FROM t WHERE id > 2; INSERT INTO t VALUES (5, 'b', 5)",
            "writeMode: Insert"
        ),
        "1|row 1|1 2|row 2|1 3|a|1 4|a|2 5|b|5"
    );
    assert_eq!(
        after(
            "UPDATE t SET id = 6 WHERE id = 2",
            "writeMode: Update, updateColumns: [name]"
        ),
        "1|a|1 2|row 2|1 3|a|1 4|a|2 5|b|5"
    );
    assert_eq!(
        after(
            "UPDATE t SET name = 'c', version = 9",
            "excludeColumns: [name]"
        ),
        "1|a|9 2|row 2|1 3|a|1 4|a|2 5|b|9 6|NULL|9"
    );
    assert_eq!(
        after(
            "DELETE FROM t WHERE id = 1",
            "excludeColumns: [name], deletes: {compareKeysEvery: 0s}, markDeleted: {column: name, value: gone}"
        ),
        "1|gone|9 2|gone|1 3|gone|1 4|gone|2 5|NULL|9 6|NULL|9"
    );
}

#[test]
fn rows_without_a_key_are_appended_once_even_without_the_saved_state() {
    let source = Db::new(Kind::Sqlite);
    source.execute("CREATE TABLE t (n {int}, name {varchar}(9)); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (2, 'b')");
    let lake = Lake::folder();
    let spec = "tables: [{source: t, writeMode: Insert, watermark: {columns: [n]}}]";
    let job = Job::sync(&source, &lake, spec);
    job.run().succeeds();
    let outdated = job.twin();
    source.insert("t", ["2, 'late'", "3, 'c'"]);
    job.run().succeeds();
    source.insert("t", ["4, 'd'"]);
    outdated.run().succeeds();
    source.insert("t", ["5, 'e'"]);
    Job::sync(&source, &lake, spec).run().succeeds();
    assert_eq!(
        lake.rows("SELECT * FROM @t ORDER BY n, name"),
        source.rows("SELECT * FROM t ORDER BY n, name")
    );
}

#[test]
fn overwrite_replaces_a_table_or_a_partition_in_one_snapshot() {
    let source = Db::new(Kind::Sqlite);
    source.execute(&format!(
        "CREATE TABLE t (id {{int}} PRIMARY KEY, day {{date}}, region {{varchar}}(9));
         INSERT INTO t SELECT n, '2024-01-0' || (1 + n % 2), CASE WHEN n > 2 THEN 'é/' || (n % 3) END FROM {}",
        source.series(60)
    ));
    let lake = Lake::catalog();
    let target = lake.endpoint_with(json!({"partitionBy": {"t": ["day", "region"]}}));
    let mut job = Job::sync(
        &source,
        target,
        "tables: [{source: t, writeMode: Overwrite}]",
    );
    job.run().succeeds();
    job.run().succeeds();
    assert_eq!(files(&lake, "t"), [8, 0]);

    source.execute("DELETE FROM t WHERE id <= 6");
    let scoped = |filter: &str| {
        format!(
            r#"tables: [{{source: t, writeMode: Overwrite, where: "{filter}", targetScope: "day = '2024-01-01'"}}]"#
        )
    };
    job.spec = scoped("day = '2024-01-01'");
    job.run().succeeds();
    let by_day = "SELECT day, count(*), min(id) FROM @t GROUP BY day ORDER BY day";
    assert_eq!(lake.rows(by_day), ["2024-01-01|27|8", "2024-01-02|30|1"]);
    assert_eq!(
        lake.rows("SELECT id FROM @t WHERE region IS NULL AND day = '2024-01-02'"),
        ["1"]
    );
    job.verify().succeeds();

    job.spec = scoped("id > 0");
    job.run().fails("InvalidSpec").says("27 rows lie outside");
    job.spec = scoped("id = 8");
    job.run().fails("DeleteLimitExceeded");
    assert_eq!(lake.metadata("t")["snapshots"].as_array().unwrap().len(), 3);
}

#[test]
fn a_keyed_table_is_partitioned_by_times_in_its_key() {
    let source = Db::new(Kind::Postgres);
    source.execute(
        "CREATE TABLE t (id int, seen timestamptz, name text, PRIMARY KEY (seen, id));
         INSERT INTO t SELECT n, timestamptz '1969-12-30 23:30+00' + n % 4 * interval '1 day', 'a'
           FROM generate_series(1, 40) n",
    );
    let lake = Lake::folder();
    let transforms = ["year", "month", "day", "hour"];
    let partitions = transforms.map(|it| (format!("by_{it}"), json!([format!("{it}(seen)")])));
    let target = lake.endpoint_with(json!({"partitionBy": serde_json::Map::from_iter(partitions)}));
    let entries = transforms
        .map(|it| format!("{{source: t, target: by_{it}, deletes: {{compareKeysEvery: 0s}}}}"));
    let job = Job::sync(
        &source,
        target,
        &format!("tables: [{}]", entries.join(", ")),
    );
    job.run().succeeds();
    assert_eq!(
        transforms.map(|it| files(&lake, &format!("by_{it}"))[0]),
        [2, 2, 4, 4]
    );
    source.execute("UPDATE t SET seen = seen + interval '1 day' WHERE id = 1; UPDATE t SET name = 'b' WHERE id IN (5, 6)");
    job.run().succeeds();
    let one_hour =
        "WHERE seen BETWEEN '1970-01-01 23:00:00+00' AND '1970-01-01 23:59:59+00' ORDER BY id";
    for transform in transforms {
        assert_eq!(
            lake.rows(&format!("SELECT id, name FROM @by_{transform} {one_hour}")),
            source.rows(&format!("SELECT id, name FROM t {one_hour}"))
        );
    }
    job.verify().succeeds();
}

#[test]
fn check_refuses_what_cannot_be_honoured() {
    let source = source(Kind::Sqlite, 1);
    let lake = Lake::folder();
    let cases = [
        ("id", "updateWhen: 'source.version > 1'", "updateWhen"),
        ("id", "targetScope: 'id = 1'", "targetScope"),
        ("id", "preSql: ['DELETE FROM t']", "preSql"),
        (
            "id",
            "writeMode: Insert, markDeleted: {column: gone, value: gone}, deletes: {compareKeysEvery: 0s}",
            "markDeleted",
        ),
        (
            "id",
            "writeMode: Overwrite, targetScope: 'version = 1'",
            "whole partitions",
        ),
        ("id", "target: '\"..\"'", "name of a folder"),
        ("name", "writeMode: Upsert", "not in its key"),
        ("day(id)", "writeMode: Upsert", "cannot fill the partition"),
        ("nane", "writeMode: Upsert", "no column nane"),
    ];
    for (partition, options, refusal) in cases {
        let target = lake.endpoint_with(json!({"partitionBy": {"t": [partition]}}));
        let check = Job::sync(
            &source,
            target,
            &format!("tables: [{{source: t, {options}}}]"),
        )
        .check();
        assert_ne!(check.says(refusal).code, Some(0));
    }
    assert!(!lake.path().exists());

    let keyless = Job::sync(&source, Endpoint::new("iceberg://127.0.0.1:1/lake"), T)
        .env("AWS_EC2_METADATA_DISABLED", "true");
    let mut command = keyless.command(&["check"]);
    redoflow_e2e::finish(command.env_remove("AWS_ACCESS_KEY_ID")).fails("SecretMissing");
}

#[test]
fn a_job_does_not_remove_the_rows_of_another_resource() {
    let lake = Lake::folder();
    let (few, many) = (source(Kind::Sqlite, 2), source(Kind::Sqlite, 4));
    let mut other = Job::sync(&many, &lake, T);
    other.name = "other".into();
    other.run().succeeds();
    let job = Job::sync(&few, &lake, "tables: [{source: t, writeMode: Overwrite}]");
    job.run().exits(1).says("other");
    assert_mirrors(&lake, &many);
    job.plain(&["disown", "other"]).succeeds();
    job.run().succeeds();
    assert_mirrors(&lake, &few);
}
