//! Events as Debezium's connectors make them and Kafka Connect's `JsonConverter` spells them.

mod array;
mod kind;
mod number;
mod schema;
mod source;
mod value;

use jiff::Timestamp;
use redoflow_core::data::{Column, Value};
use redoflow_core::db::{Product, Write};
use redoflow_core::names::UNDER_COLUMNS;
use redoflow_core::{Result, error};
use redoflow_crds::{Decimals, EventFormat, Kafka};

use self::kind::Kind;
use self::schema::{Optional, Schemas};
use self::source::Source;
use crate::event::{image_columns, key_places};
use crate::{Encoder, Event, json};

pub struct Debezium<'a> {
    write: &'a Write,
    fields: Vec<Field>,
    key: Vec<usize>,
    source: Source,
    /// `None` for events without their schema.
    schemas: Option<Schemas>,
    /// The end of an envelope, which says when it was made.
    closing: Vec<u8>,
}

struct Field {
    name: String,
    label: Vec<u8>,
    kind: Kind,
    nullable: bool,
}

impl Field {
    fn new(column: &Column, product: Option<Product>, decimals: Decimals) -> Result<Field> {
        let kind = Kind::of(column, product, decimals).ok_or_else(|| {
            error!(
                TypeUnsupported,
                "{} ({}) has a form of its own in Debezium's events, which redoflow does not make; \
                 cast it to text with an `expression` {UNDER_COLUMNS}, leave it out, or use `format: Plain`",
                column.name,
                column.declared
            )
        })?;
        Ok(Field {
            name: column.name.clone(),
            label: json::label(&column.name),
            kind,
            nullable: column.nullable,
        })
    }

    fn spell(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.label);
        self.kind.spell(value, out).map_err(|cause| {
            error!(
                RowRejected,
                "{}: {cause}; convert it with an `expression`, or use `format: Plain`", self.name
            )
        })
    }
}

impl<'a> Debezium<'a> {
    /// `topic` names the schemas. It fails for a column whose type has no spelling.
    pub fn new(write: &'a Write, topic: &str, settings: &Kafka) -> Result<Self> {
        let subject = write.subject.as_deref();
        let product = subject.and_then(|subject| subject.product);
        let field = |column: &Column| {
            let described = subject.and_then(|subject| subject.column(&column.name));
            Field::new(described.unwrap_or(column), product, settings.decimals())
        };
        let fields: Vec<Field> = image_columns(write)
            .iter()
            .map(field)
            .collect::<Result<_>>()?;
        let key = key_places(write);
        let source = Source::new(write, settings.topic_prefix());
        let schemas = (settings.format() == EventFormat::DebeziumWithSchema)
            .then(|| Schemas::new(topic, &fields, &key, &source));
        Ok(Debezium {
            write,
            fields,
            key,
            source,
            schemas,
            closing: closing(Timestamp::now()),
        })
    }

    /// `columns` are those of the write that hold this image.
    fn image(
        &self,
        event: &Event<'_>,
        row: Option<&[Value<'_>]>,
        columns: &[Column],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Some(row) = row else {
            out.extend_from_slice(b"null");
            return Ok(());
        };
        let members = self.fields.iter().zip(row).zip(columns);
        json::object(members, out, |((field, value), column), out| {
            let is_unknown = value.is_null() && event.lacks(column);
            field.spell(if is_unknown { Value::Absent } else { *value }, out)
        })
    }

    fn envelope(&self, event: &Event<'_>, out: &mut Vec<u8>) -> Result<()> {
        let columns = &self.write.columns;
        let old_columns = match event.stamp {
            Some(_) => &columns[self.fields.len()..],
            None => columns,
        };
        out.extend_from_slice(b"{\"before\":");
        self.image(event, event.before, old_columns, out)?;
        out.extend_from_slice(b",\"after\":");
        self.image(event, event.after, columns, out)?;
        out.extend_from_slice(b",\"source\":");
        self.source.spell(event, out);
        out.extend_from_slice(b",\"transaction\":null,\"op\":");
        json::value(event.operation.code(), out);
        out.extend_from_slice(&self.closing);
        Ok(())
    }

    /// A row from before a column became NOT NULL may lack a value, and must still fit its schema.
    fn optional_fields(&self, event: &Event<'_>) -> Optional {
        let rows = event.before.into_iter().chain(event.after);
        let mut values = rows.flat_map(|row| row.iter().zip(&self.fields));
        match values.any(|(value, field)| value.is_null() && !field.nullable) {
            true => Optional::All,
            false => Optional::AsDeclared,
        }
    }
}

impl Encoder for Debezium<'_> {
    fn key(&self, row: &[Value<'_>], out: &mut Vec<u8>) -> Result<()> {
        let schema = self.schemas.as_ref().map(Schemas::of_key);
        with_schema(schema, out, |out| self.bare_key(row, out))
    }

    fn bare_key(&self, row: &[Value<'_>], out: &mut Vec<u8>) -> Result<()> {
        json::object(&self.key, out, |&place, out| {
            self.fields[place].spell(row[place], out)
        })
    }

    fn event(&self, event: &Event<'_>, out: &mut Vec<u8>) -> Result<()> {
        let schemas = self.schemas.as_ref();
        let schema = schemas.map(|schemas| schemas.of_event(self.optional_fields(event)));
        with_schema(schema, out, |out| self.envelope(event, out))
    }
}

fn with_schema(
    schema: Option<&str>,
    out: &mut Vec<u8>,
    payload: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let Some(schema) = schema else {
        return payload(out);
    };
    out.extend_from_slice(b"{\"schema\":");
    out.extend_from_slice(schema.as_bytes());
    out.extend_from_slice(b",\"payload\":");
    payload(out)?;
    out.push(b'}');
    Ok(())
}

fn closing(now: Timestamp) -> Vec<u8> {
    let (millis, micros) = (now.as_millisecond(), now.as_microsecond());
    let nanos = now.as_nanosecond();
    format!(",\"ts_ms\":{millis},\"ts_us\":{micros},\"ts_ns\":{nanos}}}").into_bytes()
}
