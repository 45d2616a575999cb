//! AWS SigV4 signs the body and some headers, and changing either makes the provider refuse the call.

use http::{HeaderMap, HeaderName, header::AUTHORIZATION};

fn signed_headers(headers: &HeaderMap) -> Option<&str> {
    // Among a request's few headers, this is quicker than hashing the name.
    let (_, authorization) =
        headers.iter().find(|(name, value)| value.as_bytes().starts_with(b"AWS4-") && *name == AUTHORIZATION)?;
    authorization.to_str().ok()?.split_once("SignedHeaders=")?.1.split(',').next()
}

pub(super) fn is_signed(headers: &HeaderMap) -> bool {
    signed_headers(headers).is_some()
}

pub(super) fn covers(headers: &HeaderMap, name: &HeaderName) -> bool {
    signed_headers(headers)
        .is_some_and(|list| list.split(';').any(|signed| signed.trim().eq_ignore_ascii_case(name.as_str())))
}
