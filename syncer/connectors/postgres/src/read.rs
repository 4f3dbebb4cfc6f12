//! Reading by binary COPY, and splitting a table into ranges.

use futures::TryStreamExt;
use redoflow_core::data::{Column, MAX_VALUE_BYTES, Type};
use redoflow_core::db::oversize::STAND_IN;
use redoflow_core::db::{Outlet, Query, SqlDialect, TableName};
use redoflow_core::{Result, bail};
use tokio_postgres::Statement;
use tokio_postgres::types::Type as Pg;

use super::binary::{COPY_HEADER, COPY_TRAILER, Decoder};
use super::catalog::with_family;
use super::encoding;
use super::link::Link;
use super::types::Wire;
use crate::errors::classify;

/// A range's size is then off by about a fifth.
const SAMPLED_PAGES_PER_RANGE: usize = 25;

fn copy_out(sql: &str) -> String {
    format!("COPY ({sql}\n) TO STDOUT (FORMAT binary)")
}

/// COPY does not say what types it sends, so the query is described first.
async fn prepare(link: &Link, query: &Query) -> Result<(Statement, Vec<Wire>)> {
    let as_it_is = copy_out(&query.sql);
    let (described, copy) =
        tokio::try_join!(biased; link.client.prepare(&query.sql), link.client.prepare(&as_it_is))
            .map_err(classify)?;
    let SelectList {
        names,
        items,
        wires,
    } = select_list(link, &described, &query.columns).await?;
    if items == names {
        return Ok((copy, wires));
    }
    // The OFFSET keeps the planner from computing an expression once for each mention.
    let items = items.join(", ");
    let names = names.join(", ");
    let cast = format!(
        "SELECT {items} FROM (SELECT * FROM ({}\n) q OFFSET 0) q ({names})",
        query.sql
    );
    Ok((
        link.client
            .prepare(&copy_out(&cast))
            .await
            .map_err(classify)?,
        wires,
    ))
}

/// How to select a result's columns so that a [`Decoder`] can read them.
pub struct SelectList {
    /// What `items` call those columns.
    pub names: Vec<String>,
    pub items: Vec<String>,
    pub wires: Vec<Wire>,
}

/// `columns` are the types in which those of `described` are wanted.
pub async fn select_list(
    link: &Link,
    described: &Statement,
    columns: &[Column],
) -> Result<SelectList> {
    if described.columns().len() != columns.len() {
        bail!(
            SchemaChanged,
            "the query now has {} columns, not {}",
            described.columns().len(),
            columns.len()
        );
    }
    let small_tables = match columns.iter().any(is_unbounded) {
        true => without_large_values(link, described).await?,
        false => Vec::new(),
    };
    let mut wires = Vec::new();
    let mut items = Vec::new();
    let mut names = Vec::new();
    for (index, (actual, wanted)) in described.columns().iter().zip(columns).enumerate() {
        let name = format!("c{index}");
        let oid = actual.type_().oid();
        let wire = match wanted.ty {
            _ if wanted.encoding.is_some() => Wire::TextBytes,
            Type::Text { .. } | Type::Other => Wire::Text,
            _ => Wire::of(oid),
        };
        let item = match *actual.type_() {
            _ if let Some(encoding) = &wanted.encoding => encoding::as_bytes(&name, encoding),
            _ if Wire::native(oid) == Some(wire) => name.clone(),
            // The cast would add /32 to a single address.
            Pg::INET => format!("abbrev({name})"),
            _ => format!("{name}::{}", wire.types().0.name()),
        };
        let needs_guard = is_unbounded(wanted) && !small_tables.contains(&actual.table_oid());
        items.push(if needs_guard {
            within_size_limit(&name, &item, wire)
        } else {
            item
        });
        wires.push(wire);
        names.push(name);
    }
    Ok(SelectList {
        names,
        items,
        wires,
    })
}

fn is_unbounded(column: &Column) -> bool {
    matches!(
        column.ty,
        Type::Text {
            length: None,
            padded: false
        } | Type::Bytes { .. }
            | Type::Json
            | Type::Other
    )
}

/// The result's tables that store so little out of line that not even compression could hide a
/// value above our limit.
async fn without_large_values(link: &Link, result: &Statement) -> Result<Vec<Option<u32>>> {
    let sql = "SELECT oid FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind IN ('r', 'm') AND NOT relhassubclass
               AND coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0) < 512 * 1024";
    let tables: Vec<u32> = result
        .columns()
        .iter()
        .filter_map(|column| column.table_oid())
        .collect();
    Ok(link
        .rows(sql, &[&tables])
        .await?
        .iter()
        .map(|row| row.get(0))
        .collect())
}

/// `item` is what is sent for the column `name`. The stored size spares a small value its
/// conversion to text.
fn within_size_limit(name: &str, item: &str, wire: Wire) -> String {
    let size = if wire == Wire::Bytea {
        format!("octet_length({item})")
    } else {
        format!("octet_length({name}::text)")
    };
    let text = format!("'{}' || {size}", *STAND_IN);
    let (stand_in, sent) = match wire {
        Wire::Bytea | Wire::TextBytes => (format!("convert_to({text}, 'UTF8')"), "bytea"),
        Wire::Jsonb => (format!("to_jsonb({text})"), "jsonb"),
        _ => (text, "text"),
    };
    format!(
        "CASE WHEN pg_column_size({name}) > 65536 AND {size} > {MAX_VALUE_BYTES} THEN {stand_in} ELSE ({item})::{sent} END"
    )
}

pub async fn stream(link: &Link, query: &Query, outlet: Outlet) -> Result<()> {
    let (copy, wires) = prepare(link, query).await?;
    let mut messages = std::pin::pin!(link.client.copy_out(&copy).await.map_err(classify)?);
    let mut decoder = Decoder::new(wires);
    let mut batch = outlet.batch();
    let mut header = Some(COPY_HEADER);
    // The protocol gives each row a message of its own. The header shares the first.
    while let Some(message) = messages.try_next().await.map_err(classify)? {
        let decoded = match header
            .take()
            .map_or(Some(&message[..]), |header| message.strip_prefix(header))
        {
            Some(COPY_TRAILER | []) => continue,
            row => row.and_then(|row| decoder.row(row, &mut batch)),
        };
        if decoded.is_none() {
            bail!(
                Unsupported,
                "the server sent a row that is not in PostgreSQL's binary COPY format"
            );
        }
        if outlet.is_full(&batch) {
            outlet
                .send(std::mem::replace(&mut batch, outlet.batch()))
                .await?;
        }
    }
    if batch.is_empty() {
        Ok(())
    } else {
        outlet.send(batch).await
    }
}

pub struct Pages {
    pub total: u64,
    /// Of its largest partition.
    pub most: u64,
}

/// `None` where there are no pages to read: a view, a foreign table, an empty table.
pub async fn pages(link: &Link, table: &TableName) -> Result<Option<Pages>> {
    let sql = concat!(
        with_family!(),
        "SELECT sum(pages)::int8, max(pages)
         FROM (SELECT pg_relation_size(oid) / current_setting('block_size')::int8 AS pages, relkind
               FROM pg_class WHERE oid = ANY (ARRAY (SELECT oid FROM family))) parts
         HAVING sum(pages) > 0 AND bool_and(relkind <> 'f')"
    );
    let rows = link.rows(sql, &[&table.schema, &table.name]).await?;
    Ok(rows.first().map(|row| Pages {
        total: row.get::<_, i64>(0) as u64,
        most: row.get::<_, i64>(1) as u64,
    }))
}

/// Sorts the rows of some random pages, and takes the one at the end of each share.
pub fn cut_points(
    dialect: &dyn SqlDialect,
    table: &TableName,
    column: &Column,
    ranges: usize,
    pages: &Pages,
) -> Query {
    let percent =
        ((ranges * SAMPLED_PAGES_PER_RANGE) as f64 * 100.0 / pages.total as f64).min(100.0);
    let table = dialect.table(table);
    let name = dialect.quote(&column.name);
    let sql = format!(
        "SELECT DISTINCT point FROM (
             SELECT {name} AS point, row_number() OVER (ORDER BY {name}) AS at, count(*) OVER () AS total
             FROM {table} TABLESAMPLE SYSTEM ({percent}) WHERE {name} IS NOT NULL) sample
         WHERE at * {ranges} % total < {ranges} AND at < total ORDER BY point"
    );
    Query::new(sql, vec![column.clone()])
}

/// Each applies to every partition. The outer ones are open, since the table may grow.
pub fn page_ranges(pages: &Pages, ranges: usize) -> Vec<String> {
    let ranges = (ranges as u64).min(pages.most);
    let start = |range: u64| format!("'({},0)'::tid", pages.most * range / ranges);
    let predicate = |range| match range {
        0 => format!("ctid < {}", start(1)),
        last if last + 1 == ranges => format!("ctid >= {}", start(last)),
        _ => format!("ctid >= {} AND ctid < {}", start(range), start(range + 1)),
    };
    if ranges < 2 {
        Vec::new()
    } else {
        (0..ranges).map(predicate).collect()
    }
}
