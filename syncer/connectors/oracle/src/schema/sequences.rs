//! Finds sequences and identities, and moves them on.

use redoflow_core::Result;
use redoflow_core::db::schema::standard::{self, MOST_DRAWS};
use redoflow_core::db::schema::{Counter, Identity, Phrase, Sequence, Term, texts};
use redoflow_core::db::{Connection, Table, TableName};

use super::definition::about;
use super::string;
use crate::dialect::table_sql;

/// The default of an identity column draws from a sequence too.
pub async fn counters(session: &mut dyn Connection, table: &Table) -> Result<Vec<Counter>> {
    let own = about("OWNER", &table.name);
    let defaults = format!(
        "SELECT COLUMN_NAME, IDENTITY_COLUMN, DATA_DEFAULT FROM ALL_TAB_COLS \
         WHERE {own} AND DEFAULT_LENGTH > 0 ORDER BY COLUMN_ID"
    );
    let mut counters = Vec::new();
    for [column, is_identity, default] in texts(session, defaults).await? {
        let Some(name) = drawn_from(&default, &table.name.schema) else {
            continue;
        };
        let is_named = format!("SEQUENCE_NAME = {}", string(&name.name));
        let found = read(session, &name.schema, &is_named).await?.pop();
        let mut sequence = found.unwrap_or_else(|| Sequence::hidden(name));
        if is_identity == "YES" {
            describe_identity(session, &table.name, &column, &mut sequence).await?;
        }
        counters.push(Counter {
            column,
            owns_sequence: sequence.identity.is_some(),
            sequence,
        });
    }
    Ok(counters)
}

fn drawn_from(default: &str, schema: &str) -> Option<TableName> {
    let terms = Term::parse(default, super::syntax())?;
    let is_part = |term: &Term<'_>| term.name().is_some() || term.is(".");
    let exact = |term: &Term<'_>| match term.text().starts_with('"') {
        true => term.name().map(str::to_owned),
        false => term.name().map(str::to_uppercase),
    };
    let names: Vec<String> = terms.iter().filter_map(exact).collect();
    let is_name = terms.iter().all(is_part) && terms.after(".").is_some();
    match &names[..] {
        [owner, name, last] if is_name && last == "NEXTVAL" => Some(TableName::new(owner, name)),
        [name, last] if is_name && last == "NEXTVAL" => Some(TableName::new(schema, name)),
        _ => None,
    }
}

/// Any login that sees the table sees these options, though perhaps not the sequence.
async fn describe_identity(
    session: &mut dyn Connection,
    table: &TableName,
    column: &str,
    sequence: &mut Sequence,
) -> Result<()> {
    let sql = format!(
        "SELECT GENERATION_TYPE, IDENTITY_OPTIONS FROM ALL_TAB_IDENTITY_COLS WHERE {}",
        about("OWNER", table)
    );
    let [generation, options] = texts(session, sql).await?.pop().unwrap_or_default();
    let option = |name: &str| {
        let mut all = options.split(", ");
        all.find_map(|option| option.strip_prefix(name)?.strip_prefix(": "))
            .unwrap_or_default()
    };
    sequence.start = option("START WITH").parse().unwrap_or(1);
    sequence.step = option("INCREMENT BY").parse().unwrap_or(1);
    sequence.min = limit(option("MIN_VALUE"));
    sequence.max = limit(option("MAX_VALUE"));
    sequence.cycles = option("CYCLE_FLAG") == "Y";
    sequence.is_hidden = false;
    sequence.identity = Some(Identity {
        table: table.clone(),
        column: column.to_owned(),
        is_always: generation == "ALWAYS",
    });
    Ok(())
}

/// Oracle's own limits have 28 digits.
fn limit(text: &str) -> Option<i128> {
    text.parse::<i64>().ok().map(i128::from)
}

/// The dictionary does not keep where a sequence began.
pub async fn read(
    session: &mut dyn Connection,
    schema: &str,
    predicate: &str,
) -> Result<Vec<Sequence>> {
    let sql = format!(
        "SELECT SEQUENCE_NAME, TO_CHAR(LAST_NUMBER), TO_CHAR(INCREMENT_BY), TO_CHAR(MIN_VALUE), \
                TO_CHAR(MAX_VALUE), TO_CHAR(CACHE_SIZE), CYCLE_FLAG \
         FROM ALL_SEQUENCES WHERE SEQUENCE_OWNER = {} AND {predicate} ORDER BY SEQUENCE_NAME",
        string(schema)
    );
    let sequence = |[name, next, step, min, max, cached, cycles]: [String; 7]| {
        let next = next.parse().ok();
        let max = limit(&max);
        Sequence {
            start: next.unwrap_or(1).min(max.unwrap_or(i128::MAX)),
            step: step.parse().unwrap_or(1),
            min: limit(&min),
            max,
            cycles: cycles == "Y",
            next,
            cached: cached.parse().unwrap_or(0),
            ..Sequence::new(TableName::new(schema, name))
        }
    };
    Ok(texts(session, sql)
        .await?
        .into_iter()
        .map(sequence)
        .collect())
}

/// It draws first, since the dictionary does not tell how much of the cache is left.
pub async fn advance(session: &mut dyn Connection, sequence: &Sequence, value: i128) -> Result<()> {
    let name = table_sql(&sequence.name);
    let draw = format!("SELECT TO_CHAR({name}.NEXTVAL) FROM DUAL");
    let [drawn] = texts(session, draw).await?.pop().unwrap_or_default();
    let next = drawn.parse().unwrap_or(value) + sequence.step;
    let draws = sequence.draws_to_pass(next, value);
    let start = next + draws * sequence.step;
    let statement = match &sequence.identity {
        _ if draws == 0 => return Ok(()),
        _ if draws <= MOST_DRAWS => format!(
            "DECLARE drawn NUMBER; BEGIN FOR place IN 1 .. {draws} LOOP \
             SELECT {name}.NEXTVAL INTO drawn FROM DUAL; END LOOP; END;"
        ),
        None => format!("ALTER SEQUENCE {name} RESTART START WITH {start}"),
        Some(identity) => {
            let restarted = Sequence {
                start,
                ..sequence.clone()
            };
            restart_identity(session, identity, &restarted).await?
        }
    };
    session.execute(&statement, &[]).await.map(drop)
}

/// The statement must repeat how the column is generated.
async fn restart_identity(
    session: &mut dyn Connection,
    identity: &Identity,
    sequence: &Sequence,
) -> Result<String> {
    let sql = format!(
        "SELECT 'Y' FROM ALL_TAB_COLS WHERE {} AND COLUMN_NAME = {} AND DEFAULT_ON_NULL = 'YES'",
        about("OWNER", &identity.table),
        string(&identity.column)
    );
    let fills_nulls = !texts::<1>(session, sql).await?.is_empty();
    Ok(format!(
        "ALTER TABLE {} MODIFY (\"{}\" GENERATED BY DEFAULT{} AS IDENTITY ({}))",
        table_sql(&identity.table),
        identity.column,
        if fills_nulls { " ON NULL" } else { "" },
        standard::options(sequence)
    ))
}
