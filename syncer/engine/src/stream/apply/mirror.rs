//! What a change of a source row means for a table that mirrors it: the filter, the mapping, and
//! the keys that the row leaves and comes to.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Value};
use redoflow_core::log::Verb;

use super::changes::Change;
use super::event::{Event, Identity, Image, digest};
use super::journal::Journal;
use super::key;
use super::peers::Handovers;
use super::recorder::Mode;
use super::tables::Tables;
use crate::stream::route::Route;
use crate::transform::Reject;

/// A change with the values of its rows.
pub(super) struct RowChange<'a> {
    pub change: &'a Change,
    pub before: Option<&'a [Value<'a>]>,
    pub after: Option<&'a [Value<'a>]>,
    /// False for a change that `operations` leaves out.
    pub applies: bool,
}

/// Its buffers are kept from one change to the next, to spare the allocations.
#[derive(Default)]
pub(super) struct Mirror {
    old_key: Batch,
    new_key: Batch,
    row: Batch,
    logged: Vec<u8>,
    handovers: Handovers,
}

impl Mirror {
    pub fn begin_transaction(&mut self) {
        self.handovers.begin_transaction();
    }

    pub fn record(
        &mut self,
        tables: &Tables,
        change: RowChange<'_>,
        mode: Mode,
        journal: &mut Journal,
    ) -> Result<()> {
        let RowChange {
            change,
            before,
            after,
            applies,
        } = change;
        let index = change.route;
        let route = &tables.routes[index];
        let transform = &route.mapping().rows.transform;
        let Mirror {
            old_key,
            new_key,
            row,
            logged,
            handovers,
        } = self;
        handovers.pass(route.table, change);
        let rules = &journal.rules[index];
        old_key.clear();
        new_key.clear();
        row.clear();

        // A row that the filter cannot judge may be in the target.
        let before = before.filter(|before| transform.selects(before).unwrap_or(true));
        if let Some(before) = before {
            match transform.key(before, old_key) {
                Ok(()) if old_key.row(0).values().any(|value| value == Value::Absent) => {
                    return Err(tables.lacks_logging(route));
                }
                Ok(()) => {}
                Err(reject) => key::push_misfit(&rules.by_key, &reject.row, old_key),
            }
        }
        let mapped = after.and_then(|after| map(route, after, row));
        let after = after.filter(|_| mapped.is_some());
        let image = match (after, mapped) {
            (Some(after), Some(Err(reject))) => {
                if let Err(misfit) = transform.key(after, new_key) {
                    key::push_misfit(&rules.by_key, &misfit.row, new_key);
                }
                Image::Rejected(reject)
            }
            (Some(_), _) => {
                new_key.push_values(transform.key.iter().map(|&place| row.row(0).get(place)));
                Image::Row(row.row(0))
            }
            (None, _) => Image::Unchanged,
        };

        let mut identify = |values| Identity {
            row_id: change.row_id,
            values: digest_logged(route, values, logged),
        };
        let leaving = before.map(|values| Event {
            before: Some(identify(values)),
            ..Event::at(index, old_key.row(0))
        });
        let coming = after.map(|values| Event {
            after: Some(identify(values)),
            image,
            ..Event::at(index, new_key.row(0))
        });
        // A value that only the target has must go along to the new key.
        let lacks_values =
            rules.may_lack_values && after.is_some_and(|values| values.contains(&Value::Absent));
        let moves_rows = rules.moves_rows || lacks_values;
        let deletes = route.target_plan.entry.deletes;
        let has_peers = rules.peers.are_unlike;
        // A peer must know that the key is free for its own row.
        let notes_kept_rows = has_peers || change.verb == Verb::Delete && mode == Mode::LookAhead;
        if tables.views[index].doubts_key {
            journal.doubtful_keys.insert(index);
        }
        let mut record_half = |event: Event<'_>, journal: &mut Journal| {
            let may_be_handover =
                has_peers && applies && change.verb == Verb::Update && key::fits(event.key);
            let move_number =
                may_be_handover.then(|| handovers.number(index, event.before.is_some(), journal));
            journal.record(Event {
                move_number,
                ..event
            })
        };
        match (leaving, coming) {
            (Some(leaving), Some(coming))
                if journal.is_same_key(index, leaving.key, coming.key) =>
            {
                // Even an update that is left out changes the values by which the row is known.
                let image = if applies {
                    coming.image
                } else {
                    Image::Unchanged
                };
                journal.record(Event {
                    before: leaving.before,
                    image,
                    ..coming
                })
            }
            (Some(leaving), None) if !deletes && notes_kept_rows => {
                let kept = Event {
                    after: leaving.before,
                    image: Image::Deleted,
                    ..leaving
                };
                record_half(kept, journal)
            }
            _ if !applies => Ok(()),
            (Some(leaving), Some(coming)) => {
                let old_fits = key::fits(leaving.key);
                let new_fits = key::fits(coming.key);
                let move_number =
                    (moves_rows && old_fits && new_fits).then(|| journal.number_move());
                if deletes || new_fits || !old_fits {
                    journal.record(Event {
                        move_number,
                        ..leaving
                    })?;
                }
                journal.record(Event {
                    move_number,
                    ..coming
                })
            }
            (Some(leaving), None) if deletes => record_half(leaving, journal),
            (None, Some(coming)) => record_half(coming, journal),
            _ => Ok(()),
        }
    }
}

/// Appends the target's row. `None` if the filter leaves it out.
fn map(route: &Route, source: &[Value<'_>], out: &mut Batch) -> Option<Result<(), Reject>> {
    let transform = &route.mapping().rows.transform;
    match transform.selects(source) {
        Ok(false) => None,
        Ok(true) => Some(transform.row(source, out)),
        Err(reject) => Some(Err(reject)),
    }
}

/// See [`Identity::values`].
fn digest_logged(route: &Route, values: &[Value<'_>], buffer: &mut Vec<u8>) -> u64 {
    buffer.clear();
    for (_, value) in values
        .iter()
        .enumerate()
        .filter(|(input, _)| route.is_logged(*input))
    {
        if matches!(value, Value::Absent) {
            return 0;
        }
        value.encode(buffer);
    }
    digest(buffer)
}
