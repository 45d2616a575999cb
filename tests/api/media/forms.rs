use tower::ServiceExt;

use super::*;

/// Sends `body` in frames of the sizes that `size` gives, and checks that it arrives unchanged.
async fn send(recorder: &Recorder, label: &str, body: &[u8], mut size: impl FnMut() -> usize) -> Span {
    let mut rest = Bytes::copy_from_slice(body);
    let frames = std::iter::from_fn(|| (!rest.is_empty()).then(|| rest.split_to(size().min(rest.len()))));
    let request = upload(&openai("audio/transcriptions"), label, "").map(|_| Script::new(frames));
    let provider = Provider::replying(Script::default());
    let layer = ChatLayer::new().config(recorder.spans_only().capture_content(ContentMode::SpanOnly));
    drop(layer.layer(provider.clone()).oneshot(request).await.unwrap());
    assert!(provider.requests()[0].body() == body, "the request changed");
    recorder.take_spans().remove(0)
}

fn fields() -> Vec<u8> {
    // The file has near misses of the delimiter, and what looks like a field.
    let file = b"\r\n--edg\r\r\n-\r\n--Edge\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nSECRET\r";
    form(&[
        ("language", b"de"),
        ("prompt", "a \"hint\"\r\n--é".as_bytes()),
        ("file", file),
        ("temperature", b"0.5"),
        ("stream", b"True"),
        ("model", b"whisper-1"),
    ])
}

#[tokio::test]
async fn fields_are_read_around_the_file_in_frames_of_any_size() {
    let (recorder, body) = (Recorder::new(), fields());
    for size in 1..=body.len() {
        let span = send(&recorder, FORM, &body, || size).await;
        span.assert(json!({
            "gen_ai.request.model": "whisper-1", "gen_ai.request.temperature": 0.5, "gen_ai.request.stream": true,
            "gen_ai.speech.input.language": "de", UNREAD: null,
        }));
        assert_eq!(span.json("gen_ai.input.messages")[0]["parts"][0]["content"], "a \"hint\"\r\n--é");
        assert!(!format!("{span:?}").contains("SECRET"));
    }
}

#[tokio::test]
async fn each_clients_spelling_of_a_form_is_read() {
    let body = "a preamble\r\n--a=b\r\nContent-Type: text/plain\r\ncontent-disposition:form-data;name=model\r\n\r\nm\r\n--a=b--";
    let span =
        send(&Recorder::new(), "Multipart/Form-Data; charset=utf-8; Boundary=\"a=b\"", body.as_bytes(), || 9).await;
    assert_eq!((&*span.name, span.get(UNREAD)), ("speech_to_text m", json!(null)));
}

#[tokio::test]
async fn a_damaged_part_passes_unchanged_and_costs_only_itself() {
    let (recorder, model) = (Recorder::new(), form(&[("model", b"m")]));
    let long_head = format!("--edge\r\nX: {}\r\n\r\nv\r\n", "x".repeat(9000));
    let long_value = format!("--edge\r\nContent-Disposition: form-data; name=language\r\n\r\n{}\r\n", "x".repeat(300));
    for (part, gap) in [
        ("--edge\r\nno headers end here\r\n", "malformed"),
        ("--edge\r\nContent-Type: text/plain\r\n\r\nno name\r\n", "malformed"),
        (&long_head, "size_limit"),
        (&long_value, "size_limit"),
    ] {
        let span = send(&recorder, FORM, &[part.as_bytes(), &model].concat(), || 7).await;
        span.assert(json!({"gen_ai.request.model": "m", UNREAD: gap, "gen_ai.speech.input.language": null}));
    }
    let whole = form(&[("language", b"de"), ("model", b"whisper-1")]);
    let span = send(&recorder, FORM, &whole[..whole.len() - 15], || 7).await;
    span.assert(json!({"gen_ai.request.model": null, UNREAD: "malformed", "gen_ai.speech.input.language": "de"}));
}

#[tokio::test]
async fn any_cut_of_a_damaged_form_gives_the_same_span() {
    let (recorder, mut random) = (Recorder::new(), fastrand::Rng::with_seed(5));
    for _ in 0..400 {
        let mut body = fields();
        for _ in 0..3 {
            *random.choice(&mut body).unwrap() = *random.choice(b"\r\n-\";= \xFF").unwrap();
        }
        body.truncate(random.usize(1..body.len() * 2));
        let whole = send(&recorder, FORM, &body, || usize::MAX).await.all();
        for longest in [1, 12] {
            assert_eq!(send(&recorder, FORM, &body, || random.usize(1..=longest)).await.all(), whole, "{body:?}");
        }
    }
}

#[tokio::test]
async fn a_form_gives_nothing_private_by_default() {
    let recorder = Recorder::new();
    let body =
        form(&[("prompt", b"SECRET"), ("image[]", b"SECRET"), ("user", b"SECRET"), ("model", b"m"), ("n", b"3")]);
    let llm = ChatLayer::new().config(recorder.config()).layer(Provider::in_turn([ok(json!({"data": [{}]}))]));
    fetch(llm, upload("http://gpu.test/v1/images/edits", FORM, body)).await.unwrap();
    recorder.only_span().assert(json!({"gen_ai.request.model": "m", "gen_ai.request.choice.count": 3}));
    assert!(!recorder.everything().contains("SECRET"));
}
