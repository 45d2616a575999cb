//! Planning, creating an agent, memory, skills and A2A.

use opentelemetry::trace::SpanKind;
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_genai::{
    A2a, A2aRequest, Agent, AgentCreation, ContentMode, Mcp, Memory, ModelCall, Plan, PlanLayer, Scope, Tool,
    model::Document,
};

use crate::support::*;

const DURATION: &str = "gen_ai.client.operation.duration";

#[tokio::test]
async fn a_plan_is_named_for_its_agent_and_adds_up_its_model_calls() -> Result<(), BoxError> {
    let recorder = Recorder::new();
    let config = recorder.config();
    let planner = PlanLayer::from_fn(|_| Plan::new()).layer(service_fn(async |()| spend(&config, 9, 2).await));
    Agent::new("researcher").config(recorder.config()).run(planner.oneshot(())).await?;
    let plan = recorder.span("plan researcher");
    plan.assert(json!({"gen_ai.operation.name": "plan", "gen_ai.agent.name": "researcher"}));
    assert!(plan.is_child_of(&recorder.span("invoke_agent")) && recorder.span("chat").is_child_of(&plan));
    assert_eq!((plan.tokens("tower_genai.usage"), recorder.billed()), ((9, 2), (9, 2)));

    recorder.take_spans();
    Plan::new().config(recorder.config()).run_sync_infallible(|| ());
    assert_eq!(recorder.only_span().name, "plan");
    Ok(())
}

#[test]
fn creating_an_agent_is_a_measured_client_span_with_instructions_only_on_request() {
    for (content, instructions) in
        [(ContentMode::NoContent, None), (ContentMode::SpanOnly, Some(r#"[{"type":"text","content":"Teach."}]"#))]
    {
        let recorder = Recorder::new();
        let creation = AgentCreation::new("tutor", "openai", "api.openai.com", 443).model("gpt-5").description("Maths");
        creation.config(recorder.config().capture_content(content)).run_sync_infallible(|| {
            AgentCreation::current().instructions("Teach.").id("asst_7").version("3");
        });
        let span = recorder.span("create_agent tutor");
        let labels = json!({
            "gen_ai.operation.name": "create_agent",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-5",
            "server.address": "api.openai.com",
            "server.port": 443,
        });
        assert_eq!(json!(recorder.metric(DURATION)[0].attributes), labels);
        span.assert(labels);
        span.assert(json!({
            "gen_ai.agent.name": "tutor",
            "gen_ai.agent.id": "asst_7",
            "gen_ai.agent.version": "3",
            "gen_ai.agent.description": "Maths",
            "gen_ai.system_instructions": instructions,
        }));
        assert_eq!(span.span_kind, SpanKind::Client);
    }
}

#[test]
fn each_memory_operation_has_its_span_and_its_duration() {
    for (memory, name) in [
        (Memory::search(), "search_memory"),
        (Memory::create(), "create_memory"),
        (Memory::update(), "update_memory"),
        (Memory::upsert(), "upsert_memory"),
        (Memory::delete(), "delete_memory"),
        (Memory::create_store(), "create_memory_store"),
        (Memory::delete_store(), "delete_memory_store"),
    ] {
        let recorder = Recorder::new();
        memory.config(recorder.config()).run_sync_infallible(|| _ = Memory::current().record_id("r-1").fail("locked"));
        let span = recorder.only_span();
        span.assert(json!({"gen_ai.operation.name": name, "gen_ai.memory.record.id": "r-1"}));
        assert_eq!((&*span.name, &span.span_kind), (name, &SpanKind::Internal));
        let labels = json!({"gen_ai.operation.name": name, "error.type": "locked"});
        assert_eq!(json!(recorder.metric(DURATION)[0].attributes), labels);
    }
}

#[test]
fn a_memorys_query_and_records_are_content() {
    let search = |content| {
        let recorder = Recorder::new();
        let memory = Memory::search().remote("mem0", "api.mem0.ai", 443);
        memory.config(recorder.config().capture_content(content)).run_sync_infallible(|| {
            let found = [Document::default().id("a").score(0.5).content("PRIVATE"), Document::default().id("b")];
            Memory::current().store_id("profiles").query("PRIVATE diet").records(&found, Document::clone);
        });
        let span = recorder.only_span();
        span.assert(json!({
            "gen_ai.provider.name": "mem0",
            "gen_ai.memory.store.id": "profiles",
            "gen_ai.memory.record.count": 2,
            "gen_ai.retrieval.query.text": null,
            "gen_ai.retrieval.documents": null,
        }));
        assert_eq!(span.span_kind, SpanKind::Client);
        recorder
    };
    assert!(!search(ContentMode::NoContent).everything().contains("PRIVATE"));
    let span = search(ContentMode::SpanOnly).only_span();
    assert_eq!(span.get("gen_ai.memory.query.text"), "PRIVATE diet");
    assert_eq!(span.json("gen_ai.memory.records"), json!([{"id": "a", "score": 0.5, "content": "PRIVATE"}]));
}

#[test]
fn a_skill_or_a_program_is_in_the_tools_span_name_and_not_in_its_metric() {
    let tool = || Tool::new("use");
    for (tool, name) in [
        (tool().skill("pdf"), "execute_tool use pdf"),
        (tool().skill("pdf").skill_resource("docs/forms.md"), "execute_tool use pdf docs/forms.md"),
        (tool().skill_resource("fill.py").executable("python"), "execute_tool use fill.py"),
        (tool().skill("pdf").executable("python"), "execute_tool use python"),
        (tool().skill("the user's secret"), "execute_tool use _OTHER"),
    ] {
        let recorder = Recorder::new();
        tool.config(recorder.config()).run_sync_infallible(|| ());
        assert_eq!(recorder.only_span().name, name);
        assert_eq!(recorder.metric("gen_ai.execute_tool.duration")[0].attributes["gen_ai.tool.name"], "use");
    }
}

#[test]
fn a_skills_script_records_its_source_without_secrets_and_its_exit_code() {
    let recorder = Recorder::new();
    let tool = Tool::new("shell").skill("pdf").skill_resource("fill.py").executable("python");
    tool.config(recorder.config()).run_sync_infallible(|| {
        let tool = Tool::current();
        tool.skill_description("Fills in forms").skill_source("https://me:SECRET@skills.example/pdf?key=SECRET");
        tool.executable_path("/usr/bin/python").exit_code(2);
    });
    recorder.only_span().assert(json!({
        "gen_ai.skill.name": "pdf",
        "gen_ai.skill.resource.name": "fill.py",
        "gen_ai.skill.description": "Fills in forms",
        "gen_ai.skill.source.uri": "https://skills.example/pdf",
        "process.executable.name": "python",
        "process.executable.path": "/usr/bin/python",
        "process.exit.code": 2,
        "error.type": null,
    }));
}

#[tokio::test]
async fn a_remote_agent_has_what_its_a2a_messages_said_last() -> Result<(), BoxError> {
    for (scope, conversation) in [(Scope::new(), "c-1"), (Scope::new().session("s-1"), "s-1")] {
        let recorder = Recorder::new();
        let agent = Agent::new("billing").version("2.1").remote("acme", "agents.example", 443);
        let exchange = async {
            let request = A2a::default().method("SendMessage").protocol_version("1.0").tenant("eu").message_id("m-1");
            Agent::current()
                .a2a(request.reference_task_ids(&["t-0", "{not an id}"]).task_state("TASK_STATE_WORKING"))
                .a2a(A2a::default().task_id("t-1").task_state("TASK_STATE_COMPLETED").context_id("c-1"));
            Ok::<_, BoxError>(())
        };
        scope.run(async { agent.config(recorder.config()).run(exchange).await }).await?;
        recorder.only_span().assert(json!({
            "gen_ai.agent.version": "2.1",
            "gen_ai.conversation.id": conversation,
            "a2a.method.name": "SendMessage",
            "a2a.protocol.version": "1.0",
            "a2a.tenant": "eu",
            "a2a.message.id": "m-1",
            "a2a.message.reference_task_ids": ["t-0"],
            "a2a.task.id": "t-1",
            "a2a.task.state": "TASK_STATE_COMPLETED",
        }));
    }
    Ok(())
}

#[test]
fn an_a2a_request_has_a_span_of_its_methods_name_at_each_end() {
    let recorder = Recorder::new();
    let sent = A2aRequest::sending("GetTask", "agents.example", 443).agent_name("billing").config(recorder.config());
    sent.run_sync_infallible(|| {
        A2aRequest::receiving("{not a method}").run_sync_infallible(|| _ = A2aRequest::current().fail("-32601"));
        A2aRequest::current().a2a(A2a::default().method("ListTasks").task_id("t-1").context_id("c-1"));
    });
    let (sent, served) = (recorder.span("GetTask"), recorder.span("_OTHER"));
    assert_eq!((&*sent.name, &sent.span_kind, &served.span_kind), ("GetTask", &SpanKind::Client, &SpanKind::Server));
    sent.assert(json!({
        "a2a.method.name": "GetTask",
        "a2a.task.id": "t-1",
        "gen_ai.agent.name": "billing",
        "gen_ai.conversation.id": "c-1",
        "gen_ai.operation.name": null,
        "server.address": "agents.example",
        "server.port": 443,
    }));
    served.assert(json!({"a2a.method.name": "_OTHER", "error.type": "-32601", "server.address": null}));
}

#[test]
fn every_level_spells_a_servers_address_as_an_http_call_does() -> Result<(), BoxError> {
    for (host, address) in [("Agents.Example", "agents.example"), ("[2001:DB8::1]", "2001:db8::1")] {
        let recorder = Recorder::new();
        let _scope = Scope::new().config(recorder.config()).context().attach();
        Agent::new("billing").remote("acme", host, 443).run_sync_infallible(|| ());
        AgentCreation::new("tutor", "acme", host, 443).run_sync_infallible(|| ());
        Memory::search().remote("acme", host, 443).run_sync_infallible(|| ());
        A2aRequest::sending("GetTask", host, 443).run_sync_infallible(|| ());
        Mcp::new().server(host, 443).sending("ping").run_sync_infallible(|| ());
        ModelCall::chat("acme", "m").server(host, 443).run_sync(|| Ok::<_, BoxError>(()))?;
        for name in ["invoke_agent", "create_agent", "search_memory", "GetTask", "ping", "chat"] {
            recorder.span(name).assert(json!({"server.address": address, "server.port": 443}));
        }
    }
    Ok(())
}
