//! The tables that a script declares, each with its connector's options.

use redoflow_core::db::Role;
use redoflow_core::{Result, bail, error, names};
use redoflow_crds::TableCommon;
use serde_json::{Map, Value};
use sqlparser::tokenizer::Token;

use crate::endpoint::{Place, Plugin, load_urls};
use crate::log::{self, Log, Tables};
use crate::options::Options;
use crate::reading::loosely;
use crate::sql::{self, Piece};

/// A `CREATE TABLE`.
#[derive(Clone)]
pub(super) struct Declared {
    pub name: String,
    pub columns: Vec<String>,
    /// Those of `columns` that the connector fills in, each with the name of what it holds.
    metadata: Vec<(String, String)>,
    /// Flink works them out. They are not among `columns`.
    computed: Vec<String>,
    pub key: Vec<String>,
    pub options: Options,
}

/// What the first parentheses among `pieces` hold.
pub(super) fn inside<'a>(text: &'a str, pieces: &[Piece]) -> &'a str {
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
    pub fn parse(statement: &str, pieces: &[Piece]) -> Result<Declared> {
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

    pub fn plugin(&mut self, role: Role) -> Result<Plugin> {
        Plugin::named(&self.options.required("connector")?, role)
    }

    /// `common` with a constant for each column that holds a name of `tables`. Other columns that
    /// the database does not have are refused.
    pub fn with_metadata(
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
    pub fn connect(&mut self, plugin: Plugin, notes: &mut Vec<String>) -> Result<(Place, String)> {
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
