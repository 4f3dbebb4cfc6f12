//! Finds the condition with which a scheduler made a DataX job incremental, such as
//! `col >= '${lastTime}'`.

use std::sync::LazyLock;

use redoflow_core::names::same_but_for_case;
use redoflow_crds::{JobTable, JobWriteMode, SyncJobSpec, Watermark};
use regex::Regex;

use super::endpoint::regex;
use super::sql::{self, Item, Select};
use super::variables;

const COLUMN: &str = r#"(?:[\w$#]+|"[^"]+"|`[^`]+`)"#;
/// A variable alone, or converted to a time or number. With arithmetic it is more than a mark.
const MARK: &str = r"(?:(?:\w+\s*\(|date|timestamp)\s*)?'?\$\{([\w.]+)\}'?(?:\s*,\s*'[^']*'|\s+as\s+\w+|\s*::\s*\w+)?\s*\)?";

static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(
        r"(?i)^((?:{COLUMN}\.)*{COLUMN})\s*(>=?|<=?)\s*{MARK}$"
    ))
});
static BETWEEN: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(
        r"(?i)^((?:{COLUMN}\.)*{COLUMN})\s+between\s+{MARK}\s+and\s+{MARK}$"
    ))
});
/// DataX-Web passes `lastTime` and `currentTime`, or `startId` and `endId`. A day such as `bizdate`
/// is no mark.
static LOWER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)^((last|prev).*|(start|begin)_?(id|time|ts))$"));
static UPPER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)^((cur|now|next|max).*|end_?(id|time|ts))$"));

struct Bounds {
    column: String,
    marks: Vec<String>,
    /// The other conditions.
    rest: Option<String>,
}

pub(super) fn to_watermark(spec: &mut SyncJobSpec, notes: &mut Vec<String>) {
    // It would replace the rows by only the newest.
    if spec.tables[0].write_mode == Some(JobWriteMode::Overwrite) {
        return;
    }
    let mut changed = spec.clone();
    let Some(marks) = lift(&mut changed.tables[0]) else {
        return;
    };
    // A preSql that deletes the same window, say, needs the window to stay the user's.
    if !variables::names(&serde_json::json!(changed).to_string())
        .iter()
        .any(|name| marks.contains(name))
    {
        *spec = changed;
        notes.push(format!(
            "the bounds on ${{{}}} became a watermark. The first run reads all rows; to go on where the old job \
             stopped, set watermark.start",
            marks.join("} and ${")
        ));
    }
}

/// Returns the variables that the watermark replaces.
fn lift(table: &mut JobTable) -> Option<Vec<String>> {
    if table.watermark.is_some() {
        return None;
    }
    let (column, bounds) = match table.query.as_deref().map(variables::normalize) {
        None => {
            let bounds = find(&variables::normalize(table.where_sql.as_deref()?))?;
            table.where_sql.clone_from(&bounds.rest);
            (Item::parse(&bounds.column).ok()?.column?.to_owned(), bounds)
        }
        Some(query) => {
            let select = Select::parse(&query)
                .ok()?
                .filter(|select| select.is_row_by_row)?;
            let bounds = find(select.filter?)?;
            let column = select
                .items
                .iter()
                .find(|item| same_but_for_case(item.value, &bounds.column))?
                .name()?;
            let filter = bounds
                .rest
                .as_ref()
                .map_or(String::new(), |rest| format!(" where {rest}"));
            table.query = Some(
                format!("{}{filter} {}", select.head, select.rest)
                    .trim_end()
                    .to_owned(),
            );
            (column.to_owned(), bounds)
        }
    };
    table.watermark = Some(Watermark {
        columns: vec![column],
        ..Watermark::default()
    });
    Some(bounds.marks)
}

fn find(filter: &str) -> Option<Bounds> {
    let conditions = conjuncts(filter)?;
    let bound = |condition: &str, sign: char, names: &Regex| {
        let found = COMPARISON
            .captures(condition)
            .filter(|it| it[2].starts_with(sign) && names.is_match(&it[3]))?;
        Some((found[1].to_owned(), vec![found[3].to_owned()]))
    };
    let between = |condition: &str| {
        let found = BETWEEN
            .captures(condition)
            .filter(|it| LOWER.is_match(&it[2]) && UPPER.is_match(&it[3]))?;
        Some((
            found[1].to_owned(),
            vec![found[2].to_owned(), found[3].to_owned()],
        ))
    };
    let lower = |condition: &str| bound(condition, '>', &LOWER).or_else(|| between(condition));
    let (column, _) = conditions.iter().find_map(|condition| lower(condition))?;
    let mut marks = Vec::new();
    let mut rest = Vec::new();
    for condition in conditions {
        match lower(condition).or_else(|| bound(condition, '<', &UPPER)) {
            Some((bounded, names)) if same_but_for_case(&bounded, &column) => marks.extend(names),
            _ => rest.push(condition),
        }
    }
    Some(Bounds {
        column,
        marks,
        rest: (!rest.is_empty()).then(|| rest.join(" and ")),
    })
}

/// `None` if an OR joins them.
fn conjuncts(filter: &str) -> Option<Vec<&str>> {
    if sql::split(filter, |piece| piece.is("or")).ok()?.len() > 1 {
        return None;
    }
    let mut in_between = false;
    let parts = sql::split(filter, |piece| {
        in_between |= piece.is("between");
        piece.is("and") && !std::mem::take(&mut in_between)
    });
    parts.ok()
}
