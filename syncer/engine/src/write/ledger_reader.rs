//! What a reader can learn from `redoflow_state` without taking the target over.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::db::Pool;

use super::{Ledger, OwnTable, SavedMarker, markers};
use crate::Context;

pub struct LedgerReader {
    /// `None` where the target has no such table, or this user cannot see it.
    ledger: Option<Ledger>,
    writer: String,
}

impl LedgerReader {
    pub async fn open(pool: &Pool, context: &Context) -> Result<LedgerReader> {
        let exists = pool.dialect().capabilities().has_transactions()
            && OwnTable::State.find(pool).await?.is_some();
        let ledger = if exists {
            Some(Ledger::open(pool, context).await?)
        } else {
            None
        };
        Ok(LedgerReader {
            ledger,
            writer: context.writer.clone(),
        })
    }

    /// Whether an earlier run of this resource wrote to the table.
    pub fn has_written(&self, table: &redoflow_core::db::Table) -> bool {
        self.ledger
            .as_ref()
            .is_some_and(|ledger| ledger.has_claimed(table))
    }

    /// The resource's commit markers as they are now.
    pub async fn markers(&self, pool: &Pool) -> Result<BTreeMap<String, SavedMarker>> {
        match &self.ledger {
            Some(ledger) => ledger.markers(pool, &self.writer).await,
            None => markers::read(pool, &self.writer)
                .await
                .map(markers::by_part),
        }
    }
}
