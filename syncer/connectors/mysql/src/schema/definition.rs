//! Reads a table's [`Definition`] from `SHOW CREATE TABLE`, since `information_schema` spells
//! defaults and checks in ways that cannot be read back.

use redoflow_core::data::Value;
use redoflow_core::db::schema::{
    Body, Code, ColumnDefinition, Definition, Formula, IndexKey, IndexRole, IndexRule, Need,
    Object, Phrase, Reaction, Reference, Rule, Term, texts,
};
use redoflow_core::db::{Connection, Query, Table, TableName};
use redoflow_core::{Result, error};

use super::{defaults, partitions};
use crate::{portable_text, qualified, quote};

pub async fn statement(session: &mut dyn Connection, table: &TableName) -> Result<String> {
    let sql = format!("SHOW CREATE TABLE {}", qualified(table));
    let found = session.fetch(&Query::of_texts(sql, 2)).await?;
    let statement = found.rows().next().map(|row| match row.get(1) {
        Value::Bytes(bytes) => defaults::with_stand_ins(bytes),
        other => other.to_string(),
    });
    Ok(statement.unwrap_or_default())
}

/// The columns and keys, and the options that follow them.
pub fn split(statement: &str) -> Result<(Vec<Vec<Term<'_>>>, Vec<Term<'_>>)> {
    let split = |terms: Vec<_>| {
        let place = terms.iter().position(|term| Term::inner(term).is_some())?;
        let elements = terms[place].inner()?.list().into_iter().map(<[_]>::to_vec);
        Some((elements.collect(), terms[place + 1..].to_vec()))
    };
    Term::parse(statement, super::syntax())
        .and_then(split)
        .ok_or_else(|| error!(Unsupported, "its SHOW CREATE TABLE cannot be understood"))
}

pub async fn read(session: &mut dyn Connection, table: &Table) -> Result<Definition> {
    let statement = statement(session, &table.name).await?;
    let (elements, options) = split(&statement)?;
    let mut definition = Definition {
        comment: string_after(&options, "COMMENT ="),
        ..Definition::default()
    };
    for element in &elements {
        match column_name(element, table) {
            Some(name) => read_column(name, &element[1..], &mut definition),
            None => definition.rules.extend(rule(element, &table.name)),
        }
    }
    defaults::restore_floats(session, table, &mut definition).await?;
    partitions::read(&options, &table.name, &mut definition);
    if options.after("SYSTEM VERSIONING").is_some() {
        let option = Object::new("option", "SYSTEM VERSIONING");
        definition.others.push(option);
    }
    let triggers = format!(
        "SELECT trigger_name FROM information_schema.triggers \
         WHERE event_object_schema = {} AND event_object_table = {}",
        portable_text(&table.name.schema),
        portable_text(&table.name.name)
    );
    for [name] in texts(session, triggers).await? {
        definition.others.push(Object::new("trigger", name));
    }
    Ok(definition)
}

/// A keyword has no quotes, and a column that is named like one has.
pub fn column_name<'a>(element: &'a [Term<'_>], table: &Table) -> Option<&'a str> {
    let first = element.first()?;
    let is_keyword = [
        "PRIMARY",
        "UNIQUE",
        "KEY",
        "CONSTRAINT",
        "FULLTEXT",
        "SPATIAL",
    ]
    .iter()
    .any(|word| first.is(word));
    first
        .name()
        .filter(|name| !is_keyword && table.column(name).is_some())
}

/// The terms after `words` that have no blank between them.
pub fn value_after<'t, 'a>(terms: &'t [Term<'a>], words: &str) -> Option<&'t [Term<'a>]> {
    let rest = terms.after(words)?;
    rest.chunk_by(Term::touches).next()
}

fn string_after(terms: &[Term<'_>], words: &str) -> Option<String> {
    terms.after(words)?.first()?.string().map(str::to_owned)
}

fn read_column(name: &str, attributes: &[Term<'_>], definition: &mut Definition) {
    let formula = attributes
        .after("GENERATED ALWAYS AS")
        .and_then(|rest| rest.first()?.inner());
    let default = value_after(attributes, "DEFAULT");
    let default = default.or(defaults::implicit(attributes).filter(|_| formula.is_none()));
    let mut default =
        default.map(|terms| defaults::binary(attributes, terms).unwrap_or_else(|| code(terms)));
    if let Some(default) = default.as_mut().filter(|code| code.sql.contains('?')) {
        let description = "a character that the catalog may show as ?";
        default.needs.push(Need::never_met(description));
    }
    definition.columns.push(ColumnDefinition {
        name: name.to_owned(),
        default,
        formula: formula.map(|terms| Formula {
            code: code(terms),
            is_stored: attributes.after("STORED").is_some(),
        }),
        on_update: value_after(attributes, "ON UPDATE").map(|terms| terms.text().to_owned()),
        comment: string_after(attributes, "COMMENT"),
        type_default: None,
    });
    let hides = |term: &Term<'_>| term.is("INVISIBLE") || term.text().ends_with(" INVISIBLE */");
    if attributes.iter().any(hides) {
        let attribute = Object::new("INVISIBLE", format!("on {name}"));
        definition.others.push(attribute);
    }
    // MariaDB's JSON is a text with this check, and comes with its type.
    let json = format!("json_valid({})", quote(name));
    let check = attributes.after("CHECK").and_then(condition);
    if let Some(check) = check.filter(|check| *check != json) {
        definition.rules.push(Rule::new("", Body::check(check)));
    }
}

/// It means the same whatever `sql_mode` says about quotes and backslashes.
pub fn code(terms: &[Term<'_>]) -> Code {
    let has_backslash = |term: &Term<'_>| term.string().is_some() && term.text().contains('\\');
    let mut code = Code::new(terms.rewrite(&|rest| match rest {
        [charset, text, ..] if charset.text().starts_with('_') && has_backslash(text) => {
            Some((portable_text(text.string()?), 2))
        }
        [text, ..] if has_backslash(text) => Some((portable_text(text.string()?), 1)),
        [name, ..] if name.text().starts_with('"') => Some((quote(name.name()?), 1)),
        _ => None,
    }));
    if terms
        .text()
        .contains(|it| defaults::byte_behind(it).is_some())
    {
        code.needs.push(Need::never_met("bytes that are no text"));
    }
    if code.sql.contains("`.`") {
        code.needs.push(Need::never_met("an object of the source"));
    }
    code
}

fn condition(after_check: &[Term<'_>]) -> Option<String> {
    Some(code(after_check.first()?.inner()?).sql)
}

fn rule(element: &[Term<'_>], table: &TableName) -> Option<Rule> {
    let Some([name, rest @ ..]) = element.strip("CONSTRAINT") else {
        return index(element);
    };
    let body = match rest.strip("CHECK") {
        Some(check) => Body::check(condition(check)?),
        None => Body::Reference(reference(rest.strip("FOREIGN KEY")?, table)?),
    };
    let is_switched_off = |term: &Term<'_>| term.text().ends_with("NOT ENFORCED */");
    Some(Rule {
        holds: !rest.iter().any(is_switched_off),
        ..Rule::new(name.name()?, body)
    })
}

fn reference(terms: &[Term<'_>], child: &TableName) -> Option<Reference> {
    let names = |list: &Term<'_>| {
        Some(
            list.inner()?
                .names()
                .into_iter()
                .map(String::from)
                .collect(),
        )
    };
    let (parent, parent_columns) = match terms.after("REFERENCES")? {
        [schema, dot, name, columns, ..] if dot.is(".") => {
            (TableName::new(schema.name()?, name.name()?), columns)
        }
        [name, columns, ..] => (TableName::new(&child.schema, name.name()?), columns),
        _ => return None,
    };
    Some(Reference {
        on_delete: Reaction::after(terms, "ON DELETE"),
        on_update: Reaction::after(terms, "ON UPDATE"),
        ..Reference::new(names(terms.first()?)?, parent, names(parent_columns)?)
    })
}

/// Its code is its definition without its name and its comment.
fn index(element: &[Term<'_>]) -> Option<Rule> {
    let after_key = element.after("KEY")?;
    let kind = element[..element.len() - after_key.len() - 1].text();
    let (name, content) = match kind {
        "PRIMARY" => ("", after_key),
        _ => (after_key.first()?.name()?, &after_key[1..]),
    };
    let role = match kind {
        "PRIMARY" => IndexRole::Primary,
        "UNIQUE" => IndexRole::UniqueConstraint,
        _ => IndexRole::Plain,
    };
    let key = |part: &[Term<'_>]| {
        let is_descending = part.after("DESC").is_some();
        let column = part.first()?.name()?.to_owned();
        (part.len() == 1 + usize::from(is_descending)).then_some(IndexKey {
            column,
            is_descending,
        })
    };
    let parts = content.first()?.inner()?.list();
    let keys: Option<Vec<_>> = parts.into_iter().map(key).collect();
    let is_ordinary = matches!(kind, "" | "PRIMARY" | "UNIQUE");
    let uncommented = content.split(|term| term.is("COMMENT")).next()?;
    let mut code = code(uncommented);
    let kind = if kind == "PRIMARY" { "UNIQUE" } else { kind };
    code.sql = format!("{kind} KEY {}", code.sql).trim_start().to_owned();
    let index = IndexRule {
        role,
        keys: keys.filter(|_| is_ordinary).unwrap_or_default(),
        code: Some(code),
    };
    Some(Rule {
        comment: string_after(content, "COMMENT"),
        ..Rule::new(name, Body::Index(index))
    })
}
