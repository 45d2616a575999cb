use super::level::{Description, Handle, LevelLayer, Whole, level_methods};
use crate::conventions::{level::LevelKind, names};

const KIND: LevelKind = LevelKind::ours("compact_messages");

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

/// The shortening of a conversation. Its span has counts, and never content. See `docs/reference.md`.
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
#[derive(Clone, Debug)]
#[must_use]
pub struct Compaction(Description, ());

level_methods!(Compaction, ());

impl Compaction {
    /// A compaction.
    pub fn new() -> Self {
        Self(Description::new(&KIND, None), ())
    }
}

impl Default for Compaction {
    fn default() -> Self {
        Self::new()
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
