//! Tower layers that trace LLM applications with OpenTelemetry, and count every token once.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
//! # use {bytes::Bytes, http_body_util::Full, tower_genai::RequestBody};
//! # let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new()).build_http::<RequestBody<Full<Bytes>>>();
//! # struct Call;
//! # impl tower_genai::ToolCall for Call { fn name(&self) -> &str { "search" } }
//! # async fn run_tool(_: Call) -> Result<String, tower::BoxError> { Ok(String::new()) }
//! # async fn agent_loop(question: &str) -> Result<String, tower::BoxError> { Ok(question.into()) }
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_genai::{AgentLayer, ChatLayer, PropagateLayer, Scope, ToolLayer};
//!
//! let llm = ServiceBuilder::new().layer(ChatLayer::new()).layer(PropagateLayer::new()).service(client);
//! let tools = ServiceBuilder::new().layer(ToolLayer::new()).service_fn(run_tool);
//! let agent = ServiceBuilder::new().layer(AgentLayer::new("researcher")).service_fn(agent_loop);
//!
//! Scope::new().session("s-42").run(agent.oneshot("Why is the sky blue?")).await?;
//! # Ok(()) }
//! ```
//!
//! [`ChatLayer`] wraps an HTTP client. It reads the bytes as they pass, and gives each model call a span with its
//! tokens and cost. [`PropagateLayer`] sends the trace context with each request. With reqwest, `GenAiMiddleware`
//! (feature `reqwest-middleware`) adds both in one line. For OpenAI Realtime, Gemini Live and Responses over WebSocket,
//! see [`socket`].
//!
//! A *level* is a span that you describe around your own code. Each has a layer for a service, and a type whose `run`
//! method wraps a plain `async` block:
//!
//! | Span | Layer | Around a block |
//! |---|---|---|
//! | `invoke_workflow triage` | [`WorkflowLayer`] | [`Workflow`] |
//! | `node classify` | [`NodeLayer`], with an [`Attempt`] for each try | [`Node`] |
//! | `invoke_agent researcher` | [`AgentLayer`] | [`Agent`] |
//! | `create_agent tutor` | [`AgentCreationLayer`] | [`AgentCreation`] |
//! | `plan researcher` | [`PlanLayer`] | [`Plan`] |
//! | `execute_tool search` | [`ToolLayer`] | [`Tool`] |
//! | `retrieval` | [`RetrievalLayer`] | [`Retrieval`] |
//! | `search_memory`, `upsert_memory`, … | [`MemoryLayer`] | [`Memory`] |
//! | `compact_messages` | [`CompactionLayer`] | [`Compaction`] |
//! | `chat gpt-4o-mini`, `embeddings …`, `rerank …` | [`ModelCallLayer`], for calls that are not HTTP | [`ModelCall`] |
//!
//! Code inside a level records more on its span through a [`Handle`]. A [`Scope`] puts a session, a user or a tenant on
//! every span inside it.
//!
//! Only the spans of model calls have `gen_ai.usage.*`, so a plain sum over a trace counts each token once. The levels
//! above them have totals under `tower_genai.usage.*`. The application can read the same bill through [`usage`], even
//! for traces that are sampled out, and limit it with a [`Budget`].
//!
//! The layers report to OpenTelemetry's global providers. While there are none, they read no bodies unless a usage
//! hook, a budget or [`Config::count_usage`] needs the counts. Prompts and outputs are not recorded, and no baggage is
//! sent, unless a [`Config`] or the environment says so.
//!
//! | Feature | Adds |
//! |---|---|
//! | `compression` (default) | Reading gzip, deflate, br and zstd bodies |
//! | `tracing` (default) | Levels are `tracing` spans too, so `in_current_span` carries them |
//! | `tokio` (default) | The usage of a stream that the caller drops at its finish reason |
//! | `anyhow` (default) | The causes of an `anyhow::Error` give its `error.type` |
//! | `axum` (default) | A [`Scope`] covers the body of an axum response |
//! | `reqwest`, `reqwest-middleware`, `async-openai`, `aws` | Adapters for those clients |
//! | `rmcp` | [`Mcp`] traces every message on an rmcp transport |
//! | `prices` | Cost from the list prices of genai-prices and LiteLLM |
//! | `sdk` | Span processors and a console tree |
//! | `testing` | A recorder of spans and usage records, for your own tests |
//! | `otlp`, `otlp-grpc`, `otlp-tls` | `Telemetry`, which sets up export in one call |
#![cfg_attr(docsrs, feature(doc_cfg))]

mod client;
mod config;
mod conventions;
mod http;
mod layer;
pub mod model;
#[cfg(feature = "sdk")]
pub mod sdk;
mod span;
#[cfg(feature = "testing")]
pub mod testing;
mod unwind;
pub mod usage;
pub mod wire;

#[cfg(feature = "async-openai")]
pub use client::AsyncOpenAiLayer;
#[cfg(feature = "aws")]
pub use client::AwsHttpClient;
#[cfg(feature = "reqwest-middleware")]
pub use client::GenAiMiddleware;
#[cfg(feature = "reqwest")]
pub use client::redirect_policy;
pub use config::{Config, ContentKind, ContentMode, Conventions};
pub use layer::{
    a2a::{A2a, A2aRequest, A2aRequestLayer},
    agent::{Agent, AgentLayer},
    agent_creation::{AgentCreation, AgentCreationLayer},
    agent_finish::AgentFinish,
    attempt::Attempt,
    budget::BudgetLayer,
    carry::CarryContextLayer,
    chat::{ChatLayer, ResponseBody, WaitingChatLayer},
    compaction::{Compaction, CompactionLayer},
    continue_trace::ContinueTraceLayer,
    dedup::{NotBilled, UsageDedupLayer},
    feedback::{Evaluation, EvaluationError},
    http_span::HttpSpanLayer,
    level::{Handle, LevelLayer},
    mcp::{Mcp, McpCall, McpOperation, McpSession},
    memory::{Memory, MemoryLayer},
    model_call::{Embedded, ModelCall, ModelCallLayer},
    node::{Node, NodeLayer, NodeModel},
    plan::{Plan, PlanLayer},
    propagate::PropagateLayer,
    retrieval::{Retrieval, RetrievalLayer},
    scope::Scope,
    span_ref::{InvalidSpanRef, SpanRef},
    tool::{Delegation, Tool, ToolCall, ToolLayer},
    workflow::{Workflow, WorkflowLayer},
};
pub use model::{config_error::ConfigError, hosts::Hosts};
/// The version of OpenTelemetry that this crate is built with. Its `context::FutureExt` carries a context to a task.
pub use opentelemetry;
#[cfg(feature = "otlp")]
pub use sdk::Telemetry;
pub use span::{carry_context, current_context};
pub use usage::{Budget, BudgetExceeded, Period, price::Billed, store::BudgetStore};

pub use self::http::{RequestBody, headers::context_headers};

/// Tracing the responses of a WebSocket API. Start with [`SocketTracer`](socket::SocketTracer).
pub mod socket {
    pub use crate::{
        layer::socket::{Connection, Payload, SendError, SocketMessage, SocketTracer, TracedSocket},
        wire::socket::SocketApi,
    };
}

/// The services, futures and streams that the layers make, for naming a stack in a struct field.
///
/// Every future is a [`ResponseFuture`](service::ResponseFuture) of the inner future and of what the layer holds
/// during the call, such as `ResponseFuture<F, ChatCall>`.
pub mod service {
    #[cfg(feature = "async-openai")]
    pub use crate::client::AsyncOpenAi;
    pub use crate::{
        layer::{
            attempt::{Attempted, Pass},
            budget::{BudgetFuture, Budgeted},
            carry::{Carried, CarryContext, RestoreContext},
            chat::{Chat, ChatCall, Deferred, WaitingChat},
            continue_trace::{ContinueTrace, Incoming},
            dedup::UsageDedup,
            entering::Entering,
            http_span::{HttpSpan, HttpSpanCall},
            level::{Frames, Items, LevelCall, Streamed, Traced, TryItems, Whole},
            propagate::{Propagate, PropagateCall},
            scope::Scoped,
            served_body::ServedBody,
        },
        span::{ResponseFuture, TracedError},
    };
}

#[cfg(all(doctest, feature = "otlp", feature = "redis", feature = "reqwest-middleware"))]
#[path = "../docs/doctests.rs"]
mod manual;
