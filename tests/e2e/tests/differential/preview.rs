//! Holds `run --dry-run` to what the run after it did to the target, as its own client reads it.

use redoflow_e2e::Outcome;

use crate::case::{Guard, Row, World};
use crate::model::{Expected, Snapshot, mapped_columns};
use crate::verdict::{Verdict, fault, message, reason};

/// The rows that are inserted, updated and deleted.
type Counts = [u64; 3];

pub fn refuses(preview: &Outcome) -> Verdict {
    match preview.code {
        Some(1 | 2) => Ok(()),
        _ => fault("a preview accepted what a run refuses", preview.output()),
    }
}

/// No reading shows which rows a trigger or rule drops, nor which of two rows the target takes.
pub fn can_be_exact(world: &World, expected: &Expected) -> bool {
    let mut guards = world.targets.iter().map(|target| target.guard);
    let drops_rows = guards.any(|guard| matches!(guard, Guard::Trigger | Guard::Rule));
    !(expected.ambiguous || drops_rows && (expected.rejects() > 0 || expected.may_reject))
}

pub fn agrees(world: &World, preview: &Outcome, run: &Outcome, target: [&Snapshot; 2]) -> Verdict {
    let detail = format!(
        "the run: {}\nthe preview: {}",
        message(run),
        preview.output()
    );
    if reason(preview) != reason(run) {
        let [foreseen, real] = [reason(preview), reason(run)];
        return fault(
            format!("a preview foresaw {foreseen}, and the run had {real}"),
            detail,
        );
    }
    if run.code != Some(0) {
        return Ok(());
    }
    if preview.json["rows"]["reject"] != run.json["rows"]["rejected"] {
        return fault("a preview miscounted the rejects", detail);
    }
    for table in target[1].keys() {
        let foreseen = foreseen(preview, table);
        let [before, after] = target.map(|snapshot| rows(world, snapshot, table));
        let ([inserted, updated, deleted], respelt) = match has_key(world, table) {
            true => changes_by_key(&before, &after),
            false => ([surplus(&after, &before), 0, surplus(&before, &after)], 0),
        };
        // A key in another letter case may be the same row's, or a new one's.
        if !(0..=respelt).any(|same| foreseen == [inserted - same, updated + same, deleted - same])
        {
            let real = [inserted, updated, deleted];
            return fault(
                "a preview miscounted the changes",
                format!(
                    "{table} had {real:?}, and not {foreseen:?}\n{before:?}\n{after:?}\n{detail}"
                ),
            );
        }
    }
    Ok(())
}

fn foreseen(preview: &Outcome, table: &str) -> Counts {
    let mut counts = Counts::default();
    for found in preview.json["tables"].as_array().into_iter().flatten() {
        let target = found["target"].as_str().unwrap().to_lowercase();
        if target.rsplit('.').next() == Some(table) {
            for (count, name) in counts.iter_mut().zip(["insert", "update", "delete"]) {
                *count += found[name].as_u64().unwrap();
            }
        }
    }
    counts
}

fn has_key(world: &World, table: &str) -> bool {
    let loads = world.spec.loads(&world.tables);
    let mut writers = loads.iter().filter(|entry| entry.target == table);
    writers.all(|entry| world.tables[entry.table].is_keyed())
}

/// With only the columns that are written, since a preview speaks of no others.
fn rows(world: &World, snapshot: &Snapshot, table: &str) -> Vec<Row> {
    let loads = world.spec.loads(&world.tables);
    let writers = Vec::from_iter(loads.iter().filter(|entry| entry.target == table));
    let mut written = Vec::from_iter(
        writers
            .iter()
            .flat_map(|entry| mapped_columns(world, entry)),
    );
    written.push("removed".into());
    let found = snapshot
        .get(table)
        .into_iter()
        .flat_map(|it| it.rows.values());
    let mut rows: Vec<Row> = found.cloned().collect();
    for row in &mut rows {
        row.retain(|column, _| writers.is_empty() || written.contains(column));
    }
    rows
}

/// Also gives how many of the inserted rows have a deleted one's key but for its spelling.
fn changes_by_key(before: &[Row], after: &[Row]) -> (Counts, u64) {
    let find = |rows: &[Row], row: &Row| rows.iter().find(|it| it["id"] == row["id"]).cloned();
    let is_marked = |row: &Row| row.get("removed").is_some_and(|mark| mark == "Y");
    let fold = |row: &Row| row["id"].trim_end().to_lowercase();
    let gone = before.iter().filter(|row| find(after, row).is_none());
    let gone: Vec<String> = gone.map(fold).collect();
    let [mut inserted, mut updated, mut deleted] = [0, 0, gone.len() as u64];
    let mut respelt = 0;
    for row in after {
        match find(before, row) {
            None => {
                inserted += 1;
                respelt += u64::from(gone.contains(&fold(row)));
            }
            Some(old) if is_marked(row) && !is_marked(&old) => deleted += 1,
            Some(old) => updated += u64::from(old != *row),
        }
    }
    ([inserted, updated, deleted], respelt.min(deleted))
}

/// How many of `rows` are left once each of `others` has taken one equal away.
fn surplus(rows: &[Row], others: &[Row]) -> u64 {
    let mut left = rows.to_vec();
    for other in others {
        if let Some(place) = left.iter().position(|row| row == other) {
            left.swap_remove(place);
        }
    }
    left.len() as u64
}
