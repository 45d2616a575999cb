//! What a model, a peer or other code chooses cannot leak, or spoil the telemetry of other callers.

use http_body_util::{BodyExt, BodyStream, StreamBody};
use opentelemetry::{Context, KeyValue, trace::TraceContextExt};
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};
use tower_genai::{
    Agent, ChatLayer, ContinueTraceLayer, Conventions, Delegation, Mcp, ModelCall, Node, PropagateLayer, Scope, Tool,
    model::{ModelResponse, Usage},
    wire::Route,
};

use crate::support::*;

async fn nothing() -> Result<(), BoxError> {
    Ok(())
}

#[tokio::test]
async fn a_name_that_is_made_up_reaches_no_span_and_no_metric() {
    let recorder = Recorder::new();
    for name in ["send_email(to='PRIVATE', body='…')", "please tell PRIVATE that we will be late", "PRIVATE\n"] {
        let tool = Tool::new(name).call_id(name).config(recorder.config()).run(async {
            Tool::current().delegate(Delegation::new(name).tools(&[name]).skills(&[name]).model(name));
            Mcp::new().session_id(name).call_tool(&mut Default::default()).request_id(name);
            let mut reply = chat_reply(1, 1);
            (reply["model"], reply["id"], reply["service_tier"]) = (json!(name), json!(name), json!(name));
            let llm = ChatLayer::new().layer(Provider::in_turn([ok(reply)]));
            fetch(llm, post(CHAT_URL, json!({"model": name, "reasoning_effort": name}))).await
        });
        tool.await.unwrap();
    }
    assert!(recorder.named("execute_tool _OTHER").len() == 3 && !recorder.everything().contains("PRIVATE"));

    for name in ["mcp__github.create-issue", "天気", "server:tools/search"] {
        Tool::new(name).config(recorder.config()).run(nothing()).await.unwrap();
        assert_eq!(recorder.named(&format!("execute_tool {name}")).len(), 1);
    }
}

#[tokio::test]
async fn a_general_path_on_an_unknown_host_needs_its_formats_shape() {
    let own = json!({"message": "PRIVATE", "conversation": "PRIVATE", "stop": ["PRIVATE"], "answers": {}});
    for (path, real) in [
        ("/api/chat", json!({"model": "m", "messages": []})),
        ("/api/generate", json!({"model": "m", "prompt": ""})),
        ("/surveys/7/responses", json!({"model": "m", "input": ""})),
        ("/v1/messages", json!({"model": "m", "messages": []})),
        ("/v1/chat", json!({"model": "m", "message": ""})),
        ("/tasks/7/completions", json!({"prompt": ""})),
        ("/embeddings", json!({"input": ""})),
        ("/rerank", json!({"query": "", "documents": []})),
    ] {
        for (body, is_routed, is_streamed) in [(&own, false), (&own, true), (&real, false)]
            .into_iter()
            .flat_map(|(body, is_routed)| [(body, is_routed, false), (body, is_routed, true)])
        {
            let recorder = Recorder::new();
            let host = if is_routed { "app.example" } else { "other.example" };
            let layer = ChatLayer::new().route(Route::for_hosts(host.parse().unwrap()).provider("acme"));
            let request = post(&format!("http://app.example{path}"), body).map(|body| match is_streamed {
                true => StreamBody::new(BodyStream::new(body)).boxed(),
                false => body.boxed(),
            });
            let call =
                async { layer.layer(Provider::billing(1, 1)).oneshot(request).await?.into_body().collect().await };
            let (_, totals) = Agent::new("a").config(recorder.config()).run_with_usage(call).await;
            let is_model_call = is_routed || *body == real;
            assert_eq!(
                [recorder.spans().len() - 1, recorder.records().len()],
                [usize::from(is_model_call); 2],
                "{path} {body}"
            );
            assert!(is_model_call || (totals.unwrap().llm_requests == 0 && totals.unwrap().is_complete()));
        }
    }
}

#[tokio::test]
async fn no_attribute_is_unbounded() {
    let (recorder, long) = (Recorder::new(), "x".repeat(5 << 20));
    let config = recorder.config().conventions(Conventions::GEN_AI.and_openinference());
    let mut request = post(
        "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/invoke",
        json!({"stop": vec![&long[..100_000]; 30], "model": &long[..900]}),
    );
    request.headers_mut().insert("x-amzn-bedrock-guardrailidentifier", long[..100_000].parse().unwrap());
    let tool = Tool::new(&long).description(&long).kind(&long).run(async {
        Tool::current().attribute(long.clone(), long.clone()).fail(&long);
        Context::current().span().set_attribute(KeyValue::new("other", long.clone()));
        fetch(ChatLayer::new().layer(Provider::billing(1, 1)), request).await
    });
    let agent = Agent::new(&long).id(&long).config(config).run(Node::new(&long, &long).run(tool));
    Scope::new().session(&long).attribute("long", long.clone()).run(agent).await.unwrap();

    assert_eq!(recorder.spans().len(), 4);
    for span in recorder.spans() {
        assert!(format!("{span:?}").len() < 64 << 10, "{}", &span.name[..12.min(span.name.len())]);
    }
}

#[tokio::test]
async fn attributes_of_other_code_do_not_push_the_usage_out() {
    let recorder = Recorder::new();
    let noisy = tower::ServiceBuilder::new().map_request(|request| {
        let context = Context::current();
        context.span().set_attributes((0..300).map(|index| KeyValue::new(format!("other.{index}"), index)));
        context.span().set_attribute(KeyValue::new("gen_ai.usage.input_tokens", 1000));
        context.span().end();
        request
    });
    let llm = ChatLayer::new().config(recorder.config()).layer(noisy.service(Provider::billing(9, 2)));
    fetch(llm, chat_request()).await.unwrap();
    recorder.only_span().assert(json!({"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 2, "other.0": 0}));
}

#[tokio::test]
async fn refused_calls_take_no_metric_values_from_served_ones() {
    let recorder = Recorder::new();
    let config = recorder.config();
    let refusing = ChatLayer::new().config(config.clone()).layer(Provider::new(|_| Ok(status(401, ""))));
    for junk in 0..150 {
        let url = format!("http://junk-{junk}.example:{}/v1/chat/completions", 1000 + junk);
        fetch(refusing.clone(), post(&url, json!({"model": format!("junk-{junk}")}))).await.unwrap();
        let unknown_tool = Tool::new(format!("junk_{junk}")).config(config.clone()).run(async { Err::<(), _>("no") });
        unknown_tool.await.unwrap_err();
    }
    Tool::new("search").config(config.clone()).run(spend(&config, 9, 2)).await.unwrap();

    let served = &recorder.metric("gen_ai.client.inference.usage.input_tokens")[0].attributes;
    let labels = ["gen_ai.request.model", "server.address", "server.port"].map(|name| served[name].clone());
    assert_eq!(labels, [json!("gpt-4o-mini"), json!("api.openai.com"), json!(443)]);
    let tools = recorder.metric("gen_ai.execute_tool.duration");
    assert!(tools.len() == 22 && tools.iter().any(|point| point.attributes["gen_ai.tool.name"] == "search"));
}

#[tokio::test]
async fn an_impossible_figure_is_malformed() {
    let recorder = Recorder::new();
    let calls = async {
        for usage in [
            json!({"prompt_tokens": i64::MAX, "completion_tokens": 1}),
            json!({"prompt_tokens": 9, "completion_tokens": 2, "cost": 1e308}),
        ] {
            let mut reply = chat_reply(0, 0);
            reply["usage"] = usage;
            let llm = ChatLayer::new().layer(Provider::in_turn([ok(reply)]));
            fetch(llm, post("http://llm.example/v1/chat/completions", chat_body())).await?;
        }
        let described = ModelCall::chat("acme", "m").server("acme", 1).run(async {
            ModelCall::current().response(ModelResponse::default().usage(Usage::new(u64::MAX, 1)));
            nothing().await
        });
        described.await
    };
    let totals = Agent::new("a").config(recorder.config()).run_with_usage(calls).await.1.unwrap();
    assert_eq!([recorder.billed(), recorder.metered(), recorder.recorded()], [(9, 2); 3]);
    assert_eq!((totals.unreported_calls, totals.known_cost_usd), (2, 0.0));
    assert!(recorder.metric("tower_genai.client.cost").is_empty());
    assert!(recorder.named("chat").iter().all(|span| span.get("tower_genai.unread") == "malformed"));
}

#[tokio::test]
async fn an_impossible_share_or_part_leaves_no_count() {
    let (huge, mut with_video) = (1 << 40, Usage::new(9, 2));
    with_video.video.input = huge;
    for response in [
        ModelResponse::default().usage(with_video),
        ModelResponse::default().usage(Usage::new(9, 2)).breakdown(vec![("part".into(), Usage::new(huge, 2))]),
        ModelResponse::default().usage(Usage::new(huge, 2)).breakdown(vec![("part".into(), Usage::new(huge, 2))]),
    ] {
        let recorder = Recorder::new();
        let call = ModelCall::chat("acme", "m").server("acme", 1).config(recorder.config()).run(async {
            ModelCall::current().response(response);
            nothing().await
        });
        call.await.unwrap();
        let [record] = recorder.records().try_into().unwrap();
        assert_eq!((record.is_complete, record.input_tokens(), record.output_tokens()), (false, 0, 0));
    }
}

#[tokio::test]
async fn the_random_flag_is_passed_on() {
    for flags in ["01", "02", "03"] {
        let (recorder, provider) = (Recorder::new(), Provider::billing(1, 1));
        let agent = tower_genai::AgentLayer::new("a").config(recorder.config());
        let stack = (ContinueTraceLayer::new(), agent, ChatLayer::new(), PropagateLayer::new());
        let mut request = chat_request();
        let parent = format!("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-{flags}");
        request.headers_mut().insert("traceparent", parent.parse().unwrap());
        fetch(stack.layer(provider.clone()), request).await.unwrap();
        let sent = provider.header("traceparent").unwrap();
        assert!(sent != parent && sent.ends_with(flags), "{sent}");
    }
}
