//! An event's `source`, which has each connector's own members.

use jiff::Timestamp;
use redoflow_core::db::{Product, Write};
use serde_json::{Value as Json, json};

use self::Fact::*;
use super::schema::{optional, required};
use crate::{Event, Operation, Stamp, json};

/// What a member holds.
#[derive(Clone, Copy)]
enum Fact {
    Version,
    Connector,
    Prefix,
    Database,
    Schema,
    Table,
    /// One that redoflow does not have, as this JSON.
    Fixed(&'static str),
    IsSnapshot,
    Millis,
    Micros,
    Nanos,
    Place,
    PlaceText,
    /// The place and the sequence as the text of an array, which orders a stream's changes.
    Order,
    Sequence,
    Transaction,
    TransactionText,
}

/// Makes the schema of a member, from its type and name.
type Presence = fn(&str, &str) -> Json;
type Member = (&'static str, &'static str, Presence, Fact);

const NULL: Fact = Fixed("null");

const SHARED: &[Member] = &[
    ("version", "string", required, Version),
    ("connector", "string", required, Connector),
    ("name", "string", required, Prefix),
    ("ts_ms", "int64", required, Millis),
    ("snapshot", "string", snapshot, IsSnapshot),
    ("db", "string", required, Database),
    ("sequence", "string", optional, Order),
    ("ts_us", "int64", optional, Micros),
    ("ts_ns", "int64", optional, Nanos),
];

const POSTGRES: &[Member] = &[
    ("schema", "string", required, Schema),
    ("table", "string", required, Table),
    ("txId", "int64", optional, Transaction),
    ("lsn", "int64", optional, Place),
    ("xmin", "int64", optional, NULL),
    ("origin", "string", optional, NULL),
    ("origin_lsn", "int64", optional, NULL),
];

const MYSQL: &[Member] = &[
    ("table", "string", optional, Table),
    ("server_id", "int64", required, Fixed("0")),
    ("gtid", "string", optional, TransactionText),
    ("file", "string", required, Fixed("\"\"")),
    ("pos", "int64", required, Place),
    ("row", "int32", required, Sequence),
    ("thread", "int64", optional, NULL),
    ("query", "string", optional, NULL),
];

const ORACLE: &[Member] = &[
    ("schema", "string", required, Schema),
    ("table", "string", required, Table),
    ("txId", "string", optional, TransactionText),
    ("scn", "string", optional, PlaceText),
    ("commit_scn", "string", optional, PlaceText),
    ("lcr_position", "string", optional, NULL),
    ("rs_id", "string", optional, NULL),
    ("ssn", "int64", optional, Sequence),
    ("redo_thread", "int32", optional, NULL),
    ("user_name", "string", optional, NULL),
    ("redo_sql", "string", optional, NULL),
    ("row_id", "string", optional, NULL),
    ("commit_ts_ms", "int64", optional, Millis),
    ("start_scn", "string", optional, NULL),
    ("start_ts_ms", "int64", optional, NULL),
    ("txSeq", "int64", optional, Sequence),
];

const OTHER: &[Member] = &[
    ("schema", "string", required, Schema),
    ("table", "string", required, Table),
];

fn snapshot(ty: &str, name: &str) -> Json {
    let allowed =
        "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    json!({
        "type": ty,
        "optional": true,
        "name": "io.debezium.data.Enum",
        "version": 1,
        "parameters": {"allowed": allowed},
        "default": "false",
        "field": name,
    })
}

pub(super) struct Source {
    connector: &'static str,
    own_members: &'static [Member],
    /// The facts that differ between events, each after the text that leads up to it.
    pieces: Vec<(Vec<u8>, Fact)>,
    ending: Vec<u8>,
    /// The time of a row that was only read.
    now: Timestamp,
}

impl Source {
    pub fn new(write: &Write, prefix: &str) -> Source {
        let subject = write.subject.as_deref();
        let table = subject.map_or(&write.table, |subject| &subject.table);
        let schema = table.schema.as_str();
        let database = subject.map_or("", |subject| &subject.database);
        let (connector, own_members, database) = match subject.and_then(|subject| subject.product) {
            Some(Product::Postgres) => ("postgresql", POSTGRES, database),
            Some(Product::MySql) => ("mysql", MYSQL, schema),
            Some(Product::Oracle) => ("oracle", ORACLE, database),
            _ => ("redoflow", OTHER, database),
        };
        let mut pieces = Vec::new();
        let mut text = Vec::new();
        for (place, &(name, _, _, fact)) in SHARED.iter().chain(own_members).enumerate() {
            text.push(if place == 0 { b'{' } else { b',' });
            text.extend(json::label(name));
            match fact {
                Version => json::value(concat!("redoflow-", env!("CARGO_PKG_VERSION")), &mut text),
                Connector => json::value(connector, &mut text),
                Prefix => json::value(prefix, &mut text),
                Database => json::value(database, &mut text),
                Schema => json::value(schema, &mut text),
                Table => json::value(&table.name, &mut text),
                Fixed(value) => json::verbatim(value, &mut text),
                _ => pieces.push((std::mem::take(&mut text), fact)),
            }
        }
        text.push(b'}');
        Source {
            connector,
            own_members,
            pieces,
            ending: text,
            now: Timestamp::now(),
        }
    }

    pub fn schema(&self) -> Json {
        let members = SHARED.iter().chain(self.own_members);
        json!({
            "type": "struct",
            "fields": Vec::from_iter(members.map(|(name, ty, presence, _)| presence(ty, name))),
            "optional": false,
            "name": format!("io.debezium.connector.{}.Source", self.connector),
            "version": 1,
            "field": "source",
        })
    }

    pub fn spell(&self, event: &Event<'_>, out: &mut Vec<u8>) {
        let stamp = event.stamp.as_ref();
        let time = stamp.and_then(|it| it.time).unwrap_or(self.now);
        let place = stamp.and_then(|it| it.place.as_i64()).unwrap_or(0);
        let sequence = stamp.and_then(|it| it.sequence).unwrap_or(0);
        let transaction = stamp.and_then(|stamp: &Stamp<'_>| stamp.transaction);
        for (text, fact) in &self.pieces {
            out.extend_from_slice(text);
            match fact {
                IsSnapshot if event.operation == Operation::Read => json::value("true", out),
                IsSnapshot => json::value("false", out),
                Millis => json::integer(time.as_millisecond(), out),
                Micros => json::integer(time.as_microsecond(), out),
                Nanos => json::integer(time.as_nanosecond(), out),
                Place => json::integer(place, out),
                PlaceText => json::value(itoa::Buffer::new().format(place), out),
                Order => json::verbatim(format_args!(r#""[\"{place}\",\"{sequence}\"]""#), out),
                Sequence => json::integer(sequence, out),
                Transaction => json::value(&transaction.and_then(|id| id.parse::<i64>().ok()), out),
                _ => json::value(&transaction.map(str::to_ascii_lowercase), out),
            }
        }
        out.extend_from_slice(&self.ending);
    }
}
