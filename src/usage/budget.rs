//! A limit on spending, as the user sets and reads it.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    task::Waker,
    time::{Duration, Instant, SystemTime},
};

use jiff::tz::TimeZone;

use super::{
    Amounts, Limit, Period, Spent, ThresholdReached,
    books::Books,
    period::{Calendar, time_of},
    rules::{Alert, CALLS, DOLLARS, MILLION, Measures, TOKENS, Threshold},
    store::{BudgetStore, Change, Figures, StoreError},
    totals::to_picodollars,
};
use crate::{model::ConfigError, unwind::lock};

const LIMIT_USD: &str = "Budget::usd";
const SPENT_USD: &str = "Budget::spent_usd";

/// A limit on the dollars, tokens and model calls of everything beneath a scope or a level.
///
/// A model call holds its input and its `max_tokens` before it is sent. It is let through only while what is spent and
/// what is held are together under every limit, so at most one call that keeps within its hold crosses a limit.
/// Otherwise it waits, or is refused with [`BudgetExceeded`](crate::BudgetExceeded). A call with no usage or no price
/// is charged an [`Estimate`](super::Estimate).
///
/// Budgets nest, and every enclosing one applies. They need no OpenTelemetry provider, and do not depend on sampling.
/// One from [`Budget::new`] lives in this process, and one from a [`BudgetStore`] is shared by all that use the store.
/// See `docs/budgets.md`.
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
pub struct Budget {
    books: Arc<Mutex<Books>>,
    pub(super) store: Option<BudgetStore>,
}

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
        self.with(|books| {
            let limit = amount(LIMIT_USD, limit);
            books.rules.forget_problem(LIMIT_USD);
            books.rules.limits[DOLLARS] = limit.map_err(|problem| books.rules.problems.push(problem)).ok();
        })
    }

    /// Limits the input and output tokens together.
    pub fn tokens(self, limit: u64) -> Self {
        self.with(|books| books.rules.limits[TOKENS] = Some(limit.into()))
    }

    /// Limits the model calls, embeddings and reranks included. Each retry is a call.
    pub fn calls(self, limit: u64) -> Self {
        self.with(|books| books.rules.limits[CALLS] = Some(limit.into()))
    }

    /// Starts again in each period, with no reset for anyone to run. A call is charged to the period in which it ends.
    ///
    /// With [`Period::Minute`], the limits on tokens and calls are rates. They refill steadily, and calls wait their turn.
    pub fn per(self, period: Period) -> Self {
        self.with(|books| books.follow(Calendar { period: Some(period), ..books.calendar.clone() }))
    }

    /// Has periods follow this IANA time zone, such as `Europe/Oslo`, in place of UTC.
    ///
    /// A zone that the system does not have makes the budget refuse every call, and the error names it.
    pub fn time_zone(self, name: impl AsRef<str>) -> Self {
        self.with(|books| match TimeZone::get(name.as_ref().trim()) {
            Ok(zone) => books.follow(Calendar { zone, ..books.calendar }),
            Err(error) => books.rules.problems.push(ConfigError::new("Budget::time_zone", error.to_string())),
        })
    }

    /// Names the budget in its refusals.
    pub fn name(self, name: impl AsRef<str>) -> Self {
        self.with(|books| books.name = Some(name.as_ref().into()))
    }

    /// Runs `hook` once in each period, when this share of any limit is spent: `0.8` for 80%. A rate has no thresholds.
    ///
    /// The hook of a local budget runs on the task whose call reached the share. That of a stored budget runs in only one
    /// of the processes, on a thread of its own. A share that is not above zero makes the budget refuse every call.
    pub fn on_threshold(self, share: f64, hook: impl Fn(&ThresholdReached) + Send + Sync + 'static) -> Self {
        let problem =
            || ConfigError::new("Budget::on_threshold", format!("{share} is not a share above 0, such as 0.8"));
        self.with(|books| match (share * MILLION).round() as u32 {
            0 => books.rules.problems.push(problem()),
            millionths => books.rules.thresholds.push(Threshold { millionths, hook: Arc::new(hook) }),
        })
    }

    /// Refuses a call while this many have not ended. A streamed call ends with its stream.
    pub fn calls_in_flight(self, limit: u64) -> Self {
        self.with(|books| books.rules.max_calls_in_flight = Some(limit))
    }

    /// How long a call may wait while only the holds of other calls or a rate are in its way. Default: 60 s. At most a day.
    pub fn max_wait(self, longest: Duration) -> Self {
        self.with(|books| books.rules.max_wait = Some(longest.min(Duration::from_secs(86_400))))
    }

    /// Charges no estimates and no fallback price, so that the limits cover only what is known.
    pub fn allow_unpriced(self) -> Self {
        self.with(|books| books.rules.allows_unpriced = true)
    }

    /// Starts from this many dollars spent. A negative or NaN amount refuses every call, and the error names it.
    ///
    /// A stored budget starts from what its store has, so it refuses every call after this or the two like it.
    pub fn spent_usd(self, spent: f64) -> Self {
        self.starting(DOLLARS, amount(SPENT_USD, spent))
    }

    /// Starts from this many tokens spent.
    pub fn spent_tokens(self, spent: u64) -> Self {
        self.starting(TOKENS, Ok(spent.into()))
    }

    /// Starts from this many calls made.
    pub fn spent_calls(self, spent: u64) -> Self {
        self.starting(CALLS, Ok(spent.into()))
    }

    /// Raises or lowers the dollar limit.
    ///
    /// On a stored budget, this and the other setters reach every process. A limit that is set in this way replaces the one
    /// in their code, in later periods too, until [`clear_stored_limits`](Self::clear_stored_limits).
    ///
    /// # Errors
    ///
    /// `limit` is negative or NaN. The limit then stays as it was.
    pub fn set_usd(&self, limit: f64) -> Result<(), ConfigError> {
        amount(LIMIT_USD, limit).map(|limit| self.set_limit(DOLLARS, limit))
    }

    /// Raises or lowers the limit on tokens.
    pub fn set_tokens(&self, limit: u64) {
        self.set_limit(TOKENS, limit.into());
    }

    /// Raises or lowers the limit on calls.
    pub fn set_calls(&self, limit: u64) {
        self.set_limit(CALLS, limit.into());
    }

    /// Returns a stored budget to the limits in each process's code.
    pub fn clear_stored_limits(&self) {
        self.change_everywhere(Change::ClearLimits, |books| books.stored_limits = Measures::default());
    }

    /// Takes dollars off what is spent in this period. What is spent can go below zero.
    ///
    /// # Errors
    ///
    /// `credit` is negative or NaN. The budget then stays as it was.
    pub fn credit_usd(&self, credit: f64) -> Result<(), ConfigError> {
        let picodollars = -amount("Budget::credit_usd", credit)?;
        self.settle(Amounts::default(), Amounts { picodollars, ..Amounts::default() }, None);
        Ok(())
    }

    /// Replaces the dollars spent, estimates included, with your own figure.
    ///
    /// # Errors
    ///
    /// `spent` is negative or NaN. The budget then stays as it was.
    pub fn set_spent_usd(&self, spent: f64) -> Result<(), ConfigError> {
        amount(SPENT_USD, spent).map(|spent| self.set_spent(DOLLARS, spent))
    }

    /// Replaces the tokens spent, estimates included, with your own figure.
    pub fn set_spent_tokens(&self, spent: u64) {
        self.set_spent(TOKENS, spent.into());
    }

    /// Replaces the calls made, those in flight included, with your own figure.
    pub fn set_spent_calls(&self, spent: u64) {
        self.set_spent(CALLS, spent.into());
    }

    /// What has been spent so far, and what is held. A stored budget has what it last heard from its store, and nothing
    /// before its first call or [`fetch`](Self::fetch).
    pub fn spent(&self) -> Spent {
        self.lock().spent()
    }

    /// [`spent`](Self::spent), as the store has it now. [`reached`](Self::reached) is then up to date too.
    ///
    /// # Errors
    ///
    /// If the store is down. A local budget never fails.
    pub async fn fetch(&self) -> Result<Spent, StoreError> {
        if let Some(store) = &self.store {
            store.fetch(self).await?;
        }
        Ok(self.spent())
    }

    /// When the budget starts again, if it has a [period](Self::per).
    pub fn period_end(&self) -> Option<SystemTime> {
        self.lock().period_end.map(time_of)
    }

    /// The limit that would refuse a call now, other than by holds or a rate, for turning a request away before any work starts.
    pub fn reached(&self) -> Option<Limit> {
        let paid = Amounts { picodollars: 1, ..Amounts::default() };
        let obstacle = self.lock().obstacle(paid, Amounts::default(), false)?;
        Some(obstacle.limit).filter(|limit| obstacle.retry_after.is_none() || matches!(limit, Limit::CallsInFlight(_)))
    }

    /// Starts again from nothing spent, and returns what [`spent`](Self::spent) gave. A call in flight counts afterwards.
    pub fn reset(&self) -> Spent {
        self.change_everywhere(Change::Reset, |books| {
            let spent = books.spent();
            books.restart();
            books.rules.forget_problem(SPENT_USD);
            (books.spent.calls, books.owed) = (-books.held.calls, [0; 3]);
            spent
        })
    }

    pub(super) fn kept_in(store: BudgetStore) -> Self {
        Self { books: Arc::default(), store: Some(store) }
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.books).addr()
    }

    /// Whether both are handles of one budget.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let has_same_store = self.store.as_ref().zip(other.store.as_ref()).is_some_and(|(own, its)| own.is(its));
        let (name, label) = (|it: &Self| it.lock().name.clone(), |it: &Self| it.lock().calendar.label());
        self.address() == other.address() || has_same_store && name(self) == name(other) && label(self) == label(other)
    }

    /// Whether this is `other`, or a handle of the same budget whose rules are at least as strict.
    pub(super) fn includes(&self, other: &Self) -> bool {
        let rules = |it: &Self| it.lock().rules.clone();
        self.address() == other.address() || (self.is_same(other) && rules(self).and(&rules(other)) == rules(self))
    }

    /// A new handle of this stored budget, with the rules of both.
    pub(super) fn merged_with(&self, other: &Self) -> Self {
        let rules = other.lock().rules.clone();
        let own = self.lock();
        let (name, calendar, rules) = (own.name.clone(), own.calendar.clone(), own.rules.and(&rules));
        let books = Books { name, calendar, rules, ..Books::default() };
        Self { books: Arc::new(Mutex::new(books)), store: self.store.clone() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Books> {
        let mut books = lock(&self.books);
        books.calendar.period.is_some().then(|| books.advance());
        books
    }

    /// Changes what calls hold and what is spent in one step, and takes back an estimate that was charged at the given time.
    pub(super) fn settle(&self, held: Amounts, charge: Amounts, replaced: Option<(Amounts, Instant)>) {
        self.change(|books| {
            books.held = if self.store.is_some() { books.held } else { books.held + held };
            books.charge(charge, replaced);
        });
        self.store.as_ref().inspect(|store| store.settle(self, held, charge, replaced));
    }

    /// Any change may make room or end all hope of it, so the first waiting call looks again.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Books) -> T) -> T {
        let mut books = self.lock();
        let (result, first) = (change(&mut books), books.queue.values().next().map(|(waker, _)| waker.clone()));
        let alerts = (self.store.is_none() && !books.rules.thresholds.is_empty()).then(|| books.take_alerts());
        drop(books);
        first.into_iter().for_each(Waker::wake);
        alerts.into_iter().flatten().for_each(Alert::raise);
        result
    }

    fn change_everywhere<T>(&self, in_store: Change, change: impl FnOnce(&mut Books) -> T) -> T {
        let result = self.change(change);
        self.store.as_ref().inspect(|store| store.tell(self, Some(in_store)));
        result
    }

    fn set_limit(&self, measure: usize, limit: i128) {
        self.change_everywhere(Change::SetLimits(Figures::one(measure, limit)), |books| {
            (measure == DOLLARS).then(|| books.rules.forget_problem(LIMIT_USD));
            let limits = if self.store.is_some() { &mut books.stored_limits } else { &mut books.rules.limits };
            limits[measure] = Some(limit);
        });
    }

    fn set_spent(&self, measure: usize, spent: i128) {
        self.change_everywhere(Change::SetSpent(Figures::one(measure, spent)), |books| {
            (measure == DOLLARS).then(|| books.rules.forget_problem(SPENT_USD));
            books.set_spent(measure, spent);
        });
    }

    fn starting(self, measure: usize, spent: Result<i128, ConfigError>) -> Self {
        let stored = || Err(ConfigError::new("Budget", "a stored budget starts from what its store has"));
        match if self.store.is_some() { stored() } else { spent } {
            Ok(spent) => self.set_spent(measure, spent),
            Err(problem) => self.lock().rules.problems.push(problem),
        }
        self
    }

    /// A new budget has no other owner yet, and so needs no lock.
    fn with(mut self, change: impl FnOnce(&mut Books)) -> Self {
        match Arc::get_mut(&mut self.books).and_then(|books| books.get_mut().ok()) {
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
