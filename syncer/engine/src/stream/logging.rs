//! What the log says about each column that a route reads.

use std::collections::BTreeSet;

use redoflow_core::data::Column;
use redoflow_core::log::{LogDialect, Logged, Logging, OldKeys, ROWID, Stored, as_advice};
use redoflow_core::{Result, bail, error};
use redoflow_crds::WriteMode;

use super::route::source_key;
use crate::plan::{TableMapping, TargetPlan};
use crate::transform::{Output, Source};

pub(super) fn logging_of(
    target_plan: &TargetPlan,
    mapping: &TableMapping,
    stored: &Stored,
    log: &dyn LogDialect,
) -> Logging {
    let inputs: Vec<&Column> = mapping
        .rows
        .scan
        .items
        .iter()
        .map(|(_, column)| column)
        .collect();
    let is_former = |index: &usize| {
        inputs[*index].name != ROWID && mapping.table.column(&inputs[*index].name).is_none()
    };
    let former: Vec<usize> = (0..inputs.len()).filter(is_former).collect();
    let columns = mapping
        .table
        .columns
        .iter()
        .chain(former.iter().map(|index| inputs[*index]));
    let place = |column: &Column| {
        (
            column.name.clone(),
            inputs.iter().position(|input| input.name == column.name),
        )
    };
    let logged: Vec<Logged> = inputs
        .iter()
        .map(|input| log.logged(input, stored))
        .collect();
    // A NULL in a NOT NULL column shows the gap by itself, so that common case needs no preview.
    let may_lack = |(logged, input): (&Logged, &&Column)| match logged {
        Logged::Always | Logged::Sometimes => false,
        Logged::UnlessDefault => input.nullable,
        _ => true,
    };
    let has_gaps = logged.iter().zip(&inputs).any(may_lack) || !stored.extended_strings.is_empty();
    let needs_source_key = target_plan.is_idempotent()
        || stored.is_index_organized
        || logged.iter().any(|logged| *logged != Logged::Always);
    let finding = if needs_source_key {
        source_key(mapping)
    } else {
        Vec::new()
    };
    Logging {
        has_gaps,
        places: columns.map(place).collect(),
        inputs: logged,
        former,
        can_do_without: (0..inputs.len())
            .map(|input| can_do_without(target_plan, mapping, input, &finding))
            .collect(),
        extended: stored.extended_strings.clone(),
        has_row_ids: log.flashback().is_some() && !stored.is_index_organized,
    }
}

/// `finding` has the inputs by which a row may have to be found in the source.
fn can_do_without(
    target_plan: &TargetPlan,
    mapping: &TableMapping,
    input: usize,
    finding: &[usize],
) -> bool {
    let mut outputs = mapping.rows.transform.outputs.iter().enumerate();
    let takes_null = outputs.all(|(place, output)| match output.source {
        Source::Input(own) if own == input => {
            output.column.nullable && !target_plan.write.key.contains(&place)
        }
        _ => true,
    });
    let (_, column) = &mapping.rows.scan.items[input];
    column.nullable || takes_null && !finding.contains(&input)
}

/// The inputs for which neither the source's present value nor the target's own can stand, since
/// the change that would put it right may never be applied.
fn inputs_kept_as_they_were(target_plan: &TargetPlan, mapping: &TableMapping) -> Vec<usize> {
    let transform = &mapping.rows.transform;
    let keeps_rows = target_plan.keeps_deleted_rows();
    if target_plan.may_hold_back_updates() || keeps_rows && transform.filter.is_some() {
        return (0..mapping.rows.scan.items.len()).collect();
    }
    let in_expression = |output: &Output| match &output.source {
        Source::Expression(expression) if keeps_rows => expression.columns(),
        _ => Vec::new(),
    };
    transform.outputs.iter().flat_map(in_expression).collect()
}

/// For a source with [`redoflow_core::log::Obstacles::lacks_generated_values`].
pub(super) fn refuse_generated_values(
    target_plan: &TargetPlan,
    mapping: &TableMapping,
) -> Result<()> {
    let inputs = inputs_kept_as_they_were(target_plan, mapping).into_iter();
    let mut columns = inputs.map(|input| &mapping.rows.scan.items[input].1);
    match columns.find(|column| column.generated) {
        Some(column) if target_plan.is_idempotent() => bail!(
            Unsupported,
            "the log lacks the generated {} of {}, and the target can keep a state that the source \
             no longer has; compute it in `overrideColumns`, or list it in `excludeColumns`",
            column.name,
            mapping.table.name
        ),
        _ => Ok(()),
    }
}

/// Refuses a mapping that needs more of an old row than its log has.
pub(super) fn require_old_values(
    target_plan: &TargetPlan,
    mapping: &TableMapping,
    old_keys: &OldKeys,
) -> Result<()> {
    let transform = &mapping.rows.transform;
    let names_of = |inputs: Vec<usize>| -> BTreeSet<&String> {
        let items = &mapping.rows.scan.items;
        inputs
            .into_iter()
            .map(|input| &items[input].1.name)
            .collect()
    };
    let inputs_of = |place: &usize| match &transform.outputs[*place].source {
        Source::Input(input) => vec![*input],
        Source::Expression(expression) => expression.columns(),
        Source::Constant(_) => Vec::new(),
    };
    let logged = BTreeSet::from_iter(&old_keys.columns);
    let in_key = names_of(transform.key.iter().flat_map(inputs_of).collect());
    let in_filter = names_of(
        transform
            .filter
            .iter()
            .flat_map(|it| it.columns())
            .collect(),
    );
    let is_large = |name: &&String| old_keys.large.contains(name);
    let large_input = names_of(inputs_kept_as_they_were(target_plan, mapping))
        .into_iter()
        .find(is_large);
    let is_shared = target_plan.shared || target_plan.mappings.len() > 1;
    let purpose = if target_plan.entry.mode == WriteMode::History {
        "a History has the whole old row"
    } else if in_key != logged {
        "the target has another key"
    } else if is_shared && !in_filter.is_subset(&logged) {
        "`filter` must tell whether the old row was this entry's"
    } else if let Some(column) = large_input {
        &format!("the target can keep a state whose large {column} the source no longer has")
    } else {
        return Ok(());
    };
    let lack = error!(
        SupplementalLoggingOff,
        "the log of {} has only ({}) of a row that is changed, and {purpose}; run `{}`",
        mapping.table.name,
        old_keys.columns.join(", "),
        as_advice(&old_keys.fix)
    );
    Err(lack.mended_by(old_keys.fix.clone()))
}
