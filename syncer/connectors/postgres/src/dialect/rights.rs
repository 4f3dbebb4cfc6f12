//! Asks whether this login has a right, and whether a table takes a write, without changing
//! anything.

use redoflow_core::db::{Action, Privilege, Rehearsal, SqlDialect, TableName, Write};

use super::string;

const REFUSE_READ_ONLY: &str = "BEGIN IF current_setting('transaction_read_only')::bool THEN \
    RAISE feature_not_supported USING MESSAGE = 'the database is read-only; give the URL of one that takes writes'; END IF; END";

/// See [`Rights::rehearsal`]. A right on some columns counts, since the mapping may need no more.
pub fn rehearsal(dialect: &dyn SqlDialect, right: &Privilege) -> Option<String> {
    let name = |table| string(&dialect.table(table));
    let test = match right {
        Privilege::Insert(table) => format!("has_any_column_privilege({}, 'INSERT')", name(table)),
        Privilege::Update(table) => format!("has_any_column_privilege({}, 'UPDATE')", name(table)),
        Privilege::Delete(table) => format!("has_table_privilege({}, 'DELETE')", name(table)),
        Privilege::Alter(table) => {
            format!(
                "(SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = {}::regclass)",
                name(table)
            )
        }
        Privilege::CreateTables(schema) => {
            format!("has_schema_privilege({}, 'CREATE')", string(schema))
        }
        Privilege::CreateSchema(_) => "has_database_privilege(current_database(), 'CREATE')".into(),
        Privilege::Advance(sequence) => {
            format!("has_sequence_privilege({}, 'UPDATE')", name(sequence))
        }
        _ => return None,
    };
    let block = format!(
        "BEGIN IF NOT {test} THEN RAISE insufficient_privilege USING MESSAGE = 'permission denied'; END IF; END"
    );
    Some(format!("DO {}", string(&block)))
}

/// See [`Rights::write_rehearsals`]. Planning a statement checks all that does not depend on its
/// rows.
pub fn write_rehearsals(dialect: &dyn SqlDialect, write: &Write) -> Vec<String> {
    let table = dialect.table(&write.table);
    let columns = dialect.list(&mut write.names());
    let mut statements = vec![format!("DO {}", string(REFUSE_READ_ONLY))];
    if matches!(
        write.action,
        Action::Append | Action::Insert | Action::Upsert
    ) {
        let nulls = vec!["NULL"; write.columns.len()].join(", ");
        statements.push(format!(
            "EXPLAIN INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {nulls} WHERE false"
        ));
    }
    if matches!(write.action, Action::Upsert | Action::Update) && !write.update_columns.is_empty() {
        let assign = |name: String| format!("{name} = source.{name}");
        let assignments: Vec<_> = write
            .updated_columns()
            .map(|column| assign(dialect.quote(&column.name)))
            .collect();
        statements.push(format!(
            "EXPLAIN UPDATE {table} target SET {} FROM (SELECT {columns} FROM {table}) source WHERE ({}\n)",
            assignments.join(", "),
            write.update_when.as_deref().unwrap_or("true")
        ));
    }
    if write.action == Action::Delete {
        statements.push(format!("EXPLAIN DELETE FROM {table}"));
    }
    statements
}

/// See [`Rights::creation_rehearsal`]. It stops before a change of a type, which would lock that
/// type, and whose new values could not be used within the transaction.
pub fn creation_rehearsal(statements: &[String]) -> Rehearsal {
    let harmless = statements.iter().map(String::as_str);
    let harmless = harmless.take_while(|sql| !sql.starts_with("ALTER TYPE"));
    let all = ["BEGIN"].into_iter().chain(harmless).chain(["ROLLBACK"]);
    Rehearsal {
        statements: all.map(String::from).collect(),
        needs_more: false,
    }
}

/// Only a table's owner can publish it. The application keeps its table, and `user`, which is quoted,
/// joins the owner's role.
pub fn join_owner(table: &TableName, user: &str) -> String {
    let table = string(&super::qualified(table));
    let user = string(user);
    let block = format!(
        "DECLARE owner regrole := (SELECT relowner FROM pg_class WHERE oid = {table}::regclass); \
         BEGIN IF NOT pg_has_role({user}::regrole, owner, 'USAGE') THEN EXECUTE format('GRANT %s TO %s', owner, {user}); END IF; END"
    );
    format!("DO {}", string(&block))
}
