//! The Agent2Agent protocol's spans, and its attributes on an agent's.

use opentelemetry::trace::SpanKind;

use super::{
    agent::Agent,
    level::{Description, Handle, LevelLayer, Whole, level_methods, text_setters},
    tool::word_or_other,
};
use crate::{
    conventions::{level::LevelKind, names},
    model::{
        plausible::{MAX_LIST_ITEMS, is_label},
        setters,
    },
};

const KIND: LevelKind = LevelKind {
    span_name: |facts| facts.name().map(ToString::to_string).unwrap_or_default().into(),
    ..LevelKind::ours("a2a")
};

/// Traces each call as an `{a2a_method}` span. Make one with [`from_fn`](LevelLayer::from_fn).
pub type A2aRequestLayer<Req, Res, M = Whole> = LevelLayer<A2aRequest, Req, Res, M>;

/// One request of the Agent2Agent protocol, at either end. One run of a remote [`Agent`] may take several.
///
/// ```
/// use tower_genai::{A2a, A2aRequest};
///
/// A2aRequest::sending("GetTask", "agents.acme.com", 443).agent_name("billing").run_sync_infallible(|| {
///     A2aRequest::current().a2a(A2a::default().task_id("t-7").task_state("TASK_STATE_WORKING"));
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct A2aRequest(Description, ());

level_methods!(A2aRequest, ());

impl A2aRequest {
    /// A request to the agent at this server, as a client span. `method` is the protocol's name, such as `SendMessage`.
    pub fn sending(method: &str, host: &str, port: u16) -> Self {
        let mut request = Self::receiving(method);
        request.0.facts.set_server(host, port);
        request
    }

    /// A request that this process serves, as a server span. Its method follows the rule for a
    /// [tool's name](crate::Tool::new).
    pub fn receiving(method: &str) -> Self {
        let mut description = Description::new(&KIND, Some((names::A2A_METHOD_NAME, word_or_other(method))));
        description.facts.span_kind = SpanKind::Server;
        Self(description, ())
    }

    text_setters! {
        /// The name on the card of the agent that serves the request.
        agent_name => AGENT_NAME;
        /// The version on that card.
        agent_version => AGENT_VERSION;
        /// The description on that card.
        agent_description => AGENT_DESCRIPTION;
    }
}

/// What an Agent2Agent request or response says. See [`Handle::a2a`].
///
/// ```
/// use tower_genai::{A2a, Agent};
///
/// Agent::new("billing").version("2.1").remote("acme", "agents.acme.com", 443).run_sync_infallible(|| {
///     Agent::current().a2a(A2a::default().method("SendMessage").message_id("m-1"));
///     Agent::current().a2a(A2a::default().task_id("t-7").task_state("TASK_STATE_COMPLETED"));
/// });
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct A2a<'a> {
    /// The protocol's name for the operation, such as `SendMessage`, whatever the binding.
    pub method: Option<&'a str>,
    /// The protocol's version.
    pub protocol_version: Option<&'a str>,
    /// The request's `tenant`.
    pub tenant: Option<&'a str>,
    /// The id of the request's message.
    pub message_id: Option<&'a str>,
    /// The tasks that the message refers to.
    pub reference_task_ids: &'a [&'a str],
    /// The task's id.
    pub task_id: Option<&'a str>,
    /// The task's state, such as `TASK_STATE_WORKING`.
    pub task_state: Option<&'a str>,
    /// The `contextId`. It is the span's conversation id, unless the scope has a session.
    pub context_id: Option<&'a str>,
}

impl<'a> A2a<'a> {
    setters!(; method: &'a str, protocol_version: &'a str, tenant: &'a str, message_id: &'a str);
    setters!(; reference_task_ids: &'a [&'a str], task_id: &'a str, task_state: &'a str, context_id: &'a str);
}

impl Handle<Agent> {
    /// Records the fields that are set, in place of their earlier values. One that is no name or id is left out.
    pub fn a2a(&self, message: A2a<'_>) -> &Self {
        self.note_a2a(message)
    }
}

impl Handle<A2aRequest> {
    /// As for an agent, but the method stays the request's.
    pub fn a2a(&self, message: A2a<'_>) -> &Self {
        self.note_a2a(A2a { method: None, ..message })
    }
}

impl<L> Handle<L> {
    fn note_a2a(&self, message: A2a<'_>) -> &Self {
        if !self.is_recording() {
            return self;
        }
        for (name, value) in [
            (names::A2A_METHOD_NAME, message.method),
            (names::A2A_PROTOCOL_VERSION, message.protocol_version),
            (names::A2A_TENANT, message.tenant),
            (names::A2A_MESSAGE_ID, message.message_id),
            (names::A2A_TASK_ID, message.task_id),
            (names::A2A_TASK_STATE, message.task_state),
            (names::CONVERSATION_ID, message.context_id.filter(|id| is_label(id))),
        ] {
            value.inspect(|value| _ = self.note_label(name, value));
        }
        let tasks = message.reference_task_ids.iter().copied().filter(|id| is_label(id)).take(MAX_LIST_ITEMS);
        self.note_list(names::A2A_REFERENCE_TASK_IDS, Vec::from_iter(tasks).into_iter())
    }
}
