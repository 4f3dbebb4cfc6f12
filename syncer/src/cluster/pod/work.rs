//! Hands a pod's task to the code that the terminal's commands use.

use std::cmp::Reverse;

use redoflow_core::db::Settings;
use redoflow_core::{Result, bail};
use redoflow_crds::cluster::Task;
use redoflow_crds::state::report::{Forecast, Problem, Reversal};
use redoflow_crds::status::{Differences, MOST_LISTED_TABLES, TableChanges, UndoneRows};
use redoflow_crds::{Resource, StoreKind, SyncJobSpec};
use redoflow_engine::preview::{self, Preview, TablePreview};
use redoflow_engine::{Context, job, stream, undo, verify};

/// The result of work that is no run.
pub enum Findings {
    Differences(Differences),
    Forecast(Forecast),
    Reversal(Reversal),
}

/// Only a comparison and a preview have findings. Rows are counted in the context's progress.
pub async fn perform(
    task: Task,
    resource: &Resource,
    context: &Context,
) -> Result<Option<Findings>> {
    refuse_file(&context.source)?;
    refuse_file(&context.target)?;
    match (task, resource) {
        (Task::Check, Resource::SyncJob(sync)) => {
            job::check(&sync.spec, context).await?.require_sound()?
        }
        (Task::Check, Resource::CdcStream(it)) => {
            stream::check(&it.spec, context).await?.require_sound()?
        }
        (Task::Verify, _) => {
            let report = verify::run(resource, context, verify::Mode::Compare).await?;
            log_differences(&report, resource.common().store());
            return Ok(Some(Findings::Differences(report.differences())));
        }
        (Task::Preview, Resource::SyncJob(sync)) => {
            return look_ahead(&sync.spec, context).await.map(Some);
        }
        (_, Resource::CdcStream(it)) => stream::run(&it.spec, context).await?,
        (_, Resource::SyncJob(sync)) => job::run(&sync.spec, context).await?,
    }
    Ok(None)
}

pub async fn take_back(
    spec: &SyncJobSpec,
    context: &Context,
    request: &undo::Request,
) -> Result<Findings> {
    refuse_file(&context.target)?;
    let report = undo::run(spec, context, request).await?;
    let mut rows = UndoneRows::default();
    for table in &report.tables {
        log_reversal(table, spec.common.store());
        rows.restored += table.restored as i64;
        rows.removed += table.removed as i64;
        rows.left += table.left as i64;
    }
    let summary = [&[report.verdict()], &report.notes[..]].concat().join("; ");
    tracing::info!("{summary}");
    Ok(Findings::Reversal(Reversal {
        from: report.runs[0],
        rows,
        summary: redoflow_crds::state::report::shortened(summary),
    }))
}

fn log_reversal(table: &undo::TableReport, store: StoreKind) {
    tracing::info!(
        table = table.name,
        restored = table.restored,
        removed = table.removed,
        left = table.left,
        "what the undo did to a table"
    );
    for sample in &table.samples {
        tracing::warn!(
            table = table.name,
            key = loggable(&sample.key, store),
            cause = sample.cause,
            "a row was left as it is"
        );
    }
}

async fn look_ahead(spec: &SyncJobSpec, context: &Context) -> Result<Findings> {
    let preview = preview::run(spec, spec.workers(), context).await?;
    for table in &preview.tables {
        log_changes(table, spec.common.store());
    }
    for caveat in &preview.caveats {
        tracing::info!("not foreseen: {caveat}");
    }
    if let Err(error) = preview.outcome() {
        tracing::warn!(reason = %error.reason, "the run would fail: {error}");
    }
    Ok(Findings::Forecast(forecast(&preview)))
}

fn forecast(preview: &Preview) -> Forecast {
    let changed = preview.tables.iter().filter(|it| it.rows.total() > 0);
    let describe = |table: &TablePreview| TableChanges {
        table: table.name.clone(),
        rows: table.rows,
    };
    let mut tables: Vec<TableChanges> = changed.map(describe).collect();
    tables.sort_by_key(|table| Reverse((table.rows.reject, table.rows.total())));
    tables.truncate(MOST_LISTED_TABLES);
    Forecast {
        rows: preview.rows(),
        tables,
        failure: preview.outcome().err().as_ref().map(Problem::from),
    }
}

fn log_changes(table: &TablePreview, store: StoreKind) {
    for statement in &table.ddl {
        tracing::info!(
            table = table.name,
            statement,
            "the run would change a definition"
        );
    }
    tracing::info!(
        table = table.name,
        insert = table.rows.insert,
        update = table.rows.update,
        delete = table.rows.delete,
        reject = table.rows.reject,
        columns = table.columns.join(", "),
        "what the run would do to a table"
    );
    for sample in &table.samples {
        tracing::info!(
            table = table.name,
            kind = sample.kind.name(),
            key = loggable(&sample.key, store),
            columns = sample.columns.join(", "),
            cause = sample.cause,
            "what the run would do to a row"
        );
    }
}

/// Keys are row data, so they never go into the status, nor with `store: Secret` into the log.
fn loggable(key: &str, store: StoreKind) -> Option<&str> {
    (store != StoreKind::Secret).then_some(key)
}

fn log_differences(report: &verify::Report, store: StoreKind) {
    for table in report.tables.iter().filter(|table| table.left() > 0) {
        tracing::warn!(
            table = table.name,
            missing = table.found.missing,
            extra = table.found.extra,
            different = table.found.different,
            "source and target differ"
        );
        for sample in &table.samples {
            tracing::warn!(
                table = table.name,
                kind = ?sample.kind,
                key = loggable(&sample.key, store),
                columns = sample.columns.join(", "),
                cause = sample.cause,
                "a row differs"
            );
        }
    }
}

/// The schema refuses a file in `url`, but cannot see a URL that is in a Secret.
pub fn refuse_file(settings: &Settings) -> Result<()> {
    if redoflow_crds::schema::names_a_file(&settings.url()?) {
        bail!(
            InvalidSpec,
            "spec.{}: {}",
            settings.role,
            redoflow_crds::schema::NO_FILES_IN_A_CLUSTER
        );
    }
    Ok(())
}
