use opentelemetry::trace::SpanKind;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Mcp, McpCall};
use crate::{
    conventions::{
        SpanStart,
        level::{LevelFacts, LevelKind},
        mcp::{CALL_TOOL, McpFacts},
        names,
    },
    layer::{
        level::{Description, Handle, LevelEnding, LevelState, level_methods},
        tool::{to_json, word_or_other},
    },
    model::{Outcome, plausible::is_label, without_uri_secrets},
    span::OpenSpan,
};

const TOOL_CALL: LevelKind = LevelKind::new("execute_tool", "TOOL", None);
const OTHER_METHOD: LevelKind = LevelKind::ours("mcp");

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
        let (facts, config) = (self.facts(word_or_other(method), is_served), self.config.clone());
        let mut description = Description::new(if method == CALL_TOOL { &TOOL_CALL } else { &OTHER_METHOD }, None);
        description.facts.span_kind = if is_served { SpanKind::Server } else { SpanKind::Client };
        McpOperation(Description { config, ..description }, OperationState { facts })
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
        self.0.facts.set(names::MCP_RESOURCE_URI, Some(without_uri_secrets(uri)).filter(|uri| is_label(uri)));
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
        self.capture(|| to_json(arguments), |content, json| content.arguments = Some(json))
    }

    /// A tool's result, recorded only with content capture on and if the call succeeds.
    pub fn result(&self, result: &(impl Serialize + ?Sized)) -> &Self {
        self.capture(|| to_json(result), |content, json| content.result = Some(json))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct OperationState {
    pub(super) facts: McpFacts,
}

impl LevelState for OperationState {
    fn span_start(&mut self, facts: &LevelFacts, span: &OpenSpan, _: bool) -> SpanStart {
        let McpFacts { method, tool, prompt, .. } = &self.facts;
        let (mut facts, target) = (facts.clone(), tool.as_ref().or(prompt.as_ref()));
        facts.set(names::MCP_METHOD_NAME, Some(method.clone()));
        facts.set(names::TOOL_NAME, tool.clone());
        facts.set(names::PROMPT_NAME, prompt.clone());
        let name = target.map_or(method.to_string(), |target| format!("{method} {target}"));
        SpanStart { name: name.into(), ..facts.start("", span.listeners.settings.conventions) }
    }

    fn judge(&self, outcome: Outcome) -> Outcome {
        self.facts.judge(outcome)
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        if let Some(instruments) = &ending.span.listeners.instruments {
            instruments.record_mcp_operation(&self.facts, &ending.outcome, ending.duration);
        }
        ending.end_span(|attributes, _| self.facts.put(attributes));
    }
}
