//! Streams. The redo comes from `oracle-sim`, which shares the processors with the stream and its
//! target.

use std::hint::black_box;
use std::time::{Duration, Instant};

use redoflow_e2e::{Db, Doris, Flavor, Job, Kind, connect_to_oracle};
use redoflow_oracle::redo::Statement;

use crate::measure::{Table, rows, run, wall_only};
use crate::orders::{self, ALL, CREATE, ROWS, assert_equal, assert_same, database, settle};
use crate::peers;

const NAMES: [&str; 10] = [
    "ID",
    "CUSTOMER_ID",
    "STATUS",
    "AMOUNT",
    "QTY",
    "REGION",
    "SKU",
    "NOTE",
    "CREATED_AT",
    "UPDATED_AT",
];

/// Ten columns and about 385 bytes a statement; 50% inserts, 40% updates and 10% deletes.
pub fn parsing() {
    let statement = |n: usize| {
        let date = |day| {
            format!(
                "TO_DATE('2025-03-{:02} 10:{:02}:00', 'YYYY-MM-DD HH24:MI:SS')",
                1 + day % 28,
                n % 60
            )
        };
        let note = [
            "NULL",
            "'请在工作日送到仓库的北门'",
            "'it''s fragile, handle with care'",
            "'leave it at the front desk, please'",
            "'second attempt'",
            "'gift wrap'",
            "'call before the delivery'",
        ][n % 7];
        let numbers = [n, n * 7 % 9973, n % 3, n * 13, n % 20, n % 9, n * 31]
            .map(|number| format!("'{number}'"));
        let values = [&numbers[..], &[note.to_owned(), date(n), date(n + 1)]].concat();
        let condition = |(name, value): (&&str, &String)| match value.as_str() {
            "NULL" => format!("\"{name}\" IS NULL"),
            _ => format!("\"{name}\" = {value}"),
        };
        let row = NAMES
            .iter()
            .zip(&values)
            .map(condition)
            .collect::<Vec<_>>()
            .join(" and ");
        match n % 10 {
            0..5 => {
                format!(
                    "insert into \"SALES\".\"ORDERS\"(\"{}\") values ({});",
                    NAMES.join("\",\""),
                    values.join(",")
                )
            }
            5..9 => format!(
                "update \"SALES\".\"ORDERS\" set \"STATUS\" = 'paid', \"UPDATED_AT\" = {} where {row};",
                date(n)
            ),
            _ => format!("delete from \"SALES\".\"ORDERS\" where {row};"),
        }
    };
    let statements: Vec<String> = (100_000..110_000).map(statement).collect();
    let began = Instant::now();
    let mut parsed = 0;
    while began.elapsed() < Duration::from_secs(3) {
        parsed += statements
            .iter()
            .map(|sql| black_box(Statement::parse(black_box(sql)).unwrap()))
            .filter(|it| it.table == "ORDERS")
            .count();
    }
    let bytes = statements.iter().map(String::len).sum::<usize>() / statements.len();
    let ours = parsed as f64 / began.elapsed().as_secs_f64();
    let theirs = peers::debezium_rate(&statements, &NAMES);
    println!(
        "\nSQL_REDO of {bytes} bytes, one thread: {ours:.0} statements/s; Debezium {theirs:.0}; ratio {:.2}",
        ours / theirs
    );
}

fn mined_source() -> Db {
    let source = database(Kind::Oracle);
    create_mined_table(&source);
    source
}

pub fn create_mined_table(source: &Db) {
    source.execute(&format!(
        "{CREATE}; ALTER TABLE orders ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
    ));
}

/// The changes that a stream has to catch up on.
pub struct Backlog<'a> {
    source: &'a Db,
    staged: Db,
}

impl<'a> Backlog<'a> {
    /// Comes before a stream starts, so that the redo of this work is no part of the backlog.
    pub fn stage(source: &'a Db) -> Backlog<'a> {
        let staged = source.sibling();
        staged.execute(CREATE);
        orders::fill(&staged, 0, rows() / 2);
        Backlog { source, staged }
    }

    /// Transactions of 50 inserts, and then of 40 updates and 10 deletes.
    pub fn write(self) {
        let mut session = self.source.session();
        let range = |first: u64, length| format!("id BETWEEN {first} AND {}", first + length - 1);
        for first in (1..=rows() / 2).step_by(50) {
            session.execute(&format!(
                "INSERT INTO orders SELECT * FROM {}.orders WHERE {}; COMMIT",
                self.staged.name,
                range(first, 50)
            ));
        }
        for first in (1..=rows() / 2).step_by(50) {
            let updated = range(first, 40);
            let deleted = range(first + 40, 10);
            session.execute(&format!(
                "UPDATE orders SET status = 'changed' WHERE {updated}; DELETE FROM orders WHERE {deleted}; COMMIT"
            ));
        }
    }
}

pub fn catching_up() {
    let source = mined_source();
    let postgres = database(Kind::Postgres);
    let doris = Doris::new(Flavor::Doris);
    let jobs = [
        Job::stream(&source, &postgres, ALL),
        Job::stream(&source, &doris, ALL),
    ];
    let backlog = Backlog::stage(&source);
    for job in jobs.iter() {
        run(job);
    }
    let start = source.value("SELECT CURRENT_SCN FROM V$DATABASE");
    backlog.write();
    settle(&postgres);
    let mut table = Table::new(&format!(
        "Catching up on {} changes from oracle-sim",
        rows()
    ));
    table.line("to PostgreSQL", run(&jobs[0]));
    table.line("to doris-sim", run(&jobs[1]));
    assert_equal(&source, &postgres, ROWS);
    assert_same(
        &postgres.rows(&format!("{ROWS} ORDER BY 1")),
        &doris.rows(&format!("{ROWS} ORDER BY 1")),
    );
    table.line(
        "a bare fetch of that redo",
        wall_only(|| fetch_redo(&source, &start)),
    );
    let changes = || {
        postgres.execute(
            "CREATE TABLE bare (LIKE orders INCLUDING ALL); INSERT INTO bare SELECT * FROM staged;
             UPDATE bare SET status = 'changed' WHERE (id - 1) % 50 < 40; DELETE FROM bare WHERE (id - 1) % 50 >= 40",
        );
    };
    postgres.execute("TRUNCATE orders");
    orders::fill(&postgres, 0, rows() / 2);
    postgres.execute("CREATE TABLE staged AS TABLE orders");
    table.line(
        "the same changes as three statements inside PostgreSQL",
        wall_only(changes),
    );
}

fn fetch_redo(source: &Db, start: &str) {
    let connection = connect_to_oracle(
        &format!("{}/ORCL", source.address()),
        &source.name,
        &source.password,
    );
    let archived = format!("SELECT NAME FROM V$ARCHIVED_LOG WHERE NEXT_CHANGE# > {start}");
    let current = "SELECT f.MEMBER FROM V$LOGFILE f JOIN V$LOG l ON l.GROUP# = f.GROUP# WHERE l.STATUS = 'CURRENT' AND ROWNUM = 1";
    for file in [source.rows(&archived), source.rows(current)].concat() {
        connection
            .execute(
                &format!("BEGIN DBMS_LOGMNR.ADD_LOGFILE('{file}', DBMS_LOGMNR.ADDFILE); END;"),
                &[],
            )
            .unwrap();
    }
    let options = "DBMS_LOGMNR.DICT_FROM_ONLINE_CATALOG + DBMS_LOGMNR.NO_ROWID_IN_STMT";
    connection
        .execute(
            &format!(
                "BEGIN DBMS_LOGMNR.START_LOGMNR(STARTSCN => {start}, OPTIONS => {options}); END;"
            ),
            &[],
        )
        .unwrap();
    let query = "SELECT SCN, OPERATION_CODE, THREAD#, SSN, CSF, ROLLBACK, DATA_OBJ#, XID, PXID, TIMESTAMP, RS_ID, ROW_ID, \
        SEG_OWNER, TABLE_NAME, INFO, SQL_REDO FROM V$LOGMNR_CONTENTS WHERE SEG_OWNER = USER OR OPERATION_CODE IN (6, 7)";
    let statement = connection
        .statement(query)
        .unwrap()
        .fetch_array_size(80)
        .build();
    assert!(
        statement
            .unwrap()
            .query(&[])
            .unwrap()
            .map(Result::unwrap)
            .count() as u64
            >= rows()
    );
}

pub fn latency() {
    let source = mined_source();
    let target = database(Kind::Postgres);
    let mut job = Job::stream(&source, &target, ALL);
    run(&job);
    let stream = job.spawn(&["run"]);
    std::thread::sleep(Duration::from_secs(3));
    let insert = |id| {
        format!(
            "INSERT INTO orders (id, created_at) VALUES ({id}, SYS_EXTRACT_UTC(SYSTIMESTAMP)); COMMIT"
        )
    };
    let (rate, delays) = orders::time_inserts(&source, &target, insert);
    println!(
        "\nCommit in oracle-sim to commit in PostgreSQL, at {rate:.0} transactions/s: median, 99%, worst = {delays} ms"
    );

    drop(stream);
    let (link, through_link) = source.proxied();
    job.source = through_link;
    let _stream = job.spawn(&["run"]);
    std::thread::sleep(Duration::from_secs(5));
    let before = link.requests();
    std::thread::sleep(Duration::from_secs(10));
    println!(
        "Round trips to an idle source: {:.1} a second",
        (link.requests() - before) as f64 / 10.0
    );
}

pub fn large_and_many_transactions() {
    let mut table = Table::new("Transactions in oracle-sim, to PostgreSQL");
    let source = mined_source();
    let target = database(Kind::Postgres);
    let job = Job::stream(&source, &target, ALL);
    run(&job);
    orders::fill(&source, 0, 2 * rows());
    table.line(&format!("one of {} rows", 2 * rows()), run(&job));
    assert_equal(&source, &target, "SELECT COUNT(*), SUM(amount) FROM orders");

    let source = mined_source();
    let target = database(Kind::Postgres);
    let open = rows() / 100;
    let job = Job::stream(&source, &target, ALL);
    run(&job);
    let begin = |id| {
        let mut session = source.session();
        session.execute(&format!(
            "INSERT INTO orders (id, note) SELECT {id} * 20 + n, RPAD('x', 200, 'x') FROM {}",
            source.series(20)
        ));
        session
    };
    for session in (0..open).map(begin).collect::<Vec<_>>() {
        session.commit();
    }
    table.line(&format!("{open} open at once, of 20 rows each"), run(&job));
    assert_equal(&source, &target, ROWS);
}
