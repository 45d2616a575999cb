//! One call of a level's service, or one run of its block.

use std::{
    marker::PhantomData,
    sync::Arc,
    task::{self, Poll},
};

use opentelemetry::Context;

use super::{Fails, Handle, Level, open::LevelState, running::Running, stream::Wrap};
use crate::{
    config::Config,
    span::{CallerKnown, Complete, InFlight, Listeners, Origin, ResponseFuture, TracedError, TracingSpan},
    unwind::contain,
    usage::Account,
};

type Hook<L, T> = Arc<dyn Fn(&T, &Handle<L>) + Send + Sync>;
pub(super) type Hooks<L, T> = Option<Arc<[Hook<L, T>]>>;

/// What a [`LevelLayer`](crate::LevelLayer) holds during a call.
pub struct LevelCall<L, Res, M> {
    running: Running,
    /// A block's level, which starts at the first poll.
    unstarted: Option<L>,
    config: Config,
    on_response: Hooks<L, Res>,
    mode: PhantomData<fn() -> M>,
}

crate::model::opaque_debug!(LevelCall<L, Res, M>);

#[allow(private_bounds)]
impl<L: Level, Res, M: Wrap<Res>> LevelCall<L, Res, M> {
    /// Starts a service's call. If there is no `level` yet, `describe` is asked for it only if somebody listens.
    pub(super) fn start(mut level: Option<L>, describe: impl FnOnce() -> Option<L>, config: &Config) -> (Self, Origin) {
        let description = level.as_mut().map(Level::description);
        let config = description.as_ref().map_or_else(|| config.clone(), |own| own.config.or(config));
        let origin = Origin::here(description.and_then(|description| description.parent.take()));
        let mut running = Self::run(level, describe, &config, origin.parent().into_owned());
        running.with_level(|level| level.poll_admit(None));
        (Self { running, unstarted: None, config, on_response: None, mode: PhantomData }, origin)
    }

    /// Public methods return this as `impl Future`: under its own name, `join!` of it in a spawned task does not compile.
    pub(crate) fn block<F>(level: L, block: F) -> ResponseFuture<F, Self> {
        let (call, origin) = Self::unstarted(level);
        ResponseFuture::new(block, call, Some(origin))
    }

    pub(super) fn unstarted(mut level: L) -> (Self, Origin) {
        let (config, origin) = (level.description().config.clone(), Origin::here(level.description().parent.take()));
        let running = Running::Unheard(None);
        (Self { running, unstarted: Some(level), config, on_response: None, mode: PhantomData }, origin)
    }

    fn run(mut level: Option<L>, describe: impl FnOnce() -> Option<L>, config: &Config, parent: Context) -> Running {
        let mut listeners = Listeners::find(config, &parent);
        listeners.wants_usage |= level.as_mut().is_some_and(|level| !level.description().budgets.is_empty());
        let Some(mut level) = listeners.any_possible().then(|| level.or_else(describe)).flatten() else {
            listeners.explain_silence(&parent, L::State::is_model_call);
            return Running::unheard(config, parent);
        };
        level.description().config = config.clone();
        level.description().facts.is_streamed = M::IS_STREAMED;
        Running::heard(level, listeners, &parent)
    }

    pub(super) fn is_refused(&self) -> bool {
        self.running.level().is_some_and(|level| level.refusal.is_some())
    }

    pub(super) fn account(&self) -> Option<&Arc<Account>> {
        self.running.level().map(|level| &level.account)
    }

    /// Shows the request to its hooks, and keeps those for the response.
    pub(super) fn with_hooks<Req>(
        mut self,
        request: &Req,
        on_request: &Hooks<L, Req>,
        on_response: &Hooks<L, Res>,
    ) -> Self {
        if self.account().is_some() {
            self.show(on_request, request);
            self.on_response.clone_from(on_response);
        }
        self
    }

    fn show<T>(&self, hooks: &Hooks<L, T>, value: &T) {
        if let (Some(hooks), Some(context)) = (hooks, self.running.context()) {
            let handle = Handle::of(context.clone());
            hooks.iter().for_each(|hook| _ = contain(|| hook(value, &handle)));
        }
    }
}

impl<L: Level, Res, M: Wrap<Res>> InFlight for LevelCall<L, Res, M> {
    #[inline]
    fn context(&self) -> Option<&Context> {
        self.running.context()
    }

    #[inline]
    fn tracing_span(&self) -> Option<&TracingSpan> {
        self.running.tracing_span()
    }

    fn meet_caller(&mut self, origin: Origin) {
        // By its first poll a level knows its caller, so it need not prepare for another.
        let _known = CallerKnown::new();
        match self.unstarted.take() {
            Some(level) => self.running = Self::run(Some(level), || None, &self.config, origin.parent_of_block()),
            None if self.account().is_some() => _ = self.running.with_level(|level| level.meet(origin.caller())),
            None => origin.caller().into_iter().for_each(|it| self.running = Running::unheard(&self.config, it)),
        }
    }

    fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        let _known = CallerKnown::new();
        self.running.with_level(|level| level.poll_admit(cx)).unwrap_or(Poll::Ready(()))
    }

    fn panicked(&mut self) {
        self.running.panicked();
    }
}

impl<L: Level + Fails<E>, Res, E: TracedError, M: Wrap<Res>> Complete<Result<Res, E>> for LevelCall<L, Res, M> {
    type Output = Result<M::Wrapped, E>;

    fn complete(mut self, result: Result<Res, E>) -> Self::Output {
        let response = result.inspect_err(|error| _ = self.running.with_level(|level| level.fail(error)))?;
        self.show(&self.on_response, &response);
        Ok(M::wrap(response, self.running))
    }

    fn refusal(&mut self, cancel: impl FnOnce()) -> Option<Self::Output> {
        let error = L::REFUSED?(*self.running.with_level(|level| level.refusal.take())??);
        cancel();
        self.running.with_level(|level| level.fail(&error));
        Some(Err(error))
    }
}
