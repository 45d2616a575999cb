//! Waiting in order for room in a budget, when only the holds of other calls are in the way.

use std::{
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use futures_timer::Delay;

use super::{Amounts, Budget};

const USUAL_WAIT: Duration = Duration::from_secs(60);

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
    /// `None` once it has passed. The timer has a thread of its own, so it needs no runtime.
    deadline: Option<Delay>,
}

impl Turn {
    /// What to show the budgets. After the deadline there is nothing, so they answer yes or no.
    pub(crate) fn number(&self) -> Option<TurnNumber> {
        self.0.as_ref().map_or(Some(TurnNumber(u64::MAX)), |it| it.deadline.as_ref().map(|_| it.number))
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn wait_for(&mut self, blocker: Blocker) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        match &mut self.0 {
            Some(waiting) => {
                (waiting.blocker.0.address() != blocker.0.address()).then(|| waiting.leave_queue());
                waiting.blocker = blocker;
            }
            None => {
                let deadline = Some(Delay::new(blocker.0.lock().max_wait.unwrap_or(USUAL_WAIT)));
                self.0 = Some(Box::new(Waiting { number: TurnNumber(NEXT.fetch_add(1, Relaxed)), blocker, deadline }));
            }
        }
    }

    /// Lets the next call go, and keeps this one's number in case it has to come back.
    #[cfg(any(feature = "async-openai", feature = "aws"))]
    pub(crate) fn leave_queue(&self) {
        self.0.iter().for_each(|waiting| waiting.leave_queue());
    }

    /// Ready when it is worth asking the budgets again.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(Waiting { number, blocker: Blocker(budget, wanted), deadline }) = self.0.as_deref_mut() else {
            return Poll::Ready(());
        };
        deadline.take_if(|deadline| Pin::new(deadline).poll(cx).is_ready());
        let mut books = budget.lock();
        let obstacle = books.obstacle(wanted.is_free(), Amounts::default(), Some(*number));
        if deadline.is_none() || obstacle.is_none_or(|obstacle| !obstacle.can_wait) {
            return Poll::Ready(());
        }
        let _earlier_waker = books.queue.insert(*number, cx.waker().clone());
        drop(books);
        Poll::Pending
    }
}

impl Waiting {
    fn leave_queue(&self) {
        self.blocker.0.change(|books| books.queue.remove(&self.number));
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.leave_queue();
    }
}
