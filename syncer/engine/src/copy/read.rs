//! The reading half of a transfer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redoflow_core::data::Batch;
use redoflow_core::db::{Action, Counts, Outlet, Pool, Query, Scan};
use redoflow_core::{Result, error};
use tokio::sync::mpsc;

use super::{Copier, Parcel, Transfer};
use crate::plan::{TableMapping, TargetPlan};
use crate::transform::Transformed;
use crate::write::respell_keys;

/// A slow or throttled scan still hands over what it has this often.
const LINGER: Duration = Duration::from_secs(1);

/// Runs a scan on a pooled connection, and gives each batch to `take` while the next is being read.
pub async fn read_batches(
    pool: &Pool,
    scan: &Scan,
    take: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    read_with(pool, scan, |batches| take_each(batches, take)).await
}

/// [`read_batches`] for no more than `rows` rows. The scan must have a predicate.
pub async fn read_first(
    pool: &Pool,
    scan: &Scan,
    rows: u64,
    take: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let query = scan.within_size_limit(pool.sql()?).query(pool.sql()?);
    let query = Query {
        sql: pool.sql()?.first_rows(&query.sql, rows),
        ..query
    };
    read_query(pool, query, |batches| take_each(batches, take)).await
}

/// [`read_batches`] in the order of these columns, which are quoted.
pub async fn read_in_order(
    pool: &Pool,
    scan: &Scan,
    order: &str,
    take: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let mut query = scan.query(pool.sql()?);
    query.sql += &format!(" ORDER BY {order}");
    read_query(pool, query, |batches| take_each(batches, take)).await
}

async fn take_each(
    mut batches: mpsc::Receiver<Batch>,
    mut take: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    while let Some(batch) = batches.recv().await {
        take(batch)?;
    }
    Ok(())
}

/// [`read_batches`] for a consumer that waits.
pub async fn read_with<F: Future<Output = Result<()>>>(
    pool: &Pool,
    scan: &Scan,
    consume: impl FnOnce(mpsc::Receiver<Batch>) -> F,
) -> Result<()> {
    if pool.dialect().sql().is_none() {
        return read_store(pool, scan, consume).await;
    }
    read_query(
        pool,
        scan.within_size_limit(pool.sql()?).query(pool.sql()?),
        consume,
    )
    .await
}

async fn read_store<F: Future<Output = Result<()>>>(
    pool: &Pool,
    scan: &Scan,
    consume: impl FnOnce(mpsc::Receiver<Batch>) -> F,
) -> Result<()> {
    let mut connection = pool.get().await?;
    let (outlet, batches) = Outlet::of_columns(scan.columns());
    tokio::try_join!(biased; consume(batches), connection.store()?.read(scan, outlet))?;
    connection.release();
    Ok(())
}

async fn read_query<F: Future<Output = Result<()>>>(
    pool: &Pool,
    query: Query,
    consume: impl FnOnce(mpsc::Receiver<Batch>) -> F,
) -> Result<()> {
    let mut connection = pool.get().await?;
    let (outlet, batches) = Outlet::channel(&query);
    let read = async {
        connection
            .sql()?
            .read(&query, outlet)
            .await
            .map_err(|error| error.at(format_args!("reading the {}", pool.role())))
    };
    tokio::try_join!(biased; consume(batches), read)?;
    connection.release();
    Ok(())
}

impl Copier {
    pub(super) async fn read(
        self,
        transfer: Arc<Transfer>,
        index: usize,
        parcels: mpsc::Sender<Parcel>,
    ) -> Result<()> {
        let (mapping_index, scan) = &transfer.scans[index];
        let mapping = &transfer.target_plan.mappings[*mapping_index];
        let source = self.source.clone();
        let target_plan = &transfer.target_plan;
        let overlay = transfer.overlays.get(mapping_index);
        let consume = |mut batches: mpsc::Receiver<Batch>| async move {
            let mut content = Transformed::default();
            let mut since = Instant::now();
            while let Some(batch) = batches.recv().await {
                let batch = match overlay {
                    Some(overlay) => overlay.untouched(&batch),
                    None => batch,
                };
                self.throttle.admit(batch.len(), batch.byte_size()).await;
                self.progress.count(
                    &mapping.name,
                    Counts {
                        read: batch.len() as u64,
                        ..Counts::default()
                    },
                );
                mapping.rows.transform.batch(&batch, &mut content);
                if self
                    .target
                    .is_full_batch(content.rows.len(), content.byte_size())
                    || since.elapsed() > LINGER
                {
                    let next = Transformed {
                        rows: Batch::with_capacity(content.rows.byte_size() * 9 / 8),
                        ..Transformed::default()
                    };
                    self.respell(target_plan, mapping, &mut content).await?;
                    send(
                        &parcels,
                        *mapping_index,
                        std::mem::replace(&mut content, next),
                    )
                    .await?;
                    // A batch that is built before the last has been taken would only wait, in
                    // memory.
                    drop(parcels.reserve().await);
                    since = Instant::now();
                }
            }
            self.respell(target_plan, mapping, &mut content).await?;
            send(&parcels, *mapping_index, content).await
        };
        read_with(&source, scan, consume)
            .await
            .map_err(|error| error.at(&mapping.table.name))
    }

    pub(super) async fn send_given_rows(
        self,
        transfer: Arc<Transfer>,
        parcels: mpsc::Sender<Parcel>,
    ) -> Result<()> {
        for (mapping_index, rows) in &transfer.given_rows {
            let mapping = &transfer.target_plan.mappings[*mapping_index];
            let mut content = Transformed::default();
            mapping.rows.transform.batch(rows, &mut content);
            let counts = Counts {
                read: content.read,
                ..Counts::default()
            };
            self.progress.count(&mapping.name, counts);
            self.respell(&transfer.target_plan, mapping, &mut content)
                .await?;
            send(&parcels, *mapping_index, content).await?;
        }
        Ok(())
    }

    /// Keys are matched as bytes from here on, so they need the target's spelling.
    async fn respell(
        &self,
        target_plan: &TargetPlan,
        mapping: &TableMapping,
        content: &mut Transformed,
    ) -> Result<()> {
        let has_the_same_type = |&index: &usize| {
            let declared = &target_plan.write.columns[index].declared;
            mapping.mapped[index]
                .source_column()
                .is_some_and(|source| source.declared == *declared)
        };
        if mapping.rows.transform.same_database
            && target_plan.write.key.iter().all(has_the_same_type)
        {
            return Ok(());
        }
        respell_keys(self.target.pool(), &target_plan.write, &mut content.rows).await?;
        respell_keys(
            self.target.pool(),
            &target_plan.write.by_key(Action::Delete),
            &mut content.deleted,
        )
        .await
    }
}

pub(super) async fn send(
    parcels: &mpsc::Sender<Parcel>,
    mapping: usize,
    content: Transformed,
) -> Result<()> {
    if content.read == 0 && content.byte_size() == 0 {
        return Ok(());
    }
    parcels
        .send(Parcel { mapping, content })
        .await
        .map_err(|_| error!(Interrupted, "the write was abandoned"))
}
