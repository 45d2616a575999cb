use super::level::{Description, Handle, LevelLayer, Whole, level_methods};
use crate::{
    conventions::{level::LevelKind, metrics::OPERATION_DURATION, names},
    model::Document,
};

/// Traces each call as a span such as `search_memory`. Make one with [`from_fn`](LevelLayer::from_fn).
pub type MemoryLayer<Req, Res, M = Whole> = LevelLayer<Memory, Req, Res, M>;

/// An operation on what an agent remembers between conversations. See `docs/reference.md`.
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
pub struct Memory(Description, ());

level_methods!(Memory, ());

macro_rules! operations {
    ($($what:literal $name:ident => $operation:literal $kind:literal;)*) => {$(
        #[doc = concat!("`", $operation, "`: ", $what, ".")]
        pub fn $name() -> Self {
            Self(Description::new(const { &LevelKind::new($operation, $kind, Some(&OPERATION_DURATION)) }, None), ())
        }
    )*};
}

impl Memory {
    operations! {
        "finding records" search => "search_memory" "RETRIEVER";
        "adding new records" create => "create_memory" "CHAIN";
        "changing known records" update => "update_memory" "CHAIN";
        "writing records, where the store decides whether to add, change or merge" upsert => "upsert_memory" "CHAIN";
        "removing records" delete => "delete_memory" "CHAIN";
        "making a store" create_store => "create_memory_store" "CHAIN";
        "removing a store" delete_store => "delete_memory_store" "CHAIN";
    }

    /// The store is at a provider or in another service, so the span is a client span.
    pub fn remote(mut self, provider: impl AsRef<str>, host: &str, port: u16) -> Self {
        self.0.facts.set_remote(provider.as_ref(), host, port);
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
        self.record_count(records.len())
            .capture(described, |content, all| (content.documents, content.is_memory) = (all, true))
    }

    /// What is searched for, recorded only with content capture on.
    pub fn query(&self, text: &str) -> &Self {
        self.capture(|| text.into(), |content, text| (content.query, content.is_memory) = (Some(text), true))
    }
}
