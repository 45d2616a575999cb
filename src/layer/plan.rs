use super::level::{Description, LevelEnding, LevelLayer, LevelState, Whole, level_methods};
use crate::{
    conventions::{LevelContent, SpanStart, level::LevelNames, names},
    span::OpenSpan,
};

const NAMES: LevelNames = LevelNames { operation: "plan", is_standard: true, openinference_kind: "CHAIN" };

/// Traces each call as a `plan {agent}` span: `PlanLayer::from_fn(|_| Plan::new())`.
pub type PlanLayer<Req, Res, M = Whole> = LevelLayer<Plan, Req, Res, M>;

/// The phase in which an agent decides on its steps. Make the model calls that plan inside it, and take the steps after it.
///
/// ```
/// let steps = tower_genai::Plan::new().run_sync_infallible(|| ["search", "summarise"]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Plan(Description, PlanState);

level_methods!(Plan, PlanState);

impl Plan {
    /// Planning by the agent around it, whose name the span takes.
    pub fn new() -> Self {
        Self::default()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PlanState;

impl LevelState for PlanState {
    fn span_start(&mut self, span: &OpenSpan, _: bool) -> SpanStart {
        let agent = span.outer.account.as_ref().and_then(|account| account.agent());
        let mut start = NAMES.start(agent.map_or("", |name| name), span.listeners.settings.conventions);
        start.attributes.put_some(names::AGENT_NAME, agent.cloned());
        start
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        ending.end_span(LevelContent::default(), |_, _, _| {});
    }
}
