//! The fault campaign. Writers keep changing the source while faults strike a stream, or runs that
//! follow each other, and the databases' own clients give the verdict. Oracle, Doris and StarRocks
//! are simulators.
//!
//! `CHAOS_FAULTS` sets the number of faults for each test, and by default each fault strikes once.
//! `CHAOS_SEED` repeats the writers' statements, the faults and their points. `cluster.rs` is the
//! same campaign on pods.

mod campaign;
mod fault;
mod kafka;
mod stage;
mod undo;
mod verdict;
mod workload;

use rand::SeedableRng;
use rand::rngs::StdRng;
use redoflow_e2e::{Job, Logged, Options, setting};

use crate::campaign::{beside_a_reader, beside_writers, deal};
use crate::fault::{Fault, Victim};
use crate::stage::{Resource, Stage};

/// A round starts on empty databases, so that it has a first copy to strike and the tables stay
/// small.
const FAULTS_IN_A_ROUND: usize = 60;
const FAULTS_IN_THE_FIRST_COPY: usize = 4;

macro_rules! campaigns {
    ($module:ident = $resource:expr, $round:ident => $($target:ident),+) => {
        mod $module {
            use super::*;

            $(#[test]
            fn $target() {
                campaign($resource, stringify!($target), $round);
            })+
        }
    };
}

campaigns!(sync = Resource::Sync, round => postgres, mariadb, oracle, sqlite, doris, starrocks, iceberg);
campaigns!(undone = Resource::Sync, round_and_undo => postgres, mariadb, oracle, sqlite);
campaigns!(stream = Resource::Stream(None), round => postgres, mariadb, oracle, sqlite, doris, starrocks, iceberg);
campaigns!(from_postgres = Resource::Stream(Some(Logged::Postgres)), round => mariadb);
campaigns!(from_mysql = Resource::Stream(Some(Logged::MySql)), round => postgres);
campaigns!(from_mariadb = Resource::Stream(Some(Logged::MariaDb)), round => doris);

/// Each round has the next seed, and so can be repeated alone.
fn campaign(resource: Resource, target: &str, round: fn(&Stage, usize, StdRng)) {
    let mut seed = setting("CHAOS_SEED", 1);
    let mut stage = Stage::new(resource, target, Options::default(), seed);
    let each_once = FAULTS_IN_THE_FIRST_COPY + Fault::all_for(&stage).len();
    let mut left = setting("CHAOS_FAULTS", each_once as u64) as usize;
    loop {
        let count = left.min(FAULTS_IN_A_ROUND);
        println!("CHAOS_SEED={seed} CHAOS_FAULTS={count}");
        round(&stage, count, StdRng::seed_from_u64(seed));
        left -= count;
        seed += 1;
        if left == 0 {
            return;
        }
        stage = stage.emptied(seed);
    }
}

fn round(stage: &Stage, count: usize, random: StdRng) {
    let job = strike(stage, stage.job(), count, random);
    judge(stage, &job);
}

/// After the undo, runs must bring all rows again, and each once.
fn round_and_undo(stage: &Stage, count: usize, mut random: StdRng) {
    let before = undo::furnish(stage.sql_target().unwrap());
    let mut job = stage.job();
    job.spec += "\n    undo: {}";
    let job = strike(stage, job, count, StdRng::from_rng(&mut random));
    judge(stage, &job);
    undo::take_all_back(stage, &job, &before, &mut random);
    judge(stage, &job);
}

fn judge(stage: &Stage, job: &Job) {
    verdict::judge(stage, || {
        job.run().succeeds().stdout.contains("RowsRejected")
    });
}

fn strike(stage: &Stage, job: Job, count: usize, mut random: StdRng) -> Job {
    let early_faults = deal(
        Fault::all_for_the_first_copy(stage),
        count.min(FAULTS_IN_THE_FIRST_COPY),
        &mut random,
    );
    let later_faults = deal(
        Fault::all_for(stage),
        count - early_faults.len(),
        &mut random,
    );
    beside_writers(stage, || {
        let mut victim = Victim::start(stage, job, random);
        suffer_all(&mut victim, &early_faults);
        victim.finish_the_first_copy();
        beside_a_reader(stage, || suffer_all(&mut victim, &later_faults));
        victim.stop()
    })
}

fn suffer_all(victim: &mut Victim<'_>, faults: &[Fault]) {
    let mut reached = stage::position(&victim.checkpoint());
    let mut has_two_states = false;
    for &fault in faults {
        println!("{fault:?}");
        victim.suffer(fault);
        // After two writers have each had a copy of the state, either may be older than the target.
        // A run that finds that out gives up its mark, and compares all rows.
        has_two_states |= matches!(fault, Fault::Overtake);
        let checkpoint = victim.checkpoint();
        let is_adrift =
            stage::events(&checkpoint).is_some_and(|table| table["keyless"]["isAdrift"] == true);
        let position = stage::position(&checkpoint);
        assert!(
            position >= reached || has_two_states && is_adrift,
            "the position went back from {reached}: {checkpoint}"
        );
        reached = position;
    }
}
