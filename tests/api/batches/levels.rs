//! Results in the totals and budgets of the code that downloads them.

use tower::{BoxError, ServiceBuilder};
use tower_genai::{Agent, Budget, BudgetLayer, ChatLayer, Scope};

use super::files::*;
use crate::support::*;

#[tokio::test]
async fn results_add_to_the_totals_of_the_reader_but_are_not_calls() {
    let recorder = Recorder::new();
    let config = recorder.config().price(|billed| billed.is_batch.then_some(0.25));
    let layer = ChatLayer::new().config(config.clone());
    let run = Agent::new("nightly").config(config).run(async {
        download(&layer, ANTHROPIC, &lines([anthropic(1), anthropic(2)])).await;
        let whole = Agent::current().usage()?;
        download(&layer, OPENAI, &format!("{}\n{{\"custom_id\n", openai_chat(3))).await;
        Ok::<_, BoxError>((whole, Agent::current().usage()?))
    });
    let (whole, short) = Scope::new().attribute("tenant", "acme").run(run).await.unwrap();

    assert_eq!(
        (whole.input_tokens, whole.cost_usd, whole.llm_requests, whole.is_complete()),
        (2000, Some(0.5), 0, true)
    );
    assert_eq!(
        (short.input_tokens, short.cost_usd, short.known_cost_usd, short.unreported_calls),
        (3000, None, 0.75, 1)
    );
    let record = &recorder.records()[0];
    assert_eq!((record.agent.as_deref(), record.scope.get("tenant")), (Some("nightly"), Some(&"acme".into())));
    assert!(recorder.span("chat claude").is_child_of(&recorder.span("invoke_agent")));
    assert_eq!(recorder.billed(), (3000, 300));
}

#[tokio::test]
async fn a_budget_is_debited_but_never_refuses_a_download() {
    let budget = Budget::new().tokens(1000);
    let provider = Provider::in_turn([1, 2].map(|number| ok(lines([anthropic(number)]))));
    let client = ServiceBuilder::new().layer(BudgetLayer::new()).layer(ChatLayer::new()).service(provider);
    let run = Agent::new("nightly").budget(budget.clone()).run(async {
        fetch(client.clone(), get(ANTHROPIC)).await?;
        fetch(client.clone(), get(ANTHROPIC)).await?;
        Ok::<_, BoxError>(fetch(client.clone(), chat_request()).await.is_err())
    });
    assert!(run.await.unwrap(), "the next call is refused");
    let spent = budget.spent();
    assert_eq!((spent.tokens, spent.calls, spent.calls_in_flight), (2200, 0, 0));
}

#[tokio::test]
async fn a_download_that_breaks_does_not_lock_a_budget() {
    let (budget, recorder) = (Budget::new().usd(1.0), Recorder::new());
    let provider = Provider::replying(Script::whole(lines([anthropic(1)])).then_fail("reset"));
    let layer = ChatLayer::new().config(recorder.config().price(|_| Some(0.25)));
    let client = ServiceBuilder::new().layer(layer).service(provider);
    Agent::new("nightly").budget(budget.clone()).run(fetch(client, get(ANTHROPIC))).await.unwrap_err();
    assert_eq!((budget.spent().usd, budget.spent().estimated_usd, budget.reached()), (0.5, 0.25, None));
}
