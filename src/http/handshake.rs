//! The headers by which an internal gateway tells its caller that it reports a call's usage.
//!
//! The caller's offer names its operation, and only asks for an answer: a gateway reports its own calls whatever it is
//! sent. The answer lists what is reported there, or says `not-billed`. A gateway that continues a trace without an
//! offer answers `unoffered`, so that the caller can warn of the double count. A gateway that does not know yet says
//! where a [later answer](super::late_answer) will come.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONTENT_ENCODING, TE, TRAILER},
};

use super::{
    ResponseHead,
    headers::{has, put},
};
use crate::{
    config::{INTERNAL_HOSTS, Settings},
    model::{Destination, Operation},
    usage::{Answer, Duties},
};

pub(crate) static OFFER: HeaderName = HeaderName::from_static("tower-genai-usage-offer");
pub(super) static ANSWER: HeaderName = HeaderName::from_static("tower-genai-usage-answer");
const REPORTS: [(&str, Duties); 3] =
    [("spans", Duties::SPAN), ("metrics", Duties::METRICS), ("records", Duties::RECORD)];
const NOT_BILLED: &str = "not-billed";
const UNOFFERED: &str = "unoffered";
const IN_STREAM: &str = "later-in-stream";
const IN_TRAILER: &str = "later-in-trailer";

/// Where a later answer will come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Later {
    /// In a comment of an event stream, and again in a trailer.
    InStream,
    InTrailer,
}

/// A response extension: what the head of this response said.
#[derive(Clone, Copy, Default)]
pub(crate) struct Received {
    pub(crate) answer: Answer,
    pub(crate) later: Option<Later>,
}

/// Makes the offer, or with `None` removes one that a proxy copied.
#[inline]
pub(crate) fn offer(headers: &mut HeaderMap, operation: Option<Operation>) {
    put(headers, &OFFER, operation.map(|operation| HeaderValue::from_static(operation.as_str())));
    // An HTTP/1 server sends trailers only to a client that asks for them.
    if operation.is_some() && !has(headers, &TE) {
        put(headers, &TE, Some(HeaderValue::from_static("trailers")));
    }
}

#[inline]
pub(crate) fn has_offer(headers: &HeaderMap) -> bool {
    has(headers, &OFFER)
}

/// Takes the offer out of a request, so that a proxy cannot pass it to a provider.
pub(crate) fn take_offer(headers: &mut HeaderMap) -> Option<Operation> {
    let offer = headers.remove(&OFFER)?;
    let named =
        [Operation::Embeddings, Operation::Rerank].into_iter().find(|known| says(offer.as_bytes(), known.as_str()));
    Some(named.unwrap_or_default())
}

fn says(list: &[u8], word: &str) -> bool {
    list.split(|&byte| byte == b',').any(|said| said.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

pub(super) fn parse(list: &[u8]) -> Answer {
    let reported = REPORTS.iter().fold(Duties::empty(), |all, &(word, duty)| all | duty.when(says(list, word)));
    Answer { reported, not_billed: says(list, NOT_BILLED) }
}

pub(super) fn words(answer: Answer, later: Option<Later>) -> String {
    let reports = REPORTS.iter().filter(|(_, duty)| answer.reported.intersects(*duty)).map(|&(word, _)| word);
    let later = later.map(|later| if later == Later::InStream { IN_STREAM } else { IN_TRAILER });
    Vec::from_iter(reports.chain(answer.not_billed.then_some(NOT_BILLED)).chain(later)).join(", ")
}

/// Writes the answer to a caller that made an offer.
pub(crate) fn answer(headers: &mut HeaderMap, answer: Answer, later: Option<Later>) {
    put(
        headers,
        &ANSWER,
        Some(words(answer, later)).filter(|words| !words.is_empty()).and_then(|words| words.try_into().ok()),
    );
    if later.is_some() {
        _ = headers.try_append(TRAILER, HeaderValue::from_name(ANSWER.clone()));
    }
}

/// Answers a caller that made no offer. `counts_twice` is whether it continues a trace and the gateway reports.
pub(crate) fn answer_unoffered(headers: &mut HeaderMap, counts_twice: bool) {
    put(headers, &ANSWER, counts_twice.then_some(HeaderValue::from_static(UNOFFERED)));
}

/// Moves an internal host's answer from the headers, where a proxy would copy it, to the extensions.
///
/// Returns whether a host that is not internal sent an answer, which is not believed.
#[inline]
pub(crate) fn receive(response: &mut impl ResponseHead, is_internal: bool) -> bool {
    let headers = response.headers_mut();
    let Some(list) = has(headers, &ANSWER).then(|| headers.remove(&ANSWER)).flatten() else { return false };
    let others = headers.get_all(TRAILER).into_iter().filter(|&names| names != ANSWER.as_str());
    let others: Vec<_> = others.cloned().collect();
    headers.remove(TRAILER);
    others.into_iter().for_each(|names| _ = headers.try_append(TRAILER, names));
    if is_internal {
        let list = list.as_bytes();
        // Comments cannot be seen in a stream that something on the way has compressed.
        let later = match says(list, IN_STREAM) {
            true if !headers.contains_key(CONTENT_ENCODING) => Some(Later::InStream),
            in_stream => (in_stream || says(list, IN_TRAILER)).then_some(Later::InTrailer),
        };
        response.extensions_mut().insert(Received { answer: parse(list), later });
    }
    !is_internal
}

pub(crate) fn warn_unlisted(settings: &Settings, Destination { address, port, .. }: &Destination) {
    let host = address.as_deref().unwrap_or_default();
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    settings.warn(&format!(
        "{host}{port} continues our traces and reports usage too, so its calls count twice; if it is your gateway, add it \
         to {INTERNAL_HOSTS} or Config::internal_hosts"
    ));
}
