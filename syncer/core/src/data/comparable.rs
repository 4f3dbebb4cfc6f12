//! The bytes by which values are compared: the same for two that a column holds as one.

use jsonc_parser::JsonValue;

use super::{Column, Type, Value, decimal};

/// Appends those bytes, for a value of a column of type `ty`.
#[inline]
pub fn comparable(value: Value<'_>, ty: Type, out: &mut Vec<u8>) {
    match (value, ty) {
        (Value::Text(text), Type::Text { padded: true, .. }) => {
            Value::Text(text.trim_end_matches(' ')).encode(out)
        }
        (Value::Text(text), Type::Json) => {
            match jsonc_parser::parse_to_value(text, &Default::default()) {
                Ok(Some(document)) => encode_json(document, out),
                _ => value.encode(out),
            }
        }
        _ => value.canonical().encode(out),
    }
}

/// As [`comparable`], but it tells apart the spellings that `column` keeps apart.
#[inline]
pub fn comparable_as_spelt(value: Value<'_>, column: &Column, out: &mut Vec<u8>) {
    match value {
        _ if !column.keeps_spelling => comparable(value, column.ty, out),
        Value::Decimal(digits) if digits.contains('.') => value.encode(out),
        Value::Float(0.0) | Value::Text(_) => value.encode(out),
        _ => comparable(value, column.ty, out),
    }
}

/// As [`comparable_as_spelt`], but it tells apart all that a write does. `value` must be as the
/// server would give it back.
#[inline]
pub fn comparable_as_written(value: Value<'_>, column: &Column, out: &mut Vec<u8>) {
    match column.keeps_form {
        true => value.encode(out),
        false => comparable_as_spelt(value, column, out),
    }
}

/// Servers drop blanks, reorder members and respell numbers. This parser, unlike serde's, keeps
/// every digit.
fn encode_json(document: JsonValue<'_>, out: &mut Vec<u8>) {
    match document {
        JsonValue::Null => Value::Absent.encode(out),
        JsonValue::Boolean(flag) => Value::Bool(flag).encode(out),
        JsonValue::String(text) => Value::Text(&text).encode(out),
        JsonValue::Number(digits) => {
            Value::Decimal(&decimal::plain(digits).unwrap_or(digits.into()))
                .canonical()
                .encode(out)
        }
        JsonValue::Array(items) => {
            Value::Native(&format!("[{}", items.len())).encode(out);
            for item in items {
                encode_json(item, out);
            }
        }
        JsonValue::Object(members) => {
            Value::Native(&format!("{{{}", members.len())).encode(out);
            let mut members = Vec::from_iter(members);
            members.sort_by(|one, other| one.0.cmp(&other.0));
            for (name, member) in members {
                Value::Text(&name).encode(out);
                encode_json(member, out);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        comparable(Value::Text(text), Type::Json, &mut bytes);
        bytes
    }

    #[test]
    fn json_is_compared_by_what_it_says() {
        assert_eq!(
            json(r#"{"b": [1.50, 1e2], "a": "\u00e9"}"#),
            json(r#"{"a":"é","b":[1.5,100]}"#)
        );
        for (one, other) in [
            ("0.12345678901234567890123", "0.12345678901234567890124"),
            ("[[1], 2]", "[[1, 2]]"),
            ("1", r#""1""#),
            ("{}", "[]"),
        ] {
            assert_ne!(json(one), json(other), "{one}");
        }
    }
}
