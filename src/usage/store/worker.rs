//! A store's two threads. One talks to the backend, and may block there. The other keeps time, so that no call hangs.

use std::{
    fmt::Display,
    mem::take,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use futures_channel::oneshot;

use super::{Backend, StoreError, desk::Desk, round::Round};
use crate::{
    unwind::{contain, lock},
    usage::RecordId,
};

/// A store that has not answered for this long is down.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
/// How often waiting calls are looked at.
const TICK: Duration = Duration::from_millis(25);
const IDLE_TICK: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(200);
/// A store ignores a request when it has lost data or a period has just ended, and never many in a row.
const MAX_IGNORED: u32 = 5;
const LONGEST_FLUSH: Duration = Duration::from_secs(10);

pub(super) struct Worker {
    pub(super) name: String,
    agenda: Mutex<Agenda>,
    work: Condvar,
    in_use: Weak<()>,
}

#[derive(Default)]
struct Agenda {
    desk: Desk,
    /// The request that is under way, until it is answered or given up.
    round: Option<Round>,
    flushes: Vec<Flush>,
    hooks: Vec<JoinHandle<()>>,
    is_asleep: bool,
}

struct Flush {
    /// The latest request when it began.
    after: u64,
    started: Instant,
    patience: Duration,
    done: oneshot::Sender<Result<(), StoreError>>,
}

impl Worker {
    pub(super) fn start(backend: impl Backend, in_use: Weak<()>) -> Result<Arc<Self>, StoreError> {
        let mut agenda = Agenda::default();
        agenda.desk.process = RecordId::next().to_string().into();
        let worker = Arc::new(Self { name: backend.name(), agenda: Mutex::new(agenda), work: Condvar::new(), in_use });
        let (talker, keeper) = (Arc::clone(&worker), Arc::clone(&worker));
        let started = spawn(move || talker.talk(backend)).and_then(|_| spawn(move || keeper.keep_time()));
        started.map_err(|error| worker.error(format!("cannot start a thread: {error}")))?;
        Ok(worker)
    }

    fn error(&self, cause: impl Display) -> StoreError {
        StoreError::new(&self.name, cause)
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Desk) -> T) -> T {
        read(&lock(&self.agenda).desk)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Desk)) {
        let mut agenda = lock(&self.agenda);
        change(&mut agenda.desk);
        self.release(agenda);
    }

    /// `patience` is how long to wait for a store that is down. With none, it waits for no hook either.
    pub(super) fn flush(&self, patience: Duration) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let ((done, flushed), mut agenda) = (oneshot::channel(), lock(&self.agenda));
        let after = agenda.desk.number;
        agenda.flushes.push(Flush { after, started: Instant::now(), patience, done });
        self.release(agenda);
        let ended = self.error("its thread has ended");
        async move { flushed.await.unwrap_or(Err(ended)) }
    }

    /// Unlocks the agenda, and then tells everyone whom the changes to it concern.
    fn release(&self, mut agenda: MutexGuard<'_, Agenda>) {
        let Agenda { desk, flushes, hooks, .. } = &mut *agenda;
        // A hook may be slow, and admissions must not wait for it.
        hooks.extend(desk.alerts.drain(..).filter_map(|alert| spawn(|| alert.raise()).ok()));
        hooks.retain(|hook| !hook.is_finished());
        let is_quiet = || hooks.is_empty() && desk.stakes.values().all(|stake| stake.claims.is_empty());
        let has_ended = |flush: &mut Flush| match (&desk.trouble, flush.started.elapsed()) {
            (Some(_), waited) => waited >= flush.patience,
            _ if desk.settled <= flush.after => false,
            (None, waited) => flush.patience.is_zero() || waited >= LONGEST_FLUSH || is_quiet(),
        };
        let (ended, trouble) = (Vec::from_iter(flushes.extract_if(.., has_ended)), desk.trouble.clone());
        let (notices, wakes) = (take(&mut desk.notices), agenda.is_asleep && agenda.has_work());
        agenda.is_asleep &= !wakes;
        drop(agenda);
        wakes.then(|| self.work.notify_one());
        notices.into_iter().for_each(|(caller, notice)| _ = caller.upgrade().map(|caller| caller.tell(notice)));
        ended.into_iter().for_each(|flush| drop(flush.done.send(trouble.clone().map_or(Ok(()), Err))));
    }

    fn talk(&self, mut backend: impl Backend) {
        let (mut ignored, mut is_allowance_used) = (0, false);
        loop {
            let is_idle = |agenda: &mut Agenda| {
                agenda.is_asleep = !agenda.has_work() && !self.is_over(agenda);
                agenda.is_asleep
            };
            let mut agenda = self.work.wait_while(lock(&self.agenda), is_idle).unwrap_or_else(PoisonError::into_inner);
            if self.is_over(&agenda) {
                return;
            }
            let (round, request) = Round::start(&mut agenda.desk);
            agenda.round = Some(round);
            self.release(agenda);

            let result = contain(|| backend.exchange(&request)).unwrap_or_else(|| Err("its backend panicked".into()));
            let mut agenda = lock(&self.agenda);
            let Agenda { desk, round, .. } = &mut *agenda;
            let mut allowance = None;
            match (round.take(), result) {
                (Some(round), Ok(response)) => {
                    ignored = if round.finish(&request, response, desk) { 0 } else { ignored + 1 };
                    // A store may answer an empty request and fail every other, which must not renew the allowance.
                    let is_well = ignored == 0 && desk.trouble.is_none() && !request.budgets.is_empty();
                    allowance = (is_well && take(&mut is_allowance_used)).then(|| desk.allowance.clone());
                    is_allowance_used |= desk.trouble.take_if(|_| ignored == 0).is_some();
                    (ignored > MAX_IGNORED).then(|| desk.fail(self.error("it applies no request")));
                }
                (round, Err(error)) => {
                    round.into_iter().for_each(|round| round.undo(desk));
                    desk.fail(self.error(error));
                }
                (None, Ok(_)) => {}
            }
            let is_down = desk.trouble.is_some();
            self.release(agenda);
            allowance.inspect(|allowance| _ = allowance.reset());
            is_down.then(|| thread::sleep(RETRY));
        }
    }

    fn keep_time(&self) {
        loop {
            let mut agenda = lock(&self.agenda);
            let Agenda { desk, round, .. } = &mut *agenda;
            if let Some(round) = round.take_if(|round| round.started.elapsed() > TIMEOUT) {
                round.undo(desk);
                desk.fail(self.error(format!("no answer in {} seconds", TIMEOUT.as_secs())));
            }
            desk.tick();
            let (pause, is_over) = (if desk.stakes.is_empty() { IDLE_TICK } else { TICK }, self.is_over(&agenda));
            self.release(agenda);
            if is_over {
                return self.work.notify_one();
            }
            thread::sleep(pause);
        }
    }

    fn is_over(&self, agenda: &Agenda) -> bool {
        self.in_use.strong_count() == 0 && agenda.desk.stakes.is_empty() && agenda.flushes.is_empty()
    }
}

impl Agenda {
    fn has_work(&self) -> bool {
        self.desk.has_work() || self.flushes.iter().any(|flush| self.desk.settled <= flush.after)
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    thread::Builder::new().name("tower-genai-store".to_owned()).spawn(work)
}
