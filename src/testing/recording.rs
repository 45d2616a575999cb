use std::{fmt, mem};

use opentelemetry_sdk::logs::SdkLogRecord;

use super::{RecordedSpan, collector::Collector};
use crate::{sdk::render_trees, usage::UsageRecord};

/// What a [`Recorder`](super::Recorder) has collected. `Display` prints it as a tree, without content.
///
/// It is a live view. A stream or a task that outlives the block goes on adding to it, so read that to its end first.
#[derive(Clone)]
pub struct Recording(pub(super) Collector);

impl Recording {
    /// The spans that have ended, in the order in which they ended.
    pub fn spans(&self) -> Vec<RecordedSpan> {
        self.0.lock().ended.clone()
    }

    /// As [`spans`](Self::spans), and forgets them, for a test in several steps.
    pub fn take_spans(&self) -> Vec<RecordedSpan> {
        mem::take(&mut self.0.lock().ended)
    }

    /// The ended spans whose name is `name`, or starts with it and a space. So `chat` finds `chat gpt-4o-mini`.
    pub fn spans_named(&self, name: &str) -> Vec<RecordedSpan> {
        let is_it = |span: &&RecordedSpan| {
            span.name().strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        self.0.lock().ended.iter().filter(is_it).cloned().collect()
    }

    /// The one span that [`spans_named`](Self::spans_named) finds.
    ///
    /// # Panics
    ///
    /// If there is none, or more than one. The message shows the tree.
    #[track_caller]
    pub fn span(&self, name: &str) -> RecordedSpan {
        let mut found = self.spans_named(name);
        assert!(found.len() == 1, "expected one ended span named {name:?}, but found {} in:\n{self}", found.len());
        found.remove(0)
    }

    /// The names of the spans that have started and not ended, the oldest first.
    pub fn open_spans(&self) -> Vec<String> {
        let collected = self.0.lock();
        let mut open: Vec<_> = collected.open.values().collect();
        open.sort_by_key(|span| span.number);
        open.into_iter().map(|span| span.name.clone()).collect()
    }

    /// The usage records, in the order in which they were made.
    pub fn records(&self) -> Vec<UsageRecord> {
        self.0.lock().records.clone()
    }

    /// The log events: [evaluations](crate::Evaluation), and the details of calls if content goes to events.
    pub fn events(&self) -> Vec<SdkLogRecord> {
        self.0.lock().events.clone()
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ended, open) = (self.spans(), self.open_spans());
        if ended.is_empty() {
            writeln!(f, "no span has ended")?;
        }
        f.write_str(&render_trees(ended.into_iter().map(RecordedSpan::into_tree_node).collect()))?;
        open.iter().try_for_each(|name| writeln!(f, "still open: {}", name.escape_debug()))
    }
}

// The tree is what helps in a failed assertion.
crate::model::debug_as_text!(Recording);
