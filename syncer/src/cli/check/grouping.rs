//! Shows only the first of the messages that say the same about different tables. It decides
//! nothing but what is printed.

use std::collections::BTreeSet;

use redoflow_core::Error;

/// For each reason.
const MOST_ERRORS: usize = 5;
const MOST_WARNINGS: usize = 12;
/// A warning may list something of every table.
const MOST_WARNING_CHARS: usize = 500;
const MOST_NAMES: usize = 5;

/// Each reason stays, so the exit status does too.
pub fn group_errors(errors: &[Error]) -> Vec<Error> {
    let mut grouped = Vec::new();
    for reason in BTreeSet::from_iter(errors.iter().map(|error| error.reason)) {
        let own = errors.iter().filter(|error| error.reason == reason);
        let messages = group(own.map(|error| error.message.as_str()), MOST_ERRORS);
        grouped.extend(messages.into_iter().map(|it| Error::new(reason, it)));
    }
    grouped
}

pub(super) fn group_warnings(warnings: &[String]) -> Vec<String> {
    let shortened = Vec::from_iter(warnings.iter().map(|warning| shorten(warning)));
    group(shortened.iter().map(String::as_str), MOST_WARNINGS)
}

fn shorten(warning: &str) -> String {
    match warning.char_indices().nth(MOST_WARNING_CHARS) {
        Some((end, _)) => format!("{}... (see --verbose)", &warning[..end]),
        None => warning.to_owned(),
    }
}

fn group<'a>(messages: impl Iterator<Item = &'a str>, most: usize) -> Vec<String> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for message in messages {
        if !groups.iter_mut().any(|group| group.admit(message)) {
            groups.push(Group {
                first: message,
                others: Vec::new(),
            });
        }
    }
    let rest = groups.split_off(groups.len().min(most));
    let mut texts = Vec::from_iter(groups.iter().map(Group::text));
    let hidden: usize = rest.iter().map(|group| 1 + group.others.len()).sum();
    if hidden > 0 {
        texts.push(format!("and {hidden} of other kinds; --verbose lists them"));
    }
    texts
}

struct Group<'a> {
    first: &'a str,
    /// For each other message, the word that tells it from the first: its table, as a rule.
    others: Vec<&'a str>,
}

impl<'a> Group<'a> {
    /// Takes `message` if at most a third of its words differ from the first one's.
    fn admit(&mut self, message: &'a str) -> bool {
        let [own, other] = [self.first, message].map(|it| Vec::from_iter(it.split_whitespace()));
        let pairs = own.iter().zip(&other).filter(|(own, other)| own != other);
        let differing = Vec::from_iter(pairs.map(|(_, other)| *other));
        if own.len() != other.len() || differing.len() * 3 > own.len() {
            return false;
        }
        let name = differing.iter().find(|word| !word.starts_with("spec."));
        let name = name.or(differing.first());
        self.others
            .extend(name.map(|it| it.trim_end_matches([':', ';', ','])));
        true
    }

    fn text(&self) -> String {
        let count = self.others.len();
        if count == 0 {
            return self.first.to_owned();
        }
        let names = self.others[..count.min(MOST_NAMES)].join(", ");
        let more = if count > MOST_NAMES { ", ..." } else { "" };
        format!(
            "{}\nand {count} more like it (see --verbose): {names}{more}",
            self.first
        )
    }
}
