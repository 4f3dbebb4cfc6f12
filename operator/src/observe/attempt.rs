//! One account of each run, check and comparison, from its Job and its report together.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use redoflow_crds::cluster::{TASK_LABEL, Task, Trigger};
use redoflow_crds::state::report::{Inputs, Problem, Report, Run};
use redoflow_crds::{Kind, Reason};

use super::{annotation, trouble};
use crate::children::{
    GENERATION_ANNOTATION, OPTIONS_ANNOTATION, SECRETS_ANNOTATION, TEMPLATE_ANNOTATION,
};

/// What Kubernetes knows of a Job.
#[derive(Clone, Debug, Default)]
pub struct JobFacts {
    pub name: String,
    pub task: Option<Task>,
    pub inputs: Inputs,
    pub template: String,
    pub options: String,
    /// The `--table` among them.
    pub table: Option<String>,
    pub created: Timestamp,
    pub ended: Option<Timestamp>,
    pub completed: bool,
    /// The operator started it, and so removes it.
    pub launched: bool,
    /// It is active, with a worker that has never had a pod.
    pub lacks_pods: bool,
    pub has_running_pod: bool,
    /// Only pods that are [`trouble::stranded_since`] then keep it open.
    pub stranded_since: Option<Timestamp>,
    pub trouble: Option<Problem>,
}

impl JobFacts {
    pub fn new(job: &Job, pods: &[&Pod]) -> Self {
        let text = |key| annotation(&job.metadata, key).to_owned();
        let mut conditions = job
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let end = conditions
            .find(|it| it.status == "True" && matches!(it.type_.as_str(), "Complete" | "Failed"));
        let index = |pod: &Pod| {
            annotation(&pod.metadata, "batch.kubernetes.io/job-completion-index").to_owned()
        };
        let has_successor = |pod: &Pod, phases: &[&str]| {
            trouble::has_ended(pod)
                && pods
                    .iter()
                    .any(|it| index(it) == index(pod) && phases.contains(&trouble::phase(it)))
        };
        // A crash is over once its worker runs again. Running out of memory is over only when it
        // has succeeded.
        let troubles = pods.iter().filter_map(|pod| {
            let problem = trouble::of(pod)?;
            let cures: &[&str] = if problem.reason.needs_person() {
                &["Succeeded"]
            } else {
                &["Succeeded", "Running"]
            };
            (!has_successor(pod, cures)).then_some(problem)
        });
        let indexes: std::collections::BTreeSet<String> =
            pods.iter().map(|pod| index(pod)).collect();
        let workers = job
            .spec
            .as_ref()
            .and_then(|spec| spec.completions)
            .unwrap_or(1);
        let lacks_pods = end.is_none() && indexes.len() < workers as usize;
        let open_pods = pods.iter().filter(|pod| !trouble::has_ended(pod));
        let stranded: Option<Vec<Timestamp>> =
            open_pods.map(|pod| trouble::stranded_since(pod)).collect();
        JobFacts {
            name: job.name_any(),
            task: job
                .labels()
                .get(TASK_LABEL)
                .and_then(|task| task.parse().ok()),
            inputs: Inputs {
                generation: text(GENERATION_ANNOTATION).parse().unwrap_or_default(),
                secret_versions: text(SECRETS_ANNOTATION),
                trigger: None,
            },
            template: text(TEMPLATE_ANNOTATION),
            options: text(OPTIONS_ANNOTATION),
            // A stream's comparison has no option that a SyncJob's lacks.
            table: Trigger::parse(&text(OPTIONS_ANNOTATION), Kind::SyncJob)
                .ok()
                .and_then(|options| options.table),
            created: job
                .creation_timestamp()
                .map(|time| time.0)
                .unwrap_or_default(),
            ended: end.map(|end| {
                end.last_transition_time
                    .as_ref()
                    .map(|time| time.0)
                    .unwrap_or_default()
            }),
            completed: end.is_some_and(|end| end.type_ == "Complete"),
            launched: job
                .owner_references()
                .iter()
                .any(|owner| owner.api_version.starts_with("redoflow.dev/")),
            lacks_pods,
            stranded_since: stranded
                .filter(|_| end.is_none() && !lacks_pods)
                .and_then(|times| times.into_iter().max()),
            has_running_pod: pods.iter().any(|pod| trouble::phase(pod) == "Running"),
            trouble: troubles
                .min_by_key(|problem| (!problem.reason.needs_person(), problem.message.clone())),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Attempt<'a> {
    pub job: &'a str,
    pub task: Task,
    /// It is about this table alone.
    pub table: Option<&'a str>,
    pub inputs: &'a Inputs,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// Once it has ended, why it failed. Before that, what is holding it up.
    pub problem: Option<Problem>,
    /// `None` if no pod has reported.
    pub run: Option<&'a Run>,
}

impl Attempt<'_> {
    pub fn is_active(&self) -> bool {
        self.ended.is_none()
    }

    /// Whether it was made with this spec and these Secrets.
    pub fn has_inputs(&self, inputs: &Inputs) -> bool {
        self.inputs.generation == inputs.generation
            && self.inputs.secret_versions == inputs.secret_versions
    }
}

/// Oldest first.
pub fn attempts<'a>(report: &'a Report, jobs: &'a [JobFacts], now: Timestamp) -> Vec<Attempt<'a>> {
    let reported = report
        .work()
        .map(|(task, run)| reported(task, run, jobs.iter().find(|job| job.name == run.job), now));
    let unreported = jobs
        .iter()
        .filter(|job| report.run_of(&job.name).is_none() && !job.completed)
        .filter_map(|job| {
            let task = job.task?;
            let oldest = report
                .work()
                .find(|(other, _)| *other == task)
                .map(|(_, run)| run.started);
            let forgotten =
                job.ended.is_some() && oldest.is_some_and(|oldest| job.created < oldest);
            let problem = job
                .trouble
                .clone()
                .or_else(|| job.ended.map(|_| cut_short(&job.name)));
            let JobFacts {
                name,
                inputs,
                created,
                ended,
                ..
            } = job;
            (!forgotten).then_some(Attempt {
                job: name,
                task,
                table: job.table.as_deref(),
                inputs,
                started: *created,
                ended: *ended,
                problem,
                run: None,
            })
        });
    let mut all: Vec<Attempt> = reported.chain(unreported).collect();
    all.sort_by_key(|attempt| attempt.started);
    all
}

fn reported<'a>(task: Task, run: &'a Run, job: Option<&JobFacts>, now: Timestamp) -> Attempt<'a> {
    let silent = run.heartbeats().find(|heartbeat| heartbeat.is_silent(now));
    let may_go_on = match job {
        Some(job) => job.ended.is_none(),
        // Either the cache is behind, or the Job was deleted.
        None => silent.is_none() && run.heartbeats().any(|heartbeat| !heartbeat.finished),
    };
    let will_be_retried = task != Task::Check
        && run
            .heartbeats()
            .filter_map(|heartbeat| heartbeat.failure.as_ref())
            .any(|it| it.reason.is_worth_a_new_pod());
    let active = may_go_on && (!run.is_finished() || will_be_retried);

    let trouble = job.and_then(|job| job.trouble.clone());
    let lasting_trouble = trouble
        .clone()
        .filter(|problem| problem.reason.needs_person());
    let failure = lasting_trouble
        .or_else(|| run.failure().cloned())
        .or(trouble);
    let problem = if run.succeeded() {
        None
    } else if active {
        let silence = silent.map(|heartbeat| not_responding(&heartbeat.pod, heartbeat.time));
        failure.or(silence).or_else(|| {
            run.heartbeats()
                .find_map(|heartbeat| heartbeat.retrying.clone())
        })
    } else {
        Some(failure.unwrap_or_else(|| cut_short(&run.job)))
    };
    let ended = (!active).then(|| run.last_heard());
    Attempt {
        job: &run.job,
        task,
        table: run.table.as_deref(),
        inputs: &run.inputs,
        started: run.started,
        ended,
        problem,
        run: Some(run),
    }
}

pub fn not_responding(pod: &str, since: Timestamp) -> Problem {
    let fix = "check its node, and that it can reach the API server";
    Problem::new(
        Reason::NotResponding,
        format!("pod {pod} has not reported since {since:.0}; {fix}"),
    )
}

fn cut_short(job: &str) -> Problem {
    Problem::new(
        Reason::Interrupted,
        format!("Job {job} or its pods were removed before it finished"),
    )
}
