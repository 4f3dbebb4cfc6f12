//! Fills in what the redo of a change lacks: LOBs above all, but also virtual columns and unstored
//! defaults.
//!
//! A value comes from the statement's own redo, from the change of that row before it, or from the
//! table as it was just before or just after the commit. The table shows only the two ends of a
//! transaction, so it speaks for a row's first and last change alone. A history says where none of
//! these knows. A mirror needs only the right end, so it may take a later value, whose own redo is
//! still to come, unless that change may be held back.

mod confirm;
mod doubt;
mod kept;
mod lookup;
mod memory;
mod preview;
mod values;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::SqlPool;
use redoflow_core::log::{Edits, Entries, Logged, Verb};
use redoflow_core::spool::Spool;
use redoflow_crds::{Operation, WriteMode};

pub(super) use self::confirm::{is_confirmed, stands};
pub(super) use self::doubt::TouchedRows;
use self::kept::Kept;
use self::lookup::{Address, Commit, Found, Moment, Pace};
use self::memory::Memory;
use super::changes::Change;
use super::recorder::Recorder;
use super::tables::Tables;
use crate::copy::Copier;
use crate::stream::route::Route;

/// What it takes to complete one change.
pub(super) struct Gaps {
    pub edits: Edits,
    pub row_id: String,
    /// No later change of the transaction has its key, so the table as of the commit shows its
    /// outcome.
    pub is_last: bool,
}

fn is_history(route: &Route) -> bool {
    route.target_plan.entry.mode == WriteMode::History
}

/// Whether the target can keep a state of a row that the transaction went on to replace, or needs
/// its old values.
fn needs_past(route: &Route) -> bool {
    let applies_all = [Operation::Update, Operation::Delete]
        .iter()
        .all(|wanted| route.operations.contains(wanted));
    let mirrors_all = applies_all
        && route.target_plan.entry.mode == WriteMode::Upsert
        && route.target_plan.deletion_mark.is_none()
        && !route.target_plan.may_hold_back_updates();
    !mirrors_all || route.logging.inputs.contains(&Logged::Never)
}

/// Whether the row as it is today may lend its values to an earlier change: it is as that left it,
/// or the target is sure to get today's state too.
fn can_lend(route: &Route, today: Row<'_>, after: Row<'_>) -> bool {
    let today = Vec::from_iter(today.values());
    let is_unchanged = after.values().enumerate().all(|(input, then)| {
        // An unstored default is logged as NULL.
        let is_unknown = then == Value::Absent || then.is_null() && !route.is_logged(input);
        is_unknown || today[input] == Value::Absent || then.canonical() == today[input].canonical()
    });
    let target_plan = &route.target_plan;
    let is_selected = || {
        route
            .mapping()
            .rows
            .transform
            .selects(&today)
            .unwrap_or(false)
    };
    let will_arrive = route.operations.contains(&Operation::Update)
        && !target_plan.may_hold_back_updates()
        && (!target_plan.keeps_deleted_rows() || is_selected());
    is_unchanged || will_arrive
}

fn needs_old_row(route: &Route, change: &Change, gaps: &Gaps) -> bool {
    is_history(route)
        || route.logging.inputs.contains(&Logged::Never)
        || change.verb == Verb::Update && !gaps.is_last
}

/// Holds what lasts from one change to the next.
pub(super) struct Filler {
    source: SqlPool,
    spool: Spool,
    memory: Memory,
    kept: Kept,
    pace: Pace,
    commit: Commit,
}

impl Filler {
    pub fn new(copier: &Copier, spool: &Spool) -> Self {
        Filler {
            source: copier.source.clone(),
            spool: spool.clone(),
            memory: Memory::new(spool),
            kept: Kept::new(&copier.target, spool),
            pace: Pace::default(),
            commit: Commit::default(),
        }
    }

    pub fn begin_transaction(&mut self, tables: &Tables, entries: &mut dyn Entries) -> Result<()> {
        self.memory.begin_transaction();
        self.commit = Commit {
            before: entries.scn_before_commit(),
            at: tables.current.scn,
        };
        preview::preview(tables, &mut self.memory, entries)
    }

    /// The target has all changes so far.
    pub fn note_commit(&mut self) {
        self.kept.note_commit();
    }

    /// Call it when rows may have changed in a way that was not seen here.
    pub fn forget_rows(&mut self) {
        self.memory.forget_rows();
    }

    pub fn touched_rows<'a>(&'a mut self, tables: &'a Tables, index: usize) -> TouchedRows<'a> {
        let Filler {
            source,
            spool,
            pace,
            commit,
            ..
        } = self;
        TouchedRows {
            tables,
            index,
            source,
            spool,
            pace,
            commit: *commit,
        }
    }

    /// `None` for a change that lacks nothing.
    pub fn gaps_of(
        &mut self,
        route: &Route,
        change: &Change,
        edits: Edits,
        rows: &Batch,
        row_id: &str,
    ) -> Result<Option<Box<Gaps>>> {
        let has_gaps = route.logging.has_gaps;
        let needs_past = needs_past(route);
        let is_partial =
            |row: Option<usize>| row.is_some_and(|row| rows.row(row).has_absent_value());
        if !(is_partial(change.after) || needs_past && (has_gaps || is_partial(change.before))) {
            return Ok(None);
        }
        // Where the past does not matter, any change may as well show the row's final state.
        let mut is_last = !needs_past;
        if has_gaps && needs_past {
            for address in Address::of_change(route, change, rows, row_id) {
                is_last = self.memory.pass_change(&address.name)? == 0;
            }
        }
        Ok(Some(Box::new(Gaps {
            edits,
            row_id: row_id.to_owned(),
            is_last,
        })))
    }

    /// Completes the changes and records them, looking up no more rows at once than memory holds.
    pub async fn record_completed(
        &mut self,
        tables: &Tables,
        recorder: &mut Recorder,
        mut changes: &[Change],
        rows: &Batch,
    ) -> Result<()> {
        while !changes.is_empty() {
            let mut with_gaps = (0..changes.len()).filter(|index| changes[*index].gaps.is_some());
            let (now, later) =
                changes.split_at(with_gaps.nth(self.pace.rows()).unwrap_or(changes.len()));
            let found = self.look_up(tables, now, rows).await?;
            if !self.pace.accepts(&found) {
                continue;
            }
            for change in now {
                match &change.gaps {
                    Some(gaps) => {
                        let stored = self
                            .kept
                            .stored_row(tables, &self.memory, change, gaps, rows, &found)
                            .await?;
                        let (whole, rows) =
                            self.complete(tables, change, gaps, rows, &found, stored)?;
                        recorder.record(tables, &whole, &rows)?;
                    }
                    None => recorder.record(tables, change, rows)?,
                }
            }
            changes = later;
        }
        Ok(())
    }

    async fn look_up(&self, tables: &Tables, changes: &[Change], rows: &Batch) -> Result<Found> {
        let mut found = self.pace.begin();
        let mut routes: Vec<usize> = changes
            .iter()
            .filter(|it| it.gaps.is_some())
            .map(|it| it.route)
            .collect();
        routes.sort_unstable();
        routes.dedup();
        routes.retain(|&index| !tables.routes[index].is_dropped);
        for index in routes {
            let route = &tables.routes[index];
            let mut before = Vec::new();
            let mut after = Vec::new();
            for change in changes.iter().filter(|change| change.route == index) {
                let Some(gaps) = &change.gaps else { continue };
                let partial = |row: Option<usize>| {
                    row.map(|row| rows.row(row))
                        .filter(|row| row.has_absent_value())
                };
                let asks_for_old_row =
                    route.log.flashback().is_some() && needs_old_row(route, change, gaps);
                if let Some(row) = partial(change.before).filter(|_| asks_for_old_row) {
                    let address = required_address(tables, index, row, gaps)?;
                    if !self.memory.has_row(&row_name(tables, &address, gaps))? {
                        before.push(address);
                    }
                }
                if let Some(row) =
                    partial(change.after).filter(|_| gaps.is_last || !is_history(route))
                {
                    after.push(required_address(tables, index, row, gaps)?);
                }
            }
            let source = &self.source;
            let commit = self.commit;
            found
                .read(source, route, &before, Moment::BeforeCommit, commit)
                .await?;
            let has_undo = found
                .read(source, route, &after, Moment::AfterCommit, commit)
                .await?;
            if !has_undo && !is_history(route) {
                found
                    .read(source, route, &after, Moment::Now, commit)
                    .await?;
            }
        }
        Ok(found)
    }

    fn complete(
        &mut self,
        tables: &Tables,
        change: &Change,
        gaps: &Gaps,
        rows: &Batch,
        found: &Found,
        stored: Option<Batch>,
    ) -> Result<(Change, Batch)> {
        let index = change.route;
        let route = &tables.routes[change.route];
        let before = change.before.map(|row| rows.row(row));
        let after = change.after.map(|row| rows.row(row));
        let address_of = |row: Option<Row<'_>>| Address::of(index, route, row?, &gaps.row_id);
        let old_address = address_of(before);
        let new_address = address_of(after);
        let remembered = match old_address.as_ref().filter(|_| needs_past(route)) {
            Some(address) => {
                let name = row_name(tables, address, gaps);
                self.memory.take_row(&name)?
            }
            None => None,
        };
        let found_at = |address: &Option<Address>, moment| found.get(address.as_ref()?, moment);
        let at_commit = found_at(&new_address, Moment::AfterCommit);
        let mut today = found_at(&new_address, Moment::Now).filter(|_| at_commit.is_none());
        let withheld = today.take_if(|today| !after.is_some_and(|it| can_lend(route, *today, it)));
        let sources = values::Sources {
            old: remembered
                .as_deref()
                .map(Row::from_bytes)
                .or_else(|| found_at(&old_address, Moment::BeforeCommit)),
            stored: stored.as_ref().map(|stored| stored.row(0)),
            outcome: at_commit.filter(|_| gaps.is_last),
            at_commit,
            today,
        };
        let completed = values::complete(route, before, after, gaps, &sources);
        if withheld.is_some() {
            self.kept.report_outrun(tables, index, &completed.unknown);
        }
        if let Some(address) = new_address.as_ref().filter(|_| needs_past(route)) {
            let name = row_name(tables, address, gaps);
            let known = completed.known.row(0);
            if !gaps.is_last {
                self.memory.keep_row(&name, known, route.logging.has_gaps)?;
            } else {
                self.memory.offer_row(&name, known)?;
            }
        }
        if let Some(after) = after {
            self.kept.note_written_values(
                tables,
                change,
                gaps,
                after,
                [&old_address, &new_address],
                &completed.unknown,
            )?;
        }
        let before = before.map(|_| 0);
        let after = after.map(|_| completed.rows.len() - 1);
        Ok((
            Change {
                before,
                after,
                gaps: None,
                ..*change
            },
            completed.rows,
        ))
    }
}

fn required_address(tables: &Tables, index: usize, row: Row<'_>, gaps: &Gaps) -> Result<Address> {
    let route = &tables.routes[index];
    Address::of(index, route, row, &gaps.row_id).ok_or_else(|| tables.lacks_logging(route))
}

/// Two rows can share a key within a statement. What was known before changes were passed over does
/// not count.
fn row_name(tables: &Tables, address: &Address, gaps: &Gaps) -> Vec<u8> {
    let since = tables.views[address.route].since.unwrap_or_default();
    [
        &address.name[..],
        gaps.row_id.as_bytes(),
        &since.get().to_be_bytes(),
        &tables.generations[address.route].to_be_bytes(),
    ]
    .concat()
}
