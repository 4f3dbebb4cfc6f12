//! The slot of a stream from PostgreSQL: what the status says of it, and what becomes of it.

use redoflow_e2e::cluster::{Namespace, OPERATOR_NAMESPACE, on_node, run};
use redoflow_e2e::{Logged, Options, eventually, eventually_eq};

use crate::{ALL, STREAM, Scene, T, USERS};

impl Scene {
    /// On a server of its own, whose slots may hold 64 MiB.
    fn logged(namespace: &str) -> Scene {
        let server = Logged::Postgres.server(Options {
            args: vec!["--max_slot_wal_keep_size=64MB".into()],
            ..on_node()
        });
        let scene = Scene {
            cluster: Namespace::new(namespace),
            source: Logged::Postgres.db_on(&server),
            target: server.db(),
        };
        scene.source.execute(USERS);
        scene
    }

    /// The names of the slots, and then of the publications.
    fn made(&self) -> Vec<String> {
        self.source
            .rows("SELECT slot_name FROM pg_replication_slots; SELECT pubname FROM pg_publication")
    }

    fn slot(&self) -> String {
        self.source
            .value("SELECT slot_name FROM pg_replication_slots")
    }
}

/// The type and the note of the event with this reason.
fn event(namespace: &str, reason: &str) -> String {
    let selector = format!("--field-selector=reason={reason}");
    let format = "-ojsonpath={.items[*].type}: {.items[*].message}";
    run(
        "kubectl",
        &["get", "events", "-n", namespace, &selector, format],
        "",
    )
    .succeeds()
    .stdout
}

#[test]
fn held_wal_shows_while_suspended_or_stalled_and_a_lost_server_does_not_hold_up_a_deletion() {
    let scene = Scene::logged("held");
    let cluster = &scene.cluster;
    scene.stream(T);
    let slot = scene.slot();
    let figures = || cluster.status(STREAM)["stream"].clone();
    let lsn = figures()["lsn"].as_str().unwrap().to_owned();
    assert!(lsn.contains('/') && figures()["scn"].is_null(), "{lsn}");
    cluster.kubectl("get cdc").says("POSITION").says(" 0/");
    cluster.redoflow("status cdc/test").says("LSN").says(&slot);
    cluster
        .redoflow("checkpoint set cdc/test --scn 1")
        .exits(2)
        .says("takes --lsn");

    cluster.redoflow("suspend cdc/test").succeeds();
    let message = cluster.await_condition(STREAM, "Ready=False Suspended");
    assert!(
        message.contains(&format!("{slot} is holding WAL")),
        "{message}"
    );
    cluster.await_condition(STREAM, "Degraded=True WalRetained");
    eventually_eq(
        || scene.source.count("pg_replication_slots WHERE active"),
        0,
    );
    for _ in 0..4 {
        scene
            .source
            .admin("SELECT pg_logical_emit_message(false, 'x', 'x'), pg_switch_wal()");
    }

    // The slot is measured although the stream never gets as far as reading it.
    let user = &scene.target.name;
    scene
        .target
        .admin(&format!("ALTER USER {user} PASSWORD 'another'"));
    cluster.redoflow("resume cdc/test").succeeds();
    cluster.await_condition(STREAM, "Stalled=True AuthenticationFailed");
    let message = cluster.await_condition(STREAM, "Degraded=True RedoRetentionShort");
    assert!(message.contains(&slot), "{message}");
    assert!(
        figures()["retainedBytes"].as_u64() > Some(48 << 20),
        "{}",
        figures()
    );
    let pod = cluster.get("pods")["items"][0]["metadata"]["name"].clone();
    let pod = pod.as_str().unwrap();
    cluster
        .kubectl(&format!(
            "get --raw /api/v1/namespaces/held/pods/{pod}:9090/proxy/metrics"
        ))
        .says("redoflow_stream_retained_bytes")
        .says("redoflow_stream_slot_headroom_bytes");

    scene.source.server().stop();
    cluster.kubectl("delete cdc/test --timeout=3m");
    let warning = event("held", "SlotNotDropped");
    assert!(
        warning.starts_with("Warning") && warning.contains("ConnectionFailed"),
        "{warning}"
    );
    scene.source.server().start();
    let sql = &warning[warning.find("SELECT").unwrap()..warning.find(" It was left").unwrap()];
    scene.source.admin(sql);
    assert_eq!(scene.made(), [""; 0]);
}

#[test]
fn a_deletion_drops_the_slot_unless_it_is_retained_and_neither_loses_a_change() {
    let scene = Scene::logged("slot");
    let cluster = &scene.cluster;
    // Nor does the next stream start from now, and pass over what came between.
    let spec = format!("start: {{from: Now}}\n{T}");
    scene.stream(&spec);
    scene.source.insert("t", ["2, 'b'"]);
    eventually_eq(|| scene.target.rows(ALL), ["2|b"]);
    cluster.kubectl("delete cdc/test --cascade=foreground --timeout=3m");
    assert_eq!(scene.made(), [""; 0]);
    assert!(event("slot", "SlotDropped").starts_with("Normal"));

    scene
        .source
        .execute("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'c')");
    scene.stream(&format!("checkpoint: {{retain: true}}\n{spec}"));
    scene.await_equal();
    let made = scene.made();
    cluster.kubectl("delete cdc/test --timeout=3m");
    assert_eq!(scene.made(), made);

    scene
        .target
        .execute("UPDATE t SET name = 'no snapshot' WHERE id = 1");
    scene.source.execute("DELETE FROM t WHERE id = 3");
    scene.stream(&spec);
    eventually_eq(|| scene.target.rows(ALL), ["1|no snapshot"]);

    cluster.kubectl("delete namespace slot --wait=false");
    eventually("the stream is gone", || cluster.get(STREAM).is_null());
    let warning = event(OPERATOR_NAMESPACE, "SlotNotDropped");
    assert!(
        warning.contains(&format!("WHERE slot_name = '{}'", made[0])),
        "{warning}"
    );
}

#[test]
fn an_orphaned_pod_keeps_its_slot_and_so_does_a_stream_whose_secret_goes_first() {
    let scene = Scene::logged("orphan");
    let cluster = &scene.cluster;
    scene.stream(T);
    cluster.kubectl("delete cdc/test --cascade=orphan --timeout=3m");
    assert!(event("orphan", "SlotNotDropped").contains("orphaned"));
    scene.source.insert("t", ["2, 'b'"]);
    scene.await_equal();

    let manifest = scene.stream(T).manifest();
    cluster
        .try_kubectl("delete --timeout=3m -f -", &manifest)
        .succeeds();
    assert!(event("orphan", "SlotNotDropped").contains("SecretMissing"));
    assert_eq!(scene.made().len(), 2);
}
