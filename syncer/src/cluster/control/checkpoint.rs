//! `redoflow checkpoint get`, `set` and `reset`.

use std::io::Read;
use std::path::{Path, PathBuf};

use redoflow_core::log::Notation;
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::cluster::{RESET_ANNOTATION, StateObjects};
use redoflow_crds::state::Checkpoint;
use redoflow_crds::state::stream::StreamCheckpoint;
use redoflow_crds::{Kind, StoreKind};
use serde_json::json;

use super::target::{Patience, Target, TargetArgs};
use super::{Answer, done, new_token};

pub const EXAMPLES: &str =
    "A stream stops for the change and starts again. A SyncJob first ends the run that is under way.

Examples:
  redoflow checkpoint get sj/orders > position.json
  redoflow checkpoint set sj/orders -f position.json
  redoflow checkpoint set cdc/users --scn 1234567
  redoflow checkpoint set cdc/shop --lsn 16/B374D848
  redoflow checkpoint reset cdc/users
  redoflow checkpoint reset -f shop.yaml -f secrets.yaml";

const MOST_BYTES: u64 = 16 << 20;

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Print the position as JSON
    Get(TargetArgs),
    /// Replace the position with one that `get` printed, edited or not
    Set {
        #[command(flatten)]
        target: TargetArgs,
        #[command(flatten)]
        position: Position,
        #[command(flatten)]
        patience: Patience,
    },
    /// Forget the position, and start as a new resource would
    #[command(
        override_usage = "redoflow checkpoint reset [OPTIONS] <KIND/NAME>\n       \
        redoflow checkpoint reset -f <FILE> [--state <DIR>]"
    )]
    Reset {
        #[command(flatten)]
        target: Option<TargetArgs>,
        #[command(flatten)]
        patience: Patience,
        #[command(flatten)]
        local: LocalReset,
    },
}

#[derive(clap::Args, Debug)]
#[group(required = true, multiple = false)]
pub struct Position {
    /// The position; - is standard input
    #[arg(short, long = "filename")]
    file: Option<PathBuf>,
    /// CdcStream from Oracle: apply what was committed from this SCN on, without a snapshot
    #[arg(long)]
    scn: Option<u64>,
    /// CdcStream from PostgreSQL: apply what was committed after this LSN, without a snapshot
    #[arg(long, value_parser = parse_lsn)]
    lsn: Option<String>,
    /// CdcStream from MySQL or MariaDB: apply all but these transactions, without a snapshot
    #[arg(long, value_name = "SET", value_parser = parse_gtids)]
    gtid: Option<String>,
}

#[derive(clap::Args, Debug)]
#[group(conflicts_with_all = ["TargetArgs", "timeout"])]
pub struct LocalReset {
    /// Outside a cluster: the resources and their Secrets, as for `run`. A stream's own slot and
    /// publication are dropped too
    #[arg(
        short,
        long = "filename",
        value_name = "FILE",
        conflicts_with = "resource"
    )]
    pub files: Vec<PathBuf>,
    /// With -f: where positions are kept [default: .redoflow]
    #[arg(long, value_name = "DIR", requires = "files")]
    pub state: Option<PathBuf>,
}

fn parse_lsn(text: &str) -> Result<String, &'static str> {
    let is_half =
        |half: &str| (1..=8).contains(&half.len()) && half.bytes().all(|it| it.is_ascii_hexdigit());
    match text.split_once('/') {
        Some((high, low)) if is_half(high) && is_half(low) => Ok(text.to_uppercase()),
        _ => Err("write it as pg_current_wal_lsn() does, such as 16/B374D848"),
    }
}

/// Only the source can judge a set, but what is plainly none must not replace a good position.
fn parse_gtids(text: &str) -> Result<String, &'static str> {
    let set: String = text.split_whitespace().collect();
    let is_gtid = |part: &str| {
        part.matches('-').count() >= 2
            && part.starts_with(|c: char| c.is_ascii_hexdigit())
            && part.ends_with(|c: char| c.is_ascii_digit())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-:_".contains(c))
    };
    if set.split(',').all(is_gtid) {
        Ok(set)
    } else {
        Err("write it as gtid_executed or MariaDB's gtid_binlog_pos does")
    }
}

pub async fn run(command: Command) -> Result<Answer> {
    match command {
        Command::Get(target) => get(&target.connect().await?).await,
        Command::Set {
            target,
            position,
            patience,
        } => {
            let (checkpoint, notation) = position.into_checkpoint(target.kind())?;
            let target = target.connect().await?;
            if let Some(notation) = notation {
                require_notation(&target, notation).await?;
            }
            set(&target, &checkpoint, patience).await
        }
        Command::Reset {
            target: Some(target),
            patience,
            ..
        } => reset(&target.connect().await?, patience).await,
        Command::Reset { target: None, .. } => bail!(InvalidSpec, "give KIND/NAME, or -f FILE"),
    }
}

impl Position {
    fn into_checkpoint(self, kind: Kind) -> Result<(Checkpoint, Option<Notation>)> {
        if let Some(file) = self.file {
            let checkpoint = read(&file, kind)
                .map_err(|cause| error!(InvalidSpec, "{}: {cause}", file.display()))?;
            return Ok((checkpoint, None));
        }
        let (notation, stream) = match (self.lsn, self.gtid) {
            (Some(lsn), _) => (Notation::Lsn, Some(StreamCheckpoint::after(lsn))),
            (_, Some(gtids)) => (Notation::Gtid, Some(StreamCheckpoint::after(gtids))),
            _ => (Notation::Scn, self.scn.map(StreamCheckpoint::at)),
        };
        if kind == Kind::SyncJob {
            bail!(
                InvalidSpec,
                "--{} is for a CdcStream; give a SyncJob its position with -f",
                notation.name()
            );
        }
        let checkpoint = Checkpoint {
            stream,
            ..Checkpoint::default()
        };
        Ok((checkpoint, Some(notation)))
    }
}

/// The stream would refuse it too, but only when its own position is gone.
async fn require_notation(target: &Target, given: Notation) -> Result<()> {
    let shown = target.get().await?.1.stream.unwrap_or_default();
    let places = [
        (Notation::Scn, shown.scn),
        (Notation::Lsn, shown.lsn),
        (Notation::Gtid, shown.gtid),
    ];
    match places.into_iter().find(|(_, place)| place.is_some()) {
        Some((own, _)) if own != given => bail!(
            InvalidSpec,
            "{} takes --{}; if its source is now of another kind, reset the checkpoint first",
            target.id,
            own.name()
        ),
        _ => Ok(()),
    }
}

async fn locate(target: &Target) -> Result<(StateObjects, StoreKind)> {
    let Some(store) = target.get().await?.1.store() else {
        bail!(
            StateUnavailable,
            "the operator has not set up {0} yet; see `redoflow status {0}`",
            target.id
        )
    };
    Ok((StateObjects::new(&target.client, &target.id), store))
}

async fn get(target: &Target) -> Result<Answer> {
    let (objects, store) = locate(target).await?;
    let checkpoint = json!(objects.get(store).await?.state()?.checkpoint);
    Ok(Answer::new(
        format!("{checkpoint:#}"),
        json!({"checkpoint": checkpoint}),
    ))
}

fn read(file: &Path, kind: Kind) -> Result<Checkpoint, Box<dyn std::error::Error>> {
    let input: Box<dyn Read> = if file == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file)?)
    };
    let mut bytes = Vec::new();
    input.take(MOST_BYTES).read_to_end(&mut bytes)?;
    // PowerShell saves what `get` prints as UTF-16, with a byte order mark.
    Ok(Checkpoint::requested(
        encoding_rs::UTF_8.decode(&bytes).0.as_bytes(),
        kind,
    )?)
}

async fn set(target: &Target, checkpoint: &Checkpoint, patience: Patience) -> Result<Answer> {
    let (objects, store) = locate(target).await?;
    let request = json!(checkpoint).to_string().into_bytes();
    let file_request = |_: &mut _, object: &mut redoflow_crds::cluster::StateObject| {
        object.set_request(Some(request.clone()));
        Ok::<(), Error>(())
    };
    objects.update(store, file_request).await?;
    wait_until_applied(target, patience).await?;
    Ok(done(target, "has the new position"))
}

async fn reset(target: &Target, patience: Patience) -> Result<Answer> {
    let token = new_token();
    target
        .patch(json!({"metadata": {"annotations": {RESET_ANNOTATION: token}}}))
        .await?;
    let is_seen = async || {
        Ok(target
            .get()
            .await?
            .1
            .last_reset
            .filter(|last| *last == token))
    };
    target.wait_for("the operator", patience, is_seen).await?;
    wait_until_applied(target, patience).await?;
    Ok(done(target, "has been reset"))
}

async fn wait_until_applied(target: &Target, patience: Patience) -> Result<()> {
    let is_applied = async || {
        let (objects, store) = locate(target).await?;
        Ok(objects
            .find(store)
            .await?
            .filter(|object| object.request().is_none())
            .map(drop))
    };
    target
        .wait_for("the writer to end", patience, is_applied)
        .await
}
