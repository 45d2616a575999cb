//! A caller that stops at the finish reason still gets the usage that follows it.

use std::{sync::mpsc, thread, time::Duration};

use bytes::Bytes;
use http::Response;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_genai::{Agent, Budget, ChatLayer, usage::Totals};

use super::biller::*;
use crate::support::*;

/// Reads `events` of a stream of `choices`, and drops it. Returns the provider's end of the stream.
async fn read_and_drop(choices: u64, events: &[String]) -> Result<UnboundedSender<String>, BoxError> {
    let (provider, mut sent) = unbounded_channel::<String>();
    events.iter().try_for_each(|event| provider.send(event.clone()))?;
    let frames = futures_util::stream::poll_fn(move |cx| {
        sent.poll_recv(cx).map(|event| Some(Ok::<_, BoxError>(Frame::data(Bytes::from(event?)))))
    });
    let mut response = Some(Response::new(StreamBody::new(frames)));
    let llm =
        ChatLayer::new().layer(service_fn(|_| std::future::ready(response.take().ok_or(BoxError::from("twice")))));
    let response = llm.oneshot(request_with(json!({"stream": true, "n": choices}))).await?;
    stop_after(response, events.len() as u64).await?;
    Ok(provider)
}

#[tokio::test]
async fn run_with_usage_waits_for_it() {
    let (recorder, budget) = (Recorder::new(), Budget::new().usd(1.0));
    let llm = ChatLayer::new().layer(Biller::usual(Reply::Stream { usage_after: Some(Duration::from_millis(50)) }));
    let call = async { stop_after(llm.oneshot(stream_request()).await?, TOKENS + 1).await };
    let inner = Agent::new("inner").run(call);
    let agent = Agent::new("outer").config(priced(recorder.config())).budget(budget.clone());
    let totals = agent.run_with_usage(inner).await.1.unwrap();
    assert_eq!((totals.input_tokens, totals.output_tokens, totals.cost_usd), (TOKENS, TOKENS, Some(ONE_CALL)));
    assert_eq!((totals.is_complete(), totals.estimated_cost_usd), (true, 0.0));
    assert_eq!((budget.spent().usd, holds_nothing(&budget), recorder.billed()), (ONE_CALL, true, (1000, 1000)));
}

/// Stops at the finish reason, on a runtime that has no timers. The usage follows from another thread, if at all.
fn totals_without_timers(sends_usage: bool) -> Totals {
    let (sender, totals) = mpsc::channel();
    thread::spawn(move || {
        let events = chat_events(9, 2);
        let call = async {
            let provider = read_and_drop(1, &events[..4]).await?;
            let (rest, kept_open) = (events[4..].concat(), provider.clone());
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(50));
                sends_usage.then(|| provider.send(rest))
            });
            Ok::<_, BoxError>(kept_open)
        };
        let run = Agent::new("a").config(Recorder::new().config()).run_with_usage(call);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        sender.send(runtime.block_on(run).1.unwrap())
    });
    totals.recv_timeout(Duration::from_secs(30)).expect("it neither panics nor hangs")
}

#[test]
fn reading_on_needs_no_timers() {
    let totals = totals_without_timers(true);
    assert_eq!((totals.input_tokens, totals.output_tokens, totals.is_complete()), (9, 2, true));
}

#[test]
fn the_wait_ends_with_an_estimate_if_the_usage_never_comes() {
    let totals = totals_without_timers(false);
    assert_eq!((totals.input_tokens, totals.unreported_calls, totals.estimated_output_tokens), (0, 1, 2));
}

#[tokio::test]
async fn a_stream_of_two_choices_is_read_on_only_when_both_have_finished() {
    let event = |index: u8, reason: Option<&str>| {
        let choice = json!({"index": index, "delta": {"content": "Hi"}, "finish_reason": reason});
        format!("data: {}\n\n", json!({"id": "c", "model": "gpt-4o", "choices": [choice]}))
    };
    let [first, second] = [0, 1].map(|index| [event(index, None), event(index, Some("stop"))]);
    for (events, is_read_on) in [
        (first.to_vec(), false),
        (second.to_vec(), false),
        ([&second[..1], &first].concat(), false),
        ([first, second].concat(), true),
    ] {
        let call = async {
            let provider = read_and_drop(2, &events).await?;
            Ok::<_, BoxError>(provider.send(chat_events(9, 4)[4..].concat()).is_ok())
        };
        let (is_open, totals) = Agent::new("a").config(Recorder::new().config()).run_with_usage(call).await;
        let output = if is_read_on { 4 } else { 0 };
        assert_eq!((is_open.unwrap(), totals.unwrap().output_tokens), (is_read_on, output), "{events:?}");
    }
}
