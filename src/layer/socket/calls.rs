//! Starting a model call for each response of a connection: whose it is, and whether the budgets allow it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use opentelemetry::{Context, trace::TraceContextExt};

use super::{
    response::{self, OpenResponse},
    session::{self, Session},
};
use crate::{
    config::Config,
    conventions::{
        level::{LevelFacts, LevelKind},
        names,
    },
    http::{
        ResponseHead,
        handshake::{self, Received},
    },
    layer::{
        call::{Call, INCOMPLETE, billing_duties, count_refusal},
        chunk_clock::ChunkClock,
        plain_span::PlainSpan,
    },
    model::{CallFacts, CallKind, Destination, ModelRequest, Outcome, plausible::is_label},
    span::{Enclosing, Guard, Listeners, OpenSpan, Origin, current_context},
    unwind::lock,
    usage::{Answer, BudgetExceeded, CallEvent, Claim, Duties, Sums},
    wire::socket::{Ended, Key, MAX_ENDED, Observer},
};

const SPEECH: LevelKind = LevelKind::new("user_speech", "CHAIN", None);

pub(super) struct Calls {
    config: Config,
    destination: Destination,
    origin: Origin,
    /// Where the connection was wrapped.
    home: Context,
    /// Whether the budgets were found to have room since the last response ended. It spares each frame their locks.
    is_media_allowed: bool,
    /// What a gateway said in the handshake, if that was shown.
    answer: Option<Answer>,
    /// The settings of the wrappers inside this one. They are known from its first poll on.
    beneath: Option<Vec<Config>>,
    /// The responses that ended lately without usage.
    unbilled: VecDeque<(Key, Arc<Claim>)>,
    pub(super) session: Option<Session>,
    traces_speech: bool,
    /// The user's utterance, between the server's events for its start and its end.
    pub(super) speech: Guard<PlainSpan>,
}

/// Left in the context during a wrapper's first poll, for the wrappers inside it to add their settings to.
#[derive(Default)]
struct WrappersBeneath(Mutex<Vec<Config>>);

impl Calls {
    pub(super) fn new(config: Config, destination: Destination, traces_speech: bool) -> Self {
        let home = current_context();
        // A connection can outlive the span that it was made in, which must still end when its owner drops it.
        let ids = home.span().span_context().clone();
        let home = if home.has_active_span() { home.with_remote_span_context(ids) } else { home };
        let (origin, (is_media_allowed, answer, beneath, unbilled)) =
            (Origin::new(home.clone(), None), Default::default());
        let (session, speech) = (None, Guard(None));
        Self {
            config,
            destination,
            origin,
            home,
            is_media_allowed,
            answer,
            beneath,
            unbilled,
            session,
            traces_speech,
            speech,
        }
    }

    /// One connection can serve many runs, so a response belongs to the code that sends or polls. A task that has no
    /// level or scope, such as a spawned reader, works for the code that wrapped the connection.
    fn parent(&self) -> Context {
        let (current, home) = (current_context(), Enclosing::of(&self.home));
        let has_levels = |context: &Context| Enclosing::find(context).is_some();
        if has_levels(&current) {
            let own = Enclosing::of(&current);
            return own.with_settings(own.settings.clone().with_opt_out_of(&home.settings)).enter(&current);
        }
        if current.has_active_span() && !has_levels(&self.home) {
            return current;
        }
        self.origin.caller().unwrap_or_else(|| self.home.clone())
    }

    /// Polls the socket, and learns on the way whether it is wrapped twice.
    pub(super) fn poll_socket<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let asking = self.beneath.is_none().then(|| Context::current_with_value(WrappersBeneath::default()));
        let attached = asking.clone().map(Context::attach);
        let polled = poll();
        drop(attached);
        if let Some(WrappersBeneath(found)) = asking.as_ref().and_then(Context::get) {
            self.beneath = Some(std::mem::take(&mut lock(found)));
        }
        Context::map_current(|current| {
            if let Some(WrappersBeneath(found)) = current.get() {
                lock(found).extend(self.beneath.iter().flatten().chain([&self.config]).cloned());
            }
        });
        polled
    }

    /// Hears a gateway's answer in the handshake. In a gateway, it tells the caller in turn.
    pub(super) fn upgraded(&mut self, response: &mut impl ResponseHead) {
        let settings = self.config.beneath(&Enclosing::of(&self.home).settings);
        if handshake::receive(response, self.destination.is_in(&settings.internal_hosts)) && settings.report_usage {
            handshake::warn_unlisted(&settings, &self.destination);
        }
        self.answer = Some(response.extensions_mut().get::<Received>().map(|it| it.answer).unwrap_or_default());
        self.tell_gateway_caller();
    }

    pub(super) fn tell_gateway_caller(&self) {
        if Enclosing::of(&self.home).gateway_caller.is_some() {
            self.new_call(ModelRequest::default(), &self.home)
                .inspect(|(call, span)| call.tell_gateway_caller(span, true));
        }
    }

    fn new_call(&self, request: ModelRequest, parent: &Context) -> Option<(Call, OpenSpan)> {
        let listeners = Listeners::find(&self.config, parent);
        listeners.explain_silence(parent, || true);
        let listeners = Some(listeners).filter(Listeners::any)?;
        let (destination, request) = (self.destination.clone(), Box::new(request));
        let mut call = Call::new(CallFacts { destination, request, kind: CallKind::Wire });
        call.hear(self.answer.unwrap_or_default());
        let span = OpenSpan::new(self.config.clone(), listeners, parent, call.inside(Enclosing::of(parent)));
        span.confirm_caller();
        Some((call, span))
    }

    /// A response that the server starts unasked cannot be refused.
    fn open(&self, request: ModelRequest, is_asked: bool) -> Guard<OpenResponse> {
        Guard::start(|| {
            let parent = self.parent();
            let (mut call, mut span) = self.new_call(request, &parent)?;
            let settings = &span.listeners.settings;
            if self.answer.is_none()
                && self.destination.is_in(&settings.internal_hosts)
                && !call.is_reported_by_others(&span)
            {
                settings.warn(
                    "a WebSocket to an internal host counts twice if that is a gateway; show the handshake's response to \
                     `Connection::upgraded`",
                );
            }
            let inner = self.beneath.iter().flatten().map(|config| Listeners::find(config, &parent));
            let of_inner = |inner: Listeners| {
                billing_duties(&inner, inner.wants_spans) | Duties::all().difference(Duties::BILLING)
            };
            if let Some(duties) = inner.filter(Listeners::any).map(of_inner).reduce(|all, more| all | more) {
                (call.mark, call.is_sent) = (Some(Arc::new(Claim::doing(duties))), true);
            } else if is_asked {
                call.admit_now(&mut span);
            } else {
                call.enter_unasked(&span);
            }
            call.start_span(&mut span, true);
            Some(Box::new(OpenResponse { chunks: ChunkClock::new(&span, &call.facts, true), span, call }))
        })
    }

    fn check_budgets(&mut self) -> Result<(), BudgetExceeded> {
        let parent = self.parent();
        let (outer, listeners) = (Enclosing::of(&parent), Listeners::find(&self.config, &parent));
        let lacks_budget = outer.budgets.is_empty() && listeners.settings.require_budget;
        if let Some(refusal) = lacks_budget.then(BudgetExceeded::for_lack_of_budget).or(outer.budgets.exhausted()) {
            outer.account.iter().for_each(|account| account.add(&Sums::default(), Some(CallEvent::Refused)));
            count_refusal(&refusal, outer, &listeners);
            return Err(refusal);
        }
        self.is_media_allowed = true;
        Ok(())
    }
}

impl Observer for Calls {
    type Call = Guard<OpenResponse>;
    type Refusal = BudgetExceeded;

    fn wants_content(&mut self) -> bool {
        Listeners::find(&self.config, &self.parent()).may_want_content()
    }

    fn session_started(&mut self, id: Option<&str>, model: Option<&str>) {
        let listeners = |config| Listeners::find(config, &self.home);
        let is_told_beneath = |config| session::logger(&listeners(config), &self.home).is_some();
        if self.session.is_none() && !self.beneath.iter().flatten().any(is_told_beneath) {
            self.session = Session::start(listeners(&self.config), &self.home, &self.destination, id, model);
        }
    }

    fn speech_started(&mut self, session: Option<&str>) {
        if self.traces_speech {
            self.speech = PlainSpan::start(&self.config, &self.parent(), |conventions| {
                let mut facts = LevelFacts::new(&SPEECH, None);
                facts.set_text(names::PROVIDER_NAME, &*self.destination.provider);
                facts.set_text(names::REALTIME_SESSION_ID, session.filter(|id| is_label(id)));
                facts.span_start(conventions)
            });
        }
    }

    fn speech_stopped(&mut self) {
        self.speech.finish(Outcome::Success);
    }

    fn ask(&mut self, request: ModelRequest) -> Result<Self::Call, BudgetExceeded> {
        let call = self.open(request, true);
        let refusal = call.get().and_then(|response| Some(response.call.denial()?.refusal.clone()));
        refusal.map_or(Ok(call), Err)
    }

    fn allow_media(&mut self) -> Result<(), BudgetExceeded> {
        if self.is_media_allowed { Ok(()) } else { self.check_budgets() }
    }

    fn start(&mut self, request: ModelRequest) -> Self::Call {
        self.open(request, false)
    }

    fn captures(&self, call: &Self::Call) -> bool {
        call.get().is_some_and(|response| response.span.wants_content())
    }

    fn output(&mut self, call: &mut Self::Call) {
        call.0.iter_mut().for_each(|response| response.chunks.tick(1));
    }

    fn end(&mut self, mut ended: Ended<Self::Call>) {
        if let (Some(id), Some(OpenResponse { call, .. })) = (ended.id, ended.call.0.as_deref_mut()) {
            let earlier =
                self.unbilled.iter().position(|(known, _)| *known == id).and_then(|at| self.unbilled.remove(at));
            if ended.response.has_bill() {
                call.mark = earlier.map(|(_, claim)| claim).or(call.mark.take());
            } else {
                self.unbilled.truncate(MAX_ENDED - 1);
                self.unbilled.push_front((id, Arc::clone(call.shared_claim())));
            }
        }
        self.is_media_allowed = false;
        response::end(ended, |_| Outcome::failure(INCOMPLETE));
    }
}
