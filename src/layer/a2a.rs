//! The Agent2Agent protocol's attributes, on an agent's span.

use super::{agent::Agent, level::Handle};
use crate::{
    conventions::names,
    model::{
        plausible::{MAX_LIST_ITEMS, is_label},
        setters,
    },
};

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
        ] {
            value.inspect(|value| _ = self.note_label(name, value));
        }
        if let Some(id) = message.context_id.filter(|id| is_label(id)) {
            self.edit(|state| state.conversation_id = Some(id.into()));
        }
        let tasks = message.reference_task_ids.iter().copied().filter(|id| is_label(id)).take(MAX_LIST_ITEMS);
        self.note_list(names::A2A_REFERENCE_TASK_IDS, Vec::from_iter(tasks).into_iter())
    }
}
