//! Seeded exchanges in OpenAI's format. Each workload has many, since one body repeated trains the branch predictor.
//!
//! The JSON is written as text to fix its key order: `model` follows `messages`, and `usage` comes last.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    provider::{Exchange, Frames, Workload},
    text::{Writer, quoted},
};

pub const MODEL: &str = "gpt-4o-mini";
const RESPONSE_MODEL: &str = "gpt-4o-mini-2024-07-18";
const CHAT_URL: &str = "https://api.openai.com/v1/chat/completions";
const JSON: &str = "application/json";
const LONG_BODIES: u64 = 40;

/// A request in parts, for the peers that build their own.
pub struct Conversation {
    pub system: String,
    /// The user's and the assistant's in turn, beginning and ending with the user's.
    pub turns: Vec<String>,
    pub tools: Vec<Tool>,
}

pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: String,
}

/// A request and a reply of 1 KB each.
pub fn small() -> Workload {
    let exchange = |mut writer: Writer| {
        let system = writer.prose(200);
        let turns = [150, 250, 150].map(|size| writer.prose(size)).into();
        let request = Conversation { system, turns, tools: Vec::new() }.json("");
        completion(&mut writer, request, 420)
    };
    (0..256).map(Writer::new).map(exchange).collect()
}

/// A request of 200 KB and a reply of 4 KB.
pub fn long() -> Workload {
    let exchange =
        |(conversation, seed): (Conversation, u64)| completion(&mut Writer::new(seed), conversation.json(""), 3_400);
    conversations().into_iter().zip(LONG_BODIES..).map(exchange).collect()
}

/// The requests of [`long`]: 100 messages, a third of them code, and 20 tools.
pub fn conversations() -> Vec<Conversation> {
    let conversation = |mut writer: Writer| {
        let turn = |_| {
            let size = writer.rng.usize(200..3_280);
            if writer.rng.u8(..3) == 0 { writer.code(size) } else { writer.prose(size) }
        };
        let turns = (0..99).map(turn).collect();
        Conversation { system: writer.prose(2_000), turns, tools: (0..20).map(|_| tool(&mut writer)).collect() }
    };
    (0..LONG_BODIES).map(Writer::new).map(conversation).collect()
}

/// A reply of 1,000 events and `[DONE]`, one a frame.
pub fn stream() -> Workload {
    let exchange = |mut writer: Writer| {
        let conversation =
            Conversation { system: writer.prose(200), turns: vec![writer.prose(600)], tools: Vec::new() };
        streamed_completion(&mut writer, &conversation, 997)
    };
    (0..16).map(Writer::new).map(exchange).collect()
}

/// A request with an inline image of 5 MB.
pub fn image() -> Workload {
    let exchange = |mut writer: Writer| {
        let mut pixels = vec![0; 3_750_000];
        writer.rng.fill(&mut pixels);
        let text = format!(r#"{{"type":"text","text":{}}}"#, quoted(&writer.prose(100)));
        let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(pixels));
        let image = format!(r#"{{"type":"image_url","image_url":{{"url":"{url}"}}}}"#);
        let request = format!(r#"{{"messages":[{{"role":"user","content":[{text},{image}]}}],"model":"{MODEL}"}}"#);
        completion(&mut writer, request, 420)
    };
    (0..8).map(Writer::new).map(exchange).collect()
}

/// A reply of 3 MB: 156 vectors of 1,536 floats.
pub fn embeddings() -> Workload {
    const MODEL: &str = "text-embedding-3-small";
    let exchange = |mut writer: Writer| {
        let inputs = list((0..156).map(|_| quoted(&writer.prose(60))));
        let request = format!(r#"{{"input":[{inputs}],"model":"{MODEL}","encoding_format":"float"}}"#);
        let data = list((0..156).map(|index| {
            let vector = list((0..1_536).map(|_| ((writer.rng.f32() - 0.5) / 8.0).to_string()));
            format!(r#"{{"object":"embedding","index":{index},"embedding":[{vector}]}}"#)
        }));
        let tokens = request.len() / 4;
        let usage = format!(r#"{{"prompt_tokens":{tokens},"total_tokens":{tokens}}}"#);
        let reply = format!(r#"{{"object":"list","data":[{data}],"model":"{MODEL}","usage":{usage}}}"#);
        let expected = vec![
            ("gen_ai.operation.name", "embeddings".to_owned()),
            ("gen_ai.request.model", MODEL.to_owned()),
            ("gen_ai.response.model", MODEL.to_owned()),
            ("gen_ai.usage.input_tokens", tokens.to_string()),
        ];
        Exchange {
            expected,
            ..Exchange::new("https://api.openai.com/v1/embeddings", request, JSON, Frames::whole(reply))
        }
    };
    (0..8).map(Writer::new).map(exchange).collect()
}

impl Conversation {
    pub fn json(&self, more_fields: &str) -> String {
        let turns = ["user", "assistant"].into_iter().cycle().zip(&self.turns);
        let messages = [("system", &self.system)].into_iter().chain(turns);
        let messages = list(messages.map(|(role, text)| format!(r#"{{"role":"{role}","content":{}}}"#, quoted(text))));
        let tools = list(self.tools.iter().map(|Tool { name, description, schema }| {
            let function =
                format!(r#"{{"name":"{name}","description":{},"parameters":{schema}}}"#, quoted(description));
            format!(r#"{{"type":"function","function":{function}}}"#)
        }));
        let tools = if tools.is_empty() { tools } else { format!(r#","tools":[{tools}]"#) };
        format!(
            r#"{{"messages":[{messages}],"model":"{MODEL}","temperature":0.7,"max_tokens":1024{tools}{more_fields}}}"#
        )
    }
}

fn tool(writer: &mut Writer) -> Tool {
    let properties = list((0..4).map(|index| {
        format!(r#""{}{index}":{{"type":"string","description":{}}}"#, writer.name(), quoted(&writer.prose(50)))
    }));
    let schema = format!(r#"{{"type":"object","properties":{{{properties}}},"additionalProperties":false}}"#);
    Tool { name: writer.name(), description: writer.prose(150), schema }
}

/// A stream with one event for each word, and four more.
pub fn streamed_completion(writer: &mut Writer, conversation: &Conversation, words: usize) -> Exchange {
    let request = conversation.json(r#","stream":true,"stream_options":{"include_usage":true}"#);
    let reply = Reply::new(writer, request.len(), words);
    let head = reply.head("chat.completion.chunk");
    let event = |delta: &str, finish: &str| {
        let choice = format!(r#"{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{finish}}}"#);
        format!("data: {{{head},\"choices\":[{choice}],\"usage\":null}}\n\n")
    };
    let mut events = vec![event(r#"{"role":"assistant","content":"","refusal":null}"#, "null")];
    events.extend((0..words).map(|_| event(&format!(r#"{{"content":{}}}"#, quoted(&writer.prose(1))), "null")));
    events.push(event("{}", r#""stop""#));
    events.push(format!("data: {{{head},\"choices\":[],\"usage\":{}}}\n\n", reply.usage()));
    events.push("data: [DONE]\n\n".to_owned());
    let exchange = Exchange::new(CHAT_URL, request, "text/event-stream; charset=utf-8", Frames::chunked(events));
    Exchange { expected: reply.expected(), ..exchange }
}

pub fn completion(writer: &mut Writer, request: String, text_size: usize) -> Exchange {
    let text = writer.prose(text_size) + "end.";
    let reply = Reply::new(writer, request.len(), text.len() / 4);
    let message = format!(r#"{{"role":"assistant","content":{},"refusal":null,"annotations":[]}}"#, quoted(&text));
    let choice = format!(r#"{{"index":0,"message":{message},"logprobs":null,"finish_reason":"stop"}}"#);
    let body = format!(r#"{{{},"choices":[{choice}],"usage":{}}}"#, reply.head("chat.completion"), reply.usage());
    Exchange { expected: reply.expected(), ..Exchange::new(CHAT_URL, request, JSON, Frames::whole(body)) }
}

struct Reply {
    id: String,
    fingerprint: String,
    input_tokens: usize,
    output_tokens: usize,
}

impl Reply {
    fn new(writer: &mut Writer, request_size: usize, output_tokens: usize) -> Self {
        let (id, fingerprint) = (format!("chatcmpl-{}", writer.id(29)), format!("fp_{}", writer.id(10)));
        Self { id, fingerprint, input_tokens: request_size / 4, output_tokens }
    }

    fn head(&self, object: &str) -> String {
        let Self { id, fingerprint, .. } = self;
        let identity = format!(r#""id":"{id}","object":"{object}","created":1767607200,"model":"{RESPONSE_MODEL}""#);
        format!(r#"{identity},"service_tier":"default","system_fingerprint":"{fingerprint}""#)
    }

    fn usage(&self) -> String {
        const DETAILS: &str = concat!(
            r#""prompt_tokens_details":{"cached_tokens":0,"audio_tokens":0},"#,
            r#""completion_tokens_details":{"reasoning_tokens":0,"audio_tokens":0,"#,
            r#""accepted_prediction_tokens":0,"rejected_prediction_tokens":0}"#,
        );
        let (input, output, total) = (self.input_tokens, self.output_tokens, self.input_tokens + self.output_tokens);
        format!(r#"{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total},{DETAILS}}}"#)
    }

    fn expected(&self) -> Vec<(&'static str, String)> {
        vec![
            ("gen_ai.operation.name", "chat".to_owned()),
            ("gen_ai.provider.name", "openai".to_owned()),
            ("gen_ai.request.model", MODEL.to_owned()),
            ("gen_ai.response.id", self.id.clone()),
            ("gen_ai.response.model", RESPONSE_MODEL.to_owned()),
            ("gen_ai.response.finish_reasons", r#"["stop"]"#.to_owned()),
            ("gen_ai.usage.input_tokens", self.input_tokens.to_string()),
            ("gen_ai.usage.output_tokens", self.output_tokens.to_string()),
        ]
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}
