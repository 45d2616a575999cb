use super::level::{Description, Handle, LevelEnding, LevelLayer, LevelState, Whole, level_methods};
use crate::{
    conventions::{LevelContent, SpanStart, level::LevelNames, names},
    span::OpenSpan,
};

const NAMES: LevelNames = LevelNames { operation: "compact_messages", is_standard: false, openinference_kind: "CHAIN" };

/// Traces each call as a `compact_messages` span. See [`Compaction`].
pub type CompactionLayer<Req, Res, M = Whole> = LevelLayer<Compaction, Req, Res, M>;

impl<Req, Res> CompactionLayer<Req, Res> {
    /// A span for every call.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<Req, Res> Default for CompactionLayer<Req, Res> {
    fn default() -> Self {
        Self::from_plain_fn(|_| Compaction::new())
    }
}

/// The shortening of a conversation. Its span has counts, and never content.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// use tower_genai::Compaction;
///
/// Compaction::new()
///     .run(async {
///         Compaction::current().strategies(&["drop_tool_results"]).messages(40, 12).tokens(9_000, 2_400);
///         Ok::<_, tower::BoxError>(())
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Compaction(Description, CompactionState);

level_methods!(Compaction, CompactionState);

impl Compaction {
    /// A compaction.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Handle<Compaction> {
    /// The strategies that were applied, in order.
    pub fn strategies(&self, applied: &[&str]) -> &Self {
        self.note_list(names::COMPACTION_STRATEGIES, applied.iter().copied())
    }

    /// The number of messages before and after.
    pub fn messages(&self, before: usize, after: usize) -> &Self {
        self.note_count(names::COMPACTION_MESSAGES_BEFORE, before).note_count(names::COMPACTION_MESSAGES_AFTER, after)
    }

    /// The number of tokens before and after.
    pub fn tokens(&self, before: usize, after: usize) -> &Self {
        self.note_count(names::COMPACTION_TOKENS_BEFORE, before).note_count(names::COMPACTION_TOKENS_AFTER, after)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CompactionState;

impl LevelState for CompactionState {
    fn span_start(&mut self, span: &OpenSpan, _: bool) -> SpanStart {
        NAMES.start("", span.listeners.settings.conventions)
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        ending.end_span(LevelContent::default(), |_, _, _| {});
    }
}
