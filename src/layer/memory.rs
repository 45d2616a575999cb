use std::sync::Arc;

use opentelemetry::trace::SpanKind;

use super::level::{Description, Handle, LevelEnding, LevelLayer, LevelState, Whole, level_methods, text_captures};
use crate::{
    conventions::{LevelContent, SpanStart, call::put_destination, level::LevelNames, names},
    model::{Destination, Document, Text},
    span::OpenSpan,
};

/// Traces each call as a span such as `search_memory`. Make one with [`from_fn`](LevelLayer::from_fn).
pub type MemoryLayer<Req, Res, M = Whole> = LevelLayer<Memory, Req, Res, M>;

/// An operation on what an agent remembers between conversations.
///
/// ```
/// use tower_genai::{Memory, model::Document};
///
/// Memory::search().run_sync_infallible(|| {
///     let found = ["Is vegetarian"];
///     Memory::current().store_id("profiles").query("diet").records(&found, |text| Document::default().content(text));
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Memory(Description, MemoryState);

level_methods!(Memory, MemoryState);

macro_rules! operations {
    ($($what:literal $name:ident => $operation:literal;)*) => {$(
        #[doc = concat!("`", $operation, "`: ", $what, ".")]
        pub fn $name() -> Self {
            Self(Description::default(), MemoryState { operation: $operation, ..MemoryState::default() })
        }
    )*};
}

impl Memory {
    operations! {
        "finding records" search => "search_memory";
        "adding new records" create => "create_memory";
        "changing known records" update => "update_memory";
        "writing records, where the store decides whether to add, change or merge" upsert => "upsert_memory";
        "removing records" delete => "delete_memory";
        "making a store" create_store => "create_memory_store";
        "removing a store" delete_store => "delete_memory_store";
    }

    /// The store is at a provider or in another service, so the span is a client span.
    pub fn remote(mut self, provider: impl AsRef<str>, host: &str, port: u16) -> Self {
        self.1.remote = Some(Arc::new(Destination::named(provider.as_ref(), Some((host, port)))));
        self
    }
}

impl Handle<Memory> {
    /// The store that is used, made or removed.
    pub fn store_id(&self, id: &str) -> &Self {
        self.note_label(names::MEMORY_STORE_ID, id)
    }

    /// The record, if the operation is about one.
    pub fn record_id(&self, id: &str) -> &Self {
        self.note_label(names::MEMORY_RECORD_ID, id)
    }

    /// How many records were found, written or removed.
    pub fn record_count(&self, count: usize) -> &Self {
        self.note_count(names::MEMORY_RECORD_COUNT, count)
    }

    /// Records their number, and with content capture on, each that `describe` gives content.
    pub fn records<T>(&self, records: &[T], describe: impl FnMut(&T) -> Document) -> &Self {
        // The conventions' schema requires a record's content.
        let described = || records.iter().map(describe).filter(|record| record.content.is_some()).collect();
        self.record_count(records.len()).capture(described, |state, records| state.records = records)
    }

    text_captures! {
        "What is searched for" query => query;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MemoryState {
    operation: &'static str,
    remote: Option<Arc<Destination>>,
    query: Option<Text>,
    records: Vec<Document>,
}

impl LevelState for MemoryState {
    fn span_start(&mut self, span: &OpenSpan, _: bool) -> SpanStart {
        let openinference_kind = if self.operation == "search_memory" { "RETRIEVER" } else { "CHAIN" };
        let names = LevelNames { operation: self.operation, is_standard: true, openinference_kind };
        let mut start = names.start("", span.listeners.settings.conventions);
        if let Some(remote) = &self.remote {
            put_destination(&mut start.attributes, remote);
            start.kind = SpanKind::Client;
        }
        start
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        ending.record_operation(self.operation, None, self.remote.as_deref());
        let Self { query, records: documents, .. } = *self;
        ending.end_span(LevelContent { query, documents, is_memory: true, ..LevelContent::default() }, |_, _, _| {});
    }
}
