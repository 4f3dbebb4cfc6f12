//! Keeps a created table within the server's limits for a row, a page and an index.

use redoflow_core::data::{Column, Length, Type};
use redoflow_core::db::Table;
use redoflow_core::{Result, bail};

use super::{charset, quote, types};
use crate::Flavor;

const MOST_COLUMNS: usize = 1017;
/// Less the hidden hash of a long key.
const ROW_BYTES: u32 = 65_535 - 9;
/// InnoDB's limit for the part of a row that stays in a page of 16 KiB, less the row's header.
const PAGE_BYTES: u32 = 8_125 - 24;
pub const KEY_BYTES: u32 = 3_072;
/// A value that can move out of the page stays in it up to this size. MySQL creates a table only
/// with room for that.
const MOVABLE_BYTES: u32 = 41;
/// What a value that has moved leaves in the page. MariaDB creates a table that has room for that.
const POINTER_BYTES: u32 = 21;

/// See [`redoflow_core::db::Types::fit_table`].
pub fn fit_table(table: &mut Table, first_new: usize, flavor: Flavor) -> Result<()> {
    let name = table.name.clone();
    redoflow_core::names::require_distinct_columns(
        table.columns.iter().map(|column| column.name.as_str()),
    )?;
    if table.columns.len() > MOST_COLUMNS {
        bail!(
            LimitExceeded,
            "{name} would have more than InnoDB's {MOST_COLUMNS} columns; copy them to two tables"
        );
    }
    let key = table
        .primary_key()
        .map_or(Vec::new(), |key| key.columns.clone());
    let is_free = |place: usize, column: &Column| place >= first_new && !key.contains(&column.name);
    let columns = &mut table.columns;
    let null_flags = columns.len().div_ceil(8) as u32;
    let row_room = ROW_BYTES - null_flags;
    let page_room = PAGE_BYTES - null_flags;
    // A column that has its source's own type keeps it, unless the table could not be created.
    let is_ours =
        |place: usize, column: &Column| is_free(place, column) && column.collation.is_none();

    move_out(columns, row_bytes, row_room, MOVABLE_BYTES, is_ours);
    let row_fits = move_out(columns, row_bytes, row_room, MOVABLE_BYTES, is_free);
    move_out(
        columns,
        |column| page_bytes(column, MOVABLE_BYTES),
        page_room,
        MOVABLE_BYTES,
        is_ours,
    );
    let moved = if flavor == Flavor::MariaDb {
        POINTER_BYTES
    } else {
        MOVABLE_BYTES
    };
    let mut page_fits = move_out(
        columns,
        |column| page_bytes(column, moved),
        page_room,
        moved,
        is_free,
    );
    if flavor == Flavor::MySql {
        // Text would take more of the page there than a decimal does, so the widest decimals get
        // fewer digits.
        let mut widest = types::WIDEST_DECIMAL;
        for narrower in ["decimal(54,18)", "decimal(36,18)"] {
            for (place, column) in columns.iter_mut().enumerate() {
                if !page_fits && is_free(place, column) && column.declared == widest {
                    retype(column, narrower);
                }
            }
            widest = narrower;
            page_fits = columns
                .iter()
                .map(|column| page_bytes(column, moved))
                .sum::<u32>()
                <= page_room;
        }
    }
    // MariaDB is told to create the table all the same. An existing table's own page size is not
    // known.
    if !row_fits || !page_fits && flavor == Flavor::MySql && first_new == 0 {
        bail!(
            LimitExceeded,
            "a row of {name} would be too wide for InnoDB; copy its columns to two tables"
        );
    }
    Ok(())
}

/// Whether MariaDB creates the table only outside `innodb_strict_mode`. Rows that do not fit a page
/// then fail.
pub fn may_overflow_page(columns: &[Column]) -> bool {
    let bytes: u32 = columns
        .iter()
        .map(|column| page_bytes(column, POINTER_BYTES))
        .sum();
    bytes + columns.len().div_ceil(8) as u32 > PAGE_BYTES
}

/// Turns the widest columns of more than `least` bytes into TEXT and BLOB until all fit `room`, and
/// says if they do.
fn move_out(
    columns: &mut [Column],
    size: impl Fn(&Column) -> u32,
    room: u32,
    least: u32,
    may_change: impl Fn(usize, &Column) -> bool,
) -> bool {
    let mut total: u32 = columns.iter().map(&size).sum();
    while total > room {
        let movable = columns
            .iter_mut()
            .enumerate()
            .filter(|(place, column)| may_change(*place, column));
        let widest = movable
            .map(|(_, column)| column)
            .max_by_key(|column| size(column));
        let Some(widest) = widest.filter(|column| size(column) > least) else {
            return false;
        };
        total -= size(widest);
        let collate =
            collation(widest).map_or(String::new(), |collation| format!(" COLLATE {collation}"));
        match widest.ty {
            Type::Bytes { .. } => retype(widest, "blob"),
            Type::Text { .. } => retype(widest, &format!("text{collate}")),
            _ => retype(widest, "longtext"),
        }
        total += size(widest);
    }
    true
}

fn retype(column: &mut Column, declared: &str) {
    column.ty = types::type_of(declared);
    column.declared = declared.to_owned();
}

/// The key's columns, each cut to a prefix where need be. `None` if an index holds them whole.
pub fn prefixed_key(key: &[&Column]) -> Option<String> {
    let whole = |column: &Column| {
        if is_lob(column) {
            KEY_BYTES + 1
        } else {
            value_bytes(column)
        }
    };
    if key.iter().map(|column| whole(column)).sum::<u32>() <= KEY_BYTES {
        return None;
    }
    let is_long = |column: &Column| whole(column) > KEY_BYTES / key.len() as u32;
    let short_bytes: u32 = key
        .iter()
        .filter(|column| !is_long(column))
        .map(|column| whole(column))
        .sum();
    let share =
        (KEY_BYTES - short_bytes) / key.iter().filter(|column| is_long(column)).count() as u32;
    let part = |column: &&Column| match whole(column) > share {
        true => format!("{}({})", quote(&column.name), share / width(column)),
        false => quote(&column.name),
    };
    Some(key.iter().map(part).collect::<Vec<_>>().join(", "))
}

pub fn collation(column: &Column) -> Option<&str> {
    types::split_collation(&column.declared)
        .1
        .or(column.collation.as_deref())
}

fn width(column: &Column) -> u32 {
    match column.ty {
        Type::Bytes { .. } => 1,
        _ => collation(column).map_or(4, |collation| {
            charset::width(charset::of_collation(collation))
        }),
    }
}

pub fn is_lob(column: &Column) -> bool {
    matches!(
        column.ty,
        Type::Text { length: None, .. }
            | Type::Bytes { length: None }
            | Type::Json
            | Type::Unsupported
    )
}

/// The most that a value takes, without its length.
fn value_bytes(column: &Column) -> u32 {
    let digit_bytes = |digits: u32| digits / 9 * 4 + (digits % 9).div_ceil(2);
    match column.ty {
        Type::Text {
            length: Some(Length::Chars(length) | Length::Bytes(length)),
            ..
        } => length * width(column),
        Type::Bytes {
            length: Some(length),
        } => length,
        Type::Decimal { precision, scale } => {
            let scale = scale.max(0) as u32;
            digit_bytes(u32::from(precision).saturating_sub(scale)) + digit_bytes(scale)
        }
        Type::Bool => 1,
        Type::Int { bits, .. } => u32::from(bits).div_ceil(8),
        Type::Float32 => 4,
        Type::Date => 3,
        Type::Time { digits } => 3 + u32::from(digits).div_ceil(2),
        Type::TimestampTz { digits } => 4 + u32::from(digits).div_ceil(2),
        Type::Timestamp { digits } => 5 + u32::from(digits).div_ceil(2),
        Type::Other if column.declared.starts_with("enum") => 2,
        Type::Other if column.declared.starts_with("set") => 8,
        Type::Uuid | Type::Other => 16,
        _ => 8,
    }
}

fn row_bytes(column: &Column) -> u32 {
    match (column.ty, value_bytes(column)) {
        _ if is_lob(column) => 12,
        (Type::Text { .. } | Type::Bytes { .. }, bytes) => bytes + if bytes > 255 { 2 } else { 1 },
        (_, bytes) => bytes,
    }
}

/// Only a column of over 255 bytes can move its values out of the page, and then counts as `moved`.
fn page_bytes(column: &Column, moved: u32) -> u32 {
    if is_lob(column) || value_bytes(column) > 255 {
        moved
    } else {
        row_bytes(column)
    }
}
