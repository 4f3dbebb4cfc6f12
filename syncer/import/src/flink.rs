//! Flink SQL, of Chunjun or Flink CDC: a `CREATE TABLE` for each end, and one `INSERT ... SELECT`
//! between them.

use std::sync::LazyLock;

use redoflow_core::db::Role;
use redoflow_core::{Result, bail, error, names};
use redoflow_crds::{
    ColumnMapping, Common, JobTable, JobWriteMode, Operation, StreamTable, TableCommon, Watermark,
};
use regex::Regex;
use serde_json::{Map, Value};
use sqlparser::tokenizer::Token;

use super::endpoint::{Place, Plugin, load_urls, regex};
use super::log::{self, Log, Tables};
use super::options::Options;
use super::reading::{Origin, loosely};
use super::sql::{self, Item, Piece, Select};
use super::{Draft, Work};

/// A `CREATE TABLE`.
struct Declared {
    name: String,
    columns: Vec<String>,
    /// Those of `columns` that the connector fills in, each with the name of what it holds.
    metadata: Vec<(String, String)>,
    /// Flink works them out. They are not among `columns`.
    computed: Vec<String>,
    key: Vec<String>,
    options: Options,
}

const NOT_A_JOB: &str = "it is neither a job in JSON nor Flink SQL with one INSERT INTO ... SELECT";

pub(super) fn read(text: &str, notes: &mut Vec<String>) -> Result<Draft> {
    refuse_hints(text)?;
    let mut declared = Vec::new();
    let mut inserts = Vec::new();
    for statement in sql::split(text, |piece| piece.token == Token::SemiColon)? {
        let pieces = sql::pieces(statement)?;
        match &pieces[..] {
            [verb, rest @ ..]
                if verb.is("create") && rest.iter().take(2).any(|piece| piece.is("table")) =>
            {
                declared.push(Declared::parse(statement, rest)?);
            }
            [verb, into, ..] if verb.is("insert") && into.is("into") => inserts.push(statement),
            [verb, ..] if verb.is("set") => notes.push("not carried over: SET statements".into()),
            [verb, kind, ..] if verb.is("create") => {
                bail!(
                    InvalidSpec,
                    "CREATE {} is not supported; select from the source table itself",
                    kind.token
                )
            }
            _ => bail!(InvalidSpec, "{NOT_A_JOB}"),
        }
    }
    let [insert] = inserts[..] else {
        bail!(InvalidSpec, "{NOT_A_JOB}")
    };
    let select = Select::parse(insert)?.ok_or_else(|| error!(InvalidSpec, "{NOT_A_JOB}"))?;
    let from = Item::parse(select.from)?;
    let (Some(from_name), true) = (from.column, select.is_row_by_row && select.rest.is_empty())
    else {
        bail!(
            InvalidSpec,
            "a SELECT that joins, groups or sorts is not supported; select from one table"
        );
    };
    let pieces = sql::pieces(insert)?;
    let mut find = |name: &str| {
        let at = declared
            .iter()
            .position(|table| table.name == loosely(name));
        at.map(|at| declared.remove(at))
            .ok_or_else(|| error!(InvalidSpec, "no CREATE TABLE declares {name}"))
    };
    let mut source = find(from_name)?;
    let mut sink = find(sql::span(insert, &pieces[2..3]))?;
    notes.extend(declared.iter().map(|table| {
        format!(
            "not carried over: the table {}, which is not used",
            table.name
        )
    }));
    if pieces[3].token == Token::LParen {
        sink.columns = sql::list(inside(insert, &pieces[3..]))?
            .into_iter()
            .map(loosely)
            .collect();
    }
    let qualifier = loosely(from.name().unwrap_or(from_name));
    let mut common = TableCommon {
        columns: mapping(&select, &qualifier, &source, &sink)?,
        filter: select
            .filter
            .map(|filter| expression(filter, &qualifier))
            .transpose()?,
        primary_key: sink.key.clone(),
        ..TableCommon::default()
    };
    let plugin = source.plugin(Role::Source)?;
    let sink_plugin = sink.plugin(Role::Target)?;
    let (target, target_table) = sink.connect(sink_plugin, notes)?;
    common.target = Some(target_table);
    let parallelism = sink
        .options
        .limit("sink.parallelism")?
        .max(source.options.limit("scan.parallelism")?);
    let says_upsert = sink
        .options
        .text("writeMode")?
        .is_some_and(|mode| mode.eq_ignore_ascii_case("upsert"));
    let (source_place, work) = if let Plugin::Log(log) = plugin {
        follow(log, &common, &mut source, &mut sink.options, notes)?
    } else {
        let (place, table) = source.connect(plugin, notes)?;
        common.source = Some(table);
        let upserts = says_upsert || !sink.key.is_empty() || sink_plugin != Plugin::Jdbc;
        let mark = source.options.text("scan.increment.column")?;
        let table = JobTable {
            common,
            write_mode: Some(if upserts {
                JobWriteMode::Upsert
            } else {
                JobWriteMode::Insert
            }),
            split_by: source.options.text("scan.partition.column")?,
            watermark: mark.map(|column| Watermark {
                columns: vec![column],
                ..Watermark::default()
            }),
            ..JobTable::default()
        };
        (place, Work::Copy(Box::new(table)))
    };
    for options in [source.options, sink.options] {
        options.finish(notes);
    }
    Ok(Draft {
        source: source_place,
        target,
        common: Common {
            parallelism,
            ..Common::default()
        },
        work,
    })
}

/// A hint looks like a comment, and overrides its table's options.
fn refuse_hints(text: &str) -> Result<()> {
    static HINT: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?is)'[^']*'|`[^`]*`|--[^\n]*|/\*(\+\s*options\b)?.*?\*/"));
    if HINT.captures_iter(text).any(|found| found.get(1).is_some()) {
        bail!(
            InvalidSpec,
            "an OPTIONS hint is not supported; move its options into the table's WITH"
        );
    }
    Ok(())
}

/// `common` is what all entries share.
fn follow(
    log: Log,
    common: &TableCommon,
    source: &mut Declared,
    sink: &mut Options,
    notes: &mut Vec<String>,
) -> Result<(Place, Work)> {
    let mut followed = log.read(&mut source.options, notes)?;
    if sink
        .text("sink.enable-delete")?
        .is_some_and(|it| it.eq_ignore_ascii_case("false"))
    {
        followed.operations.retain(|it| *it != Operation::Delete);
    }
    for key in ["sink.properties.columns", "sink.properties.where"] {
        if sink.take(key).is_some() {
            bail!(
                InvalidSpec,
                "{} changes the rows in the load; remove it, and do that in the SELECT",
                sink.path(key)
            );
        }
    }
    let mut entries = Vec::new();
    for tables in &followed.tables {
        entries.push(TableCommon {
            source: Some(tables.to_string()),
            ..source.with_metadata(common, log, tables)?
        });
    }
    if entries.iter().all(|entry| entry.columns == common.columns) {
        let entry = |source| TableCommon {
            source: Some(source),
            ..common.clone()
        };
        entries = log::entries(&followed.tables)
            .into_iter()
            .map(entry)
            .collect();
    } else {
        notes.push("a METADATA column became a constant, in the job's letter case; Flink used the database's".into());
    }
    let table = |common| StreamTable {
        common,
        operations: Some(followed.operations.clone()),
        write_mode: None,
    };
    let tables = entries.into_iter().map(table).collect();
    Ok((followed.place, Work::Follow(tables, followed.start)))
}

/// Flink pairs the select list with the sink's columns by position, whatever the aliases say.
fn mapping(
    select: &Select<'_>,
    qualifier: &str,
    source: &Declared,
    sink: &Declared,
) -> Result<Vec<ColumnMapping>> {
    let mut origins = Vec::new();
    for item in &select.items {
        match item.column {
            Some(column) => origins.push(Origin::Column(column.to_owned())),
            None if item.value.ends_with('*') => {
                origins.extend(source.columns.iter().cloned().map(Origin::Column))
            }
            None => origins.push(Origin::Expression(expression(item.value, qualifier)?)),
        }
    }
    if origins.len() != sink.columns.len() {
        bail!(
            InvalidSpec,
            "the SELECT has {} columns and {} has {}",
            origins.len(),
            sink.name,
            sink.columns.len()
        );
    }
    Ok(origins
        .into_iter()
        .zip(&sink.columns)
        .map(|(origin, target)| origin.to(target))
        .collect())
}

/// Without the table's name before columns, and with Flink's backticks and `STRING` in standard
/// SQL.
fn expression(text: &str, qualifier: &str) -> Result<String> {
    let pieces = sql::pieces(text)?;
    let mut done = String::new();
    let mut copied = 0;
    for (at, piece) in pieces.iter().enumerate() {
        let written = &text[piece.range.clone()];
        let dot = pieces
            .get(at + 1)
            .filter(|next| next.token == Token::Period && loosely(written) == qualifier);
        let (replacement, end) = match dot {
            Some(dot) => (String::new(), dot.range.end),
            None if piece.is("string") && at > 0 && pieces[at - 1].is("as") => {
                ("text".into(), piece.range.end)
            }
            None if written.starts_with('`') => (
                Origin::Column(written.into()).as_expression(),
                piece.range.end,
            ),
            None => continue,
        };
        done = done + &text[copied..piece.range.start] + &replacement;
        copied = end;
    }
    Ok(done + &text[copied..])
}

/// What the first parentheses among `pieces` hold.
fn inside<'a>(text: &'a str, pieces: &[Piece]) -> &'a str {
    let start = pieces
        .iter()
        .position(|piece| piece.token == Token::LParen)
        .map_or(pieces.len(), |at| at + 1);
    let length = pieces[start..]
        .iter()
        .take_while(|piece| piece.depth > 0)
        .count();
    sql::span(text, &pieces[start..start + length])
}

impl Declared {
    fn parse(statement: &str, pieces: &[Piece]) -> Result<Declared> {
        let opening = pieces
            .iter()
            .position(|piece| piece.token == Token::LParen)
            .filter(|&at| at > 0);
        let with = pieces
            .iter()
            .position(|piece| piece.depth == 0 && piece.is("with"));
        let (Some(opening), Some(with)) = (opening, with) else {
            bail!(InvalidSpec, "a CREATE TABLE lacks its columns or its WITH");
        };
        let name = loosely(sql::span(statement, &pieces[opening - 1..opening]));
        if pieces
            .iter()
            .any(|piece| piece.depth == 0 && piece.is("like"))
        {
            bail!(
                InvalidSpec,
                "{name}: LIKE is not supported; write out its columns and options"
            );
        }
        let mut columns = Vec::new();
        let mut metadata = Vec::new();
        let mut computed = Vec::new();
        let mut key = Vec::new();
        for definition in sql::list(inside(statement, pieces))? {
            let pieces = sql::pieces(definition)?;
            let first = loosely(sql::span(definition, &pieces[..1]));
            let is_key = pieces.iter().any(|piece| piece.is("primary"));
            if is_key && (pieces[0].is("primary") || pieces[0].is("constraint")) {
                key.extend(
                    sql::list(inside(definition, &pieces))?
                        .into_iter()
                        .map(loosely),
                );
            } else if pieces.get(1).is_some_and(|second| second.is("as")) {
                computed.push(first);
            } else if !pieces.get(1).is_some_and(|second| second.is("for")) {
                if let Some(at) =
                    (2..pieces.len()).find(|&at| pieces[at].depth == 0 && pieces[at].is("metadata"))
                {
                    let held = match pieces.get(at + 2).map(|piece| &piece.token) {
                        Some(Token::SingleQuotedString(held)) if pieces[at + 1].is("from") => held,
                        _ => &first,
                    };
                    metadata.push((first.clone(), held.clone()));
                }
                key.extend(is_key.then(|| first.clone()));
                columns.push(first);
            }
        }
        let mut options = Map::new();
        for option in sql::list(inside(statement, &pieces[with..]))? {
            let tokens: Vec<Token> = sql::pieces(option)?
                .into_iter()
                .map(|piece| piece.token)
                .collect();
            let [
                Token::SingleQuotedString(key),
                Token::Eq,
                Token::SingleQuotedString(value),
            ] = &tokens[..]
            else {
                bail!(
                    InvalidSpec,
                    "{name}: option {} is not written as 'key' = 'value'",
                    options.len() + 1
                );
            };
            options.insert(key.clone(), Value::from(value.as_str()));
        }
        Ok(Declared {
            options: Options::new(&name, options.into()),
            name,
            columns,
            metadata,
            computed,
            key,
        })
    }

    fn plugin(&mut self, role: Role) -> Result<Plugin> {
        Plugin::named(&self.options.required("connector")?, role)
    }

    /// `common` with a constant for each column that holds a name of `tables`. Other columns that
    /// the database does not have are refused.
    fn with_metadata(
        &self,
        common: &TableCommon,
        log: Log,
        tables: &Tables,
    ) -> Result<TableCommon> {
        let mut common = common.clone();
        let mut used = Vec::new();
        for column in &mut common.columns {
            let held = self
                .metadata
                .iter()
                .find(|(name, _)| Some(name) == column.source.as_ref());
            let name = held.and_then(|(_, held)| match (held.as_str(), log) {
                ("table_name", _) => Some(&tables.name),
                ("schema_name", _) | ("database_name", Log::FlinkCdc(log::Server::MySql)) => {
                    tables.schema.as_ref()
                }
                _ => None,
            });
            if let Some(name) = name.filter(|name| !names::is_pattern(name)) {
                column.source = None;
                column.expression = Some(sql::quote(name));
            }
            used.extend(column.source.clone());
        }
        let expressions = common
            .columns
            .iter()
            .filter_map(|column| column.expression.as_ref());
        for text in expressions.chain(&common.filter) {
            used.extend(
                sql::pieces(text)?
                    .into_iter()
                    .filter_map(|piece| match piece.token {
                        Token::Word(word) => Some(word.value),
                        _ => None,
                    }),
            );
        }
        if let Some(name) = self.computed.iter().find(|name| used.contains(name)) {
            bail!(
                InvalidSpec,
                "{}.{name} is a computed column; write its expression in the SELECT",
                self.name
            );
        }
        if let Some((name, held)) = self.metadata.iter().find(|(name, _)| used.contains(name)) {
            bail!(
                InvalidSpec,
                "{}.{name}: the METADATA {held} cannot be imported. A table's or schema's name can, if it is \
                 selected as it is and the job spells out its tables. For each change's kind and time, leave it \
                 out and set writeMode: History in the manifest",
                self.name
            );
        }
        Ok(common)
    }

    /// With the table's name in its database.
    fn connect(&mut self, plugin: Plugin, notes: &mut Vec<String>) -> Result<(Place, String)> {
        let options = &mut self.options;
        let mut place = Place::login(options)?;
        let url = options.any_text(&["url", "jdbc-url"])?;
        if url.is_some() || !matches!(plugin, Plugin::StreamLoad(_)) {
            place = place.at(url.as_slice(), notes)?;
        }
        let mut schema = options.any_text(&["schema", "schema-name", "database-name"])?;
        let mut table = options.any_text(&["table-name", "table"])?;
        // Doris's own connector.
        if let Some(both) = options.text("table.identifier")? {
            let (database, name) = names::split_schema(&both);
            (schema, table) = (database.map(loosely), Some(loosely(name)));
        }
        let table = table
            .ok_or_else(|| error!(InvalidSpec, "{} is missing", options.path("table-name")))?;
        Ok(match (plugin, schema) {
            (Plugin::StreamLoad(scheme), database) => {
                let load_urls = load_urls(options, notes)?;
                (
                    place.for_stream_load(scheme, &load_urls, database, notes)?,
                    table,
                )
            }
            (_, Some(schema)) => (place, format!("{schema}.{table}")),
            (_, None) => (place, table),
        })
    }
}
