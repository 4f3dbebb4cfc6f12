//! Debezium and redoflow follow the same changes, and their messages must be the same.

use std::collections::BTreeSet;

use redoflow_e2e::debezium::{Debezium, simulator};
use redoflow_e2e::kafka::{Kafka, Message};
use redoflow_e2e::{Db, Job, Kind, Logged};
use serde_json::{Value, json};

/// The members of `source` that must be equal. Of the others, only names and schemas must.
const SAME_IN_SOURCE: [&str; 7] = ["connector", "name", "db", "schema", "table", "txId", "gtid"];

/// A type and two of its values.
type Column = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const POSTGRES: &[Column] = &[
    ("boolean", "true", "false"),
    ("smallint", "-32768", "7"),
    ("bigint", "9223372036854775807", "-1"),
    ("real", "0.1", "'NaN'"),
    ("double precision", "1e-300", "'-Infinity'"),
    ("numeric(12,2)", "-1.28", "1234567890.5"),
    ("numeric(50,10)", "-1234567890123456789012345678901234567890.0123456789", "0"),
    ("numeric", "1.500", "-100"),
    ("money", "12.34", "-0.01"),
    ("varchar(20)", "E'仓库 \"a\"\\\\\\n'", "''"),
    ("char(5)", "'ab'", "'abcde'"),
    ("bytea", "'\\x00ff'", "''"),
    ("date", "'2024-02-29'", "'1000-01-01'"),
    ("time(3)", "'01:02:03.456'", "'00:00'"),
    ("time", "'23:59:59.999999'", "'12:00'"),
    ("timestamp(0)", "'2024-02-29 01:02:03'", "'1969-12-31 23:59:59'"),
    ("timestamp", "'1969-12-31 23:59:59.999999'", "'9999-12-31 23:59:59.5'"),
    ("timestamptz", "'2024-02-29 01:02:03.5+05:30'", "'2024-01-01 00:00+00'"),
    ("timestamptz(0)", "'2024-02-29 01:02:03-08'", "'1970-01-01 00:00+00'"),
    ("interval", "'1 year 2 mons 3 days 04:05:06.7'", "'-1 day'"),
    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'00000000-0000-0000-0000-000000000000'"),
    ("jsonb", "'{\"b\": [1, 2.50], \"a\": null}'", "'\"text\"'"),
    ("json", "'{ \"a\" : 1 }'", "'[]'"),
    ("xml", "'<a>1</a>'", "'<b/>'"),
    ("inet", "'10.0.0.1/8'", "'::1'"),
    ("int4range", "'[1,5)'", "'empty'"),
    ("bit(1)", "B'1'", "B'0'"),
    ("bit(10)", "B'1000000011'", "B'0100000001'"),
    ("integer[]", "'{1,NULL,-3}'", "'{}'"),
    ("text[]", "ARRAY['a b', 'NULL', NULL, 'c,\"d\\']", "'{x}'"),
    ("numeric(5,2)[]", "'{1.5,-2}'", "'{0}'"),
    ("boolean[]", "'{t,f}'", "'{NULL}'"),
    ("date[]", "'{2024-02-29}'", "'{1969-12-31}'"),
    ("timestamp[]", "'{\"2024-02-29 01:02:03.5\"}'", "'{}'"),
];

#[rustfmt::skip]
const MYSQL: &[Column] = &[
    ("TINYINT", "-128", "7"),
    ("TINYINT(1)", "1", "0"),
    ("TINYINT UNSIGNED", "255", "0"),
    ("SMALLINT UNSIGNED", "65535", "1"),
    ("MEDIUMINT UNSIGNED", "16777215", "1"),
    ("INT UNSIGNED", "4294967295", "1"),
    ("BIGINT", "-9223372036854775808", "1"),
    ("BIGINT UNSIGNED", "9223372036854775807", "1"),
    ("FLOAT", "0.5", "-2.25"),
    ("DOUBLE", "1e-300", "0.1"),
    ("DECIMAL(12,2)", "-1.28", "1234567890.5"),
    ("VARCHAR(20)", "'仓库 \"a\"'", "''"),
    ("CHAR(5)", "'ab'", "'abcde'"),
    ("TEXT", "'text'", "''"),
    ("VARBINARY(5)", "x'00ff'", "''"),
    ("BINARY(3)", "x'01'", "x'010203'"),
    ("BLOB", "x'00ff'", "''"),
    ("DATE", "'2024-02-29'", "'1969-12-31'"),
    ("TIME", "'01:02:03'", "'-838:59:59'"),
    ("TIME(6)", "'23:59:59.999999'", "'100:00:00.5'"),
    ("DATETIME", "'2024-02-29 01:02:03'", "'1969-12-31 23:59:59'"),
    ("DATETIME(6)", "'2024-02-29 01:02:03.456789'", "'9999-12-31 23:59:59.5'"),
    ("TIMESTAMP NULL", "'2024-02-29 01:02:03'", "'2001-01-01 00:00:00'"),
    ("TIMESTAMP(3) NULL", "'2024-02-29 01:02:03.125'", "'2001-01-01 00:00:00.001'"),
    ("YEAR", "2024", "1901"),
    ("BIT(1)", "1", "0"),
    ("BIT(10)", "515", "257"),
    ("ENUM('a','b c')", "'b c'", "'a'"),
    ("SET('a','b')", "'a,b'", "''"),
    ("JSON", "'[1]'", "'\"text\"'"),
];

#[rustfmt::skip]
const ORACLE: &[Column] = &[
    ("NUMBER(2)", "-99", "7"),
    ("NUMBER(4)", "9999", "0"),
    ("NUMBER(9)", "999999999", "1"),
    ("NUMBER(18)", "-999999999999999999", "1"),
    ("NUMBER(19)", "9999999999999999999", "-129"),
    ("NUMBER(12,2)", "-1.28", "1234567890.5"),
    ("NUMBER", "1.5", "-12345678901234567890123456789012345678"),
    ("BINARY_FLOAT", "0.5", "-2.25"),
    ("BINARY_DOUBLE", "0.1", "-2.25"),
    ("VARCHAR2(20)", "'仓库 \"a\"'", "'b'"),
    ("CHAR(5)", "'ab'", "'abcde'"),
    ("RAW(5)", "HEXTORAW('00ff')", "HEXTORAW('01')"),
    ("DATE", "TIMESTAMP '2024-02-29 01:02:03'", "DATE '1969-12-31'"),
    ("TIMESTAMP(3)", "TIMESTAMP '2024-02-29 01:02:03.456'", "TIMESTAMP '1969-12-31 23:59:59'"),
    ("TIMESTAMP(6)", "TIMESTAMP '2024-02-29 01:02:03.456789'", "TIMESTAMP '1969-12-31 23:59:59'"),
    ("TIMESTAMP(9)", "TIMESTAMP '2024-02-29 01:02:03.456789012'", "TIMESTAMP '1969-12-31 23:59:59'"),
    ("TIMESTAMP(6) WITH TIME ZONE", "TIMESTAMP '2024-02-29 01:02:03.5 +05:30'", "TIMESTAMP '2024-01-01 00:00:00 +00:00'"),
];

#[test]
fn postgres_gives_the_same_messages() {
    compare(&Logged::Postgres.db(), POSTGRES);
}

#[test]
#[ignore = "`make test-debezium` runs it"]
fn mysql_gives_the_same_messages() {
    compare(&Logged::MySql.db(), MYSQL);
}

#[test]
#[ignore = "`make test-debezium` runs it"]
fn oracle_gives_the_same_messages() {
    compare(&simulator(&[]), ORACLE);
}

fn compare(source: &Db, columns: &[Column]) {
    let each = |part: &dyn Fn(usize, &Column) -> String| {
        Vec::from_iter(columns.iter().enumerate().map(|(at, it)| part(at, it))).join(", ")
    };
    let definitions = each(&|at, (ty, ..)| format!("c{at} {ty}"));
    let first = each(&|_, (_, value, _)| value.to_string());
    let second = each(&|_, (.., value)| value.to_string());
    let to_second = each(&|at, (.., value)| format!("c{at} = {value}"));
    source.execute(&format!(
        "CREATE TABLE things (id {{int}} NOT NULL, part {{varchar}}(9) NOT NULL, {definitions}, PRIMARY KEY (part, id));
         CREATE TABLE notes (note {{varchar}}(9));
         INSERT INTO things VALUES (1, 'a', {first});
         INSERT INTO things VALUES (2, '仓', {second});
         INSERT INTO notes VALUES ('first')"
    ));
    log_whole_rows(source, "things");
    log_whole_rows(source, "notes");

    let kafka = [Kafka::mock(), Kafka::mock()];
    let settings = "converter.schemas.enable=true\ntombstones.on.delete=true\ntest.partitions=4";
    let mut debezium = Debezium::new(source, &["things", "notes"], settings);
    let jobs = [(0, "DebeziumWithSchema"), (1, "Debezium")].map(|(index, format)| {
        let settings = json!({"format": format, "topicPrefix": "test"});
        let target = kafka[index].endpoint(json!({})).with("kafka", settings);
        let mut job = Job::stream(
            source,
            target,
            "tables: [{source: things}, {source: notes}]",
        );
        job.name = format.to_lowercase();
        job.run().succeeds();
        job
    });
    let process = debezium.start();
    for statement in [
        format!("INSERT INTO things VALUES (3, 'a', {first})"),
        "INSERT INTO things (id, part) VALUES (4, 'a')".into(),
        format!("UPDATE things SET {to_second} WHERE id = 3"),
        "UPDATE things SET id = 5 WHERE id = 1".into(),
        "DELETE FROM things WHERE id = 2".into(),
        "UPDATE notes SET note = 'second'".into(),
        "DELETE FROM notes".into(),
        "TRUNCATE TABLE notes".into(),
    ] {
        source.execute(&statement);
    }
    debezium.finish(process);
    for job in &jobs {
        job.run().succeeds();
    }

    let parse = |line: &String| Message::parse(&serde_json::from_str(line).unwrap());
    let theirs = Vec::from_iter(debezium.events().iter().map(parse));
    let topics = BTreeSet::from_iter(theirs.iter().map(|message| &message.topic));
    assert_eq!(topics.len(), 2);
    let ours = |kafka: &Kafka| Vec::from_iter(topics.iter().flat_map(|topic| kafka.read(topic)));
    let with_schema = theirs.iter().map(with_bare_headers).collect();
    assert_same(ours(&kafka[0]), with_schema);
    let without_partition = |message| Message {
        partition: 0,
        ..message
    };
    let bare = theirs.iter().map(without_schemas).map(without_partition);
    assert_same(
        ours(&kafka[1]).into_iter().map(without_partition).collect(),
        bare.collect(),
    );
}

pub fn log_whole_rows(source: &Db, table: &str) {
    match source.kind {
        Kind::Postgres => source.execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL")),
        Kind::Oracle => source.execute(&format!(
            "ALTER TABLE {table} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
        )),
        _ => {}
    }
}

fn payload_of(text: &str) -> String {
    serde_json::from_str::<Value>(text).unwrap()["payload"].to_string()
}

/// The embedded engine gives a header a schema, which Kafka Connect does not. Debezium's context
/// headers are left out.
fn with_bare_headers(message: &Message) -> Message {
    let headers = message.headers.as_object().unwrap().iter();
    let of_keys = headers.filter(|(name, _)| name.ends_with("key"));
    Message {
        headers: of_keys
            .map(|(name, it)| (name.clone(), payload_of(it.as_str().unwrap())))
            .collect(),
        ..message.clone()
    }
}

fn without_schemas(message: &Message) -> Message {
    Message {
        key: message.key.as_deref().map(payload_of),
        value: message.value["payload"].clone(),
        ..with_bare_headers(message)
    }
}

/// Messages without a key have no order, and their tombstones no use.
fn assert_same(ours: Vec<Message>, theirs: Vec<Message>) {
    let [ours, theirs] = [ours, theirs].map(|mut messages| {
        messages.retain(|message| message.key.is_some() || !message.value.is_null());
        let mut all = Vec::from_iter(messages.into_iter().map(comparable));
        all.sort_by_key(|it| match &it["key"] {
            Value::Null => it.to_string(),
            key => key.to_string(),
        });
        all
    });
    assert!(theirs.len() >= 14);
    let mut found = BTreeSet::new();
    differences("", &json!(ours), &json!(theirs), &mut found);
    assert!(found.is_empty(), "{}", Vec::from_iter(found).join("\n"));
}

/// Blanks the times of processing, and what a reader's own way through the log decides.
fn comparable(message: Message) -> Value {
    let Message {
        topic,
        partition,
        key,
        mut value,
        headers,
    } = message;
    let event = match value.get("payload") {
        Some(_) => value.get_mut("payload"),
        None => Some(&mut value).filter(|value| !value.is_null()),
    };
    if let Some(event) = event {
        for time in ["ts_ms", "ts_us", "ts_ns"] {
            event[time] = event[time].is_i64().into();
        }
        let is_snapshot = event["op"] == "r";
        for (name, member) in event["source"].as_object_mut().unwrap() {
            if name == "snapshot" {
                *member = (member != "false").into();
            } else if !SAME_IN_SOURCE.contains(&name.as_str()) || is_snapshot && name == "txId" {
                *member = Value::Null;
            }
        }
    }
    let partition = key.as_ref().map(|_| partition);
    json!({"topic": topic, "key": key, "partition": partition, "value": value, "headers": headers})
}

/// An item of a list has no number in `path`, so a difference that repeats shows once.
fn differences(path: &str, ours: &Value, theirs: &Value, found: &mut BTreeSet<String>) {
    match (ours, theirs) {
        (Value::Object(one), Value::Object(other)) if one.keys().eq(other.keys()) => {
            for (name, member) in one {
                differences(&format!("{path}.{name}"), member, &other[name], found);
            }
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            for (one, other) in one.iter().zip(other) {
                let field = other["field"].as_str().unwrap_or_default();
                differences(&format!("{path}[{field}]"), one, other, found);
            }
        }
        _ if ours == theirs => {}
        _ => _ = found.insert(format!("{path}: ours is {ours}, and Debezium's {theirs}")),
    }
}
