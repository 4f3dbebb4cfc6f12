//! Outside a cluster, resources and Secrets come from files, and the state is a file too.

use std::path::PathBuf;
use std::sync::Arc;

use redoflow_core::db::{Pool, Role, Settings};
use redoflow_core::{Error, Reason, Result};
use redoflow_crds::Resource;
use redoflow_engine::context::{Options, Selection, parse_at};
use redoflow_engine::plan::Plan;
use redoflow_engine::progress::Progress;
use redoflow_engine::state::FileStore;
use redoflow_engine::{Context, job, stream, verify};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::answer::Answer;
use crate::manifest::Manifests;

const DEFAULT_STATE: &str = ".redoflow";

#[derive(clap::Args)]
pub(super) struct Files {
    /// Resources and their Secrets; may be repeated, and `-` is standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where positions are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE)]
    state: PathBuf,
    /// Where data that outgrows memory goes [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// The scheduled time from which a SyncJob's variables count; without an offset it is in
    /// spec.timeZone
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    ReadOnly,
    /// Holds the state's lock, so that no other local writer runs.
    Write,
    /// `Write`, where a stream that holds the lock can do the work itself.
    Repair,
    /// `Write`, also to a state that cannot be read.
    Reset,
}

/// One resource, ready to be worked on.
pub struct Local {
    pub resource: Resource,
    pub context: Context,
}

impl Files {
    pub fn new(files: Vec<PathBuf>, state: Option<PathBuf>) -> Self {
        Files {
            files,
            state: state.unwrap_or_else(|| DEFAULT_STATE.into()),
            spool: None,
            at: None,
        }
    }

    /// Every resource in the files, or all that is wrong with them.
    pub fn open(
        &self,
        access: Access,
        options: &Options,
        stop: &CancellationToken,
    ) -> Result<Vec<Local>> {
        self.open_loaded(&Manifests::load(&self.files)?, access, options, stop)
    }

    pub fn open_loaded(
        &self,
        manifests: &Manifests,
        access: Access,
        options: &Options,
        stop: &CancellationToken,
    ) -> Result<Vec<Local>> {
        let mut opened = Vec::new();
        let mut faults = Vec::new();
        for resource in &manifests.resources {
            match self.context(manifests, resource, access) {
                Ok(context) => {
                    let options = Options {
                        at: self.at(resource)?,
                        ..options.clone()
                    };
                    let context = Context {
                        options,
                        stop: stop.child_token(),
                        ..context
                    };
                    opened.push(Local {
                        resource: resource.clone(),
                        context,
                    });
                }
                Err(fault) => faults.push(fault.at(title(resource))),
            }
        }
        Error::all(faults).map(|()| opened)
    }

    fn at(&self, resource: &Resource) -> Result<Option<jiff::Timestamp>> {
        let (Some(text), Resource::SyncJob(job)) = (&self.at, resource) else {
            return Ok(None);
        };
        parse_at(
            text,
            job.spec.time_zone().unwrap_or(jiff::tz::TimeZone::UTC),
        )
        .map(Some)
    }

    fn context(
        &self,
        manifests: &Manifests,
        resource: &Resource,
        access: Access,
    ) -> Result<Context> {
        let source = manifests.settings(resource, Role::Source)?;
        let target = manifests.settings(resource, Role::Target)?;
        let kind = resource.kind().lowercase();
        let name = resource.name();
        let namespace = resource
            .metadata()
            .namespace
            .as_deref()
            .unwrap_or("default");
        let path = self.state.join(format!("{namespace}.{name}.{kind}.json"));
        let store = match access {
            Access::ReadOnly => FileStore::read(&path),
            Access::Write | Access::Repair => FileStore::lock(&path),
            Access::Reset => FileStore::salvage(&path),
        };
        let store = store.map_err(|error| match (error.reason, access, resource) {
            (Reason::RunsOverlapping, Access::Repair, Resource::CdcStream(_)) => {
                verify::running(name)
            }
            _ => error,
        });
        Ok(Context {
            writer: format!("{kind}/{namespace}/{name}"),
            selections: Selection::all(resource),
            source,
            target,
            store: Arc::new(store?),
            spool: self.spool.clone().unwrap_or_else(std::env::temp_dir),
            stop: CancellationToken::new(),
            progress: Arc::default(),
            options: Options::default(),
        })
    }
}

impl Local {
    pub fn title(&self) -> String {
        title(&self.resource)
    }

    /// The plan, with every problem in it.
    pub async fn check(&self) -> Result<Plan> {
        match &self.resource {
            Resource::SyncJob(it) => job::check(&it.spec, &self.context).await,
            Resource::CdcStream(it) => stream::check(&it.spec, &self.context).await,
        }
    }

    /// Logs in to the target alone.
    pub async fn open_target(&self) -> Result<Pool> {
        let endpoint = match &self.resource {
            Resource::SyncJob(it) => {
                job::resolve_variables(&it.spec, &self.context)
                    .await?
                    .common
                    .target
            }
            Resource::CdcStream(it) => it.spec.common.target.clone(),
        };
        Pool::open(&Settings {
            endpoint,
            spool: Some(self.context.spool.clone()),
            ..self.context.target.clone()
        })
        .await
    }

    /// Adds the resource's name, the run's ID, its warnings and its errors to what a command found.
    pub fn answer(&self, found: Answer, errors: impl IntoIterator<Item = Error>) -> Answer {
        let mut json = json!({"kind": self.resource.kind().name(), "name": self.resource.name()});
        for (name, value) in found.json.as_object().into_iter().flatten() {
            json[name] = value.clone();
        }
        json["warnings"] = json!(warnings(&self.context.progress));
        let mut text = found.text.clone();
        if let Some(run) = self.context.progress.figures().run {
            json["run"] = json!(run);
            text += &format!("\nThis was run {run}, which `redoflow undo` can take back.");
        }
        Answer {
            text,
            json,
            ..found
        }
        .with_errors(errors.into_iter().map(|error| error.at(self.title())))
    }
}

fn title(resource: &Resource) -> String {
    format!("{}/{}", resource.kind().name(), resource.name())
}

fn warnings(progress: &Progress) -> Vec<Error> {
    progress
        .figures()
        .warnings
        .iter()
        .map(|((reason, _), message)| Error::new(*reason, message))
        .collect()
}

/// The first SIGINT or SIGTERM asks for an orderly end, and a second one insists.
pub(super) fn stop_on_signal() -> CancellationToken {
    let stop = CancellationToken::new();
    let listen = |kind| signal(kind).expect("a process can handle its own signals");
    let mut interrupt = listen(SignalKind::interrupt());
    let mut terminate = listen(SignalKind::terminate());
    let stopper = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stopper.is_cancelled() {
                std::process::exit(1);
            }
            stopper.cancel();
        }
    });
    stop
}
