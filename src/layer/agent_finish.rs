use std::borrow::Cow;

use crate::usage::BudgetExceeded;

/// Why an agent stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AgentFinish {
    /// It had its answer. The default for a run that succeeds.
    Stop,
    /// It reached its turn limit.
    MaxTurns,
    /// It waits for a person's approval.
    NeedsApproval,
    /// The default when a [`Budget`](crate::Budget) refused the agent's latest model call, or the run failed with that
    /// refusal.
    BudgetExceeded,
    /// It was stopped. The default for a run that is dropped.
    Interrupted,
    /// A reason of your own. The default for a run that fails is `error`.
    Other(Cow<'static, str>),
}

impl AgentFinish {
    /// The word that is recorded.
    pub fn as_str(&self) -> &str {
        self.word()
    }

    /// Whether the agent stopped without an answer, which fails a tool call that delegated to it.
    pub(super) fn is_unfinished(&self) -> bool {
        matches!(self, Self::MaxTurns | Self::NeedsApproval | Self::BudgetExceeded)
    }

    pub(super) fn word(&self) -> &Cow<'static, str> {
        match self {
            Self::Stop => &Cow::Borrowed("stop"),
            Self::MaxTurns => &Cow::Borrowed("max_turns"),
            Self::NeedsApproval => &Cow::Borrowed("needs_approval"),
            Self::BudgetExceeded => &Cow::Borrowed(BudgetExceeded::NAME),
            Self::Interrupted => &Cow::Borrowed("interrupted"),
            Self::Other(reason) => reason,
        }
    }
}
