//! Generated cases, judged by a model. From a seed come two schemas, a spec and a history ([`draw`]). They are played
//! on databases ([`play`]), and after each command the target, as its own client reads it, is held to the [`model`].
//! Oracle and Doris are simulators.
//!
//! | Variable | Sets |
//! |---|---|
//! | `DIFFERENTIAL_SEED`, `DIFFERENTIAL_CASES` | the first seed, and how many cases follow from it |
//! | `DIFFERENTIAL_WITH` | text that one of a case's features must hold, such as `Keyless`; other seeds are passed over |
//! | `DIFFERENTIAL_FEATURES` | the only features that are drawn, to replay a shrunk case |
//! | `DIFFERENTIAL_SHRINK` | how many groups of failures have their first case shrunk |
//! | `DIFFERENTIAL_WORKERS` | how many cases run side by side |
//! | `DIFFERENTIAL_BINARY` | the absolute path of another build of `redoflow` |

mod case;
mod dice;
mod draw;
mod lab;
mod model;
mod play;
mod shrink;
mod spec;
mod sql;
mod types;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use redoflow_e2e::setting;

use crate::case::Case;
use crate::lab::Lab;
use crate::play::{Tally, play};
use crate::verdict::Fault;

#[derive(Default)]
struct Findings {
    cases: usize,
    tally: Tally,
    /// By symptom.
    failures: BTreeMap<String, Vec<(Case, Fault)>>,
}

#[test]
fn generated_cases_agree_with_the_model() {
    let started = Instant::now();
    let count = setting("DIFFERENTIAL_CASES", 200) as usize;
    let workers = (setting("DIFFERENTIAL_WORKERS", 4) as usize).min(count);
    let mut labs: Vec<_> = (0..workers).map(|_| Lab::default()).collect();
    let (queue, findings) = (Mutex::new(cases().take(count)), Mutex::default());
    std::thread::scope(|scope| {
        for lab in &mut labs {
            scope.spawn(|| work(lab, &queue, &findings));
        }
    });

    let Findings { cases, tally, failures } = findings.into_inner().unwrap();
    let seconds = started.elapsed().as_secs();
    let most_shrunk = setting("DIFFERENTIAL_SHRINK", 3) as usize;
    for (index, group) in failures.values().enumerate() {
        let (mut case, mut fault) = group.iter().min_by_key(|(case, _)| case.steps.len()).unwrap().clone();
        if index < most_shrunk {
            (case, fault) = shrink::shrink(case, fault, |case| play(&mut labs[0], case, &mut Tally::new()));
        }
        println!("\n== {}\n{case}{}\n{}", fault.symptom, fault.detail, replay_command(&case));
    }
    // Servers that end during a panic print their logs.
    drop(labs);
    println!("\n{cases} cases in {seconds} s: {tally:#?}");
    for (symptom, group) in &failures {
        let seeds: Vec<_> = group.iter().take(12).map(|(case, _)| case.seed).collect();
        println!("{:>5} × {symptom}, such as with the seeds {seeds:?}", group.len());
    }
    assert_eq!(failures.values().map(Vec::len).sum::<usize>(), 0, "cases disagree with the model");
}

fn cases() -> impl Iterator<Item = Case> {
    let allowed = std::env::var("DIFFERENTIAL_FEATURES").ok();
    let allowed: Option<Vec<_>> = allowed.map(|list| list.split(',').map(String::from).collect());
    let wanted = std::env::var("DIFFERENTIAL_WITH").unwrap_or_default();
    let all = (setting("DIFFERENTIAL_SEED", 1)..).map(move |seed| draw::case(seed, allowed.as_deref()));
    all.filter(move |case| case.features.join(",").contains(&wanted))
}

fn work(lab: &mut Lab, queue: &Mutex<impl Iterator<Item = Case>>, findings: &Mutex<Findings>) {
    loop {
        let Some(case) = queue.lock().unwrap().next() else { return };
        let mut tally = Tally::new();
        let verdict = play(lab, &case, &mut tally);

        let mut findings = findings.lock().unwrap();
        findings.cases += 1;
        for (what, count) in tally {
            *findings.tally.entry(what).or_default() += count;
        }
        if let Err(fault) = verdict {
            println!("seed {}, {:?} to {:?}: {}; {}", case.seed, case.source, case.target, fault.symptom, fault.detail);
            findings.failures.entry(fault.symptom.clone()).or_default().push((case, fault));
        }
        if findings.cases.is_multiple_of(500) {
            println!("{} cases are done", findings.cases);
        }
    }
}

fn replay_command(case: &Case) -> String {
    let features = case.features.join(",");
    format!("make differential DIFFERENTIAL_SEED={} DIFFERENTIAL_CASES=1 DIFFERENTIAL_FEATURES={features}", case.seed)
}
