//! Java's regular expressions for table names, as patterns that take the same tables. Debezium and
//! Canal match whole names in any letter case, as patterns do.

use std::fmt;
use std::iter::Peekable;
use std::str::Chars;

use redoflow_core::{Error, Result, bail, error, names};

use crate::variables;

const MAX_CHOICES: usize = 1000;
const MAX_DEPTH: usize = 16;
/// In atoms. No database's schema and table names are longer together.
const MAX_LENGTH: usize = 260;

/// One table, or a pattern of them.
#[derive(Clone, PartialEq)]
pub(crate) struct Tables {
    pub schema: Option<String>,
    pub name: String,
}

impl Tables {
    pub fn is_pattern(&self) -> bool {
        names::is_pattern(&self.to_string())
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(out, "{schema}.{}", self.name),
            None => out.write_str(&self.name),
        }
    }
}

/// The `source` of each entry that takes `all` into one target: one for a schema, where it can be.
pub(crate) fn entries(all: &[Tables]) -> Vec<String> {
    let fits_in_braces = |tables: &Tables| !tables.name.contains(['"', '`', '{']);
    let mut groups: Vec<Vec<&Tables>> = Vec::new();
    for tables in all {
        let joins = |group: &&mut Vec<&Tables>| {
            group[0].schema == tables.schema && fits_in_braces(group[0]) && fits_in_braces(tables)
        };
        match groups.iter_mut().find(joins) {
            Some(group) => group.push(tables),
            None => groups.push(vec![tables]),
        }
    }
    let entry = |group: Vec<&Tables>| {
        let mut joined = group[0].clone();
        if group.len() > 1 {
            let names: Vec<&str> = group.iter().map(|it| it.name.as_str()).collect();
            joined.name = format!("{{{}}}", names.join(","));
        }
        joined.to_string()
    };
    groups.into_iter().map(entry).collect()
}

#[derive(Clone, PartialEq)]
enum Atom {
    Letter(char),
    /// What stands between the brackets.
    Class(String),
    /// `.`
    One,
    /// `.*`
    Any,
    Start,
    End,
}

/// Each way to match, without alternatives of its own.
type Choices = Vec<Vec<Atom>>;

/// An expression for a schema and one for its tables, which Flink joins with a dot.
pub(super) fn of_parts(schema: &Regex<'_>, name: &Regex<'_>) -> Result<Vec<Tables>> {
    let schemas = schema.part(&Atom::Start)?;
    let names = name.part(&Atom::End)?;
    if schemas.len() * names.len() > MAX_CHOICES {
        return Err(name.too_many());
    }
    let in_schema = |schema: &String| {
        let tables = |name: &String| Tables {
            schema: Some(schema.clone()),
            name: name.clone(),
        };
        names.iter().map(tables).collect::<Vec<_>>()
    };
    Ok(schemas.iter().flat_map(in_schema).collect())
}

pub(super) struct Regex<'a> {
    /// Of its option.
    path: String,
    text: &'a str,
}

type Rest<'a> = Peekable<Chars<'a>>;

impl<'a> Regex<'a> {
    pub fn new(path: String, text: &'a str) -> Self {
        Regex { path, text }
    }

    /// For an expression that is matched against `schema.table`.
    pub fn tables(&self) -> Result<Vec<Tables>> {
        let mut all = Vec::new();
        for choice in self.parse()?.concat() {
            let atoms = choice.strip_prefix(&[Atom::Start]).unwrap_or(&choice);
            let atoms = atoms.strip_suffix(&[Atom::End]).unwrap_or(atoms);
            let places = |wanted: &[Atom]| -> Vec<usize> {
                (0..atoms.len())
                    .filter(|&at| wanted.contains(&atoms[at]))
                    .collect()
            };
            let mut dots = places(&[Atom::Letter('.')]);
            if dots.is_empty() {
                dots = places(&[Atom::One, Atom::Any]);
            }
            let [dot] = dots[..] else {
                return Err(self.refusal(
                    r"it does not say where the database's name ends; write that dot as \.",
                ));
            };
            // `.*` runs on over the dot.
            let shared = usize::from(atoms[dot] == Atom::Any);
            all.push(Tables {
                schema: Some(self.glob(&atoms[..dot + shared])?),
                name: self.glob(&atoms[dot + 1 - shared..])?,
            });
        }
        Ok(all)
    }

    /// `anchor` is the one that still matches once the parts are joined.
    fn part(&self, anchor: &Atom) -> Result<Vec<String>> {
        let branches = self.parse()?;
        let [choices] = &branches[..] else {
            return Err(self.refusal(
                "Flink joins it to the other name as it is; put its alternatives in parentheses",
            ));
        };
        let mut globs = Vec::new();
        for choice in choices {
            let atoms = match (anchor, &choice[..]) {
                (Atom::Start, [Atom::Start, rest @ ..]) | (Atom::End, [rest @ .., Atom::End]) => {
                    rest
                }
                (_, all) => all,
            };
            let glob = self.glob(atoms)?;
            if !globs.contains(&glob) {
                globs.push(glob);
            }
        }
        Ok(globs)
    }

    fn glob(&self, atoms: &[Atom]) -> Result<String> {
        let mut glob = String::new();
        for atom in atoms {
            match atom {
                Atom::Letter(',') => return Err(self.refusal("a comma ends it; write (one|other)")),
                Atom::Letter(letter) if !"*?[]{}.\"`\\".contains(*letter) => glob.push(*letter),
                Atom::Class(class) => glob = format!("{glob}[{class}]"),
                Atom::One => glob.push('?'),
                Atom::Any if glob.ends_with('*') => {}
                Atom::Any => glob.push('*'),
                Atom::Start | Atom::End => {
                    return Err(self.refusal("its ^ or $ is inside the whole name; remove it"));
                }
                Atom::Letter(_) => return Err(self.inexact()),
            }
        }
        if glob.is_empty() {
            return Err(self.refusal("it has an empty name"));
        }
        Ok(glob)
    }

    /// Its outermost alternatives.
    fn parse(&self) -> Result<Vec<Choices>> {
        if let Some(name) = variables::names(&self.text.replace(r"\$", "_")).first() {
            bail!(
                InvalidSpec,
                "a CdcStream has no variables; write the value of ${{{name}}} in the job"
            );
        }
        let mut rest = self.text.chars().peekable();
        let branches = self.branches(&mut rest, 0)?;
        match rest.next() {
            None => Ok(branches),
            Some(_) => Err(self.malformed()),
        }
    }

    fn branches(&self, rest: &mut Rest<'_>, depth: usize) -> Result<Vec<Choices>> {
        let mut branches = Vec::new();
        let mut count = 0;
        loop {
            let mut choices = vec![Vec::new()];
            while let Some(first) = rest.next_if(|next| !"|)".contains(*next)) {
                let item = self.item(first, rest, depth)?;
                choices = self.product(&choices, &self.repeated(item, rest)?)?;
            }
            count += choices.len();
            if count > MAX_CHOICES {
                return Err(self.too_many());
            }
            branches.push(choices);
            if rest.next_if_eq(&'|').is_none() {
                return Ok(branches);
            }
        }
    }

    fn item(&self, first: char, rest: &mut Rest<'_>, depth: usize) -> Result<Choices> {
        let atom = match first {
            '(' => {
                let is_special = rest.next_if_eq(&'?').is_some() && rest.next() != Some(':');
                if is_special || depth == MAX_DEPTH {
                    return Err(self.inexact());
                }
                let inner = self.branches(rest, depth + 1)?.concat();
                return rest.next().map(|_| inner).ok_or_else(|| self.malformed());
            }
            '[' => {
                let class = self.until(']', rest)?.replace(r"\d", "0-9");
                // Patterns are matched in lower case, which would change a range such as A-z.
                let is_range = |from: u8, to: u8| {
                    let kinds = [
                        u8::is_ascii_digit,
                        u8::is_ascii_lowercase,
                        u8::is_ascii_uppercase,
                    ];
                    from <= to && kinds.iter().any(|is| is(&from) && is(&to))
                };
                let mut left = class.as_bytes();
                loop {
                    left = match left {
                        [from, b'-', to, left @ ..] if is_range(*from, *to) => left,
                        [one, left @ ..] if one.is_ascii_alphanumeric() || b"_$".contains(one) => {
                            left
                        }
                        [] if !class.is_empty() => break Atom::Class(class),
                        _ => return Err(self.inexact()),
                    }
                }
            }
            '\\' => match rest.next() {
                Some('d') => Atom::Class("0-9".into()),
                Some('w') => Atom::Class("a-z0-9_".into()),
                Some(sign) if !sign.is_alphanumeric() => Atom::Letter(sign),
                _ => return Err(self.inexact()),
            },
            '.' => Atom::One,
            '^' => Atom::Start,
            '$' => Atom::End,
            '*' | '+' | '?' | '{' => return Err(self.malformed()),
            letter => Atom::Letter(letter),
        };
        Ok(vec![vec![atom]])
    }

    /// `item` under the quantifier that follows, if one does.
    fn repeated(&self, item: Choices, rest: &mut Rest<'_>) -> Result<Choices> {
        let is_one = item == [[Atom::One]];
        let choices = match rest.next_if(|next| "*+?{".contains(*next)) {
            None => return Ok(item),
            Some('*') if is_one => vec![vec![Atom::Any]],
            Some('+') if is_one => vec![vec![Atom::One, Atom::Any]],
            Some('?') => [vec![Vec::new()], item].concat(),
            Some('{') => {
                // Both tools cut the expression at a comma, so {1,2} never worked.
                let times: u8 = self.until('}', rest)?.parse().map_err(|_| self.inexact())?;
                (0..times).try_fold(vec![Vec::new()], |done, _| self.product(&done, &item))?
            }
            Some(_) => return Err(self.inexact()),
        };
        // A lazy quantifier takes the same whole names.
        rest.next_if_eq(&'?');
        Ok(choices)
    }

    fn product(&self, heads: &Choices, tails: &Choices) -> Result<Choices> {
        let longest = |choices: &Choices| choices.iter().map(Vec::len).max().unwrap_or(0);
        if longest(heads) + longest(tails) > MAX_LENGTH {
            return Err(self.refusal("it is longer than any name"));
        }
        if heads.len() * tails.len() > MAX_CHOICES {
            return Err(self.too_many());
        }
        Ok(heads
            .iter()
            .flat_map(|head| tails.iter().map(move |tail| [&head[..], tail].concat()))
            .collect())
    }

    fn until(&self, closer: char, rest: &mut Rest<'_>) -> Result<String> {
        let inside = std::iter::from_fn(|| rest.next_if(|next| *next != closer)).collect();
        rest.next().map(|_| inside).ok_or_else(|| self.malformed())
    }

    fn refusal(&self, why: &str) -> Error {
        error!(
            InvalidSpec,
            "{}: `{}` cannot be imported: {why}", self.path, self.text
        )
    }

    fn inexact(&self) -> Error {
        self.refusal(
            "no pattern takes exactly the same names; write it with (one|other), [0-9], [0-9]{2}, ? and .* alone, \
             such as [0-9].* for [0-9]+ if that takes no other table",
        )
    }

    fn malformed(&self) -> Error {
        self.refusal("it is not a regular expression, in which .* stands for any text")
    }

    fn too_many(&self) -> Error {
        self.refusal(&format!(
            "it spells out more than the limit of {MAX_CHOICES} names; use [0-9] or .*"
        ))
    }
}
