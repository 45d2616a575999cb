use http::{Method, StatusCode};
use opentelemetry::{Context, trace::SpanKind};
use tower_service::Service;

use super::wrapper::{forward_to_inner, service_of};
use crate::{
    config::Config,
    conventions::{Attributes, SpanStart, names},
    http::{RequestHead, ResponseHead, Url, default_port, provider_headers},
    model::Outcome,
    span::{Complete, Enclosing, Finish, Guard, Listeners, OpenSpan, Origin, ResponseFuture, TracedError},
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
        let enclosing = Enclosing::of(parent);
        let is_model_call = enclosing.call.as_ref().is_some_and(|call| {
            let url = request.url();
            call.is_to(url.host, url.port)
        });
        let listeners = (!is_model_call).then(|| Listeners::find(&self.config, parent));
        let Some(listeners) = listeners.filter(|listeners| listeners.wants_spans) else { return Guard(None) };
        Guard::start(|| {
            let mut span = OpenSpan::new(self.config.clone(), listeners, parent, enclosing.clone());
            let mut start = span_start(request.method(), &request.url(), self.record_path);
            start.attributes.put_count(names::HTTP_RESEND_COUNT, provider_headers::resend_count(request.headers_mut()));
            span.start(start);
            request.replace_context(&span.context);
            Some(Box::new(PlainCall { span, status: None }))
        })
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

fn span_start(method: &Method, url: &Url<'_>, record_path: bool) -> SpanStart {
    let method = KNOWN_METHODS.into_iter().find(|&known| known == method.as_str());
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
    SpanStart { name: method.unwrap_or("HTTP").into(), kind: SpanKind::Client, attributes, has_handle: false }
}

/// What an [`HttpSpanLayer`] holds during a call.
pub type HttpSpanCall = Guard<PlainCall>;

#[allow(missing_debug_implementations, reason = "no user can name it")]
pub struct PlainCall {
    span: OpenSpan,
    status: Option<StatusCode>,
}

impl Finish for PlainCall {
    fn span(&self) -> &OpenSpan {
        &self.span
    }

    fn adopt(&mut self, caller: &Context) {
        self.span.adopt(caller, Enclosing::of(caller).clone());
    }

    fn finish(&mut self, outcome: Outcome) {
        let mut attributes = Attributes::closing();
        attributes.put_some(names::HTTP_STATUS_CODE, self.status.map(|status| i64::from(status.as_u16())));
        self.span.end(self.span.started.elapsed(), &outcome, attributes, Vec::new(), |_, _| {});
    }
}

impl<Res: ResponseHead, E: TracedError> Complete<Result<Res, E>> for HttpSpanCall {
    type Output = Result<Res, E>;

    fn complete(mut self, result: Self::Output) -> Self::Output {
        match (&result, &mut self.0) {
            (Ok(response), Some(call)) => {
                let status = *call.status.insert(response.status());
                let failed = status.is_client_error() || status.is_server_error();
                self.finish(if failed { Outcome::failure(status.as_str().to_owned()) } else { Outcome::Success });
            }
            (Ok(_), None) => {}
            (Err(error), _) => self.fail(error),
        }
        result
    }
}
