use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project::{pin_project, pinned_drop};

use super::{ChatCall, reading::Reading};
use crate::{
    http::{ResponseHead, as_data},
    span::TracedError,
};

#[diagnostic::on_unimplemented(
    message = "the inner service's response `{Self}` is not an HTTP response that `ChatLayer` can read",
    note = "it takes `http::Response<B>` with `B: http_body::Body + Send + 'static`, and the `Response` of reqwest 0.13 (not 0.12) with the feature `reqwest`",
    note = "for a model client that is not HTTP, use `ModelCallLayer`"
)]
pub trait HttpResponse: ResponseHead {
    /// The response that the caller gets.
    type Observed;

    fn observe(self, call: ChatCall) -> Self::Observed;

    /// A response that the layer gives in the inner service's place.
    fn from_layer(response: http::Response<Bytes>) -> Self::Observed;
}

impl<B: Body<Error: TracedError> + Send + 'static> HttpResponse for http::Response<B> {
    type Observed = http::Response<ResponseBody<B>>;

    #[inline]
    fn observe(self, call: ChatCall) -> Self::Observed {
        self.map(|body| ResponseBody::new(body, call))
    }

    fn from_layer(response: http::Response<Bytes>) -> Self::Observed {
        response.map(|text| ResponseBody { source: Source::Own(Some(text)) })
    }
}

/// The response body of a [`ChatLayer`](crate::ChatLayer): the same frames as `B`.
///
/// It ends the span at the provider's last event, before that frame is handed on, or when it fails or is dropped.
/// If it is dropped between a stream's finish reason and its usage, inside a tokio runtime, it reads on for that usage.
#[pin_project(PinnedDrop)]
pub struct ResponseBody<B> {
    #[pin]
    source: Source<B>,
}

#[pin_project(project = SourceProjection)]
enum Source<B> {
    /// A reply that is not a stream is never read on.
    InPlace(#[pin] B, Option<Reading>),
    /// The text of a refusal. It is left out if the frames of `B` are not `Bytes`.
    Own(Option<Bytes>),
    /// The body is boxed, so that it can move to a task of its own when it is dropped.
    Read { body: Option<Pin<Box<B>>>, reading: Option<Reading>, read_on: fn(Pin<Box<B>>, Reading) },
}

crate::model::opaque_debug!(ResponseBody<B>);

impl<B: Body<Error: TracedError> + Send + 'static> ResponseBody<B> {
    #[inline]
    pub(crate) fn new(body: B, call: ChatCall) -> Self {
        let reader =
            call.get().filter(|it| !it.call.facts.request.stream).and_then(|it| it.inference()?.reader.as_ref());
        let is_document = reader.is_some_and(|(reader, _)| reader.is_labelled_as_json());
        let source = match Reading::new(call, body.is_end_stream()) {
            reading if is_document || reading.is_none() => Source::InPlace(body, reading),
            reading => Source::Read { body: Some(Box::pin(body)), reading, read_on: super::read_on::read_on },
        };
        Self { source }
    }

    /// Whether the reply is one JSON document, whose call has yet to end.
    #[cfg(feature = "reqwest-middleware")]
    pub(crate) fn is_open_document(&self) -> bool {
        matches!(&self.source, Source::InPlace(_, Some(reading)) if reading.is_open())
    }
}

#[pinned_drop]
impl<B> PinnedDrop for ResponseBody<B> {
    fn drop(self: Pin<&mut Self>) {
        // Otherwise the body is dropped first, so that an inner layer's span ends, and takes the usage, before ours.
        if let SourceProjection::Read { body, reading, read_on } = self.project().source.project()
            && let Some(reading) = reading.take_if(|reading| reading.awaits_usage())
            && let Some(body) = body.take()
        {
            read_on(body, reading);
        }
    }
}

impl<B: Body<Data: 'static, Error: TracedError>> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let (body, reading) = match self.project().source.project() {
            SourceProjection::InPlace(body, reading) => (body, reading.as_mut()),
            SourceProjection::Read { body: Some(body), reading, .. } => (body.as_mut(), reading.as_mut()),
            SourceProjection::Own(text) => return Poll::Ready(text.take().and_then(as_data).map(Frame::data).map(Ok)),
            SourceProjection::Read { .. } => return Poll::Ready(None),
        };
        Reading::poll(reading, body, cx)
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::InPlace(body, _) => body.is_end_stream(),
            Source::Own(text) => text.is_none(),
            Source::Read { body, reading, .. } => {
                body.as_ref().is_none_or(|body| body.is_end_stream())
                    && !reading.as_ref().is_some_and(Reading::is_holding)
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::InPlace(body, _) => body.size_hint(),
            Source::Read { body: Some(body), reading: Some(reading), .. } if !reading.may_shorten() => body.size_hint(),
            Source::Read { .. } | Source::Own(_) => SizeHint::new(),
        }
    }
}

impl<B: Body + Default> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { source: Source::InPlace(B::default(), None) }
    }
}
