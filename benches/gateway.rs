//! The gateway example's requests a second and latency on loopback, beside the same proxy with no layers, and with
//! tower-http's `TraceLayer` in their place.
//! It needs Linux and `wrk`.
//!
//! `cargo bench --all-features --bench gateway`

#[allow(dead_code, reason = "its flags and signals are not used here")]
#[path = "../examples/gateway.rs"]
mod example;
mod support;

use std::{
    convert::Infallible,
    env, fs,
    io::{self, BufRead, BufReader},
    net::SocketAddr,
    path::Path,
    process::{Child, ChildStderr, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use example::relay::Relays;
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use opentelemetry::trace::TracerProvider;
use support::{
    provider::{Frames, Workload},
    timing::Figure,
    workloads,
};
use tokio::{net::TcpListener, runtime};
use tower::{BoxError, Layer};
use tower_genai::{Telemetry, socket::SocketTracer};
use tower_http::trace::{DefaultMakeSpan, TraceLayer};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::layer::SubscriberExt;

const ROUNDS: usize = 5;
const WRK_OPTIONS: [&str; 3] = ["--threads=1", "--connections=16", "--duration=2s"];
/// Linux reports CPU time in hundredths of a second.
const MICROS_PER_TICK: f64 = 1e4;
const PROXY_FLAG: &str = "--proxy";
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layers {
    Removed,
    Disabled,
    Exporting,
    Peer,
}

const ROWS: [(Layers, &str); 4] = [
    (Layers::Removed, "taken out"),
    (Layers::Disabled, "`OTEL_SDK_DISABLED=true`"),
    (Layers::Exporting, "on, exporting OTLP"),
    (Layers::Peer, "`TraceLayer`, exporting"),
];

/// Sends each line of a file in turn, and prints the totals as the last line.
const WRK_SCRIPT: &str = r#"
local requests, turn = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["content-type"] = "application/json"}, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout)
end
"#;

fn main() -> Result<(), BoxError> {
    if let [_, flag, name, upstream] = &*env::args().collect::<Vec<_>>()
        && flag == PROXY_FLAG
    {
        let (layers, _) =
            ROWS.into_iter().find(|(layers, _)| format!("{layers:?}") == *name).ok_or("unknown layers")?;
        return run_proxy(layers, upstream.parse()?);
    }
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let workload = workloads::small();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (script, bodies) = (folder.join("gateway.lua"), folder.join("gateway-requests.jsonl"));
    fs::write(&script, WRK_SCRIPT)?;
    fs::write(&bodies, workload.iter().map(|call| call.request.bytes()).collect::<Vec<_>>().join(&b'\n'))?;

    let backend = Arc::new(Backend { workload, calls: AtomicUsize::new(0), spans: AtomicUsize::new(0) });
    let address = serve(Arc::clone(&backend))?;
    let mut samples = ROWS.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((layers, _), samples) in ROWS.into_iter().zip(&mut samples) {
            let mut gateway = Gateway::start(address, layers)?;
            let before = (gateway.cpu_micros()?, backend.spans.load(Relaxed));
            let [requests, micros, p50, p99] = load(&gateway.address, &script, &bodies)?;
            gateway.stop()?;
            let (cpu, spans) = (gateway.cpu_micros()? - before.0, backend.spans.load(Relaxed) - before.1);
            // wrk does not count the calls that were in flight when its time ran out.
            let is_whole =
                if matches!(layers, Layers::Exporting | Layers::Peer) { spans as f64 >= requests } else { spans == 0 };
            assert!(is_whole, "{spans} spans arrived for {requests} requests");
            samples.push([requests / micros * 1e6, p50 / 1e3, p99 / 1e3, cpu / requests]);
        }
    }
    println!("| Layers                   | Requests a second | p50, ms | p99, ms | Gateway CPU, µs a request |");
    println!("|--------------------------|------------------:|--------:|--------:|--------------------------:|");
    for ((_, label), samples) in ROWS.into_iter().zip(samples) {
        let median = |column: usize| Figure::new("", samples.iter().map(|sample| sample[column]).collect()).nanos;
        let [rate, p50, p99, cpu] = std::array::from_fn(median);
        println!("| {label:24} | {rate:17.0} | {p50:7.2} | {p99:7.2} | {cpu:25.1} |");
    }
    Ok(())
}

/// The child process, which serves until its input closes.
#[tokio::main]
async fn run_proxy(layers: Layers, upstream: Uri) -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let stop = async { _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
    if matches!(layers, Layers::Disabled | Layers::Exporting) {
        // The provider is named so that its prices apply.
        return example::serve(listener, upstream, Some("openai".to_owned()), stop, GRACE).await;
    }
    let provider = example::host_layer(&upstream)?.layer(example::client()?);
    let (relays, new_relays) = Relays::new(SocketTracer::new());
    let proxy = move |request| example::proxy(request, upstream.clone(), provider.clone(), relays.clone());
    if layers == Layers::Removed {
        return Ok(example::accept(listener, tower::service_fn(proxy), new_relays, stop, GRACE).await?);
    }
    let telemetry = Telemetry::from_env()?;
    let tracer = telemetry.tracer_provider().ok_or("no tracer provider")?.tracer("peer");
    let bridge = tracing_opentelemetry::layer().with_tracer(tracer);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(bridge).with(LevelFilter::INFO))?;
    let peer = TraceLayer::new_for_http().make_span_with(DefaultMakeSpan::new().level(Level::INFO));
    example::accept(listener, peer.layer(tower::service_fn(proxy)), new_relays, stop, GRACE).await?;
    Ok(telemetry.shutdown().await?)
}

/// The number of requests, then in microseconds the duration, the median and the 99th percentile.
fn load(address: &str, script: &Path, bodies: &Path) -> Result<[f64; 4], BoxError> {
    let mut wrk = Command::new("wrk");
    wrk.args(WRK_OPTIONS).arg("--script").arg(script).arg(format!("http://{address}/v1/chat/completions")).arg(bodies);
    let output = wrk.stderr(Stdio::inherit()).output().map_err(|error| format!("cannot run wrk: {error}"))?;
    let output = String::from_utf8(output.stdout)?;
    let totals = output.lines().last().unwrap_or_default().split_whitespace().map_while(|word| word.parse().ok());
    match totals.collect::<Vec<f64>>()[..] {
        [requests, micros, p50, p99, 0.0] => Ok([requests, micros, p50, p99]),
        _ => Err(format!("wrk met errors: {output}").into()),
    }
}

struct Gateway {
    process: Child,
    messages: BufReader<ChildStderr>,
    address: String,
}

impl Gateway {
    fn start(backend: SocketAddr, layers: Layers) -> Result<Self, BoxError> {
        let (url, mut command) = (format!("http://{backend}"), Command::new(env::current_exe()?));
        command.args([PROXY_FLAG, &format!("{layers:?}"), &url]);
        // Nothing of the caller's settings may change the figures or send spans elsewhere.
        command.env_clear().env("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
        command.env("OTEL_SDK_DISABLED", (layers == Layers::Disabled).to_string());
        let mut process = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let messages = BufReader::new(process.stderr.take().ok_or("no pipe")?);
        let mut gateway = Self { process, messages, address: String::new() };
        let mut lines = (&mut gateway.messages).lines().map_while(Result::ok);
        let address = lines.find_map(|line| line.strip_prefix("listening on ").map(String::from));
        gateway.address = address.ok_or("the gateway did not start")?;
        Ok(gateway)
    }

    /// Waits for the last export and the exit. Linux shows the process's time until it is dropped.
    fn stop(&mut self) -> io::Result<()> {
        self.process.stdin = None;
        io::copy(&mut self.messages, &mut io::stderr()).map(drop)
    }

    /// Of all its threads, the exporter's among them.
    fn cpu_micros(&self) -> Result<f64, BoxError> {
        let status = fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let user_and_system = status.split_whitespace().skip(13).take(2).map(str::parse::<f64>);
        Ok(user_and_system.sum::<Result<f64, _>>()? * MICROS_PER_TICK)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The model provider and the OTLP collector in one.
struct Backend {
    workload: Workload,
    calls: AtomicUsize,
    spans: AtomicUsize,
}

impl Backend {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Frames>, Infallible> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        match head.uri.path() {
            "/v1/chat/completions" => {
                return Ok(self.workload[self.calls.fetch_add(1, Relaxed) % self.workload.len()].http_response());
            }
            // Counting a key is far cheaper than decoding, and the collector shares the gateway's cores.
            "/v1/traces" => {
                let spans = ["usage.output_tokens", "busy_ns"].map(|key| memmem::find_iter(&body, key).count());
                self.spans.fetch_add(spans.iter().sum(), Relaxed);
            }
            _ => {}
        }
        Ok(Response::new(Frames::whole("")))
    }
}

fn serve(backend: Arc<Backend>) -> Result<SocketAddr, BoxError> {
    let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    let accept = async move {
        while let Ok((socket, _)) = listener.accept().await {
            _ = socket.set_nodelay(true);
            let backend = Arc::clone(&backend);
            let service = service_fn(move |request| Arc::clone(&backend).answer(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    };
    thread::spawn(move || runtime.block_on(accept));
    Ok(address)
}
