//! A limit on spending, as the user sets and reads it.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    task::Waker,
    time::Duration,
};

use super::{Amounts, Limit, Spent, books::Books, totals::to_picodollars};
use crate::{model::ConfigError, unwind::lock};

/// A limit on the dollars, tokens and model calls of everything beneath a scope or a level.
///
/// A model call holds its input and its `max_tokens` before it is sent. It is let through only while what is spent and
/// what is held are together under every limit, so at most one call that keeps within its hold crosses a limit.
/// Otherwise it waits, or is refused with [`BudgetExceeded`](crate::BudgetExceeded). A call with no usage or no price
/// is charged an [`Estimate`](super::Estimate).
///
/// Budgets nest, and every enclosing one applies. They need no OpenTelemetry provider, and do not depend on sampling.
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
#[derive(Clone, Default)]
#[must_use]
pub struct Budget(Arc<Mutex<Books>>);

impl Budget {
    /// A budget with no limits, which only counts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the cost, in US dollars. A call that has no price is charged the
    /// [fallback price](crate::Config::fallback_price), and a call whose price is zero always passes.
    ///
    /// A negative or NaN limit refuses every call, and the error names it. [`set_usd`](Self::set_usd) returns that
    /// error at once.
    pub fn usd(self, limit: f64) -> Self {
        let limit = amount("Budget::usd", limit);
        self.with(|books| (books.max_picodollars, books.bad_limit) = (limit.clone().ok(), limit.err()))
    }

    /// Limits the input and output tokens together.
    pub fn tokens(self, limit: u64) -> Self {
        self.with(|books| books.max_tokens = Some(limit))
    }

    /// Limits the model calls, embeddings and reranks included. Each retry is a call.
    pub fn calls(self, limit: u64) -> Self {
        self.with(|books| books.max_calls = Some(limit))
    }

    /// Refuses a call while this many have not ended. A streamed call ends with its stream.
    pub fn calls_in_flight(self, limit: u64) -> Self {
        self.with(|books| books.max_calls_in_flight = Some(limit))
    }

    /// How long a call may wait while only the holds of other calls are in its way. Default: 60 s. At most a day.
    pub fn max_wait(self, longest: Duration) -> Self {
        self.with(|books| books.max_wait = Some(longest.min(Duration::from_secs(86_400))))
    }

    /// Charges no estimates and no fallback price, so that the limits cover only what is known.
    pub fn allow_unpriced(self) -> Self {
        self.with(|books| books.allows_unpriced = true)
    }

    /// Starts from this many dollars spent. A negative or NaN amount refuses every call, and the error names it.
    pub fn spent_usd(self, spent: f64) -> Self {
        let problem = self.set_spent_usd(spent).err();
        self.with(|books| books.bad_spend = problem)
    }

    /// Starts from this many tokens spent.
    pub fn spent_tokens(self, spent: u64) -> Self {
        self.with(|books| books.set_tokens(spent))
    }

    /// Starts from this many calls made.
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
        let limit = amount("Budget::usd", limit)?;
        self.change(|books| (books.max_picodollars, books.bad_limit) = (Some(limit), None));
        Ok(())
    }

    /// Raises or lowers the limit on tokens.
    pub fn set_tokens(&self, limit: u64) {
        self.change(|books| books.max_tokens = Some(limit));
    }

    /// Raises or lowers the limit on calls.
    pub fn set_calls(&self, limit: u64) {
        self.change(|books| books.max_calls = Some(limit));
    }

    /// Replaces the dollars spent, estimates included, with your own figure.
    ///
    /// # Errors
    ///
    /// `spent` is negative or NaN. The budget then stays as it was.
    pub fn set_spent_usd(&self, spent: f64) -> Result<(), ConfigError> {
        amount("Budget::spent_usd", spent).map(|spent| self.change(|books| books.set_picodollars(spent)))
    }

    /// Replaces the tokens spent, estimates included, with your own figure.
    pub fn set_spent_tokens(&self, spent: u64) {
        self.change(|books| books.set_tokens(spent));
    }

    /// Replaces the calls made, those in flight included, with your own figure.
    pub fn set_spent_calls(&self, spent: u64) {
        self.change(|books| books.spent.calls = i128::from(spent) - books.held.calls);
    }

    /// What has been spent so far, and what is held.
    pub fn spent(&self) -> Spent {
        self.lock().spent()
    }

    /// The limit that would refuse a call now, other than by holds, for turning a request away before any work starts.
    pub fn reached(&self) -> Option<Limit> {
        let obstacle = self.lock().obstacle(false, Amounts::default(), None);
        obstacle.filter(|obstacle| !obstacle.can_wait).map(|obstacle| obstacle.limit)
    }

    /// Starts again from nothing spent, and returns what had been. A call in flight adds its tokens and cost to the new period.
    pub fn reset(&self) -> Spent {
        self.change(|books| {
            let spent = books.spent();
            books.set_picodollars(0);
            books.set_tokens(0);
            books.spent.calls = -books.held.calls;
            spent
        })
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Books> {
        lock(&self.0)
    }

    /// Any change may make room or end all hope of it, so the first waiting call looks again.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Books) -> T) -> T {
        let mut books = self.lock();
        let (result, first) = (change(&mut books), books.queue.values().next().cloned());
        drop(books);
        first.into_iter().for_each(Waker::wake);
        result
    }

    /// A new budget has no other owner yet, and so needs no lock.
    fn with(mut self, change: impl FnOnce(&mut Books)) -> Self {
        match Arc::get_mut(&mut self.0).and_then(|books| books.get_mut().ok()) {
            Some(books) => change(books),
            None => self.change(change),
        }
        self
    }
}

fn amount(setting: &'static str, usd: f64) -> Result<i128, ConfigError> {
    let problem = || ConfigError::new(setting, format!("{usd} is not an amount of dollars, which is 0 or more"));
    (usd >= 0.0).then(|| to_picodollars(usd)).ok_or_else(problem)
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("spent", &self.spent()).field("reached", &self.reached()).finish()
    }
}
