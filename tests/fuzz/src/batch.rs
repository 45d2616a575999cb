//! The first byte of an input chooses the size of the frames, and the second the URL.

use http::{HeaderMap, Method};

use crate::wire::{BatchReader, BatchResult, BatchSource, End, Router, Target};

/// Each with the start of a body, so that the input begins among the results.
const DOWNLOADS: [(&str, &str); 7] = [
    ("/v1/messages/batches/b/results", ""),
    ("/v1/messages/batches/b/results", r#"{"custom_id":"a","result":{"type":"succeeded","message":"#),
    ("/v1/files/f/content", r#"{"custom_id":"a","response":{"body":"#),
    ("/v1beta/files/f:download", ""),
    ("/v1/batches/b/results", r#"{"results":[{"batch_result":{"response":"#),
    ("/v1beta/batches/b", r#"{"response":{"inlinedResponses":{"inlinedResponses":["#),
    ("/v1/batch/jobs/b", ""),
];
const OTHER: &str = "batch.test";
const LINE: &str = r#"{"custom_id":"z","result":{"type":"succeeded","message":{"id":"z","usage":{"input_tokens":7}}}}"#;

/// The results do not depend on how the body is cut, and nothing before a line of results costs that line.
pub fn batch(data: &[u8]) {
    let [size, choice, text @ ..] = data else { return };
    let (path, start) = DOWNLOADS[usize::from(*choice) % DOWNLOADS.len()];
    let body = [start.as_bytes(), text].concat();
    assert_eq!(read(OTHER, path, &body, usize::from(*size) + 1), read(OTHER, path, &body, usize::MAX));

    // On a host that is not known, a file that starts with many damaged lines is not taken for a batch's.
    let (host, (path, _)) = ("api.anthropic.com", DOWNLOADS[0]);
    let (alone, _) = read(host, path, LINE.as_bytes(), usize::MAX);
    let (after, _) = read(host, path, &[&body, &b"\n"[..], LINE.as_bytes()].concat(), usize::from(*size) + 1);
    assert_eq!(after.last(), Some(&alone[0]));
}

/// Each result and the ending, as text.
fn read(host: &str, path: &str, body: &[u8], size: usize) -> (Vec<String>, String) {
    let target = Target { method: &Method::GET, host, port: None, path };
    let source = BatchSource::find(&Router::default(), &target, None).expect("the path is a batch's");
    let (mut reader, mut results) = (BatchReader::new(source, &HeaderMap::new()), Vec::new());
    let mut found = |result: BatchResult<'_>| results.push(format!("{result:?}"));
    body.chunks(size).all(|frame| reader.feed(frame, &mut found));
    let ending = reader.finish(End::Clean, &mut found);
    (results, format!("{ending:?}"))
}
