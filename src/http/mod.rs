//! HTTP as the layers need it: traits over requests and responses, request bodies, and the header codecs.

pub(crate) mod baggage;
mod frames;
pub(crate) mod handshake;
pub(crate) mod headers;
mod inspector;
pub(crate) mod late_answer;
mod message;
pub(crate) mod meta;
pub(crate) mod provider_headers;
mod request_body;
mod signature;
pub(crate) mod trace_context;
mod usage_chunk;
mod witness;

pub(crate) use frames::{as_data, for_each_slice};
pub(crate) use inspector::{Inspected, Inspector, Tee};
pub(crate) use message::{HttpRequest, Inspect, RequestHead, ResponseHead, Url, content_length, default_port};
pub use request_body::RequestBody;
pub(crate) use usage_chunk::UsageChunkFilter;
pub(crate) use witness::Witness;
