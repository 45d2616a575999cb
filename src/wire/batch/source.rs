//! The URLs that batches are created at, and that their results come from.

use std::borrow::Cow;

use http::Method;

use super::ResultId;
use crate::wire::{Router, Target};

/// How a download holds its results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    /// One result a line.
    Results,
    /// Any stored file. Only its content tells whether it has one result a line.
    File,
    /// The same on Gemini, where a line may also be a reply with nothing around it.
    GeminiFile,
    /// One document, with an array of results once the batch has any.
    Document,
}

/// A request whose response may hold batch results.
#[derive(Clone, Debug)]
pub(crate) struct BatchSource {
    pub(super) layout: Layout,
    /// Stands for the batch or the file, whichever host or gateway serves it.
    pub(super) id: ResultId,
    /// Stands for the page of it that is asked for.
    pub(super) page: ResultId,
    /// The provider that the user's route names, or else that the host is known to be.
    pub(crate) provider: Option<Cow<'static, str>>,
}

impl BatchSource {
    /// Only the end of a path counts, as for a model call.
    pub(crate) fn find(router: &Router, target: &Target<'_>, query: Option<&str>) -> Option<Self> {
        if target.method != Method::GET {
            return None;
        }
        let mut segments = target.path.trim_end_matches('/').rsplit('/');
        let (layout, name) = match std::array::from_fn(|_| segments.next().unwrap_or_default()) {
            ["results", name, "batches", "messages"] => (Layout::Results, name),
            ["content", name, "files", _] => (Layout::File, name),
            ["results", name, "batches", _] | [name, "batches", ..] | [name, "jobs", "batch", _] => {
                (Layout::Document, name)
            }
            [last, "files", ..] => {
                (Layout::GeminiFile, last.strip_suffix(":download").or_else(|| last.strip_suffix("%3Adownload"))?)
            }
            _ => return None,
        };
        let id = ResultId::of(&[b"source", name.as_bytes()]);
        let token = query.unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("pagination_token="));
        let page = id.with(&[b"page", token.unwrap_or_default().as_bytes()]);
        Some(Self { layout, id, page, provider: router.provider_of(target) })
    }

    /// The provider that defined this way of fetching results.
    pub(crate) fn format_provider(&self) -> &'static str {
        match self.layout {
            Layout::Results => "anthropic",
            Layout::GeminiFile => "gcp.gen_ai",
            Layout::File | Layout::Document => "openai",
        }
    }
}

/// Whether a request creates a batch, or adds to one. An application's own API may well have `/batches`, so that
/// counts only at a provider, or with a version before it.
pub(crate) fn creates_batch(router: &Router, target: &Target<'_>) -> bool {
    let mut segments = target.path.trim_end_matches('/').rsplit('/');
    target.method == Method::POST
        && match std::array::from_fn(|_| segments.next().unwrap_or_default()) {
            ["batches", "messages", _] | ["batchPredictionJobs" | "model-invocation-job", ..] => true,
            ["batches", "v1", _] | ["jobs", "batch", "v1"] => true,
            ["batches", ..] | ["requests", _, "batches"] => router.provider_of(target).is_some(),
            [last, ..] => last.ends_with("batchGenerateContent") || last.ends_with("asyncBatchEmbedContent"),
        }
}
