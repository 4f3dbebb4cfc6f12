//! The keyed messages that stand for an event in a compacted log.

use redoflow_core::Result;
use redoflow_core::data::Value;
use redoflow_core::db::Write;

use crate::event::key_places;
use crate::{Encoder, Event, Operation};

/// On the delete with which a key change begins, and on its tombstone.
const NEW_KEY: &str = "__debezium.newkey";
/// On the create with which it ends.
const OLD_KEY: &str = "__debezium.oldkey";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message<'a> {
    /// `None` for a table without a key, and for an event of the whole table.
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    pub header: Option<(&'a str, &'a [u8])>,
}

/// A delete is followed by a tombstone, and a key change is a delete and a create.
pub struct Messages<'a> {
    encoder: &'a dyn Encoder,
    has_key: bool,
    old_key: Vec<u8>,
    new_key: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Messages<'a> {
    pub fn new(write: &Write, encoder: &'a dyn Encoder) -> Self {
        Messages {
            encoder,
            has_key: !key_places(write).is_empty(),
            old_key: Vec::new(),
            new_key: Vec::new(),
            value: Vec::new(),
        }
    }

    pub fn each(
        &mut self,
        event: &Event<'_>,
        mut take: impl FnMut(Message<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut keys = [None, None];
        let images = [
            (event.before, &mut self.old_key),
            (event.after, &mut self.new_key),
        ];
        for (key, (row, text)) in keys.iter_mut().zip(images) {
            if let Some(row) = row.filter(|_| self.has_key) {
                text.clear();
                self.encoder.key(row, text)?;
                *key = Some(text.as_slice());
            }
        }
        let mut send = |event: &Event<'_>, key: Option<&[u8]>, header: Option<(&str, &[u8])>| {
            self.value.clear();
            self.encoder.event(event, &mut self.value)?;
            let value = Some(self.value.as_slice());
            take(Message { key, value, header })?;
            if event.operation == Operation::Delete && key.is_some() {
                let value = None;
                take(Message { key, value, header })?;
            }
            Ok(())
        };
        match keys {
            [Some(old), Some(new)] if old != new => {
                let delete = Event {
                    operation: Operation::Delete,
                    after: None,
                    ..*event
                };
                let create = Event {
                    operation: Operation::Create,
                    before: None,
                    ..*event
                };
                let bare_key = |row: Option<&[Value<'_>]>| {
                    let mut key = Vec::new();
                    let spelt = self.encoder.bare_key(row.unwrap_or_default(), &mut key);
                    spelt.map(|()| key)
                };
                send(&delete, Some(old), Some((NEW_KEY, &bare_key(event.after)?)))?;
                send(
                    &create,
                    Some(new),
                    Some((OLD_KEY, &bare_key(event.before)?)),
                )
            }
            [old, new] => send(event, new.or(old), None),
        }
    }
}
