//! Watermarks that miss no late commit.
//!
//! A row takes its time or id when it is written, and shows when it commits. So a run notes the highest value,
//! then the transactions that are open, and only then reads. That value becomes the mark once all of those
//! transactions have ended before a read begins.

mod bound;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bound::Horizon;
use jiff::tz::TimeZone;
use redoflow_crds::state::job::{Bound, Mark, Marks, TableCheckpoint};
use redoflow_crds::{LateCommits, Nulls, Watermark};

use crate::copy::{literal_from_text, value_from_text};
use crate::data::{Column, Type};
use crate::db::{OpenTransaction, Pool, Relation, Scan, TableKind};
use crate::plan::Feed;
use crate::progress::Progress;
use crate::{Reason, Result, bail, error};

/// How long open transactions get to end. Most do, and then nothing is read twice.
const GRACE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Watch<'a> {
    pub source: &'a Pool,
    pub spec: &'a Watermark,
    pub feed: &'a Feed,
    pub scan: &'a Scan,
    /// The target has no key, so each range of values is read once, and only when it is settled.
    pub exactly_once: bool,
}

impl Watch<'_> {
    /// The marks that hold once a read that begins after this call has been written. It lowers `saved`'s
    /// marks where they can no longer be trusted.
    pub async fn observe(&self, saved: &mut TableCheckpoint, progress: &Progress) -> Result<Marks> {
        self.advise(progress);
        self.refuse_nulls_without_a_key().await?;
        let mut connection = self.source.get().await?;
        let clock = connection.clock().await?;
        connection.release();
        let zone = match &self.spec.time_zone {
            Some(name) => TimeZone::get(name).map_err(|cause| error!(InvalidSpec, "watermark.timeZone: {cause}"))?,
            None => clock.zone,
        };
        let horizon = Horizon { now: clock.now, zone, lookback: self.spec.lookback() };
        self.heed_clocks_going_back(saved, &horizon)?;

        let mut marks = Marks::new();
        for column in &self.feed.watermark {
            let mark = saved.watermarks.entry(column.name.clone()).or_default();
            let candidate = self.candidate(column, mark, &horizon).await?;
            marks.insert(column.name.clone(), self.settle(column, mark, candidate, progress).await?);
        }
        Ok(marks)
    }

    /// The rows between two sets of marks. `full` ignores the lower ones.
    pub fn predicate(&self, from: &Marks, to: &Marks, full: bool) -> Result<Option<String>> {
        let mut alternatives = Vec::new();
        for column in &self.feed.watermark {
            let settled = |marks: &Marks| marks.get(&column.name).and_then(|mark| mark.settled.clone());
            let lower = settled(from).filter(|_| !full);
            let mut terms = Vec::from_iter(self.start(column)?);
            if self.exactly_once {
                let Some(upper) = settled(to).filter(|upper| Some(upper) != lower.as_ref()) else { continue };
                terms.extend(lower.map(|lower| self.compare(column, ">", &lower.value)).transpose()?);
                terms.push(self.compare(column, "<=", &upper.value)?);
            } else if let Some(lower) = lower {
                // A row that ties with the mark may have come after it was noted.
                let operator = if self.is_unique_id(column) { ">" } else { ">=" };
                terms.push(self.compare(column, operator, bound::read_from(&lower, column)?)?);
            }
            if terms.is_empty() && self.spec.nulls() == Nulls::Read {
                return Ok(None);
            }
            terms.extend(terms.is_empty().then(|| format!("{} IS NOT NULL", self.name(column))));
            alternatives.push(terms.join(" AND "));
        }
        alternatives.extend(self.all_null().filter(|_| !self.exactly_once));
        Ok(Some(if alternatives.is_empty() { "1 = 0".into() } else { alternatives.join(" OR ") }))
    }

    /// Fails where a run would, for want of a grant or a usable `start`.
    pub async fn check(&self, progress: &Progress) -> Result<()> {
        self.advise(progress);
        self.refuse_nulls_without_a_key().await?;
        for column in &self.feed.watermark {
            self.start(column)?;
            self.open_transactions(column).await?;
        }
        Ok(())
    }

    async fn candidate(&self, column: &Column, mark: &mut Mark, horizon: &Horizon) -> Result<Option<Bound>> {
        // One row from the far future must not carry the mark past rows that are yet to be written.
        let not_future = horizon.ceiling(column.ty).map(|ceiling| self.compare(column, "<=", &ceiling)).transpose()?;
        let highest = (format!("MAX({})", self.name(column)), column.clone());
        let scan = self.scan.selecting(vec![highest]).and(not_future);
        let found = self
            .source
            .fetch(&scan.query(self.source.dialect()))
            .await
            .map_err(|error| error.at(&self.feed.table.name))?;
        let Some(candidate) = found.rows().next().and_then(|row| horizon.bound(row.get(0), self.exactly_once)) else {
            return Ok(None);
        };
        let Some(settled) = &mark.settled else { return Ok(Some(candidate)) };
        if !bound::is_below(&candidate.value, &settled.value, column)? {
            return Ok(Some(candidate));
        }
        match (column.ty.is_exact_number(), self.exactly_once) {
            (false, false) => Ok(Some(candidate)),
            (false, true) => Ok(None),
            // Either the newest rows were deleted or the ids have started again, and the second would lose rows.
            (true, false) => {
                *mark = Mark::default();
                Ok(Some(candidate))
            }
            (true, true) => bail!(
                SourceChanged,
                "{}: the highest {} is below the saved watermark, so its ids may have started again; \
                 set watermark.start to the first value that the target lacks",
                self.feed.name,
                column.name
            ),
        }
    }

    async fn settle(
        &self,
        column: &Column,
        mark: &Mark,
        candidate: Option<Bound>,
        progress: &Progress,
    ) -> Result<Mark> {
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
            open.iter().find(|transaction| self.exactly_once || mark.waiting_for.contains(&transaction.id))
        {
            let effect = if self.exactly_once { "newer rows wait" } else { "newer rows are read again in each run" };
            let message = format!(
                "{}: the watermark is held by the open transaction of {}; until it ends, {effect}",
                self.feed.name, holder.session
            );
            progress.warn(Reason::WatermarkHeld, &self.feed.name, message);
        }
        let open: BTreeSet<String> = open.into_iter().map(|transaction| transaction.id).collect();
        Ok(bound::advance(mark, candidate, open))
    }

    async fn open_transactions(&self, column: &Column) -> Result<Vec<OpenTransaction>> {
        if self.spec.late_commits() == LateCommits::LookbackOnly {
            return Ok(Vec::new());
        }
        let mut connection = self.source.get().await?;
        let table = self.is_plain_table().then_some(&self.feed.table);
        let open = connection.open_transactions(table, column.ty.is_exact_number()).await?;
        connection.release();
        Ok(open)
    }

    /// A source that gives only its offset does not say when that will fall, so a fall is made up for afterwards.
    fn heed_clocks_going_back(&self, saved: &mut TableCheckpoint, horizon: &Horizon) -> Result<()> {
        let offset = horizon
            .zone
            .to_fixed_offset()
            .ok()
            .filter(|_| self.spec.time_zone.is_none())
            .map(|offset| offset.seconds());
        let before = std::mem::replace(&mut saved.utc_offset, offset);
        let Some(fall) = before.zip(offset).map(|(before, now)| before - now).filter(|fall| *fall > 0) else {
            return Ok(());
        };
        for column in self.feed.watermark.iter().filter(|column| matches!(column.ty, Type::Timestamp { .. })) {
            if self.exactly_once {
                bail!(
                    LateCommitsUnknown,
                    "{}: the source's clock went back, so rows of the repeated hour may lie below the watermark; \
                     set watermark.timeZone, which prevents this, and add them with `redoflow verify --repair`",
                    self.feed.name
                );
            }
            let mark = saved.watermarks.entry(column.name.clone()).or_default();
            mark.settled.iter_mut().chain(&mut mark.pending).for_each(|bound| bound::lower(bound, fall));
        }
        Ok(())
    }

    async fn refuse_nulls_without_a_key(&self) -> Result<()> {
        if let Some(all_null) = self.all_null().filter(|_| self.exactly_once)
            && self.source.has_rows(&self.scan.clone().and([all_null])).await?
        {
            bail!(
                KeyMissing,
                "{}: some rows have no watermark, and with no key each run would add them again; \
                 give the target a key, or set `watermark.nulls: Skip`",
                self.feed.name
            );
        }
        Ok(())
    }

    fn advise(&self, progress: &Progress) {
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
            progress.warn(Reason::IndexMissing, &self.feed.name, message);
        }
    }

    fn is_plain_table(&self) -> bool {
        matches!(self.scan.from, Relation::Table(_)) && self.feed.table.kind == TableKind::Table
    }

    fn is_unique_id(&self, column: &Column) -> bool {
        let is_its_own = |index: &crate::db::Index| index.unique && index.columns == [column.name.clone()];
        column.ty.is_exact_number() && self.feed.table.indexes.iter().any(is_its_own)
    }

    /// Selects the rows without any watermark, if there can be any and they are wanted.
    fn all_null(&self) -> Option<String> {
        let columns = &self.feed.watermark;
        let tests: Vec<_> = columns.iter().map(|column| format!("{} IS NULL", self.name(column))).collect();
        (self.spec.nulls() == Nulls::Read && columns.iter().all(|column| column.nullable)).then(|| tests.join(" AND "))
    }

    fn start(&self, column: &Column) -> Result<Option<String>> {
        let Some(start) = &self.spec.start else { return Ok(None) };
        value_from_text(&start.0, column).map_err(|error| error.at("watermark.start"))?;
        self.compare(column, ">=", &start.0).map(Some)
    }

    fn name(&self, column: &Column) -> String {
        let dialect = self.source.dialect();
        dialect.ordered(&dialect.quote(&column.name), column)
    }

    fn compare(&self, column: &Column, operator: &str, text: &str) -> Result<String> {
        let dialect = self.source.dialect();
        Ok(format!(
            "{} {operator} {}",
            self.name(column),
            dialect.ordered(&literal_from_text(dialect, text, column)?, column)
        ))
    }
}
