//! MySQL's own JSON type, which stores any number but a 64-bit integer as a double. MariaDB's is text.

use jsonc_parser::Scanner;
use jsonc_parser::tokens::Token;

use crate::data::decimal;

/// Whether each number in the document reads back with the same value.
pub fn keeps_numbers(document: &str) -> bool {
    let mut scanner = Scanner::new(document, &Default::default());
    while let Ok(Some(token)) = scanner.scan() {
        if let Token::Number(number) = token
            && !is_kept(number)
        {
            return false;
        }
    }
    true
}

fn is_kept(number: &str) -> bool {
    let digits = |text: &str| decimal::plain(text).map(|plain| decimal::trimmed(&plain).to_owned());
    number.parse::<i64>().is_ok()
        || number.parse::<u64>().is_ok()
        || number.parse::<f64>().is_ok_and(|double| digits(&double.to_string()) == digits(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_a_double_would_round_are_refused() {
        assert!(keeps_numbers(r#"{"a": [0.1, 1.50, 1e300, 18446744073709551615, "0.12345678901234567890123"]}"#));
        assert!(!keeps_numbers("[0.12345678901234567890123]"));
        assert!(!keeps_numbers(r#"{"id": 18446744073709551617}"#));
    }
}
