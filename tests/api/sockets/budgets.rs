//! A spent budget refuses the next message that starts a response, and nothing else.

use std::sync::mpsc;

use serde_json::json;
use tower_genai::{Agent, Budget, BudgetExceeded, Config, Scope, socket::SendError, usage::Limit};

use super::link::*;
use crate::support::Recorder;

#[tokio::test]
async fn each_limit_refuses_the_next_request_with_no_provider() {
    for (url, ask, answer) in [
        (REALTIME, create(), done("", 7, 3)),
        (RESPONSES, create(), with(done("", 7, 3), json!({"type": "response.completed"}))),
        (LIVE, turn("Hi"), turn_usage(7, 3)),
    ] {
        for (budget, limit) in [
            (Budget::new().usd(0.2), Limit::Usd(0.2)),
            (Budget::new().tokens(15), Limit::Tokens(15)),
            (Budget::new().calls(2), Limit::Calls(2)),
        ] {
            let talk = async {
                let mut link = Link::new(url, Config::new().price(|_| Some(0.1))).await;
                for _ in 0..2 {
                    link.up(ask.clone()).await;
                    link.down(answer.clone()).await;
                }
                let error = link.try_up(ask.clone()).await.unwrap_err();
                // The server's next message is this one, so the refused one was not sent.
                link.up(json!({"type": "response.cancel"})).await;
                error
            };
            let error = Scope::new().budget(budget.clone()).run(talk).await;
            assert_eq!(BudgetExceeded::find(&error).unwrap().limit, limit);
            let spent = budget.spent();
            assert_eq!((spent.usd, spent.tokens, spent.calls, spent.calls_in_flight), (0.2, 20, 2, 0));
        }
    }
}

#[tokio::test]
async fn a_refusal_has_a_span_and_no_record() {
    let recorder = Recorder::new();
    let talk = async {
        let mut link = Link::new(REALTIME, recorder.config()).await;
        link.up(create()).await;
        let refused = link.try_up(create()).await;
        assert!(matches!(refused, Err(SendError::Budget(it)) if it.limit == Limit::CallsInFlight(1)));
        link.up(speech()).await;
        link.answer("a").await;
        link.up(create()).await;
        link.answer("b").await;
        Ok::<_, tower::BoxError>(())
    };
    let agent = Agent::new("voice").config(recorder.config()).budget(Budget::new().calls_in_flight(1));
    let (result, totals) = agent.run_with_usage(talk).await;
    result.unwrap();
    assert_eq!(recorder.spans()[0].error_type().unwrap(), "budget_exceeded");
    recorder.spans()[0].assert(json!({"gen_ai.response.finish_reasons": ["error"]}));
    assert_eq!((recorder.records().len(), totals.map(|it| (it.llm_requests, it.is_complete()))), (2, Ok((2, true))));
}

#[tokio::test]
async fn unasked_responses_are_debited_and_then_speech_is_refused() {
    let live_speech = json!({"realtimeInput": {"audio": {"data": "AAAA"}}});
    for (url, speech, answer) in [(REALTIME, speech(), done("", 7, 3)), (LIVE, live_speech, turn_usage(7, 3))] {
        let (budget, (warn, warnings)) = (Budget::new().tokens(20), mpsc::channel());
        let config = Config::new().on_warning(move |text| _ = warn.send(text.to_owned()));
        let mut link = Scope::new().budget(budget.clone()).run(Link::new(url, config)).await;
        for _ in 0..2 {
            link.up(speech.clone()).await;
            link.down(answer.clone()).await;
        }
        assert!(matches!(link.try_up(speech.clone()).await, Err(SendError::Budget(it)) if it.spent.calls == 2));
        budget.reset();
        link.up(speech).await;
        assert_eq!(warnings.try_recv().ok(), None);
    }
}

#[tokio::test]
async fn a_stopped_answer_or_a_server_error_locks_nobody_out() {
    let cancelled = json!({"type": "response.done", "response": {"id": "a", "status": "cancelled", "usage": null}});
    let barge_in = json!({"serverContent": {"interrupted": true}});
    let server_error = json!({"type": "error", "error": {"type": "server_error", "event_id": null}});
    for (url, ask, events) in [
        (REALTIME, create(), vec![created("a"), cancelled]),
        (LIVE, turn("Hi"), vec![spoken("AAAA"), barge_in, turn_complete()]),
        (REALTIME, with(create(), json!({"event_id": "e1"})), vec![server_error]),
    ] {
        let talk = async {
            let mut link = Link::new(url, Config::new()).await;
            link.up(ask.clone()).await;
            for event in events {
                link.down(event).await;
            }
            link.try_up(ask.clone()).await.unwrap();
        };
        let in_flight = if url == LIVE { 2 } else { 1 };
        let budget = Budget::new().usd(1.0).tokens(100).calls_in_flight(in_flight);
        Agent::new("a").budget(budget.clone()).run_infallible(talk).await;
        assert_eq!((budget.spent().calls, budget.reached()), (2, None), "{url}");
    }
}

#[tokio::test]
async fn usage_that_follows_an_error_is_not_another_call() {
    let budget = Budget::new();
    let talk = async {
        let mut link = Link::new(RESPONSES, Config::new()).await;
        link.up(create()).await;
        link.down(created("r1")).await;
        link.down(json!({"type": "error", "error": {"type": "server_error"}})).await;
        link.down(with(done("r1", 7, 3), json!({"type": "response.failed"}))).await;
        Agent::current().usage().unwrap()
    };
    let totals = Agent::new("a").budget(budget.clone()).run_infallible(talk).await;
    assert_eq!((totals.llm_requests, totals.input_tokens, budget.spent().calls, budget.spent().tokens), (1, 7, 1, 10));
}

#[tokio::test]
async fn usage_that_follows_a_last_event_without_it_replaces_only_that_estimate() {
    let without_usage = |id, kind, status| json!({"type": kind, "response": {"id": id, "status": status}});
    let transcribed = json!({"type": "conversation.item.input_audio_transcription.completed", "item_id": "i"});
    let tokens = json!({"usage": {"type": "tokens", "input_tokens": 7, "output_tokens": 3}});
    let other = without_usage("other", "response.done", "completed");
    for (url, events, calls, unpriced) in [
        (RESPONSES, vec![without_usage("r", "response.completed", "completed"), done("r", 7, 3)], 1, 0),
        (REALTIME, vec![without_usage("r", "response.done", "completed"), done("r", 7, 3)], 1, 0),
        (REALTIME, vec![transcribed.clone(), with(transcribed, tokens)], 1, 0),
        (REALTIME, vec![other, without_usage("r", "response.done", "cancelled"), done("r", 7, 3)], 2, 1),
    ] {
        let budget = Budget::new().usd(1.0).tokens(100);
        let talk = async {
            let mut link = Link::new(url, Config::new().price(|_| Some(0.1))).await;
            for event in events.clone() {
                link.down(event).await;
            }
            Agent::current().usage().unwrap()
        };
        let totals = Agent::new("a").budget(budget.clone()).run_infallible(talk).await;
        let spent = budget.spent();
        assert_eq!((spent.tokens - spent.estimated_tokens, spent.calls), (10, calls), "{events:?}");
        assert_eq!((spent.usd, spent.estimated_usd), (0.1 * calls as f64, 0.1 * unpriced as f64), "{events:?}");
        assert_eq!((spent.unpriced_calls, spent.uncounted_calls), (unpriced, unpriced), "{events:?}");
        assert_eq!((totals.is_complete(), budget.reached().is_none()), (unpriced == 0, true), "{events:?}");
    }
}
