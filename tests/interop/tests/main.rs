//! Real clients against loopback providers, judged by the spans. One binary, so that it links once.

mod async_openai;
mod axum;
mod bedrock;
#[cfg(unix)]
mod gateway;
#[cfg(unix)]
mod genai;
mod http_clients;
mod mcp;
mod mcp_transport;
mod openai;
#[cfg(unix)]
mod process;
mod python;
mod recipes;
mod rig;
mod rig_socket;
#[cfg(unix)]
mod service;
#[path = "../../api/support/mod.rs"]
mod support;

type TestResult = Result<(), tower::BoxError>;
