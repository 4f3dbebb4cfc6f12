//! `DBMS_METADATA.GET_DDL` for tables. It leaves out storage and partitions, whatever the session
//! asks for.

use crate::db::{Column, Constraint, ConstraintKind, Database, Generation, Key, Table};
use crate::error::{Error, Result};
use crate::exec::Env;
use crate::sql::ast::{Deferral, Logging, OnDelete};
use crate::value::{Type, Value};

/// The arguments are the kind of object, its name and perhaps its owner.
pub fn get_ddl(args: &[Value], env: &Env) -> Result<Value> {
    if args[0].text() != "TABLE" {
        return Err(Error::unimplemented(format_args!(
            "the DDL of a {}",
            args[0].text()
        )));
    }
    let owner = args.get(2).map_or(env.session.schema.clone(), |owner| {
        owner.text().into_owned()
    });
    let key = Key {
        container: env.session.container,
        owner,
        name: args[1].text().into_owned(),
    };
    let user = &*env.session.user;
    let may_read = user == key.owner || env.db.has(user, "SELECT_CATALOG_ROLE");
    let Some(id) = env.db.table_id(&key).ok().filter(|_| may_read) else {
        bail!(
            31603,
            "object \"{}\" of type TABLE not found in schema \"{}\"",
            key.name,
            key.owner
        );
    };
    let terminator = if env.session.terminates_ddl { ";" } else { "" };
    Ok(format!("{}{terminator}", create_table(&env.db.tables[id], env.db)).into())
}

fn create_table(table: &Table, db: &Database) -> String {
    let mut parts: Vec<String> = table
        .columns
        .iter()
        .filter(|column| !column.system)
        .map(column)
        .collect();
    parts.extend(
        table
            .constraints
            .iter()
            .map(|known| constraint(known, table, db)),
    );
    for (_, level) in &table.log_groups {
        let columns = if *level == Logging::All {
            "ALL"
        } else {
            "PRIMARY KEY"
        };
        parts.push(format!(" SUPPLEMENTAL LOG DATA ({columns}) COLUMNS"));
    }
    let organization = if table.index_organized {
        "ORGANIZATION INDEX NOCOMPRESS "
    } else {
        ""
    };
    format!(
        "\n  CREATE TABLE {} \n   (\t{}\n   ) {organization}",
        full_name(table),
        parts.join(", \n\t")
    )
}

fn full_name(table: &Table) -> String {
    format!("\"{}\".\"{}\"", table.key.owner, table.key.name)
}

fn column(column: &Column) -> String {
    let collation = if column.ignores_case {
        " COLLATE \"BINARY_CI\""
    } else {
        ""
    };
    let visibility = if column.invisible { " INVISIBLE" } else { "" };
    let on_null = if column.default_on_null {
        " ON NULL"
    } else {
        ""
    };
    let generation = match &column.generation {
        Generation::None => String::new(),
        Generation::Default(value) => format!(" DEFAULT{on_null} {}", value.text),
        Generation::Virtual(value) => format!(" GENERATED ALWAYS AS ({}) VIRTUAL ", value.text),
        Generation::Identity { always, sequence } => {
            let when = if *always { "ALWAYS" } else { "BY DEFAULT" };
            format!(
                " GENERATED {when}{on_null} AS IDENTITY INCREMENT BY {}",
                sequence.options.step
            )
        }
    };
    let not_null = if column.not_null {
        " NOT NULL ENABLE"
    } else {
        ""
    };
    format!(
        "\"{}\" {}{collation}{visibility}{generation}{not_null}",
        column.name,
        declaration(column.ty)
    )
}

fn declaration(ty: Type) -> String {
    match ty {
        Type::Number {
            precision: Some(precision),
            scale,
        } => format!("NUMBER({precision},{})", scale.unwrap_or(0)),
        Type::Number {
            precision: None,
            scale: Some(scale),
        } => format!("NUMBER(*,{scale})"),
        Type::Float(bits) => format!("FLOAT({bits})"),
        Type::Text {
            size,
            in_chars: true,
            national: false,
            ..
        } => format!("{}({size} CHAR)", ty.name()),
        Type::Text { size, .. } | Type::Raw(size) => format!("{}({size})", ty.name()),
        Type::Xml => "\"SYS\".\"XMLTYPE\" ".into(),
        _ if ty.name().contains('(') => ty.name().replace('(', " ("),
        _ => ty.name(),
    }
}

fn column_list(table: &Table, columns: &[usize]) -> String {
    let names: Vec<String> = columns
        .iter()
        .map(|column| format!("\"{}\"", table.columns[*column].name))
        .collect();
    names.join(", ")
}

fn constraint(constraint: &Constraint, table: &Table, db: &Database) -> String {
    let is_named = !constraint.name.starts_with("SYS_C");
    let name = if is_named {
        format!(" CONSTRAINT \"{}\"", constraint.name)
    } else {
        String::new()
    };
    let columns = column_list(table, &constraint.columns);
    let rule = match &constraint.kind {
        ConstraintKind::Primary => format!("PRIMARY KEY ({columns})"),
        ConstraintKind::Unique => format!("UNIQUE ({columns})"),
        ConstraintKind::Check(condition) => format!("CHECK ({})", condition.text),
        ConstraintKind::Foreign {
            parent,
            key,
            on_delete,
        } => {
            format!(
                "FOREIGN KEY ({columns})\n\t  {}",
                references(&db.tables[*parent], key, *on_delete)
            )
        }
    };
    let deferral = match constraint.deferral {
        Deferral::Never => "",
        Deferral::Immediate => " DEFERRABLE",
        Deferral::Deferred => " DEFERRABLE INITIALLY DEFERRED",
    };
    let is_key = matches!(
        constraint.kind,
        ConstraintKind::Primary | ConstraintKind::Unique
    );
    let index = if is_key && constraint.enabled && !table.index_organized {
        "\n  USING INDEX "
    } else {
        ""
    };
    let state = match (constraint.enabled, constraint.validated) {
        (true, true) => "ENABLE",
        (true, false) => "ENABLE NOVALIDATE",
        (false, _) => "DISABLE",
    };
    format!("{name} {rule}{deferral}{index} {state}")
}

fn references(parent: &Table, key: &str, on_delete: OnDelete) -> String {
    let key = parent
        .constraints
        .iter()
        .find(|constraint| constraint.name == key);
    let columns = column_list(parent, key.map_or(&[], |key| &key.columns));
    let action = match on_delete {
        OnDelete::Refuse => "",
        OnDelete::Cascade => " ON DELETE CASCADE",
        OnDelete::SetNull => " ON DELETE SET NULL",
    };
    format!("REFERENCES {} ({columns}){action}", full_name(parent))
}
