use std::sync::Arc;

use crate::sdk::export::{Link, Reason, Signal};

/// Telemetry that did not reach its backend: how much, and why.
///
/// The counts run from the start of the [`Telemetry`](super::Telemetry), and cover the providers that it made.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("could not export {problems}")]
pub struct ExportError {
    problems: String,
    spans: u64,
    data_points: u64,
    log_records: u64,
    stripped: u64,
}

impl ExportError {
    /// How many spans are lost. Those that a flush left in the queue are not.
    pub fn lost_spans(&self) -> u64 {
        self.spans
    }

    /// How many data points of metrics are lost. What the SDK had yet to collect in an outage is not among them.
    pub fn lost_data_points(&self) -> u64 {
        self.data_points
    }

    /// How many log records are lost.
    pub fn lost_log_records(&self) -> u64 {
        self.log_records
    }

    /// How many spans and log records had their content removed to make them fit.
    pub fn stripped_of_content(&self) -> u64 {
        self.stripped
    }

    pub(super) fn of(problems: Vec<String>, links: &[Arc<Link>]) -> Result<(), Self> {
        let count = |link: &Arc<Link>, is_stripped: bool| -> u64 {
            let losses =
                link.losses().into_iter().filter(|&(reason, _)| (reason == Reason::CONTENT_SHED) == is_stripped);
            losses.map(|(_, count)| count).sum()
        };
        // The console and OTLP each have a copy of every item, so their counts are not added.
        let lost = |signal| links.iter().filter(|link| link.signal == signal).map(|link| count(link, false)).max();
        let [spans, data_points, log_records] =
            [Signal::TRACES, Signal::METRICS, Signal::LOGS].map(|signal| lost(signal).unwrap_or(0));
        let (problems, stripped) = (problems.join("; "), links.iter().map(|link| count(link, true)).sum());
        if problems.is_empty() { Ok(()) } else { Err(Self { problems, spans, data_points, log_records, stripped }) }
    }
}

crate::model::debug_as_text!(ExportError);
