use std::{borrow::Cow, sync::Arc};

use http::Method;
use opentelemetry::Context;
use tower_service::Service;

use super::{
    ChatCall, HttpResponse, WaitingChatLayer,
    batch::Download,
    inference::{Inference, Routed, StreamUsage},
    round_trip::{Purpose, RoundTrip},
    usage_option,
};
use crate::{
    config::{Config, Settings},
    http::{HttpRequest, Inspect, Url, Witness},
    layer::{
        call::{Call, load_prices},
        wrapper::{forward_to_inner, service_of},
    },
    model::{CallFacts, CallKind},
    span::{
        Enclosing, Guard, InFlight, Listeners, Origin, ResponseFuture, TracedError, current_context, parent_context,
    },
    wire::{BatchSource, Route, Router, Target, creates_batch, takes_stream_usage},
};

/// Traces each model call that passes as a span such as `chat {model}`, `embeddings {model}` or `generate_image {model}`.
///
/// It knows the provider and the format from the URL, and reads both bodies as they go by. Other traffic passes
/// unread. It wraps a service of `http::Request<B>`, such as hyper-util's client, or with the feature `reqwest`
/// a `reqwest::Client`.
///
/// It also counts the results of a batch as they are downloaded. The process counts each result once.
/// See `docs/providers.md`.
///
/// If a [`Budget`](crate::Budget) refuses a call, the inner service does not see it. The layer answers with status 402,
/// and a [`BudgetExceeded`](crate::BudgetExceeded) in the response's extensions. A [`BudgetLayer`](crate::BudgetLayer)
/// makes that an error.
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
#[must_use]
pub struct ChatLayer(Arc<Options>);

service_of!(ChatLayer => Chat);

#[derive(Clone, Debug, Default)]
struct Options {
    config: Config,
    router: Router,
    provider: Option<Cow<'static, str>>,
    include_usage: Option<bool>,
}

impl ChatLayer {
    /// Reads every built-in format.
    pub fn new() -> Self {
        load_prices(&Config::new());
        Self(Arc::default())
    }

    /// Uses these settings instead of the process's.
    pub fn config(self, config: Config) -> Self {
        load_prices(&config);
        self.with(|options| options.config = config)
    }

    /// Maps a host or a path of your own to a format or a provider.
    pub fn route(self, route: Route) -> Self {
        self.with(|options| options.router.add(route))
    }

    /// The provider behind hosts that are not known, in place of the format's. Its prices then apply, and its
    /// streams are [asked for their usage](Self::include_usage).
    pub fn provider(self, name: impl AsRef<str>) -> Self {
        self.with(|options| options.provider = Some(name.as_ref().to_owned().into()))
    }

    /// Whether to add `stream_options.include_usage` to OpenAI streams that do not set it, and so would have no usage.
    ///
    /// By default it is added for OpenAI, for Azure from API version 2024-09-01, and for providers that you name. Some
    /// send usage unasked, and are not asked. A server that rejects the option is not asked again. The caller does not
    /// get the extra chunk. Only a body that is in memory and neither signed nor compressed is changed, and only while
    /// something records the usage.
    pub fn include_usage(self, include: bool) -> Self {
        self.with(|options| options.include_usage = Some(include))
    }

    /// Lets a call wait while only the holds of other calls keep it out of a [`Budget`](crate::Budget), as the client
    /// adapters do. The inner service must be `Clone`, since such a call is made later.
    pub fn waiting(self) -> WaitingChatLayer {
        WaitingChatLayer(self)
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    fn resolve(&self, method: &Method, url: &Url<'_>, settings: &Settings) -> Option<Routed> {
        let target = target(method, url);
        let endpoint = self.0.router.resolve(&target)?.with_query(url.query);
        let named = endpoint.named_provider().or_else(|| self.0.provider.clone());
        let mut destination = url.destination(named, || endpoint.format_provider());
        if destination.is_named && destination.provider == "huggingface" {
            destination.routed_to = url.path.split('/').nth(1).map(Into::into);
        }
        // Any stored response can be fetched, so a poll is read only if its response is owed a bill.
        let key = endpoint.polled_response_id().map(|id| (destination.address.as_deref(), destination.port, id));
        let line = match key {
            Some(key) if endpoint.counts_any_job() => Some(settings.memory().line_or_new(key)),
            Some(key) => Some(settings.memory().line(key)?),
            None => None,
        };
        if line.as_ref().is_some_and(|line| line.is_billed()) {
            return None;
        }
        let is_known_to_take_it = || {
            destination.is_named && takes_stream_usage(&destination.provider, !endpoint.is_named_by_host(), url.query)
        };
        let stream_usage = match self.0.include_usage {
            _ if !endpoint.usage_is_optional() => StreamUsage::Leave,
            Some(false) => StreamUsage::Leave,
            None if !is_known_to_take_it() => StreamUsage::WarnIfMissing,
            _ if usage_option::is_rejected_by(&destination) => StreamUsage::Leave,
            _ => StreamUsage::Ask,
        };
        let is_unknown_host = endpoint.named_provider().is_none() || endpoint.may_be_other_service();
        let needs_shape = is_unknown_host && endpoint.has_general_path() && !self.0.router.has_route_for(&target);
        Some(Routed { endpoint, destination, stream_usage, needs_shape, line })
    }

    /// Reads a request, whether or not the client is a tower service. Its budgets have yet to be asked.
    #[inline(never)]
    pub(crate) fn open(&self, request: &mut impl Inspect, parent: &Context) -> ChatCall {
        let listeners = Listeners::find(&self.0.config, parent);
        let settings = &*listeners.settings;
        // A gateway with its telemetry off still hears the next gateway's answer, to pass it on to its own caller.
        let relays = || {
            let caller = Enclosing::of(parent).gateway_caller.as_ref();
            caller.is_some_and(|caller| caller.offered.is_some()) && !settings.internal_hosts.is_empty()
        };
        // Whoever queued a response listens to its poll.
        let may_be_poll = || request.method() == Method::GET && settings.memory().has_lines();
        if !(listeners.any_possible() || relays() || may_be_poll()) {
            listeners.explain_silence(parent, || self.resolve(request.method(), &request.url(), settings).is_some());
            return Guard(None);
        }
        Guard::start(|| {
            let (method, url) = (request.method(), request.url());
            let parts = match self.resolve(method, &url, &listeners.settings) {
                Some(routed) => {
                    let witness = Listeners::callers_may_listen().then(Witness::default);
                    let (call, inference) = Inference::read_request(routed, request, &listeners, witness.clone())?;
                    (call, Purpose::Inference(inference), witness)
                }
                None => self.batch(method, &url).map(|(call, purpose)| (call, purpose, None))?,
            };
            Some(RoundTrip::new(parts, request, (&self.0.config, listeners, parent)))
        })
    }

    /// The same inside `Service::call`, where the caller may prove to be another at the first poll.
    #[inline]
    pub(super) fn open_in_call(&self, request: &mut impl Inspect) -> (ChatCall, Option<Origin>) {
        let (explicit, current) = (request.context_mut().cloned(), current_context());
        let call = self.open(request, &parent_context(explicit.as_ref(), &current));
        let origin = call.get().map(|_| Origin::new(current, explicit));
        (call, origin)
    }

    fn batch(&self, method: &Method, url: &Url<'_>) -> Option<(Call, Purpose)> {
        let (router, target) = (&self.0.router, target(method, url));
        let source =
            if creates_batch(router, &target) { None } else { Some(BatchSource::find(router, &target, url.query)?) };
        let named = source.as_ref().and_then(|source| source.provider.clone()).or_else(|| self.0.provider.clone());
        let destination = url.destination(named, || source.as_ref().map_or("", BatchSource::format_provider).into());
        let call = Call::new(CallFacts { destination, request: Box::default(), kind: CallKind::Batch });
        Some((call, source.map_or(Purpose::BatchOrder, |source| Purpose::Download(Download::new(source)))))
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
    type Future = ResponseFuture<S::Future, ChatCall>;

    forward_to_inner!();

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let mut request = request.adapt();
        let (mut call, origin) = self.layer.open_in_call(&mut request);
        _ = call.poll_admit(None);
        call.send(origin, request, |request| self.inner.call(request))
    }
}
