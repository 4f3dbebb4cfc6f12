//! The defaults that `SHOW CREATE TABLE` leaves out, rounds, or spells in bytes that are no text.

use redoflow_core::Result;
use redoflow_core::data::Type;
use redoflow_core::db::schema::{Code, Definition, Need, Phrase, Term, texts};
use redoflow_core::db::{Connection, Table};

use crate::{qualified, quote};

/// The last 256 characters, which are for private use, stand for bytes.
const FIRST_STAND_IN: u32 = 0x10_ff00;
/// How many digits of a FLOAT the server shows.
const SHOWN_DIGITS: usize = 6;

/// MariaDB prints a binary default as it is.
pub fn with_stand_ins(bytes: &[u8]) -> String {
    let stand_in = |byte: &u8| char::from_u32(FIRST_STAND_IN + u32::from(*byte));
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().filter_map(stand_in));
    }
    text
}

pub fn byte_behind(character: char) -> Option<u8> {
    let offset = u32::from(character).checked_sub(FIRST_STAND_IN)?;
    u8::try_from(offset).ok()
}

/// `attributes` begin with the column's type.
pub fn binary(attributes: &[Term<'_>], default: &[Term<'_>]) -> Option<Code> {
    let ty = attributes.first()?;
    let [literal] = default else {
        return None;
    };
    let text = literal.string()?;
    if !(ty.is("binary") || ty.is("varbinary")) || text.contains('?') {
        return None;
    }
    let mut bytes = Vec::new();
    for character in text.chars() {
        match byte_behind(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.to_string().bytes()),
        }
    }
    Some(Code::new(format!("X'{}'", hex::encode(bytes))))
}

/// An ENUM that is NOT NULL takes its first label, even in strict mode.
pub fn implicit<'t, 'a>(attributes: &'t [Term<'a>]) -> Option<&'t [Term<'a>]> {
    attributes.after("NOT NULL")?;
    let labels = attributes.strip("enum")?.first()?.inner()?;
    labels.get(..1)
}

pub async fn restore_floats(
    session: &mut dyn Connection,
    table: &Table,
    definition: &mut Definition,
) -> Result<()> {
    for column in &mut definition.columns {
        let ty = table.column(&column.name).map(|it| it.ty);
        let Some(default) = column
            .default
            .as_mut()
            .filter(|_| ty == Some(Type::Float32))
        else {
            continue;
        };
        let Ok(shown) = default.sql.trim_matches('\'').parse::<f32>() else {
            continue;
        };
        match stored_float(session, table, &column.name).await? {
            Some(stored) => default.sql = stored.to_string(),
            None if digits(shown) >= SHOWN_DIGITS => {
                let description = "digits that the catalog may have rounded";
                default.needs.push(Need::never_met(description));
            }
            None => {}
        }
    }
    Ok(())
}

pub fn would_be_rounded(sql: &str) -> bool {
    sql.parse()
        .is_ok_and(|number| digits(number) > SHOWN_DIGITS)
}

fn digits(number: f32) -> usize {
    let text = number.abs().to_string().replace('.', "");
    text.trim_matches('0').len()
}

/// Only a row shows the default of a column that is NOT NULL.
async fn stored_float(
    session: &mut dyn Connection,
    table: &Table,
    column: &str,
) -> Result<Option<f32>> {
    let name = qualified(&table.name);
    let item = format!("CAST(DEFAULT(t.{}) + 0e0 AS CHAR)", quote(column));
    for from in [
        format!("(SELECT 1) one LEFT JOIN {name} t ON FALSE"),
        format!("{name} t LIMIT 1"),
    ] {
        let found = texts(session, format!("SELECT {item} FROM {from}")).await?;
        if let Some(stored) = found.first().and_then(|[text]| text.parse().ok()) {
            return Ok(Some(stored));
        }
    }
    Ok(None)
}
