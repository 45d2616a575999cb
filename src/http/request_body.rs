use std::{
    any::Any,
    mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, Bytes};
use http::{HeaderMap, header::EXPECT};
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::{
    Witness, as_data,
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
    Observed(Pin<Box<Observed<B>>>),
    /// For the moment between the two.
    Taken,
}

#[pin_project]
struct Observed<B: Body> {
    /// What the body gave when it was asked whether it is in memory, and its length before that.
    first: Option<(Polled<B>, u64)>,
    #[pin]
    rest: B,
    tee: Option<Feeder>,
    witness: Option<Witness>,
}

type Polled<B> = Option<Result<Frame<<B as Body>::Data>, <B as Body>::Error>>;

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
        let mut observed = Box::pin(Observed { first: None, rest: body, tee: None, witness: inspector.witness.take() });
        let body = observed.as_mut().project();
        if let Some(length) = body.rest.size_hint().exact().filter(|_| !headers.contains_key(EXPECT))
            && let Poll::Ready(polled) = body.rest.poll_frame(&mut Context::from_waker(Waker::noop()))
        {
            *body.first = Some((polled, length));
        }
        if let Some((Some(Ok(frame)), length)) = body.first
            && let Some(data) = frame.data_mut().filter(|data| data.chunk().len() as u64 == *length)
        {
            let can_replace = (&*data as &dyn Any).is::<Bytes>();
            if let Some(replacement) = inspector.read_whole(headers, data.chunk(), can_replace).and_then(as_data) {
                *data = replacement;
                *length = data.remaining() as u64;
            }
        } else {
            *body.tee = Some(inspector.tee(headers));
        }
        Self { relay: Relay::Observed(observed) }
    }
}

impl<B: Body> Body for RequestBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled<B>> {
        let mut body = match self.project().relay.project() {
            RelayProjection::Passed(body) => return body.poll_frame(cx),
            RelayProjection::Observed(body) => body.as_mut().project(),
            RelayProjection::Taken => return Poll::Ready(None),
        };
        body.witness.take().inspect(Witness::note_read);
        let frame = match body.first.take() {
            Some((polled, _)) => polled,
            None => ready!(body.rest.as_mut().poll_frame(cx)),
        };
        if let Some(tee) = body.tee {
            let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
            data.inspect(|&data| tee.feed(data));
            if data.is_none() || body.rest.is_end_stream() {
                *body.tee = None;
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
            Relay::Observed(body) => match body.first {
                Some((_, length)) => SizeHint::with_exact(length),
                None => body.rest.size_hint(),
            },
            Relay::Taken => SizeHint::with_exact(0),
        }
    }
}

/// For a retry layer beneath. The copy is not read a second time.
impl<B: Body<Data: Clone, Error: Clone> + Clone> Clone for RequestBody<B> {
    fn clone(&self) -> Self {
        let relay = match &self.relay {
            Relay::Passed(body) => Relay::Passed(body.clone()),
            Relay::Taken => Relay::Taken,
            Relay::Observed(body) => Relay::Observed(Box::pin(Observed {
                first: body.first.as_ref().map(|(polled, length)| (polled.as_ref().map(clone_frame), *length)),
                rest: body.rest.clone(),
                tee: None,
                witness: body.witness.clone(),
            })),
        };
        Self { relay }
    }
}

fn clone_frame<D: Clone, E: Clone>(frame: &Result<Frame<D>, E>) -> Result<Frame<D>, E> {
    let frame = frame.as_ref().map_err(E::clone)?;
    let trailers = || Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default());
    Ok(frame.data_ref().cloned().map_or_else(trailers, Frame::data))
}

impl<B: Body + Default> Default for RequestBody<B> {
    fn default() -> Self {
        Self::new(B::default())
    }
}

crate::model::opaque_debug!(RequestBody<B: Body>);
