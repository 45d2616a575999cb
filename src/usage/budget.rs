//! A limit on spending, and what has been spent against it.

use std::{
    fmt,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    BudgetExceeded, Limit, Spend, Spent,
    totals::{from_picodollars, to_picodollars},
};
use crate::{model::ConfigError, unwind::lock};

static SOME_BUDGET_EXISTS: AtomicBool = AtomicBool::new(false);

/// A limit on the dollars, tokens and model calls of everything beneath a scope or a level.
///
/// Once a limit is reached, a [`BudgetLayer`](crate::BudgetLayer) refuses the next model call with
/// [`BudgetExceeded`]. `GenAiMiddleware`, `AsyncOpenAiLayer` and `AwsHttpClient` include that layer. Budgets nest, and
/// every enclosing one applies. They need no OpenTelemetry provider, and do not depend on sampling.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// # async fn agent_loop() -> Result<(), tower::BoxError> { Ok(()) }
/// use tower_genai::{Agent, Budget, Scope};
///
/// // Clones share one budget, so keep this one for all of the tenant's runs.
/// let monthly = Budget::new().usd(200.0).spent_usd(187.5);
///
/// let run = Agent::new("support").budget(Budget::new().tokens(100_000).calls(20)).run(agent_loop());
/// Scope::new().attribute("tenant", "acme").budget(monthly.clone()).run(run).await?;
///
/// assert_eq!(monthly.spent().usd, 187.5);
/// monthly.set_usd(300.0)?;
/// # Ok(()) }
/// ```
///
/// # Overshoot
///
/// The limit on calls is exact. Tokens and dollars are known only when a call ends, and a call in flight is never cut
/// off. So they can pass their limit by the whole of each call that is in flight when it is reached. The request's
/// `max_tokens` bounds each such call, and [`calls_in_flight`](Self::calls_in_flight) bounds their number.
#[derive(Clone)]
pub struct Budget(Arc<Mutex<Ledger>>);

#[derive(Default)]
pub(super) struct Ledger {
    max_picodollars: Option<i128>,
    max_tokens: Option<u64>,
    max_calls: Option<u64>,
    max_calls_in_flight: Option<u64>,
    allows_unpriced: bool,
    /// A builder cannot return an error, so a bad amount makes the budget refuse with it.
    bad_limit: Option<ConfigError>,
    bad_spend: Option<ConfigError>,
    picodollars: i128,
    tokens: u64,
    calls: u64,
    calls_in_flight: u64,
    unpriced_calls: u64,
    uncounted_calls: u64,
    latest_unpriced_model: Option<String>,
}

/// What one layer's view of a model call adds to a budget.
#[derive(Clone, Copy, Default)]
pub(crate) struct Debit<'a> {
    pub(crate) spend: Spend,
    pub(crate) calls: i64,
    pub(crate) calls_in_flight: i64,
    pub(crate) unpriced_calls: i64,
    pub(crate) uncounted_calls: i64,
    pub(crate) model: Option<&'a str>,
}

impl Budget {
    /// A budget with no limits, which only counts.
    pub fn new() -> Self {
        if !Self::any_exists() {
            SOME_BUDGET_EXISTS.store(true, Relaxed);
        }
        Self(Arc::default())
    }

    /// Limits the cost, in US dollars. That needs prices: the feature `prices`, [`Config::price`](crate::Config::price),
    /// or a provider that states its cost.
    ///
    /// After a reply that has no price, the budget refuses every call, unless you [allow](Self::allow_unpriced) that.
    /// A negative or NaN limit refuses every call too, and the error names it. [`set_usd`](Self::set_usd) returns that
    /// error at once.
    #[must_use]
    pub fn usd(self, limit: f64) -> Self {
        self.lock().bad_limit = self.set_usd(limit).err();
        self
    }

    /// Limits the input and output tokens together.
    ///
    /// After a successful reply that has no usage, other than an embedding or a rerank, the budget refuses every call,
    /// unless you [allow](Self::allow_unpriced) that.
    #[must_use]
    pub fn tokens(self, limit: u64) -> Self {
        self.set_tokens(limit);
        self
    }

    /// Limits the model calls, embeddings and reranks included. Each retry is a call.
    #[must_use]
    pub fn calls(self, limit: u64) -> Self {
        self.set_calls(limit);
        self
    }

    /// Refuses a call while this many have not ended. A streamed call ends with its stream.
    #[must_use]
    pub fn calls_in_flight(self, limit: u64) -> Self {
        self.lock().max_calls_in_flight = Some(limit);
        self
    }

    /// Goes on after a reply that has no price or no usage, so that the limits cover only what is known.
    #[must_use]
    pub fn allow_unpriced(self) -> Self {
        self.lock().allows_unpriced = true;
        self
    }

    /// Starts from this many dollars spent. A negative or NaN amount refuses every call, and the error names it.
    #[must_use]
    pub fn spent_usd(self, spent: f64) -> Self {
        self.lock().bad_spend = self.set_spent_usd(spent).err();
        self
    }

    /// Starts from this many tokens spent.
    #[must_use]
    pub fn spent_tokens(self, spent: u64) -> Self {
        self.set_spent_tokens(spent);
        self
    }

    /// Starts from this many calls made.
    #[must_use]
    pub fn spent_calls(self, spent: u64) -> Self {
        self.set_spent_calls(spent);
        self
    }

    /// Raises or lowers the dollar limit.
    ///
    /// # Errors
    ///
    /// `limit` is negative or NaN. The limit then stays as it was.
    pub fn set_usd(&self, limit: f64) -> Result<(), ConfigError> {
        let (limit, mut ledger) = (amount("Budget::usd", limit)?, self.lock());
        (ledger.max_picodollars, ledger.bad_limit) = (Some(limit), None);
        Ok(())
    }

    /// Raises or lowers the limit on tokens.
    pub fn set_tokens(&self, limit: u64) {
        self.lock().max_tokens = Some(limit);
    }

    /// Raises or lowers the limit on calls.
    pub fn set_calls(&self, limit: u64) {
        self.lock().max_calls = Some(limit);
    }

    /// Replaces the dollars spent with your own figure, which is taken to include any replies that had no price.
    ///
    /// # Errors
    ///
    /// `spent` is negative or NaN. The budget then stays as it was.
    pub fn set_spent_usd(&self, spent: f64) -> Result<(), ConfigError> {
        let (spent, mut ledger) = (amount("Budget::spent_usd", spent)?, self.lock());
        (ledger.picodollars, ledger.unpriced_calls, ledger.bad_spend) = (spent, 0, None);
        Ok(())
    }

    /// Replaces the tokens spent with your own figure, which is taken to include any replies that had no usage.
    pub fn set_spent_tokens(&self, spent: u64) {
        let mut ledger = self.lock();
        (ledger.tokens, ledger.uncounted_calls) = (spent, 0);
    }

    /// Replaces the calls made with your own figure.
    pub fn set_spent_calls(&self, spent: u64) {
        self.lock().calls = spent;
    }

    /// What has been spent so far.
    pub fn spent(&self) -> Spent {
        self.lock().spent()
    }

    /// The limit that would refuse a call now, for turning a request away before any work starts.
    pub fn reached(&self) -> Option<Limit> {
        self.lock().reached()
    }

    /// Starts again from nothing spent, and returns what had been. A call in flight adds its tokens and cost to the new period.
    pub fn reset(&self) -> Spent {
        let mut ledger = self.lock();
        let spent = ledger.spent();
        (ledger.picodollars, ledger.tokens, ledger.calls, ledger.unpriced_calls) = (0, 0, 0, 0);
        (ledger.uncounted_calls, ledger.bad_spend) = (0, None);
        spent
    }

    /// Whether this process has made a budget. Until it has, the layers spend no time on them.
    #[inline]
    pub(crate) fn any_exists() -> bool {
        SOME_BUDGET_EXISTS.load(Relaxed)
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.0)
    }
}

fn amount(setting: &'static str, usd: f64) -> Result<i128, ConfigError> {
    let problem = || ConfigError::new(setting, format!("{usd} is not an amount of dollars, which is 0 or more"));
    (usd >= 0.0).then(|| to_picodollars(usd)).ok_or_else(problem)
}

impl Ledger {
    fn spent(&self) -> Spent {
        let Self { tokens, calls, calls_in_flight, unpriced_calls, uncounted_calls, .. } = *self;
        Spent {
            usd: from_picodollars(self.picodollars),
            tokens,
            calls,
            calls_in_flight,
            unpriced_calls,
            uncounted_calls,
        }
    }

    pub(super) fn reached(&self) -> Option<Limit> {
        let reached = |limit: Option<u64>, spent: u64| limit.filter(|&limit| spent >= limit);
        let lacks_cost = self.max_picodollars.is_some() && self.unpriced_calls > 0 && !self.allows_unpriced;
        let lacks_tokens = self.max_tokens.is_some() && self.uncounted_calls > 0 && !self.allows_unpriced;
        let usd = self.max_picodollars.filter(|&limit| self.picodollars >= limit).map(from_picodollars);
        (self.bad_limit.as_ref().or(self.bad_spend.as_ref()).cloned().map(Limit::Invalid))
            .or(usd.map(Limit::Usd))
            .or(reached(self.max_tokens, self.tokens).map(Limit::Tokens))
            .or(reached(self.max_calls, self.calls).map(Limit::Calls))
            .or_else(|| lacks_cost.then(|| Limit::Unpriced(self.latest_unpriced_model.clone())))
            .or(lacks_tokens.then_some(Limit::Uncounted))
            .or(reached(self.max_calls_in_flight, self.calls_in_flight).map(Limit::CallsInFlight))
    }

    pub(super) fn refusal(&self, level: &Arc<str>) -> Option<BudgetExceeded> {
        Some(BudgetExceeded { limit: self.reached()?, spent: self.spent(), level: Arc::clone(level) })
    }

    /// The sums stop at zero, since a reset can come between an entry and its reversal.
    pub(super) fn add(&mut self, debit: &Debit<'_>) {
        let (input, output) = debit.spend.tokens().unwrap_or_default();
        self.picodollars = self.picodollars.saturating_add(debit.spend.picodollars);
        self.tokens = self.tokens.saturating_add(input).saturating_add(output);
        self.calls = self.calls.saturating_add_signed(debit.calls);
        self.calls_in_flight = self.calls_in_flight.saturating_add_signed(debit.calls_in_flight);
        self.unpriced_calls = self.unpriced_calls.saturating_add_signed(debit.unpriced_calls);
        self.uncounted_calls = self.uncounted_calls.saturating_add_signed(debit.uncounted_calls);
        if debit.unpriced_calls > 0 && self.latest_unpriced_model.as_deref() != debit.model {
            self.latest_unpriced_model = debit.model.map(str::to_owned);
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("spent", &self.spent()).field("reached", &self.reached()).finish()
    }
}
