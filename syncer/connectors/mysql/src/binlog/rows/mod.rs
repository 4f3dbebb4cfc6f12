//! Turns the images of rows into the values that a copy would give.

mod charsets;
mod json;
mod packed;
mod table_map;
mod values;

use std::ops::Range;

use redoflow_core::data::{Batch, Value};
use redoflow_core::log::RowFormat;

pub use self::charsets::Charsets;
use self::table_map::Width;
pub use self::table_map::{TableMap, table_name};
use super::cursor::Cursor;
use crate::decode::Decoder;

/// Where each column's value lies in a row event. `None` for a NULL.
#[derive(Default)]
pub struct Image(Vec<Option<Range<usize>>>);

impl Image {
    /// Becomes the image that begins at `start`, and gives its end.
    pub fn locate(&mut self, map: &TableMap, images: &[u8], start: usize) -> Option<usize> {
        let mut rest = Cursor(images.get(start..)?);
        let nulls = rest.take(map.columns.len().div_ceil(8))?;
        self.0.clear();
        for (index, column) in map.columns.iter().enumerate() {
            if nulls[index / 8] >> (index % 8) & 1 == 1 {
                self.0.push(None);
                continue;
            }
            let value = match column.width {
                Width::Fixed(bytes) => rest.take(bytes)?,
                Width::Prefixed(bytes) => rest.sized(bytes)?,
            };
            let end = images.len() - rest.0.len();
            self.0.push(Some(end - value.len()..end));
        }
        Some(images.len() - rest.0.len())
    }

    pub fn value<'a>(&self, column: usize, images: &'a [u8]) -> Option<&'a [u8]> {
        self.0[column].clone().map(|place| &images[place])
    }
}

pub struct RowWriter<'a> {
    pub map: &'a TableMap,
    pub images: &'a [u8],
    pub format: RowFormat<'a>,
    pub decoder: Decoder,
    /// For the values that have to be spelt out.
    pub scratch: &'a mut Vec<u8>,
}

impl RowWriter<'_> {
    /// Leaves the row unfinished if it fails.
    pub fn write(&mut self, image: &Image, out: &mut Batch) -> Option<()> {
        let columns = &self.map.columns;
        // The inputs are mostly in the table's order, so the first try finds each.
        let mut next = 0;
        for (index, input) in self.format.inputs.iter().enumerate() {
            let mut places = (next..columns.len()).chain(0..next);
            let Some(place) = places.find(|place| columns[*place].name == input.name) else {
                self.format.logging.can_do_without[index].then(|| out.push(Value::Null))?;
                continue;
            };
            next = place + 1;
            match image.value(place, self.images) {
                Some(bytes) => {
                    let kind = &columns[place].kind;
                    values::push(kind, bytes, input, self.decoder, self.scratch, out)?
                }
                None => out.push(Value::Null),
            }
        }
        out.end_row();
        Some(())
    }
}
