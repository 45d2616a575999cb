//! However a download is cut, encoded, damaged or stopped.

use http::Response;
use http_body_util::BodyExt;
use serde_json::json;
use tower::{Layer, ServiceExt};
use tower_genai::{ChatLayer, Config, usage::CallOutcome};

use super::files::*;
use crate::support::*;

#[tokio::test]
async fn any_cut_into_frames_gives_the_same_records() {
    let recorder = Recorder::new();
    for (url, body) in every_kind() {
        let (body, mut expected) = (body.as_bytes(), None);
        let in_two = (0..body.len()).map(|at| Script::new([body[..at].to_vec(), body[at..].to_vec()]));
        for frames in in_two.chain((1..=70).map(|size| cut(body, size))) {
            let (sender, records) = std::sync::mpsc::channel();
            let config =
                recorder.spans_only().separate_ledger().on_usage(move |record| _ = sender.send(record.clone()));
            let client = ChatLayer::new().config(config).layer(Provider::replying(frames));
            assert_eq!(fetch(client, get(url)).await.unwrap().body(), body);
            let read = Vec::from_iter(records.try_iter().map(|it| (it.id, it.input_tokens(), it.output_tokens())));
            assert_eq!((read.len(), &read), (2, &*expected.get_or_insert_with(|| read.clone())), "{url}");
            assert_eq!(recorder.take_spans()[0].tokens("gen_ai.usage"), (2000, 200));
        }
    }
}

#[tokio::test]
async fn line_endings_and_blank_lines_do_not_matter() {
    let body = format!("\u{feff}\r\n{}\r\n\r\n  \n{}\n\n{}", openai_chat(1), openai_chat(2), openai_chat(3));
    for size in [1, 2, usize::MAX] {
        let (recorder, layer) = traced();
        download_with(&layer, OPENAI, &[], body.as_bytes(), size).await;
        assert_eq!((recorder.recorded(), completeness(&recorder)), ((3000, 300), vec![true; 3]));
    }
}

#[cfg(feature = "compression")]
#[tokio::test]
async fn compressed_results_are_read_and_a_corrupt_end_is_missed() {
    use std::io::Read;

    let all = |mut reader: Box<dyn Read + '_>| {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    };
    for (url, body) in every_kind() {
        let gzip = all(Box::new(flate2::read::GzEncoder::new(body.as_bytes(), flate2::Compression::fast())));
        let brotli = all(Box::new(brotli::CompressorReader::new(body.as_bytes(), 4096, 5, 20)));
        for (coding, bytes) in [("gzip", &gzip), ("br", &brotli)] {
            let (recorder, layer) = traced();
            download_with(&layer, url, &[("content-encoding", coding)], bytes, 13).await;
            assert_eq!((recorder.recorded(), completeness(&recorder)), ((2000, 200), vec![true; 2]), "{url} {coding}");
        }
        if url == ANTHROPIC {
            let (recorder, layer) = traced();
            download_with(&layer, url, &[("content-encoding", "gzip")], &[&gzip[..], &[7; 40]].concat(), 13).await;
            assert_eq!(completeness(&recorder), [true, true, false]);
        }
    }
}

#[tokio::test]
async fn results_in_an_unknown_encoding_are_missed() {
    let name = ("content-disposition", "attachment; filename=\"batch_0123456789abcdef0123456789abcdef_output.jsonl\"");
    let (recorder, layer) = traced();
    download_with(&layer, OPENAI, &[("content-encoding", "lzma")], b"any file", 3).await;
    assert_eq!(completeness(&recorder), [false; 0]);
    download_with(&layer, OPENAI, &[("content-encoding", "lzma"), name], b"results", 3).await;
    assert_eq!(completeness(&recorder), [false]);
    recorder.only_span().assert(json!({"tower_genai.unread": "unknown_encoding", "tower_genai.batch.missed": 1}));
}

#[tokio::test]
async fn a_damaged_line_costs_only_itself_and_is_missed_once() {
    let whole = openai_chat(9).to_string();
    let no_usage = openai(9, json!({"id": "chatcmpl-9", "choices": []})).to_string();
    for damaged in [&whole[..20], &whole[..whole.len() - 1], &whole[1..], "\0\u{1}", "{]", &no_usage] {
        for position in 0..3 {
            let mut all = vec![openai_chat(1).to_string(), openai_chat(2).to_string()];
            all.insert(position, damaged.to_owned());
            let (recorder, layer) = traced();
            for size in [5, usize::MAX] {
                download_with(&layer, OPENAI, &[], all.join("\n").as_bytes(), size).await;
            }
            assert_eq!(completeness(&recorder), [0, 1, 2].map(|at| at != position), "{damaged} at {position}");
            assert_eq!([recorder.recorded(), recorder.billed()], [(2000, 200); 2]);
            let missed = recorder.spans().into_iter().find(|span| span.name == "chat").unwrap();
            missed.assert(json!({"tower_genai.batch.missed": 1, "gen_ai.usage.input_tokens": null}));
        }
    }
}

#[tokio::test]
async fn a_damaged_element_costs_only_itself() {
    let (recorder, layer) = traced();
    download(&layer, XAI, &format!(r#"{{"results": [{}, {{"a" {{}}, [1]}}, {}]}}"#, xai(1), xai(2))).await;
    assert_eq!((recorder.recorded(), completeness(&recorder)), ((2000, 200), vec![true, false, true]));
}

#[tokio::test]
async fn a_document_that_ends_early_is_missed() {
    let (recorder, layer) = traced();
    download(&layer, XAI, &format!(r#"{{"results": [{}, {{"batch_re"#, xai(1))).await;
    assert_eq!(completeness(&recorder), [true, false]);
    assert_eq!(recorder.spans()[1].error_type().as_deref(), Some("incomplete_response"));
}

/// Reads one frame, and drops the rest.
async fn drop_after(layer: &ChatLayer, response: Response<Script>) {
    let response = layer.layer(Provider::in_turn([response])).oneshot(get(OPENAI)).await.unwrap();
    response.into_body().frame().await.unwrap().unwrap();
}

#[tokio::test]
async fn a_dropped_download_counts_what_passed_and_the_next_one_the_rest() {
    let body = lines((1..=3).map(openai_chat));
    let start = || Response::new(Script::whole(body[..body.len() / 2].to_owned()).then_hang());
    let (recorder, layer) = traced();
    drop_after(&layer, start()).await;
    assert_eq!((recorder.billed(), completeness(&recorder)), ((1000, 100), vec![true, false]));
    assert_eq!(recorder.records()[1].outcome, CallOutcome::Interrupted);
    recorder.spans()[1].assert(json!({"tower_genai.interrupted": true, "tower_genai.batch.missed": 1}));

    download(&layer, OPENAI, &body).await;
    assert_eq!([recorder.recorded(), recorder.billed()], [(3000, 300); 2]);

    let (recorder, layer) = traced();
    download(&layer, OPENAI, &body).await;
    drop_after(&layer, start()).await;
    assert_eq!(completeness(&recorder), [true; 3], "a repeat that is dropped misses nothing");
}

#[tokio::test]
async fn a_download_that_is_dropped_after_its_last_byte_is_whole() {
    let (body, recorder) = (lines([openai_chat(1)]), Recorder::new());
    let response = Response::builder().header("content-length", body.len()).body(Script::whole(body).then_hang());
    drop_after(&ChatLayer::new().config(recorder.with_hook(Config::new())), response.unwrap()).await;
    assert_eq!(completeness(&recorder), [true]);
}

#[tokio::test]
async fn a_broken_download_gives_the_caller_its_error() {
    let (recorder, layer) = traced();
    let provider = Provider::replying(Script::whole(lines([anthropic(1)])).then_fail("reset"));
    assert_eq!(fetch(layer.layer(provider), get(ANTHROPIC)).await.unwrap_err().to_string(), "reset");
    let outcomes = Vec::from_iter(recorder.records().iter().map(|record| record.outcome));
    assert_eq!(outcomes, [CallOutcome::Success, CallOutcome::Failed]);
}
