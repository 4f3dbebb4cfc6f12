//! A sheet's part of a draft, in the order of its keys.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::spool::{Sorted, Sorter, Spool};

use super::sheet::Sheet;
use crate::copy::{Intent, SORT_BYTES};
use crate::job::DryRun;
use crate::verify::Form;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    /// The row is stored, and `Overwrite` deletes it.
    Clear,
    Write,
    /// The row has only its key.
    Remove,
    /// The row has only the key that the target has for this one.
    Rekey,
}

/// What one writer does to one row, which is in the sheet's columns.
pub(super) struct Step {
    pub writer: usize,
    pub verb: Verb,
    row: Vec<u8>,
}

impl Step {
    pub fn decode(bytes: &[u8]) -> Step {
        Step {
            writer: u16::from_be_bytes([bytes[0], bytes[1]]).into(),
            verb: [Verb::Clear, Verb::Write, Verb::Remove, Verb::Rekey][usize::from(bytes[2])],
            row: bytes[3..].to_vec(),
        }
    }

    pub fn row(&self) -> Row<'_> {
        Row::from_bytes(&self.row)
    }
}

/// The sort is stable, so the rows that are cleared come first under their keys.
pub(super) async fn sort(
    run: &DryRun,
    sheet: &Sheet,
    form: &Form,
    spool: &Spool,
) -> Result<Sorted> {
    let mut sorter = Sorter::on(spool, SORT_BYTES);
    let width = sheet.write.columns.len();
    let mut key = Vec::new();
    let mut push = |writer: usize, verb: Verb, filed_as: &[u8], row: &[u8]| {
        form.key(Row::from_bytes(filed_as), &mut key);
        sorter.push(
            &key,
            &[&(writer as u16).to_be_bytes()[..], &[verb as u8], row].concat(),
        )
    };
    for (index, writer) in sheet.writers.iter().enumerate() {
        let target_plan = &writer.target_plan;
        if !run.draft.replaces_all_rows(target_plan) {
            continue;
        }
        let scan = target_plan.owned_rows(run.plan.target.sql()?, &target_plan.write.columns);
        let clear = |rows: Batch| {
            run.copier.progress.advance();
            rows.rows().try_for_each(|row| {
                let row = spread(row.values(), &writer.places, width);
                push(index, Verb::Clear, &row, &row)
            })
        };
        run.draft.stored.read(&scan, clear).await?;
    }
    let key_places = &sheet.write.key;
    for (index, writer) in sheet.writers.iter().enumerate() {
        run.draft.each(&writer.target_plan, |intent, row| {
            let (verb, places) = match intent {
                Intent::Write => (Verb::Write, &writer.places),
                Intent::Remove => (Verb::Remove, key_places),
                Intent::Rekey => (Verb::Rekey, key_places),
                Intent::Reject => return Ok(()),
            };
            let own = spread(row.values(), places, width);
            if verb != Verb::Rekey {
                return push(index, verb, &own, &own);
            }
            let former = spread(row.values().skip(places.len()), places, width);
            push(index, verb, &own, &former)
        })?;
    }
    sorter.finish()
}

/// A row of `width` with `values` at `places`, and `Absent` elsewhere.
pub(super) fn spread<'a>(
    values: impl Iterator<Item = Value<'a>>,
    places: &[usize],
    width: usize,
) -> Vec<u8> {
    let mut all = vec![Value::Absent; width];
    for (&place, value) in places.iter().zip(values) {
        all[place] = value;
    }
    encode(&all)
}

pub(super) fn encode(values: &[Value<'_>]) -> Vec<u8> {
    let mut row = Vec::new();
    for value in values {
        value.encode(&mut row);
    }
    row
}
