//! Calls that stand in for recorded ones: the four commonest formats, in like shares and of like sizes.
//!
//! Recorded requests have a median of 0.6 KB and a mean of 7 KB. Three in ten replies are streams, of 34 events on
//! average.

use crate::support::{
    provider::{Exchange, Frames},
    text::{Writer, quoted},
    workloads::{self, Conversation},
};

const CALLS: u64 = 1_600;

pub fn calls() -> Vec<Exchange> {
    let exchange = |mut writer: Writer| {
        let (prompt_size, is_streamed) = (skewed(&mut writer, 450.0, 2.3), writer.rng.u8(..10) < 3);
        let prompt = writer.prose(prompt_size);
        let words = if is_streamed { skewed(&mut writer, 12.0, 1.4) } else { skewed(&mut writer, 50.0, 2.2) };
        let format = match writer.rng.u8(..20) {
            0..8 => return chat(&mut writer, prompt, words, is_streamed),
            8..12 => responses,
            12..16 => anthropic,
            _ => gemini,
        };
        let words: Vec<_> = (0..words).map(|_| writer.prose(1)).collect();
        let (id, input_tokens, text) = (writer.id(24), prompt.len() / 4 + 1, quoted(&words.concat()));
        format(&Call { id, prompt: quoted(&prompt), text, words, input_tokens, is_streamed })
    };
    (0..CALLS).map(Writer::new).map(exchange).collect()
}

/// A number with this median and a long tail. `spread` is the standard deviation of its logarithm.
fn skewed(writer: &mut Writer, median: f64, spread: f64) -> usize {
    let normal = (0..12).map(|_| writer.rng.f64()).sum::<f64>() - 6.0;
    (median * (normal * spread).exp()).ceil() as usize
}

fn chat(writer: &mut Writer, prompt: String, words: usize, is_streamed: bool) -> Exchange {
    let conversation = Conversation { system: writer.prose(30), turns: vec![prompt], tools: Vec::new() };
    if is_streamed {
        workloads::streamed_completion(writer, &conversation, words)
    } else {
        workloads::completion(writer, conversation.json(""), words * 6)
    }
}

struct Call {
    id: String,
    /// The prompt and the reply's text, as JSON strings.
    prompt: String,
    text: String,
    words: Vec<String>,
    input_tokens: usize,
    is_streamed: bool,
}

impl Call {
    fn exchange(&self, url: &str, request: String, reply: String, events: Vec<String>) -> Exchange {
        let exchange = if self.is_streamed {
            Exchange::new(url, request, "text/event-stream", Frames::chunked(events))
        } else {
            Exchange::new(url, request, "application/json", Frames::whole(reply))
        };
        let counts = [self.input_tokens, self.words.len()].map(|count| count.to_string());
        Exchange { expected: super::collector::TOKEN_KEYS.into_iter().zip(counts).collect(), ..exchange }
    }
}

fn event(kind: &str, fields: &str) -> String {
    format!("event: {kind}\ndata: {{\"type\":\"{kind}\",{fields}}}\n\n")
}

fn responses(call: &Call) -> Exchange {
    let Call { id, prompt, text, words, input_tokens, is_streamed } = call;
    let input = format!(r#"[{{"role":"user","content":{prompt}}}]"#);
    let request = format!(r#"{{"input":{input},"model":"gpt-5-mini","stream":{is_streamed}}}"#);
    let response = |status: &str, output: &str, usage: &str| {
        let head = format!(r#""id":"resp_{id}","object":"response","created_at":1767607200,"status":"{status}""#);
        let settings = concat!(
            r#""background":false,"error":null,"incomplete_details":null,"instructions":null,"#,
            r#""max_output_tokens":null,"model":"gpt-5-mini-2025-08-07","parallel_tool_calls":true,"#,
            r#""previous_response_id":null,"reasoning":{"effort":"medium","summary":null},"service_tier":"default","#,
            r#""store":true,"temperature":1.0,"text":{"format":{"type":"text"},"verbosity":"medium"},"#,
            r#""tool_choice":"auto","tools":[],"top_p":1.0,"truncation":"disabled","user":null,"metadata":{}"#,
        );
        format!(r#"{{{head},{settings},"output":[{output}],"usage":{usage}}}"#)
    };
    let part = format!(r#"{{"type":"output_text","annotations":[],"text":{text}}}"#);
    let item = format!(r#"{{"id":"msg_{id}","type":"message","content":[{part}],"role":"assistant"}}"#);
    let input = format!(r#""input_tokens":{input_tokens},"input_tokens_details":{{"cached_tokens":0}}"#);
    let output = format!(r#""output_tokens":{},"output_tokens_details":{{"reasoning_tokens":0}}"#, words.len());
    let reply = response("completed", &item, &format!("{{{input},{output}}}"));

    let started = format!(r#""response":{}"#, response("in_progress", "", "null"));
    let place = format!(r#""item_id":"msg_{id}","output_index":0,"content_index":0"#);
    let mut events = vec![event("response.created", &started), event("response.in_progress", &started)];
    let delta = |word: &String| event("response.output_text.delta", &format!(r#"{place},"delta":{}"#, quoted(word)));
    events.extend(words.iter().map(delta));
    events.push(event("response.output_text.done", &format!(r#"{place},"text":{text}"#)));
    events.push(event("response.output_item.done", &format!(r#""output_index":0,"item":{item}"#)));
    events.push(event("response.completed", &format!(r#""response":{reply}"#)));
    call.exchange("https://api.openai.com/v1/responses", request, reply, events)
}

fn anthropic(call: &Call) -> Exchange {
    let Call { id, prompt, text, words, input_tokens, is_streamed } = call;
    let messages = format!(r#"[{{"role":"user","content":[{{"type":"text","text":{prompt}}}]}}]"#);
    let request =
        format!(r#"{{"max_tokens":4096,"messages":{messages},"model":"claude-sonnet-4-5","stream":{is_streamed}}}"#);
    let usage = |output_tokens: usize| {
        let cache = r#""cache_creation_input_tokens":0,"cache_read_input_tokens":0,"service_tier":"standard""#;
        format!(r#""usage":{{"input_tokens":{input_tokens},"output_tokens":{output_tokens},{cache}}}"#)
    };
    let head = format!(r#""id":"msg_{id}","type":"message","role":"assistant","model":"claude-sonnet-4-5-20250929""#);
    let (stop, final_usage) = (r#""stop_reason":"end_turn","stop_sequence":null"#, usage(words.len()));
    let reply = format!(r#"{{{head},"content":[{{"type":"text","text":{text}}}],{stop},{final_usage}}}"#);

    let mut events = vec![
        event("message_start", &format!(r#""message":{{{head},"content":[],"stop_reason":null,{}}}"#, usage(1))),
        event("content_block_start", r#""index":0,"content_block":{"type":"text","text":""}"#),
    ];
    events.extend(words.iter().map(|word| {
        event("content_block_delta", &format!(r#""index":0,"delta":{{"type":"text_delta","text":{}}}"#, quoted(word)))
    }));
    events.push(event("content_block_stop", r#""index":0"#));
    events.push(event("message_delta", &format!(r#""delta":{{{stop}}},{final_usage}"#)));
    events.push("event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n".to_owned());
    call.exchange("https://api.anthropic.com/v1/messages", request, reply, events)
}

fn gemini(call: &Call) -> Exchange {
    const WORDS_IN_AN_EVENT: usize = 6;
    let Call { id, prompt, text, words, input_tokens, is_streamed } = call;
    let request =
        format!(r#"{{"contents":[{{"parts":[{{"text":{prompt}}}],"role":"user"}}],"generationConfig":{{}}}}"#);
    let response = |text: &str, output_tokens: usize| {
        let finish = if output_tokens == words.len() { r#","finishReason":"STOP""# } else { "" };
        let candidate = format!(r#"{{"content":{{"parts":[{{"text":{text}}}],"role":"model"}}{finish},"index":0}}"#);
        let counts = format!(r#""promptTokenCount":{input_tokens},"candidatesTokenCount":{output_tokens}"#);
        let details = format!(r#""promptTokensDetails":[{{"modality":"TEXT","tokenCount":{input_tokens}}}]"#);
        let identity = format!(r#""modelVersion":"gemini-2.5-flash","responseId":"{id}""#);
        format!(r#"{{"candidates":[{candidate}],"usageMetadata":{{{counts},{details}}},{identity}}}"#)
    };
    let events = words.chunks(WORDS_IN_AN_EVENT).scan(0, |sent, words| {
        *sent += words.len();
        Some(format!("data: {}\r\n\r\n", response(&quoted(&words.concat()), *sent)))
    });
    let method = if *is_streamed { "streamGenerateContent?alt=sse" } else { "generateContent" };
    let url = format!("https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:{method}");
    call.exchange(&url, request, response(text, words.len()), events.collect())
}
