//! Each tenant's monthly budget, for the example `service`.

use std::{collections::HashMap, sync::Mutex, time::SystemTime};

use tower::BoxError;
use tower_genai::{Budget, BudgetStore, Period};

/// Callers choose the tenants' names, so the map needs a bound.
pub(crate) const MAX_LOCAL_TENANTS: usize = 10_000;

pub(crate) enum Allowances {
    /// With no `usd`, the store still counts, and applies any limit that was set there.
    Stored {
        store: BudgetStore,
        usd: Option<f64>,
    },
    Local(Mutex<LocalBudgets>),
}

impl Allowances {
    /// Gives nothing if there is neither a store nor a limit.
    pub(crate) fn new(store: Option<BudgetStore>, usd: Option<f64>) -> Option<Self> {
        match store {
            Some(store) => Some(Self::Stored { store, usd }),
            None => usd.map(|usd| Self::Local(Mutex::new(LocalBudgets::new(usd)))),
        }
    }

    /// Gives nothing if the tenant is new and this process has no room for it.
    pub(crate) fn of(&self, tenant: &str) -> Option<Budget> {
        match self {
            Self::Stored { store, usd } => {
                Some(usd.iter().copied().fold(store.budget(budget_name(tenant)).per(Period::Month), Budget::usd))
            }
            Self::Local(budgets) => budgets.lock().unwrap().of(tenant, SystemTime::now()),
        }
    }
}

pub(crate) struct LocalBudgets {
    usd: f64,
    /// Each budget, and the end of the month of its tenant's last request.
    tenants: HashMap<String, (Budget, Option<SystemTime>)>,
}

impl LocalBudgets {
    pub(crate) fn new(usd: f64) -> Self {
        Self { usd, tenants: HashMap::new() }
    }

    pub(crate) fn of(&mut self, tenant: &str, now: SystemTime) -> Option<Budget> {
        if !self.tenants.contains_key(tenant) && !self.make_room(now) {
            return None;
        }
        let new = || (Budget::new().name(budget_name(tenant)).usd(self.usd).per(Period::Month), None);
        let (budget, month_end) = self.tenants.entry(tenant.to_owned()).or_insert_with(new);
        *month_end = budget.period_end();
        Some(budget.clone())
    }

    /// Only tenants of earlier months are forgotten, since forgetting any other would give it a second allowance.
    fn make_room(&mut self, now: SystemTime) -> bool {
        if self.tenants.len() >= MAX_LOCAL_TENANTS {
            self.tenants.retain(|_, (_, month_end)| *month_end > Some(now));
        }
        self.tenants.len() < MAX_LOCAL_TENANTS
    }
}

fn budget_name(tenant: &str) -> String {
    format!("tenant:{tenant}")
}

#[cfg(feature = "redis")]
pub(crate) async fn connect(url: &str) -> Result<BudgetStore, BoxError> {
    Ok(BudgetStore::connect(url).await?)
}

#[cfg(not(feature = "redis"))]
pub(crate) async fn connect(_url: &str) -> Result<BudgetStore, BoxError> {
    Err("it needs the feature `redis`, or `redis-tls` for TLS".into())
}
