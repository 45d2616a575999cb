use std::{borrow::Cow, sync::Arc};

use opentelemetry::trace::SpanKind;

use super::{
    level::{
        Description, Handle, LevelEnding, LevelLayer, LevelState, OpenLevel, Whole, level_methods, text_captures,
        text_setters,
    },
    node::NodeState,
    tool::{FinishedDelegate, ToolState},
};
use crate::{
    conventions::{
        AgentMetrics, LevelContent, SpanStart,
        call::put_destination,
        level::{LevelNames, put_spend},
        names, openinference,
    },
    model::{Destination, FinishReason, Outcome, Text},
    span::{Enclosing, OpenSpan},
    usage::BudgetExceeded,
};

const NAMES: LevelNames = LevelNames { operation: "invoke_agent", is_standard: true, openinference_kind: "AGENT" };

/// Traces each call of an agent loop as an `invoke_agent {name}` span, with the totals of everything beneath it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
/// use tower_genai::{Agent, AgentFinish, AgentLayer};
///
/// async fn agent_loop(question: String) -> Result<String, BoxError> {
///     Agent::current().finish_reason(AgentFinish::MaxTurns);
///     Ok(format!("no answer to {question}"))
/// }
///
/// let agent = ServiceBuilder::new().layer(AgentLayer::new("researcher")).service_fn(agent_loop);
/// agent.oneshot("Why is the sky blue?".to_owned()).await?;
/// # Ok(()) }
/// ```
pub type AgentLayer<Req, Res, M = Whole> = LevelLayer<Agent, Req, Res, M>;

impl<Req, Res> AgentLayer<Req, Res> {
    /// Takes a name or an [`Agent`].
    pub fn new(agent: impl Into<Agent>) -> Self {
        Self::always(agent.into())
    }
}

/// An agent: a loop in which the model picks the steps.
#[derive(Clone, Debug)]
#[must_use]
pub struct Agent(Description, AgentState);

level_methods!(Agent, AgentState, name);

impl Agent {
    /// An agent of this name, which metrics are grouped by.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(Description::default(), AgentState { name: name.as_ref().into(), ..AgentState::default() })
    }

    text_setters! {
        /// Tells agents of the same name apart.
        id => id;
        /// The agent's version.
        version => version;
        /// What the agent is for.
        description => description;
        /// The agent's model, if it has exactly one.
        model => model;
    }

    /// The agent runs at a provider or in another service, so its span is a client span.
    pub fn remote(mut self, provider: impl AsRef<str>, host: &str, port: u16) -> Self {
        self.1.remote = Some(Arc::new(Destination::named(provider.as_ref(), Some((host, port)))));
        self
    }
}

impl From<&str> for Agent {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Agent {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// Why an agent stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AgentFinish {
    /// It had its answer. The default for a run that succeeds.
    Stop,
    /// It reached its turn limit.
    MaxTurns,
    /// It waits for a person's approval.
    NeedsApproval,
    /// The default when a [`Budget`](crate::Budget) refused the agent's latest model call, or the run failed with that
    /// refusal.
    BudgetExceeded,
    /// It was stopped. The default for a run that is dropped.
    Interrupted,
    /// A reason of your own. The default for a run that fails is `error`.
    Other(Cow<'static, str>),
}

impl AgentFinish {
    /// The word that is recorded.
    pub fn as_str(&self) -> &str {
        self.word()
    }

    fn word(&self) -> &Cow<'static, str> {
        match self {
            Self::Stop => &Cow::Borrowed("stop"),
            Self::MaxTurns => &Cow::Borrowed("max_turns"),
            Self::NeedsApproval => &Cow::Borrowed("needs_approval"),
            Self::BudgetExceeded => &Cow::Borrowed(BudgetExceeded::NAME),
            Self::Interrupted => &Cow::Borrowed("interrupted"),
            Self::Other(reason) => reason,
        }
    }
}

impl Handle<Agent> {
    /// Says why the agent stopped. A streamed run that is dropped after this is not interrupted.
    pub fn finish_reason(&self, reason: AgentFinish) -> &Self {
        self.edit(|state| state.finish_reason = Some(reason))
    }

    text_captures! {
        "The question" input => input;
        "The answer" output => output;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct AgentState {
    name: Arc<str>,
    id: Option<Arc<str>>,
    version: Option<Arc<str>>,
    description: Option<Arc<str>>,
    model: Option<Arc<str>>,
    remote: Option<Arc<Destination>>,
    /// The one that a remote agent names.
    pub(super) conversation_id: Option<Arc<str>>,
    finish_reason: Option<AgentFinish>,
    input: Option<Text>,
    output: Option<Text>,
}

/// Edits the tool call that an agent inside `outer` is the delegate of, if there is one.
fn edit_delegating_tool(outer: &Enclosing, edit: impl FnOnce(&mut ToolState)) {
    let could_own = |level: &&OpenLevel| level.is::<ToolState>() || level.is::<AgentState>() || level.is::<NodeState>();
    OpenLevel::all(outer).find(could_own).and_then(|level| level.edit(edit));
}

impl LevelState for AgentState {
    fn agent_name(&self) -> Option<Arc<str>> {
        Some(Arc::clone(&self.name))
    }

    fn place(&mut self, outer: &Enclosing, _: &mut Enclosing) {
        edit_delegating_tool(outer, |tool| tool.delegate_started(&self.name, self.id.as_deref()));
    }

    fn span_start(&mut self, span: &OpenSpan, is_streamed: bool) -> SpanStart {
        let conventions = span.listeners.settings.conventions;
        let mut start = NAMES.start(&self.name, conventions);
        let attributes = &mut start.attributes;
        attributes.put(names::AGENT_NAME, Arc::clone(&self.name));
        attributes.put_some(openinference::AGENT_NAME, conventions.openinference.then(|| Arc::clone(&self.name)));
        attributes.put_some(names::AGENT_ID, self.id.clone());
        attributes.put_some(names::AGENT_VERSION, self.version.clone());
        attributes.put_some(names::AGENT_DESCRIPTION, self.description.clone());
        attributes.put_some(names::REQUEST_MODEL, self.model.clone());
        attributes.put_flag(names::AGENT_STREAMED, is_streamed);
        if let Some(remote) = &self.remote {
            put_destination(attributes, remote);
            attributes.put_flag(names::REQUEST_STREAM, is_streamed);
            start.kind = SpanKind::Client;
        }
        start
    }

    fn judge(&self, outcome: Outcome) -> Outcome {
        let has_finished = self.finish_reason.as_ref().is_some_and(|reason| *reason != AgentFinish::Interrupted);
        if has_finished && matches!(outcome, Outcome::Interrupted) { Outcome::Success } else { outcome }
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        let is_refused = ending.statement.is_refused || ending.outcome.error_type() == Some(BudgetExceeded::NAME);
        let Self { name, id, model, remote, conversation_id, finish_reason, input, output, .. } = *self;
        let conversation_id = conversation_id.filter(|_| ending.span.outer.scope.get(names::SESSION_ID).is_none());
        let reason = finish_reason.unwrap_or(match ending.outcome {
            _ if is_refused => AgentFinish::BudgetExceeded,
            Outcome::Success => AgentFinish::Stop,
            Outcome::Interrupted => AgentFinish::Interrupted,
            Outcome::Failure(_) => AgentFinish::Other("error".into()),
        });
        let is_unfinished =
            matches!(reason, AgentFinish::MaxTurns | AgentFinish::NeedsApproval | AgentFinish::BudgetExceeded);
        edit_delegating_tool(&ending.span.outer, |tool| {
            let finish_reason = reason.word().clone();
            tool.delegate_ended(FinishedDelegate { name: Arc::clone(&name), id, finish_reason, is_unfinished });
        });
        if let Some(instruments) = &ending.span.listeners.instruments {
            let (model, remote) = (model.as_deref(), remote.as_deref());
            let own_calls = remote.is_none().then_some(ending.statement.own_calls);
            let metrics = AgentMetrics { operation: NAMES.operation, name: &name, model, remote, own_calls };
            instruments.record_agent(&metrics, &ending.outcome, ending.duration);
        }
        let finish_reason = output.as_ref().map(|_| FinishReason::new(reason.as_str()));
        let content = LevelContent { input, output, finish_reason, ..LevelContent::default() };
        ending.end_span(content, |attributes, sums, _| {
            let positive = |count: i64| Some(count).filter(|&count| count > 0);
            attributes.put_some(names::CONVERSATION_ID, conversation_id);
            attributes.put(names::AGENT_FINISH_REASON, reason.word().clone());
            attributes.put(names::AGENT_LLM_REQUESTS, sums.calls.llm_requests);
            attributes.put(names::AGENT_TOOL_CALLS, sums.calls.tool_calls);
            attributes.put_some(names::AGENT_DELEGATED_LLM_REQUESTS, positive(sums.delegated_calls.llm_requests));
            attributes.put_some(names::AGENT_DELEGATED_TOOL_CALLS, positive(sums.delegated_calls.tool_calls));
            let keys = [names::DELEGATED_INPUT_TOKENS, names::DELEGATED_OUTPUT_TOKENS, names::DELEGATED_COST_USD];
            put_spend(attributes, &sums.delegated, keys);
        });
    }
}
