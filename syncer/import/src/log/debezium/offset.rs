//! Where a stream goes on from a connector's offset. That may lie inside a transaction, so the stream
//! begins before it, and repeats its events.

use redoflow_core::{Result, bail, error};
use redoflow_crds::{Postgres, Start, StartFrom};
use serde_json::Value;

use crate::log::{Server, start_from};
use crate::options::Options;

/// `offsets` is the answer to `GET /connectors/NAME/offsets`.
pub(super) fn start(
    server: Server,
    offsets: &Value,
    prefix: &str,
    notes: &mut Vec<String>,
) -> Result<Start> {
    let mut all = offsets["offsets"].as_array().into_iter().flatten();
    let Some(saved) = all.find(|it| it["partition"]["server"] == prefix) else {
        bail!(
            InvalidSpec,
            "--offsets has no offset for the server {prefix}; give it the answer to GET /connectors/NAME/offsets"
        );
    };
    let mut offset = Options::new("offset", saved["offset"].clone());
    let is_snapshot = offset.text("snapshot")?.is_some_and(|it| it != "false");
    let is_complete = offset.flag("snapshot_completed")? || offset.flag("last_snapshot_record")?;
    let is_incremental = |key: &String| key.starts_with("incremental_snapshot_");
    if is_snapshot && !is_complete || offset.keys().iter().any(is_incremental) {
        bail!(
            InvalidSpec,
            "the connector stopped inside a snapshot; let it finish, or import it without --offsets"
        );
    }
    notes.push(
        "the connector must stay stopped; the events of its last transactions may be sent again"
            .into(),
    );
    match server {
        Server::Postgres => after_lsn(&mut offset),
        Server::MySql => after_gtids(&mut offset),
        Server::Oracle => from_scn(&mut offset),
    }
}

/// Until its first commit an offset has only the snapshot's LSN, or that of a change.
fn after_lsn(offset: &mut Options) -> Result<Start> {
    let is_streaming = offset.take("lsn_proc").is_some();
    let lsn: u64 = match (offset.number("lsn_commit")?, offset.number("lsn")?) {
        (Some(lsn), _) => lsn,
        (None, Some(lsn)) if !is_streaming => lsn,
        _ => bail!(
            InvalidSpec,
            "the offset names no commit; let the connector deliver another transaction"
        ),
    };
    Ok(Start {
        lsn: Some(format!("{:X}/{:X}", lsn >> 32, lsn as u32)),
        ..start_from(StartFrom::Lsn)
    })
}

fn after_gtids(offset: &mut Options) -> Result<Start> {
    let Some(set) = offset.text("gtids")? else {
        bail!(
            InvalidSpec,
            "the offset has only a binlog file and position; turn GTIDs on and let the connector deliver a \
             change, or import it without --offsets"
        );
    };
    Ok(Start {
        gtid: Some(set.split_whitespace().collect()),
        ..start_from(StartFrom::Gtid)
    })
}

/// `commit_scn` has `SCN:THREAD:TRANSACTIONS` for each redo thread. Without it, the connector has
/// delivered no commit after `scn`.
fn from_scn(offset: &mut Options) -> Result<Start> {
    let listed = match offset.text("commit_scn")? {
        Some(commits) => commits,
        None => offset.required("scn")?,
    };
    let scn_of = |commit: &str| commit.split(':').next()?.trim().parse::<u64>().ok();
    let earliest = listed.split(',').map(scn_of).min().flatten();
    let scn = earliest.ok_or_else(|| error!(InvalidSpec, "the offset's SCN cannot be read"))?;
    Ok(Start {
        scn: Some(scn.to_string()),
        ..start_from(StartFrom::Scn)
    })
}

pub(super) fn slot_name(options: &mut Options) -> Result<String> {
    Ok(options.text("slot.name")?.unwrap_or("debezium".into()))
}

/// Only the connector's own slot still has the log after its offset.
pub(super) fn slot(options: &mut Options, notes: &mut Vec<String>) -> Result<Postgres> {
    if options.text("plugin.name")?.as_deref() != Some("pgoutput") {
        bail!(
            InvalidSpec,
            "{} is not pgoutput, so redoflow cannot read its slot; import it without --offsets",
            options.path("plugin.name")
        );
    }
    let slot = slot_name(options)?;
    let publication = options.text("publication.name")?;
    let publication = publication.unwrap_or("dbz_publication".into());
    notes.push(format!(
        "the stream takes over the slot {slot} and the publication {publication}, so keep both"
    ));
    Ok(Postgres {
        slot: Some(slot),
        publication: Some(publication),
    })
}
