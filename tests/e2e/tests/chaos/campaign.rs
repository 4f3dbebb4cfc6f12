//! What goes on around the faults, wherever the product runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::stage::{Stage, Target};
use crate::workload::TOTAL;

/// Deck after shuffled deck, so that no fault is left out by chance.
pub fn deal<F: Copy>(mut deck: Vec<F>, count: usize, random: &mut StdRng) -> Vec<F> {
    let mut faults = Vec::new();
    while faults.len() < count {
        deck.shuffle(random);
        faults.extend(&deck);
    }
    faults.truncate(count);
    faults
}

pub fn beside_writers<T>(stage: &Stage, work: impl FnOnce() -> T) -> T {
    // A commit to Iceberg takes dozens of requests for each table.
    let pause = match stage.target {
        Target::Iceberg(_) => Duration::from_millis(60),
        _ => Duration::from_millis(8),
    };
    beside(pause, || stage.workload().step(), work)
}

/// A stream commits whole source transactions, and an `Overwrite` whole tables.
pub fn beside_a_reader<T>(stage: &Stage, work: impl FnOnce() -> T) -> T {
    let Some(target) = stage.sql_target() else {
        return work();
    };
    let table = if stage.resource.is_stream() {
        "accounts"
    } else {
        "mirror"
    };
    let mut session = target.session();
    let check_total = || match session.try_cells(&format!("SELECT SUM(balance) FROM {table}")) {
        Ok(cells) => assert_eq!(
            cells,
            [[Some(TOTAL.to_string())]],
            "a reader saw a part of a transaction"
        ),
        // The target is restarting.
        Err(_) => session = target.session(),
    };
    beside(Duration::from_millis(40), check_total, work)
}

/// Repeats `step` in another thread for as long as `work` takes.
pub fn beside<T>(pause: Duration, mut step: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _ends_it = Finish(&done);
        scope.spawn(|| {
            while !done.load(Relaxed) {
                step();
                std::thread::sleep(pause);
            }
        });
        work()
    })
}

/// Ends the other thread even when an assertion fails.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
