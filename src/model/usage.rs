use std::borrow::Cow;

use serde::Serialize;

use super::setters;

/// The tokens that a provider billed for one call. A count that it did not report is `None`.
/// The [module](super) has an example. See `docs/billing.md`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// All input, including what was read from and written to a cache.
    pub input_tokens: Option<u64>,
    /// All output, including reasoning.
    pub output_tokens: Option<u64>,
    /// The share of the input that was read from a cache.
    pub cache_read_tokens: Option<u64>,
    /// The share of the input that was written to a cache.
    pub cache_write_tokens: Option<u64>,
    /// The share of the cache writes that is kept for an hour, at a higher price.
    pub cache_write_1h_tokens: Option<u64>,
    /// The share of the cache writes that is kept for twelve hours, at a higher price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write_12h_tokens: Option<u64>,
    /// The share of the output that was reasoning.
    pub reasoning_tokens: Option<u64>,
    /// The share that was text.
    pub text: ModalityTokens,
    /// The share that was images, or pages of documents.
    pub image: ModalityTokens,
    /// The share that was audio.
    pub audio: ModalityTokens,
    /// The share that was video.
    pub video: ModalityTokens,
}

impl Usage {
    /// Usage with its two totals.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens: Some(input_tokens), output_tokens: Some(output_tokens), ..Self::default() }
    }

    /// Whether either total is known.
    pub fn is_reported(&self) -> bool {
        self.input_tokens.is_some() || self.output_tokens.is_some()
    }

    /// Whether it is reported, and counts no tokens.
    pub(crate) fn is_zero(&self) -> bool {
        self.input_tokens.max(self.output_tokens) == Some(0)
    }

    setters!(
        ; input_tokens: u64, output_tokens: u64, cache_read_tokens: u64, cache_write_tokens: u64,
        cache_write_1h_tokens: u64, cache_write_12h_tokens: u64, reasoning_tokens: u64, text: ModalityTokens,
        image: ModalityTokens, audio: ModalityTokens, video: ModalityTokens,
    );
}

/// One modality's share of a [`Usage`]. Zero means none, or not reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ModalityTokens {
    /// Its share of the input, including cache reads.
    pub input: u64,
    /// Its share of the output.
    pub output: u64,
    /// Its share of the cache reads.
    pub cache_read: u64,
}

impl ModalityTokens {
    setters!(; input: u64, output: u64, cache_read: u64);
}

/// What a provider billed beside tokens. Zero means none, or not reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Units {
    /// Web searches that the provider ran.
    pub web_searches: u64,
    /// Searches that the provider ran in stored files.
    pub file_searches: u64,
    /// Images that were generated.
    pub images: u64,
    /// Seconds of audio.
    pub audio_seconds: f64,
    /// Characters of text that were spoken.
    pub characters: u64,
    /// A reranker's search units.
    pub search_units: u64,
    /// Pages of documents that were read.
    pub pages: u64,
    /// Seconds of video that were generated.
    pub video_seconds: f64,
}

impl Units {
    /// Whether every count is zero.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    setters!(
        ; web_searches: u64, file_searches: u64, images: u64, audio_seconds: f64, characters: u64, search_units: u64,
        pages: u64, video_seconds: f64,
    );
}

/// What a reply bills for another model's work, outside its own usage.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Charge {
    /// What the other model did: `advisor`, `declined_attempt`, `image_generation`, `svg_authoring`, or a word of your own.
    pub kind: Cow<'static, str>,
    /// The other model.
    pub model: Option<Cow<'static, str>>,
    /// Its tokens.
    pub usage: Usage,
    /// Its other units.
    pub units: Units,
}

impl Charge {
    pub(crate) const IMAGE_TOOL: &str = "image_generation";
    pub(crate) const SVG_AUTHOR: &str = "svg_authoring";

    /// A charge of this kind, with nothing billed yet.
    pub fn new(kind: impl AsRef<str>) -> Self {
        Self { kind: kind.as_ref().to_owned().into(), ..Self::default() }
    }

    setters!(model; usage: Usage, units: Units);
}
