//! The bill: one [`UsageRecord`] for each billed response, and the [`Totals`] that records add up to.
//!
//! Records do not depend on sampling, and need no OpenTelemetry provider. See `docs/billing.md`.

mod account;
mod books;
mod budget;
mod duties;
mod hold;
mod ledger;
mod memory;
mod period;
pub(crate) mod price;
mod record;
mod refusal;
mod reporting;
mod rules;
mod same_call;
pub(crate) mod scope;
pub mod store;
mod totals;
mod turn;
pub(crate) mod value;

pub(crate) use account::{Account, CallEvent, Statement};
pub use budget::Budget;
pub(crate) use duties::Duties;
pub(crate) use hold::{Budgets, Denial};
pub(crate) use ledger::{Claim, Payer, Settled, View};
pub(crate) use memory::LedgerMemory;
pub use period::Period;
pub use price::{Estimate, Evidence, PriceDate, Prices};
pub(crate) use record::UsageHook;
pub use record::{CallOutcome, CostSource, RecordId, ReportedBy, UsageItem, UsageRecord};
pub use refusal::{BudgetExceeded, Limit, Spent};
pub(crate) use reporting::{Answer, GatewayCaller, ReportingRules};
pub use rules::ThresholdReached;
pub(crate) use same_call::Fingerprint;
pub use scope::ScopeAttributes;
pub(crate) use totals::{Amounts, CallCounts, Spend, Sums};
pub use totals::{NotCounted, Totals};
pub(crate) use turn::{Blocker, LentPlace, Place, Turn, WaitMeter};
