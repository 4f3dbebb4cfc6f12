//! Chooses the key, and refuses the choices that would merge or repeat rows.

use std::collections::BTreeSet;

use redoflow_core::data::Type;
use redoflow_core::db::{Index, Table};
use redoflow_core::names::{self, UNDER_COLUMNS};
use redoflow_core::{Result, bail};
use redoflow_crds::WriteMode;

use super::columns::{Mapper, ROWID_TARGET, is_keyed_by_rowid};
use super::{Entry, Mapped, Origin};

fn set(names: &[String]) -> BTreeSet<&str> {
    names.iter().map(String::as_str).collect()
}

fn needs_key(entry: &Entry) -> bool {
    matches!(entry.mode, WriteMode::Upsert | WriteMode::Update) || entry.deletes
}

/// The names of the target's key columns. Empty if the target plan has no key and needs none.
pub(super) fn choose(
    mapper: &Mapper<'_>,
    source: &Table,
    mapped: &[Mapped],
    last_resort: &[String],
) -> Result<Vec<String>> {
    let entry = mapper.entry;
    let is_mapped = |name: &String| mapped.iter().any(|mapped| mapped.target == *name);
    let given = match is_keyed_by_rowid(entry) {
        true => vec![mapper.target_name(ROWID_TARGET, "primaryKey")?],
        false => entry
            .table
            .primary_key
            .iter()
            .map(|name| mapper.mapped_name(name, "primaryKey", mapped))
            .collect::<Result<_>>()?,
    };
    if let Some(stray) = given.iter().find(|name| !is_mapped(name)) {
        bail!(
            KeyMissing,
            "primaryKey: nothing is mapped to the column {stray}; add it {UNDER_COLUMNS}"
        );
    }
    let of_target = mapper.target.and_then(|table| {
        let usable: Vec<&Index> = table
            .keys()
            .filter(|key| key.columns.iter().all(is_mapped))
            .collect();
        usable
            .first()
            .filter(|first| first.primary || usable.len() == 1)
            .map(|key| key.columns.clone())
    });
    let key = Some(given)
        .filter(|given| !given.is_empty())
        .or(of_target)
        .or_else(|| source_key(source, mapped))
        .or_else(|| {
            Some(last_resort.to_vec()).filter(|key| !key.is_empty() && key.iter().all(is_mapped))
        });
    let Some(key) = key else {
        if !needs_key(entry) {
            return Ok(Vec::new());
        }
        let other_ways = match entry.streamed {
            true => "(in Oracle it may be [ROWID]), or use `writeMode: History`",
            false => "or use `writeMode: Insert` or `Overwrite`",
        };
        bail!(
            KeyMissing,
            "{} has no key among the mapped columns; set `primaryKey` {other_ways}",
            source.name
        );
    };
    if let Some(table) = mapper.target
        && !table
            .indexes
            .iter()
            .any(|index| index.unique && set(&index.columns) == set(&key))
    {
        if !needs_key(entry) && entry.table.primary_key.is_empty() {
            return Ok(Vec::new());
        }
        return Err(unenforced(mapper, table, &key));
    }
    refuse_part_of_a_key(entry, source, mapped, &key)?;
    Ok(key)
}

/// The source's key under its target names, if all of it is mapped. An expression over a key is no
/// key.
fn source_key(source: &Table, mapped: &[Mapped]) -> Option<Vec<String>> {
    let target_of = |name: &String| {
        let copy = mapped.iter().find(|mapped| {
            mapped
                .source_column()
                .is_some_and(|column| column.name == *name)
        });
        copy.map(|mapped| mapped.target.clone())
    };
    source.key()?.columns.iter().map(target_of).collect()
}

fn unenforced(mapper: &Mapper<'_>, table: &Table, key: &[String]) -> redoflow_core::Error {
    let listed = key.join(", ");
    if let Some(whole) = table
        .keys()
        .find(|index| set(key).is_subset(&set(&index.columns)))
    {
        return redoflow_core::error!(
            KeyMissing,
            "({listed}) is only part of the key of {}, so one row would overwrite others; set `primaryKey: [{}]`",
            table.name,
            Vec::from_iter(
                whole
                    .columns
                    .iter()
                    .map(|name| names::in_yaml(&names::as_typed(name)))
            )
            .join(", ")
        );
    }
    if table.behind.is_some() {
        return redoflow_core::error!(
            KeyMissing,
            "{} is a view, which has no unique index to keep rows from being repeated; set `target` to {}",
            table.name,
            super::views::tables_behind(table)
        );
    }
    let fix = match mapper.dialect.sql() {
        Some(dialect) => dialect.how_to_add_key(&table.name, key),
        None => "make those columns its key, or let redoflow create the table".into(),
    };
    redoflow_core::error!(
        KeyMissing,
        "{} has no unique index on ({listed}), so rows could be repeated; {fix}",
        table.name
    )
}

fn refuse_part_of_a_key(
    entry: &Entry,
    source: &Table,
    mapped: &[Mapped],
    key: &[String],
) -> Result<()> {
    // These say that the user picks one row of several on purpose. The run still looks for
    // duplicates.
    if entry.table.version_column.is_some()
        || entry.table.filter.is_some()
        || entry.where_sql.is_some()
    {
        return Ok(());
    }
    let in_key = || mapped.iter().filter(|mapped| key.contains(&mapped.target));
    let Some(copied) = in_key()
        .map(|mapped| Some(mapped.source_column()?.name.as_str()))
        .collect::<Option<BTreeSet<_>>>()
    else {
        return Ok(());
    };
    let covers = |index: &Index| index.unique && set(&index.columns).is_subset(&copied);
    match source
        .keys()
        .find(|index| copied.is_subset(&set(&index.columns)))
    {
        Some(whole) if !source.indexes.iter().any(covers) => bail!(
            KeyMissing,
            "({}) is only part of the key of {}, which is ({}), so one row would overwrite others; \
             key the target on all of it, or choose among the rows with `versionColumn`",
            key.join(", "),
            source.name,
            whole.columns.join(", ")
        ),
        _ => Ok(()),
    }
}

/// Whether the source's own constraints keep any two of its rows from sharing a target key.
pub(super) fn is_unique(source: &Table, mapped: &[Mapped], target: &Table, key: &[String]) -> bool {
    let keeps_apart = |mapped: &&Mapped| {
        let (Some(from), Some(to)) = (mapped.source_column(), target.column(&mapped.target)) else {
            return false;
        };
        // '1' and '01' are one number, and 'a' and 'a ' one CHAR.
        let pads = |ty| matches!(ty, Type::Text { padded: true, .. });
        let from_text = matches!(from.ty, Type::Text { .. });
        let merges = !matches!(to.ty, Type::Text { .. }) || pads(to.ty) && !pads(from.ty);
        key.contains(&to.name) && !(from_text && merges)
    };
    let copied: BTreeSet<&str> = mapped
        .iter()
        .filter(keeps_apart)
        .filter_map(|mapped| Some(mapped.source_column()?.name.as_str()))
        .collect();
    let by_rowid = mapped.iter().any(|mapped| {
        key.contains(&mapped.target)
            && matches!(&mapped.origin, Origin::Sql(_, column) if column.name == redoflow_core::log::ROWID)
    });
    by_rowid
        || source
            .indexes
            .iter()
            .any(|index| index.unique && set(&index.columns).is_subset(&copied))
}
