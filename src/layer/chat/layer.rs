use std::{borrow::Cow, sync::Arc};

use http::Method;
use opentelemetry::Context;
use tower_service::Service;

use super::{
    ChatCall, HttpResponse,
    background::Queued,
    batch::{Counted, Download},
    exchange::Exchange,
    round_trip::{RoundTrip, Routed, StreamUsage},
};
use crate::{
    config::Config,
    http::{HttpRequest, Inspect, Url},
    layer::{
        open_call::load_prices,
        wrapper::{forward_poll_ready, service_of},
    },
    model::Destination,
    span::{CallSite, Enclosing, Guard, Listeners, ResponseFuture, TracedError},
    unwind::contain,
    wire::{BatchSource, Route, Router, Target, takes_stream_usage},
};

/// Traces each model call that passes as a span such as `chat {model}`, `embeddings {model}` or `generate_image {model}`.
///
/// It knows the provider and the format from the URL, and reads both bodies as they go by. Other traffic passes
/// unread. It wraps a service of `http::Request<B>`, such as hyper-util's client, or with the feature `reqwest`
/// a `reqwest::Client`.
///
/// It also counts the results of a batch as they are downloaded. The layer and its clones count each result once.
///
/// ```
/// use bytes::Bytes;
/// use http_body_util::Full;
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use tower::ServiceBuilder;
/// use tower_genai::{ChatLayer, PropagateLayer, RequestBody};
///
/// let client = Client::builder(TokioExecutor::new()).build_http::<RequestBody<Full<Bytes>>>();
/// let llm = ServiceBuilder::new().layer(ChatLayer::new()).layer(PropagateLayer::new()).service(client);
/// ```
///
/// # If the stack is not a `Service`
///
/// Where rustc says that a method "exists but its trait bounds were not satisfied", check that:
///
/// - a hyper client's body type is [`RequestBody<B>`](crate::RequestBody), where `B` is that of your requests;
/// - a `reqwest::Client` is of reqwest 0.13, and the feature `reqwest` is on;
/// - the inner service speaks HTTP. For any other model client, use [`ModelCallLayer`](crate::ModelCallLayer).
///
/// Written as `ServiceExt::oneshot(llm, request)`, the call gets an error that says which.
///
/// # Order
///
/// - Inside a retry: each attempt has its span and its usage. A second one outside gives the whole call a span too.
/// - Outside a timeout: the span fails with `timeout`. Inside one, it is marked as interrupted.
/// - Outside a decompression layer, so that the body is decoded once. Either side of a limit.
/// - Beneath a `Buffer`, wrap that buffer in a [`CarryContextLayer`](crate::CarryContextLayer).
#[derive(Clone, Debug)]
pub struct ChatLayer(Arc<Options>);

service_of!(ChatLayer => Chat);

#[derive(Clone, Debug, Default)]
struct Options {
    config: Config,
    router: Router,
    provider: Option<Cow<'static, str>>,
    include_usage: Option<bool>,
    queued: Queued,
    counted: Counted,
}

impl ChatLayer {
    /// Reads every built-in format.
    pub fn new() -> Self {
        load_prices(&Config::new());
        Self(Arc::default())
    }

    /// Uses these settings instead of the process's.
    #[must_use]
    pub fn config(self, config: Config) -> Self {
        load_prices(&config);
        self.with(|options| options.config = config)
    }

    /// Maps a host or a path of your own to a format or a provider.
    #[must_use]
    pub fn route(self, route: Route) -> Self {
        self.with(|options| options.router.add(route))
    }

    /// The provider behind hosts that are not known, in place of the format's. Its prices then apply, and its
    /// streams are [asked for their usage](Self::include_usage).
    #[must_use]
    pub fn provider(self, name: impl AsRef<str>) -> Self {
        self.with(|options| options.provider = Some(name.as_ref().to_owned().into()))
    }

    /// Whether to add `stream_options.include_usage` to OpenAI streams that do not set it, and so would have no usage.
    ///
    /// By default it is added for OpenAI, for Azure from API version 2024-09-01, and for providers that you name. Some
    /// other servers reject it. The caller does not get the extra chunk. Only a body that is in memory and neither
    /// signed nor compressed is changed, and only while something records the usage.
    #[must_use]
    pub fn include_usage(self, include: bool) -> Self {
        self.with(|options| options.include_usage = Some(include))
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    fn resolve(&self, method: &Method, url: &Url<'_>) -> Option<Routed> {
        let target = target(method, url);
        let endpoint = self.0.router.resolve(&target)?.with_query(url.query);
        if endpoint.polled_response_id().is_some_and(|id| !self.0.queued.awaits(id, endpoint.counts_any_job())) {
            return None;
        }
        let named = endpoint.named_provider().or_else(|| self.0.provider.clone());
        let destination = Destination {
            is_named: named.is_some(),
            routed_to: (named.as_deref() == Some("huggingface"))
                .then(|| url.path.split('/').nth(1).map(Into::into))
                .flatten(),
            provider: named.unwrap_or_else(|| endpoint.format_provider()),
            address: url.address(),
            port: url.port,
        };
        let queued = endpoint.may_run_in_background().then(|| self.0.queued.clone());
        let is_known_to_take_it = || {
            destination.is_named && takes_stream_usage(&destination.provider, !endpoint.is_named_by_host(), url.query)
        };
        let stream_usage = match self.0.include_usage {
            _ if !endpoint.usage_is_optional() => StreamUsage::Leave,
            Some(false) => StreamUsage::Leave,
            None if !is_known_to_take_it() => StreamUsage::WarnIfMissing,
            _ => StreamUsage::Ask,
        };
        let is_unknown_host = endpoint.named_provider().is_none() || endpoint.may_be_other_service();
        let needs_shape = is_unknown_host && endpoint.has_general_path() && !self.0.router.has_route_for(&target);
        Some(Routed { endpoint, destination, stream_usage, needs_shape, queued })
    }

    /// Starts this layer's part of a call, whether or not the client is a tower service.
    #[inline(never)]
    pub(crate) fn open(&self, request: &mut impl Inspect, parent: &Context) -> ChatCall {
        let listeners = Listeners::find(&self.0.config, parent);
        // A gateway with its telemetry off still hears the next gateway's answer, to pass it on to its own caller.
        let relays = || {
            let caller = Enclosing::of(parent).gateway_caller.as_ref();
            caller.is_some_and(|caller| caller.offered.is_some()) && !listeners.settings.internal_hosts.is_empty()
        };
        let routed =
            (listeners.any_possible() || relays()).then(|| contain(|| self.resolve(request.method(), &request.url()))?);
        let Some(routed) = routed else { return ChatCall::UNREAD };
        ChatCall(Guard::start(|| match routed {
            Some(routed) => RoundTrip::start(routed, request, &self.0.config, listeners, parent).map(Exchange::Call),
            None => self.download(request, listeners, parent).map(Exchange::Download),
        }))
    }

    fn download(&self, request: &mut impl Inspect, listeners: Listeners, parent: &Context) -> Option<Box<Download>> {
        let (Options { config, router, provider, counted, .. }, url) = (&*self.0, request.url());
        let target = target(request.method(), &url);
        let source = BatchSource::find(router, &target, url.query)?;
        Some(Download::start(source, provider.clone(), counted.clone(), request, (config, listeners, parent)))
    }
}

fn target<'a>(method: &'a Method, url: &Url<'a>) -> Target<'a> {
    Target { method, host: url.host, port: url.port, path: url.path }
}

impl Default for ChatLayer {
    fn default() -> Self {
        Self::new()
    }
}

// Each request type names the other, so that `ready()`, which is given no request, can infer it from the inner service.
impl<S, R, Observed> Service<R> for Chat<S>
where
    R: HttpRequest<Observed = Observed>,
    Observed: Inspect<Original = R>,
    S: Service<Observed, Response: HttpResponse, Error: TracedError>,
{
    type Response = <S::Response as HttpResponse>::Observed;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, ChatCall>;

    forward_poll_ready!();

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let mut request = request.adapt();
        let site = CallSite::here(request.context_mut().as_deref());
        let ChatCall(guard) = self.layer.open(&mut request, site.parent());
        ResponseFuture::calling(ChatCall(guard.made_at(&site)), || self.inner.call(request))
    }
}
