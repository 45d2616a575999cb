//! Where and how one signal is sent.
//!
//! The exporter reads these variables too, but it passes over a stray space or a bad value in silence, prefers the
//! variable's headers to those from code, and reads no certificates. No error here quotes an endpoint or a header.

use std::{fs, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry_otlp::{Compression, OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT};
use reqwest::Url;

use super::Protocol;
use crate::{
    config::env,
    model::ConfigError,
    sdk::{
        console::printable,
        export::{Reply, Signal},
        variables, warn,
    },
};

const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);
const MAX_WORDS: usize = 300;
/// A shorter part of a header or a URL is no key.
const SHORTEST_SECRET: usize = 6;

/// What was set in code.
#[derive(Default)]
pub(in crate::sdk) struct Overrides {
    pub(in crate::sdk) endpoint: Option<String>,
    pub(in crate::sdk) protocol: Option<Protocol>,
    pub(in crate::sdk) headers: Vec<(String, String)>,
}

impl Overrides {
    /// Whether anyone has said where the signal goes.
    pub(in crate::sdk) fn has_endpoint(&self, signal: Signal) -> bool {
        self.endpoint.is_some() || env::text(&variable(signal, "ENDPOINT")) != Ok(None)
    }
}

#[derive(Clone)]
pub(in crate::sdk) struct Target {
    pub(super) protocol: Protocol,
    pub(super) url: Url,
    /// The setting that gave the URL.
    pub(in crate::sdk) setting: String,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    pub(super) compression: Option<Compression>,
    /// What to trust in place of the system's roots, in PEM.
    pub(super) roots: Option<Vec<u8>>,
    /// The client's certificate chain and its key, in PEM.
    pub(super) identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Target {
    pub(in crate::sdk) fn resolve(signal: Signal, code: &Overrides) -> Result<Self, ConfigError> {
        let (protocol, name) = (protocol(signal, code)?, |option| variable(signal, option));
        let (setting, endpoint) = match &code.endpoint {
            Some(endpoint) => ("endpoint".to_owned(), Some(endpoint.trim().to_owned())),
            None => (name("ENDPOINT"), env::text(&name("ENDPOINT"))?),
        };
        let is_insecure = || variables::choice(&name("INSECURE"), &[("true", true), ("false", false)]) == Some(true);
        let endpoint = match (endpoint, protocol) {
            (None, _) => format!("http://localhost:{}", if protocol == Protocol::Grpc { 4317 } else { 4318 }),
            (Some(host), Protocol::Grpc) if !host.contains("://") => {
                format!("{}://{host}", if is_insecure() { "http" } else { "https" })
            }
            (Some(endpoint), _) => endpoint,
        };
        let url = parse_url(&endpoint).map_err(|problem| ConfigError::new(&setting, problem))?;
        let timeouts = [
            variables::milliseconds(&name("TIMEOUT")).or(Some(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT)),
            variables::milliseconds(&format!("{}_EXPORT_TIMEOUT", signal.processor)),
        ];
        let timeout = timeouts.into_iter().flatten().filter(|timeout| !timeout.is_zero()).min().unwrap_or(NO_TIMEOUT);
        let compression = variables::choice(&name("COMPRESSION"), &[("gzip", Some(Compression::Gzip)), ("none", None)]);
        let (headers, compression) = (headers(&name("HEADERS"), code)?, compression.flatten());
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

    pub(in crate::sdk) fn is_for_all_signals(&self) -> bool {
        matches!(&*self.setting, "endpoint" | OTEL_EXPORTER_OTLP_ENDPOINT)
    }

    /// Without the path and the query, which can hold a key.
    pub(in crate::sdk) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(super) fn partial_success(&self, rejected: i64, words: &str) -> Reply {
        match rejected.try_into().unwrap_or(0) {
            0 if words.is_empty() => Reply::Accepted,
            rejected => Reply::Rejected(rejected, self.explained("", words)),
        }
    }

    /// A status and the backend's own words, without any key that those repeat.
    pub(super) fn explained(&self, status: &str, words: &str) -> String {
        let of_headers = self.headers.values().filter_map(|value| value.to_str().ok()?.split(' ').next_back());
        let of_url = [self.url.path(), self.url.query().unwrap_or_default()]
            .into_iter()
            .flat_map(|part| part.split(['/', '&', '=']));
        let secrets = of_headers
            .chain(of_url)
            .filter(|part| part.len() >= SHORTEST_SECRET && !matches!(*part, "traces" | "metrics"));
        let words =
            printable(&secrets.fold(words.trim().to_owned(), |words, secret| words.replace(secret, "***")), MAX_WORDS);
        format!("{status}{}{words}", if status.is_empty() || words.is_empty() { "" } else { ": " })
    }
}

/// The name of the variable that holds an exporter option for a signal: its own if that is set, else the common one.
fn variable(signal: Signal, option: &str) -> String {
    let own = format!("OTEL_EXPORTER_OTLP_{}_{option}", signal.name.to_uppercase());
    if env::text(&own) == Ok(None) { format!("OTEL_EXPORTER_OTLP_{option}") } else { own }
}

fn protocol(signal: Signal, code: &Overrides) -> Result<Protocol, ConfigError> {
    const NO_GRPC: &str = "gRPC needs the `otlp-grpc` feature of tower-genai";
    let name = variable(signal, "PROTOCOL");
    let choices = [("http/protobuf", Protocol::HttpProtobuf), ("grpc", Protocol::Grpc)];
    match code.protocol.or_else(|| variables::choice(&name, &choices)).unwrap_or_default() {
        protocol if protocol == Protocol::HttpProtobuf || cfg!(feature = "otlp-grpc") => return Ok(protocol),
        _ if code.protocol.is_some() => return Err(ConfigError::new("protocol", NO_GRPC)),
        _ => warn(format!("{name}: {NO_GRPC}; http/protobuf is used")),
    }
    Ok(Protocol::HttpProtobuf)
}

fn parse_url(endpoint: &str) -> Result<Url, &'static str> {
    let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.as_str().parse::<http::Uri>().is_ok();
    match Url::parse(endpoint)
        .ok()
        .filter(is_usable)
        .ok_or("is not an http or https URL, such as http://localhost:4318")?
    {
        url if url.authority().contains('@') => Err("has a user or a password; send them in an `authorization` header"),
        url if url.scheme() == "https" && !cfg!(feature = "otlp-tls") => {
            Err("https needs the `otlp-tls` feature of tower-genai")
        }
        url => Ok(url),
    }
}

fn headers(variable: &str, code: &Overrides) -> Result<HeaderMap, ConfigError> {
    let header = |setting: &str, position: usize, (name, value): &(String, String)| {
        let invalid = |part| ConfigError::new(setting, format!("entry {position} has an invalid header {part}"));
        let name = HeaderName::try_from(name.trim()).map_err(|_| invalid("name"))?;
        let mut value = HeaderValue::try_from(value.trim()).map_err(|_| invalid("value"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    let of_variable = (1..).zip(variables::pairs(variable)).map(|(position, pair)| header(variable, position, &pair?));
    let of_code = (1..).zip(&code.headers).map(|(position, pair)| header("header", position, pair));
    let mut headers = HeaderMap::new();
    for header in of_variable.filter_map(variables::or_ignore).map(Ok).chain(of_code) {
        header.map(|(name, value)| headers.insert(name, value))?;
    }
    Ok(headers)
}

/// The value is not quoted in errors, since people put the key itself there.
fn pem_file(variable: &str) -> Result<Option<Vec<u8>>, ConfigError> {
    let Some(path) = env::text(variable)? else { return Ok(None) };
    let pem = fs::read(path).map_err(|error| ConfigError::new(variable, format!("cannot read the file: {error}")))?;
    let is_pem = memchr::memmem::find(&pem, b"-----BEGIN ").is_some();
    if is_pem { Ok(Some(pem)) } else { Err(ConfigError::new(variable, "the file is not in PEM format")) }
}
