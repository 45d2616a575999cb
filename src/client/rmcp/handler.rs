//! Tracing a request from inside its handler, where rmcp gives no transport to wrap.

use std::{any::Any, convert::Infallible, future::poll_fn, pin::pin};

use http::request::Parts;
use opentelemetry::{Context, trace::FutureExt};
use rmcp::{
    ErrorData,
    model::{CallToolRequestParams, CallToolResponse, GetPromptRequestParams, ReadResourceRequestParams},
    service::{RequestContext, ServiceRole},
};

use super::{message::Topic, open::OpenMessage};
use crate::{conventions::mcp::CALL_TOOL, layer::mcp::Mcp, span::current_context};

/// The parameters of a request that has a server do work.
trait Params {
    fn method_and_topic(&self) -> (&'static str, Topic<'_>);
}

impl Params for CallToolRequestParams {
    fn method_and_topic(&self) -> (&'static str, Topic<'_>) {
        (CALL_TOOL, Topic::Tool(self))
    }
}

impl Params for GetPromptRequestParams {
    fn method_and_topic(&self) -> (&'static str, Topic<'_>) {
        ("prompts/get", Topic::Prompt(&self.name))
    }
}

impl Params for ReadResourceRequestParams {
    fn method_and_topic(&self) -> (&'static str, Topic<'_>) {
        ("resources/read", Topic::Resource(&self.uri))
    }
}

impl Mcp {
    /// The context in which to handle a request, so that the handler's spans go beneath the request's.
    ///
    /// Under `StreamableHttpService`, it continues a `Context` that is in the HTTP request's extensions.
    pub fn context_of<R: ServiceRole>(&self, request: &RequestContext<R>) -> Context {
        request.extensions.get::<Context>().cloned().unwrap_or_else(|| {
            let of_http = request.extensions.get::<Parts>().and_then(|http| http.extensions.get::<Context>());
            self.extract_in(&of_http.cloned().unwrap_or_else(current_context), &request.meta)
        })
    }

    /// Runs the body of a server's `call_tool`, `get_prompt` or `read_resource` in its request's span.
    ///
    /// That is the span of a [wrapped](Self::wrap) transport. Where there is none, as under `StreamableHttpService`, this
    /// makes the span and measures the request.
    ///
    /// # Errors
    ///
    /// Those of `handler`.
    #[allow(private_bounds, reason = "the parameters of those three methods meet it")]
    pub async fn serve<P: Params, R: ServiceRole, T: 'static, F: Future<Output = Result<T, ErrorData>>>(
        &self,
        params: P,
        request: RequestContext<R>,
        handler: impl FnOnce(P, RequestContext<R>) -> F,
    ) -> Result<T, ErrorData> {
        let parent = self.context_of(&request);
        if request.extensions.get::<Context>().is_some() {
            return async { handler(params, request).await }.with_context(parent).await;
        }
        let (method, topic) = params.method_and_topic();
        let operation = self.as_seen_in(&request).operation(method, true);
        let mut open = OpenMessage::start(operation, Some(topic), &parent, true);
        open.call.request_id(&request.id);
        let (cancellation, mut request) = (request.ct.clone(), request);
        request.extensions.insert(open.context.clone());

        let mut work = pin!(async { handler(params, request).await });
        let result = poll_fn(|cx| open.enter(|| work.as_mut().poll(cx))).await;
        match result.as_ref().map(|reply| (reply as &dyn Any).downcast_ref()) {
            // Nobody gets the reply, so the span is dropped, as a transport's is.
            _ if cancellation.is_cancelled() => return result,
            Ok(Some(CallToolResponse::Complete(reply))) => open.note_result(reply),
            Ok(_) => {}
            Err(error) => open.call.rpc_error(error.code.0),
        }
        let Ok(()) = open.end_with(Ok::<_, Infallible>(()));
        result
    }

    /// This end, with what the request and its HTTP headers say of the connection.
    fn as_seen_in<R: ServiceRole>(&self, request: &RequestContext<R>) -> Self {
        let (mut mcp, http) = (self.clone(), request.extensions.get::<Parts>());
        let header = |name| http?.headers.get(name)?.to_str().ok();
        let version = request.meta.protocol_version();
        if let Some(version) = version.as_ref().map(|version| version.as_str()).or(header("mcp-protocol-version")) {
            mcp = mcp.protocol_version(version);
        }
        if let Some(http) = http {
            mcp = mcp.transport(if http.version == http::Version::HTTP_3 { "quic" } else { "tcp" });
            mcp = mcp.network_protocol("http");
        }
        header("mcp-session-id").into_iter().fold(mcp, Self::session_id)
    }
}
