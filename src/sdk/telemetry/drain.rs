//! Flushes or stops the providers: traces and logs side by side, and then metrics, which tell of the others' losses.
//!
//! A provider's flush blocks and may have no time limit. So each gets a thread, which is left behind if it is late.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use opentelemetry_sdk::{
    error::{OTelSdkError, OTelSdkResult},
    logs::SdkLoggerProvider,
    metrics::SdkMeterProvider,
    trace::{SdkTracerProvider, SpanExporter},
};

use super::ExportError;
use crate::{
    layer::chat::read_on::{LOOK_AGAIN, LateStream},
    sdk::{
        ConsoleExporter,
        export::{Link, Parts, Signal},
    },
    usage::store::BudgetStore,
};

/// What metrics get beyond the time limit, and all that they get once another signal has given up.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// The providers that `Telemetry` answers for. Those that it made have links, and the application's have none.
#[derive(Clone, Default)]
pub(super) struct Providers {
    pub(super) tracer: Option<SdkTracerProvider>,
    pub(super) meter: Option<SdkMeterProvider>,
    pub(super) logger: Option<SdkLoggerProvider>,
    pub(super) parts: Option<Parts>,
    pub(super) links: Vec<Arc<Link>>,
    /// It holds spans whose root has not ended.
    pub(super) console: Option<ConsoleExporter>,
    pub(super) time_limit: Duration,
}

impl Providers {
    pub(super) fn is_ours(&self, signal: Signal) -> bool {
        self.links.iter().any(|link| link.signal == signal)
    }

    pub(super) fn drain(self, stops: bool) -> Result<(), ExportError> {
        let start = Instant::now();
        // A stream that its caller dropped at the finish reason has a span that is about to end.
        let is_on = self.tracer.is_some() || self.meter.is_some() || self.logger.is_some();
        for stream in LateStream::all(None).iter().filter(|_| is_on) {
            while !stream.has_ended() {
                thread::sleep(LOOK_AGAIN);
            }
        }
        let unsettled = BudgetStore::flush_all();
        let mut results = [None, None, None];
        let (sender, finished) = mpsc::channel();
        let signals = [Signal::TRACES, Signal::LOGS, Signal::METRICS];
        let begin = |index: usize| {
            let (providers, sender) = (self.clone(), sender.clone());
            spawn(move || drop(sender.send((index, providers.drain_one(signals[index], stops)))));
        };
        let mut wait_for = |count: usize, limit: Duration| {
            while results[..count].iter().any(Option::is_none)
                && let Ok((index, result)) = finished.recv_timeout(limit.saturating_sub(start.elapsed()))
            {
                results[index] = Some(result);
            }
        };
        (0..2).for_each(begin);
        wait_for(2, self.time_limit / 2);
        let has_given_up = self.links.iter().any(|link| link.signal != Signal::METRICS && link.is_late());
        begin(2);
        wait_for(2, self.time_limit.saturating_add(LAST_CHANCE));
        wait_for(3, if has_given_up { start.elapsed() } else { self.time_limit }.saturating_add(LAST_CHANCE));

        let mut problems = Vec::from_iter(unsettled.map(|error| format!("what was spent: {error}")));
        for (signal, result) in signals.into_iter().zip(results) {
            let is_late = !matches!(result, Some(Ok(())));
            let links = self.links.iter().filter(|link| link.signal == signal);
            links.clone().filter(|_| stops).for_each(|link| link.close(is_late));
            links.clone().for_each(|link| link.warn_of_loss());
            let mut found: Vec<_> = links.filter_map(|link| link.problem(is_late)).collect();
            match result {
                Some(Ok(()) | Err(OTelSdkError::AlreadyShutdown)) => {}
                _ if !found.is_empty() => {}
                Some(Err(error)) => found.push(format!("{}: {error}", signal.name)),
                None => found.push(format!("{}: timed out", signal.name)),
            }
            problems.append(&mut found);
        }
        if let Some(parts) = self.parts.filter(|_| stops) {
            // The links are closed, so the collection that a provider makes as it stops goes nowhere.
            spawn(move || parts.further().chain([&parts.first]).for_each(|part| drop(part.shutdown())));
        }
        ExportError::of(problems, &self.links)
    }

    fn drain_one(&self, signal: Signal, stops: bool) -> OTelSdkResult {
        let stops = stops && self.is_ours(signal);
        match (signal, self) {
            (Signal::TRACES, Self { tracer: Some(tracer), console, .. }) => {
                let result = if stops { tracer.shutdown() } else { tracer.force_flush() };
                result.and(console.as_ref().map_or(Ok(()), SpanExporter::force_flush))
            }
            (Signal::LOGS, Self { logger: Some(logger), .. }) if stops => logger.shutdown(),
            (Signal::LOGS, Self { logger: Some(logger), .. }) => logger.force_flush(),
            // A meter provider's shutdown waits five seconds at most, and its flush has no such limit.
            (Signal::METRICS, Self { parts: Some(parts), .. }) => parts.force_flush(),
            (Signal::METRICS, Self { meter: Some(meter), .. }) => meter.force_flush(),
            _ => Ok(()),
        }
    }
}

/// A job whose thread cannot start never answers, which is reported as a timeout.
pub(super) fn spawn(job: impl FnOnce() + Send + 'static) {
    let _ = thread::Builder::new().name("tower-genai-flush".to_owned()).spawn(job);
}
