use std::{borrow::Cow, sync::Arc};

use opentelemetry::trace::SpanKind;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Mcp, McpCall};
use crate::{
    conventions::{
        level::{LevelFacts, LevelKind},
        mcp::CALL_TOOL,
        names,
    },
    layer::{
        level::{Description, Handle, level_methods},
        tool::{to_json, word_or_other},
    },
    model::{plausible::is_label, without_uri_secrets},
};

const TOOL_CALL: LevelKind = LevelKind { span_name, ..LevelKind::new("execute_tool", "TOOL", None) };
const OTHER_METHOD: LevelKind = LevelKind { span_name, ..LevelKind::ours("mcp") };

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
pub struct McpOperation(pub(crate) Description, ());

level_methods!(McpOperation, ());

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
        let mut description = Description::new(if method == CALL_TOOL { &TOOL_CALL } else { &OTHER_METHOD }, None);
        description.facts.span_kind = if is_served { SpanKind::Server } else { SpanKind::Client };
        let mcp = self.facts(word_or_other(method), is_served);
        description.facts.set(names::MCP_METHOD_NAME, Some(Arc::clone(&mcp.method)));
        description.facts.mcp = Some(Box::new(mcp));
        McpOperation(Description { config: self.config.clone(), ..description }, ())
    }
}

/// A peer chooses methods and names, so each follows the rule for a [tool's name](crate::Tool::new).
impl McpOperation {
    /// The tool that is called.
    pub fn tool(mut self, name: &str) -> Self {
        self.0.facts.set_text(names::TOOL_NAME, word_or_other(name));
        self
    }

    /// The prompt that is asked for.
    pub fn prompt(mut self, name: &str) -> Self {
        self.0.facts.set_text(names::PROMPT_NAME, word_or_other(name));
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

fn span_name(facts: &LevelFacts) -> Cow<'static, str> {
    let method = facts.text(names::MCP_METHOD_NAME).unwrap_or_default();
    let target = facts.text(names::TOOL_NAME).or(facts.text(names::PROMPT_NAME));
    target.map_or_else(|| method.to_string(), |target| format!("{method} {target}")).into()
}
