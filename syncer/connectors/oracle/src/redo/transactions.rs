//! The transactions that are open. None is ever dropped for its age or size: what outgrows memory
//! is spooled.

use std::collections::{BTreeSet, HashMap};

use jiff::civil::DateTime;
use redoflow_core::Result;
use redoflow_core::log::{Commit, Transaction};
use redoflow_core::spool::{SpillBuffer, Spool};
use redoflow_crds::state::stream::Scn;

use super::entry::Part;
use super::grouping::Grouping;
use super::undo::Undone;
use super::{Encodings, Entry, Record, RedoEntries, RedoKind, Xid};

const MEMORY_FOR_ONE: usize = 1 << 20;
const MEMORY_FOR_ALL: usize = 8 << 20;

/// A transaction that changed a captured table, and committed.
pub struct Committed {
    pub xid: Xid,
    pub scn: u64,
    pub thread: u32,
    /// By the server's clock.
    pub time: Option<DateTime>,
    /// Where mining must resume once this transaction is in the target.
    pub restart_scn: u64,
    last_change_scn: u64,
    entries: SpillBuffer,
    has_undo: bool,
    tables: Vec<usize>,
    doubtful_tables: BTreeSet<usize>,
}

impl Committed {
    pub fn into_transaction(self, encodings: Encodings) -> Transaction {
        let Committed {
            xid,
            scn,
            thread,
            time,
            restart_scn,
            ..
        } = self;
        Transaction {
            commit: Commit {
                gtids: None,
                xid: xid.to_string(),
                scn: Scn::new(scn),
                complete_to: Scn::new(scn - 1),
                thread,
                time,
                restart_scn: Scn::new(restart_scn),
            },
            open: Box::new(move |spool| Ok(Box::new(self.into_entries(encodings, spool)?))),
        }
    }

    pub(super) fn into_entries(
        mut self,
        encodings: Encodings,
        spool: &Spool,
    ) -> Result<RedoEntries> {
        let undone = if self.has_undo {
            Undone::find(&mut self.entries, spool)?
        } else {
            Undone::default()
        };
        let scn_before_commit = self.last_change_scn.min(self.scn - 1);
        Ok(RedoEntries::new(
            self.entries,
            undone,
            scn_before_commit,
            self.tables,
            self.doubtful_tables,
            encodings,
        ))
    }
}

pub(super) struct Transactions {
    spool: Spool,
    /// By [`Xid::slot`], which is right even when LogMiner does not know the rest of the id.
    open: HashMap<u32, Open>,
    /// The first SCN and the slot of each one that has entries.
    by_age: BTreeSet<(u64, u32)>,
    /// The slots of parallel statements' helpers, after their coordinator's.
    helpers: BTreeSet<(u32, u32)>,
    memory_bytes: usize,
}

struct Open {
    xid: Xid,
    parent: Option<Xid>,
    /// The SCN of its START row, if that was seen.
    start: Option<u64>,
    body: Option<Box<Body>>,
}

struct Body {
    first_scn: u64,
    last_scn: u64,
    began: Option<DateTime>,
    entries: SpillBuffer,
    has_undo: bool,
    /// Its last row so far is a ROLLBACK that may or may not have ended it.
    may_be_rolled_back: bool,
    grouping: Grouping,
}

/// An open transaction that has changed a captured table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pending {
    pub xid: Xid,
    pub first_scn: u64,
    pub start_scn: Option<u64>,
    /// By the server's clock.
    pub began: Option<DateTime>,
}

impl Transactions {
    pub fn new(spool: &Spool) -> Self {
        Transactions {
            spool: spool.clone(),
            open: Default::default(),
            by_age: Default::default(),
            helpers: Default::default(),
            memory_bytes: 0,
        }
    }

    pub fn oldest(&self) -> Option<Pending> {
        let &(first_scn, slot) = self.by_age.first()?;
        let open = &self.open[&slot];
        Some(Pending {
            xid: open.xid,
            first_scn,
            start_scn: open.start,
            began: open.body.as_ref()?.began,
        })
    }

    pub fn start_of(&self, xid: Xid) -> Option<u64> {
        self.open.get(&xid.slot())?.start
    }

    /// The table of the statement that this transaction is in the middle of.
    pub fn open_table(&self, xid: Xid) -> Option<usize> {
        self.open
            .get(&xid.slot())?
            .body
            .as_ref()?
            .grouping
            .open_table()
    }

    pub fn begin(&mut self, record: &Record<'_>) {
        self.open
            .entry(record.xid.slot())
            .or_insert_with(|| Open::new(record.xid))
            .start = Some(record.scn);
    }

    pub fn add(&mut self, record: &Record<'_>, entry: Entry<'_>, has_row_ids: bool) -> Result<()> {
        let slot = record.xid.slot();
        let open = self
            .open
            .entry(slot)
            .or_insert_with(|| Open::new(record.xid));
        if record.parent != Xid::default() && record.parent.slot() != slot && open.parent.is_none()
        {
            open.parent = Some(record.parent);
            self.helpers.insert((record.parent.slot(), slot));
        }
        let has_helpers = || {
            self.helpers
                .range((slot, 0)..=(slot, u32::MAX))
                .next()
                .is_some()
        };
        if entry.undo && open.undoes_earlier_change() && !has_helpers() {
            return Ok(());
        }
        let body = open.body.get_or_insert_with(|| {
            self.by_age.insert((record.scn, slot));
            Box::new(Body::new(record, &self.spool))
        });
        self.memory_bytes -= body.entries.memory_bytes();
        body.add(&entry, has_row_ids);
        body.last_scn = body.last_scn.max(record.scn);
        body.entries.spill_above(MEMORY_FOR_ONE)?;
        self.memory_bytes += body.entries.memory_bytes();
        if self.memory_bytes > MEMORY_FOR_ALL {
            for body in self.open.values_mut().filter_map(|open| open.body.as_mut()) {
                body.entries.spill()?;
            }
            self.memory_bytes = 0;
        }
        Ok(())
    }

    /// Ends a transaction, together with those of its helpers that have had no commit of their own.
    pub fn commit(&mut self, record: &Record<'_>) -> Result<Option<Committed>> {
        let mut bodies = self.end(record.xid).into_iter();
        let Some(mut whole) = bodies.next() else {
            return Ok(None);
        };
        whole.grouping.end();
        for mut helper in bodies {
            whole.has_undo |= helper.has_undo;
            whole.last_scn = whole.last_scn.max(helper.last_scn);
            whole.grouping.absorb(helper.grouping);
            while helper.entries.advance()? {
                whole.entries.push(&[helper.entries.record()]);
                whole.entries.spill_above(MEMORY_FOR_ONE)?;
            }
        }
        Ok(Some(whole.committed(record.xid, record)))
    }

    /// In an online log a rollback to a savepoint also ends in a ROLLBACK row, without the id's
    /// sequence. So such a row drops the transaction only if nothing is lost by that.
    pub fn roll_back(&mut self, xid: Xid) {
        if xid.is_whole() {
            self.end(xid);
            return;
        }
        for slot in self.slots_of(xid) {
            let Some(open) = self.open.get_mut(&slot) else {
                continue;
            };
            match &mut open.body {
                Some(body) if body.grouping.nothing_stands() => {
                    self.by_age.remove(&(body.first_scn, slot));
                    self.memory_bytes -= body.entries.memory_bytes();
                    open.body = None;
                }
                Some(body) => body.may_be_rolled_back = true,
                None => {}
            }
        }
    }

    /// Clears the slot if another transaction than `record`'s holds it. That one has ended, and no
    /// row said how.
    pub fn evict(&mut self, record: &Record<'_>, starts: bool) -> Option<Committed> {
        let open = self
            .open
            .get_mut(&record.xid.slot())
            .filter(|open| open.xid != record.xid && record.xid.is_whole())?;
        if !open.xid.is_whole() && !starts {
            open.xid = record.xid;
            return None;
        }
        let xid = open.xid;
        let mut body = self
            .remove(xid.slot())
            .filter(|body| !body.may_be_rolled_back)?;
        let grouping = std::mem::take(&mut body.grouping);
        body.entries = SpillBuffer::new(&self.spool);
        body.has_undo = false;
        for (table, standing) in grouping.standing {
            if standing > 0 || grouping.doubtful.contains(&table) {
                Entry::bare(RedoKind::Unseen, table).append_to(Part::Whole, &mut body.entries);
            }
        }
        Some(body.committed(xid, record))
    }

    fn end(&mut self, xid: Xid) -> Vec<Body> {
        self.slots_of(xid)
            .into_iter()
            .filter_map(|slot| self.remove(slot))
            .collect()
    }

    /// Its own slot, and then its helpers'.
    fn slots_of(&self, xid: Xid) -> Vec<u32> {
        let helpers = self
            .helpers
            .range((xid.slot(), 0)..=(xid.slot(), u32::MAX))
            .map(|&(_, helper)| helper);
        let is_own = |helper: &u32| !xid.is_whole() || self.open[helper].parent == Some(xid);
        [xid.slot()]
            .into_iter()
            .chain(helpers.filter(is_own))
            .collect()
    }

    fn remove(&mut self, slot: u32) -> Option<Body> {
        let open = self.open.remove(&slot)?;
        if let Some(parent) = open.parent {
            self.helpers.remove(&(parent.slot(), slot));
        }
        let body = *open.body?;
        self.by_age.remove(&(body.first_scn, slot));
        self.memory_bytes -= body.entries.memory_bytes();
        Some(body)
    }
}

impl Open {
    fn new(xid: Xid) -> Self {
        Open {
            xid,
            parent: None,
            start: None,
            body: None,
        }
    }

    /// Whether its next undo row takes back a change from before the reading began. Changes that
    /// are all undone do not hold the restart, so that can fall between them and their undo rows.
    fn undoes_earlier_change(&self) -> bool {
        let holds_nothing = self
            .body
            .as_ref()
            .is_none_or(|body| body.grouping.nothing_stands());
        self.start.is_none() && self.parent.is_none() && holds_nothing
    }
}

impl Body {
    fn new(record: &Record<'_>, spool: &Spool) -> Self {
        Body {
            first_scn: record.scn,
            last_scn: record.scn,
            began: record.time,
            entries: SpillBuffer::new(spool),
            has_undo: false,
            may_be_rolled_back: false,
            grouping: Grouping::default(),
        }
    }

    fn add(&mut self, entry: &Entry<'_>, has_row_ids: bool) {
        if let Some(part) = self.grouping.place(entry, has_row_ids) {
            entry.append_to(part, &mut self.entries);
            self.has_undo |= entry.undo;
            self.may_be_rolled_back = false;
        }
    }

    fn committed(self, xid: Xid, end: &Record<'_>) -> Committed {
        Committed {
            xid,
            scn: end.scn,
            thread: end.thread,
            time: end.time,
            restart_scn: self.first_scn,
            last_change_scn: self.last_scn,
            entries: self.entries,
            has_undo: self.has_undo,
            tables: self.grouping.standing.into_keys().collect(),
            doubtful_tables: self.grouping.doubtful,
        }
    }
}
