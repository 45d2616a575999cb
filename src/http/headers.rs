//! Writing a context into a request's headers.

use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use opentelemetry::{Context, baggage::BaggageExt, global, propagation::Injector, trace::TraceContextExt};

use super::{
    RequestHead,
    baggage::{self, BAGGAGE, Member},
    signature,
    trace_context::{self, TRACEPARENT, TRACESTATE},
};
use crate::{
    config::Config,
    span::{Enclosing, current_context},
    unwind::contain,
};

/// The headers that a [`PropagateLayer`](crate::PropagateLayer) would add now to a request for `url`.
///
/// It is for clients that take extra headers and no middleware. Call it for each request.
///
/// ```
/// use tower_genai::{Config, context_headers};
///
/// let headers = context_headers(&Config::new(), &"http://gateway:4000/v1".parse()?);
/// # Ok::<(), http::uri::InvalidUri>(())
/// ```
pub fn context_headers(config: &Config, url: &Uri) -> HeaderMap {
    let mut request = Request::new(());
    *request.uri_mut() = url.clone();
    let context = current_context();
    let settings = config.beneath(&Enclosing::of(&context).settings);
    let is_internal = settings.internal_hosts.contains(request.url().host, request.url().port);
    inject(&context, request.headers_mut(), is_internal);
    request.into_parts().0.headers
}

pub(crate) fn inject(context: &Context, headers: &mut HeaderMap, is_internal: bool) {
    let span = context.span();
    let span = span.span_context();
    if span.is_valid() && !signature::covers(headers, &TRACEPARENT) {
        _ = trace_context::traceparent(span, context).map(|value| headers.try_insert(&TRACEPARENT, value));
        put(headers, &TRACESTATE, trace_context::tracestate(span));
    }
    let baggage = is_internal.then(|| {
        let existing = baggage::parse(headers.get_all(&BAGGAGE).iter().map(HeaderValue::as_bytes));
        Some(baggage_header(context, existing)).filter(|header| !header.is_empty())?.try_into().ok()
    });
    put(headers, &BAGGAGE, baggage.flatten());
    if span.is_valid() || !context.baggage().is_empty() {
        inject_global(context, headers, is_internal);
    }
}

/// Among a request's few headers, comparing lengths is quicker than hashing a name that is nearly always absent.
#[inline(always)]
pub(super) fn has(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.keys().any(|known| known == name)
}

/// Sets or removes a header, unless it is signed.
#[inline(always)]
pub(super) fn put(headers: &mut HeaderMap, name: &HeaderName, value: Option<HeaderValue>) {
    if (value.is_some() || has(headers, name)) && !signature::covers(headers, name) {
        match value {
            // `insert` panics when the map is full.
            Some(value) => _ = headers.try_insert(name, value),
            None => _ = headers.remove(name),
        }
    }
}

/// The scope, then the standard baggage, then what the request had already.
pub(super) fn baggage_header<'a>(context: &'a Context, existing: Vec<Member<'a>>) -> String {
    let scope = &Enclosing::of(context).scope;
    let from_scope = scope.iter().map(|attribute| Member::new(attribute.key.as_str(), attribute.value.as_str(), ""));
    let standard = context.baggage().iter();
    let mut standard: Vec<_> = standard
        .map(|(key, (value, properties))| Member::new(key.as_str(), value.as_str().into(), properties.as_str()))
        .collect();
    // Its order is a hash map's, and which members pass the limit should not be left to chance.
    standard.sort_unstable_by_key(|member| member.key);
    let is_local = |member: &Member<'_>| {
        scope.entries().iter().any(|entry| entry.is_local && entry.attribute.key.as_str() == member.key)
    };
    baggage::write(from_scope.chain(standard).chain(existing).filter(|member| !is_local(member)))
}

/// Lets the application's propagator add the headers of its own formats, with no baggage for an outside host.
fn inject_global(context: &Context, headers: &mut HeaderMap, is_internal: bool) {
    contain(|| {
        global::get_text_map_propagator(|propagator| {
            let mut fields = propagator.fields().peekable();
            if fields.peek().is_some() && fields.all(is_ours) {
                return;
            }
            let cleared = (!is_internal && !context.baggage().is_empty()).then(|| context.with_cleared_baggage());
            propagator.inject_context(cleared.as_ref().unwrap_or(context), &mut OtherHeaders(headers));
        });
    });
}

pub(crate) fn is_ours(name: &str) -> bool {
    [&TRACEPARENT, &TRACESTATE, &BAGGAGE].iter().any(|ours| name.eq_ignore_ascii_case(ours.as_str()))
}

struct OtherHeaders<'a>(&'a mut HeaderMap);

impl Injector for OtherHeaders<'_> {
    fn set(&mut self, name: &str, value: String) {
        if let (false, Ok(name), Ok(value)) = (is_ours(name), name.try_into(), value.try_into()) {
            put(self.0, &name, Some(value));
        }
    }
}
