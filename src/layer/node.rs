use std::sync::Arc;

use super::{
    level::{
        Description, Handle, LevelEnding, LevelLayer, LevelState, OpenLevel, Whole, level_methods, text_captures,
        text_setters,
    },
    workflow::{Workflow, WorkflowState, run_id, run_status},
};
use crate::{
    conventions::{level::LevelKind, names},
    model::{Outcome, setters},
    usage::Account,
};

const KIND: LevelKind = LevelKind {
    span_name: |facts| facts.operation_on(&facts.text(names::NODE_TITLE).unwrap_or_default()),
    ..LevelKind::ours("node")
};

/// Traces each call as a `node {title}` span. It goes outside the retry layer, and an [`Attempt`](crate::Attempt) inside.
pub type NodeLayer<Req, Res, M = Whole> = LevelLayer<Node, Req, Res, M>;

impl<Req, Res> NodeLayer<Req, Res> {
    /// Describes every call as this node.
    pub fn new(node: Node) -> Self {
        Self::always(node)
    }
}

/// One step of a [`Workflow`](crate::Workflow). See `docs/guide.md`.
///
/// ```
/// use tower_genai::Node;
///
/// Node::new("n2", "route").kind("switch").run_sync_infallible(|| _ = Node::current().switch("billing"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Node(Description, NodeState);

level_methods!(Node, NodeState);

impl Node {
    /// The node with this id in the workflow's graph, and this title for people.
    pub fn new(id: impl AsRef<str>, title: impl AsRef<str>) -> Self {
        let mut description = Description::new(&KIND, Some((names::NODE_ID, id.as_ref())));
        description.facts.set_text(names::NODE_TITLE, title.as_ref());
        Self(description, NodeState::default())
    }

    text_setters! {
        /// The node's type in your own words, such as `switch` or `llm`.
        kind => NODE_TYPE;
    }
}

/// The model that a node calls, and the names under which the application has configured its parts.
///
/// Give it to [`Handle::model`](crate::Handle#method.model).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct NodeModel<'a> {
    /// The model.
    pub model: &'a str,
    /// The name of the model's configuration.
    pub model_config: Option<&'a str>,
    /// The provider.
    pub provider: Option<&'a str>,
    /// The name of the provider's configuration.
    pub provider_config: Option<&'a str>,
    /// The client or transport that reaches the provider.
    pub connector: Option<&'a str>,
    /// The name of the connector's configuration.
    pub connector_config: Option<&'a str>,
}

impl<'a> NodeModel<'a> {
    /// This model, with nothing else known yet.
    pub fn new(model: &'a str) -> Self {
        Self { model, ..Self::default() }
    }

    setters!(
        ; model_config: &'a str, provider: &'a str, provider_config: &'a str, connector: &'a str,
        connector_config: &'a str,
    );
}

impl Handle<Node> {
    /// The node stops to wait, and will be resumed. An `Err` that it then returns is not a failure.
    pub fn suspend(&self) -> &Self {
        self.edit(|state| state.is_suspended = true)
    }

    text_captures! {
        "The node's input" input;
        "The node's output" output;
    }

    /// The branch that a switch took.
    pub fn switch(&self, branch: &str) -> &Self {
        self.note_text(names::SWITCH_BRANCH, branch)
    }

    /// How many branches a fan-out started.
    pub fn fan_out(&self, branch_count: usize) -> &Self {
        self.note_count(names::FAN_OUT_BRANCH_COUNT, branch_count)
    }

    /// Which of the expected branches, counting from 1, has arrived at a fan-in, and whether it completed the merge.
    pub fn fan_in(&self, arrival_order: usize, expected_count: usize, completed: bool) -> &Self {
        self.note_count(names::FAN_IN_ARRIVAL_ORDER, arrival_order)
            .note_count(names::FAN_IN_EXPECTED_COUNT, expected_count)
            .note(names::FAN_IN_COMPLETED, completed)
    }

    /// How many items a batch has, how many go together, and how many such groups run at once.
    pub fn batch(&self, item_count: usize, size: usize, parallelism: usize) -> &Self {
        self.note_count(names::BATCH_ITEM_COUNT, item_count)
            .note_count(names::BATCH_SIZE, size)
            .note_count(names::BATCH_PARALLELISM, parallelism)
    }

    /// The workflow that this node runs.
    pub fn sub_workflow(&self, id: &str, name: &str) -> &Self {
        self.note_text(names::SUB_WORKFLOW_ID, id).note_text(names::SUB_WORKFLOW_NAME, name)
    }

    /// The model that this node calls. After a fallback, call it again.
    pub fn model(&self, model: NodeModel<'_>) -> &Self {
        self.note_text(names::NODE_MODEL, model.model)
            .note_text(names::NODE_MODEL_CONFIG, model.model_config)
            .note_text(names::NODE_PROVIDER, model.provider)
            .note_text(names::NODE_PROVIDER_CONFIG, model.provider_config)
            .note_text(names::NODE_CONNECTOR, model.connector)
            .note_text(names::NODE_CONNECTOR_CONFIG, model.connector_config)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeState {
    is_suspended: bool,
    /// The number of the latest attempt, and which try of that attempt it is.
    pass: Option<(u32, u32)>,
    pub(super) latest_attempt: LatestAttempt,
}

/// The latest attempt directly beneath a node or an attempt. It points back to its owner, which lets it go when it ends.
pub(super) type LatestAttempt = Option<Arc<Account>>;

impl NodeState {
    pub(super) fn begin_pass(&mut self, number: u32, replaces_another: bool) {
        self.pass = Some(match self.pass {
            Some((current, tries)) if current == number => (number, tries + u32::from(replaces_another)),
            _ => (number, 1),
        });
        self.is_suspended &= !replaces_another;
    }
}

impl LevelState for NodeState {
    fn judge(&self, outcome: Outcome) -> Outcome {
        if self.is_suspended { Outcome::Success } else { outcome }
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        let workflow = OpenLevel::all(&ending.span.outer).find(|level| level.is::<Workflow>());
        workflow.and_then(|it| it.edit(|it: &mut WorkflowState| it.node_ended(&ending.notes.facts, &ending.outcome)));
        ending.report(&[], |attributes, ending| {
            attributes.put_some(names::WORKFLOW_RUN_ID, run_id(&ending.span.outer));
            attributes.put(names::NODE_STATUS, run_status(&ending.outcome, self.is_suspended));
            if let Some((attempt, tries)) = self.pass {
                attributes.put(names::NODE_ATTEMPT, i64::from(attempt));
                attributes.put(names::NODE_TRY, i64::from(tries));
                attributes.put(names::NODE_FELL_BACK, attempt > 1);
            }
        });
    }
}
