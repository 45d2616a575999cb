//! The scope and the totals survive everyday `tracing` code, and a response's body.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::try_join_all;
use opentelemetry::{context::FutureExt, trace::TracerProvider};
use serde_json::json;
use tower::{BoxError, ServiceBuilder};
use tower_genai::{Agent, ChatLayer, Config, ModelCall, Scope, Tool};
use tracing::{Instrument, info_span, subscriber::DefaultGuard};
use tracing_subscriber::{EnvFilter, Layer, layer::SubscriberExt};

use crate::support::*;

/// The application's set-up. `filter` applies to all layers, or with `per_layer` to OpenTelemetry's alone.
fn bridge(recorder: &Recorder, filter: &str, per_layer: bool) -> DefaultGuard {
    let bridge = tracing_opentelemetry::layer().with_tracer(recorder.tracer_provider.tracer("app"));
    let [all, own] = if per_layer { ["trace", filter] } else { [filter, "trace"] }.map(EnvFilter::new);
    let logs = tracing_subscriber::fmt::layer().json().with_writer(io::sink);
    tracing::subscriber::set_default(tracing_subscriber::registry().with(all).with(bridge.with_filter(own)).with(logs))
}

const FILTERS: [(&str, bool); 3] = [("info", false), ("api=info", false), ("api=info", true)];

async fn call(tokens: u64) -> Result<(), BoxError> {
    tokio::time::sleep(Duration::from_millis(tokens % 3)).await;
    spend(&Config::new(), tokens, 1).await
}

async fn search() -> Result<(), BoxError> {
    tracing::info!("found");
    Ok(())
}

/// Runs ten scopes at once in one request. Each is billed its own number of tokens, and must get just those.
async fn assert_each_scope_gets_its_own<F>(recorder: &Recorder, config: Config, run: impl Fn(Agent, u64) -> F)
where
    F: Future<Output = Result<(), BoxError>>,
{
    let scope = |tokens: u64| Scope::new().attribute("expected", tokens as i64).config(config.clone());
    let handler = async { try_join_all((1..=10).map(|tokens| scope(tokens).run(run(Agent::new("a"), tokens)))).await };
    handler.instrument(info_span!("request")).await.unwrap();

    let (agents, chats) = (recorder.named("invoke_agent"), recorder.named("chat"));
    assert_eq!((agents.len(), chats.len(), recorder.records().len()), (10, 10, 10));
    agents.iter().for_each(|agent| agent.assert(json!({"tower_genai.usage.input_tokens": agent.get("expected")})));
    chats.iter().for_each(|chat| chat.assert(json!({"gen_ai.usage.input_tokens": chat.get("expected")})));
    for record in recorder.records() {
        assert_eq!(record.scope.get("expected"), Some(&(record.input_tokens() as i64).into()));
    }
}

#[tokio::test]
async fn a_span_that_was_made_before_the_agent_hides_nothing() {
    for (filter, per_layer) in FILTERS {
        let recorder = Recorder::new();
        let _subscriber = bridge(&recorder, filter, per_layer);
        let run = |agent: Agent, tokens| agent.run(call(tokens).instrument(info_span!("turn")));
        assert_each_scope_gets_its_own(&recorder, recorder.config(), run).await;
        let turns = recorder.named("turn");
        assert!(recorder.named("chat").iter().all(|chat| turns.iter().any(|turn| chat.is_child_of(turn))));
    }
}

fn spawning(agent: Agent, tokens: u64) -> impl Future<Output = Result<(), BoxError>> {
    agent.run(async move { tokio::spawn(call(tokens).in_current_span()).await? })
}

#[tokio::test]
async fn a_task_that_is_spawned_in_the_current_span_stays_in_its_agent() {
    for (filter, per_layer) in FILTERS {
        let recorder = Recorder::new();
        let _subscriber = bridge(&recorder, filter, per_layer);
        assert_each_scope_gets_its_own(&recorder, recorder.config(), spawning).await;
        let (request, agents) = (recorder.span("request"), recorder.named("invoke_agent"));
        assert!(agents.iter().all(|agent| agent.is_child_of(&request)) && recorder.spans().len() == 21);
        assert!(recorder.named("chat").iter().all(|chat| agents.iter().any(|agent| chat.is_child_of(agent))));
    }
}

#[tokio::test]
async fn with_two_providers_each_keeps_its_own_spans() {
    let (recorder, other) = (Recorder::new(), Recorder::new());
    let _subscriber = bridge(&other, "info", false);
    assert_each_scope_gets_its_own(&recorder, recorder.config().same_provider_as_tracing(false), spawning).await;
    assert!(!other.everything().contains("gen_ai."));
}

#[tokio::test]
async fn a_buffer_carries_the_level_and_the_innermost_scope_wins() {
    let recorder = Recorder::new();
    let _subscriber = bridge(&recorder, "info", false);
    let llm = ServiceBuilder::new().buffer(4).layer(ChatLayer::new()).service(Provider::billing(7, 3));
    let inner = |tenant| Scope::new().attribute("tenant", tenant).run(fetch(llm.clone(), chat_request()));
    let agent =
        Agent::new("a").config(recorder.config()).run(async { tokio::try_join!(inner("left"), inner("right")) });
    Scope::new().attribute("tenant", "none").run(agent).await.unwrap();

    let (agent, chats) = (recorder.span("invoke_agent"), recorder.named("chat"));
    assert!(chats.iter().all(|chat| chat.is_child_of(&agent) && chat.links.is_empty()));
    assert_eq!(chats.iter().map(|chat| chat.get("tenant")).collect::<Vec<_>>(), ["left", "right"]);
    assert_eq!(agent.tokens("tower_genai.usage"), (14, 6));
}

#[tokio::test]
async fn spawned_work_does_not_escape_the_budget_of_a_scope() {
    let (recorder, provider) = (Recorder::new(), Provider::billing(7, 3));
    let _subscriber = bridge(&recorder, "info", false);
    let sent_to = provider.clone();
    let spawning = async { tokio::spawn(async move { crate::budgets::ask(&sent_to).await }.in_current_span()).await? };
    let scoped = Scope::new().budget(tower_genai::Budget::new().calls(0)).run(spawning);
    crate::budgets::refusal(scoped.instrument(tracing::info_span!("request")).await);
    assert!(provider.requests().is_empty());
}

#[tokio::test]
async fn an_event_inside_a_tool_belongs_to_the_tools_span() {
    let recorder = Recorder::new();
    let _subscriber = bridge(&recorder, "api=info", false);
    let tool = Tool::new("search").config(recorder.config()).run(search());
    tool.instrument(info_span!("request")).await.unwrap();
    let events = |name| recorder.span(name).events.iter().map(|event| event.name.to_string()).collect::<Vec<_>>();
    assert_eq!((events("execute_tool search"), events("request")), (vec!["found".to_owned()], vec![]));
    recorder.span("execute_tool").assert(json!({"gen_ai.tool.name": "search", "code.file.path": null}));
}

#[tokio::test]
async fn with_only_a_log_subscriber_the_level_keeps_its_span_and_names_the_lines() {
    #[derive(Clone, Default)]
    struct Lines(Arc<Mutex<Vec<u8>>>);

    impl io::Write for Lines {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (recorder, lines) = (Recorder::new(), Lines::default());
    let writer = lines.clone();
    let _subscriber =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(move || writer.clone()).finish());
    let tool = Tool::new("search").config(recorder.config()).run(search());
    tool.await.unwrap();
    assert_eq!(recorder.only_span().instrumentation_scope.name(), "tower-genai");
    assert!(String::from_utf8_lossy(&lines.0.lock().unwrap()).contains("execute_tool search"));
}

#[tokio::test]
async fn a_span_that_was_made_before_the_agent_hides_nothing_beneath_a_buffer() {
    let recorder = Recorder::new();
    let _subscriber = bridge(&recorder, "info", false);
    let llm = ServiceBuilder::new().buffer(4).service_fn(|tokens| {
        let mut llm = tower::Layer::layer(&ChatLayer::new(), Provider::billing(tokens, 1));
        tower::Service::call(&mut llm, chat_request())
    });
    let run = |agent: Agent, tokens| {
        let call = tower::ServiceExt::oneshot(llm.clone(), tokens);
        let read = async { http_body_util::BodyExt::collect(call.await?.into_body()).await.map(drop) };
        agent.run(read.instrument(info_span!("turn")))
    };
    assert_each_scope_gets_its_own(&recorder, recorder.config(), run).await;
}

#[tokio::test]
async fn a_span_that_was_made_in_another_scope_does_not_move_the_bill_there() {
    let recorder = Recorder::new();
    let _subscriber = bridge(&recorder, "info", false);
    let shared = Scope::new().attribute("expected", 0).run(async { [info_span!("client")] }).await;
    let run = |agent: Agent, tokens| agent.run(call(tokens).instrument(shared[0].clone()));
    assert_each_scope_gets_its_own(&recorder, recorder.config(), run).await;
}

#[tokio::test]
async fn inside_such_a_span_our_current_context_carries_the_agent() {
    let recorder = Recorder::new();
    let _subscriber = bridge(&recorder, "info", false);
    let run = |agent: Agent, tokens| {
        let turn = async move { tokio::spawn(call(tokens).with_context(tower_genai::current_context())).await? };
        agent.run(turn.instrument(info_span!("turn")))
    };
    assert_each_scope_gets_its_own(&recorder, recorder.config(), run).await;
}

#[tokio::test]
async fn work_that_is_spawned_in_an_inner_scope_is_not_billed_to_the_outer_one() {
    let recorder = Recorder::new();
    let _subscriber = bridge(&recorder, "info", false);
    let inner = |name| Scope::new().user(name).run(async { tokio::spawn(call(1).in_current_span()).await? });
    let agent = Agent::new("a").config(recorder.config()).run(async { tokio::try_join!(inner("b"), inner("c")) });
    Scope::new().user("a").run(agent).await.unwrap();
    let mut users: Vec<_> = recorder.records().iter().map(|record| record.scope.user().unwrap().to_owned()).collect();
    users.sort();
    assert_eq!(users, ["b", "c"]);
}

#[tokio::test]
async fn a_described_call_around_a_spawned_one_counts_once() {
    use tower_genai::model::{ModelResponse, Usage};

    let recorder = Recorder::new();
    let _subscriber = bridge(&recorder, "info", false);
    let described = ModelCall::chat("openai", "m").config(recorder.config()).run(async {
        ModelCall::current().response(ModelResponse::default().usage(Usage::new(7, 1)));
        tokio::spawn(call(7).in_current_span()).await?
    });
    described.await.unwrap();
    assert_eq!([recorder.billed(), recorder.recorded()], [(7, 1); 2]);
}

#[test]
fn a_bridged_span_keeps_its_kind() {
    use opentelemetry::trace::SpanKind;

    let recorder = Recorder::new();
    let _subscriber = bridge(&recorder, "info", false);
    let mcp = tower_genai::Mcp::new().config(recorder.config().same_provider_as_tracing(true));
    mcp.sending("ping").run_sync_infallible(|| ());
    mcp.receiving("tools/list", &serde_json::Map::new()).run_sync_infallible(|| ());
    assert_eq!(recorder.span("ping").span_kind, SpanKind::Client);
    assert_eq!(recorder.span("tools/list").span_kind, SpanKind::Server);
}
