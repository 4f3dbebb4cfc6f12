use redoflow_core::Result;
use serde_json::{Value, json};

use crate::import_at;

fn spec(changes: &Value, offset: Option<Value>) -> Result<Value> {
    let mut config = json!({
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": "db",
        "database.user": "app",
        "database.password": "s3cret",
        "database.dbname": "shop",
        "topic.prefix": "shop",
        "plugin.name": "pgoutput",
        "table.include.list": r"public\.orders,public\.item_.*",
        "schema.history.internal.kafka.bootstrap.servers": "SSL://a:1,b:2",
    });
    for (name, value) in changes.as_object().unwrap() {
        config[name] = value.clone();
    }
    let connector = json!({"name": "shop", "config": config}).to_string();
    let offsets =
        offset.map(|it| json!({"offsets": [{"partition": {"server": "shop"}, "offset": it}]}));
    let imported = import_at(
        &connector,
        offsets.map(|it| it.to_string()).as_deref(),
        "shop",
        None,
    )?;
    let resource = json!(imported.resources[0]);
    assert!(!format!("{resource}{:?}", imported.notes).contains("s3cret"));
    Ok(resource["spec"].clone())
}

fn of_class(class: &str) -> Value {
    json!({"connector.class": format!("io.debezium.connector.{class}Connector")})
}

#[test]
fn a_connector_becomes_a_stream_with_its_messages() {
    let changes = json!({
        "key.converter.schemas.enable": false,
        "value.converter.schemas.enable": "false",
        "decimal.handling.mode": "string",
        "tombstones.on.delete": "false",
    });
    let spec = spec(&changes, None).unwrap();
    assert_eq!(spec["source"]["url"], "jdbc:postgresql://db:5432/shop");
    let kafka = json!({"topicPrefix": "shop", "format": "Debezium", "decimals": "String", "tombstones": false});
    assert_eq!(
        spec["target"],
        json!({"url": "kafka://a:1,b:2", "kafka": kafka})
    );
    let entry =
        json!({"source": "public.{orders,item_*}", "operations": ["Insert", "Update", "Delete"]});
    assert_eq!(spec["tables"], json!([entry]));
    assert_eq!(spec["start"], json!({"from": "Snapshot"}));
}

#[test]
fn an_offset_becomes_a_start_before_its_transaction() {
    let offset = json!({"lsn": 4_294_967_400_u64, "lsn_proc": 4_294_967_400_u64, "lsn_commit": 4_294_967_306_u64});
    let postgres = spec(&json!({}), Some(offset)).unwrap();
    assert_eq!(postgres["start"], json!({"from": "Lsn", "lsn": "1/A"}));
    let slot = json!({"slot": "debezium", "publication": "dbz_publication"});
    assert_eq!(postgres["source"]["postgres"], slot);

    let offset = json!({"scn": "5", "commit_scn": "20:1:0a-0b,10:2:0c"});
    let oracle = spec(&of_class("oracle.Oracle"), Some(offset)).unwrap();
    assert_eq!(oracle["start"], json!({"from": "Scn", "scn": "10"}));
}

#[test]
fn what_would_change_the_messages_or_lose_some_is_refused() {
    let unfinished = json!({"lsn": 1, "snapshot": "INITIAL", "snapshot_completed": false});
    let cases = [
        (json!({"transforms": "unwrap"}), None, "transforms"),
        (
            json!({"column.exclude.list": "a.b.c"}),
            None,
            "excludeColumns",
        ),
        (json!({"time.precision.mode": "connect"}), None, "adaptive"),
        (
            json!({"value.converter": "AvroConverter"}),
            None,
            "writes JSON",
        ),
        (
            json!({"schema.include.list": "other"}),
            None,
            "may leave out",
        ),
        (of_class("sqlserver.SqlServer"), None, "not supported"),
        (json!({}), Some(unfinished), "inside a snapshot"),
        (
            json!({}),
            Some(json!({"lsn": 2, "lsn_proc": 2})),
            "no commit",
        ),
        (
            json!({"plugin.name": "decoderbufs"}),
            Some(json!({"lsn": 1})),
            "pgoutput",
        ),
        (
            of_class("mysql.MySql"),
            Some(json!({"file": "b.1", "pos": 4})),
            "GTIDs",
        ),
    ];
    for (changes, offset, cause) in cases {
        let refusal = spec(&changes, offset).unwrap_err().message;
        assert!(refusal.contains(cause), "{refusal}");
    }
}
