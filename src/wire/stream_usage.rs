//! The one rewrite of a request: asking for the usage of an OpenAI stream, which has none otherwise.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::json::{Parser, Shape, Value, shape};

type Members<'a> = BTreeMap<String, &'a RawValue>;

const CHUNK: &Shape = &shape! { choices: List };

/// Their callers get a stream's usage without this crate, so no chunk of it may be taken away.
const SEND_IT_UNASKED: [&str; 10] = [
    "baseten",
    "cloudflare",
    "deepseek",
    "groq",
    "huggingface",
    "mistral",
    "nous",
    "openrouter",
    "perplexity",
    "together",
];

/// What a request has by way of `stream_options`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum StreamOptions {
    /// It asks for usage already, or must not be made to.
    #[default]
    Settled,
    Absent,
    Present,
}

impl StreamOptions {
    pub(super) fn of(body: Value<'_>) -> Self {
        let mut options = Self::Absent;
        for (key, value) in body.members() {
            match key {
                // Azure refuses the option beside a search of the user's data.
                b"data_sources" => return Self::Settled,
                b"stream_options" if value.get("include_usage").exists() => return Self::Settled,
                b"stream_options" => options = Self::Present,
                _ => {}
            }
        }
        options
    }
}

/// Splices `stream_options.include_usage` into a well-formed streaming request that does not set it. Every other byte is kept.
pub(crate) fn with_stream_usage(body: &[u8], options: StreamOptions) -> Option<Vec<u8>> {
    let members: Members<'_> = match options {
        StreamOptions::Settled => return None,
        StreamOptions::Absent => Members::new(),
        StreamOptions::Present => serde_json::from_slice(body).ok()?,
    };
    let offset = |value: &RawValue| value.get().as_ptr().addr() - body.as_ptr().addr();
    let splice = |at: usize, len: usize, text: &str| Some([&body[..at], text.as_bytes(), &body[at + len..]].concat());

    let Some(&options) = members.get("stream_options") else {
        return splice(memchr::memchr(b'{', body)? + 1, 0, r#""stream_options":{"include_usage":true},"#);
    };
    let settings = serde_json::from_str::<Option<Members<'_>>>(options.get()).ok()?.unwrap_or_default();
    match settings.get("include_usage") {
        Some(&setting) if setting.get() == "null" => splice(offset(setting), setting.get().len(), "true"),
        Some(_) => None,
        None if settings.is_empty() => splice(offset(options), options.get().len(), r#"{"include_usage":true}"#),
        None => splice(offset(options) + 1, 0, r#""include_usage":true,"#),
    }
}

/// Whether an event's data is the chunk that `include_usage` adds: it has usage and no choice.
pub(crate) fn is_usage_chunk(data: &[u8]) -> bool {
    const KEY: &[u8] = b"\"usage\"";
    let opens_object = |at: usize| data[at + KEY.len()..].iter().find(|byte| !b": \t".contains(byte)) == Some(&b'{');
    if !memchr::memmem::find_iter(data, KEY).any(opens_object) {
        return false;
    }
    let mut parser = Parser::new(CHUNK, false);
    let is_whole = parser.feed(data.trim_ascii()).is_some_and(<[u8]>::is_empty) && parser.is_done();
    let chunk = parser.root();
    let has_more = chunk.has(["error", "citations", "search_results"]) || chunk.get("choices").items().next().is_some();
    let is_usage_chunk = is_whole && chunk.get("usage").is_object() && !has_more;
    parser.recycle();
    is_usage_chunk
}

/// Whether `provider` is known to take `include_usage`. `is_named_by_user` is false for one known only by its host.
pub(crate) fn takes_stream_usage(provider: &str, is_named_by_user: bool, query: Option<&str>) -> bool {
    /// The first Azure API version with `stream_options`. The versionless API, and its `preview`, have it too.
    const AZURE_SINCE: &str = "2024-09-01";

    let api_version = || query?.split('&').find_map(|pair| pair.strip_prefix("api-version="));
    match provider {
        "openai" => true,
        "azure.ai.openai" => api_version().is_none_or(|version| version >= AZURE_SINCE),
        _ => is_named_by_user && !SEND_IT_UNASKED.iter().any(|known| provider.trim().eq_ignore_ascii_case(known)),
    }
}
