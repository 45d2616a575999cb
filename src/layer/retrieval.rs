use super::level::{Description, Handle, LevelLayer, Whole, level_methods, text_captures, text_setters};
use crate::{
    conventions::{level::LevelKind, metrics, names},
    model::Document,
};

const KIND: LevelKind = LevelKind::new("retrieval", "RETRIEVER", Some(&metrics::RETRIEVAL_DURATION));

/// Traces each call as a `retrieval` span. See [`Retrieval`].
pub type RetrievalLayer<Req, Res, M = Whole> = LevelLayer<Retrieval, Req, Res, M>;

impl<Req, Res> RetrievalLayer<Req, Res> {
    /// Describes every call as this search.
    pub fn new(retrieval: Retrieval) -> Self {
        Self::always(retrieval)
    }
}

/// A search for documents. The embeddings and rerank calls that it makes nest beneath it. See `docs/reference.md`.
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
#[derive(Clone, Debug)]
#[must_use]
pub struct Retrieval(Description, ());

level_methods!(Retrieval, ());

impl Retrieval {
    /// A search.
    pub fn new() -> Self {
        Self(Description::new(&KIND, None), ())
    }

    /// How many documents are asked for.
    pub fn top_k(mut self, top_k: usize) -> Self {
        self.0.facts.set(names::RETRIEVAL_TOP_K, i64::try_from(top_k).ok());
        self
    }

    text_setters! {
        /// The index or collection that is searched.
        data_source => DATA_SOURCE_ID;
    }
}

impl Default for Retrieval {
    fn default() -> Self {
        Self::new()
    }
}

impl Handle<Retrieval> {
    text_captures! {
        "The query" query;
    }

    /// Records how many documents were found, and with content capture on, each as `describe` gives it.
    pub fn documents<T>(&self, found: &[T], describe: impl FnMut(&T) -> Document) -> &Self {
        self.note_count(names::RETRIEVAL_DOCUMENT_COUNT, found.len())
            .capture(|| found.iter().map(describe).collect(), |content, documents| content.documents = documents)
    }
}
