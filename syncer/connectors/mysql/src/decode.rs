//! Rows of the text or the binary protocol, as values of their columns' types.

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use mysql_async::consts::ColumnType;
use mysql_async::{Row, Value as Wire};
use redoflow_core::data::{Batch, Column, Type, Value, decimal, text};
use redoflow_core::{Result, bail, error};

use super::charset::STORED_BYTES;

#[derive(Clone, Copy)]
pub struct Decoder {
    /// The session's time zone, in which the server shows a TIMESTAMP.
    pub offset: Offset,
    pub zero_dates_are_null: bool,
}

impl Decoder {
    pub fn new(zero_dates_are_null: bool) -> Self {
        Decoder {
            offset: Offset::UTC,
            zero_dates_are_null,
        }
    }

    pub fn push_row(self, row: &Row, columns: &[Column], out: &mut Batch) -> Result<()> {
        if row.len() < columns.len() {
            bail!(
                SchemaChanged,
                "the query yields {} columns in place of {}",
                row.len(),
                columns.len()
            );
        }
        let sent = row.columns_ref();
        let mut next = 0;
        for column in columns {
            let has_stored_bytes =
                column.encoding.is_some() && sent[next].name_ref() == STORED_BYTES.as_bytes();
            let index = next + usize::from(has_stored_bytes);
            next = index + 1;
            if has_stored_bytes && let Some(Wire::Bytes(stored)) = row.as_ref(index - 1) {
                out.push(Value::Bytes(stored));
                continue;
            }
            let pushed = match row.as_ref(index).unwrap_or(&Wire::NULL) {
                Wire::Bytes(bits) if sent[index].column_type() == ColumnType::MYSQL_TYPE_BIT => {
                    self.push(
                        &Wire::UInt(bits.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))),
                        column.ty,
                        out,
                    )
                }
                value => self.push(value, column.ty, out),
            };
            pushed.ok_or_else(|| {
                error!(
                    TypeUnsupported,
                    "column {} holds a value that is not of its type; cast it in SQL", column.name
                )
            })?;
        }
        out.end_row();
        Ok(())
    }

    #[inline]
    pub fn push(self, wire: &Wire, ty: Type, out: &mut Batch) -> Option<()> {
        let value = match (wire, ty) {
            (Wire::NULL, _) => Value::Null,
            (Wire::Bytes(bytes), _) => return self.push_bytes(bytes, ty, out),
            (&Wire::Int(number), _) if ty.is_exact_number() => Value::Int(number),
            (&Wire::Int(number), _) => {
                return self.push_text(itoa::Buffer::new().format(number), ty, out);
            }
            (&Wire::UInt(number), _) => {
                return self.push_text(itoa::Buffer::new().format(number), ty, out);
            }
            (&Wire::Float(number), Type::Float32 | Type::Float64) => Value::Float(number.into()),
            (&Wire::Double(number), Type::Float32 | Type::Float64) => Value::Float(number),
            (&Wire::Float(number), _) => return self.push_text(&number.to_string(), ty, out),
            (&Wire::Double(number), _) => return self.push_text(&number.to_string(), ty, out),
            (&Wire::Date(year, month, day, hour, minute, second, micros), _) => {
                let [month_, day_, hour_, minute_, second_] =
                    [month, day, hour, minute, second].map(|part| part as i8);
                match DateTime::new(
                    year as i16,
                    month_,
                    day_,
                    hour_,
                    minute_,
                    second_,
                    micros as i32 * 1000,
                ) {
                    Ok(at) if year > 0 && ty.is_point_in_time() => self.point_in_time(at, ty)?,
                    _ => {
                        let text = format!(
                            "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}"
                        );
                        return self.push_text(
                            if ty == Type::Date { &text[..10] } else { &text },
                            ty,
                            out,
                        );
                    }
                }
            }
            (&Wire::Time(false, 0, hour, minute, second, micros), Type::Time { .. }) => {
                Value::Time(
                    Time::new(hour as i8, minute as i8, second as i8, micros as i32 * 1000).ok()?,
                )
            }
            (&Wire::Time(negative, days, hour, minute, second, micros), _) => {
                let sign = if negative { "-" } else { "" };
                let hours = days * 24 + u32::from(hour);
                return self.push_text(
                    &format!("{sign}{hours:02}:{minute:02}:{second:02}.{micros:06}"),
                    ty,
                    out,
                );
            }
        };
        out.push(value);
        Some(())
    }

    #[inline]
    pub fn push_bytes(self, bytes: &[u8], ty: Type, out: &mut Batch) -> Option<()> {
        if !matches!(ty, Type::Bytes { .. }) {
            match (str::from_utf8(bytes), ty) {
                (Ok(text), _) => return self.push_text(text, ty, out),
                // The server's UTF-8 takes halves of surrogate pairs.
                (Err(_), Type::Text { .. } | Type::Json) => {}
                (Err(_), _) => return None,
            }
        }
        out.push(Value::Bytes(bytes));
        Some(())
    }

    #[inline]
    fn push_text(self, text: &str, ty: Type, out: &mut Batch) -> Option<()> {
        let digits;
        out.push(match ty {
            Type::Int { .. } if let Ok(number) = text.parse() => Value::Int(number),
            Type::Int { .. } | Type::Decimal { .. } | Type::Number { .. } => {
                digits = decimal::plain(text)?;
                Value::Decimal(&digits)
            }
            Type::Bool => Value::Bool(!matches!(text, "0" | "false")),
            Type::Float32 => Value::Float(text.parse::<f32>().ok()?.into()),
            Type::Float64 => Value::Float(text.parse().ok()?),
            Type::Bytes { .. } => Value::Bytes(text.as_bytes()),
            Type::Time { .. } => text
                .parse()
                .map_or(Value::Native(decimal::trimmed(text)), Value::Time),
            Type::Date | Type::Timestamp { .. } | Type::TimestampTz { .. } => {
                match text::parse_server_timestamp(text) {
                    Some(at) if at.year() > 0 => self.point_in_time(at, ty)?,
                    _ if self.zero_dates_are_null && text.starts_with("0000-00-00") => Value::Null,
                    _ => Value::Native(decimal::trimmed(text)),
                }
            }
            _ => Value::Text(text),
        });
        Some(())
    }

    #[inline]
    fn point_in_time(self, at: DateTime, ty: Type) -> Option<Value<'static>> {
        Some(match ty {
            Type::Date => Value::Date(at.date()),
            Type::TimestampTz { .. } => {
                let shift = SignedDuration::from_secs(self.offset.seconds().into());
                Value::TimestampTz(at.checked_sub(shift).ok()?, Offset::UTC)
            }
            _ => Value::Timestamp(at),
        })
    }
}
