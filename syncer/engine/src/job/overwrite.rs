//! `Overwrite`: replaces a table's rows in one transaction.
//!
//! The rows are loaded into a stage, which is checked and then published by the server. If it
//! refuses that, they go through the backlog, which finds the rows at fault. Emptying a table that
//! others refer to, or that has a delete trigger, would reach other rows, so its rows go there from
//! the start, as upserts and deletes.

use std::sync::Arc;

use redoflow_core::db::{Action, Counts, Relation, Scan, TableName};
use redoflow_core::{Reason, Result, bail, names};
use redoflow_crds::WriteMode;

use super::pass::{Reading, Unsettled};
use super::run::Run;
use crate::Context;
use crate::copy::{Copier, Deleting, Draft, Transfer, read_batches};
use crate::plan::TargetPlan;
use crate::write::{Backlog, Destination, Session};

pub(super) struct Overwrite<'a> {
    context: &'a Context,
    copier: &'a Copier,
    plan: &'a Arc<TargetPlan>,
}

impl<'a> Overwrite<'a> {
    pub fn new(run: &'a Run, plan: &'a Arc<TargetPlan>) -> Self {
        Overwrite {
            context: &run.context,
            copier: &run.copier,
            plan,
        }
    }

    /// It gives the pass's one range, and says whether its rows wait in `backlog`.
    pub async fn copy(
        &self,
        mut transfers: Vec<Transfer>,
        reading: &Reading<'_>,
        backlog: &Backlog,
    ) -> Result<Unsettled> {
        self.copier.target.require_ownership(self.plan)?;
        for transfer in &mut transfers {
            transfer.atomic = false;
            transfer.markers.clear();
        }
        let unsettled = match &self.copier.draft {
            Some(draft) => self.draft(draft, transfers, reading, backlog).await?,
            None if self
                .copier
                .target
                .pool()
                .dialect()
                .capabilities()
                .is_store() =>
            {
                self.replace_in_one_commit(transfers, reading).await?
            }
            None if self.must_merge() => self.merge(transfers, reading, backlog).await?,
            None => self.stage_and_publish(transfers, reading, backlog).await?,
        };
        Ok(Unsettled {
            ranges: vec![(0, 0)],
            ..unsettled
        })
    }

    fn must_merge(&self) -> bool {
        let is_by_key = !self.plan.write.key.is_empty() && self.plan.write.scope.is_none();
        self.plan.table.has_children() || self.plan.table.watches_deletes && is_by_key
    }

    /// For a preview, which makes no stage.
    async fn draft(
        &self,
        draft: &Draft,
        mut transfers: Vec<Transfer>,
        reading: &Reading<'_>,
        backlog: &Backlog,
    ) -> Result<Unsettled> {
        for transfer in transfers.iter_mut().filter(|_| self.must_merge()) {
            transfer.write = transfer.write.with_action(Action::Upsert);
        }
        let counts = reading.copy_all(transfers).await?;
        if self.plan.exists {
            let target = &self.copier.target;
            target.confirm_ownership(self.plan).await?;
            if self.must_merge() {
                let strays = self.copier.find_strays(self.plan).await?;
                self.copier
                    .remove_strays(self.plan, strays, backlog, Deleting::AtSettlement)
                    .await?;
            } else {
                draft.replace_all_rows(self.plan);
            }
            let old = target.pool().count(&self.in_scope()?).await?;
            target.check_shrink(
                &self.plan.table.name,
                old,
                old.saturating_sub(counts.written),
            )?;
        }
        Ok(Unsettled {
            counts,
            ..Unsettled::default()
        })
    }

    /// A store shows nothing before the commit, and so needs no stage.
    async fn replace_in_one_commit(
        &self,
        transfers: Vec<Transfer>,
        reading: &Reading<'_>,
    ) -> Result<Unsettled> {
        let scans = transfers.into_iter().flat_map(|transfer| transfer.scans);
        let whole = Transfer {
            atomic: true,
            replaces_all: true,
            ..Transfer::new(self.plan, scans.collect())
        };
        self.copier.target.confirm_ownership(self.plan).await?;
        Ok(Unsettled {
            counts: reading.copy_all(vec![whole]).await?,
            ..Unsettled::default()
        })
    }

    async fn merge(
        &self,
        mut transfers: Vec<Transfer>,
        reading: &Reading<'_>,
        backlog: &Backlog,
    ) -> Result<Unsettled> {
        for transfer in &mut transfers {
            transfer.write = transfer.write.with_action(Action::Upsert);
            transfer.backlog = Some(backlog.clone());
            transfer.holds_all = true;
        }
        let counts = reading.copy_all(transfers).await?;
        let strays = self.copier.find_strays(self.plan).await?;
        let going = strays
            .owned
            .saturating_sub(backlog.rows_to_write(self.plan));
        self.copier
            .target
            .check_shrink(&self.plan.table.name, strays.owned, going)?;
        self.copier
            .remove_strays(self.plan, strays, backlog, Deleting::AtSettlement)
            .await?;
        Ok(Unsettled {
            counts,
            is_waiting: true,
            ..Unsettled::default()
        })
    }

    async fn stage_and_publish(
        &self,
        mut transfers: Vec<Transfer>,
        reading: &Reading<'_>,
        backlog: &Backlog,
    ) -> Result<Unsettled> {
        let target = &self.copier.target;
        let dialect = target.pool().sql()?;
        // The name stays the same from run to run, so that a killed run's stage is cleared by the
        // next.
        let suffix = names::digest([
            &self.context.writer,
            &self.plan.table.name.name,
            &self.plan.entry.index.to_string(),
        ]);
        let stage = TableName::new(
            &self.plan.table.name.schema,
            dialect.usual_name(&format!("redoflow_stage_{}", &suffix[..12])),
        );
        self.drop_stage(&stage).await?;
        target
            .pool()
            .execute(&dialect.create_stage(&self.plan.write, &stage))
            .await
            .map_err(|error| error.at(&stage))?;
        for transfer in &mut transfers {
            transfer.write.table = stage.clone();
        }
        let outcome = async {
            let counts = reading.copy_all(transfers).await?;
            target.check_reject_share(&self.plan.table.name.to_string(), counts)?;
            let old = self.check_stage(&stage, counts.written).await?;
            let _turn = target.turn_to_replace(self.plan).await;
            target.confirm_ownership(self.plan).await?;
            if self.publish(&stage, old, counts.written).await? {
                return Ok(Unsettled {
                    counts,
                    ..Unsettled::default()
                });
            }
            self.hold_stage(&stage, backlog).await?;
            let counts = Counts {
                read: counts.read,
                rejected: counts.rejected,
                ..Counts::default()
            };
            Ok(Unsettled {
                counts,
                is_waiting: true,
                replaces_all_rows: true,
                ..Unsettled::default()
            })
        }
        .await;
        // Nobody but a newer run can have made this one fail that way, and the stage is then that
        // run's.
        if outcome
            .as_ref()
            .is_err_and(|error: &redoflow_core::Error| error.reason == Reason::Superseded)
        {
            return outcome;
        }
        let dropped = self.drop_stage(&stage).await;
        outcome.and_then(|unsettled| dropped.map(|()| unsettled))
    }

    /// Counts the rows that it is to replace.
    async fn check_stage(&self, stage: &TableName, written: u64) -> Result<u64> {
        let target = &self.copier.target;
        let table = &self.plan.table.name;
        let all_staged = self.all_of(stage)?;
        let in_scope = self.in_scope()?;
        let (staged, old) = tokio::try_join!(
            target.pool().count(&all_staged),
            target.pool().count(&in_scope)
        )?;
        if staged != written {
            bail!(
                DatabaseBusy,
                "{stage} has {staged} rows where {written} were written, so {table} was left as it is"
            );
        }
        target.check_shrink(table, old, old.saturating_sub(staged))?;
        Ok(old)
    }

    /// False if the table did not take just the staged rows, and was therefore left as it is.
    async fn publish(&self, stage: &TableName, old: u64, staged: u64) -> Result<bool> {
        let dialect = self.copier.target.pool().sql()?;
        let can_roll_back = dialect.capabilities().has_transactions();
        let mut session = self.copier.target.session().await?;
        session.check_at_once(&self.plan.table);
        let replaced = session.before_replacing(&self.plan.write).await?;
        let mut deleted = 0;
        for (place, statement) in dialect
            .publish_stage(&self.plan.write, stage)
            .into_iter()
            .enumerate()
        {
            let matched = match session.execute(&self.plan.table.name, &statement).await {
                Err(error)
                    if can_roll_back
                        && matches!(error.reason, Reason::RowRejected | Reason::SqlFailed) =>
                {
                    return Ok(false);
                }
                outcome => outcome?,
            };
            if place == 0 {
                deleted = matched;
            }
            // A trigger that keeps an old row and drops its replacement would pass the count below.
            let is_short_delete = can_roll_back && place == 0 && matched < old;
            if is_short_delete && self.count_in_scope(&mut session).await? > 0 {
                return Ok(false);
            }
        }
        if can_roll_back && self.count_in_scope(&mut session).await? != staged {
            return Ok(false);
        }
        session
            .after_replacing(&self.plan.write, replaced, [deleted, staged])
            .await?;
        session.finish(&[]).await.map(|_| true)
    }

    async fn hold_stage(&self, stage: &TableName, backlog: &Backlog) -> Result<()> {
        let pool = self.copier.target.pool();
        let to = Destination::new(self.plan, 0, self.plan.write.clone());
        let staged = Scan::new(
            pool.sql()?,
            Relation::Table(stage.clone()),
            &self.plan.write.columns,
        );
        // The rows count as written when they reach the table itself.
        for mapping in &self.plan.mappings {
            self.context.progress.table(&mapping.name, |figures| {
                figures.counts = Counts {
                    written: 0,
                    inserted: 0,
                    ..figures.counts
                };
            });
        }
        read_batches(pool, &staged, |rows| backlog.hold(&to, &rows)).await
    }

    /// Deletes the rows that those in the backlog replace.
    pub async fn clear(&self, session: &mut Session) -> Result<()> {
        let table = &self.plan.table.name;
        let dialect = self.copier.target.pool().sql()?;
        let replaced = session.before_replacing(&self.plan.write).await?;
        let deleted = session
            .execute(
                table,
                &dialect.delete_all(table, self.plan.write.scope.as_deref()),
            )
            .await?;
        if self.count_in_scope(session).await? > 0 {
            bail!(
                Unsupported,
                "a trigger or rule keeps rows of {table} from being deleted, so Overwrite cannot replace them; use Upsert"
            );
        }
        session
            .after_replacing(&self.plan.write, replaced, [deleted, 0])
            .await
    }

    /// The last checks before an `Overwrite` that went through the backlog commits.
    pub async fn check_before_commit(&self, session: &mut Session, pass: &Unsettled) -> Result<()> {
        if self.plan.entry.mode != WriteMode::Overwrite {
            return Ok(());
        }
        let table = &self.plan.table.name;
        self.copier
            .target
            .check_reject_share(&table.to_string(), pass.counts)?;
        if self.plan.write.scope.is_none() {
            return Ok(());
        }
        if let outside @ 1.. = pass
            .counts
            .written
            .saturating_sub(self.count_in_scope(session).await?)
        {
            bail!(
                InvalidSpec,
                "{outside} rows for {table} lie outside `targetScope`, where no later run would replace them; make `where` agree with it"
            );
        }
        Ok(())
    }

    async fn count_in_scope(&self, session: &mut Session) -> Result<u64> {
        let query = self
            .in_scope()?
            .counting()
            .query(self.copier.target.pool().sql()?);
        Ok(session.transaction().await?.fetch(&query).await?.count())
    }

    fn in_scope(&self) -> Result<Scan> {
        let all = self.all_of(&self.plan.table.name)?;
        Ok(all.and(self.plan.write.scope.clone()))
    }

    fn all_of(&self, table: &TableName) -> Result<Scan> {
        let dialect = self.copier.target.pool().dialect();
        Ok(Scan::new(dialect, Relation::Table(table.clone()), []))
    }

    async fn drop_stage(&self, stage: &TableName) -> Result<()> {
        let pool = self.copier.target.pool();
        let mut connection = pool.get().await?;
        if connection.describe(stage).await?.is_some() {
            connection
                .execute(&pool.sql()?.drop_table(stage), &[])
                .await
                .map_err(|error| error.at(stage))?;
        }
        connection.release();
        Ok(())
    }
}
