use opentelemetry::trace::SpanKind;

use super::{
    agent_finish::AgentFinish,
    level::{
        Description, Handle, LevelEnding, LevelLayer, LevelState, OpenLevel, Whole, level_methods, text_captures,
        text_setters,
    },
    node::Node,
    tool::{Tool, ToolState},
};
use crate::{
    conventions::{
        SpanStart,
        level::{LevelFacts, LevelKind, put_spend},
        metrics, names,
    },
    model::{FinishReason, Outcome},
    span::{Enclosing, OpenSpan},
    usage::BudgetExceeded,
};

const LOCAL: LevelKind =
    LevelKind { is_agent: true, ..LevelKind::new("invoke_agent", "AGENT", Some(&metrics::AGENT_DURATION)) };
const REMOTE: LevelKind = LevelKind { duration: Some(&metrics::REMOTE_AGENT_DURATION), ..LOCAL };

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

/// An agent: a loop in which the model picks the steps. See `docs/guide.md`.
///
/// ```
/// use tower_genai::Agent;
///
/// Agent::new("researcher").model("gpt-5").run_sync_infallible(|| _ = Agent::current().output("Rayleigh scattering."));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Agent(Description, AgentState);

level_methods!(Agent, AgentState);

impl Agent {
    /// An agent of this name, which metrics are grouped by.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(Description::new(&LOCAL, Some((names::AGENT_NAME, name.as_ref()))), AgentState::default())
    }

    text_setters! {
        /// Tells agents of the same name apart.
        id => AGENT_ID;
        /// The agent's version.
        version => AGENT_VERSION;
        /// What the agent is for.
        description => AGENT_DESCRIPTION;
        /// The agent's model, if it has exactly one.
        model => REQUEST_MODEL;
    }

    /// The agent runs at a provider or in another service, so its span is a client span.
    pub fn remote(mut self, provider: impl AsRef<str>, host: &str, port: u16) -> Self {
        self.0.facts.kind = &REMOTE;
        self.0.facts.set_remote(provider.as_ref(), host, port);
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

impl Handle<Agent> {
    /// Says why the agent stopped. A streamed run that is dropped after this is not interrupted.
    pub fn finish_reason(&self, reason: AgentFinish) -> &Self {
        self.edit(|state| state.finish_reason = Some(reason))
    }

    text_captures! {
        "The question" input;
        "The answer" output;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct AgentState {
    finish_reason: Option<AgentFinish>,
}

/// Edits the tool call that an agent inside `outer` is the delegate of, if there is one.
fn edit_delegating_tool(outer: &Enclosing, edit: impl FnOnce(&mut ToolState)) {
    let could_own = |level: &&OpenLevel| level.is::<Tool>() || level.is::<Agent>() || level.is::<Node>();
    OpenLevel::all(outer).find(could_own).and_then(|level| level.edit(edit));
}

impl LevelState for AgentState {
    fn place(&mut self, facts: &mut LevelFacts, outer: &Enclosing, _: &mut Enclosing) {
        edit_delegating_tool(outer, |tool| tool.delegate_started(facts));
    }

    fn span_start(&mut self, facts: &LevelFacts, span: &OpenSpan) -> SpanStart {
        let mut start = facts.span_start(span.listeners.settings.conventions);
        start.attributes.put_flag(names::AGENT_STREAMED, facts.is_streamed);
        start.attributes.put_flag(names::REQUEST_STREAM, facts.is_streamed && facts.span_kind == SpanKind::Client);
        start
    }

    fn judge(&self, outcome: Outcome) -> Outcome {
        let has_finished = self.finish_reason.as_ref().is_some_and(|reason| *reason != AgentFinish::Interrupted);
        if has_finished && matches!(outcome, Outcome::Interrupted) { Outcome::Success } else { outcome }
    }

    fn end(self: Box<Self>, mut ending: LevelEnding<'_>) {
        let is_refused = ending.statement.is_refused || ending.outcome.error_type() == Some(BudgetExceeded::NAME);
        let reason = self.finish_reason.unwrap_or(match ending.outcome {
            _ if is_refused => AgentFinish::BudgetExceeded,
            Outcome::Success => AgentFinish::Stop,
            Outcome::Interrupted => AgentFinish::Interrupted,
            Outcome::Failure(_) => AgentFinish::Other("error".into()),
        });
        edit_delegating_tool(&ending.span.outer, |tool| tool.delegate_ended(&ending.notes.facts, &reason));
        let (inference_calls, tool_calls) = ending.statement.own_calls;
        let counts = [(&metrics::AGENT_INFERENCE_CALLS, inference_calls), (&metrics::AGENT_TOOL_CALLS, tool_calls)];
        let is_remote = ending.notes.facts.span_kind == SpanKind::Client;
        ending.notes.content.iter_mut().for_each(|it| it.finish_reason = Some(FinishReason::new(reason.as_str())));
        ending.report(if is_remote { &[] } else { &counts }, |attributes, ending| {
            let sums = &ending.statement.sums;
            let positive = |count: i64| Some(count).filter(|&count| count > 0);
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
