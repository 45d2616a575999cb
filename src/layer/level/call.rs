//! One call of a level's service, or one run of its block.

use std::{marker::PhantomData, sync::Arc};

use opentelemetry::Context;

use super::{
    Handle, Level,
    running::Running,
    stream::{Mode, Wrap},
};
use crate::{
    config::Config,
    layer::wrapper::opaque_debug,
    span::{CallerKnown, Complete, InFlight, Listeners, Origin, ResponseFuture, TracedError, TracingSpan},
    unwind::contain,
    usage::{NotCounted, Totals},
};

type Hook<L, T> = Arc<dyn Fn(&T, &Handle<L>) + Send + Sync>;
pub(super) type Hooks<L, T> = Option<Arc<[Hook<L, T>]>>;

/// What a [`LevelLayer`](crate::LevelLayer) holds during a call.
pub struct LevelCall<L, Res, M> {
    running: Running,
    /// Kept until the first poll.
    origin: Option<Origin>,
    /// A block's level, which starts at the first poll. Until then `running` has the context that it was made in.
    unstarted: Option<L>,
    config: Config,
    on_response: Hooks<L, Res>,
    mode: PhantomData<fn() -> M>,
}

opaque_debug!(LevelCall<L, Res, M>);

#[allow(private_bounds)]
impl<L: Level, Res, M: Mode> LevelCall<L, Res, M> {
    /// Starts a service's call. If there is no `level` yet, `describe` is asked for it only if somebody listens.
    pub(super) fn start(mut level: Option<L>, describe: impl FnOnce() -> Option<L>, layers_config: &Config) -> Self {
        let description = level.as_mut().map(Level::description);
        let config = description.as_ref().map_or_else(|| layers_config.clone(), |own| own.config.or(layers_config));
        let (origin, parent) = Origin::here(description.and_then(|description| description.parent.take()));
        let running = Self::run(level, describe, &config, parent);
        Self { running, origin: Some(origin), unstarted: None, config, on_response: None, mode: PhantomData }
    }

    /// Public methods return this as `impl Future`: under its own name, `join!` of it in a spawned task does not compile.
    pub(crate) fn block<F>(level: L, block: F) -> ResponseFuture<F, Self> {
        ResponseFuture::new(block, Self::unstarted(level))
    }

    pub(crate) fn block_with_usage<F>(level: L, block: F) -> ResponseFuture<F, WithUsage<Self>> {
        ResponseFuture::new(block, WithUsage(Self::unstarted(level)))
    }

    pub(super) fn unstarted(mut level: L) -> Self {
        let config = level.description().config.clone();
        let (origin, made_in) = Origin::here(level.description().parent.take());
        let running = Running::without_span(Some(made_in));
        Self { running, origin: Some(origin), unstarted: Some(level), config, on_response: None, mode: PhantomData }
    }

    fn run(mut level: Option<L>, describe: impl FnOnce() -> Option<L>, config: &Config, parent: Context) -> Running {
        let mut listeners = Listeners::find(config, &parent);
        listeners.wants_usage |= level.as_mut().is_some_and(|level| !level.description().budgets.is_empty());
        let Some(level) = listeners.any_possible().then(|| level.or_else(describe)).flatten() else {
            return Running::unheard(config, parent);
        };
        let (mut description, state) = level.into_parts();
        description.config = config.clone();
        Running::start(description, state, L::KIND, M::IS_STREAMED, listeners, parent)
    }

    /// Shows the request to its hooks, and keeps those for the response.
    pub(super) fn with_hooks<Req>(
        mut self,
        request: &Req,
        on_request: &Hooks<L, Req>,
        on_response: &Hooks<L, Res>,
    ) -> Self {
        if self.running.is_heard() {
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

impl<L: Level, Res, M: Mode> InFlight for LevelCall<L, Res, M> {
    #[inline]
    fn context(&self) -> Option<&Context> {
        self.running.context()
    }

    #[inline]
    fn tracing_span(&self) -> Option<&TracingSpan> {
        self.running.tracing_span()
    }

    fn first_poll(&mut self) {
        let Some(origin) = self.origin.take() else { return };
        self.running.first_poll();
        if let Some(level) = self.unstarted.take() {
            let parent = origin.caller_of_block().or_else(|| self.running.context().cloned()).unwrap_or_default();
            // By its first poll a block knows its caller, so it need not prepare for another.
            let _known = CallerKnown::new();
            self.running = Self::run(Some(level), || None, &self.config, parent);
        } else if let Some(caller) = origin.caller() {
            match self.running.is_heard() {
                true => self.running.adopt(&caller),
                false => self.running = Running::unheard(&self.config, caller),
            }
        }
    }

    #[inline]
    fn is_refused(&self) -> bool {
        self.running.is_refused()
    }

    fn panicked(&mut self) {
        self.running.panicked();
    }
}

impl<L: Level, Res, E: TracedError, M: Mode + Wrap<Res>> Complete<Result<Res, E>> for LevelCall<L, Res, M> {
    type Output = Result<M::Wrapped, E>;

    fn complete(mut self, result: Result<Res, E>) -> Self::Output {
        let response = result.inspect_err(|error| self.running.fail(error))?;
        self.show(&self.on_response, &response);
        Ok(M::wrap(response, self.running))
    }
}

/// A block whose output is joined by the level's final totals.
pub(crate) struct WithUsage<C>(C);

impl<C: InFlight> InFlight for WithUsage<C> {
    fn context(&self) -> Option<&Context> {
        self.0.context()
    }

    fn tracing_span(&self) -> Option<&TracingSpan> {
        self.0.tracing_span()
    }

    fn first_poll(&mut self) {
        self.0.first_poll();
    }

    fn is_refused(&self) -> bool {
        self.0.is_refused()
    }

    fn panicked(&mut self) {
        self.0.panicked();
    }
}

impl<L, Res, M, T> Complete<T> for WithUsage<LevelCall<L, Res, M>>
where
    LevelCall<L, Res, M>: Complete<T>,
{
    type Output = (<LevelCall<L, Res, M> as Complete<T>>::Output, Result<Totals, NotCounted>);

    fn complete(self, result: T) -> Self::Output {
        let account = self.0.running.account().cloned();
        (self.0.complete(result), NotCounted::unless(account.as_deref()))
    }
}
