//! Runs of steps that the application picks.

use std::sync::Arc;

use super::level::{
    Description, Handle, LevelEnding, LevelLayer, LevelState, OpenLevel, Whole, level_methods, text_captures,
    text_setters,
};
use crate::{
    conventions::{
        AgentMetrics, Attributes, LevelContent, SpanStart,
        level::{LevelNames, run_status},
        names,
    },
    model::{Outcome, Text},
    span::{Enclosing, OpenSpan},
};

const NAMES: LevelNames = LevelNames { operation: "invoke_workflow", is_standard: true, openinference_kind: "CHAIN" };

/// Traces each call as an `invoke_workflow {name}` span. See [`Workflow`].
pub type WorkflowLayer<Req, Res, M = Whole> = LevelLayer<Workflow, Req, Res, M>;

impl<Req, Res> WorkflowLayer<Req, Res> {
    /// Describes every run alike. To take the run id from the request, use [`from_fn`](Self::from_fn).
    pub fn new(workflow: Workflow) -> Self {
        Self::always(workflow)
    }
}

/// One run of a workflow.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// use tower::BoxError;
/// use tower_genai::{Node, Workflow};
///
/// Workflow::new("triage")
///     .run(async {
///         let run = Workflow::current();
///         let classify = Node::new("n1", "classify").parent(&run).run(async { Ok::<_, BoxError>("bug") });
///         tokio::spawn(classify).await?
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Workflow(Description, WorkflowState);

level_methods!(Workflow, WorkflowState, name);

impl Workflow {
    /// A run of the workflow of this name, which metrics are grouped by.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(Description::default(), WorkflowState { name: name.as_ref().into(), ..WorkflowState::default() })
    }

    text_setters! {
        /// The id of the workflow's definition.
        id => id;
        /// The id of this run, which its nodes carry too. Default: the span's id.
        run_id => run.id;
    }
}

impl Handle<Workflow> {
    /// The run stops to wait, and will be resumed. An `Err` that it then returns is not a failure.
    pub fn suspend(&self) -> &Self {
        self.edit(|state| state.run.is_suspended = true)
    }

    text_captures! {
        "The run's input" input => run.input;
        "The run's output" output => run.output;
    }
}

/// What a workflow and a node both know of their run.
#[derive(Clone, Debug, Default)]
pub(super) struct Run {
    pub(super) id: Option<Arc<str>>,
    pub(super) is_suspended: bool,
    pub(super) input: Option<Text>,
    pub(super) output: Option<Text>,
}

impl Run {
    /// A suspension often leaves as an error or a drop, which is then no failure.
    pub(super) fn judge(&self, outcome: Outcome) -> Outcome {
        if self.is_suspended { Outcome::Success } else { outcome }
    }

    /// Ends the span with the run's id, its status under the name `status`, its content, and what `put` adds.
    pub(super) fn end(self, ending: LevelEnding<'_>, status: &'static str, put: impl FnOnce(&mut Attributes)) {
        let content = LevelContent { input: self.input, output: self.output, ..LevelContent::default() };
        ending.end_span(content, |attributes, _, outcome| {
            attributes.put_some(names::WORKFLOW_RUN_ID, self.id);
            attributes.put(status, run_status(outcome, self.is_suspended));
            put(attributes);
        });
    }
}

/// A node's place in its workflow's graph.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeIdentity {
    pub(super) id: Arc<str>,
    pub(super) kind: Option<Arc<str>>,
    pub(super) title: Arc<str>,
}

impl NodeIdentity {
    pub(super) fn put(&self, attributes: &mut Attributes, [id, kind, title]: [&'static str; 3]) {
        attributes.put(id, Arc::clone(&self.id));
        attributes.put_some(kind, self.kind.clone());
        attributes.put(title, Arc::clone(&self.title));
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WorkflowState {
    name: Arc<str>,
    id: Option<Arc<str>>,
    run: Run,
    /// The node that failed last, unless it has succeeded since.
    failed_node: Option<NodeIdentity>,
}

impl WorkflowState {
    pub(super) fn node_ended(&mut self, node: &NodeIdentity, outcome: &Outcome) {
        match outcome {
            Outcome::Failure(_) => self.failed_node = Some(node.clone()),
            Outcome::Success => {
                _ = self.failed_node.take_if(|failed| failed.id == node.id && failed.title == node.title)
            }
            Outcome::Interrupted => {}
        }
    }
}

/// The id of the run of the innermost workflow.
pub(super) fn run_id(enclosing: &Enclosing) -> Option<Arc<str>> {
    let workflow = OpenLevel::all(enclosing).find(|level| level.is::<WorkflowState>())?;
    workflow.run_id.clone().or_else(|| Some(workflow.span_context.get()?.span_id().to_string().into()))
}

impl LevelState for WorkflowState {
    fn span_start(&mut self, span: &OpenSpan, _: bool) -> SpanStart {
        let mut start = NAMES.start(&self.name, span.listeners.settings.conventions);
        start.attributes.put(names::AGENT_NAME, Arc::clone(&self.name));
        start.attributes.put(names::WORKFLOW_NAME, Arc::clone(&self.name));
        start.attributes.put_some(names::WORKFLOW_ID, self.id.clone());
        start
    }

    fn judge(&self, outcome: Outcome) -> Outcome {
        self.run.judge(outcome)
    }

    fn run_id(&self) -> Option<Arc<str>> {
        self.run.id.clone()
    }

    fn end(mut self: Box<Self>, ending: LevelEnding<'_>) {
        self.run.id = run_id(ending.span.inner());
        if let Some(instruments) = &ending.span.listeners.instruments {
            let (operation, name) = (NAMES.operation, &*self.name);
            let metrics = AgentMetrics { operation, name, model: None, remote: None, own_calls: None };
            instruments.record_agent(&metrics, &ending.outcome, ending.duration);
        }
        let llm_requests = ending.statement.sums.calls.llm_requests;
        let failed_node = self.failed_node.filter(|_| ending.outcome.error_type().is_some());
        self.run.end(ending, names::WORKFLOW_STATUS, |attributes| {
            attributes.put(names::WORKFLOW_LLM_REQUESTS, llm_requests);
            let keys = [names::FAILED_NODE_ID, names::FAILED_NODE_TYPE, names::FAILED_NODE_TITLE];
            failed_node.iter().for_each(|node| node.put(attributes, keys));
        });
    }
}
