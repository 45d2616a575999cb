use super::level::{Description, LevelLayer, LevelState, Whole, level_methods};
use crate::{
    conventions::{
        level::{LevelFacts, LevelKind},
        names,
    },
    span::Enclosing,
};

const KIND: LevelKind = LevelKind::new("plan", "CHAIN", None);

/// Traces each call as a `plan {agent}` span: `PlanLayer::from_fn(|_| Plan::new())`.
pub type PlanLayer<Req, Res, M = Whole> = LevelLayer<Plan, Req, Res, M>;

/// The phase in which an agent decides on its steps. Make the model calls that plan inside it, and take the steps after it.
///
/// ```
/// let steps = tower_genai::Plan::new().run_sync_infallible(|| ["search", "summarise"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Plan(Description, PlanState);

level_methods!(Plan, PlanState);

impl Plan {
    /// Planning by the agent around it, whose name the span takes.
    pub fn new() -> Self {
        Self(Description::new(&KIND, None), PlanState)
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PlanState;

impl LevelState for PlanState {
    fn place(&mut self, facts: &mut LevelFacts, outer: &Enclosing, _: &mut Enclosing) {
        facts.name = outer.agent().map(|agent| (names::AGENT_NAME, agent.clone()));
    }
}
