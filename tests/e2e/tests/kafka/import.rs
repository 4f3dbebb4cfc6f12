//! A stream takes over from a Debezium connector, at the offset that it has saved.

use redoflow_e2e::debezium::{Debezium, simulator};
use redoflow_e2e::kafka::Kafka;
use redoflow_e2e::{Db, Kind, Logged, binary, finish, temp_dir};
use serde_json::{Map, Value, json};

use crate::debezium::log_whole_rows;

#[test]
#[ignore = "`make test-debezium` runs it"]
fn postgres_goes_on_from_its_slot() {
    take_over(&Logged::Postgres.db());
}

#[test]
#[ignore = "`make test-debezium` runs it"]
fn mysql_goes_on_from_its_gtids() {
    take_over(&Logged::MySql.db());
}

#[test]
#[ignore = "`make test-debezium` runs it"]
fn oracle_goes_on_from_its_scn() {
    take_over(&simulator(&[]));
}

fn take_over(source: &Db) {
    source.execute("CREATE TABLE things (id {int} PRIMARY KEY); INSERT INTO things VALUES (1)");
    log_whole_rows(source, "things");
    let mut debezium = Debezium::new(source, &["things"], "offset.flush.interval.ms=0");
    if source.kind == Kind::Postgres {
        log_whole_rows(source, "finish_line");
    }
    let process = debezium.start();
    source.execute("INSERT INTO things VALUES (2)");
    let mut open_at_the_stop = source.begin();
    open_at_the_stop.execute("INSERT INTO things VALUES (3)");
    debezium.finish(process);
    open_at_the_stop.commit();
    source.execute("INSERT INTO things VALUES (4)");

    let kafka = Kafka::mock();
    let folder = temp_dir();
    let file = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let redoflow = || std::process::Command::new(binary("redoflow"));
    let connector = file("shop.json", connector(&debezium, &kafka).to_string());
    let offsets = file("offsets.json", offsets(&debezium).to_string());
    let imported = finish(
        redoflow()
            .arg("import")
            .arg(connector)
            .arg("--offsets")
            .arg(offsets),
    );
    let manifest = source.endpoint().secrets("shop-source") + &imported.succeeds().stdout;
    let mut run = redoflow();
    run.args(["run", "--until-caught-up", "-f"])
        .arg(file("shop.yaml", manifest));
    finish(run.current_dir(&folder)).succeeds();

    let (table, id) = match source.kind {
        Kind::Oracle => ("THINGS", "ID"),
        _ => ("things", "id"),
    };
    let messages = kafka.read(&format!("test.{}.{table}", source.schema()));
    let mut ids = Vec::from_iter(messages.iter().map(|it| it.value["after"][id].as_u64()));
    ids.sort_unstable();
    // One of the last transactions before the stop, which may be repeated.
    ids.retain(|id| *id != Some(2));
    assert_eq!(ids, [Some(3), Some(4)]);
}

/// As Kafka Connect would have it.
fn connector(debezium: &Debezium<'_>, kafka: &Kafka) -> Value {
    let properties = debezium.properties();
    let settings = properties
        .lines()
        .filter_map(|line| line.trim().split_once('='));
    let mut config = Map::from_iter(settings.map(|(name, value)| (name.into(), value.into())));
    config.remove("converter.schemas.enable");
    for side in ["key", "value"] {
        config.insert(format!("{side}.converter.schemas.enable"), "false".into());
    }
    config.insert(
        "producer.override.bootstrap.servers".into(),
        kafka.servers.as_str().into(),
    );
    json!({"name": "shop", "config": config})
}

/// The same for the offset, which is the last JSON object in a file of serialised Java.
fn offsets(debezium: &Debezium<'_>) -> Value {
    let file = String::from_utf8_lossy(&debezium.offsets()).into_owned();
    let last_object = &file[file.rfind("{\"").unwrap()..=file.rfind('}').unwrap()];
    let offset: Value = serde_json::from_str(last_object).unwrap();
    json!({"offsets": [{"partition": {"server": "test"}, "offset": offset}]})
}
