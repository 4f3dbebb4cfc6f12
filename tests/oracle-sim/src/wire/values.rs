//! Types and values on the wire. The client's character set is always UTF-8.

use std::io;

use super::DESCRIPTION;
use super::link::{Link, Reply};
use super::lobs::Lobs;
use crate::db::Column;
use crate::error::{Error, Result};
use crate::value::{Charset, Type, Value, stored};

const LONG: u8 = 8;
const LONG_RAW: u8 = 24;
const NATIONAL: u8 = 2;

/// How the client holds a bind or a fetched column.
#[derive(Clone, Copy)]
pub struct Buffer {
    code: u8,
    national: bool,
    pub size: usize,
}

impl Buffer {
    pub fn read(link: &mut Link) -> io::Result<Self> {
        let [code, size, form] = link.fields("Bbbb Nnn nn nB nn")?;
        Ok(Self { code: code as u8, national: form == NATIONAL.into(), size })
    }

    pub fn bind_type(self) -> Result<Type> {
        Ok(match self.code {
            1 | LONG | 96 if self.national => Type::NVARCHAR,
            1 | LONG | 96 => Type::VARCHAR,
            2 | 3 => Type::NUMBER,
            12 => Type::Date,
            23 | LONG_RAW => Type::RAW,
            100 => Type::BinaryFloat,
            101 => Type::BinaryDouble,
            180 => Type::Timestamp(9),
            181 => Type::TimestampTz(9),
            182 => Type::YearMonth(9),
            183 => Type::DaySecond(9, 9),
            231 => Type::TimestampLtz(9),
            code => return Err(Error::unimplemented(format_args!("binds of type {code}"))),
        })
    }

    pub fn is_inline(self) -> bool {
        matches!(self.code, LONG | LONG_RAW)
    }
}

pub fn bound(bytes: &[u8], ty: Type) -> Result<Value> {
    Ok(match ty {
        _ if bytes.is_empty() => Value::Null,
        Type::NVARCHAR => (*encoding_rs::UTF_16BE.decode_without_bom_handling(bytes).0).into(),
        Type::VARCHAR => (*Charset::current().admit(&String::from_utf8_lossy(bytes))).into(),
        Type::RAW => bytes.into(),
        _ => stored::decode(bytes, ty)?,
    })
}

fn code(ty: Type) -> Result<u8> {
    Ok(match ty {
        Type::Text { padded: true, .. } => 96,
        Type::Null | Type::Text { .. } => 1,
        Type::Number { .. } | Type::Float(_) => 2,
        Type::Long => LONG,
        Type::RowId | Type::URowId => 11,
        Type::Date => 12,
        Type::Raw(_) => 23,
        Type::LongRaw => LONG_RAW,
        Type::BinaryFloat => 100,
        Type::BinaryDouble => 101,
        Type::Clob { .. } => 112,
        Type::Blob => 113,
        Type::Timestamp(_) => 180,
        Type::TimestampTz(_) => 181,
        Type::YearMonth(_) => 182,
        Type::DaySecond(..) => 183,
        Type::TimestampLtz(_) => 231,
        Type::Xml | Type::Bfile => return Err(Error::unimplemented(format_args!("fetching {}", ty.name()))),
    })
}

impl Reply {
    pub fn describe(&mut self, columns: &[Column]) -> Result<()> {
        let codes = columns.iter().map(|column| code(column.ty)).collect::<Result<Vec<_>>>()?;
        self.raw(&[DESCRIPTION]).zeros(2).number(columns.len()).raw(&[1]);
        for (position, (column, code)) in columns.iter().zip(codes).enumerate() {
            let (ty, (precision, scale)) = (column.ty, column.ty.precision_and_scale());
            let scale = scale.unwrap_or(if ty.is_decimal() { -127 } else { 0 });
            let form = if ty.is_national() { NATIONAL } else { u8::from(ty.is_text() || ty == Type::Null) };
            let size = if let Type::Text { size, .. } = ty { size } else { 0 };
            self.raw(&[code, 0, precision.unwrap_or(0) as u8, scale as u8]).number(ty.byte_length() as usize).zeros(5);
            self.raw(&[form]).number(size as usize).zeros(1).raw(&[u8::from(!column.not_null), 0]);
            self.counted_text(&column.name).zeros(2).number(position).zeros(1);
        }
        self.zeros(6);
        Ok(())
    }

    /// `inline` asks for a LOB's content in place of its locator.
    pub fn value(&mut self, value: &Value, ty: Type, inline: bool, lobs: &mut Lobs, scratch: &mut Vec<u8>) {
        match value {
            _ if ty == Type::Null => return,
            Value::Null => self.zeros(1),
            _ if ty.is_lob() && !inline => lobs.send_locator(value, self),
            Value::Text(text) if !ty.is_national() || crate::value::Charset::national_is_utf8() && !ty.is_lob() => {
                self.bytes(text.as_bytes())
            }
            Value::RowId(id) => self
                .raw(&[14])
                .number(id.object as usize)
                .number(id.file.into())
                .zeros(1)
                .number(id.block as usize)
                .number(id.row.into()),
            _ => {
                scratch.clear();
                stored::encode(value, ty, scratch);
                self.bytes(scratch)
            }
        };
        if ty.is_long() || (ty.is_lob() && inline) {
            self.zeros(2);
        }
    }
}
