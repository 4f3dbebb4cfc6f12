//! Applies committed transactions to the target. Several go into one transaction there, and none is
//! split.
//!
//! ```text
//! entries -> Decoder -> Recorder -> journal -(commit)-> Committer: net -> work -> writing -> backlog -> target
//! ```
//!
//! Nothing is written before the commit, and then only the net effect on each key. The source's
//! state at a commit satisfies its constraints, which the states in between need not.

mod chains;
mod changes;
mod commit;
mod corrections;
mod ddl;
mod decoder;
mod event;
mod gaps;
mod journal;
mod key;
mod mirror;
mod net;
mod outstanding;
mod peers;
mod recorder;
mod reread;
mod rules;
mod slot;
mod tables;
mod target_watch;
mod witness;
mod work;
mod writing;

use std::collections::BTreeSet;

use jiff::Timestamp;
use redoflow_core::Result;
use redoflow_core::log::{Effect, Entry, EntryKind, Transaction};
use redoflow_core::spool::Spool;

pub(super) use self::commit::{Committer, Setback};
use self::ddl::DdlFollower;
pub(super) use self::ddl::Replan;
use self::decoder::Decoder;
pub(super) use self::recorder::Mode;
use self::recorder::Recorder;
use self::rules::Rules;
pub(super) use self::tables::Tables;
pub(super) use self::witness::WitnessRule;
use super::snapshot::View;
use crate::copy::Copier;

/// Leads each transaction through its parts, each of which has its own state.
pub(super) struct Applier {
    pub tables: Tables,
    pub committer: Committer,
    decoder: Decoder,
    ddl: DdlFollower,
    recorder: Recorder,
    spool: Spool,
}

impl Applier {
    pub fn new(tables: Tables, copier: &Copier, spool: Spool, mode: Mode) -> Self {
        let target = copier.target.pool().dialect().capabilities();
        let rules = Rules::of(&tables.routes, &tables.positions, target);
        Applier {
            tables,
            committer: Committer::new(copier, &rules, &spool),
            decoder: Decoder::new(copier, &spool, mode),
            ddl: DdlFollower::new(&copier.target),
            recorder: Recorder::new(&rules, &spool, mode),
            spool,
        }
    }

    /// Whether more changes would go to the spool.
    pub fn is_full(&self) -> bool {
        self.recorder.journal.is_full()
    }

    pub fn looks_ahead(&self) -> bool {
        self.recorder.mode == Mode::LookAhead
    }

    /// A look ahead commits only once it has come as far as the plan, or even to the present.
    pub fn is_short_of_its_commit(&self) -> bool {
        self.looks_ahead() && !self.tables.has_reached_plan() || self.awaits_present()
    }

    /// Whether only [`Applier::commit_at`] can commit the transactions so far.
    pub fn awaits_present(&self) -> bool {
        self.committer.witness_rule == WitnessRule::AwaitPresent
            && !self.recorder.journal.vacated.is_empty()
    }

    /// The routes whose sources that commit reads.
    pub fn routes_to_witness(&self) -> BTreeSet<usize> {
        let journal = &self.recorder.journal;
        let is_read = |route: &usize| {
            self.awaits_present()
                && journal.vacated.has_any_of(journal.rules[*route].table)
                && !self.tables.routes[*route].is_dropped
        };
        (0..journal.rules.len()).filter(is_read).collect()
    }

    /// After DDL it says whether the plan may have to change.
    pub async fn apply(
        &mut self,
        transaction: Transaction,
        time: Option<Timestamp>,
    ) -> Result<Option<Replan>> {
        let Transaction { commit, open } = transaction;
        let entries = &mut *open(&self.spool)?;
        self.tables.begin_transaction(&commit, time);
        self.tables.report_dropped(entries.tables());
        self.recorder.begin_transaction();
        self.decoder.begin_transaction(&self.tables, entries)?;
        let mut replan = None;
        while let Some(Entry { kind, table, .. }) = entries.next()? {
            let is_doubtful =
                |table: &usize| kind == EntryKind::Row && entries.doubtful_tables().contains(table);
            if kind == EntryKind::Ddl {
                let effects = entries.effects();
                replan = replan.max(self.follow_ddl(table, &effects).await?);
            } else if let Some(table) = table.filter(|table| !is_doubtful(table)) {
                self.decoder.take(&mut self.tables, table, kind, entries)?;
                if self.decoder.is_full() {
                    self.decoder.flush(&self.tables, &mut self.recorder).await?;
                }
            }
        }
        self.decoder
            .finish_transaction(&mut self.tables, &mut self.recorder, entries)
            .await?;
        self.tables.positions.pass(&commit);
        self.committer.expect_changes();
        Ok(replan)
    }

    async fn follow_ddl(
        &mut self,
        table: Option<usize>,
        effects: &[Effect],
    ) -> Result<Option<Replan>> {
        // A restart must not decode the earlier changes by the new layout.
        if table.is_some()
            && self.committer.has_changes()
            && self.recorder.is_at_start_of_transaction()
        {
            self.commit().await?;
            self.tables.refresh_views();
        }
        self.decoder.flush(&self.tables, &mut self.recorder).await?;
        self.ddl
            .follow(&mut self.tables, &mut self.recorder, table, effects)
            .await
    }

    /// Commits the whole transactions so far together with their position. A failure ends the
    /// attempt.
    pub async fn commit(&mut self) -> Result<()> {
        if self.is_short_of_its_commit() {
            return Ok(());
        }
        self.commit_with(None).await
    }

    /// The same with a snapshot that shows the source at the stream's position.
    pub async fn commit_at(&mut self, present: &View) -> Result<()> {
        self.commit_with(Some(present)).await?;
        if self.tables.log.flashback().is_some() {
            // Such a source can show a stream that has caught up each of its commits.
            self.committer.witness_rule = WitnessRule::AskToday;
        }
        Ok(())
    }

    async fn commit_with(&mut self, present: Option<&View>) -> Result<()> {
        self.committer
            .commit(&mut self.tables, &mut self.recorder, present)
            .await?;
        self.decoder.note_commit();
        Ok(())
    }
}
