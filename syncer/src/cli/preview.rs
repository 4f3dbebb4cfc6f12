//! `redoflow run --dry-run`.

use std::time::Instant;

use indicatif::HumanCount;
use redoflow_core::{Result, bail};
use redoflow_crds::Resource;
use redoflow_crds::status::Changes;
use redoflow_engine::preview::{self, Preview, Sample, TablePreview};
use serde_json::json;

use super::local::Local;
use super::terminal;
use crate::answer::{Answer, columns};

pub(super) async fn preview_all(resources: &[Local]) -> Answer {
    let mut answers = Vec::new();
    for local in resources {
        let began = Instant::now();
        answers.push(match look_ahead(local).await {
            Ok(preview) => local.answer(answer(local, &preview, began), preview.outcome().err()),
            Err(error) => local.answer(Answer::default(), [error]),
        });
    }
    Answer::list(answers)
}

async fn look_ahead(local: &Local) -> Result<Preview> {
    let Resource::SyncJob(job) = &local.resource else {
        bail!(
            InvalidSpec,
            "--dry-run is for a SyncJob; `redoflow check` shows what a stream would do"
        );
    };
    // At a terminal one process does the work of all `workers`.
    let work = preview::run(&job.spec, 1, &local.context);
    terminal::show_progress(&local.context.progress, work).await
}

fn answer(local: &Local, preview: &Preview, began: Instant) -> Answer {
    let seconds = began.elapsed().as_secs_f64();
    let mut text = vec![summary(&preview.tables).join("\n")];
    text.extend(preview.tables.iter().filter_map(details));
    if !preview.caveats.is_empty() {
        text.push(format!("Not foreseen:\n  {}", preview.caveats.join("\n  ")));
    }
    text.push(format!(
        "{}: {}. Nothing was written ({seconds:.1}s).",
        local.title(),
        verdict(preview)
    ));
    let json = json!({
        "dryRun": true,
        "seconds": seconds,
        "rows": preview.rows(),
        "tables": preview.tables,
        "notForeseen": preview.caveats,
    });
    Answer::new(text.join("\n\n"), json)
}

fn verdict(preview: &Preview) -> String {
    let [insert, update, delete, reject] = figures(preview.rows());
    match preview.outcome() {
        Err(_) => "a run would fail, and make only some of these changes or none".into(),
        Ok(()) if preview.rows().total() == 0 => "a run would change no row".into(),
        Ok(()) => format!(
            "a run would insert {insert}, update {update}, delete {delete} and reject {reject} rows"
        ),
    }
}

fn figures(rows: Changes) -> [String; 4] {
    [rows.insert, rows.update, rows.delete, rows.reject]
        .map(|count| HumanCount(count.unsigned_abs()).to_string())
}

fn summary(tables: &[TablePreview]) -> Vec<String> {
    let heads = ["TABLE", "INSERT", "UPDATE", "DELETE", "REJECT", ""];
    let mut lines = vec![Vec::from(heads.map(String::from))];
    for table in tables {
        let mut line = vec![table.name.clone()];
        line.extend(figures(table.rows));
        line.push(if table.fails { "would fail" } else { "" }.into());
        lines.push(line);
    }
    columns(&lines, |column| (1..=4).contains(&column))
}

fn details(table: &TablePreview) -> Option<String> {
    let cells = |sample: &Sample| {
        let remark = sample
            .cause
            .clone()
            .unwrap_or_else(|| sample.columns.join(", "));
        vec![
            format!("  {}", sample.kind.name()),
            sample.key.clone(),
            remark,
        ]
    };
    let mut lines = Vec::from_iter(table.ddl.iter().map(|sql| format!("  first: {sql}")));
    lines.extend(columns(
        &Vec::from_iter(table.samples.iter().map(cells)),
        |_| false,
    ));
    let more = table.rows.total().unsigned_abs() - table.samples.len() as u64;
    if more > 0 && !table.samples.is_empty() {
        lines.push(format!("  and {} more", HumanCount(more)));
        if !table.columns.is_empty() {
            lines.push(format!(
                "  columns that differ: {}",
                table.columns.join(", ")
            ));
        }
    }
    (!lines.is_empty()).then(|| format!("{}\n{}", table.name, lines.join("\n")))
}
