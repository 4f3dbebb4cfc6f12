//! Failures that no syncer can report.

use redoflow_e2e::{Kind, eventually};
use serde_json::json;

use crate::{JOB, STREAM, Scene, T};

#[test]
fn what_keeps_a_pod_from_working_is_named() {
    let scene = Scene::new("troubles", Kind::Postgres);
    let cluster = &scene.cluster;
    let mut job = scene.job(T);
    let without_secrets = job.manifest().rsplit("---\n").next().unwrap().to_owned();
    cluster
        .try_kubectl("apply --server-side -f -", &without_secrets)
        .succeeds();
    assert!(
        cluster
            .await_condition(JOB, "Stalled=True SecretMissing")
            .contains("test-source")
    );
    assert_eq!(cluster.status(JOB)["missingSecret"], "test-source");
    for (pod, reason) in [
        ("{nodeSelector: {disk: none}}", "Unschedulable"),
        ("{resources: {limits: {memory: 2Mi}}}", "OutOfMemory"),
    ] {
        job.spec = format!("pod: {pod}\n{T}");
        cluster.apply(&job);
        cluster.await_condition(JOB, &format!("Stalled=True {reason}"));
    }
    cluster.kubectl("create quota none --hard=pods=0");
    job.spec = T.into();
    cluster.apply(&job);
    cluster.await_condition(JOB, "Stalled=True QuotaExceeded");
    cluster.kubectl("delete quota none");
    cluster.await_condition(JOB, "Ready=True Succeeded");
}

#[test]
fn a_sidecar_that_never_exits_does_not_stop_the_schedule() {
    let scene = Scene::new("sidecar", Kind::Postgres);
    let cluster = &scene.cluster;
    let schedule = |cron: &str| scene.job(&format!("schedule: '{cron}'\n{T}"));
    cluster.apply(&schedule("0 0 29 2 *"));
    cluster.await_condition(JOB, "Ready=True CheckPassed");
    let template = cluster.get("cronjob/test")["spec"]["jobTemplate"]["spec"]["template"].take();
    let syncer = &template["spec"]["containers"][0];
    // It waits for a manifest that never comes.
    let sidecar = json!({
        "name": "mesh", "image": syncer["image"], "imagePullPolicy": syncer["imagePullPolicy"],
        "securityContext": syncer["securityContext"], "command": syncer["command"],
        "args": ["check", "-f", "-"], "stdin": true,
    });
    let path = "/spec/jobTemplate/spec/template/spec/containers/-";
    let patch = json!([{"op": "add", "path": path, "value": sidecar}]);
    cluster.kubectl(&format!("patch cronjob/test --type=json -p {patch}"));
    cluster.apply(&schedule("* * * * *"));
    scene.await_equal();
    cluster
        .kubectl("get pods -l redoflow.dev/task=run -o jsonpath={..containers[*].name}")
        .says("mesh");
    scene.source.insert("t", ["2, 'b'"]);
    scene.await_equal();
}

#[test]
fn a_pod_on_a_dead_node_does_not_hold_up_the_next_run() {
    let scene = Scene::new("dead-node", Kind::Postgres);
    let cluster = &scene.cluster;
    cluster.apply(&scene.job(&format!("runPolicy: Manual\n{T}")));
    cluster.await_condition(JOB, "Ready=True CheckPassed");
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "dead"}, "spec": {"unschedulable": true}});
    cluster
        .try_kubectl("apply -f -", &node.to_string())
        .succeeds();
    let mut job = cluster.get("cronjob/test")["spec"]["jobTemplate"].take();
    job["apiVersion"] = "batch/v1".into();
    job["kind"] = "Job".into();
    job["metadata"]["name"] = "lost".into();
    job["spec"]["template"]["spec"]["nodeName"] = "dead".into();
    cluster
        .try_kubectl("create -f -", &job.to_string())
        .succeeds();
    let lost = "pods -l job-name=lost";
    eventually("the Job has a pod", || {
        cluster.get(lost)["items"][0].is_object()
    });
    cluster.kubectl(&format!("delete {lost} --grace-period=1 --wait=false"));

    cluster.redoflow("trigger sj/test --wait").succeeds();
    scene.await_equal();
    assert!(cluster.get(lost)["items"][0].is_object());
    cluster.kubectl("delete node dead");
}

#[test]
fn a_hung_syncer_is_not_ready() {
    let scene = Scene::new("hung", Kind::Oracle);
    scene.stream(T);
    let pod = &scene.cluster.get("pods")["items"][0];
    let container = pod["status"]["containerStatuses"][0]["containerID"]
        .as_str()
        .unwrap()
        .trim_start_matches("containerd://");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster.sh");
    redoflow_e2e::cluster::run(
        script,
        &["ctr", "tasks", "kill", "--signal", "SIGSTOP", container],
        "",
    )
    .succeeds();
    scene
        .cluster
        .await_condition(STREAM, "Ready=False NotResponding");
    redoflow_e2e::cluster::run(
        script,
        &["ctr", "tasks", "kill", "--signal", "SIGCONT", container],
        "",
    );
    scene.source.insert("t", ["2, 'b'"]);
    scene.await_equal();
}

#[test]
fn drift_is_repaired_and_a_stranger_s_object_is_left_alone() {
    let scene = Scene::new("drift", Kind::Postgres);
    let cluster = &scene.cluster;
    cluster.kubectl("create configmap test-syncjob --from-literal=theirs=yes");
    cluster.apply(&scene.job(&format!("schedule: '0 0 29 2 *'\n{T}")));
    cluster.await_condition(JOB, "Stalled=True NameConflict");
    assert_eq!(
        cluster.get("configmap/test-syncjob")["data"],
        serde_json::json!({"theirs": "yes"})
    );
    cluster.kubectl("delete configmap/test-syncjob");
    cluster.await_condition(JOB, "Ready=True CheckPassed");
    cluster.kubectl(r#"patch cronjob/test -p {"spec":{"concurrencyPolicy":"Allow"}}"#);
    eventually("the CronJob is as it was", || {
        cluster.get("cronjob/test")["spec"]["concurrencyPolicy"] == "Forbid"
    });
    cluster.kubectl("delete role/test-syncjob");
    eventually("the Role is back", || {
        cluster.get("role/test-syncjob").is_object()
    });

    let may = |what: &str| {
        cluster
            .try_kubectl(
                &format!("auth can-i {what} --as=system:serviceaccount:drift:test-syncjob"),
                "",
            )
            .code
            == Some(0)
    };
    assert!(
        may("update configmap/test-syncjob-state") || may("patch configmap/test-syncjob-state")
    );
    for what in [
        "get secret/test-source",
        "list secrets",
        "list configmaps",
        "update configmap/test-syncjob",
        "create pods",
        "create configmaps",
        "patch syncjob/test",
    ] {
        assert!(!may(what), "a syncer may {what}");
    }
}
