//! The columns of a `History` table: the mapped ones as they are after the change, the same again
//! as they were before it, and then [`CHANGE_COLUMNS`] and [`UNKNOWN_COLUMN`].

use crate::data::Type;
use crate::log::Notation;

pub const BEFORE_PREFIX: &str = "before_";

pub const CHANGE_COLUMNS: [(&str, Type); 5] = [
    ("change_op", Type::varchar(8)),
    (
        "change_scn",
        Type::Decimal {
            precision: 20,
            scale: 0,
        },
    ),
    // The change's place in its transaction.
    ("change_seq", Type::BIGINT),
    ("change_time", Type::TimestampTz { digits: 0 }),
    ("change_xid", Type::varchar(32)),
];

/// The type of `change_time` for a [`crate::db::Write`] that has a subject.
pub const EXACT_TIME: Type = Type::TimestampTz { digits: 9 };

/// [`CHANGE_COLUMNS`] in the words of the source.
pub fn change_columns(notation: Notation) -> [(&'static str, Type); 5] {
    let [operation, mut place, sequence, time, mut transaction] = CHANGE_COLUMNS;
    match notation {
        Notation::Scn => {}
        Notation::Lsn => place.0 = "change_lsn",
        // GTIDs have no order, so the transactions are counted too.
        Notation::Gtid => {
            place.0 = "change_number";
            transaction = ("change_gtid", Type::varchar(100));
        }
    }
    [operation, place, sequence, time, transaction]
}

/// Names the columns that are NULL only because nobody can know their values. A table that exists
/// may lack it.
pub const UNKNOWN_COLUMN: (&str, Type) = ("change_unknown", Type::varchar(1000));

/// How many mapped columns there are among all the `columns` of a history that has
/// [`UNKNOWN_COLUMN`].
pub fn image_width(columns: usize) -> usize {
    (columns - CHANGE_COLUMNS.len() - 1) / 2
}
