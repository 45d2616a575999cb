//! The room that a call has in its local budgets, while a store decides on the rest.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use futures_channel::oneshot;

use super::{BudgetExceeded, hold::Hold, store::Answer};
use crate::unwind::lock;

/// An adapter waits for it between two tries at one request, so it is shared. Dropping the last clone gives all back.
#[derive(Clone)]
pub(crate) struct Reservation(Arc<Mutex<Pending>>);

crate::model::opaque_debug!(Reservation);

struct Pending {
    local: Hold,
    asked: oneshot::Receiver<Answer>,
    answer: Option<Answer>,
}

impl Reservation {
    pub(super) fn new(local: Hold, asked: oneshot::Receiver<Answer>) -> Self {
        Self(Arc::new(Mutex::new(Pending { local, asked, answer: None })))
    }

    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Pending { asked, answer, .. } = &mut *lock(&self.0);
        if answer.is_none() {
            *answer = Some(ready!(Pin::new(asked).poll(cx)).unwrap_or(Answer::Down));
        }
        Poll::Ready(())
    }

    /// The hold in all of the budgets, or the store's refusal. There is neither if the store is down.
    pub(super) fn take(&self) -> Option<Result<Hold, Box<BudgetExceeded>>> {
        let mut pending = lock(&self.0);
        let (local, answer) = (std::mem::take(&mut pending.local), pending.answer.take()?);
        match answer {
            Answer::Granted(stored) => Some(Ok(local.joined(stored))),
            Answer::Refused(refusal) => Some(Err(refusal)),
            Answer::Down => None,
        }
    }
}
