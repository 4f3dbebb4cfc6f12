//! Writes the net effect of the journal, and commits it with its position.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use redoflow_core::data::Value;
use redoflow_core::db::{Counts, Pool, SqlDialect, Table};
use redoflow_core::spool::Spool;
use redoflow_core::{Reason, Result, bail};

use super::corrections::Corrections;
use super::event::Event;
use super::journal::Journal;
use super::net::net;
use super::outstanding::Outstanding;
use super::recorder::{Mode, Recorder};
use super::reread::{AsOf, Rereader};
use super::rules::Rules;
use super::tables::Tables;
use super::target_watch::TargetWatch;
use super::witness::{VacatedKeys, WitnessRule, WitnessSearch};
use super::work::Work;
use super::writing::{Copies, Writing};
use crate::copy::{Copier, read_batches};
use crate::plan::{DeletionMark, TargetPlan};
use crate::stream::positions::is_being_filled;
use crate::stream::route::Route;
use crate::stream::snapshot::View;
use crate::write::{MoveLog, Session};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::stream) enum Setback {
    /// A later change may correct the row.
    Refusal,
    /// See [`WitnessRule::AskToday`].
    WitnessFromToday,
}

pub(in crate::stream) struct Committer {
    /// Why the last commit has failed, if an attempt that looks ahead may fare better.
    pub setback: Option<Setback>,
    pub witness_rule: WitnessRule,
    copier: Copier,
    spool: Spool,
    rules: Arc<[Rules]>,
    outstanding: Outstanding,
    target_watch: TargetWatch,
    /// Opened once a key changes in a target without transactions.
    move_log: Option<MoveLog>,
    has_committed: bool,
    /// The next commit has transactions of the source.
    has_changes: bool,
}

impl Committer {
    pub(super) fn new(copier: &Copier, rules: &Arc<[Rules]>, spool: &Spool) -> Committer {
        Committer {
            setback: None,
            witness_rule: WitnessRule::AskToday,
            copier: copier.clone(),
            spool: spool.clone(),
            rules: rules.clone(),
            outstanding: Outstanding::new(&copier.target, rules),
            target_watch: TargetWatch::default(),
            move_log: None,
            has_committed: false,
            has_changes: false,
        }
    }

    /// A source transaction has been recorded.
    pub(super) fn expect_changes(&mut self) {
        self.has_changes = true;
    }

    /// Whether some transaction is not in the target yet.
    pub fn has_changes(&self) -> bool {
        self.has_changes
    }

    pub(super) async fn commit(
        &mut self,
        tables: &mut Tables,
        recorder: &mut Recorder,
        present: Option<&View>,
    ) -> Result<()> {
        let mode = std::mem::replace(&mut recorder.mode, Mode::Usual);
        let mut committed = self.commit_journal(tables, recorder, mode, present).await;
        if committed.is_ok() && self.copy_tables_with_rejects(tables) {
            committed = self.commit_journal(tables, recorder, mode, present).await;
        }
        if committed
            .as_ref()
            .is_err_and(|error| error.reason.needs_person())
        {
            // A table that has been altered may well take the changes under a new plan.
            let planned: Vec<_> = tables
                .routes
                .iter()
                .map(|route| &route.target_plan.table)
                .collect();
            let checked = self
                .target_watch
                .check_now(self.copier.target.pool(), &planned)
                .await;
            committed = checked.and(committed);
        }
        let is_refused = committed
            .as_ref()
            .is_err_and(|error| error.reason == Reason::RowRejected);
        if mode == Mode::Usual && is_refused {
            self.setback = Some(Setback::Refusal);
        }
        committed
    }

    /// A snapshot that fills a column would reject the same rows again, and count them twice. One
    /// that replaces the table's rows has the next commit release them first. True if there is such
    /// a table.
    fn copy_tables_with_rejects(&self, tables: &mut Tables) -> bool {
        let mut has_any = false;
        for (route, rules) in tables.routes.iter().zip(self.rules.iter()) {
            // A whole snapshot of a selective route would not fill the column.
            let is_filling =
                is_being_filled(tables.positions.table(route.name())) && !route.is_selective();
            if is_filling && self.outstanding.has_rows_of(rules.table) {
                tables.positions.copy_again(
                    route.name(),
                    "it lacks a column's values and some rejected rows",
                );
                has_any = true;
            }
        }
        has_any
    }

    async fn commit_journal(
        &mut self,
        tables: &mut Tables,
        recorder: &mut Recorder,
        mode: Mode,
        present: Option<&View>,
    ) -> Result<()> {
        let began = Instant::now();
        let retries = !self.has_committed || self.outstanding.is_retry_due();
        self.has_committed = true;
        self.outstanding.may_fit_now = self.has_changes || self.outstanding.may_fit_now && !retries;
        if retries {
            self.retry_rejects(tables, &mut recorder.journal).await?;
        } else {
            self.outstanding.refresh().await?;
        }
        self.complete_journal(tables, &mut recorder.journal, present)
            .await?;
        self.write_journal(tables, recorder, mode).await?;

        let target = self.copier.target.pool().dialect().capabilities();
        if self.has_changes && !target.keeps_markers() {
            // Such a target keeps no commit marker, and would get the rows again after a crash.
            tables.positions.hasten_save();
        }
        self.has_changes = false;
        tables.views.clear();
        tables.positions.after_commit().await?;
        if let Some(log) = &mut self.move_log {
            log.discard().await?;
        }
        tables.catch_up_with_plan();
        self.outstanding.refresh().await?;
        self.outstanding
            .report(&tables.routes, &self.copier.progress);
        if retries {
            self.outstanding.retries.postpone(began.elapsed());
        }
        Ok(())
    }

    /// Writes the journal's net effect and the commit markers, in one transaction where the target
    /// has those.
    async fn write_journal(
        &mut self,
        tables: &mut Tables,
        recorder: &mut Recorder,
        mode: Mode,
    ) -> Result<()> {
        let journal = std::mem::replace(
            &mut recorder.journal,
            Journal::new(&self.rules, &self.spool),
        );
        let corrections =
            std::mem::replace(&mut recorder.corrections, Corrections::new(&self.spool));
        if journal.whole_moves.contains(&true) {
            self.open_move_log(&tables.routes).await?;
        }
        let truncated: Vec<usize> = journal.truncated.keys().copied().collect();
        let may_be_early = journal.witnessed == AsOf::Today;
        let work = net(journal, mode, &mut self.outstanding, &self.spool)?;
        if may_be_early && work.rests_on_witnesses {
            self.setback = Some(Setback::WitnessFromToday);
            bail!(
                SnapshotTooOld,
                "the source cannot show which row had a shared key at this commit"
            );
        }
        let with_detours = work.groups_with_detours.clone();

        let rules = self.rules.clone();
        let table_of = |route: &usize| &rules[*route].target_plan.table;
        let written: Vec<&Table> = work.routes.iter().chain(&truncated).map(table_of).collect();
        let pool = self.copier.target.pool().clone();
        let has_transactions = pool.dialect().capabilities().has_transactions();
        self.target_watch.add(&pool, &written).await?;
        if !has_transactions {
            self.target_watch.check_now(&pool, &written).await?;
        }

        let mut session = self.copier.target.session().await?;
        let by_plan = work
            .routes
            .iter()
            .map(|route| (rules[*route].group, table_of(route)));
        for table in BTreeMap::from_iter(by_plan).values() {
            session.check_at_once(table);
        }
        for route in truncated {
            empty_table(&mut session, &tables.routes[route]).await?;
        }
        if !work.routes.is_empty() {
            self.write_work(tables, &mut session, work, &corrections, mode)
                .await?;
        }
        if mode == Mode::Usual && has_rejects(&session, &tables.routes, &rules, &with_detours) {
            // The attempt that looks ahead writes those tables' updates in the source's order.
            bail!(
                RowRejected,
                "rows were rejected that may land by way of the source's passing values"
            );
        }
        self.outstanding.remove_released(&mut session).await?;
        for (route, read) in tables.routes.iter().zip(&mut recorder.read) {
            if *read > 0 {
                session.count(
                    route.name(),
                    Counts {
                        read: *read,
                        ..Counts::default()
                    },
                );
                *read = 0;
            }
        }
        self.check_reject_share(session.uncommitted())?;
        if has_transactions && !written.is_empty() {
            self.target_watch
                .check(session.transaction().await?, &written)
                .await?;
        }
        let markers = tables.positions.before_commit().await?;
        session.finish(&markers).await?;
        Ok(())
    }

    async fn write_work(
        &mut self,
        tables: &mut Tables,
        session: &mut Session,
        work: Work,
        corrections: &Corrections,
        mode: Mode,
    ) -> Result<()> {
        let copies = copies(tables, mode);
        let mut writing = Writing::new(
            session,
            &tables.routes,
            &self.rules,
            &self.spool,
            &copies,
            corrections,
        );
        writing.move_log = self
            .move_log
            .as_mut()
            .map(|log| (log, &mut tables.positions));
        for (route, why) in writing.run(work).await? {
            if !copies.due.contains(&route) {
                tables
                    .positions
                    .copy_again(tables.routes[route].name(), why);
            }
        }
        Ok(())
    }

    async fn open_move_log(&mut self, routes: &[Route]) -> Result<()> {
        let target = &self.copier.target;
        let is_needed = |route: &Route| MoveLog::is_needed(target.pool(), &route.target_plan);
        if self.move_log.is_none() && routes.iter().any(is_needed) {
            self.move_log = Some(MoveLog::open(target).await?);
        }
        Ok(())
    }

    /// Fails for a moment if a table that a snapshot is about to write is no longer as it was
    /// planned.
    pub async fn confirm_snapshot_targets(&mut self, tables: &Tables) -> Result<()> {
        let due = tables
            .routes
            .iter()
            .filter(|route| tables.positions.table(route.name()).snapshot.is_some());
        let planned: Vec<&Table> = due.map(|route| &route.target_plan.table).collect();
        let pool = self.copier.target.pool();
        self.target_watch.check_now(pool, &planned).await?;
        self.target_watch.add(pool, &planned).await
    }

    /// Has the next commit try the rejected rows again, if changes may have made room for them.
    pub fn hasten_retry(&mut self) {
        self.outstanding.retries = Default::default();
        self.outstanding.may_fit_now |= self.has_changes;
    }

    fn rereader<'a>(&'a self, tables: &'a Tables, journal: &'a mut Journal) -> Rereader<'a> {
        Rereader {
            tables,
            source: &self.copier.source,
            present: None,
            journal,
        }
    }

    async fn retry_rejects(&mut self, tables: &Tables, journal: &mut Journal) -> Result<()> {
        let rejected = self.outstanding.load().await?;
        let read = self
            .rereader(tables, journal)
            .retry_rejects(rejected)
            .await?;
        self.outstanding.may_fit_now |= read == AsOf::Today;
        Ok(())
    }

    /// Adds what has to be read from either side.
    async fn complete_journal(
        &mut self,
        tables: &Tables,
        journal: &mut Journal,
        present: Option<&View>,
    ) -> Result<()> {
        self.release_replaced_tables(tables, journal);
        self.find_witnesses(tables, journal, present).await?;
        for route in Vec::from_iter(journal.truncated.keys().copied()) {
            if is_emptied_by_key(self.copier.target.pool(), &tables.routes[route].target_plan) {
                self.name_stored_keys(journal, route).await?;
            }
        }
        Ok(())
    }

    async fn find_witnesses(
        &mut self,
        tables: &Tables,
        journal: &mut Journal,
        present: Option<&View>,
    ) -> Result<()> {
        let vacated = std::mem::replace(&mut journal.vacated, VacatedKeys::new(&self.spool));
        let rereader = Rereader {
            present,
            ..self.rereader(tables, journal)
        };
        journal.witnessed = WitnessSearch::new(rereader).run(vacated).await?;
        Ok(())
    }

    /// A snapshot tries every row again, and after a TRUNCATE none is left to try.
    fn release_replaced_tables(&mut self, tables: &Tables, journal: &Journal) {
        let rules = self.rules.clone();
        let is_replaced =
            |route: &usize| tables.is_stale(*route) || journal.truncated.contains_key(route);
        let (replaced, others): (Vec<usize>, Vec<usize>) = (0..rules.len()).partition(is_replaced);
        let mut released: BTreeSet<usize> = replaced
            .into_iter()
            .map(|route| rules[route].table)
            .collect();
        for route in others {
            released.remove(&rules[route].table);
        }
        for table in released {
            self.outstanding.release_table(table);
        }
    }

    /// Makes the netting look at each key of a truncated table, and so remove those that are not
    /// filled again.
    async fn name_stored_keys(&self, journal: &mut Journal, route: usize) -> Result<()> {
        let target_plan = &self.rules[route].target_plan;
        let target = self.copier.target.pool();
        read_batches(
            target,
            &target_plan.owned_rows(target.dialect(), target_plan.write.key_columns()),
            |keys| {
                for key in keys.rows().filter(|key| !key.values().any(Value::is_null)) {
                    journal.record(Event::at(route, key))?;
                }
                Ok(())
            },
        )
        .await
    }

    fn check_reject_share(&self, mut counts: Counts) -> Result<()> {
        const FAIR_SAMPLE: u64 = 100;
        if counts.rejected == 0 {
            return Ok(());
        }
        counts += self.copier.progress.figures().total();
        self.copier.target.check_reject_share(
            "the stream",
            Counts {
                read: counts.read.max(FAIR_SAMPLE),
                ..counts
            },
        )
    }
}

fn copies(tables: &Tables, mode: Mode) -> Copies {
    let mut copies = Copies::default();
    for (index, route) in tables.routes.iter().enumerate() {
        let table = tables.positions.table(route.name());
        if mode == Mode::Usual && route.takes_values_from_target(table) {
            copies.relied_on.insert(index);
        }
        let Some(snapshot) = table.snapshot.as_ref().filter(|_| !is_being_filled(table)) else {
            continue;
        };
        if table.since.is_none() {
            copies.due.insert(index);
        }
        if snapshot.done.len() <= snapshot.cut_points.len() {
            copies.unfinished.insert(index);
        }
        if snapshot.done.is_empty() {
            copies.unread.insert(index);
        }
    }
    copies
}

fn has_rejects(
    session: &Session,
    routes: &[Route],
    rules: &[Rules],
    groups: &BTreeSet<usize>,
) -> bool {
    let counts = session.counts();
    let mut routes = routes
        .iter()
        .zip(rules)
        .filter(|(_, rules)| groups.contains(&rules.group));
    routes.any(|(route, _)| {
        counts
            .get(route.name())
            .is_some_and(|counts| counts.rejected > 0)
    })
}

async fn empty_table(session: &mut Session, route: &Route) -> Result<()> {
    let target_plan = &route.target_plan;
    let target = session.target().pool().clone();
    if is_emptied_by_key(&target, target_plan) {
        return Ok(());
    }
    let deleted = match target.dialect().sql() {
        Some(dialect) => {
            let sql = emptying_statement(dialect, target_plan);
            session.execute(&target_plan.table.name, &sql).await
        }
        None => {
            session
                .transaction()
                .await?
                .store()?
                .clear(&target_plan.write)
                .await
        }
    };
    session.count(
        route.name(),
        Counts::deleted(deleted.map_err(|error| error.of_mapping(route.name()))?),
    );
    Ok(())
}

/// One statement for all rows could cascade, so a parent's rows are deleted like any others. Only
/// SQL can mark all rows at once.
fn is_emptied_by_key(target: &Pool, target_plan: &TargetPlan) -> bool {
    match target_plan.deletion_mark {
        Some(_) => target.dialect().sql().is_none(),
        None => target_plan.table.has_children(),
    }
}

fn emptying_statement(dialect: &dyn SqlDialect, target_plan: &TargetPlan) -> String {
    let Some(DeletionMark { column, value }) = &target_plan.deletion_mark else {
        return dialect.delete_all(&target_plan.table.name, target_plan.write.scope.as_deref());
    };
    let table = dialect.rows_of(&target_plan.table.name);
    let mark = dialect.literal(value.row(0).get(0), column);
    let members = dialect
        .member_predicate(&target_plan.table.name)
        .unwrap_or_else(|| "1 = 1".into());
    let scope = target_plan.write.scope.as_deref().unwrap_or("1 = 1");
    format!(
        "UPDATE {table} SET {} = {mark} WHERE {members} AND ({scope}\n)",
        dialect.quote(&column.name)
    )
}
