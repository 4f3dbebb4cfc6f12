//! The statements for indexes, constraints and sequences, as most databases spell them.

use super::{
    Body, Formula, IndexRole, IndexRule, Partition, Reaction, Reference, Rule, RuleKind, SchemaSql,
    Sequence,
};
use crate::db::{Table, TableName, Timing};

/// Up to this many values are drawn to move a sequence. It is set only over a wider gap, which
/// other sessions cannot cross meanwhile, so that it never goes back.
pub const MOST_DRAWS: i128 = 10_000;

pub fn options(sequence: &Sequence) -> String {
    let mut options = format!(
        "START WITH {} INCREMENT BY {}",
        sequence.start, sequence.step
    );
    options.extend(sequence.min.map(|min| format!(" MINVALUE {min}")));
    options.extend(sequence.max.map(|max| format!(" MAXVALUE {max}")));
    options.extend(sequence.cycles.then_some(" CYCLE"));
    options
}

pub fn constraint(sql: &(impl SchemaSql + ?Sized), rule: &Rule) -> Option<String> {
    let body = match &rule.body {
        Body::Index(index) if index.keys.is_empty() => return None,
        Body::Index(index) => format!("UNIQUE ({})", sql.list(&mut index.columns())),
        Body::Check(check) => {
            let reach = if check.is_local { " NO INHERIT" } else { "" };
            format!("CHECK ({}){reach}", check.condition.sql)
        }
        Body::Reference(reference) => foreign_key(sql, reference),
        Body::Inheritance(_) => return None,
    };
    let name = sql.quote(&rule.name);
    Some(format!("CONSTRAINT {name} {body}{}", timing(rule.timing)))
}

fn timing(timing: Timing) -> &'static str {
    match timing {
        Timing::Immediate | Timing::Alterable => "",
        Timing::Deferrable => " DEFERRABLE",
        Timing::Deferred => " DEFERRABLE INITIALLY DEFERRED",
    }
}

fn foreign_key(sql: &(impl SchemaSql + ?Sized), reference: &Reference) -> String {
    let list = |names: &[String]| sql.list(&mut names.iter().map(String::as_str));
    let mut text = format!(
        "FOREIGN KEY ({}) REFERENCES {} ({})",
        list(&reference.columns),
        sql.table(&reference.parent),
        list(&reference.parent_columns)
    );
    text.extend(reference.matches_fully.then_some(" MATCH FULL"));
    if reference.on_update != Reaction::NoAction {
        text += &format!(" ON UPDATE {}", reference.on_update.words());
    }
    if reference.on_delete != Reaction::NoAction {
        text += &format!(" ON DELETE {}", reference.on_delete.words());
    }
    if !reference.cleared_columns.is_empty() {
        text += &format!(" ({})", list(&reference.cleared_columns));
    }
    text
}

pub fn add_rule(sql: &(impl SchemaSql + ?Sized), table: &Table, rule: &Rule) -> Option<String> {
    let holder = sql.table(rule.partition.as_ref().unwrap_or(&table.name));
    match &rule.body {
        Body::Index(index) if index.role >= IndexRole::UniqueIndex => {
            Some(create_index(sql, &sql.quote(&rule.name), &holder, index))
        }
        _ => Some(format!(
            "ALTER TABLE {holder} ADD {}",
            sql.constraint(rule)?
        )),
    }
}

/// `name` and `table` are quoted.
pub fn create_index(
    sql: &(impl SchemaSql + ?Sized),
    name: &str,
    table: &str,
    index: &IndexRule,
) -> String {
    let unique = if index.is_unique() { "UNIQUE " } else { "" };
    let content = match &index.code {
        Some(code) => code.sql.clone(),
        None => format!("({})", keys(sql, index)),
    };
    format!("CREATE {unique}INDEX {name} ON {table} {content}")
}

pub fn keys(sql: &(impl SchemaSql + ?Sized), index: &IndexRule) -> String {
    let keys = index.keys.iter().map(|key| {
        let order = if key.is_descending { " DESC" } else { "" };
        format!("{}{order}", sql.quote(&key.column))
    });
    Vec::from_iter(keys).join(", ")
}

pub fn drop_rule(
    sql: &(impl SchemaSql + ?Sized),
    table: &TableName,
    kind: RuleKind,
    name: &str,
) -> String {
    if kind == RuleKind::Index {
        let index = sql.table(&TableName::new(&table.schema, name));
        return format!("DROP INDEX {index}");
    }
    let table = sql.table(table);
    format!("ALTER TABLE {table} DROP CONSTRAINT {}", sql.quote(name))
}

/// `text` is a literal.
pub fn comment_on(
    sql: &(impl SchemaSql + ?Sized),
    table: &TableName,
    column: Option<&str>,
    text: &str,
) -> String {
    let table = sql.table(table);
    match column {
        Some(column) => format!("COMMENT ON COLUMN {table}.{} IS {text}", sql.quote(column)),
        None => format!("COMMENT ON TABLE {table} IS {text}"),
    }
}

pub fn formula_clause(formula: &Formula) -> String {
    let storage = match formula.is_stored {
        true => "STORED",
        false => "VIRTUAL",
    };
    format!("GENERATED ALWAYS AS ({}) {storage}", formula.code.sql)
}

pub fn partition_clause(
    sql: &(impl SchemaSql + ?Sized),
    key: &str,
    partitions: &[Partition],
) -> String {
    if partitions.is_empty() || sql.features().partitions_are_tables {
        return format!("PARTITION BY {key}");
    }
    let definitions = Vec::from_iter(partitions.iter().map(|it| partition(sql, it)));
    format!("PARTITION BY {key} ({})", definitions.join(", "))
}

/// For one that is no table.
pub fn partition(sql: &(impl SchemaSql + ?Sized), partition: &Partition) -> String {
    let name = sql.quote(&partition.name.name);
    let definition = format!("PARTITION {name} {}", partition.bounds);
    definition.trim_end().to_owned()
}
