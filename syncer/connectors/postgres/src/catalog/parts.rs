//! What arrays, ranges and composites are made of.

use redoflow_core::Result;
use redoflow_core::data::{Column, Parts, Type};
use tokio_postgres::Row;
use tokio_postgres::types::Type as Pg;

use super::{Link, base_type};
use crate::types::BaseType;

/// Each type that those in the parameter are made of, with the type that it is part of and how.
/// Before version 14 `pg_range` has no column for a multirange.
const LINKS: &str = "
    WITH RECURSIVE links (whole, kind, place, id, modifier) AS (
        SELECT 0::oid, '', 0, id, -1 FROM unnest($1::oid[]) id
        UNION
        SELECT t.oid, part.* FROM links JOIN pg_type t ON t.oid = links.id, LATERAL (
            SELECT 'domain', 0, typbasetype, typtypmod WHERE typtype = 'd'
            UNION ALL
            SELECT 'array', 0, typelem, -1 WHERE typinput = 'array_in'::regproc
            UNION ALL
            SELECT 'range', 0, rngsubtype, -1 FROM pg_range r
            WHERE typtype IN ('r', 'm') AND t.oid IN (rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid)
            UNION ALL
            SELECT 'field', attnum, atttypid, atttypmod FROM pg_attribute
            WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) part)
    SELECT id, modifier, format_type(id, -1), format_type(id, modifier), scale(0::money::numeric),
           getdatabaseencoding()::text AS encoding, whole, kind,
           (SELECT attname::text FROM pg_type JOIN pg_attribute ON attrelid = typrelid WHERE oid = whole AND attnum = place) AS field
    FROM links ORDER BY place";

/// The columns, each with its [`Column::parts`] and [`Column::fields`].
pub async fn with_parts(link: &Link, columns: Vec<(Column, BaseType)>) -> Result<Vec<Column>> {
    let ids: Vec<u32> = columns
        .iter()
        .filter(|(column, _)| column.ty == Type::Other)
        .map(|(_, base)| base.oid)
        .collect();
    let links = if ids.is_empty() {
        Vec::new()
    } else {
        link.rows(LINKS, &[&ids]).await?
    };
    let complete = |(column, base): (Column, BaseType)| {
        if column.ty != Type::Other {
            return column;
        }
        Column {
            parts: parts_of(&base, &links),
            fields: fields_of(base.oid, &links),
            ..column
        }
    };
    Ok(columns.into_iter().map(complete).collect())
}

fn fields_of(whole: u32, links: &[Row]) -> Vec<String> {
    let mut names = Vec::new();
    for link in links.iter().filter(|it| it.get::<_, u32>("whole") == whole) {
        names.extend(link.get::<_, Option<String>>("field"));
        names.extend(fields_of(link.get("id"), links));
    }
    names
}

fn parts_of(whole: &BaseType, links: &[Row]) -> Option<Parts> {
    let own: Vec<&Row> = links
        .iter()
        .filter(|link| link.get::<_, u32>("whole") == whole.oid)
        .collect();
    let Some(&first) = own.first() else {
        return scalar(whole);
    };
    let inner = base_type(first);
    match first.get("kind") {
        "domain" => parts_of(&inner, links),
        // The modifier of `numeric(5,2)[]` is that of its elements.
        "array" => Some(Parts::Array(
            parts_of(
                &BaseType {
                    modifier: whole.modifier,
                    ..inner
                },
                links,
            )?
            .into(),
        )),
        "range" => Some(Parts::Range(parts_of(&inner, links)?.into())),
        _ => {
            let fields: Vec<_> = own
                .iter()
                .map(|field| parts_of(&base_type(field), links))
                .collect();
            fields
                .iter()
                .any(Option::is_some)
                .then_some(Parts::Composite(fields))
        }
    }
}

/// `None` for a type that keeps whatever it reads.
fn scalar(base: &BaseType) -> Option<Parts> {
    if base.oid == Pg::TIMETZ.oid() {
        return Some(Parts::ZonedTime(base.fraction_digits()));
    }
    let column = base.column("");
    let may_lose = match column.ty {
        Type::Text { length, .. } => length.is_some(),
        Type::Json => column.loss_check.is_some(),
        Type::Decimal { .. }
        | Type::Float32
        | Type::Float64
        | Type::Time { .. }
        | Type::Interval { .. } => true,
        ty => ty.is_point_in_time(),
    };
    may_lose.then(|| Parts::Scalar(column.into()))
}
