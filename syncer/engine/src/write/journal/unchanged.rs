//! Tells the rows that need not be written, and so not be kept.

use redoflow_core::data::{Column, Row, Type, Value, comparable};
use redoflow_core::db::{Action, Write};

/// Whether it is certain that writing `given` would not change `stored`, in which its columns have
/// these `places`.
pub(super) fn leaves_alone(
    write: &Write,
    given: Row<'_>,
    stored: Row<'_>,
    places: &[usize],
) -> bool {
    match write.action {
        Action::Insert => true,
        Action::Upsert | Action::Update => {
            let given = Vec::from_iter(given.values());
            let stored = Vec::from_iter(stored.values());
            let mut set = write.update_columns.iter().chain(&write.key);
            set.all(|&it| is_same(given[it], stored[places[it]], &write.columns[it]))
        }
        _ => false,
    }
}

fn is_same(given: Value<'_>, stored: Value<'_>, column: &Column) -> bool {
    if let (Value::Float(given), Value::Float(stored)) = (given, stored) {
        return given.to_bits() == stored.to_bits();
    }
    let has_spellings = matches!(column.ty, Type::Decimal { .. } | Type::Int { .. })
        || matches!(column.ty, Type::Text { padded: true, .. });
    let bytes = |value| {
        let mut bytes = Vec::new();
        comparable(value, column.ty, &mut bytes);
        bytes
    };
    given == stored || has_spellings && !column.keeps_spelling && bytes(given) == bytes(stored)
}
