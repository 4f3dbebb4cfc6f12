//! A manifest in the making, and its text.

use std::collections::BTreeMap;

use redoflow_core::db::TableName;
use redoflow_core::{names, printable};
use redoflow_crds::Kind;

use super::address::Address;
use crate::manifest::API_VERSION;

pub(super) struct Draft {
    pub kind: Kind,
    name: String,
    source: Address,
    target: Address,
    pub patterns: Vec<String>,
    pub copies_schema: bool,
    /// Each entry's `target`, unless the default will do.
    pub template: Option<&'static str>,
    /// The patterns' `watermark.firstOf`.
    pub watermarks: Vec<String>,
    /// What stands above the entries.
    pub comments: Vec<String>,
    pub tables: BTreeMap<TableName, TableDraft>,
}

#[derive(Default)]
pub(super) struct TableDraft {
    /// As an entry's `source` or `exclude` names it, and no other.
    pub typed: String,
    /// The places in [`Draft::patterns`] of those that match it.
    pub patterns: Vec<usize>,
    /// What the user has to decide. A table with any gets an entry of its own, or is left out.
    pub comments: Vec<String>,
    pub is_left_out: bool,
    pub is_overwritten: bool,
    pub excluded_columns: Vec<String>,
    pub watermark: Option<String>,
}

impl Draft {
    pub fn new(
        kind: Kind,
        name: String,
        source: Address,
        target: Address,
        patterns: Vec<String>,
    ) -> Draft {
        Draft {
            kind,
            name,
            source,
            target,
            patterns,
            copies_schema: false,
            template: None,
            watermarks: Vec::new(),
            comments: Vec::new(),
            tables: BTreeMap::new(),
        }
    }

    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        for address in [&self.source, &self.target] {
            lines.extend(
                address
                    .secret
                    .iter()
                    .filter(|_| address.lacks_secret)
                    .map(|name| {
                        let command = format!(
                            "kubectl create secret generic {name} --from-literal=password=PASSWORD"
                        );
                        comment("", &command)
                    }),
            );
        }
        if !lines.is_empty() {
            let how = "Create the Secrets; outside a cluster add `--dry-run=client -o \
                yaml`, and pass that with -f:";
            lines.insert(0, comment("", how));
        }
        lines.extend([
            format!("apiVersion: {API_VERSION}"),
            format!("kind: {}", self.kind.name()),
            format!("metadata: {{name: {}}}", scalar(&self.name)),
            "spec:".into(),
            format!("  source: {}", endpoint(&self.source)),
            format!("  target: {}", endpoint(&self.target)),
        ]);
        if self.copies_schema {
            lines.push("  copySchema: true # `redoflow check` names what it cannot copy".into());
        }
        lines.push("  tables:".into());
        lines.extend(self.comments.iter().map(|text| comment("    ", text)));
        if !self.watermarks.is_empty() {
            let caution = "A row is copied again only when its watermark rises: confirm \
                that each update sets it.";
            lines.push(comment("    ", caution));
        }
        for place in 0..self.patterns.len() {
            lines.extend(self.pattern_entry(place));
        }
        for table in self.tables.values().filter(|it| it.has_entry()) {
            lines.extend(self.own_entry(table));
        }
        lines.join("\n")
    }

    /// What must not be missed by somebody who does not read the draft.
    pub fn notes(&self) -> Vec<String> {
        let count = |has: fn(&&TableDraft) -> bool| self.tables.values().filter(has).count();
        let counts = [
            (count(|it| it.is_left_out), "are left out"),
            (
                count(|it| it.has_entry() && !it.excluded_columns.is_empty()),
                "lose columns",
            ),
            (
                count(|it| it.has_entry() && it.is_overwritten),
                "are replaced whole in each run",
            ),
        ];
        let total = self.tables.len();
        let applying = counts.into_iter().filter(|(count, _)| *count > 0);
        applying
            .map(|(count, fate)| format!("{count} of {total} tables {fate}; the comments say why"))
            .collect()
    }

    fn pattern_entry(&self, place: usize) -> Vec<String> {
        let matched = Vec::from_iter(
            self.tables
                .values()
                .filter(|it| it.patterns.contains(&place)),
        );
        let left_out = Vec::from_iter(matched.iter().filter(|it| it.is_left_out));
        let comments = left_out.iter().flat_map(|it| it.comment_lines());
        let mut lines = Vec::from_iter(comments);
        // An entry that takes no table would be refused.
        if !matched.is_empty() && matched.iter().all(|it| !it.comments.is_empty()) {
            return lines;
        }
        lines.extend(self.head(&self.patterns[place]));
        if !left_out.is_empty() {
            let names = list(left_out.iter().map(|it| it.typed.clone()));
            lines.push(format!("      exclude: {names}"));
        }
        if !self.watermarks.is_empty() {
            let names = list(self.watermarks.iter().map(|it| names::as_typed(it)));
            lines.push(format!("      watermark: {{firstOf: {names}}}"));
        }
        lines
    }

    fn own_entry(&self, table: &TableDraft) -> Vec<String> {
        let mut lines = Vec::from_iter(table.comment_lines());
        lines.extend(self.head(&table.typed));
        if table.is_overwritten {
            lines.push("      writeMode: Overwrite".into());
        }
        if !table.excluded_columns.is_empty() {
            let names = list(table.excluded_columns.iter().map(|it| names::as_typed(it)));
            lines.push(format!("      excludeColumns: {names}"));
        }
        if let Some(column) = &table.watermark {
            let names = list([names::as_typed(column)].into_iter());
            lines.push(format!("      watermark: {{columns: {names}}}"));
        }
        lines
    }

    fn head(&self, source: &str) -> impl Iterator<Item = String> + use<> {
        let target = self
            .template
            .map(|it| format!("      target: {}", scalar(it)));
        [format!("    - source: {}", scalar(source))]
            .into_iter()
            .chain(target)
    }
}

impl TableDraft {
    fn has_entry(&self) -> bool {
        !self.comments.is_empty() && !self.is_left_out
    }

    fn comment_lines(&self) -> impl Iterator<Item = String> {
        let about = |text| comment("    ", &format!("{}: {text}", self.typed));
        self.comments.iter().map(about)
    }
}

fn endpoint(address: &Address) -> String {
    let url = scalar(&address.url);
    match &address.secret {
        Some(name) => format!("{{url: {url}, secretRef: {{name: {}}}}}", scalar(name)),
        None => format!("{{url: {url}}}"),
    }
}

/// Spells out what some reader of YAML would take for the end of a line, or refuse.
fn on_one_line(text: &str) -> String {
    let breaking = ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'];
    breaking
        .into_iter()
        .fold(printable::line(text), |text, character| {
            text.replace(character, &format!("\\u{:04x}", u32::from(character)))
        })
}

fn comment(indent: &str, text: &str) -> String {
    format!("{indent}# {}", on_one_line(text))
}

/// Quoted, unless every reader of YAML takes it for this text.
fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 12] = [
        "y", "n", "yes", "no", "on", "off", "true", "false", "null", "inf", "infinity", "nan",
    ];
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it))
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    match is_word {
        true => text.to_owned(),
        false => on_one_line(&serde_json::Value::from(text).to_string()),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!(
        "[{}]",
        Vec::from_iter(items.map(|it| scalar(&it))).join(", ")
    )
}
