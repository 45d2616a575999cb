//! Waiting in order for room in a budget, when only the holds of other calls are in the way.

use std::{
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_timer::Delay;

use super::{Amounts, Budget};

const USUAL_WAIT: Duration = Duration::from_secs(60);
/// How often a waiting call checks its deadline, and that the calls before it are still being polled.
const TICK: Duration = Duration::from_millis(100);

/// Calls with lower numbers go first. One sequence serves all budgets, so the oldest call never waits for a newer one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TurnNumber(u64);

/// The budget that has no room, and what the call wants to hold in it.
#[derive(Clone)]
pub(crate) struct Blocker(pub(super) Budget, pub(super) Amounts);

/// A call's right to wait. Dropping it gives up the call's place.
#[derive(Default)]
pub(crate) struct Turn(Option<Box<Waiting>>);

struct Waiting {
    number: TurnNumber,
    blocker: Blocker,
    /// `None` once it has passed.
    deadline: Option<Instant>,
    /// The timer has a thread of its own, so it needs no runtime.
    tick: Delay,
    /// The call that was first at the last tick, if the budget had room for it.
    idle: Option<TurnNumber>,
}

impl Turn {
    /// What to show the budgets. After the deadline there is nothing, so they answer yes or no.
    pub(crate) fn number(&self) -> Option<TurnNumber> {
        self.0.as_ref().map_or(Some(TurnNumber(u64::MAX)), |it| it.deadline.map(|_| it.number))
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn wait_for(&mut self, blocker: Blocker) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        self.0.as_ref().filter(|it| it.blocker.0.address() != blocker.0.address()).inspect(|_| self.leave_queue());
        match &mut self.0 {
            Some(waiting) => waiting.blocker = blocker,
            None => {
                let deadline = Some(Instant::now() + blocker.0.lock().max_wait.unwrap_or(USUAL_WAIT));
                let (number, tick) = (TurnNumber(NEXT.fetch_add(1, Relaxed)), Delay::new(TICK));
                self.0 = Some(Box::new(Waiting { number, blocker, deadline, tick, idle: None }));
            }
        }
    }

    /// Lets the next call go, and keeps this one's number in case it has to come back.
    pub(crate) fn leave_queue(&self) {
        self.0.iter().for_each(|it| _ = it.blocker.0.change(|books| books.queue.remove(&it.number)));
    }

    /// Ready when it is worth asking the budgets again.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(waiting) = self.0.as_deref_mut() else { return Poll::Ready(()) };
        let Waiting { number, blocker: Blocker(budget, wanted), deadline, tick, idle } = waiting;
        deadline.take_if(|deadline| Instant::now() >= *deadline);
        let mut books = budget.lock();
        while Pin::new(&mut *tick).poll(cx).is_ready() {
            *tick = Delay::new(TICK);
            let has_room = books.obstacle(wanted.is_free(), Amounts::default(), None).is_none();
            let first = books.queue.keys().next().copied().filter(|_| has_room);
            // Nobody polls the first call. Any before this one that is polled takes its place again at its own tick.
            if std::mem::replace(idle, first) == first && first.is_some() {
                books.queue.retain(|other, _| other >= number);
            }
        }
        let obstacle = books.obstacle(wanted.is_free(), Amounts::default(), Some(*number));
        if deadline.is_none() || obstacle.is_none_or(|obstacle| !obstacle.can_wait) {
            return Poll::Ready(());
        }
        let _earlier_waker = books.queue.insert(*number, cx.waker().clone());
        drop(books);
        Poll::Pending
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.leave_queue();
    }
}
