use std::{
    any::Any,
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, Bytes};
use http::{HeaderMap, header::EXPECT};
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::{
    Witness,
    inspector::{Feeder, Inspector},
};

/// The request body that a [`ChatLayer`](crate::ChatLayer) gives its inner service: the same frames as `B`.
///
/// A body of exact size is polled once before the inner service is called, unless the request has an `expect` header.
/// So a timer that its first poll starts also covers connecting: put a request body's timeout inside the layer.
#[pin_project]
pub struct RequestBody<B: Body> {
    #[pin]
    relay: Relay<B>,
}

#[pin_project(project = RelayProjection)]
enum Relay<B: Body> {
    Passed(#[pin] B),
    Observed(Observed<B>),
    /// For the moment between the two.
    Taken,
}

struct Observed<B: Body> {
    /// What the body gave when it was asked whether it is in memory, and its length before that.
    first: Option<(First<B>, u64)>,
    rest: Pin<Box<B>>,
    tee: Option<Feeder>,
    witness: Option<Witness>,
}

type Polled<B> = Option<Result<Frame<<B as Body>::Data>, <B as Body>::Error>>;

enum First<B: Body> {
    Data(B::Data),
    Other(Box<Polled<B>>),
}

impl<B: Body> RequestBody<B> {
    /// Wraps a body without reading it, for calling a client whose type is fixed to this body.
    pub fn new(body: B) -> Self {
        Self { relay: Relay::Passed(body) }
    }
}

impl<B: Body<Data: 'static>> RequestBody<B> {
    pub(crate) fn take_unread(&mut self) -> Option<B> {
        match mem::replace(&mut self.relay, Relay::Taken) {
            Relay::Passed(body) => Some(body),
            other => {
                self.relay = other;
                None
            }
        }
    }

    /// A body cannot say that it is in memory. One that knows its length and gives all of it at once is.
    pub(crate) fn inspect(body: B, headers: &mut HeaderMap, inspector: &mut Inspector<'_>) -> Self {
        if body.is_end_stream() {
            return Self::new(body);
        }
        let mut rest = Box::pin(body);
        let length = rest.size_hint().exact().filter(|_| !headers.contains_key(EXPECT));
        let mut first: Option<(First<B>, u64)> =
            length.and_then(|length| match rest.as_mut().poll_frame(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => Some((First::Data(frame.into_data().ok()?), length)),
                Poll::Ready(other) => Some((First::Other(Box::new(other)), length)),
                Poll::Pending => None,
            });
        let tee = match &mut first {
            Some((First::Data(data), length)) if data.chunk().len() as u64 == *length => {
                let can_replace = (&*data as &dyn Any).is::<Bytes>();
                let replacement = inspector.read_whole(headers, data.chunk(), can_replace);
                if let (Some(replacement), Some(data)) = (replacement, (data as &mut dyn Any).downcast_mut()) {
                    *length = replacement.len() as u64;
                    *data = replacement;
                }
                None
            }
            _ => Some(inspector.tee(headers)),
        };
        Self { relay: Relay::Observed(Observed { first, rest, tee, witness: inspector.witness.take() }) }
    }
}

impl<B: Body> Body for RequestBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled<B>> {
        let body = match self.project().relay.project() {
            RelayProjection::Passed(body) => return body.poll_frame(cx),
            RelayProjection::Observed(body) => body,
            RelayProjection::Taken => return Poll::Ready(None),
        };
        body.witness.take().inspect(Witness::note_read);
        let frame = match body.first.take() {
            Some((First::Data(data), _)) => Some(Ok(Frame::data(data))),
            Some((First::Other(other), _)) => *other,
            None => ready!(body.rest.as_mut().poll_frame(cx)),
        };
        if let Some(tee) = &body.tee {
            let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
            data.inspect(|&data| tee.feed(data));
            if data.is_none() || body.rest.is_end_stream() {
                body.tee = None;
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.relay {
            Relay::Passed(body) => body.is_end_stream(),
            Relay::Observed(body) => body.first.is_none() && body.rest.is_end_stream(),
            Relay::Taken => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.relay {
            Relay::Passed(body) => body.size_hint(),
            Relay::Observed(Observed { first: Some((_, length)), .. }) => SizeHint::with_exact(*length),
            Relay::Observed(body) => body.rest.size_hint(),
            Relay::Taken => SizeHint::with_exact(0),
        }
    }
}

/// For a retry layer beneath. The copy is not read a second time.
impl<B: Body<Data: Clone, Error: Clone> + Clone> Clone for RequestBody<B> {
    fn clone(&self) -> Self {
        let clone_first = |first: &First<B>| match first {
            First::Data(data) => First::Data(data.clone()),
            First::Other(other) => First::Other(Box::new(Option::as_ref(other).map(|result| match result {
                Ok(frame) => Ok(Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default())),
                Err(error) => Err(error.clone()),
            }))),
        };
        let relay = match &self.relay {
            Relay::Passed(body) => Relay::Passed(body.clone()),
            Relay::Taken => Relay::Taken,
            Relay::Observed(body) => Relay::Observed(Observed {
                first: body.first.as_ref().map(|(first, length)| (clone_first(first), *length)),
                rest: body.rest.clone(),
                tee: None,
                witness: body.witness.clone(),
            }),
        };
        Self { relay }
    }
}

impl<B: Body + Default> Default for RequestBody<B> {
    fn default() -> Self {
        Self::new(B::default())
    }
}

impl<B: Body> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
