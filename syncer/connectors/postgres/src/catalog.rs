//! Queries of the system catalogs. None of them takes a lock on a user's table.

pub mod family;
pub mod foreign_keys;
mod parts;

use redoflow_core::data::Column;
use redoflow_core::db::{Index, Server, Table, TableKind, TableName};
use redoflow_core::{Result, error};
use tokio_postgres::Row;

use super::link::Link;
use super::twin::collation;
use super::types::{BaseType, FIRST_CUSTOM_OID};
use crate::errors::classify;

/// The id of the table whose schema and name are the first two parameters. A `name` would cut long
/// text.
macro_rules! table_id {
    () => {
        "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
          WHERE n.nspname = $1::text AND c.relname = $2::text AND c.relkind IN ('r', 'p', 'v', 'm', 'f'))"
    };
}
pub(super) use table_id;

/// The table and all its partitions, as `family (oid)`.
macro_rules! with_family {
    () => {
        concat!(
            "WITH RECURSIVE family (oid) AS (SELECT ",
            $crate::catalog::table_id!(),
            " UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid) "
        )
    };
}
pub(super) use with_family;

pub async fn server(link: &Link) -> Result<Server> {
    let sql = "SELECT system_identifier || '/' || d.oid, current_user::text, coalesce(current_schema(), '')::text,
                      current_setting('search_path')
               FROM pg_control_system(), pg_database d WHERE datname = current_database()";
    let row = link.row(sql).await?;
    // Where no schema on the path exists, messages should name the one that the user meant.
    let meant = row
        .get::<_, &str>(3)
        .rsplit(',')
        .next()
        .unwrap_or_default()
        .trim()
        .trim_matches('"');
    let default_schema = Some(row.get::<_, &str>(2))
        .filter(|schema| !schema.is_empty())
        .unwrap_or(meant)
        .to_owned();
    Ok(Server {
        identity: format!("postgres:{}", row.get::<_, &str>(0)),
        user: row.get(1),
        default_schema,
    })
}

pub async fn schemas(link: &Link) -> Result<Vec<String>> {
    let sql = "SELECT nspname::text FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 1";
    Ok(link
        .rows(sql, &[])
        .await?
        .iter()
        .map(|row| row.get(0))
        .collect())
}

fn kind(matched_by_patterns: bool) -> TableKind {
    if matched_by_patterns {
        TableKind::Table
    } else {
        TableKind::View
    }
}

pub async fn tables(link: &Link, schema: &str) -> Result<Vec<(String, TableKind)>> {
    let sql = "SELECT relname::text, relkind IN ('r', 'p') AND NOT relispartition
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               WHERE nspname = $1::text AND relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY 1";
    Ok(link
        .rows(sql, &[&schema])
        .await?
        .iter()
        .map(|row| (row.get(0), kind(row.get(1))))
        .collect())
}

/// Begins the comment on a table whose key is postponed. The columns follow in JSON.
pub const POSTPONED_KEY: &str = "redoflow is loading this table, and will add the primary key ";

const TABLE: &str = concat!(
    with_family!(),
    "SELECT c.oid::text, relkind IN ('r', 'p') AND NOT relispartition,
            (SELECT nullif(sum(greatest(reltuples, pg_stat_get_live_tuples(oid), 0)), 0)::int8
             FROM pg_class WHERE oid = ANY (ARRAY (SELECT oid FROM family)) AND relkind <> 'p'),
            obj_description(c.oid, 'pg_class')
     FROM pg_class c WHERE c.oid = ",
    table_id!()
);

const INDEXES: &str = concat!(
    "SELECT (SELECT relname::text FROM pg_class WHERE oid = indexrelid), indisunique, indisprimary,
            indisvalid AND indpred IS NULL AND indexprs IS NULL, indisexclusion,
            ARRAY (SELECT (SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[at])
                   FROM generate_series(0, indnkeyatts - 1) at WHERE indkey[at] <> 0 ORDER BY at),
            indisunique AND NOT indimmediate
     FROM pg_index WHERE indrelid = ",
    table_id!(),
    " ORDER BY indisprimary DESC, 1"
);

/// ALTER COLUMN TYPE refuses a column that a view, rule, policy or trigger's condition reads.
const PINNED_COLUMNS: &str = concat!(
    "SELECT attname::text, pg_describe_object(classid, objid, 0)
     FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
     WHERE classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass, 'pg_trigger'::regclass)
       AND refclassid = 'pg_class'::regclass AND refobjid = ",
    table_id!()
);

/// From version 18 on, a column with a NOT NULL constraint that is NOT VALID may still hold NULLs.
const COLUMNS: &str = concat!(
    "SELECT base.oid, base.modifier, format_type(base.oid, -1), format_type(base.oid, base.modifier),
            scale(0::money::numeric), attname::text, format_type(atttypid, atttypmod), base.required OR attnotnull AND NOT EXISTS (
                SELECT FROM pg_constraint
                WHERE conrelid = attrelid AND contype = 'n' AND NOT convalidated AND attnum = ANY (conkey)),
            atthasdef OR attidentity <> '' OR base.has_default, attgenerated <> '',
            EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic),
            getdatabaseencoding()::text AS encoding, atttypid, ",
    collation!("attcollation", "atttypid"),
    " AS own_collation
     FROM pg_attribute, LATERAL (
         WITH RECURSIVE chain (oid, modifier, required, has_default, depth) AS (
             SELECT atttypid, atttypmod, false, false, 0
             UNION ALL
             SELECT typbasetype, typtypmod, required OR typnotnull, has_default OR typdefault IS NOT NULL, depth + 1
             FROM chain, LATERAL (SELECT * FROM pg_type WHERE oid = chain.oid AND typtype = 'd' OFFSET 0) domain)
         SELECT * FROM chain ORDER BY depth DESC LIMIT 1) base
     WHERE attnum > 0 AND NOT attisdropped AND attrelid = ",
    table_id!(),
    " ORDER BY attnum"
);

fn base_type(row: &Row) -> BaseType {
    let money_scale = row.get::<_, i32>(4) as i16;
    BaseType {
        oid: row.get(0),
        modifier: row.get(1),
        bare: row.get(2),
        modified: row.get(3),
        money_scale,
        encoding: row.get("encoding"),
    }
}

pub async fn columns(link: &Link, table: &TableName) -> Result<Vec<(Column, BaseType)>> {
    let describe = |row: &Row| {
        let base = base_type(row);
        let column = Column {
            declared: row.get(6),
            nullable: !row.get::<_, bool>(7),
            has_default: row.get(8),
            generated: row.get(9),
            loose_collation: row.get(10) || base.is_citext(),
            collation: row.get("own_collation"),
            custom_type: row.get::<_, u32>("atttypid") >= FIRST_CUSTOM_OID,
            ..base.column(row.get(5))
        };
        (column, base)
    };
    Ok(link
        .rows(COLUMNS, &[&table.schema, &table.name])
        .await?
        .iter()
        .map(describe)
        .collect())
}

pub async fn describe(link: &Link, name: &TableName) -> Result<Option<Table>> {
    let about = async |sql| link.rows(sql, &[&name.schema, &name.name]).await;
    let (table, constraints, indexes, pinned, columns, family) = tokio::try_join!(
        about(TABLE),
        foreign_keys::read(link, name),
        about(INDEXES),
        about(PINNED_COLUMNS),
        columns(link, name),
        family::describe(link, name)
    )?;
    let Some(table) = table.first() else {
        return Ok(None);
    };
    let (plain, others): (Vec<_>, Vec<_>) = indexes.iter().partition(|index| index.get(3));
    let index = |row: &Row| Index {
        name: row.get(0),
        unique: row.get(1),
        primary: row.get(2),
        columns: row.get(5),
    };
    let postponed = |comment: &str| serde_json::from_str(comment.strip_prefix(POSTPONED_KEY)?).ok();
    let mut table = Table {
        postponed_key: table
            .get::<_, Option<&str>>(3)
            .and_then(postponed)
            .unwrap_or_default(),
        family,
        pinned_columns: pinned.iter().map(|row| (row.get(0), row.get(1))).collect(),
        name: name.clone(),
        id: table.get(0),
        kind: kind(table.get(1)),
        estimated_rows: table.get::<_, Option<i64>>(2).map(i64::unsigned_abs),
        columns: parts::with_parts(link, columns).await?,
        indexes: plain.into_iter().map(index).collect(),
        has_other_unique_index: others.iter().any(|index| index.get(1))
            || indexes.iter().any(|index| index.get(4)),
        has_deferrable_key: indexes.iter().any(|index| index.get(6)),
        ..Table::default()
    };
    constraints.add_to(&mut table);
    Ok(Some(table))
}

pub async fn describe_query(link: &Link, sql: &str) -> Result<Vec<Column>> {
    // Rights are checked only when a statement starts to run.
    let statement = link
        .client
        .prepare(&format!("SELECT * FROM ({sql}\n) q LIMIT 0"))
        .await
        .map_err(classify)?;
    let (ids, modifiers): (Vec<_>, Vec<_>) = statement
        .columns()
        .iter()
        .map(|column| (column.type_().oid(), column.type_modifier()))
        .unzip();
    let spell = "SELECT id, modifier, format_type(id, -1), format_type(id, modifier), scale(0::money::numeric),
                        getdatabaseencoding()::text AS encoding
                 FROM unnest($1::oid[], $2::int4[]) WITH ORDINALITY types (id, modifier, at) ORDER BY at";
    link.client
        .execute(&statement, &[])
        .await
        .map_err(classify)?;
    let types = link.rows(spell, &[&ids, &modifiers]).await?;
    let describe =
        |(column, base): (&tokio_postgres::Column, BaseType)| (base.column(column.name()), base);
    parts::with_parts(
        link,
        statement
            .columns()
            .iter()
            .zip(types.iter().map(base_type))
            .map(describe)
            .collect(),
    )
    .await
}

/// Whether COPY does to the table what INSERT would: it knows no views, rules or row-level
/// security.
pub async fn takes_copy(link: &Link, table: &TableName) -> Result<bool> {
    let sql = concat!(
        "SELECT NOT (relhasrules OR row_security_active(oid)) FROM pg_class WHERE oid = ",
        table_id!()
    );
    let rows = link.rows(sql, &[&table.schema, &table.name]).await?;
    rows.first()
        .map(|row| row.get(0))
        .ok_or_else(|| error!(TableNotFound, "the table {table} is gone"))
}

/// Whether a row is refused at once if another has its values in these columns, with no rule,
/// trigger or child table to get around that.
pub async fn refuses_duplicates(link: &Link, table: &TableName, columns: &[&str]) -> Result<bool> {
    let sql = concat!(
        "SELECT FROM pg_index WHERE indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL
           AND NOT EXISTS (SELECT FROM pg_class WHERE oid = indrelid AND (relhasrules OR relhassubclass AND relkind = 'r'))
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = indrelid AND NOT tgisinternal)
           AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
                             AND NOT (attnotnull AND attname::text = ANY ($3::text[])))
           AND indrelid = ",
        table_id!()
    );
    Ok(!link
        .rows(sql, &[&table.schema, &table.name, &columns])
        .await?
        .is_empty())
}

/// Those of these columns that the login may set to an equal value, without a trigger or a foreign
/// key taking that for a change.
pub async fn respellable(link: &Link, table: &TableName, columns: &[&str]) -> Result<Vec<String>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let sql = concat!(
        "SELECT attname::text FROM pg_attribute WHERE attname::text = ANY ($3::text[])
           AND attgenerated = '' AND has_column_privilege(attrelid, attnum, 'UPDATE')
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND attnum = ANY (tgattr))
           AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = attrelid AND attnum = ANY (confkey)
                             AND confupdtype NOT IN ('a', 'c'))
           AND attrelid = ",
        table_id!()
    );
    let rows = link
        .rows(sql, &[&table.schema, &table.name, &columns])
        .await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// For each check and each foreign key to another table that needs only these columns: a predicate
/// that holds for a row named `source` which breaks it.
pub async fn violations(link: &Link, table: &TableName, columns: &[&str]) -> Result<Vec<String>> {
    let sql = concat!(
        "SELECT CASE contype WHEN 'c' THEN format('NOT (%s)', pg_get_expr(conbin, conrelid))
                ELSE format('%s AND NOT EXISTS (SELECT FROM %s parent WHERE %s)', is_filled, confrelid::regclass, is_parent) END
         FROM pg_constraint, LATERAL (
             SELECT bool_and(own.attname::text = ANY ($3::text[])) AS is_known,
                    string_agg(format('source.%I IS NOT NULL', own.attname), ' AND ') AS is_filled,
                    string_agg('parent.' || quote_ident(its.attname) || ' = source.' || quote_ident(own.attname), ' AND ') AS is_parent
             FROM unnest(conkey, confkey) pair (own_number, its_number)
             JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = own_number
             LEFT JOIN pg_attribute its ON its.attrelid = confrelid AND its.attnum = its_number) parts
         WHERE contype IN ('c', 'f') AND is_known AND confrelid <> conrelid AND conparentid = 0 AND NOT condeferred
           AND conrelid = ",
        table_id!()
    );
    Ok(link
        .rows(sql, &[&table.schema, &table.name, &columns])
        .await?
        .iter()
        .map(|row| row.get(0))
        .collect())
}

/// A text that changes when the type of one of the columns named by the third parameter does, and
/// whether the table itself has a trigger or rule.
pub const LAYOUT: &str = concat!(
    "SELECT (SELECT string_agg(atttypid || ':' || atttypmod, ' ' ORDER BY attname) FROM pg_attribute
             WHERE attname::text = ANY ($3::text[]) AND attrelid = t.oid),
            relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.oid AND NOT tgisinternal AND tgenabled <> 'D')
     FROM pg_class t WHERE oid = ",
    table_id!()
);
