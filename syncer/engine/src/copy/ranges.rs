//! Divides a table into ranges that can be read side by side, and resumed one by one.

use redoflow_core::data::{self, Batch, Column, Limits, Type, Value};
use redoflow_core::db::{Connection, Pool, Relation, Scan, Snapshot, SqlDialect, Table};
use redoflow_core::{Result, error};

use crate::plan::TableMapping;

/// A smaller range costs more in round trips than it gains.
const FEWEST_ROWS: u64 = 5_000;
/// What a kill loses at most, and what one transaction must hold where a range is atomic.
const USUAL_ROWS: u64 = 500_000;
const MOST_RANGES: u64 = 256;
/// Longer cut points would crowd the saved state.
const LONGEST_CUT: usize = 100;

/// Several for each connection, so that uneven ranges even out.
pub fn range_count(estimated_rows: Option<u64>, connections: usize) -> usize {
    range_count_among(estimated_rows, connections, 1)
}

/// For one of so many like `tables` that are copied side by side, and so even each other out. A
/// connection idles while it commits one range and begins the next.
pub fn range_count_among(estimated_rows: Option<u64>, connections: usize, tables: usize) -> usize {
    let wanted = (4 * connections).div_ceil(tables) as u64;
    let ranges = estimated_rows.map_or(wanted, |rows| {
        wanted.max(rows / USUAL_ROWS).min(rows / FEWEST_ROWS)
    });
    ranges.clamp(1, MOST_RANGES) as usize
}

/// Ascending values of a mapping's split column, in their text form. They outlive any snapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cuts(pub Vec<String>);

impl Cuts {
    /// None, if the mapping has no split column or is too small to cut.
    pub async fn choose(source: &Pool, mapping: &TableMapping, ranges: usize) -> Result<Cuts> {
        match (&mapping.split, &mapping.rows.scan.from) {
            (Some(column), Relation::Table(_)) => {
                Cuts::of(source, &mapping.table, column, ranges).await
            }
            _ => Ok(Cuts::default()),
        }
    }

    pub async fn of(pool: &Pool, table: &Table, column: &Column, ranges: usize) -> Result<Cuts> {
        if ranges < 2 {
            return Ok(Cuts::default());
        }
        let mut connection = pool.get().await?;
        let points = connection
            .reader()?
            .cut_points(table, column, ranges)
            .await
            .map_err(|error| error.at(&table.name))?;
        connection.release();
        let has_a_text_form = |point: &Value<'_>| match point {
            Value::Null | Value::Native(_) => false,
            Value::Bytes(_) => matches!(column.ty, Type::Bytes { .. }),
            _ => true,
        };
        let usable = points.rows().map(|row| row.get(0)).filter(has_a_text_form);
        Ok(Cuts(
            usable
                .map(|point| point.to_string())
                .filter(|text| (1..=LONGEST_CUT).contains(&text.len()))
                .collect(),
        ))
    }

    pub fn ranges(&self) -> usize {
        self.0.len() + 1
    }

    /// The predicates of one range. Together the ranges hold every row once; NULL is in the first.
    pub fn predicates(
        &self,
        dialect: &dyn SqlDialect,
        mapping: &TableMapping,
        range: usize,
    ) -> Result<Vec<String>> {
        mapping
            .split
            .as_ref()
            .map_or(Ok(Vec::new()), |column| self.bounds(dialect, column, range))
    }

    /// The same, for cuts of `column`.
    pub fn bounds(
        &self,
        dialect: &dyn SqlDialect,
        column: &Column,
        range: usize,
    ) -> Result<Vec<String>> {
        let name = dialect.quote(&column.name);
        let bound = |operator: &str, text: &String| {
            Ok(format!(
                "{name} {operator} {}",
                literal_from_text(dialect, text, column)?
            ))
        };
        let lower = range
            .checked_sub(1)
            .map(|previous| bound(">=", &self.0[previous]));
        let upper = self.0.get(range).map(|text| {
            let below = bound("<", text)?;
            Ok(if range == 0 && column.nullable {
                format!("{below} OR {name} IS NULL")
            } else {
                below
            })
        });
        lower.into_iter().chain(upper).collect()
    }

    /// For a mapping without cuts: `scan` divided by the rows' places, which holds only under
    /// `snapshot`.
    pub async fn by_place(
        source: &Pool,
        mapping: &TableMapping,
        scan: Scan,
        snapshot: Option<&Snapshot>,
        ranges: usize,
    ) -> Result<Vec<Scan>> {
        if snapshot.is_none() || ranges < 2 || !matches!(scan.from, Relation::Table(_)) {
            return Ok(vec![scan]);
        }
        let mut connection = source.get().await?;
        let places = connection
            .reader()?
            .physical_ranges(&mapping.table, ranges)
            .await
            .map_err(|error| error.at(&mapping.table.name))?;
        connection.release();
        if places.is_empty() {
            return Ok(vec![scan]);
        }
        Ok(places
            .into_iter()
            .map(|place| scan.clone().and([place]))
            .collect())
    }
}

/// One moment at which all of `mappings` can be read. It lasts while the connection does.
pub async fn hold_snapshot(
    source: &Pool,
    mappings: Vec<&TableMapping>,
) -> Result<Option<(Snapshot, Box<dyn Connection>)>> {
    if !source.has_spare_connection() {
        return Ok(None);
    }
    let tables = mappings
        .into_iter()
        .filter(|mapping| mapping.rows.scan.from.table().is_some());
    let tables: Vec<_> = tables.map(|mapping| mapping.table.name.clone()).collect();
    let mut connection = source.connect().await?;
    Ok(connection
        .reader()?
        .snapshot(&tables)
        .await?
        .map(|snapshot| (snapshot, connection)))
}

/// Reads a saved or typed value as one of `column`'s family, whatever the column's length or
/// precision.
pub fn value_from_text(text: &str, column: &Column) -> Result<Batch> {
    let unreadable = |cause: &str| {
        error!(
            InvalidSpec,
            "`{text}` is no value for {} ({}): {cause}", column.name, column.declared
        )
    };
    let mut value = Batch::new();
    let ty = match column.ty {
        Type::Bytes { .. } => {
            value.push_values([Value::Bytes(
                &hex::decode(text).map_err(|_| unreadable("it is not hex"))?,
            )]);
            return Ok(value);
        }
        Type::Text { .. } => Type::TEXT,
        Type::Decimal { .. } | Type::Number { .. } | Type::Int { .. } => Type::NUMBER,
        Type::Timestamp { .. } => Type::Timestamp { digits: 9 },
        Type::TimestampTz { .. } => Type::TimestampTz { digits: 9 },
        other => other,
    };
    data::fit(
        Value::Text(text),
        Type::TEXT,
        &Column::new("", ty),
        &Limits::default(),
        &mut value,
    )
    .map_err(|misfit| unreadable(&misfit.cause))?;
    value.end_row();
    Ok(value)
}

pub fn literal_from_text(dialect: &dyn SqlDialect, text: &str, column: &Column) -> Result<String> {
    let value = value_from_text(text, column)?;
    let value = value.row(0).get(0);
    Ok(dialect.literal(value.as_i64().map_or(value, Value::Int), column))
}
