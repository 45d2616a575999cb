//! The AWS adapter's headers. `tests/interop` has the real SDK.

use std::sync::mpsc;

use aws_smithy_runtime_api::client::{
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector, http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
    runtime_components::RuntimeComponentsBuilder,
};
use aws_smithy_types::body::SdkBody;
use tower_genai::{AwsHttpClient, ChatLayer, PropagateLayer};

use crate::support::Recorder;

#[derive(Debug)]
struct Connector(mpsc::Sender<HttpRequest>);

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        self.0.send(request).unwrap();
        HttpConnectorFuture::ready(Ok(HttpResponse::new(200.try_into().unwrap(), SdkBody::from("{}"))))
    }
}

#[tokio::test]
async fn only_the_headers_that_a_layer_changes_are_changed_wherever_they_stand() {
    let mut headers =
        [("x-a", "1"), ("x-b", "1"), ("baggage", "k=v"), ("x-b", "2"), ("traceparent", "old"), ("x-c", "1")];
    for _ in 0..headers.len() {
        headers.rotate_left(1);
        let (recorder, (sender, sent)) = (Recorder::new(), mpsc::channel());
        let connector = SharedHttpConnector::new(Connector(sender));
        let layers = (ChatLayer::new().config(recorder.config()), PropagateLayer::new());
        let client = AwsHttpClient::new(http_client_fn(move |_, _| connector.clone()), layers);

        let request = http::Request::post("https://bedrock-runtime.us-east-1.amazonaws.com/model/nova/converse");
        let mut request: HttpRequest = request.body(SdkBody::from(r#"{"messages": []}"#)).unwrap().try_into().unwrap();
        headers.iter().for_each(|&(name, value)| _ = request.headers_mut().append(name, value));
        let components = RuntimeComponentsBuilder::for_tests().build().unwrap();
        client.http_connector(&HttpConnectorSettings::default(), &components).call(request).await.unwrap();

        let sent = sent.recv().unwrap();
        let (own, mut others): (Vec<_>, Vec<_>) = sent.headers().iter().partition(|(name, _)| *name == "traceparent");
        let mut expected: Vec<_> = headers.into_iter().filter(|(name, _)| name.starts_with("x-")).collect();
        [&mut others, &mut expected].into_iter().for_each(|headers| headers.sort_by_key(|&(name, _)| name));
        assert_eq!(others, expected);
        assert!(matches!(own[..], [(_, value)] if value.starts_with("00-")), "{own:?}");
    }
}
