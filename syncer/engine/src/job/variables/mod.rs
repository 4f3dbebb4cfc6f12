//! Fills in `${name}`. Between quotes a value stays text, and elsewhere it is SQL.

mod quoting;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use jiff::Timestamp;
use redoflow_core::db::{Product, Settings, Syntax};
use redoflow_core::{Error, Reason, Result, bail, error, names};
use redoflow_crds::{Endpoint, JobTable, SyncJobSpec};
use regex::{Captures, Regex};

use self::quoting::Place;
use crate::Context;
use crate::retry::Retries;

type Values<'a> = BTreeMap<&'a str, Option<String>>;

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([\w.-]+)\}").expect("the pattern is valid"));

pub(super) async fn fill(
    spec: &SyncJobSpec,
    at: Timestamp,
    context: &Context,
) -> Result<SyncJobSpec> {
    let at = at.to_zoned(
        spec.time_zone()
            .map_err(|cause| error!(InvalidSpec, "spec.timeZone: {cause}"))?,
    );
    let mut values = Values::new();
    for (index, variable) in spec.variables.iter().enumerate() {
        let value = variable
            .value_at(&at)
            .map_err(|cause| error!(InvalidSpec, "spec.variables[{index}]: {cause}"))?;
        values.insert(&variable.name, value);
    }

    let mut filled = spec.clone();
    let mut source = Reader::of_database(&context.source, &mut filled.common.source, &values)?;
    let mut target = Reader::of_database(&context.target, &mut filled.common.target, &values)?;
    let mut statements = spec
        .tables
        .iter()
        .flat_map(|entry| entry.pre_sql.iter().chain(&entry.post_sql));
    if statements.any(|sql| Syntax::may_change_by(sql)) {
        target.server = None;
    }
    let mut ourselves = Reader {
        syntaxes: vec![Syntax::STANDARD],
        server: None,
    };

    let mut problems = Vec::new();
    for (index, entry) in filled.tables.iter_mut().enumerate() {
        for (reader, texts) in [&mut source, &mut target, &mut ourselves]
            .into_iter()
            .zip(texts_by_reader(entry))
        {
            for text in texts {
                match reader.fill(text, &values, context).await {
                    Ok(done) => *text = done,
                    Err(error) if error.reason == Reason::InvalidSpec => {
                        problems.push(error.at(format_args!("spec.tables[{index}]")));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
    problems.dedup();
    Error::all(problems).map(|()| filled)
}

/// What the source reads, what the target does, and what we do.
fn texts_by_reader(entry: &mut JobTable) -> [Vec<&mut String>; 3] {
    let table = &mut entry.common;
    let mut source = Vec::from_iter(entry.query.iter_mut().chain(&mut entry.where_sql));
    let mut target = Vec::from_iter(table.update_when.iter_mut().chain(&mut table.target_scope));
    let mut ours = Vec::from_iter(table.target.iter_mut().chain(&mut table.filter));
    target.extend(entry.pre_sql.iter_mut().chain(&mut entry.post_sql));
    ours.extend(
        entry
            .deletes
            .as_mut()
            .and_then(|deletes| deletes.when.as_mut()),
    );
    for column in table.columns.iter_mut().chain(&mut table.override_columns) {
        source.extend(&mut column.source_sql);
        ours.extend(&mut column.expression);
    }
    [source, target, ours]
}

/// Whoever evaluates a text.
struct Reader {
    /// The ways in which it may read one.
    syntaxes: Vec<Syntax>,
    /// It can be asked which of them holds.
    server: Option<Settings>,
}

impl Reader {
    /// Fills in the endpoint's `sessionSql`, which runs before the server's mode is settled.
    fn of_database(
        settings: &Settings,
        endpoint: &mut Endpoint,
        values: &Values<'_>,
    ) -> Result<Reader> {
        let syntaxes = Syntax::candidates(Product::of(settings)?);
        for sql in &mut endpoint.session_sql {
            let filled = in_every_syntax(sql, values, &syntaxes)
                .ok_or_else(depends_on_mode)
                .flatten();
            *sql = filled.map_err(|error| error.at("sessionSql"))?;
        }
        Ok(Reader {
            syntaxes,
            server: Some(Settings {
                endpoint: endpoint.clone(),
                ..settings.clone()
            }),
        })
    }

    async fn fill(&mut self, text: &str, values: &Values<'_>, context: &Context) -> Result<String> {
        if let Some(filled) = in_every_syntax(text, values, &self.syntaxes) {
            return filled;
        }
        let Some(settings) = &self.server else {
            return Err(depends_on_mode());
        };
        let mut retries = Retries::new(Some(super::RETRIES_TO_CONNECT));
        let syntax = loop {
            match Syntax::of_server(settings).await {
                Ok(syntax) => break syntax,
                Err(error) => retries.after(error.at(settings.role), context).await?,
            }
        };
        self.syntaxes = vec![syntax];
        substitute(text, values, syntax)
    }
}

fn depends_on_mode() -> Error {
    error!(
        InvalidSpec,
        "a backslash near a variable, or in its value, depends on a mode that may still change; \
         write the value in the SQL itself"
    )
}

/// `None` if the outcome depends on the syntax.
fn in_every_syntax(text: &str, values: &Values<'_>, syntaxes: &[Syntax]) -> Option<Result<String>> {
    let mut outcomes = syntaxes
        .iter()
        .map(|&syntax| substitute(text, values, syntax));
    let first = outcomes.next()?;
    outcomes.all(|other| other == first).then_some(first)
}

/// Each reference becomes a word that the tokenizer can find. They are filled in order, since a
/// value outside quotes may open some for the next.
fn substitute(text: &str, values: &Values<'_>, syntax: Syntax) -> Result<String> {
    let stem = format!("r{}", uuid::Uuid::from_u128(rand::random()).simple());
    let mut references = Vec::new();
    let mark_it = |found: &Captures<'_>| {
        let mark = format!("{stem}_{}_", references.len());
        references.push((mark.clone(), found[1].to_owned()));
        mark
    };
    let mut sql = REFERENCE.replace_all(text, mark_it).into_owned();
    for (mark, name) in references {
        sql = match Place::of(&mark, &sql, syntax) {
            Place::Comment => sql.replace(&mark, &format!("${{{name}}}")),
            place => {
                let filled = place.fill(&mark, &sql, lookup(&name, values)?);
                filled.map_err(|obstacle| error!(InvalidSpec, "${{{name}}}: {obstacle}"))?
            }
        };
    }
    Ok(sql)
}

fn lookup<'a>(name: &str, values: &'a Values<'_>) -> Result<&'a str> {
    match values.get(name) {
        Some(Some(value)) => Ok(value),
        Some(None) => {
            bail!(
                InvalidSpec,
                "${{{name}}} has no value yet; give it `value`, or `offset` and `format`, in spec.variables"
            )
        }
        None => bail!(
            InvalidSpec,
            "${{{name}}} is not in spec.variables{}",
            names::hint(name, values.keys().copied())
        ),
    }
}

#[cfg(test)]
mod tests;
