//! Both ends of an rmcp connection, with their transports wrapped.

use std::sync::{Arc, Mutex};

use opentelemetry::trace::{FutureExt, SpanKind};
use rmcp::{
    ErrorData, RoleClient, RoleServer, ServerHandler, ServiceExt as _,
    model::{
        CallToolRequest, CallToolRequestParams, CallToolResponse, CallToolResult, GetPromptRequestParams, PingRequest,
        ReadResourceRequestParams, RequestMetaObject, RequestParamsMeta,
    },
    service::{PeerRequestOptions, RequestContext, RunningService},
    transport::Transport,
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tower::BoxError;
use tower_genai::{Agent, Config, ContentMode, Mcp, Scope, Tool, current_context};

use crate::{TestResult, support::*};

#[derive(Clone)]
struct Server {
    mcp: Mcp,
    recorder: Recorder,
    /// The `_meta` of the latest call.
    meta: Arc<Mutex<RequestMetaObject>>,
    /// What `StreamableHttpService` would add to each request.
    http: Option<http::request::Parts>,
}

impl Server {
    async fn run_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        match &*params.name {
            "summarise" => {
                spend(&self.recorder.config(), 9, 2).await.unwrap();
                Ok(CallToolResult::success(Vec::new()).into())
            }
            "spawn" => {
                let config = self.recorder.config();
                let work = async move { spend(&config, 9, 2).await.unwrap() };
                tokio::spawn(work.with_context(self.mcp.context_of(&context))).await.unwrap();
                Ok(CallToolResult::success(Vec::new()).into())
            }
            "refuse" => Ok(CallToolResult::error(Vec::new()).into()),
            "stop" => {
                context.ct.cancel();
                Err(ErrorData::internal_error("SECRET", None))
            }
            "crash" => Err(ErrorData::internal_error("SECRET", None)),
            "hang" => std::future::pending().await,
            _ => Err(ErrorData::invalid_params("SECRET", None)),
        }
    }
}

impl ServerHandler for Server {
    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        *self.meta.lock().unwrap() = context.meta.clone();
        self.http.clone().map(|http| context.extensions.insert(http));
        if params.name == "ping_back" {
            context.peer.send_request(PingRequest::default().into()).await.unwrap();
        }
        self.mcp.serve(params, context, |params, context| self.run_tool(params, context)).await
    }
}

struct Link {
    mcp: Mcp,
    client: RunningService<RoleClient, ()>,
    server: Server,
    serving: tokio::task::JoinHandle<()>,
}

impl Link {
    async fn internal(config: Config) -> Result<Self, BoxError> {
        let (transport, server, serving) = Self::serve()?;
        let mcp = Mcp::new().transport("pipe").internal(true).config(config.clone());
        let client = ().serve(mcp.wrap(transport)).await?;
        Ok(Self { mcp, client, server, serving })
    }

    fn serve() -> Result<(tokio::io::DuplexStream, Server, tokio::task::JoinHandle<()>), BoxError> {
        let ((near, far), recorder) = (tokio::io::duplex(4096), Recorder::new());
        let mcp = Mcp::new().record_baggage(["project"])?.config(recorder.config());
        let server = Server { mcp, recorder, meta: Arc::default(), http: None };
        let starting = server.clone().serve(server.mcp.wrap(far));
        Ok((near, server, tokio::spawn(async { _ = starting.await.unwrap().waiting().await })))
    }

    async fn call(&self, params: CallToolRequestParams) -> Result<CallToolResult, BoxError> {
        let Self { mcp, client, .. } = self;
        let result = mcp.request(params, |params| client.call_tool(params)).await;
        Ok(result?)
    }

    /// Gives the server, once both ends have ended all their spans.
    async fn close(self) -> Result<Server, BoxError> {
        self.client.cancel().await?;
        self.serving.await?;
        Ok(self.server)
    }
}

fn named(tool: &'static str) -> CallToolRequestParams {
    CallToolRequestParams::new(tool)
}

/// The labels of the one series of this method.
fn labels(recorder: &Recorder, metric: &str, method: &str) -> Value {
    let mut points = recorder.metric(metric);
    points.retain(|point| point.attributes["mcp.method.name"] == method);
    assert_eq!(points.iter().map(|point| point.count).collect::<Vec<_>>(), [1]);
    json!(points[0].attributes)
}

#[tokio::test]
async fn a_tools_own_span_is_the_clients_and_the_server_continues_it() -> TestResult {
    let recorder = Recorder::new();
    let link = Link::internal(recorder.config()).await?;
    let tool = async { Tool::new("summarise").config(recorder.config()).run(link.call(named("summarise"))).await };
    Scope::new().attribute("project", "p").attribute("plan", "gold").run(tool).await?;
    let server = link.close().await?;

    let (sent, served) = (recorder.span("execute_tool summarise"), server.recorder.span("tools/call summarise"));
    let chat = server.recorder.span("chat");
    assert!(recorder.named("tools/call").is_empty() && served.is_child_of(&sent) && chat.is_child_of(&served));
    assert_eq!((&served.span_kind, served.tokens("tower_genai.usage")), (&SpanKind::Server, (9, 2)));
    chat.assert(json!({"project": "p", "plan": null}));
    let version = sent.get("mcp.protocol.version");
    assert!(version.is_string() && sent.get("jsonrpc.request.id").is_string());
    assert_eq!(served.get("jsonrpc.request.id"), sent.get("jsonrpc.request.id"));
    assert!(!server.meta.lock().unwrap().keys().any(|key| key.contains("tower-genai")));

    let mut expected = json!({
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": version,
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "summarise",
    });
    served.assert(expected.clone());
    assert_eq!(labels(&server.recorder, "mcp.server.operation.duration", "tools/call"), expected);
    expected["network.transport"] = json!("pipe");
    sent.assert(expected.clone());
    assert_eq!(labels(&recorder, "mcp.client.operation.duration", "tools/call"), expected);
    for (recorder, metric) in
        [(&recorder, "mcp.client.session.duration"), (&server.recorder, "mcp.server.session.duration")]
    {
        let [session] = &recorder.metric(metric)[..] else { panic!("no {metric}") };
        assert_eq!((session.count, &session.attributes["mcp.protocol.version"]), (1, &version));
        assert!(!session.attributes.contains_key("error.type"));
    }
    Ok(())
}

#[tokio::test]
async fn every_method_has_a_span_at_each_end_whichever_end_sends_it() -> TestResult {
    let recorder = Recorder::new();
    let link = Link::internal(recorder.config()).await?;
    let steps = async {
        let Link { mcp, client, .. } = &link;
        _ = mcp.request(GetPromptRequestParams::new("greet"), |params| client.get_prompt(params)).await;
        let resource = ReadResourceRequestParams::new("https://me:SECRET@files.example/a?key=SECRET");
        _ = mcp.request(resource, |params| client.read_resource(params)).await;
        _ = link.call(named("ping_back")).await;
        _ = client.list_tools(None).await;
    };
    Agent::new("helper").config(recorder.config()).run_infallible(steps).await;
    let server = link.close().await?;

    for (name, is_the_agents) in [
        ("initialize", false),
        ("notifications/initialized", false),
        ("tools/list", false),
        ("prompts/get greet", true),
        ("resources/read", true),
        ("tools/call ping_back", true),
    ] {
        let (sent, served) = (recorder.span(name), server.recorder.span(name));
        assert_eq!((&sent.span_kind, &served.span_kind), (&SpanKind::Client, &SpanKind::Server));
        assert!(served.is_child_of(&sent) && sent.get("mcp.protocol.version").is_string(), "{name}");
        assert_eq!(sent.is_child_of(&recorder.span("invoke_agent")), is_the_agents, "{name}");
        assert_eq!(sent.get("tower_genai.interrupted"), Value::Null, "{name}");
    }
    recorder.span("prompts/get").assert(json!({"gen_ai.prompt.name": "greet", "gen_ai.operation.name": null}));
    server.recorder.span("resources/read").assert(json!({"mcp.resource.uri": "https://files.example/a"}));
    assert!(recorder.span("ping").is_child_of(&server.recorder.span("ping")));
    assert_eq!(labels(&recorder, "mcp.server.operation.duration", "ping")["network.transport"], "pipe");
    assert!(!(recorder.everything() + &server.recorder.everything()).contains("SECRET"));
    Ok(())
}

#[tokio::test]
async fn a_reply_fails_the_spans_with_no_code_to_match_it() -> TestResult {
    for (tool, code, at_client, at_server) in [
        ("refuse", None, "tool_error", Some("tool_error")),
        ("crash", Some("-32603"), "-32603", Some("-32603")),
        ("unknown", Some("-32602"), "-32602", None),
    ] {
        let recorder = Recorder::new();
        let link = Link::internal(recorder.config()).await?;
        _ = Tool::new(tool).config(recorder.config()).run(link.call(named(tool))).await;
        let server = link.close().await?.recorder;
        for (recorder, span, metric, error_type) in [
            (&recorder, "execute_tool", "mcp.client.operation.duration", Some(at_client)),
            (&server, "tools/call", "mcp.server.operation.duration", at_server),
        ] {
            recorder.span(span).assert(json!({"rpc.status_code": code, "error.type": error_type}));
            let labels = labels(recorder, metric, "tools/call");
            assert_eq!(json!([labels["rpc.status_code"], labels["error.type"]]), json!([code, error_type]));
            assert!(!recorder.everything().contains("SECRET"));
        }
    }
    Ok(())
}

#[tokio::test]
async fn requests_at_once_keep_their_own_callers() -> TestResult {
    let recorder = Recorder::new();
    let link = Link::internal(recorder.config()).await?;
    let for_project = |project, tool| Scope::new().attribute("project", project).run(link.call(named(tool)));
    tokio::try_join!(for_project("a", "summarise"), for_project("b", "refuse"))?;
    let server = link.close().await?;
    for recorder in [&recorder, &server.recorder] {
        recorder.span("tools/call summarise").assert(json!({"project": "a", "error.type": null}));
        recorder.span("tools/call refuse").assert(json!({"project": "b", "error.type": "tool_error"}));
    }
    Ok(())
}

#[tokio::test]
async fn content_is_captured_only_for_a_caller_that_is_known_not_to_have_opted_out() -> TestResult {
    let recorder = Recorder::new();
    let link = Link::internal(recorder.config().capture_content(ContentMode::SpanOnly)).await?;
    let params = |text| named("summarise").with_arguments(json!({"text": text}).as_object().unwrap().clone());
    let private = Agent::new("private").config(Config::new().capture_content(ContentMode::NoContent));
    private.run(link.call(params("SECRET"))).await?;
    link.client.call_tool(params("SECRET")).await?;
    assert_eq!(recorder.named("tools/call").len(), 2);
    assert!(!recorder.everything().contains("SECRET"));

    recorder.take_spans();
    Scope::new().user("u").run(link.call(params("public"))).await?;
    assert_eq!(recorder.only_span().json("gen_ai.tool.call.arguments"), json!({"text": "public"}));
    assert_eq!(recorder.only_span().json("gen_ai.tool.call.result")["content"], json!([]));

    recorder.take_spans();
    link.call(params("bare")).await?;
    assert_eq!(recorder.only_span().json("gen_ai.tool.call.arguments"), json!({"text": "bare"}));
    Ok(())
}

#[tokio::test]
async fn with_telemetry_off_nothing_is_added_and_an_outside_peer_gets_no_baggage() -> TestResult {
    let (transport, server, serving) = Link::serve()?;
    let mcp = Mcp::new();
    let link = Link { client: ().serve(mcp.wrap(transport)).await?, mcp, server, serving };
    let mut params = named("summarise");
    params.set_baggage("theirs=1");
    params.meta_or_default().insert("com.example/other".into(), 1.into());
    Scope::new().attribute("project", "p").run(link.call(params)).await?;
    let meta = link.close().await?.meta.lock().unwrap().clone();
    let keys: Vec<_> = meta.keys().filter(|key| !key.starts_with("io.modelcontextprotocol/")).collect();
    assert_eq!(keys.len(), 2, "{keys:?}");
    assert!(meta.contains_key("com.example/other") && meta.contains_key("progressToken"));
    Ok(())
}

#[tokio::test]
async fn a_cancelled_request_is_interrupted_at_both_ends() -> TestResult {
    let recorder = Recorder::new();
    let link = Link::internal(recorder.config()).await?;
    let request = CallToolRequest::new(named("hang")).into();
    link.client.send_cancellable_request(request, PeerRequestOptions::no_options()).await?.cancel(None).await?;
    // Messages are read in order, so by this reply the server has seen the cancellation.
    link.call(named("summarise")).await?;
    for recorder in [&recorder, &link.server.recorder] {
        recorder.span("tools/call hang").assert(json!({"tower_genai.interrupted": true, "error.type": null}));
    }
    Ok(())
}

#[tokio::test]
async fn a_peer_that_leaves_without_answering_fails_the_request_and_the_session() -> TestResult {
    let (recorder, (near, far)) = (Recorder::new(), tokio::io::duplex(4096));
    let leave = async {
        let mut far = BufReader::new(far);
        far.read_line(&mut String::new()).await?;
        far.shutdown().await
    };
    let (client, left) = tokio::join!(().serve(Mcp::new().config(recorder.config()).wrap(near)), leave);
    assert!(client.is_err() && left.is_ok());
    assert_eq!(recorder.only_span().error_type().as_deref(), Some("connection_closed"));
    assert_eq!(recorder.metric("mcp.client.session.duration")[0].attributes["error.type"], "connection_closed");
    Ok(())
}

#[tokio::test]
async fn a_request_shares_only_the_span_of_a_tool_that_stands_for_it_alone() -> TestResult {
    let recorder = Recorder::new();
    let link = Link::internal(recorder.config()).await?;
    let (tool, call) = (|name| Tool::new(name).config(recorder.config()), |name| link.call(named(name)));

    link.mcp.serve_tool(&serde_json::Map::new(), tool("summarise"), |_| call("summarise")).await?;
    assert!(recorder.span("tools/call summarise").is_child_of(&recorder.span("execute_tool summarise")));
    labels(&recorder, "mcp.server.operation.duration", "tools/call");

    tool("refuse").run(async { Agent::new("inner").run(call("refuse")).await }).await?;
    recorder.span("execute_tool refuse").assert(json!({"error.type": null, "mcp.method.name": null}));
    recorder.span("tools/call refuse").assert(json!({"error.type": "tool_error"}));

    recorder.take_spans();
    _ = tool("fan").run_infallible(async { tokio::join!(call("fan"), call("fan"), call("fan")) }).await;
    assert_eq!(recorder.named("tools/call").len(), 2);

    recorder.take_spans();
    _ = tool("two words").run_infallible(async { (call("two words").await, call("two words").await) }).await;
    recorder.only_span().assert(json!({"mcp.method.name": "tools/call"}));
    Ok(())
}

/// A client's wrapped transport, and its peer's end of the wire.
fn bare(recorder: &Recorder) -> (impl Transport<RoleClient, Error = std::io::Error> + use<>, tokio::io::DuplexStream) {
    let (near, far) = tokio::io::duplex(1 << 20);
    (Mcp::new().config(recorder.config()).wrap(near), far)
}

fn message<T: serde::de::DeserializeOwned>(mut fields: Value) -> T {
    fields["jsonrpc"] = json!("2.0");
    serde_json::from_value(fields).unwrap()
}

async fn deliver(near: &mut impl Transport<RoleClient>, far: &mut tokio::io::DuplexStream, fields: Value) {
    far.write_all(format!("{}\n", message::<Value>(fields)).as_bytes()).await.unwrap();
    near.receive().await.unwrap();
}

#[tokio::test]
async fn a_reply_may_have_its_requests_number_as_a_string() -> TestResult {
    let recorder = Recorder::new();
    let (mut near, mut far) = bare(&recorder);
    near.send(message(json!({"id": 1, "method": "ping"}))).await?;
    deliver(&mut near, &mut far, json!({"id": "1", "error": {"code": -32603, "message": ""}})).await;
    recorder.only_span().assert(json!({"error.type": "-32603"}));
    Ok(())
}

#[tokio::test]
async fn junk_notifications_take_neither_a_methods_series_nor_the_agreed_version() -> TestResult {
    let recorder = Recorder::new();
    let (mut near, mut far) = bare(&recorder);
    near.send(message(json!({"id": 0, "method": "initialize"}))).await?;
    let agreed =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}});
    deliver(&mut near, &mut far, json!({"id": 0, "result": agreed})).await;
    for number in 0..120 {
        let params = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "junk"}});
        deliver(&mut near, &mut far, json!({"method": format!("junk/{number}"), "params": params})).await;
    }
    near.send(message(json!({"method": "acme/real"}))).await?;
    assert_eq!(labels(&recorder, "mcp.client.operation.duration", "acme/real")["mcp.protocol.version"], "2025-06-18");
    Ok(())
}

#[tokio::test]
async fn rmcps_timeout_fails_the_senders_span() -> TestResult {
    let recorder = Recorder::new();
    let link = Link::internal(recorder.config()).await?;
    let options = PeerRequestOptions::with_timeout(std::time::Duration::from_millis(10));
    let request = link.client.send_request_with_option(CallToolRequest::new(named("hang")).into(), options).await?;
    assert!(request.await_response().await.is_err());
    // The cancellation may be written from another task.
    while recorder.named("tools/call").is_empty() {
        tokio::task::yield_now().await;
    }
    assert_eq!(labels(&recorder, "mcp.client.operation.duration", "tools/call")["error.type"], "timeout");
    Ok(())
}

#[tokio::test]
async fn an_evicted_request_is_not_measured() -> TestResult {
    let recorder = Recorder::new();
    let (mut near, _far) = bare(&recorder);
    for id in 0..1025 {
        near.send(message(json!({"id": id, "method": "ping"}))).await?;
    }
    recorder.span("ping").assert(json!({"tower_genai.interrupted": true, "jsonrpc.request.id": "0"}));
    assert!(recorder.metric("mcp.client.operation.duration").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_handshake_that_cannot_be_written_fails_the_session() {
    let recorder = Recorder::new();
    let (near, far) = bare(&recorder);
    drop(far);
    assert!(().serve(near).await.is_err());
    let session = &recorder.metric("mcp.client.session.duration")[0];
    assert_eq!(session.attributes["error.type"], recorder.only_span().get("error.type"));
}

#[tokio::test]
async fn rmcps_timeout_names_the_failure_of_a_tool_that_ends_before_the_cancellation_is_written() -> TestResult {
    let recorder = Recorder::new();
    let timeout = || rmcp::ServiceError::Timeout { timeout: std::time::Duration::from_secs(1) };
    _ = Tool::new("plain").config(recorder.config()).run_sync(|| Err::<(), _>(timeout()));
    _ = Tool::new("boxed").config(recorder.config()).run_sync(|| Err::<(), BoxError>(timeout().into()));
    _ = Tool::new("closed").config(recorder.config()).run_sync(|| Err::<(), _>(rmcp::ServiceError::TransportClosed));
    for (tool, error_type) in [("plain", "timeout"), ("boxed", "timeout"), ("closed", "connection_closed")] {
        recorder.span(&format!("execute_tool {tool}")).assert(json!({"error.type": error_type}));
    }
    Ok(())
}

/// Calls one tool of a server that has no wrapped transport, as if over HTTP from the tenant `acme`.
async fn call_over_http(tool: &'static str) -> Result<(Recorder, Recorder), BoxError> {
    let request = http::Request::post("/mcp").header("mcp-session-id", "m-1");
    let mut request = request.header("mcp-protocol-version", "2025-11-25").body(())?;
    let carry = async {
        request.extensions_mut().insert(current_context());
    };
    Scope::new().attribute("tenant", "acme").run(carry).await;
    let ((near, far), of_client, recorder) = (tokio::io::duplex(4096), Recorder::new(), Recorder::new());
    let (mcp, http) = (Mcp::new().config(recorder.config()), Some(request.into_parts().0));
    let server = Server { mcp, recorder, meta: Arc::default(), http };
    let starting = server.clone().serve(far);
    let serving = tokio::spawn(async { _ = starting.await.unwrap().waiting().await });
    let mcp = Mcp::new().config(of_client.config());
    let link = Link { client: ().serve(mcp.wrap(near)).await?, mcp, server, serving };
    let is_measured = async {
        while link.server.recorder.named("tools/call").is_empty() || tool != "stop" {
            tokio::task::yield_now().await;
        }
    };
    // A cancelled request may get no reply.
    tokio::select! {
        _ = link.call(named(tool)) => {}
        () = is_measured => {}
    }
    Ok((of_client, link.close().await?.recorder))
}

#[tokio::test]
async fn a_handler_with_no_wrapped_transport_makes_its_requests_span_in_the_http_requests_scope() -> TestResult {
    for tool in ["summarise", "spawn"] {
        let (client, server) = call_over_http(tool).await?;
        let (served, chat) = (server.span("tools/call"), server.span("chat"));
        assert!(served.is_child_of(&client.span("tools/call")) && chat.is_child_of(&served));
        assert_eq!((&served.span_kind, served.tokens("tower_genai.usage")), (&SpanKind::Server, (9, 2)));
        chat.assert(json!({"tenant": "acme"}));
        let expected = json!({
            "mcp.method.name": "tools/call",
            "mcp.protocol.version": "2025-11-25",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "network.transport": "tcp",
            "network.protocol.name": "http",
        });
        assert_eq!(labels(&server, "mcp.server.operation.duration", "tools/call"), expected);
        served.assert(expected);
        served.assert(json!({"mcp.session.id": "m-1", "jsonrpc.request.id": "1", "tower_genai.interrupted": null}));
    }
    Ok(())
}

#[tokio::test]
async fn such_a_handlers_span_ends_as_a_transports_would() -> TestResult {
    for (tool, code, error_type, interrupted) in [
        ("refuse", None, Some("tool_error"), None),
        ("crash", Some("-32603"), Some("-32603"), None),
        ("unknown", Some("-32602"), None, None),
        ("stop", None, None, Some(true)),
    ] {
        let (_, server) = call_over_http(tool).await?;
        let expected =
            json!({"rpc.status_code": code, "error.type": error_type, "tower_genai.interrupted": interrupted});
        server.only_span().assert(expected);
        assert!(!server.everything().contains("SECRET"));
    }
    Ok(())
}
