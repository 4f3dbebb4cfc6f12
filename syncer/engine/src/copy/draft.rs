//! What a run would give the target, kept in the spool instead.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row};
use redoflow_core::db::Scan;
use redoflow_core::spool::{SpillBuffer, Spool};

use super::StoredTables;
use super::lacking::rearranged;
use crate::Context;
use crate::plan::{Plan, TargetPlan};
use crate::write::{Backlog, Destination};

/// Each of a thousand tables may hold this much.
const MEMORY_BYTES: usize = 16 << 10;

/// What is to be done with a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It is in the target plan's columns, and is written as its mode says.
    Write,
    /// It is the key of a row that is to be deleted or marked.
    Remove,
    /// It is a key, and then the spelling that the target has for it.
    Rekey,
    /// It is a rejected row's key as a person reads it, the cause, and its values as one text.
    Reject,
}

impl Intent {
    pub const ALL: [Intent; 4] = [Intent::Write, Intent::Remove, Intent::Rekey, Intent::Reject];
}

pub struct Draft {
    pub stored: StoredTables,
    /// The deletes of rows that others may refer to.
    pub parent_deletes: Backlog,
    pages: Vec<(Arc<TargetPlan>, Mutex<Page>)>,
}

/// One target plan's part.
struct Page {
    /// Each is an intent and a row.
    records: SpillBuffer,
    replaces_all_rows: bool,
}

impl Draft {
    pub async fn new(plan: &Plan, context: &Context) -> Result<Draft> {
        let spool = Spool::new(&context.spool);
        let page = |target_plan: &Arc<TargetPlan>| {
            let page = Page {
                records: SpillBuffer::new(&spool),
                replaces_all_rows: false,
            };
            (target_plan.clone(), Mutex::new(page))
        };
        Ok(Draft {
            stored: StoredTables::describe(plan).await?,
            parent_deletes: Backlog::new(plan.target_plans.clone(), &context.spool),
            pages: plan.target_plans.iter().map(page).collect(),
        })
    }

    pub fn add(&self, target_plan: &Arc<TargetPlan>, intent: Intent, rows: &Batch) -> Result<()> {
        let records = &mut self.page(target_plan).records;
        for row in rows.rows() {
            records.push(&[&[intent as u8], row.as_bytes()]);
        }
        records.spill_above(MEMORY_BYTES)
    }

    /// `keys` are of rows that the target plan owns.
    pub(super) fn remove(&self, target_plan: &Arc<TargetPlan>, keys: &Batch) -> Result<()> {
        if target_plan.table.has_children() && target_plan.deletion_mark.is_none() {
            let deletion = Destination::new(target_plan, 0, target_plan.deletion());
            self.parent_deletes.hold(&deletion, keys)?;
        }
        self.add(target_plan, Intent::Remove, keys)
    }

    /// The rows in the target plan's scope are deleted before its own are added.
    pub fn replace_all_rows(&self, target_plan: &Arc<TargetPlan>) {
        self.page(target_plan).replaces_all_rows = true;
    }

    pub fn replaces_all_rows(&self, target_plan: &Arc<TargetPlan>) -> bool {
        self.page(target_plan).replaces_all_rows
    }

    /// In the order in which they were added.
    pub fn each(
        &self,
        target_plan: &Arc<TargetPlan>,
        mut take: impl FnMut(Intent, Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let records = &mut self.page(target_plan).records;
        while records.advance()? {
            let (intent, row) = records.record().split_first().expect("`add` wrote it");
            take(Intent::ALL[usize::from(*intent)], Row::from_bytes(row))?;
        }
        records.rewind();
        Ok(())
    }

    /// Reads a table without a key as it would be by now.
    pub(super) async fn read_with_additions(
        &self,
        scan: &Scan,
        mut take: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.stored.read(scan, &mut take).await?;
        let writers = self.pages.iter().map(|(target_plan, _)| target_plan);
        for writer in writers.filter(|it| Some(&it.table.name) == scan.from.table()) {
            let place = |name: &str| writer.write.names().position(|own| own == name);
            let places = Vec::from_iter(scan.items.iter().map(|(_, column)| place(&column.name)));
            self.each(writer, |intent, row| match intent {
                Intent::Write => take(rearranged(&Batch::from_iter([row]), &places)),
                _ => Ok(()),
            })?;
        }
        Ok(())
    }

    fn page(&self, target_plan: &Arc<TargetPlan>) -> MutexGuard<'_, Page> {
        let mut pages = self.pages.iter();
        let found = pages.find(|(own, _)| Arc::ptr_eq(own, target_plan));
        let (_, page) = found.expect("it is of the same plan");
        page.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
