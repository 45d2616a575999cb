//! Learns how an export over gRPC ended. The exporter's error has the code, and only its log has the rest.

use std::{cell::RefCell, collections::HashMap, fmt, sync::LazyLock};

use opentelemetry_otlp::{WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::error::OTelSdkResult;
use tonic::{Request, Status, metadata::MetadataMap, transport::Endpoint};
use tonic_types::StatusExt;
use tracing_core::{Dispatch, Event, Field, LevelFilter, Metadata, Subscriber, dispatcher, span};

use super::{BoxError, Target};
use crate::sdk::export::{Reason, Reply};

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
    let endpoint = with_tls(endpoint, target)?;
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
fn with_tls(endpoint: Endpoint, target: &Target) -> Result<Endpoint, tonic::transport::Error> {
    use tonic::transport::{Certificate, ClientTlsConfig, Identity};

    let config = ClientTlsConfig::new().timeout(target.timeout / 2);
    let config =
        target.identity.iter().fold(config, |config, (chain, key)| config.identity(Identity::from_pem(chain, key)));
    match &target.roots {
        _ if target.url.scheme() == "http" => Ok(endpoint),
        Some(roots) => endpoint.tls_config(config.ca_certificate(Certificate::from_pem(roots))),
        None => endpoint.tls_config(config.with_native_roots()),
    }
}

pub(super) async fn watch(export: impl Future<Output = OTelSdkResult>, target: &Target) -> Reply {
    static LISTENER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Listener));
    // `tracing` stops writing to `log` once any subscriber is set, which an application may depend on.
    let may_listen = dispatcher::has_been_set() || log::max_level() == log::LevelFilter::Off;
    let _listening = may_listen.then(|| dispatcher::set_default(&LISTENER));
    // The channel's timeout ends at the head of a response. This outlasts the exporter's last attempt.
    let export = tokio::time::timeout(target.timeout * 3, export);
    let (result, logged) = LOGGED.scope(RefCell::default(), async { (export.await, LOGGED.with(RefCell::take)) }).await;
    let field = |start| logged.iter().find(|(name, _)| name.starts_with(start)).map_or("", |(_, value)| value);
    let error = match result {
        Ok(Ok(())) => return target.partial_success(field("rejected_").parse().unwrap_or(0), field("error_message")),
        Ok(Err(error)) => error.to_string(),
        Err(_) => return Reply::Lost(Reason::UNANSWERED, "timed out".into()),
    };
    let ending = error.split_once("gRPC code: ").map_or(&*error, |(_, ending)| ending);
    let (words, details) = (field("grpc_message"), serde_json::from_str::<Vec<u8>>(field("grpc_details")));
    let status = Status::with_details(tonic::Code::Unknown, "", details.unwrap_or_default().into());
    let asked = status.get_details_retry_info().and_then(|info| info.retry_delay);
    let cause = target.explained(&format!("gRPC {ending}"), words);
    match ending {
        _ if ending.starts_with("Cancelled") && ending.contains("Timeout expired") => {
            Reply::Lost(Reason::UNANSWERED, "timed out".into())
        }
        // Only an error of the connection has a source.
        _ if ending.contains(": ") => Reply::Failed(format!("gRPC {ending}")),
        "ResourceExhausted" | "Unavailable" if asked.is_some() => Reply::Busy(asked, cause),
        "ResourceExhausted" | "OutOfRange" | "Unknown" | "Internal"
            if TOO_LARGE.iter().any(|known| words.contains(known)) =>
        {
            Reply::Lost(Reason::TOO_LARGE, cause)
        }
        "Unavailable" | "Aborted" | "DataLoss" | "OutOfRange" | "Cancelled" | "DeadlineExceeded" => {
            Reply::Failed(cause)
        }
        "Unimplemented" => Reply::Unknown(cause),
        _ => Reply::Lost(Reason::REFUSED, cause),
    }
}

/// Hears the exporter's events, on the exporting thread alone.
struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target() == "opentelemetry-otlp"
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let shown = format!("{value:?}");
            let text = serde_json::from_str(&shown).unwrap_or(shown);
            _ = LOGGED.try_with(|logged| logged.borrow_mut().insert(field.name(), text));
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
