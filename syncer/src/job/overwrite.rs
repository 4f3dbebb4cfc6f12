//! `Overwrite`: loads a stage, checks that it is whole, and publishes it in one transaction.

use super::attempt::Attempt;
use crate::copy::{Transfer, join_in_order};
use crate::db::{Counts, Relation, Scan, TableName};
use crate::plan::Load;
use crate::{Result, bail, names};

impl Attempt {
    pub(super) async fn overwrite(&self, load: &Load, transfers: Vec<Transfer>) -> Result<Counts> {
        let target = &self.copier.target;
        target.require_ownership(load)?;
        let dialect = target.pool().dialect();
        // The name stays the same from run to run, so that a killed run's stage is cleared by the next.
        let suffix = names::digest([&self.context.writer, &load.table.name.name, &load.entry.index.to_string()]);
        let stage =
            TableName::new(&load.table.name.schema, dialect.usual_name(&format!("redoflow_stage_{}", &suffix[..12])));
        self.drop_stage(&stage).await?;
        target.pool().execute(&dialect.create_stage(&load.write, &stage)).await.map_err(|error| error.at(&stage))?;

        let outcome = async {
            let mut running = Vec::new();
            for mut transfer in transfers {
                transfer.write.table = stage.clone();
                (transfer.atomic, transfer.notes) = (false, Vec::new());
                let copier = self.copier.clone();
                running.push(async move { copier.copy(transfer).await });
            }
            let counts: Counts = join_in_order(running).await?.into_iter().sum();
            target.check_reject_share(&load.table.name.to_string(), counts)?;
            self.publish(load, &stage, counts.written).await.map(|()| counts)
        }
        .await;
        // Nobody but a newer run can have made this one fail that way, and the stage is then that run's.
        if outcome.as_ref().is_err_and(|error| error.reason == crate::Reason::Superseded) {
            return outcome;
        }
        let dropped = self.drop_stage(&stage).await;
        outcome.and_then(|counts| dropped.map(|()| counts))
    }

    async fn publish(&self, load: &Load, stage: &TableName, written: u64) -> Result<()> {
        let (target, table) = (&self.copier.target, &load.table.name);
        let (pool, dialect) = (target.pool(), target.pool().dialect());
        let all_of = |name: &TableName| Scan::new(dialect, Relation::Table(name.clone()), []);
        let in_scope = all_of(table).and(load.write.scope.clone());
        let (staged, old) = tokio::try_join!(async { pool.count(&all_of(stage)).await }, pool.count(&in_scope))?;
        if staged != written {
            bail!(DatabaseBusy, "{stage} has {staged} rows where {written} were written, so {table} was left as it is");
        }
        target.check_shrink(table, old, old.saturating_sub(staged))?;

        let mut session = target.session().await?;
        for statement in dialect.publish_stage(&load.write, stage) {
            session.execute(table, &statement).await?;
        }
        if load.write.scope.is_some() && dialect.capabilities().transactions {
            let inside = session.transaction().await?.fetch(&in_scope.counting().query(dialect)).await?.count();
            if inside < staged {
                let outside = staged - inside;
                bail!(
                    InvalidSpec,
                    "{outside} rows for {table} lie outside `targetScope`, where no later run would replace them; make `where` agree with it"
                );
            }
        }
        session.finish(&[]).await.map(drop)
    }

    async fn drop_stage(&self, stage: &TableName) -> Result<()> {
        let pool = self.copier.target.pool();
        let mut connection = pool.get().await?;
        if connection.describe(stage).await?.is_some() {
            connection.execute(&pool.dialect().drop_table(stage), &[]).await.map_err(|error| error.at(stage))?;
        }
        connection.release();
        Ok(())
    }
}
