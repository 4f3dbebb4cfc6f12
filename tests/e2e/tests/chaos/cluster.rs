//! The fault campaign on the pods of a real cluster, whose state is in a ConfigMap and whose turn
//! is a Lease. `make chaos-cluster` starts a cluster around it. `CHAOS_FAULTS` and `CHAOS_SEED`
//! work as in `main.rs`.

mod campaign;
mod pods;
mod stage;
mod verdict;
mod workload;

use rand::SeedableRng;
use rand::rngs::StdRng;
use redoflow_e2e::cluster::{Namespace, on_node};
use redoflow_e2e::setting;

use crate::campaign::{beside_a_reader, beside_writers, deal};
use crate::pods::{Fault, Pods};
use crate::stage::{Resource, Stage};

/// A round starts on empty databases, with a fault in its first copy.
const FAULTS_IN_A_ROUND: usize = 20;

#[test]
fn stream_into_postgres() {
    campaign(Resource::Stream(None), "postgres");
}

#[test]
fn stream_into_doris() {
    campaign(Resource::Stream(None), "doris");
}

#[test]
fn sync_into_postgres() {
    campaign(Resource::Sync, "postgres");
}

#[test]
fn sync_into_doris() {
    campaign(Resource::Sync, "doris");
}

fn campaign(resource: Resource, target: &str) {
    let mut seed = setting("CHAOS_SEED", 1);
    let mut stage = Stage::new(resource, target, on_node(), seed);
    let mut left = setting("CHAOS_FAULTS", 1 + Fault::all_for(resource).len() as u64) as usize;
    while left > 0 {
        let count = left.min(FAULTS_IN_A_ROUND);
        println!("CHAOS_SEED={seed} CHAOS_FAULTS={count}");
        round(&stage, count, StdRng::seed_from_u64(seed));
        left = left - count;
        seed = seed + 1;
        stage = stage.emptied(seed);
    }
}

fn round(stage: &Stage, count: usize, mut random: StdRng) {
    let cluster = Namespace::new(&format!("chaos-{:x}", rand::random::<u32>()));
    let faults = deal(Fault::all_for(stage.resource), count - 1, &mut random);
    let mut pods = Pods::new(stage, &cluster, random);
    beside_writers(stage, || {
        pods.start_and_kill_in_the_first_copy();
        beside_a_reader(stage, || {
            for fault in faults {
                println!("{fault:?}");
                pods.suffer(fault);
            }
        });
    });
    verdict::judge(stage, || pods.catch_up());
}
