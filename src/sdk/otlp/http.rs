//! OTLP over HTTP: a client that shows us the backend's answer.

use std::{cell::Cell, fmt, io::Write, time::Duration};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::{
    HeaderMap, Request, Response,
    header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER},
};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{self as otlp, Compression, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_proto::tonic::collector::{
    logs::v1::ExportLogsServiceResponse, metrics::v1::ExportMetricsServiceResponse,
    trace::v1::ExportTraceServiceResponse,
};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    logs::{LogBatch, LogExporter},
};
use prost::Message;
use reqwest::{Url, redirect::Policy};

use super::{ExportTarget, Point, QueuedSpan, USER_AGENT, causes, points, spans};
use crate::{
    model::ConfigError,
    sdk::{
        queue::{Log, Reply},
        signal::Signal,
    },
};

tokio::task_local! {
    /// An exporter says only whether it failed, so its client leaves the whole answer here.
    static REPLY: Cell<Option<Reply>>;
}

pub(in crate::sdk) trait OverHttp: Sized {
    type Exporter: Send + Sync + 'static;

    fn exporter(client: Client, target: &ExportTarget, resource: &Resource) -> Result<Self::Exporter, ConfigError>;

    fn send_over_http(exporter: &Self::Exporter, items: &[Self]) -> impl Future<Output = Reply> + Send;
}

impl OverHttp for QueuedSpan {
    type Exporter = (Client, ResourceAttributesWithSchema);

    fn exporter(client: Client, _: &ExportTarget, resource: &Resource) -> Result<Self::Exporter, ConfigError> {
        Ok((client, resource.into()))
    }

    async fn send_over_http((client, resource): &Self::Exporter, spans: &[Self]) -> Reply {
        client.post(spans::request(resource, spans)).await
    }
}

impl OverHttp for Log {
    type Exporter = otlp::LogExporter;

    fn exporter(client: Client, target: &ExportTarget, resource: &Resource) -> Result<Self::Exporter, ConfigError> {
        let builder = client.configure(otlp::LogExporter::builder().with_http());
        let mut exporter = builder.build().map_err(|error| target.unusable(&error))?;
        exporter.set_resource(resource);
        Ok(exporter)
    }

    async fn send_over_http(exporter: &Self::Exporter, logs: &[Self]) -> Reply {
        reply_to(exporter.export(LogBatch::new(&Log::borrow_all(logs)))).await
    }
}

/// The metric exporter of `opentelemetry-otlp` takes only a whole collection, so a part is posted without it.
impl OverHttp for Point {
    type Exporter = Client;

    fn exporter(client: Client, _: &ExportTarget, _: &Resource) -> Result<Client, ConfigError> {
        Ok(client)
    }

    async fn send_over_http(client: &Client, points: &[Self]) -> Reply {
        client.post(points::request(points)).await
    }
}

async fn reply_to(export: impl Future<Output = OTelSdkResult>) -> Reply {
    let export = async {
        let problem = export.await.err().map(|error| error.to_string());
        REPLY.with(Cell::take).unwrap_or_else(|| Reply::Refused(problem.unwrap_or_default()))
    };
    REPLY.scope(Cell::new(None), export).await
}

pub(in crate::sdk) struct Client {
    client: reqwest::Client,
    signal: Signal,
    url: Url,
    headers: HeaderMap,
    gzip: bool,
}

impl Client {
    pub(super) fn new(target: &ExportTarget) -> Result<Self, ConfigError> {
        let client = client(target).map_err(|error| target.unusable(&error))?;
        Ok(Self {
            client,
            signal: target.signal,
            url: target.url.clone(),
            headers: target.headers.clone(),
            gzip: target.gzip,
        })
    }

    /// Names the client and the protocol, which would otherwise follow the features that any crate enables.
    fn configure<B: WithExportConfig + WithHttpConfig>(self, builder: B) -> B {
        let builder = if self.gzip { builder.with_compression(Compression::Gzip) } else { builder };
        builder
            .with_protocol(otlp::Protocol::HttpBinary)
            .with_endpoint(self.url.as_str())
            .with_retry_policy(RetryPolicy::disabled())
            .with_http_client(self)
    }

    async fn post(&self, message: impl Message) -> Reply {
        let request = self.request(message.encode_to_vec());
        drop(message);
        match request {
            Ok(request) => self.send(request).await,
            Err(error) => Reply::Refused(error.to_string()),
        }
    }

    fn request(&self, mut body: Vec<u8>) -> Result<Request<Bytes>, HttpError> {
        let mut request = Request::post(self.url.as_str()).header(CONTENT_TYPE, "application/x-protobuf");
        if self.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(&body)?;
            (request, body) = (request.header(CONTENT_ENCODING, "gzip"), encoder.finish()?);
        }
        Ok(request.body(body.into())?)
    }

    async fn send(&self, mut request: Request<Bytes>) -> Reply {
        request.headers_mut().extend(self.headers.clone());
        let response = match self.client.send_bytes(request).await {
            Ok(response) => response,
            Err(error) if error.is::<reqwest::Error>() => {
                // The outermost error quotes the URL.
                return Reply::Broken(error.source().map_or_else(|| "no answer".to_owned(), causes));
            }
            Err(error) => return Reply::Refused(error.to_string()),
        };
        let cause = format!("HTTP {}", response.status());
        match response.status().as_u16() {
            200..300 => Reply::Accepted { rejected: self.rejected(response.body()).unwrap_or(0) },
            404 | 405 => Reply::Unknown(cause),
            413 => Reply::TooLarge,
            429 | 503 => {
                let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                Reply::Busy { cause, retry_after: seconds.map(Duration::from_secs) }
            }
            502 | 504 => Reply::Broken(cause),
            _ => Reply::Refused(cause),
        }
    }

    fn rejected(&self, body: &[u8]) -> Option<i64> {
        Some(match self.signal {
            Signal::Traces => ExportTraceServiceResponse::decode(body).ok()?.partial_success?.rejected_spans,
            Signal::Metrics => ExportMetricsServiceResponse::decode(body).ok()?.partial_success?.rejected_data_points,
            Signal::Logs => ExportLogsServiceResponse::decode(body).ok()?.partial_success?.rejected_log_records,
        })
    }
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let reply = self.send(request).await;
        REPLY.with(|slot| slot.set(Some(reply)));
        // Told of a failure, the exporter would log a loss, though the queue still has the items.
        Ok(Response::default())
    }
}

// The URL and the headers can hold a key.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

fn client(target: &ExportTarget) -> reqwest::Result<reqwest::Client> {
    // A redirect would carry a key in a custom header to another host.
    let mut builder = reqwest::Client::builder().user_agent(USER_AGENT).redirect(Policy::none());
    if let Some(timeout) = target.timeout {
        builder = builder.timeout(timeout);
    }
    #[cfg(feature = "otlp-tls")]
    let builder = with_tls(builder.tls_backend_rustls(), target)?;
    builder.build()
}

#[cfg(feature = "otlp-tls")]
fn with_tls(mut builder: reqwest::ClientBuilder, target: &ExportTarget) -> reqwest::Result<reqwest::ClientBuilder> {
    // Plain HTTP needs no roots, and a small container may have none to load.
    let Some(tls) = &target.tls else { return Ok(builder.tls_certs_only([])) };
    if let Some(roots) = &tls.roots {
        builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(roots)?);
    }
    if let Some((chain, key)) = &tls.identity {
        builder = builder.identity(reqwest::Identity::from_pem(&[chain, &b"\n"[..], key].concat())?);
    }
    Ok(builder)
}
