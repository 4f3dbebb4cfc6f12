//! Finds the watermarks that cannot be followed before their targets are created or claimed.

use std::collections::BTreeMap;

use redoflow_crds::{LateCommits, SyncJobSpec};

use super::survey::{Survey, has_watermark};
use super::watermark::Watcher;
use crate::db::TableName;
use crate::plan::{Load, Plan, Planner};
use crate::{Context, Error, Reason, Result};

/// For [`Planner::refused`]. A load that has run before has its table and its claim, and is refused by its pass.
pub(super) async fn of_new_watermarks(
    spec: &SyncJobSpec,
    planner: &Planner<'_>,
    plan: &Plan,
    context: &Context,
) -> Result<BTreeMap<(usize, TableName), Error>> {
    let is_new =
        |load: &Load| !load.ddl.is_empty() || load.feeds.iter().any(|it| !planner.layouts.contains_key(&it.name));
    let loads: Vec<_> = plan.loads.iter().filter(|load| has_watermark(load) && is_new(load)).collect();
    let mut refused = BTreeMap::new();
    if loads.is_empty() {
        return Ok(refused);
    }
    let survey = Survey::take(spec, plan).await?;
    let watcher = Watcher { source: &plan.source, survey: &survey, progress: &context.progress };
    // The server's answer is the same for all tables, and differs only between numbers and times.
    let mut sees_transactions: BTreeMap<bool, Result<()>> = BTreeMap::new();
    for load in loads {
        let watermark = spec.tables[load.entry.index].watermark.as_ref().expect("it has one");
        for feed in &load.feeds {
            let watch = watcher.watch(watermark, load, feed, &feed.rows.scan);
            let mut verdict = watch.refuse_hidden_writers();
            for column in feed.watermark.iter().filter(|_| watermark.late_commits() == LateCommits::Track) {
                let by_id = column.ty.is_exact_number();
                let known = match sees_transactions.get(&by_id) {
                    Some(known) => known.clone(),
                    None => watch.open_transactions(column).await.map(drop),
                };
                sees_transactions.insert(by_id, known.clone());
                verdict = verdict.and(known);
            }
            // Any other failure is the pass's to report.
            if let Some(error) = verdict.err().filter(|error| error.reason == Reason::LateCommitsUnknown) {
                refused.insert((load.entry.index, load.table.name.clone()), error);
            }
        }
    }
    Ok(refused)
}
