//! A column's definition in DDL.

use redoflow_core::data::{Column, Length, Type};
use redoflow_core::log::Storage;

use super::tokens::{Phrase, Token};
use crate::types;

/// With any of them the server gives a column values of its own.
const COMPUTING: &str = "AUTO_INCREMENT SERIAL AS GENERATED";

pub struct Definition<'a> {
    pub name: &'a str,
    /// As the catalog would spell it, as far as [`types::type_of`] reads.
    declared: String,
    /// Its type and all that follows.
    words: Phrase<'a>,
    arguments: Option<Phrase<'a>>,
}

impl<'a> Definition<'a> {
    pub fn read(mut phrase: Phrase<'a>) -> Option<Self> {
        let name = phrase.name()?;
        let words = phrase;
        let mut declared = match phrase.name()?.to_ascii_lowercase().as_str() {
            "integer" => "int",
            "bool" | "boolean" => "tinyint",
            "numeric" | "dec" | "fixed" => "decimal",
            "real" => "double",
            "serial" => "bigint unsigned",
            other => other,
        }
        .to_owned();
        let arguments = phrase.parenthesized();
        if let Some(arguments) = arguments {
            let numbers = Vec::from_iter(arguments.0.iter().filter_map(Token::name));
            declared += &format!("({})", numbers.join(","));
        }
        if phrase.has_any("UNSIGNED ZEROFILL") {
            declared += " unsigned";
        }
        Some(Definition {
            name,
            declared,
            words,
            arguments,
        })
    }

    pub fn storage(&self) -> Storage {
        Storage::holding(types::type_of(&self.declared))
    }

    /// Whether the rows that exist get NULL when it is added.
    pub fn is_null_at_first(&self) -> bool {
        let default = self.words.after("DEFAULT");
        // An old setting makes a TIMESTAMP NOT NULL unless it says otherwise.
        let may_refuse_null = self.words.has_any("NOT KEY")
            || self.declared.starts_with("timestamp") && !self.words.has_any("NULL");
        default.is_none_or(|value| value.starts_with_any("NULL") && !value.has_any("DEFAULT"))
            && !may_refuse_null
            && !self.words.has_any(COMPUTING)
    }

    /// Whether a strict server that changes `old` into it keeps each value.
    pub fn keeps_values_of(&self, old: &Column) -> bool {
        let (old_name, old_size, old_scale) = types::parts(&old.declared);
        let (name, ..) = types::parts(&self.declared);
        // A TIMESTAMP that can no longer be NULL takes the present time.
        let fills_nulls = old.nullable && name == "timestamp";
        let is_binary = |token: &Token| match token {
            Token::Quoted(name) | Token::Text(name) => name.eq_ignore_ascii_case("binary"),
            _ => token.is_among("BINARY BYTE"),
        };
        let may_be_bytes = self.words.0.iter().any(is_binary) && !name.ends_with("binary");
        // By the session's mode, it is a DOUBLE or a FLOAT.
        let is_unclear = may_be_bytes || self.words.starts_with_any("REAL");
        if old.generated || fills_nulls || is_unclear || self.words.has_any(COMPUTING) {
            return false;
        }
        let is_integer = |name: &str| name.ends_with("int");
        match (old.ty, types::type_of(&self.declared)) {
            (Type::Int { .. }, Type::Int { .. }) => is_integer(&old_name) && is_integer(&name),
            (Type::Decimal { scale, .. }, Type::Decimal { scale: new, .. }) => scale == new,
            // Even a strict server cuts the blanks at the end.
            (Type::Text { length, padded }, Type::Text { length: new, .. }) => {
                let is_longer = match (length, new) {
                    (Some(Length::Chars(old)), Some(Length::Chars(new))) => old <= new,
                    _ if name == old_name => true,
                    _ => ["mediumtext", "longtext"].contains(&&*name) && old_name != "longtext",
                };
                old.encoding.is_none() && (padded || name != "char") && is_longer
            }
            (Type::Timestamp { digits }, Type::Timestamp { digits: new }) => digits <= new,
            (Type::Other, _) if name == old_name && matches!(&*name, "enum" | "set") => {
                self.labels().starts_with(&types::members(&old.declared))
            }
            _ => {
                let is_same = types::parts(&self.declared) == (old_name, old_size, old_scale);
                is_same && old.ty != Type::Unsupported
            }
        }
    }

    fn labels(&self) -> Vec<String> {
        let label = |token: &Token| match token {
            Token::Text(label) => Some(label.clone()),
            _ => None,
        };
        let tokens = self.arguments.iter().flat_map(|list| list.0);
        tokens.filter_map(label).collect()
    }
}
