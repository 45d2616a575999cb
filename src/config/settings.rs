use std::{
    any::Any,
    error::Error,
    sync::{Arc, LazyLock, Once},
};

use opentelemetry::{Key, global::BoxedTracer};

use super::{ContentKind, ContentMode, Conventions, EventLogger, Masks, SharedMeterProvider, env};
use crate::{
    model::{ConfigError, Hosts, Warnings},
    usage::{
        LedgerMemory, Prices, UsageHook,
        price::{Estimator, Pricer, Pricing},
    },
};

pub(crate) const INTERNAL_HOSTS: &str = "TOWER_GENAI_INTERNAL_HOSTS";

type Redactor = dyn Fn(ContentKind, &mut String) + Send + Sync;
pub(super) type Causes<'a> = dyn Iterator<Item = &'a (dyn Error + 'static)> + 'a;
type ErrorNamer = dyn Fn(&dyn Any, &mut Causes<'_>) -> Option<&'static str> + Send + Sync;

/// Defines the settings, and the choices that code can make of them.
macro_rules! settings {
    ($($field:ident: $type:ty,)*) => {
        /// What applies to one call.
        #[derive(Clone, Default)]
        pub(crate) struct Settings {
            $(pub(crate) $field: $type,)*
            pub(crate) masks: Masks,
        }

        /// The settings that were set in code.
        #[derive(Clone, Default)]
        pub(super) struct Choices {
            $(pub(super) $field: Option<$type>,)*
        }

        impl Choices {
            /// Whether these leave nothing for `other` to choose.
            pub(super) fn cover(&self, other: &Self) -> bool {
                $((self.$field.is_some() || other.$field.is_none()))&&* && self.namers_only_in(other).next().is_none()
            }

            pub(super) fn or(&self, other: &Self) -> Self {
                let mut both = Self { $($field: self.$field.as_ref().or(other.$field.as_ref()).cloned(),)* };
                let namers = self.error_namers.iter().flatten().chain(self.namers_only_in(other));
                both.error_namers = both.error_namers.map(|_| namers.cloned().collect());
                both
            }

            pub(super) fn over(&self, usual: &Settings) -> Settings {
                Settings { $($field: self.$field.as_ref().unwrap_or(&usual.$field).clone(),)* masks: usual.masks }
            }
        }
    };
}

settings! {
    enabled: bool,
    count_usage: bool,
    on_usage: Option<Arc<UsageHook>>,
    usage_observer: Option<Arc<UsageHook>>,
    content: ContentMode,
    max_content_bytes: usize,
    redact: Option<Arc<Redactor>>,
    error_details: bool,
    error_namers: Vec<Arc<ErrorNamer>>,
    internal_hosts: Arc<Hosts>,
    report_usage: bool,
    conventions: Conventions,
    time_per_output_chunk: bool,
    metric_attributes: Arc<[Key]>,
    price: Option<Arc<Pricer>>,
    prices: Prices,
    fallback_price: (f64, f64),
    estimator: Option<Arc<Estimator>>,
    require_budget: bool,
    memory: Option<Arc<LedgerMemory>>,
    tracer: Option<Arc<BoxedTracer>>,
    same_provider_as_tracing: Option<bool>,
    meter_provider: Option<SharedMeterProvider>,
    logger: Option<Arc<dyn EventLogger>>,
    warnings: Arc<Warnings>,
}

impl Choices {
    /// Each namer is for one type of error, so the outer ones still apply to the other types.
    fn namers_only_in<'a>(&'a self, outer: &'a Self) -> impl Iterator<Item = &'a Arc<ErrorNamer>> {
        let is_own = |namer| self.error_namers.iter().flatten().any(|own| Arc::ptr_eq(own, namer));
        outer.error_namers.iter().flatten().filter(move |&namer| !is_own(namer))
    }
}

impl Settings {
    /// The environment's settings, with the default in place of each bad value.
    pub(super) fn from_env() -> (Self, Vec<ConfigError>) {
        let mut errors = Errors(Vec::new());
        let disabled = env::choice("OTEL_SDK_DISABLED", &[("true", true), ("false", false)]);
        let settings = Self {
            enabled: disabled != Ok(Some(true)),
            count_usage: errors.or(env::flag("TOWER_GENAI_COUNT_USAGE"), false),
            content: errors.or(content_mode(), ContentMode::NoContent),
            max_content_bytes: 64 * 1024,
            error_details: errors.or(env::flag("TOWER_GENAI_CAPTURE_ERROR_DETAILS"), false),
            internal_hosts: errors.or(env::parsed(INTERNAL_HOSTS), Hosts::default()).into(),
            report_usage: errors.or(env::flag("TOWER_GENAI_REPORT_USAGE"), true),
            conventions: errors.or(env::parsed("TOWER_GENAI_CONVENTIONS"), Conventions::default()),
            masks: Masks::new(|name| errors.or_strictest(env::flag(name))),
            time_per_output_chunk: errors.or(env::flag("TOWER_GENAI_TIME_PER_OUTPUT_CHUNK"), false),
            prices: errors.or(env::parsed("TOWER_GENAI_PRICES"), Prices::new()),
            fallback_price: (15.0, 75.0),
            require_budget: errors.or_strictest(env::flag("TOWER_GENAI_REQUIRE_BUDGET")),
            ..Self::default()
        };
        // The OpenTelemetry specification says to warn of any other value, and to go on.
        if let Err(error) = disabled {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| settings.warn(&format!("{error}, so telemetry stays on")));
        }
        (settings, errors.0)
    }

    pub(crate) fn has_usage_reader(&self) -> bool {
        self.on_usage.is_some() || self.usage_observer.is_some()
    }

    pub(crate) fn memory(&self) -> &LedgerMemory {
        static OF_PROCESS: LazyLock<LedgerMemory> = LazyLock::new(LedgerMemory::default);
        self.memory.as_deref().unwrap_or(&OF_PROCESS)
    }

    pub(crate) fn with_pricing<T>(&self, price: impl FnOnce(&Pricing<'_>) -> T) -> T {
        let Self { price: pricer, prices, fallback_price: fallback, estimator, warnings, .. } = self;
        let (pricer, estimator) = (pricer.as_deref(), estimator.as_deref());
        price(&Pricing { pricer, prices, fallback: *fallback, estimator, warnings })
    }

    /// Whether the application has asked for usage to be counted, whatever telemetry there is.
    pub(crate) fn asks_for_counting(&self) -> bool {
        self.count_usage || self.require_budget || self.has_usage_reader()
    }

    #[track_caller]
    pub(crate) fn warn(&self, message: &str) {
        self.warnings.give(message);
    }
}

struct Errors(Vec<ConfigError>);

impl Errors {
    fn or<T>(&mut self, read: Result<Option<T>, ConfigError>, default: T) -> T {
        read.map_err(|error| self.0.push(error)).ok().flatten().unwrap_or(default)
    }

    /// For a flag that restricts something. It is off if it is unset, and on if it cannot be read.
    fn or_strictest(&mut self, read: Result<Option<bool>, ConfigError>) -> bool {
        let is_bad = read.is_err();
        self.or(read, is_bad)
    }
}

fn content_mode() -> Result<Option<ContentMode>, ConfigError> {
    match env::choice("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", ContentMode::WORDS)? {
        None => env::choice("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", ContentMode::WORDS),
        mode => Ok(mode),
    }
}
