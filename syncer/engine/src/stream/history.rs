//! The rows of a `History` table. See [`redoflow_core::history`] for its columns.

use jiff::Timestamp;
use jiff::tz::Offset;
use redoflow_core::data::{self, Batch, Column, Limits, Row, Value};
use redoflow_core::history::{CHANGE_COLUMNS, UNKNOWN_COLUMN};
use redoflow_core::{Result, error};
use redoflow_crds::state::stream::Scn;

use crate::plan::TargetPlan;

/// The place of `change_seq` among the columns that describe a change.
const SEQUENCE: usize = 2;

/// What a history says about one change.
#[derive(Clone, Copy)]
pub(super) struct Stamp<'a> {
    /// `insert`, `update`, `delete`, `truncate`, `snapshot` or `gap`.
    pub operation: &'a str,
    pub scn: Scn,
    pub sequence: i64,
    pub time: Option<Timestamp>,
    pub xid: Option<&'a str>,
    /// The columns whose values nobody can know, separated by commas.
    pub unknown: &'a str,
}

impl<'a> Stamp<'a> {
    /// For a row that no transaction made.
    pub fn at(operation: &'a str, scn: Scn) -> Self {
        Stamp {
            operation,
            scn,
            sequence: 0,
            time: Some(Timestamp::now()),
            xid: None,
            unknown: "",
        }
    }
}

fn change_columns(target_plan: &TargetPlan) -> &[Column] {
    &target_plan.write.columns[2 * target_plan.mappings[0].mapped.len()..]
}

/// The rows that record one change, from its mapped images. `is_net` says that it may stand for
/// several.
///
/// In a table that has no column for what is unknown, a gap with the same stamp comes first.
pub(super) fn change_rows(
    target_plan: &TargetPlan,
    [after, before]: [Option<Row<'_>>; 2],
    stamp: Stamp<'_>,
    is_net: bool,
    limits: &Limits,
) -> Result<Batch> {
    let mut unknown: Vec<&str> = Vec::new();
    for (image, columns) in [after, before].into_iter().zip(
        target_plan
            .write
            .columns
            .chunks(target_plan.mappings[0].mapped.len()),
    ) {
        let values = image.into_iter().flat_map(Row::values).zip(columns);
        unknown.extend(
            values
                .filter(|(value, _)| *value == Value::Absent)
                .map(|(_, column)| column.name.as_str()),
        );
    }
    if is_net {
        unknown.push(&change_columns(target_plan)[SEQUENCE].name);
    }
    let mut rows = Batch::new();
    if !unknown.is_empty() && change_columns(target_plan).len() == CHANGE_COLUMNS.len() {
        rows = bare_row(
            target_plan,
            Stamp {
                operation: "gap",
                ..stamp
            },
            limits,
        )?;
    }
    push_image(target_plan, after, &mut rows);
    finish_row(
        target_plan,
        before,
        Stamp {
            unknown: &unknown.join(","),
            ..stamp
        },
        limits,
        &mut rows,
    )?;
    Ok(rows)
}

/// Adds the mapped columns of one image. Where there is none, or a value is unknown, they are NULL.
fn push_image(target_plan: &TargetPlan, image: Option<Row<'_>>, out: &mut Batch) {
    let values = image
        .into_iter()
        .flat_map(Row::values)
        .chain(std::iter::repeat(Value::Null));
    for value in values.take(target_plan.mappings[0].mapped.len()) {
        out.push(if value == Value::Absent {
            Value::Null
        } else {
            value
        });
    }
}

/// Ends a row that has its new values.
pub(super) fn finish_row(
    target_plan: &TargetPlan,
    before: Option<Row<'_>>,
    stamp: Stamp<'_>,
    limits: &Limits,
    out: &mut Batch,
) -> Result<()> {
    push_image(target_plan, before, out);
    let scn = stamp.scn.to_string();
    let shown = |time: Timestamp| match target_plan.write.subject {
        Some(_) => Some(time),
        None => Timestamp::from_second(time.as_second()).ok(),
    };
    let time = stamp.time.and_then(shown).map_or(Value::Null, |time| {
        Value::TimestampTz(Offset::UTC.to_datetime(time), Offset::UTC)
    });
    let values = [
        Value::Text(stamp.operation),
        Value::Decimal(&scn),
        Value::Int(stamp.sequence),
        time,
        stamp.xid.map_or(Value::Null, Value::Text),
        if stamp.unknown.is_empty() {
            Value::Null
        } else {
            Value::Text(stamp.unknown)
        },
    ];
    let types = CHANGE_COLUMNS.into_iter().chain([UNKNOWN_COLUMN]);
    for ((value, (_, ty)), column) in values
        .into_iter()
        .zip(types)
        .zip(change_columns(target_plan))
    {
        data::fit(value, ty, column, limits, out).map_err(|misfit| {
            error!(
                TypeUnsupported,
                "{}.{} cannot describe a change: {}; widen it",
                target_plan.table.name,
                column.name,
                misfit.cause
            )
        })?;
    }
    out.end_row();
    Ok(())
}

/// One row without values, which says that something happened to the whole table.
pub(super) fn bare_row(
    target_plan: &TargetPlan,
    stamp: Stamp<'_>,
    limits: &Limits,
) -> Result<Batch> {
    let mut row = Batch::new();
    push_image(target_plan, None, &mut row);
    finish_row(target_plan, None, stamp, limits, &mut row).map(|()| row)
}
