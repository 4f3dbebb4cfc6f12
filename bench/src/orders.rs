//! The servers, the table that most cases copy, and the check of each copy.

use std::sync::{Arc, LazyLock};

use std::time::{Duration, Instant};

use redoflow_e2e::{Db, Kind, Options, Server, eventually_eq};

pub const CREATE: &str = "CREATE TABLE orders (id {bigint} PRIMARY KEY, customer_id {int}, status {varchar}(16), \
    amount {decimal}(12,2), note {varchar}(200), created_at {timestamp}, updated_at {timestamp})";
pub const ALL: &str = "tables: [{source: orders}]";

pub fn database(kind: Kind) -> Db {
    fn start(kind: Kind, args: &str) -> Arc<Server> {
        Server::private(
            kind,
            Options {
                durable: true,
                ..Options::args(args.split(' '))
            },
        )
    }
    static POSTGRES: LazyLock<Arc<Server>> = LazyLock::new(|| {
        start(
            Kind::Postgres,
            "--shared_buffers=1GB --max_wal_size=8GB --track_commit_timestamp=on",
        )
    });
    static MARIADB: LazyLock<Arc<Server>> = LazyLock::new(|| {
        start(
            Kind::MariaDb,
            "--innodb-buffer-pool-size=1G --innodb-log-file-size=2G --local-infile=1",
        )
    });
    match kind {
        Kind::Postgres => POSTGRES.db(),
        Kind::MariaDb => MARIADB.db(),
        // Simulators share one identity, so a table of the same schema would count as its own
        // source.
        Kind::Oracle => Db::new(kind).sibling(),
        Kind::Sqlite => Db::new(kind),
    }
}

/// Adds the rows after `first`, up to `last`. A tenth of the notes are NULL, and a fifth Chinese.
pub fn fill(db: &Db, first: u64, last: u64) {
    let later = match db.kind {
        Kind::Postgres => "TIMESTAMP '2025-01-01 00:00:00' + n * INTERVAL '1 second'",
        Kind::MariaDb => "TIMESTAMP '2025-01-01 00:00:00' + INTERVAL n SECOND",
        _ => "TIMESTAMP '2025-01-01 00:00:00' + NUMTODSINTERVAL(n, 'SECOND')",
    };
    db.execute(&format!(
        "INSERT INTO orders SELECT n, MOD(n, 9973) * 7, CASE MOD(n, 3) WHEN 0 THEN 'open' WHEN 1 THEN 'paid' ELSE 'shipped' END,
           MOD(n, 100003) * 0.01, CASE WHEN MOD(n, 10) = 3 THEN NULL WHEN MOD(n, 5) = 0 THEN '请在工作日送到仓库的北门并提前联系收货人' || n
           ELSE RPAD('order ' || n || ' ', 30 + CAST(MOD(n, 61) AS {integer}), 'lorem ipsum ') END, {later}, {later}
         FROM {} WHERE n > {first}",
        db.series(last),
        integer = if db.kind == Kind::MariaDb { "SIGNED" } else { "INTEGER" },
    ));
}

pub fn source(kind: Kind, rows: u64) -> Db {
    let db = database(kind);
    db.execute(CREATE);
    fill(&db, 0, rows);
    db.execute(match kind {
        Kind::Postgres => "CREATE INDEX ON orders (updated_at); VACUUM ANALYZE orders",
        Kind::MariaDb => "ANALYZE TABLE orders",
        _ => "ANALYZE TABLE orders COMPUTE STATISTICS",
    });
    db
}

/// Writes out what earlier work has left, so that it does not count against the next.
pub fn settle(db: &Db) {
    if db.kind == Kind::Postgres {
        db.admin("CHECKPOINT");
    }
    assert!(
        std::process::Command::new("sync")
            .status()
            .unwrap()
            .success()
    );
}

/// Through the databases' own clients. Between two of PostgreSQL a checksum stands for the rows.
#[track_caller]
pub fn assert_equal(source: &Db, target: &Db, query: &str) {
    let query = match (source.kind, target.kind) {
        (Kind::Postgres, Kind::Postgres) => {
            format!("SELECT count(*), sum(hashtextextended(q::text, 0)) FROM ({query}) q")
        }
        _ => format!("{query} ORDER BY 1"),
    };
    assert_same(&source.rows(&query), &target.rows(&query));
}

#[track_caller]
pub fn assert_same(source: &[String], target: &[String]) {
    assert_eq!(
        (
            source.len(),
            source.iter().zip(target).find(|(one, other)| one != other)
        ),
        (target.len(), None)
    );
}

pub const ROWS: &str =
    "SELECT id, customer_id, status, amount, note, created_at, updated_at FROM orders";

/// The median, the 99th percentile and the most of the milliseconds from `created_at` to the commit.
fn delays(target: &Db) -> String {
    target.value(
        "SELECT percentile_disc(ARRAY[0.5, 0.99, 1]) WITHIN GROUP (ORDER BY
           round(extract(epoch FROM pg_xact_commit_timestamp(xmin) - created_at) * 1000)) FROM orders",
    )
}

/// Commits an `insert` each millisecond while a stream runs. Gives the rate that was reached, and
/// the [`delays`].
pub fn time_inserts(source: &Db, target: &Db, insert: impl Fn(u32) -> String) -> (f64, String) {
    const TRANSACTIONS: u32 = 15_000;
    let mut session = source.session();
    let began = Instant::now();
    for id in 1..=TRANSACTIONS {
        std::thread::sleep((Duration::from_millis(1) * id).saturating_sub(began.elapsed()));
        session.execute(&insert(id));
    }
    let rate = f64::from(TRANSACTIONS) / began.elapsed().as_secs_f64();
    eventually_eq(|| target.count("orders"), u64::from(TRANSACTIONS));
    (rate, delays(target))
}
