//! What `kubectl apply` refuses and accepts.

use std::process::Command;

use redoflow_e2e::cluster::Namespace;
use redoflow_e2e::{Endpoint, Job, binary, finish};

#[test]
fn the_api_server_and_the_command_refuse_the_same_specs() {
    let cluster = Namespace::new("admission");
    let endpoint = || Endpoint::new("postgres://db/a").login("user", "password");
    for (spec, path) in [
        ("tables: [{source: t, writeMod: Insert}]", "writeMod"),
        (
            "tables: [{source: t, writeMode: Merge}]",
            "spec.tables[0].writeMode",
        ),
        (
            "tables: [{source: t, writeMode: Overwrite, watermark: {columns: [a]}}]",
            "spec.tables[0]",
        ),
        ("tables: [{target: t}]", "spec.tables[0]"),
        ("tables: []", "spec.tables"),
        ("parallelism: 0\ntables: [{source: t}]", "spec.parallelism"),
        ("timeout: soon\ntables: [{source: t}]", "spec.timeout"),
        (
            "schedule: daily\ntables: [{source: t}]",
            "must have five fields",
        ),
        (
            "tables: [{source: t, watermark: {lookback: 1m}}]",
            "give columns or firstOf",
        ),
        (
            "tables: [{source: t, overrideColumns: [{target: a}]}]",
            "or a type",
        ),
    ] {
        let job = Job::sync(endpoint(), endpoint(), spec);
        cluster
            .try_kubectl("apply --dry-run=server -f -", &job.manifest())
            .exits(1)
            .says(path);
        job.run().exits(2).says(path);
    }
    let refuses = |job: Job, words: &str| {
        cluster
            .try_kubectl("apply --dry-run=server -f -", &job.manifest())
            .exits(1)
            .says(words)
    };
    refuses(
        Job::sync(endpoint(), Endpoint::new("sqlite:a.db"), crate::T),
        "spec.target",
    );
    refuses(
        Job::sync(
            endpoint().url("postgres://user:secret@db/a"),
            endpoint(),
            crate::T,
        ),
        "password",
    );
    let mut long = Job::sync(endpoint(), endpoint(), crate::T);
    long.name = "n".repeat(51);
    refuses(long, "50");
}

#[test]
fn every_example_is_accepted() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
    Namespace::new("examples")
        .kubectl(&format!("apply --dry-run=server -f {examples}"))
        .says("syncjob.redoflow.dev/orders");
}

#[test]
fn every_imported_job_is_accepted() {
    let jobs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/import/jobs"))
        .unwrap()
        .flatten();
    let import = |job: std::fs::DirEntry| {
        finish(
            Command::new(binary("redoflow"))
                .arg("import")
                .arg(job.path()),
        )
        .stdout
    };
    let manifests = jobs.map(import).collect::<Vec<_>>().join("---\n");
    let applied = Namespace::new("imported")
        .try_kubectl("apply --dry-run=server -f -", &manifests)
        .succeeds();
    assert_eq!(applied.stdout.lines().count(), 12);
}
