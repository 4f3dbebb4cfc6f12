//! Turns a draft into changes, by applying each key's steps to the stored row as the target would.

use std::collections::{HashMap, HashSet};

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{Action, KEYS_PER_LOOKUP, Relation, Scan};
use redoflow_core::spool::{Sorted, Spool};
use redoflow_crds::WriteMode;

use super::caveats::Caveats;
use super::conditions;
use super::sheet::{Change, Sheet, pick};
use super::steps::{Step, Verb, encode, sort, spread};
use crate::job::DryRun;
use crate::verify::Form;
use crate::write::key_bytes;

const CHUNK_BYTES: usize = 4 << 20;
const KEY_IS_TAKEN: &str = "a row outside `targetScope` has its key";

/// The steps with one key, in their order.
struct Group {
    key: Vec<u8>,
    steps: Vec<Step>,
}

impl Group {
    /// A row with the key that the target has.
    fn stored_key(&self) -> Row<'_> {
        let rekey = self.steps.iter().find(|step| step.verb == Verb::Rekey);
        rekey.unwrap_or(&self.steps[0]).row()
    }
}

pub(super) async fn net(
    run: &DryRun,
    sheet: &mut Sheet,
    spool: &Spool,
    caveats: &mut Caveats,
) -> Result<()> {
    let form = Form::as_written(&sheet.write);
    let mut sorted = sort(run, sheet, &form, spool).await?;
    if sheet.write.key.is_empty() {
        return net_keyless(sheet, sorted);
    }
    let mut netting = Netting {
        run,
        sheet,
        form,
        caveats,
    };
    let mut groups: Vec<Group> = Vec::new();
    let mut bytes = 0;
    while let Some((key, step)) = sorted.next_entry()? {
        if groups.last().is_none_or(|group| group.key != key) {
            if groups.len() == KEYS_PER_LOOKUP || bytes > CHUNK_BYTES {
                netting.settle(&std::mem::take(&mut groups)).await?;
                bytes = 0;
            }
            groups.push(Group {
                key: key.to_vec(),
                steps: Vec::new(),
            });
        }
        bytes += step.len();
        let group = groups.last_mut().expect("there is one by now");
        group.steps.push(Step::decode(step));
    }
    netting.settle(&groups).await
}

/// Rows are only ever added. One that `Overwrite` deletes and adds again is no change.
fn net_keyless(sheet: &mut Sheet, mut sorted: Sorted) -> Result<()> {
    let mut group = Vec::new();
    // The first cleared row of the group, and how many like it have not come back.
    let mut cleared: Option<(Step, u64)> = None;
    loop {
        let next = sorted.next_entry()?;
        if next.is_none_or(|(key, _)| key != group)
            && let Some((step, count)) = cleared.take()
        {
            for _ in 0..count {
                sheet.push(plain_change(step.writer, Some(step.row()), None))?;
            }
        }
        let Some((key, step)) = next else {
            return Ok(());
        };
        key.clone_into(&mut group);
        let step = Step::decode(step);
        match (step.verb, &mut cleared) {
            (Verb::Clear, _) => cleared.get_or_insert((step, 0)).1 += 1,
            (_, Some((_, count @ 1..))) => *count -= 1,
            _ => sheet.push(plain_change(step.writer, None, Some(step.row())))?,
        }
    }
}

fn plain_change<'a>(writer: usize, before: Option<Row<'a>>, after: Option<Row<'a>>) -> Change<'a> {
    Change {
        writer,
        before,
        after,
        is_marked: false,
        is_cleared: false,
    }
}

struct Netting<'a> {
    run: &'a DryRun,
    sheet: &'a mut Sheet,
    form: Form,
    caveats: &'a mut Caveats,
}

/// One key's row, between two steps.
#[derive(Default)]
struct State<'a> {
    values: Option<Vec<Value<'a>>>,
    /// The last to change it, or to find it as it should be.
    writer: usize,
    is_written: bool,
    is_marked: bool,
    is_cleared: bool,
    /// `Overwrite` has met a row that is not its own.
    is_in_the_way: bool,
}

impl Netting<'_> {
    async fn settle(&mut self, groups: &[Group]) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        self.run.copier.progress.advance();
        let found = self.look_up(groups).await?;
        let write = &self.sheet.write;
        let by_key: HashMap<_, _> = found
            .rows()
            .map(|row| (key_bytes(write, row), row))
            .collect();
        let stored = groups.iter().map(|group| self.stored_row(group, &by_key));
        let stored: Vec<Option<Row<'_>>> = stored.collect();
        let held_back = self.held_back(groups, &stored).await?;
        for (group, before) in groups.iter().zip(stored) {
            self.settle_key(group, before, &held_back)?;
        }
        Ok(())
    }

    /// A chunk is sized by the rows that are offered, so the values of one that is only removed,
    /// which may be of any length, are not read.
    async fn look_up(&self, groups: &[Group]) -> Result<Batch> {
        let [mut written, mut removed] = [Batch::new(), Batch::new()];
        for group in groups.iter().filter(|it| it.steps[0].verb != Verb::Clear) {
            let is_written = group.steps.iter().any(|step| step.verb == Verb::Write);
            let keys = if is_written {
                &mut written
            } else {
                &mut removed
            };
            keys.push_values(pick(group.stored_key(), &self.sheet.write.key));
        }
        let all = Vec::from_iter(0..self.sheet.write.columns.len());
        let mut found = self.read_stored(&written, &all).await?;
        found.append(&self.read_stored(&removed, &self.sheet.key_places()).await?);
        Ok(found)
    }

    /// The rows with these keys, with `Absent` outside `places`.
    async fn read_stored(&self, keys: &Batch, places: &[usize]) -> Result<Batch> {
        let mut rows = Batch::new();
        let target = &self.run.plan.target;
        let Some(dialect) = target.dialect().sql().filter(|_| !keys.is_empty()) else {
            return Ok(rows);
        };
        let write = &self.sheet.write;
        let scan = Scan::new(
            dialect,
            Relation::Table(write.table.clone()),
            &self.sheet.columns(places),
        );
        let key = self.sheet.columns(&write.key);
        let mut connection = target.get().await?;
        let stored = &self.run.draft.stored;
        let found = stored.look_up(&mut *connection, &scan, &key, keys).await?;
        connection.release();
        for row in found.rows() {
            rows.push_row(Row::from_bytes(&spread(
                row.values(),
                places,
                write.columns.len(),
            )));
        }
        Ok(rows)
    }

    /// A file cannot be read, and gets a line for each delete.
    fn stored_row<'a>(
        &self,
        group: &'a Group,
        by_key: &HashMap<Vec<u8>, Row<'a>>,
    ) -> Option<Row<'a>> {
        let first = &group.steps[0];
        let is_file = self.run.plan.target.dialect().sql().is_none();
        if first.verb == Verb::Clear || first.verb == Verb::Remove && is_file {
            return Some(first.row());
        }
        by_key
            .get(&key_bytes(&self.sheet.write, group.stored_key()))
            .copied()
    }

    /// The rows whose update `updateWhen` prevents, each with its writer.
    async fn held_back<'a>(
        &mut self,
        groups: &'a [Group],
        stored: &[Option<Row<'_>>],
    ) -> Result<HashSet<(usize, Row<'a>)>> {
        let mut held_back = HashSet::new();
        for (index, writer) in self.sheet.writers.iter().enumerate() {
            let Some(predicate) = &writer.target_plan.write.update_when else {
                continue;
            };
            let known = groups.iter().zip(stored).filter(|(_, row)| row.is_some());
            let steps = known.flat_map(|(group, _)| &group.steps);
            let updates = steps.filter(|step| step.writer == index && step.verb == Verb::Write);
            let rows: Vec<Row<'_>> = updates.map(Step::row).collect();
            let found =
                conditions::held_back(&self.run.plan.target, self.sheet, predicate, &rows).await;
            let subject = format!("`updateWhen` of {}", writer.target_plan.entry.path());
            let found = self
                .caveats
                .unless_failed(&subject, found)?
                .unwrap_or_default();
            held_back.extend(found.into_iter().map(|place| (index, rows[place])));
        }
        Ok(held_back)
    }

    fn settle_key(
        &mut self,
        group: &Group,
        before: Option<Row<'_>>,
        held_back: &HashSet<(usize, Row<'_>)>,
    ) -> Result<()> {
        let mut state = State {
            values: before.map(|row| row.values().collect()),
            ..State::default()
        };
        for step in &group.steps {
            match step.verb {
                Verb::Clear => {
                    state = State {
                        writer: step.writer,
                        is_cleared: true,
                        ..State::default()
                    }
                }
                Verb::Remove => self.remove(step, &mut state),
                Verb::Rekey => self.rekey(group, &mut state),
                Verb::Write if held_back.contains(&(step.writer, step.row())) => {}
                Verb::Write => self.write(step, &mut state),
            }
        }
        // What a new row leaves to the target is not known, and so is not taken for a change.
        if let Some((values, before)) = state.values.as_mut().zip(before) {
            for (value, old) in values.iter_mut().zip(before.values()) {
                *value = value.or(old);
            }
        }
        let after = state.values.as_deref().map(encode);
        let after = after.as_deref().map(Row::from_bytes);
        let differs = match before.zip(after) {
            Some((before, after)) => !self.form.differing_columns(before, after).is_empty(),
            None => before.is_some() || after.is_some(),
        };
        let is_in_the_way = state.is_in_the_way;
        if !differs && !is_in_the_way {
            return Ok(());
        }
        self.sheet.push(Change {
            is_marked: state.is_marked,
            is_cleared: state.is_cleared,
            ..plain_change(state.writer, before, after)
        })?;
        if is_in_the_way {
            self.sheet.refuse(self.sheet.count() - 1, KEY_IS_TAKEN);
        }
        Ok(())
    }

    /// A row that another entry has written is no longer this one's to remove.
    fn remove<'a>(&'a self, step: &Step, state: &mut State<'a>) {
        if state.is_written && state.writer != step.writer {
            return;
        }
        state.writer = step.writer;
        let mark = self.sheet.writers[step.writer]
            .target_plan
            .deletion_mark
            .as_ref();
        let mark = mark.and_then(|it| Some((self.sheet.place(&it.column.name)?, &it.value)));
        match (mark, &mut state.values) {
            (Some((place, mark)), Some(values)) => {
                values[place] = mark.row(0).get(0);
                state.is_marked = true;
            }
            _ => state.values = None,
        }
    }

    fn rekey<'a>(&self, group: &'a Group, state: &mut State<'a>) {
        let written = group.steps.iter().find(|step| step.verb == Verb::Write);
        if let Some((values, written)) = state.values.as_mut().zip(written) {
            for &place in &self.sheet.write.key {
                values[place] = written.row().get(place);
            }
        }
    }

    /// See [`Action`].
    fn write<'a>(&self, step: &'a Step, state: &mut State<'a>) {
        let writer = &self.sheet.writers[step.writer];
        let target_plan = &writer.target_plan;
        let write = &target_plan.write;
        let is_merged = target_plan.entry.mode == WriteMode::Overwrite
            && !self.run.draft.replaces_all_rows(target_plan);
        let action = if is_merged {
            Action::Upsert
        } else {
            write.action
        };
        let new: Vec<Value<'_>> = step.row().values().collect();
        match (action, &mut state.values) {
            (Action::Update, None) => return,
            (_, None) => state.values = Some(new),
            (Action::Insert, Some(_)) => return,
            (Action::Append, Some(_)) => state.is_in_the_way = true,
            (_, Some(values)) => {
                let version = write.version.map(|column| writer.places[column]);
                if version.is_some_and(|place| values[place].order(new[place]).is_gt()) {
                    return;
                }
                for place in write
                    .update_columns
                    .iter()
                    .map(|&column| writer.places[column])
                {
                    values[place] = new[place];
                }
            }
        }
        state.writer = step.writer;
        state.is_written = true;
        state.is_marked = false;
    }
}
