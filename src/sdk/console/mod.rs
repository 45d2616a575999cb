mod table;

use std::{
    collections::{HashMap, HashSet},
    env,
    io::{self, IsTerminal, Write},
    sync::{Arc, Mutex},
    time::Duration,
};

use opentelemetry::{SpanId, TraceId};
use opentelemetry_sdk::{
    error::{OTelSdkError, OTelSdkResult},
    trace::{SpanData, SpanExporter},
};

use self::table::Row;
use super::shards::SpanKey;
use crate::unwind::lock;

const MAX_WAITING: usize = 10_000;
/// In characters. Deeper spans are indented no further, which keeps the output linear in their number.
const MAX_INDENT: usize = 96;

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
/// read. No content is printed, and control characters in names are replaced. See `docs/export.md`.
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
crate::model::opaque_debug!(ConsoleExporter);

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
        self.print(spans.iter().map(|span| lock(&self.waiting).add(span, self.color)).collect())
    }

    /// One write, so that other output does not land in the middle.
    pub(super) fn print(&self, text: String) -> OTelSdkResult {
        let Some(mut writer) = (!text.is_empty()).then(|| lock(&self.writer)) else { return Ok(()) };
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
        self.print(orphans)
    }

    fn shutdown_with_timeout(&self, _timeout: Duration) -> OTelSdkResult {
        self.force_flush()
    }
}

fn wants_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// At most `limit` characters of `text`, with none that could steer a terminal or reorder a line.
pub(super) fn printable(text: &str, limit: usize) -> String {
    // The line and paragraph separators, and the bidirectional marks, overrides and isolates.
    let reorders =
        |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let chars = text.chars().map(|c| if c.is_control() || reorders(c) { char::REPLACEMENT_CHARACTER } else { c });
    chars.take(limit).chain(text.chars().nth(limit).map(|_| '…')).collect()
}

/// One tree for each root, the oldest first, and then the spans whose parent is missing. It has no colour.
#[cfg(feature = "testing")]
pub(crate) fn render_trees(mut spans: Vec<SpanData>) -> String {
    // A root takes the spans that came before it, and a child can outlive its root.
    spans.sort_by_key(|span| (span.parent_span_id == SpanId::INVALID, span.start_time));
    let mut forest = Forest::default();
    spans.iter().map(|span| forest.add(span, false)).collect::<String>() + &forest.take_all(false)
}

/// Ended spans that wait for their root, by parent.
#[derive(Default)]
struct Forest {
    children: HashMap<SpanKey, Vec<Row>>,
    len: usize,
}

impl Forest {
    /// Adds a span, and gives what is to be printed now.
    fn add(&mut self, span: &SpanData, color: bool) -> String {
        let (trace, row) = (span.span_context.trace_id(), Row::new(span));
        if span.parent_span_id == SpanId::INVALID || span.parent_span_is_remote {
            return table::render(trace, &self.take_tree(trace, vec![row]), false, color);
        }
        self.children.entry((trace, span.parent_span_id)).or_default().push(row);
        self.len += 1;
        if self.len < MAX_WAITING { String::new() } else { self.take_all(color) }
    }

    /// Everything that waits, as one table for each missing parent, the oldest first.
    fn take_all(&mut self, color: bool) -> String {
        let present = self.children.iter().flat_map(|(&(trace, _), rows)| rows.iter().map(move |row| (trace, row.id)));
        let present: HashSet<_> = present.collect();
        let mut orphans = Vec::from_iter(self.children.extract_if(|parent, _| !present.contains(parent)));
        orphans.sort_by_cached_key(|(_, rows)| rows.iter().map(|row| row.start).min());
        let render = |((trace, _), tops)| table::render(trace, &self.take_tree(trace, tops), true, color);
        let tables = orphans.into_iter().map(render).collect();
        *self = Self::default();
        tables
    }

    /// Depth first, without recursion, since nothing limits the depth of a trace.
    fn take_tree(&mut self, trace: TraceId, mut tops: Vec<Row>) -> Vec<Row> {
        tops.sort_by_key(|row| row.start);
        let (mut stack, mut rows) =
            (Vec::from_iter(tops.into_iter().rev().map(|row| (row, String::new()))), Vec::new());
        while let Some((mut row, indent)) = stack.pop() {
            let mut children = self.children.remove(&(trace, row.id)).unwrap_or_default();
            self.len -= children.len();
            // The sum over one child only repeats the next line.
            if row.shows_sum && children.len() == 1 {
                row.line.cells[2..].fill(String::new());
            }
            children.sort_by_key(|child| child.start);
            for (from_last, mut child) in children.into_iter().rev().enumerate() {
                let (branch, beneath) = if from_last == 0 { ("└── ", "    ") } else { ("├── ", "│   ") };
                child.line.cells[0].insert_str(0, &(indent.clone() + branch));
                stack.push((child, indent.chars().chain(beneath.chars()).take(MAX_INDENT).collect()));
            }
            rows.push(row);
        }
        rows
    }
}
