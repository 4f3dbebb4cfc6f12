//! Reads both sides of one target plan, range by range and side by side.

use std::sync::{Arc, Mutex, PoisonError};

use redoflow_core::Result;
use redoflow_core::data::{Batch, Type};
use redoflow_core::db::{Action, Counts, Pool, Scan, Snapshot, SqlPool, Write};
use redoflow_core::spool::{Sorter, Spool};
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;

use super::buckets::{BucketFilter, Side, Sums};
use super::census::Census;
use super::finding::Findings;
use super::form::Form;
use super::judge::{self, Judgement, Record};
use super::scope::Scope;
use crate::Context;
use crate::copy::{Cuts, SORT_BYTES, Throttle, join_all, range_count, read_batches, read_with};
use crate::plan::{Plan, TableMapping, TargetPlan};
use crate::progress::Progress;
use crate::transform::Transformed;
use crate::write::key_of;
use crate::write::{respell_keys, respell_rows};

pub(super) struct Comparison {
    pub source: SqlPool,
    pub target: Pool,
    /// What is compared: the columns of `written`, and after them those that the target computes.
    pub target_plan: Arc<TargetPlan>,
    /// What a run or a repair writes.
    pub written: Arc<TargetPlan>,
    pub by_key: Write,
    pub form: Form,
    pub scope: Scope,
    pub spool: Spool,
    throttle: Arc<Throttle>,
    progress: Arc<Progress>,
}

#[derive(Default)]
pub(super) struct Scans {
    /// Each with the index of its mapping.
    pub source: Vec<(usize, Scan)>,
    pub target: Vec<Scan>,
    /// Two of them may find the same row.
    pub are_lookups: bool,
}

/// One for each mapping, and the last for the target.
pub(super) type Censuses = Arc<Vec<Census>>;

/// Takes a row with its key. Each scan has a copy of its own.
trait Visit: FnMut(&[u8], Record<'_>) -> Result<()> + Clone + Send + 'static {}

impl<F: FnMut(&[u8], Record<'_>) -> Result<()> + Clone + Send + 'static> Visit for F {}

impl Comparison {
    pub fn new(
        plan: &Plan,
        written: &Arc<TargetPlan>,
        target_plan: &Arc<TargetPlan>,
        scope: Scope,
        throttle: &Arc<Throttle>,
        spool: &Spool,
        context: &Context,
    ) -> Result<Comparison> {
        Ok(Comparison {
            source: plan.source.clone(),
            target: plan.target.clone(),
            target_plan: target_plan.clone(),
            written: written.clone(),
            by_key: target_plan.write.by_key(Action::Delete),
            form: Form::new(&target_plan.write),
            scope,
            spool: spool.clone(),
            throttle: throttle.clone(),
            progress: context.progress.clone(),
        })
    }

    pub fn source_scan(&self, mapping: usize) -> Scan {
        self.target_plan.mappings[mapping]
            .rows
            .scan
            .clone()
            .and(self.scope.source_bounds.get(mapping).cloned().flatten())
    }

    pub fn target_scan(&self) -> Scan {
        self.target_plan
            .owned_rows(self.target.dialect(), &self.target_plan.write.columns)
    }

    /// Every row of both sides.
    pub async fn whole(&self, snapshot: Option<Snapshot>) -> Result<Scans> {
        // Nothing resumes here, so ranges are only for the connections to share.
        let count =
            |rows: Option<u64>, pool: &Pool| range_count(rows, pool.size()).min(pool.size());
        let mut scans = Scans::default();
        for (index, mapping) in self.target_plan.mappings.iter().enumerate() {
            let ranges = count(mapping.table.estimated_rows, &self.source);
            let cuts = Cuts::choose(&self.source, mapping, ranges).await?;
            let places = if cuts.0.is_empty() { ranges } else { 1 };
            for range in 0..cuts.ranges() {
                let bounds = cuts.predicates(self.source.dialect(), mapping, range)?;
                let scan = self.source_scan(index).and(bounds).at(snapshot.clone());
                let parts =
                    Cuts::by_place(&self.source, mapping, scan, snapshot.as_ref(), places).await?;
                scans
                    .source
                    .extend(parts.into_iter().map(|scan| (index, scan)));
            }
        }
        let table = &self.target_plan.table;
        let first = self
            .by_key
            .columns
            .first()
            .and_then(|column| table.column(&column.name));
        match first
            .filter(|column| column.ty.is_exact_number() || matches!(column.ty, Type::Text { .. }))
            .zip(SqlPool::try_from(self.target.clone()).ok())
        {
            None => scans.target.push(self.target_scan()),
            Some((column, target)) => {
                let cuts = Cuts::of(
                    &target,
                    table,
                    column,
                    count(table.estimated_rows, &self.target),
                )
                .await?;
                for range in 0..cuts.ranges() {
                    scans.target.push(self.target_scan().and(cuts.bounds(
                        target.dialect(),
                        column,
                        range,
                    )?));
                }
            }
        }
        Ok(scans)
    }

    /// The slow way: each table in one statement.
    pub fn undivided(&self, snapshot: Option<&Snapshot>) -> Scans {
        let source = (0..self.target_plan.mappings.len())
            .map(|mapping| (mapping, self.source_scan(mapping).at(snapshot.cloned())));
        Scans {
            source: source.collect(),
            target: vec![self.target_scan()],
            are_lookups: false,
        }
    }

    pub fn censuses(&self, snapshot: Option<&Snapshot>) -> Censuses {
        let scans = self.undivided(snapshot);
        let of_source = scans
            .source
            .iter()
            .map(|(_, scan)| Census::new(&self.source, scan));
        Arc::new(
            of_source
                .chain(
                    scans
                        .target
                        .iter()
                        .map(|scan| Census::new(&self.target, scan)),
                )
                .collect(),
        )
    }

    pub async fn sum(self: &Arc<Self>, scans: &Scans, censuses: &Censuses) -> Result<Arc<Sums>> {
        let sums = Arc::new(Sums::new());
        let this = self.clone();
        let shared = sums.clone();
        let mut scratch = Vec::new();
        let add = move |key: &[u8], record: Record<'_>| {
            let (side, digest) = match record {
                Record::Source(row) => (Side::Source, this.form.digest(row, &mut scratch)),
                Record::Target(row) => (Side::Target, this.form.digest(row, &mut scratch)),
                Record::Unfit { .. } | Record::Earlier(_) => (Side::Source, 1),
                Record::Deleted(_) => {
                    shared.unbalance(this.form.hash(key));
                    return Ok(());
                }
            };
            shared.add(side, this.form.hash(key), digest);
            Ok(())
        };
        self.read(scans, censuses, add).await.map(|()| sums)
    }

    pub fn bucket_filter_of(&self, findings: &mut Findings) -> Result<BucketFilter> {
        let mut bucket_filter = BucketFilter::closed();
        findings.each_record(|key, _| {
            bucket_filter.open(self.form.hash(key));
            Ok(())
        })?;
        Ok(bucket_filter)
    }

    /// The differences among the rows that pass `bucket_filter`. Given `earlier` ones, only those
    /// that bear them out.
    pub async fn examine(
        self: &Arc<Self>,
        scans: &Scans,
        bucket_filter: BucketFilter,
        earlier: Option<&mut Findings>,
    ) -> Result<Judgement> {
        let mut sorter = Sorter::on(&self.spool, SORT_BYTES);
        let mut payload = Vec::new();
        let is_recheck = earlier.is_some();
        if let Some(earlier) = earlier {
            earlier.each_record(|key, finding| {
                sorter.push(key, Record::Earlier(finding).encode(&mut payload))
            })?;
        }
        let sorter = Arc::new(Mutex::new(sorter));
        let this = self.clone();
        let shared = sorter.clone();
        let bucket_filter = Arc::new(bucket_filter);
        let gather =
            move |key: &[u8], record: Record<'_>| match bucket_filter.passes(this.form.hash(key)) {
                true => shared
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(key, record.encode(&mut payload)),
                false => Ok(()),
            };
        self.read(scans, &Censuses::default(), gather).await?;
        let unused = Sorter::on(&self.spool, 0);
        let sorter = std::mem::replace(
            &mut *sorter.lock().unwrap_or_else(PoisonError::into_inner),
            unused,
        );
        judge::judge(self, sorter.finish()?, is_recheck, scans.are_lookups)
    }

    async fn read(
        self: &Arc<Self>,
        scans: &Scans,
        censuses: &Censuses,
        visit: impl Visit,
    ) -> Result<()> {
        let show = |scanning: bool| {
            for mapping in &self.target_plan.mappings {
                self.progress.table(&mapping.name, |figures| {
                    figures.expected_rows = mapping
                        .table
                        .estimated_rows
                        .map(|rows| figures.counts.read + rows);
                    figures.scanning = scanning;
                });
            }
        };
        show(true);
        let mut tasks = JoinSet::new();
        for (mapping, scan) in &scans.source {
            tasks.spawn(self.clone().read_source(
                *mapping,
                scan.clone(),
                censuses.clone(),
                visit.clone(),
            ));
        }
        for scan in &scans.target {
            tasks.spawn(
                self.clone()
                    .read_target(scan.clone(), censuses.clone(), visit.clone()),
            );
        }
        let outcome = join_all(tasks).await;
        show(false);
        outcome.map(drop)
    }

    async fn read_target(
        self: Arc<Self>,
        scan: Scan,
        censuses: Censuses,
        mut visit: impl Visit,
    ) -> Result<()> {
        let mut key = Vec::new();
        let take = |batch: Batch| {
            self.progress.advance();
            if let Some(census) = censuses.last() {
                census.count(&batch);
            }
            batch.rows().try_for_each(|row| {
                self.form.key(row, &mut key);
                visit(&key, Record::Target(row))
            })
        };
        read_batches(&self.target, &scan, take).await
    }

    async fn read_source(
        self: Arc<Self>,
        index: usize,
        scan: Scan,
        censuses: Censuses,
        mut visit: impl Visit,
    ) -> Result<()> {
        let this = &self;
        let mapping = &self.target_plan.mappings[index];
        let consume = |mut batches: Receiver<Batch>| async move {
            let mut key = Vec::new();
            while let Some(batch) = batches.recv().await {
                this.throttle.admit(batch.len(), batch.byte_size()).await;
                this.progress.count(
                    &mapping.name,
                    Counts {
                        read: batch.len() as u64,
                        ..Counts::default()
                    },
                );
                if let Some(census) = censuses.get(index) {
                    census.count(&batch);
                }
                let mut content = Transformed::default();
                mapping.rows.transform.batch(&batch, &mut content);
                respell_rows(&this.target, &this.target_plan.write, &mut content.rows).await?;
                for row in content.rows.rows() {
                    this.form.key(row, &mut key);
                    visit(&key, Record::Source(row))?;
                }
                if !this.target_plan.keys_are_unique && !content.deleted_versions.is_empty() {
                    respell_keys(&this.target, &this.by_key, &mut content.deleted).await?;
                    for (its_key, version) in
                        content.deleted.rows().zip(content.deleted_versions.rows())
                    {
                        key_of(&this.by_key, its_key, &mut key);
                        visit(&key, Record::Deleted(version))?;
                    }
                }
                if !content.rejects.is_empty() {
                    this.visit_unfit(mapping, &batch, &mut visit).await?;
                }
            }
            Ok(())
        };
        read_with(&self.source, &scan, consume).await
    }

    /// A row that the target cannot take is still in the source, so its target row is no extra one.
    async fn visit_unfit(
        &self,
        mapping: &TableMapping,
        batch: &Batch,
        visit: &mut impl Visit,
    ) -> Result<()> {
        let transform = &mapping.rows.transform;
        let mut key = Vec::new();
        for (index, row) in batch.rows().enumerate() {
            let mut alone = Transformed::default();
            let mut own_key = Batch::new();
            transform.batch(&batch.slice(index..index + 1), &mut alone);
            let Some(reject) = alone.rejects.first() else {
                continue;
            };
            let has_key = !transform.key.is_empty()
                && transform
                    .key(&Vec::from_iter(row.values()), &mut own_key)
                    .is_ok();
            if has_key {
                respell_keys(&self.target, &self.by_key, &mut own_key).await?;
                key_of(&self.by_key, own_key.row(0), &mut key);
            } else {
                key = self.form.hash(reject.row.as_bytes()).to_be_bytes().into();
            }
            visit(
                &key,
                Record::Unfit {
                    label: &reject.key,
                    cause: &reject.cause,
                },
            )?;
        }
        Ok(())
    }
}
