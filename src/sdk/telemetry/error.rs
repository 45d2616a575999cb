use std::{error::Error, fmt};

use crate::sdk::{queue::Report, signal::Signal};

/// Telemetry that did not reach its backend: how much, and why.
///
/// The counts run from the start of the [`Telemetry`](super::Telemetry), and cover the providers that it made.
#[derive(Clone, PartialEq, Eq)]
pub struct ExportError {
    problems: Vec<String>,
    lost: [u64; Signal::ALL.len()],
    stripped: u64,
}

impl ExportError {
    /// How many spans are lost. Those that a flush left in the queue are not.
    pub fn lost_spans(&self) -> u64 {
        self.lost[Signal::Traces as usize]
    }

    /// How many data points of metrics are lost.
    pub fn lost_data_points(&self) -> u64 {
        self.lost[Signal::Metrics as usize]
    }

    /// How many log records are lost.
    pub fn lost_log_records(&self) -> u64 {
        self.lost[Signal::Logs as usize]
    }

    /// How many spans and log records had their content removed to make them fit.
    pub fn stripped_of_content(&self) -> u64 {
        self.stripped
    }

    pub(super) fn none() -> Self {
        Self { problems: Vec::new(), lost: Default::default(), stripped: 0 }
    }

    pub(super) fn add_problem(&mut self, subject: impl fmt::Display, problem: impl fmt::Display) {
        self.problems.push(format!("{subject}: {problem}"));
    }

    pub(super) fn add_report(&mut self, signal: Signal, report: &Report) {
        if !report.is_clean() {
            self.add_problem(signal, report);
            // The console and OTLP each have a copy of every item, so their counts are not added.
            self.lost[signal as usize] = self.lost[signal as usize].max(report.lost.items());
            self.stripped += report.lost.stripped();
        }
    }

    pub(super) fn into_result(self) -> Result<(), Self> {
        if self.problems.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for ExportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "could not export {}", self.problems.join("; "))
    }
}

crate::model::debug_as_text!(ExportError);

impl Error for ExportError {}
