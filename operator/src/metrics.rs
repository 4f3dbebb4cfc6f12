//! `/healthz`, and Prometheus metrics of the operator and of every resource's status.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::reflector::Store;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};
use redoflow_crds::cluster::{HTTP_PORT, METRICS_CONTENT_TYPE, listen};
use redoflow_crds::{Kind, Schedule, Status, SyncJobSpec};
use serde::Deserialize;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>;
type Counters = Family<Labels, Counter<f64>>;

#[derive(Default)]
pub struct Metrics {
    reconciles: Counters,
    failures: Counters,
    seconds: Counters,
    /// Empty until this replica leads, so that no resource is counted twice.
    resources: Mutex<Vec<(Kind, Store<DynamicObject>)>>,
}

impl Metrics {
    pub fn serve() -> std::io::Result<Arc<Metrics>> {
        let metrics = Arc::new(Metrics::default());
        let served = metrics.clone();
        let router = Router::new().route("/healthz", get(async || "ok")).route(
            "/metrics",
            get(async move || ([(CONTENT_TYPE, METRICS_CONTENT_TYPE)], served.render())),
        );
        tokio::spawn(
            axum::serve(
                tokio::net::TcpListener::from_std(listen(HTTP_PORT)?)?,
                router,
            )
            .into_future(),
        );
        Ok(metrics)
    }

    pub fn describe(&self, kind: Kind, resources: Store<DynamicObject>) {
        self.resources
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((kind, resources));
    }

    pub fn reconciled(&self, kind: Kind, took: Duration) {
        let labels = vec![("kind", kind.name().to_owned())];
        self.reconciles.get_or_create(&labels).inc();
        self.seconds
            .get_or_create(&labels)
            .inc_by(took.as_secs_f64());
    }

    pub fn failed(&self, kind: Kind) {
        self.failures
            .get_or_create(&vec![("kind", kind.name().to_owned())])
            .inc();
    }

    /// The figures of the resources are read from their status at each scrape, so a deleted one
    /// leaves nothing behind.
    fn render(&self) -> String {
        let stores = self
            .resources
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let mut registry = Registry::with_prefix("redoflow");
        registry.register(
            "operator_reconciles",
            "Passes over a resource",
            self.reconciles.clone(),
        );
        registry.register(
            "operator_reconcile_failures",
            "Passes that failed",
            self.failures.clone(),
        );
        registry.register(
            "operator_reconcile_seconds",
            "Time spent in passes",
            self.seconds.clone(),
        );
        add::<Gauge>(
            &mut registry,
            "operator_leader",
            "1 on the replica that leads",
        )
        .set((!stores.is_empty()).into());
        let figures = Figures::new(&mut registry);
        for (kind, store) in stores {
            for resource in store.state().iter() {
                figures.add(kind, resource);
            }
        }
        let mut text = String::new();
        encode(&mut text, &registry).expect("a String can be written to");
        text
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

struct Figures {
    condition: Gauges,
    last_success: Gauges,
    success_due: Gauges,
    last_duration: Gauges,
    differing_rows: Gauges,
    rows: Counters,
    stalled_tables: Gauges,
}

impl Figures {
    fn new(registry: &mut Registry) -> Self {
        Figures {
            condition: add(registry, "condition", "1 if the condition is True, else 0"),
            last_success: add(
                registry,
                "last_success_timestamp_seconds",
                "When a run last succeeded",
            ),
            success_due: add(
                registry,
                "success_due_timestamp_seconds",
                "The second scheduled time after the last success",
            ),
            differing_rows: add(
                registry,
                "differing_rows",
                "The rows that differed at the last comparison",
            ),
            last_duration: add(
                registry,
                "last_run_duration_seconds",
                "How long the last finished run took",
            ),
            rows: add(registry, "run_rows", "Rows of all runs, by outcome"),
            stalled_tables: add(
                registry,
                "stalled_tables",
                "The tables of a stream that wait for a person",
            ),
        }
    }

    fn add(&self, kind: Kind, resource: &DynamicObject) {
        let status = Status::deserialize(&resource.data["status"]).unwrap_or_default();
        let labels = |more: &[(&'static str, &str)]| -> Labels {
            let namespace = resource.namespace().unwrap_or_default();
            let name = resource.name_any();
            let own = [
                ("kind", kind.name()),
                ("namespace", &namespace),
                ("name", &name),
            ];
            own.iter()
                .chain(more)
                .map(|&(key, value)| (key, value.to_owned()))
                .collect()
        };
        for condition in &status.conditions {
            let labels = labels(&[("type", &condition.type_), ("reason", &condition.reason)]);
            self.condition
                .get_or_create(&labels)
                .set((condition.status == "True").into());
        }
        if let Some(time) = status.last_success_time {
            self.last_success
                .get_or_create(&labels(&[]))
                .set(time.as_second() as f64);
        }
        if let Some(time) = success_due(resource, &status) {
            self.success_due
                .get_or_create(&labels(&[]))
                .set(time.as_second() as f64);
        }
        if let Some(rows) = status.verify.as_ref().and_then(|it| it.rows) {
            self.differing_rows
                .get_or_create(&labels(&[]))
                .set(rows.total() as f64);
        }
        if let Some(duration) = status.runs.iter().find_map(|run| run.duration) {
            self.last_duration
                .get_or_create(&labels(&[]))
                .set(duration.get().as_secs_f64());
        }
        if let Some(stream) = &status.stream {
            self.stalled_tables
                .get_or_create(&labels(&[]))
                .set(stream.stalled_tables.unwrap_or(0) as f64);
        }
        for (outcome, rows) in status.total_rows.iter().flat_map(|rows| rows.by_outcome()) {
            self.rows
                .get_or_create(&labels(&[("outcome", outcome)]))
                .inc_by(rows as f64);
        }
    }
}

/// By then a whole interval has passed without a success, whatever the cause.
fn success_due(resource: &DynamicObject, status: &Status) -> Option<Timestamp> {
    let spec = SyncJobSpec::deserialize(&resource.data["spec"]).ok()?;
    let schedule = Schedule::of(&spec).ok()??;
    let created = resource.creation_timestamp().map(|time| time.0);
    schedule.next_after(schedule.next_after(status.last_success_time.or(created)?)?)
}
