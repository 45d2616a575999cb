//! Allocation counts, which unlike times are the same on every machine.
//!
//! A program of its own: it replaces the allocator, and no test here may install a global provider.

#[allow(dead_code, unreachable_pub, reason = "the benchmarks use the rest")]
#[path = "../benches/support"]
mod support {
    pub mod layers;
    pub mod provider;
    pub mod recorder;
    pub mod timing;
}

#[path = "environment/child.rs"]
mod child;

use std::{convert::Infallible, fmt::Debug, future::ready};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, stream};
use opentelemetry::{global, trace::Tracer};
use serde_json::Value::Null;
use support::{
    layers,
    provider::{Exchange, Frames, Provider, Workload},
    recorder,
    timing::{Batch, run},
};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_genai::{
    Agent, AgentLayer, CompactionLayer, Config, HttpSpanLayer, Node, NodeLayer, Retrieval, RetrievalLayer, ToolCall,
    ToolLayer, Workflow, WorkflowLayer,
};

/// Of one call, after another has filled what is filled once.
fn allocations(mut call: impl FnMut()) -> u64 {
    call();
    allocation_counter::measure(call).count_total
}

fn added(mut with: Batch, workload: &Workload) -> u64 {
    let mut without = layers::bare(workload);
    allocations(|| _ = (with.run)(1)) - allocations(|| _ = (without.run)(1))
}

fn recording() -> Config {
    Config::new().tracer_provider(&recorder::tracer_provider())
}

/// A stream whose middle event repeats. Each reports 7 output tokens.
struct Stream {
    url: &'static str,
    content_type: &'static str,
    first: Vec<u8>,
    delta: Vec<u8>,
    last: Vec<u8>,
}

impl Stream {
    fn new<T: Into<Vec<u8>>>(url: &'static str, content_type: &'static str, events: [T; 3]) -> Self {
        let [first, delta, last] = events.map(Into::into);
        Self { url, content_type, first, delta, last }
    }

    fn exchange(&self, deltas: usize) -> Exchange {
        let events = [&self.first].into_iter().chain(vec![&self.delta; deltas]).chain([&self.last]).cloned();
        let exchange =
            Exchange::new(self.url, r#"{"model":"m","stream":true}"#, self.content_type, Frames::chunked(events));
        Exchange { expected: vec![("gen_ai.usage.output_tokens", "7".to_owned())], ..exchange }
    }

    #[track_caller]
    fn assert_no_allocation_per_event(&self) {
        // A process that has a budget prepares every call for one, and another test must not bring that on midway.
        drop(Agent::new("a").budget(tower_genai::Budget::new()));
        // A frame of 61 bytes cuts the events at every offset in turn.
        for frame_size in [None, Some(61), Some(16 << 10)] {
            let [short, long] = [1_000, 3_000].map(|deltas| {
                let mut exchange = self.exchange(deltas);
                exchange.reply = frame_size.map_or(exchange.reply.clone(), |size| exchange.reply.split(size));
                let workload = Workload::from([exchange]);
                added(layers::traced("", &workload, &recording()).with, &workload)
            });
            assert_eq!(short, long, "for 1,000 events and for 3,000, in frames of {frame_size:?}");
        }
    }
}

fn sse(url: &'static str, events: [&[&str]; 3]) -> Stream {
    let events = events.map(|events| events.iter().flat_map(|data| ["data: ", data, "\n\n"]).collect::<String>());
    Stream::new(url, "text/event-stream", events)
}

/// A message of AWS's event stream, with checksums of zero.
fn aws_message(event: &str, payload: &str) -> Vec<u8> {
    let header = |name: &str, value: &str| {
        [&[name.len() as u8], name.as_bytes(), &[7], &(value.len() as u16).to_be_bytes(), value.as_bytes()].concat()
    };
    let headers = [header(":event-type", event), header(":message-type", "event")].concat();
    let lengths = [headers.len() + payload.len() + 16, headers.len(), 0].map(|length| (length as u32).to_be_bytes());
    [lengths.as_flattened(), &headers, payload.as_bytes(), &[0; 4]].concat()
}

fn openai_chat() -> Stream {
    let delta = r#"{"id":"c","model":"m","choices":[{"index":0,"delta":{"content":"a\n"},"finish_reason":null}]}"#;
    let finish = r#"{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}],"usage":{"completion_tokens":7}}"#;
    sse("https://api.openai.com/v1/chat/completions", [&[delta], &[delta], &[finish, "[DONE]"]])
}

const ANTHROPIC: [&[&str]; 3] = [
    &[
        r#"{"type":"message_start","message":{"id":"c","model":"m","usage":{"input_tokens":3,"output_tokens":1}}}"#,
        r#"{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}"#,
    ],
    &[r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"a\n"}}"#],
    &[
        r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":7}}"#,
        r#"{"type":"message_stop"}"#,
    ],
];

/// Every event of Gemini's has usage, so none can be passed over.
const GEMINI_DELTA: &str = r#"{"candidates":[{"content":{"parts":[{"text":"a\n"}],"role":"model"}}],"usageMetadata":{"promptTokenCount":3,"candidatesTokenCount":1},"modelVersion":"m","responseId":"c"}"#;
const GEMINI_LAST: &str =
    r#"{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":3,"candidatesTokenCount":7}}"#;
const GEMINI_URL: &str = "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent";
const AWS_EVENTS: &str = "application/vnd.amazon.eventstream";

#[test]
fn none_per_server_sent_event_of_openai_chat() {
    openai_chat().assert_no_allocation_per_event();
}

#[test]
fn none_per_server_sent_event_of_openai_responses() {
    let first = r#"{"type":"response.created","response":{"id":"c","model":"m","status":"in_progress"}}"#;
    let delta = r#"{"type":"response.output_text.delta","item_id":"i","output_index":0,"delta":"a\n"}"#;
    let last = r#"{"type":"response.completed","response":{"status":"completed","usage":{"output_tokens":7}}}"#;
    sse("https://api.openai.com/v1/responses", [&[first], &[delta], &[last]]).assert_no_allocation_per_event();
}

#[test]
fn none_per_server_sent_event_of_anthropic() {
    sse("https://api.anthropic.com/v1/messages", ANTHROPIC).assert_no_allocation_per_event();
}

#[test]
fn none_per_server_sent_event_of_gemini() {
    sse(GEMINI_URL, [&[GEMINI_DELTA], &[GEMINI_DELTA], &[GEMINI_LAST]]).assert_no_allocation_per_event();
}

#[test]
fn none_per_item_of_a_json_array() {
    let items = [format!("[{GEMINI_DELTA}"), format!(",\r\n{GEMINI_DELTA}"), format!(",\r\n{GEMINI_LAST}]")];
    Stream::new(GEMINI_URL, "application/json", items).assert_no_allocation_per_event();
}

#[test]
fn none_per_line_of_json() {
    let delta = r#"{"model":"m","message":{"role":"assistant","content":"a\n"},"done":false}"#;
    let last = r#"{"model":"m","done":true,"done_reason":"stop","prompt_eval_count":3,"eval_count":7}"#;
    let lines = [delta, delta, last].map(|line| format!("{line}\n"));
    Stream::new("http://localhost:11434/api/chat", "application/x-ndjson", lines).assert_no_allocation_per_event();
}

#[test]
fn none_per_aws_message_of_converse() {
    let stop = aws_message("messageStop", r#"{"stopReason":"end_turn"}"#);
    let messages = [
        aws_message("messageStart", r#"{"role":"assistant"}"#),
        aws_message("contentBlockDelta", r#"{"contentBlockIndex":0,"delta":{"text":"a\n"}}"#),
        [stop, aws_message("metadata", r#"{"usage":{"inputTokens":3,"outputTokens":7}}"#)].concat(),
    ];
    let url = "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse-stream";
    Stream::new(url, AWS_EVENTS, messages).assert_no_allocation_per_event();
}

#[test]
fn none_per_aws_message_of_invoke_model() {
    let chunk = |event: &&str| aws_message("chunk", &format!(r#"{{"bytes":"{}"}}"#, BASE64_STANDARD.encode(event)));
    let messages = ANTHROPIC.map(|events| events.iter().flat_map(chunk).collect::<Vec<_>>());
    let url = "https://bedrock-runtime.us-east-1.amazonaws.com/model/anthropic.claude/invoke-with-response-stream";
    Stream::new(url, AWS_EVENTS, messages).assert_no_allocation_per_event();
}

fn streamed_agent(config: &Config, items: usize) -> u64 {
    let work = service_fn(|()| ready(Ok::<_, Infallible>(stream::iter(0..items))));
    let agent = AgentLayer::new("researcher").config(config.clone()).stream().layer(work);
    allocations(|| assert_eq!(run(run(agent.clone().oneshot(())).expect("a stream").count()), items))
}

#[test]
fn none_per_item_of_a_streamed_level() {
    assert_eq!(streamed_agent(&recording(), 1), streamed_agent(&recording(), 1_000));
}

struct Search;

impl ToolCall for Search {
    fn name(&self) -> &str {
        "search"
    }
}

/// Checks what the chat stack, the HTTP span and each level add to a call.
#[track_caller]
fn assert_each_layer_adds(expected: u64) {
    let config = &Config::new();
    let plain = Exchange { reply: Frames::whole("{}"), ..openai_chat().exchange(0) };
    for exchange in [plain, openai_chat().exchange(100)] {
        let workload = Workload::from([exchange]);
        assert_eq!(added(layers::untraced("", &workload, config).with, &workload), expected, "the chat stack");
        let provider = Provider::new(&workload);
        let service = HttpSpanLayer::new().config(config.clone()).layer(provider.clone());
        assert_eq!(added(layers::batch(&provider, 0, service), &workload), expected, "the HTTP span");
    }

    fn of(mut service: impl Service<(), Response = (), Error: Debug>) -> u64 {
        allocations(|| run(async { service.ready().await?.call(()).await }).expect("no error"))
    }
    let (work, config) = (service_fn(|()| ready(Ok::<_, Infallible>(()))), || config.clone());
    let agent = Agent::new("researcher").config(config());
    let levels = [
        ("agent", of(AgentLayer::new("researcher").config(config()).layer(work))),
        ("streamed agent", streamed_agent(&config(), 100)),
        ("agent block", allocations(|| run(agent.clone().run(work.oneshot(()))).expect("no error"))),
        (
            "tool",
            of(ToolLayer::new().config(config()).layer(work.map_request(|_: Search| ())).map_request(|()| Search)),
        ),
        ("workflow", of(WorkflowLayer::new(Workflow::new("triage")).config(config()).layer(work))),
        ("node", of(NodeLayer::new(Node::new("n1", "classify")).config(config()).layer(work))),
        ("retrieval", of(RetrievalLayer::new(Retrieval::new()).config(config()).layer(work))),
        ("compaction", of(CompactionLayer::new().config(config()).layer(work))),
    ];
    assert_eq!(levels, levels.map(|(name, _)| (name, expected)));
}

#[test]
fn none_when_disabled() {
    child::run(&[("OTEL_SDK_DISABLED", "true")], async || (assert_each_layer_adds(0), Null).1);
}

/// The only way to learn that no provider is installed is to start a span, which the no-op tracer boxes.
#[test]
fn only_the_probe_s_box_with_no_provider() {
    assert_eq!(allocations(|| drop(global::tracer("any").start("any"))), 1);
    child::run::<&str>(&[], async || (assert_each_layer_adds(1), Null).1);
}
