//! Translates a check that only compares columns and literals, which every database does alike.

use bigdecimal::BigDecimal;
use redoflow_core::data::{Column, Length, Type};
use redoflow_core::names;
use sqlparser::ast::{BinaryOperator, DataType, Expr, InTarget, UnaryOperator};

use super::translator::{Literal, Translator, is_decimal, literal};

/// What a float holds exactly. SQLite compares its decimals as floats.
const FLOAT_DIGITS: u16 = 15;

pub(super) struct Condition<'a> {
    pub translator: Translator<'a>,
    /// The column that a domain's check calls `VALUE`.
    pub value_column: Option<&'a str>,
}

/// A source column and its copy.
type Both<'a> = (&'a Column, &'a Column);

#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Equality,
    Order,
}

fn negated(sql: &str) -> String {
    format!("NOT ({sql})")
}

impl<'a> Condition<'a> {
    pub fn translate(&self, expression: &Expr) -> Option<String> {
        use BinaryOperator::{And, Eq, GtEq, LtEq, NotEq, Or};
        Some(match expression {
            Expr::Nested(inner) => self.translate(inner)?,
            Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr,
            } => negated(&self.translate(expr)?),
            Expr::BinaryOp { left, op, right } if matches!(op, And | Or) => {
                let left = self.translate(left)?;
                format!("({left}) {op} ({})", self.translate(right)?)
            }
            Expr::BinaryOp { left, op, right } => self.compare(left, op, right)?,
            Expr::IsNull(operand) => format!("{} IS NULL", self.name(self.column(operand)?)),
            Expr::IsNotNull(operand) => format!("{} IS NOT NULL", self.name(self.column(operand)?)),
            Expr::Between {
                expr,
                negated: is_negated,
                low,
                high,
            } => {
                let low = self.compare(expr, &GtEq, low)?;
                let high = self.compare(expr, &LtEq, high)?;
                let sql = format!("{low} AND {high}");
                if *is_negated { negated(&sql) } else { sql }
            }
            Expr::In {
                expr,
                target: InTarget::List(list),
                negated: is_negated,
                ..
            } => {
                let sql = self.is_among(expr, list)?;
                if *is_negated { negated(&sql) } else { sql }
            }
            Expr::AnyOp {
                left,
                compare_op: Eq,
                right,
                ..
            } => self.is_among(left, elements(right)?)?,
            Expr::AllOp {
                left,
                compare_op: NotEq,
                right,
            } => negated(&self.is_among(left, elements(right)?)?),
            _ => return None,
        })
    }

    fn is_among(&self, operand: &Expr, list: &[Expr]) -> Option<String> {
        let column = self.column(operand)?;
        let items = list.iter().map(|item| self.constant(column, item));
        let items = items.collect::<Option<Vec<_>>>()?.join(", ");
        let operand = self.comparable(column, Comparison::Equality)?;
        Some(format!("{operand} IN ({items})"))
    }

    fn compare(&self, left: &Expr, sign: &BinaryOperator, right: &Expr) -> Option<String> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let comparison = match sign {
            Eq | NotEq => Comparison::Equality,
            Lt | LtEq | Gt | GtEq => Comparison::Order,
            _ => return None,
        };
        let operand = |column| self.comparable(column, comparison);
        let (left, right) = match (self.column(left), self.column(right)) {
            (Some(one), Some(other)) => {
                let is_padded = |it: Both<'_>| matches!(it.0.ty, Type::Text { padded: true, .. });
                let are_alike = one.0.ty.is_of_kind(other.0.ty) && one.1.ty.is_of_kind(other.1.ty);
                if !are_alike || is_padded(one) || is_padded(other) {
                    return None;
                }
                (operand(one)?, operand(other)?)
            }
            (Some(column), None) => (operand(column)?, self.constant(column, right)?),
            (None, Some(column)) => (self.constant(column, left)?, operand(column)?),
            (None, None) => return None,
        };
        Some(format!("{left} {sign} {right}"))
    }

    /// The column, if its values compare in the target as they do in the source.
    fn comparable(
        &self,
        both @ (source, target): Both<'_>,
        comparison: Comparison,
    ) -> Option<String> {
        let orders = comparison == Comparison::Order;
        let languages = self.translator.languages;
        let holds_any_value =
            [languages.source, languages.target].map(|it| it.capabilities().limits.any_value);
        let is_alike = match (source.ty, holds_any_value) {
            (Type::Text { .. }, _) => {
                let is_exact = !source.loose_collation && !target.loose_collation;
                !orders && is_exact && target.ty.is_of_kind(source.ty)
            }
            (Type::Bool, _) => !orders,
            (Type::Int { .. }, _) => target.ty.is_exact_number(),
            // Such a database compares other values by their spelling.
            (_, [true, _]) => false,
            (Type::Decimal { precision, .. }, [_, true]) => precision <= FLOAT_DIGITS,
            (Type::Date | Type::Timestamp { digits: ..=3 }, [_, true]) => true,
            (_, [_, true]) => false,
            (ty, _) => (ty.is_exact_number() || ty.is_point_in_time()) && target.ty.is_of_kind(ty),
        };
        let sql = self.name(both);
        is_alike.then(|| languages.target.ordered(&sql, target))
    }

    fn constant(&self, (source, target): Both<'_>, expression: &Expr) -> Option<String> {
        let literal = literal(expression)?;
        match (&literal, source.ty) {
            // A bound need not be a value that the column can hold.
            (Literal::Number(digits), ty) if ty.is_exact_number() => {
                return Some(digits.parse::<BigDecimal>().ok()?.to_plain_string());
            }
            // Databases differ on whether blanks at the end count.
            (Literal::Text(text), Type::Text { length, padded }) => {
                let size = text.chars().count() as u32;
                let fills =
                    matches!(length, Some(Length::Chars(it) | Length::Bytes(it)) if it == size);
                if text.ends_with(' ') || padded && !fills {
                    return None;
                }
            }
            _ => {}
        }
        let sql = self.translator.constant(&literal, source, target)?;
        Some(self.translator.languages.target.ordered(&sql, target))
    }

    fn name(&self, (_, target): Both<'_>) -> String {
        self.translator.languages.target.quote(&target.name)
    }

    fn column(&self, expression: &Expr) -> Option<Both<'a>> {
        let pairing = self.translator.pairing;
        match expression {
            Expr::Nested(inner) => self.column(inner),
            Expr::Identifier(word) => {
                let known = pairing.source.columns.iter().map(|it| it.name.as_str());
                let found = names::find_unquoted(&word.value, known).ok()?;
                pairing.column(self.value_column.or(found)?).ok()
            }
            // PostgreSQL spells out the casts that it makes by itself.
            Expr::Cast {
                expr, data_type, ..
            } => self.column(expr).filter(|(source, _)| match source.ty {
                Type::Text { padded: false, .. } => *data_type == DataType::Text,
                ty => ty.is_exact_number() && is_decimal(data_type),
            }),
            _ => None,
        }
    }
}

fn elements(array: &Expr) -> Option<&[Expr]> {
    match array {
        Expr::Nested(inner) => elements(inner),
        Expr::Cast {
            expr, data_type, ..
        } if data_type.to_string() == "TEXT[]" => elements(expr),
        Expr::Array(array) => Some(&array.elem),
        _ => None,
    }
}
