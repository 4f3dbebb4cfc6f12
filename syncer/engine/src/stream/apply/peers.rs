//! Routes that write one table by one key. Their rows may trade keys, and pass from one to another.
//!
//! Each is netted by itself, since it has its own columns, conditions and way to delete. But a key
//! has one stored row, so they decide together what becomes of it, and move their rows as one.

use std::collections::HashMap;
use std::sync::Arc;

use super::changes::Change;
use super::event::RowId;
use super::journal::Journal;
use super::rules::Rules;
use crate::stream::route::Route;

/// What one route needs to know about them.
pub(super) struct Peers {
    /// All of them, and the route itself, in their order.
    pub routes: Arc<[usize]>,
    /// The route's own place among them.
    pub place: usize,
    /// They are not all of one [`Rules::group`].
    pub are_unlike: bool,
}

impl Peers {
    /// `groups` is by route, and `earlier` has the rules of the routes before this one.
    pub fn of(routes: &[Route], groups: &[usize], earlier: &[Rules]) -> Peers {
        let route = earlier.len();
        let own = &routes[route].target_plan;
        let is_peer = |other: &usize| {
            let plan = &routes[*other].target_plan;
            groups[*other] == groups[route]
                || own.shared
                    && own.is_idempotent()
                    && plan.is_idempotent()
                    && plan.table.name == own.table.name
                    && plan.write.key_columns().eq(own.write.key_columns())
        };
        let peers: Arc<[usize]> = match (0..route).find(is_peer) {
            Some(first) => earlier[first].peers.routes.clone(),
            None => (route..routes.len()).filter(is_peer).collect(),
        };
        Peers {
            place: peers.partition_point(|other| *other < route),
            are_unlike: peers.iter().any(|other| groups[*other] != groups[route]),
            routes: peers,
        }
    }
}

/// Finds the updates that take a row out of one peer's `filter` and into another's. The first sees
/// a delete and the second an insert, which are the two halves of a move.
#[derive(Default)]
pub(super) struct Handovers {
    /// The source table, the row and the route of the last change.
    last: Option<((usize, RowId), usize)>,
    /// Those of the current change that have not found their other half.
    halves: Vec<Half>,
    /// The same for net changes, of which one route has all before the next has any.
    parked: HashMap<(usize, RowId), Vec<Half>>,
    is_net: bool,
}

struct Half {
    /// See [`Rules::table`].
    table: usize,
    is_leaving: bool,
    move_number: u32,
}

impl Handovers {
    /// Call it for every change. One change of the source comes once for each route of its table,
    /// in their order.
    pub fn pass(&mut self, source: usize, change: &Change) {
        let row = (source, change.row_id);
        let last = self.last.replace((row, change.route));
        if last.is_some_and(|(last_row, last_route)| last_row == row && last_route < change.route) {
            return;
        }
        if let Some((last_row, _)) = last.filter(|_| self.is_net && !self.halves.is_empty()) {
            self.parked
                .insert(last_row, std::mem::take(&mut self.halves));
        }
        self.halves.clear();
        self.is_net = change.is_net && change.row_id != RowId::default();
        if self.is_net {
            self.halves
                .extend(self.parked.remove(&row).into_iter().flatten());
        }
    }

    pub fn begin_transaction(&mut self) {
        self.last = None;
        self.halves.clear();
        self.parked.clear();
    }

    /// For the half that `route` sees of the current change.
    pub fn number(&mut self, route: usize, is_leaving: bool, journal: &mut Journal) -> u32 {
        let table = journal.rules[route].table;
        let is_other_half = |half: &Half| half.table == table && half.is_leaving != is_leaving;
        if let Some(place) = self.halves.iter().position(is_other_half) {
            let move_number = self.halves.remove(place).move_number;
            journal.complete_move(move_number);
            return move_number;
        }
        let move_number = journal.number_half_move();
        self.halves.push(Half {
            table,
            is_leaving,
            move_number,
        });
        move_number
    }
}
