//! PostgreSQL to Iceberg in a folder, beside dlt, and beside DuckDB's copy to a bare Parquet file.

use std::path::Path;

use redoflow_e2e::{Db, Job, Kind, Lake, python, temp_dir};

use crate::measure::{Cost, Table, median, rows, run, time};
use crate::orders::{self, ALL};

const TOTALS: &str =
    "SELECT count(*), sum(id), sum(amount), sum(length(note)), max(updated_at) FROM";

pub fn into_iceberg() {
    let source = orders::source(Kind::Postgres, rows());
    let mut table = Table::new("PostgreSQL to a new Iceberg table");
    let ours = || {
        let lake = Lake::folder();
        let cost = run(&Job::sync(&source, &lake, ALL));
        assert_totals(&source, &lake, "@orders");
        cost
    };
    table.line("redoflow", median(ours));
    table.line(
        "dlt",
        median(|| {
            peer(
                &source,
                "load_iceberg_with_dlt.py",
                "",
                "lake/orders/data/*.parquet",
            )
        }),
    );
    let file = "orders.parquet";
    table.line(
        "DuckDB, to Parquet alone",
        median(|| peer(&source, "copy_with_duckdb.py", file, file)),
    );
}

/// The script writes to `place` in a new folder, and leaves `files` there.
fn peer(source: &Db, script: &str, place: &str, files: &str) -> Cost {
    let folder = temp_dir();
    let mut command = python();
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script));
    let cost = time(
        command
            .arg(source.url_with_login())
            .arg(folder.path().join(place)),
    );
    let files = format!("read_parquet('{}')", folder.path().join(files).display());
    assert_totals(source, &Lake::folder(), &files);
    cost
}

#[track_caller]
fn assert_totals(source: &Db, reader: &Lake, relation: &str) {
    assert_eq!(
        reader.rows(&format!("{TOTALS} {relation}")),
        source.rows(&format!("{TOTALS} orders"))
    );
}
