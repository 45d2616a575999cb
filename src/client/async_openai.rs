//! async-openai hands its HTTP service a factory of requests, where the layers take a request.

use std::{
    error::Error,
    future::poll_fn,
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use async_openai::{
    error::OpenAIError,
    middleware::{
        HttpRequestFactory,
        retry::{OpenAIRetry, OpenAIRetryLayer},
    },
    types::{
        chat::{ChatCompletionMessageToolCall, ChatCompletionMessageToolCalls},
        responses::FunctionToolCall,
    },
};
use reqwest::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::patience::Patience;
use crate::layer::tool::ToolCall;

type BoxError = Box<dyn Error + Send + Sync>;

/// Makes a stack over `reqwest::Client` fit async-openai's `Client::with_http_service`. Put it outermost.
///
/// A custom service replaces async-openai's retries, so this layer puts them back. Each attempt gets a span. A call
/// waits for room in its budgets, and a refusal is an error, as with a [`BudgetLayer`](crate::BudgetLayer).
/// See `docs/clients.md`.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_genai::{AsyncOpenAiLayer, ChatLayer, Config, PropagateLayer, redirect_policy};
///
/// let http = ServiceBuilder::new()
///     .layer(AsyncOpenAiLayer::new())
///     .layer(ChatLayer::new())
///     .layer(PropagateLayer::new())
///     .service(reqwest::Client::builder().redirect(redirect_policy(Config::new())).build()?);
/// let openai = async_openai::Client::new().with_http_service(http);
/// # Ok::<(), reqwest::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct AsyncOpenAiLayer {
    retry: OpenAIRetryLayer,
}

/// The service of an [`AsyncOpenAiLayer`]. Its future is
/// `Pin<Box<dyn Future<Output = Result<reqwest::Response, OpenAIError>> + Send>>`.
pub type AsyncOpenAi<S> = OpenAIRetry<BuildRequest<S>>;

impl AsyncOpenAiLayer {
    /// Retries as async-openai does by default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Retries at most this many times.
    #[must_use]
    pub fn max_retries(self, max_retries: usize) -> Self {
        Self { retry: OpenAIRetryLayer::new(max_retries) }
    }
}

impl<S> Layer<S> for AsyncOpenAiLayer {
    type Service = AsyncOpenAi<S>;

    fn layer(&self, inner: S) -> Self::Service {
        self.retry.layer(BuildRequest(inner))
    }
}

#[derive(Clone, Debug)]
pub struct BuildRequest<S>(S);

impl<S> Service<HttpRequestFactory> for BuildRequest<S>
where
    S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
{
    type Response = Response;
    type Error = OpenAIError;
    type Future = Pin<Box<dyn Future<Output = Result<Response, OpenAIError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), OpenAIError>> {
        self.0.poll_ready(cx).map_err(openai_error)
    }

    fn call(&mut self, factory: HttpRequestFactory) -> Self::Future {
        let unready = self.0.clone();
        let mut ready = mem::replace(&mut self.0, unready);
        Box::pin(async move {
            let mut patience = Patience::default();
            loop {
                let request = factory.build().await?;
                let call = || {
                    let response = ready.call(request);
                    async { response.await.map_err(openai_error) }
                };
                if let Some(response) = patience.send(true, call, openai_error).await? {
                    return Ok(response);
                }
                // A clone is not ready, so it keeps no permit from the calls that this one waits for.
                ready = ready.clone();
                patience.wait().await;
                poll_fn(|cx| ready.poll_ready(cx).map_err(openai_error)).await?;
            }
        })
    }
}

/// Retries and callers match on `OpenAIError::Reqwest`, so it must survive a layer that boxes or wraps errors.
fn openai_error(error: impl Into<BoxError>) -> OpenAIError {
    let error = error.into();
    #[cfg(feature = "reqwest-middleware")]
    let error: BoxError = match error.downcast().map(|error| *error) {
        Ok(reqwest_middleware::Error::Reqwest(error)) => return OpenAIError::Reqwest(error),
        Ok(error) => error.into(),
        Err(error) => error,
    };
    error.downcast().map_or_else(OpenAIError::Boxed, |error| OpenAIError::Reqwest(*error))
}

/// Implements `ToolCall` from an expression that gives a call's name, id and arguments.
macro_rules! tool_call {
    ($type:ty, |$call:ident| $parts:expr) => {
        const _: () = {
            fn parts($call: &$type) -> [&String; 3] {
                $parts
            }

            impl ToolCall for $type {
                fn name(&self) -> &str {
                    parts(self)[0]
                }

                fn id(&self) -> Option<&str> {
                    Some(parts(self)[1])
                }

                fn arguments(&self) -> Option<&str> {
                    Some(parts(self)[2])
                }
            }
        };
    };
}

tool_call!(FunctionToolCall, |call| [&call.name, &call.call_id, &call.arguments]);
tool_call!(ChatCompletionMessageToolCall, |call| [&call.function.name, &call.id, &call.function.arguments]);
tool_call!(ChatCompletionMessageToolCalls, |call| match call {
    ChatCompletionMessageToolCalls::Function(call) => [&call.function.name, &call.id, &call.function.arguments],
    ChatCompletionMessageToolCalls::Custom(call) => [&call.custom_tool.name, &call.id, &call.custom_tool.input],
});
