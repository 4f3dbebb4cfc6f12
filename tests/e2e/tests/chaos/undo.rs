//! With `undo`, all the runs of a round are taken back, by an undo that faults strike too.

use rand::RngExt;
use rand::rngs::StdRng;
use redoflow_e2e::{Db, Job, Proxy, eventually};

use crate::stage::{Side, Stage};

const TABLES: [&str; 9] = [
    "accounts", "items", "events", "bulk", "scratch", "folders", "files", "notes", "mirror",
];

/// Gives the target rows that the runs will change, move between unique values, and delete.
pub fn furnish(target: &Db) -> Vec<String> {
    target.insert("folders", ["0, 1, 'own'", "1, 0, NULL", "777, 2, 'own'"]);
    target.insert("files", ["777, 777"]);
    target.insert("notes", ["0, 'own'", "777, 'own'"]);
    contents(target)
}

/// The target must end as it was `before`, and until then stay as the runs left it.
pub fn take_all_back(stage: &Stage, job: &Job, before: &[String], random: &mut StdRng) {
    let target = stage.sql_target().unwrap();
    let after = contents(target);
    let kept = job.spawn(&["undo", "--list"]).finish().succeeds();
    let command = [
        "undo",
        "--run",
        kept.json["runs"][0]["id"].as_str().unwrap(),
    ];
    let bytes = random.random_range(1..200_000);
    let millis = random.random_range(20..600);
    // The first commit is the takeover's.
    let traps: [&dyn Fn(&Proxy); 3] = [
        &|link| link.stall_after(bytes),
        &|link| link.stall_at("COMMIT", 2),
        &|link| link.stall_reply_to("COMMIT", 2),
    ];
    for set_trap in traps {
        let link = stage.link(Side::Target);
        link.inspect(|link| set_trap(link));
        let mut running = job.spawn(&command);
        match link {
            Some(link) => eventually("the trap springs", || {
                link.sprung() || running.status().is_some()
            }),
            None => std::thread::sleep(std::time::Duration::from_millis(millis)),
        }
        running.kill();
        link.inspect(|link| link.cut());
        link.inspect(|link| link.resume());
        let now = contents(target);
        assert!(now == after || now == before, "a part of an undo shows");
    }
    if let Some(link) = stage.link(Side::Target) {
        link.drop_reply_to("COMMIT", 2);
    }
    job.spawn(&command).finish().succeeds();
    assert_eq!(contents(target), before);
}

fn contents(target: &Db) -> Vec<String> {
    let mut all = Vec::new();
    for table in TABLES {
        let rows = target.rows_or_none(&format!("SELECT * FROM {table}"));
        all.extend(rows.into_iter().map(|row| format!("{table}: {row:.80}")));
    }
    all.sort();
    all
}
