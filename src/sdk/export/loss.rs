//! Why telemetry is lost, and the metric that counts it.

use std::sync::Arc;

use opentelemetry::{KeyValue, metrics::MeterProvider};

use super::Link;
use crate::config::instrumentation_scope;

pub(super) const METRIC: &str = "tower_genai.telemetry.lost";

/// The metric's label, and the words of a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sdk) struct Reason(pub(super) &'static str, pub(super) &'static str);

impl Reason {
    /// The item itself is kept.
    pub(in crate::sdk) const CONTENT_SHED: Self = Self("content_shed", "stripped of content");
    pub(super) const QUEUE_FULL: Self = Self("queue_full", "dropped from a full queue");
    pub(in crate::sdk) const TOO_LARGE: Self = Self("too_large", "too large to send");
    pub(in crate::sdk) const REFUSED: Self = Self("refused", "refused");
    pub(in crate::sdk) const REJECTED: Self = Self("rejected", "rejected by the backend");
    /// The backend may have the items, and a second copy would count their usage twice.
    pub(in crate::sdk) const UNANSWERED: Self = Self("unanswered", "sent and never acknowledged");
    pub(super) const UNDELIVERED: Self = Self("undelivered", "undelivered at shutdown");
    pub(super) const OPEN: Self = Self("open", "still open at shutdown");
}

pub(in crate::sdk) fn count_losses(provider: &dyn MeterProvider, mut links: Vec<Arc<Link>>) {
    links.dedup_by_key(|link| link.signal);
    let meter = provider.meter_with_scope(instrumentation_scope());
    let counter = meter.u64_observable_counter(METRIC).with_unit("{item}");
    let counter = counter.with_description("Telemetry that did not reach its backend.").with_callback(move |counter| {
        // The console and OTLP each have a copy of every item, so a signal's first link speaks for it.
        for link in &links {
            let signal = KeyValue::new("tower_genai.telemetry.signal", link.signal.name);
            for (Reason(label, _), count) in link.losses() {
                counter.observe(count, &[signal.clone(), KeyValue::new("tower_genai.telemetry.reason", label)]);
            }
        }
    });
    counter.build();
}
