//! Where one run ends and the next begins, and the position from which each set out.

use std::io::Write as _;
use std::time::Duration;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use jiff::Timestamp;
use redoflow_core::Result;
use redoflow_crds::state::job::JobCheckpoint;
use redoflow_crds::state::undo::{KeptRun, RunId, UndoCheckpoint};
use serde::{Deserialize, Serialize};

use super::log::{Kind, Log, damaged};
use crate::Context;
use crate::state::{Checkpoint, State};
use crate::write::{StoredMarker, Target};

/// Why a process takes the target over.
#[derive(Clone, Debug)]
pub enum Occasion {
    /// A SyncJob's run, with its scheduled time.
    Run(Option<Timestamp>, RunFacts),
    Undo,
    /// A repair or a stream.
    Other,
}

/// What a run does that no undo takes back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunFacts {
    /// It has `preSql` or `postSql`.
    pub has_statements: bool,
    /// The tables that it has created or altered.
    pub altered: Vec<String>,
}

/// How things stood when a process began to work on a run. Every later release must read it.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Prelude {
    pub position: Option<JobCheckpoint>,
    pub markers: Vec<StoredMarker>,
    pub facts: RunFacts,
}

impl Prelude {
    fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("it has only string keys");
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        let written = encoder.write_all(&json).and_then(|()| encoder.finish());
        written.expect("memory takes any write")
    }

    pub fn decode(record: &[u8]) -> Result<Prelude> {
        serde_json::from_reader(DeflateDecoder::new(record)).map_err(|_| damaged())
    }
}

/// Joins the run that is under way, or begins one. It is saved together with the new epoch, so the
/// lowest epoch of a run has a position from before all of its writes.
pub(in crate::write) fn enter(
    checkpoint: &mut Checkpoint,
    occasion: &Occasion,
    worker: usize,
    keep: Duration,
) {
    let epoch = checkpoint.epoch;
    let under_way = checkpoint.undo.take().and_then(|undo| undo.run);
    let run = match occasion {
        Occasion::Run(at, _) => {
            let can_join = |run: &KeptRun| {
                run.at == *at && !run.ended.contains(&worker) && expiry(run.id, keep) > epoch
            };
            Some(under_way.filter(can_join).unwrap_or(KeptRun {
                id: RunId(epoch),
                at: *at,
                ..KeptRun::default()
            }))
        }
        _ => None,
    };
    checkpoint.undo = Some(UndoCheckpoint { run, undone: None });
}

fn expiry(run: RunId, keep: Duration) -> i64 {
    run.0.saturating_add(keep.as_millis() as i64)
}

impl Log {
    /// The log of the run that `checkpoint` has just entered.
    pub(in crate::write) async fn of_run(
        pool: &redoflow_core::db::Pool,
        context: &Context,
        checkpoint: &Checkpoint,
        keep: Duration,
    ) -> Result<Log> {
        let joined = checkpoint.undo.as_ref().and_then(|undo| undo.run.as_ref());
        let run = joined.map_or(RunId(checkpoint.epoch), |run| run.id);
        let log = Log::open(pool, &context.writer, &checkpoint.origin).await?;
        Ok(log.adding_to(run, expiry(run, keep)))
    }
}

/// The first thing that a new writer commits: its prelude, and the removal of what has expired.
pub(in crate::write) async fn begin(
    target: &Target,
    checkpoint: &Checkpoint,
    occasion: &Occasion,
    context: &Context,
) -> Result<()> {
    let facts = match occasion {
        Occasion::Run(_, facts) => facts.clone(),
        _ => RunFacts::default(),
    };
    let Some(journal) = &target.0.journal else {
        return match occasion {
            Occasion::Run(..) => discard(target, checkpoint, context).await,
            _ => Ok(()),
        };
    };
    let log = &journal.log;
    let prelude = Prelude {
        position: checkpoint.job.clone(),
        markers: target.stored_markers().await?,
        facts,
    };
    let mut expired = log.expired().await?;
    expired.retain(|_, _| target.0.worker == 0);
    let mut session = target.session().await?;
    for (owner, last) in expired {
        log.expire(&mut session, &owner, last).await?;
    }
    log.add(&mut session, Kind::Run, &prelude.encode()).await?;
    session.finish(&[]).await?;
    if context.progress.figures().run.replace(log.run()) != Some(log.run()) {
        tracing::info!("this is run {}, which can be undone", log.run());
    }
    Ok(())
}

/// A run that keeps nothing stands between the earlier ones and their undo.
async fn discard(target: &Target, checkpoint: &Checkpoint, context: &Context) -> Result<()> {
    if checkpoint.undo.is_none() {
        return Ok(());
    }
    if let Some(log) = Log::find(target.pool(), &context.writer, &checkpoint.origin).await? {
        tracing::info!("`undo` is no longer set, so what earlier runs kept for it is removed");
        let mut session = target.session().await?;
        log.remove_all(&mut session).await?;
        session.finish(&[]).await?;
    }
    let forget = |state: &mut State| {
        state.checkpoint.undo = None;
        Ok(())
    };
    context.store.update(&forget).await.map(drop)
}
