//! One signal's way to one backend: how the backend is answering, and what has been lost on the way.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use super::{Reason, Signal, loss::METRIC};
use crate::{
    sdk::warn,
    unwind::{contain, lock},
};

/// An outage longer than this is more likely a wrong endpoint, and the queue may take days to fill.
const LONG_OUTAGE: Duration = Duration::from_secs(90);
/// How long items that the exporter gave up on wait before it gets them again.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A proxy says 404 during a deploy too, so one such answer proves nothing.
const PAUSES_AFTER_UNKNOWN: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(200)];

/// An exporter. It blocks until its own retries are over.
pub(in crate::sdk) type Sender<T> = Arc<dyn Fn(&T) -> Reply + Send + Sync>;

/// What came of an export, with its cause.
pub(in crate::sdk) enum Reply {
    Accepted,
    /// All of the items are lost.
    Lost(Reason, String),
    /// The backend took the items but for this many.
    Rejected(usize, String),
    /// The backend wants the items later, and may have said when.
    Busy(Option<Duration>, String),
    /// The export failed in a way that may pass, or that one of its items may cause.
    Failed(String),
    /// The backend knows no such path or service.
    Unknown(String),
}

/// How long a flush waits for a backend that fails, and how long in all.
#[derive(Clone, Copy)]
pub(in crate::sdk) struct Patience {
    pub(in crate::sdk) failing: Duration,
    pub(in crate::sdk) total: Duration,
}

pub(in crate::sdk) struct Link {
    pub(in crate::sdk) signal: Signal,
    /// Where the link leads, in words that hold no secret.
    pub(in crate::sdk) place: String,
    /// Whether it is no loss if the backend turns out not to take this signal.
    pub(in crate::sdk) is_optional: bool,
    pub(in crate::sdk) patience: Patience,
    /// The links of one `Telemetry` share one warning of loss.
    pub(in crate::sdk) has_warned: Arc<AtomicBool>,
    pub(in crate::sdk) standing: Mutex<Standing>,
}

#[derive(Default)]
pub(in crate::sdk) struct Standing {
    /// The count, and the latest cause.
    lost: BTreeMap<Reason, (u64, String)>,
    /// How many items a flush has left behind, or is waiting for.
    pub(super) waiting: usize,
    /// How many exports the backend has taken.
    pub(super) accepted: u64,
    outage: Option<Outage>,
    pub(super) is_closed: bool,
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
    pub(super) fn send<T: ?Sized>(&self, sender: &Sender<T>, items: &T) -> Reply {
        let send = || contain(|| sender(items)).unwrap_or(Reply::Lost(Reason::REFUSED, "the exporter panicked".into()));
        // The first failure has had the exporter's own pauses.
        let pause = |outage: &Outage| outage.asked.or((outage.latest > outage.since).then_some(PAUSE));
        let resume_at = lock(&self.standing).outage.as_ref().and_then(|outage| Some(outage.latest + pause(outage)?));
        thread::sleep(resume_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now())));
        if lock(&self.standing).is_closed {
            return Reply::Busy(None, String::new());
        }
        let reply = PAUSES_AFTER_UNKNOWN.into_iter().fold(send(), |reply, pause| match reply {
            Reply::Unknown(_) => (thread::sleep(pause), send()).1,
            reply => reply,
        });
        let (name, place, has_accepted) = (self.signal.name, &self.place, lock(&self.standing).accepted > 0);
        let reply = match reply {
            Reply::Unknown(cause) if has_accepted => Reply::Busy(None, cause),
            Reply::Unknown(cause) if !self.is_optional => Reply::Lost(Reason::REFUSED, cause),
            reply => reply,
        };
        let (mut standing, latest) = (lock(&self.standing), Instant::now());
        let since = standing.outage.take().map_or(latest, |outage| outage.since);
        standing.accepted += u64::from(matches!(reply, Reply::Accepted | Reply::Rejected(..)));
        let asked =
            if let Reply::Busy(Some(asked), _) = reply { Some(asked.clamp(PAUSE, LONGEST_PAUSE)) } else { None };
        if let Reply::Busy(_, cause) | Reply::Failed(cause) = &reply {
            standing.outage = Some(Outage { since, latest, cause: cause.clone(), asked });
        }
        drop(standing);
        match &reply {
            Reply::Busy(_, cause) | Reply::Failed(cause) if latest > since + LONG_OUTAGE => {
                warn(format!("{name} are waiting for {place}: {cause}"));
            }
            Reply::Unknown(cause) => {
                warn(format!(
                    "{place} takes no {name} ({cause}); set {}=none to send none",
                    self.signal.exporter_variable()
                ));
            }
            Reply::Rejected(0, words) => warn(format!("{place} took the {name}, and says: {words}")),
            _ => {}
        }
        reply
    }

    /// Whether a flush that began at `start` is to stop waiting.
    pub(super) fn gives_up(&self, start: Instant) -> bool {
        let is_hopeless = |outage: &Outage| match outage.asked {
            Some(asked) => (outage.latest + asked).duration_since(start) >= self.patience.total,
            None => outage.latest.duration_since(outage.since.max(start)) >= self.patience.failing,
        };
        let standing = lock(&self.standing);
        standing.is_closed
            || start.elapsed() >= self.patience.total
            || standing.outage.as_ref().is_some_and(is_hopeless)
    }

    /// Counts what the reply says was lost of `sent` items.
    pub(super) fn count(&self, reply: &Reply, sent: usize) {
        match reply {
            Reply::Lost(reason, cause) => self.lose(*reason, sent, cause),
            Reply::Rejected(count, cause) => self.lose(Reason::REJECTED, sent.min(*count), cause),
            _ => {}
        }
    }

    /// Calls no hook, so the application's threads may call it.
    pub(super) fn lose(&self, reason: Reason, count: usize, cause: &str) {
        let mut standing = lock(&self.standing);
        if count > 0 && !standing.is_closed {
            let (total, latest_cause) = standing.lost.entry(reason).or_default();
            *total += count as u64;
            cause.clone_into(latest_cause);
        }
    }

    /// Counts nothing from now on. What is waiting is lost, if the last flush `is_late`.
    pub(in crate::sdk) fn close(&self, is_late: bool) {
        let mut standing = lock(&self.standing);
        let waiting = (std::mem::take(&mut standing.waiting) as u64, standing.cause_of_delay());
        if !std::mem::replace(&mut standing.is_closed, true) && is_late && waiting.0 > 0 {
            standing.lost.insert(Reason::UNDELIVERED, waiting);
        }
    }

    pub(in crate::sdk) fn losses(&self) -> Vec<(Reason, u64)> {
        lock(&self.standing).lost.iter().map(|(&reason, &(count, _))| (reason, count)).collect()
    }

    /// Whether the last flush ran out of time.
    pub(in crate::sdk) fn is_late(&self) -> bool {
        let standing = lock(&self.standing);
        standing.waiting > 0 || standing.lost.contains_key(&Reason::UNDELIVERED)
    }

    /// What is lost, and what is waiting if the caller's flush `is_late`. Otherwise those items are another flush's.
    pub(in crate::sdk) fn problem(&self, is_late: bool) -> Option<String> {
        let standing = lock(&self.standing);
        let waiting = (if is_late { standing.waiting as u64 } else { 0 }, standing.cause_of_delay());
        let lost = standing.lost.iter().map(|(Reason(_, fate), count_and_cause)| (*fate, count_and_cause));
        let parts = lost.chain([("still queued", &waiting)]).filter(|(_, (count, _))| *count > 0);
        let parts = Vec::from_iter(parts.map(|(fate, (count, cause))| {
            let cause = if cause.is_empty() { String::new() } else { format!(" ({cause})") };
            format!("{count} {}{} {fate}{cause}", self.signal.item, if *count == 1 { "" } else { "s" })
        }));
        (!parts.is_empty()).then(|| format!("{}: {}: {}", self.signal.name, self.place, parts.join(", ")))
    }

    pub(in crate::sdk) fn warn_of_loss(&self) {
        if let Some(problem) = self.problem(false).filter(|_| !self.has_warned.swap(true, Relaxed)) {
            warn(format!("telemetry is being lost: {problem}; `{METRIC}`, `flush` and `shutdown` give totals"));
        }
    }
}

impl Standing {
    fn cause_of_delay(&self) -> String {
        self.outage.as_ref().map_or("timed out", |outage| &outage.cause).to_owned()
    }
}
