//! What the HTTP layers need of a request and a response, and those of the `http` crate.

use std::{borrow::Cow, cell::RefCell, sync::Arc};

use http::{Extensions, HeaderMap, Method, StatusCode, header::HOST};
use http_body::Body;
use opentelemetry::Context;

use super::{Inspector, RequestBody};
use crate::model::{Destination, server_address, without_brackets};

/// Where a request goes. It has no user information, so that none can be recorded.
#[allow(missing_debug_implementations)]
#[derive(Clone, Copy)]
pub struct Url<'a> {
    pub(crate) scheme: Option<&'a str>,
    /// As written in a URL, so an IPv6 address has its brackets. Empty if the request names none.
    pub(crate) host: &'a str,
    /// With the scheme's default filled in.
    pub(crate) port: Option<u16>,
    pub(crate) path: &'a str,
    /// It can hold a key, so it is read for an API's version and never recorded.
    pub(crate) query: Option<&'a str>,
}

impl Url<'_> {
    /// The value of `server.address`.
    pub(crate) fn address(&self) -> Option<Arc<str>> {
        thread_local!(static LATEST: RefCell<Arc<str>> = RefCell::default());
        let host = Some(without_brackets(self.host)).filter(|host| !host.is_empty())?;
        // A thread mostly calls one host, so the calls share its name.
        let shared = LATEST.try_with(|latest| {
            if **latest.borrow() != *host {
                latest.replace(server_address(host));
            }
            latest.borrow().clone()
        });
        Some(shared.unwrap_or_else(|_| server_address(host)))
    }

    /// The host as the provider that is `named` for it, or else as the one that made its format.
    pub(crate) fn destination(
        &self,
        named: Option<Cow<'static, str>>,
        of_format: impl FnOnce() -> Cow<'static, str>,
    ) -> Destination {
        let (is_named, provider) = (named.is_some(), named.unwrap_or_else(of_format));
        Destination { is_named, provider, address: self.address(), port: self.port, routed_to: None }
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an HTTP request that this layer knows",
    note = "it takes `http::Request<B>`, and the `Request` of reqwest 0.13 (not 0.12) with the feature `reqwest`"
)]
pub trait RequestHead {
    fn method(&self) -> &Method;

    fn url(&self) -> Url<'_>;

    fn headers_mut(&mut self) -> &mut HeaderMap;

    /// The context that the caller put in the request's extensions. reqwest keeps those private, and the AWS SDK's have none.
    fn context_mut(&mut self) -> Option<&mut Context> {
        None
    }

    /// Replaces that context, if there is one, with that of a span which has just started.
    fn replace_context(&mut self, context: &Context) {
        if let Some(explicit) = self.context_mut() {
            explicit.clone_from(context);
        }
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an HTTP request that `ChatLayer` can read",
    note = "it takes `http::Request<B>` with `B: http_body::Body`, and the `Request` of reqwest 0.13 (not 0.12) with the feature `reqwest`"
)]
pub trait HttpRequest {
    /// The request that the inner service gets.
    type Observed: Inspect;

    fn adapt(self) -> Self::Observed;
}

#[diagnostic::on_unimplemented(
    message = "`ChatLayer` cannot wrap a service of `{Self}`",
    note = "the inner service must take `http::Request<tower_genai::RequestBody<B>>`, so give a hyper client that body type",
    note = "a `reqwest::Client` needs the feature `reqwest`, and must be of reqwest 0.13, not 0.12"
)]
pub trait Inspect: RequestHead {
    /// The request that the caller gives.
    type Original;

    fn inspect(&mut self, inspector: &mut Inspector<'_>);
}

#[diagnostic::on_unimplemented(
    message = "the inner service's response `{Self}` is not an HTTP response that this layer knows",
    note = "it takes `http::Response<B>`, and the `Response` of reqwest 0.13 (not 0.12) with the feature `reqwest`"
)]
pub trait ResponseHead {
    fn status(&self) -> StatusCode;

    fn headers_mut(&mut self) -> &mut HeaderMap;

    fn extensions_mut(&mut self) -> &mut Extensions;
}

impl<B> RequestHead for http::Request<B> {
    fn method(&self) -> &Method {
        self.method()
    }

    fn url(&self) -> Url<'_> {
        let (uri, scheme) = (self.uri(), self.uri().scheme_str());
        let host_header = || self.headers().get(HOST)?.to_str().ok();
        let authority = uri.authority().map(|authority| authority.as_str()).or_else(host_header).unwrap_or_default();
        let (host, port) = split_authority(authority.trim_ascii());
        Url { scheme, host, port: port.or(scheme.map(default_port)), path: uri.path(), query: uri.query() }
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn context_mut(&mut self) -> Option<&mut Context> {
        self.extensions_mut().get_mut()
    }
}

pub(crate) fn default_port(scheme: &str) -> u16 {
    if scheme == "https" { 443 } else { 80 }
}

/// `Uri` scans once for the host and twice more for the port.
fn split_authority(authority: &str) -> (&str, Option<u16>) {
    let server = &authority[memchr::memrchr(b'@', authority.as_bytes()).map_or(0, |at| at + 1)..];
    let host = server.trim_end_matches(|c: char| c.is_ascii_digit());
    host.strip_suffix(':').map_or((server, None), |name| (name, server[host.len()..].parse().ok()))
}

impl<B: Body<Data: 'static>> HttpRequest for http::Request<B> {
    type Observed = http::Request<RequestBody<B>>;

    #[inline]
    fn adapt(self) -> Self::Observed {
        self.map(RequestBody::new)
    }
}

impl<B: Body<Data: 'static>> Inspect for http::Request<RequestBody<B>> {
    type Original = http::Request<B>;

    fn inspect(&mut self, inspector: &mut Inspector<'_>) {
        if let Some(body) = self.body_mut().take_unread() {
            *self.body_mut() = RequestBody::inspect(body, self.headers_mut(), inspector);
        }
    }
}

impl<B> ResponseHead for http::Response<B> {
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

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(&http::header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
