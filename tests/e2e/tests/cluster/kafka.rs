//! Kafka as the target of a pod, whose image must have the client's libraries.

use redoflow_e2e::cluster::NODE;
use redoflow_e2e::kafka::Kafka;
use redoflow_e2e::{Job, Kind, Proxy, eventually_eq};
use serde_json::json;

use crate::{STREAM, Scene, T};

#[test]
fn changes_reach_kafka_once_across_a_deleted_pod() {
    let scene = Scene::new("kafka", Kind::Oracle);
    let kafka = Kafka::mock();
    let proxy = Proxy::on(NODE, &kafka.servers);
    kafka.advertise(&proxy.address());
    let url = format!("kafka://{}", proxy.address());
    let stream = Job::stream(&scene.source, kafka.endpoint(json!({})).url(url), T);
    scene.cluster.apply(&stream);
    let names = || {
        let messages = kafka.read(&format!("PREFIX.{}.T", scene.source.schema()));
        Vec::from_iter(messages.iter().map(|it| it.value["after"]["NAME"].clone()))
    };

    scene
        .cluster
        .await_condition(STREAM, "Ready=True Streaming");
    scene.source.execute("UPDATE t SET name = 'b'");
    eventually_eq(names, ["a", "b"]);
    scene.cluster.kubectl("delete pod --all");
    scene.source.execute("UPDATE t SET name = 'c'");
    eventually_eq(names, ["a", "b", "c"]);
}
