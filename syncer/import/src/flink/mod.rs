//! Flink SQL, of Chunjun or Flink CDC: a `CREATE TABLE` for each end, and an `INSERT ... SELECT`
//! for each pair of them.

mod declared;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use redoflow_core::db::Role;
use redoflow_core::{Result, bail, error};
use redoflow_crds::{
    ColumnMapping, Common, JobTable, JobWriteMode, Operation, StreamTable, TableCommon, Watermark,
};
use regex::Regex;
use sqlparser::tokenizer::Token;

use self::declared::{Declared, inside};
use super::endpoint::{Place, Plugin, regex};
use super::log::{self, Log};
use super::options::Options;
use super::reading::{Origin, loosely};
use super::sql::{self, Item, Piece, Select};
use super::{Draft, Work};

const NOT_A_JOB: &str = "it is neither a job in JSON nor Flink SQL with an INSERT INTO ... SELECT";

pub(super) fn read(text: &str, notes: &mut Vec<String>) -> Result<Vec<Draft>> {
    refuse_hints(text)?;
    let mut declared = Vec::new();
    let mut inserts = Vec::new();
    for statement in sql::split(text, |piece| piece.token == Token::SemiColon)? {
        let pieces = sql::pieces(statement)?;
        match without_statement_set(&pieces) {
            [] => {}
            [verb, rest @ ..]
                if verb.is("create") && rest.iter().take(2).any(|piece| piece.is("table")) =>
            {
                declared.push(Declared::parse(statement, rest)?);
            }
            insert @ [verb, into, ..] if verb.is("insert") && into.is("into") => {
                inserts.push(sql::span(statement, insert));
            }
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
    if inserts.is_empty() {
        bail!(InvalidSpec, "{NOT_A_JOB}");
    }
    let mut script = Script {
        declared,
        used: BTreeSet::new(),
    };
    let mut drafts = Vec::new();
    for insert in inserts {
        add(&mut drafts, read_insert(insert, &mut script, notes)?);
    }
    for Declared { name, .. } in &script.declared {
        if !script.used.contains(name) {
            notes.push(format!(
                "not carried over: the table {name}, which is not used"
            ));
        }
    }
    Ok(drafts)
}

/// A statement set only makes its inserts one job.
fn without_statement_set(pieces: &[Piece]) -> &[Piece] {
    let words = ["begin", "execute", "statement", "set", "end"];
    let is_part = |piece: &&Piece| words.iter().any(|word| piece.is(word));
    match pieces.first() {
        Some(first) if first.is("set") => pieces,
        _ => &pieces[pieces.iter().take_while(is_part).count()..],
    }
}

struct Script {
    declared: Vec<Declared>,
    /// The names of those that an insert reads or writes.
    used: BTreeSet<String>,
}

impl Script {
    fn table(&mut self, name: &str) -> Result<Declared> {
        let Some(table) = self.declared.iter().find(|it| it.name == loosely(name)) else {
            bail!(InvalidSpec, "no CREATE TABLE declares {name}");
        };
        self.used.insert(table.name.clone());
        Ok(table.clone())
    }
}

/// Streams between the same two databases become one, which reads the log once and keeps
/// transactions whole.
fn add(drafts: &mut Vec<Draft>, mut new: Draft) {
    for draft in drafts.iter_mut() {
        if let (Work::Follow(tables, start), Work::Follow(more, its_start)) =
            (&mut draft.work, &mut new.work)
            && start == its_start
            && draft.source == new.source
            && draft.target == new.target
        {
            tables.append(more);
            draft.common.parallelism = draft.common.parallelism.max(new.common.parallelism);
            return;
        }
    }
    drafts.push(new);
}

fn read_insert(insert: &str, script: &mut Script, notes: &mut Vec<String>) -> Result<Draft> {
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
    let mut source = script.table(from_name)?;
    let mut sink = script.table(sql::span(insert, &pieces[2..3]))?;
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
