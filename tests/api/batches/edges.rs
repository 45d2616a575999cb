//! Downloads that only look like results, or are a part of them, or hold results that are not chat.

use serde_json::json;
use tower_genai::{Agent, Budget};

use super::files::*;

const FILE: &str = "https://api.openai.com/v1/files/f/content";

#[tokio::test]
async fn an_applications_own_file_of_a_like_shape_is_not_a_batch() {
    let (recorder, layer) = traced();
    let webhook = json!({"custom_id": "o1", "response": {"status_code": 200, "body": "ok"}});
    for (path, body) in [
        ("messages/batches/7/results", "[\n{\"to\": 1},\n{\"to\": 2}\n]".to_owned()),
        ("batches/8", json!({"results": [webhook]}).to_string()),
        ("files/9/content", json!({"response": {"candidates": [{"name": "Ann"}]}}).to_string()),
    ] {
        download(&layer, &format!("https://app.example/api/{path}"), &body).await;
    }
    assert!(recorder.records().is_empty() && recorder.spans().is_empty());
}

#[tokio::test]
async fn a_result_cut_by_a_range_is_missed_once_and_locks_no_budget() {
    let ((recorder, layer), budget) = (traced(), Budget::new().tokens(1_000_000));
    let file = lines((1..=3).map(openai_chat));
    let (first, second) = file.as_bytes().split_at(file.len() / 2);
    let ranges = async {
        download_with(&layer, FILE, &[("content-range", "bytes 0-9/20")], first, 64).await;
        download_with(&layer, FILE, &[("content-range", "bytes 10-19/20")], second, 64).await;
    };
    Agent::new("a").budget(budget.clone()).run_infallible(ranges).await;
    assert_eq!((completeness(&recorder), budget.reached()), (vec![true, false, true], None));

    let damaged = format!("{}{{\"custom_id\": \n", lines([openai_chat(4)]));
    Agent::new("a").budget(budget.clone()).run_infallible(download(&layer, FILE, &damaged)).await;
    assert_eq!((completeness(&recorder), budget.reached()), (vec![true, false, true, true, false], None));
}

#[tokio::test]
async fn images_and_pages_are_read_by_their_own_formats() {
    let (recorder, layer) = traced();
    let usage = json!({"input_tokens": 10, "output_tokens": 4000});
    let images =
        json!({"model": "gpt-image-1.5", "data": [{"b64_json": "AAAA"}, {"b64_json": "AAAA"}], "usage": usage});
    let pages = json!({"model": "mistral-ocr-latest", "pages": [], "usage_info": {"pages_processed": 3}});
    download(&layer, FILE, &lines([openai(1, images), openai(2, pages)])).await;
    let [images, pages] = recorder.records().try_into().unwrap();
    assert_eq!((images.operation.as_str(), images.items[0].units.images), ("generate_image", 2));
    assert_eq!((images.items[0].tokens.image.output, pages.items[0].units.pages), (4000, 3));
}
