//! Watermarks that miss no late commit.
//!
//! A row takes its time or id when it is written, and shows when it commits. So a run notes the highest value,
//! then the transactions that are open, and only then reads. That value becomes the mark once all of those
//! transactions have ended before a read begins.

mod basis;
mod bound;
mod columns;
mod probes;
mod rows;
mod tail;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub(super) use basis::target_stamp;
use bound::Horizon;
pub(super) use columns::is_volatile;
use jiff::tz::TimeZone;
use redoflow_crds::state::job::{Bound, Extent, Mark, Marks, Sighting, TableCheckpoint, Tail, Tally, Values};
use redoflow_crds::{LateCommits, Watermark};
pub(super) use rows::settled;
pub(super) use tail::change;

use super::survey::Survey;
use crate::data::{Column, Type, Value};
use crate::db::{OpenTransaction, Pool, Scan, TableKind};
use crate::plan::{Feed, Load};
use crate::progress::Progress;
use crate::{Reason, Result, bail, error};

/// How long open transactions get to end. Most do, and then nothing is read twice.
const GRACE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);
/// More of them than this are not kept apart.
const UNCHECKED_TAILS: usize = 2;

/// What all the watermarks of a run share.
#[derive(Clone, Copy)]
pub(super) struct Watcher<'a> {
    pub source: &'a Pool,
    pub survey: &'a Survey,
    pub progress: &'a Progress,
}

impl<'a> Watcher<'a> {
    /// `scan` is the feed's, or a worker's range of it.
    pub fn watch(self, spec: &'a Watermark, load: &'a Load, feed: &'a Feed, scan: &'a Scan) -> Watch<'a> {
        let Watcher { source, survey, progress } = self;
        Watch { source, survey, progress, spec, load, feed, scan, projections: OnceLock::new() }
    }
}

pub(super) struct Watch<'a> {
    source: &'a Pool,
    survey: &'a Survey,
    progress: &'a Progress,
    spec: &'a Watermark,
    load: &'a Load,
    feed: &'a Feed,
    scan: &'a Scan,
    projections: OnceLock<BTreeMap<String, String>>,
}

impl Watch<'_> {
    /// The marks that hold once a read that begins after this call has been written. It lowers `saved`'s
    /// marks where they can no longer be trusted.
    pub async fn observe(&self, saved: &mut TableCheckpoint) -> Result<Marks> {
        self.advise();
        self.refuse_hidden_writers()?;
        self.move_on(saved).await.map_err(|error| error.at(&self.feed.name))
    }

    async fn move_on(&self, saved: &mut TableCheckpoint) -> Result<Marks> {
        if saved.basis.is_none() {
            trust_old_marks(saved);
        }
        self.review(saved).await?;
        let (horizon, began) = (self.horizon().await?, Instant::now());
        self.heed_clocks_going_back(saved, &horizon)?;

        let (mut marks, mut highest) = (Marks::new(), Values::new());
        for column in &self.feed.watermark {
            // One row from the far future must not carry the mark past rows that are yet to be written.
            let value = self.extreme("MAX", column, horizon.ceiling(column.ty)).await?;
            let now = horizon.now.as_second() + began.elapsed().as_secs() as i64 + 2;
            let bound = value.as_ref().map(|value| horizon.bound(value, false));
            let candidate = match self.is_keyless() {
                true => self.keyless_candidate(column, bound, saved, &horizon).await?,
                false => self.keyed_candidate(column, bound, saved)?,
            };
            self.sight(saved.sightings.entry(column.name.clone()).or_default(), column, value.as_ref(), now)?;
            let mark = saved.watermarks.entry(column.name.clone()).or_default();
            marks.insert(column.name.clone(), self.settle(column, mark, candidate).await?);
            highest.extend(value.map(|value| (column.name.clone(), value)));
        }
        self.note_probes(saved.basis.get_or_insert_default(), highest.get(&self.feed.watermark[0].name)).await?;

        // The new tail is tallied before the old one is looked at, so a row that comes in between shows in one of them.
        let tail = self.note_tail(saved, &marks, &highest, &horizon).await?;
        let earlier = std::mem::replace(&mut saved.tail, tail);
        match self.is_keyless() {
            true => self.plan_comparison(saved, earlier, &marks)?,
            false => self.look_back(saved, earlier).await?,
        }
        Ok(marks)
    }

    /// Fails where a run would, for want of a grant or a usable `start`, or over what has become of the source.
    pub async fn check(&self, saved: Option<TableCheckpoint>) -> Result<()> {
        self.advise();
        self.refuse_hidden_writers()?;
        for column in &self.feed.watermark {
            self.start(column)?;
            self.open_transactions(column).await?;
        }
        match saved.filter(|saved| self.is_keyless() && self.is_landing(saved)) {
            Some(mut saved) => self.review(&mut saved).await.map_err(|error| error.at(&self.feed.name)),
            None => Ok(()),
        }
    }

    pub fn feed(&self) -> &Feed {
        self.feed
    }

    /// The target has no key, so each row must be read once, or be looked for there.
    pub fn is_keyless(&self) -> bool {
        !self.load.is_idempotent()
    }

    /// `postSql` takes rows out of the target, or has yet to show that it does not.
    pub fn is_landing(&self, saved: &TableCheckpoint) -> bool {
        self.may_be_landing(saved) && saved.has_rows
    }

    fn may_be_landing(&self, saved: &TableCheckpoint) -> bool {
        self.survey.has_post_sql && (saved.is_landing != Some(false) || saved.keyless.loses_rows)
    }

    /// Whether the source still has the very row that was at `saved`'s mark.
    pub async fn has_newest_row_of(&self, saved: &TableCheckpoint) -> Result<bool> {
        let basis = saved.basis.as_ref().filter(|basis| basis.probed == self.probed_digest());
        match basis.and_then(|basis| basis.probes.last()).filter(|it| bound::fits(&it.value, &self.feed.watermark[0])) {
            Some(probe) => Ok(self.fate(probe, &Values::new()).await?.is_sound()),
            None => Ok(false),
        }
    }

    /// The lower of each column's two values. A column that one of them lacks has no lower end.
    pub fn lowest(&self, one: &Values, other: &Values) -> Result<Values> {
        let mut lowest = Values::new();
        for column in &self.feed.watermark {
            if let Some((one, other)) = one.get(&column.name).zip(other.get(&column.name)) {
                lowest.insert(column.name.clone(), bound::lowest(one, other, column)?.to_owned());
            }
        }
        Ok(lowest)
    }

    async fn horizon(&self) -> Result<Horizon> {
        let mut connection = self.source.get().await?;
        let clock = connection.clock().await?;
        connection.release();
        let zone = match &self.spec.time_zone {
            Some(name) => TimeZone::get(name).map_err(|cause| error!(InvalidSpec, "watermark.timeZone: {cause}"))?,
            None => clock.zone,
        };
        Ok(Horizon { now: clock.now, zone, lookback: self.spec.lookback() })
    }

    /// The column's `MIN` or `MAX` among the values up to `ceiling`.
    async fn extreme(&self, function: &str, column: &Column, ceiling: Option<String>) -> Result<Option<String>> {
        let below = ceiling.map(|ceiling| self.compare(column, "<=", &ceiling)).transpose()?;
        let scan = self.scan.selecting(vec![(format!("{function}({})", self.name(column)), column.clone())]).and(below);
        let found = self.source.fetch(&scan.query(self.source.dialect())).await?;
        Ok(found.rows().next().and_then(|row| match row.get(0).canonical() {
            value @ (Value::Int(_) | Value::Decimal(_)) if column.ty.is_exact_number() => Some(value.to_string()),
            value @ (Value::Date(_) | Value::Timestamp(_) | Value::TimestampTz(..)) => Some(value.to_string()),
            _ => None,
        }))
    }

    /// A highest value that has fallen voids the mark: the newest rows were deleted, or the values have started again.
    fn keyed_candidate(
        &self,
        column: &Column,
        highest: Option<Bound>,
        saved: &mut TableCheckpoint,
    ) -> Result<Option<Bound>> {
        let mark = saved.watermarks.entry(column.name.clone()).or_default();
        if let Some(known) = mark.pending.as_ref().or(mark.settled.as_ref())
            && highest.as_ref().map_or(Ok(true), |highest| bound::is_below(&highest.value, &known.value, column))?
        {
            *mark = Mark::default();
        }
        Ok(highest)
    }

    /// This mark never falls, and takes in the rows from the future. What is written below it is found in its tail.
    async fn keyless_candidate(
        &self,
        column: &Column,
        highest: Option<Bound>,
        saved: &TableCheckpoint,
        horizon: &Horizon,
    ) -> Result<Option<Bound>> {
        let mut candidate = highest;
        if self.may_be_landing(saved) {
            candidate = self.held_back(column, candidate, horizon).await?;
        } else if column.ty.is_point_in_time()
            && let Some(latest) = self.extreme("MAX", column, None).await?
        {
            candidate = Some(bound::raised(candidate, &latest, column)?);
        }
        let known = saved.watermarks.get(&column.name).and_then(|mark| mark.pending.as_ref().or(mark.settled.as_ref()));
        match known.filter(|_| candidate.is_some()) {
            Some(known) => bound::raised(candidate, &known.value, column).map(Some),
            None => Ok(candidate),
        }
    }

    /// Where the rows of the lookback are too many for receipts, they wait until no more can join them.
    async fn held_back(&self, column: &Column, highest: Option<Bound>, horizon: &Horizon) -> Result<Option<Bound>> {
        let Some(Bound { value, read_from: Some(from) }) = &highest else { return Ok(highest) };
        let recent = self.source.count(&self.scan.clone().and([self.compare(column, ">=", from)?])).await?;
        Ok(Some(horizon.bound(value, recent > self.survey.most_receipts())))
    }

    /// Makes the next read go back over the earlier tail if rows have appeared in it.
    async fn look_back(&self, saved: &mut TableCheckpoint, earlier: Option<Tail>) -> Result<()> {
        let Some(earlier) = earlier else { return Ok(()) };
        if change(&earlier, &self.recount(&earlier, saved.tail.as_ref()).await?).is_some() {
            for column in &self.feed.watermark {
                bound::read_again(&mut saved.watermarks, column, earlier.from.get(&column.name))?;
            }
        }
        Ok(())
    }

    /// Leaves to [`super::keyless`] what the pass cannot add blindly.
    fn plan_comparison(&self, saved: &mut TableCheckpoint, earlier: Option<Tail>, marks: &Marks) -> Result<()> {
        let to = settled(&saved.watermarks);
        if self.survey.is_full && !to.is_empty() {
            if self.is_landing(saved) {
                bail!(KeyMissing, "{}", cannot_compare("a full run would add every row again"));
            }
            saved.keyless.recheck = Some(Extent::Whole);
        }
        let keyless = &mut saved.keyless;
        if keyless.is_adrift {
            // The pass then has nothing to read. A mark that has settled is above all that the target had.
            saved.watermarks = marks.clone();
            keyless.is_adrift = marks.values().any(|mark| mark.settled.is_none() && mark.pending.is_some());
            keyless.recheck = Some(Extent::Whole);
        } else if keyless.unchecked.len() < UNCHECKED_TAILS {
            let ties = to.is_empty().then(Tally::default);
            keyless.unchecked.push(earlier.unwrap_or(Tail { from: to.clone(), to, ties, ..Tail::default() }));
        } else {
            keyless.recheck = keyless.recheck.max(Some(Extent::Ties));
        }
        Ok(())
    }

    async fn settle(&self, column: &Column, mark: &Mark, candidate: Option<Bound>) -> Result<Mark> {
        if candidate.is_none() && mark.pending.is_none() || candidate.is_some() && candidate == mark.settled {
            return Ok(Mark { settled: mark.settled.clone(), ..Mark::default() });
        }
        let mut open = self.open_transactions(column).await?;
        let deadline = Instant::now() + GRACE;
        // Those that an earlier run already waited for get no second grace.
        while open.iter().any(|transaction| !mark.waiting_for.contains(&transaction.id)) && Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
            let still = self.open_transactions(column).await?;
            open.retain(|transaction| still.iter().any(|other| other.id == transaction.id));
        }
        if let Some(holder) =
            open.iter().find(|transaction| self.is_keyless() || mark.waiting_for.contains(&transaction.id))
        {
            let effect = if self.is_keyless() { "newer rows wait" } else { "newer rows are read again in each run" };
            let message = format!(
                "{}: the watermark is held by the open transaction of {}; until it ends, {effect}",
                self.feed.name, holder.session
            );
            self.progress.warn(Reason::WatermarkHeld, &self.feed.name, message);
        }
        let open: BTreeSet<String> = open.into_iter().map(|transaction| transaction.id).collect();
        Ok(bound::advance(mark, candidate, open))
    }

    fn refuse_hidden_writers(&self) -> Result<()> {
        let footing = self.survey.source(self.feed);
        let by_id = self.feed.watermark.iter().any(|column| column.ty.is_exact_number());
        let refusal = footing.hidden_writers.as_ref().or(footing.cached_ids.as_ref().filter(|_| by_id));
        match refusal.filter(|_| self.spec.late_commits() == LateCommits::Track) {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }

    async fn open_transactions(&self, column: &Column) -> Result<Vec<OpenTransaction>> {
        if self.spec.late_commits() == LateCommits::LookbackOnly {
            return Ok(Vec::new());
        }
        let mut connection = self.source.get().await?;
        let open = connection.open_transactions(column.ty.is_exact_number()).await?;
        connection.release();
        Ok(open)
    }

    /// A source that gives only its offset does not say when that will fall, so a fall is made up for afterwards.
    fn heed_clocks_going_back(&self, saved: &mut TableCheckpoint, horizon: &Horizon) -> Result<()> {
        let fixed = horizon.zone.to_fixed_offset().ok().filter(|_| self.spec.time_zone.is_none());
        let offset = fixed.map(|offset| offset.seconds());
        let before = std::mem::replace(&mut saved.utc_offset, offset);
        let Some(fall) = before.zip(offset).map(|(before, now)| before - now).filter(|fall| *fall > 0) else {
            return Ok(());
        };
        for column in self.feed.watermark.iter().filter(|column| matches!(column.ty, Type::Timestamp { .. })) {
            if !self.is_keyless() {
                let mark = saved.watermarks.entry(column.name.clone()).or_default();
                mark.settled.iter_mut().chain(&mut mark.pending).for_each(|bound| bound::lower(bound, fall));
            } else if self.is_landing(saved) {
                let cause = "the source's clock went back, which watermark.timeZone would have foretold";
                bail!(LateCommitsUnknown, "{}", cannot_compare(cause));
            } else {
                saved.keyless.recheck = Some(Extent::Whole);
            }
        }
        Ok(())
    }

    fn advise(&self) {
        let (table, dialect) = (&self.feed.table, self.source.dialect());
        let is_indexed =
            |column: &&Column| table.indexes.iter().any(|index| index.columns.first() == Some(&column.name));
        // A small table is read faster than its index would be.
        let matters = self.is_plain_table() && table.estimated_rows.is_none_or(|rows| rows >= 1000);
        if let Some(column) = self.feed.watermark.iter().find(|column| matters && !is_indexed(column)) {
            let mut index = format!("{}_{}", table.name.name, column.name);
            if index.len() > dialect.capabilities().max_name_bytes {
                index = format!("watermark_{}", crate::names::digest([&index]));
            }
            let index = dialect.quote(&dialect.usual_name(&index));
            let ddl =
                format!("CREATE INDEX {index} ON {} ({})", dialect.table(&table.name), dialect.quote(&column.name));
            let message =
                format!("each run scans all of {}, since {} has no index; run: {ddl}", table.name, column.name);
            self.progress.warn(Reason::IndexMissing, &self.feed.name, message);
        }
    }

    fn is_plain_table(&self) -> bool {
        self.scan.from.table().is_some() && self.feed.table.kind == TableKind::Table
    }
}

/// The refusal for a table without a key whose rows `postSql` takes away.
pub(super) fn cannot_compare(cause: &str) -> String {
    format!(
        "{cause}, and postSql has taken away the rows that would show which ones the target has had; \
         set watermark.start to the value from which all rows are to be added"
    )
}

/// An earlier release saved no sightings, and its marks are taken to have stood for long.
fn trust_old_marks(saved: &mut TableCheckpoint) {
    for (column, value) in settled(&saved.watermarks) {
        saved.sightings.insert(column, vec![Sighting { at: 0, value }]);
    }
}
