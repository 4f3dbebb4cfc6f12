//! Compares some of a target plan's rows with the target's, and adds those that it lacks.

use std::sync::Arc;

use redoflow_core::db::Scan;
use redoflow_core::{Result, names};
use redoflow_crds::state::job::{Extent, Values};

use super::{CatchUp, Reach, source_of};
use crate::copy::{Present, Transfer};
use crate::job::watermark::{Watch, settled};
use crate::plan::TargetPlan;
use crate::write::CommitMarker;

impl CatchUp<'_> {
    pub(super) async fn compare(&self, mappings: &[usize], reach: Reach) -> Result<()> {
        let copier = &self.run.copier;
        let name = &self.task.parts[mappings[0]].name;
        let keeps_markers = copier
            .target
            .pool()
            .dialect()
            .capabilities()
            .keeps_markers();
        let marker = |epoch: i64| CommitMarker {
            part: format!("lacking/{}", names::digest([name])),
            text: epoch.to_string(),
        };
        let begun = self.position(mappings[0]).keyless.begun;
        if let Some(epoch) = begun.filter(|_| !keeps_markers) {
            // A killed run's load may yet arrive. Only one with the same label shuts it out.
            copier
                .copy(Transfer {
                    markers: vec![marker(epoch)],
                    ..self.transfer(mappings, &reach).await?
                })
                .await?;
        }
        let epoch = copier
            .target
            .epoch()
            .max(begun.map_or(0, |epoch| epoch + 1));
        let transfer = Transfer {
            markers: Vec::from_iter((!keeps_markers).then(|| marker(epoch))),
            ..self.transfer(mappings, &reach).await?
        };
        for &mapping in mappings {
            self.change(mapping, |table| {
                table.keyless.recheck = table
                    .keyless
                    .recheck
                    .max(reach.extent.or(Some(Extent::Whole)));
                table.keyless.begun = Some(epoch);
            });
        }
        self.run.positions.save().await?;
        let counts = copier.copy(transfer).await?.counts;
        for &mapping in mappings {
            self.change(mapping, |table| {
                table.has_rows |= counts.read > counts.rejected
            });
        }
        // A few rows at the mark are no fair sample.
        match reach.extent {
            None => copier
                .target
                .check_reject_share(&self.task.target_plan.table.name.to_string(), counts),
            Some(_) => Ok(()),
        }
    }

    async fn transfer(&self, mappings: &[usize], reach: &Reach) -> Result<Transfer> {
        let target_plan = &self.task.target_plan;
        let watch = self.watch(mappings[0]);
        let table = self.position(mappings[0]);
        let mut scans = Vec::new();
        let mut keyless = table.keyless.clone();
        for &mapping in mappings {
            let position = self.position(mapping);
            let old = position
                .keyless
                .unchecked
                .first()
                .filter(|_| reach.ends_at_old_mark);
            let to = old.map_or_else(|| settled(&position.watermarks), |old| old.to.clone());
            scans.push((
                mapping,
                self.watch(mapping)
                    .rows_between(&reach.from, &to)?
                    .and(reach.beyond.clone()),
            ));
            keyless.unlike.extend(position.keyless.unlike);
        }
        let is_sole_writer = self
            .run
            .copier
            .target
            .require_ownership(target_plan)
            .is_ok();
        let mut present = Present {
            has_drained: self.was_empty && watch.is_landing(&table),
            identity: watch.identity(&keyless, is_sole_writer),
            ..Present::default()
        };
        if let Some(oldest) = table.keyless.unchecked.first() {
            present.known = watch
                .redeem(
                    &reach.receipts,
                    &watch.rows_between(&reach.from, &oldest.to)?,
                )
                .await?;
        }
        // A file cannot be read, so it gets every row again that has no receipt.
        let dialect = self.run.copier.target.pool().dialect();
        if !dialect.capabilities().takes_events() && !reach.skips_target {
            present.target = Some(watch.target_rows(dialect, &reach.from)?);
            // A landing table no longer has the other mappings' earlier rows.
            let is_drained = watch.is_landing(&table) && reach.extent.is_some();
            if !is_drained {
                present.others = self.others(mappings, &watch, &reach.from)?;
            }
        }
        Ok(Transfer {
            present: Some(present),
            ..Transfer::new(target_plan, scans)
        })
    }

    /// The other source rows that the target has. A mapping that is yet to be compared whole comes
    /// after this one, and makes up for any equal row that this one takes for its own.
    fn others(
        &self,
        mappings: &[usize],
        own: &Watch<'_>,
        from: &Values,
    ) -> Result<Vec<(Arc<TargetPlan>, usize, Scan)>> {
        let mut others = Vec::new();
        for task in self
            .writers
            .iter()
            .filter(|task| task.target_plan.write.scope == self.task.target_plan.write.scope)
        {
            for (index, (mapping, part)) in task.mappings().enumerate() {
                let Some(watch) = self
                    .run
                    .watch(task, mapping, part)
                    .filter(Watch::is_keyless)
                else {
                    continue;
                };
                let position = self.run.positions.get(&part.name);
                let rows = if std::ptr::eq(*task, self.task) && mappings.contains(&index) {
                    watch.rows_before_start()?.filter(|_| !watch.is_stored())
                } else if position.keyless.recheck == Some(Extent::Whole)
                    && position.keyless.begun.is_none()
                {
                    None
                } else {
                    let recent = own.narrowing(self.run.copier.source.dialect(), from, |name| {
                        source_of(mapping, name)
                    })?;
                    Some(
                        watch
                            .rows_between(&Values::new(), &settled(&position.watermarks))?
                            .and(recent),
                    )
                };
                others.extend(rows.map(|rows| (task.target_plan.clone(), index, rows)));
            }
        }
        Ok(others)
    }
}
