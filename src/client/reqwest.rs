//! reqwest's request and response, so that the layers wrap a `reqwest::Client` directly, and its redirects.

use std::mem;

use bytes::Bytes;
use http::{Extensions, HeaderMap, Method, StatusCode};
use reqwest::{Body, Request, Response, ResponseBuilderExt, redirect::Policy};

use crate::{
    config::Config,
    http::{HttpRequest, Inspect, Inspector, RequestBody, RequestHead, ResponseHead, Url, Witness},
    layer::chat::{ChatCall, HttpResponse, ResponseBody},
    span::{Enclosing, current_context},
};

impl RequestHead for Request {
    fn method(&self) -> &Method {
        self.method()
    }

    fn url(&self) -> Url<'_> {
        let url = self.url();
        Url {
            scheme: Some(url.scheme()),
            host: url.host_str().unwrap_or_default(),
            port: url.port_or_known_default(),
            path: url.path(),
            query: url.query(),
        }
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }
}

impl HttpRequest for Request {
    type Observed = Self;

    fn adapt(self) -> Self {
        self
    }
}

impl Inspect for Request {
    type Original = Self;

    /// A body in memory is never wrapped: `try_clone`, and so retries and redirects, depend on it.
    fn inspect(&mut self, inspector: &mut Inspector<'_>) {
        let Some(body) = self.body_mut().take() else { return };
        *self.body_mut() = Some(match body.as_bytes() {
            Some(bytes) => {
                let body = inspector.read_whole(self.headers_mut(), bytes, true).map_or(body, Body::from);
                match inspector.witness.take() {
                    Some(_witness) => Bytes::from_owner(Witnessed { body, _witness }).into(),
                    None => body,
                }
            }
            None => Body::wrap(RequestBody::inspect(body, self.headers_mut(), inspector)),
        });
    }
}

/// A body in memory that keeps its witness for as long as any copy of it exists.
struct Witnessed {
    body: Body,
    _witness: Witness,
}

impl AsRef<[u8]> for Witnessed {
    fn as_ref(&self) -> &[u8] {
        self.body.as_bytes().unwrap_or_default()
    }
}

impl ResponseHead for Response {
    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }
}

impl HttpResponse for Response {
    type Observed = Self;

    fn observe(self, call: ChatCall) -> Self {
        if call.get().is_none() {
            return self;
        }
        let (head, body) = take_apart(self);
        http::Response::from_parts(head, Body::wrap(ResponseBody::new(body, call))).into()
    }

    fn from_layer(response: http::Response<Bytes>) -> Self {
        response.into()
    }
}

/// The parts from which the same response can be made again, with another body.
#[inline]
pub(super) fn take_apart(response: Response) -> (http::response::Parts, Body) {
    // The URL survives the conversion only as an extension, which only a builder can set.
    let url = response.url().clone();
    let (mut head, body) = http::Response::<Body>::from(response).into_parts();
    let mut builder = http::Response::builder();
    if let Some(extensions) = builder.extensions_mut() {
        mem::swap(extensions, &mut head.extensions);
    }
    head.extensions = builder.url(url).extensions_mut().map(mem::take).unwrap_or_default();
    (head, body)
}

/// reqwest's default redirect policy, except that it does not lead from an internal host to an outside one.
///
/// reqwest follows redirects below any layer and keeps the request's headers, so baggage meant for an
/// [internal host](Config::internal_hosts) would go along. The caller gets such a redirect as the response.
///
/// ```
/// use tower_genai::{Config, redirect_policy};
///
/// let client = reqwest::Client::builder().redirect(redirect_policy(Config::new())).build()?;
/// # Ok::<(), reqwest::Error>(())
/// ```
pub fn redirect_policy(config: Config) -> Policy {
    default_unless(move |first, next| {
        // reqwest asks while the call is polled, so the settings of the levels and scopes around it are at hand.
        let hosts = &config.beneath(&Enclosing::of(&current_context()).settings).internal_hosts;
        let is_internal =
            |url: &reqwest::Url| hosts.contains(url.host_str().unwrap_or_default(), url.port_or_known_default());
        is_internal(first) && !is_internal(next)
    })
}

/// reqwest's default policy, except that it stops where `stops` says so of the first URL and the next.
pub(super) fn default_unless(stops: impl Fn(&reqwest::Url, &reqwest::Url) -> bool + Send + Sync + 'static) -> Policy {
    let default = Policy::default();
    Policy::custom(move |attempt| {
        if attempt.previous().first().is_some_and(|first| stops(first, attempt.url())) {
            attempt.stop()
        } else {
            default.redirect(attempt)
        }
    })
}
