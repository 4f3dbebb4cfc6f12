//! Changes that a constraint of the target refuses for now.
//!
//! The source checks its constraints at the end of a statement or transaction, so a later change may be what makes
//! room for an earlier one. Such a change is offered again before the commit, and only then rejected.

use std::collections::HashMap;

use crate::Result;
use crate::data::{Batch, Row};
use crate::plan::Load;
use crate::stream::route::Route;
use crate::write::{Backlog, Destination, Session, key_of};

/// Beyond this a refusal is final, so that memory stays flat.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Refused {
    /// By load and key. A later change of the key replaces it.
    waiting: HashMap<(usize, Vec<u8>), Waiting>,
    count: u64,
    bytes: usize,
}

struct Waiting {
    order: u64,
    route: usize,
    removes: bool,
    row: Vec<u8>,
}

fn is_constrained(load: &Load) -> bool {
    load.table.has_children() || !load.table.foreign_keys.is_empty() || load.rows_can_collide()
}

async fn write_finally(session: &mut Session, route: &Route, rows: &Batch, removes: bool) -> Result<()> {
    if removes {
        session.remove(route.name(), &route.load, rows).await
    } else {
        session.write(route.name(), &route.load.write, rows).await
    }
}

impl Refused {
    /// Removes the rows with these keys, or upserts these rows.
    pub async fn write(
        &mut self,
        session: &mut Session,
        index: usize,
        route: &Route,
        rows: &Batch,
        removes: bool,
    ) -> Result<()> {
        let load = &route.load;
        if rows.is_empty() || !is_constrained(load) {
            return write_finally(session, route, rows, removes).await;
        }
        let write = if removes { load.deletion() } else { load.write.clone() };
        let key = |row: Row<'_>| {
            let mut key = Vec::new();
            key_of(&write, row, &mut key);
            (route.load_index, key)
        };
        if !self.waiting.is_empty() {
            rows.rows().for_each(|row| _ = self.waiting.remove(&key(row)));
        }
        if self.bytes > MOST_BYTES || removes && load.marker.is_some() {
            return write_finally(session, route, rows, removes).await;
        }
        for (refused, _) in session.offer(route.name(), &write, rows, usize::MAX).await?.refused {
            let row = rows.row(refused);
            (self.count, self.bytes) = (self.count + 1, self.bytes + row.as_bytes().len() + size_of::<Waiting>());
            self.waiting
                .insert(key(row), Waiting { order: self.count, route: index, removes, row: row.as_bytes().to_vec() });
        }
        Ok(())
    }

    /// Writes them in whichever order the target takes, and rejects the rest.
    pub async fn settle(&mut self, session: &mut Session, routes: &[Route]) -> Result<()> {
        let mut all: Vec<Waiting> = std::mem::take(self).waiting.into_values().collect();
        if all.is_empty() {
            return Ok(());
        }
        all.sort_by_key(|waiting| waiting.order);
        let backlog = Backlog::new(routes.iter().map(|route| route.load.clone()).collect(), session.target().spool());
        for run in all.chunk_by(|one, next| (one.route, one.removes) == (next.route, next.removes)) {
            let Route { load, feed_index, .. } = &routes[run[0].route];
            let write = if run[0].removes { load.removal() } else { load.write.clone() };
            let rows = run.iter().map(|waiting| Row::from_bytes(&waiting.row)).collect();
            backlog.hold(&Destination::new(load, *feed_index, write), &rows)?;
        }
        backlog.settle(session).await
    }
}
