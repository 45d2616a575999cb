//! The settings that every layer shares.

mod content;
mod conventions;
pub(crate) mod env;
mod inherit;
mod masks;
mod providers;
mod settings;

use std::{any::Any, error::Error, fmt, sync::Arc};

pub use content::{ContentKind, ContentMode};
pub use conventions::Conventions;
pub(crate) use inherit::{SharedSettings, note_level_listens, some_level_captures, some_level_listens};
pub(crate) use masks::Masks;
use opentelemetry::{
    Key,
    global::BoxedTracer,
    logs::LoggerProvider,
    metrics::MeterProvider,
    trace::{Tracer, TracerProvider},
};
#[cfg(feature = "sdk")]
pub(crate) use providers::INSTRUMENTATION_NAME;
pub(crate) use providers::{EventLogger, SharedMeterProvider, instrumentation_scope};
use settings::{Causes, Choices};
pub(crate) use settings::{INTERNAL_HOSTS, Settings};

use crate::{
    model::{ConfigError, Hosts, Usage, Warnings, plausible::is_possible_cost},
    usage::{Evidence, Prices, UsageRecord, price::Billed},
};

/// Each key multiplies the number of series.
pub(crate) const MAX_METRIC_ATTRIBUTES: usize = 4;

/// Settings for the layers. Cloning is cheap.
///
/// Each setting comes from the first of these that sets it: the layer's own `config`, that of the innermost level or
/// scope around the call, the settings [installed](Self::install) for the process, and the environment. One thing
/// overrides that order: where a level or a scope sets [`ContentMode::NoContent`], nothing beneath it captures.
/// See `docs/reference.md`.
///
/// ```
/// use tower_genai::{Config, ContentMode};
///
/// Config::from_env()?
///     .capture_content(ContentMode::SpanOnly)
///     .redact(|_, text| *text = text.replace("hunter2", "[password]"))
///     .internal_hosts("*.svc.cluster.local".parse()?)
///     .install()?;
/// # Ok::<(), tower_genai::ConfigError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Config(SharedSettings);

/// Returns `$config` with one more setting chosen.
macro_rules! choose {
    ($config:expr, $field:ident = $value:expr) => {
        Config($config.0.with(|choices| choices.$field = Some($value)))
    };
}

impl Config {
    /// The process's settings. A bad variable gets a warning and its safest value; [`from_env`](Self::from_env) fails on it.
    pub fn new() -> Self {
        Self::default()
    }

    /// The settings that the environment gives now. What [installed](Self::install) settings choose in code wins over them.
    ///
    /// # Errors
    ///
    /// Names the first variable whose value cannot be used.
    pub fn from_env() -> Result<Self, ConfigError> {
        let (settings, errors) = Settings::from_env();
        errors.into_iter().next().map_or(Ok(Self(SharedSettings::new(Choices::default(), Some(settings.into())))), Err)
    }

    /// Makes these the settings of every layer, as far as it has none of its own, even if it is built already.
    ///
    /// # Errors
    ///
    /// Settings were installed before.
    pub fn install(self) -> Result<(), ConfigError> {
        inherit::INSTALLED
            .set((self.0.choices().cloned().unwrap_or_default(), Settings::clone(&self.0)))
            .map_err(|_| ConfigError::new("Config::install", "the process has its settings already"))
    }

    /// Whether telemetry is switched on.
    pub fn is_enabled(&self) -> bool {
        self.0.enabled
    }

    /// Switches spans, metrics and events on or off. Context flows either way, and usage is still
    /// [counted](Self::count_usage) if you ask for that. Default: on, unless `OTEL_SDK_DISABLED=true`.
    pub fn enabled(self, enabled: bool) -> Self {
        choose!(self, enabled = enabled)
    }

    /// Gives `hook` a [`UsageRecord`] for each response that was, or may have been, billed. If a response's usage comes
    /// after a record that had none, a second record [replaces](UsageRecord::replaces) the first.
    ///
    /// It does not depend on sampling, on a provider or on [`enabled`](Self::enabled). The hook runs on the task that
    /// reads the response, so hand slow work to a channel. What it returns is ignored. It replaces an earlier hook.
    pub fn on_usage<T>(self, hook: impl Fn(&UsageRecord) -> T + Send + Sync + 'static) -> Self {
        choose!(self, on_usage = Some(Arc::new(move |record: &UsageRecord| drop(hook(record)))))
    }

    /// Keeps the totals of [`Handle::usage`](crate::Handle::usage) even with no provider, usage hook or budget.
    /// Default: `TOWER_GENAI_COUNT_USAGE`, else off.
    pub fn count_usage(self, count: bool) -> Self {
        choose!(self, count_usage = count)
    }

    /// Where prompts, outputs, tool arguments and the like are recorded.
    /// Default: `OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT`, else nowhere.
    pub fn capture_content(self, mode: ContentMode) -> Self {
        choose!(self, content = mode)
    }

    /// The most bytes in one captured attribute. Default: 64 KiB.
    ///
    /// The longest texts are cut first, then the oldest messages go. The result is still valid JSON.
    pub fn max_content_bytes(self, bytes: usize) -> Self {
        choose!(self, max_content_bytes = bytes)
    }

    /// Edits each captured text before it is cut and recorded. In JSON it sees each key, string and number.
    ///
    /// If the hook panics, the span's content is left out.
    pub fn redact(self, hook: impl Fn(ContentKind, &mut String) + Send + Sync + 'static) -> Self {
        choose!(self, redact = Some(Arc::new(hook)))
    }

    /// Records error messages, source chains and backtraces, which can quote prompts and keys.
    /// Default: `TOWER_GENAI_CAPTURE_ERROR_DETAILS`, else off.
    pub fn capture_error_details(self, capture: bool) -> Self {
        choose!(self, error_details = capture)
    }

    /// Names the `error.type` of errors of type `E`, on every level, also inside a boxed error or an `anyhow::Error`.
    ///
    /// Keep the names few and free of private text. Without this, the error's type name is recorded.
    pub fn error_type<E: Error + 'static>(self, name: impl Fn(&E) -> &'static str + Send + Sync + 'static) -> Self {
        let namer = move |error: &dyn Any, mut causes: &mut Causes<'_>| {
            error.downcast_ref().or_else(|| (&mut causes).find_map(|error| error.downcast_ref())).map(&name)
        };
        Self(self.0.with(|choices| choices.error_namers.get_or_insert_default().push(Arc::new(namer))))
    }

    /// Your own services. They alone get baggage, and may report a call's usage in this process's place.
    /// Default: `TOWER_GENAI_INTERNAL_HOSTS`, else none.
    pub fn internal_hosts(self, hosts: Hosts) -> Self {
        choose!(self, internal_hosts = Arc::new(hosts))
    }

    /// Whether this process's spans and metrics have usage and cost. Default: `TOWER_GENAI_REPORT_USAGE`, else on.
    pub fn report_usage(self, report: bool) -> Self {
        choose!(self, report_usage = report)
    }

    /// The names that attributes and metrics go by. Default: `TOWER_GENAI_CONVENTIONS`, else GenAI's.
    pub fn conventions(self, conventions: Conventions) -> Self {
        choose!(self, conventions = conventions)
    }

    /// Measures the time between a stream's output chunks, which means reading every event.
    /// Default: `TOWER_GENAI_TIME_PER_OUTPUT_CHUNK`, else off.
    pub fn time_per_output_chunk(self, measure: bool) -> Self {
        choose!(self, time_per_output_chunk = measure)
    }

    /// Makes these keys of the [`Scope`](crate::Scope), such as `tenant`, attributes of the token and cost metrics.
    ///
    /// Each key keeps the first 500 values that it has, and later ones become `_OTHER`.
    ///
    /// # Errors
    ///
    /// There are more than four keys, or one is empty.
    pub fn metric_attributes(self, keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ConfigError> {
        let keys: Arc<[Key]> = keys.into_iter().map(|key| Arc::<str>::from(key.as_ref().trim()).into()).collect();
        let refuse = |problem: String| Err(ConfigError::new("Config::metric_attributes", problem));
        if keys.len() > MAX_METRIC_ATTRIBUTES {
            return refuse(format!("{} keys were given, and the most is {MAX_METRIC_ATTRIBUTES}", keys.len()));
        }
        if keys.iter().any(|key| key.as_str().is_empty()) {
            return refuse("a key is empty".to_owned());
        }
        Ok(choose!(self, metric_attributes = keys))
    }

    /// Prices, in US dollars, each item of a call whose provider states no cost. `None` leaves the item to the price table.
    pub fn price(self, price: impl Fn(&Billed<'_>) -> Option<f64> + Send + Sync + 'static) -> Self {
        choose!(self, price = Some(Arc::new(price)))
    }

    /// The price table, into which you can load prices at any time.
    /// Default: the crate's snapshot, overridden by the file that `TOWER_GENAI_PRICES` names.
    pub fn prices(self, prices: Prices) -> Self {
        choose!(self, prices = prices)
    }

    /// What a dollar budget charges a call that has no price: US dollars for a million input tokens, and for a million
    /// output tokens. Default: 15 and 75, which is above nearly every list price.
    ///
    /// # Errors
    ///
    /// A price is negative, NaN, or above a million.
    pub fn fallback_price(self, input: f64, output: f64) -> Result<Self, ConfigError> {
        let problem = |usd| format!("{usd} is not a price, which is from 0 to 1000000");
        match [input, output].into_iter().find(|&usd| !is_possible_cost(usd)) {
            Some(usd) => Err(ConfigError::new("Config::fallback_price", problem(usd))),
            None => Ok(choose!(self, fallback_price = (input, output))),
        }
    }

    /// Replaces the rule that estimates a call whose usage is missing or short. It returns the input and output tokens
    /// that were billed beyond the reported ones.
    ///
    /// ```
    /// use tower_genai::Config;
    ///
    /// // This provider goes on generating after a stream is dropped.
    /// let config = Config::new().estimate(|call| match (call.reported.provider, call.request.max_tokens) {
    ///     ("groq", Some(most)) => call.usual_estimate().output_tokens(most),
    ///     _ => call.usual_estimate(),
    /// });
    /// ```
    pub fn estimate(self, rule: impl Fn(&Evidence<'_>) -> Usage + Send + Sync + 'static) -> Self {
        choose!(self, estimator = Some(Arc::new(rule)))
    }

    /// Refuses any model call that has no [`Budget`](crate::Budget) around it, such as one on a task that was spawned
    /// without its context. Install it, or give it to the client. Default: `TOWER_GENAI_REQUIRE_BUDGET`, else off.
    pub fn require_budget(self, require: bool) -> Self {
        choose!(self, require_budget = require)
    }

    /// Remembers batch results and background responses apart from the rest of the process, for tests whose mocks
    /// repeat their ids. Clones of these settings share that memory.
    pub fn separate_ledger(self) -> Self {
        choose!(self, memory = Some(Arc::default()))
    }

    /// Receives this crate's few warnings, which otherwise go to standard error. Each is given once, and there
    /// are at most 64 of one kind.
    pub fn on_warning(self, hook: impl Fn(&str) + Send + Sync + 'static) -> Self {
        choose!(self, warnings = Arc::new(Warnings::to(Box::new(hook))))
    }

    /// Sends spans to this provider instead of the global one.
    pub fn tracer_provider<P>(self, provider: &P) -> Self
    where
        P: TracerProvider<Tracer: Tracer<Span: Send + Sync + 'static> + Send + Sync + 'static>,
    {
        let tracer = BoxedTracer::new(Box::new(provider.tracer_with_scope(instrumentation_scope())));
        choose!(self, tracer = Some(Arc::new(tracer)))
    }

    /// Says whether your `tracing-opentelemetry` layer exports to the same provider as this crate.
    ///
    /// If it does, that layer makes the spans of levels, so `tracing` events land on them. If not, a level has a span
    /// in each provider. Default: it does, unless there is both a global provider and a
    /// [`tracer_provider`](Self::tracer_provider).
    pub fn same_provider_as_tracing(self, is_same: bool) -> Self {
        choose!(self, same_provider_as_tracing = Some(is_same))
    }

    /// Sends metrics to this provider instead of the global one.
    pub fn meter_provider(self, provider: &(impl MeterProvider + Clone + Send + Sync + 'static)) -> Self {
        choose!(self, meter_provider = Some(Arc::new(provider.clone())))
    }

    /// Sends [evaluations](crate::Evaluation), and the details event of the `EVENT` content modes, to this provider.
    pub fn logger_provider(self, provider: &impl LoggerProvider<Logger: Send + Sync + 'static>) -> Self {
        choose!(self, logger = Some(Arc::new(provider.logger_with_scope(instrumentation_scope()))))
    }

    /// Shows each record to `observer` too. Unlike a hook, it replaces no hook and no hook replaces it.
    #[cfg(feature = "testing")]
    pub(crate) fn observe_usage(self, observer: Arc<crate::usage::UsageHook>) -> Self {
        choose!(self, usage_observer = Some(observer))
    }

    pub(crate) fn settings(&self) -> &SharedSettings {
        &self.0
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("enabled", &self.0.enabled)
            .field("content", &self.0.content)
            .field("error_details", &self.0.error_details)
            .field("internal_hosts", &self.0.internal_hosts)
            .field("report_usage", &self.0.report_usage)
            .field("conventions", &self.0.conventions)
            .finish_non_exhaustive()
    }
}
