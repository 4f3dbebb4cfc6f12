//! `redoflow checkpoint reset -f`, and what `checkpoint set` refuses before it looks for a cluster.

use std::process::Command;

use redoflow_e2e::{Db, Job, Kind, Logged, Outcome, binary, eventually_eq, finish};

const TABLE: &str = "CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20));
    INSERT INTO t VALUES (1, 'a'); INSERT INTO t VALUES (2, 'b')";
const T: &str = "tables: [{source: t}]";
const ALL: &str = "SELECT id, name FROM t ORDER BY id";
const SLOTS: &str = "pg_replication_slots WHERE database = current_database()";

fn reset(job: &Job) -> Outcome {
    job.plain(&[
        "checkpoint",
        "reset",
        "--state",
        job.state_dir().to_str().unwrap(),
    ])
}

fn damage_state(job: &Job) {
    std::fs::write(job.state_dir().join("default.test.cdcstream.json"), "{").unwrap();
}

fn made(source: &Db) -> (u64, u64) {
    (source.count(SLOTS), source.count("pg_publication"))
}

fn logged() -> (Db, Db) {
    let source = Logged::Postgres.db();
    source.execute(TABLE);
    (source, Db::new(Kind::Postgres))
}

#[test]
fn it_drops_the_slot_of_a_stopped_stream_whose_next_run_copies_again() {
    let (source, target) = logged();
    let stream = Job::stream(&source, &target, T);
    let running = stream.spawn(&["run"]);
    eventually_eq(|| target.rows_or_none(ALL), source.rows(ALL));
    reset(&stream).fails("RunsOverlapping");
    running.terminate().succeeds();
    let before = stream.state()["checkpoint"].clone();
    assert_eq!(made(&source), (1, 1));

    reset(&stream)
        .succeeds()
        .says(before["logReader"].as_str().unwrap());
    let after = &stream.state()["checkpoint"];
    assert_eq!(made(&source), (0, 0));
    assert!(after["stream"].is_null() && after["lineage"] != before["lineage"]);
    assert_eq!(
        (&after["origin"], &after["epoch"]),
        (&before["origin"], &before["epoch"])
    );
    source.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 'c')");
    stream.run().succeeds();
    assert_eq!(target.rows(ALL), ["2|b", "3|c"]);

    damage_state(&stream);
    stream.run().fails("StateDamaged");
    reset(&stream).succeeds();
    assert_eq!(made(&source), (0, 0));
}

#[test]
fn it_gives_the_sql_when_it_cannot_log_in() {
    let (source, target) = logged();
    let mut stream = Job::stream(&source, &target, T);
    stream.run().succeeds();
    stream.source = source.endpoint().login(&source.name, "wrong");
    reset(&stream)
        .fails("AuthenticationFailed")
        .says("WHERE slot_name = 'redoflow_test_");
    stream.source = source.endpoint();
    reset(&stream).succeeds();
    assert_eq!(made(&source), (0, 0));
}

#[test]
fn it_leaves_what_a_dba_has_made() {
    let (source, target) = logged();
    let name = &source.name;
    source.execute("CREATE PUBLICATION theirs FOR TABLE t");
    source.admin(&format!(
        "SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"
    ));
    let theirs = serde_json::json!({"slot": name, "publication": "theirs"});
    let stream = Job::stream(source.endpoint().with("postgres", theirs), &target, T);
    stream.run().succeeds();
    reset(&stream).succeeds();
    assert_eq!(made(&source), (1, 1));
}

#[test]
fn without_a_slot_it_logs_in_nowhere() {
    let source = Db::new(Kind::Oracle);
    source.execute(&format!(
        "{TABLE}; ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
    ));
    let (proxy, endpoint) = source.proxied();
    let marked = "tables: [{source: t, watermark: {columns: [id]}}]";
    let targets = [Db::new(Kind::Sqlite), Db::new(Kind::Sqlite)];
    let jobs = [
        Job::stream(endpoint.clone(), &targets[0], T),
        Job::sync(endpoint, &targets[1], marked),
    ];
    for (job, target) in jobs.iter().zip(&targets) {
        job.run().succeeds();
        target.execute("UPDATE t SET name = 'tampered' WHERE id = 1");
        let connections = proxy.connections();
        reset(job).succeeds().says("has been reset");
        assert_eq!(proxy.connections(), connections);
        job.run().succeeds();
        assert_eq!(target.rows(ALL), ["1|a", "2|b"]);
    }
}

#[test]
fn bad_usage_is_refused() {
    for (words, complaint) in [
        ("reset", "<KIND/NAME>"),
        ("reset cdc/a -f a.yaml", "cannot be used with"),
        ("reset cdc/a --state a", "cannot be used with"),
        ("reset -f a.yaml -n a", "cannot be used with"),
        ("set cdc/a", "--lsn"),
        ("set cdc/a --lsn 12345", "16/B374D848"),
        ("set cdc/a --gtid binlog.000001:4", "gtid_executed"),
        ("set cdc/a --lsn 0/1 --gtid 0-1-5", "cannot be used with"),
        ("set sj/a --gtid 0-1-5", "--gtid is for a CdcStream"),
    ] {
        let mut command = Command::new(binary("redoflow"));
        command.env("KUBECONFIG", "/dev/null").arg("checkpoint");
        finish(command.args(words.split(' ')))
            .exits(2)
            .says(complaint);
    }
}
