//! Taking a run back in a cluster.

use redoflow_e2e::cluster::Namespace;
use redoflow_e2e::{Kind, eventually_eq};
use serde_json::json;

use crate::{ALL, JOB, Scene};

fn annotate(cluster: &Namespace, name: &str, value: &str) {
    let patch = json!({"metadata": {"annotations": {format!("redoflow.dev/{name}"): value}}});
    let command = "patch sj/test --type=merge --patch-file=/dev/stdin";
    cluster.try_kubectl(command, &patch.to_string()).succeeds();
}

#[test]
fn a_bad_overwrite_is_previewed_run_and_undone_with_kubectl_alone() {
    let scene = Scene::new("undo", Kind::Postgres);
    let Scene {
        cluster,
        source,
        target,
    } = &scene;
    target.execute(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(20));
         INSERT INTO t VALUES (1, 'good'), (2, 'precious')",
    );
    source.execute("UPDATE t SET name = 'bad'; INSERT INTO t VALUES (3, 'junk')");
    // Each of the two workers gets one table.
    cluster.apply(&scene.job(
        "schedule: '0 0 29 2 *'
workers: 2
undo: {keep: 7d}
tables: [{source: t, writeMode: Overwrite}, {source: t, target: u, watermark: {columns: [id]}}]",
    ));
    cluster.await_condition(JOB, "Ready=True CheckPassed");
    let is_suspended = || cluster.get("cronjob/test")["spec"]["suspend"].take();

    annotate(cluster, "trigger", "1 --dry-run");
    eventually_eq(
        || cluster.status(JOB)["preview"]["rows"].take(),
        json!({"insert": 3, "update": 1, "delete": 1, "reject": 0}),
    );
    annotate(cluster, "trigger", "2");
    cluster.await_condition(JOB, "Ready=True Succeeded");
    assert_eq!(target.rows(ALL), ["1|bad", "3|junk"]);
    let id = cluster.status(JOB)["runs"][0]["id"].take();

    annotate(cluster, "trigger", "3 --undo");
    let advice = cluster.await_condition(JOB, "Ready=False AwaitingResume");
    assert!(advice.contains("redoflow.dev/resume"), "{advice}");
    assert_eq!(target.rows(ALL), ["1|good", "2|precious"]);
    assert_eq!(target.count("u"), 0);
    assert_eq!(is_suspended(), true);
    let status = cluster.status(JOB);
    let rows = json!({"restored": 2, "removed": 3, "left": 0});
    assert_eq!(status["undo"]["rows"], rows, "{status}");
    assert_eq!(status["runs"][0]["result"], "Undone", "{status}");
    let message = status["undo"]["message"].as_str().unwrap();
    assert!(message.contains(id.as_str().unwrap()), "{status}");

    // As the CronJob would have named one that it made at the last moment.
    cluster.kubectl("create job test-29000000 --from=cronjob/test");
    cluster.kubectl("wait --for=condition=Complete job/test-29000000 --timeout=170s");
    assert_eq!(target.rows(ALL), ["1|good", "2|precious"]);

    annotate(cluster, "resume", "1");
    cluster.await_condition(JOB, "Ready=False AwaitingRun");
    assert_eq!(is_suspended(), false);
    cluster.redoflow("trigger sj/test --wait").succeeds();
    assert_eq!(target.count("u"), 2);

    target.execute("UPDATE t SET name = 'theirs' WHERE id = 3");
    let from_first = format!("trigger sj/test --undo={} --wait", id.as_str().unwrap());
    let undone = cluster.redoflow(&from_first).exits(1);
    undone.says("1 left").says("redoflow resume syncjob/test");
    cluster.redoflow("resume sj/test").succeeds();
    eventually_eq(is_suspended, false);
}
