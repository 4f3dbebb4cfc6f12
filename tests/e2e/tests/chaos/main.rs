//! The fault campaign. Writers keep changing the source while faults strike a stream, or runs that follow each other,
//! and the databases' own clients give the verdict. Oracle, Doris and StarRocks are simulators.
//!
//! `CHAOS_FAULTS` sets the number of faults for each test, and by default each fault strikes once. `CHAOS_SEED`
//! repeats the writers' statements, the faults and their points.

mod fault;
mod stage;
mod workload;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use redoflow_e2e::setting;

use crate::fault::{Fault, Victim};
use crate::stage::{Resource, Stage};
use crate::workload::TOTAL;

macro_rules! campaigns {
    ($($module:ident = $resource:ident),+) => {
        $(mod $module {
            campaigns!($resource: postgres, mariadb, oracle, sqlite, doris, starrocks);
        })+
    };
    ($resource:ident: $($target:ident),+) => {
        $(#[test]
        fn $target() {
            crate::campaign(crate::Resource::$resource, stringify!($target));
        })+
    };
}

campaigns!(stream = Stream, sync = Sync);

fn campaign(resource: Resource, target: &str) {
    let seed = setting("CHAOS_SEED", 1);
    println!("CHAOS_SEED={seed}");
    let (stage, job) = Stage::new(resource, target, seed);
    job.run().succeeds();

    let mut random = StdRng::seed_from_u64(seed);
    let faults = deal(Fault::all_for(&stage), &mut random);
    let done = AtomicBool::new(false);
    let job = std::thread::scope(|scope| {
        let _ends_them = Finish(&done);
        scope.spawn(|| repeat(&done, Duration::from_millis(4), || stage.workload().step()));
        scope.spawn(|| repeat(&done, Duration::from_millis(50), || check_total(&stage)));
        let (mut victim, mut reached) = (Victim::start(&stage, job, random), 0);
        for fault in faults {
            println!("{fault:?}");
            victim.suffer(fault);
            assert!(std::mem::replace(&mut reached, victim.position()) <= reached, "the position went back");
        }
        victim.stop()
    });

    let updates = stage.workload().rest();
    // The first finishes an interrupted run, and the second takes what has changed since that began.
    (0..2).for_each(|_| _ = job.run().succeeds());
    for query in ["id, balance FROM accounts", "id, name FROM items", "id FROM events", "id FROM bulk"] {
        stage.assert_equal(&format!("SELECT {query}"));
    }
    if let (Resource::Stream, Some(target)) = (resource, stage.sql_target()) {
        assert_eq!(target.count("ledger WHERE change_op = 'update'"), updates, "History must hold each change once");
    }
}

/// Deck after shuffled deck, so that no fault is left out by chance.
fn deal(mut deck: Vec<Fault>, random: &mut StdRng) -> Vec<Fault> {
    let count = setting("CHAOS_FAULTS", deck.len() as u64) as usize;
    let decks = std::iter::repeat_with(|| {
        deck.shuffle(random);
        deck.clone()
    });
    decks.flatten().take(count).collect()
}

/// A stream commits whole source transactions, and an `Overwrite` whole tables. A restarting target gives no row.
fn check_total(stage: &Stage) {
    let table = if stage.resource == Resource::Stream { "accounts" } else { "mirror" };
    for total in stage.sql_target().iter().flat_map(|db| db.rows_or_none(&format!("SELECT SUM(balance) FROM {table}")))
    {
        assert_eq!(total, TOTAL.to_string(), "a reader saw a part of a transaction");
    }
}

fn repeat(done: &AtomicBool, pause: Duration, step: impl Fn()) {
    while !done.load(Relaxed) {
        step();
        std::thread::sleep(pause);
    }
}

/// Ends the writers and the reader even when an assertion fails.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
