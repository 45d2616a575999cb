//! Calls through reqwest's types, answered in this process.

use std::{hint::black_box, sync::LazyLock};

use http::{Extensions, Method};
use reqwest::{Body, Client, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use tower_genai::GenAiMiddleware;

use super::{
    layers::checked,
    provider::{Provider, Workload},
    timing::{Batch, Probe, run},
};

/// Never used to send: the provider is the last middleware.
static CLIENT: LazyLock<Client> = LazyLock::new(Client::new);

#[async_trait::async_trait]
impl Middleware for Provider {
    async fn handle(&self, request: Request, _: &mut Extensions, _: Next<'_>) -> reqwest_middleware::Result<Response> {
        Ok(answer(self, &request))
    }
}

pub fn answer(provider: &Provider, request: &Request) -> Response {
    let (head, body) = provider.answer(request.headers()).into_parts();
    let response = http::Response::builder().url(request.url().clone()).body(Body::wrap(body));
    let mut response = response.expect("a valid response");
    *response.headers_mut() = head.headers;
    response.into()
}

/// Makes each of the provider's requests in turn.
pub fn requests(provider: &Provider) -> impl FnMut() -> Request + use<> {
    let provider = provider.clone();
    let urls = provider.workload().iter().map(|exchange| exchange.uri.to_string().parse().expect("a valid URL"));
    let urls: Vec<Url> = urls.collect();
    move || {
        let mut request = Request::new(Method::POST, urls[provider.advance()].clone());
        *request.headers_mut() = provider.current().request_headers.clone();
        *request.body_mut() = Some(provider.current().request.bytes().into());
        request
    }
}

/// Reads a reply to its end, and returns its length.
pub async fn read(mut response: Response) -> usize {
    let mut length = 0;
    while let Some(chunk) = response.chunk().await.expect("a chunk") {
        length += black_box(chunk).len();
    }
    length
}

/// Gives `send` each request in turn, and reads the reply to its end.
pub fn calls(provider: &Provider, spans: usize, mut send: impl FnMut(Request) -> Response + 'static) -> Batch {
    let mut requests = requests(provider);
    Batch::new(provider.workload().len(), spans, move || _ = run(read(send(requests()))))
}

pub fn client(provider: &Provider, add: impl FnOnce(ClientBuilder) -> ClientBuilder) -> ClientWithMiddleware {
    add(ClientBuilder::new(CLIENT.clone())).with(provider.clone()).build()
}

pub fn batch(provider: &Provider, spans: usize, add: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Batch {
    let client = client(provider, add);
    calls(provider, spans, move |request| run(client.execute(request)).expect("a response"))
}

/// The same calls with no middleware but the provider.
pub fn bare(workload: &Workload) -> Batch {
    batch(&Provider::new(workload), 0, |client| client)
}

/// What `GenAiMiddleware` adds to a call that is traced.
pub fn traced(label: &str, workload: &Workload) -> Probe {
    let provider = Provider::new(workload);
    let with = batch(&provider, 1, |client| client.with(GenAiMiddleware::new()));
    Probe::added(label, checked(with, &provider), bare(workload))
}
