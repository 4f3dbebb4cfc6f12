//! The faults, and the process that they strike.

use std::collections::VecDeque;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use redoflow_e2e::{Doris, Job, Kind, Proxy, Running, eventually, within};
use serde_json::Value;

use crate::stage::{self, Point, Resource, Side, Stage, Target};
use crate::workload::FIRST_BULK_BYTES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    Terminate,
    /// After any number of bytes.
    KillMidway(Side),
    KillBeforeWrite,
    KillBeforeCommit,
    /// The target has committed, and nothing is saved yet.
    KillAfterCommit,
    /// A killed writer's commit reaches the target after its successor has begun.
    LateCommit,
    LoseCommitReply,
    Cut(Side),
    Stall(Side),
    HalfOpen(Side),
    /// A crash, or for a simulator, which has only memory, an outage.
    Restart(Side),
    /// One that `doris-sim` scripts.
    FailLoad,
    /// The state can be neither read nor saved, as when the API server is away.
    StateOutage,
    /// A paused writer wakes after a new one has begun.
    Overtake,
    FullSpool,
    LostLog,
    Failover,
}

impl Fault {
    pub fn all_for(stage: &Stage) -> Vec<Fault> {
        use Fault::*;
        let mut all = vec![Kill, Terminate, KillBeforeWrite, StateOutage];
        if stage.link(Side::Source).is_some() {
            all.extend([Cut, Stall, HalfOpen, Restart].map(|fault| fault(Side::Source)));
        }
        if stage.link(Side::Target).is_some() {
            all.extend([Cut, Stall, HalfOpen, Restart].map(|fault| fault(Side::Target)));
            all.extend([
                KillBeforeCommit,
                KillAfterCommit,
                LateCommit,
                LoseCommitReply,
            ]);
        }
        match stage.resource {
            Resource::Stream(None) => all.extend([FullSpool, LostLog]),
            Resource::Stream(Some(_)) => all.extend([FullSpool, Failover]),
            Resource::Sync => {}
        }
        match (&stage.target, stage.resource) {
            (Target::Sql(_) | Target::Iceberg(_), _) => all.push(Overtake),
            (Target::Doris(_), Resource::Stream(_)) => all.extend([Overtake, FailLoad]),
            // There only a shared state fences the rows without a key, and two commands cannot
            // share one.
            (Target::Doris(_), Resource::Sync) => all.push(FailLoad),
        }
        all
    }

    /// Those that wait for their point in the traffic, and so are not too late for a copy that
    /// takes a moment.
    pub fn all_for_the_first_copy(stage: &Stage) -> Vec<Fault> {
        use Fault::*;
        let mut all = vec![Kill];
        if stage.link(Side::Source).is_some() {
            all.extend([KillMidway, Cut, HalfOpen].map(|fault| fault(Side::Source)));
        }
        if stage.link(Side::Target).is_some() {
            all.extend([KillMidway, Cut, HalfOpen].map(|fault| fault(Side::Target)));
            all.extend([KillBeforeCommit, KillAfterCommit, LoseCommitReply]);
        }
        all
    }
}

/// How long a successor may work beside a paused run.
const OVERLAP: Duration = Duration::from_secs(2);

/// A stream may trail the writers by so many faults.
const SLACK: usize = 5;

/// A stream, or runs that follow each other as on a schedule.
pub struct Victim<'a> {
    stage: &'a Stage,
    job: Job,
    running: Running,
    random: StdRng,
    /// The source's SCN at each of the last faults.
    struck_at: VecDeque<u64>,
    is_in_first_copy: bool,
}

impl<'a> Victim<'a> {
    pub fn start(stage: &'a Stage, job: Job, random: StdRng) -> Self {
        Victim {
            stage,
            running: job.spawn(&["run"]),
            job,
            random,
            struck_at: VecDeque::new(),
            is_in_first_copy: true,
        }
    }

    pub fn finish_the_first_copy(&mut self) {
        eventually("the first copy has ended", || {
            let has_succeeded = self.running.status().is_some_and(|status| status.success());
            self.keep_running();
            has_succeeded || stage::is_following(&self.checkpoint())
        });
        self.is_in_first_copy = false;
    }

    pub fn stop(self) -> Job {
        self.job
    }

    pub fn checkpoint(&self) -> Value {
        self.job.state()["checkpoint"].take()
    }

    pub fn suffer(&mut self, fault: Fault) {
        if !self.is_in_first_copy {
            self.pause();
            self.keep_running();
            self.bound_the_backlog();
        }
        let Point { write, commit, nth } = self.stage.any_point(&mut self.random);
        match fault {
            Fault::Kill if self.is_in_first_copy => {
                eventually("the process has taken over", || epoch(&self.job) > 0);
                self.restart();
            }
            Fault::Kill => self.restart(),
            Fault::Terminate => {
                self.running.signal("TERM");
                self.running.wait();
                self.restart();
            }
            Fault::KillMidway(side) => {
                let bytes = self.any_bytes();
                self.kill_at(side, |link| link.stall_after(bytes));
            }
            Fault::KillBeforeWrite if self.stage.link(Side::Target).is_none() => {
                self.kill_while_sqlite_is_locked()
            }
            Fault::KillBeforeWrite => self.kill_at(Side::Target, |link| link.stall_at(write, nth)),
            Fault::KillBeforeCommit => {
                self.kill_at(Side::Target, |link| link.stall_at(commit, nth))
            }
            Fault::KillAfterCommit => {
                self.kill_at(Side::Target, |link| link.stall_reply_to(commit, nth))
            }
            Fault::LateCommit => {
                let link = self.spring(Side::Target, |link| link.stall_at(commit, nth));
                self.running.signal("KILL");
                link.leave_half_open();
                // A successor that must first alter a table waits for the dead writer's locks.
                let before = self.restart_in_a_new_epoch();
                within(5 * OVERLAP, || epoch(&self.job) > before);
                self.pause_then_resume(link);
            }
            Fault::LoseCommitReply => {
                _ = self.spring(Side::Target, |link| link.drop_reply_to(commit, nth))
            }
            Fault::Cut(side) => {
                let bytes = self.any_bytes();
                self.spring(side, |link| link.cut_after(bytes));
            }
            Fault::Stall(side) | Fault::HalfOpen(side) => {
                let bytes = self.any_bytes();
                let link = self.spring(side, |link| link.stall_after(bytes));
                if fault == Fault::HalfOpen(side) {
                    link.leave_half_open();
                    self.pause();
                }
                self.pause_then_resume(link);
            }
            Fault::Restart(side) => self.restart_database(side),
            Fault::FailLoad => {
                let Target::Doris(doris) = &self.stage.target else {
                    unreachable!("only Doris has loads")
                };
                doris.fault(
                    "events",
                    Doris::PASSING_FAULTS.choose(&mut self.random).unwrap(),
                );
            }
            Fault::StateOutage => self.take_the_state_away(),
            Fault::Overtake => self.overtake(),
            Fault::FullSpool => self.fill_the_spool(),
            Fault::LostLog => self.lose_a_log(),
            Fault::Failover => {
                let mut workload = self.stage.workload();
                workload.rest();
                self.stage.promote_the_source();
            }
        }
    }

    /// Starts the next run once the last has ended. A stream must outlast every fault but a signal.
    fn keep_running(&mut self) {
        let Some(status) = self.running.status() else {
            return;
        };
        let output = self.running.stdout() + &self.running.stderr();
        let may_end = status.success()
            || ["ConnectionFailed", "StateUnavailable"]
                .iter()
                .any(|it| output.contains(it));
        assert!(
            may_end && self.stage.resource == Resource::Sync,
            "it ended by itself: {output}"
        );
        self.restart();
    }

    /// On a busy machine the writers outrun a stream that is struck so often, and it would not
    /// reach a fault in the redo.
    fn bound_the_backlog(&mut self) {
        if self.stage.resource == Resource::Sync {
            return;
        }
        let _holds_the_writers = self.stage.workload();
        self.struck_at.push_back(self.stage.current_scn());
        if self.struck_at.len() > SLACK {
            let scn = self.struck_at.pop_front();
            eventually("the stream has caught up", || {
                self.keep_running();
                Some(stage::position(&self.checkpoint())) >= scn
            });
        }
    }

    fn restart(&mut self) {
        self.running.signal("KILL");
        self.running.wait();
        self.running = self.job.spawn(&["run"]);
    }

    /// Gives the epoch that the new process is to pass.
    fn restart_in_a_new_epoch(&mut self) -> u64 {
        self.running.signal("KILL");
        self.running.wait();
        let before = epoch(&self.job);
        self.restart();
        before
    }

    fn restart_and_await_takeover(&mut self) {
        let before = self.restart_in_a_new_epoch();
        eventually("the new process has taken over", || {
            epoch(&self.job) > before
        });
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_millis(self.random.random_range(20..400)));
    }

    fn any_bytes(&mut self) -> usize {
        self.random.random_range(
            1..if self.is_in_first_copy {
                FIRST_BULK_BYTES / 2
            } else {
                10_000
            },
        )
    }

    fn pause_then_resume(&mut self, link: &Proxy) {
        self.pause();
        link.resume();
    }

    fn link(&self, side: Side) -> &'a Proxy {
        self.stage.link(side).unwrap()
    }

    /// Sets a trap in a link, and waits until it has sprung.
    fn spring(&mut self, side: Side, set: impl Fn(&Proxy)) -> &'a Proxy {
        let link = self.link(side);
        if self.is_in_first_copy {
            // The count starts with the process, so that the copy cannot end before the trap is
            // set.
            self.running.signal("KILL");
            self.running.wait();
            set(link);
            self.restart();
        } else {
            set(link);
        }
        eventually("the trap springs", || {
            self.keep_running();
            link.sprung()
        });
        link
    }

    fn kill_at(&mut self, side: Side, set: impl Fn(&Proxy)) {
        let link = self.spring(side, set);
        // Whatever the process does without waiting for the target, it has time to do.
        std::thread::sleep(Duration::from_millis(200));
        self.running.signal("KILL");
        link.cut();
        link.resume();
        self.restart();
    }

    fn kill_while_sqlite_is_locked(&mut self) {
        let mut holder = self.stage.sql_target().unwrap().session();
        holder.execute("BEGIN IMMEDIATE");
        self.pause();
        self.restart();
    }

    fn restart_database(&mut self, side: Side) {
        let db = if side == Side::Source {
            Some(&*self.stage.source)
        } else {
            self.stage.sql_target()
        };
        match db.filter(|db| db.kind != Kind::Oracle) {
            Some(db) if side == Side::Source => {
                let mut workload = self.stage.workload();
                workload.rest();
                db.server().restart();
            }
            Some(db) => db.server().restart(),
            None => {
                let link = self.link(side);
                link.refuse();
                link.cut();
                self.pause_then_resume(link);
            }
        }
    }

    fn take_the_state_away(&mut self) {
        self.restart_and_await_takeover();
        let here = self.job.state_dir();
        let away = self.job.state_dir().with_extension("away");
        std::fs::rename(&here, &away).unwrap();
        eventually("a save fails", || {
            self.running.status().is_some() || self.running.stderr().contains("cannot save")
        });
        std::fs::rename(away, here).unwrap();
    }

    /// The successor has a copy of the state, so only the target can stop the old writer.
    fn overtake(&mut self) {
        self.restart_and_await_takeover();
        self.pause();
        self.running.signal("STOP");
        let twin = self.job.twin();
        let old_epoch = epoch(&twin);
        let mut successor = twin.spawn(&["run"]);
        // One that must first alter a table waits for the paused writer's locks.
        eventually("the successor has begun", || {
            epoch(&twin) > old_epoch || successor.stderr().contains("ALTER TABLE")
        });
        match self.stage.resource {
            Resource::Stream(_) => self.wake_a_stream(&mut successor),
            Resource::Sync => self.wake_a_run(&mut successor),
        }
        let twin_is_whole = !has_lost_its_moves(&successor);
        successor.kill();
        self.running.signal("KILL");
        self.running.wait();
        // A shared state would be that of the last to write, and after DDL or a failure the old
        // writer begins anew.
        let is_newer =
            (newest_pass(&twin), epoch(&twin)) > (newest_pass(&self.job), epoch(&self.job));
        if has_lost_its_moves(&self.running) || is_newer && twin_is_whole {
            self.job = twin;
        }
        self.restart();
    }

    /// A stream that begins anew on waking, as after DDL, overtakes its successor in turn. Either
    /// way one must stop.
    fn wake_a_stream(&mut self, successor: &mut Running) {
        self.pause();
        self.running.signal("CONT");
        eventually("the overtaken stream has stopped", || {
            self.running.status().is_some() || successor.status().is_some()
        });
        let overtaken = if self.running.status().is_some() {
            &self.running
        } else {
            &*successor
        };
        assert!(
            overtaken.stdout().contains("Superseded") || has_lost_its_moves(overtaken),
            "it ended by itself: {}",
            overtaken.stdout()
        );
    }

    /// A run that was paused after its last write may still succeed.
    fn wake_a_run(&mut self, successor: &mut Running) {
        let has_finished = within(OVERLAP, || successor.status().is_some());
        // In SQLite a paused writer's lock keeps the successor from fencing it.
        if !has_finished && self.stage.link(Side::Target).is_none() {
            return;
        }
        self.running.signal("CONT");
        let has_succeeded = self.running.wait().success();
        let answer = self.running.stdout();
        assert!(
            has_succeeded || answer.contains("Superseded"),
            "the overtaken run ended with: {answer}"
        );
    }

    /// No file of the process may grow past 256 KiB, which fails a write half-way as a full disk
    /// does.
    fn fill_the_spool(&mut self) {
        self.job.prefix = ["sh", "-c", "trap '' XFSZ; ulimit -f 512; exec \"$@\"", "sh"]
            .map(String::from)
            .into();
        self.restart();
        self.job.prefix.clear();
        let first_id = self.stage.current_scn() % 100_000 * 2000;
        let rows = format!(
            "SELECT {first_id} + n, RPAD('x', 900, 'x') FROM {}",
            self.stage.source.series(1500)
        );
        // A stream cannot keep this transaction in memory.
        self.stage
            .source
            .execute(&format!("DELETE FROM bulk; INSERT INTO bulk {rows}"));
        assert_eq!(self.running.wait().code(), Some(1));
        // SQLite's own file may be the first to fail.
        assert!(
            self.stage.link(Side::Target).is_none() || self.running.stdout().contains("SpoolFull"),
            "{}",
            self.running.stdout()
        );
        self.restart();
    }

    /// The stream must stop at the gap, and go on once the log is restored.
    fn lose_a_log(&mut self) {
        self.running.signal("KILL");
        self.pause();
        let source = &self.stage.source;
        let sequence = source.value("SELECT SEQUENCE# FROM V$LOG WHERE STATUS = 'CURRENT'");
        source.execute(&"ALTER SYSTEM SWITCH LOGFILE;".repeat(4));
        source.execute(&format!("BEGIN SIM.LOSE_LOG({sequence}); END;"));
        self.job.run().fails("RedoMissing");
        source.execute(&format!("BEGIN SIM.RESTORE_LOG({sequence}); END;"));
        self.restart();
    }
}

fn epoch(job: &Job) -> u64 {
    job.state()["checkpoint"]["epoch"].as_u64().unwrap_or(0)
}

fn newest_pass(job: &Job) -> Option<u64> {
    let state = job.state();
    let table = stage::events(&state["checkpoint"])?;
    table["pass"]["id"]
        .as_u64()
        .max(table["lastPass"]["id"].as_u64())
}

/// Its copy of the state names an unfinished change of key, which the other writer has finished.
fn has_lost_its_moves(writer: &Running) -> bool {
    writer.stdout().contains("redoflow_moves lacks the rows")
}
