use std::{
    borrow::Cow,
    cell::Cell,
    fmt::{self, Display},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use opentelemetry::{SpanId, TraceId};
use serde::{Serialize, Serializer};

use super::{Estimate, PriceDate, ScopeAttributes};
use crate::{
    model::{Operation, Units, Usage},
    wire::ResultId,
};

pub(crate) type UsageHook = dyn Fn(&UsageRecord) + Send + Sync;

/// What one response was billed. It never holds content. See `docs/billing.md`.
///
/// ```
/// use tower_genai::{Config, ModelCall, model::{ModelResponse, Usage}};
///
/// let (rows, stored) = std::sync::mpsc::channel();
/// Config::new().on_usage(move |record| rows.send(record.clone())).install()?;
///
/// ModelCall::chat("candle", "phi-4").run_sync(|| {
///     ModelCall::current().response(ModelResponse::default().usage(Usage::new(12, 30)));
///     Ok::<_, tower::BoxError>("Hello")
/// })?;
/// assert_eq!(stored.try_recv()?.output_tokens(), 30);
/// # Ok::<(), tower::BoxError>(())
/// ```
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UsageRecord {
    /// Unique among all records, in any process. A batch result has the same id wherever it is read.
    pub id: RecordId,
    /// When the response ended. It is serialised as `time_unix_ms`.
    #[serde(rename = "time_unix_ms", serialize_with = "as_unix_milliseconds")]
    pub time: SystemTime,
    /// The value of `gen_ai.provider.name`.
    pub provider: Cow<'static, str>,
    /// The host that was called, unless the model runs in this process.
    pub host: Option<Arc<str>>,
    /// What the model was asked to do.
    pub operation: Operation,
    /// How the call ended.
    pub outcome: CallOutcome,
    /// False if the provider may have billed more than the items say, because its usage was missing or cut short.
    pub is_complete: bool,
    /// The provider's id for the response.
    pub response_id: Option<String>,
    /// The provider's id for the request, from the response's headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// The call's trace, whether or not it was sampled.
    #[serde(serialize_with = "as_optional_text")]
    pub trace_id: Option<TraceId>,
    /// The call's span, whether or not it was sampled.
    #[serde(serialize_with = "as_optional_text")]
    pub span_id: Option<SpanId>,
    /// The attributes of the [`Scope`](crate::Scope) that the call was made in.
    pub scope: ScopeAttributes,
    /// The name of the innermost agent around the call.
    pub agent: Option<Arc<str>>,
    /// Who else reports this call. Leave such a record out of a sum that includes theirs.
    pub reported_by: Option<ReportedBy>,
    /// One item for each model billed, starting with those that answered. There is always at least one.
    pub items: Vec<UsageItem>,
    /// What was probably billed beyond the items, if they lack tokens or a price. It is never part of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
    /// An earlier record of the same response, which had no usage. Its estimate no longer counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<RecordId>,
}

impl UsageRecord {
    /// The input tokens of all items.
    pub fn input_tokens(&self) -> u64 {
        self.items.iter().filter_map(|item| item.tokens.input_tokens).fold(0, u64::saturating_add)
    }

    /// The output tokens of all items.
    pub fn output_tokens(&self) -> u64 {
        self.items.iter().filter_map(|item| item.tokens.output_tokens).fold(0, u64::saturating_add)
    }

    /// The cost of all items in US dollars, unless one of them has none.
    pub fn cost_usd(&self) -> Option<f64> {
        self.items.iter().map(|item| item.cost_usd).sum()
    }

    /// The items outside the reply's own usage.
    pub(crate) fn charges(&self) -> impl Iterator<Item = &UsageItem> {
        self.items.iter().filter(|item| item.charge.is_some())
    }
}

/// One model's part of a [`UsageRecord`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UsageItem {
    /// The model that answered, else the one that was asked for.
    pub model: Option<Cow<'static, str>>,
    /// The [kind of charge](crate::model::Charge::kind), for an item outside the reply's own usage.
    pub charge: Option<Cow<'static, str>>,
    /// The tokens. They are serialised as fields of the item.
    #[serde(flatten)]
    pub tokens: Usage,
    /// What was billed beside tokens.
    pub units: Units,
    /// The item's whole cost in US dollars, unless some part of it has no price.
    pub cost_usd: Option<f64>,
    /// Where that cost came from.
    pub cost_source: Option<CostSource>,
    /// The day of the price data that gave that cost, if the data has one.
    pub price_date: Option<PriceDate>,
}

/// Where the cost of a [`UsageItem`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CostSource {
    /// The provider or gateway stated the response's cost. The first item has all of it, and the others zero.
    Stated,
    /// Your [`Config::price`](crate::Config::price) function gave it, or the [prices](super::Prices) that you loaded.
    User,
    /// List prices gave it: the crate's snapshot, or a newer one that you loaded.
    Table,
}

impl CostSource {
    /// The value of `tower_genai.cost.source`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Stated => "stated",
            Self::User => "user",
            Self::Table => "table",
        }
    }
}

/// How the call of a [`UsageRecord`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallOutcome {
    /// The response arrived whole.
    Success,
    /// The caller dropped the call before its end.
    Interrupted,
    /// The provider or the connection failed.
    Failed,
}

/// Who else reports the call of a [`UsageRecord`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReportedBy {
    /// The gateway that was called.
    Gateway,
    /// Something else, as your `report_usage(false)` says.
    Elsewhere,
}

/// The id of a [`UsageRecord`]. It is displayed and serialised as 32 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(u128);

impl RecordId {
    pub(crate) fn derived(result: ResultId) -> Self {
        Self(result.0)
    }

    /// Each thread counts up from a random start, so threads share no counter and ids still do not collide.
    pub(crate) fn next() -> Self {
        fn random() -> u128 {
            let keys = RandomState::new();
            u128::from(keys.hash_one(0)) << 64 | u128::from(keys.hash_one(1))
        }
        thread_local!(static NEXT: Cell<u128> = Cell::new(random()));
        Self(NEXT.with(|next| next.replace(next.get().wrapping_add(1))))
    }
}

impl Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

crate::model::debug_as_text!(RecordId);
crate::model::serialize_as_text!(RecordId);

fn as_optional_text<S: Serializer>(id: &Option<impl Display>, serializer: S) -> Result<S::Ok, S::Error> {
    id.as_ref().map(ToString::to_string).serialize(serializer)
}

fn as_unix_milliseconds<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
}
