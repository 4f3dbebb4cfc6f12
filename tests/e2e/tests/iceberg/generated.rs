//! Generated changes go by the same entries into Iceberg and into PostgreSQL, which must agree.
//! `make differential` plays more of them, and `DIFFERENTIAL_SEED` repeats them.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use redoflow_e2e::{Db, Endpoint, Job, Kind, Lake, Logged, setting};
use serde_json::json;

const IDS: i64 = 24;

/// Each key's type, with its value for the number `n`.
const KEYS: [(&str, &str); 5] = [
    ("int", "n"),
    ("numeric(30,2)", "n * 1.25"),
    ("text", "'k' || repeat('é', n % 3 * 40) || n"),
    (
        "timestamptz",
        "timestamptz '1970-01-01 00:00+00' + n * interval '7 hours'",
    ),
    ("uuid", "md5(n::text)::uuid"),
];
const OF_BOTH: [&str; 4] = [
    "writeMode: Upsert",
    "updateColumns: [name]",
    "filter: 'version % 3 <> 0'",
    "versionColumn: version",
];
const OF_STREAMS: [&str; 2] = [
    "markDeleted: {column: gone, value: gone}",
    "operations: [Insert, Update]",
];
const OF_JOBS: [&str; 5] = [
    "writeMode: Insert",
    "writeMode: Overwrite",
    "deletes: {compareKeysEvery: 0s}",
    "deletes: {compareKeysEvery: 0s}, markDeleted: {column: gone, value: gone}",
    "watermark: {columns: [version]}",
];

#[test]
fn jobs() {
    each_seed(|random| {
        play(
            random,
            Db::new(Kind::Postgres),
            &OF_JOBS,
            |from, to, spec| Job::sync(from, to, spec),
        )
    });
}

#[test]
fn streams() {
    each_seed(|random| {
        play(
            random,
            Logged::Postgres.db(),
            &OF_STREAMS,
            |from, to, spec| Job::stream(from, to, spec),
        )
    });
}

fn each_seed(play: impl Fn(&mut StdRng)) {
    let first = setting("DIFFERENTIAL_SEED", 1);
    for seed in first..first + setting("ICEBERG_CASES", 1) {
        println!("DIFFERENTIAL_SEED={seed} ICEBERG_CASES=1");
        play(&mut StdRng::seed_from_u64(seed));
    }
}

fn play(random: &mut StdRng, source: Db, more: &[&str], make: fn(&Db, Endpoint, &str) -> Job) {
    let (key_type, key) = KEYS.choose(random).unwrap();
    source.execute(&format!(
        "CREATE TABLE t (id {key_type}, part int, name text, version int, PRIMARY KEY (part, id));
         ALTER TABLE t REPLICA IDENTITY FULL;
         CREATE FUNCTION key(n int) RETURNS {key_type} IMMUTABLE RETURN {key};
         INSERT INTO t SELECT key(n), n % 2, 'first', 1 FROM generate_series(1, {IDS}, 2) n"
    ));
    let all_options = [&OF_BOTH, more].concat();
    let options = Vec::from_iter(all_options.sample(random, 2));
    let entries =
        [0, 1].map(|place| format!("{{source: t, target: t{place}, {}}}", options[place]));
    let spec = format!("maxDeletePercent: 100\ntables: [{}]", entries.join(", "));
    let (lake, reference) = (Lake::folder(), Db::new(Kind::Postgres));
    let settings = json!({
        "partitionBy": {"t1": ["part"]},
        "tableProperties": {"history.expire.max-snapshot-age-ms": "0"},
    });
    let mut jobs =
        [lake.endpoint_with(settings), reference.endpoint()].map(|to| make(&source, to, &spec));
    jobs[1].name = "reference".into();
    for round in 0..setting("ICEBERG_ROUNDS", 3) as usize {
        let changes =
            Vec::from_iter((0..random.random_range(1..8)).map(|_| change(random, round + 2)));
        source.execute(&changes.join("; "));
        for job in &jobs {
            job.run().succeeds();
        }
        for table in ["t0", "t1"] {
            let sorted = |mut rows: Vec<String>| {
                // A stream marks the old key of a moved row in Iceberg, where PostgreSQL updates it.
                rows.retain(|row| more != OF_STREAMS || !row.ends_with("|gone"));
                rows.sort();
                rows
            };
            assert_eq!(
                sorted(lake.rows(&format!("SELECT * FROM @{table}"))),
                sorted(reference.rows(&format!("SELECT * FROM {table}"))),
                "{table} of {spec} after {changes:?}"
            );
        }
    }
}

fn change(random: &mut StdRng, version: usize) -> String {
    let [one, other] = [(); 2].map(|()| random.random_range(-IDS / 4..IDS));
    let row = format!("id = key({one})");
    match random.random_range(0..20) {
        0..7 => format!("INSERT INTO t VALUES (key({one}), abs({one}) % 2, 'new', {version}) ON CONFLICT DO NOTHING"),
        7..10 => format!("UPDATE t SET name = 'u{other}', version = {version} WHERE {row}"),
        10 => format!("UPDATE t SET name = NULL, version = version - 1 WHERE id < key({one})"),
        11..14 => format!("DELETE FROM t WHERE {row}"),
        14..19 => format!(
            "DELETE FROM t WHERE id = key({other}) AND NOT {row};
             UPDATE t SET id = key({other}), part = abs({other}) % 2, version = {version} WHERE {row}"
        ),
        _ => "TRUNCATE t".into(),
    }
}
