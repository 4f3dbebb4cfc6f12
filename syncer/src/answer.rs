//! What a command has to say, for people and for `-o json`, and its exit status.

use std::collections::HashSet;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use console::{StyledObject, style};
use redoflow_core::{Error, Reason, printable};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// A pod that checks a resource hands it to the terminal as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub text: String,
    /// The lines of `text` that stand out. It can hold no styles itself, since control characters
    /// are never printed.
    pub headings: Vec<String>,
    /// An object. It is printed with `ok`, and with the `reason` and `message` of an error.
    pub json: Value,
    /// For people they go to standard error, after `text`.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub errors: Vec<Error>,
    /// 0 done, 1 failed or different, 2 bad usage or spec.
    pub status: u8,
    /// Standard output carries rows, so all of the answer goes to standard error.
    pub aside: bool,
}

impl Answer {
    pub fn new(text: impl Into<String>, json: Value) -> Self {
        Answer {
            text: text.into(),
            json,
            ..Answer::default()
        }
    }

    /// Exits with 1, for a result that `text` already tells.
    #[must_use]
    pub fn failed_if(self, failed: bool) -> Self {
        Answer {
            status: self.status.max(failed.into()),
            ..self
        }
    }

    #[must_use]
    pub fn with_errors(mut self, errors: impl IntoIterator<Item = Error>) -> Self {
        for error in errors {
            self.status = self.status.max(if error.reason == Reason::InvalidSpec {
                2
            } else {
                1
            });
            self.errors.push(error);
        }
        self
    }

    /// One answer for each resource. As with kubectl, several become `items`.
    pub fn list(mut answers: Vec<Answer>) -> Self {
        if answers.len() == 1 {
            return answers.remove(0);
        }
        let texts: Vec<_> = answers
            .iter()
            .map(|answer| answer.text.trim_end())
            .collect();
        Answer {
            text: texts.join("\n\n"),
            json: json!({"items": answers.iter().map(Answer::document).collect::<Vec<_>>()}),
            status: answers
                .iter()
                .map(|answer| answer.status)
                .max()
                .unwrap_or(0),
            aside: answers.iter().any(|answer| answer.aside),
            headings: answers
                .iter()
                .flat_map(|answer| answer.headings.clone())
                .collect(),
            notes: answers
                .iter()
                .flat_map(|answer| answer.notes.clone())
                .collect(),
            warnings: answers
                .iter()
                .flat_map(|answer| answer.warnings.clone())
                .collect(),
            errors: answers
                .into_iter()
                .flat_map(|answer| answer.errors)
                .collect(),
        }
    }

    fn document(&self) -> Value {
        let mut document = json!({"ok": self.status == 0});
        if let Err(Error {
            reason, message, ..
        }) = Error::all(self.errors.iter().cloned())
        {
            document["reason"] = json!(reason);
            document["message"] = json!(message);
        }
        for (name, value) in self.json.as_object().into_iter().flatten() {
            document[name] = value.clone();
        }
        document
    }

    fn styled_text(&self) -> String {
        let headings: HashSet<&str> = self.headings.iter().map(String::as_str).collect();
        let styled = |line: &str| match printable::text(line) {
            shown if headings.contains(line) => style(shown).bold().to_string(),
            shown => shown,
        };
        self.text
            .trim_end()
            .lines()
            .map(styled)
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn print_remarks(&self) {
        for note in &self.notes {
            print_remark(style("note").yellow(), &printable::line(note));
        }
        for warning in &self.warnings {
            print_remark(style("warning").yellow(), &printable::text(warning));
        }
        for error in &self.errors {
            print_error(&format!("{}: {}", error.reason, error.message));
        }
    }

    pub fn print(self, format: Format) -> ExitCode {
        let text = match format {
            Format::Text => self.styled_text(),
            Format::Json => printable::text(&format!("{:#}", self.document())),
        };
        let mut out: Box<dyn Write> = if self.aside {
            Box::new(std::io::stderr())
        } else {
            Box::new(std::io::stdout())
        };
        let written = if text.is_empty() {
            Ok(())
        } else {
            writeln!(out, "{text}").and_then(|()| out.flush())
        };
        if format == Format::Text {
            self.print_remarks();
        }
        match written {
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
                print_error(&format!("cannot write the output: {cause}"));
                ExitCode::FAILURE
            }
            _ => self.status.into(),
        }
    }
}

fn print_error(text: &str) {
    print_remark(style("error").red(), &printable::text(text));
}

fn print_remark(label: StyledObject<&str>, text: &str) {
    let indented = text.replace('\n', "\n       ");
    _ = writeln!(
        std::io::stderr(),
        "{}: {indented}",
        label.for_stderr().bold()
    );
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Answer::default().with_errors([error])
    }
}

/// Lines of cells in columns. `is_number` says which columns line up on the right.
pub fn columns(lines: &[Vec<String>], is_number: impl Fn(usize) -> bool) -> Vec<String> {
    use console::{Alignment, measure_text_width, pad_str};
    let lines: Vec<Vec<String>> = lines
        .iter()
        .map(|cells| cells.iter().map(|cell| printable::line(cell)).collect())
        .collect();
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| measure_text_width(&line[column]))
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..lines.first().map_or(0, Vec::len)).map(width).collect();
    let pad = |(column, cell): (usize, &String)| {
        let alignment = if is_number(column) {
            Alignment::Right
        } else {
            Alignment::Left
        };
        pad_str(cell, widths[column], alignment, None).into_owned()
    };
    lines
        .iter()
        .map(|line| {
            line.iter()
                .enumerate()
                .map(pad)
                .collect::<Vec<_>>()
                .join("  ")
                .trim_end()
                .to_owned()
        })
        .collect()
}
