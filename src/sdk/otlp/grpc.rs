//! OTLP over gRPC, with the clients of tonic that `opentelemetry-otlp` itself calls.
//!
//! Its gRPC exporters discard the count of rejected items and the status, and take only a whole collection of metrics.

use std::{error::Error as _, time::Duration};

use http::uri::PathAndQuery;
use opentelemetry_proto::tonic::collector::{
    logs::v1::{ExportLogsServiceRequest, logs_service_client::LogsServiceClient},
    metrics::v1::{ExportMetricsServiceRequest, metrics_service_client::MetricsServiceClient},
    trace::v1::ExportTraceServiceResponse,
};
use tonic::{
    Code, Extensions, Request, Status, client,
    codec::CompressionEncoding,
    metadata::MetadataMap,
    transport::{Channel, Endpoint, Error},
};
use tonic_prost::ProstCodec;
use tonic_types::StatusExt;

use super::{ExportTarget, USER_AGENT, causes};
use crate::{model::ConfigError, sdk::queue::Reply};

pub(in crate::sdk) struct Grpc {
    channel: Channel,
    metadata: MetadataMap,
    timeout: Option<Duration>,
    gzip: bool,
}

/// Calls a service's `export`. The three clients share no trait for this.
macro_rules! export {
    ($grpc:expr, $client:ty, $export:path, $message:expr, $rejected:ident) => {{
        let mut client = <$client>::new($grpc.channel.clone());
        if $grpc.gzip {
            client = client.send_compressed(CompressionEncoding::Gzip).accept_compressed(CompressionEncoding::Gzip);
        }
        let request = Request::from_parts($grpc.metadata.clone(), Extensions::new(), $message);
        // The channel's own timeout would end at the head of the response.
        match tokio::time::timeout($grpc.timeout.unwrap_or(Duration::MAX), $export(&mut client, request)).await {
            Ok(Ok(response)) => {
                Reply::Accepted { rejected: response.into_inner().partial_success.map_or(0, |part| part.$rejected) }
            }
            Ok(Err(status)) => failure(&status),
            Err(_) => Reply::Broken("operation timed out".to_owned()),
        }
    }};
}

impl Grpc {
    pub(super) fn new(target: &ExportTarget) -> Result<Self, ConfigError> {
        Ok(Self {
            channel: channel(target).map_err(|error| target.unusable(&error))?,
            metadata: MetadataMap::from_headers(target.headers.clone()),
            timeout: target.timeout,
            gzip: target.gzip,
        })
    }

    pub(super) async fn send_spans(&self, request: Vec<u8>) -> Reply {
        export!(self, client::Grpc<_>, export_spans, request, rejected_spans)
    }

    pub(super) async fn send_points(&self, request: ExportMetricsServiceRequest) -> Reply {
        export!(self, MetricsServiceClient<_>, MetricsServiceClient::export, request, rejected_data_points)
    }

    pub(super) async fn send_logs(&self, request: ExportLogsServiceRequest) -> Reply {
        export!(self, LogsServiceClient<_>, LogsServiceClient::export, request, rejected_log_records)
    }
}

/// What the generated client does, for a request that is encoded already.
async fn export_spans(
    client: &mut client::Grpc<Channel>,
    request: Request<Vec<u8>>,
) -> Result<tonic::Response<ExportTraceServiceResponse>, Status> {
    const PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
    client.ready().await.map_err(|error| Status::unknown(format!("Service was not ready: {error}")))?;
    client.unary(request, PathAndQuery::from_static(PATH), ProstCodec::default()).await
}

fn failure(status: &Status) -> Reply {
    // gRPC has no code for size alone. These are the words of Go's, Java's and tonic's servers, and of a proxy's 413.
    const TOO_LARGE: [&str; 4] = ["larger than max", "exceeds maximum size", "too large", "status code 413"];

    let cause = format!("gRPC {:?}", status.code());
    // Only an error of the connection has a source.
    if let Some(source) = status.source() {
        return Reply::Broken(format!("{cause}: {}", causes(source)));
    }
    let retry_after = status.get_details_retry_info().and_then(|info| info.retry_delay);
    match status.code() {
        Code::ResourceExhausted | Code::Unavailable if retry_after.is_some() => Reply::Busy { cause, retry_after },
        _ if TOO_LARGE.iter().any(|words| status.message().contains(words)) => Reply::TooLarge,
        Code::Unavailable | Code::Aborted | Code::DataLoss => Reply::Busy { cause, retry_after },
        Code::ResourceExhausted | Code::OutOfRange | Code::Cancelled | Code::DeadlineExceeded => Reply::Broken(cause),
        Code::Unimplemented => Reply::Unknown(cause),
        _ => Reply::Refused(cause),
    }
}

fn channel(target: &ExportTarget) -> Result<Channel, Error> {
    let mut endpoint = Endpoint::from_shared(target.origin())?.user_agent(USER_AGENT)?;
    if let Some(timeout) = target.timeout {
        endpoint = endpoint.connect_timeout(timeout);
    }
    #[cfg(feature = "otlp-tls")]
    let endpoint = with_tls(endpoint, target)?;
    Ok(endpoint.connect_lazy())
}

#[cfg(feature = "otlp-tls")]
fn with_tls(endpoint: Endpoint, target: &ExportTarget) -> Result<Endpoint, Error> {
    use tonic::transport::{Certificate, ClientTlsConfig, Identity};

    let Some(tls) = &target.tls else { return Ok(endpoint) };
    let mut config = match &tls.roots {
        Some(roots) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(roots)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some((chain, key)) = &tls.identity {
        config = config.identity(Identity::from_pem(chain, key));
    }
    if let Some(timeout) = target.timeout {
        config = config.timeout(timeout);
    }
    endpoint.tls_config(config)
}
