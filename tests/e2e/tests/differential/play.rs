//! Plays a case's steps on real databases, and has each command of the product judged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use redoflow_e2e::{Job, Outcome, binary, temp_dir};
use tempfile::TempDir;

use crate::campaign::Generated;
use crate::case::{Action, Case, Step, World};
use crate::lab::{Lab, Site};
use crate::model::{self, Snapshot};
use crate::preview;
use crate::undo::{self, Start};
use crate::verdict::{self, Fault, Verdict};

/// Seconds after which a command counts as hung.
const TIMEOUT: &str = "120";

/// How often each kind of expectation was put to the test.
pub type Tally = BTreeMap<&'static str, usize>;

impl Generated for Case {
    const KIND: &str = "jobs";

    fn draw(seed: u64, allowed: Option<&[String]>) -> Case {
        crate::draw::case(seed, allowed)
    }

    fn play(&self, lab: &mut Lab, tally: &mut Tally) -> Verdict {
        lab.with_empty(
            [self.source, self.target],
            None,
            self.zoned,
            |source, target| {
                let folder = temp_dir();
                let tag = rand::random();
                let mut player = Player {
                    case: self,
                    source,
                    target,
                    folder,
                    tally,
                    tag,
                    has_succeeded: false,
                    last_run: None,
                    start: None,
                };
                let verdict = player.all_steps();
                player.source.commit();
                verdict
            },
        )
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn features(&self) -> &[String] {
        &self.features
    }

    fn title(&self) -> String {
        format!("seed {}, {:?} to {:?}", self.seed, self.source, self.target)
    }
}

/// Runs `redoflow` in `folder`. Unlike [`Job::run`] it waits without polling, and can run another
/// build.
pub fn command(job: &Job, folder: &Path, zoned: bool, args: &[&str]) -> Outcome {
    std::fs::write(folder.join("job.yaml"), job.manifest()).unwrap();
    let program =
        std::env::var_os("DIFFERENTIAL_BINARY").map_or_else(|| binary("redoflow"), PathBuf::from);
    let mut command = Command::new("timeout");
    command
        .args(["--signal=KILL", TIMEOUT])
        .arg(program)
        .args(args);
    command
        .args(["-f", "job.yaml", "--state", "state", "-o", "json"])
        .current_dir(folder);
    command.env("TZ", if zoned { "America/Los_Angeles" } else { "UTC" });
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Outcome {
        code: output.status.code(),
        json: serde_json::from_str(&stdout).unwrap_or_default(),
        stdout,
        stderr,
    }
}

struct Player<'a> {
    case: &'a Case,
    source: &'a mut Site,
    target: &'a mut Site,
    folder: TempDir,
    tally: &'a mut Tally,
    /// Part of each resource's name, since Doris remembers the labels of earlier cases' loads.
    tag: u32,
    has_succeeded: bool,
    /// The ID that the last command printed.
    last_run: Option<String>,
    start: Option<Start>,
}

impl Player<'_> {
    fn all_steps(&mut self) -> Verdict {
        for (index, step) in self.case.steps.iter().enumerate() {
            self.step_and_undo(step).map_err(|fault| Fault {
                detail: format!("at step {index}: {}", fault.detail),
                ..fault
            })?;
        }
        let last = self.case.steps.iter().rev().find_map(|step| match step {
            Step::Product(Action::Run | Action::FullRun, world) => Some(world),
            _ => None,
        });
        match self.start.take().zip(last) {
            Some((start, world)) => {
                self.count("histories that are undone");
                self.undo(world, &["undo", "--run", &start.run], &start.before)
            }
            None => Ok(()),
        }
    }

    fn step_and_undo(&mut self, step: &Step) -> Verdict {
        let world = match step {
            Step::Product(Action::Run | Action::FullRun | Action::Repair, world) => world,
            Step::Target(_) | Step::TargetIfCopied { .. } | Step::RestoreState => {
                self.start = None;
                return self.step(step);
            }
            _ => return self.step(step),
        };
        if !self.case.undoes {
            return self.step(step);
        }
        self.start
            .take_if(|start| start.resource != world.spec.name);
        let before = self.target.snapshot(&self.case.families);
        let had_succeeded = self.has_succeeded;
        self.last_run = None;
        self.step(step)?;
        let Some(run) = self.last_run.take() else {
            return Ok(());
        };
        self.count("runs that are undone");
        self.undo(world, &["undo"], &before)?;
        self.start.get_or_insert(Start {
            resource: world.spec.name.clone(),
            run,
            before,
        });
        self.has_succeeded = had_succeeded;
        self.step(step).map_err(|fault| Fault {
            symptom: format!("in a second go, {}", fault.symptom),
            ..fault
        })
    }

    fn undo(&mut self, world: &World, args: &[&str], before: &Snapshot) -> Verdict {
        let outcome = self.command(world, args);
        undo::judge(&outcome, before, &self.target.snapshot(&self.case.families))
    }

    fn step(&mut self, step: &Step) -> Verdict {
        match step {
            Step::Source(sql) => self.source.execute(sql),
            Step::Target(sql) => self.target.execute(sql),
            Step::TargetIfCopied { table, sql } => {
                if self
                    .target
                    .snapshot(&self.case.families)
                    .get(table)
                    .is_some_and(|found| found.has("amount"))
                {
                    self.target.execute(sql);
                }
            }
            Step::Begin(sql) => self.source.begin(sql),
            Step::Commit => self.source.commit(),
            Step::SaveState => self.copy_folder("state", "backup"),
            Step::RestoreState => self.copy_folder("backup", "state"),
            Step::Product(Action::Run, world) => return self.run(world, &["run"]),
            Step::Product(Action::FullRun, world) => return self.run(world, &["run", "--full"]),
            Step::Product(Action::Check, world) => return self.check(world),
            Step::Product(Action::Verify, world) => return self.verify(world),
            Step::Product(Action::Repair, world) => return self.repair(world),
            Step::Product(Action::Disown, world) => {
                let writer = format!("syncjob/default/{}", self.name(world));
                self.without_change("disown", world, &["disown", &writer])?;
            }
            Step::Product(Action::RivalRun, world) => return self.rival_run(world),
        }
        Ok(())
    }

    fn run(&mut self, world: &World, args: &[&str]) -> Verdict {
        let before = self.target.snapshot(&self.case.families);
        let refusals = model::refusals(world);
        let expected = model::run(world, &before);
        let preview = self.without_change("a preview", world, &[args, &["--dry-run"]].concat())?;
        if !refusals.is_empty() {
            self.count("refusals");
            preview::refuses(&preview)?;
            let outcome = self.command(world, args);
            return verdict::refused_run(
                &refusals,
                &expected,
                &outcome,
                &before,
                &self.target.snapshot(&self.case.families),
            );
        }
        self.count(match expected.rejects() {
            0 => "runs in which all rows must land",
            _ if expected.ambiguous => "runs with a choice of rows to reject",
            _ => "runs with certain rejects",
        });
        let outcome = self.command(world, args);
        self.has_succeeded = outcome.code == Some(0);
        let after = self.target.snapshot(&self.case.families);
        verdict::run(world, &expected, &outcome, &after)?;
        if preview::can_be_exact(world, &expected) {
            self.count("previews that must be exact");
            preview::agrees(world, &preview, &outcome, [&before, &after])?;
        }
        if world.source == world.target && after.len() > before.len() {
            verdict::created_alike(world, &self.source.catalog(), &before, &after)?;
        }
        Ok(())
    }

    fn check(&mut self, world: &World) -> Verdict {
        if let Some(why) = model::refusals(world).values().next() {
            return self.refused("check", world, &["check"], why);
        }
        self.count("checks that must pass");
        let outcome = self.without_change("check", world, &["check"])?;
        verdict::succeeded("check", &outcome)
    }

    fn verify(&mut self, world: &World) -> Verdict {
        // After a failed run, tables and columns may be missing.
        if !self.has_succeeded {
            return Ok(());
        }
        self.count("comparisons");
        let expected = model::comparison(world, &self.target.snapshot(&self.case.families));
        let outcome = self.without_change("verify", world, &["verify"])?;
        verdict::verify(&expected, &outcome)
    }

    fn repair(&mut self, world: &World) -> Verdict {
        let expected = model::run(world, &self.target.snapshot(&self.case.families));
        if !self.has_succeeded || expected.rejects() > 0 || expected.may_reject {
            return Ok(());
        }
        self.count("repairs");
        let outcome = self.command(world, &["verify", "--repair"]);
        verdict::repair(
            &expected,
            &outcome,
            &self.target.snapshot(&self.case.families),
        )
    }

    fn rival_run(&mut self, world: &World) -> Verdict {
        if !self.has_succeeded {
            return Ok(());
        }
        let why = "another resource writes the table";
        self.refused("a rival's check", world, &["check"], why)?;
        self.refused("a rival's run", world, &["run"], why)
    }

    fn refused(&mut self, command: &str, world: &World, args: &[&str], why: &str) -> Verdict {
        self.count("refusals");
        let before = self.target.snapshot(&self.case.families);
        verdict::refused(command, &self.command(world, args), why)?;
        verdict::unchanged(command, &before, &self.target.snapshot(&self.case.families))
    }

    fn without_change(
        &mut self,
        command: &str,
        world: &World,
        args: &[&str],
    ) -> Result<Outcome, Fault> {
        let before = self.target.snapshot(&self.case.families);
        let outcome = self.command(world, args);
        verdict::unchanged(command, &before, &self.target.snapshot(&self.case.families))?;
        Ok(outcome)
    }

    fn name(&self, world: &World) -> String {
        format!("{}-{:x}", world.spec.name, self.tag)
    }

    fn command(&mut self, world: &World, args: &[&str]) -> Outcome {
        let mut spec = world.spec.yaml(&world.tables);
        if self.case.undoes {
            spec += "\nundo: {}";
        }
        let mut job = Job::sync(self.source.endpoint(), self.target.endpoint(), &spec);
        job.name = self.name(world);
        let outcome = command(&job, self.folder.path(), self.case.zoned, args);
        self.last_run = outcome.json["run"].as_str().map(str::to_owned);
        outcome
    }

    fn copy_folder(&self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| self.folder.path().join(name));
        if to.exists() {
            std::fs::remove_dir_all(&to).unwrap();
        }
        std::fs::create_dir(&to).unwrap();
        for file in std::fs::read_dir(from).into_iter().flatten().flatten() {
            std::fs::copy(file.path(), to.join(file.file_name())).unwrap();
        }
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }
}
