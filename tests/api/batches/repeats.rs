//! A batch that is downloaded again, by any client of the process, completes its bill and adds nothing to it.

use http::Response;
use http_body_util::BodyExt;
use tower::{BoxError, Layer, ServiceExt};
use tower_genai::{Agent, Budget, ChatLayer, Config, Scope};

use super::files::*;
use crate::support::*;

#[tokio::test]
async fn a_new_client_with_new_settings_counts_nothing_again() {
    // These settings share the ledger of the process, so the results have numbers that no other test uses.
    let (url, body) = ("https://api.openai.com/v1/files/file-again/content", lines([9001, 9002].map(openai_chat)));
    let (recorder, budget) = (Recorder::new(), Budget::new());
    for _ in 0..3 {
        let client =
            ChatLayer::new().config(recorder.with_hook(Config::new().tracer_provider(&recorder.tracer_provider)));
        Scope::new().budget(budget.clone()).run(download(&client, url, &body)).await;
    }
    assert_eq!([recorder.recorded(), recorder.billed()], [(2000, 200); 2]);
    assert_eq!((recorder.records().len(), budget.spent().tokens), (2, 2200));
}

#[tokio::test]
async fn a_download_that_is_cut_and_repeated_has_its_whole_cost() {
    let body = lines((1..=3).map(openai_chat));
    let start = Script::whole(body[..body.len() / 2].to_owned());
    for (is_dropped, cuts) in [(true, 1), (false, 1), (true, 2)] {
        let (recorder, budget) = (Recorder::new(), Budget::new().usd(9.0));
        let downloads = async {
            for _ in 0..cuts {
                let script = if is_dropped { start.clone().then_hang() } else { start.clone().then_fail("reset") };
                let client = ChatLayer::new().layer(Provider::in_turn([Response::new(script)]));
                let mut response = client.oneshot(get(OPENAI)).await?;
                response.frame().await.unwrap()?;
                assert!(is_dropped || response.frame().await.unwrap().is_err());
            }
            assert_eq!(Agent::current().usage()?.cost_usd, None);
            download(&ChatLayer::new(), OPENAI, &body).await;
            Ok::<_, BoxError>(())
        };
        let agent = Agent::new("nightly").config(recorder.config().price(|_| Some(0.25))).budget(budget.clone());
        let (result, totals) = agent.run_with_usage(downloads).await;
        let (totals, spent) = (result.map(|()| totals).unwrap().unwrap(), budget.spent());
        assert_eq!((totals.cost_usd, totals.input_tokens, totals.is_complete()), (Some(0.75), 3000, true));
        assert_eq!(
            (totals.estimated_cost_usd, spent.usd, spent.estimated_usd, spent.unpriced_calls),
            (0.0, 0.75, 0.0, 0)
        );
        recorder.span("invoke_agent").assert(serde_json::json!({"tower_genai.usage.unreported_calls": null}));
    }
}
