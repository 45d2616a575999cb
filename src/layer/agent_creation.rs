use std::sync::Arc;

use opentelemetry::trace::SpanKind;

use super::level::{
    Description, Handle, LevelEnding, LevelLayer, LevelState, Whole, level_methods, text_captures, text_setters,
};
use crate::{
    conventions::{LevelContent, SpanStart, call::put_destination, level::LevelNames, names},
    model::{Destination, Text},
    span::OpenSpan,
};

const NAMES: LevelNames = LevelNames { operation: "create_agent", is_standard: true, openinference_kind: "CHAIN" };

/// Traces each call as a `create_agent {name}` span. Make one with [`from_fn`](LevelLayer::from_fn).
pub type AgentCreationLayer<Req, Res, M = Whole> = LevelLayer<AgentCreation, Req, Res, M>;

/// A request that a provider create an agent, which it then hosts.
///
/// ```
/// use tower_genai::AgentCreation;
///
/// AgentCreation::new("tutor", "openai", "api.openai.com", 443).model("gpt-5").run_sync_infallible(|| {
///     AgentCreation::current().instructions("Teach algebra.").id("asst_7").version("1");
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct AgentCreation(Description, AgentCreationState);

level_methods!(AgentCreation, AgentCreationState, name);

impl AgentCreation {
    /// The creation of an agent of this name at this provider's server.
    pub fn new(name: impl AsRef<str>, provider: impl AsRef<str>, host: &str, port: u16) -> Self {
        let (name, remote) = (name.as_ref().into(), Destination::named(provider.as_ref(), Some((host, port))));
        let state = AgentCreationState { name, remote: remote.into(), description: None, model: None, prompt: None };
        Self(Description::default(), state)
    }

    text_setters! {
        /// What the agent is for.
        description => description;
        /// The agent's model.
        model => model;
    }
}

impl Handle<AgentCreation> {
    /// The id that the provider gave the agent.
    pub fn id(&self, id: &str) -> &Self {
        self.note_label(names::AGENT_ID, id)
    }

    /// The version that was created.
    pub fn version(&self, version: &str) -> &Self {
        self.note_label(names::AGENT_VERSION, version)
    }

    text_captures! {
        "The agent's system instructions" instructions => prompt;
    }
}

#[derive(Clone, Debug)]
pub(crate) struct AgentCreationState {
    name: Arc<str>,
    remote: Arc<Destination>,
    description: Option<Arc<str>>,
    model: Option<Arc<str>>,
    prompt: Option<Text>,
}

impl LevelState for AgentCreationState {
    fn span_start(&mut self, span: &OpenSpan, _: bool) -> SpanStart {
        let mut start = NAMES.start(&self.name, span.listeners.settings.conventions);
        start.attributes.put(names::AGENT_NAME, Arc::clone(&self.name));
        start.attributes.put_some(names::AGENT_DESCRIPTION, self.description.clone());
        start.attributes.put_some(names::REQUEST_MODEL, self.model.clone());
        put_destination(&mut start.attributes, &self.remote);
        SpanStart { kind: SpanKind::Client, ..start }
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        ending.record_operation(NAMES.operation, self.model.as_deref(), Some(&self.remote));
        ending.end_span(LevelContent { instructions: self.prompt, ..LevelContent::default() }, |_, _, _| {});
    }
}
