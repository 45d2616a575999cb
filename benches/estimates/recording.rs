//! The truth about a recorded call. Its text is measured here from the JSON, apart from the crate's own meter.

use std::ops::RangeInclusive;

use base64::prelude::*;
use http::Response;
use memchr::memmem;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};
use sha2::{Digest, Sha256};

use crate::{
    corpus::Group,
    play::{Played, Reply, Tokens, play},
    support::provider::{Exchange, Frames},
};

/// Reasoning whose text has fewer bytes than this for each token is hidden, or only summarised.
const FEWEST_BYTES_IN_A_TOKEN: f64 = 2.0;

const ANSWER: &str = "content text delta refusal name arguments partial_json input tool_plan response completion \
    generation outputText";
const REASONING: &str = "reasoning reasoning_content reasoningContent thinking";
const USAGE: &str = "usage usageMetadata meta prompt_eval_count eval_count prompt_token_count generation_token_count \
    inputTextTokenCount tokenCount timings";
const MAX_TOKENS: &str = "max_tokens max_completion_tokens max_output_tokens maxOutputTokens maxTokens num_predict \
    max_new_tokens max_gen_len maxTokenCount max_tokens_to_sample";
const MEDIA: &str = "image_url input_audio inlineData inline_data file_data images image document video media_type";
const UNSEEN: &str = "previous_response_id conversation cachedContent file_id fileUri file_uri file_url s3Location \
    mcp_servers web_search_options search_parameters plugins container systemTool enable_web_search";
const FUNCTIONS: &str =
    "function functionDeclarations function_declarations input_schema toolSpec cachePoint parameters";
const SEARCHING_MODELS: &str = "sonar compound search :online";

/// A call is of the last kind that fits it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Plain,
    Tools,
    ShownReasoning,
    HiddenReasoning,
    Media,
    Unseen,
}

impl Kind {
    pub(crate) const ALL: [Self; 6] =
        [Self::Plain, Self::Tools, Self::ShownReasoning, Self::HiddenReasoning, Self::Media, Self::Unseen];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "Plain",
            Self::Tools => "Tools",
            Self::ShownReasoning => "Shown reasoning",
            Self::HiddenReasoning => "Hidden reasoning",
            Self::Media => "Inline media",
            Self::Unseen => "Server tools or references",
        }
    }
}

pub(crate) struct Recording<'a> {
    pub(crate) api: &'a str,
    pub(crate) exchange: &'a Exchange,
    pub(crate) is_streamed: bool,
    /// A hash of the request.
    pub(crate) seed: u64,
    pub(crate) kind: Kind,
    /// For all choices together.
    pub(crate) max_tokens: Option<u64>,
    /// The call as it was recorded, which gives its bill.
    pub(crate) whole: Played,
    hidden_tokens: f64,
    /// The bytes of output in each event.
    texts: Vec<usize>,
}

impl<'a> Recording<'a> {
    /// The calls that generate text and have their final usage.
    pub(crate) fn all_in(group: &'a Group) -> impl Iterator<Item = Self> {
        let has_bill = |whole: &Played| whole.is_inference && whole.is_complete && whole.reported.input > 0.0;
        group.workload.iter().map(|exchange| Self::new(group, exchange)).filter(move |it| has_bill(&it.whole))
    }

    fn new(group: &'a Group, exchange: &'a Exchange) -> Self {
        let (whole, body) = (play(exchange, Reply::Whole(exchange.http_response())), exchange.request.bytes());
        let request = serde_json::from_slice(&body).unwrap_or_default();
        let events = exchange.reply.frames().iter().map(|frame| Text::of(&event(frame))).collect::<Vec<_>>();
        let shown = events.iter().map(|text| text.reasoning).sum::<usize>() as f64;
        let is_hidden = shown < whole.reasoning * FEWEST_BYTES_IN_A_TOKEN;
        let choices = find(&request, "n candidateCount").and_then(Value::as_u64).unwrap_or(1);
        let kind = match () {
            () if has_unseen_input(&request) => Kind::Unseen,
            () if find(&request, MEDIA).is_some() => Kind::Media,
            () if is_hidden => Kind::HiddenReasoning,
            () if shown > 0.0 => Kind::ShownReasoning,
            () if find(&request, "tools functions").is_some() => Kind::Tools,
            () => Kind::Plain,
        };
        Self {
            api: &group.api,
            exchange,
            is_streamed: group.is_streamed,
            seed: u32::from_be_bytes(*Sha256::digest(&body).first_chunk().unwrap()).into(),
            kind,
            max_tokens: find(&request, MAX_TOKENS).and_then(Value::as_u64).map(|most| most * choices),
            hidden_tokens: if is_hidden { whole.reasoning.min(whole.reported.output) } else { 0.0 },
            texts: events.iter().map(|text| text.answer + text.reasoning).collect(),
            whole,
        }
    }

    /// How many events a cut may let through: from the first with output, to the last before the final usage.
    pub(crate) fn cuts(&self) -> Option<RangeInclusive<usize>> {
        let first = self.texts.iter().position(|&bytes| bytes > 0)? + 1;
        let lacks_usage = |&events: &usize| {
            play(self.exchange, Reply::DroppedAfter(events)).reported.output < self.whole.reported.output
        };
        Some(first..=(first..self.texts.len()).rev().find(lacks_usage)?)
    }

    pub(crate) fn share_after(&self, events: usize) -> f64 {
        self.texts[..events].iter().sum::<usize>() as f64 / self.texts.iter().sum::<usize>() as f64
    }

    /// Hidden reasoning comes before the output, so all of it counts at any cut. The rest is prorated.
    pub(crate) fn bill_after(&self, events: usize) -> Tokens {
        let (bill, hidden) = (self.whole.reported, self.hidden_tokens);
        Tokens { output: hidden + (bill.output - hidden) * self.share_after(events), ..bill }
    }

    /// The reply with `null` for its usage. The other bytes stay as they are, since the estimate goes by their number.
    pub(crate) fn without_usage(&self) -> Response<Frames> {
        let mut body = self.exchange.reply.bytes().to_vec();
        for key in USAGE.split_whitespace().map(|key| format!("\"{key}\":")) {
            for start in memmem::rfind_iter(&body.clone(), &key).map(|at| at + key.len()) {
                let mut values = Deserializer::from_slice(&body[start..]).into_iter::<IgnoredAny>();
                values.next();
                let end = start + values.byte_offset();
                body.splice(start..end, *b"null");
            }
        }
        let mut response = self.exchange.http_response().map(|_| Frames::whole(body));
        for name in self.exchange.reply_headers.keys() {
            if name == "content-length" || name.as_str().ends_with("-token-count") {
                response.headers_mut().remove(name);
            }
        }
        response
    }
}

/// The JSON in a frame of any framing. Bedrock's InvokeModel wraps it in base64.
fn event(frame: &[u8]) -> Value {
    let parse = |start| Deserializer::from_slice(&frame[start..]).into_iter::<Value>().next()?.ok();
    let event = memchr::memchr_iter(b'{', frame).find_map(parse).unwrap_or_default();
    let inner = event["bytes"].as_str().and_then(|inner| BASE64_STANDARD.decode(inner).ok());
    inner.and_then(|inner| serde_json::from_slice(&inner).ok()).unwrap_or(event)
}

/// Bytes of output.
#[derive(Default)]
struct Text {
    answer: usize,
    reasoning: usize,
}

impl Text {
    fn of(event: &Value) -> Self {
        let (mut text, kind) = (Self::default(), event["type"].as_str().unwrap_or_default());
        // The Responses API repeats its deltas in other events.
        if !kind.starts_with("response.") || kind.ends_with(".delta") {
            text.add("", event, kind.contains("reasoning"));
        }
        text
    }

    fn add(&mut self, key: &str, value: &Value, is_reasoning: bool) {
        let is_reasoning = is_reasoning || is_in(REASONING, key) || value["thought"] == true;
        match value {
            _ if is_in("reasoning_details logprobs citations annotations tools", key) => {}
            Value::Object(_) if is_in("args arguments", key) => self.answer += value.to_string().len(),
            Value::Object(members) => members.iter().for_each(|(key, value)| self.add(key, value, is_reasoning)),
            Value::Array(items) => items.iter().for_each(|item| self.add(key, item, is_reasoning)),
            Value::String(text) if is_in(ANSWER, key) || is_in(REASONING, key) => {
                *(if is_reasoning { &mut self.reasoning } else { &mut self.answer }) += text.len();
            }
            _ => {}
        }
    }
}

/// Whether the provider adds input that is not in the request.
fn has_unseen_input(request: &Value) -> bool {
    let is_function = |tool: &Value| FUNCTIONS.split_whitespace().any(|key| tool.get(key).is_some());
    let tools = find(request, "tools").map(|tools| tools.as_array().map_or(std::slice::from_ref(tools), |all| all));
    let is_link = |_: &str, value: &Value| value.as_str().is_some_and(|url| url.starts_with("http"));
    let model = request["model"].as_str().unwrap_or_default();
    find(request, UNSEEN).is_some()
        || find_by(request, &|key, value| is_in("url image_url document_url", key) && is_link(key, value)).is_some()
        || tools.is_some_and(|tools| !tools.iter().all(is_function))
        || SEARCHING_MODELS.split_whitespace().any(|name| model.contains(name))
}

fn find<'a>(value: &'a Value, keys: &str) -> Option<&'a Value> {
    let is_off = |value: &Value| value.is_null() || value == "off" || value.as_array().is_some_and(Vec::is_empty);
    find_by(value, &|key, value| is_in(keys, key) && !is_off(value))
}

/// The first member at any depth that `fits`. The names in a JSON schema are the user's own, and do not count.
fn find_by<'a>(value: &'a Value, fits: &dyn Fn(&str, &Value) -> bool) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.iter().find_map(|item| find_by(item, fits)),
        Value::Object(members) => (members.iter().filter(|(key, _)| *key != "properties"))
            .find_map(|(key, value)| if fits(key, value) { Some(value) } else { find_by(value, fits) }),
        _ => None,
    }
}

fn is_in(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|other| other == word)
}
