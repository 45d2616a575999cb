//! The span of each level, around work that costs nothing.

use std::{
    fmt::Debug,
    future::{Ready, ready},
    hint::black_box,
};

use futures_util::{Stream, StreamExt, stream};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_genai::{
    Agent, AgentLayer, CompactionLayer, Config, ModelCall, ModelCallLayer, Node, NodeLayer, Retrieval, RetrievalLayer,
    Tool, ToolLayer, Workflow, WorkflowLayer,
    model::{ModelResponse, Usage},
};

use super::{Options, bodies::ours, sdk_span, table};
use crate::support::{
    layers,
    provider::Provider,
    timing::{Batch, Probe, run},
    workloads,
};

fn work((): ()) -> Ready<Result<(), String>> {
    ready(Ok(()))
}

pub fn levels(options: &Options) {
    let work = service_fn(work);
    let model_call = ModelCallLayer::from_fn(|()| ModelCall::chat("candle", "phi-4")).on_response(|(), call| {
        call.response(ModelResponse::default().usage(Usage::new(12, 30)));
    });
    let block = || run(Agent::new("researcher").run(self::work(()))).expect("no error");
    let alone = vec![
        sdk_span::level_floor(),
        level("invoke_agent", AgentLayer::new("researcher").layer(work)),
        Probe::total("`invoke_agent`, around a block", Batch::new(1, 1, block)),
        level("execute_tool", ToolLayer::from_fn(|()| Tool::new("search").call_id("call_1")).layer(work)),
        level("invoke_workflow", WorkflowLayer::new(Workflow::new("triage")).layer(work)),
        level("node", NodeLayer::new(Node::new("n1", "classify")).layer(work)),
        level("retrieval", RetrievalLayer::new(Retrieval::new().top_k(3)).layer(work)),
        level("compact_messages", CompactionLayer::new().layer(work)),
        level("chat", model_call.layer(work)),
        streamed_agent(),
    ];
    table(options, [alone, nested()]);
}

fn level(name: &str, mut service: impl Service<(), Error: Debug> + 'static) -> Probe {
    let call = move || drop(black_box(run(async { service.ready().await?.call(()).await }).expect("no error")));
    let mut batch = Batch::new(1, 1, call);
    let span = batch.spans().remove(0);
    assert!(span.name.starts_with(name), "`{}` is not a {name} span", span.name);
    Probe::total(format!("`{name}`"), batch)
}

fn streamed_agent() -> Probe {
    fn read(mut items: impl Stream + Unpin) {
        while black_box(run(items.next())).is_some() {}
    }
    let items = || stream::iter(0..1_000);
    let mut agent = AgentLayer::new("researcher").stream().layer(service_fn(move |()| ready(Ok::<_, String>(items()))));
    let with = move || read(run(async { agent.ready().await?.call(()).await }).expect("no error"));
    Probe::added(
        "`invoke_agent`, streaming 1,000 items",
        Batch::new(1, 1, with),
        Batch::new(1, 0, move || read(items())),
    )
}

/// Usage climbs to every level above the call.
fn nested() -> Vec<Probe> {
    let small = workloads::small();
    let provider = Provider::new(&small);
    let chat = layers::three(&Config::new()).layer(provider.clone());
    let run = WorkflowLayer::new(Workflow::new("triage")).http_body().layer(
        NodeLayer::new(Node::new("n1", "classify"))
            .http_body()
            .layer(AgentLayer::new("researcher").http_body().layer(chat)),
    );
    let mut with = layers::batch(&provider, 4, run);
    for _ in small.iter() {
        let spans = with.spans();
        assert_eq!(spans[3].get("tower_genai.usage.input_tokens"), spans[0].get("gen_ai.usage.input_tokens"));
    }
    vec![
        ours("1 KB call", &small),
        Probe::added("the same in an agent, a node and a workflow", with, layers::bare(&small)),
    ]
}
