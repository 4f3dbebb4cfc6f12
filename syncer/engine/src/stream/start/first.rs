//! Where a stream without a position begins.

use redoflow_core::log::{LogEnd, Notation, Place};
use redoflow_core::{Result, bail};
use redoflow_crds::StartFrom;
use redoflow_crds::state::stream::{Scn, StreamCheckpoint};

use super::Start;
use crate::stream::clock::offset_of;

/// The LSN or GTID set after which a person has told a stream without a position to begin.
pub(super) fn given_place(
    start: &Start<'_>,
    checkpoint: &StreamCheckpoint,
) -> Result<Option<Place>> {
    if checkpoint.start_at.is_some() && start.dialect.notation() != Notation::Scn {
        let flag = start.dialect.notation().name();
        bail!(
            InvalidSpec,
            "this source has no SCNs; set the checkpoint again, with --{flag}"
        );
    }
    let in_spec = start.spec.start.as_ref().and_then(|wanted| wanted.place());
    let text = checkpoint.start_after.as_ref().or(in_spec);
    text.filter(|_| checkpoint.position.is_none())
        .map(|text| start.dialect.place(text))
        .transpose()
}

/// The SCN from which a stream that begins without a snapshot applies commits.
pub(super) async fn first_scn(
    start: &Start<'_>,
    checkpoint: &StreamCheckpoint,
    given_place: Option<&Place>,
    end: &LogEnd,
) -> Result<Option<Scn>> {
    let wanted = start.spec.start.clone().unwrap_or_default();
    let offset = offset_of(&start.observation.clock);
    let given = given_place.map(|place| start.dialect.after(place.scn));
    let scn = match (
        checkpoint.start_at.or(given),
        start.spec.start_from(),
        wanted.time,
    ) {
        _ if checkpoint.position.is_some() => None,
        (Some(scn), ..) => Some(scn),
        (_, StartFrom::Now, _) => Some(end.next_scn),
        (_, StartFrom::Scn, _) => wanted.scn(),
        (_, StartFrom::Time, Some(time)) => Some(start.log.scn_at(time, offset).await?),
        _ => None,
    };
    if let Some(scn) = scn.filter(|scn| *scn > end.next_scn) {
        bail!(
            InvalidSpec,
            "the stream is to start at {}, and the database is only at {}; correct start.{}",
            start
                .dialect
                .describe(given_place.map_or(scn, |place| place.scn)),
            start.dialect.describe(end.place.scn),
            start.dialect.notation().name()
        );
    }
    Ok(scn)
}
