//! One signal's way to its backend, over whichever protocol was chosen.

use opentelemetry_proto::{
    tonic::collector::{logs::v1::ExportLogsServiceRequest, metrics::v1::ExportMetricsServiceRequest},
    transform::{common::tonic::ResourceAttributesWithSchema, logs::tonic::group_logs_by_resource_and_scope},
};
use opentelemetry_sdk::{Resource, logs::LogBatch};
use prost::Message;

#[cfg(feature = "otlp-grpc")]
use super::grpc::Grpc;
use super::{ExportTarget, Point, Protocol, QueuedSpan, http, points, spans};
use crate::{
    model::ConfigError,
    sdk::queue::{Item, Log, Reply, Runtime, Sender},
};

/// An item that OTLP carries.
pub(in crate::sdk) trait Otlp: Item + Sized {
    type Request: Message + Send;

    fn request(resource: &ResourceAttributesWithSchema, items: &[Self]) -> Self::Request;

    #[cfg(feature = "otlp-grpc")]
    fn send_over_grpc(grpc: &Grpc, request: Self::Request) -> impl Future<Output = Reply> + Send;
}

macro_rules! otlp {
    ($($item:ty => $request:ty, $build:expr, $method:ident;)*) => {$(
        impl Otlp for $item {
            type Request = $request;

            fn request(resource: &ResourceAttributesWithSchema, items: &[Self]) -> $request {
                $build(resource, items)
            }

            #[cfg(feature = "otlp-grpc")]
            async fn send_over_grpc(grpc: &Grpc, request: $request) -> Reply {
                grpc.$method(request).await
            }
        }
    )*};
}

otlp! {
    QueuedSpan => Vec<u8>, spans::request, send_spans;
    Point => ExportMetricsServiceRequest, |_, points| points::request(points), send_points;
    Log => ExportLogsServiceRequest, logs_request, send_logs;
}

fn logs_request(resource: &ResourceAttributesWithSchema, logs: &[Log]) -> ExportLogsServiceRequest {
    let resource_logs = group_logs_by_resource_and_scope(&LogBatch::new(&Log::borrow_all(logs)), resource);
    ExportLogsServiceRequest { resource_logs }
}

pub(in crate::sdk) enum Exporter {
    Http(Box<http::Client>, ResourceAttributesWithSchema),
    #[cfg(feature = "otlp-grpc")]
    Grpc(Box<Grpc>, ResourceAttributesWithSchema),
    /// The environment's settings cannot be used, so every item is counted as lost.
    Unusable(String),
}

impl Exporter {
    pub(in crate::sdk) fn new(
        target: &ExportTarget,
        resource: &Resource,
        runtime: &Runtime,
    ) -> Result<Self, ConfigError> {
        // A gRPC channel spawns its task when it is built.
        let _runtime = runtime.handle.enter();
        match target.protocol {
            #[cfg(feature = "otlp-grpc")]
            Protocol::Grpc => Ok(Self::Grpc(Box::new(Grpc::new(target)?), resource.into())),
            #[cfg(not(feature = "otlp-grpc"))]
            Protocol::Grpc => unreachable!("a target has only a protocol that is compiled in"),
            Protocol::HttpProtobuf => Ok(Self::Http(Box::new(http::Client::new(target)?), resource.into())),
        }
    }
}

impl<T: Otlp> Sender<T> for Exporter {
    const MAX_REQUESTS: usize = 4;

    async fn send(&self, items: &[T]) -> Reply {
        match self {
            Self::Http(client, resource) => client.post(T::request(resource, items)).await,
            #[cfg(feature = "otlp-grpc")]
            Self::Grpc(grpc, resource) => T::send_over_grpc(grpc, T::request(resource, items)).await,
            Self::Unusable(cause) => Reply::Refused(cause.clone()),
        }
    }
}
