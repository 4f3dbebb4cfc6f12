//! `redoflow check KIND/NAME`.

use redoflow_e2e::{Kind, eventually_eq};

use crate::{JOB, STREAM, Scene, T};

#[test]
fn a_check_runs_in_a_pod_and_leaves_the_resource_alone() {
    let scene = Scene::new("checking", Kind::Oracle);
    let cluster = &scene.cluster;
    let mut job = scene.job("runPolicy: Manual\ntables: [{source: t, target: other}]");
    cluster.apply(&job);
    cluster
        .redoflow("check sj/test --ddl")
        .succeeds()
        .says("CREATE TABLE");
    cluster.await_condition(JOB, "Ready=True CheckPassed");
    job.spec = "runPolicy: Manual\ntables: [{source: missing}]".into();
    cluster.apply(&job);
    cluster.redoflow("check sj/test").fails("TableNotFound");

    scene.stream(T);
    cluster
        .redoflow("check cdc/test")
        .succeeds()
        .says("no problems");
    cluster.await_condition(STREAM, "Ready=True Streaming");
    let is_left = || cluster.kubectl("get jobs -o name").mentions("test-check-");
    eventually_eq(is_left, false);
}
