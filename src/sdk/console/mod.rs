mod forest;
#[cfg(feature = "otlp")]
mod lines;
#[cfg(feature = "testing")]
pub(super) mod plain;
mod row;
mod table;
mod text;

use std::{
    env,
    io::{self, IsTerminal, Write},
    sync::{Arc, Mutex},
    time::Duration,
};

use opentelemetry_sdk::{
    error::{OTelSdkError, OTelSdkResult},
    trace::{SpanData, SpanExporter},
};

use self::forest::Forest;
#[cfg(feature = "otlp")]
pub(super) use self::text::printable;
use crate::unwind::lock;

/// Prints each trace as a tree, with durations, tokens, cost and errors.
///
/// ```text
/// trace 4bf92f3577b34da6a3ce929d0e0e4736    time  tokens in   out         cost
/// invoke_agent researcher                 1.41 s     (1,204)  (88)  ($0.000233)
/// ├── chat gpt-4o-mini                    520 ms        512    24    $0.000091
/// ├── execute_tool search                  10 ms                                 ✗ timeout
/// └── chat gpt-4o-mini                    880 ms        692    64    $0.000142   400 cached
/// total (session s-42)                                1,204    88    $0.000233
/// ```
///
/// Figures in brackets are counted on other spans, and are not in the total. GenAI and OpenInference names are both
/// read. No content is printed, and control characters in names are replaced.
///
/// A tree appears when its root in this process ends. Spans whose parent has not arrived wait for
/// [`force_flush`](SpanExporter::force_flush) or shutdown, or until 10,000 are waiting. The SDK's processors do not
/// pass a flush on to their exporter, so keep a clone to call it on; clones share their state.
#[derive(Clone)]
pub struct ConsoleExporter {
    waiting: Arc<Mutex<Forest>>,
    writer: Arc<Mutex<dyn Write + Send>>,
    color: bool,
}

impl ConsoleExporter {
    /// Prints to `writer`, without colour.
    pub fn new(writer: impl Write + Send + 'static) -> Self {
        Self { waiting: Arc::default(), writer: Arc::new(Mutex::new(writer)), color: false }
    }

    /// Prints to standard output, in colour if that is a terminal and `NO_COLOR` is not set.
    pub fn stdout() -> Self {
        Self::new(io::stdout()).color(wants_color(&io::stdout()))
    }

    /// Prints to standard error, in colour if that is a terminal and `NO_COLOR` is not set.
    pub fn stderr() -> Self {
        Self::new(io::stderr()).color(wants_color(&io::stderr()))
    }

    /// Turns colour on or off.
    #[must_use]
    pub fn color(mut self, color: bool) -> Self {
        self.color = color;
        self
    }

    pub(super) fn add(&self, spans: &[SpanData]) -> OTelSdkResult {
        let trees: Vec<_> = spans.iter().flat_map(|span| lock(&self.waiting).add(span, self.color)).collect();
        trees.iter().try_for_each(|tree| self.print(tree))
    }

    /// One write, so that other output does not land in the middle.
    fn print(&self, text: &str) -> OTelSdkResult {
        let mut writer = lock(&self.writer);
        match writer.write_all(text.as_bytes()).and_then(|()| writer.flush()) {
            // A reader such as `head` has seen all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.map_err(|error| OTelSdkError::InternalFailure(format!("cannot print: {error}"))),
        }
    }
}

impl SpanExporter for ConsoleExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.add(&batch)
    }

    fn force_flush(&self) -> OTelSdkResult {
        let orphans = lock(&self.waiting).take_all(self.color);
        orphans.iter().try_for_each(|tree| self.print(tree))
    }

    fn shutdown_with_timeout(&self, _timeout: Duration) -> OTelSdkResult {
        self.force_flush()
    }
}

crate::model::opaque_debug!(ConsoleExporter);

fn wants_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}
