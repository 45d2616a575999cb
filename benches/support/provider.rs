//! A model provider in this process, which plays prepared exchanges in turn. No URL is ever contacted.

use std::{
    convert::Infallible,
    fmt::Debug,
    future::{Ready, ready},
    hint::black_box,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header};
use http_body::{Body, Frame, SizeHint};
use tower::Service;

pub type Workload = Arc<[Exchange]>;

#[derive(Clone)]
pub struct Exchange {
    pub uri: Uri,
    pub request_headers: HeaderMap,
    pub request: Frames,
    pub reply_headers: HeaderMap,
    pub reply: Frames,
    /// Attributes that the span must have.
    pub expected: Vec<(&'static str, String)>,
}

impl Exchange {
    pub fn new(uri: &str, request: impl Into<Bytes>, content_type: &'static str, reply: Frames) -> Self {
        let headers = |pairs: &[(&'static str, &'static str)]| -> HeaderMap {
            let pair = |&(name, value)| (header::HeaderName::from_static(name), HeaderValue::from_static(value));
            pairs.iter().map(pair).collect()
        };
        Self {
            uri: uri.parse().expect("a valid URL"),
            request_headers: headers(&[
                ("authorization", "Bearer none"),
                ("content-type", "application/json"),
                ("accept", "*/*"),
            ]),
            request: Frames::whole(request),
            reply_headers: headers(&[
                ("date", "Mon, 05 Jan 2026 10:00:00 GMT"),
                ("content-type", content_type),
                ("x-request-id", "req_6f1c0b7e52d94a38a1e07c5d3b9f2e41"),
                ("x-ratelimit-remaining-requests", "9999"),
                ("x-ratelimit-remaining-tokens", "1999250"),
            ]),
            reply,
            expected: Vec::new(),
        }
    }

    pub fn http_request(&self) -> Request<Frames> {
        let mut request = Request::new(self.request.clone());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.request_headers.clone();
        request
    }

    pub fn http_response(&self) -> Response<Frames> {
        let mut response = Response::new(self.reply.clone());
        *response.headers_mut() = self.reply_headers.clone();
        response
    }
}

/// A body whose frames are all ready.
#[derive(Clone, Debug)]
pub struct Frames {
    frames: Arc<[Bytes]>,
    next: usize,
    /// What is left of a body with a `content-length`.
    remaining: Option<u64>,
}

impl Frames {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { remaining: Some(bytes.len() as u64), ..Self::chunked([bytes]) }
    }

    pub fn chunked(frames: impl IntoIterator<Item: Into<Bytes>>) -> Self {
        Self { frames: frames.into_iter().map(Into::into).collect(), next: 0, remaining: None }
    }

    /// The same bytes in frames of `size`.
    pub fn split(&self, size: usize) -> Self {
        let bytes = self.bytes();
        Self { remaining: self.remaining, ..Self::chunked(bytes.chunks(size).map(|chunk| bytes.slice_ref(chunk))) }
    }

    pub fn frames(&self) -> &[Bytes] {
        &self.frames
    }

    pub fn bytes(&self) -> Bytes {
        match &*self.frames {
            [only] => only.clone(),
            frames => frames.concat().into(),
        }
    }

    pub fn size(&self) -> usize {
        self.frames.iter().map(Bytes::len).sum()
    }
}

impl Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(data) = self.frames.get(self.next).cloned() else { return Poll::Ready(None) };
        self.next += 1;
        self.remaining = self.remaining.map(|remaining| remaining - data.len() as u64);
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

/// Reads a body whose frames are all ready.
pub fn drain(body: impl Body<Error: Debug>) {
    let mut body = pin!(body);
    loop {
        match body.as_mut().poll_frame(&mut Context::from_waker(Waker::noop())) {
            // Passing the whole frame to `black_box` stalls the bare body alone, which would flatter every layer.
            Poll::Ready(Some(frame)) => {
                let data = frame.expect("a frame").into_data().ok();
                black_box(data.as_ref().map(|data| data.chunk().as_ptr()));
            }
            Poll::Ready(None) => return,
            Poll::Pending => panic!("a frame was held back"),
        }
    }
}

/// Cloning it costs one reference count, as cloning a real client does at least.
#[derive(Clone)]
pub struct Provider(Arc<Script>);

struct Script {
    workload: Workload,
    position: AtomicUsize,
    saw_traceparent: AtomicBool,
    saw_baggage: AtomicBool,
}

impl Provider {
    pub fn new(workload: &Workload) -> Self {
        Self(Arc::new(Script {
            workload: Arc::clone(workload),
            position: AtomicUsize::new(workload.len() - 1),
            saw_traceparent: AtomicBool::new(false),
            saw_baggage: AtomicBool::new(false),
        }))
    }

    /// Moves on to the next exchange and returns its index.
    pub fn advance(&self) -> usize {
        let next = (self.0.position.load(Relaxed) + 1) % self.0.workload.len();
        self.0.position.store(next, Relaxed);
        next
    }

    pub fn workload(&self) -> &Workload {
        &self.0.workload
    }

    pub fn current(&self) -> &Exchange {
        &self.0.workload[self.0.position.load(Relaxed)]
    }

    pub fn answer(&self, request_headers: &HeaderMap) -> Response<Frames> {
        let has = |name| request_headers.keys().any(|key| key.as_str() == name);
        self.0.saw_traceparent.store(has("traceparent"), Relaxed);
        self.0.saw_baggage.store(has("baggage"), Relaxed);
        self.current().http_response()
    }

    pub fn saw_traceparent(&self) -> bool {
        self.0.saw_traceparent.load(Relaxed)
    }

    pub fn saw_baggage(&self) -> bool {
        self.0.saw_baggage.load(Relaxed)
    }
}

impl<B: Body<Error: Debug>> Service<Request<B>> for Provider {
    type Response = Response<Frames>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Frames>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        drain(body);
        ready(Ok(self.answer(&head.headers)))
    }
}
