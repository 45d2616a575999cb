//! Flushes or stops the providers, and tells what was lost.

use std::{
    sync::{Arc, Mutex, TryLockError, atomic::AtomicBool, atomic::Ordering::Relaxed, mpsc},
    thread,
    time::{Duration, Instant},
};

use opentelemetry_sdk::{
    error::{OTelSdkError, OTelSdkResult},
    logs::SdkLoggerProvider,
    metrics::SdkMeterProvider,
    trace::{SdkTracerProvider, SpanExporter},
};

use super::{
    link::{FLUSH_TIMEOUT, LOGS, Link, METRICS, Reason, Signal, TRACES},
    metrics::Parts,
};
use crate::{
    layer::chat::read_on::{LOOK_AGAIN, LateStream},
    sdk::ConsoleExporter,
    unwind::lock,
    usage::store::BudgetStore,
};

/// What metrics get beyond the time limit, and all that they get once another signal has given up.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// What open spans get at shutdown. A server can say that it has stopped while another thread still drops its last request.
const TIME_TO_END: Duration = Duration::from_millis(500);

/// The providers that `Telemetry` answers for. Those that it made have links, and the application's have none.
#[derive(Clone, Default)]
pub(super) struct Providers {
    pub(super) tracer: Option<SdkTracerProvider>,
    pub(super) meter: Option<SdkMeterProvider>,
    pub(super) logger: Option<SdkLoggerProvider>,
    pub(super) parts: Option<Parts>,
    pub(super) links: Vec<Arc<Link>>,
    pub(super) has_warned: Arc<AtomicBool>,
    /// It holds spans whose root has not ended.
    pub(super) console: Option<ConsoleExporter>,
    pub(super) flush_timeout: Option<Duration>,
    /// Held while metrics are flushed, which can last as long as an outage.
    flushing_metrics: Arc<Mutex<()>>,
}

impl Providers {
    pub(super) fn is_ours(&self, signal: Signal) -> bool {
        self.links.iter().any(|link| link.signal == signal)
    }

    /// Waits without blocking the caller's thread or needing its runtime's timer.
    pub(super) async fn drain_off_thread(self, stops: bool) -> Result<(), ExportError> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        spawn(move || sender.send(self.drain(stops)));
        receiver.await.unwrap_or_else(|_| ExportError::of(vec!["telemetry: a thread could not start".to_owned()], &[]))
    }

    /// Flushes or stops traces and logs side by side, and then metrics, which tell of the others' losses.
    pub(super) fn drain(&self, stops: bool) -> Result<(), ExportError> {
        // A stream that its caller dropped at the finish reason has a span that is about to end.
        let is_on = self.tracer.is_some() || self.meter.is_some() || self.logger.is_some();
        let streams = LateStream::all(None);
        while is_on && !streams.iter().all(|stream| stream.has_ended()) {
            thread::sleep(LOOK_AGAIN);
        }
        let (since, has_open_spans) = (Instant::now(), |link: &Arc<Link>| link.open.load(Relaxed) > 0);
        while stops && self.links.iter().any(has_open_spans) && since.elapsed() < TIME_TO_END {
            thread::sleep(LOOK_AGAIN);
        }
        // A store's last answer may raise alerts, which record. One that is down must not use up the exports' time.
        let stores = BudgetStore::flush_all().map(|error| format!("what was spent: {error}"));
        let stores = spawn(|| Vec::from_iter(stores));
        let unsettled = stores.recv_timeout(LAST_CHANCE);
        let (start, limit) = (Instant::now(), self.flush_timeout.unwrap_or(FLUSH_TIMEOUT));
        // A provider's flush blocks and may have no time limit. So each gets a thread, which is left behind if it is late.
        let begin = |signal, providers: Self| (signal, spawn(move || providers.drain_one(signal, stops, limit)), None);
        let wait = |(_, answer, result): &mut (_, mpsc::Receiver<_>, Option<OTelSdkResult>), limit: Duration| {
            *result = result.take().or_else(|| answer.recv_timeout(limit.saturating_sub(start.elapsed())).ok());
        };
        let mut others = [TRACES, LOGS].map(|signal| begin(signal, self.clone()));
        others.iter_mut().for_each(|flush| wait(flush, limit / 2));
        let has_given_up = self.links.iter().any(|link| link.signal != METRICS && link.is_late());
        let mut metrics = begin(METRICS, self.clone());
        others.iter_mut().for_each(|flush| wait(flush, limit.saturating_add(LAST_CHANCE)));
        wait(&mut metrics, if has_given_up { start.elapsed() } else { limit }.saturating_add(LAST_CHANCE));

        let mut problems = unsettled.or_else(|_| stores.recv()).unwrap_or_default();
        for (signal, _, result) in others.into_iter().chain([metrics]) {
            let (is_late, before) = (!matches!(result, Some(Ok(()))), problems.len());
            for link in self.links.iter().filter(|link| link.signal == signal) {
                if stops {
                    link.close(is_late);
                }
                link.warn_of_loss();
                problems.extend(link.problem(is_late));
            }
            match result {
                Some(Ok(()) | Err(OTelSdkError::AlreadyShutdown)) => {}
                _ if problems.len() > before => {}
                Some(Err(error)) => problems.push(format!("{}: {error}", signal.name)),
                None => problems.push(format!("{}: timed out", signal.name)),
            }
        }
        if let Some(parts) = self.parts.clone().filter(|_| stops) {
            // The links are closed, so the collection that a provider makes as it stops goes nowhere.
            spawn(move || parts.all().for_each(|part| drop(part.shutdown())));
        }
        ExportError::of(problems, &self.links)
    }

    fn drain_one(&self, signal: Signal, stops: bool, limit: Duration) -> OTelSdkResult {
        let stops = stops && self.is_ours(signal);
        match (signal, self) {
            (TRACES, Self { tracer: Some(tracer), console, .. }) => {
                let result = if stops { tracer.shutdown() } else { tracer.force_flush() };
                result.and(console.as_ref().map_or(Ok(()), SpanExporter::force_flush))
            }
            (LOGS, Self { logger: Some(logger), .. }) if stops => logger.shutdown(),
            (LOGS, Self { logger: Some(logger), .. }) => logger.force_flush(),
            (METRICS, Self { meter: Some(meter), .. }) => self.flush_metrics(meter, limit),
            _ => Ok(()),
        }
    }

    /// A meter provider's shutdown waits five seconds at most, and its flush has no limit. So flushes take turns, and
    /// one that is out of time before its turn leaves no thread behind.
    fn flush_metrics(&self, meter: &SdkMeterProvider, limit: Duration) -> OTelSdkResult {
        let start = Instant::now();
        loop {
            match self.flushing_metrics.try_lock() {
                Err(TryLockError::WouldBlock) if start.elapsed() > limit => return Err(OTelSdkError::Timeout(limit)),
                Err(TryLockError::WouldBlock) => thread::sleep(LOOK_AGAIN),
                _turn => return self.parts.as_ref().map_or_else(|| meter.force_flush(), Parts::force_flush),
            }
        }
    }
}

/// A job whose thread cannot start never answers, which is reported as a timeout.
fn spawn<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> mpsc::Receiver<T> {
    let (sender, answer) = mpsc::channel();
    _ = thread::Builder::new().name("tower-genai-flush".to_owned()).spawn(move || sender.send(job()));
    answer
}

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

    fn of(problems: Vec<String>, links: &[Arc<Link>]) -> Result<(), Self> {
        let count = |signal, is_stripped: bool| {
            let is_wanted = |reason: &Reason| (*reason == Reason::CONTENT_SHED) == is_stripped;
            let of = |link: &Arc<Link>| {
                lock(&link.standing).lost.iter().filter(|(why, _)| is_wanted(why)).map(|(_, (count, _))| count).sum()
            };
            // The console and OTLP each have a copy of every item, so their counts are not added.
            links.iter().filter(|link| link.signal == signal).map(of).max().unwrap_or(0)
        };
        let [spans, data_points, log_records] = [TRACES, METRICS, LOGS].map(|signal| count(signal, false));
        let (problems, stripped) = (problems.join("; "), count(TRACES, true) + count(LOGS, true));
        if problems.is_empty() { Ok(()) } else { Err(Self { problems, spans, data_points, log_records, stripped }) }
    }
}
crate::model::debug_as_text!(ExportError);
