//! Each value is the same by stream and by copy, also where the log lacks it.

use redoflow_e2e::{Endpoint, Job, Logged, temp_dir};
use serde_json::Value;

use super::{LARGE, shared};
use crate::{Pair, T};

/// Each with its values, which `|` separates.
const TYPES: [(&str, &str); 31] = [
    ("bool", "t|f"),
    ("int2", "-32768|32767"),
    ("int8", "-9223372036854775808|9223372036854775807"),
    ("oid", "4294967295"),
    ("float4", "0.1|-0|NaN|-Infinity|1.4e-45|3.4028235e38"),
    (
        "float8",
        "0.1|-0|NaN|Infinity|5e-324|1.7976931348623157e308",
    ),
    ("numeric", "1.50|-0.000001|NaN|Infinity|1e40|0"),
    ("numeric(19,2)", "12345678901234567.89|-0.01"),
    ("money", "-1234567.89|0.05|92233720368547758.07"),
    ("text", "|a''b\\c\t☃𝄞|infinity"),
    ("char(5)", "ab|"),
    ("\"char\"", "x"),
    ("bytea", "\\x00ff|"),
    ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
    ("json", "{\"a\": 1,  \"a\": 2}"),
    ("jsonb", "{\"b\": 1.10, \"a\": [null]}|null"),
    (
        "date",
        "2024-02-29|0044-03-15 BC|infinity|-infinity|5874897-12-31|0001-01-01",
    ),
    ("time", "00:00|24:00|23:59:59.999999"),
    ("timetz", "12:00+05:30"),
    (
        "timestamp",
        "2024-02-29 01:02:03.5|4713-01-01 00:00 BC|294276-12-31 23:59:59.999999|infinity",
    ),
    (
        "timestamptz",
        "2024-06-01 12:00+00|1800-01-01 00:00+00|9999-12-31 23:00+00|0001-01-01 00:00+00 BC|20000-01-01 00:00+00",
    ),
    (
        "interval",
        "1 year 2 mons -3 days 04:05:06.7|-1 mons +25:00|0|-00:00:00.000001|178000000 years|2562047788 hours",
    ),
    ("inet", "10.0.0.1|10.0.0.0/8|::1"),
    ("cidr", "10.1.0.0/16"),
    ("bit(3)", "101"),
    ("int[]", "{1,NULL}|[0:1]={1,2}|{}"),
    ("timestamptz[]", "{\"2024-06-01 12:00+00\"}"),
    ("tstzrange", "[2024-06-01 12:00+00,)|empty"),
    ("mood", "sad"),
    ("positive", "7"),
    (
        "xml",
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?><a/>|<b>x</b>",
    ),
];

fn fill_with_every_type(pair: &Pair, first_id: usize) {
    let names = Vec::from_iter((0..TYPES.len()).map(|place| format!("c{place}"))).join(", ");
    let row = |row: usize| {
        let value = |(_, values): &(&str, &str)| {
            values
                .split('|')
                .nth(row)
                .map_or("NULL".into(), |it| format!("'{it}'"))
        };
        format!(
            "{}, {}",
            first_id + row,
            Vec::from_iter(TYPES.iter().map(value)).join(", ")
        )
    };
    pair.source
        .insert(&format!("t (id, {names})"), (0..7).map(row));
}

#[test]
fn each_type_has_the_same_value_by_stream_and_by_copy() {
    let pair = shared();
    let types =
        "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN positive AS int CHECK (VALUE > 0)";
    let columns = TYPES
        .iter()
        .enumerate()
        .map(|(place, (ty, _))| format!("c{place} {ty}"));
    let columns = Vec::from_iter(columns).join(", ");
    pair.execute(types);
    pair.source.execute(&format!(
        "{types}; CREATE TABLE t (id int PRIMARY KEY, {columns});
         ALTER ROLE CURRENT_USER SET timezone = 'Asia/Kolkata'; ALTER ROLE CURRENT_USER SET datestyle = 'German'"
    ));
    fill_with_every_type(&pair, 0);
    let job = pair.started(T);
    fill_with_every_type(&pair, 100);
    job.run().succeeds().never_says("copied again");
    let rows = |ids: &str| {
        pair.rows(&format!(
            "SELECT id % 100, substring(t::text FROM ',.*') FROM t WHERE id {ids}"
        ))
    };
    assert_eq!(rows(">= 100").len(), 7);
    assert_eq!(rows(">= 100"), rows("< 100"));
    job.verify().succeeds();
}

fn keeps_large_values(pair: Pair) {
    pair.source.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(20), body text NOT NULL);
         INSERT INTO t SELECT n, 'old', {LARGE} || n FROM generate_series(1, 6) n"
    ));
    let job = pair.started("tables: [{source: t, filter: \"name <> 'out'\"}]");
    pair.source.execute(
        "UPDATE t SET name = 'new' WHERE id = 1; UPDATE t SET id = 20 WHERE id = 2; UPDATE t SET name = 'out' WHERE id = 3;
         BEGIN; UPDATE t SET id = 0 WHERE id = 4; UPDATE t SET id = 4 WHERE id = 5; UPDATE t SET id = 5 WHERE id = 0; COMMIT",
    );
    job.run().succeeds();
    pair.source.execute("UPDATE t SET name = 'back' WHERE id = 3; UPDATE t SET id = 60 WHERE id = 6; DELETE FROM t WHERE id = 60");
    job.run().succeeds().never_says("copied again");
    pair.assert_equal("SELECT id, name, md5(body) FROM t");
}

#[test]
fn a_large_value_that_an_update_leaves_alone_stays_with_its_row() {
    keeps_large_values(shared());
    keeps_large_values(Pair::of(Logged::Postgres.db(), "mariadb"));
}

#[test]
fn a_plain_mirror_keeps_its_large_values_unless_it_has_lost_the_row() {
    let pair = shared();
    pair.source.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t SELECT id, 0, {LARGE} FROM generate_series(1, 2) id;
         CREATE TABLE strict (id int PRIMARY KEY, n int, body text NOT NULL); INSERT INTO strict TABLE t"
    ));
    let job = pair.started("tables: [{source: t}, {source: strict}]");
    pair.source.execute("UPDATE t SET n = 1");
    job.run().succeeds().never_says("copied again");
    pair.assert_equal("SELECT id, n, md5(body) FROM t");
    for table in ["t", "strict"] {
        pair.execute(&format!("DELETE FROM {table} WHERE id = 1"));
        pair.source.execute(&format!("UPDATE {table} SET n = 2"));
        job.run().succeeds().never_says("copied again");
        pair.assert_equal(&format!("SELECT id, n, md5(body) FROM {table}"));
    }
}

#[test]
fn a_large_key_a_computed_column_and_a_deferred_key_arrive() {
    let pair = shared();
    pair.source.execute(
        "CREATE TABLE long (id text PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
         ALTER TABLE long ALTER id SET STORAGE EXTERNAL;
         CREATE TABLE shifted (id int PRIMARY KEY DEFERRABLE, name text); ALTER TABLE shifted REPLICA IDENTITY FULL;
         INSERT INTO shifted VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    );
    let job = pair.started("tables: [{source: long}, {source: shifted}]");
    pair.source
        .execute("INSERT INTO long VALUES (repeat('k', 2500), 1), ('short', 2)");
    job.run().succeeds();
    pair.source
        .execute("UPDATE long SET n = n + 10; UPDATE shifted SET id = id + 1");
    job.run().succeeds().never_says("copied again");
    pair.assert_equal("SELECT md5(id), n, twice FROM long");
    pair.assert_equal("SELECT id, name FROM shifted");
    pair.source
        .execute("UPDATE long SET n = 0; ALTER TABLE long ALTER twice DROP EXPRESSION");
    job.run().succeeds();
    pair.assert_equal("SELECT md5(id), n, twice FROM long");
}

#[test]
fn events_name_the_lsn_and_have_whole_rows() {
    let source = Logged::Postgres.db();
    source.execute(&format!(
        "CREATE TABLE t (id int, body text); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, {LARGE})"
    ));
    let folder = temp_dir();
    let file = folder.path().join("events");
    let job = Job::stream(
        &source,
        Endpoint::new(format!("jsonl:{}", file.display())),
        T,
    );
    job.run().succeeds();
    source.execute("UPDATE t SET id = 2");
    job.run().succeeds().says("\"lsn\"");
    let text = std::fs::read_to_string(file).unwrap();
    let events = Vec::from_iter(
        text.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    let [copied, updated] = &events[..] else {
        panic!("{text}")
    };
    assert_eq!(updated["before"], copied["after"]);
    assert_eq!(updated["after"]["body"], copied["after"]["body"]);
    let lsn = |event: &Value| {
        event["source"]["lsn"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    assert!(lsn(updated) > lsn(copied));
}

#[test]
fn a_key_that_changes_only_its_spelling_gets_the_new_one() {
    let pair = shared();
    pair.source
        .execute("CREATE TABLE t (id numeric PRIMARY KEY); INSERT INTO t VALUES (1.0), (2)");
    let job = pair.started(T);
    pair.source.execute("UPDATE t SET id = 1.00 WHERE id = 1");
    job.run().succeeds();
    assert_eq!(pair.rows("SELECT id, scale(id) FROM t"), ["1|2", "2|0"]);
}

#[test]
fn a_target_that_can_keep_an_earlier_state_needs_its_values_in_the_log() {
    let pair = shared();
    pair.source.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text, twice int GENERATED ALWAYS AS (2 * n) STORED);
         INSERT INTO t VALUES (1, 1, 'first' || {LARGE})"
    ));
    let entry =
        |options: &str| format!("tables: [{{source: t, excludeColumns: [twice], {options}}}]");
    for options in [
        "versionColumn: n",
        "filter: n > 0, operations: [Insert, Update]",
        "overrideColumns: [{target: body, expression: upper(body)}], operations: [Insert, Update]",
    ] {
        pair.job(&entry(options))
            .check()
            .fails("SupplementalLoggingOff")
            .says("large body");
    }
    pair.source.execute("ALTER TABLE t REPLICA IDENTITY FULL");
    let condition = "updateWhen: source.n > target.n";
    let mut job = pair.started(&entry(condition));
    pair.source.execute("UPDATE t SET n = 2");
    pair.source
        .execute(&format!("UPDATE t SET n = 0, body = 'later' || {LARGE}"));
    job.run().succeeds();
    assert_eq!(pair.rows("SELECT n, left(body, 5) FROM t"), ["2|first"]);

    job.spec = entry("");
    pair.source
        .execute("ALTER TABLE t REPLICA IDENTITY DEFAULT");
    pair.source.execute("UPDATE t SET n = 3");
    job.run().succeeds();
    assert_eq!(pair.rows("SELECT n, left(body, 5) FROM t"), ["3|later"]);
}

#[test]
fn a_new_column_replaces_the_values_that_the_target_has_under_its_name() {
    let pair = shared();
    pair.source
        .execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let job = pair.started(T);
    pair.execute("ALTER TABLE t ADD c int DEFAULT 0");
    pair.source.execute("ALTER TABLE t ADD c int");
    job.run().succeeds();
    assert_eq!(pair.rows("SELECT id, c FROM t"), ["1|NULL"]);
}
