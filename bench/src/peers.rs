//! The other tools, each with its best settings. All move the table `orders`.

use std::path::Path;
use std::process::Command;

use redoflow_e2e::{Db, Kind, debezium, python, temp_dir};

pub fn apitap(source: &Db, target: &Db, options: &str) -> Command {
    let mut command = python();
    let script = format!(
        "import apitap, sys; apitap.transfer(sys.argv[1], sys.argv[2], table='orders', {options})"
    );
    command.args([
        "-c",
        &script,
        &source.url_with_login(),
        &target.url_with_login(),
    ]);
    command
}

pub fn sling(source: &Db, target: &Db, options: &str) -> Command {
    assert_eq!((source.kind, target.kind), (Kind::Postgres, Kind::Postgres));
    let [source, target] =
        [source, target].map(|db| format!("{}?sslmode=disable", db.url_with_login()));
    let mut command = Command::new(std::env::var("SLING").expect("run this through bench/run.sh"));
    command.args([
        "run",
        "--src-conn",
        &source,
        "--src-stream",
        "public.orders",
    ]);
    command
        .args(["--tgt-conn", &target, "--tgt-object", "public.orders"])
        .args(options.split(' '));
    command.env(
        "SLING_DIRECT_INSERT",
        options.contains("truncate").to_string(),
    );
    command
}

/// `state` is a folder that lasts from one run to the next.
pub fn dlt_merge(source: &Db, target: &Db, state: &Path) -> Command {
    let mut command = python();
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/merge_with_dlt.py"));
    command
        .args([source.url_with_login(), target.url_with_login()])
        .arg(state);
    command
}

/// Statements a second.
pub fn debezium_rate(statements: &[String], columns: &[&str]) -> f64 {
    let folder = temp_dir();
    let file = folder.path().join("redo.sql");
    std::fs::write(&file, statements.join("\n")).unwrap();
    let mut java = Command::new("java");
    java.args(["-cp", &debezium::jars()]);
    java.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/ParseWithDebezium.java"
    ))
    .arg(file)
    .args(columns);
    redoflow_e2e::finish(&mut java)
        .succeeds()
        .stdout
        .trim()
        .parse()
        .unwrap()
}

/// `$1` is the source's URL, and `$2` the target's.
pub fn shell(source: &Db, target: &Db, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args([
        "-eo",
        "pipefail",
        "-c",
        script,
        "bash",
        &source.url_with_login(),
        &target.url_with_login(),
    ]);
    command
}

fn copy_out(filter: &str) -> String {
    format!(
        "psql -Xq \"$1\" -c \"copy (select * from orders where {filter}) to stdout (format binary)\""
    )
}

pub fn two_copy_pipes(source: &Db, target: &Db, rows: u64) -> Command {
    let pipe = |operator| {
        format!(
            "{} | psql -Xq \"$2\" -c 'copy orders from stdin (format binary)'",
            copy_out(&format!("id {operator} {}", rows / 2))
        )
    };
    shell(
        source,
        target,
        &format!("{} & {}; wait $!", pipe("<="), pipe(">")),
    )
}

pub fn upsert_by_psql(source: &Db, target: &Db, filter: &str) -> Command {
    let set = [
        "customer_id",
        "status",
        "amount",
        "note",
        "created_at",
        "updated_at",
    ]
    .map(|it| format!("{it} = excluded.{it}"));
    let script = format!(
        "{} | psql -Xq1 \"$2\" -c 'create temp table s (like orders)' -c 'copy s from stdin (format binary)' \
         -c 'insert into orders select * from s on conflict (id) do update set {}'",
        copy_out(filter),
        set.join(", ")
    );
    shell(source, target, &script)
}

pub fn like_datax(source: &Db, target: &Db, rows: u64) -> Command {
    let [source, target] =
        [source, target].map(|db| format!("{}/{}@{}/ORCL", db.name, db.password, db.address()));
    let mut command = python();
    command.args([
        concat!(env!("CARGO_MANIFEST_DIR"), "/merge_like_datax.py"),
        &source,
        &target,
        &rows.to_string(),
    ]);
    command
}
