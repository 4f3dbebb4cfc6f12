//! Carries one table's SQL into the target: as it is between databases of one language, and
//! otherwise only where it is known to mean the same.

use redoflow_core::data::{self, Batch, Column, Length, Type, Value};
use redoflow_core::db::schema::{Code, Now, Phrase, SchemaSql, Term};
use redoflow_core::db::{LetterCase, Pool, SqlPool};
use redoflow_core::{Result, names};
use sqlparser::ast::{self, DataType, Expr, UnaryOperator};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::Obstacle;
use super::pairing::{Pairing, bare_type};

pub(super) const OTHER_DIALECT: &str = "the target's SQL has no sure equivalent";

#[derive(Clone, Copy)]
pub(super) struct Languages<'a> {
    pub source: &'a dyn SchemaSql,
    pub target: &'a dyn SchemaSql,
    pub are_the_same: bool,
}

impl<'a> Languages<'a> {
    /// `None` if one of the two has no definitions.
    pub async fn of(source_pool: &'a SqlPool, target: &'a Pool) -> Result<Option<Self>> {
        let target = target.dialect().sql().and_then(|sql| sql.schema());
        let Some((source, target)) = source_pool.dialect().schema().zip(target) else {
            return Ok(None);
        };
        let mut session = source_pool.get().await?;
        let language = source.language(&mut *session).await?;
        session.release();
        Ok(Some(Languages {
            source,
            target,
            are_the_same: language == target.features().language,
        }))
    }

    pub fn are_like(self) -> bool {
        self.target.is_like(self.source)
    }

    /// The target's spelling of a name of the source's.
    pub fn name(self, name: &str) -> String {
        let case = LetterCase::between(self.source, self.target);
        self.target.created_name(name, case)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Translator<'a> {
    pub pairing: &'a Pairing,
    pub languages: Languages<'a>,
}

pub(super) enum Literal {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
}

impl<'a> Translator<'a> {
    /// The source columns that `sql` may read.
    pub fn columns_in(self, sql: &str) -> Vec<&'a Column> {
        let terms = Term::parse(sql, self.languages.source.features().syntax);
        let terms = terms.unwrap_or_default();
        let words = terms.names();
        let is_named = |column: &&Column| {
            let mut words = words.iter();
            words.any(|word| names::same_but_for_case(word, &column.name))
        };
        self.pairing
            .source
            .columns
            .iter()
            .filter(is_named)
            .collect()
    }

    /// Whether the column is in the target as it is in the source.
    pub fn is_unchanged(self, name: &str) -> bool {
        let both = self.pairing.column(name);
        both.is_ok_and(|(source, target)| source.name == target.name && source.ty == target.ty)
    }

    /// The code itself, with the target's names for the types that we create.
    pub fn verbatim(self, code: &Code) -> Result<String, Obstacle> {
        for column in self.columns_in(&code.sql) {
            self.pairing.column(&column.name)?;
            if !self.is_unchanged(&column.name) {
                return Err(OTHER_DIALECT.into());
            }
        }
        let terms = Term::parse(&code.sql, self.languages.source.features().syntax);
        let terms = terms.filter(|terms| self.languages.are_the_same && !terms.is_empty());
        let terms = terms.ok_or(OTHER_DIALECT)?;
        let mut types = Vec::new();
        for need in &code.needs {
            let name = need.type_name.as_deref();
            let name = name.map(|name| name.trim_end_matches("[]"));
            match name.and_then(|name| Some((name, self.copied_type(name)?))) {
                Some(both) => types.push(both),
                None if self.pairing.met_needs.contains(&need.description) => {}
                None => return Err(format!("it needs {}", need.description)),
            }
        }
        Ok(terms.rewrite(&|rest| {
            let cast = rest.strip("::")?;
            types.iter().find_map(|(name, copy)| {
                let length = (1..=cast.len().min(3)).find(|&it| cast[..it].text() == *name)?;
                Some((format!("::{copy}"), 1 + length))
            })
        }))
    }

    /// The target's name for the type of one of the table's columns.
    fn copied_type(self, name: &str) -> Option<&'a str> {
        let bare = |declared: &'a str| bare_type(declared).trim_end_matches("[]");
        let mut columns = self.pairing.source.columns.iter();
        let column =
            columns.find(|it| bare(&it.declared) == name && self.is_unchanged(&it.name))?;
        Some(bare(&self.pairing.column(&column.name).ok()?.1.declared))
    }

    /// `None` for NULL.
    pub fn default(self, code: &Code, column: &str) -> Result<Option<String>, Obstacle> {
        let (source, target) = self.pairing.column(column)?;
        let literal = self.parse(&code.sql).as_ref().and_then(literal);
        if matches!(literal, Some(Literal::Null)) {
            return Ok(None);
        }
        let obstacle = match self.verbatim(code) {
            Ok(sql) if source.ty == target.ty => return Ok(Some(sql)),
            Ok(_) => OTHER_DIALECT.into(),
            Err(obstacle) => obstacle,
        };
        let is_readable = code.needs.iter().all(|need| need.probe.is_some());
        let sql = match self.languages.source.read_clock(&code.sql) {
            Some(now) => self.clock(now, source, target),
            None => literal.and_then(|literal| self.constant(&literal, source, target)),
        };
        sql.filter(|_| is_readable).map(Some).ok_or(obstacle)
    }

    /// It gives what copying the source's value would.
    pub fn clock(self, now: Now, source: &Column, target: &Column) -> Option<String> {
        let sql = self.languages.target;
        let is_instant = |column: &Column| matches!(column.ty, Type::TimestampTz { .. });
        // An instant goes into a column without a zone as the wall clock of the target's zone.
        let in_utc = sql.capabilities().limits.zone == jiff::tz::TimeZone::UTC;
        let now = Now {
            is_date: now.is_date || source.ty == Type::Date,
            is_utc: now.is_utc || is_instant(source) && in_utc,
        };
        let is_meant = source.ty.is_point_in_time()
            && target.ty.is_point_in_time()
            && !(is_instant(source) && now.is_date)
            && (is_instant(source) || !is_instant(target));
        sql.clock(now, target).filter(|_| is_meant)
    }

    /// The literal as the source column would hold it, and as a copy would bring it to the target.
    pub fn constant(self, literal: &Literal, source: &Column, target: &Column) -> Option<String> {
        let filled;
        let (value, ty) = match (literal, source.ty) {
            (Literal::Text(text), _) if keeps_blanks(source, target, self.languages) => {
                filled = fill(text, source.ty);
                (Value::Text(&filled), source.ty)
            }
            // Each database spells these in its own way.
            (_, Type::Bytes { .. } | Type::Interval { .. }) | (Literal::Null, _) => return None,
            (Literal::Number(_), ty) if !ty.is_number() && ty != Type::Bool => return None,
            (Literal::Bool(_), Type::Text { .. }) => return None,
            (Literal::Bool(flag), _) => (Value::Bool(*flag), Type::Bool),
            (Literal::Number(text) | Literal::Text(text), _) => (Value::Text(text), Type::TEXT),
        };
        let fitted = |value, from, to: Type, sql: &dyn SchemaSql| {
            let mut out = Batch::new();
            let limits = &sql.capabilities().limits;
            data::fit(value, from, &Column::new("", to), limits, &mut out).ok()?;
            out.end_row();
            Some(out)
        };
        let stored = fitted(value, ty, source.ty, self.languages.source)?;
        let copied = fitted(
            stored.row(0).get(0),
            source.ty,
            target.ty,
            self.languages.target,
        )?;
        Some(self.languages.target.constant(copied.row(0).get(0), target))
    }

    pub fn parse(self, sql: &str) -> Option<Expr> {
        parse(self.languages.source, sql)
    }
}

pub(super) fn parse(dialect: &dyn SchemaSql, sql: &str) -> Option<Expr> {
    let mut tokens = dialect.features().syntax.tokens(sql)?;
    // MySQL puts a character set before a string.
    let is_charset = |token: &Token| {
        matches!(token, Token::Word(word) if word.quote_style.is_none()
            && word.value.starts_with("_utf8"))
    };
    tokens.retain(|token| !is_charset(token));
    let mut parser = Parser::new(&PostgreSqlDialect {}).with_tokens(tokens);
    let expression = parser.parse_expr().ok()?;
    (parser.peek_token().token == Token::EOF).then_some(expression)
}

/// Whether a CHAR's values arrive filled with blanks, in a column to which those are text.
pub(super) fn keeps_blanks(source: &Column, target: &Column, languages: Languages<'_>) -> bool {
    let may_have_blanks = matches!(
        source.ty,
        Type::Text {
            length: Some(Length::Chars(2..) | Length::Bytes(2..)),
            padded: true
        }
    );
    may_have_blanks
        && !languages.source.capabilities().limits.strips_blanks
        && matches!(target.ty, Type::Text { padded: false, .. })
}

fn fill(text: &str, ty: Type) -> String {
    let Type::Text { length, .. } = ty else {
        return text.to_owned();
    };
    let missing = match length {
        Some(Length::Chars(size)) => (size as usize).saturating_sub(text.chars().count()),
        Some(Length::Bytes(size)) => (size as usize).saturating_sub(text.len()),
        None => 0,
    };
    text.to_owned() + &" ".repeat(missing)
}

/// It looks through the casts that cannot change a value.
pub(super) fn literal(expression: &Expr) -> Option<Literal> {
    match expression {
        Expr::Nested(inner) => literal(inner),
        Expr::Value(value) => match &value.value {
            ast::Value::Null => Some(Literal::Null),
            ast::Value::Boolean(flag) => Some(Literal::Bool(*flag)),
            ast::Value::Number(digits, false) => Some(Literal::Number(digits.to_string())),
            ast::Value::SingleQuotedString(text) => Some(Literal::Text(text.clone())),
            _ => None,
        },
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => match literal(expr)? {
            Literal::Number(digits) => Some(Literal::Number(format!("-{digits}"))),
            _ => None,
        },
        Expr::Cast {
            expr, data_type, ..
        } if !data_type.to_string().contains('(') => {
            let is_integer = matches!(
                data_type,
                DataType::SmallInt(_) | DataType::Integer(_) | DataType::BigInt(_)
            );
            match (literal(expr)?, is_integer) {
                (Literal::Number(digits), true) if digits.contains('.') => None,
                (Literal::Text(text), _) if is_integer || is_decimal(data_type) => {
                    Some(Literal::Number(text))
                }
                (other, _) => Some(other),
            }
        }
        _ => None,
    }
}

pub(super) fn is_decimal(ty: &DataType) -> bool {
    matches!(ty, DataType::Numeric(ast::ExactNumberInfo::None))
}
