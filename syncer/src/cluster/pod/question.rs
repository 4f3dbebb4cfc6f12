//! Answers `redoflow check KIND/NAME` in the pod's log. It leaves the resource's status alone.

use std::time::Duration;

use redoflow_core::{Result, printable};
use redoflow_engine::context::Options;
use serde_json::json;

use super::Pod;
use super::lease::Lease;
use super::work::refuse_file;
use crate::answer::Answer;
use crate::cli::{Local, Question};

/// Begins the line that has the [`Answer`].
pub const ANSWER_PREFIX: &str = "answer: ";
/// The kubelet may take this long to mount a new spec.
const WAIT_FOR_SPEC: Duration = Duration::from_secs(90);

pub fn parse(json: &str) -> serde_json::Result<Question> {
    serde_json::from_str(json)
}

pub async fn answer(pod: &Pod, question: Question) {
    let answer = match open(pod).await {
        Ok(local) => question.answer(&local).await,
        Err(error) => Answer::from(error),
    };
    println!(
        "{ANSWER_PREFIX}{}",
        printable::line(&json!(answer).to_string())
    );
}

async fn open(pod: &Pod) -> Result<Local> {
    let lease = match tokio::time::timeout(WAIT_FOR_SPEC, Lease::wait(pod)).await {
        Ok(Some(lease)) => lease,
        _ => Lease::take(pod).await?,
    };
    let context = pod.context(&lease, Options::default());
    refuse_file(&context.source)?;
    refuse_file(&context.target)?;
    Ok(Local {
        resource: lease.resource,
        context,
    })
}
