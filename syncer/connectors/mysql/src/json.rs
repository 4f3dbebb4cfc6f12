//! MySQL's own JSON type. MariaDB's is text.
//!
//! Its parser makes a double of any number but a 64-bit integer, and may miss a long one by a few
//! bits, or drop final zeros. The type itself holds any double or `DECIMAL`, so such numbers are
//! put in afterwards, as SQL literals.

use jsonc_parser::tokens::Token;
use jsonc_parser::{JsonValue, Scanner};
use redoflow_core::data::decimal;

/// Within these, the parser needs only one multiplication or division of two exact doubles.
const PARSED_DIGITS: usize = 15;
const PARSED_POWER: i64 = 22;
/// Of `DECIMAL`.
const MOST_DIGITS: usize = 65;
const MOST_PLACES: usize = 30;

/// A number that is to replace what the parser made of it.
#[derive(Debug, PartialEq)]
pub struct Correction {
    pub path: String,
    pub literal: String,
}

/// Whether the server would read each number of the document exactly.
pub fn parses_exactly(document: &str) -> bool {
    all_numbers(document, is_parsed_exactly)
}

/// Whether the type can hold each number of the document.
pub fn keeps_numbers(document: &str) -> bool {
    all_numbers(document, |number| {
        is_parsed_exactly(number) || literal(number).is_some()
    })
}

pub fn corrections(document: &str) -> Vec<Correction> {
    let mut corrections = Vec::new();
    // The server says what is wrong with a document that is no JSON.
    let root = jsonc_parser::parse_to_value(document, &Default::default())
        .ok()
        .flatten();
    let mut pending = Vec::from_iter(root.map(|root| ("$".to_owned(), root)));
    while let Some((path, value)) = pending.pop() {
        match value {
            JsonValue::Number(number) if !is_parsed_exactly(number) => {
                corrections.extend(literal(number).map(|literal| Correction { path, literal }));
            }
            JsonValue::Array(items) => {
                pending.extend(
                    items
                        .into_iter()
                        .enumerate()
                        .map(|(index, item)| (format!("{path}[{index}]"), item)),
                );
            }
            JsonValue::Object(members) => {
                for (name, member) in members {
                    pending.push((format!("{path}.{}", serde_json::Value::from(name)), member));
                }
            }
            _ => {}
        }
    }
    corrections
}

fn all_numbers(document: &str, holds: impl Fn(&str) -> bool) -> bool {
    let mut scanner = Scanner::new(document, &Default::default());
    while let Ok(Some(token)) = scanner.scan() {
        if let Token::Number(number) = token
            && !holds(number)
        {
            return false;
        }
    }
    true
}

fn is_parsed_exactly(number: &str) -> bool {
    if number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok() {
        return true;
    }
    if needs_its_scale(number) {
        return false;
    }
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let places = mantissa
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len()) as i64;
    let digits = mantissa
        .bytes()
        .filter(u8::is_ascii_digit)
        .skip_while(|digit| *digit == b'0')
        .count();
    digits <= PARSED_DIGITS
        && exponent
            .parse::<i32>()
            .is_ok_and(|exponent| (i64::from(exponent) - places).abs() <= PARSED_POWER)
}

/// It ends in zeros that only a `DECIMAL` prints. A whole double prints with one.
fn needs_its_scale(number: &str) -> bool {
    let has_final_zeros = number
        .split_once('.')
        .is_some_and(|(_, places)| places.ends_with('0') && places != "0");
    has_final_zeros && !number.contains(['e', 'E']) && is_decimal(number)
}

fn is_decimal(digits: &str) -> bool {
    let places = digits
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len());
    digits.bytes().filter(u8::is_ascii_digit).count() <= MOST_DIGITS && places <= MOST_PLACES
}

/// The double that is spelt with these digits, or else the `DECIMAL`.
fn literal(number: &str) -> Option<String> {
    if needs_its_scale(number) {
        return Some(number.to_owned());
    }
    let plain = decimal::plain(number)?;
    let digits = decimal::trimmed(&plain);
    let double: f64 = number.parse().ok()?;
    if decimal::plain(&double.to_string()).is_some_and(|spelt| decimal::trimmed(&spelt) == digits) {
        return Some(format!("{double:e}"));
    }
    is_decimal(digits).then(|| digits.to_owned())
}

/// Is true if the document `sql` holds a date, a time, bytes or a decimal, which its text gives
/// back as a string or a double. These have other sizes, or else lose the zeros that end them. The
/// text says nothing where it has a number that the server may misread.
pub fn has_typed_values(sql: &str) -> String {
    let text = format!("CAST({sql} AS CHAR)");
    format!(
        "JSON_STORAGE_SIZE({sql}) - JSON_STORAGE_FREE({sql}) <> JSON_STORAGE_SIZE({text}) \
         OR LENGTH(CAST(CAST({text} AS JSON) AS CHAR)) <> LENGTH({text}) \
         AND {text} NOT REGEXP '[0-9.]{{16}}|[0-9]e'"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_numbers_are_corrected_in_their_places() {
        assert!(parses_exactly(
            r#"{"a": [0.1, 1.0, 1.50e1, 1e22, 18446744073709551615, "0.12345678901234567890123"]}"#
        ));
        let found = corrections(r#"[1, {"a\"b": 0.30000000000000004}, 18446744073709551617]"#);
        let found: Vec<_> = found
            .iter()
            .map(|it| (it.path.as_str(), it.literal.as_str()))
            .collect();
        assert_eq!(
            found,
            [
                ("$[2]", "18446744073709551617"),
                (r#"$[1]."a\"b""#, "3.0000000000000004e-1")
            ]
        );
    }

    #[test]
    fn only_a_number_that_no_decimal_holds_is_refused() {
        assert!(keeps_numbers("[1e300, 0.12345678901234567890123]"));
        assert!(!keeps_numbers("[0.1234567890123456789012345678901]"));
    }
}
