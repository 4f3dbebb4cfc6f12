//! Tables, columns and keys, from `information_schema`.

use std::sync::LazyLock;

use redoflow_core::data::{Column, LossCheck, Type};
use redoflow_core::db::{Index, Role, Server, Table, TableKind, TableName};
use redoflow_core::{Result, bail};
use regex::Regex;

use super::session::Session;
use super::{Client, charset, portable_text, types};
use crate::Flavor;

/// The column that `sql_generate_invisible_primary_key` adds.
const GENERATED_KEY: &str = "my_row_id";

/// Neither server has an identity that its replicas share, and MariaDB has none at all.
pub async fn server(session: &mut Session) -> Result<Server> {
    let identity = if session.flavor == Flavor::MariaDb {
        "CONCAT_WS(':', @@hostname, @@server_id, @@datadir)"
    } else {
        "@@server_uuid"
    };
    let [identity, user, default_schema] = session
        .client
        .record(&format!("SELECT {identity}, CURRENT_USER(), DATABASE()"))
        .await?;
    Ok(Server {
        identity: format!("mysql:{identity}"),
        user,
        default_schema,
    })
}

pub async fn schemas(client: &mut Client) -> Result<Vec<String>> {
    let sql = "SELECT schema_name FROM information_schema.schemata WHERE schema_name = DATABASE() \
               OR schema_name NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys') ORDER BY 1";
    Ok(client
        .texts(sql)
        .await?
        .into_iter()
        .map(|[name]| name)
        .collect())
}

fn kind(table_type: &str) -> TableKind {
    if matches!(table_type, "BASE TABLE" | "SYSTEM VERSIONED") {
        TableKind::Table
    } else {
        TableKind::View
    }
}

pub async fn tables(client: &mut Client, schema: &str) -> Result<Vec<(String, TableKind)>> {
    let sql = format!(
        "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = {} ORDER BY 1",
        portable_text(schema)
    );
    Ok(client
        .texts(&sql)
        .await?
        .into_iter()
        .map(|[name, table_type]| (name, kind(&table_type)))
        .collect())
}

pub fn is_table(table: &TableName) -> String {
    format!(
        "table_schema = {} AND table_name = {}",
        portable_text(&table.schema),
        portable_text(&table.name)
    )
}

/// All but the foreign keys.
pub async fn describe(session: &mut Session, name: &TableName) -> Result<Option<Table>> {
    let sql = format!(
        "SELECT table_type, engine, table_rows, \
         (SELECT transactions FROM information_schema.engines e WHERE e.engine = t.engine) \
         FROM information_schema.tables t WHERE {}",
        is_table(name)
    );
    let Some([table_type, engine, rows, transactions]) = session.client.texts(&sql).await?.pop()
    else {
        return Ok(None);
    };
    if session.role == Role::Target && transactions == "NO" {
        bail!(
            Unsupported,
            "{name} uses the {engine} engine, which cannot roll back, so a failure would leave rows half written; \
             run ALTER TABLE {} ENGINE = InnoDB",
            super::qualified(name)
        );
    }
    let mut table = Table {
        name: name.clone(),
        kind: kind(&table_type),
        estimated_rows: rows.parse().ok(),
        ..Table::default()
    };
    table.columns = columns(session, name).await?;
    if table.kind == TableKind::Table {
        read_indexes(&mut session.client, &mut table).await?;
        if session.role == Role::Target
            && table
                .primary_key()
                .is_some_and(|key| key.columns == [GENERATED_KEY])
        {
            table.generated_key = generated_key(&mut session.client, name).await?;
        }
        table.watches_deletes =
            session.role == Role::Target && has_delete_trigger(&mut session.client, name).await?;
    }
    Ok(Some(table))
}

async fn generated_key(client: &mut Client, table: &TableName) -> Result<Option<String>> {
    let sql = format!(
        "SELECT column_name FROM information_schema.columns \
         WHERE {} AND column_name = '{GENERATED_KEY}' AND LOWER(extra) = 'auto_increment invisible'",
        is_table(table)
    );
    client.value(&sql).await
}

pub async fn has_delete_trigger(client: &mut Client, table: &TableName) -> Result<bool> {
    let sql = format!(
        "SELECT 1 FROM information_schema.triggers \
         WHERE event_object_schema = {} AND event_object_table = {} AND event_manipulation = 'DELETE'",
        portable_text(&table.schema),
        portable_text(&table.name)
    );
    Ok(client.value(&sql).await?.is_some())
}

async fn columns(session: &mut Session, table: &TableName) -> Result<Vec<Column>> {
    // MariaDB lists a default as SQL, and that of a column without one as `NULL`.
    let has_default = match session.flavor {
        Flavor::MariaDb => "COALESCE(column_default, 'NULL') <> 'NULL'",
        _ => "column_default IS NOT NULL",
    };
    let sql = format!(
        "SELECT column_name, column_type, is_nullable, {has_default}, LOWER(extra), collation_name \
         FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
        is_table(table)
    );
    let found: Vec<[String; 6]> = session.client.texts(&sql).await?;
    let may_have_json =
        session.flavor == Flavor::MariaDb && found.iter().any(|column| column[1] == "longtext");
    let json_checks = if may_have_json {
        json_checks(&mut session.client, table).await?
    } else {
        Vec::new()
    };
    let nulls_zero_dates =
        session.client.decoder.zero_dates_are_null && session.role == Role::Source;
    let column = |[name, declared, nullable, has_default, extra, collation]: [String; 6]| {
        let is_json = json_checks.contains(&[format!("json_valid({})", super::quote(&name))]);
        let ty = if is_json {
            Type::Json
        } else {
            types::type_of(&declared)
        };
        let is_exact = collation.is_empty()
            || collation.ends_with("_nopad_bin")
            || collation.ends_with("_0900_bin");
        Column {
            nullable: nullable == "YES" || nulls_zero_dates && ty.is_point_in_time(),
            has_default: has_default == "1" || extra.contains("auto_increment"),
            generated: ["virtual generated", "stored generated"]
                .iter()
                .any(|words| extra.contains(words)),
            loose_collation: matches!(ty, Type::Text { .. }) && !is_exact,
            encoding: charset::encoding(charset::of_collation(&collation))
                .filter(|_| matches!(ty, Type::Text { .. })),
            collation: Some(collation).filter(|name| !name.is_empty()),
            loss_check: (declared == "json").then_some(LossCheck::UniqueNames),
            // MariaDB stores -0 as 0.
            keeps_spelling: session.flavor == Flavor::MySql
                && matches!(declared.as_str(), "float" | "double"),
            keeps_form: is_json,
            shown_as: types::shown_as(&declared),
            declared,
            ..Column::new(name, ty)
        }
    };
    Ok(found.into_iter().map(column).collect())
}

/// MariaDB's JSON is LONGTEXT with a check.
async fn json_checks(client: &mut Client, table: &TableName) -> Result<Vec<[String; 1]>> {
    let filter = is_table(table).replacen("table_schema", "constraint_schema", 1);
    let sql = format!(
        "SELECT REPLACE(check_clause, '\"', '`') FROM information_schema.check_constraints WHERE {filter}"
    );
    client.texts(&sql).await
}

pub async fn read_indexes(client: &mut Client, table: &mut Table) -> Result<()> {
    let sql = format!(
        "SELECT index_name, non_unique, column_name, sub_part, index_type FROM information_schema.statistics \
         WHERE {} ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index",
        is_table(&table.name)
    );
    let parts: Vec<[String; 5]> = client.texts(&sql).await?;
    for parts in parts.chunk_by(|a, b| a[0] == b[0]) {
        let [name, non_unique, _, _, method] = &parts[0];
        let unique = non_unique == "0";
        let primary = name == "PRIMARY";
        // A system-versioned table has a hidden column in its unique indexes.
        let columns = parts
            .iter()
            .map(|part| part[2].clone())
            .filter(|name| name != "row_end" || !unique);
        let columns: Vec<String> = columns.collect();
        let on_expression = columns.iter().any(String::is_empty);
        let on_prefix = parts.iter().any(|part| !part[3].is_empty());
        table.has_other_unique_index |= unique && (on_expression || on_prefix || method == "HASH");
        // What is unique in its prefix is unique as a whole.
        if !on_expression && (unique || !on_prefix && method == "BTREE") {
            table.indexes.push(Index {
                name: name.clone(),
                columns,
                unique,
                primary,
            });
        }
    }
    Ok(())
}

/// What follows a column's type in its definition: collation, NOT NULL, default, comment and the
/// like.
pub async fn attributes(client: &mut Client, table: &str, column: &str) -> Result<Option<String>> {
    let [_, definition] = client.record(&format!("SHOW CREATE TABLE {table}")).await?;
    let names = [
        column.to_owned(),
        format!(
            "\"{}\"",
            column[1..column.len() - 1]
                .replace("``", "`")
                .replace('"', "\"\"")
        ),
    ];
    let after_name = |line: &'_ str| {
        names
            .iter()
            .find_map(|name| Some(line.strip_prefix("  ")?.strip_prefix(name)?.to_owned()))
    };
    let Some(rest) = definition
        .lines()
        .filter_map(after_name)
        .find(|rest| rest.starts_with(' '))
    else {
        return Ok(None);
    };
    static TYPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^ \w+(\(('[^']*'|[^')])*\))?").expect("the pattern is valid")
    });
    let rest = TYPE.replace(&rest, "");
    let words = rest.trim().trim_end_matches(',').split(' ');
    Ok(Some(
        words
            .skip_while(|word| matches!(*word, "unsigned" | "zerofill"))
            .collect::<Vec<_>>()
            .join(" "),
    ))
}
