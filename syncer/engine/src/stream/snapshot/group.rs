//! The routes that a wave copies together.

use redoflow_core::Error;
use redoflow_crds::state::stream::SnapshotCause;

use crate::stream::positions::Positions;
use crate::stream::route::Route;

/// The routes of one target plan that have a snapshot due or under way.
pub(super) type Group<'a> = Vec<&'a Route>;

/// The gravest of its routes' causes.
pub(super) fn cause(group: &Group<'_>, positions: &Positions) -> SnapshotCause {
    let snapshots = group
        .iter()
        .filter_map(|route| positions.table(route.name()).snapshot.as_ref());
    snapshots.map(|due| due.cause).max().unwrap_or_default()
}

pub(super) fn blame<'a>(group: &Group<'a>) -> impl FnOnce(Error) -> Error + use<'a> {
    let mapping = group[0].name();
    move |error| error.of_mapping(mapping)
}
