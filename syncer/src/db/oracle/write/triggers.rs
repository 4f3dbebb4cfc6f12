//! An Oracle trigger cannot skip a row in silence. It can give a new row another key, and drop an update by putting
//! the old values back. So the rows of a table with triggers are looked at before and after a write.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::data::{Batch, Column};
use crate::db::oracle::dialect::OracleDialect;
use crate::db::oracle::driver::Binds;
use crate::db::oracle::session::Session;
use crate::db::oracle::types::Kind;
use crate::db::{Action, KEYS_PER_LOOKUP, Relation, Scan, Write, key_predicate};
use crate::{Result, bail};

const EVENTS: &str =
    "SELECT TRIGGERING_EVENT FROM ALL_TRIGGERS WHERE TABLE_OWNER = :1 AND TABLE_NAME = :2 AND STATUS = 'ENABLED'";

pub(super) enum Watch {
    /// Each row must be there under its key. The trigger may rewrite its other values, also with each update.
    Keys,
    /// Each row that is written must differ from these, which are digests of the rows as they were.
    Updates(HashSet<u64>),
}

impl Session {
    /// `None` where no trigger can interfere unseen, or the values cannot be compared.
    pub(super) fn begin_watch(&mut self, write: &Write, batch: &Batch) -> Result<Option<Watch>> {
        if write.key.is_empty() || matches!(write.action, Action::Delete | Action::Rekey) {
            return Ok(None);
        }
        if !self.trigger_events.contains_key(&write.table) {
            let events = self.rows::<1>(EVENTS, &[&write.table.schema, &write.table.name])?;
            self.trigger_events.insert(write.table.clone(), events.into_flattened().concat());
        }
        let events = &self.trigger_events[&write.table];
        if events.contains("INSERT") {
            return Ok((write.action != Action::Update).then_some(Watch::Keys));
        }
        let updates = matches!(write.action, Action::Upsert | Action::Update);
        if !updates || !events.contains("UPDATE") || write.updated_columns().any(|column| Kind::of(column).is_large()) {
            return Ok(None);
        }
        Ok(Some(Watch::Updates(self.digest_stored(write, batch, true)?.into_iter().collect())))
    }

    /// The server has reported `written` rows of the batch.
    pub(super) fn confirm(&mut self, watch: &Watch, write: &Write, batch: &Batch, written: u64) -> Result<()> {
        let fault = match watch {
            _ if written == 0 => None,
            Watch::Keys => {
                let stored = self.digest_stored(write, batch, false)?;
                (stored.len() < batch.len()).then_some("changed the row's key")
            }
            Watch::Updates(before) => {
                let stored = self.digest_stored(write, batch, true)?;
                let changed = stored.iter().filter(|digest| !before.contains(digest)).count();
                ((changed as u64) < written).then_some("dropped the change without an error")
            }
        };
        let Some(fault) = fault else { return Ok(()) };
        bail!(RowRejected, "a trigger of the table {fault}; {}", write.way_past_triggers())
    }

    /// One for each stored row that has one of the batch's keys.
    fn digest_stored(&mut self, write: &Write, batch: &Batch, with_values: bool) -> Result<Vec<u64>> {
        let (dialect, hasher) = (OracleDialect::default(), BuildHasherDefault::<DefaultHasher>::new());
        let key: Vec<Column> = write.key_columns().cloned().collect();
        let columns = key.iter().chain(write.updated_columns().filter(|_| with_values));
        let scan = Scan::new(&dialect, Relation::Table(write.table.clone()), columns);
        let mut digests = Vec::new();
        for start in (0..batch.len()).step_by(KEYS_PER_LOOKUP) {
            let mut keys = Batch::new();
            for row in (start..batch.len().min(start + KEYS_PER_LOOKUP)).map(|index| batch.row(index)) {
                keys.push_values(write.key.iter().map(|&index| row.get(index)));
            }
            let query = scan.clone().and([key_predicate(&dialect, &key, &keys)]).query(&dialect);
            digests.extend(self.fetch(&query, &Binds::default())?.rows().map(|row| hasher.hash_one(row.as_bytes())));
        }
        Ok(digests)
    }
}
