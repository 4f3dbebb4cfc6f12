//! Decides where a stream goes on from, and which tables need a snapshot, by what was saved and the
//! target's commit markers.

mod first;
mod foresight;
mod markers;
mod request;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicI64;

use redoflow_core::db::TableName;
use redoflow_core::log::{ChangeSource, LogDialect, LogEnd, Observation, Stored};
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::state::stream::{
    Position, Scn, SetAside, SnapshotCause, StreamCheckpoint, TableCheckpoint,
};
use redoflow_crds::{CdcStreamSpec, OnRedoMissing, StartFrom, WriteMode};

pub(super) use self::foresight::require_a_start;
use self::markers::believe_markers;
use super::aside::Grouping;
use super::fitting::{Fitting, note_departure};
use super::positions::{Positions, drop_damaged_position, is_tentative, make_due, marked_position};
use super::route::Route;
use super::triage::Findings;
use super::{trial, way_out};
use crate::Context;
use crate::plan::Plan;
use crate::state::{Checkpoint, State};
use crate::write::{LedgerReader, SavedMarker, Target};

pub(super) struct Start<'a> {
    pub spec: &'a CdcStreamSpec,
    pub context: &'a Context,
    pub plan: &'a Plan,
    pub findings: &'a Findings,
    pub routes: &'a [Route],
    pub log: &'a dyn ChangeSource,
    pub dialect: &'a dyn LogDialect,
    /// By the index of a route's table.
    pub stored: &'a [Stored],
    pub observation: Observation,
    /// The target tables that this attempt has created.
    pub created: BTreeSet<TableName>,
    /// Give up the position of the stream, or of the group in `catch_up`, as the redo that it needs
    /// is gone.
    pub redo_is_lost: bool,
    /// It blames a mapping that is to be set aside.
    pub failure: Option<&'a Error>,
    /// See [`trial::end`].
    pub failed_trials: &'a [String],
    /// The group that this attempt is for.
    pub catch_up: Option<&'a str>,
    /// See [`Target::take_over_again`].
    pub own_epoch: &'a AtomicI64,
}

impl Start<'_> {
    /// Takes the target over, and saves the position before anything is written.
    pub async fn resolve(&self) -> Result<(Target, Positions)> {
        let ledger_reader = LedgerReader::open(&self.plan.target, self.context).await?;
        self.refuse_lost_state(&ledger_reader).await?;
        self.note_earlier_tables(&ledger_reader).await?;
        let takeover =
            Target::take_over_again(self.plan, &self.spec.common, self.context, self.own_epoch)
                .await?;
        let mut markers = takeover.markers.unwrap_or_default();
        let knows_position = marked_position(&markers).is_ok();
        self.require_readable(&mut markers, &takeover.checkpoint)?;
        markers.retain(|_, marked| marked.lineage == takeover.checkpoint.lineage);
        let mut checkpoint = takeover.checkpoint.stream.unwrap_or_default();
        believe_markers(&mut checkpoint, &markers)?;

        // Asked before the start is chosen, since a transaction that commits just after it shows in
        // no later list.
        let given_place = first::given_place(self, &checkpoint)?;
        let is_new = checkpoint.scn().is_none() && given_place.is_none();
        let mut before_now = None;
        if is_new && self.spec.start_from() == StartFrom::Now {
            before_now = self.log.before_open_transactions(None).await?;
        }
        if is_new {
            self.renew_slot().await?;
        }
        let mut end = self.log.end().await?;
        let database = self.require_same_database(&checkpoint, &end)?;
        let fork = self.find_fork(&mut checkpoint, &end).await?;
        let first_scn = first::first_scn(self, &checkpoint, given_place.as_ref(), &end).await?;
        let slot_released = std::mem::take(&mut checkpoint.slot_released);
        let starts_over = slot_released || self.redo_is_lost && self.catch_up.is_none();
        let first_scn = first_scn.filter(|_| !starts_over);
        self.resume_file(&checkpoint, fork.is_some()).await?;
        let has_new_table = Fitting {
            start: self,
            first_scn,
            now: end.place.scn,
        }
        .fit_tables(&mut checkpoint);
        request::heed(self, &mut checkpoint)?;
        if !knows_position {
            for table in checkpoint
                .tables
                .values_mut()
                .filter(|table| is_tentative(table))
            {
                make_due(table, SnapshotCause::Gap);
            }
        }
        for mapping in self.failed_trials {
            trial::end(&mut checkpoint, mapping);
        }

        let may_start_over = self.may_start_over(&checkpoint, slot_released);
        if let Some(cause) = fork.as_ref().filter(|_| !may_start_over) {
            return Err(self.forked(cause));
        } else if fork.is_some() || starts_over {
            self.renew_slot().await?;
            end = self.log.end().await?;
            checkpoint.position = None;
            checkpoint.set_aside.clear();
            let mappings = checkpoint.tables.keys().cloned().collect();
            self.copy_anew(&mut checkpoint, &mappings, end.place.scn);
        }
        let position = match checkpoint.position.take() {
            Some(mut position) => {
                if has_new_table {
                    self.go_back_for_open_transactions(&mut position).await?;
                }
                position
            }
            None => {
                let is_given = given_place.is_some();
                let place = given_place.unwrap_or_else(|| end.place.clone());
                let scn = first_scn.map_or(place.scn, |scn| self.dialect.before(scn));
                if before_now.is_none() {
                    before_now = self.log.before_open_transactions(first_scn).await?;
                }
                let position = Position {
                    database,
                    incarnation: end.incarnation.clone(),
                    scn,
                    restart_scn: before_now.unwrap_or(scn).min(scn),
                    applied: BTreeMap::new(),
                    gtids: place.gtids,
                };
                if is_given && let Some(cause) = self.log.fork(&position, &end).await? {
                    bail!(
                        InvalidSpec,
                        "the stream cannot start where it was told to: {cause}"
                    );
                }
                position
            }
        };
        checkpoint.position = Some(position);
        checkpoint.start_at = None;
        checkpoint.start_after = None;
        let forced_since = checkpoint
            .logging_forced_since
            .unwrap_or(self.observation.clock.scn);
        checkpoint.logging_forced_since = self.observation.forces_logging.then_some(forced_since);
        Grouping::new(self.routes, self.findings, takeover.target.epoch())
            .regroup(&mut checkpoint, self.failure);
        let is_planned = |group: &SetAside| {
            group
                .mappings
                .iter()
                .all(|mapping| !self.findings.held.contains_key(mapping))
        };
        let catch_up = self
            .catch_up
            .filter(|name| checkpoint.set_aside.get(*name).is_some_and(is_planned));
        if let Some(name) = catch_up {
            self.prepare_catch_up(&mut checkpoint, name, end.place.scn)
                .await?;
        }

        let mut positions = Positions::new(self.context, &takeover.target, checkpoint, &markers);
        positions.save().await?;
        if !positions.checkpoint.set_aside.is_empty() {
            // A lane commits the revisions of its own tables only.
            takeover
                .target
                .session()
                .await?
                .finish(&positions.before_commit().await?)
                .await?;
            positions.enter_lane(catch_up);
        }
        Ok((takeover.target, positions))
    }

    /// Whether a position that no longer holds may be given up for a new snapshot.
    fn may_start_over(&self, checkpoint: &StreamCheckpoint, slot_released: bool) -> bool {
        self.spec.on_redo_missing() == OnRedoMissing::Snapshot
            || slot_released
            || checkpoint
                .tables
                .values()
                .all(|table| table.since.is_none())
    }

    fn forked(&self, cause: &str) -> Error {
        let risk = "so the target may hold changes that it has lost";
        error!(SourceChanged, "{cause}, {risk}; {}", way_out(self.context))
    }

    async fn renew_slot(&self) -> Result<()> {
        match self.log.slot() {
            Some(slot) => slot.renew().await,
            None => Ok(()),
        }
    }

    /// Gives the database's identity.
    fn require_same_database(&self, checkpoint: &StreamCheckpoint, end: &LogEnd) -> Result<String> {
        let identity = &self.plan.source.server().identity;
        let database = end.database.as_ref().unwrap_or(identity);
        if checkpoint
            .position
            .as_ref()
            .is_some_and(|position| position.database != *database)
        {
            bail!(
                SourceChanged,
                "the saved position is of another database; correct the source, or reset the checkpoint"
            );
        }
        Ok(database.clone())
    }

    /// See [`ChangeSource::fork`]. Without one, the positions hold in the present incarnation.
    async fn find_fork(
        &self,
        checkpoint: &mut StreamCheckpoint,
        end: &LogEnd,
    ) -> Result<Option<String>> {
        let waiting = checkpoint
            .set_aside
            .values_mut()
            .map(|group| &mut group.position);
        for position in checkpoint.position.iter_mut().chain(waiting) {
            if let Some(cause) = self.log.fork(position, end).await? {
                return Ok(Some(cause));
            }
            position.incarnation.clone_from(&end.incarnation);
        }
        Ok(None)
    }

    /// Removes from a file the events that are about to be written again, unless the redo for that
    /// is gone.
    async fn resume_file(&self, checkpoint: &StreamCheckpoint, has_forked: bool) -> Result<()> {
        let Some(tail) = self.plan.target.tail() else {
            return Ok(());
        };
        let can_repeat = match checkpoint.position.as_ref().filter(|_| !has_forked) {
            Some(position) => self.log.can_resume(position).await?,
            None => false,
        };
        tail.resume(
            checkpoint.file_end.as_ref().filter(|_| can_repeat),
            &self.context.writer,
        )
    }

    /// For mappings whose changes, DDL included, the redo will not bring.
    fn copy_anew(&self, checkpoint: &mut StreamCheckpoint, mappings: &BTreeSet<String>, now: Scn) {
        for (mapping, table) in checkpoint
            .tables
            .iter_mut()
            .filter(|(mapping, _)| mappings.contains(*mapping))
        {
            make_due(table, SnapshotCause::Gap);
            let route = self.routes.iter().find(|route| route.name() == mapping);
            table.layout = route
                .map(|route| self.stored[route.table].layout.0.clone())
                .unwrap_or_default();
            table.layout_scn = now;
            table.leading_columns = None;
        }
    }

    /// A group that cannot get its changes from the redo rejoins the stream at once, to be copied
    /// again.
    async fn prepare_catch_up(
        &self,
        checkpoint: &mut StreamCheckpoint,
        name: &str,
        now: Scn,
    ) -> Result<()> {
        let mut group = checkpoint.set_aside[name].clone();
        let tables = || {
            group
                .mappings
                .iter()
                .map(|mapping| &checkpoint.tables[mapping])
        };
        let is_due = |table: &&TableCheckpoint| table.since.is_none();
        // The others' changes could not pass the foreign keys to a table that is stale.
        let has_gap = tables()
            .filter(is_due)
            .flat_map(|table| &table.snapshot)
            .any(|it| it.cause >= SnapshotCause::Gap);
        if self.redo_is_lost || has_gap || tables().all(|table| is_due(&table)) {
            self.copy_anew(checkpoint, &group.mappings, now);
            checkpoint.set_aside.remove(name);
            if let Some(position) = &mut checkpoint.position {
                self.go_back_for_open_transactions(position).await?;
            }
            return Ok(());
        }
        if tables().any(|table| is_due(&table)) {
            self.go_back_for_open_transactions(&mut group.position)
                .await?;
        }
        for (_, table) in checkpoint
            .tables
            .iter_mut()
            .filter(|(mapping, _)| group.mappings.contains(*mapping))
        {
            table.revision.1 += 1;
        }
        checkpoint.set_aside.insert(name.to_owned(), group);
        Ok(())
    }

    fn require_readable(
        &self,
        markers: &mut BTreeMap<String, SavedMarker>,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        let saved = checkpoint
            .stream
            .as_ref()
            .filter(|stream| stream.position.is_some());
        let request = self
            .context
            .options
            .snapshot
            .as_ref()
            .filter(|request| request.table.is_none());
        if saved.is_none_or(|saved| {
            request.is_some_and(|request| request.token != saved.snapshot_request)
        }) {
            drop_damaged_position(markers);
        }
        marked_position(markers)
            .map(drop)
            .map_err(|error| self.with_way_out(error))
    }

    fn with_way_out(&self, error: Error) -> Error {
        Error::new(
            error.reason,
            format!("{error}; restore it, or {}", way_out(self.context)),
        )
    }

    /// A snapshot makes up for a lost position in a copy, but not in a history, nor after a start
    /// without one.
    async fn refuse_lost_state(&self, ledger_reader: &LedgerReader) -> Result<()> {
        let recovers = self.spec.start_from() == StartFrom::Snapshot
            && self
                .plan
                .target_plans
                .iter()
                .all(|target_plan| target_plan.entry.mode == WriteMode::Upsert);
        if recovers
            || self.context.options.snapshot.is_some()
            || !self
                .context
                .store
                .load()
                .await?
                .checkpoint
                .lineage
                .is_empty()
        {
            return Ok(());
        }
        let marked = marked_position(&ledger_reader.markers(&self.plan.target).await?);
        if let Some(position) = marked.map_err(|error| self.with_way_out(error))? {
            let place = self.dialect.describe(position.scn);
            let way_out = way_out(self.context);
            bail!(
                StateMissing,
                "the saved state is gone, and the target has this stream's changes up to {place}; restore the state, or {way_out}"
            );
        }
        Ok(())
    }

    /// Saves which tables the stream had written before its state was lost or reset. That comes
    /// before the takeover, whose claims would look the same to a process that follows a kill.
    async fn note_earlier_tables(&self, ledger_reader: &LedgerReader) -> Result<()> {
        if self.context.store.load().await?.checkpoint.stream.is_some() {
            return Ok(());
        }
        let mut first = StreamCheckpoint::default();
        for route in self
            .routes
            .iter()
            .filter(|route| ledger_reader.has_written(&route.target_plan.table))
        {
            note_departure(&mut first.departed, route.name());
        }
        let save = |state: &mut State| {
            state.checkpoint.stream.get_or_insert_with(|| first.clone());
            Ok(())
        };
        self.context.store.update(&save).await.map(drop)
    }

    /// For a position from which the log is to bring the changes of more tables.
    async fn go_back_for_open_transactions(&self, position: &mut Position) -> Result<()> {
        if let Some(scn) = self.log.before_open_transactions(None).await? {
            position.restart_scn = position.restart_scn.min(scn);
        }
        Ok(())
    }
}
