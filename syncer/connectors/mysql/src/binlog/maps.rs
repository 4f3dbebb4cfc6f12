//! The tables behind the ids that row events give, and what their rows mean for a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::log::Verb;
use redoflow_core::names::same_but_for_case;

use super::cascades::Trigger;
use super::changes::{Changes, MALFORMED, Note};
use super::event::Rows;
use super::rows::{Charsets, Image, TableMap, table_name};
use super::watch::Watch;
use crate::session::Session;

/// A server gives a table a new id whenever it opens it anew.
const MOST_KEPT: usize = 4096;

const NO_NAMES: &str = "it was logged without the names of its columns, or with a time column in \
    the format of MySQL 5.5; keep binlog_row_metadata at FULL";
const PARTIAL_ROWS: &str = "it was logged with parts of its rows; keep binlog_row_image at FULL \
    and binlog_row_value_options empty, in each session";

#[derive(Default)]
pub struct Maps(BTreeMap<u64, Mapped>);

pub struct Mapped {
    /// Each statement repeats it, so it is parsed only when it differs.
    event: Vec<u8>,
    captured: Option<usize>,
    cascades: Vec<(Trigger, usize)>,
    /// `None` if it cannot be read, or is of no interest.
    map: Option<Arc<TableMap>>,
}

impl Maps {
    /// Only between transactions.
    pub fn trim(&mut self) {
        if self.0.len() > MOST_KEPT {
            self.0.clear();
        }
    }

    pub fn get(&self, id: u64) -> Option<&Mapped> {
        self.0.get(&id)
    }

    pub fn has(&self, id: u64, event: &[u8]) -> bool {
        self.get(id).is_some_and(|known| known.event == event)
    }

    pub async fn learn(
        &mut self,
        id: u64,
        event: &[u8],
        watch: &Watch,
        charsets: &mut Charsets,
        session: &mut Session,
    ) -> Result<()> {
        self.0.remove(&id);
        let Some(name) = table_name(event) else {
            return Ok(());
        };
        let mut mapped = Mapped {
            event: event.to_vec(),
            captured: watch.index_of(&name),
            cascades: watch.cascades_of(&name),
            map: None,
        };
        if mapped.captured.is_some() || !mapped.cascades.is_empty() {
            mapped.map = TableMap::read(event, charsets, session)
                .await?
                .map(Arc::new);
        }
        self.0.insert(id, mapped);
        Ok(())
    }
}

impl Mapped {
    pub fn add_rows(&self, rows: &Rows<'_>, changes: &mut Changes) -> Result<()> {
        let Some(table) = self.captured else {
            return Ok(());
        };
        let obscurity = match (&self.map, rows.images()) {
            (None, _) => NO_NAMES,
            _ if !rows.is_whole => PARTIAL_ROWS,
            (_, None) => MALFORMED,
            (Some(map), Some(images)) => return changes.add_rows(table, map, rows.verb, &images),
        };
        changes.note(Note::Obscure(table, obscurity));
        Ok(())
    }

    pub fn note_cascades(&self, rows: &Rows<'_>, changes: &mut Changes) {
        for (trigger, child) in self.cascades.iter().filter(|_| rows.may_cascade) {
            let is_triggered = match (trigger, rows.verb) {
                (Trigger::Delete, Verb::Delete) => true,
                (Trigger::Update(column), Verb::Update) => self.keeps(column, rows).is_none(),
                _ => false,
            };
            if is_triggered {
                changes.note(Note::Unseen(*child));
            }
        }
    }

    /// `None` unless each of the updates is known to leave the column as it was.
    fn keeps(&self, column: &str, rows: &Rows<'_>) -> Option<()> {
        let map = self.map.as_ref().filter(|_| rows.is_whole)?;
        let mut columns = map.columns.iter();
        let column = columns.position(|it| same_but_for_case(&it.name, column))?;
        let images = rows.images()?;
        let (mut before, mut after) = (Image::default(), Image::default());
        let mut next = 0;
        while next < images.len() {
            next = after.locate(map, &images, before.locate(map, &images, next)?)?;
            (before.value(column, &images) == after.value(column, &images)).then_some(())?;
        }
        Some(())
    }
}
