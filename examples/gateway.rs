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
#[path = "support/upload.rs"]
mod upload;

use std::{convert::Infallible, env, error::Error, io, iter, pin::pin, process::ExitCode, sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{CONNECTION, EXPECT, HOST},
};
use http_body_util::{Either, Full};
use hyper::{
    body::{Body, Bytes, Incoming},
    rt::Executor,
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{
        conn::auto,
        graceful::{GracefulShutdown, Watcher},
    },
    service::TowerToHyperService,
};
use rustls::crypto::aws_lc_rs;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    time,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_genai::{ChatLayer, ContinueTraceLayer, PropagateLayer, Telemetry, UsageDedupLayer, socket::SocketTracer};
use tower_http::set_header::SetRequestHeaderLayer;

use self::{
    relay::{Handshake, NewRelays, Relays},
    upload::{PATIENCE, Upload},
};

const USAGE: &str = "usage: gateway --listen ADDR --upstream URL [--provider NAME]";
/// How long calls in flight may go on after SIGTERM or Ctrl-C.
const GRACE: Duration = Duration::from_secs(10);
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

/// Every task that can hold a call, which includes those that hyper starts for HTTP/2's streams.
#[derive(Clone, Default)]
struct Tasks {
    running: TaskTracker,
    abort: CancellationToken,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.running.spawn(self.abort.clone().run_until_cancelled_owned(task));
    }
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
    let (connections, tasks, mut stop) = (GracefulShutdown::new(), Tasks::default(), pin!(stop));
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(relay) = new_relays.recv() => tasks.execute(relay),
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => tasks.execute(converse(socket, gateway.clone(), tasks.clone(), connections.watcher())),
                // Most likely out of file descriptors, until some connection closes.
                Err(_) => time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
    drop(listener);
    tasks.running.close();
    _ = time::timeout(grace, async { tokio::join!(connections.shutdown(), tasks.running.wait()) }).await;
    // Dropping a call that is still running ends its span, with the usage seen so far. An open span would be lost.
    tasks.abort.cancel();
    tasks.running.wait().await;
    Ok(())
}

/// Serves one connection, and closes it if its client stalls.
async fn converse<S, B>(socket: TcpStream, gateway: S, tasks: Tasks, shutdown: Watcher)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    // Nagle's algorithm would hold back a stream's small events.
    _ = socket.set_nodelay(true);
    let (mut server, requested) = (auto::Builder::new(tasks), Arc::new(Notify::new()));
    server.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    server.http2().timer(TokioTimer::new()).keep_alive_interval(PATIENCE);
    let notifier = Arc::clone(&requested);
    let gateway = gateway.map_request(move |request: Request<Incoming>| {
        notifier.notify_one();
        request
    });
    let connection = server.serve_connection_with_upgrades(TokioIo::new(socket), TowerToHyperService::new(gateway));
    // hyper's timeouts start only once the first bytes have shown which protocol is spoken.
    tokio::select! {
        _ = shutdown.watch(connection.into_owned()) => {}
        Err(_) = time::timeout(PATIENCE, requested.notified()) => {}
    }
}

/// Each frame goes on as it arrives, except those of a request for completions.
pub(crate) async fn proxy<S, B>(
    mut request: Request<Incoming>,
    upstream: Uri,
    provider: S,
    relays: Relays,
) -> Result<Response<Either<B, Full<Bytes>>>, Infallible>
where
    S: Service<Request<Upload>, Response = Response<B>, Error: Error + 'static>,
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
    let (mut request, mut _room) = (request.map(Upload::new), None);
    // `ChatLayer` can ask an OpenAI stream for its usage only if the request is in memory.
    if request.uri().path().trim_end_matches('/').ends_with("/completions") {
        request.headers_mut().remove(EXPECT);
        let Ok(room) = request.body_mut().buffer().await else {
            return Ok(refuse(StatusCode::BAD_REQUEST, "the request broke off"));
        };
        _room = Some(room);
    }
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
