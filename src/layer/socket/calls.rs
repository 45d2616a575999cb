//! Starting a model call for each response of a connection: whose it is, and whether the budgets allow it.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use opentelemetry::{Context, trace::TraceContextExt};

use super::response::{self, Response};
use crate::{
    config::Config,
    layer::{agent::note_admission, open_call::OpenCall},
    model::{CallFacts, Destination, ModelRequest, Outcome},
    span::{Enclosing, Guard, Listeners, Origin, SharedEnclosing, current_context},
    usage::{BudgetExceeded, Gate},
    wire::socket::{Ended, Observer},
};

pub(super) struct Calls {
    config: Config,
    destination: Destination,
    origin: Origin,
    /// Where the connection was wrapped.
    home: Context,
    /// Whether the budgets were found to have room since the last response ended. It spares each frame their locks.
    is_media_allowed: bool,
}

impl Calls {
    pub(super) fn new(config: Config, destination: Destination) -> Self {
        let (origin, home) = Origin::here(None);
        // A connection can outlive the span that it was made in, which must still end when its owner drops it.
        let ids = home.span().span_context().clone();
        let home = if home.has_active_span() { home.with_remote_span_context(ids) } else { home };
        Self { config, destination, origin, home, is_media_allowed: false }
    }

    /// One connection can serve many runs, so a response belongs to the code that sends or polls. A task that has no
    /// level or scope, such as a spawned reader, works for the code that wrapped the connection.
    fn parent(&self) -> Context {
        let (current, home) = (current_context(), Enclosing::of(&self.home));
        let has_levels = |context: &Context| context.get::<SharedEnclosing>().is_some();
        if has_levels(&current) {
            let own = Enclosing::of(&current);
            return own.with_settings(own.settings.clone().with_opt_out_of(&home.settings)).enter(&current);
        }
        if current.has_active_span() && !has_levels(&self.home) {
            return current;
        }
        self.origin.caller().unwrap_or_else(|| self.home.clone())
    }

    fn open(&self, request: ModelRequest, admit: impl FnOnce(&mut OpenCall, &Enclosing)) -> Guard<Response> {
        Guard::start(|| {
            let parent = self.parent();
            let listeners = Some(Listeners::find(&self.config, &parent)).filter(Listeners::any)?;
            let (destination, request) = (self.destination.clone(), Box::new(request));
            let mut call = OpenCall::new(CallFacts { destination, request, is_poll: false, is_described: false });
            let mut inner = Enclosing::of(&parent).clone();
            call.place(&mut inner);
            admit(&mut call, Enclosing::of(&parent));
            Some(Response::start(call, self.config.clone(), listeners, &parent, inner))
        })
    }

    #[cold]
    fn check_budgets(&mut self) -> Result<(), BudgetExceeded> {
        let parent = self.parent();
        let outer = Enclosing::of(&parent);
        if let Some(refusal) = outer.budgets.exhausted() {
            note_admission(outer, true);
            return Err(refusal);
        }
        self.is_media_allowed = true;
        Ok(())
    }
}

impl Observer for Calls {
    type Call = Guard<Response>;
    type Refusal = BudgetExceeded;

    fn wants_content(&mut self) -> bool {
        Listeners::find(&self.config, &self.parent()).may_want_content()
    }

    fn ask(&mut self, request: ModelRequest) -> Result<Self::Call, BudgetExceeded> {
        // The send returns the refusal, so it needs no `BudgetLayer`, and must not fail one that is around it.
        let gate = Arc::<Gate>::default();
        let mut call = self.open(request, |call, outer| {
            let mut gated = outer.clone();
            gated.gate = Some(Arc::clone(&gate));
            call.admit(&gated);
        });
        let Poll::Ready(refusal) = gate.poll_refusal(Waker::noop()) else { return Ok(call) };
        call.finish(Outcome::failure(BudgetExceeded::NAME));
        Err(refusal)
    }

    #[inline]
    fn allow_media(&mut self) -> Result<(), BudgetExceeded> {
        if self.is_media_allowed { Ok(()) } else { self.check_budgets() }
    }

    fn start(&mut self, request: ModelRequest) -> Self::Call {
        self.open(request, |call, _| call.admit_unasked())
    }

    fn captures(&self, call: &Self::Call) -> bool {
        call.get().is_some_and(Response::wants_content)
    }

    #[inline]
    fn output(&mut self, call: &mut Self::Call) {
        call.get_mut().into_iter().for_each(Response::tick);
    }

    fn end(&mut self, ended: Ended<Self::Call>) {
        self.is_media_allowed = false;
        response::end(ended, |_| Outcome::failure(response::INCOMPLETE));
    }
}
