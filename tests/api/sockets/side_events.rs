//! Events beside a response's own: answers to other messages, and the reasons that a turn gives for its end.

use serde_json::{Value, json};

use super::link::*;
use crate::support::Recorder;

const UP: bool = true;
const DOWN: bool = false;

fn invalid(more: Value) -> Value {
    json!({"type": "error", "status": 400, "error": with(json!({"type": "invalid_request_error"}), more)})
}

fn append() -> Value {
    json!({"type": "content_part_buffer.append", "buffer_id": "b", "data": "AA=="})
}

fn steer() -> Value {
    json!({"type": "response.steer", "previous_response_id": "a", "input": "x"})
}

fn failures(recorder: &Recorder) -> Vec<Option<String>> {
    recorder.spans().iter().map(|span| span.error_type()).collect()
}

#[tokio::test]
async fn a_refused_command_does_not_fail_the_running_response() {
    let error = json!({"code": "response_not_found", "message": "m"});
    for (command, answer) in [
        (steer(), json!({"type": "response.steer.failed", "error": error})),
        (steer(), invalid(json!({"param": "input"}))),
        (json!({"type": "response.inject"}), json!({"type": "response.inject.failed", "error": error})),
        (append(), invalid(json!({"code": "expired", "details": {"buffer_id": "b"}}))),
        (append(), invalid(json!({"param": "data"}))),
        (json!({"type": "ping"}), invalid(json!({"code": "unknown_event_type"}))),
        (json!({"kind": "ping"}), invalid(json!({"param": "type"}))),
    ] {
        let recorder = Recorder::new();
        let mut link = Link::new(RESPONSES, recorder.config()).await;
        link.up(create()).await;
        link.down(created("a")).await;
        link.up(command).await;
        link.down(answer).await;
        link.down(done("a", 7, 3)).await;
        assert_eq!((failures(&recorder), recorder.billed()), (vec![None], (7, 3)));
    }
}

#[tokio::test]
async fn a_buffers_error_refuses_a_waiting_request_only_if_no_command_is_unanswered() {
    let gone = invalid(json!({"code": "buffer_not_found", "param": "buffer_id"}));
    let recorder = Recorder::new();
    let mut link = Link::new(RESPONSES, recorder.config()).await;
    link.up(append()).await;
    link.up(create()).await;
    link.down(gone.clone()).await;
    assert_eq!(failures(&recorder), []);
    link.down(gone).await;
    assert_eq!(failures(&recorder), [Some("buffer_not_found".into())]);
}

#[tokio::test]
async fn a_responses_own_error_still_fails_it() {
    let own = invalid(json!({"code": "own"}));
    for (is_answered, error) in [
        (true, own.clone()),
        (false, with(own, json!({"sequence_number": 4}))),
        (false, invalid(json!({"code": "own", "misalignment": {}}))),
        (false, invalid(json!({"code": "own", "type": "server_error", "details": {}}))),
        (false, with(invalid(json!({"code": "own", "details": {}})), json!({"status": 500}))),
    ] {
        let recorder = Recorder::new();
        let mut link = Link::new(RESPONSES, recorder.config()).await;
        link.up(create()).await;
        link.down(created("a")).await;
        link.up(steer()).await;
        if is_answered {
            link.down(json!({"type": "response.steer.accepted"})).await;
        }
        link.down(error).await;
        assert_eq!(failures(&recorder), [Some("own".into())]);
    }
}

/// Plays messages on a new connection, and gives it back still open. The client sends those that are marked `UP`.
async fn play(url: &str, recorder: &Recorder, messages: impl IntoIterator<Item = (bool, Value)>) -> Link {
    let mut link = Link::new(url, recorder.config()).await;
    for (is_up, message) in messages {
        if is_up { link.up(message).await } else { link.down(message).await }
    }
    link
}

#[tokio::test]
async fn an_error_that_could_be_a_commands_fails_a_response_that_never_goes_on() {
    let start =
        |command| vec![(UP, create()), (DOWN, created("a")), (UP, command), (DOWN, invalid(json!({"code": "own"})))];
    for messages in [
        [start(steer()), vec![(DOWN, json!({"type": "response.steer.failed"}))]].concat(),
        [start(steer()), vec![(UP, create()), (DOWN, created("b"))]].concat(),
        start(with(append(), json!({"stream_id": "other"}))),
    ] {
        let recorder = Recorder::new();
        let _link = play(RESPONSES, &recorder, messages).await;
        assert_eq!(failures(&recorder), [Some("own".into())]);
    }
    let delta = json!({"type": "response.output_text.delta", "delta": "a"});
    for (more, failure) in [(vec![], Some("own".into())), (vec![(DOWN, delta)], None)] {
        let recorder = Recorder::new();
        drop(play(RESPONSES, &recorder, [start(steer()), more].concat()).await);
        assert_eq!(failures(&recorder), [failure]);
    }
}

#[tokio::test]
async fn an_error_that_could_be_another_messages_refuses_only_a_request_that_is_never_served() {
    let error = invalid(json!({"code": "invalid_value", "param": null, "event_id": null}));
    for (url, other) in [(RESPONSES, steer()), (REALTIME, json!({"type": "conversation.item.truncate"}))] {
        let start = vec![(UP, other), (UP, create()), (DOWN, error.clone())];
        for (again, expected) in
            [(vec![], vec![None]), (vec![(UP, create())], vec![Some("invalid_value".into()), None])]
        {
            let recorder = Recorder::new();
            play(url, &recorder, [start.clone(), again].concat()).await.answer("a").await;
            assert_eq!((failures(&recorder), recorder.records().len()), (expected, 1), "{url}");
        }
        let recorder = Recorder::new();
        drop(play(url, &recorder, start).await);
        assert_eq!((failures(&recorder), recorder.records().len()), (vec![Some("invalid_value".into())], 0), "{url}");
    }
}

#[tokio::test]
async fn refused_steering_fails_neither_the_running_response_nor_the_next() {
    let recorder = Recorder::new();
    let error = invalid(json!({"param": "input"}));
    let messages =
        [(UP, create()), (DOWN, created("a")), (UP, steer()), (UP, create()), (DOWN, error), (DOWN, done("a", 7, 3))];
    play(RESPONSES, &recorder, messages).await.answer("b").await;
    assert_eq!((failures(&recorder), recorder.billed()), (vec![None, None], (14, 6)));
}

#[tokio::test]
async fn a_turn_has_the_reason_that_its_end_gives() {
    for (reason, recorded) in [("BLOCKLIST", "BLOCKLIST"), ("TURN_COMPLETE_REASON_UNSPECIFIED", "stop")] {
        let end = json!({"serverContent": {"turnComplete": true, "turnCompleteReason": reason}});
        for messages in [
            vec![with(end.clone(), turn_usage(5, 0))],
            vec![end.clone(), turn_usage(5, 0)],
            vec![spoken("AAAA"), turn_usage(5, 1), end.clone()],
            vec![spoken("AAAA"), json!({"serverContent": {"generationComplete": true}}), end, turn_usage(5, 1)],
        ] {
            let recorder = Recorder::new();
            let mut link = Link::new(LIVE, recorder.config()).await;
            link.up(turn("Hi")).await;
            for message in messages {
                link.down(message).await;
            }
            drop(link);
            recorder.only_span().assert(json!({"gen_ai.response.finish_reasons": [recorded]}));
        }
    }
}

#[tokio::test]
async fn a_blocked_turn_has_a_span_and_gives_its_reason_to_no_other() {
    let blocked = (DOWN, json!({"serverContent": {"turnComplete": true, "turnCompleteReason": "BLOCKLIST"}}));
    let next = vec![blocked.clone(), (DOWN, spoken("AAAA")), (DOWN, with(turn_complete(), turn_usage(5, 1)))];
    for (first, expected) in [
        (vec![(UP, turn("Hi")), (DOWN, turn_usage(5, 1)), (UP, turn("And?"))], json!([["stop"], ["stop"]])),
        (vec![blocked], json!([["BLOCKLIST"], ["BLOCKLIST"], ["stop"]])),
    ] {
        let recorder = Recorder::new();
        let _link = play(LIVE, &recorder, [first, next.clone()].concat()).await;
        let reasons: Vec<_> = recorder.spans().iter().map(|span| span.get("gen_ai.response.finish_reasons")).collect();
        assert_eq!(json!(reasons), expected);
    }
}

#[tokio::test]
async fn a_live_turn_counts_the_searches_of_its_tool_calls() {
    let recorder = Recorder::new();
    let mut link = Link::new(LIVE, recorder.config()).await;
    link.up(json!({"setup": {"model": "models/gemini-3.8-live"}})).await;
    let call = json!({"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["tides", "quays"]}}});
    link.down(json!({"serverContent": {"modelTurn": {"parts": [call]}}})).await;
    link.down(with(turn_complete(), turn_usage(5, 1))).await;
    assert_eq!(recorder.records()[0].items[0].units.web_searches, 2);
}

#[tokio::test]
async fn zeros_are_unreported_beside_output_that_no_delta_announced() {
    for (url, status, is_reported) in
        [(RESPONSES, "completed", false), (REALTIME, "completed", false), (REALTIME, "cancelled", true)]
    {
        let recorder = Recorder::new();
        let mut link = Link::new(url, recorder.config()).await;
        let mut last = done("a", 0, 0);
        last["response"] = with(last["response"].take(), json!({"status": status, "output": [{"type": "message"}]}));
        link.down(created("a")).await;
        link.down(last).await;
        assert_eq!(recorder.records()[0].items[0].tokens.is_reported(), is_reported, "{url} {status}");
    }
}
