//! Writes the rows back, in the order that the target's constraints allow.

use redoflow_core::Result;
use redoflow_core::db::Action;

use super::rows::Rows;
use super::table::{Restoring, Tables};
use super::{Report, keyed, keyless, respelt, stamps};
use crate::write::journal::{Kind, Log};
use crate::write::{Backlog, Destination, OwnTable, Session};

/// Within the session's transaction.
pub(super) async fn restore(session: &mut Session, log: &Log, tables: Tables) -> Result<Report> {
    let Tables { mut all, mut notes } = tables;
    let plans = all.iter().map(|table| table.plan.clone()).collect();
    let backlog = Backlog::new(plans, session.target().spool());
    for table in &all {
        session.check_at_once(&table.plan.table);
    }
    // Every row is judged before any is written, since a write may set off a trigger.
    for table in all.iter_mut().filter(|table| table.has(Kind::Keyed)) {
        let judging = async {
            let absent = keyed::judge(session, table).await?;
            respelt::find_moves(session, table, absent).await
        };
        let outcome = judging.await;
        outcome.map_err(|error| error.at(&table.plan.table.name))?;
        table.require_no_cascade()?;
    }
    for table in all.iter_mut().rev() {
        if !table.has(Kind::Keyed) {
            keyless::take_back(session, &backlog, table).await?;
        }
        let to = table.to(table.plan.write.by_key(Action::Delete));
        offer(session, &backlog, &to, &mut table.work.removals).await?;
    }
    for table in &mut all {
        let to = table.to(table.plan.write.by_key(Action::Rekey));
        offer(session, &backlog, &to, &mut table.work.moves).await?;
        bring_back(session, &backlog, table).await?;
    }
    // A row that was added without its key may have been changed by it since.
    let is_mixed = |table: &&mut Restoring| table.has(Kind::Keyed) && table.has(Kind::Keyless);
    for table in all.iter_mut().filter(is_mixed) {
        table.work.returns.clear();
        keyless::take_back(session, &backlog, table).await?;
        bring_back(session, &backlog, table).await?;
    }
    settle(session, &backlog, &mut all).await?;
    for table in all.iter_mut().filter(|table| table.has_triggers) {
        notes.extend(stamps::note(session, log, table).await?);
    }
    session.set_counts(Default::default());
    let rejects = OwnTable::Rejects.name();
    all.retain(|table| !table.plan.table.name.name.eq_ignore_ascii_case(rejects));
    let reports = all.into_iter().map(|table| table.work.report);
    Ok(Report {
        tables: reports
            .filter(|it| it.restored + it.removed + it.left > 0)
            .collect(),
        notes,
        ..Report::default()
    })
}

async fn bring_back(session: &mut Session, backlog: &Backlog, table: &mut Restoring) -> Result<()> {
    let mut returns = std::mem::take(&mut table.work.returns);
    for ((way, places), rows) in &mut returns {
        let to = table.to(table.returning_write(*way, places));
        offer(session, backlog, &to, rows).await?;
    }
    table.work.returns = returns;
    Ok(())
}

/// The rows that the target refuses wait in `backlog`.
async fn offer(
    session: &mut Session,
    backlog: &Backlog,
    to: &Destination,
    rows: &mut Rows,
) -> Result<()> {
    let target = session.target().clone();
    while let Some(batch) = rows.next_batch(&target)? {
        backlog.write_or_hold(session, to, &batch).await?;
    }
    Ok(())
}

async fn settle(session: &mut Session, backlog: &Backlog, all: &mut [Restoring]) -> Result<()> {
    let leave = |to: &Destination, row: redoflow_core::data::Row<'_>, cause: &str| {
        let is_its = |table: &&mut Restoring| table.plan.table.name == to.write.table;
        let work = &mut all.iter_mut().find(is_its).expect("it has rows").work;
        match to.write.action {
            Action::Delete => work.report.removed -= 1,
            // Its row is refused again when it is written under the earlier key.
            Action::Rekey => return,
            _ => work.report.restored -= 1,
        }
        work.has_refusals = true;
        let cause = format!("the target refused: {cause}");
        work.report.leave(&to.write, row, &cause);
    };
    backlog.settle_and_list(session, leave).await
}
