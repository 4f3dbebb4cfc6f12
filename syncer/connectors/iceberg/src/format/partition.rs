//! Which partition a row belongs to.

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::expr::Expression;
use redoflow_core::{Result, bail, error, names};
use serde::{Deserialize, Serialize};

use super::datum::{Datum, to_number};
use super::metadata::Schema;
use super::types::{Field, Primitive};

const FIRST_FIELD_ID: i32 = 1000;
const MICROS_PER_HOUR: i128 = 3_600_000_000;

/// One value for each field of its spec.
pub type Partition = Vec<Option<Datum>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionSpec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub source_id: i32,
    pub field_id: i32,
    pub name: String,
    pub transform: String,
}

impl PartitionSpec {
    /// From such terms as `region` and `day(created_at)`.
    pub fn parse(terms: &[String], schema: &Schema) -> Result<PartitionSpec> {
        let mut spec = PartitionSpec::default();
        for (term, field_id) in terms.iter().zip(FIRST_FIELD_ID..) {
            let call = term.strip_suffix(')').and_then(|it| it.split_once('('));
            let (transform, typed) = call.unwrap_or(("identity", term));
            let (transform, typed) = (transform.trim().to_lowercase(), typed.trim());
            let columns = || schema.fields.iter().map(|field| field.name.as_str());
            let is_named = |name: &str| names::same_but_for_case(name, typed);
            let Some(source) = schema.fields.iter().find(|it| is_named(&it.name)) else {
                bail!(
                    ColumnNotFound,
                    "partitionBy: the table has no column {typed}{}",
                    names::hint(typed, columns())
                );
            };
            let name = match call {
                Some(_) => names::unused(&format!("{}_{transform}", source.name), columns()),
                None => source.name.clone(),
            };
            if spec.fields.iter().any(|it| it.source_id == source.id) {
                bail!(InvalidSpec, "partitionBy: name {typed} only once");
            }
            spec.fields.push(PartitionField {
                source_id: source.id,
                field_id,
                name,
                transform,
            });
        }
        Ok(spec)
    }

    pub fn last_field_id(&self) -> i32 {
        self.fields
            .last()
            .map_or(FIRST_FIELD_ID - 1, |field| field.field_id)
    }

    /// An equality delete of such a spec reaches every partition.
    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == "void")
    }

    /// The place in a partition of the column's own value.
    fn place_of(&self, column: &Field) -> Option<usize> {
        let is_own = |it: &PartitionField| it.source_id == column.id && it.transform == "identity";
        self.fields.iter().position(is_own)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
}

#[derive(Clone)]
struct Term {
    /// The place of its column in a row.
    place: usize,
    ty: Primitive,
    transform: Transform,
}

/// For rows of all of [`Schema::primitives`].
#[derive(Clone)]
pub struct Partitioner(Vec<Term>);

impl Partitioner {
    pub fn new(spec: &PartitionSpec, fields: &[Field]) -> Result<Partitioner> {
        let term = |field: &PartitionField| {
            let place = fields.iter().position(|it| it.id == field.source_id)?;
            let ty = fields[place].ty;
            let is_timestamp = matches!(ty, Primitive::Timestamp | Primitive::TimestampTz);
            let has_day = is_timestamp || ty == Primitive::Date;
            let is_plain = matches!(ty, Primitive::Int | Primitive::Long | Primitive::String);
            let transform = match field.transform.as_str() {
                "identity" if has_day || is_plain => Transform::Identity,
                "year" if has_day => Transform::Year,
                "month" if has_day => Transform::Month,
                "day" if has_day => Transform::Day,
                "hour" if is_timestamp => Transform::Hour,
                _ => return None,
            };
            Some(Term {
                place,
                ty,
                transform,
            })
        };
        let terms = spec.fields.iter().map(|field| {
            term(field).ok_or_else(|| {
                error!(
                    Unsupported,
                    "redoflow cannot fill the partition field {} ({}); partition by an int, long, string, date or \
                     timestamp itself, or by the year, month, day or hour of a date or timestamp",
                    field.name,
                    field.transform
                )
            })
        });
        Ok(Partitioner(terms.collect::<Result<_>>()?))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The places in a row of the columns that decide.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|term| term.place)
    }

    /// The type of each value of a partition.
    pub fn types(&self) -> impl Iterator<Item = Primitive> {
        self.0.iter().map(|term| match term.transform {
            Transform::Identity => term.ty,
            Transform::Day => Primitive::Date,
            Transform::Year | Transform::Month | Transform::Hour => Primitive::Int,
        })
    }

    pub fn partition(&self, row: Row<'_>) -> Partition {
        self.0
            .iter()
            .map(|term| term.apply(row.get(term.place)))
            .collect()
    }

    /// Appends bytes that only the rows of the same partition share.
    pub fn encode(&self, row: Row<'_>, out: &mut Vec<u8>) {
        for term in &self.0 {
            match term.apply(row.get(term.place)) {
                Some(Datum::Number(number)) => Value::Int(number as i64).encode(out),
                Some(Datum::Bytes(bytes)) => Value::Bytes(&bytes).encode(out),
                None => Value::Null.encode(out),
            }
        }
    }
}

impl Term {
    fn apply(&self, value: Value<'_>) -> Option<Datum> {
        let hours = || Some(to_number(value, self.ty)?.div_euclid(MICROS_PER_HOUR));
        let date = || match value.canonical() {
            Value::Date(date) => Some(date),
            Value::Timestamp(at) | Value::TimestampTz(at, _) => Some(at.date()),
            _ => None,
        };
        let years = || Some(i128::from(date()?.year()) - 1970);
        Some(Datum::Number(match self.transform {
            Transform::Identity => return Datum::of(value, self.ty),
            Transform::Year => years()?,
            Transform::Month => years()? * 12 + i128::from(date()?.month()) - 1,
            Transform::Day => to_number(Value::Date(date()?), Primitive::Date)?,
            Transform::Hour => hours()?,
        }))
    }
}

/// A `targetScope`, which selects whole partitions.
pub struct Scope {
    predicate: Expression,
    fields: Vec<Field>,
}

impl Scope {
    pub fn compile(text: &str, schema: &Schema) -> Result<Scope> {
        let fields = schema.primitives();
        let columns = Vec::from_iter(fields.iter().map(Field::column));
        let predicate = Expression::compile_predicate(text, &columns);
        Ok(Scope {
            predicate: predicate.map_err(|error| error.at("targetScope"))?,
            fields,
        })
    }

    /// Fails unless the partitions of `spec` tell which rows are in it.
    pub fn require_told_by(&self, spec: &PartitionSpec) -> Result<()> {
        let mut read = self
            .predicate
            .columns()
            .into_iter()
            .map(|it| &self.fields[it]);
        match read.find(|column| spec.place_of(column).is_none()) {
            Some(column) => bail!(
                Unsupported,
                "targetScope must select whole partitions, and not all of the table is partitioned by {} itself; \
                 name only such columns",
                column.name
            ),
            None => Ok(()),
        }
    }

    /// False where the partition does not tell.
    pub fn includes(&self, spec: &PartitionSpec, partition: &Partition) -> bool {
        let mut row = Batch::new();
        for field in &self.fields {
            let pushed = match spec.place_of(field).and_then(|place| partition.get(place)) {
                Some(Some(datum)) => datum.push(field.ty, &mut row).is_ok(),
                Some(None) => {
                    row.push(Value::Null);
                    true
                }
                None => false,
            };
            if !pushed {
                row.push(Value::Absent);
            }
        }
        row.end_row();
        self.predicate.holds(&Vec::from_iter(row.row(0).values())) == Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_moment_of_1969_is_in_each_partition_before_the_first() {
        let at = jiff::civil::date(1970, 1, 1).at(0, 59, 59, 999_999_000);
        let instant = Value::TimestampTz(at, jiff::tz::offset(1));
        for transform in [
            Transform::Year,
            Transform::Month,
            Transform::Day,
            Transform::Hour,
        ] {
            let term = Term {
                place: 0,
                ty: Primitive::TimestampTz,
                transform,
            };
            assert_eq!(term.apply(instant), Some(Datum::Number(-1)));
        }
    }
}
