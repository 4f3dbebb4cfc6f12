//! A person's request to copy some or all tables again.

use redoflow_core::{Result, bail};
use redoflow_crds::state::stream::StreamCheckpoint;

use super::Start;
use crate::stream::positions::make_tentative_due;

/// Makes the snapshots due, once for each request.
pub(super) fn heed(start: &Start<'_>, checkpoint: &mut StreamCheckpoint) -> Result<()> {
    let Some(request) = start
        .context
        .options
        .snapshot
        .as_ref()
        .filter(|request| request.token != checkpoint.snapshot_request)
    else {
        return Ok(());
    };
    let planned = start
        .routes
        .iter()
        .map(|route| (route.name(), &route.mapping().table.name));
    let held = start
        .findings
        .held
        .iter()
        .map(|(mapping, held)| (mapping.as_str(), &held.source));
    let named: Vec<_> = planned
        .chain(held)
        .filter(|(_, table)| {
            request
                .table
                .as_ref()
                .is_none_or(|typed| table.is_named(typed))
        })
        .collect();
    // A table that waits to join is copied when it does.
    let is_selected = |typed: &&String| {
        start
            .plan
            .links
            .keys()
            .any(|link| link.source.is_named(typed))
    };
    if let Some(typed) = request
        .table
        .as_ref()
        .filter(|typed| named.is_empty() && !is_selected(typed))
    {
        bail!(
            TableNotFound,
            "a snapshot of {typed} was asked for, and the stream has no such source table; ask again"
        );
    }
    for (mapping, _) in named {
        checkpoint
            .tables
            .entry(mapping.to_owned())
            .and_modify(make_tentative_due);
    }
    checkpoint.snapshot_request.clone_from(&request.token);
    Ok(())
}
