//! `/healthz`, and a stream's live figures for Prometheus. The operator exports those of finished
//! runs.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use redoflow_crds::cluster::{HTTP_PORT, Id, METRICS_CONTENT_TYPE};
use redoflow_crds::state::slot::SlotReport;
use redoflow_engine::progress::Progress;
use tokio::sync::watch;

/// The stream whose figures are served.
pub struct Live {
    stream: watch::Sender<Option<(Id, Arc<Progress>)>>,
    /// It outlasts the stream's attempts.
    pub slot: watch::Sender<Option<SlotReport>>,
}

impl Live {
    pub fn show(&self, id: &Id, progress: Arc<Progress>) {
        self.stream.send_replace(Some((id.clone(), progress)));
    }
}

pub async fn serve() -> std::io::Result<Live> {
    let (stream, shown) = watch::channel(None::<(Id, Arc<Progress>)>);
    let (slot, shown_slot) = watch::channel(None);
    let metrics = async move || {
        let text = shown
            .borrow()
            .as_ref()
            .map_or("# EOF\n".into(), |(id, progress)| {
                render(id, progress, shown_slot.borrow().as_ref())
            });
        ([(CONTENT_TYPE, METRICS_CONTENT_TYPE)], text)
    };
    let router = Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/metrics", get(metrics));
    let listener = redoflow_crds::cluster::listen(HTTP_PORT)?;
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, router).into_future());
    Ok(Live { stream, slot })
}

fn render(id: &Id, progress: &Progress, slot: Option<&SlotReport>) -> String {
    let figures = progress.figures();
    let labels = [
        ("kind", id.kind.name()),
        ("namespace", &id.namespace),
        ("name", &id.name),
    ];
    let labels = labels
        .into_iter()
        .map(|(key, value)| (key.into(), value.to_owned().into()));
    let mut registry = Registry::with_prefix_and_labels("redoflow_stream", labels);

    let rows = Family::<[(&str, &str); 1], Counter>::default();
    for (outcome, count) in super::heartbeat::rows(&figures).by_outcome() {
        rows.get_or_create(&[("outcome", outcome)])
            .inc_by(count.unsigned_abs());
    }
    registry.register(
        "rows",
        "Rows since the stream last started, by outcome",
        rows,
    );

    let stream = figures.stream.clone().unwrap_or_default();
    let age = |time: Timestamp| Timestamp::now().duration_since(time).as_secs_f64().max(0.0);
    let gauges = [
        (
            "lag_seconds",
            "How far the target is behind",
            stream.current_as_of.map(age),
        ),
        (
            "oldest_transaction_seconds",
            "Age of the oldest open transaction",
            stream.oldest_transaction.map(|it| age(it.1)),
        ),
        (
            "redo_headroom_seconds",
            "How much older than the position the oldest log is",
            stream.redo_headroom.map(|it| it.as_secs_f64()),
        ),
        (
            "retained_bytes",
            "The WAL that the slot makes the source keep",
            slot.map(|it| it.retained_bytes as f64),
        ),
        (
            "slot_headroom_bytes",
            "How much more WAL may be written before the source gives the slot up",
            slot.and_then(|it| it.safe_bytes).map(|bytes| bytes as f64),
        ),
    ];
    for (name, help, value) in gauges {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
    let mut text = String::new();
    encode(&mut text, &registry).expect("a String can be written to");
    text
}
