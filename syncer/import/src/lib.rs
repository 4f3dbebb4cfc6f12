//! Turns a DataX, Chunjun or Flink CDC job, or a Debezium connector, into resources. It connects to
//! nothing.
//!
//! ```text
//! JSON ------> json_job --+-> Draft -> bounds -> variables -> Resource
//! JSON ------> debezium --+
//! Flink SQL -> flink -----+
//! ```
//!
//! What would change the rows if it were left out is refused. Anything else that is left out is
//! named in a note.

mod bounds;
mod endpoint;
mod flink;
mod json_job;
mod log;
mod options;
mod reading;
mod sql;
mod transformers;
mod variables;

use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::{
    CdcStream, CdcStreamSpec, Common, CreateTables, JobTable, MAX_NAME_LENGTH, Resource, RunPolicy,
    Start, StreamTable, SyncJob, SyncJobSpec,
};

pub use self::endpoint::Login;
use self::endpoint::Place;
use self::log::debezium;

#[derive(Default)]
pub struct Imported {
    pub resources: Vec<Resource>,
    /// The Secrets that they name.
    pub logins: Vec<Login>,
    /// What the user must know or do. None holds a password.
    pub notes: Vec<String>,
}

/// One resource, before it has a name.
struct Draft {
    source: Place,
    target: Place,
    common: Common,
    work: Work,
}

enum Work {
    Copy(Box<JobTable>),
    Follow(Vec<StreamTable>, Start),
}

/// `name` may be any text, such as a file's name.
pub fn import(text: &str, name: &str, schedule: Option<&str>) -> Result<Imported> {
    import_at(text, None, name, schedule)
}

/// `offsets` are a Debezium connector's, from which the stream is to go on.
pub fn import_at(
    text: &str,
    offsets: Option<&str>,
    name: &str,
    schedule: Option<&str>,
) -> Result<Imported> {
    let mut imported = Imported::default();
    let is_json = text.trim_start().starts_with(['{', '[']) || text.trim_start().starts_with("//");
    let is_json = is_json || sql::code(text).starts_with('{');
    let document = is_json.then(|| json_job::parse(text)).transpose()?;
    let offsets = offsets.map(json_job::parse).transpose();
    let offsets = offsets.map_err(|error| error.at("--offsets"))?;
    let notes = &mut imported.notes;
    let drafts = match (document.as_ref().and_then(debezium::settings), document) {
        (Some(connector), _) => vec![debezium::read(connector, offsets.as_ref(), notes)?],
        _ if offsets.is_some() => bail!(InvalidSpec, "--offsets is for a Debezium connector"),
        (None, Some(document)) => json_job::read(document, notes)?,
        (None, None) => flink::read(text, notes)?,
    };
    let has_statements = |draft: &Draft| match &draft.work {
        Work::Copy(table) => !(table.pre_sql.is_empty() && table.post_sql.is_empty()),
        Work::Follow(..) => false,
    };
    let count = drafts.len();
    if count > 1 && drafts.iter().any(has_statements) {
        let order =
            format!("the job reads {count} databases or schemas, and became as many SyncJobs");
        if schedule.is_some() {
            bail!(
                InvalidSpec,
                "{order}, which preSql and postSql need run in order; import it without --schedule"
            );
        }
        imported.notes.push(format!(
            "{order}; trigger them in order, as the first has preSql and the last postSql"
        ));
    }
    for (index, draft) in drafts.into_iter().enumerate() {
        let suffix = if count > 1 {
            format!("-{}", index + 1)
        } else {
            String::new()
        };
        imported.add(draft, &object_name(name, &suffix), schedule)?;
    }
    let mut seen = std::collections::HashSet::new();
    imported.notes.retain(|note| seen.insert(note.clone()));
    Ok(imported)
}

impl Imported {
    fn add(&mut self, draft: Draft, name: &str, schedule: Option<&str>) -> Result<()> {
        let has_tables = draft.target.endpoint.kafka.is_none();
        let mut common = Common {
            source: draft.source.into_endpoint(&format!("{name}-source"), self),
            target: draft.target.into_endpoint(&format!("{name}-target"), self),
            create_tables: has_tables.then_some(CreateTables::Never),
            ..draft.common
        };
        common.parallelism = common
            .parallelism
            .map(|connections| connections.clamp(1, 64));
        let resource = match draft.work {
            Work::Copy(table) => {
                let mut spec = SyncJobSpec {
                    common,
                    tables: vec![*table],
                    schedule: schedule.map(str::to_owned),
                    run_policy: schedule.is_none().then_some(RunPolicy::Manual),
                    ..SyncJobSpec::default()
                };
                bounds::to_watermark(&mut spec, &mut self.notes);
                variables::declare(&mut spec, &mut self.notes);
                Resource::from(SyncJob::new(name, spec))
            }
            Work::Follow(..) if schedule.is_some() => {
                bail!(
                    InvalidSpec,
                    "the job becomes a CdcStream, which runs all the time; leave out --schedule"
                )
            }
            Work::Follow(tables, start) => {
                let spec = CdcStreamSpec {
                    common,
                    tables,
                    start: Some(start),
                    ..CdcStreamSpec::default()
                };
                if let Some(variable) =
                    variables::names(&serde_json::json!(spec).to_string()).first()
                {
                    bail!(
                        InvalidSpec,
                        "a CdcStream has no variables; write the value of ${{{variable}}} in the job"
                    );
                }
                Resource::from(CdcStream::new(name, spec))
            }
        };
        let faults = resource.validate().into_iter();
        Error::all(faults.map(|fault| {
            error!(
                InvalidSpec,
                "it would give {}: {}", fault.path, fault.message
            )
        }))?;
        self.resources.push(resource);
        Ok(())
    }
}

/// A name that loses letters ends in a digest, so that two files never share one resource and its
/// position.
fn object_name(text: &str, suffix: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let words: Vec<&str> = lower
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let name = words.join("-");
    let room = MAX_NAME_LENGTH - suffix.len();
    if text.is_ascii() && (1..=room).contains(&name.len()) {
        return name + suffix;
    }
    let kept = name[..name.len().min(room - 9)].trim_end_matches('-');
    format!(
        "{}-{}{suffix}",
        if kept.is_empty() { "job" } else { kept },
        &redoflow_core::names::digest([text])[..8]
    )
}

#[cfg(test)]
mod tests;
