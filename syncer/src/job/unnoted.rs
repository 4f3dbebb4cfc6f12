//! Notices that a target without notes, or the saved state, was restored from a backup: by the number of the target's
//! rows from the marks on, which nothing else changes between runs.

use std::sync::Arc;

use redoflow_crds::state::job::TableCheckpoint;

use super::attempt::Attempt;
use super::field::Field;
use super::shares::Task;
use super::watermark::{Watch, settled};
use crate::Result;

impl Attempt {
    pub(super) async fn check_newest_rows(&self, field: &mut Field) {
        let check = |task: Arc<Task>| async move {
            for (name, watch) in self.unnoted(&task) {
                let table = self.positions.get(name);
                let Some(before) = table.newest_rows else { continue };
                let now = self.newest_rows(&watch, &table).await?;
                // Without the watermark's column it is the whole table's count, which any purge lowers.
                let is_behind = now < before && watch.is_stored();
                if watch.is_keyless() && (is_behind || now > before) {
                    self.positions.change(name, |table| table.keyless.is_adrift = true);
                } else if is_behind {
                    self.positions.change(name, |table| table.watermarks.clear());
                }
            }
            Ok(true)
        };
        field.each(field.tasks.clone(), check).await;
    }

    pub(super) async fn count_newest_rows(&self, field: &mut Field) {
        let count = |task: Arc<Task>| async move {
            for (name, watch) in self.unnoted(&task) {
                let rows = self.newest_rows(&watch, &self.positions.get(name)).await?;
                self.positions.change(name, |table| table.newest_rows = Some(rows));
            }
            Ok(true)
        };
        field.each(field.tasks.clone(), count).await;
    }

    /// The positions to which this applies, by name. Other workers, and `postSql`, would change the count.
    fn unnoted<'a>(&'a self, task: &'a Task) -> Vec<(&'a str, Watch<'a>)> {
        if self.copier.target.pool().dialect().capabilities().transactions || task.is_shared() {
            return Vec::new();
        }
        let watched = task.feeds().filter_map(|(feed, part)| Some((part.name.as_str(), self.watch(task, feed, part)?)));
        watched.filter(|(name, watch)| !watch.is_landing(&self.positions.get(name))).collect()
    }

    async fn newest_rows(&self, watch: &Watch<'_>, table: &TableCheckpoint) -> Result<u64> {
        let target = self.copier.target.pool();
        target.count(&watch.target_rows(target.dialect(), &settled(&table.watermarks))?).await
    }
}
