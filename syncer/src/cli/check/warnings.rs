//! Gathers the warnings that planning logs, so that they can follow the summary.

use std::fmt::Debug;
use std::sync::mpsc::{Sender, channel};

use redoflow_core::names::without_digests;
use tracing::field::Field;
use tracing::instrument::WithSubscriber;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, SubscriberExt};

/// Awaits `work`, which meanwhile logs nothing itself.
pub async fn collect<T>(work: impl Future<Output = T>) -> (T, Vec<String>) {
    let (sender, receiver) = channel();
    let collector = Collector(sender).with_filter(LevelFilter::WARN);
    let outcome = work
        .with_subscriber(tracing_subscriber::registry().with(collector))
        .await;
    (outcome, receiver.try_iter().collect())
}

struct Collector(Sender<String>);

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut reason = String::new();
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "reason" => reason = format!("{value:?}: "),
            "message" => message = format!("{value:?}"),
            _ => {}
        });
        _ = self.0.send(without_digests(reason + &message));
    }
}
