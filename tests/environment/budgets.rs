//! Budgets in a process that has had none before, and the setting that asks for one.

use futures_util::stream;
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt, buffer::BufferLayer, service_fn};
use tower_genai::{Agent, Budget, BudgetExceeded, BudgetLayer, ChatLayer, Config, ModelCall, Scope};

use crate::{child, support::*};

/// The limit that refused the call, if any did, and how many requests the provider has had.
fn outcome<T>(result: Result<T, BoxError>, provider: &Provider) -> Value {
    let limit = result.err().map(|error| format!("{:?}", BudgetExceeded::find(error.as_ref()).unwrap().limit));
    json!([limit, provider.requests().len()])
}

#[test]
fn the_first_budget_holds_when_it_is_made_beneath_the_budget_layer() {
    let result = child::run::<&str>(&[], async || {
        let provider = Provider::billing(7, 3);
        let per_request = service_fn(|request| {
            let call = ChatLayer::new().layer(provider.clone()).oneshot(request);
            Agent::new("a").budget(Budget::new().calls(0)).run(call)
        });
        outcome(fetch(BudgetLayer::new().layer(per_request), chat_request()).await, &provider)
    });
    assert_eq!(result, (json!(["Calls(0)", 0]), vec![]));
}

#[test]
fn the_first_budget_holds_for_a_buffered_client_that_has_worked_without_one() {
    let (result, _) = child::run::<&str>(&[], async || {
        let provider = Provider::billing(7, 3);
        let llm = (BudgetLayer::new(), BufferLayer::new(4), ChatLayer::new()).layer(provider.clone());
        fetch(llm.clone(), chat_request()).await.unwrap();
        outcome(Scope::new().budget(Budget::new().calls(0)).run(fetch(llm, chat_request())).await, &provider)
    });
    assert_eq!(result, json!(["Calls(0)", 1]));
}

#[test]
fn a_budget_can_be_required_by_a_variable_or_by_installed_settings() {
    for variable in ["TOWER_GENAI_REQUIRE_BUDGET", "INSTALL"] {
        let result = child::run(&[(variable, "true")], async || {
            let provider = Provider::billing(7, 3);
            let llm = (BudgetLayer::new(), ChatLayer::new()).layer(provider.clone());
            if std::env::var_os("INSTALL").is_some() {
                Config::new().require_budget(true).install().unwrap();
            }
            let without = outcome(fetch(llm.clone(), chat_request()).await, &provider);
            let within = outcome(Scope::new().budget(Budget::new()).run(fetch(llm, chat_request())).await, &provider);
            json!([without, within])
        });
        assert_eq!(result, (json!([["NoBudget", 0], [null, 1]]), vec![]), "{variable}");
    }
}

/// It needs a process of its own, since any `tracing` subscriber makes a level describe its span.
#[test]
fn a_dropped_stream_of_a_model_call_is_charged_alike_with_and_without_spans() {
    let (estimates, _) = child::run::<&str>(&[], async || {
        let recorder = Recorder::new();
        for config in [recorder.config(), recorder.with_hook(Config::new())] {
            let silent = async { Ok::<_, BoxError>(stream::pending::<Result<(), BoxError>>()) };
            drop(ModelCall::chat("acme", "m").config(config).run_stream(silent).await.unwrap());
        }
        recorder.records().iter().map(|record| record.estimate.unwrap().output_tokens).collect()
    });
    assert!(estimates[0].is_u64());
    assert_eq!(estimates[0], estimates[1]);
}
