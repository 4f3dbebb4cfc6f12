//! `redoflow checkpoint reset -f`.

use redoflow_core::db::Product;
use redoflow_core::{Error, Result};
use redoflow_crds::Kind;
use redoflow_crds::state::slot::release_sql;
use redoflow_engine::context::Options;
use redoflow_engine::state::{Checkpoint, State};
use redoflow_engine::stream::{release_slot, source_settings};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::local::{Access, Files, Local};
use crate::answer::Answer;
use crate::cluster::control::LocalReset;

pub(super) async fn reset(args: &LocalReset) -> Result<Answer> {
    let files = Files::new(args.files.clone(), args.state.clone());
    let mut answers = Vec::new();
    for local in files.open(
        Access::Reset,
        &Options::default(),
        &CancellationToken::new(),
    )? {
        answers.push(match reset_one(&local).await {
            Ok(answer) => local.answer(answer, []),
            Err(error) => local.answer(Answer::default(), [error]),
        });
    }
    Ok(Answer::list(answers))
}

/// The position goes first, so that none is ever left without its slot.
async fn reset_one(local: &Local) -> Result<Answer> {
    let forget = |state: &mut State| {
        state.checkpoint.replace(Checkpoint::default());
        Ok(())
    };
    let saved = local.context.store.update(&forget).await?.checkpoint;
    let mut notes = Vec::new();
    let dropped = release(local, &saved.log_reader, &mut notes).await?;
    let mut text = format!("{} has been reset.", local.title());
    if !dropped.is_empty() {
        text += &format!(" Dropped in the source: {}.", dropped.join(", "));
    }
    Ok(Answer {
        notes,
        ..Answer::new(text, json!({"dropped": dropped}))
    })
}

/// A stream whose state is lost has no `saved_name`, and may yet have a slot.
async fn release(local: &Local, saved_name: &str, notes: &mut Vec<String>) -> Result<Vec<String>> {
    let context = &local.context;
    let may_have_slot = local.resource.kind() == Kind::CdcStream
        && matches!(Product::of(&context.source), Ok(Product::Postgres));
    if !may_have_slot && saved_name.is_empty() {
        return Ok(Vec::new());
    }
    let source = source_settings(context).await?;
    let name = source.log_reader.as_deref().unwrap_or_default();
    let sql = release_sql(name);
    let dropped = match may_have_slot {
        true => release_slot(&source).await.map_err(|error| {
            let rest = "the position is forgotten, but a slot may be holding WAL";
            let message = format!("{error}; {rest}. Try again, or run in the source: {sql}");
            Error::new(error.reason, message)
        })?,
        false => Vec::new(),
    };
    if dropped.is_empty() && !saved_name.is_empty() && !source.endpoint.is_set_up_by_dba() {
        notes.push(format!(
            "this source has no slot {name}; if the stream read another server before, run there: {sql}"
        ));
    }
    let forget_name = |state: &mut State| {
        state.checkpoint.log_reader.clear();
        Ok(())
    };
    context.store.update(&forget_name).await?;
    Ok(dropped)
}
