//! Changes that a constraint of the target refuses for now.
//!
//! The source checks its constraints at the end of a statement or transaction, so a later change may be what makes
//! room for an earlier one. Such a change is offered again before the commit, and only then rejected.

use std::collections::HashMap;

use crate::Result;
use crate::data::{Batch, Row};
use crate::db::Action;
use crate::plan::Load;
use crate::stream::route::Route;
use crate::write::{Session, key_of};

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
        let write = if removes { load.write.by_key(Action::Delete) } else { load.write.clone() };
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
        for (refused, _) in session.write_sound_rows(route.name(), &write, rows, usize::MAX).await? {
            let row = rows.row(refused);
            (self.count, self.bytes) = (self.count + 1, self.bytes + row.as_bytes().len() + size_of::<Waiting>());
            self.waiting
                .insert(key(row), Waiting { order: self.count, route: index, removes, row: row.as_bytes().to_vec() });
        }
        Ok(())
    }

    /// Offers them again, in turn forwards and backwards, for as long as some get in.
    pub async fn settle(&mut self, session: &mut Session, routes: &[Route]) -> Result<()> {
        let mut before = usize::MAX;
        while !self.waiting.is_empty() {
            let mut all: Vec<Waiting> = std::mem::take(self).waiting.into_values().collect();
            all.sort_by_key(|waiting| std::cmp::Reverse(waiting.order));
            let is_stuck = std::mem::replace(&mut before, all.len()) == all.len();
            if is_stuck {
                make_room(session, routes, &all).await?;
            }
            for Waiting { route, removes, row, .. } in all {
                let rows = Batch::from_iter([Row::from_bytes(&row)]);
                match is_stuck {
                    true => write_finally(session, &routes[route], &rows, removes).await?,
                    false => self.write(session, route, &routes[route], &rows, removes).await?,
                }
            }
        }
        self.bytes = 0;
        Ok(())
    }
}

/// Rows that swap unique values each wait for the other. Where nothing is lost by it, they are removed and added anew.
async fn make_room(session: &mut Session, routes: &[Route], stuck: &[Waiting]) -> Result<()> {
    for waiting in stuck.iter().filter(|waiting| !waiting.removes && stuck.len() > 1) {
        let (route, row, mut key) = (&routes[waiting.route], Row::from_bytes(&waiting.row), Batch::new());
        let (load, write) = (&route.load, &route.load.write);
        let is_whole =
            !load.has_unmapped_columns() && write.update_columns.len() + write.key.len() == write.columns.len();
        if is_whole && load.rows_can_collide() && !load.table.has_children() {
            key.push_values(write.key.iter().map(|column| row.get(*column)));
            session.write(route.name(), &write.by_key(Action::Delete), &key).await?;
        }
    }
    Ok(())
}
