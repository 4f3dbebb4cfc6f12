//! What both databases say, before a run changes anything, about the tables that have a watermark.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use redoflow_core::Result;
use redoflow_core::db::{Footing, History, Pool, Relation, TableName};
use redoflow_crds::{SyncJobSpec, WriteMode};

use super::heirs;
use super::landing::{Drained, drained};
use super::run::Run;
use super::shares::Task;
use super::watermark::{Watcher, target_stamp};
use crate::Context;
use crate::plan::{Plan, TableMapping, TargetPlan};
use crate::state::State;

/// How many digests of rows, and how many of partitions, all positions together may keep in the
/// saved state.
const RECEIPTS: usize = 24_000;
const SEGMENTS: usize = 40_000;

#[derive(Default)]
pub(super) struct Survey {
    pub history: History,
    /// The source's `sessionSql`, which can decide what rows a table shows. The fingerprint lacks
    /// it.
    pub session_sql: String,
    /// By the mapping's name.
    sources: BTreeMap<String, Footing>,
    targets: BTreeMap<TableName, Footing>,
    unknown: Footing,
    /// The target tables on which this attempt ran DDL.
    pub altered: BTreeSet<TableName>,
    pub has_post_sql: bool,
    /// The target cannot be read, and so cannot show which rows it has.
    pub target_is_write_only: bool,
    /// By the position's name.
    pub drained: BTreeMap<String, Drained>,
    /// The run was asked to read everything.
    pub is_full: bool,
    keyless_mappings: usize,
    settles_in: Duration,
}

impl Survey {
    /// For a run. It saves the positions that mappings inherit, and returns once any further DDL
    /// would show next time.
    pub async fn begin_run(
        spec: &SyncJobSpec,
        plan: &Plan,
        altered: BTreeSet<TableName>,
        context: &Context,
    ) -> Result<Survey> {
        let mut survey = Survey {
            altered,
            is_full: context.options.full,
            ..Survey::take(spec, plan).await?
        };
        tokio::time::sleep(survey.settles_in).await;
        if survey.keyless_mappings == 0 && !survey.has_post_sql {
            return Ok(survey);
        }
        let mut saved = context
            .store
            .load()
            .await?
            .checkpoint
            .job
            .unwrap_or_default()
            .tables;
        let watcher = Watcher {
            source: &plan.source,
            survey: &survey,
            progress: &context.progress,
        };
        let inherited = heirs::inherited(spec, plan, watcher, &saved).await?;
        if !inherited.is_empty() {
            let bequeath = |state: &mut State| {
                let tables = &mut state.checkpoint.job.get_or_insert_default().tables;
                for (name, position) in &inherited {
                    tables
                        .entry(name.clone())
                        .or_insert_with(|| position.clone());
                }
                Ok(())
            };
            saved = context
                .store
                .update(&bequeath)
                .await?
                .checkpoint
                .job
                .unwrap_or_default()
                .tables;
        }
        for target_plan in &plan.target_plans {
            for mapping in &target_plan.mappings {
                let drained = saved
                    .get(&mapping.name)
                    .and_then(|position| drained(spec, target_plan, position));
                survey
                    .drained
                    .extend(drained.map(|drained| (mapping.name.clone(), drained)));
            }
        }
        Ok(survey)
    }

    pub async fn take(spec: &SyncJobSpec, plan: &Plan) -> Result<Survey> {
        let has_post_sql = spec.tables.iter().any(|entry| !entry.post_sql.is_empty());
        let target_plans: Vec<&TargetPlan> = plan
            .target_plans
            .iter()
            .map(AsRef::as_ref)
            .filter(|target_plan| has_watermark(target_plan))
            .collect();
        if target_plans.is_empty() {
            return Ok(Survey {
                has_post_sql,
                ..Survey::default()
            });
        }
        let mappings: Vec<&TableMapping> = target_plans
            .iter()
            .flat_map(|target_plan| &target_plan.mappings)
            .collect();
        let relations: Vec<Relation> = mappings
            .iter()
            .map(|mapping| mapping.rows.scan.from.clone())
            .collect();
        let of_source = async {
            let mut connection = plan.source.get().await?;
            let found = (
                connection.reader()?.history().await?,
                connection.footings(&relations).await?,
            );
            connection.release();
            Ok(found)
        };
        let ((history, sources), targets) =
            tokio::try_join!(of_source, of_targets(&plan.target, &target_plans))?;
        Ok(Survey {
            history,
            target_is_write_only: plan.target.dialect().sql().is_none(),
            session_sql: spec.common.source.session_sql.join(";"),
            settles_in: longest_wait(sources.iter().chain(targets.values())),
            sources: mappings
                .iter()
                .map(|mapping| mapping.name.clone())
                .zip(sources)
                .collect(),
            targets,
            has_post_sql,
            keyless_mappings: target_plans
                .iter()
                .filter(|target_plan| !target_plan.is_idempotent())
                .map(|target_plan| target_plan.mappings.len())
                .sum(),
            ..Survey::default()
        })
    }

    pub fn source(&self, mapping: &TableMapping) -> &Footing {
        self.sources.get(&mapping.name).unwrap_or(&self.unknown)
    }

    pub fn target(&self, target_plan: &TargetPlan) -> &Footing {
        self.targets
            .get(&target_plan.table.name)
            .unwrap_or(&self.unknown)
    }

    /// For each of a tail's two tallies.
    pub fn most_receipts(&self) -> u64 {
        (RECEIPTS / 2 / self.keyless_mappings.max(1)).min(2000) as u64
    }

    pub fn most_segments(&self) -> usize {
        SEGMENTS / self.sources.len().max(1)
    }
}

/// The run's own statements may have rebuilt an index or a table, which the next run must not take
/// for news.
pub(super) async fn survey_targets_again(run: &Run, tasks: &[Arc<Task>]) -> Result<()> {
    let runs_ddl = run.spec.common.copy_schema()
        || run.spec.tables.iter().any(|entry| {
            !entry.pre_sql.is_empty()
                || !entry.post_sql.is_empty()
                || entry.write_mode() == WriteMode::Overwrite
        });
    let tasks: Vec<_> = tasks
        .iter()
        .filter(|task| has_watermark(&task.target_plan))
        .collect();
    if !runs_ddl || tasks.is_empty() {
        return Ok(());
    }
    let target_plans: Vec<&TargetPlan> = tasks.iter().map(|task| &*task.target_plan).collect();
    let footings = of_targets(run.copier.target.pool(), &target_plans).await?;
    for task in tasks {
        let Some(footing) = footings.get(&task.target_plan.table.name) else {
            continue;
        };
        let stamp = target_stamp(
            footing,
            &task.target_plan.table,
            run.survey.most_segments() / 2,
        );
        for part in &task.parts {
            run.positions.change(&part.name, |table| {
                if let Some(basis) = &mut table.basis {
                    basis.target = stamp.clone();
                }
            });
        }
    }
    tokio::time::sleep(longest_wait(footings.values())).await;
    Ok(())
}

pub(super) fn has_watermark(target_plan: &TargetPlan) -> bool {
    !target_plan.entry.watermark.is_empty()
}

async fn of_targets(
    target: &Pool,
    target_plans: &[&TargetPlan],
) -> Result<BTreeMap<TableName, Footing>> {
    let names: BTreeSet<TableName> = target_plans
        .iter()
        .filter(|target_plan| target_plan.exists)
        .map(|target_plan| target_plan.table.name.clone())
        .collect();
    let relations: Vec<Relation> = names.iter().cloned().map(Relation::Table).collect();
    let mut connection = target.get().await?;
    let footings = connection.footings(&relations).await?;
    connection.release();
    Ok(names.into_iter().zip(footings).collect())
}

fn longest_wait<'a>(footings: impl Iterator<Item = &'a Footing>) -> Duration {
    footings
        .map(|footing| footing.settles_in)
        .max()
        .unwrap_or_default()
}
