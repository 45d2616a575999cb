//! Holds spans or log records until an exporter has delivered them, and divides them among its exports.
//!
//! The SDK's batch processors bound their queue by count, drop a batch that fails, and tell nobody how much is gone.

use std::{
    collections::VecDeque,
    io, mem,
    sync::{Arc, Condvar, Mutex, PoisonError, atomic::Ordering::Relaxed},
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
    item::{AttributeLimits, Item, Log},
    link::{CONSOLE, FLUSH_TIMEOUT, LOGS, Link, Outlet, Reason, Reply, Sender},
    variables,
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
/// The lanes before `UNSORTED` go from the least valuable: plain items, those with content, with usage, with both.
const CONTENT: usize = 1;
const USAGE: usize = 2;
const UNSORTED: usize = 4;
/// No item's worth is read while exports keep up. Beyond this many it is, so that no one call has to sort them all.
const MAX_UNSORTED: usize = 1024;

/// The SDK's span processor or log processor.
pub(super) struct Processor<T>(Arc<Queue<T>>);
crate::model::opaque_debug!(Processor<T>);

struct Queue<T> {
    link: Arc<Link>,
    limits: AttributeLimits,
    max_items: usize,
    max_bytes: usize,
    /// [`ENOUGH`], as the settings lower it.
    enough: (usize, usize),
    backlog: Mutex<Backlog<T>>,
    changed: Condvar,
}

struct Backlog<T> {
    lanes: [VecDeque<(T, Tag)>; UNSORTED + 1],
    sending: Vec<Tag>,
    /// The last export's items. Each new item frees one, since allocators are slow to take memory back from another thread.
    spent: Vec<T>,
    bytes: usize,
    next_turn: u64,
    /// Items numbered below this are sent without waiting for more.
    due_before: u64,
    is_closed: bool,
}

#[derive(Clone, Copy, Default)]
struct Tag {
    /// The item's first turn.
    number: u64,
    /// The order of sending. An item that comes back takes a new turn, so that it blocks no other.
    turn: u64,
    bytes: usize,
    /// How many exports the backend had taken when one that held this item last failed.
    failed_at: Option<u64>,
    /// How many times such an export has failed again, though the backend took others in between.
    strikes: u8,
    /// The most items that it may be sent with.
    max_company: Option<usize>,
}

impl<T: Item> Processor<T> {
    /// Exports run on a thread of their own, until the processor is shut down.
    pub(super) fn start((link, sender): Outlet<[T]>, max_bytes: usize, limits: AttributeLimits) -> io::Result<Self> {
        let name = |option| format!("{}_{option}", link.signal.processor);
        let count = |option| variables::positive(&name(option)).map_or(usize::MAX, |count| count as usize);
        let (max_items, batch) = (count("MAX_QUEUE_SIZE"), count("MAX_EXPORT_BATCH_SIZE"));
        let (items, delay) = match variables::milliseconds(&name("SCHEDULE_DELAY")) {
            // Someone is watching.
            _ if link.place == CONSOLE => (ENOUGH.0, Duration::from_millis(100)),
            // Each item starts an export, and the timer only frees the last one.
            Some(Duration::ZERO) => (1, Duration::from_secs(1)),
            delay => (ENOUGH.0, delay.unwrap_or(Duration::from_secs(if link.signal == LOGS { 1 } else { 5 }))),
        };
        let enough = (items.min(batch).min(max_items.div_ceil(2)), ENOUGH.1.min(max_bytes / 4));
        let (lanes, sending, spent, changed) = Default::default();
        let backlog = Backlog { lanes, sending, spent, bytes: 0, next_turn: 0, due_before: 0, is_closed: false }.into();
        let queue = Arc::new(Queue { link, limits, max_items, max_bytes, enough, backlog, changed });
        let worker = Arc::clone(&queue);
        thread::Builder::new()
            .name("tower-genai-export".to_owned())
            .spawn(move || worker.run(&sender, batch, delay))?;
        Ok(Self(queue))
    }
}

impl<T: Item> Queue<T> {
    /// Runs on the application's threads, so it does no I/O and calls no hook.
    fn push(&self, mut item: T) {
        let (mut bytes, most) = (item.bytes(), MAX_REQUEST_BYTES.min(self.max_bytes));
        if bytes > most {
            item.shed_content();
            bytes = item.bytes();
            if bytes > most {
                return self.link.lose(Reason::TOO_LARGE, 1, "");
            }
            self.link.lose(Reason::CONTENT_SHED, 1, "");
        }
        let mut backlog = lock(&self.backlog);
        let (number, had_enough) = (backlog.next_turn, self.has_enough(&backlog));
        backlog.push(item, Tag { number, bytes, ..Tag::default() });
        self.keep_bounds(&mut backlog);
        if !had_enough && self.has_enough(&backlog) {
            self.changed.notify_all();
        }
        let spent = backlog.spent.pop();
        // The lock goes first, so that no other call waits while the item is freed.
        drop((backlog, spent));
    }

    /// Gives up content first, and then the least valuable items.
    fn keep_bounds(&self, backlog: &mut Backlog<T>) {
        while backlog.bytes > self.max_bytes || backlog.len() > self.max_items {
            backlog.sort_all_but(0);
            if backlog.bytes > self.max_bytes
                && let Some((mut item, tag)) = backlog.pop(CONTENT).or_else(|| backlog.pop(USAGE + CONTENT))
            {
                item.shed_content();
                let bytes = item.bytes();
                backlog.push(item, Tag { bytes, ..tag });
                self.link.lose(Reason::CONTENT_SHED, 1, "");
            } else {
                (0..UNSORTED).find_map(|lane| backlog.pop(lane));
                self.link.lose(Reason::QUEUE_FULL, 1, "");
            }
        }
    }

    fn has_enough(&self, backlog: &Backlog<T>) -> bool {
        backlog.len() >= self.enough.0 || backlog.bytes > self.enough.1
    }

    fn run(&self, sender: &Sender<[T]>, batch: usize, delay: Duration) {
        // The HTTP stack's own spans and logs would be exported, and cause more.
        let _suppressed = Context::enter_telemetry_suppressed_scope();
        let (mut max_items, mut max_bytes) = (batch, MAX_REQUEST_BYTES);
        while let Some(mut items) = self.next(delay, max_items, max_bytes) {
            if !items.is_empty() {
                let (reply, cause) = self.link.send(sender, &items);
                // One item alone finds out whether the backend is down, at little cost to either side.
                max_items = if matches!(reply, Reply::Failed | Reply::Lost(Reason::UNANSWERED)) { 1 } else { batch };
                let shrinks = matches!(reply, Reply::Lost(Reason::TOO_LARGE | Reason::UNANSWERED));
                let wanted = if shrinks { items.iter().map(T::bytes).sum::<usize>() / 2 } else { max_bytes / 8 * 9 };
                max_bytes = wanted.clamp(SMALL_REQUEST_BYTES, MAX_REQUEST_BYTES);
                self.settle(&mut items, reply, &cause);
            }
            self.link.warn_of_loss();
            // Only now does a flush go on, so that the process does not end in the middle of the warning.
            lock(&self.backlog).sending.clear();
            let _unfreed = mem::replace(&mut lock(&self.backlog).spent, items);
            self.changed.notify_all();
        }
        lock(&self.backlog).spent.clear();
    }

    /// Waits until it is time for an export. There is none once the queue is closed.
    fn next(&self, delay: Duration, max_items: usize, max_bytes: usize) -> Option<Vec<T>> {
        let is_due = |backlog: &Backlog<T>| backlog.before(backlog.due_before).next().is_some();
        let is_idle = |backlog: &mut Backlog<T>| !(backlog.is_closed || self.has_enough(backlog) || is_due(backlog));
        let waited = self.changed.wait_timeout_while(lock(&self.backlog), delay, is_idle);
        let mut backlog = waited.unwrap_or_else(PoisonError::into_inner).0;
        (!backlog.is_closed).then(|| backlog.take(max_items, max_bytes))
    }

    /// Takes back the items that are to be sent again, and leaves the rest to be freed outside the lock.
    fn settle(&self, items: &mut Vec<T>, reply: Reply, cause: &str) {
        let (mut backlog, count) = (lock(&self.backlog), items.len());
        let (tags, taken) = (&mut backlog.sending, lock(&self.link.standing).taken);
        match reply {
            Reply::Lost(Reason::TOO_LARGE) if count > 1 => {
                tags.iter_mut().for_each(|tag| tag.max_company = Some(count / 2));
            }
            Reply::Lost(Reason::TOO_LARGE) if items[0].has_content() => {
                items[0].shed_content();
                tags[0].bytes = items[0].bytes();
                self.link.lose(Reason::CONTENT_SHED, 1, "");
            }
            Reply::Failed => {
                for tag in tags.iter_mut() {
                    if tag.failed_at.replace(taken).is_some_and(|before| before < taken) {
                        (tag.strikes, tag.max_company) = (tag.strikes.saturating_add(1), Some(count.div_ceil(PIECES)));
                    }
                }
                if count == 1 && tags[0].strikes >= MAX_STRIKES {
                    return self.link.lose(Reason::REFUSED, 1, cause);
                }
            }
            Reply::Busy(_) => {}
            _ => return self.link.count(reply, count, cause),
        }
        items.drain(..).zip(mem::take(tags)).for_each(|(item, tag)| backlog.push(item, tag));
        self.keep_bounds(&mut backlog);
    }

    /// Waits for the items that are here now. With `closes`, whatever is left is lost.
    fn drain(&self, closes: bool) -> OTelSdkResult {
        let (link, start, mut backlog) = (&self.link, Instant::now(), lock(&self.backlog));
        let (before, timeout) = (backlog.next_turn, link.flush_timeout.unwrap_or(FLUSH_TIMEOUT));
        backlog.due_before = before;
        self.changed.notify_all();
        let is_waiting = |backlog: &mut Backlog<T>| backlog.before(before).next().is_some() && !link.gives_up(start);
        backlog =
            self.changed.wait_timeout_while(backlog, timeout, is_waiting).unwrap_or_else(PoisonError::into_inner).0;
        lock(&link.standing).waiting = backlog.before(if closes { u64::MAX } else { before }).count();
        if closes {
            link.lose(Reason::OPEN, link.open.load(Relaxed), "");
            link.close(true);
            (backlog.lanes, backlog.bytes, backlog.is_closed) = (Default::default(), 0, true);
            self.changed.notify_all();
        }
        link.problem(true).map_or(Ok(()), |problem| Err(OTelSdkError::InternalFailure(problem)))
    }
}

impl<T: Item> Backlog<T> {
    fn len(&self) -> usize {
        self.lanes.iter().map(VecDeque::len).sum()
    }

    /// The items that are numbered below `number`, and are waiting or being sent.
    fn before(&self, number: u64) -> impl Iterator<Item = &Tag> {
        let waiting = self.lanes.iter().flatten().map(|(_, tag)| tag);
        self.sending.iter().chain(waiting).filter(move |tag| tag.number < number)
    }

    fn push(&mut self, item: T, tag: Tag) {
        if !self.is_closed {
            self.lanes[UNSORTED].push_back((item, Tag { turn: self.next_turn, ..tag }));
            (self.next_turn, self.bytes) = (self.next_turn + 1, self.bytes + tag.bytes);
            self.sort_all_but(MAX_UNSORTED);
        }
    }

    fn sort_all_but(&mut self, newest: usize) {
        let [sorted @ .., unsorted] = &mut self.lanes;
        for (item, tag) in unsorted.drain(..unsorted.len().saturating_sub(newest)) {
            let lane = USAGE * usize::from(item.has_usage()) + CONTENT * usize::from(item.has_content());
            sorted[lane].push_back((item, tag));
        }
    }

    fn pop(&mut self, lane: usize) -> Option<(T, Tag)> {
        self.lanes[lane].pop_front().inspect(|(_, tag)| self.bytes -= tag.bytes)
    }

    /// Takes the next items that fit, and at least one. The others are due too.
    fn take(&mut self, mut max_items: usize, max_bytes: usize) -> Vec<T> {
        let (mut batch, mut bytes) = ((Vec::new(), Vec::new()), 0);
        while let Some((lane, next)) =
            (0..=UNSORTED).filter_map(|lane| Some((lane, self.lanes[lane].front()?.1))).min_by_key(|(_, tag)| tag.turn)
        {
            (max_items, bytes) = (max_items.min(next.max_company.unwrap_or(usize::MAX)), bytes + next.bytes);
            if !batch.1.is_empty() && (batch.1.len() >= max_items || bytes > max_bytes) {
                break;
            }
            batch.extend(self.pop(lane));
        }
        // A lane that has emptied returns the room that a burst took.
        self.lanes.iter_mut().filter(|lane| lane.is_empty()).for_each(|lane| lane.shrink_to(MAX_UNSORTED));
        (self.sending, self.due_before) = (batch.1, self.next_turn);
        batch.0
    }
}

impl SpanProcessor for Processor<SpanData> {
    fn on_start(&self, span: &mut Span, _: &Context) {
        self.0.link.open.fetch_add(span.span_context().is_sampled().into(), Relaxed);
    }

    fn on_end(&self, mut span: SpanData) {
        if span.span_context.is_sampled() {
            self.0.limits.apply_to_span(&mut span);
            self.0.push(span);
            // A span that reaches a closed queue has been counted as open.
            self.0.link.open.fetch_sub(1, Relaxed);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.drain(false)
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        self.0.drain(true)
    }
}

impl LogProcessor for Processor<Log> {
    fn emit(&self, record: &mut SdkLogRecord, scope: &InstrumentationScope) {
        self.0.push((self.0.limits.applied_to_log(record), scope.clone()));
    }

    /// A closed queue drops records and nobody is left to report it, so the caller is told beforehand.
    fn event_enabled(&self, _: Severity, _: &str, _: Option<&str>) -> bool {
        !lock(&self.0.backlog).is_closed
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.drain(false)
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        self.0.drain(true)
    }
}
