//! Decides whether a saved position may be used to skip rows.
//!
//! One that no longer fits, has gone missing or is ahead of its target is dropped where reading
//! again does no harm. A table without a key would get its rows twice, so it is compared with its
//! target instead. Only where that cannot be done does the run stall.

use std::collections::BTreeMap;

use redoflow_core::db::Scan;
use redoflow_core::{Result, bail, names};
use redoflow_crds::state::job::{JobCheckpoint, Pass, TableCheckpoint};
use redoflow_crds::{JobTable, WriteMode};

use super::shares::Part;
use super::watermark::cannot_compare;
use crate::plan::{Plan, TableMapping, TargetPlan};
use crate::state::{State, Store};
use crate::write::{CommitMarker, SavedMarker};

/// What the target says about the ranges that it has. A target without transactions has no commit
/// markers.
pub(super) struct Evidence {
    pub markers: Option<BTreeMap<String, SavedMarker>>,
    pub lineage: String,
    /// See [`crate::write::Takeover::last_append`].
    pub last_append: Option<i64>,
}

const RANGE: &str = "range/";

fn marker_part(position: &str, range: usize) -> String {
    format!("{RANGE}{}/{range}", names::digest([position]))
}

/// Commits with a range.
pub(super) fn marker(
    position: &str,
    table: &TableCheckpoint,
    pass: &Pass,
    range: usize,
) -> CommitMarker {
    CommitMarker {
        part: marker_part(position, range),
        text: format!("{} {}", pass.id, table.fingerprint),
    }
}

fn pass_of(marked: &SavedMarker) -> Option<i64> {
    let (pass, _fingerprint) = marked.text.split_once(' ')?;
    pass.parse().ok()
}

fn latest_pass(table: &TableCheckpoint) -> Option<i64> {
    table
        .pass
        .as_ref()
        .map(|pass| pass.id)
        .max(table.last_pass.map(|last| last.id))
}

impl Evidence {
    /// The lineage and pass under which a range last committed.
    fn marked(&self, position: &str, range: usize) -> Option<(&str, i64)> {
        let marked = self.markers.as_ref()?.get(&marker_part(position, range))?;
        Some((&marked.lineage, pass_of(marked)?))
    }

    /// The target lacks a pass that the checkpoint has, as after a restore from a backup.
    fn is_behind(&self, position: &str, saved: &TableCheckpoint) -> bool {
        let Some(last) = saved.last_pass.filter(|_| self.markers.is_some()) else {
            return false;
        };
        (0..last.ranges).any(|range| {
            self.marked(position, range)
                .is_none_or(|(lineage, pass)| lineage == self.lineage && pass < last.id)
        })
    }

    /// Flags the positions that the target has outrun. That must come before the run is first
    /// saved, since its new epoch would hide them from every later attempt.
    pub async fn flag_outrun(&self, store: &dyn Store) -> Result<()> {
        let saved = store.load().await?.checkpoint.job.unwrap_or_default();
        if self.outrun(&saved).is_empty() {
            return Ok(());
        }
        let flag = |state: &mut State| {
            let job = state.checkpoint.job.get_or_insert_default();
            for name in self.outrun(job) {
                job.tables
                    .entry(name)
                    .and_modify(|table| table.keyless.is_outrun = true);
            }
            Ok(())
        };
        store.update(&flag).await.map(drop)
    }

    /// The positions for which the target has a pass that the checkpoint never planned, as after a
    /// restore of the state from a backup. `saved` was read after the commit markers.
    fn outrun(&self, saved: &JobCheckpoint) -> Vec<String> {
        // A pass that is later than all may have been made for any of them, under another name.
        let epochs = saved.runs.values().map(|run| run.epoch);
        let latest_of_all = saved
            .tables
            .values()
            .filter_map(latest_pass)
            .chain(epochs)
            .max();
        let is_later_than_all = |(part, marked): (&String, &SavedMarker)| {
            part.starts_with(RANGE)
                && marked.lineage == self.lineage
                && pass_of(marked) > latest_of_all
        };
        let is_all_old = self.markers.iter().flatten().any(is_later_than_all)
            || self.last_append > latest_of_all;
        let is_outrun = |(name, table): &(&String, &TableCheckpoint)| {
            is_all_old || self.marked(name, 0).map(|(_, pass)| pass) > latest_pass(table)
        };
        saved
            .tables
            .iter()
            .filter(is_outrun)
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn has_damaged_marker(&self, position: &str, pass: &Pass) -> bool {
        let mut markers = (0..=pass.cuts.len())
            .filter_map(|range| self.markers.as_ref()?.get(&marker_part(position, range)));
        markers.any(|marked| pass_of(marked).is_none())
    }

    /// The checkpoint may trail the target, so the commit markers decide which ranges are done.
    fn correct(&self, position: &str, pass: &mut Pass) {
        if self.markers.is_some() {
            let is_done = |range: &usize| {
                self.marked(position, *range)
                    .is_some_and(|(_, id)| id == pass.id)
            };
            pass.done = (0..=pass.cuts.len()).filter(is_done).collect();
        }
    }
}

pub(super) struct Resumption<'a> {
    pub plan: &'a Plan,
    pub entry: &'a JobTable,
    pub target_plan: &'a TargetPlan,
    pub evidence: &'a Evidence,
    pub target_is_empty: bool,
    /// Of any entry.
    pub has_post_sql: bool,
    /// `preSql` has just run, and may have removed what earlier passes wrote.
    pub after_pre_sql: bool,
}

impl Resumption<'_> {
    /// The position from which `mapping` goes on.
    pub fn position(
        &self,
        mapping: &TableMapping,
        part: &Part,
        saved: Option<TableCheckpoint>,
    ) -> Result<TableCheckpoint> {
        let mut position = self.continued(mapping, part, saved)?;
        if self.has_post_sql && !self.target_is_empty {
            position.is_landing.get_or_insert(false);
        }
        Ok(position)
    }

    fn continued(
        &self,
        mapping: &TableMapping,
        part: &Part,
        saved: Option<TableCheckpoint>,
    ) -> Result<TableCheckpoint> {
        let mut fresh = TableCheckpoint {
            fingerprint: fingerprint(self.plan, self.entry, self.target_plan, mapping, &part.scan),
            layout: mapping.layout.clone(),
            start: start(self.entry),
            ..TableCheckpoint::default()
        };
        let appends = !self.target_plan.is_idempotent()
            && self.target_plan.entry.mode != WriteMode::Overwrite;
        let would_repeat = appends && !self.target_is_empty;
        let is_incremental = !mapping.watermark.is_empty();
        fresh.keyless.is_adrift = would_repeat && is_incremental;
        fresh.keyless.is_stranger =
            fresh.keyless.is_adrift && saved.as_ref().is_none_or(|saved| saved.basis.is_none());
        let Some(mut saved) = saved else {
            return Ok(fresh);
        };

        let has_been_drained = appends
            && is_incremental
            && self.has_post_sql
            && is_drained(&saved, self.target_is_empty);
        if self.after_pre_sql && !(is_incremental && (would_repeat || has_been_drained)) {
            saved.pass = None;
            if let Some(last) = &mut saved.last_pass {
                last.run = 0;
            }
        }
        if would_repeat
            && saved
                .pass
                .as_ref()
                .is_some_and(|pass| self.evidence.has_damaged_marker(&part.name, pass))
        {
            bail!(
                StateDamaged,
                "{}: a note in the target's redoflow_state cannot be read, and with no key the rows of its range might \
                 be added twice; restore that table, or empty the target table",
                mapping.name
            );
        }
        if let Some(pass) = &mut saved.pass {
            self.evidence.correct(&part.name, pass);
        }
        let is_half_done = saved
            .pass
            .as_ref()
            .is_some_and(|pass| !pass.done.is_empty());
        let split_by = mapping.split.as_ref().map_or("", |column| &column.name);
        let cuts_fit = saved
            .pass
            .as_ref()
            .is_none_or(|pass| pass.cuts.is_empty() || pass.split_by == split_by);
        let is_behind = self.evidence.is_behind(&part.name, &saved);
        let is_outrun = std::mem::take(&mut saved.keyless.is_outrun);
        let fault = if saved.fingerprint != fresh.fingerprint || is_half_done && !cuts_fit {
            "the databases, tables, filter or mapping are not those of the saved position"
        } else if is_behind {
            "the target is behind the saved position, as after a restore"
        } else if appends && is_incremental && is_outrun {
            "the saved position is older than the target, as after a restore"
        } else {
            saved.pass = saved.pass.filter(|_| cuts_fit);
            return Ok(TableCheckpoint {
                layout: fresh.layout,
                ..saved
            });
        };

        if would_repeat && is_half_done && !is_incremental {
            bail!(
                SourceChanged,
                "{}: {fault}, and with no key the rows would be added twice; \
                 run it again as it was (with the same --at) to finish that load, or empty the target table",
                mapping.name
            );
        }
        let must_go_on = has_been_drained && !is_behind && !is_told_where(self.entry, &saved);
        let is_known = saved.pass.is_none() && !saved.keyless.selection.is_empty();
        let marks_hold = is_known && !is_behind && !is_outrun;
        if marks_hold && (must_go_on || fresh.keyless.is_adrift && !has_been_drained) {
            // Whatever was edited, the target has nothing from above the marks.
            saved.keyless.is_edited = true;
            return Ok(TableCheckpoint {
                fingerprint: fresh.fingerprint,
                layout: fresh.layout,
                start: fresh.start,
                ..saved
            });
        }
        if must_go_on {
            bail!(SourceChanged, "{}: {}", mapping.name, cannot_compare(fault));
        }
        if is_incremental {
            tracing::info!("{}: {fault}, so it is read from the start", mapping.name);
        }
        if fresh.keyless.is_adrift && !saved.keyless.selection.is_empty() {
            // What is known of the target's rows still holds, and the comparison needs it.
            fresh.basis = saved.basis;
            fresh.keyless.unlike = saved.keyless.unlike;
            fresh.keyless.reuses_keys = saved.keyless.reuses_keys;
        }
        Ok(TableCheckpoint {
            usual_rows: saved.usual_rows,
            ..fresh
        })
    }
}

fn start(entry: &JobTable) -> Option<String> {
    Some(entry.watermark.as_ref()?.start.as_ref()?.0.clone())
}

fn is_told_where(entry: &JobTable, saved: &TableCheckpoint) -> bool {
    start(entry).is_some() && start(entry) != saved.start
}

/// `postSql` has taken away rows that were written under this position.
fn is_drained(saved: &TableCheckpoint, target_is_empty: bool) -> bool {
    saved.has_rows && (saved.keyless.loses_rows || saved.is_landing.unwrap_or(target_is_empty))
}

/// For `check`: the position, if a run may go on from it.
pub(super) fn foreseen(
    plan: &Plan,
    entry: &JobTable,
    target_plan: &TargetPlan,
    mapping: &TableMapping,
    saved: &TableCheckpoint,
) -> Option<TableCheckpoint> {
    let mut position = saved.clone();
    position.keyless.is_edited |=
        saved.fingerprint != fingerprint(plan, entry, target_plan, mapping, &mapping.rows.scan);
    (!is_told_where(entry, saved)).then_some(position)
}

/// Changes when rows that were skipped, or written, would now be treated differently. It is saved,
/// so a change to the text of any part voids users' positions. The test of each release's state
/// guards that.
fn fingerprint(
    plan: &Plan,
    entry: &JobTable,
    target_plan: &TargetPlan,
    mapping: &TableMapping,
    scan: &Scan,
) -> String {
    let table = &entry.common;
    let watermark = target_plan.watermark(entry);
    let text = |optional: &Option<String>| optional.clone().unwrap_or_default();
    let mut parts = vec![
        plan.source.server().identity.clone(),
        plan.target.server().identity.clone(),
        mapping.name.clone(),
        target_plan.entry.mode.name().to_owned(),
        watermark.map_or(String::new(), |it| it.nulls().name().to_owned()),
        watermark
            .and_then(|it| it.start.clone())
            .unwrap_or_default()
            .0,
        names::digest(mapping.watermark.iter().map(|column| &column.name)),
        names::digest(&scan.predicates),
        names::digest(
            [
                &target_plan.entry.query,
                &table.filter,
                &target_plan.entry.deleted_when,
                &table.update_when,
            ]
            .map(text),
        ),
        names::digest(target_plan.write.key_columns().map(|column| &column.name)),
    ];
    parts.extend(mapping.table.family.extent());
    // A keyless table cannot be filled in afterwards, so an added column is no reason to stall it.
    if target_plan.is_idempotent() {
        parts.extend([mapping.table.id.clone(), target_plan.table.id.clone()]);
        parts.extend(
            mapping
                .mapped
                .iter()
                .flat_map(|mapped| [mapped.origin.to_string(), mapped.target.clone()]),
        );
        // A trigger that comes or goes changes none of the rows that are there.
        let write = &target_plan.write;
        let updated = write
            .update_columns
            .iter()
            .chain(&target_plan.triggered.spared);
        let updated = std::collections::BTreeSet::from_iter(updated);
        parts.extend(
            updated
                .into_iter()
                .map(|&at| write.columns[at].name.clone()),
        );
    }
    names::digest(parts)
}
