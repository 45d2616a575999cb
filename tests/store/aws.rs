//! The AWS adapter under a stored budget.

use std::time::Duration;

use aws_smithy_runtime_api::client::{
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector, http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
    runtime_components::RuntimeComponentsBuilder,
};
use aws_smithy_types::body::SdkBody;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use serde_json::json;
use tower::BoxError;
use tower_genai::{AwsHttpClient, ChatLayer};

use crate::{biller::*, rules::scope, server::Server, stacks::assert_four_are_served};

/// Answers in the process, whatever the URL.
#[derive(Debug)]
struct Bedrock;

impl HttpConnector for Bedrock {
    fn call(&self, _: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(async {
            tokio::time::sleep(Duration::from_millis(10)).await;
            let reply = json!({"stopReason": "end_turn", "usage": {"inputTokens": TOKENS, "outputTokens": TOKENS}});
            let mut response = HttpResponse::new(200.try_into().unwrap(), reply.to_string().into());
            response.headers_mut().insert("content-type", "application/json");
            Ok(response)
        })
    }
}

async fn converse(body: fn(String) -> SdkBody) -> Result<(), BoxError> {
    let client = AwsHttpClient::new(http_client_fn(|_, _| SharedHttpConnector::new(Bedrock)), ChatLayer::new());
    let connector =
        client.http_connector(&HttpConnectorSettings::default(), &RuntimeComponentsBuilder::for_tests().build()?);
    let request = http::Request::post("https://bedrock-runtime.us-east-1.amazonaws.com/model/gpt-4o/converse");
    let request = request.body(body(json!({"messages": []}).to_string()))?.try_into()?;
    connector.call(request).await?.into_body().collect().await.map(drop)
}

#[tokio::test]
async fn the_store_is_asked_even_for_a_body_that_cannot_be_cloned() {
    let Some(server) = Server::start() else { return };
    let streamed = |text: String| SdkBody::from_body_1_x(Full::new(bytes::Bytes::from(text)));
    assert_four_are_served(&server, "in memory", async || converse(SdkBody::from).await).await;
    assert_four_are_served(&server, "streamed", async || converse(streamed).await).await;
}

#[tokio::test]
async fn calls_wait_for_room_in_the_store() {
    let Some(server) = Server::start() else { return };
    let budget = server.connect().await.budget("tenant").usd(LIMIT);
    let results = without_hanging(join_all((0..30).map(|_| scope(&budget).run(converse(SdkBody::from))))).await;
    let refusals = Vec::from_iter(results.into_iter().filter(Result::is_err).map(refusal));
    assert!(refusals.len() == 26 && refusals.iter().all(|it| it.retry_after().is_none()), "{refusals:?}");
    assert_usd(budget.fetch().await.unwrap().usd, LIMIT);
    assert!(holds_nothing(&budget), "{budget:?}");
}
