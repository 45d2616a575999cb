use std::sync::Arc;

use super::level::{
    Description, Handle, LevelEnding, LevelLayer, LevelState, Whole, level_methods, text_captures, text_setters,
};
use crate::{
    conventions::{LevelContent, SpanStart, level::LevelNames, names},
    model::{Document, Text},
    span::OpenSpan,
};

const NAMES: LevelNames = LevelNames { operation: "retrieval", is_standard: true, openinference_kind: "RETRIEVER" };

/// Traces each call as a `retrieval` span. See [`Retrieval`].
pub type RetrievalLayer<Req, Res, M = Whole> = LevelLayer<Retrieval, Req, Res, M>;

impl<Req, Res> RetrievalLayer<Req, Res> {
    /// Describes every call as this search.
    pub fn new(retrieval: Retrieval) -> Self {
        Self::always(retrieval)
    }
}

/// A search for documents. The embeddings and rerank calls that it makes nest beneath it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// use tower_genai::{Retrieval, model::Document};
///
/// Retrieval::new()
///     .top_k(3)
///     .run(async {
///         let hits = [("faq-7", 0.93)];
///         Retrieval::current().query("refund policy").documents(&hits, |&(id, score)| Document::default().id(id).score(score));
///         Ok::<_, tower::BoxError>(hits)
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Retrieval(Description, RetrievalState);

level_methods!(Retrieval, RetrievalState);

impl Retrieval {
    /// A search.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many documents are asked for.
    pub fn top_k(mut self, top_k: usize) -> Self {
        self.1.top_k = top_k.try_into().ok();
        self
    }

    text_setters! {
        /// The index or collection that is searched.
        data_source => data_source;
    }
}

impl Handle<Retrieval> {
    text_captures! {
        "The query" query => query;
    }

    /// Records how many documents were found, and with content capture on, each as `describe` gives it.
    pub fn documents<T>(&self, found: &[T], describe: impl FnMut(&T) -> Document) -> &Self {
        self.note_count(names::RETRIEVAL_DOCUMENT_COUNT, found.len())
            .capture(|| found.iter().map(describe).collect(), |state, documents| state.documents = documents)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RetrievalState {
    top_k: Option<u64>,
    data_source: Option<Arc<str>>,
    query: Option<Text>,
    documents: Vec<Document>,
}

impl LevelState for RetrievalState {
    fn span_start(&mut self, span: &OpenSpan, _: bool) -> SpanStart {
        let mut start = NAMES.start("", span.listeners.settings.conventions);
        start.attributes.put_some(names::DATA_SOURCE_ID, self.data_source.clone());
        start.attributes.put_count(names::RETRIEVAL_TOP_K, self.top_k);
        start
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        if let Some(instruments) = &ending.span.listeners.instruments {
            instruments.record_retrieval(&ending.outcome, ending.duration);
        }
        let content = LevelContent { query: self.query, documents: self.documents, ..LevelContent::default() };
        ending.end_span(content, |_, _, _| {});
    }
}
