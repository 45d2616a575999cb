//! Waiting in order for room in a budget, when only the holds of other calls or a rate are in the way, or for a store's answer.

use std::{
    mem::{replace, take},
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use futures_timer::Delay;

use super::{Amounts, Budget, BudgetExceeded, hold::Hold};
use crate::unwind::lock;

/// How often a waiting call checks its deadline, and that the calls before it are still being polled.
const TICK: Duration = Duration::from_millis(100);

/// Calls with lower numbers go first. One sequence serves all budgets, so the oldest call never waits for a newer one.
pub(super) type TurnNumber = u64;

/// What a call that can be put off shows its budgets.
#[derive(Clone)]
pub(crate) struct Place {
    /// After the deadline there is none, so the budgets answer yes or no.
    pub(super) number: Option<TurnNumber>,
    /// What a store has answered since the call last asked.
    pub(super) reservation: Option<Arc<Reservation>>,
}

/// The place that an adapter lends to one try at a request. It is used up once a call is let through or refused.
///
/// Any later call is decided where it is. If a retry beneath the adapter were turned back, the adapter would start again
/// from the first attempt, and send what was sent already.
pub(crate) type LentPlace = Arc<Mutex<Option<Place>>>;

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
    Store(Arc<Reservation>),
}

pub(crate) trait WaitMeter: Send + Sync {
    fn record_wait(&self, budget: Option<&str>, wait: Duration);
}

/// A call's right to wait. Dropping it gives up the call's place.
#[derive(Default)]
pub(crate) struct Turn {
    wait: Option<Box<Wait>>,
    waits_for_no_room: bool,
}

#[derive(Default)]
struct Wait {
    queued: Option<Queued>,
    reservation: Option<Arc<Reservation>>,
    stopwatch: Option<(Arc<dyn WaitMeter>, Instant)>,
    /// The budget that last had no room. A wait for nothing but a store's answer is not measured.
    full: Option<Budget>,
}

/// A place in the queue of a local budget.
struct Queued {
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
        let queued = self.wait.as_ref().and_then(|wait| wait.queued.as_ref());
        let number = queued.map_or(Some(TurnNumber::MAX), |it| it.deadline.map(|_| it.number));
        let reservation = self.wait.as_mut().and_then(|wait| wait.take_reservation());
        Place { number: number.filter(|_| !self.waits_for_no_room), reservation }
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.wait.is_some()
    }

    /// From now on the call waits only for a store's answer.
    pub(crate) fn forgo_room(&mut self) {
        self.waits_for_no_room = true;
    }

    pub(crate) fn wait_for(&mut self, Blocker { cause, meter }: Blocker) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let wait = self.wait.get_or_insert_default();
        wait.stopwatch = wait.stopwatch.take().or_else(|| Some((meter?, Instant::now())));
        let stays = |it: &&Queued| matches!(&cause, Cause::Room(budget, _) if budget.address() == it.budget.address());
        wait.queued.iter().filter(|it| !stays(it)).for_each(Queued::leave);
        match cause {
            Cause::Store(reservation) => wait.reservation = Some(reservation),
            Cause::Room(budget, wanted) => {
                wait.full = Some(budget.clone());
                let queued = wait.queued.get_or_insert_with(|| {
                    let (number, deadline) =
                        (NEXT.fetch_add(1, Relaxed), Instant::now() + budget.lock().longest_wait());
                    let (budget, tick) = (budget.clone(), Delay::new(TICK));
                    Queued { number, budget, wanted, deadline: Some(deadline), tick, idle: None }
                });
                (queued.budget, queued.wanted) = (budget, wanted);
            }
        }
    }

    /// Lets the next call go, and keeps this one's number in case it has to come back.
    #[cfg(any(feature = "async-openai", feature = "aws"))]
    pub(crate) fn leave_queue(&mut self) {
        self.wait.iter_mut().for_each(|wait| wait.end());
    }

    /// Ready when it is worth asking the budgets again.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.wait.as_deref_mut() {
            Some(Wait { reservation: Some(reservation), .. }) => reservation.poll(cx),
            Some(Wait { queued: Some(queued), .. }) => queued.poll(cx),
            _ => Poll::Ready(()),
        }
    }
}

impl Wait {
    fn take_reservation(&mut self) -> Option<Arc<Reservation>> {
        self.reservation.take().inspect(|it| self.full = lock(&it.0).full.take().or(self.full.take()))
    }

    fn end(&mut self) {
        self.queued.iter().for_each(Queued::leave);
        self.take_reservation();
        if let Some(((meter, since), budget)) = self.stopwatch.take().zip(self.full.take()) {
            let name = budget.lock().name.clone();
            meter.record_wait(name.as_deref(), since.elapsed());
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.end();
    }
}

impl Queued {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { number, budget, wanted, deadline, tick, idle } = self;
        deadline.take_if(|deadline| Instant::now() >= *deadline);
        let mut books = budget.lock();
        while Pin::new(&mut *tick).poll(cx).is_ready() {
            *tick = Delay::new(TICK);
            let has_room = |wanted: Amounts| books.obstacle(wanted, Amounts::default(), false).is_none();
            let first = books.queue.first_key_value().filter(|(_, it)| has_room(it.1)).map(|(&first, _)| first);
            // Nobody polls the first call. Any before this one that is polled takes its place again at its own tick.
            if replace(idle, first) == first && first.is_some() {
                books.queue.retain(|other, _| other >= number);
            }
        }
        let obstacle = books.obstacle(*wanted, Amounts::default(), books.has_earlier_turn(Some(*number)));
        if deadline.is_none() || obstacle.is_none_or(|obstacle| !obstacle.can_wait) {
            return Poll::Ready(());
        }
        let _earlier_waker = books.queue.insert(*number, (cx.waker().clone(), *wanted));
        // Nothing else wakes the first call when a rate has refilled.
        let first = books.queue.first_key_value().filter(|it| *idle == Some(*it.0)).map(|(_, it)| it.0.clone());
        drop(books);
        first.into_iter().for_each(Waker::wake);
        Poll::Pending
    }

    fn leave(&self) {
        self.budget.change(|books| books.queue.remove(&self.number));
    }
}

/// What a call has while a store decides on it: the room in its local budgets, and then the store's answer.
///
/// An adapter waits for it between two tries at one request, so it is shared. Dropping it gives all back.
pub(super) struct Reservation(Mutex<Reserved>);

#[derive(Default)]
struct Reserved {
    local: Hold,
    answer: Option<Notice>,
    full: Option<Budget>,
    waker: Option<Waker>,
}

/// What a store tells a call.
pub(super) enum Notice {
    Granted(Hold),
    Refused(BudgetExceeded),
    /// The store is down, or takes back a grant that the call has not collected.
    AskAgain,
    /// The call has to wait for this budget, so it must not keep others out of its local ones.
    Queued(Budget),
}

impl Reservation {
    pub(super) fn new(local: Hold) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Reserved { local, ..Reserved::default() })))
    }

    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut reserved = lock(&self.0);
        reserved.waker = reserved.answer.is_none().then(|| cx.waker().clone());
        if reserved.answer.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// All that the call holds, or the store's refusal. With neither, the call asks again.
    pub(super) fn take(&self) -> Option<Result<Hold, BudgetExceeded>> {
        let Reserved { local, answer, .. } = take(&mut *lock(&self.0));
        match answer? {
            Notice::Granted(stored) => Some(Ok(local.joined(stored))),
            Notice::Refused(refusal) => Some(Err(refusal)),
            _ => None,
        }
    }

    pub(super) fn tell(&self, notice: Notice) {
        let mut reserved = lock(&self.0);
        let (given_back, waker) = if let Notice::Queued(budget) = notice {
            reserved.full = Some(budget);
            (Some(Notice::Granted(take(&mut reserved.local))), None)
        } else {
            (reserved.answer.replace(notice), reserved.waker.take())
        };
        drop((reserved, given_back));
        waker.into_iter().for_each(Waker::wake);
    }
}
