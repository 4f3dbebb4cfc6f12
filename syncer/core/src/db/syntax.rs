//! How each database divides SQL into quotes, comments and code.

use std::any::TypeId;

use sqlparser::dialect::{Dialect, PostgreSqlDialect};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::{Product, Query, Settings};
use crate::Result;
use crate::data::{Column, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Syntax {
    product: Product,
    /// In a plain string a backslash escapes the next character.
    pub backslash_escapes: bool,
    /// `"a"` is a name, and not a string.
    pub ansi_quotes: bool,
}

impl Syntax {
    /// Of our own expressions.
    pub const STANDARD: Syntax = Syntax {
        product: Product::Postgres,
        backslash_escapes: false,
        ansi_quotes: true,
    };

    /// Each that the server's settings may choose.
    pub fn candidates(product: Product) -> Vec<Syntax> {
        let standard = Syntax {
            product,
            ..Syntax::STANDARD
        };
        let with_backslashes = Syntax {
            backslash_escapes: true,
            ..standard
        };
        let like_mysql = |syntax| Syntax {
            ansi_quotes: false,
            ..syntax
        };
        match product {
            Product::Postgres => vec![standard, with_backslashes],
            Product::MySql => vec![
                like_mysql(with_backslashes),
                with_backslashes,
                like_mysql(standard),
                standard,
            ],
            Product::Doris | Product::StarRocks => {
                vec![like_mysql(with_backslashes), like_mysql(standard)]
            }
            Product::Oracle
            | Product::Sqlite
            | Product::Iceberg
            | Product::Jsonl
            | Product::Kafka => vec![standard],
        }
    }

    /// Logs in to learn which of the candidates holds after `sessionSql`.
    pub async fn of_server(settings: &Settings) -> Result<Syntax> {
        let product = Product::of(settings)?;
        let sql = match product {
            Product::Postgres => "SELECT current_setting('standard_conforming_strings')",
            Product::MySql | Product::Doris | Product::StarRocks => "SELECT @@sql_mode",
            Product::Oracle
            | Product::Sqlite
            | Product::Iceberg
            | Product::Jsonl
            | Product::Kafka => {
                return Ok(Syntax::candidates(product)[0]);
            }
        };
        let mut connection = settings.open().await?.connect().await?;
        let rows = connection
            .fetch(&Query::new(sql, vec![Column::new("mode", Type::TEXT)]))
            .await?;
        let mode = rows
            .rows()
            .next()
            .and_then(|row| row.get(0).as_str())
            .unwrap_or_default();
        Ok(match product {
            Product::Postgres => Syntax {
                product,
                backslash_escapes: mode == "off",
                ansi_quotes: true,
            },
            _ => Syntax {
                product,
                backslash_escapes: !mode.contains("NO_BACKSLASH_ESCAPES"),
                ansi_quotes: product == Product::MySql && mode.contains("ANSI_QUOTES"),
            },
        })
    }

    /// Whether the statements after `sql` may be read in another way.
    pub fn may_change_by(sql: &str) -> bool {
        let sql = sql.to_lowercase();
        sql.contains("sql_mode") || sql.contains("standard_conforming_strings")
    }

    /// `None` if a quote or comment is not closed.
    pub fn tokens(self, sql: &str) -> Option<Vec<Token>> {
        Tokenizer::new(&self, sql).tokenize().ok()
    }

    /// Oracle has no way to put a quote in a name.
    pub fn can_double_quotes_in_names(self) -> bool {
        self.product != Product::Oracle
    }
}

/// The library's own dialects know no server modes.
impl Dialect for Syntax {
    /// The tokenizer asks for this to learn that a carriage return ends a comment.
    fn dialect(&self) -> TypeId {
        match self.product {
            Product::Postgres | Product::Doris | Product::StarRocks => {
                TypeId::of::<PostgreSqlDialect>()
            }
            _ => TypeId::of::<Syntax>(),
        }
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_ascii_alphabetic() || character == '_' || !character.is_ascii()
    }

    fn is_identifier_part(&self, character: char) -> bool {
        self.is_identifier_start(character)
            || character.is_ascii_digit()
            || character == '$'
            || character == '#' && self.product == Product::Oracle
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        match character {
            '"' => self.ansi_quotes,
            '`' => !matches!(self.product, Product::Postgres | Product::Oracle),
            '[' => self.product == Product::Sqlite,
            _ => false,
        }
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.backslash_escapes
    }

    fn supports_string_escape_constant(&self) -> bool {
        self.product == Product::Postgres
    }

    fn supports_unicode_string_literal(&self) -> bool {
        self.product == Product::Postgres
    }

    /// Where `$$` begins no string.
    fn supports_dollar_placeholder(&self) -> bool {
        self.product != Product::Postgres
    }

    fn supports_quote_delimited_string(&self) -> bool {
        self.product == Product::Oracle
    }

    fn supports_nested_comments(&self) -> bool {
        matches!(self.product, Product::Postgres | Product::Doris)
    }

    fn supports_hash_comment(&self) -> bool {
        self.product == Product::MySql
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        self.product == Product::MySql
    }
}
