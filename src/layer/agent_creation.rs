use super::level::{Description, Handle, LevelLayer, Whole, level_methods, text_captures, text_setters};
use crate::conventions::{level::LevelKind, metrics, names};

const KIND: LevelKind = LevelKind::new("create_agent", "CHAIN", Some(&metrics::OPERATION_DURATION));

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
pub struct AgentCreation(Description, ());

level_methods!(AgentCreation, ());

impl AgentCreation {
    /// The creation of an agent of this name at this provider's server.
    pub fn new(name: impl AsRef<str>, provider: impl AsRef<str>, host: &str, port: u16) -> Self {
        let mut description = Description::new(&KIND, Some((names::AGENT_NAME, name.as_ref())));
        description.facts.set_remote(provider.as_ref(), host, port);
        Self(description, ())
    }

    text_setters! {
        /// What the agent is for.
        description => AGENT_DESCRIPTION;
        /// The agent's model.
        model => REQUEST_MODEL;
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
        "The agent's system instructions" instructions;
    }
}
