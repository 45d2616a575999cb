//! Learns how an export over gRPC ended. The exporter's error has the code, and only its log has the rest.

use std::{cell::RefCell, collections::HashMap, io, sync::LazyLock, time::Duration};

use opentelemetry_otlp::{WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::error::OTelSdkResult;
use tonic::{Request, Status, metadata::MetadataMap, transport::Endpoint};
use tonic_types::StatusExt;
use tracing_core::{Dispatch, Level, dispatcher};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::{BoxError, Heard, Target};
use crate::sdk::telemetry::link::{Reason, Reply};

/// gRPC has no code for size alone. These are the words of Go's, Java's and tonic's servers, and of a proxy's 413.
const TOO_LARGE: [&str; 4] = ["larger than max", "exceeds maximum size", "too large", "status code 413"];

tokio::task_local! {
    /// The latest value of each field that the exporter has logged during this export.
    static LOGGED: RefCell<HashMap<&'static str, String>>;
}

pub(super) fn configure<B: WithExportConfig + WithTonicConfig>(builder: B, target: &Target) -> Result<B, BoxError> {
    // The exporter's own channel has no limit on connecting.
    let endpoint = Endpoint::from_shared(target.origin())?.timeout(target.timeout).connect_timeout(target.timeout / 2);
    // A connection that has gone silent is replaced. Pings go only while a request waits, so servers tolerate them.
    let endpoint = endpoint.http2_keep_alive_interval(target.timeout / 2).keep_alive_timeout(target.timeout);
    #[cfg(feature = "otlp-tls")]
    let endpoint = if target.url.scheme() == "https" { endpoint.tls_config(tls(target))? } else { endpoint };
    // An interceptor comes after the variable's headers, so those from code win.
    let headers = target.headers.clone();
    let builder = builder.with_interceptor(move |mut request: Request<()>| {
        let mut all = std::mem::take(request.metadata_mut()).into_headers();
        all.extend(headers.clone());
        *request.metadata_mut() = MetadataMap::from_headers(all);
        Ok(request)
    });
    let builder = builder.with_channel(endpoint.connect_lazy()).with_timeout(target.timeout);
    Ok(target.compression.into_iter().fold(builder, B::with_compression))
}

#[cfg(feature = "otlp-tls")]
fn tls(target: &Target) -> tonic::transport::ClientTlsConfig {
    use tonic::transport::{Certificate, ClientTlsConfig, Identity};

    let identity = target.identity.iter().map(|(chain, key)| Identity::from_pem(chain, key));
    let config = identity.fold(ClientTlsConfig::new().timeout(target.timeout / 2), ClientTlsConfig::identity);
    match &target.roots {
        Some(roots) => config.ca_certificate(Certificate::from_pem(roots)),
        None => config.with_native_roots(),
    }
}

pub(super) async fn watch(export: impl Future<Output = OTelSdkResult>, timeout: Duration) -> Heard {
    // `tracing` stops writing to `log` once any subscriber is set, which an application may depend on.
    let may_listen = dispatcher::has_been_set() || log::max_level() == log::LevelFilter::Off;
    let _listening = may_listen.then(|| dispatcher::set_default(&LISTENER));
    // The channel's timeout ends at the head of a response. This outlasts the exporter's last attempt.
    let export = tokio::time::timeout(timeout * 3, export);
    let (result, logged) = LOGGED.scope(RefCell::default(), async { (export.await, LOGGED.with(RefCell::take)) }).await;
    let field = |start| logged.iter().find(|(name, _)| name.starts_with(start)).map_or("", |(_, value)| value);
    let (rejected, words) = (field("rejected_").parse().unwrap_or(0), field("grpc_message"));
    let is_timeout = |error: &str| error.contains("code: Cancelled") && error.contains("Timeout expired");
    let error = match result.map(|result| result.map_err(|error| error.to_string())) {
        Ok(Ok(())) => return Heard(Reply::Taken { rejected }, String::new(), field("error_message").to_owned()),
        Ok(Err(error)) if !is_timeout(&error) => error,
        _ => return Heard(Reply::Lost(Reason::UNANSWERED), "timed out".to_owned(), String::new()),
    };
    let ending = error.split_once("gRPC code: ").map_or(&*error, |(_, ending)| ending);
    let details = serde_json::from_str::<Vec<u8>>(field("grpc_details")).unwrap_or_default();
    let retry = Status::with_details(tonic::Code::Unknown, "", details.into()).get_details_retry_info();
    let (asked, is_large) = (retry.and_then(|it| it.retry_delay), TOO_LARGE.iter().any(|known| words.contains(known)));
    let reply = match ending {
        // Only an error of the connection has a source.
        _ if ending.contains(": ") => return Heard(Reply::Failed, format!("gRPC {ending}"), String::new()),
        "ResourceExhausted" | "Unavailable" if asked.is_some() => Reply::Busy(asked),
        "ResourceExhausted" | "OutOfRange" | "Unknown" | "Internal" if is_large => Reply::Lost(Reason::TOO_LARGE),
        "Unavailable" | "Aborted" | "DataLoss" | "OutOfRange" | "Cancelled" | "DeadlineExceeded" => Reply::Failed,
        "Unimplemented" => Reply::Unknown,
        _ => Reply::Lost(Reason::REFUSED),
    };
    Heard(reply, format!("gRPC {ending}"), words.to_owned())
}

/// Hears the exporter's events, on the exporting thread alone.
static LISTENER: LazyLock<Dispatch> = LazyLock::new(|| {
    let note = fmt::format::debug_fn(|_, field, value| {
        let shown = format!("{value:?}");
        let text = serde_json::from_str(&shown).unwrap_or(shown);
        Ok(_ = LOGGED.try_with(|logged| logged.borrow_mut().insert(field.name(), text)))
    });
    let exporter = Targets::new().with_target("opentelemetry-otlp", Level::DEBUG);
    tracing_subscriber::registry().with(fmt::layer().fmt_fields(note).with_writer(io::sink)).with(exporter).into()
});
