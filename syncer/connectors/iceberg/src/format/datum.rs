//! Values as Iceberg stores and orders them: times and decimals are whole numbers.

use jiff::SignedDuration;
use jiff::civil::{self, DateTime, Time};
use jiff::tz::Offset;
use redoflow_core::data::{Batch, Value};
use redoflow_core::{Result, error};

use super::types::Primitive;

const EPOCH: DateTime = civil::date(1970, 1, 1).at(0, 0, 0, 0);
const SECONDS_PER_DAY: i64 = 86_400;

/// A bound, or a value in a partition. Floats have none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Datum {
    Number(i128),
    Bytes(Vec<u8>),
}

/// No value of some column lies outside it.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    pub lower: Datum,
    pub upper: Datum,
}

impl Bounds {
    pub fn meets(&self, other: &Bounds) -> bool {
        self.lower <= other.upper && other.lower <= self.upper
    }

    #[must_use]
    pub fn union(self, other: Bounds) -> Bounds {
        Bounds {
            lower: self.lower.min(other.lower),
            upper: self.upper.max(other.upper),
        }
    }
}

impl Datum {
    pub fn of(value: Value<'_>, ty: Primitive) -> Option<Datum> {
        match (value, ty) {
            (Value::Text(text), Primitive::String) => Some(Datum::Bytes(text.into())),
            (Value::Bytes(bytes), Primitive::Binary) => Some(Datum::Bytes(bytes.into())),
            _ => to_number(value, ty).map(Datum::Number),
        }
    }

    /// From a bound in a manifest, which may be older than a widening of its column. Java orders
    /// UUIDs otherwise than Parquet does, so their bounds are neither read nor written.
    pub fn from_bound(bytes: &[u8], ty: Primitive) -> Option<Datum> {
        match ty {
            Primitive::Float | Primitive::Double | Primitive::Uuid => None,
            Primitive::String | Primitive::Binary => Some(Datum::Bytes(bytes.into())),
            Primitive::Decimal { .. } => from_big_endian(bytes).map(Datum::Number),
            _ => from_little_endian(bytes).map(Datum::Number),
        }
    }

    pub fn to_bound(&self, ty: Primitive) -> Vec<u8> {
        match (self, ty) {
            (Datum::Bytes(bytes), _) => bytes.clone(),
            (Datum::Number(number), Primitive::Decimal { .. }) => {
                let sign_bits = number.leading_zeros().max(number.leading_ones());
                number.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
            }
            (Datum::Number(number), Primitive::Boolean) => number.to_le_bytes()[..1].into(),
            (Datum::Number(number), Primitive::Int | Primitive::Date) => {
                number.to_le_bytes()[..4].into()
            }
            (Datum::Number(number), _) => number.to_le_bytes()[..8].into(),
        }
    }

    pub fn push(&self, ty: Primitive, out: &mut Batch) -> Result<()> {
        match self {
            Datum::Number(number) => push_number(*number, ty, out),
            Datum::Bytes(bytes) => push_bytes(bytes, ty, out),
        }
    }
}

/// Two's complement, of up to 16 bytes.
pub fn from_big_endian(bytes: &[u8]) -> Option<i128> {
    let sign = if *bytes.first()? < 0x80 { 0 } else { 0xff };
    let mut wide = [sign; 16];
    wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

pub fn from_little_endian(bytes: &[u8]) -> Option<i128> {
    from_big_endian(&Vec::from_iter(bytes.iter().rev().copied()))
}

/// `value` has been fitted to `ty`. `None` if that is not stored as a whole number.
#[inline]
pub fn to_number(value: Value<'_>, ty: Primitive) -> Option<i128> {
    let micros = |at: DateTime| at.duration_since(EPOCH).as_micros();
    Some(match (value, ty) {
        (Value::Int(number), Primitive::Decimal { scale, .. }) => {
            i128::from(number).checked_mul(10_i128.pow(scale.into()))?
        }
        (Value::Decimal(digits), Primitive::Decimal { scale, .. }) => unscaled(digits, scale)?,
        (_, Primitive::Int | Primitive::Long) => value.as_i64()?.into(),
        (Value::Bool(flag), Primitive::Boolean) => flag.into(),
        (Value::Date(date), Primitive::Date) => {
            (date.duration_since(EPOCH.date()).as_secs() / SECONDS_PER_DAY).into()
        }
        (Value::Time(time), Primitive::Time) => time.duration_since(Time::MIN).as_micros(),
        (Value::Timestamp(at), Primitive::Timestamp) => micros(at),
        (Value::TimestampTz(at, offset), Primitive::TimestampTz) => {
            micros(at) - i128::from(offset.seconds()) * 1_000_000
        }
        _ => return None,
    })
}

fn unscaled(digits: &str, scale: u8) -> Option<i128> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    let missing_zeros = usize::from(scale).checked_sub(fraction.len())?;
    let mut number = 0_i128;
    for digit in whole
        .trim_start_matches('-')
        .bytes()
        .chain(fraction.bytes())
    {
        number = number.checked_mul(10)?.checked_add((digit - b'0').into())?;
    }
    let number = number.checked_mul(10_i128.pow(missing_zeros as u32))?;
    Some(if whole.starts_with('-') {
        -number
    } else {
        number
    })
}

pub fn push_number(number: i128, ty: Primitive, out: &mut Batch) -> Result<()> {
    if let Primitive::Decimal { scale, .. } = ty {
        out.push(Value::Decimal(&scaled(number, scale.into())));
        return Ok(());
    }
    let value = i64::try_from(number)
        .ok()
        .and_then(|it| from_number(it, ty));
    out.push(value.ok_or_else(|| unreadable(ty))?);
    Ok(())
}

fn from_number(number: i64, ty: Primitive) -> Option<Value<'static>> {
    let micros = SignedDuration::from_micros(number);
    Some(match ty {
        Primitive::Boolean => Value::Bool(number != 0),
        Primitive::Int | Primitive::Long => Value::Int(number),
        Primitive::Date => {
            let days = SignedDuration::from_secs(number.checked_mul(SECONDS_PER_DAY)?);
            Value::Date(EPOCH.date().checked_add(days).ok()?)
        }
        Primitive::Time => Value::Time(Time::MIN.checked_add(micros).ok()?),
        Primitive::Timestamp => Value::Timestamp(EPOCH.checked_add(micros).ok()?),
        Primitive::TimestampTz => Value::TimestampTz(EPOCH.checked_add(micros).ok()?, Offset::UTC),
        _ => return None,
    })
}

fn scaled(number: i128, scale: usize) -> String {
    let mut digits = format!("{:01$}", number.unsigned_abs(), scale + 1);
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    if number < 0 {
        digits.insert(0, '-');
    }
    digits
}

pub fn push_bytes(bytes: &[u8], ty: Primitive, out: &mut Batch) -> Result<()> {
    match ty {
        Primitive::Binary => out.push(Value::Bytes(bytes)),
        Primitive::String => {
            out.push(str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text))
        }
        Primitive::Uuid => {
            let uuid = uuid::Uuid::from_slice(bytes).map_err(|_| unreadable(ty))?;
            out.push(Value::Text(&uuid.to_string()));
        }
        Primitive::Decimal { .. } => {
            push_number(
                from_big_endian(bytes).ok_or_else(|| unreadable(ty))?,
                ty,
                out,
            )?;
        }
        _ => return Err(unreadable(ty)),
    }
    Ok(())
}

pub fn unreadable(ty: Primitive) -> redoflow_core::Error {
    error!(
        TypeUnsupported,
        "a file holds a value that redoflow cannot read as {ty}; correct it with the engine that wrote it"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_bound_is_the_shortest_twos_complement() {
        let ty = Primitive::Decimal {
            precision: 38,
            scale: 2,
        };
        let cases: [(&str, &[u8]); 6] = [
            ("0", &[0]),
            ("1.27", &[0x7f]),
            ("1.280", &[0, 0x80]),
            ("-0.01", &[0xff]),
            ("-1.28", &[0x80]),
            ("-1.29", &[0xff, 0x7f]),
        ];
        for (digits, bound) in cases {
            let datum = Datum::of(Value::Decimal(digits), ty).unwrap();
            assert_eq!(datum.to_bound(ty), bound, "{digits}");
            assert_eq!(Datum::from_bound(bound, ty), Some(datum), "{digits}");
        }
        assert_eq!(Datum::of(Value::Decimal("1.005"), ty), None);
    }
}
