//! The plan in a few lines: one for each table, or for each way in which tables are copied.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use redoflow_engine::plan::{Plan, TableMapping, TargetPlan};

use crate::answer::columns;

const MOST_LINES: usize = 12;
const HEADS: [&str; 3] = ["MODE", "READS", "TARGET"];

/// What stands under [`HEADS`].
type Treatment = [String; 3];

/// `None` if no table could be planned.
pub(super) fn of(plan: &Plan) -> Option<String> {
    let mut tables = Vec::new();
    for target_plan in &plan.target_plans {
        for mapping in &target_plan.mappings {
            tables.push((target_plan.label(mapping), treatment(target_plan, mapping)));
        }
    }
    tables.sort();
    let lines = match tables.len() {
        0 => return None,
        1..=MOST_LINES => by_table(tables),
        _ => by_treatment(tables),
    };
    Some(lines.join("\n"))
}

fn treatment(target_plan: &TargetPlan, mapping: &TableMapping) -> Treatment {
    let watermark = Vec::from_iter(mapping.watermark.iter().map(|it| it.name.as_str()));
    let reads = match &watermark[..] {
        [] if target_plan.entry.streamed => "the log".to_owned(),
        [] => "all rows".to_owned(),
        names => format!("by {}", names.join(", ")),
    };
    let target = match (target_plan.exists, target_plan.ddl.is_empty()) {
        (_, true) => "ready",
        (true, false) => "to alter",
        (false, false) => "to create",
    };
    [target_plan.entry.mode.name().into(), reads, target.into()]
}

fn by_table(tables: Vec<(String, Treatment)>) -> Vec<String> {
    let head = ("TABLE".to_owned(), HEADS.map(String::from));
    let cells = |(label, treatment): (String, Treatment)| [&[label][..], &treatment].concat();
    let lines = Vec::from_iter([head].into_iter().chain(tables).map(cells));
    columns(&lines, |_| false)
}

fn by_treatment(tables: Vec<(String, Treatment)>) -> Vec<String> {
    let mut labels: BTreeMap<Treatment, Vec<String>> = BTreeMap::new();
    for (label, treatment) in tables {
        labels.entry(treatment).or_default().push(label);
    }
    let mut groups = Vec::from_iter(labels);
    groups.sort_by_key(|(_, labels)| Reverse(labels.len()));
    let rest = groups.split_off(groups.len().min(MOST_LINES));
    let head = [&["TABLES"][..], &HEADS, &["SUCH AS"]].concat();
    let mut cells = vec![Vec::from_iter(head.into_iter().map(String::from))];
    for (treatment, labels) in groups {
        cells.push([&[labels.len().to_string()][..], &treatment, &labels[..1]].concat());
    }
    let mut lines = columns(&cells, |column| column == 0);
    let others: usize = rest.iter().map(|(_, labels)| labels.len()).sum();
    if others > 0 {
        lines.push(format!("{others:>6}  in other ways; see --verbose"));
    }
    lines
}
