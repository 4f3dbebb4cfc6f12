//! The command that pods run. It waits for its turn, does the work of `redoflow run`, `check` or
//! `verify` with the state in a ConfigMap or Secret, and meanwhile reports there for the operator.

mod heartbeat;
mod http;
mod job;
mod lease;
mod question;
mod release;
mod store;
mod stream;
mod work;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Client, Config};
use redoflow_core::db::{Role, Secret, Settings};
use redoflow_core::printable::{self, Printable};
use redoflow_core::{Result, error};
use redoflow_crds::Endpoint;
use redoflow_crds::cluster::{EXIT_FOR_GOOD, MOUNTS, SPOOL, Task};
use redoflow_crds::state::report::Inputs;
use redoflow_engine::Context;
use redoflow_engine::context::Options;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use self::lease::Lease;
pub use self::question::ANSWER_PREFIX;
use crate::cli::Question;
use crate::cluster::from_cluster;

#[derive(clap::Args, Clone, Debug)]
pub struct Args {
    task: Task,
    /// The mounted spec must be at least this new
    #[arg(long)]
    generation: i64,
    #[arg(long)]
    secret_versions: String,
    #[arg(long, default_value_t = 1)]
    workers: usize,
    #[arg(long)]
    full: bool,
    #[arg(long)]
    at: Option<Timestamp>,
    #[arg(long)]
    table: Option<String>,
    /// For an undo: the earliest run to take back
    #[arg(long)]
    run: Option<redoflow_crds::state::undo::RunId>,
    #[arg(long, env = "JOB_COMPLETION_INDEX", default_value_t = 0)]
    index: usize,
    #[arg(long, env = "POD_NAME")]
    pod: String,
    #[arg(long, env = "JOB_NAME", default_value = "")]
    job: String,
    /// From `redoflow check KIND/NAME`, as JSON
    #[arg(long, value_parser = question::parse)]
    question: Option<Question>,
    #[command(flatten)]
    release: release::Args,
}

struct Pod {
    args: Args,
    client: Client,
    /// Set by SIGTERM.
    stop: CancellationToken,
    live: http::Live,
}

pub async fn run(args: Args) -> ExitCode {
    let filter = EnvFilter::try_from_env("REDOFLOW_LOG").unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_env_filter(filter);
    logs.with_writer(|| Printable(std::io::stdout())).init();
    let Err(error) = serve(args).await else {
        return ExitCode::SUCCESS;
    };
    tracing::error!(reason = %error.reason, "{error}");
    // The operator reads this if the report could not be saved.
    let last_words = format!("{}: {}", error.reason, error.message.replace('\n', "; "));
    let _ = std::fs::write("/dev/termination-log", printable::line(&last_words));
    if error.reason.is_worth_a_new_pod() {
        ExitCode::FAILURE
    } else {
        EXIT_FOR_GOOD.into()
    }
}

async fn serve(args: Args) -> Result<()> {
    let internal =
        |cause: &dyn std::fmt::Display| error!(InternalError, "cannot start in this pod: {cause}");
    let stop = CancellationToken::new();
    let mut terminate = signal(SignalKind::terminate()).map_err(|cause| internal(&cause))?;
    let stopper = stop.clone();
    tokio::spawn(async move { terminate.recv().await.inspect(|()| stopper.cancel()) });

    let live = http::serve().await.map_err(|cause| internal(&cause))?;
    if args.task == Task::Release {
        return release::run(args.release, &stop).await;
    }
    let mut config = Config::incluster().map_err(|cause| internal(&cause))?;
    config.connect_timeout = Some(Duration::from_secs(5));
    config.read_timeout = Some(Duration::from_secs(15));
    let pod = Arc::new(Pod {
        args,
        client: config.try_into().map_err(from_cluster)?,
        stop,
        live,
    });
    if let Some(question) = pod.args.question {
        question::answer(&pod, question).await;
        Ok(())
    } else if pod.args.task == Task::Stream {
        stream::run(&pod).await
    } else {
        job::run(&pod).await
    }
}

impl Pod {
    fn context(&self, lease: &Lease, options: Options) -> Context {
        let common = lease.resource.common();
        Context {
            writer: format!(
                "{}/{}/{}",
                lease.id.kind.lowercase(),
                lease.id.namespace,
                lease.id.name
            ),
            selections: redoflow_engine::context::Selection::all(&lease.resource),
            source: settings(Role::Source, &common.source),
            target: settings(Role::Target, &common.target),
            store: lease.store.clone(),
            spool: PathBuf::from(SPOOL),
            stop: self.stop.child_token(),
            progress: Arc::default(),
            options,
        }
    }

    fn inputs(&self, lease: &Lease) -> Inputs {
        let requests = &lease.report.requests;
        Inputs {
            generation: lease.resource.metadata().generation.unwrap_or_default(),
            secret_versions: self.args.secret_versions.clone(),
            trigger: if self.args.task == Task::Stream {
                requests.restart.clone()
            } else {
                requests.trigger.clone()
            },
        }
    }
}

fn settings(role: Role, endpoint: &Endpoint) -> Settings {
    let mounted = |folder: String| Secret::Mounted(Path::new(MOUNTS).join(folder));
    Settings {
        role,
        endpoint: endpoint.clone(),
        secret: endpoint
            .secret_ref
            .as_ref()
            .map(|_| mounted(role.to_string())),
        tls: endpoint
            .tls
            .as_ref()
            .and_then(|tls| tls.secret_ref.as_ref())
            .map(|_| mounted(format!("{role}-tls"))),
        connector: Arc::new(crate::connectors::open),
        log_reader: None,
        spool: None,
    }
}
