//! Recording a finished level on the instruments, and the attributes that levels share with model calls.

use std::time::Duration;

use opentelemetry::{KeyValue, metrics::Histogram};

use super::{Attributes, Instruments, labels::Standing, names::*};
use crate::model::{Destination, Outcome};

/// A finished run of an agent or a workflow.
pub(crate) struct AgentMetrics<'a> {
    pub(crate) operation: &'static str,
    pub(crate) name: &'a str,
    pub(crate) model: Option<&'a str>,
    pub(crate) remote: Option<&'a Destination>,
    /// A local agent's own model calls and tool calls.
    pub(crate) own_calls: Option<(u64, u64)>,
}

/// What metrics say of a destination.
#[derive(Hash)]
pub(super) struct Server<'a> {
    provider: &'a str,
    address: Option<&'a str>,
    port: Option<u16>,
}

impl<'a> Server<'a> {
    pub(super) fn of(destination: &'a Destination) -> Self {
        Self { provider: &destination.provider, address: destination.address.as_deref(), port: destination.port }
    }
}

impl Instruments {
    pub(crate) fn record_agent(&self, agent: &AgentMetrics<'_>, outcome: &Outcome, duration: Duration) {
        let (mut labels, standing) = (Attributes::passing(), standing_of(outcome));
        labels.put(OPERATION_NAME, agent.operation);
        labels.put(AGENT_NAME, self.seen.agents.label(agent.name, standing));
        let name_labels = labels.len();
        labels.put_some(REQUEST_MODEL, agent.model.map(|model| self.seen.request_models.label(model, standing)));
        agent.remote.iter().for_each(|remote| self.put_server(&mut labels, &Server::of(remote), standing));
        let histogram = if agent.remote.is_some() { &self.remote_agent_duration } else { &self.agent_duration };
        let labels = self.record_duration(histogram, labels, outcome, duration);
        if let Some((inference_calls, tool_calls)) = agent.own_calls {
            self.agent_inference_calls.record(inference_calls, &labels[..name_labels]);
            self.agent_tool_calls.record(tool_calls, &labels[..name_labels]);
        }
        Attributes::drain(labels, drop);
    }

    pub(crate) fn record_tool(
        &self,
        name: &str,
        kind: &str,
        agent: Option<&str>,
        mcp: Option<&super::mcp::McpFacts>,
        outcome: &Outcome,
        duration: Duration,
    ) {
        let standing = mcp.map_or_else(|| standing_of(outcome), |mcp| mcp.standing(outcome));
        let mut labels = Attributes::passing();
        labels.put(OPERATION_NAME, "execute_tool");
        labels.put(TOOL_NAME, self.seen.tools.label(name, standing));
        labels.put(TOOL_TYPE, self.seen.tool_types.label(kind, standing));
        labels.put_some(AGENT_NAME, agent.map(|name| self.seen.agents.label(name, standing)));
        Attributes::drain(self.record_duration(&self.tool_duration, labels, outcome, duration), drop);
    }

    pub(crate) fn record_retrieval(&self, outcome: &Outcome, duration: Duration) {
        let mut labels = Attributes::passing();
        labels.put(OPERATION_NAME, "retrieval");
        Attributes::drain(self.record_duration(&self.retrieval_duration, labels, outcome, duration), drop);
    }

    pub(crate) fn record_operation(
        &self,
        operation: &'static str,
        model: Option<&str>,
        remote: Option<&Destination>,
        outcome: &Outcome,
        duration: Duration,
    ) {
        let (mut labels, standing) = (Attributes::passing(), standing_of(outcome));
        labels.put(OPERATION_NAME, operation);
        labels.put_some(REQUEST_MODEL, model.map(|model| self.seen.request_models.label(model, standing)));
        remote.iter().for_each(|remote| self.put_server(&mut labels, &Server::of(remote), standing));
        Attributes::drain(self.record_duration(&self.operation_duration, labels, outcome, duration), drop);
    }

    /// Returns the labels as they were recorded.
    pub(super) fn record_duration(
        &self,
        histogram: &Histogram<f64>,
        mut labels: Attributes,
        outcome: &Outcome,
        duration: Duration,
    ) -> Vec<KeyValue> {
        labels.extend(self.error_label(outcome.error_type()));
        let labels = labels.named_for(self.conventions);
        histogram.record(duration.as_secs_f64(), &labels);
        labels
    }

    pub(super) fn put_server(&self, labels: &mut Attributes, server: &Server<'_>, standing: Standing) {
        labels.put(PROVIDER_NAME, self.seen.providers.label(server.provider, standing));
        labels.put_some(SERVER_ADDRESS, server.address.map(|address| self.seen.addresses.label(address, standing)));
        let port = server.port.and_then(|port| self.seen.ports.admit(&port, standing, || port));
        labels.put_some(SERVER_PORT, port.map(i64::from));
    }

    pub(super) fn error_label(&self, error_type: Option<&str>) -> Option<KeyValue> {
        error_type.map(|kind| KeyValue::new(ERROR_TYPE, self.seen.errors.label(kind, Standing::Served)))
    }
}

/// A tool that a model made up fails, as does an agent that a caller made up.
pub(super) fn standing_of(outcome: &Outcome) -> Standing {
    if outcome.error_type().is_some() { Standing::Refused } else { Standing::Served }
}
