//! Reads the replies to OTLP over HTTP as they pass, since the exporter says only whether it failed.

use std::{cell::Cell, error::Error, time::Duration, time::SystemTime};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_sdk::error::OTelSdkResult;
use prost::Message;
use serde_json::Value as Json;

use super::{BoxError, Heard, Target, causes};
use crate::sdk::telemetry::link::{Reason, Reply};

tokio::task_local! {
    /// What the latest request of this export came to.
    static LATEST: Cell<Option<Heard>>;
}

pub(super) fn configure<B: WithExportConfig + WithHttpConfig>(builder: B, target: &Target) -> Result<B, BoxError> {
    // A redirect would carry a key in a custom header to another host.
    let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    // A request that never left can be sent again, so its timeout must come first.
    client = client.timeout(target.timeout).connect_timeout(target.timeout / 2);
    #[cfg(feature = "otlp-tls")]
    {
        client = client.tls_backend_rustls();
        // Plain HTTP needs no roots, and a small container may have none to load.
        if let Some(roots) = target.roots.as_deref().or((target.url.scheme() == "http").then_some(b"")) {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(roots)?);
        }
        if let Some((chain, key)) = &target.identity {
            client = client.identity(reqwest::Identity::from_pem(&[chain, &b"\n"[..], key].concat())?);
        }
    }
    let builder = builder.with_endpoint(target.origin()).with_protocol(Protocol::HttpBinary);
    let builder = builder.with_timeout(target.timeout).with_http_client(Witness(client.build()?, target.clone()));
    Ok(target.compression.into_iter().fold(builder, B::with_compression))
}

pub(super) async fn watch(export: impl Future<Output = OTelSdkResult>) -> Heard {
    let (result, heard) = LATEST.scope(Cell::new(None), async { (export.await, LATEST.with(Cell::take)) }).await;
    let error = result.err().map(|error| error.to_string()).unwrap_or_default();
    heard.unwrap_or(Heard(Reply::Lost(Reason::REFUSED), error, String::new()))
}

struct Witness(reqwest::Client, Target);
crate::model::opaque_debug!(Witness);

#[async_trait::async_trait]
impl HttpClient for Witness {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        // The exporter logs its URL, its errors and a refusal's body, so it sees none that could hold a key.
        *request.uri_mut() = self.1.url.as_str().parse()?;
        request.headers_mut().extend(self.1.headers.clone());
        let mut result = self.0.send_bytes(request).await;
        let silent = |reply, status: &str| Heard(reply, status.to_owned(), String::new());
        let heard = match result.as_mut().map_err(|error| error.downcast_ref::<reqwest::Error>()) {
            Ok(response) => read(response),
            Err(Some(error)) if error.is_timeout() && !error.is_connect() => {
                silent(Reply::Lost(Reason::UNANSWERED), "timed out")
            }
            // The outermost error quotes the URL.
            Err(Some(error)) => silent(Reply::Failed, &error.source().map_or("no answer".to_owned(), causes)),
            Err(None) => silent(Reply::Lost(Reason::REFUSED), "the reply is too large"),
        };
        LATEST.with(|latest| latest.set(Some(heard)));
        let result = result.map_err(|error| if error.is::<reqwest::Error>() { "no answer".into() } else { error });
        result.map(|response| response.map(|_| Bytes::new()))
    }
}

/// The part of `google.rpc.Status` that explains a refusal.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

fn read(response: &mut Response<Bytes>) -> Heard {
    let (status, body) = (response.status(), response.body().clone());
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let is_html = header(header::CONTENT_TYPE).is_some_and(|kind| kind.to_lowercase().contains("html"));
    let (json, text) = (serde_json::from_slice::<Json>(&body).ok(), String::from_utf8_lossy(&body));
    let is_page = text.trim_start_matches('\u{feff}').trim_start().starts_with('<');
    if status.is_success() {
        // The responses of the three signals differ only in the names of their fields.
        let part = match (json, ExportTraceServiceResponse::decode(&*body).ok().filter(|_| !is_html)) {
            (Some(json), _) => partial_success(&json),
            (_, Some(decoded)) => decoded.partial_success.map(|part| (part.rejected_spans, part.error_message)),
            _ if is_page => {
                let status = format!("HTTP {status} with a web page, such as a sign-in page");
                return Heard(Reply::Lost(Reason::REFUSED), status, String::new());
            }
            _ => None,
        };
        let (rejected, words) = part.unwrap_or_default();
        return Heard(Reply::Taken { rejected: rejected.try_into().unwrap_or(0) }, String::new(), words);
    }
    let words = match &json {
        Some(json) => ["/message", "/error/message", "/error", "/detail"]
            .iter()
            .find_map(|at| Some(json.pointer(at)?.as_str()?.into())),
        None => Status::decode(&*body).ok().map(|status| status.message).or((!is_page).then(|| text.into_owned())),
    };
    let reply = match (status.as_u16(), header(header::RETRY_AFTER).and_then(seconds_until)) {
        (429 | 502..=504, Some(seconds)) => {
            // The exporter heeds this header only on a 429 or a 503, and rounds a date down.
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
            Reply::Busy(Some(Duration::from_secs(seconds)))
        }
        (429 | 503, _) => Reply::Busy(None),
        (502 | 504, _) => Reply::Failed,
        (404 | 405, _) => Reply::Unknown,
        (413, _) => Reply::Lost(Reason::TOO_LARGE),
        _ => Reply::Lost(Reason::REFUSED),
    };
    Heard(reply, format!("HTTP {status}"), words.unwrap_or_default())
}

/// Protobuf's JSON has two spellings of each name, and may write a count as a string.
fn partial_success(json: &Json) -> Option<(i64, String)> {
    let (_, part) = json.as_object()?.iter().find(|(key, _)| key.starts_with("partial"))?;
    let field = |start| Some(part.as_object()?.iter().find(|(key, _)| key.starts_with(start))?.1);
    let rejected = field("rejected").and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok()));
    Some((rejected.unwrap_or(0), field("error").and_then(Json::as_str).unwrap_or_default().to_owned()))
}

fn seconds_until(retry_after: &str) -> Option<u64> {
    let wait = || httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok();
    retry_after.parse().ok().or_else(|| Some(wait()?.as_secs() + 1))
}
