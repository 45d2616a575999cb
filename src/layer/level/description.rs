//! How the user describes a level.

use opentelemetry::{Context, KeyValue};

use super::LevelState;
use crate::{
    config::Config,
    conventions::level::{LevelFacts, LevelKind},
    usage::{BudgetExceeded, Budgets},
};

/// A public description of one kind of level, such as `Agent`.
pub(crate) trait Level: Sized + 'static {
    type State: LevelState;

    fn description(&mut self) -> &mut Description;

    fn into_parts(self) -> (Description, Self::State);
}

/// The part of a description that every kind of level has.
#[derive(Clone, Debug)]
pub(crate) struct Description {
    pub(crate) facts: LevelFacts,
    /// The user's own.
    pub(crate) attributes: Vec<KeyValue>,
    pub(crate) parent: Option<Context>,
    pub(crate) config: Config,
    pub(crate) budgets: Budgets,
}

impl Description {
    /// `name` comes with the attribute that holds it.
    pub(crate) fn new(kind: &'static LevelKind, name: Option<(&'static str, &str)>) -> Self {
        let (attributes, parent, config, budgets) = Default::default();
        Self { facts: LevelFacts::new(kind, name), attributes, parent, config, budgets }
    }
}

/// A level whose code can have the error `E`.
#[diagnostic::on_unimplemented(
    message = "a budget can refuse a `{Self}`, so its error `{E}` must have `From<BudgetExceeded>`",
    note = "implement that, or map the error to a boxed one"
)]
pub trait Fails<E> {
    /// Makes the error of a refusal, if a budget can refuse this kind of level.
    const REFUSED: Option<fn(BudgetExceeded) -> E>;
}

/// Gives a level the methods that all levels share. It must wrap a [`Description`] and the given field type.
macro_rules! fallible_methods {
    ($level:ident, $state:ty) => {
        const _: () = {
            use opentelemetry::{Key, KeyValue, Value};
            use $crate::{
                config::{Config, note_level_listens},
                layer::level::*,
                span::{TracedError, current_context},
                usage::{Budget, NotCounted, Totals},
            };

            impl Level for $level {
                type State = $state;

                fn description(&mut self) -> &mut Description {
                    &mut self.0
                }

                fn into_parts(self) -> (Description, $state) {
                    (self.0, self.1.into())
                }
            }

            impl $level {
                /// The innermost such level around the calling code.
                pub fn current() -> Handle<Self> {
                    Handle::of(current_context())
                }

                /// Sets an attribute of your own on the span.
                pub fn attribute(mut self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
                    add_own(&mut self.0.attributes, KeyValue::new(key, value));
                    self
                }

                /// Puts the span beneath `parent`, on whichever task or thread it runs.
                pub fn parent<P>(mut self, parent: &Handle<P>) -> Self {
                    self.0.parent = Some(parent.context());
                    self
                }

                /// Uses these settings for this level, and for everything beneath it as far as that has none of its own.
                pub fn config(mut self, config: Config) -> Self {
                    self.0.config = config;
                    self
                }

                /// Limits what is spent beneath this level. Every run of this description, and of its clones, shares `budget`.
                pub fn budget(mut self, budget: Budget) -> Self {
                    note_level_listens();
                    self.0.budgets = self.0.budgets.with(budget, stringify!($level), self.0.facts.name().cloned());
                    self
                }

                /// Runs `block` in the span. An `Err` fails it.
                pub fn run<F, T, E: TracedError>(self, block: F) -> impl Future<Output = Result<T, E>>
                where
                    F: Future<Output = Result<T, E>>,
                    Self: Fails<E>,
                {
                    LevelCall::<_, T, Whole>::block(self, block)
                }

                /// Runs synchronous code in the span. An `Err` fails it. For another thread, see
                /// [`carry_context`](crate::carry_context).
                ///
                /// # Errors
                ///
                /// Those of `work`.
                pub fn run_sync<T, E: TracedError>(self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E>
                where
                    Self: Fails<E>,
                {
                    synchronous(self, work)
                }

                /// As [`run`](Self::run), and also gives the level's final totals, whether or not the block succeeds.
                ///
                /// It waits, for at most 2 s, for the usage of a stream that the block dropped at its finish reason.
                pub fn run_with_usage<F, T, E: TracedError>(
                    self,
                    block: F,
                ) -> impl Future<Output = (Result<T, E>, Result<Totals, NotCounted>)>
                where
                    F: Future<Output = Result<T, E>>,
                    Self: Fails<E>,
                {
                    with_usage(self, block)
                }

                /// Runs a block that gives a `Stream` of `Result`s. The span ends with the stream, and an `Err` fails it.
                pub fn run_stream<F, S, E: TracedError>(self, block: F) -> impl Future<Output = Result<Streamed<S>, E>>
                where
                    F: Future<Output = Result<S, E>>,
                    S: futures_core::TryStream,
                    Self: Fails<E>,
                {
                    LevelCall::<_, S, TryItems>::block(self, block)
                }
            }
        };
    };
}

/// Gives a level that no budget refuses all of its methods.
macro_rules! level_methods {
    ($level:ident, $state:ty) => {
        $crate::layer::level::fallible_methods!($level, $state);

        impl<E> $crate::layer::level::Fails<E> for $level {
            const REFUSED: Option<fn($crate::usage::BudgetExceeded) -> E> = None;
        }

        impl $level {
            /// Runs a block that cannot fail in the span.
            pub fn run_infallible<F: Future>(self, block: F) -> impl Future<Output = F::Output> {
                $crate::layer::level::infallible(self, block)
            }

            /// As [`run`](Self::run), for an error that has no `Display`, such as axum's `(StatusCode, String)`.
            ///
            /// The span's `error.type` is the HTTP status, or else the name of the error's type.
            pub fn run_opaque<F, T, E: 'static>(self, block: F) -> impl Future<Output = Result<T, E>>
            where
                F: Future<Output = Result<T, E>>,
            {
                $crate::layer::level::opaque(self, block)
            }

            /// Runs synchronous code that cannot fail in the span.
            pub fn run_sync_infallible<T>(self, work: impl FnOnce() -> T) -> T {
                let Ok(output) = self.run_sync(|| Ok::<_, std::convert::Infallible>(work()));
                output
            }
        }
    };
}

/// Gives a level setters for attributes that its span starts with.
macro_rules! text_setters {
    ($($(#[$doc:meta])* $name:ident => $key:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: impl AsRef<str>) -> Self {
            self.0.facts.set_text($crate::conventions::names::$key, $name.as_ref());
            self
        }
    )*};
}

/// Gives a handle methods that record text as content.
macro_rules! text_captures {
    ($($what:literal $name:ident;)*) => {$(
        #[doc = concat!($what, ", recorded only with content capture on.")]
        pub fn $name(&self, text: &str) -> &Self {
            self.capture(|| text.into(), |content, text| content.$name = Some(text))
        }
    )*};
}

pub(crate) use {fallible_methods, level_methods, text_captures, text_setters};
