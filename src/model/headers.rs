//! What the headers of a call's request and response say of it.

use std::time::Duration;

#[derive(Debug, Default)]
pub(crate) struct HeaderFacts {
    /// The id to quote to the provider.
    pub(crate) request_id: Option<String>,
    pub(crate) tokens: Quota,
    pub(crate) requests: Quota,
    pub(crate) retry_after: Option<Duration>,
    /// How often the client says that it has sent this request before.
    pub(crate) resend_count: Option<u64>,
}

/// One of a provider's rate limits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Quota {
    pub(crate) remaining: Option<u64>,
    pub(crate) limit: Option<u64>,
}
