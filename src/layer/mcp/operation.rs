use opentelemetry::trace::SpanKind;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Mcp, McpCall};
use crate::{
    conventions::{
        LevelContent, SpanStart,
        level::LevelNames,
        mcp::{CALL_TOOL, McpFacts},
        names,
    },
    layer::{
        level::{Description, Handle, LevelEnding, LevelState, level_methods},
        tool::{to_json, word_or_other},
    },
    model::{Json, Outcome, plausible::is_label},
    span::{OpenSpan, without_uri_secrets},
};

/// An MCP request or notification of any method, as a `{method} {tool or prompt}` span with its duration metric.
///
/// ```
/// use tower_genai::{Mcp, McpOperation};
///
/// # let meta = serde_json::Map::new();
/// Mcp::new().receiving("prompts/get", &meta).prompt("greet").run_sync_infallible(|| {
///     McpOperation::current().call().rpc_error(-32602);
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct McpOperation(pub(crate) Description, OperationState);

level_methods!(McpOperation, OperationState);

impl Mcp {
    /// A message that this end sends, as a client span. [Inject](Self::inject) the context inside it.
    pub fn sending(&self, method: &str) -> McpOperation {
        self.operation(method, false)
    }

    /// A message that this end has received with this `_meta`, as a server span beneath the sender's.
    pub fn receiving(&self, method: &str, meta: &Map<String, Value>) -> McpOperation {
        let mut operation = self.operation(method, true);
        operation.0.parent = Some(self.extract(meta));
        operation
    }

    pub(crate) fn operation(&self, method: &str, is_served: bool) -> McpOperation {
        let state = OperationState { facts: self.facts(word_or_other(method), is_served), ..Default::default() };
        McpOperation(Description { config: self.config.clone(), ..Description::default() }, state)
    }
}

/// A peer chooses methods and names, so each follows the rule for a [tool's name](crate::Tool::new).
impl McpOperation {
    /// The tool that is called.
    pub fn tool(mut self, name: &str) -> Self {
        self.1.facts.tool = Some(word_or_other(name).into());
        self
    }

    /// The prompt that is asked for.
    pub fn prompt(mut self, name: &str) -> Self {
        self.1.facts.prompt = Some(word_or_other(name).into());
        self
    }

    /// The resource that the message is about. The URI loses its query, fragment, user information and `data:` payload.
    pub fn resource(mut self, uri: &str) -> Self {
        self.1.resource = Some(without_uri_secrets(uri)).filter(|uri| is_label(uri));
        self
    }
}

impl Handle<McpOperation> {
    /// For recording the request's id and how it went.
    pub fn call(&self) -> McpCall {
        McpCall::on(self)
    }

    /// A tool's arguments, recorded only with content capture on.
    pub fn arguments(&self, arguments: &(impl Serialize + ?Sized)) -> &Self {
        self.capture(|| to_json(arguments), |state, json| state.arguments = Some(json))
    }

    /// A tool's result, recorded only with content capture on and if the call succeeds.
    pub fn result(&self, result: &(impl Serialize + ?Sized)) -> &Self {
        self.capture(|| to_json(result), |state, json| state.result = Some(json))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct OperationState {
    pub(super) facts: McpFacts,
    resource: Option<String>,
    arguments: Option<Json>,
    result: Option<Json>,
}

impl LevelState for OperationState {
    fn span_start(&mut self, span: &OpenSpan, _: bool) -> SpanStart {
        let McpFacts { method, is_served, tool, prompt, .. } = &self.facts;
        let is_standard = **method == *CALL_TOOL;
        let openinference_kind = if is_standard { "TOOL" } else { "CHAIN" };
        let names = LevelNames { operation: "execute_tool", is_standard, openinference_kind };
        let mut start = names.start("", span.listeners.settings.conventions);
        start.attributes.put(names::MCP_METHOD_NAME, method.clone());
        start.attributes.put_some(names::TOOL_NAME, tool.clone());
        start.attributes.put_some(names::PROMPT_NAME, prompt.clone());
        start.attributes.put_some(names::MCP_RESOURCE_URI, self.resource.take());
        let name = tool.as_ref().or(prompt.as_ref()).map_or(method.to_string(), |target| format!("{method} {target}"));
        SpanStart { name: name.into(), kind: if *is_served { SpanKind::Server } else { SpanKind::Client }, ..start }
    }

    fn judge(&self, outcome: Outcome) -> Outcome {
        self.facts.judge(outcome)
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        let Self { facts, arguments, result, .. } = *self;
        if let Some(instruments) = &ending.span.listeners.instruments {
            instruments.record_mcp_operation(&facts, &ending.outcome, ending.duration);
        }
        let result = result.filter(|_| ending.outcome.error_type().is_none());
        let content = LevelContent { arguments, result, ..LevelContent::default() };
        ending.end_span(content, |attributes, _, _| facts.put(attributes));
    }
}
