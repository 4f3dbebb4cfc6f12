//! Hands a pod's task to the code that the terminal's commands use.

use redoflow_core::db::Settings;
use redoflow_core::{Result, bail};
use redoflow_crds::Resource;
use redoflow_crds::cluster::Task;
use redoflow_crds::status::Differences;
use redoflow_engine::{Context, job, stream, verify};

/// Only a comparison has a result of its own. Rows are counted in the context's progress.
pub async fn perform(
    task: Task,
    resource: &Resource,
    context: &Context,
) -> Result<Option<Differences>> {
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
            log_differences(&report);
            return Ok(Some(report.differences()));
        }
        (_, Resource::CdcStream(it)) => stream::run(&it.spec, context).await?,
        (_, Resource::SyncJob(sync)) => job::run(&sync.spec, context).await?,
    }
    Ok(None)
}

/// Keys are row data, so they go to the log and not into the status.
fn log_differences(report: &verify::Report) {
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
                key = sample.key,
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
