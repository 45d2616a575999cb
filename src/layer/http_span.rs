use opentelemetry::{Context, KeyValue, trace::SpanKind};
use tower_service::Service;

use super::{
    plain_span::PlainSpan,
    wrapper::{forward_to_inner, service_of},
};
use crate::{
    config::Config,
    conventions::{Attributes, SpanStart, names},
    http::{RequestHead, ResponseHead, default_port, provider_headers},
    model::Outcome,
    span::{Complete, Enclosing, Guard, InFlight, Origin, ResponseFuture, TracedError},
};

const KNOWN_METHODS: [&str; 9] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

/// Gives calls that are not model calls, such as a tool's, a plain HTTP client span that ends at the response's head.
///
/// Put it inside the [`ChatLayer`](crate::ChatLayer), so that a model call keeps its one span, and outside the
/// [`PropagateLayer`](crate::PropagateLayer). Paths and queries carry secrets, such as a webhook's or a bot's
/// token, so `url.full` is the origin alone. See `docs/clients.md`.
///
/// ```
/// use tower_genai::{ChatLayer, HttpSpanLayer, PropagateLayer};
///
/// let layers = (ChatLayer::new(), HttpSpanLayer::new().record_path(true), PropagateLayer::new());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HttpSpanLayer {
    config: Config,
    record_path: bool,
}

service_of!(HttpSpanLayer => HttpSpan);

impl HttpSpanLayer {
    /// Records the method, the origin and the status.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the path to `url.full`. The query and user information are never recorded.
    pub fn record_path(self, record_path: bool) -> Self {
        Self { record_path, ..self }
    }

    /// Uses these settings instead of the process's.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Starts this layer's part of a call, whether or not the client is a tower service.
    pub(crate) fn open(&self, request: &mut impl RequestHead, parent: &Context) -> HttpSpanCall {
        let is_model_call = Enclosing::of(parent).call.as_ref().is_some_and(|call| {
            let url = request.url();
            call.is_to(url.host, url.port)
        });
        if is_model_call {
            return Guard(None);
        }
        let call = PlainSpan::start(&self.config, parent, |_| span_start(request, self.record_path));
        call.context().inspect(|context| request.replace_context(context));
        call
    }
}

impl<S, R: RequestHead> Service<R> for HttpSpan<S>
where
    S: Service<R, Response: ResponseHead, Error: TracedError>,
{
    type Response = S::Response;
    type Future = ResponseFuture<S::Future, HttpSpanCall>;

    forward_to_inner!();

    fn call(&mut self, mut request: R) -> Self::Future {
        let origin = Origin::here(request.context_mut().cloned());
        let call = self.layer.open(&mut request, &origin.parent());
        ResponseFuture::calling(call, Some(origin), || self.inner.call(request))
    }
}

fn span_start(request: &mut impl RequestHead, record_path: bool) -> SpanStart {
    let (method, url) = (KNOWN_METHODS.into_iter().find(|&known| known == request.method().as_str()), request.url());
    let mut attributes = Attributes::with_capacity(8);
    attributes.put(names::HTTP_REQUEST_METHOD, method.unwrap_or("_OTHER"));
    if !url.host.is_empty() {
        let scheme = url.scheme.unwrap_or("http");
        let port = url.port.filter(|&port| port != default_port(scheme));
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let path = if record_path { url.path } else { "" };
        attributes.put(names::URL_FULL, [scheme, "://", url.host, &port, path].concat());
        attributes.put_some(names::SERVER_ADDRESS, url.address());
        attributes.put_some(names::SERVER_PORT, url.port.map(i64::from));
    }
    attributes.put_count(names::HTTP_RESEND_COUNT, provider_headers::resend_count(request.headers_mut()));
    SpanStart { name: method.unwrap_or("HTTP").into(), kind: SpanKind::Client, attributes, has_handle: false }
}

/// What an [`HttpSpanLayer`] holds during a call.
pub type HttpSpanCall = Guard<PlainSpan>;

impl<Res: ResponseHead, E: TracedError> Complete<Result<Res, E>> for HttpSpanCall {
    type Output = Result<Res, E>;

    fn complete(mut self, result: Self::Output) -> Self::Output {
        match (&result, &mut self.0) {
            (Ok(response), Some(call)) => {
                let status = response.status();
                call.closing = Some(KeyValue::new(names::HTTP_STATUS_CODE, i64::from(status.as_u16())));
                let failed = status.is_client_error() || status.is_server_error();
                self.finish(if failed { Outcome::failure(status.as_str().to_owned()) } else { Outcome::Success });
            }
            (Ok(_), None) => {}
            (Err(error), _) => self.fail(error),
        }
        result
    }
}
