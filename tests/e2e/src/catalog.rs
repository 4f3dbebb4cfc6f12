//! A schema as its own server describes it, to compare a copy's with its source's.

use crate::Db;

const POSTGRES: &str = "
    WITH tables AS (SELECT * FROM pg_class WHERE relkind IN ('r', 'p') AND relname !~ '^redoflow_'
                    AND relnamespace = current_schema::regnamespace)
    SELECT format('table %s %s %s %s %s', relname, pg_get_partkeydef(oid),
                  pg_get_expr(relpartbound, oid), obj_description(oid, 'pg_class'),
                  ARRAY (SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = oid))
    FROM tables
    UNION ALL
    SELECT format('column %s.%s %s %s %s %s %s %s', relname, attname,
                  format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid),
                  attidentity, attgenerated, col_description(attrelid, attnum))
    FROM tables t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    UNION ALL
    SELECT format('%s %s', pg_get_indexdef(indexrelid), obj_description(indexrelid, 'pg_class'))
    FROM tables t JOIN pg_index ON indrelid = t.oid
    UNION ALL
    SELECT format('constraint %s %s %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE connamespace = current_schema::regnamespace AND contype <> 'n'
      AND (conrelid = 0 OR conrelid IN (SELECT oid FROM tables))
    UNION ALL
    SELECT format('sequence %s %s %s %s %s %s', sequencename, data_type, start_value, increment_by,
                  max_value, last_value)
    FROM pg_sequences";

/// The lines about PostgreSQL's default schema that only `one` has, and those of `other` alone.
pub fn differences(one: &Db, other: &Db) -> [Vec<String>; 2] {
    let mut lines = [one.rows(POSTGRES), other.rows(POSTGRES)];
    lines.iter_mut().for_each(|lines| lines.sort());
    [0, 1].map(|side| {
        let own = lines[side].iter();
        let only = own.filter(|line| !lines[1 - side].contains(line));
        only.map(|line| line.trim_end().to_owned()).collect()
    })
}
