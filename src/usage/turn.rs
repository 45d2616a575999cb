//! Waiting in order for room in a budget, when only the holds of other calls or a rate are in the way, or for a store's answer.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use futures_timer::Delay;

use super::{Amounts, Budget, reservation::Reservation};

/// How often a waiting call checks its deadline, and that the calls before it are still being polled.
const TICK: Duration = Duration::from_millis(100);

/// Calls with lower numbers go first. One sequence serves all budgets, so the oldest call never waits for a newer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TurnNumber(u64);

/// What a call that can be put off shows its budgets.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    /// After the deadline there is none, so the budgets answer yes or no.
    pub(super) number: Option<TurnNumber>,
    /// What a store has answered since the call last asked.
    pub(super) reservation: Option<Reservation>,
}

/// What a call has to wait for.
#[derive(Clone)]
pub(crate) struct Blocker {
    pub(super) cause: Cause,
    pub(crate) meter: Option<Arc<dyn WaitMeter>>,
}

#[derive(Clone)]
pub(super) enum Cause {
    /// The budget that has no room, and what the call wants to hold in it.
    Room(Budget, Amounts),
    Store(Reservation),
}

pub(crate) trait WaitMeter: Send + Sync {
    fn record_wait(&self, budget: Option<&str>, wait: Duration);
}

/// Reports a wait when it is dropped, unless the call waited only for a store's answer.
struct Stopwatch {
    meter: Arc<dyn WaitMeter>,
    since: Instant,
    queue: Option<QueueName>,
}

/// The name of the budget in whose queue a call waits.
pub(super) struct QueueName(pub(super) Option<Arc<str>>);

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.queue.iter().for_each(|name| self.meter.record_wait(name.0.as_deref(), self.since.elapsed()));
    }
}

/// A call's right to wait. Dropping it gives up the call's place.
#[derive(Default)]
pub(crate) struct Turn {
    waiting: Option<Box<Waiting>>,
    reservation: Option<Reservation>,
    stopwatch: Option<Box<Stopwatch>>,
    has_waited: bool,
    waits_for_no_room: bool,
}

struct Waiting {
    number: TurnNumber,
    budget: Budget,
    wanted: Amounts,
    /// `None` once it has passed.
    deadline: Option<Instant>,
    /// The timer has a thread of its own, so it needs no runtime.
    tick: Delay,
    /// The call that was first at the last tick, if the budget had room for it.
    idle: Option<TurnNumber>,
}

impl Turn {
    pub(crate) fn place(&mut self) -> Place {
        self.note_stores_queue();
        let number = self.waiting.as_ref().map_or(Some(TurnNumber(u64::MAX)), |it| it.deadline.map(|_| it.number));
        Place { number: number.filter(|_| !self.waits_for_no_room), reservation: self.reservation.take() }
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.has_waited
    }

    /// From now on the call waits only for a store's answer.
    pub(crate) fn forgo_room(&mut self) {
        self.waits_for_no_room = true;
    }

    pub(crate) fn wait_for(&mut self, Blocker { cause, meter }: Blocker) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        self.has_waited = true;
        let start = |meter| Box::new(Stopwatch { meter, since: Instant::now(), queue: None });
        self.stopwatch = self.stopwatch.take().or_else(|| meter.map(start));
        if let (Cause::Room(budget, _), Some(stopwatch)) = (&cause, &mut self.stopwatch) {
            stopwatch.queue = Some(QueueName(budget.lock().name.clone()));
        }
        match (cause, &mut self.waiting) {
            (Cause::Store(reservation), _) => {
                self.waiting.iter().for_each(|waiting| waiting.leave_queue());
                self.reservation = Some(reservation);
            }
            (Cause::Room(budget, wanted), Some(waiting)) => {
                (waiting.budget.address() != budget.address()).then(|| waiting.leave_queue());
                (waiting.budget, waiting.wanted) = (budget, wanted);
            }
            (Cause::Room(budget, wanted), waiting) => {
                let deadline = Some(Instant::now() + budget.lock().longest_wait());
                let (number, tick) = (TurnNumber(NEXT.fetch_add(1, Relaxed)), Delay::new(TICK));
                *waiting = Some(Box::new(Waiting { number, budget, wanted, deadline, tick, idle: None }));
            }
        }
    }

    /// Lets the next call go, and keeps this one's number in case it has to come back.
    #[inline]
    pub(crate) fn leave_queue(&mut self) {
        self.waiting.iter().for_each(|waiting| waiting.leave_queue());
        self.note_stores_queue();
        self.stopwatch = None;
    }

    #[inline]
    fn note_stores_queue(&mut self) {
        if let (Some(stopwatch), Some(reservation)) = (&mut self.stopwatch, &self.reservation) {
            stopwatch.queue = reservation.take_queue().or(stopwatch.queue.take());
        }
    }

    /// Ready when it is worth asking the budgets again.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(reservation) = &self.reservation {
            return reservation.poll(cx);
        }
        let Some(waiting) = self.waiting.as_deref_mut() else { return Poll::Ready(()) };
        let Waiting { number, budget, wanted, deadline, tick, idle } = waiting;
        deadline.take_if(|deadline| Instant::now() >= *deadline);
        let mut books = budget.lock();
        while Pin::new(&mut *tick).poll(cx).is_ready() {
            *tick = Delay::new(TICK);
            let has_room =
                |(_, (_, wanted)): &(_, &(_, Amounts))| books.obstacle(*wanted, Amounts::default(), false).is_none();
            let first = books.queue.first_key_value().filter(has_room).map(|(&first, _)| first);
            // Nobody polls the first call. Any before this one that is polled takes its place again at its own tick.
            if std::mem::replace(idle, first) == first && first.is_some() {
                books.queue.retain(|other, _| other >= number);
            }
        }
        let obstacle = books.obstacle(*wanted, Amounts::default(), books.has_earlier_turn(Some(*number)));
        if deadline.is_none() || obstacle.is_none_or(|obstacle| !obstacle.can_wait) {
            return Poll::Ready(());
        }
        let _earlier_waker = books.queue.insert(*number, (cx.waker().clone(), *wanted));
        // Nothing else wakes the first call when a rate has refilled.
        let first = books
            .queue
            .first_key_value()
            .filter(|(first, _)| *idle == Some(**first))
            .map(|(_, (waker, _))| waker.clone());
        drop(books);
        first.into_iter().for_each(Waker::wake);
        Poll::Pending
    }
}

impl Waiting {
    fn leave_queue(&self) {
        self.budget.change(|books| books.queue.remove(&self.number));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.leave_queue();
    }
}
