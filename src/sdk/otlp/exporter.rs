//! One signal's way to its backend, over whichever protocol was chosen.

use opentelemetry_sdk::Resource;

#[cfg(feature = "otlp-grpc")]
use super::grpc::Grpc;
use super::{
    ExportTarget, Point, Protocol, QueuedSpan,
    http::{self, OverHttp},
};
use crate::{
    model::ConfigError,
    sdk::queue::{Item, Log, Reply, Runtime, Sender},
};

/// An item that OTLP carries.
pub(in crate::sdk) trait Otlp: Item + OverHttp {
    #[cfg(feature = "otlp-grpc")]
    fn send_over_grpc(grpc: &Grpc, items: &[Self]) -> impl Future<Output = Reply> + Send;
}

macro_rules! otlp {
    ($($item:ty => $method:ident,)*) => {$(
        impl Otlp for $item {
            #[cfg(feature = "otlp-grpc")]
            async fn send_over_grpc(grpc: &Grpc, items: &[Self]) -> Reply {
                grpc.$method(items).await
            }
        }
    )*};
}

otlp! {
    QueuedSpan => send_spans,
    Point => send_points,
    Log => send_logs,
}

pub(in crate::sdk) enum Exporter<T: Otlp> {
    Http(T::Exporter),
    #[cfg(feature = "otlp-grpc")]
    Grpc(Box<Grpc>),
    /// The environment's settings cannot be used, so every item is counted as lost.
    Unusable(String),
}

impl<T: Otlp> Exporter<T> {
    pub(in crate::sdk) fn new(
        target: &ExportTarget,
        resource: &Resource,
        runtime: &Runtime,
    ) -> Result<Self, ConfigError> {
        // A gRPC channel spawns its task when it is built.
        let _runtime = runtime.handle.enter();
        match target.protocol {
            #[cfg(feature = "otlp-grpc")]
            Protocol::Grpc => Ok(Self::Grpc(Box::new(Grpc::new(target, resource)?))),
            #[cfg(not(feature = "otlp-grpc"))]
            Protocol::Grpc => unreachable!("a target has only a protocol that is compiled in"),
            Protocol::HttpProtobuf => Ok(Self::Http(T::exporter(http::Client::new(target)?, target, resource)?)),
        }
    }
}

impl<T: Otlp> Sender<T> for Exporter<T> {
    const MAX_REQUESTS: usize = 4;

    async fn send(&self, items: &[T]) -> Reply {
        match self {
            Self::Http(exporter) => T::send_over_http(exporter, items).await,
            #[cfg(feature = "otlp-grpc")]
            Self::Grpc(grpc) => T::send_over_grpc(grpc, items).await,
            Self::Unusable(cause) => Reply::Refused(cause.clone()),
        }
    }
}
