//! Which of a database's column types hold which values.

use crate::Result;
use crate::data::{Batch, Column, Type, TypeName};
use crate::db::{Query, Table};

/// What a column would give back for some values.
pub enum Spellings {
    /// One row for each value.
    Known(Batch),
    /// Yields a value's place, from 0, and its spelling. A value that the column cannot take yields
    /// NULL, or fails it.
    Ask(Query),
}

/// The types to choose from where the usual one does not hold every value of a source's type.
#[derive(Clone, Copy, Debug)]
pub struct Narrowing {
    pub usual: Type,
    /// The values that a column created for `usual` holds.
    pub holds: Type,
    /// For a source that has other values.
    pub roomy: Type,
}

/// Whether a column is part of its table's key, for which a database may offer fewer types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnUse {
    Key,
    Value,
}

impl ColumnUse {
    pub fn of(column: &str, key: &[String]) -> ColumnUse {
        if key.iter().any(|name| name == column) {
            ColumnUse::Key
        } else {
            ColumnUse::Value
        }
    }
}

/// A type that it offers holds the values exactly. Where there is none, it says so.
pub trait Types: Send + Sync {
    /// The column type to create for values of `ty`, as exact as the database allows, and its
    /// spelling.
    fn natural_type(&self, ty: Type, usage: ColumnUse) -> Option<(Type, String)>;

    /// The same for a type that a user has named. `None` unless it is one of the database's own,
    /// with sizes that it allows, and the [`Type`] says all that a column of it would round or cut.
    fn named_type(&self, _name: &TypeName, _usage: ColumnUse) -> Option<(Type, String)> {
        None
    }

    /// `key_columns` counts the columns of the key that it is part of, and is 0 outside the key.
    fn narrowing(&self, _ty: Type, _key_columns: usize) -> Option<Narrowing> {
        None
    }

    /// Whether `wider` holds all of `current`'s values and more, in a way that their [`Type`]s do
    /// not show.
    fn holds_more(&self, _wider: &Column, _current: &Column) -> bool {
        false
    }

    /// For a target without SQL: whether a column can be given the wider type.
    fn can_widen(&self, _current: &Column, _wider: &Column) -> bool {
        false
    }

    /// Changes the types of the columns from `first_new` on, losing no value, until the database
    /// can create the table or add them. It fails where none would do.
    fn fit_table(&self, _table: &mut Table, _first_new: usize) -> Result<()> {
        Ok(())
    }

    /// The type in which values move unconverted between two columns that are declared as `column`
    /// is. `None` where its own type does that.
    fn stored_type(&self, _column: &Column) -> Option<Type> {
        None
    }

    /// Whether `column` may give a value back in a spelling of its own, as `aa:0b` for `AA-0B`.
    fn respells(&self, _column: &Column) -> bool {
        false
    }

    /// For a column that [`Types::respells`]. Each row of `values` has one value, fitted to it and
    /// not NULL.
    fn spellings(&self, values: &Batch, _column: &Column) -> Spellings {
        Spellings::Known(values.clone())
    }
}
