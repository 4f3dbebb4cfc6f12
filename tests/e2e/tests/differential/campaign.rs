//! Plays many cases side by side, and reports those that fail.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Instant;

use redoflow_e2e::setting;

use crate::lab::Lab;
use crate::play::Tally;
use crate::shrink::shrink;
use crate::verdict::{Fault, Verdict};

/// A kind of case. It displays as all that is needed to repeat it by hand.
pub trait Generated: Display + Sized {
    /// The value of `DIFFERENTIAL_KIND`, with which the name of its test begins.
    const KIND: &str;

    /// With `allowed`, the case has no features but those.
    fn draw(seed: u64, allowed: Option<&[String]>) -> Self;

    fn play(&self, lab: &mut Lab, tally: &mut Tally) -> Verdict;

    fn seed(&self) -> u64;

    fn features(&self) -> &[String];

    fn title(&self) -> String;

    /// The variables, besides the seed and the features, that it takes to draw it again.
    fn variables(&self) -> String {
        String::new()
    }
}

#[derive(Default)]
struct Findings {
    cases: usize,
    tally: Tally,
    /// By symptom.
    failures: BTreeMap<String, Vec<Failure>>,
}

struct Failure {
    seed: u64,
    features: Vec<String>,
    fault: Fault,
}

/// The cases that are still to be played.
struct Queue {
    next_seed: u64,
    left: usize,
}

pub fn run<C: Generated>(default_count: u64) {
    let started = Instant::now();
    let count = setting("DIFFERENTIAL_CASES", default_count) as usize;
    let workers = (setting("DIFFERENTIAL_WORKERS", 4) as usize).min(count);
    let mut labs: Vec<_> = (0..workers).map(|_| Lab::default()).collect();
    let queue = Mutex::new(Queue {
        next_seed: setting("DIFFERENTIAL_SEED", 1),
        left: count,
    });
    let findings = Mutex::default();
    std::thread::scope(|scope| {
        for lab in &mut labs {
            scope.spawn(|| work::<C>(lab, &queue, &findings));
        }
    });

    let Findings {
        cases,
        tally,
        failures,
    } = findings.into_inner().unwrap();
    let seconds = started.elapsed().as_secs();
    let most_shrunk = setting("DIFFERENTIAL_SHRINK", 3) as usize;
    for (index, group) in failures.values().enumerate() {
        let smallest = group
            .iter()
            .min_by_key(|failure| failure.features.len())
            .unwrap();
        let mut case = C::draw(smallest.seed, Some(&smallest.features));
        let mut fault = smallest.fault.clone();
        if index < most_shrunk {
            (case, fault) = shrink(case, fault, |case| {
                case.play(&mut labs[0], &mut Tally::new())
            });
        }
        println!(
            "\n== {}\n{case}{}\n{}",
            fault.symptom,
            fault.detail,
            replay_command(&case)
        );
    }
    // Servers that end during a panic print their logs.
    drop(labs);
    println!("\n{cases} cases of {} in {seconds} s: {tally:#?}", C::KIND);
    for (symptom, group) in &failures {
        let seeds: Vec<_> = group.iter().take(12).map(|failure| failure.seed).collect();
        println!(
            "{:>5} × {symptom}, such as with the seeds {seeds:?}",
            group.len()
        );
    }
    assert_eq!(
        failures.values().map(Vec::len).sum::<usize>(),
        0,
        "cases disagree with the model"
    );
}

impl Queue {
    fn next<C: Generated>(&mut self) -> Option<C> {
        self.left = self.left.checked_sub(1)?;
        let allowed = std::env::var("DIFFERENTIAL_FEATURES").ok();
        let allowed: Option<Vec<_>> =
            allowed.map(|list| list.split(',').map(String::from).collect());
        let wanted = std::env::var("DIFFERENTIAL_WITH").unwrap_or_default();
        loop {
            let mut case = C::draw(self.next_seed, allowed.as_deref());
            if let Ok(unwanted) = std::env::var("DIFFERENTIAL_WITHOUT") {
                let mut features = case.features().to_vec();
                features.retain(|feature| !unwanted.split(',').any(|text| feature.contains(text)));
                case = C::draw(self.next_seed, Some(&features));
            }
            self.next_seed += 1;
            if case.features().join(",").contains(&wanted) {
                return Some(case);
            }
        }
    }
}

fn work<C: Generated>(lab: &mut Lab, queue: &Mutex<Queue>, findings: &Mutex<Findings>) {
    loop {
        let Some(case) = queue.lock().unwrap().next::<C>() else {
            return;
        };
        let mut tally = Tally::new();
        let verdict = case.play(lab, &mut tally);

        let mut findings = findings.lock().unwrap();
        findings.cases += 1;
        for (what, count) in tally {
            *findings.tally.entry(what).or_default() += count;
        }
        if let Err(fault) = verdict {
            println!("{}: {}; {}", case.title(), fault.symptom, fault.detail);
            let group = findings.failures.entry(fault.symptom.clone()).or_default();
            group.push(Failure {
                seed: case.seed(),
                features: case.features().to_vec(),
                fault,
            });
        }
        if findings.cases.is_multiple_of(500) {
            println!("{} cases are done", findings.cases);
        }
    }
}

fn replay_command<C: Generated>(case: &C) -> String {
    let kind = C::KIND;
    let seed = case.seed();
    let features = case.features().join(",");
    let variables = case.variables();
    format!(
        "make differential DIFFERENTIAL_KIND={kind} DIFFERENTIAL_SEED={seed} DIFFERENTIAL_CASES=1 \
         {variables}DIFFERENTIAL_FEATURES={features}"
    )
}
