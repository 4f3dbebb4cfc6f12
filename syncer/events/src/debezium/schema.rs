//! Kafka Connect's schemas. Their members are in `JsonConverter`'s order, since the bytes of a key
//! choose its partition.

use serde_json::{Value as Json, json};

use super::Field;
use super::kind::{Kind, Unit};
use super::source::Source;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Optional {
    AsDeclared,
    All,
}

pub(super) struct Schemas {
    key: String,
    as_declared: String,
    all_optional: String,
}

impl Schemas {
    pub fn new(topic: &str, fields: &[Field], key: &[usize], source: &Source) -> Schemas {
        let key_fields = key.iter().map(|&place| &fields[place]);
        let key = json!({
            "type": "struct",
            "fields": members(key_fields, Optional::AsDeclared),
            "optional": false,
            "name": format!("{topic}.Key"),
        });
        let envelope = |optional| envelope(topic, &members(fields.iter(), optional), source);
        Schemas {
            key: key.to_string(),
            as_declared: envelope(Optional::AsDeclared).to_string(),
            all_optional: envelope(Optional::All).to_string(),
        }
    }

    pub fn of_key(&self) -> &str {
        &self.key
    }

    pub fn of_event(&self, optional: Optional) -> &str {
        match optional {
            Optional::AsDeclared => &self.as_declared,
            Optional::All => &self.all_optional,
        }
    }
}

fn members<'a>(fields: impl Iterator<Item = &'a Field>, optional: Optional) -> Vec<Json> {
    let member = |field: &Field| {
        let mut schema = of_kind(&field.kind);
        schema["optional"] = (field.nullable || optional == Optional::All).into();
        schema["field"] = field.name.as_str().into();
        schema
    };
    fields.map(member).collect()
}

pub(super) fn required(ty: &str, name: &str) -> Json {
    json!({"type": ty, "optional": false, "field": name})
}

pub(super) fn optional(ty: &str, name: &str) -> Json {
    json!({"type": ty, "optional": true, "field": name})
}

fn envelope(topic: &str, fields: &[Json], source: &Source) -> Json {
    let name = format!("{topic}.Value");
    let image = |field| json!({"type": "struct", "fields": fields, "optional": true, "name": name, "field": field});
    let transaction = json!({
        "type": "struct",
        "fields": [
            required("string", "id"),
            required("int64", "total_order"),
            required("int64", "data_collection_order"),
        ],
        "optional": true,
        "name": "event.block",
        "version": 1,
        "field": "transaction",
    });
    json!({
        "type": "struct",
        "fields": [
            image("before"),
            image("after"),
            source.schema(),
            transaction,
            required("string", "op"),
            optional("int64", "ts_ms"),
            optional("int64", "ts_us"),
            optional("int64", "ts_ns"),
        ],
        "optional": false,
        "name": format!("{topic}.Envelope"),
        "version": 2,
    })
}

/// It is optional.
fn of_kind(kind: &Kind) -> Json {
    let bare = |ty: &str| json!({"type": ty, "optional": true});
    let named =
        |ty: &str, name: &str| json!({"type": ty, "optional": true, "name": name, "version": 1});
    let time = |ty: &str, name: &str| named(ty, &format!("io.debezium.time.{name}"));
    let with = |mut schema: Json, parameter: &str, value: Option<String>| {
        if let Some(value) = value {
            schema["parameters"][parameter] = value.into();
        }
        schema
    };
    match kind {
        Kind::Boolean => bare("boolean"),
        Kind::Int { bits } => bare(&format!("int{bits}")),
        Kind::Float32 => bare("float"),
        Kind::Float64 => bare("double"),
        Kind::Text | Kind::DecimalText { .. } => bare("string"),
        Kind::Bytes => bare("bytes"),
        Kind::Decimal { precision, scale } => {
            let decimal = named("bytes", "org.apache.kafka.connect.data.Decimal");
            let scaled = with(decimal, "scale", Some(scale.to_string()));
            let precision = precision.map(|digits| digits.to_string());
            with(scaled, "connect.decimal.precision", precision)
        }
        Kind::VariableDecimal => json!({
            "type": "struct",
            "fields": [required("int32", "scale"), required("bytes", "value")],
            "optional": true,
            "name": "io.debezium.data.VariableScaleDecimal",
            "version": 1,
            "doc": "Variable scaled decimal",
        }),
        Kind::Labelled { name, allowed } => {
            let labelled = named("string", &format!("io.debezium.data.{name}"));
            with(labelled, "allowed", allowed.clone())
        }
        Kind::Bits { length } => {
            let bits = named("bytes", "io.debezium.data.Bits");
            with(bits, "length", Some(length.to_string()))
        }
        Kind::Year => time("int32", "Year"),
        Kind::Date => time("int32", "Date"),
        Kind::Time(Unit::Milli) => time("int32", "Time"),
        Kind::Time(Unit::Micro) => time("int64", "MicroTime"),
        Kind::Time(Unit::Nano) => time("int64", "NanoTime"),
        Kind::Timestamp(Unit::Milli) => time("int64", "Timestamp"),
        Kind::Timestamp(Unit::Micro) => time("int64", "MicroTimestamp"),
        Kind::Timestamp(Unit::Nano) => time("int64", "NanoTimestamp"),
        Kind::ZonedTimestamp { .. } => time("string", "ZonedTimestamp"),
        Kind::Duration => time("int64", "MicroDuration"),
        Kind::Array(element) => {
            json!({"type": "array", "items": of_kind(element), "optional": true})
        }
    }
}
