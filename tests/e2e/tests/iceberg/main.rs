//! Iceberg as a target, in a folder and behind SeaweedFS's catalog. DuckDB reads the results, and
//! under `make test-iceberg` ClickHouse's engine does.

use redoflow_e2e::{Db, Kind, Lake};

mod faults;
mod generated;
mod jobs;
mod streams;
mod upkeep;
mod values;

const T: &str = "tables: [{source: t}]";

/// With the table `t`, whose ids count up to `rows`.
fn source(kind: Kind, rows: u64) -> Db {
    fill(Db::new(kind), rows)
}

fn fill(source: Db, rows: u64) -> Db {
    source.execute(&format!(
        "CREATE TABLE t (id {{int}} PRIMARY KEY, name {{varchar}}(20), version {{int}});
         INSERT INTO t SELECT n, 'row ' || n, 1 FROM {}",
        source.series(rows)
    ));
    if source.kind == Kind::Postgres {
        source.execute("ALTER TABLE t REPLICA IDENTITY FULL");
    }
    source
}

#[track_caller]
fn assert_mirrors(lake: &Lake, source: &Db) {
    assert_eq!(
        lake.rows("SELECT id, name, version FROM @t ORDER BY id"),
        source.rows("SELECT id, name, version FROM t ORDER BY id")
    );
}

/// How many files of rows the table has, and how many of deletes.
fn files(lake: &Lake, table: &str) -> [u64; 2] {
    let sql = format!(
        "SELECT count(*) FILTER (manifest_content = 'DATA'), count(*) FILTER (manifest_content <> 'DATA') \
         FROM @@{table} WHERE status <> 'DELETED'"
    );
    let counts = lake.rows(&sql).remove(0);
    let (data, deletes) = counts.split_once('|').unwrap();
    [data, deletes].map(|count| count.parse().unwrap())
}
