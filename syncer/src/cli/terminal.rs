//! Logs and progress bars, which share standard error. Bars show only at a terminal.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use redoflow_core::{names, printable};
use redoflow_engine::progress::{Figures, Progress};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

const REFRESH: Duration = Duration::from_millis(200);
const WITH_ESTIMATE: &str =
    "{prefix:40!} {wide_bar} {human_pos:>11} rows {per_sec:>14} {eta:>4} left";
const WITHOUT_ESTIMATE: &str = "{prefix:40!} {spinner} {human_pos:>11} rows {per_sec:>14}";

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes above the bars.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        BARS.suspend(|| std::io::stderr().write(line))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(super) fn start_logging() {
    let filter = EnvFilter::try_from_env("REDOFLOW_LOG")
        .unwrap_or_else(|_| EnvFilter::new("warn,redoflow=info"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .log_internal_errors(false);
    let fields = debug_fn(|out, field, value| {
        let value = printable::line(&names::without_digests(format!("{value:?}")));
        if field.name() == "message" {
            write!(out, "{value}")
        } else {
            write!(out, "{field}={value}")
        }
    });
    logs.fmt_fields(fields.delimited(" "))
        .with_ansi(console::colors_enabled_stderr())
        .with_writer(|| Log)
        .init();
}

/// Awaits `work`, with a bar for each table that is being read and a line for a stream.
pub(super) async fn show_progress<T>(progress: &Progress, work: impl Future<Output = T>) -> T {
    if !std::io::stderr().is_terminal() {
        return work.await;
    }
    let draw = async {
        let mut bars = Bars::default();
        loop {
            tokio::time::sleep(REFRESH).await;
            let figures = progress.figures().clone();
            bars.update(&figures);
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = draw => never,
    }
}

#[derive(Default)]
struct Bars {
    tables: BTreeMap<String, ProgressBar>,
    stream: Option<ProgressBar>,
}

impl Bars {
    fn update(&mut self, figures: &Figures) {
        let is_being_read = |name: &String| {
            figures
                .tables
                .get(name)
                .is_some_and(|table| table.scanning && table.counts.read > 0)
        };
        self.tables.retain(|name, _| is_being_read(name));
        for (name, table) in figures
            .tables
            .iter()
            .filter(|(name, _)| is_being_read(name))
        {
            let template = if table.expected_rows.is_some() {
                WITH_ESTIMATE
            } else {
                WITHOUT_ESTIMATE
            };
            let bar = self.tables.entry(name.clone()).or_insert_with(|| {
                new_bar(template).with_prefix(printable::line(&figures.label(name)))
            });
            bar.set_length(table.expected_rows.unwrap_or(0).max(table.counts.read));
            bar.set_position(table.counts.read);
        }
        let Some((place, as_of)) = figures
            .stream
            .as_ref()
            .and_then(|stream| stream.place.as_ref().zip(stream.current_as_of))
        else {
            return;
        };
        let total = figures.total();
        let lag = jiff::Timestamp::now()
            .duration_since(as_of)
            .as_secs()
            .max(0);
        let message = format!(
            "{place}, {lag}s behind, {} written, {} deleted",
            HumanCount(total.written),
            HumanCount(total.deleted)
        );
        let line = self
            .stream
            .get_or_insert_with(|| new_bar("{spinner} {msg}"));
        line.set_message(message);
        line.tick();
    }
}

fn new_bar(template: &str) -> ProgressBar {
    let rate = |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
        _ = write!(out, "{}/s", HumanCount(state.per_sec() as u64))
    };
    let style = ProgressStyle::with_template(template)
        .expect("the templates are valid")
        .with_key("per_sec", rate);
    BARS.add(
        ProgressBar::new(0)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear),
    )
}
