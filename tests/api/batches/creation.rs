//! Creating a batch is a call that a spent budget refuses.

use serde_json::json;
use tower::Layer;
use tower_genai::{Budget, BudgetExceeded, BudgetLayer, ChatLayer, Scope, usage::Limit};

use super::files::*;
use crate::support::*;

const CREATIONS: [&str; 5] = [
    "https://api.openai.com/v1/batches",
    "https://api.anthropic.com/v1/messages/batches",
    "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:batchGenerateContent",
    "https://api.mistral.ai/v1/batch/jobs",
    "https://api.x.ai/v1/batches/batch_1/requests",
];

fn provider() -> Provider {
    Provider::new(|_| Ok(ok(json!({"id": "batch_1", "status": "validating"}))))
}

#[tokio::test]
async fn each_spent_limit_refuses_it() {
    let provider = provider();
    for (budget, limit) in [
        (Budget::new().usd(1.0).spent_usd(1.0), Limit::Usd(1.0)),
        (Budget::new().tokens(5).spent_tokens(5), Limit::Tokens(5)),
        (Budget::new().calls(0), Limit::Calls(0)),
    ] {
        for url in CREATIONS {
            let call = fetch((BudgetLayer::new(), ChatLayer::new()).layer(provider.clone()), post(url, "{}"));
            let error = Scope::new().budget(budget.clone()).run(call).await.expect_err(url);
            assert_eq!(BudgetExceeded::find(error.as_ref()).unwrap().limit, limit, "{url}");
        }
    }
    assert!(provider.requests().is_empty());
}

#[tokio::test]
async fn it_is_one_call_and_its_bill_comes_only_with_the_results() {
    for url in CREATIONS {
        let ((recorder, layer), budget) = (traced(), Budget::new().usd(1.0));
        let call = fetch((&layer, &layer).layer(provider()), post(url, json!({"input_file_id": "file-1"})));
        assert_eq!(Scope::new().budget(budget.clone()).run(call).await.unwrap().status(), 200);
        let spent = budget.spent();
        assert_eq!((spent.calls, spent.usd, spent.held_usd, spent.calls_in_flight), (1, 0.0, 0.0, 0), "{url}");
        assert!(recorder.records().is_empty(), "{url}");
    }
}

#[tokio::test]
async fn a_spent_budget_lets_a_batch_be_listed_and_cancelled() {
    let provider = provider();
    let (cancel, own) = ("https://api.openai.com/v1/batches/batch_1/cancel", "https://bakery.example/batches");
    for request in [get(CREATIONS[0]), post(cancel, ""), post(own, "{}")] {
        let call = fetch((BudgetLayer::new(), ChatLayer::new()).layer(provider.clone()), request);
        Scope::new().budget(Budget::new().calls(0)).run(call).await.unwrap();
    }
    assert_eq!(provider.requests().len(), 3);
}
