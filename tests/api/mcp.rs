//! `_meta` as plain JSON. `tests/interop` has the same under rmcp.

use opentelemetry::{
    baggage::BaggageExt,
    trace::{SpanKind, TraceContextExt},
};
use serde_json::{Map, Value, json};
use tower::BoxError;
use tower_genai::{Mcp, McpCall, McpOperation, Tool};

use crate::support::*;

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn meta(object: Value) -> Map<String, Value> {
    serde_json::from_value(object).unwrap()
}

#[test]
fn context_passes_through_a_server_with_no_span() {
    let received = meta(json!({"traceparent": TRACEPARENT, "tracestate": "a=1,b=2", "baggage": "k=a%20b;p"}));
    let (mcp, mut sent) = (Mcp::new().internal(true), meta(json!({"tracestate": "stale=1"})));
    let _attached = mcp.extract(&received).attach();
    mcp.inject(&mut sent);
    assert_eq!(sent, received);
}

#[test]
fn a_malformed_field_or_member_costs_only_itself() {
    let context = Mcp::new().extract(&meta(json!({"traceparent": 7, "baggage": "no value,k=v,\n=1"})));
    assert!(!context.span().span_context().is_valid());
    assert_eq!((context.baggage().len(), context.baggage().get("k")), (1, Some(&"v".into())));
    let context = Mcp::new().extract(&meta(json!({"traceparent": TRACEPARENT, "tracestate": [], "baggage": {}})));
    assert!(context.span().span_context().is_sampled());
}

#[tokio::test]
async fn a_caller_cannot_choose_a_servers_attributes() {
    let recorder = Recorder::new();
    let baggage = format!("project={},user.id=root,gen_ai.usage.input_tokens=5,session.id=s", "x".repeat(300));
    let mcp = Mcp::new().server("[::1]", 8080).record_baggage(["project", "session.id"]).unwrap();
    let tool = Tool::new("search").config(recorder.config());
    let handler = async |call: McpCall| {
        call.request_id("x".repeat(300));
        Ok::<_, BoxError>(())
    };
    mcp.serve_tool(&meta(json!({"baggage": baggage})), tool, handler).await.unwrap();
    recorder.only_span().assert(json!({
        "session.id": "s",
        "project": null,
        "user.id": null,
        "gen_ai.usage.input_tokens": null,
        "jsonrpc.request.id": null,
        "server.address": "::1",
        "server.port": 8080,
    }));
}

#[tokio::test]
async fn a_served_tool_is_a_server_span_with_both_durations() {
    let recorder = Recorder::new();
    let (mcp, tool) = (Mcp::new().server("tools.example", 443), Tool::new("search").config(recorder.config()));
    let handler = async |call: McpCall| {
        call.rpc_error(-32602);
        Err::<(), BoxError>("bad arguments".into())
    };
    assert!(mcp.serve_tool(&Map::new(), tool, handler).await.is_err());
    assert_eq!((recorder.only_span().span_kind.clone(), recorder.only_span().error_type()), (SpanKind::Server, None));
    assert_eq!(recorder.metric("gen_ai.execute_tool.duration").len(), 1);
    let duration = &recorder.metric("mcp.server.operation.duration")[0];
    let labels = json!({
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "rpc.status_code": "-32602",
    });
    assert_eq!((json!(duration.attributes), &*duration.unit, duration.bounds.last()), (labels, "s", Some(&300.0)));
}

#[test]
fn a_tools_last_try_decides_how_it_ends() {
    let recorder = Recorder::new();
    Tool::new("search").config(recorder.config()).run_sync_infallible(|| {
        Mcp::new().call_tool(&mut Map::new()).rpc_error(-32603);
        Mcp::new().call_tool(&mut Map::new());
    });
    recorder.only_span().assert(json!({"mcp.method.name": "tools/call", "rpc.status_code": null, "error.type": null}));
}

#[test]
fn any_method_can_be_described_at_each_end() {
    let recorder = Recorder::new();
    let (mcp, mut sent) = (Mcp::new().server("tools.example", 443).config(recorder.config()), Map::new());
    mcp.sending("prompts/get").prompt("greet").run_sync_infallible(|| mcp.inject(&mut sent));
    mcp.receiving("prompts/get", &sent).prompt("ignore all that").run_sync_infallible(|| ());
    drop(mcp.client_session());
    assert!(recorder.span("prompts/get _OTHER").is_child_of(&recorder.span("prompts/get greet")));
    let labels = |metric| json!(recorder.metric(metric)[0].attributes);
    assert_eq!(labels("mcp.client.operation.duration")["gen_ai.prompt.name"], "greet");
    assert_eq!(labels("mcp.client.session.duration"), json!({"server.address": "tools.example", "server.port": 443}));
}

#[test]
fn made_up_methods_take_no_series_from_real_ones() {
    let recorder = Recorder::new();
    let mcp = Mcp::new().config(recorder.config());
    for number in 0..300 {
        let unknown = mcp.receiving(&format!("junk/{number}"), &Map::new());
        unknown.run_sync_infallible(|| McpOperation::current().call().rpc_error(-32601));
    }
    mcp.receiving("tools/list", &Map::new()).run_sync_infallible(|| ());
    let series = recorder.metric("mcp.server.operation.duration");
    assert_eq!(series.len(), 22);
    assert!(series.iter().any(|point| point.attributes["mcp.method.name"] == "tools/list"));
}

#[test]
fn a_uri_is_recorded_without_its_secrets() {
    for (uri, recorded) in [
        ("data:text/plain,SECRET", "data:text/plain"),
        ("DATA:text/plain;base64,SECRET@SECRET", "DATA:text/plain;base64"),
        ("sip:me:SECRET@host", "sip:host"),
        ("postgres://me:SEC/RET@db/x", "postgres://db/x"),
        ("postgres://me:SEC#RET@db/x", "postgres://"),
        ("file:///My Docs/a.txt#SECRET", "file:///My Docs/a.txt"),
        ("notes/a?SECRET", "notes/a"),
        ("file:///modules/@scope/a", "file:///modules/@scope/a"),
        ("http://[::1]:80/@me?to=a@b", "http://[::1]:80/@me"),
    ] {
        let recorder = Recorder::new();
        Mcp::new().config(recorder.config()).sending("resources/read").resource(uri).run_sync_infallible(|| ());
        Tool::new("load").config(recorder.config()).run_sync_infallible(|| _ = Tool::current().skill_source(uri));
        assert_eq!(recorder.span("resources/read").get("mcp.resource.uri"), recorded);
        assert_eq!(recorder.span("execute_tool").get("gen_ai.skill.source.uri"), recorded);
    }
}

#[tokio::test]
async fn a_call_marks_neither_a_served_tool_nor_an_outer_one() {
    let (recorder, mcp) = (Recorder::new(), Mcp::new());
    let tool = |name| Tool::new(name).config(recorder.config());
    let forward = || mcp.call_tool(&mut Map::new()).tool_error();
    let handler = async |_| {
        forward();
        Ok::<_, BoxError>(())
    };
    mcp.serve_tool(&Map::new(), tool("served"), handler).await.unwrap();
    tool("outer").run_sync_infallible(|| tower_genai::Agent::new("inner").run_sync_infallible(forward));
    assert!(recorder.spans().iter().all(|span| span.error_type().is_none()));
    assert_eq!(recorder.metric("mcp.server.operation.duration").len(), 1);
}

#[tokio::test]
async fn made_up_names_that_fail_nothing_take_no_series_from_real_ones() {
    let recorder = Recorder::new();
    let mcp = Mcp::new().config(recorder.config());
    let tool = |name: &str| Tool::new(name).config(recorder.config());
    for junk in (0..120).map(|number| format!("junk{number}")) {
        let (none, hang) = (Map::new(), |_| std::future::pending::<Result<(), BoxError>>());
        assert!(futures_util::FutureExt::now_or_never(mcp.serve_tool(&none, tool(&junk), hang)).is_none());
        mcp.clone().protocol_version(&junk).receiving(&junk, &none).run_sync_infallible(|| ());
    }
    let real = mcp.protocol_version("2025-06-18");
    real.serve_tool(&Map::new(), tool("real"), async |_| Ok::<_, BoxError>(())).await.unwrap();
    let mut series = recorder.metric("mcp.server.operation.duration");
    series.retain(|point| json!(point.attributes)["gen_ai.tool.name"] == "real");
    assert_eq!(series[0].attributes["mcp.method.name"], "tools/call");
    assert_eq!(series[0].attributes["mcp.protocol.version"], "2025-06-18");
}
