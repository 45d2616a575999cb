//! A streaming reverse proxy that traces the model calls of any client, in any language.
//!
//! ```sh
//! cargo run --example gateway --features otlp -- --listen 127.0.0.1:4000 --upstream https://api.openai.com
//! ```
//!
//! Give a client the base URL `http://127.0.0.1:4000/v1`. Traces are printed, or exported if
//! `OTEL_EXPORTER_OTLP_ENDPOINT` is set. A client that runs this crate lists the gateway in
//! `TOWER_GENAI_INTERNAL_HOSTS`: its baggage then arrives here, and its tokens are counted once.
//!
//! `--provider NAME` says who is behind an upstream that is not known. Its prices then apply, and its streams are asked
//! for their usage, as OpenAI's are.
//!
//! WebSockets pass too, and each response of OpenAI Realtime, Gemini Live or Responses on them is traced.

#[path = "support/relay.rs"]
pub(crate) mod relay;
#[path = "support/signal.rs"]
pub(crate) mod signal;

use std::{convert::Infallible, env, error::Error, io, iter, pin::pin, process::ExitCode, time::Duration};

use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{CONNECTION, EXPECT, HOST},
};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use rustls::crypto::aws_lc_rs;
use tokio::{net::TcpListener, task::JoinSet, time};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_genai::{ChatLayer, ContinueTraceLayer, PropagateLayer, Telemetry, UsageDedupLayer, socket::SocketTracer};
use tower_http::set_header::SetRequestHeaderLayer;

use self::relay::{Handshake, NewRelays, Relays};

const USAGE: &str = "usage: gateway --listen ADDR --upstream URL [--provider NAME]";
/// How long calls in flight may go on after SIGTERM or Ctrl-C.
const GRACE: Duration = Duration::from_secs(10);
/// The longest request that is read whole, so that `include_usage` can be added to it.
const MAX_BUFFERED_BYTES: u64 = 32 << 20;
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("gateway: {error}");
    ExitCode::FAILURE
}

async fn run() -> Result<(), BoxError> {
    let (listen, upstream, provider_name) = parse_flags().map_err(|problem| format!("{problem}\n{USAGE}"))?;
    let stop = signal::stop_signal()?;
    let listener = TcpListener::bind(&listen).await.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    serve(listener, upstream, provider_name, stop, GRACE).await
}

/// Serves until `stop`, lets the calls in flight finish within `grace`, and exports everything.
pub(crate) async fn serve(
    listener: TcpListener,
    upstream: Uri,
    provider_name: Option<String>,
    stop: impl Future<Output = ()>,
    grace: Duration,
) -> Result<(), BoxError> {
    let telemetry = Telemetry::builder().console_fallback().install()?;
    let chat = provider_name.iter().fold(ChatLayer::new(), ChatLayer::provider);
    let (relays, new_relays) = Relays::new(provider_name.iter().fold(SocketTracer::new(), SocketTracer::provider));
    let provider = ServiceBuilder::new()
        .layer(host_layer(&upstream)?)
        .layer(UsageDedupLayer::new())
        .layer(chat)
        .layer(PropagateLayer::new())
        .service(client()?);
    let gateway = ServiceBuilder::new()
        .layer(ContinueTraceLayer::new().record_baggage(["session.id", "project"])?)
        .service_fn(move |request| proxy(request, upstream.clone(), provider.clone(), relays.clone()));
    accept(listener, gateway, new_relays, stop, grace).await?;
    Ok(telemetry.shutdown().await?)
}

pub(crate) fn client<B: Body<Data: Send> + Send>() -> Result<Client<HttpsConnector<HttpConnector>, B>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = HttpsConnectorBuilder::new().with_provider_and_platform_verifier(aws_lc_rs::default_provider())?;
    Ok(Client::builder(TokioExecutor::new()).build(tls.https_or_http().enable_http1().wrap_connector(tcp)))
}

/// Gives `gateway` the requests of each connection until `stop`, and has ended every call when it returns.
pub(crate) async fn accept<S, B>(
    listener: TcpListener,
    gateway: S,
    mut new_relays: NewRelays,
    stop: impl Future<Output = ()>,
    grace: Duration,
) -> io::Result<()>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    eprintln!("listening on {}", listener.local_addr()?);
    let (connections, mut tasks, mut stop) = (GracefulShutdown::new(), JoinSet::new(), pin!(stop));
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = tasks.join_next() => {}
            Some(relay) = new_relays.recv() => drop(tasks.spawn(relay)),
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    // Nagle's algorithm would hold back a stream's small events.
                    _ = socket.set_nodelay(true);
                    let service = TowerToHyperService::new(gateway.clone());
                    let server = auto::Builder::new(TokioExecutor::new());
                    let connection = server.serve_connection_with_upgrades(TokioIo::new(socket), service);
                    let connection = connections.watch(connection.into_owned());
                    tasks.spawn(async { _ = connection.await });
                }
                // Most likely out of file descriptors, until some connection closes.
                Err(_) => time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
    drop(listener);
    let finish = async {
        connections.shutdown().await;
        while tasks.join_next().await.is_some() {}
    };
    _ = time::timeout(grace, finish).await;
    // Dropping a call that is still running ends its span, with the usage seen so far. An open span would be lost.
    tasks.shutdown().await;
    Ok(())
}

/// Each frame goes on as it arrives, except those of a request that [`should_buffer`].
pub(crate) async fn proxy<S, B>(
    mut request: Request<Incoming>,
    upstream: Uri,
    provider: S,
    relays: Relays,
) -> Result<Response<Either<B, Full<Bytes>>>, Infallible>
where
    S: Service<Request<Either<Incoming, Full<Bytes>>>, Response = Response<B>, Error: Error + 'static>,
{
    let Some(uri) = join(&upstream, request.uri()) else {
        return Ok(refuse(StatusCode::BAD_REQUEST, "the request has no path"));
    };
    *request.uri_mut() = uri;
    *request.version_mut() = Version::HTTP_11;
    let handshake = Handshake::of(&mut request);
    remove_hop_by_hop(request.headers_mut());
    if handshake.is_some() {
        relay::add_upgrade(request.headers_mut());
    }
    let request = if should_buffer(&request) {
        let (mut head, body) = request.into_parts();
        head.headers.remove(EXPECT);
        let Ok(body) = body.collect().await else {
            return Ok(refuse(StatusCode::BAD_REQUEST, "the request broke off"));
        };
        Request::from_parts(head, Either::Right(Full::new(body.to_bytes())))
    } else {
        request.map(Either::Left)
    };
    match provider.oneshot(request).await {
        Ok(mut response) => {
            *response.version_mut() = Version::HTTP_11;
            remove_hop_by_hop(response.headers_mut());
            if let Some(handshake) = handshake.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
                handshake.accept(&mut response, &relays);
            }
            Ok(response.map(Either::Left))
        }
        Err(error) => {
            let causes = iter::successors(error.source(), |&cause| cause.source());
            eprintln!("gateway: the upstream failed: {}", causes.last().unwrap_or(&error));
            Ok(refuse(StatusCode::BAD_GATEWAY, "the upstream did not answer"))
        }
    }
}

/// `ChatLayer` can ask an OpenAI stream for its usage only if the request is in memory.
fn should_buffer(request: &Request<Incoming>) -> bool {
    request.uri().path().trim_end_matches('/').ends_with("/completions")
        && request.body().size_hint().exact().is_some_and(|length| length <= MAX_BUFFERED_BYTES)
}

fn refuse<B>(status: StatusCode, reason: &'static str) -> Response<Either<B, Full<Bytes>>> {
    let mut response = Response::new(Either::Right(reason.into()));
    *response.status_mut() = status;
    response
}

/// The request's path and query, beneath the upstream's own path.
fn join(upstream: &Uri, request: &Uri) -> Option<Uri> {
    let target = request.path_and_query().filter(|target| target.as_str().starts_with('/'))?;
    let path = [upstream.path().trim_end_matches('/'), target.as_str()].concat();
    http::uri::Builder::from(upstream.clone()).path_and_query(path).build().ok()
}

/// These describe one connection, and so do the headers that `Connection` names.
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named: Vec<_> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

pub(crate) fn host_layer(upstream: &Uri) -> Result<SetRequestHeaderLayer<HeaderValue>, BoxError> {
    let host = upstream.authority().ok_or("the upstream has no host")?;
    Ok(SetRequestHeaderLayer::overriding(HOST, host.as_str().try_into()?))
}

fn parse_flags() -> Result<(String, Uri, Option<String>), String> {
    let (mut listen, mut upstream, mut provider, mut arguments) = (None, None, None, env::args().skip(1));
    while let Some(flag) = arguments.next() {
        let slot = match flag.as_str() {
            "--listen" => &mut listen,
            "--upstream" => &mut upstream,
            "--provider" => &mut provider,
            _ => return Err(format!("unknown argument {flag:?}")),
        };
        *slot = Some(arguments.next().filter(|value| !value.starts_with("--")).ok_or(format!("{flag} needs a value"))?);
    }
    let (listen, upstream) = (listen.ok_or("--listen is missing")?, upstream.ok_or("--upstream is missing")?);
    let is_plain = |url: &Uri| {
        let has_host = url.host().is_some_and(|host| !host.is_empty());
        has_host && matches!(url.scheme_str(), Some("http" | "https")) && !upstream.contains(['@', '?'])
    };
    let url = upstream.parse().ok().filter(is_plain);
    let url = url.ok_or("--upstream must be an http:// or https:// URL, with no password or query")?;
    Ok((listen, url, provider))
}
