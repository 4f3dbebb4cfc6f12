//! Turns one statement's redo for one row into source rows.

use redoflow_core::data::{Batch, Type, Value};
use redoflow_core::log::{Decoded, Edit, Edits, Logged, Patch, ROWID, RowFormat, Storage, Verb};

use super::{
    Content, Encodings, Entry, Item, Literal, LobRows, Pieces, RedoKind, Statement, column_number,
    push_literal, storage_of,
};

/// The redo of a change cannot be understood with certainty.
struct Unreadable;

pub(super) struct Decoder<'a> {
    pub format: RowFormat<'a>,
    pub encodings: &'a Encodings,
}

struct LobPatch(Pieces, Content);

impl Patch for LobPatch {
    fn apply(&self, base: Value<'_>) -> Option<Vec<u8>> {
        self.0.apply(base, self.1)
    }

    fn byte_size(&self) -> usize {
        self.0.byte_size()
    }
}

/// What a row's redo says about one input.
#[derive(Clone, Copy)]
enum Said<'a> {
    Nothing,
    Compared(&'a Literal<'a>),
    Assigned(&'a Literal<'a>),
    /// An [`Edit`] says it.
    Edited,
}

impl Decoder<'_> {
    /// See [`redoflow_core::log::Entries::decode`].
    pub fn decode<'e>(&self, entry: &Entry<'e>, rows: &mut Batch) -> Decoded<'e> {
        let logging = self.format.logging;
        if entry.kind.is_lob() && !logging.reads_lobs() {
            return Decoded::Nothing;
        }
        let is_extended = |column: &str| logging.is_extended(column);
        let statement = match Statement::parse_as(entry.kind, entry.sql, &is_extended) {
            Ok(statement)
                if statement.verb == Verb::Insert || !statement.conditions().is_empty() =>
            {
                statement
            }
            _ => return Decoded::Unclear,
        };
        let sets_small_lobs = entry.lobs.is_some_and(|lobs| lobs.small.is_some());
        // Any LOB may be the one that holds an XML document, or that a virtual column is computed
        // from.
        let only_edits_count = entry.kind == RedoKind::LobLocator
            && !sets_small_lobs
            && !logging.inputs.contains(&Logged::Never);
        match self.push_rows(&statement, entry, rows) {
            Ok(edits) if only_edits_count && edits.is_empty() => Decoded::Nothing,
            Ok(edits) => Decoded::Change {
                verb: statement.verb,
                row_id: entry.row_id,
                edits,
            },
            Err(Unreadable) => Decoded::Unreadable,
        }
    }

    fn push_rows(
        &self,
        statement: &Statement<'_>,
        entry: &Entry<'_>,
        rows: &mut Batch,
    ) -> Result<Edits, Unreadable> {
        let logging = self.format.logging;
        let numbered = entry.numbered
            || statement
                .assignments()
                .iter()
                .chain(statement.conditions())
                .all(|item| self.is_numbered(item));
        if numbered {
            let names = self.format.numbering().ok_or(Unreadable)?.names();
            let expected = names.filter(|name| !name.is_empty() && !name.starts_with("SYS_"));
            if statement.verb == Verb::Insert && statement.assignments().len() < expected.count() {
                return Err(Unreadable);
            }
        }
        let is_extended = |column: &str| logging.is_extended(column);
        let small = entry.lobs.and_then(|lobs| lobs.small.as_deref());
        let small = small
            .map(|sql| Statement::parse_as(RedoKind::Update, sql, &is_extended))
            .transpose();
        let small = small.map_err(|_| Unreadable)?;

        let mut said = vec![Said::Nothing; logging.inputs.len()];
        self.note(statement.conditions(), numbered, Said::Compared, &mut said)?;
        if statement.verb != Verb::Insert {
            self.push_row(&said, numbered, entry.row_id, rows)
                .inspect_err(|_| rows.abandon_row())?;
        }
        let mut edits = Edits::new();
        if statement.verb == Verb::Delete {
            return Ok(edits);
        }
        if entry.kind != RedoKind::LobLocator {
            self.note(statement.assignments(), numbered, Said::Assigned, &mut said)?;
        }
        if logging.has_gaps {
            let mut pieces = vec![None; said.len()];
            if let Some(lobs) = entry.lobs {
                self.sort_pieces(lobs, numbered, &mut pieces)?;
            }
            let mut set_last = vec![Said::Nothing; said.len()];
            self.note(
                small.as_ref().map_or(&[], Statement::assignments),
                numbered,
                Said::Assigned,
                &mut set_last,
            )?;
            for (input, said) in said.iter_mut().enumerate() {
                let mut is_inserted = statement.verb == Verb::Insert;
                if let Said::Assigned(_) = set_last[input] {
                    *said = set_last[input];
                    is_inserted = false;
                }
                let in_place = entry.lobs.is_some_and(|lobs| lobs.in_place);
                let edit = match &pieces[input] {
                    _ if self.may_be_national(input) && !matches!(said, Said::Nothing) => {
                        Some(Edit::Unknown)
                    }
                    Some(_) if self.may_be_national(input) => Some(Edit::Unknown),
                    Some(pieces) => Some(self.edit_in_pieces(input, *said, pieces, in_place)),
                    None => self.edit_in_row(input, *said, is_inserted, numbered),
                };
                if let Some(edit) = edit {
                    edits.push((input, edit));
                    *said = Said::Edited;
                }
            }
        }
        self.push_row(&said, numbered, entry.row_id, rows)
            .inspect_err(|_| rows.abandon_row())?;
        Ok(edits)
    }

    /// How the values of a LOB or an extended string are read.
    fn content(&self, input: usize) -> Content {
        let column = &self.format.inputs[input];
        match (column.ty, storage_of(&column.declared)) {
            (Type::Bytes { .. }, _) => Content::Bytes,
            (_, Storage::Text) => Content::Text(self.encodings.text),
            (_, Storage::Lob) if column.declared != "NCLOB" => {
                Content::Text(self.encodings.text.of_clobs())
            }
            (_, Storage::Lob) => Content::Text(self.encodings.national.of_clobs()),
            _ => Content::Text(self.encodings.national),
        }
    }

    /// Whether it is a dropped LOB that may have been an NCLOB, in a database which stores those in
    /// another way.
    fn may_be_national(&self, input: usize) -> bool {
        self.format.logging.former.contains(&input)
            && self.format.inputs[input].declared == "CLOB"
            && self.encodings.text.of_clobs() != self.encodings.national.of_clobs()
    }

    #[inline]
    fn note<'s>(
        &self,
        items: &'s [Item<'s>],
        numbered: bool,
        how: fn(&'s Literal<'s>) -> Said<'s>,
        said: &mut [Said<'s>],
    ) -> Result<(), Unreadable> {
        let mut next = 0;
        for (name, literal) in items {
            if let Some(input) = self.input_of(name, numbered, &mut next)? {
                said[input] = how(literal);
            }
        }
        Ok(())
    }

    /// Writes without a locator can be for any LOB of the row.
    fn sort_pieces<'l>(
        &self,
        lobs: &'l LobRows,
        numbered: bool,
        by_input: &mut [Option<&'l Pieces>],
    ) -> Result<(), Unreadable> {
        for (column, pieces) in lobs.large.iter().filter(|(column, _)| !column.is_empty()) {
            if let Some(input) = self.input_of(column, numbered, &mut 0)? {
                by_input[input] = Some(pieces);
            }
        }
        let Some((_, unnamed)) = lobs.large.iter().find(|(column, _)| column.is_empty()) else {
            return Ok(());
        };
        let has_one_lob = self.format.layout_fits
            && self.format.layout.count(Storage::Lob) == 1
            && lobs.large.len() == 1;
        for (pieces, logged) in by_input.iter_mut().zip(&self.format.logging.inputs) {
            if *logged == Logged::Lob {
                *pieces = Some(if has_one_lob {
                    unnamed
                } else {
                    Pieces::UNKNOWN
                });
            }
        }
        Ok(())
    }

    fn edit_in_pieces(
        &self,
        input: usize,
        said: Said<'_>,
        pieces: &Pieces,
        in_place: bool,
    ) -> Edit {
        let base = match said {
            _ if self.format.logging.inputs[input] == Logged::Never => return Edit::Unknown,
            Said::Assigned(Literal::EmptyLob | Literal::Null) => Value::Bytes(&[]),
            Said::Nothing if in_place => {
                return Edit::InPlace(Box::new(LobPatch(pieces.clone(), self.content(input))));
            }
            _ => Value::Absent,
        };
        pieces
            .apply(base, self.content(input))
            .map_or(Edit::Unknown, Edit::Written)
    }

    /// `None` where the literal is the value, or the column was left alone.
    fn edit_in_row(
        &self,
        input: usize,
        said: Said<'_>,
        is_inserted: bool,
        numbered: bool,
    ) -> Option<Edit> {
        let Said::Assigned(literal) = said else {
            return None;
        };
        Some(match (self.format.logging.inputs[input], literal) {
            (Logged::Lob, Literal::Null) if is_inserted => Edit::Null,
            (Logged::Lob, Literal::EmptyLob) => Edit::Empty,
            (Logged::Lob, Literal::Hex(digits)) if numbered => {
                self.stored_lob(input, digits).unwrap_or(Edit::Unknown)
            }
            (Logged::Lob | Logged::ExtendedString, Literal::EmptyLob | Literal::Unavailable) => {
                Edit::Unknown
            }
            (Logged::ExtendedString, Literal::Text(text)) if text.contains('\'') => Edit::Unknown,
            _ => return None,
        })
    }

    /// It is not recorded whether these bytes are the value or the locator around it, which begins
    /// with its length and a version.
    fn stored_lob(&self, input: usize, digits: &str) -> Option<Edit> {
        let bytes = hex::decode(digits).ok()?;
        if matches!(bytes[..], [0, _, 0, 1 | 2, ..]) {
            return None;
        }
        Some(Edit::Written(
            self.content(input).read(&bytes, true)?.into_owned(),
        ))
    }

    fn is_numbered(&self, (name, _): &Item<'_>) -> bool {
        column_number(name).is_some()
            && !self
                .format
                .logging
                .places
                .iter()
                .any(|(own, _)| own == name)
    }

    /// Statements name columns in the table's order, so the search starts at `next`.
    #[inline]
    fn input_of(
        &self,
        name: &str,
        numbered: bool,
        next: &mut usize,
    ) -> Result<Option<usize>, Unreadable> {
        let places = &self.format.logging.places;
        let mut name = name;
        if let Some(number) = numbered.then(|| column_number(name)).flatten() {
            let layout = self.format.numbering().ok_or(Unreadable)?;
            let storage;
            (name, storage) = match layout.get(number.checked_sub(1).ok_or(Unreadable)?) {
                Some(column) => column,
                None if self.format.layout_fits => return Err(Unreadable),
                None => return Ok(None),
            };
            if self
                .format
                .inputs
                .iter()
                .any(|input| input.name == name && storage_of(&input.declared) as u8 != storage)
            {
                return Err(Unreadable);
            }
        }
        let found = (*next..places.len())
            .chain(0..*next)
            .find(|place| places[*place].0 == name);
        *next = found.map_or(*next, |place| place + 1);
        Ok(found.and_then(|place| places[place].1))
    }

    /// LogMiner names columns only for a change from after the table's last DDL. So without a
    /// layout to tell, such a change is still known to lack the columns that the table has lost.
    fn is_gone_by_now(&self, input: usize) -> bool {
        let logging = self.format.logging;
        !self.format.layout_fits
            && logging.former.contains(&input)
            && logging.inputs[input] == Logged::Always
            && logging.can_do_without[input]
    }

    fn push_row(
        &self,
        said: &[Said<'_>],
        numbered: bool,
        row_id: &str,
        rows: &mut Batch,
    ) -> Result<(), Unreadable> {
        let inputs = self.format.inputs.iter().zip(&self.format.logging.inputs);
        let layout = self
            .format
            .numbering()
            .filter(|_| numbered || self.format.layout_fits);
        for (index, (said, (input, logged))) in said.iter().zip(inputs).enumerate() {
            let literal = match said {
                Said::Compared(literal) if !is_believed_in_where(literal, *logged) => {
                    &Literal::Unavailable
                }
                Said::Compared(literal) | Said::Assigned(literal) => literal,
                Said::Edited => &Literal::Unavailable,
                Said::Nothing if input.name == ROWID && row_id.is_empty() => {
                    return Err(Unreadable);
                }
                Said::Nothing if input.name == ROWID => {
                    rows.push(Value::Text(row_id));
                    continue;
                }
                Said::Nothing if !numbered && self.is_gone_by_now(index) => &Literal::Null,
                Said::Nothing
                    if input.generated
                        || layout.is_none_or(|layout| layout.position(&input.name).is_some()) =>
                {
                    &Literal::Unavailable
                }
                // The table did not have the column at the time of this change.
                Said::Nothing if self.format.logging.can_do_without[index] => &Literal::Null,
                Said::Nothing => return Err(Unreadable),
            };
            match literal {
                Literal::Null => rows.push(Value::Null),
                _ if *logged == Logged::Never => rows.push(Value::Absent),
                Literal::Hex(digits) if numbered => {
                    let bytes = hex::decode(digits).map_err(|_| Unreadable)?;
                    self.encodings
                        .push(&bytes, storage_of(&input.declared), input.ty, rows)
                        .ok_or(Unreadable)?;
                }
                _ => push_literal(literal, input.ty, rows).ok_or(Unreadable)?,
            }
        }
        rows.end_row();
        Ok(())
    }
}

#[inline]
fn is_believed_in_where(literal: &Literal<'_>, logged: Logged) -> bool {
    match logged {
        Logged::Always => true,
        Logged::UnlessDefault => *literal != Literal::Null,
        Logged::Lob | Logged::ExtendedString | Logged::Sometimes | Logged::Never => false,
    }
}
