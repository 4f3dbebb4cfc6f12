//! The faults of a cluster, and the pods that they strike.

use rand::RngExt;
use rand::rngs::StdRng;
use redoflow_e2e::cluster::{Namespace, SCRIPT, run};
use redoflow_e2e::{Proxy, eventually};
use serde_json::Value;

use crate::stage::{self, Point, Resource, Side, Stage};
use crate::workload::FIRST_BULK_BYTES;

/// Selects the pods of the resource.
const LABEL: &str = "redoflow.dev/name";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Evict,
    KillBeforeWrite,
    KillBeforeCommit,
    /// The target has committed, and nothing is saved yet.
    KillAfterCommit,
    LoseCommitReply,
    Cut(Side),
    ApiOutage,
    /// A paused pod wakes after another has taken its Lease.
    Overtake,
}

impl Fault {
    pub fn all_for(resource: Resource) -> Vec<Fault> {
        use Fault::*;
        let mut all = vec![
            Evict,
            KillBeforeWrite,
            KillBeforeCommit,
            KillAfterCommit,
            LoseCommitReply,
            ApiOutage,
        ];
        all.extend([Side::Source, Side::Target].map(Cut));
        all.extend(resource.is_stream().then_some(Overtake));
        all
    }
}

pub struct Pods<'a> {
    stage: &'a Stage,
    cluster: &'a Namespace,
    /// As kubectl names the resource.
    name: &'static str,
    random: StdRng,
}

impl<'a> Pods<'a> {
    pub fn new(stage: &'a Stage, cluster: &'a Namespace, random: StdRng) -> Self {
        let name = if stage.resource.is_stream() {
            "cdc/test"
        } else {
            "sj/test"
        };
        Pods {
            stage,
            cluster,
            name,
            random,
        }
    }

    pub fn start_and_kill_in_the_first_copy(&mut self) {
        let bytes = self.random.random_range(1..FIRST_BULK_BYTES / 2);
        let link = self.stage.link(Side::Source).unwrap();
        link.stall_after(bytes);
        self.cluster.apply(&self.stage.job());
        link.wait_until_sprung();
        self.kill(link);
        match self.stage.resource {
            Resource::Stream(_) => eventually("the first copy has ended", || {
                stage::is_following(&self.checkpoint())
            }),
            Resource::Sync => self.run_once(),
        }
    }

    pub fn suffer(&mut self, fault: Fault) {
        let Point { write, commit, nth } = self.stage.any_point(&mut self.random);
        let bytes = self.random.random_range(1..10_000);
        let reached = stage::position(&self.checkpoint());
        match fault {
            Fault::Evict => {
                self.spring(Side::Target, |link| link.stall_at(write, nth))
                    .resume();
                self.cluster
                    .kubectl(&format!("delete pod -l {LABEL} --wait=false"));
            }
            Fault::KillBeforeWrite => {
                self.kill(self.spring(Side::Target, |link| link.stall_at(write, nth)))
            }
            Fault::KillBeforeCommit => {
                self.kill(self.spring(Side::Target, |link| link.stall_at(commit, nth)))
            }
            Fault::KillAfterCommit => {
                self.kill(self.spring(Side::Target, |link| link.stall_reply_to(commit, nth)))
            }
            Fault::LoseCommitReply => {
                _ = self.spring(Side::Target, |link| link.drop_reply_to(commit, nth))
            }
            Fault::Cut(side) => _ = self.spring(side, |link| link.cut_after(bytes)),
            Fault::ApiOutage => {
                self.spring(Side::Target, |link| link.stall_at(write, nth))
                    .resume();
                run(SCRIPT, &["outage", "3"], "").succeeds();
            }
            Fault::Overtake => self.overtake(write),
        }
        assert!(
            stage::position(&self.checkpoint()) >= reached,
            "the position went back"
        );
    }

    /// Has the pods bring all that the source has, and says whether the resource reports rejected
    /// rows.
    pub fn catch_up(&self) -> bool {
        if self.stage.resource == Resource::Sync {
            self.run_once();
        } else {
            let scn = self.stage.current_scn();
            eventually("the status shows that the stream has caught up", || {
                self.cluster.status(self.name)["stream"]["scn"]
                    .as_str()
                    .and_then(|text| text.parse().ok())
                    >= Some(scn)
            });
        }
        self.cluster.status(self.name)["conditions"]
            .to_string()
            .contains("RowsRejected")
    }

    /// A run that was struck may still be under way, and may fail.
    fn run_once(&self) {
        eventually("a run succeeds", || {
            self.cluster.redoflow("trigger sj/test --wait").code == Some(0)
        });
    }

    fn checkpoint(&self) -> Value {
        self.cluster
            .redoflow(&format!("checkpoint get {}", self.name))
            .succeeds()
            .json
    }

    /// Sets a trap in a link, and waits until it has sprung. Runs follow each other meanwhile.
    fn spring(&self, side: Side, set: impl Fn(&Proxy)) -> &'a Proxy {
        let link = self.stage.link(side).unwrap();
        set(link);
        eventually("the trap springs", || {
            if self.stage.resource == Resource::Sync && !link.sprung() && !self.has_a_run() {
                self.cluster.redoflow("trigger sj/test");
            }
            link.sprung()
        });
        link
    }

    fn has_a_run(&self) -> bool {
        let jobs = self.cluster.get("jobs");
        jobs["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|job| job["status"]["conditions"].is_null())
    }

    /// The name of the pod whose container runs, with the container's id.
    fn running_pod(&self) -> (String, String) {
        let mut found = None;
        eventually("the API server shows a running pod", || {
            let pods = self.cluster.get(&format!("pods -l {LABEL}"));
            found = pods["items"].as_array().unwrap().iter().find_map(|pod| {
                let container = &pod["status"]["containerStatuses"][0];
                let id = container["containerID"]
                    .as_str()?
                    .strip_prefix("containerd://")?;
                let is_running = container["state"]["running"].is_object()
                    && pod["metadata"]["deletionTimestamp"].is_null();
                is_running.then(|| {
                    (
                        pod["metadata"]["name"].as_str().unwrap().to_owned(),
                        id.to_owned(),
                    )
                })
            });
            found.is_some()
        });
        found.unwrap()
    }

    /// Kills the pod that waits at a stalled link. The kubelet would restart its container ever
    /// more slowly.
    fn kill(&self, link: &Proxy) {
        let (pod, container) = self.running_pod();
        signal(&container, "SIGKILL");
        link.cut();
        link.resume();
        self.cluster
            .kubectl(&format!("delete pod {pod} --wait=false --ignore-not-found"));
    }

    /// Without its labels the pod is no longer the Deployment's, which starts another, as when a
    /// node is cut off.
    fn overtake(&self, write: &str) {
        let link = self.spring(Side::Target, |link| link.stall_at(write, 1));
        let (pod, container) = self.running_pod();
        signal(&container, "SIGSTOP");
        link.resume();
        let epoch = || self.checkpoint()["epoch"].as_u64();
        let old_epoch = epoch();
        self.cluster
            .kubectl(&format!("label pod {pod} {LABEL}- pod-template-hash-"));
        eventually("the successor has begun", || epoch() > old_epoch);
        signal(&container, "SIGCONT");
        eventually(
            "the overtaken pod has stopped, and waits for its turn",
            || {
                self.cluster
                    .kubectl(&format!("logs {pod} --tail=1"))
                    .mentions("is still writing")
            },
        );
        self.cluster.kubectl(&format!("delete pod {pod}"));
    }
}

/// It does nothing to a container that has ended.
fn signal(container: &str, name: &str) {
    run(
        SCRIPT,
        &["ctr", "tasks", "kill", "--signal", name, container],
        "",
    );
}
