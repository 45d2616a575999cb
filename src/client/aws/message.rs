//! The SDK's request and response, each beside a copy of its head in the `http` crate's types.
//!
//! The SDK's own conversions consume the message and can fail, which would fail the call.

use aws_smithy_runtime_api::http::{Headers, Request, Response};
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use crate::{
    http::{HttpRequest, Inspect, Inspector, RequestBody, RequestHead, ResponseHead, Url},
    layer::chat::{ChatCall, HttpResponse, ResponseBody},
};

#[allow(missing_debug_implementations)]
pub struct AwsRequest {
    pub(super) head: http::Request<()>,
    pub(super) sdk: Request,
}

impl AwsRequest {
    pub(super) fn head_of(sdk: &Request) -> Option<http::Request<()>> {
        let mut head = http::Request::builder().method(sdk.method()).uri(sdk.uri()).body(()).ok()?;
        *head.headers_mut() = copy(sdk.headers());
        Some(head)
    }

    pub(super) fn try_clone(&self) -> Option<Self> {
        Some(Self { head: self.head.clone(), sdk: self.sdk.try_clone()? })
    }

    pub(super) fn into_sdk(mut self) -> Request {
        write_back(self.head.headers(), self.sdk.headers_mut());
        self.sdk
    }
}

impl RequestHead for AwsRequest {
    fn method(&self) -> &Method {
        self.head.method()
    }

    fn url(&self) -> Url<'_> {
        self.head.url()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.head.headers_mut()
    }
}

impl HttpRequest for AwsRequest {
    type Observed = Self;

    fn adapt(self) -> Self {
        self
    }
}

impl Inspect for AwsRequest {
    type Original = Self;

    fn inspect(&mut self, inspector: &mut Inspector<'_>) {
        let headers = self.head.headers_mut();
        match self.sdk.body().bytes() {
            Some(bytes) => _ = inspector.read_whole(headers, bytes, false),
            None => {
                let body = RequestBody::inspect(self.sdk.take_body(), headers, inspector);
                *self.sdk.body_mut() = SdkBody::from_body_1_x(body);
            }
        }
    }
}

#[allow(missing_debug_implementations)]
pub struct AwsResponse {
    headers: HeaderMap,
    extensions: Extensions,
    sdk: Response,
}

impl AwsResponse {
    pub(super) fn new(sdk: Response) -> Self {
        Self { headers: copy(sdk.headers()), extensions: Extensions::new(), sdk }
    }

    pub(super) fn into_sdk(mut self) -> Response {
        write_back(&self.headers, self.sdk.headers_mut());
        self.sdk
    }
}

impl ResponseHead for AwsResponse {
    fn status(&self) -> StatusCode {
        self.sdk.status().into()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.headers
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.extensions
    }
}

impl HttpResponse for AwsResponse {
    type Observed = Self;

    fn observe(mut self, call: ChatCall) -> Self {
        if call.get().is_some() {
            let body = ResponseBody::new(self.sdk.take_body(), call);
            *self.sdk.body_mut() = SdkBody::from_body_1_x(body);
        }
        self
    }

    fn from_layer(response: http::Response<Bytes>) -> Self {
        let (head, text) = response.into_parts();
        Self { headers: head.headers, extensions: head.extensions, sdk: Response::new(head.status.into(), text.into()) }
    }
}

fn copy(headers: &Headers) -> HeaderMap {
    let parse = |(name, value): (&str, &str)| Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?));
    headers.iter().filter_map(parse).collect()
}

/// Applies only what the layers changed, so that other headers keep their order and their flags.
fn write_back(edited: &HeaderMap, headers: &mut Headers) {
    let is_stale = |name: &&str| !headers.get_all(name).eq(edited.get_all(*name));
    // The copy has the headers in their order, so those before the first difference need no look-up.
    let is_same = |((name, value), (own_name, own_value)): &((&str, &str), (&HeaderName, &HeaderValue))| {
        *name == own_name.as_str() && own_value == value
    };
    let unchanged = headers.iter().zip(edited).take_while(is_same).count();
    let names = headers.iter().skip(unchanged).map(|(name, _)| name);
    let names = names.chain(edited.iter().skip(unchanged).map(|(name, _)| name.as_str()));
    for name in names.filter(is_stale).map(str::to_owned).collect::<Vec<_>>() {
        headers.remove(&name);
        for value in edited.get_all(&name).iter().filter_map(|value| value.to_str().ok()) {
            _ = headers.try_append(name.clone(), value.to_owned());
        }
    }
}
