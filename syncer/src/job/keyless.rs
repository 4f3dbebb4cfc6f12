//! Adds to a table without a key the rows that its pass could not add blindly: those that tie with the old mark, came
//! late behind it or have no watermark, and all of them where the position no longer tells what the target has.
//!
//! Each comparison is made against the target as it then is, so one that is repeated after a crash adds nothing twice.

use std::sync::Arc;
use std::time::Duration;

use redoflow_crds::state::job::{Extent, TableCheckpoint, Tail, Tally, Values};

use super::attempt::Attempt;
use super::field::{Field, contains};
use super::shares::Task;
use super::survey::has_watermark;
use super::watermark::{Watch, cannot_compare, change, settled};
use crate::copy::{Present, Receipts, Transfer};
use crate::db::Scan;
use crate::plan::{Feed, Load};
use crate::write::Note;
use crate::{Result, names};

/// How often, and how far apart, a landing table's tail is tallied again while rows keep joining it.
const TALLIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(100);

/// The rows of a feed that are to be compared. The default is all of them.
#[derive(Default)]
struct Reach {
    /// `None` for all rows.
    extent: Option<Extent>,
    from: Values,
    /// It leaves out the rows of this run's pass, which are known to be in the target.
    ends_at_old_mark: bool,
    /// Leaves out rows at `from` that were written and have no receipts.
    beyond: Option<String>,
    receipts: String,
    /// The receipts are of exactly the rows that were written, so the target need not be read.
    skips_target: bool,
}

/// The work on one target table.
struct CatchUp<'a> {
    attempt: &'a Attempt,
    task: &'a Task,
    /// All that write the same table, with `task`.
    writers: Vec<&'a Task>,
    was_empty: bool,
}

impl Attempt {
    /// One table after another, since entries that share a table must see each other's rows.
    pub(super) async fn catch_up(&self, field: &mut Field, all: &[Arc<Task>], empty: &[Arc<Task>]) {
        for task in field.tasks.clone().iter().filter(|task| has_watermark(&task.load) && !task.load.is_idempotent()) {
            let writers = all.iter().map(AsRef::as_ref).filter(|other| other.load.table.name == task.load.table.name);
            let work = CatchUp { attempt: self, task, writers: writers.collect(), was_empty: contains(empty, task) };
            if let Err(error) = work.run().await {
                field.fail(task, error);
            }
        }
    }
}

impl CatchUp<'_> {
    fn watch(&self, feed: usize) -> Watch<'_> {
        let (task, part) = (self.task, &self.task.parts[feed]);
        self.attempt.watch(task, &task.load.feeds[feed], part).expect("it has a watermark")
    }

    fn position(&self, feed: usize) -> TableCheckpoint {
        self.attempt.positions.get(&self.task.parts[feed].name)
    }

    fn change(&self, feed: usize, change: impl FnOnce(&mut TableCheckpoint)) {
        self.attempt.positions.change(&self.task.parts[feed].name, change);
    }

    async fn run(&self) -> Result<()> {
        let (feeds, mut whole) = (0..self.task.parts.len(), Vec::new());
        let retries_rejects =
            self.attempt.must_retry_rejects(self.task, false) && self.attempt.can_read_again(self.task);
        for feed in feeds.clone() {
            if retries_rejects {
                self.change(feed, |table| table.keyless.recheck = Some(Extent::Whole));
            }
            match self.reach(feed).await? {
                Some(Reach { extent: None, .. }) => whole.push(feed),
                Some(reach) => self.compare(&[feed], reach).await?,
                None => {}
            }
        }
        if !whole.is_empty() {
            let ends_at_old_mark = self.can_end_at_old_mark(whole[0]);
            self.compare(&whole, Reach { ends_at_old_mark, ..Reach::default() }).await?;
        }
        for feed in feeds {
            self.confirm_receipts(feed).await?;
            self.change(feed, |table| {
                let keyless = &mut table.keyless;
                (keyless.unchecked, keyless.recheck, keyless.begun) = Default::default();
                keyless.is_stranger &= keyless.is_adrift;
            });
        }
        Ok(())
    }

    /// `None` if nothing can be lacking.
    async fn reach(&self, feed: usize) -> Result<Option<Reach>> {
        let (watch, table) = (self.watch(feed), self.position(feed));
        let (keyless, is_landing) = (&table.keyless, watch.is_landing(&table));
        let Some(oldest) = keyless.unchecked.first().filter(|_| keyless.recheck != Some(Extent::Whole)) else {
            return Ok(keyless.recheck.map(|_| Reach::default()));
        };
        let (mut extent, mut from) = (keyless.recheck, oldest.to.clone());
        for tail in &keyless.unchecked {
            let mut now = watch.recount(tail, table.tail.as_ref()).await?;
            if is_landing && tail == oldest {
                overlook_departures(&self.task.load.feeds[feed], tail, &mut now)?;
            }
            let mut found = change(tail, &now);
            if tail.ties.is_none() && self.lacks_uncounted_ties(&watch, &table, tail).await? {
                found = found.max(Some(Extent::Ties));
            }
            let reaches_back = found.max(keyless.recheck) == Some(Extent::Tail) && (tail == oldest || !is_landing);
            if reaches_back {
                from = watch.lowest(&from, &tail.from)?;
            }
            extent = extent.max(found.map(|_| if reaches_back { Extent::Tail } else { Extent::Ties }));
        }
        let Some(extent) = extent else { return Ok(None) };

        let ties = oldest.ties.as_ref().and_then(receipts);
        let behind = if extent == Extent::Tail { receipts(&oldest.behind) } else { Some("") };
        let mut reach = Reach { extent: Some(extent), from, ..Reach::default() };
        reach.receipts = [ties, behind].into_iter().flatten().collect();
        let is_first_try = keyless.recheck.is_none() && keyless.unchecked.len() == 1;
        if is_landing {
            if ties.is_none() && extent == Extent::Tail {
                return Err(too_many_for_receipts(&self.task.load.feeds[feed]));
            }
            reach.beyond = ties.is_none().then(|| watch.beyond(oldest)).transpose()?;
        } else if !watch.is_stored() {
            // Any row of the target may look like one of these, so it is either the receipts or all rows.
            if !is_first_try || ties.is_none() || behind.is_none() {
                return Ok(Some(Reach::default()));
            }
            (reach.ends_at_old_mark, reach.skips_target) = (true, true);
        } else {
            reach.ends_at_old_mark = self.can_end_at_old_mark(feed);
        }
        Ok(Some(reach))
    }

    /// The rows past the old mark are all from one pass, and none of them can be taken for an older one.
    fn can_end_at_old_mark(&self, feed: usize) -> bool {
        let (watch, table) = (self.watch(feed), self.position(feed));
        let is_alone = self.writers.len() == 1 && self.task.parts.len() == 1;
        is_alone && table.keyless.unchecked.len() == 1 && watch.is_stored() && !watch.is_unlike(&table.keyless)
    }

    /// An earlier release kept no tally of the rows at its mark, and wrote none that had no watermark.
    async fn lacks_uncounted_ties(&self, watch: &Watch<'_>, table: &TableCheckpoint, tail: &Tail) -> Result<bool> {
        let (source, target) = (&self.attempt.copier.source, self.attempt.copier.target.pool());
        if source.has_rows(&watch.rows_between(&Values::new(), &Values::new())?).await? {
            return Ok(true);
        }
        if !watch.is_stored() || watch.is_landing(table) {
            return Ok(false);
        }
        let written = watch.rows_between(&Values::new(), &settled(&table.watermarks))?;
        let recent = watch.narrowing(source.dialect(), &tail.to, |name| source_of(watch.feed(), name))?;
        Ok(source.count(&written.and(recent)).await? > target.count(&self.target_rows(watch, &tail.to)?).await?)
    }

    /// Receipts that stand in for the target must be of exactly the rows that were written. They are, if the tail
    /// is the same after the writing as before it.
    async fn confirm_receipts(&self, feed: usize) -> Result<()> {
        let watch = self.watch(feed);
        for _ in 0..TALLIES {
            let table = self.position(feed);
            let is_landing = watch.is_landing(&table);
            let has_receipts = |tail: &Tail| tail.ties.iter().chain([&tail.behind]).any(|it| it.receipts.is_some());
            let Some(mut tail) = table.tail.filter(|tail| has_receipts(tail) && (is_landing || !watch.is_stored()))
            else {
                return Ok(());
            };
            let now = watch.tallied(&tail).await?;
            if now == tail {
                return Ok(());
            }
            if !is_landing {
                tail.ties.iter_mut().chain([&mut tail.behind]).for_each(|tally| tally.receipts = None);
                self.change(feed, |table| table.tail = Some(tail));
                return Ok(());
            }
            self.change(feed, |table| {
                table.tail = Some(now);
                table.keyless.recheck = table.keyless.recheck.max(Some(Extent::Ties));
            });
            if let Some(reach) = self.reach(feed).await? {
                self.compare(&[feed], reach).await?;
            }
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    async fn compare(&self, feeds: &[usize], reach: Reach) -> Result<()> {
        let (copier, name) = (&self.attempt.copier, &self.task.parts[feeds[0]].name);
        let has_transactions = copier.target.pool().dialect().capabilities().transactions;
        let note = |epoch: i64| Note { part: format!("lacking/{}", names::digest([name])), text: epoch.to_string() };
        let begun = self.position(feeds[0]).keyless.begun;
        if let Some(epoch) = begun.filter(|_| !has_transactions) {
            // A killed run's load may yet arrive. Only one with the same label shuts it out.
            copier.copy(Transfer { notes: vec![note(epoch)], ..self.transfer(feeds, &reach)? }).await?;
        }
        let epoch = copier.target.epoch().max(begun.map_or(0, |epoch| epoch + 1));
        let transfer = Transfer {
            notes: Vec::from_iter((!has_transactions).then(|| note(epoch))),
            ..self.transfer(feeds, &reach)?
        };
        for &feed in feeds {
            self.change(feed, |table| {
                table.keyless.recheck = table.keyless.recheck.max(reach.extent.or(Some(Extent::Whole)));
                table.keyless.begun = Some(epoch);
            });
        }
        self.attempt.positions.save().await?;
        let counts = copier.copy(transfer).await?.counts;
        for &feed in feeds {
            self.change(feed, |table| table.has_rows |= counts.read > counts.rejected);
        }
        // A few rows at the mark are no fair sample.
        match reach.extent {
            None => copier.target.check_reject_share(&self.task.load.table.name.to_string(), counts),
            Some(_) => Ok(()),
        }
    }

    fn transfer(&self, feeds: &[usize], reach: &Reach) -> Result<Transfer> {
        let (load, watch, table) = (&self.task.load, self.watch(feeds[0]), self.position(feeds[0]));
        let (mut scans, mut keyless) = (Vec::new(), table.keyless.clone());
        for &feed in feeds {
            let position = self.position(feed);
            let old = position.keyless.unchecked.first().filter(|_| reach.ends_at_old_mark);
            let to = old.map_or_else(|| settled(&position.watermarks), |old| old.to.clone());
            scans.push((feed, self.watch(feed).rows_between(&reach.from, &to)?.and(reach.beyond.clone())));
            keyless.unlike.extend(position.keyless.unlike);
        }
        let is_sole_writer = self.attempt.copier.target.require_ownership(load).is_ok();
        let mut present = Present {
            receipts: Receipts::new(watch.steady_outputs(), &reach.receipts),
            has_drained: self.was_empty && watch.is_landing(&table),
            identity: watch.identity(&keyless, is_sole_writer),
            ..Present::default()
        };
        if !reach.skips_target {
            present.target = Some(self.target_rows(&watch, &reach.from)?);
        }
        if !reach.skips_target && !(watch.is_landing(&table) && reach.extent.is_some()) {
            present.others = self.others(feeds, &watch, &reach.from)?;
        }
        Ok(Transfer { present: Some(present), ..Transfer::new(load, scans) })
    }

    fn target_rows(&self, watch: &Watch<'_>, from: &Values) -> Result<Scan> {
        let (load, dialect) = (&self.task.load, self.attempt.copier.target.pool().dialect());
        let recent = watch.narrowing(dialect, from, |name| load.table.column(name))?;
        Ok(load.owned_rows(dialect, &load.write.columns).and(recent))
    }

    /// The other source rows that the target has. A feed that is yet to be compared whole comes after this one,
    /// and makes up for any equal row that this one takes for its own.
    fn others(&self, feeds: &[usize], own: &Watch<'_>, from: &Values) -> Result<Vec<(Arc<Load>, usize, Scan)>> {
        let mut others = Vec::new();
        for task in self.writers.iter().filter(|task| task.load.write.scope == self.task.load.write.scope) {
            for (index, (feed, part)) in task.feeds().enumerate() {
                let Some(watch) = self.attempt.watch(task, feed, part).filter(Watch::is_keyless) else { continue };
                let position = self.attempt.positions.get(&part.name);
                let rows = if std::ptr::eq(*task, self.task) && feeds.contains(&index) {
                    watch.rows_before_start()?.filter(|_| !watch.is_stored())
                } else if position.keyless.recheck == Some(Extent::Whole) && position.keyless.begun.is_none() {
                    None
                } else {
                    let recent =
                        own.narrowing(self.attempt.copier.source.dialect(), from, |name| source_of(feed, name))?;
                    Some(watch.rows_between(&Values::new(), &settled(&position.watermarks))?.and(recent))
                };
                others.extend(rows.map(|rows| (task.load.clone(), index, rows)));
            }
        }
        Ok(others)
    }
}

/// The source column that a target column gets as it is.
fn source_of<'a>(feed: &'a Feed, target: &str) -> Option<&'a crate::data::Column> {
    feed.mapped.iter().find(|mapped| mapped.target == target)?.source_column()
}

fn receipts(tally: &Tally) -> Option<&str> {
    if tally.rows == 0 { Some("") } else { tally.receipts.as_deref() }
}

/// Of a landing table's rows without receipts, only the number is known. If it has not risen, nothing is to be done.
fn overlook_departures(feed: &Feed, before: &Tail, now: &mut Tail) -> Result<()> {
    let ties = before.ties.as_ref().zip(now.ties.as_mut());
    for (before, now) in ties.into_iter().chain([(&before.behind, &mut now.behind)]) {
        if receipts(before).is_none() {
            if now.rows > before.rows {
                return Err(too_many_for_receipts(feed));
            }
            now.clone_from(before);
        }
    }
    Ok(())
}

fn too_many_for_receipts(feed: &Feed) -> crate::Error {
    let cause = "new rows have appeared among many at or behind the watermark";
    crate::error!(SourceChanged, "{}: {}", feed.name, cannot_compare(cause))
}
