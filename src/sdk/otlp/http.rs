//! OTLP over HTTP. The exporters of `opentelemetry-otlp` say only whether they failed, and the queue needs the answer.

use std::{io::Write, time::Duration};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::{
    HeaderMap, Request,
    header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER},
};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_proto::tonic::collector::{
    logs::v1::ExportLogsServiceResponse, metrics::v1::ExportMetricsServiceResponse,
    trace::v1::ExportTraceServiceResponse,
};
use prost::Message;
use reqwest::{Url, redirect::Policy};

use super::{ExportTarget, USER_AGENT, causes};
use crate::{
    model::ConfigError,
    sdk::{queue::Reply, signal::Signal},
};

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

    pub(super) async fn post(&self, message: impl Message) -> Reply {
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
