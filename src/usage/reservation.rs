//! What a call has while a store decides on it: the room in its local budgets, and then the store's answer.

use std::{
    mem::take,
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll, Waker},
};

use super::{BudgetExceeded, hold::Hold, turn::QueueName};
use crate::unwind::lock;

/// An adapter waits for it between two tries at one request, so it is shared. Dropping the last clone gives all back.
#[derive(Clone)]
pub(crate) struct Reservation(Arc<Mutex<Pending>>);

crate::model::opaque_debug!(Reservation);

/// The store's side of a reservation.
#[derive(Clone)]
pub(super) struct Caller(Weak<Mutex<Pending>>);

struct Pending {
    local: Hold,
    answer: Option<Answer>,
    queue: Option<QueueName>,
    waker: Option<Waker>,
}

pub(super) enum Answer {
    Granted(Hold),
    Refused(BudgetExceeded),
    /// The store is down, or has taken back a grant that the call did not collect.
    AskAgain,
}

/// What a store tells a call.
pub(super) enum Notice {
    Answer(Answer),
    /// The call has to wait, so it must not keep others out of its local budgets.
    Queued(QueueName),
    /// Nobody may be polling the call, so a grant that it has not collected is taken back.
    Lapsed,
}

impl Reservation {
    pub(super) fn new(local: Hold) -> (Self, Caller) {
        let pending = Arc::new(Mutex::new(Pending { local, answer: None, queue: None, waker: None }));
        let caller = Caller(Arc::downgrade(&pending));
        (Self(pending), caller)
    }

    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut pending = lock(&self.0);
        pending.waker = pending.answer.is_none().then(|| cx.waker().clone());
        if pending.answer.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(super) fn take_queue(&self) -> Option<QueueName> {
        lock(&self.0).queue.take()
    }

    /// All that the call holds, or the store's refusal. With neither, the call asks again.
    pub(super) fn take(&self) -> Option<Result<Hold, BudgetExceeded>> {
        let mut pending = lock(&self.0);
        let (local, answer) = (take(&mut pending.local), pending.answer.take());
        drop(pending);
        match answer? {
            Answer::Granted(stored) => Some(Ok(local.joined(stored))),
            Answer::Refused(refusal) => Some(Err(refusal)),
            Answer::AskAgain => None,
        }
    }
}

impl Caller {
    pub(super) fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }

    pub(super) fn tell(&self, notice: Notice) {
        let Some(reservation) = self.0.upgrade() else { return };
        let mut pending = lock(&reservation);
        let (given_back, waker) = match notice {
            Notice::Answer(answer) => (pending.answer.replace(answer), pending.waker.take()),
            Notice::Queued(name) => {
                pending.queue = Some(name);
                (Some(Answer::Granted(take(&mut pending.local))), None)
            }
            Notice::Lapsed => (pending.answer.as_mut().map(|it| std::mem::replace(it, Answer::AskAgain)), None),
        };
        drop((pending, given_back));
        waker.into_iter().for_each(Waker::wake);
    }
}
