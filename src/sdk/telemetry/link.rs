//! One signal's way to one backend: how the backend is answering, and what has been lost on the way.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, atomic::AtomicBool, atomic::AtomicUsize, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use super::warn;
use crate::unwind::{contain, lock};

pub(super) const CONSOLE: &str = "the console";
pub(super) const LOSS_METRIC: &str = "tower_genai.telemetry.lost";
/// With ten seconds for calls to finish, this fits in the thirty that Kubernetes gives a process to stop.
pub(super) const FLUSH_TIMEOUT: Duration = Duration::from_secs(18);
const FAILING_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// An outage longer than this is more likely a wrong endpoint, and the queue may take days to fill.
const LONG_OUTAGE: Duration = Duration::from_secs(90);
/// How long items that the exporter gave up on wait before it gets them again.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Signal {
    pub(super) name: &'static str,
    /// What the signal's losses are counted in.
    item: &'static str,
    /// How the variables of the signal's processor begin.
    pub(super) processor: &'static str,
}

pub(super) const TRACES: Signal = Signal { name: "traces", item: "span", processor: "OTEL_BSP" };
pub(super) const METRICS: Signal = Signal { name: "metrics", item: "data point", processor: "OTEL_METRIC" };
pub(super) const LOGS: Signal = Signal { name: "logs", item: "log record", processor: "OTEL_BLRP" };

impl Signal {
    pub(super) fn exporter_variable(self) -> String {
        format!("OTEL_{}_EXPORTER", self.name.to_uppercase())
    }
}

/// Why items are lost: the metric's label, and the words of a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reason(pub(super) &'static str, &'static str);

impl Reason {
    /// The item itself is kept.
    pub(super) const CONTENT_SHED: Self = Self("content_shed", "stripped of content");
    pub(super) const QUEUE_FULL: Self = Self("queue_full", "dropped from a full queue");
    pub(super) const TOO_LARGE: Self = Self("too_large", "too large to send");
    pub(super) const REFUSED: Self = Self("refused", "refused");
    /// The backend may have the items, and a second copy would count their usage twice.
    pub(super) const UNANSWERED: Self = Self("unanswered", "sent and never acknowledged");
    pub(super) const OPEN: Self = Self("open", "still open at shutdown");
    const REJECTED: Self = Self("rejected", "rejected by the backend");
    const UNDELIVERED: Self = Self("undelivered", "undelivered at shutdown");
}

/// An exporter. It blocks until its own retries are over, and gives what came of the export, with the cause in words.
pub(super) type Sender<T> = Arc<dyn Fn(&T) -> (Reply, String) + Send + Sync>;
pub(super) type Outlet<T> = (Arc<Link>, Sender<T>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reply {
    /// The backend took the items, but for this many.
    Taken { rejected: usize },
    /// All of the items are lost.
    Lost(Reason),
    /// The backend wants the items later, and may have said when.
    Busy(Option<Duration>),
    /// The export failed in a way that may pass, or that one of its items may cause.
    Failed,
    /// The backend knows no such path or service.
    Unknown,
}

pub(super) struct Link {
    pub(super) signal: Signal,
    /// Where the link leads, in words that hold no secret.
    pub(super) place: String,
    /// Whether it is no loss if the backend turns out not to take this signal.
    pub(super) is_optional: bool,
    pub(super) flush_timeout: Option<Duration>,
    /// The links of one `Telemetry` share one warning of loss.
    pub(super) has_warned: Arc<AtomicBool>,
    pub(super) standing: Mutex<Standing>,
    /// Spans that have started and not ended.
    pub(super) open: AtomicUsize,
}

#[derive(Default)]
pub(super) struct Standing {
    /// The count, and the latest cause.
    pub(super) lost: BTreeMap<Reason, (u64, String)>,
    /// How many items a flush has left behind, or is waiting for.
    pub(super) waiting: usize,
    /// How many exports the backend has taken.
    pub(super) taken: u64,
    pub(super) is_closed: bool,
    outage: Option<Outage>,
}

struct Outage {
    since: Instant,
    latest: Instant,
    cause: String,
    /// The pause that the backend asked for.
    asked: Option<Duration>,
}

impl Link {
    /// Exports, once the pause after a failure is over. The caller keeps the items of a `Busy` or `Failed` reply.
    pub(super) fn send<T: ?Sized>(&self, sender: &Sender<T>, items: &T) -> (Reply, String) {
        // The first failure has had the exporter's own pauses.
        let pause = |outage: &Outage| outage.asked.or((outage.latest > outage.since).then_some(PAUSE));
        let resume_at = lock(&self.standing).outage.as_ref().and_then(|outage| Some(outage.latest + pause(outage)?));
        thread::sleep(resume_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now())));
        if lock(&self.standing).is_closed {
            return (Reply::Busy(None), String::new());
        }
        let panicked = || (Reply::Lost(Reason::REFUSED), "the exporter panicked".to_owned());
        let send = || contain(|| sender(items)).unwrap_or_else(panicked);
        // A proxy says 404 during a deploy too, so one such answer proves nothing.
        let (mut reply, cause) = [100, 200].into_iter().fold(send(), |answer, pause| match answer {
            (Reply::Unknown, _) => (thread::sleep(Duration::from_millis(pause)), send()).1,
            answer => answer,
        });
        let (mut standing, latest) = (lock(&self.standing), Instant::now());
        let since = standing.outage.take().map_or(latest, |outage| outage.since);
        let mut asked = None;
        match reply {
            Reply::Unknown if standing.taken > 0 => reply = Reply::Busy(None),
            Reply::Unknown if !self.is_optional => reply = Reply::Lost(Reason::REFUSED),
            Reply::Taken { .. } => standing.taken += 1,
            Reply::Busy(pause) => asked = pause.map(|pause| pause.clamp(PAUSE, LONGEST_PAUSE)),
            _ => {}
        }
        let is_out = matches!(reply, Reply::Busy(_) | Reply::Failed);
        standing.outage = is_out.then(|| Outage { since, latest, cause: cause.clone(), asked });
        drop(standing);
        let (name, place, off) = (self.signal.name, &self.place, self.signal.exporter_variable() + "=none");
        match reply {
            _ if is_out && latest > since + LONG_OUTAGE => warn(format!("{name} are waiting for {place}: {cause}")),
            _ if cause.is_empty() => {}
            Reply::Unknown => warn(format!("{place} takes no {name} ({cause}); set {off} to send none")),
            Reply::Taken { rejected: 0 } => warn(format!("{place} took the {name}, and says: {cause}")),
            _ => {}
        }
        (reply, cause)
    }

    /// Whether a flush that began at `start` is to stop waiting.
    pub(super) fn gives_up(&self, start: Instant) -> bool {
        let [total, failing] =
            [FLUSH_TIMEOUT, FAILING_FLUSH_TIMEOUT].map(|default| self.flush_timeout.unwrap_or(default));
        let is_hopeless = |outage: &Outage| match outage.asked {
            Some(asked) => (outage.latest + asked).duration_since(start) >= total,
            None => outage.latest.duration_since(outage.since.max(start)) >= failing,
        };
        let standing = lock(&self.standing);
        standing.is_closed || start.elapsed() >= total || standing.outage.as_ref().is_some_and(is_hopeless)
    }

    /// Counts what the reply says was lost of `sent` items.
    pub(super) fn count(&self, reply: Reply, sent: usize, cause: &str) {
        match reply {
            Reply::Lost(reason) => self.lose(reason, sent, cause),
            Reply::Taken { rejected } => self.lose(Reason::REJECTED, sent.min(rejected), cause),
            _ => {}
        }
    }

    /// Calls no hook, so the application's threads may call it.
    pub(super) fn lose(&self, reason: Reason, count: usize, cause: &str) {
        let mut standing = lock(&self.standing);
        if count > 0 && !standing.is_closed {
            let lost = standing.lost.entry(reason).or_default();
            *lost = (lost.0 + count as u64, cause.to_owned());
        }
    }

    /// Counts nothing from now on. What is waiting is lost, if the last flush `is_late`.
    pub(super) fn close(&self, is_late: bool) {
        let mut standing = lock(&self.standing);
        let waiting = standing.waiting(is_late);
        standing.lost.extend(waiting.map(|waiting| (Reason::UNDELIVERED, waiting)));
        (standing.waiting, standing.is_closed) = (0, true);
    }

    /// Whether the last flush ran out of time.
    pub(super) fn is_late(&self) -> bool {
        let standing = lock(&self.standing);
        standing.waiting > 0 || standing.lost.contains_key(&Reason::UNDELIVERED)
    }

    /// What is lost, and what is waiting if the caller's flush `is_late`.
    pub(super) fn problem(&self, is_late: bool) -> Option<String> {
        let standing = lock(&self.standing);
        let lost = standing.lost.iter().map(|(Reason(_, fate), loss)| (*fate, loss.clone()));
        let parts = lost.chain(standing.waiting(is_late).map(|waiting| ("still queued", waiting)));
        let parts = Vec::from_iter(parts.map(|(fate, (count, cause))| {
            let cause = if cause.is_empty() { cause } else { format!(" ({cause})") };
            format!("{count} {}{} {fate}{cause}", self.signal.item, if count == 1 { "" } else { "s" })
        }));
        (!parts.is_empty()).then(|| format!("{}: {}: {}", self.signal.name, self.place, parts.join(", ")))
    }

    pub(super) fn warn_of_loss(&self) {
        if let Some(problem) = self.problem(false).filter(|_| !self.has_warned.swap(true, Relaxed)) {
            warn(format!("telemetry is being lost: {problem}; `{LOSS_METRIC}`, `flush` and `shutdown` give totals"));
        }
    }
}

impl Standing {
    /// How many items wait, and why. Unless the caller's flush `is_late`, they are another flush's.
    fn waiting(&self, is_late: bool) -> Option<(u64, String)> {
        let cause = self.outage.as_ref().map_or("timed out", |outage| &outage.cause);
        (is_late && self.waiting > 0 && !self.is_closed).then(|| (self.waiting as u64, cause.to_owned()))
    }
}
