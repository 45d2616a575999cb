//! A result is billed by the same rules as a reply.

use serde_json::json;

use super::files::*;

#[tokio::test]
async fn a_result_with_a_usage_of_zeros_is_unreported() {
    let (recorder, layer) = traced();
    let (mut zeros, mut message, mut candidates) = (chat(1, "gpt-4o-mini"), anthropic(1), gemini(1));
    zeros["usage"] = json!({"prompt_tokens": 0, "completion_tokens": 0});
    message["result"]["message"]["usage"] = json!({"input_tokens": 0, "output_tokens": 0});
    candidates["usageMetadata"] = json!({"promptTokenCount": 0, "candidatesTokenCount": 0});
    download(&layer, OPENAI, &lines([openai(1, zeros), openai_chat(2)])).await;
    download(&layer, ANTHROPIC, &lines([message])).await;
    download(&layer, GEMINI_FILE, &lines([candidates])).await;
    assert_eq!(completeness(&recorder), [false, true, false, false]);
}

#[tokio::test]
async fn a_result_bills_the_author_of_an_svg_and_the_searches_of_a_tool_call() {
    let (recorder, layer) = traced();
    let author = json!({"model": "writer", "input_tokens": 20, "output_tokens": 80});
    let image = json!({"data": [{}], "usage": {"input_tokens": 2, "output_tokens": 1}, "svg_usage": author});
    download(&layer, OPENAI, &lines([openai(1, image)])).await;
    assert_eq!(recorder.billed(), (22, 81));

    let mut searched = gemini(1);
    searched["candidates"][0]["content"]["parts"][0] =
        json!({"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["tides"]}}});
    download(&layer, GEMINI_FILE, &lines([searched])).await;
    assert_eq!(recorder.records()[1].items[0].units.web_searches, 1);
}
