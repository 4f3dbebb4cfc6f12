//! The tables whose redo an attempt asks for.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::db::{Table, TableName};
use redoflow_core::log::{Captured, ChangeSource, Stored};

use super::dropped::{self, Dropped};
use super::positions::Positions;
use super::route::Route;
use crate::plan::Planner;

/// One for each of `tables`.
pub(super) async fn read_stored(
    log: &dyn ChangeSource,
    tables: &[&Table],
    planner: &Planner<'_>,
) -> Result<Vec<Stored>> {
    let mut stored = Vec::new();
    for table in tables {
        stored.push(match planner.dropped.get(&table.name) {
            Some(gone) => dropped::stored(gone),
            None => log.stored(table).await?,
        });
    }
    Ok(stored)
}

/// The tables that a route reads, and then the `unplanned` ones. It gives the routes their new
/// places.
pub(super) fn captured(
    tables: Vec<TableName>,
    stored: Vec<Stored>,
    routes: &mut [Route],
    positions: &Positions,
    unplanned: &BTreeMap<TableName, Dropped>,
) -> Vec<Captured> {
    let mut captured = Vec::new();
    for (
        name,
        Stored {
            object_ids,
            listed_at,
            is_index_organized,
            ..
        },
    ) in tables.into_iter().zip(stored)
    {
        if routes
            .iter()
            .any(|route| route.mapping().table.name == name)
        {
            captured.push(Captured {
                name,
                object_ids,
                listed_at,
                is_index_organized,
                ignores_lobs: true,
            });
        }
    }
    for route in routes {
        route.table = captured.partition_point(|table| table.name < route.mapping().table.name);
        let table = &mut captured[route.table];
        table.ignores_lobs &= !route.logging.reads_lobs();
        // The redo still has the rows of the partitions that are gone.
        table.object_ids.extend(
            positions
                .table(route.name())
                .object_ids
                .difference(&route.object_ids),
        );
    }
    for (name, table) in unplanned {
        let object_ids = table.object_ids.iter().copied().collect();
        captured.push(Captured {
            name: name.clone(),
            object_ids,
            ignores_lobs: true,
            ..Captured::default()
        });
    }
    captured
}
