//! Decimals in the bytes of Java's `BigInteger`.

use bigdecimal::num_bigint::BigInt;

use crate::json;

/// How many of the digits follow the point.
pub(super) fn scale_of(digits: &str) -> usize {
    digits.split_once('.').map_or(0, |(_, rest)| rest.len())
}

/// Adds `digits` times ten to the `scale`, in two's complement. `None` if that is no whole number.
pub(super) fn unscaled(digits: &str, scale: i64, out: &mut Vec<u8>) -> Option<()> {
    let shift = scale - scale_of(digits) as i64;
    if let Some(small) = small_unscaled(digits, shift) {
        let repeats_sign = if small < 0 { !small } else { small }.leading_zeros() - 1;
        json::base64(&small.to_be_bytes()[repeats_sign as usize / 8..], out);
        return Some(());
    }
    let whole: BigInt = digits.replace('.', "").parse().ok()?;
    let factor = BigInt::from(10).pow(shift.unsigned_abs().try_into().ok()?);
    let number = match shift {
        0.. => whole * factor,
        _ if &whole % &factor == BigInt::ZERO => whole / factor,
        _ => return None,
    };
    json::base64(&number.to_signed_bytes_be(), out);
    Some(())
}

fn small_unscaled(digits: &str, shift: i64) -> Option<i128> {
    let mut number: i128 = 0;
    for byte in digits.bytes().filter(|byte| !matches!(byte, b'-' | b'.')) {
        let digit = char::from(byte).to_digit(10)?;
        number = number.checked_mul(10)?.checked_add(digit.into())?;
    }
    number = number.checked_mul(10_i128.checked_pow(shift.try_into().ok()?)?)?;
    Some(if digits.starts_with('-') {
        -number
    } else {
        number
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(digits: &str, scale: i64) -> Option<String> {
        let mut out = Vec::new();
        unscaled(digits, scale, &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn the_short_way_agrees_with_big_integers() {
        let edges = (0..127).flat_map(|bits| [-1, 0, 1].map(|step| (1_i128 << bits) + step));
        for number in edges.flat_map(|edge| [edge, -edge]) {
            let mut expected = Vec::new();
            json::base64(&BigInt::from(number).to_signed_bytes_be(), &mut expected);
            assert_eq!(spelt(&number.to_string(), 0).unwrap().as_bytes(), expected);
        }
    }

    #[test]
    fn no_digit_is_dropped() {
        assert_eq!(spelt("1.5", 2), spelt("150", 0));
        assert_eq!(spelt("-1200", -2), spelt("-12", 0));
        assert_eq!(spelt("1.25", 1), None);
        assert_eq!(spelt("NaN", 1), None);
    }
}
