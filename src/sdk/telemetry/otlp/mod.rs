//! Sets up the exporters of `opentelemetry-otlp`, which encode, compress, send and retry, and learns how each export ended.
//!
//! They read these variables too, but pass over a stray space or a bad value in silence, prefer the variable's headers
//! to those from code, and read no certificates. No error here quotes an endpoint or a header.

#[cfg(feature = "otlp-grpc")]
mod grpc;
mod http;

use std::{error::Error, fs, iter, mem, sync::Arc, sync::LazyLock, time::Duration};

use ::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use opentelemetry::Context;
use opentelemetry_otlp::{Compression, LogExporter, MetricExporter, SpanExporter};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    logs::{LogBatch, LogExporter as _},
    metrics::{data::ResourceMetrics, exporter::PushMetricExporter},
    trace::{SpanData, SpanExporter as _},
};
use reqwest::Url;
use tokio::runtime::{Builder, Runtime};

use super::{
    TelemetryBuilder,
    item::Log,
    link::{Reply, Sender, Signal},
    variables, warn,
};
use crate::{config::env, model::ConfigError, sdk::console::printable};

const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);
const MAX_WORDS: usize = 300;
/// A shorter part of a header or a URL is no key.
const SHORTEST_SECRET: usize = 6;

/// How OTLP is sent. See [`TelemetryBuilder::protocol`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Protobuf over HTTP, by default to port 4318.
    #[default]
    HttpProtobuf,
    /// gRPC, by default to port 4317. It needs the `otlp-grpc` feature.
    Grpc,
}

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// Drives the exporters' connections, so that they work whether the application's runtime is busy or absent.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    // The HTTP stack's own spans and logs would be exported, and cause more.
    let quiet = || mem::forget(Context::enter_telemetry_suppressed_scope());
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("tower-genai-io")
        .on_thread_start(quiet)
        .enable_all()
        .build()
});

/// Where and how one signal is sent.
#[derive(Clone)]
pub(super) struct Target {
    protocol: Protocol,
    url: Url,
    /// The setting that gave the URL.
    pub(super) setting: String,
    headers: HeaderMap,
    timeout: Duration,
    compression: Option<Compression>,
    /// What to trust in place of the system's roots, in PEM.
    roots: Option<Vec<u8>>,
    /// The client's certificate chain and its key, in PEM.
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// The three exporters' builders share no trait for choosing a protocol, or for building.
macro_rules! build {
    ($exporter:ident, $target:expr) => {{
        let _runtime = RUNTIME.as_ref().map_err(ToString::to_string)?.enter();
        match $target.protocol {
            #[cfg(feature = "otlp-grpc")]
            Protocol::Grpc => grpc::configure($exporter::builder().with_tonic(), &$target)?.build()?,
            _ => http::configure($exporter::builder().with_http(), &$target)?.build()?,
        }
    }};
}

impl Target {
    pub(super) fn resolve(signal: Signal, code: &TelemetryBuilder) -> Result<Self, ConfigError> {
        let name = |option| variable(signal, option);
        let protocol = protocol(&name("PROTOCOL"), code.protocol)?;
        let (setting, endpoint) = match &code.endpoint {
            Some(endpoint) => ("endpoint".to_owned(), Some(endpoint.trim().to_owned())),
            None => (name("ENDPOINT"), env::text(&name("ENDPOINT"))?),
        };
        let scheme =
            || variables::choice(&name("INSECURE"), &[("true", "http"), ("false", "https")]).unwrap_or("https");
        let endpoint = match (endpoint, protocol) {
            (None, _) => format!("http://localhost:{}", if protocol == Protocol::Grpc { 4317 } else { 4318 }),
            (Some(host), Protocol::Grpc) if !host.contains("://") => format!("{}://{host}", scheme()),
            (Some(endpoint), _) => endpoint,
        };
        let url = parse_url(&endpoint).map_err(|problem| ConfigError::new(&setting, problem))?;
        let timeouts = [
            variables::milliseconds(&name("TIMEOUT")).or(Some(opentelemetry_otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT)),
            variables::milliseconds(&format!("{}_EXPORT_TIMEOUT", signal.processor)),
        ];
        let timeout = timeouts.into_iter().flatten().filter(|timeout| !timeout.is_zero()).min().unwrap_or(NO_TIMEOUT);
        let compression = variables::choice(&name("COMPRESSION"), &[("gzip", Some(Compression::Gzip)), ("none", None)]);
        let (headers, compression) = (headers(&name("HEADERS"), &code.headers)?, compression.flatten());
        let mut target = Self { protocol, url, setting, headers, timeout, compression, roots: None, identity: None };
        if target.is_for_all_signals() {
            // Backends often give the URL for traces as their endpoint.
            let base = target.url.path().trim_end_matches('/').trim_end_matches("/v1/traces");
            target.url.set_path(&format!("{base}/v1/{}", signal.name));
        }
        if target.url.scheme() == "https" {
            let (chain, key) = (name("CLIENT_CERTIFICATE"), name("CLIENT_KEY"));
            target.identity = match (pem_file(&chain)?, pem_file(&key)?) {
                (Some(_), None) => return Err(ConfigError::new(&chain, format!("needs {key} too"))),
                (None, Some(_)) => return Err(ConfigError::new(&key, format!("needs {chain} too"))),
                (chain, key) => chain.zip(key),
            };
            target.roots = pem_file(&name("CERTIFICATE"))?;
        }
        Ok(target)
    }

    pub(super) fn is_for_all_signals(&self) -> bool {
        matches!(&*self.setting, "endpoint" | opentelemetry_otlp::OTEL_EXPORTER_OTLP_ENDPOINT)
    }

    /// Without the path and the query, which can hold a key.
    pub(super) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(super) fn spans(self, resource: &Resource) -> Result<Sender<[SpanData]>, BoxError> {
        let mut exporter = build!(SpanExporter, self);
        exporter.set_resource(resource);
        Ok(Arc::new(move |spans| self.run(exporter.export(spans.to_vec()))))
    }

    pub(super) fn logs(self, resource: &Resource) -> Result<Sender<[Log]>, BoxError> {
        let mut exporter = build!(LogExporter, self);
        exporter.set_resource(resource);
        Ok(Arc::new(move |logs| {
            self.run(
                exporter.export(LogBatch::new(&Vec::from_iter(logs.iter().map(|(record, scope)| (record, scope))))),
            )
        }))
    }

    pub(super) fn metrics(self, _: &Resource) -> Result<Sender<ResourceMetrics>, BoxError> {
        let exporter = build!(MetricExporter, self);
        Ok(Arc::new(move |collection| self.run(exporter.export(collection))))
    }

    /// The cause is the status and the backend's own words, without any key that those repeat.
    fn run(&self, export: impl Future<Output = OTelSdkResult>) -> (Reply, String) {
        let runtime = RUNTIME.as_ref().expect("the exporter was built on it");
        let Heard(reply, status, words) = match self.protocol {
            #[cfg(feature = "otlp-grpc")]
            Protocol::Grpc => runtime.block_on(grpc::watch(export, self.timeout)),
            _ => runtime.block_on(http::watch(export)),
        };
        let of_headers = self.headers.values().filter_map(|value| value.to_str().ok()?.split(' ').next_back());
        let of_url =
            self.url.path().split(['/', '&', '=']).chain(self.url.query().unwrap_or("").split(['/', '&', '=']));
        let is_secret = |part: &&str| part.len() >= SHORTEST_SECRET && !matches!(*part, "traces" | "metrics");
        let hide = |words: String, secret| words.replace(secret, "***");
        let words =
            printable(&of_headers.chain(of_url).filter(is_secret).fold(words.trim().to_owned(), hide), MAX_WORDS);
        (reply, format!("{status}{}{words}", if status.is_empty() || words.is_empty() { "" } else { ": " }))
    }
}

/// What an export came to, its status, and the backend's own words.
struct Heard(Reply, String, String);

/// The name of the variable that holds an exporter option for a signal: its own if that is set, else the common one.
pub(super) fn variable(signal: Signal, option: &str) -> String {
    let own = format!("OTEL_EXPORTER_OTLP_{}_{option}", signal.name.to_uppercase());
    if env::text(&own) == Ok(None) { format!("OTEL_EXPORTER_OTLP_{option}") } else { own }
}

fn protocol(variable: &str, from_code: Option<Protocol>) -> Result<Protocol, ConfigError> {
    const NO_GRPC: &str = "gRPC needs the `otlp-grpc` feature of tower-genai";
    let choices = [("http/protobuf", Protocol::HttpProtobuf), ("grpc", Protocol::Grpc)];
    match from_code.or_else(|| variables::choice(variable, &choices)).unwrap_or_default() {
        protocol if protocol == Protocol::HttpProtobuf || cfg!(feature = "otlp-grpc") => return Ok(protocol),
        _ if from_code.is_some() => return Err(ConfigError::new("protocol", NO_GRPC)),
        _ => warn(format!("{variable}: {NO_GRPC}; http/protobuf is used")),
    }
    Ok(Protocol::HttpProtobuf)
}

fn parse_url(endpoint: &str) -> Result<Url, &'static str> {
    let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.as_str().parse::<Uri>().is_ok();
    let url = Url::parse(endpoint).ok().filter(is_usable);
    match url.ok_or("is not an http or https URL, such as http://localhost:4318")? {
        url if url.authority().contains('@') => Err("has a user or a password; send them in an `authorization` header"),
        url if url.scheme() == "http" || cfg!(feature = "otlp-tls") => Ok(url),
        _ => Err("https needs the `otlp-tls` feature of tower-genai"),
    }
}

fn headers(variable: &str, from_code: &[(String, String)]) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    let mut insert = |setting: &str, position: usize, (name, value): &(String, String)| {
        let invalid = |part| ConfigError::new(setting, format!("entry {position} has an invalid header {part}"));
        let name = HeaderName::try_from(name.trim()).map_err(|_| invalid("name"))?;
        let mut value = HeaderValue::try_from(value.trim()).map_err(|_| invalid("value"))?;
        value.set_sensitive(true);
        Ok(_ = headers.insert(name, value))
    };
    for (position, pair) in (1..).zip(variables::pairs(variable)) {
        variables::or_ignore(pair.and_then(|pair| insert(variable, position, &pair)));
    }
    (1..).zip(from_code).try_for_each(|(position, pair)| insert("header", position, pair))?;
    Ok(headers)
}

/// The value is not quoted in errors, since people put the key itself there.
fn pem_file(variable: &str) -> Result<Option<Vec<u8>>, ConfigError> {
    let Some(path) = env::text(variable)? else { return Ok(None) };
    let pem = fs::read(path).map_err(|error| ConfigError::new(variable, format!("cannot read the file: {error}")))?;
    let is_pem = memchr::memmem::find(&pem, b"-----BEGIN ").is_some();
    if is_pem { Ok(Some(pem)) } else { Err(ConfigError::new(variable, "the file is not in PEM format")) }
}

/// An error and its sources, on one line.
pub(super) fn causes(error: &(dyn Error + 'static)) -> String {
    Vec::from_iter(iter::successors(Some(error), |&error| error.source()).map(ToString::to_string)).join(": ")
}
