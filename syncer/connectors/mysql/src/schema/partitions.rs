//! Reads the clause `PARTITION BY` of `SHOW CREATE TABLE`.

use redoflow_core::db::TableName;
use redoflow_core::db::schema::{Definition, Object, Partition, Phrase, Term};

use super::definition::code;

/// Each is followed by one value.
const STORAGE_OPTIONS: [&str; 5] = [
    "ENGINE =",
    "TABLESPACE =",
    "DATA DIRECTORY =",
    "INDEX DIRECTORY =",
    "NODEGROUP =",
];

/// `options` follow the table's columns and keys.
pub fn read(options: &[Term<'_>], table: &TableName, definition: &mut Definition) {
    let text = without_comment_marks(options);
    if add_partitioning(&text, table, definition).is_none() {
        definition
            .others
            .push(Object::new("option", "PARTITION BY"));
    }
}

/// `None` for a clause that cannot be given to another table.
fn add_partitioning(options: &str, table: &TableName, definition: &mut Definition) -> Option<()> {
    let options = Term::parse(options, super::syntax())?;
    let Some(clause) = options.after("PARTITION BY") else {
        return Some(());
    };
    if clause.strip("SYSTEM_TIME").is_some() {
        return None;
    }
    let clause = without_storage(clause);
    let clause = Term::parse(&clause, super::syntax())?;
    let (last, before) = clause.split_last()?;
    let list = last
        .inner()
        .filter(|list| list.strip("PARTITION").is_some());
    let mut key = code(if list.is_some() { before } else { &clause });
    let mut partitions = Vec::new();
    for element in list.map(Phrase::list).unwrap_or_default() {
        let (name, rest) = element.strip("PARTITION")?.split_first()?;
        let bounds = code(rest);
        key.needs.extend(bounds.needs);
        partitions.push(Partition {
            name: TableName::new("", name.name()?),
            parent: table.clone(),
            bounds: bounds.sql,
            partitioning: None,
        });
    }
    definition.partitioning = Some(key);
    definition.partitions = partitions;
    Some(())
}

/// MySQL puts the clause into comments that only newer servers run.
fn without_comment_marks(options: &[Term<'_>]) -> String {
    options.rewrite(&|rest| {
        let content = rest[0].text().strip_prefix("/*!")?.strip_suffix("*/")?;
        Some((content.trim_start_matches(char::is_numeric).to_owned(), 1))
    })
}

fn without_storage(clause: &[Term<'_>]) -> String {
    clause.rewrite(&|rest| {
        let after_name = STORAGE_OPTIONS.iter().find_map(|it| rest.strip(it))?;
        Some((String::new(), rest.len() - after_name.len() + 1))
    })
}
