//! A whole PostgreSQL schema with its indexes, beside pgloader and PostgreSQL's own tools.

use redoflow_e2e::{Db, Job, Kind, sample, temp_dir};

use crate::measure::{Cost, Table, median, rows, run, time};
use crate::orders::{self, CREATE, database, settle};
use crate::peers::shell;

const TABLES: u64 = 8;
/// With its primary key, each table has three indexes.
const INDEXED: [&str; 2] = ["customer_id", "status, updated_at"];

fn source(rows_each: u64) -> Db {
    let db = database(Kind::Postgres);
    for table in (1..=TABLES).map(|number| format!("orders_{number}")) {
        // pgloader cannot create a `timestamp(6)`.
        let create = CREATE.replace("{timestamp}", "timestamp");
        db.execute(&create.replace(" PRIMARY KEY", ""));
        orders::fill(&db, 0, rows_each);
        db.execute(&format!(
            "ALTER TABLE orders RENAME TO {table}; ALTER TABLE {table} ADD PRIMARY KEY (id)"
        ));
        for columns in INDEXED {
            db.execute(&format!("CREATE INDEX ON {table} ({columns})"));
        }
    }
    db.execute("VACUUM ANALYZE");
    db
}

/// A digest of each table's rows, and the number of indexes.
fn content(db: &Db) -> (Vec<String>, u64) {
    let digest = |number| {
        let sum = "count(*), sum(hashtextextended(t::text, 0))";
        db.value(&format!("SELECT {sum} FROM orders_{number} t"))
    };
    let indexes = db.count("pg_indexes WHERE tablename LIKE 'orders%'");
    ((1..=TABLES).map(digest).collect(), indexes)
}

pub fn a_whole_schema() {
    let rows_each = rows() / 4;
    let source = source(rows_each);
    let wanted = content(&source);
    // As many as redoflow takes by default.
    let jobs = std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(4));
    let mut table = Table::new(&format!(
        "A PostgreSQL schema: {TABLES} tables of {rows_each} rows, {} indexes",
        wanted.1
    ));
    let mut line = |name: &str, tool: &dyn Fn(&Db) -> Cost| {
        let cost = median(|| {
            let target = database(Kind::Postgres);
            settle(&target);
            let cost = tool(&target);
            assert_eq!(content(&target), wanted, "{name}");
            target.execute("DROP SCHEMA public CASCADE");
            cost
        });
        table.line(name, cost);
    };
    line("redoflow", &|target| {
        run(&Job::sync(&source, target, sample::WHOLE))
    });
    line("pg_dump -j, then pg_restore -j", &|target| {
        let folder = temp_dir();
        let dump = folder.path().join("dump");
        let dump = dump.display();
        let script = format!(
            "pg_dump -Fd -Z0 --no-sync -j{jobs} -f {dump} \"$1\"
             pg_restore -O -x -j{jobs} -d \"$2\" {dump}"
        );
        time(&shell(&source, target, &script))
    });
    line("pgloader", &|target| {
        // With its usual prefetch it runs out of heap.
        let script = format!(
            "pgloader -q --with 'workers = {}' --with 'prefetch rows = 10000' \"$1\" \"$2\"",
            2 * jobs
        );
        time(&shell(&source, target, &script))
    });
}
