//! A store's two threads. One talks to the backend, and may block there. The other keeps time, so that no call hangs.

use std::{
    fmt::Display,
    hash::{BuildHasher, RandomState},
    mem::take,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use futures_channel::oneshot;

use super::{Backend, StoreError, desk::Desk, round::Round};
use crate::{
    unwind::{contain, lock},
    usage::Budget,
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
    state: Mutex<State>,
    work: Condvar,
    in_use: Weak<()>,
}

#[derive(Default)]
struct State {
    desk: Desk,
    /// The request that is under way, until it is answered or given up.
    round: Option<Round>,
    flushes: Vec<Flush>,
    hooks: Vec<JoinHandle<()>>,
    is_asleep: bool,
}

struct Flush {
    /// It is done once a later request than this one has been applied, and this many lines have been reported.
    after: u64,
    reported: usize,
    started: Instant,
    patience: Duration,
    done: oneshot::Sender<Result<(), StoreError>>,
}

impl Worker {
    pub(super) fn start(backend: impl Backend, allowance: Budget, in_use: Weak<()>) -> Result<Arc<Self>, StoreError> {
        let (mut state, random) = (State::default(), || RandomState::new().hash_one(Instant::now()));
        (state.desk.process, state.desk.allowance) = (format!("{:016x}{:016x}", random(), random()).into(), allowance);
        let worker = Arc::new(Self { name: backend.name(), state: Mutex::new(state), work: Condvar::new(), in_use });
        let (talker, keeper) = (Arc::clone(&worker), Arc::clone(&worker));
        let started = spawn(move || talker.talk(backend)).and_then(|_| spawn(move || keeper.keep_time()));
        started.map_err(|error| worker.error(format!("cannot start a thread: {error}")))?;
        Ok(worker)
    }

    fn error(&self, cause: impl Display) -> StoreError {
        StoreError::new(&self.name, cause)
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Desk) -> T) -> T {
        read(&lock(&self.state).desk)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Desk)) {
        let mut state = lock(&self.state);
        change(&mut state.desk);
        self.release(state);
    }

    /// `patience` is how long to wait for a store that is down. With none, it waits for no hook either.
    pub(super) fn flush(&self, patience: Duration) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let ((done, flushed), mut state) = (oneshot::channel(), lock(&self.state));
        let (after, reported) = (state.desk.number, state.desk.reported + state.desk.due.len());
        let reported = reported + state.round.as_ref().map_or(0, |round| round.due);
        state.flushes.push(Flush { after, reported, started: Instant::now(), patience, done });
        self.release(state);
        let ended = self.error("its thread has ended");
        async move { flushed.await.unwrap_or(Err(ended)) }
    }

    /// Unlocks the state, and then tells everyone whom the changes to it concern.
    fn release(&self, mut state: MutexGuard<'_, State>) {
        let State { desk, flushes, hooks, .. } = &mut *state;
        // A hook may be slow, and admissions must not wait for it.
        hooks.extend(desk.alerts.drain(..).filter_map(|alert| spawn(|| alert.raise()).ok()));
        hooks.retain(|hook| !hook.is_finished());
        let is_quiet = desk.claims.is_empty() && hooks.is_empty();
        let outcome = |flush: &Flush| match &desk.trouble {
            Some(error) if flush.started.elapsed() >= flush.patience => Some(Err(error.clone())),
            _ if flush.is_applied(desk)
                && (is_quiet || flush.patience.is_zero() || flush.started.elapsed() >= LONGEST_FLUSH) =>
            {
                Some(Ok(()))
            }
            _ => None,
        };
        let mut ended = Vec::new();
        for flush in take(flushes) {
            match outcome(&flush) {
                Some(outcome) => ended.push((flush.done, outcome)),
                None => flushes.push(flush),
            }
        }
        let (notices, wakes) = (take(&mut desk.notices), state.is_asleep && state.has_work());
        state.is_asleep &= !wakes;
        drop(state);
        wakes.then(|| self.work.notify_one());
        notices.into_iter().for_each(|(caller, notice)| caller.tell(notice));
        ended.into_iter().for_each(|(flush, outcome)| drop(flush.send(outcome)));
    }

    fn talk(&self, mut backend: impl Backend) {
        let (mut ignored, mut is_allowance_used) = (0, false);
        loop {
            let is_idle = |state: &mut State| {
                state.is_asleep = !state.has_work() && !self.is_over(state);
                state.is_asleep
            };
            let mut state = self.work.wait_while(lock(&self.state), is_idle).unwrap_or_else(PoisonError::into_inner);
            if self.is_over(&state) {
                return;
            }
            let (round, request) = Round::start(&mut state.desk);
            state.round = Some(round);
            self.release(state);

            let result = contain(|| backend.exchange(&request)).unwrap_or_else(|| Err("its backend panicked".into()));
            let mut state = lock(&self.state);
            let State { desk, round, .. } = &mut *state;
            let mut allowance = None;
            match (round.take(), result) {
                (Some(round), Ok(response)) => {
                    ignored = if round.finish(response, desk) { 0 } else { ignored + 1 };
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
            self.release(state);
            allowance.inspect(|allowance| _ = allowance.reset());
            is_down.then(|| thread::sleep(RETRY));
        }
    }

    fn keep_time(&self) {
        loop {
            let mut state = lock(&self.state);
            let State { desk, round, .. } = &mut *state;
            if let Some(round) = round.take_if(|round| round.started.elapsed() > TIMEOUT) {
                round.undo(desk);
                desk.fail(self.error(format!("no answer in {} seconds", TIMEOUT.as_secs())));
            }
            desk.tick();
            let (pause, is_over) = (if desk.lines.is_empty() { IDLE_TICK } else { TICK }, self.is_over(&state));
            self.release(state);
            if is_over {
                return self.work.notify_one();
            }
            thread::sleep(pause);
        }
    }

    fn is_over(&self, state: &State) -> bool {
        self.in_use.strong_count() == 0 && state.desk.lines.is_empty() && state.flushes.is_empty()
    }
}

impl State {
    fn has_work(&self) -> bool {
        self.desk.has_work()
            || self.desk.trouble.is_some()
            || self.flushes.iter().any(|flush| !flush.is_applied(&self.desk))
    }
}

impl Flush {
    fn is_applied(&self, desk: &Desk) -> bool {
        desk.journal.acknowledged > self.after && desk.reported >= self.reported && desk.trouble.is_none()
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    thread::Builder::new().name("tower-genai-store".to_owned()).spawn(work)
}
