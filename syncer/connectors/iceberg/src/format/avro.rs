//! Avro's container files. The header is written here, so that the schema keeps Iceberg's field
//! ids and logical types word for word.

use std::collections::{BTreeMap, HashMap};

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Reader, Schema};
use redoflow_core::{Error, Result, error};
use serde_json::{Value as Json, json};

const MAGIC: &[u8] = b"Obj\x01";
const SCHEMA: &str = "avro.schema";

pub type Header = BTreeMap<String, Vec<u8>>;

pub struct Container {
    header: Header,
    schema: Schema,
    count: i64,
    records: Vec<u8>,
}

impl Container {
    pub fn new(schema: &Json, header: &[(&str, String)]) -> Result<Container> {
        let header = header.iter().cloned().chain([(SCHEMA, schema.to_string())]);
        Container::with(
            header
                .map(|(name, text)| (name.into(), text.into()))
                .collect(),
        )
    }

    pub fn with(mut header: Header) -> Result<Container> {
        header.insert("avro.codec".into(), "null".into());
        Ok(Container {
            schema: Schema::parse_str(&schema_text(&header)).map_err(damaged)?,
            header,
            count: 0,
            records: Vec::new(),
        })
    }

    pub fn push(&mut self, record: &Avro) -> Result<()> {
        self.count += 1;
        encode(&self.schema, record, &mut self.records)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let marker: [u8; 16] = rand::random();
        let header = self.header.into_iter();
        let header = HashMap::from_iter(header.map(|(name, bytes)| (name, Avro::Bytes(bytes))));
        let mut file = MAGIC.to_vec();
        encode(&header_schema()?, &Avro::Map(header), &mut file)?;
        file.extend(marker);
        if self.count > 0 {
            encode(&Schema::Long, &Avro::Long(self.count), &mut file)?;
            encode(&Schema::Bytes, &Avro::Bytes(self.records), &mut file)?;
            file.extend(marker);
        }
        Ok(file)
    }
}

fn encode(schema: &Schema, value: &Avro, out: &mut Vec<u8>) -> Result<()> {
    let writer = GenericDatumWriter::builder(schema)
        .build()
        .map_err(damaged)?;
    writer
        .write_value_ref(out, value)
        .map(drop)
        .map_err(damaged)
}

fn header_schema() -> Result<Schema> {
    Schema::parse(json!({"type": "map", "values": "bytes"})).map_err(damaged)
}

pub fn header(file: &[u8]) -> Result<Header> {
    let schema = header_schema()?;
    let reader = GenericDatumReader::builder(&schema)
        .build()
        .map_err(damaged)?;
    let mut rest = file.strip_prefix(MAGIC).unwrap_or_default();
    let Avro::Map(entries) = reader.read_value(&mut rest).map_err(damaged)? else {
        unreachable!("the schema is a map")
    };
    let entry = |(name, value): (String, Avro)| Some((name, bytes(&value)?.to_vec()));
    Ok(entries.into_iter().filter_map(entry).collect())
}

pub fn schema_text(header: &Header) -> String {
    String::from_utf8_lossy(header.get(SCHEMA).map_or(&[], Vec::as_slice)).into()
}

pub fn records(file: &[u8]) -> Result<impl Iterator<Item = Result<Avro>>> {
    let reader = Reader::new(file).map_err(damaged)?;
    Ok(reader.map(|record| record.map_err(damaged)))
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Unsupported, "a manifest cannot be read or written: {cause}")
}

pub fn required(name: &str, id: i32, ty: Json) -> Json {
    json!({"name": name, "type": ty, "field-id": id})
}

pub fn optional(name: &str, id: i32, ty: Json) -> Json {
    json!({"name": name, "type": ["null", ty], "default": null, "field-id": id})
}

pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Avro)>) -> Avro {
    Avro::Record(
        fields
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect(),
    )
}

/// The value of an [`optional`] field.
pub fn maybe(value: Option<Avro>) -> Avro {
    Avro::Union(
        value.is_some().into(),
        Box::new(value.unwrap_or(Avro::Null)),
    )
}

/// NULL where the record lacks it.
pub fn field<'a>(record: &'a Avro, name: &str) -> &'a Avro {
    let found = fields(record).iter().find(|(found, _)| found == name);
    found.map_or(&Avro::Null, |(_, value)| unwrapped(value))
}

pub fn fields(record: &Avro) -> &[(String, Avro)] {
    match record {
        Avro::Record(fields) => fields,
        _ => &[],
    }
}

pub fn unwrapped(value: &Avro) -> &Avro {
    match value {
        Avro::Union(_, inner) => inner,
        other => other,
    }
}

pub fn items(array: &Avro) -> &[Avro] {
    match array {
        Avro::Array(items) => items,
        _ => &[],
    }
}

pub fn number(value: &Avro) -> Option<i64> {
    match *value {
        Avro::Int(number) | Avro::Date(number) => Some(number.into()),
        Avro::Long(number)
        | Avro::TimeMicros(number)
        | Avro::TimestampMicros(number)
        | Avro::LocalTimestampMicros(number) => Some(number),
        _ => None,
    }
}

pub fn bytes(value: &Avro) -> Option<&[u8]> {
    match value {
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => Some(bytes),
        Avro::String(text) => Some(text.as_bytes()),
        _ => None,
    }
}

pub fn require_number(record: &Avro, name: &str) -> Result<i64> {
    number(field(record, name)).ok_or_else(|| damaged(format_args!("it has no {name}")))
}

pub fn require_text(record: &Avro, name: &str) -> Result<String> {
    match field(record, name) {
        Avro::String(text) => Ok(text.clone()),
        _ => Err(damaged(format_args!("it has no {name}"))),
    }
}
