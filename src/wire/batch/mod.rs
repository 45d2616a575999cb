//! Batch results, read one at a time as a download passes.

mod envelope;
mod id;
mod results;
mod source;
mod split;

use http::{
    HeaderMap,
    header::{CONTENT_DISPOSITION, CONTENT_RANGE},
};

pub(crate) use id::ResultId;
pub(crate) use source::{BatchSource, creates_batch};

use self::{
    results::{Found, Results},
    source::Layout,
    split::{Document, Lines},
};
use super::{End, Gap, decode::Decoder};
use crate::model::{ModelResponse, Operation};

/// One result that may have been billed.
#[derive(Debug)]
pub(crate) enum BatchResult<'a> {
    Read { id: ResultId, operation: Operation, format_provider: &'static str, response: &'a mut ModelResponse },
    Damaged(ResultId),
}

/// How a download of batch results ended.
#[derive(Debug, PartialEq)]
pub(crate) struct BatchEnding {
    /// Stands for whatever the download did not get to.
    pub(crate) rest: ResultId,
    pub(crate) is_whole: bool,
    pub(crate) gap: Option<Gap>,
}

pub(crate) struct BatchReader {
    decoder: Decoder,
    framing: Framing,
    results: Results,
}

enum Framing {
    Lines(Lines),
    Document(Document),
}

impl BatchReader {
    /// For a response that succeeded.
    pub(crate) fn new(mut source: BatchSource, headers: &HeaderMap) -> Self {
        if let Some(range) = headers.get(CONTENT_RANGE) {
            source.page = source.page.with(&[b"range", range.as_bytes()]);
        }
        let framing = match source.layout {
            Layout::Document => Framing::Document(Document::default()),
            _ => Framing::Lines(Lines::default()),
        };
        let is_batch = (source.layout == Layout::Results && source.provider.is_some()) || is_named_as_output(headers);
        let results = Results::new(source, is_batch, headers.contains_key(CONTENT_RANGE));
        Self { decoder: Decoder::new(headers), framing, results }
    }

    /// Whether the body's encoding is one that can be decoded.
    pub(crate) fn is_readable(&self) -> bool {
        self.decoder.gap() != Some(Gap::UnknownEncoding)
    }

    /// Gives `found` each result that ends in these bytes. Returns whether more is wanted.
    pub(crate) fn feed(&mut self, bytes: &[u8], found: Found<'_>) -> bool {
        let Self { decoder, framing, results } = self;
        let wants_more = |framing: &Framing, results: &Results| {
            results.wants_more() && !matches!(framing, Framing::Document(document) if document.is_done)
        };
        decoder.feed(bytes, |bytes| {
            match framing {
                Framing::Lines(lines) => lines.feed(bytes, results, found),
                Framing::Document(document) => document.feed(bytes, results, found),
            }
            wants_more(framing, results)
        });
        wants_more(framing, results)
    }

    /// Call it once. `None` if the download was not seen to be a batch's.
    pub(crate) fn finish(&mut self, end: End, found: Found<'_>) -> Option<BatchEnding> {
        let mut gap = self.decoder.gap();
        let is_whole = match &self.framing {
            Framing::Document(document) => document.is_done,
            Framing::Lines(_) if self.results.is_range && self.results.is_inside_result() => false,
            Framing::Lines(_) if end == End::Clean && gap.is_none() => {
                self.results.end(found);
                true
            }
            Framing::Lines(_) => false,
        };
        if !is_whole && end == End::Clean {
            gap.get_or_insert(Gap::Malformed);
        }
        self.results.is_batch().then(|| BatchEnding { rest: self.results.source.page.with(&[b"rest"]), is_whole, gap })
    }
}

/// OpenAI names a batch's file `batch_{id}_output.jsonl`.
fn is_named_as_output(headers: &HeaderMap) -> bool {
    let value = headers.get(CONTENT_DISPOSITION).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let name = value.split(['"', '\'', '=', ';']).find_map(|word| word.strip_suffix("_output.jsonl"));
    let id = name.and_then(|name| name.strip_prefix("batch_"));
    id.is_some_and(|id| id.len() >= 24 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}
