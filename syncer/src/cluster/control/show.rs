//! `redoflow status`.

use redoflow_core::Result;
use redoflow_crds::Status;
use redoflow_crds::state::slot::size;
use redoflow_crds::status::{
    Changes, PreviewStatus, READY, RECONCILING, Rows, RunStatus, STALLED, UndoStatus, VerifyStatus,
};
use serde_json::json;

use super::Answer;
use super::target::Target;

pub async fn status(target: &Target) -> Result<Answer> {
    let (object, status) = target.get().await?;
    let is_current = status.observed_generation == object.metadata.generation;
    let mut lines = vec![format!("{} in {}", target.id, target.id.namespace)];
    if !is_current {
        lines.push(
            "The operator has not seen this spec yet. If that lasts, check that it runs and serves this namespace."
                .into(),
        );
    }
    let indent = format!("\n{:16}", "");
    lines.extend(
        facts(&status)
            .iter()
            .map(|(name, value)| format!("  {name:14}{}", value.replace('\n', &indent))),
    );
    Ok(Answer::new(lines.join("\n"), json!(status)).failed_if(!is_current || !status.is(READY)))
}

fn facts(status: &Status) -> Vec<(&str, String)> {
    // Stalled and Reconciling repeat the message of Ready.
    let conditions = status.conditions.iter().map(|it| match it.type_.as_str() {
        STALLED | RECONCILING => (
            it.type_.as_str(),
            format!("{} since {}", it.status, it.last_transition_time.0),
        ),
        kind => (
            kind,
            format!("{} ({}): {}", it.status, it.reason, it.message),
        ),
    });
    let stream = status.stream.clone().unwrap_or_default();
    let oldest = stream
        .oldest_transaction
        .zip(stream.oldest_transaction_time);
    let lines = |lines: Vec<String>| (!lines.is_empty()).then(|| lines.join("\n"));
    let comparisons = status.verify.iter().chain(&status.table_verify);
    let figures = [
        (
            "Last success",
            status.last_success_time.map(|time| time.to_string()),
        ),
        (
            "Next run",
            status.next_run_time.map(|time| time.to_string()),
        ),
        ("SCN", stream.scn),
        ("LSN", stream.lsn),
        ("GTID", stream.gtid),
        ("Slot", status.slot.clone()),
        (
            "Retained WAL",
            stream
                .retained_bytes
                .map(|bytes| size(bytes.unsigned_abs())),
        ),
        ("Lag", stream.lag.map(|lag| lag.to_string())),
        (
            "Oldest open",
            oldest.map(|(id, time)| format!("transaction {id}, since {time:.0}")),
        ),
        (
            "Redo headroom",
            stream.redo_headroom.map(|time| time.to_string()),
        ),
        ("Rows", status.total_rows.or(status.rows).map(rows)),
        ("Runs", lines(status.runs.iter().map(run).collect())),
        (
            "Tables",
            lines(
                status
                    .table_rows
                    .iter()
                    .map(|it| format!("{}: {}", it.table, rows(it.rows)))
                    .collect(),
            ),
        ),
        (
            "Watermarks",
            lines(
                status
                    .watermarks
                    .iter()
                    .map(|it| format!("{}: {}", it.table, it.watermark))
                    .collect(),
            ),
        ),
        ("Verify", lines(comparisons.map(comparison).collect())),
        ("Preview", status.preview.as_ref().map(preview)),
        ("Undo", status.undo.as_ref().map(undo)),
        ("State", status.state_object.clone()),
    ];
    conditions
        .chain(
            figures
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .collect()
}

fn rows(rows: Rows) -> String {
    rows.by_outcome()
        .map(|(outcome, count)| format!("{count} {outcome}"))
        .join(", ")
}

pub fn run(run: &RunStatus) -> String {
    let took = run
        .duration
        .map(|duration| format!(" in {duration}"))
        .unwrap_or_default();
    let id = run.id.as_ref().map(|id| format!(" (run {id})"));
    format!(
        "{} {}{} {}{took}: {}",
        run.start_time,
        job(&run.job, run.table.as_deref()),
        id.unwrap_or_default(),
        run.result,
        rows(run.rows)
    )
}

pub fn comparison(verify: &VerifyStatus) -> String {
    let found = verify.rows.map(|it| {
        format!(
            "{} missing, {} extra, {} different",
            it.missing, it.extra, it.different
        )
    });
    let details = verify
        .message
        .clone()
        .or(found)
        .map(|details| format!(": {details}"))
        .unwrap_or_default();
    format!(
        "{} {} {}{details}",
        verify.start_time,
        job(&verify.job, verify.table.as_deref()),
        verify.result
    )
}

pub fn preview(preview: &PreviewStatus) -> String {
    let total = preview.rows.map(|rows| format!(": {}", changes(rows)));
    let mut lines = vec![format!(
        "{} {} {}{}",
        preview.start_time,
        job(&preview.job, preview.table.as_deref()),
        preview.result,
        total.unwrap_or_default()
    )];
    for table in &preview.tables {
        lines.push(format!("  {}: {}", table.table, changes(table.rows)));
    }
    lines.extend(preview.message.clone());
    if preview.rows.is_some() {
        lines.push("The Job's log has sample keys, and what could not be foreseen.".into());
    }
    lines.join("\n")
}

pub fn undo(undo: &UndoStatus) -> String {
    let rows = undo.rows.map(|it| {
        format!(
            ": {} restored, {} removed, {} left",
            it.restored, it.removed, it.left
        )
    });
    let head = format!(
        "{} {} {}{}",
        undo.start_time,
        job(&undo.job, None),
        undo.result,
        rows.unwrap_or_default()
    );
    let lines = [head].into_iter().chain(undo.message.clone());
    Vec::from_iter(lines).join("\n")
}

fn changes(rows: Changes) -> String {
    format!(
        "{} to insert, {} to update, {} to delete, {} to reject",
        rows.insert, rows.update, rows.delete, rows.reject
    )
}

fn job(name: &str, table: Option<&str>) -> String {
    match table {
        Some(table) => format!("job/{name} of {table} alone"),
        None => format!("job/{name}"),
    }
}
