//! Holds spans or log records until an exporter has delivered them, and divides them among its exports.
//!
//! The SDK's batch processors bound their queue by count, drop a batch that fails, and tell nobody how much is gone.

use std::{
    io,
    sync::{
        Arc, Condvar, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use opentelemetry::{Context, InstrumentationScope, logs::Severity, trace::Span as _};
use opentelemetry_sdk::{
    error::{OTelSdkError, OTelSdkResult},
    logs::{LogProcessor, SdkLogRecord},
    trace::{Span, SpanData, SpanProcessor},
};

use super::{
    AttributeLimits, Item, Link, Log, Reason, Reply, Sender,
    backlog::{Backlog, Tag},
};
use crate::unwind::lock;

/// Collectors take 4 MiB by default. The rest is room for the resource and the scopes.
const MAX_REQUEST_BYTES: usize = 7 << 19;
/// A failure may or may not be about size, so later requests shrink no further than this, and grow again.
const SMALL_REQUEST_BYTES: usize = 128 << 10;
/// An export leaves before its time once this many items or bytes wait.
const ENOUGH: (usize, usize) = (512, 1 << 20);
/// An export that fails while others succeed is divided into this many.
const PIECES: usize = 8;
/// An item that fails alone with this many strikes is the cause of its failures.
const MAX_STRIKES: u8 = 3;

#[derive(Clone, Copy)]
pub(in crate::sdk) struct Batching {
    pub(in crate::sdk) delay: Duration,
    pub(in crate::sdk) queue_bytes: usize,
    pub(in crate::sdk) queue_items: usize,
    pub(in crate::sdk) batch_items: usize,
}

/// A queue as the SDK's span processor or log processor.
pub(in crate::sdk) struct Processor<T> {
    queue: Arc<Queue<T>>,
    limits: AttributeLimits,
    /// Spans that have started and not ended.
    open: AtomicUsize,
}

struct Queue<T> {
    link: Arc<Link>,
    batching: Batching,
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    backlog: Backlog<T>,
    sending: Vec<Tag>,
    /// Items numbered below this are sent without waiting for more.
    due_before: u64,
    is_worker_asleep: bool,
    is_closed: bool,
}

impl<T: Item> Processor<T> {
    /// Exports run on a thread of their own, until the processor is shut down.
    pub(in crate::sdk) fn start(
        link: Arc<Link>,
        sender: Sender<[T]>,
        batching: Batching,
        limits: AttributeLimits,
    ) -> io::Result<Self> {
        let state = State {
            backlog: Backlog::new(),
            sending: Vec::new(),
            due_before: 0,
            is_worker_asleep: false,
            is_closed: false,
        };
        let queue = Arc::new(Queue { link, batching, state: Mutex::new(state), changed: Condvar::new() });
        let worker = Arc::clone(&queue);
        thread::Builder::new().name("tower-genai-export".to_owned()).spawn(move || worker.run(&sender))?;
        Ok(Self { queue, limits, open: AtomicUsize::new(0) })
    }

    /// Waits for the items that are here now. With `closes`, whatever is left is lost.
    fn drain(&self, closes: bool) -> OTelSdkResult {
        let (Queue { link, state, changed, .. }, start) = (&*self.queue, Instant::now());
        let mut state = lock(state);
        let before = state.backlog.next_turn;
        state.due_before = before;
        changed.notify_all();
        let is_waiting = |state: &mut State<T>| state.tags().any(|tag| tag.number < before) && !link.gives_up(start);
        state = changed
            .wait_timeout_while(state, link.patience.total, is_waiting)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
        let left = state.tags().filter(|tag| closes || tag.number < before).count();
        lock(&link.standing).waiting = if state.is_closed { 0 } else { left };
        if closes {
            link.lose(Reason::OPEN, self.open.load(Relaxed), "");
            link.close(true);
            (state.backlog, state.is_closed) = (Backlog::new(), true);
            changed.notify_all();
        }
        link.problem(true).map_or(Ok(()), |problem| Err(OTelSdkError::InternalFailure(problem)))
    }
}

impl<T: Item> State<T> {
    fn tags(&self) -> impl Iterator<Item = &Tag> {
        self.sending.iter().chain(self.backlog.tags())
    }
}

impl<T: Item> Queue<T> {
    /// Runs on the application's threads, so it does no I/O and calls no hook.
    fn push(&self, mut item: T) {
        let (mut weight, max_bytes) = (item.weigh(), MAX_REQUEST_BYTES.min(self.batching.queue_bytes));
        if weight.bytes > max_bytes {
            weight = item.without_content();
            if weight.bytes > max_bytes {
                return self.link.lose(Reason::TOO_LARGE, 1, "");
            }
            self.link.lose(Reason::CONTENT_SHED, 1, "");
        }
        let mut state = lock(&self.state);
        if !state.is_closed {
            state.backlog.add(item, weight);
            self.keep_bounds(&mut state.backlog);
        }
        if state.is_worker_asleep && self.has_enough(&state.backlog) {
            state.is_worker_asleep = false;
            self.changed.notify_all();
        }
    }

    fn keep_bounds(&self, backlog: &mut Backlog<T>) {
        let Batching { queue_bytes, queue_items, .. } = self.batching;
        while backlog.bytes > queue_bytes && backlog.shed_content() {
            self.link.lose(Reason::CONTENT_SHED, 1, "");
        }
        while (backlog.bytes > queue_bytes || backlog.len > queue_items) && backlog.evict() {
            self.link.lose(Reason::QUEUE_FULL, 1, "");
        }
    }

    fn has_enough(&self, backlog: &Backlog<T>) -> bool {
        let Batching { delay, queue_items, queue_bytes, batch_items } = self.batching;
        let items = if delay.is_zero() { 1 } else { ENOUGH.0.min(batch_items).min(queue_items.div_ceil(2)) };
        backlog.len >= items || backlog.bytes > ENOUGH.1.min(queue_bytes / 4)
    }

    /// Waits until it is time for an export. There is none once the queue is closed.
    fn next(&self, max_items: usize, max_bytes: usize) -> Option<Vec<T>> {
        let delay = if self.batching.delay.is_zero() { Duration::MAX } else { self.batching.delay };
        let is_idle = |state: &mut State<T>| {
            let is_due = self.has_enough(&state.backlog) || state.tags().any(|tag| tag.number < state.due_before);
            state.is_worker_asleep = !is_due && !state.is_closed;
            state.is_worker_asleep
        };
        let waited = self.changed.wait_timeout_while(lock(&self.state), delay, is_idle);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        state.due_before = state.backlog.next_turn;
        let (items, tags) = state.backlog.take(max_items, max_bytes);
        state.sending = tags;
        (!state.is_closed).then_some(items)
    }

    fn run(&self, sender: &Sender<[T]>) {
        // The HTTP stack's own spans and logs would be exported, and cause more.
        let _suppressed = Context::enter_telemetry_suppressed_scope();
        let (mut max_items, mut max_bytes) = (self.batching.batch_items, MAX_REQUEST_BYTES);
        while let Some(mut items) = self.next(max_items, max_bytes) {
            if !items.is_empty() {
                let reply = self.link.send(sender, &items);
                // One item alone finds out whether the backend is down, at little cost to either side.
                let is_in_doubt = matches!(reply, Reply::Failed(_) | Reply::Lost(Reason::UNANSWERED, _));
                max_items = if is_in_doubt { 1 } else { self.batching.batch_items };
                self.settle(reply, &mut items, &mut max_bytes);
            }
            self.link.warn_of_loss();
            // Only now does a flush go on, so that the process does not end in the middle of the warning.
            lock(&self.state).sending.clear();
            self.changed.notify_all();
        }
    }

    /// Takes back the items that are to be sent again, and leaves the rest to be freed outside the lock.
    fn settle(&self, reply: Reply, items: &mut Vec<T>, max_bytes: &mut usize) {
        let (mut state, count) = (lock(&self.state), items.len());
        let (mut tags, accepted) = (state.sending.clone(), lock(&self.link.standing).accepted);
        *max_bytes = match reply {
            Reply::Lost(Reason::TOO_LARGE | Reason::UNANSWERED, _) => tags.iter().map(|tag| tag.weight.bytes / 2).sum(),
            _ => *max_bytes + *max_bytes / 8,
        }
        .clamp(SMALL_REQUEST_BYTES, MAX_REQUEST_BYTES);
        let is_kept = match &reply {
            Reply::Lost(Reason::TOO_LARGE, _) if count > 1 => {
                tags.iter_mut().for_each(|tag| tag.max_company = Some(count / 2));
                true
            }
            Reply::Lost(Reason::TOO_LARGE, _) if tags[0].weight.has_content => {
                tags[0].weight = items[0].without_content();
                self.link.lose(Reason::CONTENT_SHED, 1, "");
                true
            }
            Reply::Failed(cause) => {
                for tag in &mut tags {
                    if tag.failed_at.replace(accepted).is_some_and(|before| before < accepted) {
                        (tag.strikes, tag.max_company) = (tag.strikes.saturating_add(1), Some(count.div_ceil(PIECES)));
                    }
                }
                let is_culprit = count == 1 && tags[0].strikes >= MAX_STRIKES;
                self.link.lose(Reason::REFUSED, is_culprit.into(), cause);
                !is_culprit
            }
            reply => matches!(reply, Reply::Busy(..)),
        };
        if is_kept {
            items.drain(..).zip(tags).for_each(|(item, tag)| state.backlog.push(item, tag));
            state.sending.clear();
            self.keep_bounds(&mut state.backlog);
        } else {
            self.link.count(&reply, count);
        }
    }
}

impl SpanProcessor for Processor<SpanData> {
    fn on_start(&self, span: &mut Span, _: &Context) {
        self.open.fetch_add(span.span_context().is_sampled().into(), Relaxed);
    }

    fn on_end(&self, mut span: SpanData) {
        if span.span_context.is_sampled() {
            self.limits.apply_to_span(&mut span);
            self.queue.push(span);
            // A span that reaches a closed queue has been counted as open.
            self.open.fetch_sub(1, Relaxed);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.drain(false)
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        self.drain(true)
    }
}

impl LogProcessor for Processor<Log> {
    fn emit(&self, record: &mut SdkLogRecord, scope: &InstrumentationScope) {
        self.queue.push((self.limits.applied_to_log(record), scope.clone()));
    }

    /// A closed queue drops records and nobody is left to report it, so the caller is told beforehand.
    fn event_enabled(&self, _: Severity, _: &str, _: Option<&str>) -> bool {
        !lock(&self.queue.state).is_closed
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.drain(false)
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        self.drain(true)
    }
}

crate::model::opaque_debug!(Processor<T>);
