//! Types, the values at their ends, and changes of columns.

use redoflow_e2e::{Db, Job, Kind, Lake};

use crate::T;

fn columns(lake: &Lake) -> String {
    let metadata = lake.metadata("t");
    let mut schemas = metadata["schemas"].as_array().unwrap().iter();
    let schema = schemas.find(|it| it["schema-id"] == metadata["current-schema-id"]);
    let types = schema.unwrap()["fields"].as_array().unwrap().iter();
    Vec::from_iter(types.map(|field| field["type"].as_str().unwrap())).join("; ")
}

#[test]
fn each_value_arrives_exactly_or_is_rejected() {
    let source = Db::new(Kind::Postgres);
    source.execute(
        r#"CREATE TABLE t (id bigint PRIMARY KEY, flag boolean, small smallint, single real, wide double precision,
             d9 numeric(9,2), d18 numeric(18,4), d38 numeric(38,10), free numeric, name text, raw bytea, day date,
             clock time, at timestamp, instant timestamptz, uid uuid, doc jsonb);
           INSERT INTO t (id) VALUES (0);
           INSERT INTO t VALUES
             (-9223372036854775808, false, -32768, -1.5, -1e300, -9999999.99, -99999999999999.9999,
              -9999999999999999999999999999.9999999999, 1e-45, '', '', '1900-01-01', '00:00:00',
              '1969-12-31 23:59:59.999999', '1969-12-31 23:30:00-01', '00000000-0000-0000-0000-000000000001', '[]'),
             (9223372036854775807, true, 32767, 'NaN', 'Infinity', 0.01, 0.0001,
              9999999999999999999999999999.9999999999, 123456789012345678901234567890123456789012.5, 'ж😀', 'a''b',
              '2262-01-01', '23:59:59.999999', '2262-01-01 00:00:00.000001', '2024-02-29 12:00:00+05:30',
              'ffffffff-ffff-ffff-ffff-fffffffffffe', '{"a": 1.10}');
           INSERT INTO t (id, day, d9, clock) VALUES
             (1, 'infinity', NULL, NULL), (2, NULL, 'NaN', NULL), (3, NULL, NULL, '24:00:00')"#,
    );
    let lake = Lake::folder();
    let mut job = Job::sync(&source, &lake, T);
    job.run().fails("RowRejected");
    job.spec = format!("errorLimit: {{rows: 3}}\n{T}");
    job.run().reports("RowsRejected");
    assert_eq!(
        columns(&lake),
        "long; boolean; int; float; double; decimal(9, 2); decimal(18, 4); decimal(38, 10); string; string; binary; \
         date; time; timestamp; timestamptz; uuid; string"
    );
    let texts = |columns: &str| {
        let cells = lake.try_cells(&format!(
            "SELECT {columns} FROM @t WHERE id <> 0 ORDER BY id"
        ));
        let join = |row: Vec<Option<String>>| Vec::from_iter(row.into_iter().flatten()).join("|");
        Vec::from_iter(cells.unwrap().into_iter().map(join))
    };
    assert_eq!(
        texts("id, flag, small, single, wide, d9, d18, d38"),
        [
            "-9223372036854775808|false|-32768|-1.5|-1e+300|-9999999.99|-99999999999999.9999|\
             -9999999999999999999999999999.9999999999",
            "9223372036854775807|true|32767|nan|inf|0.01|0.0001|9999999999999999999999999999.9999999999",
        ]
    );
    assert_eq!(
        texts("free, name, hex(raw), doc, uid"),
        [
            "0.000000000000000000000000000000000000000000001|||[]|00000000-0000-0000-0000-000000000001",
            r#"123456789012345678901234567890123456789012.5|ж😀|612762|{"a": 1.10}|ffffffff-ffff-ffff-ffff-fffffffffffe"#,
        ]
    );
    assert_eq!(
        texts(r#"day, epoch_us("at"), epoch_us(instant)"#),
        [
            "1900-01-01|-1|1800000000",
            "2262-01-01|9214646400000001|1709188200000000"
        ]
    );
    let last_moment = match std::env::var("ICEBERG_READER").as_deref() {
        // It reads a time of day in whole seconds.
        Ok("clickhouse") => "23:59:59",
        _ => "23:59:59.999999",
    };
    assert_eq!(texts("clock"), ["00:00:00", last_moment]);
    // The readers skip files by their bounds.
    let at_ends =
        "SELECT count(*) FROM @t WHERE d38 < -1 AND d9 < 0 AND day < '1901-01-01' AND name = ''";
    assert_eq!(lake.rows(at_ends), ["1"]);
    assert_eq!(lake.rows("SELECT count(*) FROM @redoflow_rejects"), ["3"]);
    job.plain(&["rejects"])
        .says("column day")
        .says("column d9")
        .says("column clock");

    source.execute("UPDATE t SET day = NULL, d9 = NULL, clock = NULL WHERE id IN (1, 2, 3)");
    job.run().succeeds();
    assert_eq!(lake.rows("SELECT count(*) FROM @redoflow_rejects"), ["0"]);
    job.verify().succeeds();
}

#[test]
fn columns_are_added_and_widened_and_old_files_stay_readable() {
    let source = Db::new(Kind::Postgres);
    source.execute(
        "CREATE TABLE t (id int PRIMARY KEY, price numeric(5,2), ratio real);
         INSERT INTO t VALUES (1, 1.25, 0.5), (2, 2.5, 1.5), (3, 3, 2.5), (4, 4, 3.5)",
    );
    let lake = Lake::catalog();
    let mut job = Job::sync(&source, &lake, "tables: [{source: t, writeMode: Insert}]");
    job.run().succeeds();
    source.execute(
        "ALTER TABLE t ALTER id TYPE bigint, ALTER price TYPE numeric(25,2), ALTER ratio TYPE float8, ADD note text;
         INSERT INTO t VALUES (5000000000, 12345678901234567890.12, 0.1, 'new')",
    );
    job.run().succeeds();
    assert_eq!(columns(&lake), "long; decimal(25, 2); double; string");
    assert_eq!(
        lake.rows("SELECT * FROM @t ORDER BY id"),
        source.rows("SELECT * FROM t ORDER BY id")
    );

    // Iceberg cannot change a decimal's scale.
    source.execute(
        "ALTER TABLE t ALTER price TYPE numeric(26,3); UPDATE t SET price = 0.001 WHERE id = 1",
    );
    job.spec = T.into();
    job.run().fails("RowRejected").says("price");
}
