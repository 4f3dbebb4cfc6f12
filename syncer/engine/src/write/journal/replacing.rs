//! Keeps the rows that `Overwrite` replaces with one statement.

use redoflow_core::Result;
use redoflow_core::db::Write;

use super::Images;
use super::exactness::require_exact;
use super::keeping::overtaken;
use super::reading::{Locking, read};
use crate::write::Session;

impl Session {
    /// Locks and notes the rows in `write`'s scope, before one statement deletes them all. `None`
    /// without `undo`.
    pub async fn before_replacing(&mut self, write: &Write) -> Result<Option<Images>> {
        let target = self.target().clone();
        let Some(journal) = &target.0.journal else {
            return Ok(None);
        };
        let whole = &journal.tables[&write.table].whole;
        let mut images = Images::new(whole, target.spool());
        let scope = write.scope.clone();
        let reading = read(self, whole, scope, Locking::Rows, |row| images.before(row));
        reading.await.map_err(|error| error.at(&write.table))?;
        require_exact(self, &whole.table, &whole.columns, write.scope.clone()).await?;
        Ok(Some(images))
    }

    /// Keeps what differs, now that `deleted` rows have made way for `inserted` ones.
    pub async fn after_replacing(
        &mut self,
        write: &Write,
        images: Option<Images>,
        [deleted, inserted]: [u64; 2],
    ) -> Result<()> {
        let target = self.target().clone();
        let Some((journal, mut images)) = target.0.journal.as_ref().zip(images) else {
            return Ok(());
        };
        let whole = &journal.tables[&write.table].whole;
        let scope = write.scope.clone();
        let reading = read(self, whole, scope, Locking::None, |row| images.after(row));
        reading.await.map_err(|error| error.at(&write.table))?;
        if [images.earlier_rows, images.later_rows] != [deleted, inserted] {
            return Err(overtaken(&write.table));
        }
        images.record(self, &journal.log).await
    }
}
