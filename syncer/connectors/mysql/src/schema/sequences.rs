//! `AUTO_INCREMENT`, and MariaDB's sequences.

use redoflow_core::db::schema::{Counter, Phrase, Sequence, texts};
use redoflow_core::db::{Connection, Table, TableName};
use redoflow_core::{Reason, Result};

use super::definition::{column_name, split, statement, value_after};
use crate::{portable_text, qualified};

/// MySQL's `information_schema` may show an `AUTO_INCREMENT` that is a day old.
pub async fn counters(session: &mut dyn Connection, table: &Table) -> Result<Vec<Counter>> {
    let statement = match statement(session, &table.name).await {
        // The login has rights on single columns. An insert moves `AUTO_INCREMENT` anyway.
        Err(error) if error.reason == Reason::PermissionDenied => return Ok(Vec::new()),
        outcome => outcome?,
    };
    let (elements, options) = split(&statement)?;
    let mut counters = Vec::new();
    for element in &elements {
        let Some(column) = column_name(element, table) else {
            continue;
        };
        if element[1..].after("AUTO_INCREMENT").is_some() {
            let next = value_after(&options, "AUTO_INCREMENT =");
            let next = next.map_or(Some(1), |terms| terms.text().parse().ok());
            counters.push(Counter::of_table(&table.name, column, next));
        }
        let call = element.after("DEFAULT nextval");
        let argument = call.and_then(|rest| rest.first()?.inner());
        let name = match argument.unwrap_or_default().names()[..] {
            [schema, name] => TableName::new(schema, name),
            [name] => TableName::new(&table.name.schema, name),
            _ => continue,
        };
        counters.push(Counter {
            column: column.to_owned(),
            sequence: describe(session, name).await?,
            owns_sequence: false,
        });
    }
    Ok(counters)
}

pub async fn of_schema(session: &mut dyn Connection, schema: &str) -> Result<Vec<Sequence>> {
    let sql = format!(
        "SELECT table_name FROM information_schema.tables \
         WHERE table_schema = {} AND table_type = 'SEQUENCE' ORDER BY 1",
        portable_text(schema)
    );
    let mut sequences = Vec::new();
    for [name] in texts(session, sql).await? {
        sequences.push(describe(session, TableName::new(schema, name)).await?);
    }
    Ok(sequences)
}

async fn describe(session: &mut dyn Connection, name: TableName) -> Result<Sequence> {
    let columns = [
        "next_not_cached_value",
        "start_value",
        "increment",
        "minimum_value",
        "maximum_value",
        "cache_size",
        "cycle_option",
    ];
    let items = columns.map(|column| format!("CAST({column} AS CHAR)"));
    let sql = format!("SELECT {} FROM {}", items.join(", "), qualified(&name));
    let row = match texts::<7>(session, sql).await {
        Err(error) if error.reason == Reason::PermissionDenied => {
            return Ok(Sequence::hidden(name));
        }
        outcome => outcome?.pop().unwrap_or_default(),
    };
    let [next, start, step, min, max, cached, cycles] = row.map(|it| it.parse::<i128>().ok());
    // Its own limits are one short of BIGINT's.
    let is_chosen = |limit: &i128| limit.abs() < i128::from(i64::MAX) - 1;
    Ok(Sequence {
        start: start.unwrap_or(1),
        // 0 stands for the server's `auto_increment_increment`.
        step: step.filter(|step| *step != 0).unwrap_or(1),
        min: min.filter(is_chosen),
        max: max.filter(is_chosen),
        cycles: cycles == Some(1),
        next,
        cached: cached.unwrap_or(0),
        ..Sequence::new(name)
    })
}

/// The server lets neither statement go below a value that is in use.
pub fn advance(sequence: &Sequence, value: i128) -> String {
    let name = qualified(&sequence.name);
    if sequence.identity.is_some() {
        return format!("ALTER TABLE {name} AUTO_INCREMENT = {}", value + 1);
    }
    let last_used = sequence.earliest_next().map_or(value, |next| {
        next + (sequence.draws_to_pass(next, value) - 1) * sequence.step
    });
    format!("DO SETVAL({name}, {last_used})")
}
