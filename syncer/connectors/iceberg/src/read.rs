//! Reads the rows of data files, without those that delete files have removed.
//!
//! Rows that an equality delete may reach are sorted together with the deleted keys, so neither
//! needs to fit in memory.

use std::collections::HashSet;
use std::ops::ControlFlow;

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::spool::Sorter;
use redoflow_core::{Result, bail};

use crate::format::datum::{Bounds, Datum};
use crate::format::manifest::{Content, DataFile};
use crate::format::metadata::Metadata;
use crate::format::parquet_reader::ParquetReader;
use crate::format::types::{Field, Primitive};
use crate::lake::Lake;

pub const SORT_BYTES: usize = 8 << 20;
/// The ids of the columns of a file of position deletes.
const FILE_PATH: i32 = 2_147_483_546;
const POSITION: i32 = 2_147_483_545;

pub type Flow = Result<ControlFlow<()>>;
pub const GO_ON: Flow = Ok(ControlFlow::Continue(()));

/// Values of some columns. A read that is given them skips most rows that have others.
pub struct Wanted {
    fields: Vec<Field>,
    /// `None` once they are too many.
    keys: Option<HashSet<Vec<u8>>>,
    key_bytes: usize,
    /// Of the first column, where its type has an order.
    firsts: std::collections::BTreeSet<Datum>,
    range: Option<Bounds>,
}

impl Wanted {
    const MOST_BYTES: usize = 8 << 20;
    /// What the collections take for each key.
    const OVERHEAD: usize = 100;

    pub fn new(fields: Vec<Field>) -> Wanted {
        Wanted {
            fields,
            keys: Some(HashSet::new()),
            key_bytes: 0,
            firsts: Default::default(),
            range: None,
        }
    }

    /// `key` is from [`Row::key`].
    pub fn add(&mut self, key: &[u8]) {
        if let Some(first) = Datum::of(Row::from_bytes(key).get(0), self.fields[0].ty) {
            let point = Bounds {
                lower: first.clone(),
                upper: first.clone(),
            };
            self.range = self
                .range
                .take()
                .into_iter()
                .chain([point])
                .reduce(Bounds::union);
            self.firsts.extend(self.keys.is_some().then_some(first));
        }
        self.key_bytes += 2 * key.len() + Wanted::OVERHEAD;
        match &mut self.keys {
            Some(keys) if self.key_bytes <= Wanted::MOST_BYTES => _ = keys.insert(key.into()),
            _ => (self.keys, self.firsts) = Default::default(),
        }
    }

    fn may_lie_in(&self, bounds: Option<&Bounds>) -> bool {
        let Some((bounds, range)) = bounds.zip(self.range.as_ref()) else {
            return true;
        };
        match self.firsts.range(&bounds.lower..).next() {
            Some(next) => *next <= bounds.upper,
            None => self.keys.is_none() && range.meets(bounds),
        }
    }
}

pub struct Reading<'a> {
    pub lake: &'a Lake,
    pub metadata: &'a Metadata,
    pub wanted: Option<&'a Wanted>,
}

impl Reading<'_> {
    /// Gives `fields` of each row of the data files among `files`, in no order.
    pub fn rows(
        &self,
        files: &[&DataFile],
        fields: &[Field],
        visit: &mut dyn FnMut(Row<'_>) -> Flow,
    ) -> Result<()> {
        let files = files.iter().copied().filter(|file| self.may_matter(file));
        let (data, deletes): (Vec<_>, Vec<_>) = files.partition(|file| file.has_rows());
        let (positions, mut equalities): (Vec<_>, Vec<_>) = deletes
            .into_iter()
            .partition(|file| file.content == Content::Positions);
        equalities.retain(|file| data.iter().any(|it| file.reaches(it, self.metadata)));
        let is_reached =
            |file: &&DataFile| equalities.iter().any(|it| it.reaches(file, self.metadata));
        let (reached, whole): (Vec<_>, Vec<_>) = data.into_iter().partition(is_reached);
        for file in whole {
            if self
                .present_rows(file, &positions, fields, visit)?
                .is_break()
            {
                return Ok(());
            }
        }
        if reached.is_empty() {
            return Ok(());
        }
        let key = self.equality_fields(&equalities)?;
        let sorter = self.sort(&equalities, &reached, &positions, &key, fields)?;
        self.survivors(sorter, &[equalities, reached].concat(), visit)
    }

    fn may_matter(&self, file: &DataFile) -> bool {
        let filter = self.filter_for(file);
        filter.is_none_or(|wanted| wanted.may_lie_in(file.bounds_of(wanted.fields[0].id)))
    }

    /// A delete says nothing of the columns that it is not by.
    fn filter_for(&self, file: &DataFile) -> Option<&Wanted> {
        self.wanted.filter(|wanted| match &file.content {
            Content::Rows => true,
            Content::Positions => false,
            Content::Equalities(ids) => wanted.fields.iter().all(|field| ids.contains(&field.id)),
        })
    }

    fn equality_fields(&self, deletes: &[&DataFile]) -> Result<Vec<Field>> {
        match &deletes[0].content {
            Content::Equalities(ids)
                if deletes.iter().all(|it| it.content == deletes[0].content) =>
            {
                ids.iter().map(|id| self.metadata.field(*id)).collect()
            }
            _ => bail!(
                Unsupported,
                "its delete files go by different columns; compact the table"
            ),
        }
    }

    /// Each payload begins with the place of its file among the deletes and then the data.
    fn sort(
        &self,
        deletes: &[&DataFile],
        data: &[&DataFile],
        positions: &[&DataFile],
        key: &[Field],
        fields: &[Field],
    ) -> Result<Sorter> {
        let mut sorter = Sorter::new(&self.lake.spool, SORT_BYTES);
        let with_key = [key, fields].concat();
        let (mut key_bytes, mut payload) = (Vec::new(), Vec::new());
        for (place, file) in deletes.iter().chain(data).enumerate() {
            let fields = if file.has_rows() { &with_key } else { key };
            let mut push = |row: Row<'_>| {
                key_bytes.clear();
                payload.clear();
                payload.extend((place as u32).to_le_bytes());
                let mut values = row.values();
                for value in values.by_ref().take(key.len()) {
                    value.canonical().encode(&mut key_bytes);
                }
                values.for_each(|value| value.encode(&mut payload));
                sorter.push(&key_bytes, &payload).and(GO_ON)
            };
            _ = self.present_rows(file, positions, fields, &mut push)?;
        }
        Ok(sorter)
    }

    /// The sort is stable, so a key's deletes come before its rows.
    fn survivors(
        &self,
        sorter: Sorter,
        files: &[&DataFile],
        visit: &mut dyn FnMut(Row<'_>) -> Flow,
    ) -> Result<()> {
        let mut sorted = sorter.finish()?;
        let mut last_key = Vec::new();
        let mut deletes: Vec<&DataFile> = Vec::new();
        while let Some((key, payload)) = sorted.next_entry()? {
            if key != last_key {
                key.clone_into(&mut last_key);
                deletes.clear();
            }
            let (place, row) = payload.split_first_chunk().expect("it was written so");
            let file = files[u32::from_le_bytes(*place) as usize];
            if !file.has_rows() {
                deletes.push(file);
            } else if !deletes
                .iter()
                .any(|it| it.deletes_keys_of(file, self.metadata))
                && visit(Row::from_bytes(row))?.is_break()
            {
                break;
            }
        }
        Ok(())
    }

    /// The rows of a file that none of `positions` deletes.
    pub fn present_rows(
        &self,
        file: &DataFile,
        positions: &[&DataFile],
        fields: &[Field],
        visit: &mut dyn FnMut(Row<'_>) -> Flow,
    ) -> Flow {
        let deleted = self.deleted_positions(file, positions)?;
        let is_deleted = |at: u64| {
            deleted
                .get(at as usize / 64)
                .is_some_and(|it| it >> (at % 64) & 1 == 1)
        };
        let mut read = || {
            let reader = ParquetReader::open(&self.lake.files, file)?;
            for group in 0..reader.row_groups() {
                let Some(selection) = Selection::of(&reader, group, self.filter_for(file))? else {
                    continue;
                };
                let take = |first: u64, batch: &Batch| {
                    for (position, row) in (first..).zip(batch.rows()) {
                        if selection.has(position)
                            && !is_deleted(position)
                            && visit(row)?.is_break()
                        {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                    GO_ON
                };
                if reader.read(group, fields, take)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            GO_ON
        };
        read().map_err(|error| error.at(&file.path))
    }

    /// One bit for each row.
    fn deleted_positions(&self, data: &DataFile, positions: &[&DataFile]) -> Result<Vec<u64>> {
        let field = |id, ty| Field {
            id,
            name: String::new(),
            is_required: true,
            ty,
        };
        let fields = [
            field(FILE_PATH, Primitive::String),
            field(POSITION, Primitive::Long),
        ];
        let mut bits = Vec::new();
        for file in positions
            .iter()
            .filter(|it| data.has_rows() && it.reaches(data, self.metadata))
        {
            bits.resize(data.rows.div_ceil(64) as usize, 0);
            let mut note = |row: Row<'_>| {
                if let (Value::Text(path), Value::Int(at)) = (row.get(0), row.get(1))
                    && let Some(word) = bits.get_mut(at as usize / 64).filter(|_| path == data.path)
                {
                    *word |= 1 << (at % 64);
                }
                GO_ON
            };
            _ = self.present_rows(file, &[], &fields, &mut note)?;
        }
        Ok(bits)
    }
}

/// Which rows of a row group are wanted.
enum Selection {
    All,
    /// Their places in the file, ascending.
    Only(Vec<u64>),
}

impl Selection {
    /// `None` for no row. It reads only the columns that decide.
    fn of(
        reader: &ParquetReader,
        group: usize,
        wanted: Option<&Wanted>,
    ) -> Result<Option<Selection>> {
        let Some(wanted) = wanted else {
            return Ok(Some(Selection::All));
        };
        if !wanted.may_lie_in(reader.bounds(group, &wanted.fields[0]).as_ref()) {
            return Ok(None);
        }
        let Some(keys) = &wanted.keys else {
            return Ok(Some(Selection::All));
        };
        let all = Vec::from_iter(0..wanted.fields.len());
        let (mut key, mut places) = (Vec::new(), Vec::new());
        _ = reader.read(group, &wanted.fields, |first, batch| {
            for (position, row) in (first..).zip(batch.rows()) {
                row.key(&all, &mut key);
                places.extend(keys.contains(&key).then_some(position));
            }
            GO_ON
        })?;
        Ok((!places.is_empty()).then_some(Selection::Only(places)))
    }

    fn has(&self, position: u64) -> bool {
        match self {
            Selection::All => true,
            Selection::Only(places) => places.binary_search(&position).is_ok(),
        }
    }
}
