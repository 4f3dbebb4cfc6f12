//! The state object: resetting, moving, keeping and losing a position.

use redoflow_e2e::cluster::on_node;
use redoflow_e2e::{Db, Kind, Options, eventually, eventually_eq};

use crate::{ALL, JOB, STREAM, Scene, T};

const STATE: &str = "configmap/test-cdcstream-state";

#[test]
fn a_position_survives_an_edit_and_is_reset_or_set_once() {
    let scene = Scene::new("reset", Kind::Oracle);
    let mut stream = scene.stream(T);
    let tamper = || {
        scene
            .target
            .execute("UPDATE t SET name = 'tampered' WHERE id = 1")
    };
    let follow = |id: u32| {
        scene.source.insert("t", [format!("{id}, 'new'")]);
        eventually_eq(|| scene.target.count(&format!("t WHERE id = {id}")), 1);
        scene.target.value("SELECT name FROM t WHERE id = 1")
    };
    tamper();
    let before = scene.saved_scn();
    stream.spec = format!("batchSize: 7\ncheckpoint: {{store: Secret}}\n{T}");
    scene.cluster.apply(&stream);
    scene
        .cluster
        .await_condition(STREAM, "Ready=True Streaming");
    assert!(
        follow(2) == "tampered"
            && scene.saved_scn() >= before
            && scene.cluster.get(STATE).is_null()
    );

    scene
        .cluster
        .redoflow("checkpoint reset cdc/test")
        .succeeds();
    scene.await_equal();
    tamper();
    scene.cluster.kubectl("delete pod --all");
    assert_eq!(follow(3), "tampered");

    scene.target.execute("DELETE FROM t WHERE id > 1");
    scene
        .cluster
        .redoflow(&format!("checkpoint set cdc/test --scn {before}"))
        .succeeds();
    eventually_eq(|| scene.target.rows(ALL), ["1|tampered", "2|new", "3|new"]);
}

#[test]
fn a_retained_position_is_never_applied_to_another_database() {
    let scene = Scene::new("retain", Kind::Oracle);
    let mut stream = scene.stream(T);
    assert!(scene.cluster.get(STREAM)["metadata"]["finalizers"].is_null());
    scene
        .cluster
        .kubectl("delete cdc/test --cascade=foreground");
    assert!(scene.cluster.get(STATE).is_object());
    let other = Db::simulator(Options {
        args: vec!["--cdb".into()],
        ..on_node()
    });
    other.execute(&format!(
        "{}; ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS",
        crate::USERS
    ));
    stream.source = other.endpoint();
    scene.cluster.apply(&stream);
    scene
        .cluster
        .await_condition(STREAM, "Stalled=True SourceChanged");
}

#[test]
fn a_state_that_is_damaged_newer_or_deleted_stalls_the_resource() {
    let scene = Scene::new("damaged", Kind::Postgres);
    let cluster = &scene.cluster;
    let state = "configmap/test-syncjob-state";
    cluster.apply(&scene.job(T));
    cluster.await_condition(JOB, "Ready=True Succeeded");
    let key = cluster.get(state)["data"]
        .as_object()
        .unwrap()
        .keys()
        .next()
        .unwrap()
        .clone();
    for (document, words) in [("{\"version\":", "damaged"), ("{\"version\":99}", "newer")] {
        cluster.kubectl(&format!(
            "patch {state} -p {}",
            serde_json::json!({"data": {&key: document}})
        ));
        eventually(words, || {
            cluster
                .await_condition(JOB, "Stalled=True StateDamaged")
                .contains(words)
        });
        assert_eq!(cluster.get(state)["data"][&key], document);
    }
    cluster.kubectl(&format!("delete {state}"));
    cluster.await_condition(JOB, "Stalled=True StateMissing");
    cluster.redoflow("checkpoint reset sj/test").succeeds();
    cluster.redoflow("trigger sj/test --wait").succeeds();
}
