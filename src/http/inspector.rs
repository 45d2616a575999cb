//! Reading a request: at once if its body is in memory, else as it is sent.

use std::{
    mem,
    sync::{Arc, Mutex},
};

use bytes::{Buf, Bytes};
use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH},
};

use super::{Witness, content_length, for_each_slice, signature};
use crate::{
    model::{Gap, ModelRequest},
    unwind::{contain, lock},
    wire::{Detail, Endpoint, RequestReader, RequestReading, StreamOptions, read_request, with_stream_usage},
};

#[allow(missing_debug_implementations)]
pub struct Inspector<'a> {
    call: &'a Endpoint,
    detail: Detail,
    include_usage: bool,
    has_added_usage: bool,
    findings: Findings,
    /// With the length that its headers give the body.
    tee: Option<(Tee, u64)>,
    /// To be put in the body, if a budget may yet refuse the request after it has been handed on.
    pub(crate) witness: Option<Witness>,
}

/// A request as far as it is known when it is handed on.
pub(crate) struct Inspected {
    pub(crate) request: Box<ModelRequest>,
    pub(crate) gap: Option<Gap>,
    pub(crate) has_shape: bool,
    pub(crate) has_added_usage: bool,
    /// Where the rest will come from, if the body is streamed.
    pub(crate) tee: Option<Tee>,
}

impl<'a> Inspector<'a> {
    pub(crate) fn new(call: &'a Endpoint, content: bool, include_usage: bool, witness: Option<Witness>) -> Self {
        let detail = Detail { content, every_chunk: false };
        Self { call, detail, include_usage, has_added_usage: false, findings: Findings::default(), tee: None, witness }
    }

    /// Returns the body to send in its place, if `include_usage` had to be added.
    pub(crate) fn read_whole(&mut self, headers: &mut HeaderMap, body: &[u8], can_replace: bool) -> Option<Bytes> {
        let reading = contain(|| read_request(self.call, headers, self.detail, body));
        let options = reading.as_ref().map(|reading| reading.stream_options).unwrap_or_default();
        self.findings = Findings::of(reading);
        let may_replace = self.include_usage && can_replace && options != StreamOptions::Settled;
        if !may_replace || headers.contains_key(CONTENT_ENCODING) || signature::is_signed(headers) {
            return None;
        }
        let replacement = contain(|| with_stream_usage(body, options))??;
        if let Some(length) = headers.get_mut(CONTENT_LENGTH) {
            *length = replacement.len().into();
        }
        // The extra chunk cannot be taken out of a compressed stream.
        if let Some(encodings) = headers.get_mut(ACCEPT_ENCODING) {
            *encodings = HeaderValue::from_static("identity");
        }
        self.has_added_usage = true;
        Some(replacement.into())
    }

    pub(super) fn tee(&mut self, headers: &HeaderMap) -> Feeder {
        let reader = contain(|| RequestReader::new(self.call, headers, self.detail));
        let findings = if reader.is_some() { Findings::default() } else { Findings::of(None) };
        let inspection = Arc::new(Mutex::new(Inspection { reader, findings }));
        self.tee = Some((Tee(Arc::clone(&inspection)), content_length(headers).unwrap_or(0)));
        Feeder(inspection)
    }

    pub(crate) fn finish(self) -> Inspected {
        let from_url = || contain(|| read_request(self.call, &HeaderMap::new(), Detail::default(), b"").request);
        let Findings { request, gap, has_shape } = self.findings;
        let (mut request, (tee, length)) = (request.or_else(from_url).unwrap_or_default(), self.tee.unzip());
        request.terms.media_bytes += length.unwrap_or(0).min(u32::MAX.into());
        Inspected { request, gap, has_shape, has_added_usage: self.has_added_usage, tee }
    }
}

/// What a request's body said, and why that is not all.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) request: Option<Box<ModelRequest>>,
    pub(crate) gap: Option<Gap>,
    pub(crate) has_shape: bool,
}

impl Findings {
    fn of(reading: Option<RequestReading>) -> Self {
        match reading {
            Some(RequestReading { request, gap, has_shape, .. }) => Self { request: Some(request), gap, has_shape },
            None => Self { request: None, gap: Some(Gap::Unreadable), has_shape: false },
        }
    }
}

/// Shared by a request body, which the client may send on another task, and the span.
struct Inspection {
    /// `None` once there are findings.
    reader: Option<RequestReader>,
    findings: Findings,
}

impl Inspection {
    fn settle(&mut self) -> &mut Findings {
        if let Some(mut reader) = self.reader.take() {
            self.findings = Findings::of(contain(|| reader.finish()));
        }
        &mut self.findings
    }
}

/// The span's side of a streamed request.
pub(crate) struct Tee(Arc<Mutex<Inspection>>);

impl Tee {
    /// Whether the body has been dropped, so that no more of it can come.
    pub(crate) fn has_ended(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub(crate) fn finish(self) -> Findings {
        mem::take(lock(&self.0).settle())
    }
}

/// The body's side. Dropping it frees the parser, which would otherwise be held for as long as the reply streams.
pub(super) struct Feeder(Arc<Mutex<Inspection>>);

impl Feeder {
    pub(super) fn feed(&self, data: &impl Buf) {
        let mut inspection = lock(&self.0);
        if let Some(reader) = &mut inspection.reader
            && contain(|| for_each_slice(data, |bytes| reader.feed(bytes))) != Some(true)
        {
            *inspection = Inspection { reader: None, findings: Findings::of(None) };
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        lock(&self.0).settle();
    }
}
