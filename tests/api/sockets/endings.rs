//! However a connection ends, each open response ends exactly once, and says that its usage is missing.

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::{Error, Message, error::ProtocolError, protocol::CloseFrame};
use tower_genai::{Agent, socket::SendError, usage::CallOutcome};

use super::link::*;
use crate::support::Recorder;

/// For each API, a connection with one response that has begun and one that waits.
async fn midway() -> Vec<(Recorder, Link)> {
    let mut all = Vec::new();
    for (url, ask, begin) in
        [(REALTIME, create(), created("a")), (RESPONSES, create(), created("a")), (LIVE, turn("Hi"), spoken("AAAA"))]
    {
        let recorder = Recorder::new();
        let mut link = Link::new(url, recorder.config()).await;
        link.up(ask.clone()).await;
        link.down(begin).await;
        link.up(ask).await;
        assert!(recorder.spans().is_empty());
        all.push((recorder, link));
    }
    all
}

#[track_caller]
fn assert_both_ended(recorder: &Recorder, error_type: Option<&str>) {
    let ends: Vec<_> = recorder.spans().iter().map(|it| (it.error_type(), it.get("tower_genai.interrupted"))).collect();
    assert_eq!(ends, vec![(error_type.map(String::from), json!(error_type.is_none().then_some(true))); 2]);
    let outcome = if error_type.is_some() { CallOutcome::Failed } else { CallOutcome::Interrupted };
    let records: Vec<_> = recorder.records().iter().map(|record| (record.outcome, record.is_complete)).collect();
    assert_eq!(records, [(outcome, false); 2]);
}

#[tokio::test]
async fn the_server_closes() {
    for (code, error_type) in [(1000, "incomplete_response"), (1011, "close_1011")] {
        for (recorder, mut link) in midway().await {
            link.pass_down(Message::Close(Some(CloseFrame { code: code.into(), reason: "MARKER".into() }))).await;
            assert_both_ended(&recorder, Some(error_type));
            drop(link);
            assert_both_ended(&recorder, Some(error_type));
            assert!(!recorder.everything().contains("MARKER"));
        }
    }
}

#[tokio::test]
async fn the_connection_breaks() {
    for (recorder, Link { mut client, mut server }) in midway().await {
        server.get_mut().shutdown().await.unwrap();
        let error = client.next().await.unwrap().unwrap_err();
        assert!(matches!(error, Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)));
        let error_type = recorder.spans()[0].error_type().unwrap();
        assert!(error_type.contains("Error"), "{error_type}");
        assert!(client.next().await.is_none());
        drop(client);
        assert_both_ended(&recorder, Some(&error_type));
    }
}

#[tokio::test]
async fn the_client_drops_both_halves() {
    for (recorder, link) in midway().await {
        let (sink, stream) = link.client.split();
        drop(sink);
        assert!(recorder.spans().is_empty());
        drop(stream);
        assert_both_ended(&recorder, None);
    }
}

#[tokio::test]
async fn the_client_closes() {
    for (recorder, Link { mut client, mut server }) in midway().await {
        client.close().await.unwrap();
        assert!(server.next().await.unwrap().unwrap().is_close());
        _ = server.flush().await;
        assert!(client.next().await.unwrap().unwrap().is_close());
        assert_both_ended(&recorder, None);
    }
}

#[tokio::test]
async fn usage_that_crosses_a_close_or_a_failed_send_is_still_counted() {
    let recorder = Recorder::new();
    let mut link = Link::new(REALTIME, recorder.config()).await;
    link.down(created("a")).await;
    link.client.close().await.unwrap();
    let failed = link.try_up(create()).await;
    assert!(matches!(failed, Err(SendError::Socket(Error::Protocol(ProtocolError::SendAfterClosing)))));
    assert!(recorder.only_span().error_type().is_some());
    link.down(done("a", 7, 3)).await;
    assert_eq!((recorder.spans().len(), recorder.billed(), recorder.records()[1].is_complete), (2, (7, 3), true));
}

#[tokio::test]
async fn damaged_messages_pass_and_cost_only_themselves() {
    for url in [REALTIME, RESPONSES] {
        let recorder = Recorder::new();
        let run = Agent::new("a").config(recorder.config()).run_with_usage(async {
            let mut link = Link::new(url, recorder.config()).await;
            link.down(created("a")).await;
            for junk in [&b""[..], b"\xFF\x00{", b"[1]", br#"{"type":"respon"#, br#"{"type":7}}}}""#] {
                link.pass_up(Message::binary(junk)).await?;
                link.pass_down(Message::binary(junk)).await;
            }
            let cut = r#"{"type":"response.done","response":{"id":"a","usage":{"input_tokens":5,"output_tokens":12"#;
            link.pass_down(Message::text(cut)).await;
            link.answer("b").await;
            link.pass_down(Message::Ping("x".into())).await;
            Ok::<_, tower::BoxError>(())
        });
        let totals = run.await.1.unwrap();
        assert_eq!((totals.llm_requests, totals.unreported_calls, totals.cost_usd), (2, 1, None));
        let records = recorder.records();
        assert_eq!((records[0].is_complete, records[0].cost_usd()), (false, None));
        assert_eq!((records[1].is_complete, records[1].input_tokens()), (true, 7));
        assert_eq!(recorder.spans()[0].get("tower_genai.unread"), "malformed");
    }
}

#[tokio::test]
async fn responses_that_never_end_do_not_pile_up() {
    let recorder = Recorder::new();
    let mut link = Link::new(REALTIME, recorder.config()).await;
    for id in 0..300 {
        link.down(created(&id.to_string())).await;
    }
    assert_eq!(recorder.records().len(), 300 - 256);
    drop(link);
    assert_eq!(recorder.records().len(), 300);
}
