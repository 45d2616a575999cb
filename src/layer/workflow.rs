//! Runs of steps that the application picks.

use opentelemetry::Value;

use super::level::{
    Description, Handle, LevelEnding, LevelLayer, LevelState, OpenLevel, Whole, level_methods, text_captures,
    text_setters,
};
use crate::{
    conventions::{
        level::{LevelFacts, LevelKind},
        metrics, names,
    },
    model::Outcome,
    span::Enclosing,
};

const KIND: LevelKind = LevelKind::new("invoke_workflow", "CHAIN", Some(&metrics::AGENT_DURATION));

/// Traces each call as an `invoke_workflow {name}` span. See [`Workflow`].
pub type WorkflowLayer<Req, Res, M = Whole> = LevelLayer<Workflow, Req, Res, M>;

impl<Req, Res> WorkflowLayer<Req, Res> {
    /// Describes every run alike. To take the run id from the request, use [`from_fn`](Self::from_fn).
    pub fn new(workflow: Workflow) -> Self {
        Self::always(workflow)
    }
}

/// One run of a workflow. See `docs/guide.md`.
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

level_methods!(Workflow, WorkflowState);

impl Workflow {
    /// A run of the workflow of this name, which metrics are grouped by.
    pub fn new(name: impl AsRef<str>) -> Self {
        let mut description = Description::new(&KIND, Some((names::AGENT_NAME, name.as_ref())));
        description.facts.set(names::WORKFLOW_NAME, description.facts.name().cloned());
        Self(description, WorkflowState::default())
    }

    text_setters! {
        /// The id of the workflow's definition.
        id => WORKFLOW_ID;
        /// The id of this run, which its nodes carry too. Default: the span's id.
        run_id => WORKFLOW_RUN_ID;
    }
}

impl Handle<Workflow> {
    /// The run stops to wait, and will be resumed. An `Err` that it then returns is not a failure.
    pub fn suspend(&self) -> &Self {
        self.edit(|state| state.is_suspended = true)
    }

    text_captures! {
        "The run's input" input;
        "The run's output" output;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WorkflowState {
    is_suspended: bool,
    /// The node that failed last, unless it has succeeded since.
    failed_node: Option<LevelFacts>,
}

impl WorkflowState {
    pub(super) fn node_ended(&mut self, node: &LevelFacts, outcome: &Outcome) {
        match outcome {
            Outcome::Failure(_) => self.failed_node = Some(node.clone()),
            Outcome::Success => _ = self.failed_node.take_if(|failed| failed.is_same(node, names::NODE_TITLE)),
            Outcome::Interrupted => {}
        }
    }
}

/// The id of the run of the innermost workflow.
pub(super) fn run_id(enclosing: &Enclosing) -> Option<Value> {
    let workflow = OpenLevel::all(enclosing).find(|level| level.is::<Workflow>())?;
    workflow.run_id.clone().or_else(|| Some(workflow.span_context.get()?.span_id().to_string().into()))
}

/// The status of a workflow or a node.
pub(super) fn run_status(outcome: &Outcome, is_suspended: bool) -> &'static str {
    match outcome {
        Outcome::Failure(_) => "failed",
        _ if is_suspended => "suspended",
        Outcome::Interrupted => "interrupted",
        Outcome::Success => "success",
    }
}

impl LevelState for WorkflowState {
    /// A suspension often leaves as an error or a drop, which is then no failure.
    fn judge(&self, outcome: Outcome) -> Outcome {
        if self.is_suspended { Outcome::Success } else { outcome }
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        ending.report(&[], |attributes, LevelEnding { span, statement, outcome, notes, .. }| {
            let has_run_id = notes.facts.get(names::WORKFLOW_RUN_ID).is_some();
            attributes.put_some(names::WORKFLOW_RUN_ID, run_id(span.inner()).filter(|_| !has_run_id));
            attributes.put(names::WORKFLOW_STATUS, run_status(outcome, self.is_suspended));
            attributes.put(names::WORKFLOW_LLM_REQUESTS, statement.sums.calls.llm_requests);
            if let Some(node) = self.failed_node.filter(|_| outcome.error_type().is_some()) {
                attributes.put_some(names::FAILED_NODE_ID, node.name().cloned());
                attributes.put_some(names::FAILED_NODE_TYPE, node.get(names::NODE_TYPE).cloned());
                attributes.put_some(names::FAILED_NODE_TITLE, node.get(names::NODE_TITLE).cloned());
            }
        });
    }
}
