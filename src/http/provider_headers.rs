//! Reading request ids, rate limits and retries from the headers that providers and their SDKs send.

use std::time::Duration;

use http::HeaderMap;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use crate::model::{HeaderFacts, plausible::is_label};

/// A value that cannot be what its header means, such as Azure's quota of -1, is left out.
pub(crate) fn read_response(headers: &HeaderMap, facts: &mut HeaderFacts) {
    let mut request_id = None;
    for (name, value) in headers {
        let bytes = || value.as_bytes().trim_ascii();
        let text = || str::from_utf8(bytes()).ok().filter(|text| text.is_ascii()).unwrap_or_default();
        let id = || Some(text()).filter(|id| !id.is_empty() && is_label(id));
        let read_count = |count: &mut Option<u64>| *count = whole_number(bytes()).or(*count);
        match name.as_str() {
            "request-id" | "x-amzn-requestid" | "apim-request-id" | "mistral-correlation-id" => {
                request_id = id().or(request_id);
            }
            // Proxies set this header too, so a provider's own outranks it.
            "x-request-id" => request_id = request_id.or_else(id),
            "x-ratelimit-remaining-tokens"
            | "x-ratelimit-remaining-tokens-minute"
            | "x-ratelimitbysize-remaining-minute"
            | "anthropic-ratelimit-tokens-remaining" => read_count(&mut facts.tokens.remaining),
            "x-ratelimit-limit-tokens"
            | "x-ratelimit-limit-tokens-minute"
            | "x-ratelimitbysize-limit-minute"
            | "anthropic-ratelimit-tokens-limit" => read_count(&mut facts.tokens.limit),
            "x-ratelimit-remaining-requests"
            | "x-ratelimit-remaining-req-10-second"
            | "x-ratelimit-remaining-req-minute"
            | "x-ratelimit-remaining"
            | "anthropic-ratelimit-requests-remaining" => read_count(&mut facts.requests.remaining),
            "x-ratelimit-limit-requests"
            | "x-ratelimit-limit-req-10-second"
            | "x-ratelimit-limit-req-minute"
            | "x-ratelimit-limit"
            | "anthropic-ratelimit-requests-limit" => read_count(&mut facts.requests.limit),
            "retry-after" => facts.retry_after = facts.retry_after.or_else(|| pause(text(), 1.0).or(until(text()))),
            "retry-after-ms" => facts.retry_after = pause(text(), 1000.0).or(facts.retry_after),
            _ => {}
        }
    }
    facts.request_id = request_id.map(str::to_owned);
}

/// Nearly every response has several counts, and `str::parse` would first need each checked as text.
fn whole_number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
    (1..=19).contains(&digits.len()).then(|| digits.iter().try_fold(0, add))?
}

fn pause(number: &str, units_in_second: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? / units_in_second).ok()
}

fn until(date: &str) -> Option<Duration> {
    let then = DateTimeParser::new().parse_timestamp(date).ok()?;
    Some(Timestamp::now().duration_until(then).try_into().unwrap_or_default())
}

/// The SDKs of OpenAI, Anthropic and Groq count their retries, and those of AWS their attempts.
pub(crate) fn resend_count(headers: &HeaderMap) -> Option<u64> {
    let count = headers.iter().find_map(|(name, value)| match name.as_str() {
        "x-stainless-retry-count" => value.to_str().ok()?.trim_ascii().parse().ok(),
        "amz-sdk-request" => {
            let attempt =
                value.to_str().ok()?.split(';').find_map(|part| part.trim_ascii().strip_prefix("attempt="))?;
            attempt.parse::<u64>().ok()?.checked_sub(1)
        }
        _ => None,
    });
    count.filter(|&count| count > 0)
}
