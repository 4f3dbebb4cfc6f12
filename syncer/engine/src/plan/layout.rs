//! Remembers a mapping's columns in a few characters each, so that a thousand tables fit the saved
//! state.
//!
//! A layout has a mark for each source column's name and type. After a dot it has, for each target
//! column, a mark for its name and the [`Family`] of the values that it got. 0.1.0 wrote only the
//! first part.

use redoflow_core::data::Column;
use redoflow_core::names;

use super::family::Family;

const WIDTH: usize = 3;

fn mark<const N: usize>(parts: [&str; N]) -> String {
    use base64::Engine;
    let digest = hex::decode(names::digest(parts)).unwrap_or_default();
    base64::engine::general_purpose::URL_SAFE.encode(digest)[..WIDTH].to_owned()
}

fn column_mark(column: &Column) -> String {
    mark([&column.name, &column.declared])
}

fn parts(layout: &str) -> (&str, &str) {
    layout.split_once('.').unwrap_or((layout, ""))
}

/// `families` are by the names of the target's columns.
pub(super) fn of<'a>(
    columns: &[Column],
    families: impl Iterator<Item = (&'a str, Family)>,
) -> String {
    let mut layout: String = columns.iter().map(column_mark).collect();
    layout.push('.');
    for (name, family) in families {
        layout.push_str(&mark([name]));
        layout.push(family.letter().into());
    }
    layout
}

/// Whether the layout had this column, with this type.
pub(super) fn holds(layout: &str, column: &Column) -> bool {
    place(layout, column).is_some()
}

pub(super) fn place(layout: &str, column: &Column) -> Option<usize> {
    let mark = column_mark(column);
    let mut known = parts(layout).0.as_bytes().chunks(WIDTH);
    known.position(|known| known == mark.as_bytes())
}

/// The family of the values that the target's column `name` got.
pub(super) fn family(layout: &str, name: &str) -> Option<Family> {
    let mark = mark([name]);
    let mut known = parts(layout).1.as_bytes().chunks_exact(WIDTH + 1);
    let found = known.find(|known| known.starts_with(mark.as_bytes()))?;
    Family::from_letter(found[WIDTH])
}
