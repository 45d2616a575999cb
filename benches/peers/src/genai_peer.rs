//! genai's content capture.
//!
//! genai reads its switch from the environment once, and then serialises content even with no subscriber. So each
//! side is a child process, which runs a batch when asked and can be interleaved like any other. genai takes no
//! transport but reqwest's: it talks to a loopback server on another thread, whose time is not counted.

use std::hint::black_box;

use genai::{
    Client, ModelIden, ServiceTarget,
    adapter::AdapterKind,
    chat::{ChatMessage, ChatRequest, Tool},
    otel::{CAPTURE_CONTENT_ENV, capture_content},
    resolver::{AuthData, Endpoint},
};

use crate::{
    captured::assert_captured,
    loopback,
    subscriber::{self, Detail},
    support::{
        provider::Provider,
        timing::{Batch, Probe},
        workloads::{self, Conversation, MODEL},
    },
    worker::{self, Worker},
};

pub const WORKER_FLAG: &str = "--genai-worker";

pub fn content() -> Probe {
    Probe::added("genai content capture", remote_batch(true), remote_batch(false))
}

fn remote_batch(is_on: bool) -> Batch {
    let mut worker = Worker::new(|command| command.arg(WORKER_FLAG).env(CAPTURE_CONTENT_ENV, is_on.to_string()));
    Batch { cycle: 4, run: Box::new(move |calls| worker.ask(calls)) }
}

/// The child process: answers each number of calls with their CPU time.
pub fn work() {
    let (workload, conversations) = (workloads::long(), workloads::conversations());
    let provider = Provider::new(&workload);
    let mut batch = local_batch(provider, conversations.iter().map(request).collect());
    if capture_content() {
        batch = subscriber::traced(batch, Detail::Default);
        for (conversation, exchange) in conversations.iter().zip(workload.iter()) {
            assert_captured(&batch.spans()[0], conversation, exchange);
        }
    }
    worker::answer_with(batch.run);
}

fn local_batch(provider: Provider, requests: Vec<ChatRequest>) -> Batch {
    let served = provider.clone();
    let address = loopback::serve("application/json", move |_, _| served.current().reply.bytes());
    let target = ServiceTarget {
        endpoint: Endpoint::from_owned(format!("http://{address}/v1/")),
        auth: AuthData::from_single("none"),
        model: ModelIden::new(AdapterKind::OpenAI, MODEL),
    };
    let http = reqwest::Client::builder().no_proxy().build().expect("an HTTP client");
    let client = Client::builder().with_reqwest(http).build().expect("a genai client");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    Batch::new(1, capture_content().into(), move || {
        let request = requests[provider.advance()].clone();
        black_box(runtime.block_on(client.exec_chat(target.clone(), request, None)).expect("a response"));
    })
}

fn request(conversation: &Conversation) -> ChatRequest {
    let messages = conversation.turns.iter().enumerate().map(|(index, text)| {
        if index % 2 == 0 { ChatMessage::user(text.as_str()) } else { ChatMessage::assistant(text.as_str()) }
    });
    let tools = conversation.tools.iter().map(|tool| {
        let schema = serde_json::from_str(&tool.schema).expect("valid JSON");
        Tool::new(tool.name.as_str()).with_description(&tool.description).with_schema(schema)
    });
    ChatRequest::new(messages.collect()).with_system(&conversation.system).with_tools(tools)
}
