//! The attributes and the metrics that all levels share. Each level adds its own.

use std::{borrow::Cow, sync::Arc, time::Duration};

use opentelemetry::{KeyValue, Value, trace::SpanKind};

use super::{
    Attributes, Instruments, SpanStart,
    attributes::{span_name, upsert},
    call::put_destination,
    labels::{Labels, Places, Standing},
    mcp::McpFacts,
    metrics::Metric,
    names::*,
    openinference,
};
use crate::{
    config::Conventions,
    model::{Destination, Outcome, server_address},
    usage::{Spend, Sums},
};

/// Those of a level's first attributes that its metrics have too.
const LABELS: [&str; 5] = [AGENT_NAME, TOOL_TYPE, REQUEST_MODEL, PROVIDER_NAME, SERVER_ADDRESS];

/// What a kind of level is called, and how it is measured.
#[derive(Debug)]
pub(crate) struct LevelKind {
    /// The first word of the span's name.
    pub(crate) operation: &'static str,
    /// Whether GenAI defines that word as a value of `gen_ai.operation.name`.
    pub(crate) is_standard: bool,
    pub(crate) span_name: fn(&LevelFacts) -> Cow<'static, str>,
    /// The value of `openinference.span.kind`.
    pub(crate) openinference_kind: &'static str,
    pub(crate) duration: Option<&'static Metric>,
    /// Whether the calls beneath are attributed to the level's name.
    pub(crate) is_agent: bool,
    /// Whether the level counts as a tool call in the totals.
    pub(crate) is_tool_call: bool,
}

impl LevelKind {
    /// An operation that GenAI defines.
    pub(crate) const fn new(operation: &'static str, kind: &'static str, duration: Option<&'static Metric>) -> Self {
        Self {
            operation,
            is_standard: true,
            span_name: |facts| facts.operation_on(facts.name().map_or("", |name| name)),
            openinference_kind: kind,
            duration,
            is_agent: false,
            is_tool_call: false,
        }
    }

    /// One that it does not, which has no metric.
    pub(crate) const fn ours(operation: &'static str) -> Self {
        Self { is_standard: false, ..Self::new(operation, "CHAIN", None) }
    }
}

/// What is known of a level before it runs.
#[derive(Clone, Debug)]
pub(crate) struct LevelFacts {
    pub(crate) kind: &'static LevelKind,
    pub(crate) span_kind: SpanKind,
    /// Whether the span ends with a stream or a body.
    pub(crate) is_streamed: bool,
    /// With the attribute that holds it. It names the span and the level's budgets.
    pub(crate) name: Option<(&'static str, Arc<str>)>,
    attributes: Vec<KeyValue>,
    /// The MCP message that the level's span stands for. A tool learns of it while it runs.
    pub(crate) mcp: Option<Box<McpFacts>>,
}

impl LevelFacts {
    pub(crate) fn new(kind: &'static LevelKind, name: Option<(&'static str, &str)>) -> Self {
        let name = name.map(|(key, name)| (key, name.into()));
        Self { kind, span_kind: SpanKind::Internal, is_streamed: false, name, attributes: Vec::new(), mcp: None }
    }

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref().map(|(_, name)| name)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Value> {
        self.attributes.iter().find(|attribute| attribute.key.as_str() == key).map(|attribute| &attribute.value)
    }

    pub(crate) fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key).map(Value::as_str)
    }

    /// Whether both have the same name, and the same value of `id`.
    pub(crate) fn is_same(&self, other: &Self, id: &str) -> bool {
        self.name == other.name && self.get(id) == other.get(id)
    }

    /// With no value, the attribute is removed.
    pub(crate) fn set(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        match value {
            Some(value) => upsert(&mut self.attributes, KeyValue::new(key, value)),
            None => self.attributes.retain(|attribute| attribute.key.as_str() != key),
        }
    }

    /// Shared text is copied to each span without an allocation.
    pub(crate) fn set_text<'a>(&mut self, key: &'static str, text: impl Into<Option<&'a str>>) {
        self.set(key, text.into().map(Arc::<str>::from));
    }

    /// The level's work is done by a provider or another service, so its span is a client span.
    pub(crate) fn set_remote(&mut self, provider: &str, host: &str, port: u16) {
        let mut attributes = Attributes::default();
        put_destination(&mut attributes, &Destination::named(provider));
        attributes.into_iter().for_each(|attribute| upsert(&mut self.attributes, attribute));
        self.set_server(host, port);
    }

    /// As [`set_remote`](Self::set_remote), for a server that is no provider's.
    pub(crate) fn set_server(&mut self, host: &str, port: u16) {
        self.set(SERVER_ADDRESS, Some(server_address(host)));
        self.set(SERVER_PORT, Some(i64::from(port)));
        self.span_kind = SpanKind::Client;
    }

    /// The usual form of a span's name. `subject` may be empty.
    pub(crate) fn operation_on(&self, subject: &str) -> Cow<'static, str> {
        span_name(self.kind.operation, subject)
    }

    pub(crate) fn span_start(&self, conventions: Conventions) -> SpanStart {
        let LevelKind { operation, is_standard, span_name, openinference_kind, .. } = *self.kind;
        let mut attributes = Attributes::with_capacity(16);
        attributes.put_some(OPERATION_NAME, is_standard.then_some(operation));
        attributes.extend(self.name.clone().map(|(key, name)| KeyValue::new(key, name)));
        attributes.extend(self.attributes.iter().cloned());
        conventions.openinference.then(|| openinference::level_start(&mut attributes, openinference_kind));
        SpanStart { name: span_name(self), kind: self.span_kind.clone(), attributes, has_handle: true }
    }
}

impl Instruments {
    /// Records a level's duration, if its kind is measured or it is an MCP message, and `counts` with it.
    pub(crate) fn record_level(
        &self,
        facts: &LevelFacts,
        outcome: &Outcome,
        duration: Duration,
        counts: &[(&'static Metric, u64)],
    ) {
        if let Some(mcp) = facts.mcp.as_ref().filter(|mcp| !mcp.is_evicted) {
            // A tool's name is that of its level, and an operation has it as an attribute.
            let tool = facts.name().map(|tool| Cow::from(&**tool)).or(facts.text(TOOL_NAME));
            self.record_mcp_operation(mcp, tool.as_deref(), facts.text(PROMPT_NAME).as_deref(), outcome, duration);
        }
        let standing = facts.mcp.as_ref().map_or_else(|| Standing::of(outcome), |mcp| mcp.standing(outcome));
        let (Some(metric), mut labels) = (facts.kind.duration, Labels::new(standing)) else { return };
        labels.put_in(Places::Unneeded, OPERATION_NAME, Some(facts.kind.operation));
        facts.name.iter().for_each(|(key, name)| labels.put(key, Some(&**name)));
        for KeyValue { key, value, .. } in &facts.attributes {
            match (key.as_str(), value) {
                (SERVER_PORT, &Value::I64(port)) => labels.port = port.try_into().ok(),
                (key, value) => labels.put(key, LABELS.contains(&key).then(|| value.as_str())),
            }
        }
        labels.put_error(outcome);
        let series = self.series(&labels);
        series.record(metric, duration.as_secs_f64());
        counts.iter().for_each(|&(metric, count)| series.record(metric, count as f64));
    }
}

pub(crate) fn put_totals(attributes: &mut Attributes, sums: &Sums) {
    let totals = sums.totals();
    put_spend(attributes, &sums.kept, [TOTAL_INPUT_TOKENS, TOTAL_OUTPUT_TOKENS, TOTAL_COST_USD]);
    put_spend(attributes, &sums.discarded, [DISCARDED_INPUT_TOKENS, DISCARDED_OUTPUT_TOKENS, DISCARDED_COST_USD]);
    let estimated = [TOTAL_ESTIMATED_INPUT_TOKENS, TOTAL_ESTIMATED_OUTPUT_TOKENS, TOTAL_ESTIMATED_COST_USD];
    put_spend(attributes, &sums.estimated, estimated);
    attributes.put_positive(UNREPORTED_CALLS, totals.unreported_calls);
    attributes.put_positive(UNPRICED_CALLS, totals.unpriced_calls);
}

pub(crate) fn put_spend(attributes: &mut Attributes, spend: &Spend, [input, output, cost]: [&'static str; 3]) {
    if let Some((input_tokens, output_tokens)) = spend.tokens() {
        attributes.put_count(input, input_tokens);
        attributes.put_count(output, output_tokens);
    }
    attributes.put_some(cost, spend.cost_usd());
}
