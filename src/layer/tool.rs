use std::{borrow::Cow, sync::Arc};

use opentelemetry::trace::SpanKind;
use serde::Serialize;

use super::{
    level::{Description, Handle, LevelEnding, LevelLayer, LevelState, Whole, level_methods, text_setters},
    skill::ToolSubject,
};
use crate::{
    conventions::{LevelContent, SpanStart, level::LevelNames, mcp::McpFacts, names, openinference},
    model::{
        Json, Outcome, Text,
        plausible::{is_label, is_word},
        setters,
    },
    span::OpenSpan,
    wire::without_media,
};

const OTHER: &str = "_OTHER";
const FUNCTION: &str = "function";
const NAMES: LevelNames = LevelNames { operation: "execute_tool", is_standard: true, openinference_kind: "TOOL" };

/// Traces each call of a tool invoker as an `execute_tool {name}` span.
///
/// A failure that is handed back to the model as an `Ok` marks the tool's span and not the run:
///
/// ```
/// use tower::{BoxError, ServiceBuilder};
/// use tower_genai::{Tool, ToolLayer};
///
/// struct Call { name: String }
/// struct Output { text: String, is_error: bool }
///
/// # async fn run_tool(_: Call) -> Result<Output, BoxError> { unimplemented!() }
/// let layer = ToolLayer::from_fn(|call: &Call| Tool::new(&*call.name)).on_response(|output: &Output, tool| {
///     if output.is_error { tool.fail("tool_error") } else { tool.result(&output.text) };
/// });
/// let tools = ServiceBuilder::new().layer(layer).service_fn(run_tool);
/// ```
pub type ToolLayer<Req, Res, M = Whole> = LevelLayer<Tool, Req, Res, M>;

/// A request that [`ToolLayer::new`] can read.
#[diagnostic::on_unimplemented(
    message = "`ToolLayer::new()` cannot tell which tool a `{Self}` calls",
    note = "implement `ToolCall` for it, or use `ToolLayer::from_fn(|request| Tool::new(..))`"
)]
pub trait ToolCall {
    /// The tool's name.
    fn name(&self) -> &str;

    /// The id that the model gave the call.
    fn id(&self) -> Option<&str> {
        None
    }

    /// The arguments as JSON text, recorded only with content capture on.
    fn arguments(&self) -> Option<&str> {
        None
    }
}

impl<Req: ToolCall, Res> ToolLayer<Req, Res> {
    /// Learns about each call from its [`ToolCall`] implementation.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<Req: ToolCall, Res> Default for ToolLayer<Req, Res> {
    fn default() -> Self {
        let describe = |call: &Req| call.id().into_iter().fold(Tool::new(call.name()), Tool::call_id);
        Self::from_plain_fn(describe).on_request(|call, tool| {
            if let Some(arguments) = call.arguments() {
                tool.arguments(arguments);
            }
        })
    }
}

/// One call of a tool.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tool(Description, pub(super) ToolState);

level_methods!(Tool, ToolState, name);

impl Tool {
    /// A call of the `function` tool of this name.
    ///
    /// A model can make a name up, and put anything in it. So a name that is not one word of at most 128 bytes, in
    /// letters, digits and `_-.:/`, is recorded as `_OTHER`.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(Description::default(), ToolState { name: word_or_other(name.as_ref()).into(), ..ToolState::default() })
    }

    /// The id that the model gave the call.
    pub fn call_id(mut self, id: impl AsRef<str>) -> Self {
        self.1.call_id = Some(id.as_ref()).filter(|id| is_label(id)).map(Into::into);
        self
    }

    text_setters! {
        /// The tool's type: `function`, `extension` or `datastore`.
        kind => kind;
        /// What the tool does. It is recorded whether or not content is.
        description => description;
    }
}

impl Handle<Tool> {
    /// The arguments, recorded only with content capture on. A string of JSON is recorded as that JSON.
    pub fn arguments(&self, arguments: &(impl Serialize + ?Sized)) -> &Self {
        self.capture(|| to_json(arguments), |state, json| state.arguments = Some(json))
    }

    /// The result, recorded only with content capture on and if the call succeeds.
    pub fn result(&self, result: &(impl Serialize + ?Sized)) -> &Self {
        self.capture(|| to_json(result), |state, json| state.result = Some(json))
    }

    /// Records what this call asks of another agent.
    ///
    /// An agent that runs beneath a tool call is its delegate even without this: the call records its name and
    /// finish reason, and fails if the delegate hit its turn limit, needs approval or was refused by a budget.
    pub fn delegate(&self, delegation: Delegation<'_>) -> &Self {
        let Delegation { agent, hand_off, tools, skills, model, task } = delegation;
        let agent = Some(if is_label(agent) { agent } else { OTHER }).filter(|name| !name.is_empty());
        self.edit(|state| state.target = agent.map(Into::into))
            .note(names::TRANSFER_MODE, if hand_off { "pass_control" } else { "return_to_caller" })
            .note_list(names::DELEGATION_TOOLS, tools.iter().map(|name| word_or_other(name)))
            .note_list(names::DELEGATION_SKILLS, skills.iter().map(|&name| if is_label(name) { name } else { OTHER }))
            .note_text(names::DELEGATION_MODEL, model.filter(|name| is_label(name)))
            .capture(|| task.map(Into::into), |state, task| state.task = task)
    }
}

pub(super) fn word_or_other(name: &str) -> &str {
    if is_word(name) { name } else { OTHER }
}

pub(super) fn to_json(value: &(impl Serialize + ?Sized)) -> Json {
    let json = Json::from_value(value);
    let json = serde_json::from_str::<String>(json.as_str()).map_or(json, |text| Json::parse_or_quote(&text));
    without_media(json.as_str())
}

/// What a tool call asks of another agent. See [`Handle::delegate`].
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Delegation<'a> {
    /// The delegate's name.
    pub agent: &'a str,
    /// Whether the delegate takes the conversation over, and does not return to the caller.
    pub hand_off: bool,
    /// The tools that it is given.
    pub tools: &'a [&'a str],
    /// The skills that it is given.
    pub skills: &'a [&'a str],
    /// The model that it is to use.
    pub model: Option<&'a str>,
    /// The description of its task, recorded only with content capture on.
    pub task: Option<&'a str>,
}

impl<'a> Delegation<'a> {
    /// A call of this agent, which returns to the caller.
    pub fn new(agent: &'a str) -> Self {
        Self { agent, ..Self::default() }
    }

    setters!(; hand_off: bool, tools: &'a [&'a str], skills: &'a [&'a str], model: &'a str, task: &'a str);
}

crate::model::opaque_debug!(Delegation<'a>);

#[derive(Clone, Debug, Default)]
pub(crate) struct ToolState {
    pub(super) name: Arc<str>,
    /// `None` for a function.
    kind: Option<Arc<str>>,
    call_id: Option<Arc<str>>,
    description: Option<Arc<str>>,
    pub(super) subject: Option<Box<ToolSubject>>,
    pub(super) mcp: Option<Box<McpFacts>>,
    arguments: Option<Json>,
    result: Option<Json>,
    task: Option<Text>,
    /// The name of the agent that the call delegates to.
    target: Option<Arc<str>>,
    delegate: Option<FinishedDelegate>,
}

/// An agent that has run beneath a tool call.
#[derive(Clone, Debug)]
pub(super) struct FinishedDelegate {
    pub(super) name: Arc<str>,
    pub(super) id: Option<Arc<str>>,
    pub(super) finish_reason: Cow<'static, str>,
    /// Whether it stopped without an answer, which fails the tool call.
    pub(super) is_unfinished: bool,
}

impl ToolState {
    /// A delegate that is run again is judged by its last run.
    pub(super) fn delegate_started(&mut self, name: &str, id: Option<&str>) {
        self.delegate.take_if(|earlier| *earlier.name == *name && earlier.id.as_deref() == id);
    }

    /// Of delegates that run side by side, one that could not finish is the one to report.
    pub(super) fn delegate_ended(&mut self, delegate: FinishedDelegate) {
        self.target.get_or_insert_with(|| Arc::clone(&delegate.name));
        if !self.delegate.as_ref().is_some_and(|other| other.is_unfinished) {
            self.delegate = Some(delegate);
        }
    }
}

impl LevelState for ToolState {
    fn is_tool_call(&self) -> bool {
        true
    }

    fn span_start(&mut self, span: &OpenSpan, _: bool) -> SpanStart {
        let conventions = span.listeners.settings.conventions;
        let title = self.subject.as_ref().map(|subject| subject.title(&self.name));
        let mut start = NAMES.start(title.as_deref().unwrap_or(&self.name), conventions);
        self.subject.iter().for_each(|subject| subject.put(&mut start.attributes));
        let mut put_identity = |[name, id, description]: [&'static str; 3]| {
            start.attributes.put(name, Arc::clone(&self.name));
            start.attributes.put_some(id, self.call_id.clone());
            start.attributes.put_some(description, self.description.clone());
        };
        put_identity([names::TOOL_NAME, names::TOOL_CALL_ID, names::TOOL_DESCRIPTION]);
        if conventions.openinference {
            put_identity([openinference::TOOL_NAME, openinference::TOOL_ID, openinference::TOOL_DESCRIPTION]);
        }
        start.attributes.put(names::TOOL_TYPE, self.kind.clone().map_or(FUNCTION.into(), opentelemetry::Value::from));
        if self.mcp.as_ref().is_some_and(|mcp| mcp.is_served) {
            start.kind = SpanKind::Server;
        }
        start
    }

    fn judge(&self, outcome: Outcome) -> Outcome {
        let outcome = self.mcp.iter().fold(outcome, |outcome, mcp| mcp.judge(outcome));
        let unfinished = self.delegate.as_ref().filter(|delegate| delegate.is_unfinished);
        unfinished.map_or(outcome, |delegate| Outcome::failure(format!("delegate_{}", delegate.finish_reason)))
    }

    fn end(mut self: Box<Self>, ending: LevelEnding<'_>) {
        let agent = ending.span.outer.account.as_ref().and_then(|account| account.agent());
        if let Some(instruments) = &ending.span.listeners.instruments {
            let kind = self.kind.as_deref().unwrap_or(FUNCTION);
            let (agent, mcp) = (agent.map(|name| &**name), self.mcp.as_deref());
            instruments.record_tool(&self.name, kind, agent, mcp, &ending.outcome, ending.duration);
            if let Some(mcp) = &mut self.mcp {
                mcp.tool = Some(Arc::clone(&self.name));
                instruments.record_mcp_operation(mcp, &ending.outcome, ending.duration);
            }
        }
        let Self { arguments, result, task, target, delegate, mcp, .. } = *self;
        let result = result.filter(|_| ending.outcome.error_type().is_none());
        let content = LevelContent { arguments, result, task, ..LevelContent::default() };
        ending.end_span(content, |attributes, _, _| {
            attributes.put_some(names::AGENT_NAME, agent.cloned());
            if let Some(mcp) = mcp {
                attributes.put(names::MCP_METHOD_NAME, Arc::clone(&mcp.method));
                mcp.put(attributes);
            }
            attributes.put_some(names::TRANSFER_TARGET_NAME, target);
            attributes.put_some(names::DELEGATION_FINISH_REASON, delegate.map(|delegate| delegate.finish_reason));
        });
    }
}
