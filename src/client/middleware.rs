use std::{borrow::Cow, future::poll_fn};

use http::Extensions;
use opentelemetry::Context;
use reqwest::{Request, Response, redirect::Policy};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Middleware, Next, Result};

use super::{
    read_ahead::ReadAhead,
    reqwest::{default_unless, redirect_policy, take_apart},
};
use crate::{
    config::Config,
    layer::{
        chat::{ChatCall, ChatLayer, HttpResponse, ResponseBody},
        dedup::UsageDedupLayer,
        http_span::{HttpSpanCall, HttpSpanLayer},
        propagate::{PropagateCall, PropagateLayer},
    },
    model::Hosts,
    span::{CallerKnown, Complete, Guard, InFlight, ResponseFuture, current_context, parent_context},
};

/// [`UsageDedupLayer`], [`ChatLayer`], [`HttpSpanLayer`] and [`PropagateLayer`] as one reqwest middleware.
///
/// A call waits for room in its budgets, and a refusal is an error, as with a [`BudgetLayer`](crate::BudgetLayer).
///
/// ```
/// let http = tower_genai::GenAiMiddleware::new().wrap(reqwest::Client::builder())?;
/// # Ok::<(), reqwest::Error>(())
/// ```
///
/// Beside other middleware, register it after a retry, for one span an attempt, and give the client the
/// [`redirect_policy`]. An `opentelemetry::Context` given to `with_extension` is the parent; otherwise the current one is.
/// See `docs/clients.md`.
#[derive(Clone, Debug)]
pub struct GenAiMiddleware {
    dedup: UsageDedupLayer,
    chat: ChatLayer,
    http_spans: Option<HttpSpanLayer>,
    propagate: PropagateLayer,
    config: Option<Config>,
}

impl GenAiMiddleware {
    /// The layers with their defaults.
    pub fn new() -> Self {
        Self {
            dedup: UsageDedupLayer::new(),
            chat: ChatLayer::new(),
            http_spans: Some(HttpSpanLayer::new()),
            propagate: PropagateLayer::new(),
            config: None,
        }
    }

    /// Uses these settings for all of the layers.
    #[must_use]
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(config), ..self }.configured()
    }

    /// Uses this layer's rules of who reports usage.
    #[must_use]
    pub fn dedup(self, dedup: UsageDedupLayer) -> Self {
        Self { dedup, ..self }
    }

    /// Uses this layer's routes and options for model calls.
    #[must_use]
    pub fn chat(self, chat: ChatLayer) -> Self {
        Self { chat, ..self }.configured()
    }

    /// Uses this layer for calls that are not model calls. With `None` they get no span.
    #[must_use]
    pub fn http_spans(self, http_spans: impl Into<Option<HttpSpanLayer>>) -> Self {
        Self { http_spans: http_spans.into(), ..self }.configured()
    }

    /// Builds `client`, a `reqwest::ClientBuilder`, with this middleware, so that no redirect carries baggage out of your internal hosts.
    ///
    /// | The client's redirect policy | With no internal hosts | With some |
    /// |---|---|---|
    /// | The default | Behaves as before | Becomes [`redirect_policy`] |
    /// | `Policy::none()` | Stays | Stays |
    /// | Any other | Stays, and no baggage is sent even if hosts are listed later | Redirects are followed within one origin only |
    ///
    /// # Errors
    ///
    /// Those of `reqwest::ClientBuilder::build`.
    pub fn wrap(mut self, client: impl Reqwest013Builder) -> reqwest::Result<ClientWithMiddleware> {
        let (client, config) = (client.into_builder(), self.config.clone().unwrap_or_default());
        // A builder shows its policy only in its `Debug` form. Should that ever not tell policies apart, each is taken
        // for one of the user's own, which leaks nothing.
        let shown_by = |policy| shown_policy(&reqwest::Client::builder().redirect(policy));
        let [default, none, limited, custom] =
            [Policy::default(), Policy::none(), Policy::limited(1), Policy::custom(|it| it.stop())].map(shown_by);
        let is_told_apart = default != none && [limited, custom].iter().all(|own| *own != default && *own != none);
        let client = match shown_policy(&client) {
            policy if is_told_apart && policy == default => client.redirect(redirect_policy(config)),
            policy if is_told_apart && policy == none => client,
            _ if config.settings().internal_hosts.is_empty() => {
                self.propagate = self.propagate.config(config.internal_hosts(Hosts::default()));
                client
            }
            _ => client.redirect(default_unless(|first, next| first.origin() != next.origin())),
        };
        Ok(ClientBuilder::new(client.build()?).with(self).build())
    }

    fn configured(self) -> Self {
        let Some(config) = self.config.clone() else { return self };
        Self {
            chat: self.chat.config(config.clone()),
            http_spans: self.http_spans.map(|layer| layer.config(config.clone())),
            propagate: self.propagate.config(config),
            ..self
        }
    }
}

/// The value of the builder's field `redirect_policy`, if it shows one.
fn shown_policy(client: &reqwest::ClientBuilder) -> Option<String> {
    Some(format!("{client:?}").rsplit_once("redirect_policy: ")?.1.split([',', '}']).next()?.trim().to_owned())
}

/// The `ClientBuilder` of the reqwest that this crate is built with. The trait is there for its error message.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the `ClientBuilder` of reqwest 0.13",
    note = "pass `reqwest::Client::builder()`, and check that your Cargo.toml has `reqwest = \"0.13\"`: 0.12 is another crate to the compiler",
    note = "`cargo tree --invert reqwest@0.12` shows what brings in the older one"
)]
pub trait Reqwest013Builder {
    fn into_builder(self) -> reqwest::ClientBuilder;
}

impl Reqwest013Builder for reqwest::ClientBuilder {
    fn into_builder(self) -> Self {
        self
    }
}

impl Default for GenAiMiddleware {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait::async_trait]
impl Middleware for GenAiMiddleware {
    /// The future is awaited where it is made. So the caller is known, and the layers share one state and one future.
    async fn handle(&self, mut request: Request, extensions: &mut Extensions, next: Next<'_>) -> Result<Response> {
        // Taken out while the call runs, so that a second middleware beneath nests under this one's span.
        let explicit = extensions.remove::<Context>();
        let current = current_context();
        let parent = parent_context(explicit.as_ref(), &current);
        let caller = self.dedup.around(&parent).map_or(parent, Cow::Owned);
        let mut chat = with_known_caller(|| self.chat.open(&mut request, &caller));
        poll_fn(|cx| with_known_caller(|| chat.poll_admit(Some(cx)))).await;
        let result = if let Some(denial) = chat.take_denial(|| ()) {
            Err(Error::middleware(denial.refusal))
        } else {
            let parent = chat.context().unwrap_or(&caller);
            let open = |layer: &HttpSpanLayer| with_known_caller(|| layer.open(&mut request, parent));
            let plain = self.http_spans.as_ref().filter(|_| !chat.is_model_call()).map_or(Guard(None), open);
            let propagate = self.propagate.open(&mut request, plain.context().unwrap_or(parent));
            let sending = Sending { propagate, plain, chat, caller: &caller };
            match ResponseFuture::new(async { next.run(request, extensions).await }, sending, None).await {
                (Ok(response), chat) if chat.has_budgets() => {
                    let (head, body) = take_apart(response);
                    let body = ReadAhead::read(ResponseBody::new(body, chat)).await;
                    Ok(http::Response::from_parts(head, reqwest::Body::wrap(body)).into())
                }
                (result, chat) => result.map(|response| response.observe(chat)),
            }
        };
        explicit.map(|context| extensions.insert(context));
        result
    }
}

fn with_known_caller<T>(work: impl FnOnce() -> T) -> T {
    let _known = CallerKnown::new();
    work()
}

/// What the layers hold while a request is sent, from the innermost outwards.
struct Sending<'a> {
    propagate: PropagateCall,
    plain: HttpSpanCall,
    chat: ChatCall,
    caller: &'a Context,
}

impl InFlight for Sending<'_> {
    fn context(&self) -> Option<&Context> {
        self.plain.context().or(self.chat.context()).or(Some(self.caller))
    }

    fn panicked(&mut self) {
        self.plain.panicked();
        self.chat.panicked();
    }
}

impl Complete<Result<Response>> for Sending<'_> {
    type Output = (Result<Response>, ChatCall);

    fn complete(mut self, result: Result<Response>) -> Self::Output {
        let mut result = self.plain.complete(self.propagate.complete(result));
        self.chat.read_head(&mut result);
        (result, self.chat)
    }
}
