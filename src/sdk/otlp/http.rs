//! Reads the replies to OTLP over HTTP as they pass, since the exporter says only whether it failed.

use std::{
    cell::Cell,
    error::Error,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{
    Request, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_sdk::error::OTelSdkResult;
use prost::Message;
use serde_json::Value as Json;

use super::{BoxError, Target, causes};
use crate::sdk::export::{Reason, Reply};

tokio::task_local! {
    /// What the latest request of this export came to.
    static LATEST: Cell<Option<Reply>>;
}

pub(super) fn configure<B: WithExportConfig + WithHttpConfig>(builder: B, target: &Target) -> Result<B, BoxError> {
    // A redirect would carry a key in a custom header to another host.
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    // A request that never left can be sent again, so its timeout must come first.
    let client = client.timeout(target.timeout).connect_timeout(target.timeout / 2);
    #[cfg(feature = "otlp-tls")]
    let client = with_tls(client.tls_backend_rustls(), target)?;
    let builder = builder.with_endpoint(target.origin()).with_protocol(Protocol::HttpBinary);
    let builder = builder.with_timeout(target.timeout).with_http_client(Witness(client.build()?, target.clone()));
    Ok(target.compression.into_iter().fold(builder, B::with_compression))
}

#[cfg(feature = "otlp-tls")]
fn with_tls(mut client: reqwest::ClientBuilder, target: &Target) -> reqwest::Result<reqwest::ClientBuilder> {
    // Plain HTTP needs no roots, and a small container may have none to load.
    if target.roots.is_some() || target.url.scheme() == "http" {
        client =
            client.tls_certs_only(reqwest::Certificate::from_pem_bundle(target.roots.as_deref().unwrap_or_default())?);
    }
    let Some((chain, key)) = &target.identity else { return Ok(client) };
    Ok(client.identity(reqwest::Identity::from_pem(&[chain, &b"\n"[..], key].concat())?))
}

pub(super) async fn watch(export: impl Future<Output = OTelSdkResult>) -> Reply {
    let (result, reply) = LATEST.scope(Cell::new(None), async { (export.await, LATEST.with(Cell::take)) }).await;
    reply.unwrap_or_else(|| {
        Reply::Lost(Reason::REFUSED, result.err().map(|error| error.to_string()).unwrap_or_default())
    })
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
        let reply = match result.as_mut().map_err(|error| error.downcast_ref::<reqwest::Error>()) {
            Ok(response) => read(response, &self.1),
            Err(Some(error)) if error.is_timeout() && !error.is_connect() => {
                Reply::Lost(Reason::UNANSWERED, "timed out".into())
            }
            // The outermost error quotes the URL.
            Err(Some(error)) => Reply::Failed(error.source().map_or_else(|| "no answer".to_owned(), causes)),
            Err(None) => Reply::Lost(Reason::REFUSED, "the reply is too large".into()),
        };
        LATEST.with(|latest| latest.set(Some(reply)));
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

fn read(response: &mut Response<Bytes>, target: &Target) -> Reply {
    let (status, body) = (response.status(), response.body().clone());
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let is_text = header(CONTENT_TYPE).is_some_and(|kind| kind.to_lowercase().contains("html"));
    let json = serde_json::from_slice::<Json>(&body).ok();
    let text = String::from_utf8_lossy(&body);
    let is_page = text.trim_start_matches('\u{feff}').trim_start().starts_with('<');
    if status.is_success() {
        // The responses of the three signals differ only in the names of their fields.
        let (rejected, words) = match (json, ExportTraceServiceResponse::decode(&*body).ok().filter(|_| !is_text)) {
            (Some(json), _) => partial_success(&json).unwrap_or_default(),
            (_, Some(decoded)) => {
                decoded.partial_success.map(|part| (part.rejected_spans, part.error_message)).unwrap_or_default()
            }
            _ if is_page => {
                return Reply::Lost(Reason::REFUSED, format!("HTTP {status} with a web page, such as a sign-in page"));
            }
            _ => Default::default(),
        };
        return target.partial_success(rejected, &words);
    }
    let words = match json {
        Some(json) => [&json["message"], &json["error"]["message"], &json["error"], &json["detail"]]
            .into_iter()
            .find_map(Json::as_str)
            .map(str::to_owned),
        None => Status::decode(&*body).ok().map(|status| status.message).or((!is_page).then(|| text.into_owned())),
    };
    let cause = target.explained(&format!("HTTP {status}"), &words.unwrap_or_default());
    match (status.as_u16(), header(RETRY_AFTER).and_then(seconds_until)) {
        (429 | 502..=504, Some(seconds)) => {
            // The exporter heeds this header only on a 429 or a 503, and rounds a date down.
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
            Reply::Busy(Some(Duration::from_secs(seconds)), cause)
        }
        (429 | 503, _) => Reply::Busy(None, cause),
        (502 | 504, _) => Reply::Failed(cause),
        (404 | 405, _) => Reply::Unknown(cause),
        (413, _) => Reply::Lost(Reason::TOO_LARGE, cause),
        _ => Reply::Lost(Reason::REFUSED, cause),
    }
}

/// Protobuf's JSON has two spellings of each name, and may write a count as a string.
fn partial_success(json: &Json) -> Option<(i64, String)> {
    let field = |json: &Json, start| {
        json.as_object()?.iter().find(|(key, _)| key.starts_with(start)).map(|(_, value)| value.clone())
    };
    let part = field(json, "partial")?;
    let rejected = field(&part, "rejected").and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok()));
    Some((rejected.unwrap_or(0), field(&part, "error").as_ref().and_then(Json::as_str).unwrap_or_default().to_owned()))
}

fn seconds_until(retry_after: &str) -> Option<u64> {
    let wait = || httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok();
    retry_after.parse().ok().or_else(|| Some(wait()?.as_secs() + 1))
}
