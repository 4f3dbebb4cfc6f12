//! Finds the values that a type's input function takes but does not keep, as `date[]` drops a time of day.
//!
//! Such values travel as text, so only the server can tell. The write and `verify` both ask it with [`is_kept`].

use tokio_postgres::types::Type as Pg;

use crate::data::LossCheck;

/// For a column of the type `oid`. `None` where the type refuses all that it cannot keep.
pub fn check_for(oid: u32) -> Option<LossCheck> {
    // A composite, a range or an array of a domain may have any type inside.
    let Some(builtin) = Pg::from_oid(oid) else { return Some(LossCheck::Digits) };
    Some(match builtin {
        Pg::FLOAT4_ARRAY | Pg::FLOAT8_ARRAY => LossCheck::EqualAs("numeric[]"),
        Pg::DATE_ARRAY | Pg::TIMESTAMP_ARRAY => LossCheck::EqualAs("timestamptz[]"),
        Pg::TS_RANGE => LossCheck::EqualAs("tstzrange"),
        Pg::TSMULTI_RANGE => LossCheck::EqualAs("tstzmultirange"),
        Pg::NAME_ARRAY | Pg::CHAR_ARRAY => LossCheck::EqualAs("text[]"),
        Pg::TIME_ARRAY | Pg::TIMETZ | Pg::TIMETZ_ARRAY | Pg::MONEY_ARRAY => LossCheck::Digits,
        Pg::DATE_RANGE | Pg::DATE_RANGE_ARRAY | Pg::DATEMULTI_RANGE | Pg::TS_RANGE_ARRAY => LossCheck::Digits,
        Pg::JSONB => LossCheck::UniqueNames,
        _ => return None,
    })
}

/// A predicate: the value `stored` says all that the text `given` does. `None` if the server has nothing to check.
pub fn is_kept(check: LossCheck, given: &str, stored: &str) -> Option<String> {
    let printed = format!("({stored})::text");
    let says_the_same = match check {
        LossCheck::EqualAs(roomy) => format!("{printed}::{roomy} = {given}::{roomy}"),
        LossCheck::Digits => format!("{} = {}", digits(&printed), digits(given)),
        LossCheck::UniqueNames => return None,
    };
    Some(format!("CASE WHEN {printed} = {given} THEN true ELSE {says_the_same} END"))
}

/// Zeros and exponents are left out, since types differ in how they print those. Each server prints an instant in
/// its own zone, so only an `@` and the fraction stand for one.
fn digits(text: &str) -> String {
    let instant = "[0-9]+-[0-9-]{5} [0-9:]{8}([.][0-9]+)?[+-][0-9:]+";
    let zoneless = format!(r"regexp_replace({text}, '{instant}', E'@\\1', 'g')");
    format!("regexp_replace({zoneless}, 'e[+-][0-9]+|[^1-9@]', '', 'g')")
}
