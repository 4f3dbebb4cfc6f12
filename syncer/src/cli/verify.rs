//! `redoflow verify`.

use std::time::Instant;

use indicatif::HumanCount;
use redoflow_core::Result;
use redoflow_engine::context::Options;
use redoflow_engine::verify::{self, Report, Sample, TableReport};
use serde_json::json;

use super::local::{Access, Files, Local, stop_on_signal};
use super::terminal;
use crate::answer::Answer;
use crate::answer::columns;

pub(super) const EXAMPLES: &str = "\
Examples:
  redoflow verify -f orders.yaml -f secrets.yaml
  redoflow verify -f orders.yaml -f secrets.yaml --repair
  redoflow verify -f shop.yaml --table orders";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    files: Files,
    /// Write the rows that differ, and remove the extra ones
    #[arg(long)]
    repair: bool,
    /// Compare this target or source table alone
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
}

pub(super) async fn verify(args: Args) -> Result<Answer> {
    let mode = if args.repair {
        verify::Mode::Repair
    } else {
        verify::Mode::Compare
    };
    let access = if args.repair {
        Access::Repair
    } else {
        Access::ReadOnly
    };
    let options = Options {
        table: args.table,
        ..Options::default()
    };
    let mut answers = Vec::new();
    for local in args.files.open(access, &options, &stop_on_signal())? {
        let began = Instant::now();
        let work = verify::run(&local.resource, &local.context, mode);
        answers.push(
            match terminal::show_progress(&local.context.progress, work).await {
                Ok(report) => local.answer(answer(&local, &report, began), []),
                Err(error) => local.answer(Answer::default(), [error]),
            },
        );
    }
    Ok(Answer::list(answers))
}

fn answer(local: &Local, report: &Report, began: Instant) -> Answer {
    let seconds = began.elapsed().as_secs_f64();
    let sum = |figure: fn(&TableReport) -> u64| report.tables.iter().map(figure).sum::<u64>();
    let found = sum(|it| it.found.total());
    let left = report.left();
    let changed = sum(|it| it.changed);
    let mut verdict = match (found, left) {
        (0, _) => "source and target are equal".to_owned(),
        (_, 0) => format!("{} repaired, and source and target are equal", rows(found)),
        _ if found == left => format!("source and target differ in {}", rows(left)),
        _ => format!(
            "{} repaired, and source and target still differ in {}",
            rows(found - left),
            rows(left)
        ),
    };
    if changed > 0 {
        verdict += &format!(", apart from {} that changed meanwhile", rows(changed));
    }
    let mut text = vec![summary(&report.tables).join("\n")];
    text.extend(report.tables.iter().filter_map(details));
    text.extend(
        report
            .not_compared
            .iter()
            .map(|table| format!("{table} holds a history, and was not compared.")),
    );
    text.push(format!("{}: {verdict} ({seconds:.1}s).", local.title()));

    let mut json = json!(report.differences());
    json["changed"] = json!(changed);
    json["repaired"] = json!(found - left);
    json["seconds"] = json!(seconds);
    json["tables"] = json!(report.tables);
    json["notCompared"] = json!(report.not_compared);
    Answer::new(text.join("\n\n"), json).failed_if(left > 0)
}

fn rows(count: u64) -> String {
    format!(
        "{} row{}",
        HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

fn summary(tables: &[TableReport]) -> Vec<String> {
    let repairs = tables.iter().any(|table| table.repaired.is_some());
    let heads = ["TABLE", "SOURCE", "TARGET", "MISSING", "EXTRA", "DIFFERENT"];
    let mut lines = vec![
        heads
            .into_iter()
            .chain(repairs.then_some("REPAIRED"))
            .map(String::from)
            .collect(),
    ];
    for table in tables {
        let figures = [
            table.source_rows,
            table.target_rows,
            table.found.missing,
            table.found.extra,
        ];
        let figures = figures
            .into_iter()
            .chain([table.found.different])
            .chain(table.repaired);
        lines.push(
            [table.name.clone()]
                .into_iter()
                .chain(figures.map(|it| HumanCount(it).to_string()))
                .collect(),
        );
    }
    columns(&lines, |column| column > 0)
}

fn details(table: &TableReport) -> Option<String> {
    let line =
        |kind: &str, key: &str, rest: String| vec![format!("  {kind}"), key.to_owned(), rest];
    let sample = |it: &Sample| {
        let kind = format!("{:?}", it.kind).to_lowercase();
        line(
            &kind,
            &it.key,
            it.cause.clone().unwrap_or_else(|| it.columns.join(", ")),
        )
    };
    let mut lines = columns(
        &table.samples.iter().map(sample).collect::<Vec<_>>(),
        |_| false,
    );
    let more = table
        .found
        .total()
        .saturating_sub(table.samples.len() as u64);
    if more > 0 && !lines.is_empty() {
        lines.push(format!("  and {} more", HumanCount(more)));
        lines.extend(
            (!table.columns.is_empty())
                .then(|| format!("  columns that differ: {}", table.columns.join(", "))),
        );
    }
    if !table.ignored_columns.is_empty() {
        lines.push(format!(
            "  not compared, since they are outside updateColumns: {}",
            table.ignored_columns.join(", ")
        ));
    }
    lines.extend(
        table
            .notes
            .iter()
            .filter(|_| table.left() > 0)
            .map(|note| format!("  not repaired: {note}")),
    );
    (!lines.is_empty()).then(|| format!("{}\n{}", table.name, lines.join("\n")))
}
