//! Times whole processes, start-up included, and prints their medians side by side.

use std::process::Command;
use std::time::Instant;

use redoflow_e2e::{Job, setting, temp_dir};

pub fn rows() -> u64 {
    setting("BENCH_ROWS", 1_000_000)
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

/// It must succeed.
pub fn time(command: &Command) -> Cost {
    let folder = temp_dir();
    let report = folder.path().join("time");
    let mut timed = Command::new("/usr/bin/time");
    timed
        .args(["-f", "%U %S %M", "-o"])
        .arg(&report)
        .arg(command.get_program())
        .args(command.get_args());
    timed.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    timed
        .current_dir(command.get_current_dir().unwrap_or(folder.path()))
        .env("HOME", folder.path());
    let began = Instant::now();
    let output = timed.output().unwrap();
    let seconds = began.elapsed().as_secs_f64();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    let figures: Vec<f64> = std::fs::read_to_string(report)
        .unwrap()
        .split_whitespace()
        .flat_map(str::parse)
        .collect();
    Cost {
        seconds,
        cpu_seconds: figures[0] + figures[1],
        peak_mib: figures[2] / 1024.0,
    }
}

pub fn run(job: &Job) -> Cost {
    time(&job.command(&["run", "--until-caught-up"]))
}

pub fn median(mut attempt: impl FnMut() -> Cost) -> Cost {
    let mut costs: Vec<Cost> = (0..setting("BENCH_RUNS", 3)).map(|_| attempt()).collect();
    costs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    Cost {
        peak_mib: costs.iter().map(|cost| cost.peak_mib).fold(0.0, f64::max),
        ..costs[costs.len() / 2]
    }
}

/// A heading, under which each line's time is divided by the first line's.
pub struct Table(Option<f64>);

impl Table {
    pub fn new(title: &str) -> Table {
        println!(
            "\n{title:<64}{:>8}{:>8}{:>8}{:>8}",
            "wall s", "CPU s", "MiB", "ratio"
        );
        Table(None)
    }

    pub fn line(&mut self, name: &str, cost: Cost) {
        let ratio = cost.seconds / *self.0.get_or_insert(cost.seconds);
        println!(
            "  {name:<62}{:>8.2}{:>8.2}{:>8.0}{ratio:>8.2}",
            cost.seconds, cost.cpu_seconds, cost.peak_mib
        );
    }
}

/// For work that is no process of its own.
pub fn wall_only(work: impl FnOnce()) -> Cost {
    let began = Instant::now();
    work();
    Cost {
        seconds: began.elapsed().as_secs_f64(),
        cpu_seconds: f64::NAN,
        peak_mib: f64::NAN,
    }
}
