//! Finds sequences, and moves them on.

use redoflow_core::Result;
use redoflow_core::db::schema::standard::MOST_DRAWS;
use redoflow_core::db::schema::{Counter, Identity, Sequence, texts};
use redoflow_core::db::{Connection, Table, TableName};

use crate::dialect::{qualified, string};

/// Of the sequence `s`: what [`Listed`] holds. Without SELECT on it, only a value that has been
/// drawn can be seen.
const ITEMS: &str = "
    nspname::text, s.relname::text, seqstart::text, seqincrement::text, seqmin::text, seqmax::text,
    seqcycle::text, (SELECT typlen * 8 FROM pg_type WHERE oid = seqtypid)::text,
    CASE WHEN has_sequence_privilege(s.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
         THEN 'readable'
         WHEN has_sequence_privilege(s.oid, 'USAGE')
         THEN (pg_sequence_last_value(s.oid)::numeric + seqincrement)::text END";

const SEQUENCES: &str = "pg_sequence JOIN pg_class s ON s.oid = seqrelid
    JOIN pg_namespace n ON n.oid = s.relnamespace";

type Listed = [String; 9];

pub async fn counters(session: &mut dyn Connection, table: &Table) -> Result<Vec<Counter>> {
    let id = &table.id;
    let sql = format!(
        "WITH owned (number, id) AS (
             SELECT refobjsubid, objid FROM pg_depend
             WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = {id}
               AND deptype IN ('a', 'i'))
         SELECT attname::text, attidentity::text,
                ((attnum, s.oid) IN (SELECT * FROM owned))::text, {ITEMS}
         FROM pg_attribute, {SEQUENCES}
         WHERE attrelid = {id} AND (attnum, s.oid) IN (
             SELECT * FROM owned WHERE attidentity <> ''
             UNION ALL
             SELECT adnum, refobjid FROM pg_attrdef d
             JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
             WHERE adrelid = {id} AND refclassid = 'pg_class'::regclass
               AND pg_get_expr(adbin, adrelid)
                   = format('nextval(%L::regclass)', refobjid::regclass))
         ORDER BY attnum"
    );
    let mut counters = Vec::new();
    for [column, generation, is_owned, listed @ ..] in texts::<12>(session, sql).await? {
        let mut sequence = describe(session, listed).await?;
        sequence.identity = (!generation.is_empty()).then(|| Identity {
            table: table.name.clone(),
            column: column.clone(),
            is_always: generation == "a",
        });
        counters.push(Counter {
            column,
            sequence,
            owns_sequence: is_owned == "true",
        });
    }
    Ok(counters)
}

pub async fn of_schema(session: &mut dyn Connection, schema: &str) -> Result<Vec<Sequence>> {
    let sql = format!(
        "SELECT {ITEMS} FROM {SEQUENCES} WHERE nspname = {} AND NOT EXISTS (
             SELECT FROM pg_depend
             WHERE classid = 'pg_class'::regclass AND objid = s.oid AND deptype IN ('e', 'i'))
         ORDER BY s.relname",
        string(schema)
    );
    let mut sequences = Vec::new();
    for listed in texts(session, sql).await? {
        sequences.push(describe(session, listed).await?);
    }
    Ok(sequences)
}

async fn describe(session: &mut dyn Connection, listed: Listed) -> Result<Sequence> {
    let [schema, name, start, step, min, max, cycles, bits, next] = listed;
    let name = TableName::new(schema, name);
    let step: i128 = step.parse().unwrap_or(1);
    let bits: u8 = bits.parse().unwrap_or(64);
    let next = if next == "readable" {
        let next = format!("last_value::numeric + is_called::int * {step}");
        number(session, format!("{next} FROM {}", qualified(&name))).await?
    } else {
        next.parse().ok()
    };
    let highest = (1 << (bits - 1)) - 1;
    let lowest = if step > 0 { 1 } else { -highest - 1 };
    Ok(Sequence {
        start: start.parse().unwrap_or(1),
        step,
        min: min.parse().ok().filter(|min| *min != lowest),
        max: max.parse().ok().filter(|max| *max != highest || step < 0),
        cycles: cycles == "true",
        bits: Some(bits),
        next,
        ..Sequence::new(name)
    })
}

/// It draws first, since a login without SELECT cannot see where a restarted sequence stands.
pub async fn advance(session: &mut dyn Connection, sequence: &Sequence, value: i128) -> Result<()> {
    let name = string(&qualified(&sequence.name));
    let mut draws = 1;
    loop {
        let last = if sequence.step > 0 { "max" } else { "min" };
        let sql = format!("{last}(nextval({name})) FROM generate_series(1, {draws})");
        let drawn = number(session, sql).await?.unwrap_or(value);
        draws = sequence.draws_to_pass(drawn + sequence.step, value);
        if draws > MOST_DRAWS {
            let last_used = drawn + draws * sequence.step;
            number(session, format!("setval({name}, {last_used})")).await?;
            return Ok(());
        }
        // Values that this session had cached may have been among those drawn.
        if draws == 0 {
            return Ok(());
        }
    }
}

/// `selection` follows SELECT, and yields one number.
async fn number(session: &mut dyn Connection, selection: String) -> Result<Option<i128>> {
    let sql = format!("SELECT number::text FROM (SELECT {selection}) found (number)");
    let found = texts(session, sql).await?.pop();
    Ok(found.and_then(|[number]| number.parse().ok()))
}
