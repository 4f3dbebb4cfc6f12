//! SyncJobs in pods.

use redoflow_e2e::{Job, Kind, eventually, eventually_eq};
use serde_json::json;

use crate::{ALL, JOB, Scene, T};

#[test]
fn a_scheduled_job_is_checked_and_then_merges_only_what_is_new() {
    let Scene {
        cluster, source, ..
    } = Scene::new("merge", Kind::Oracle);
    let target = source.sibling();
    source.execute("ALTER TABLE t ADD version NUMBER(10) DEFAULT 1 NOT NULL; INSERT INTO t VALUES (2, 'b', 2); INSERT INTO t VALUES (3, 'c', 3)");
    let mut job = Job::sync(
        &source,
        &target,
        "schedule: '0 0 29 2 *'\ntables: [{source: t, watermark: {columns: [version]}}]",
    );
    cluster.apply(&job);
    cluster.await_condition(JOB, "Ready=True CheckPassed");
    assert!(!target.has_table("t"));

    cluster.redoflow("trigger sj/test --wait").succeeds();
    source.execute(
        "UPDATE t SET name = 'B', version = 4 WHERE id = 2; INSERT INTO t VALUES (4, 'd', 5)",
    );
    cluster.redoflow("trigger sj/test --wait").succeeds();
    assert_eq!(target.rows(ALL), source.rows(ALL));
    let status = cluster.status(JOB);
    // The row at the mark is read again, as another may since have got its version.
    assert_eq!(
        (
            &status["rows"]["read"],
            &status["watermarks"][0]["watermark"]
        ),
        (&3.into(), &"5".into()),
        "{status}"
    );
    cluster.kubectl("get redoflow").says("Succeeded");

    target.execute("DELETE FROM t WHERE id = 1");
    cluster.redoflow("trigger sj/test --verify --wait").exits(1);
    assert_eq!(cluster.status(JOB)["verify"]["rows"]["missing"], 1);
    cluster.await_condition(JOB, "Degraded=True RowsDiffer");
    cluster
        .kubectl("logs --tail=-1 -l redoflow.dev/task=verify")
        .says("a row differs")
        .says("ID=1");
    cluster.redoflow("trigger sj/test --full --wait").succeeds();
    assert_eq!(target.rows(ALL), source.rows(ALL));

    source.execute("ALTER TABLE t RENAME TO gone");
    cluster.redoflow("trigger sj/test --wait").exits(1);
    cluster.await_condition(JOB, "Stalled=True TableNotFound");
    cluster
        .redoflow("status sj/test")
        .exits(1)
        .says("TableNotFound");
    job.spec = "schedule: '* * * * *'\ntables: [{source: gone, target: t}]".into();
    cluster.apply(&job);
    cluster.await_condition(JOB, "Ready=True Succeeded");
    cluster
        .kubectl("get events --field-selector reason=TableNotFound -o name")
        .says("event/");
}

#[test]
fn a_job_without_a_schedule_runs_once() {
    let scene = Scene::new("once", Kind::Postgres);
    let mut job = scene.job(T);
    scene.cluster.apply(&job);
    scene.cluster.await_condition(JOB, "Ready=True Succeeded");
    scene.source.insert("t", ["2, 'b'"]);
    job.spec = format!("batchSize: 10\n{T}");
    scene.cluster.apply(&job);
    scene.cluster.await_condition(JOB, "Ready=True Succeeded");
    assert_eq!(scene.target.rows(ALL), ["1|a"]);

    job.spec = "tables: [{source: t}, {source: t, target: u}]".into();
    scene.cluster.apply(&job);
    let message = scene
        .cluster
        .await_condition(JOB, "Ready=False AwaitingRun");
    assert!(message.contains("spec.tables[1]"), "{message}");
    scene.cluster.redoflow("suspend sj/test").succeeds();
    scene.cluster.redoflow("trigger sj/test --wait").succeeds();
    assert_eq!(scene.target.count("u"), 2);
    scene.cluster.await_condition(JOB, "Ready=False Suspended");
    scene.cluster.redoflow("resume sj/test").succeeds();
    scene.cluster.await_condition(JOB, "Ready=True Succeeded");
}

#[test]
fn a_run_is_previewed_and_one_table_is_run_and_compared_alone() {
    let scene = Scene::new("preview", Kind::Postgres);
    let cluster = &scene.cluster;
    cluster.apply(&scene.job("tables: [{source: t}, {source: t, target: u$$}]"));
    cluster.await_condition(JOB, "Ready=True Succeeded");
    let first = cluster.status(JOB);
    scene
        .source
        .execute("UPDATE t SET name = 'b'; INSERT INTO t VALUES (2, 'c')");

    let annotations = r#"{"metadata":{"annotations":{"redoflow.dev/trigger":"1 --dry-run"}}}"#;
    cluster
        .try_kubectl(
            "patch sj/test --type=merge --patch-file=/dev/stdin",
            annotations,
        )
        .succeeds();
    eventually_eq(
        || cluster.status(JOB)["preview"]["result"].take(),
        "WouldSucceed",
    );
    let rows = json!({"insert": 1, "update": 1, "delete": 0, "reject": 0});
    assert_eq!(cluster.status(JOB)["preview"]["tables"][1]["rows"], rows);
    cluster
        .kubectl("logs --tail=-1 -l redoflow.dev/task=preview")
        .says("id=2");
    assert_eq!(scene.target.rows(ALL), ["1|a"]);

    cluster
        .redoflow("trigger sj/test --table u$$ --wait")
        .succeeds();
    assert_eq!([scene.target.count("t"), scene.target.count("u$$")], [1, 2]);
    cluster
        .redoflow("trigger sj/test --table typo --wait")
        .exits(1)
        .says("no target or source table typo");
    cluster
        .redoflow("trigger sj/test --table t --verify --wait")
        .exits(1)
        .says("1 missing");
    cluster.await_condition(JOB, "Degraded=True RowsDiffer");
    cluster.await_condition(JOB, "Ready=True Succeeded");
    let status = cluster.status(JOB);
    assert_eq!(status["lastSuccessTime"], first["lastSuccessTime"]);
    assert_eq!(status["tableRows"][0]["rows"]["written"], 2, "{status}");
    assert_eq!(status["tableRows"][1], first["tableRows"][0], "{status}");
    let job = status["tableRows"][0]["job"].as_str().unwrap();
    cluster
        .kubectl(&format!("logs job/{job}"))
        .says("the rows of a table");
}

#[test]
fn comparisons_at_an_interval_notice_a_difference_and_its_end() {
    let scene = Scene::new("compared", Kind::Postgres);
    let cluster = &scene.cluster;
    cluster.apply(&scene.job(&format!("verifyEvery: 8s\n{T}")));
    let result = || cluster.status(JOB)["verify"]["result"].take();
    eventually_eq(result, "Equal");
    scene.target.execute("UPDATE t SET name = 'wrong'");
    cluster.await_condition(JOB, "Degraded=True RowsDiffer");
    scene.target.execute("UPDATE t SET name = 'a'");
    eventually_eq(result, "Equal");
    assert!(!cluster.status(JOB).to_string().contains("RowsDiffer"));
}

#[test]
fn the_longest_name_has_room_for_a_worker_s_number() {
    let scene = Scene::new("long-name", Kind::Postgres);
    let mut job = scene.job(&format!(
        "workers: 11\npod: {{nodeSelector: {{disk: none}}}}\n{T}"
    ));
    job.name = "n".repeat(50);
    scene.cluster.apply(&job);
    let pods = || scene.cluster.get("pods")["items"].as_array().unwrap().len();
    eventually_eq(pods, 11);
}

#[test]
fn four_pods_share_a_run_and_one_of_them_is_killed() {
    let scene = Scene::new("workers", Kind::Postgres);
    scene.source.execute(&format!(
        "INSERT INTO t SELECT n + 1, 'x' FROM {}; ANALYZE t",
        scene.source.series(400_000)
    ));
    let mut job = scene.job(&format!(
        "workers: 4\nparallelism: 1\nrateLimit: {{rowsPerSecond: 30000}}\n{T}"
    ));
    scene.cluster.apply(&job);
    eventually("rows arrive", || {
        !scene
            .target
            .rows_or_none("SELECT 1 FROM t LIMIT 1")
            .is_empty()
    });
    scene
        .cluster
        .kubectl(
            "delete pod -l batch.kubernetes.io/job-completion-index=1 --grace-period=0 --force",
        )
        .says("deleted");
    scene.cluster.await_condition(JOB, "Ready=True Succeeded");
    assert_eq!(scene.target.count("t"), 400_001);

    scene
        .source
        .execute("UPDATE t SET name = 'y' WHERE id % 1000 = 0");
    job.spec = format!("workers: 2\n{T}");
    scene.cluster.apply(&job);
    scene.cluster.redoflow("trigger sj/test --wait").succeeds();
    eventually_eq(|| scene.target.count("t WHERE name = 'y'"), 400);
}

#[test]
fn workers_build_a_schema_although_one_is_killed_at_an_index() {
    let scene = Scene::new("builders", Kind::Postgres);
    let (source, target) = (&scene.source, &scene.target);
    source.execute(&format!(
        "INSERT INTO t SELECT n + 1, n::text FROM {}; ALTER TABLE t ADD UNIQUE (name);
         CREATE TABLE u (id serial PRIMARY KEY, t int REFERENCES t CHECK (t > 0) DEFAULT 1);
         CREATE INDEX ON u (t); COMMENT ON TABLE u IS 'children';
         INSERT INTO u (t) SELECT id FROM t WHERE id % 100 = 0; ANALYZE",
        source.series(30_000)
    ));
    target.admin(
        "CREATE TABLE gate (); GRANT ALL ON gate TO PUBLIC;
         CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN LOCK gate; END';
         CREATE EVENT TRIGGER hold ON ddl_command_end WHEN TAG IN ('CREATE INDEX')
             EXECUTE FUNCTION hold()",
    );
    let mut holder = target.begin();
    holder.execute("LOCK gate");
    let job = scene.job("workers: 3\ncopySchema: true\ntables: [{source: '*'}]");
    scene.cluster.apply(&job);
    eventually("the index is being built", || {
        target.count("pg_locks WHERE relation = 'gate'::regclass AND NOT granted") > 0
    });
    assert_eq!(target.count("t"), 30_001, "every worker's rows come first");
    let running = "--field-selector=status.phase=Running";
    let kill =
        format!("delete pod -l batch.kubernetes.io/job-name {running} --grace-period=0 --force");
    scene.cluster.kubectl(&kill).says("deleted");
    holder.commit();
    scene.cluster.await_condition(JOB, "Ready=True Succeeded");

    target.admin("DROP EVENT TRIGGER hold; DROP TABLE gate");
    assert_eq!(
        redoflow_e2e::catalog::differences(source, target).concat(),
        [""; 0]
    );
    assert_eq!(
        target.value("INSERT INTO u DEFAULT VALUES RETURNING id"),
        "301"
    );
}
