//! The AWS SDK's HTTP client, which is not a tower service.

mod message;

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use aws_smithy_runtime_api::{
    box_error::BoxError,
    client::{
        connector_metadata::ConnectorMetadata,
        http::{
            HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
            SharedHttpConnector,
        },
        orchestrator::HttpRequest,
        result::ConnectorError,
        runtime_components::{RuntimeComponents, RuntimeComponentsBuilder},
    },
};
use aws_smithy_types::config_bag::ConfigBag;
use tower_layer::Layer;
use tower_service::Service;

use self::message::{AwsRequest, AwsResponse};
use super::patience::Patience;
use crate::usage::BudgetExceeded;

/// An HTTP client of the AWS SDK with this crate's layers around it, for Bedrock.
///
/// The layers run once an attempt, after signing, and leave the body and the signed headers alone. A call waits
/// for room in its budgets, and a refusal is an error, as with a [`BudgetLayer`](crate::BudgetLayer).
/// See `docs/clients.md`.
///
/// ```
/// use aws_smithy_runtime_api::client::http::{HttpClient, SharedHttpClient};
/// use tower_genai::{AwsHttpClient, ChatLayer, PropagateLayer};
///
/// /// The result goes to `http_client` on the SDK's config builder.
/// fn traced(https: SharedHttpClient) -> impl HttpClient {
///     AwsHttpClient::new(https, (ChatLayer::new(), PropagateLayer::new()))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct AwsHttpClient<L> {
    inner: SharedHttpClient,
    layer: L,
}

impl<L> AwsHttpClient<L> {
    /// Wraps `inner` in `layer`: one layer, a tuple with the outermost first, or a `ServiceBuilder`.
    ///
    /// The layer is applied anew to each attempt, so leave retries, timeouts and limits to the SDK.
    pub fn new(inner: impl HttpClient + 'static, layer: L) -> Self {
        Self { inner: SharedHttpClient::new(inner), layer }
    }
}

impl<L, S> HttpClient for AwsHttpClient<L>
where
    L: Layer<Transport, Service = S> + Clone + fmt::Debug + Send + Sync + 'static,
    S: Service<AwsRequest, Response = AwsResponse, Error = ConnectorError, Future: Send> + Send + 'static,
{
    fn http_connector(&self, settings: &HttpConnectorSettings, components: &RuntimeComponents) -> SharedHttpConnector {
        let inner = self.inner.http_connector(settings, components);
        SharedHttpConnector::new(Layered { inner, layer: self.layer.clone() })
    }

    fn validate_base_client_config(&self, builder: &RuntimeComponentsBuilder, bag: &ConfigBag) -> Result<(), BoxError> {
        self.inner.validate_base_client_config(builder, bag)
    }

    fn validate_final_config(&self, components: &RuntimeComponents, bag: &ConfigBag) -> Result<(), BoxError> {
        self.inner.validate_final_config(components, bag)
    }

    fn connector_metadata(&self) -> Option<ConnectorMetadata> {
        self.inner.connector_metadata()
    }
}

#[derive(Debug)]
struct Layered<L> {
    inner: SharedHttpConnector,
    layer: L,
}

impl<L, S> HttpConnector for Layered<L>
where
    L: Layer<Transport, Service = S> + fmt::Debug + Send + Sync,
    S: Service<AwsRequest, Response = AwsResponse, Error = ConnectorError, Future: Send> + Send + 'static,
{
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Some(head) = AwsRequest::head_of(&request) else { return self.inner.call(request) };
        let mut service = self.layer.layer(Transport(self.inner.clone()));
        HttpConnectorFuture::new(async move {
            // The SDK does not retry an error of the user's.
            let refused = |refusal: BudgetExceeded| ConnectorError::user(refusal.into());
            let (mut patience, mut request) = (Patience::default(), AwsRequest { head, sdk: request });
            loop {
                poll_fn(|cx| service.poll_ready(cx)).await?;
                let copy = Patience::may_be_needed().then(|| request.try_clone()).flatten();
                let response = patience.send(copy.is_some(), || service.call(request), refused).await?;
                match (response, copy) {
                    (Some(response), _) => return Ok(response.into_sdk()),
                    (None, copy) => request = copy.expect("only a request that can be repeated waits"),
                }
                patience.wait().await;
            }
        })
    }
}

/// The SDK's connector as the innermost service.
#[derive(Clone, Debug)]
pub struct Transport(SharedHttpConnector);

impl Service<AwsRequest> for Transport {
    type Response = AwsResponse;
    type Error = ConnectorError;
    type Future = Pin<Box<dyn Future<Output = Result<AwsResponse, ConnectorError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ConnectorError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: AwsRequest) -> Self::Future {
        let response = self.0.call(request.into_sdk());
        Box::pin(async { response.await.map(AwsResponse::new) })
    }
}
