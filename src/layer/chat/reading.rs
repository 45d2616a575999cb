//! Showing each frame of a response to its call, and keeping from the caller what only this crate asked for.

use std::{
    any::Any,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};

use super::{
    ChatCall,
    inference::{Inference, StreamUsage},
    round_trip::RoundTrip,
    usage_option::Complaint,
};
use crate::{
    http::{UsageChunkFilter, as_data, late_answer},
    model::Outcome,
    span::{Finish, TracedError},
    usage::Account,
};

type Polled<B> = Option<Result<Frame<<B as Body>::Data>, <B as Body>::Error>>;

pub(super) struct Reading {
    call: ChatCall,
    /// Whether a gateway's answer will come in a trailer.
    has_answer_trailer: bool,
    /// Set if this layer added `include_usage` to the request.
    filter: Option<Box<Filter>>,
}

#[derive(Default)]
struct Filter {
    chunks: UsageChunkFilter,
    /// Set for an error, which passes unchanged.
    complaint: Option<Complaint>,
    /// Trailers that wait behind the last of the data.
    trailers: Option<HeaderMap>,
    /// Whether the body has ended, and so may not bear another poll.
    has_ended: bool,
}

/// What the caller gets next, once the body has ended.
enum Ending {
    Trailers(Option<HeaderMap>),
    /// The data that the filter still held. The trailers wait in the filter.
    Held(Option<Bytes>),
}

impl Reading {
    /// `None` if there is nothing to read.
    #[inline]
    pub(super) fn new(mut call: ChatCall, is_empty: bool) -> Option<Self> {
        if is_empty {
            call.finish(Outcome::Success);
        }
        let round_trip = call.get()?;
        let complaint =
            || Complaint::new(&round_trip.call.facts.destination, round_trip.span().listeners.settings.clone());
        let filter = match round_trip.inference().map(|inference| inference.stream_usage) {
            Some(StreamUsage::Asked) => Some(Box::default()),
            Some(StreamUsage::MayBeRejected) => {
                Some(Box::new(Filter { complaint: Some(complaint()), ..Filter::default() }))
            }
            _ => None,
        };
        Some(Self { has_answer_trailer: round_trip.later.is_some(), filter, call })
    }

    pub(super) fn is_open(&self) -> bool {
        self.call.get().is_some()
    }

    /// The caller has let go of a call that is read on. Returns the account that waits for its usage.
    pub(super) fn let_go(&self) -> Option<Arc<Account>> {
        self.call.get().inspect(|round_trip| round_trip.call.claim.land(false))?.span().inner().account.clone()
    }

    pub(super) fn awaits_usage(&self) -> bool {
        self.call.get().is_some_and(RoundTrip::awaits_usage)
    }

    pub(super) fn may_shorten(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.complaint.is_none())
    }

    pub(super) fn is_holding(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.chunks.is_holding() || filter.trailers.is_some())
    }

    /// The body's next frame for the caller, once the call has seen it. With no `reading`, the frame only passes.
    ///
    /// There is one poll and no reference to its frame, so that the compiler can keep the frame in registers. Copying
    /// it through memory would cost as much as reading it.
    #[inline(always)]
    pub(super) fn poll<B>(
        mut reading: Option<&mut Self>,
        mut body: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Poll<Polled<B>>
    where
        B: Body<Data: 'static, Error: TracedError>,
    {
        let trailers = loop {
            if let Some(filter) = reading.as_mut().and_then(|it| it.filter.as_mut()).filter(|it| it.has_ended) {
                break filter.trailers.take();
            }
            let frame = ready!(body.as_mut().poll_frame(cx));
            let Some(reading) = reading.as_deref_mut() else { return Poll::Ready(frame) };
            let data = match frame.transpose().map_err(|error| reading.see_error(error))?.map(Frame::into_data) {
                Some(Ok(data)) => reading.see_data(data, &*body),
                end => match reading.see_end(end.and_then(|frame| frame.err()?.into_trailers().ok())) {
                    Ending::Trailers(trailers) => break trailers,
                    Ending::Held(rest) => rest.and_then(as_data),
                },
            };
            if let Some(data) = data {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        };
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    /// Returns what the caller gets of the data, if anything.
    #[inline(always)]
    fn see_data<B: Body<Data: 'static>>(&mut self, mut data: B::Data, body: &B) -> Option<B::Data> {
        // hyper stops polling at `is_end_stream`, and only trailers follow the data.
        if self.call.0.as_mut().is_some_and(|round_trip| round_trip.feed(&data) || body.is_end_stream()) {
            self.call.finish(Outcome::Success);
        }
        if let Some(filter) = &mut self.filter
            && let Some(bytes) = (&mut data as &mut dyn Any).downcast_mut::<Bytes>()
        {
            let may_end = self.call.get().and_then(RoundTrip::inference).is_none_or(Inference::may_end);
            if let Some(complaint) = &mut filter.complaint {
                complaint.hear(bytes);
                body.is_end_stream().then(|| complaint.hear(b"\n"));
            } else if may_end || !filter.chunks.lets_by(bytes) {
                *bytes = filter.chunks.pass(bytes);
                if bytes.is_empty() {
                    return None;
                }
            }
        }
        Some(data)
    }

    #[cold]
    fn see_error<E: TracedError>(&mut self, error: E) -> E {
        self.call.fail(&error);
        error
    }

    fn see_end(&mut self, mut trailers: Option<HeaderMap>) -> Ending {
        if self.has_answer_trailer
            && let Some(answer) = trailers.as_mut().and_then(late_answer::take_from_trailers)
        {
            self.call.0.as_mut().into_iter().for_each(|round_trip| round_trip.hear(answer));
            trailers.take_if(|trailers| trailers.is_empty());
        }
        self.call.finish(Outcome::Success);
        let Some(filter) = &mut self.filter else { return Ending::Trailers(trailers) };
        filter.complaint.iter_mut().for_each(|complaint| complaint.hear(b"\n"));
        (filter.trailers, filter.has_ended) = (trailers, true);
        Ending::Held(filter.chunks.take_rest())
    }
}
