//! Waits for traces and logs side by side, and then for metrics, which tell of the others' losses.
//!
//! A provider's flush blocks and may have no time limit. So each gets a thread, which is left behind if it is late.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use opentelemetry_sdk::{
    error::{OTelSdkError, OTelSdkResult},
    trace::SpanExporter,
};
use tokio::sync::oneshot;

use super::ExportError;
use crate::{
    layer::chat::read_on::{LOOK_AGAIN, LateStream},
    sdk::{
        ConsoleExporter,
        queue::{Outlet, Patience, Report},
        signal::Signal,
    },
};

/// What metrics get when the other signals have used up the time.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// How long a job may take beyond its queues' time, to collect metrics or to free a large queue.
const SLACK: Duration = Duration::from_secs(2);
const THREAD_FAILED: &str = "a thread panicked or could not start";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Flush,
    Shutdown,
}

/// The flush or the shutdown of one signal.
pub(super) struct Job {
    pub(super) signal: Signal,
    pub(super) provider: Box<dyn FnOnce() -> OTelSdkResult + Send>,
    /// Empty for a provider of the application's.
    pub(super) queues: Vec<Arc<dyn Outlet>>,
    /// It holds spans whose root has not ended.
    pub(super) console: Option<ConsoleExporter>,
}

impl Job {
    fn run(self, action: Action, patience: Patience) -> (OTelSdkResult, Vec<Report>) {
        let start = Instant::now();
        self.queues.iter().for_each(|queue| queue.hold());
        let result = (self.provider)();
        let drain = |queue: &Arc<dyn Outlet>| {
            // The console comes second, and still gets a moment after a backend has used up the time.
            let total = patience.total.saturating_sub(start.elapsed()).max(LAST_CHANCE.min(patience.total));
            queue.drain(Patience { total, ..patience }, action == Action::Shutdown)
        };
        let reports = self.queues.iter().map(drain).collect();
        (result.and(self.console.map_or(Ok(()), |console| console.force_flush())), reports)
    }
}

pub(super) struct Drain {
    pub(super) action: Action,
    pub(super) patience: Patience,
    pub(super) jobs: Vec<Job>,
    pub(super) last: Option<Job>,
}

impl Drain {
    pub(super) fn wait(self) -> Result<(), ExportError> {
        // A stream that its caller dropped at the finish reason has a span that is about to end.
        for stream in LateStream::all(None).iter().filter(|_| !self.jobs.is_empty() || self.last.is_some()) {
            while !stream.has_ended() {
                thread::sleep(LOOK_AGAIN);
            }
        }
        let (start, mut error) = (Instant::now(), ExportError::none());
        let is_late = run_all(self.jobs, self.action, self.patience, &mut error);
        let left = if is_late { Duration::ZERO } else { self.patience.total.saturating_sub(start.elapsed()) };
        let total = left.max(LAST_CHANCE.min(self.patience.total));
        run_all(self.last, self.action, Patience { total, stall: self.patience.stall.min(total) }, &mut error);
        error.into_result()
    }

    /// Waits without blocking the caller's thread or needing its runtime's timer.
    pub(super) async fn finish(self) -> Result<(), ExportError> {
        let (sender, receiver) = oneshot::channel();
        spawn(move || drop(sender.send(self.wait())));
        receiver.await.unwrap_or_else(|_| {
            let mut error = ExportError::none();
            error.add_problem("telemetry", THREAD_FAILED);
            Err(error)
        })
    }
}

/// Returns whether any job ran out of time.
fn run_all(jobs: impl IntoIterator<Item = Job>, action: Action, patience: Patience, error: &mut ExportError) -> bool {
    let start = Instant::now();
    let begin = |job: Job| {
        let (signal, (sender, receiver)) = (job.signal, mpsc::channel());
        // An application's provider shows no progress.
        let limit = if job.queues.is_empty() { patience.stall } else { patience.total.saturating_add(SLACK) };
        spawn(move || drop(sender.send(job.run(action, patience))));
        (signal, limit, receiver)
    };
    let mut is_late = false;
    for (signal, limit, outcome) in jobs.into_iter().map(begin).collect::<Vec<_>>() {
        match outcome.recv_timeout(limit.saturating_sub(start.elapsed())) {
            Ok((result, reports)) => {
                is_late |= reports.iter().any(Report::is_late);
                reports.iter().for_each(|report| error.add_report(signal, report));
                match result {
                    Ok(()) | Err(OTelSdkError::AlreadyShutdown) => {}
                    Err(problem) => error.add_problem(signal, problem),
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                is_late = true;
                error.add_problem(signal, "timed out");
            }
            Err(RecvTimeoutError::Disconnected) => error.add_problem(signal, THREAD_FAILED),
        }
    }
    is_late
}

/// A thread that cannot start drops its sender, which is how the waiting side learns of it.
fn spawn(job: impl FnOnce() + Send + 'static) {
    let _ = thread::Builder::new().name("tower-genai-flush".to_owned()).spawn(job);
}
