//! An example as a process, with a collector for its spans.

use std::{net::SocketAddr, process::Stdio};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, common::v1::any_value::Value as Any, trace::v1::Span,
};
use prost::Message;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tower::BoxError;

use crate::support::{Provider, ok, serve};

pub const GATEWAY: &str = env!("CARGO_BIN_EXE_interop-gateway");

pub struct Process {
    pub address: SocketAddr,
    process: Child,
    collector: Provider,
}

impl Process {
    pub fn command(program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().kill_on_drop(true);
        command
    }

    pub async fn gateway(upstream: &str) -> Result<Self, BoxError> {
        let mut command = Self::command(GATEWAY);
        command.args(["--upstream", upstream]);
        Self::start(command).await
    }

    pub async fn start(mut command: Command) -> Result<Self, BoxError> {
        let collector = Provider::new(|_| Ok(ok("")));
        let mut process = command
            .args(["--listen", "127.0.0.1:0"])
            .stdout(Stdio::null())
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", serve(collector.clone()).await))
            // An hour, so that only the flush at the end can export.
            .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
            .stderr(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut line).await?;
        let address = line.trim().strip_prefix("listening on ").ok_or(&*line)?.parse()?;
        Ok(Self { address, process, collector })
    }

    /// Sends the signal, and gives each exported span as its attributes, `name`, `id`, `parent` and `trace`.
    pub async fn stop(self, signal: &str) -> Result<Vec<Value>, BoxError> {
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.process.id().unwrap())]).status().await?;
        let output = self.process.wait_with_output().await?;
        assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
        let exports = self.collector.requests().into_iter().filter(|export| export.uri() == "/v1/traces");
        let exports = exports.map(|export| ExportTraceServiceRequest::decode(export.into_body()).unwrap());
        let scopes = exports.flat_map(|export| export.resource_spans).flat_map(|resource| resource.scope_spans);
        Ok(scopes.flat_map(|scope| scope.spans).map(to_json).collect())
    }
}

fn to_json(span: Span) -> Value {
    let hex = |id: Vec<u8>| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let (id, parent, trace) = (hex(span.span_id), hex(span.parent_span_id), hex(span.trace_id));
    let mut json = json!({"name": span.name, "id": id, "parent": parent, "trace": trace});
    for attribute in span.attributes {
        json[attribute.key] = match attribute.value.and_then(|value| value.value) {
            Some(Any::StringValue(text)) => text.into(),
            Some(Any::IntValue(number)) => number.into(),
            other => format!("{other:?}").into(),
        };
    }
    json
}
