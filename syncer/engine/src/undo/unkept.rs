//! Tells whether someone has written to a column that a kept row lacks.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Value, comparable};
use redoflow_core::db::{Pool, Table, Write};

use super::history::TableHistory;
use crate::schema::constant_defaults;
use crate::write::journal::{Form, Kind};

/// What such a column holds in a row that nobody has touched.
pub(super) enum Untouched {
    Null,
    /// Its default, as a row of one value.
    Constant(Batch),
    /// The target made a value up when the run added the row, or for a key.
    Any,
    /// It was added since, with a default that cannot be told from someone's value.
    Unknown,
}

impl Untouched {
    pub fn holds_for(&self, value: Value<'_>, column: &Column) -> bool {
        let bytes = |value: Value<'_>| {
            let mut bytes = Vec::new();
            comparable(value, column.ty, &mut bytes);
            bytes
        };
        match self {
            _ if value == Value::Absent => true,
            Untouched::Null => value.is_null(),
            Untouched::Constant(default) => bytes(value) == bytes(default.row(0).get(0)),
            Untouched::Any => true,
            Untouched::Unknown => false,
        }
    }
}

/// A table's defaults, as they are today.
pub(super) struct Defaults<'a> {
    table: &'a Table,
    constants: BTreeMap<String, Batch>,
}

impl<'a> Defaults<'a> {
    /// It takes a connection, if a form lacks a column that has a default.
    pub async fn read(
        pool: &Pool,
        table: &'a Table,
        whole: &Write,
        history: &TableHistory,
    ) -> Result<Defaults<'a>> {
        let is_needed = |column: &Column| {
            let has_it = |form: &Form| form.columns.iter().any(|(name, _)| *name == column.name);
            column.has_default && !history.forms.iter().all(|(_, form)| has_it(form))
        };
        let constants = match whole.columns.iter().any(is_needed) {
            true => constant_defaults(pool, table).await?,
            false => BTreeMap::new(),
        };
        Ok(Defaults { table, constants })
    }

    /// For a column that `form` lacks.
    pub fn untouched(&self, column: &Column, kind: Kind, form: &Form) -> Untouched {
        let mut keys = self.table.keys();
        let is_new_key =
            kind == Kind::Keyless && keys.any(|key| key.columns.contains(&column.name));
        match self.constants.get(&column.name) {
            Some(constant) => Untouched::Constant(constant.clone()),
            None if form.filled.contains(&column.name) => Untouched::Any,
            None if !column.has_default => Untouched::Null,
            None if is_new_key => Untouched::Any,
            None => Untouched::Unknown,
        }
    }
}
