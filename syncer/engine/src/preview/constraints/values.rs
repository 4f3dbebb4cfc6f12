//! Brings together, for each value of a constraint's columns, the stored rows that have it and the
//! changes that bring it or take it away.

use std::collections::HashMap;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row, Value, comparable};
use redoflow_core::db::{KEYS_PER_LOOKUP, Relation, Scan, TableName, key_predicate};
use redoflow_core::spool::{Sorted, Sorter, Spool};

use crate::copy::{SORT_BYTES, StoredTables};
use crate::preview::sheet::{Sheet, pick};

/// The records of one value come in this order. The owner of a value is its row under a unique key,
/// or a foreign key's parent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fact {
    HasOwner,
    HasReferrer,
    LosesReferrer,
    /// A change that has been refused takes it away all the same.
    LosesOwnerAnyway,
    LosesOwner,
    GainsOwner,
    GainsReferrer,
}

impl Fact {
    const ALL: [Fact; 7] = [
        Fact::HasOwner,
        Fact::HasReferrer,
        Fact::LosesReferrer,
        Fact::LosesOwnerAnyway,
        Fact::LosesOwner,
        Fact::GainsOwner,
        Fact::GainsReferrer,
    ];
}

/// A sheet's index, and the number of one of its changes.
pub(super) type ChangeId = (usize, usize);

/// Where the target is asked for the rows that have a value.
pub(super) struct Question {
    pub table: TableName,
    pub columns: Vec<Column>,
    /// What each such row shows.
    pub answer: Fact,
}

/// What a change of the constraint's columns stands for, and what must then be asked.
pub(super) struct Meaning<'a> {
    pub old_value: (Fact, Option<&'a Question>),
    pub new_value: (Fact, Option<&'a Question>),
    /// An update takes its old value along, so only a delete loses it.
    pub follows_updates: bool,
}

pub(super) struct Values<'a> {
    stored: &'a StoredTables,
    sorter: Sorter,
}

/// Values that are yet to be asked about, each with its fact.
#[derive(Default)]
struct Pending {
    values: Batch,
    facts: Vec<(Fact, ChangeId)>,
}

impl<'a> Values<'a> {
    pub fn new(stored: &'a StoredTables, spool: &Spool) -> Self {
        let sorter = Sorter::on(spool, SORT_BYTES);
        Values { stored, sorter }
    }

    /// Adds the changes of the sheet with this `index` to the columns at `places`.
    pub async fn add(
        &mut self,
        index: usize,
        sheet: &mut Sheet,
        places: &[usize],
        meaning: &Meaning<'_>,
    ) -> Result<()> {
        let columns = sheet.columns(places);
        let [mut lost, mut gained] = [Pending::default(), Pending::default()];
        let (loss, old_question) = meaning.old_value;
        let (gain, new_question) = meaning.new_value;
        sheet.rewind();
        let mut number = 0;
        while sheet.advance()? {
            let is_refused = sheet.refusal(number).is_some();
            let change = if is_refused {
                sheet.change().refused()
            } else {
                sheet.change()
            };
            let [old, new] =
                [change.before, change.after].map(|row| row.map(|row| pick(row, places)));
            let form = |values: &Option<Vec<Value<'_>>>| {
                values
                    .as_ref()
                    .map(|it| form_of(it.iter().copied(), &columns))
            };
            if form(&old) != form(&new) {
                if !meaning.follows_updates || change.after.is_none() {
                    let is_final = is_refused && loss == Fact::LosesOwner;
                    lost.push(
                        old,
                        if is_final {
                            Fact::LosesOwnerAnyway
                        } else {
                            loss
                        },
                        (index, number),
                    );
                }
                gained.push(new, gain, (index, number));
            }
            for (pending, question) in [(&mut lost, old_question), (&mut gained, new_question)] {
                if pending.facts.len() == KEYS_PER_LOOKUP {
                    self.file(std::mem::take(pending), &columns, question)
                        .await?;
                }
            }
            number += 1;
        }
        self.file(lost, &columns, old_question).await?;
        self.file(gained, &columns, new_question).await
    }

    /// A value that the target holds in another spelling is filed under that one.
    async fn file(
        &mut self,
        pending: Pending,
        columns: &[Column],
        question: Option<&Question>,
    ) -> Result<()> {
        let mut spellings = HashMap::new();
        if let Some(question) = question.filter(|_| !pending.facts.is_empty()) {
            let Values { stored, sorter } = self;
            let mut has_rows = false;
            let note = |value: Vec<u8>| {
                has_rows = true;
                push(sorter, &value, question.answer, (0, 0))
            };
            ask(stored, question, columns, &pending.values, note).await?;
            let is_loose = question.columns.iter().any(|column| column.loose_collation);
            if has_rows && is_loose && question.answer == Fact::HasOwner {
                spellings = find_spellings(stored, question, columns, &pending.values).await?;
            }
        }
        for (value, (fact, id)) in pending.values.rows().zip(pending.facts) {
            let value = form_of(value.values(), columns);
            push(
                &mut self.sorter,
                spellings.get(&value).unwrap_or(&value),
                fact,
                id,
            )?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Facts> {
        Ok(Facts {
            sorted: self.sorter.finish()?,
            value: Vec::new(),
        })
    }
}

impl Pending {
    /// A NULL meets no constraint, and a default is not known.
    fn push(&mut self, value: Option<Vec<Value<'_>>>, fact: Fact, id: ChangeId) {
        let is_plain = |part: &Value<'_>| !matches!(part, Value::Null | Value::Absent);
        if let Some(value) = value.filter(|parts| parts.iter().all(is_plain)) {
            self.values.push_values(value);
            self.facts.push((fact, id));
        }
    }
}

fn form_of<'a>(values: impl Iterator<Item = Value<'a>>, columns: &[Column]) -> Vec<u8> {
    let mut form = Vec::new();
    for (value, column) in values.zip(columns) {
        comparable(value, column.ty, &mut form);
    }
    form
}

fn push(sorter: &mut Sorter, value: &[u8], fact: Fact, (sheet, number): ChangeId) -> Result<()> {
    let id = [sheet, number].map(usize::to_be_bytes);
    sorter.push(&[value, &[fact as u8]].concat(), id.as_flattened())
}

/// Gives `take` the value of each stored row that has one of `values`, which are of `columns`.
async fn ask(
    stored: &StoredTables,
    question: &Question,
    columns: &[Column],
    values: &Batch,
    mut take: impl FnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let dialect = stored.pool().sql()?;
    let renamed = columns
        .iter()
        .zip(&question.columns)
        .map(|(own, asked)| Column {
            name: asked.name.clone(),
            ..own.clone()
        });
    let has_value = key_predicate(dialect, &Vec::from_iter(renamed), values);
    let scan = Scan::new(
        dialect,
        Relation::Table(question.table.clone()),
        &question.columns,
    );
    let take_each = |rows: Batch| {
        rows.rows()
            .try_for_each(|row| take(form_of(row.values(), &question.columns)))
    };
    stored.read(&scan.and([has_value]), take_each).await
}

/// Only the target knows which texts its collation takes for one, so the question is narrowed until
/// the answer can be for one value alone.
async fn find_spellings(
    stored: &StoredTables,
    question: &Question,
    columns: &[Column],
    values: &Batch,
) -> Result<HashMap<Vec<u8>, Vec<u8>>> {
    let mut spellings = HashMap::new();
    let mut parts = vec![values.clone()];
    while let Some(part) = parts.pop() {
        let mut found = Vec::new();
        let note = |value| {
            found.push(value);
            Ok(())
        };
        ask(stored, question, columns, &part, note).await?;
        let form = |row: Row<'_>| form_of(row.values(), columns);
        let rest: Batch = part
            .rows()
            .filter(|row| !found.contains(&form(*row)))
            .collect();
        match (found.pop(), rest.len()) {
            (None, _) | (_, 0) => {}
            (Some(spelling), _) if part.len() == 1 => {
                _ = spellings.insert(form(part.row(0)), spelling)
            }
            (_, count) if count < part.len() => parts.push(rest),
            (_, count) => parts.extend([rest.slice(0..count / 2), rest.slice(count / 2..count)]),
        }
    }
    Ok(spellings)
}

/// In the order of their values.
pub(super) struct Facts {
    sorted: Sorted,
    value: Vec<u8>,
}

pub(super) struct Record {
    pub fact: Fact,
    pub change: ChangeId,
    pub is_first_of_value: bool,
}

impl Facts {
    pub fn next(&mut self) -> Result<Option<Record>> {
        let Some((key, id)) = self.sorted.next_entry()? else {
            return Ok(None);
        };
        let (fact, value) = key.split_last().expect("`push` wrote it");
        let is_first_of_value = value != self.value;
        value.clone_into(&mut self.value);
        let (id, _) = id.as_chunks();
        Ok(Some(Record {
            fact: Fact::ALL[usize::from(*fact)],
            change: (usize::from_be_bytes(id[0]), usize::from_be_bytes(id[1])),
            is_first_of_value,
        }))
    }
}
