//! Budgets that several processes share, and what a database must do to keep them.
//!
//! Start with [`BudgetStore`]. The rest is for putting another database behind it.

mod desk;
mod protocol;
#[cfg(feature = "redis")]
mod redis;
mod round;
mod worker;

use std::{
    fmt,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

pub use self::protocol::{Backend, Balance, Call, Change, Entry, Figures, Presence, Request, Response, Sums, Want};
#[cfg(feature = "redis")]
pub use self::redis::Redis;
use self::{desk::Ask, worker::Worker};
use super::{Amounts, Budget, Budgets, turn::Reservation};
use crate::unwind::lock;

/// What each process may spend while its store is down.
const OUTAGE_USD: f64 = 1.0;
const OUTAGE_CALLS: u64 = 100;
/// How long a flush waits for a store that is down.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

static STORES: Mutex<Vec<(Weak<Worker>, Weak<()>)>> = Mutex::new(Vec::new());

/// Keeps budgets in Redis or Valkey, so that they hold across replicas and restarts.
///
/// ```no_run
/// # #[cfg(not(feature = "redis"))] fn main() {}
/// # #[cfg(feature = "redis")] #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
/// # let run = async {};
/// use tower_genai::{BudgetStore, Period, Scope};
///
/// let store = BudgetStore::connect("redis://budgets:6379").await?;
///
/// let allowance = store.budget("tenant:acme").usd(200.0).per(Period::Month);
/// let pace = store.budget("openai").tokens(30_000).per(Period::Minute);
/// Scope::new().budget(allowance).budget(pace).run(run).await;
///
/// store.flush().await?;
/// # Ok(()) }
/// ```
///
/// A call asks the store once, for all of its budgets together, and is settled off the caller's path. The store has
/// two threads of its own, and works on any runtime. Clones share them. See `docs/budgets.md`.
#[derive(Clone)]
pub struct BudgetStore {
    worker: Arc<Worker>,
    /// The threads end once nothing holds this and all is settled.
    _in_use: Arc<()>,
}

/// A [`BudgetStore`] that cannot be used. The message names the store, and never has its password.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(Arc<String>);

impl StoreError {
    fn new(store: &str, cause: impl fmt::Display) -> Self {
        Self(Arc::new(format!("the budget store {store} cannot be used: {cause}")))
    }
}

crate::model::debug_as_text!(StoreError);

impl BudgetStore {
    /// Connects to a Redis or Valkey server, or to any node of a cluster. See [`Redis::open`] for the URL.
    ///
    /// # Errors
    ///
    /// If the URL is bad, or the store does not answer. [`new`](Self::new) starts even while the store is down.
    #[cfg(feature = "redis")]
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        let store = Self::new(Redis::open(url)?)?;
        store.worker.flush(Duration::ZERO).await.map(|()| store)
    }

    /// Keeps budgets in any database. It connects at its first use.
    ///
    /// # Errors
    ///
    /// If its threads cannot start.
    pub fn new(backend: impl Backend) -> Result<Self, StoreError> {
        let in_use = Arc::new(());
        let worker = Worker::start(backend, Arc::downgrade(&in_use))?;
        let mut stores = lock(&STORES);
        stores.retain(|(_, in_use)| in_use.strong_count() > 0);
        stores.push((Arc::downgrade(&worker), Arc::downgrade(&in_use)));
        Ok(Self { worker, _in_use: in_use }.while_down(Budget::new().usd(OUTAGE_USD).calls(OUTAGE_CALLS)))
    }

    /// Sets what this process may spend on all of the store's budgets together, in each outage.
    ///
    /// The default is `Budget::new().usd(1.0).calls(100)`, after which calls are refused with
    /// [`Limit::StoreDown`](super::Limit::StoreDown). `Budget::new()` stays open. Either way, what was spent is settled
    /// when the store returns.
    ///
    /// # Panics
    ///
    /// If `allowance` is itself kept in a store.
    #[must_use]
    pub fn while_down(self, allowance: Budget) -> Self {
        assert!(allowance.store.is_none(), "the allowance for an outage must be a local budget");
        self.worker.change(|desk| desk.allowance = allowance);
        self
    }

    /// The budget of this name, which may be any text. It has no limits until you add them.
    ///
    /// The name, the period and the time zone together say which budget it is. This does no I/O, so it can be called for
    /// each request.
    pub fn budget(&self, name: impl AsRef<str>) -> Budget {
        Budget::kept_in(self.clone()).name(name)
    }

    /// Waits until the store has all that this process has spent or changed. `Telemetry`'s flush and shutdown do it too.
    ///
    /// # Errors
    ///
    /// If the store stays down for five seconds. What is unsettled is kept, and tried again while the process lives.
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.worker.flush(FLUSH_PATIENCE).await
    }

    /// Starts to flush every store of the process. The iterator waits for them.
    #[cfg(feature = "otlp")]
    pub(crate) fn flush_all() -> impl Iterator<Item = StoreError> {
        let start = |(worker, in_use): &(Weak<Worker>, Weak<()>)| {
            Some(Self { _in_use: in_use.upgrade()?, worker: worker.upgrade()? }.worker.flush(FLUSH_PATIENCE))
        };
        let flushes: Vec<_> = lock(&STORES).iter().filter_map(start).collect();
        flushes.into_iter().filter_map(|flush| pollster::block_on(flush).err())
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.worker, &other.worker)
    }

    /// While the store is down, why, and the budget that stands in for it.
    pub(super) fn outage(&self) -> Option<(StoreError, Budget)> {
        self.worker.read(|desk| Some((desk.trouble.clone()?, desk.allowance.clone())))
    }

    /// Asks for a hold in all of `budgets`.
    pub(super) fn ask(&self, budgets: Budgets, wanted: Amounts, may_wait: bool, caller: Weak<Reservation>) {
        let ask = Ask::new(budgets, wanted, may_wait, caller);
        self.worker.change(|desk| desk.ask(ask));
    }

    /// Notes a change in what calls hold, what they have spent, and an estimate that no longer counts.
    pub(super) fn settle(&self, budget: &Budget, held: Amounts, charge: Amounts, replaced: Option<(Amounts, Instant)>) {
        // A store counts all that it is given, so it is given no estimate that this budget leaves out.
        let books = budget.lock();
        let refund = replaced.map(|(estimate, at)| (Change::Refund(books.counted(estimate).into()), at));
        let charge =
            (charge != Amounts::default()).then(|| (Change::Charge(books.counted(charge).into()), Instant::now()));
        let (key, held) = (books.key(), books.counted(held));
        drop(books);
        self.worker.change(|desk| desk.note(&key, budget, held, refund.into_iter().chain(charge)));
    }

    /// Has the budget read back from the store, after any change.
    pub(super) fn tell(&self, budget: &Budget, change: Option<Change>) {
        let (key, change) = (budget.lock().key(), change.map(|change| (change, Instant::now())));
        self.worker.change(|desk| desk.note(&key, budget, Amounts::default(), change));
    }

    pub(super) async fn fetch(&self, budget: &Budget) -> Result<(), StoreError> {
        self.tell(budget, None);
        self.worker.flush(Duration::ZERO).await
    }
}

impl fmt::Debug for BudgetStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BudgetStore").field(&self.worker.name).finish()
    }
}
