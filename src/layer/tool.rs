use std::{borrow::Cow, sync::Arc};

use serde::Serialize;

use super::{
    agent_finish::AgentFinish,
    level::{Description, Handle, LevelEnding, LevelLayer, LevelState, Whole, level_methods, text_setters},
};
use crate::{
    conventions::{
        level::{LevelFacts, LevelKind},
        metrics, names,
    },
    model::{
        Json, Outcome,
        plausible::{is_label, is_word},
        setters,
    },
    span::Enclosing,
    wire::without_media,
};

const OTHER: &str = "_OTHER";
const KIND: LevelKind = LevelKind {
    span_name,
    is_tool_call: true,
    ..LevelKind::new("execute_tool", "TOOL", Some(&metrics::TOOL_DURATION))
};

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

/// One call of a tool. See `docs/guide.md`.
///
/// ```
/// let manifest = tower_genai::Tool::new("read_file").call_id("c1").run_sync(|| std::fs::read("Cargo.toml"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Tool(pub(super) Description, ToolState);

level_methods!(Tool, ToolState);

impl Tool {
    /// A call of the `function` tool of this name.
    ///
    /// A model can make a name up, and put anything in it. So a name that is not one word of at most 128 bytes, in
    /// letters, digits and `_-.:/`, is recorded as `_OTHER`.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(Description::new(&KIND, Some((names::TOOL_NAME, word_or_other(name.as_ref())))), ToolState::default())
    }

    /// The id that the model gave the call.
    pub fn call_id(mut self, id: impl AsRef<str>) -> Self {
        self.0.facts.set_text(names::TOOL_CALL_ID, Some(id.as_ref()).filter(|id| is_label(id)));
        self
    }

    text_setters! {
        /// The tool's type: `function`, `extension` or `datastore`.
        kind => TOOL_TYPE;
        /// What the tool does. It is recorded whether or not content is.
        description => TOOL_DESCRIPTION;
    }
}

impl Handle<Tool> {
    /// The arguments, recorded only with content capture on. A string of JSON is recorded as that JSON.
    pub fn arguments(&self, arguments: &(impl Serialize + ?Sized)) -> &Self {
        self.capture(|| to_json(arguments), |content, json| content.arguments = Some(json))
    }

    /// The result, recorded only with content capture on and if the call succeeds.
    pub fn result(&self, result: &(impl Serialize + ?Sized)) -> &Self {
        self.capture(|| to_json(result), |content, json| content.result = Some(json))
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
            .capture(|| task.map(Into::into), |content, task| content.task = task)
    }
}

/// A skill and its resource follow the tool's name, or else the program. So a script is named, not its interpreter.
fn span_name(facts: &LevelFacts) -> Cow<'static, str> {
    let [skill, resource, program] =
        [names::SKILL_NAME, names::SKILL_RESOURCE_NAME, names::EXECUTABLE_NAME].map(|key| facts.text(key));
    let words = if resource.is_none() && program.is_some() { [program, None] } else { [skill, resource] };
    let name = Cow::from(facts.name().map_or("", |name| name));
    facts.operation_on(&words.into_iter().flatten().fold(name, |title, word| title + " " + word))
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
    /// The name of the agent that the call delegates to.
    target: Option<Arc<str>>,
    delegate: Option<Box<FinishedDelegate>>,
}

/// An agent that has run beneath a tool call.
#[derive(Clone, Debug)]
struct FinishedDelegate {
    agent: LevelFacts,
    reason: AgentFinish,
}

impl ToolState {
    /// A delegate that is run again is judged by its last run.
    pub(super) fn delegate_started(&mut self, agent: &LevelFacts) {
        self.delegate.take_if(|earlier| earlier.agent.is_same(agent, names::AGENT_ID));
    }

    /// Of delegates that run side by side, one that could not finish is the one to report.
    pub(super) fn delegate_ended(&mut self, agent: &LevelFacts, reason: &AgentFinish) {
        self.target = self.target.take().or(agent.name().cloned());
        if !self.delegate.as_ref().is_some_and(|other| other.reason.is_unfinished()) {
            self.delegate = Some(Box::new(FinishedDelegate { agent: agent.clone(), reason: reason.clone() }));
        }
    }
}

impl LevelState for ToolState {
    fn place(&mut self, facts: &mut LevelFacts, _: &Enclosing, _: &mut Enclosing) {
        facts.get(names::TOOL_TYPE).is_none().then(|| facts.set(names::TOOL_TYPE, Some("function")));
    }

    fn judge(&self, outcome: Outcome) -> Outcome {
        let unfinished = self.delegate.as_ref().filter(|delegate| delegate.reason.is_unfinished());
        unfinished.map_or(outcome, |delegate| Outcome::failure(format!("delegate_{}", delegate.reason.as_str())))
    }

    fn end(self: Box<Self>, mut ending: LevelEnding<'_>) {
        let (Self { target, delegate }, agent) = (*self, ending.span.outer.agent());
        ending.notes.facts.set(names::AGENT_NAME, agent.cloned());
        ending.report(&[], |attributes, ending| {
            attributes.put_some(names::AGENT_NAME, agent.cloned());
            attributes.put_some(names::MCP_METHOD_NAME, ending.notes.facts.mcp.as_ref().map(|mcp| mcp.method.clone()));
            attributes.put_some(names::TRANSFER_TARGET_NAME, target);
            attributes
                .put_some(names::DELEGATION_FINISH_REASON, delegate.map(|delegate| delegate.reason.word().clone()));
        });
    }
}
