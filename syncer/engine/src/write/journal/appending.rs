//! Keeps rows that are written without a key, which no lookup could find.
//!
//! They are known by what was written, and by the columns that must be NULL. Where the table
//! numbers its rows, that tells which numbers they got, and they are kept under those.

use std::collections::HashMap;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row, Value, comparable};
use redoflow_core::db::{Action, Counts, Expected, Relation, Scan, Write};

use super::Images;
use super::keeping::{Keeping, arrange};
use super::reading::{Locking, read};
use crate::write::respell_as_written;

impl Keeping<'_> {
    pub(super) async fn append_without_key(&mut self, batch: &Batch) -> Result<Counts> {
        let newer_rows = self.above_highest_number().await?;
        let counts = self.send(batch, Expected::New).await?;
        let target = self.session.target().clone();
        let whole = &self.table.whole;
        let is_known =
            |place: &usize| self.places.contains(place) || !whole.columns[*place].has_default;
        let known: Vec<usize> = (0..whole.columns.len()).filter(is_known).collect();
        let columns = known.iter().map(|&place| whole.columns[place].clone());
        let form = Write::new(
            whole.table.clone(),
            Action::Append,
            columns.collect(),
            Vec::new(),
        );
        let origins = self.origins(known.iter().copied());
        let mut rows = arrange(self.as_stored(batch), &origins, Value::Null).into_owned();
        respell_as_written(target.pool(), &form, &mut rows).await?;
        if let Some(newer_rows) = newer_rows
            && self
                .find_numbers(newer_rows, (&form, &known), &rows)
                .await?
        {
            return Ok(counts);
        }
        self.images = Images::new(&form, target.spool());
        let filled = whole
            .names()
            .filter(|name| !form.names().any(|it| it == *name));
        self.images.filled = filled.map(str::to_owned).collect();
        rows.rows().try_for_each(|row| self.images.after(row))?;
        Ok(counts)
    }

    /// A predicate on the rows that the table has yet to number. `None` if it numbers none.
    async fn above_highest_number(&mut self) -> Result<Option<String>> {
        let whole = &self.table.whole;
        let is_serial = |column: &Column| column.has_default && column.ty.is_exact_number();
        let column = match whole.key[..] {
            [place] if is_serial(&whole.columns[place]) => &whole.columns[place],
            _ => return Ok(None),
        };
        let target = self.session.target().clone();
        let dialect = target.pool().sql()?;
        let name = dialect.quote(&column.name);
        let scan = Scan::new(dialect, Relation::Table(whole.table.clone()), []);
        let scan = scan.selecting(vec![(format!("MAX({name})"), column.clone())]);
        let connection = self.session.transaction().await?;
        let found = connection.fetch(&scan.query(dialect)).await?;
        Ok(Some(match found.row(0).get(0) {
            Value::Null => format!("{name} IS NOT NULL"),
            highest => format!("{name} > {}", dialect.literal(highest, column)),
        }))
    }

    /// Notes the `newer_rows` that have the values of `rows`, which are of `form` and belong in the
    /// `known` places. False unless there is just one for each.
    async fn find_numbers(
        &mut self,
        newer_rows: String,
        (form, known): (&Write, &[usize]),
        rows: &Batch,
    ) -> Result<bool> {
        let bytes_of = |values: &mut dyn Iterator<Item = Value<'_>>| {
            let mut bytes = Vec::new();
            for (value, column) in values.zip(&form.columns) {
                comparable(value, column.ty, &mut bytes);
            }
            bytes
        };
        let mut unfound: HashMap<Vec<u8>, i64> = HashMap::new();
        for row in rows.rows() {
            *unfound.entry(bytes_of(&mut row.values())).or_default() += 1;
        }
        let images = &mut self.images;
        let take = |row: Row<'_>| {
            let values = bytes_of(&mut known.iter().map(|&place| row.get(place)));
            // Any other is of another session.
            let Some(count) = unfound.get_mut(&values) else {
                return Ok(());
            };
            *count -= 1;
            images.after(row)
        };
        let whole = &self.table.whole;
        read(self.session, whole, Some(newer_rows), Locking::None, take).await?;
        Ok(unfound.values().all(|count| *count == 0))
    }
}
