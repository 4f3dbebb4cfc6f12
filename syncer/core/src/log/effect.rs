//! What DDL does to a table's columns and rows.

use super::Storage;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// A column that is NULL in the rows that exist.
    Add(String, Storage),
    /// A column that has values in the rows that exist, through a default, an identity or an
    /// expression.
    AddFilled(String),
    Modify(String, Storage),
    /// The values of this column may be different, and so may those that are computed from it. The
    /// rows are the same.
    Converted(String),
    Drop(String),
    SetUnused(String),
    DropUnused,
    Rename(String, String),
    Truncate,
    /// Rows are gone, with no redo to say which.
    RowsRemoved,
    /// Rows are different, with no redo to say how.
    RowsChanged,
    /// Its rows were swapped with those of the table that has this name.
    Exchange(String),
    /// The rows are the same, with other ROWIDs.
    RowsMoved,
    PartitionAdded,
    /// Its rows are in new partitions, and the old ones are gone.
    PartitionsReplaced,
    /// The table was made, dropped or renamed.
    TableReplaced,
    /// Logging was turned off or on, so for some time before or after this rows may have come
    /// without redo.
    Logging,
    /// A constraint was dropped or disabled, which may have been its key.
    ConstraintLifted,
    /// The same for an index, of any table.
    IndexDropped,
    /// Its definition has changed in some other way, as when a column or constraint lets NULL in.
    Altered,
}
