//! Each type has the same value by stream and by copy.

use redoflow_e2e::{Job, Logged};

use super::{COPIED_AGAIN, either, shared};

on_both!(
    each_type_is_as_in_a_copy,
    values_that_only_the_server_holds_arrive_whole
);

/// A type, and values with bars between them.
type Case = (&'static str, &'static str);

const COMMON: &[Case] = &[
    ("TINYINT", "-128|127"),
    ("YEAR", "0|1901|2155"),
    ("TINYINT UNSIGNED", "255"),
    ("BIT(1)", "0|1"),
    ("SMALLINT", "-32768"),
    ("BIT(13)", "4097"),
    ("MEDIUMINT", "-1|-8388608"),
    ("MEDIUMINT UNSIGNED", "16777215"),
    ("FLOAT", "1.2345678|-3.4e38"),
    ("INT UNSIGNED ZEROFILL", "7|4294967295"),
    ("DOUBLE", "0.1|-1.7976931348623157e308|5e-324"),
    ("BIGINT", "-9223372036854775808"),
    ("FLOAT(10,3)", "1234.567"),
    ("BIGINT UNSIGNED", "18446744073709551615"),
    ("BIT(64)", "18446744073709551615"),
    (
        "DECIMAL(65,30)",
        "0|-0.000000000000000000000000000001|-12345678901234567890123456789012345.1",
    ),
    ("DECIMAL(9,9)", "0|-0.5"),
    ("DECIMAL(18,0)", "0|-1000000000|999999999999999999"),
    ("DECIMAL(5,2)", "1.50|-999.99"),
    ("DATE", "'1000-01-01'|'9999-12-31'"),
    ("TIME", "'00:00:00'|'23:59:59'"),
    ("TIME(3)", "'12:34:56.789'"),
    ("DATETIME", "'9999-12-31 23:59:59'"),
    ("DATETIME(1)", "'2024-02-29 12:00:00.5'"),
    ("DATETIME(6)", "'1000-01-01 00:00:00.000001'"),
    (
        "TIMESTAMP NULL",
        "'1970-01-01 00:00:01'|'2038-01-19 03:14:07'",
    ),
    ("TIMESTAMP(4) NULL", "'2024-10-27 01:30:00.1234'"),
    ("CHAR(5)", "''|'a  '|'😀'"),
    ("CHAR(255)", "REPEAT('😀', 255)"),
    ("VARCHAR(63)", "'a  '"),
    ("VARCHAR(64)", "REPEAT('😀', 64)"),
    ("TINYTEXT", "'é'"),
    ("MEDIUMTEXT", "REPEAT('x', 70000)"),
    ("BINARY(4)", "X''|X'0100'|X'01202020'"),
    ("VARBINARY(300)", "X''|X'ff00'"),
    ("LONGBLOB", "X'00'"),
    ("VARCHAR(9) CHARSET latin1", "'plain'|X'8081e9ff'"),
    ("CHAR(3) CHARSET ucs2", "'é中 '"),
    ("VARCHAR(3) CHARSET utf16", "'é😀'"),
    ("VARCHAR(3) CHARSET utf16le", "'é😀'"),
    ("CHAR(3) CHARSET utf32", "'😀'"),
    ("TEXT CHARSET koi8r", "'жук'"),
    ("VARCHAR(9) CHARSET swe7", "'aÄ'"),
    ("VARCHAR(9) CHARSET gbk", "'a中文'"),
    ("VARCHAR(9) CHARSET ujis", "'ｱ日Ä'"),
    ("ENUM('a', 'é,''x', '') CHARSET latin1", "1|2|3"),
    (
        "SET('a', 'ж', 'c', 'd', 'e', 'f', 'g', 'h', 'i') CHARSET cp1251",
        "0|2|511",
    ),
    ("ENUM('😀', 'b')", "1"),
    (
        "JSON",
        r#"'{"bb": [1, -70000, 1.0, true, null], "a": {"": "\n\"\u0001é/"}}'|'"x"'|'[]'"#,
    ),
];

const MYSQL: &[Case] = &[
    ("VARCHAR(9) CHARSET gb18030", "'中¥😀'"),
    (
        "JSON",
        "'[18446744073709551615, -9223372036854775808, 4294967295, 65535, -32768]'",
    ),
    (
        "JSON",
        "'[0.1, -0.0, 1e14, 1e15, 1e-15, 1.5e-16, 1234567890123456.7, 1.5e300]'",
    ),
    (
        "JSON",
        "JSON_ARRAY(1.10, -0.05, DATE '2020-01-02', TIME '-838:00:01.5', TIMESTAMP '2020-01-02 03:04:05')",
    ),
    (
        "JSON",
        "JSON_OBJECT('k', REPEAT('x', 70000), 'n', 70000, 'a', JSON_ARRAY(-1))|JSON_ARRAY(X'cafe')",
    ),
    (
        "JSON",
        "JSON_ARRAY(RAND(1), RAND(2) * 1e20, RAND(3) * 1e-14, RAND(4) * 1e16, RAND(5) * 1e17)",
    ),
];

const MARIADB: &[Case] = &[
    (
        "UUID",
        "'123e4567-e89b-12d3-a456-426614174000'|'018f3c5e-7a00-7abc-8def-000000000000'",
    ),
    ("INET4", "'10.0.0.0'"),
    (
        "INET6",
        "'::'|'1:0:2:3:4:5:6:7'|'::ffff:1.2.3.4'|'::1.2.3.4'|'1:0:0:2:3::'|'::1'",
    ),
    (
        "VARCHAR(255) CHARSET latin1 COMPRESSED",
        "''|'é'|REPEAT('é', 255)",
    ),
    ("BLOB COMPRESSED", "REPEAT('ab', 500)"),
    ("VARCHAR(9) COLLATE utf8mb4_uca1400_ai_ci", "'é'"),
];

const ROWS: usize = 7;

/// The columns `c0`, `c1` and so on, and rows that have each value. The last has only NULLs.
fn table_of(cases: &[Case]) -> (String, String) {
    let column = |(index, (declared, _)): (usize, &Case)| format!("c{index} {declared}");
    let row = |id: usize| {
        let value = |(_, values): &Case| values.split('|').nth(id).unwrap_or("NULL");
        format!(
            "({id}, {})",
            Vec::from_iter(cases.iter().map(value)).join(", ")
        )
    };
    (
        Vec::from_iter(cases.iter().enumerate().map(column)).join(", "),
        Vec::from_iter((0..ROWS).map(row)).join(", "),
    )
}

fn each_type_is_as_in_a_copy(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    let cases = [COMMON, either(source, MYSQL, MARIADB)].concat();
    let (columns, rows) = table_of(&cases);
    let names = Vec::from_iter((0..cases.len()).map(|index| format!("c{index}"))).join(", ");
    // The log has a column for the second index that no query shows.
    let index = either(source, "KEY ((id + 1))", "UNIQUE (c32)");
    source.execute(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, {columns}, twice INT AS (id * 2) VIRTUAL, \
         hidden INT DEFAULT 5 INVISIBLE, {index})"
    ));
    // As text, so that JSON keeps its spelling.
    let json = cases.iter().enumerate().filter(|(_, it)| it.0 == "JSON");
    let json = Vec::from_iter(json.map(|(index, _)| format!("c{index}")));
    let spec = |target| format!("tables: [{{source: t, target: {target}}}]");
    let mut job = pair.started(&spec("model"));
    for table in ["streamed", "copied"] {
        pair.execute(&format!("CREATE TABLE {table} (LIKE model INCLUDING ALL)"));
        for column in &json {
            pair.execute(&format!("ALTER TABLE {table} ALTER {column} TYPE text"));
        }
    }
    job.spec = spec("streamed");
    job.source = source
        .endpoint()
        .with("sessionSql", ["SET time_zone = '+05:30'", "SELECT 1"]);
    job.run().succeeds();
    source.execute(&format!(
        "INSERT INTO t (id, {names}) VALUES {rows}; UPDATE t SET id = id + 10 WHERE id < 2"
    ));
    job.run().succeeds().never_says(COPIED_AGAIN);
    let mut copy = Job::sync(source, pair.endpoint(), &spec("copied"));
    copy.name = "copy".into();
    copy.run().succeeds();
    let names = format!("{names}, twice, hidden");
    let read = |table| {
        pair.sql()
            .cells(&format!("SELECT {names} FROM {table} ORDER BY id"))
    };
    let (streamed, copied) = (read("streamed"), read("copied"));
    assert_eq!((streamed.len(), copied.len()), (ROWS, ROWS));
    for (streamed, copied) in streamed.iter().zip(&copied) {
        for (index, (streamed, copied)) in streamed.iter().zip(copied).enumerate() {
            assert_eq!(streamed, copied, "{:?}", cases.get(index));
        }
    }
}

fn values_that_only_the_server_holds_arrive_whole(logged: Logged) {
    const CASES: &[Case] = &[
        ("GEOMETRY", "ST_GeomFromText('LINESTRING(0 0, 1 1)')"),
        ("TIME", "'-838:59:59'|'838:59:59'"),
        ("TIME(1)", "'-00:00:00.1'|'-01:00:01.9'"),
        ("TIME(4)", "'-00:00:01.0001'|'100:00:00.5'"),
        ("TIME(6)", "'-00:00:00.000001'|'-24:00:00'"),
        ("DATE", "'0000-00-00'|'2020-00-00'|'2021-02-31'"),
        ("DATETIME(3)", "'0000-00-00'|'2020-01-00 01:02:03.4'"),
        ("TIMESTAMP(2) NULL", "0"),
        ("VARCHAR(9) CHARSET cp1251", "X'4198'|'ж'"),
        ("VARCHAR(9) CHARSET cp932", "X'8790'|X'81e0'|X'5c'"),
        ("VARCHAR(9) CHARSET ucs2", "X'fffd'"),
        ("JSON", "'[1.10]'"),
        ("LONGBLOB", "REPEAT('x', 17 << 20)"),
    ];
    let source = logged.db();
    let target = source.sibling();
    let (columns, rows) = table_of(CASES);
    let create = format!("CREATE TABLE t (id INT PRIMARY KEY, {columns})");
    source.execute(&create);
    target.execute(&create);
    let job = Job::stream(&source, &target, crate::T);
    job.run().succeeds();
    source.execute(&format!(
        "SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO t VALUES {rows}"
    ));
    job.run().succeeds().never_says(COPIED_AGAIN);
    let all = "SELECT id, HEX(c0), c1, c2, c3, c4, c5, c6, c7, HEX(c8), HEX(c9), HEX(c10), c11, \
               CRC32(c12) FROM t ORDER BY id";
    assert_eq!(target.rows(all), source.rows(all));
}
