//! Plays a stream's case on the databases, and has each run judged.

use redoflow_e2e::{Job, Outcome, temp_dir};
use tempfile::TempDir;

use super::case::{Case, Step};
use super::model::{Ending, Expected};
use super::source::LOB_PADDING;
use crate::case::System;
use crate::lab::{Lab, Site};
use crate::model::Snapshot;
use crate::play::{Tally, command};
use crate::verdict::{self, Fault, Verdict};

pub fn play(lab: &mut Lab, case: &Case, tally: &mut Tally) -> Verdict {
    if case.target == System::Doris {
        lab.choose_flavor(case.flavor);
    }
    lab.with_empty(
        [case.source.system(), case.target],
        case.source.server(),
        case.zoned,
        |source, target| {
            let mut job = Job::stream(source.endpoint(), target.endpoint_for_stream(), &case.spec);
            // Doris remembers the labels of earlier cases' loads.
            job.name = format!("stream-{:x}", rand::random::<u32>());
            let mut player = Player {
                case,
                source,
                target,
                job,
                folder: temp_dir(),
                tally,
                last_seen: None,
            };
            let verdict = player.all_steps();
            player.source.roll_back_writers();
            player.source.drop_slots();
            verdict
        },
    )
}

struct Player<'a> {
    case: &'a Case,
    source: &'a mut Site,
    target: &'a mut Site,
    job: Job,
    folder: TempDir,
    tally: &'a mut Tally,
    /// The target as the last command left it, unless a step has changed it since.
    last_seen: Option<Snapshot>,
}

impl Player<'_> {
    fn all_steps(&mut self) -> Verdict {
        for (index, step) in self.case.steps.iter().enumerate() {
            if let Err(Fault { symptom, detail }) = self.step(step) {
                let detail = detail.replace(&"x".repeat(LOB_PADDING), "xxx…");
                return verdict::fault(symptom, format!("at step {index}: {detail}"));
            }
        }
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Verdict {
        match step {
            Step::Source(sql) => self.source.execute(sql),
            Step::Writer(writer, sql) => self.source.write(*writer, sql),
            Step::Target(sql) => {
                self.target.execute(sql);
                self.last_seen = None;
            }
            Step::AlterTarget(sql) => {
                self.target.alter(sql);
                self.last_seen = None;
            }
            Step::Check => {
                self.count("checks that must pass");
                let (outcome, before, after) = self.command(&["check"]);
                verdict::succeeded("check", &outcome)?;
                return verdict::unchanged("check", &before, &after);
            }
            Step::Run { snapshot, expected } => return self.run(*snapshot, expected),
        }
        Ok(())
    }

    fn run(&mut self, snapshot: bool, expected: &Expected) -> Verdict {
        self.count(match expected.ending {
            Ending::CaughtUp if expected.rejects > 0 => "runs with certain rejects",
            Ending::CaughtUp => "runs in which all rows must land",
            Ending::Stopped => "runs that must stop at a row",
            Ending::Degraded(_) => "runs that must go on without a table",
        });
        let mut args = vec!["run", "--until-caught-up"];
        args.extend(snapshot.then_some("--snapshot"));
        let (outcome, before, after) = self.command(&args);
        let verdict = super::verdict::run(expected, &outcome, &before, &after);
        verdict.map_err(|fault| Fault {
            detail: format!("{}\n{:.1000}", fault.detail, outcome.stderr),
            ..fault
        })
    }

    /// With the target before and after it.
    fn command(&mut self, args: &[&str]) -> (Outcome, Snapshot, Snapshot) {
        let before = self
            .last_seen
            .take()
            .unwrap_or_else(|| self.target.snapshot(&self.case.families));
        let outcome = command(&self.job, self.folder.path(), self.case.zoned, args);
        let after = self.target.snapshot(&self.case.families);
        self.last_seen = Some(after.clone());
        (outcome, before, after)
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }
}
