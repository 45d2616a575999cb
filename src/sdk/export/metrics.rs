//! Sees each collection of metrics to its backend.
//!
//! A collection cannot be kept, so the reader's thread stays here while the backend is away. The SDK goes on summing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use opentelemetry_sdk::{
    error::{OTelSdkError, OTelSdkResult},
    metrics::{Temporality, data::ResourceMetrics, exporter::PushMetricExporter},
};

use super::{Link, Reason, Reply, Sender};
use crate::{sdk::points, unwind::lock};

pub(in crate::sdk) struct Collections {
    link: Arc<Link>,
    sender: Sender<ResourceMetrics>,
    temporality: Temporality,
    /// The data points of the latest collection, until the backend has answered for them.
    unsent: AtomicUsize,
}

impl Collections {
    pub(in crate::sdk) fn new(link: Arc<Link>, sender: Sender<ResourceMetrics>, temporality: Temporality) -> Self {
        Self { link, sender, temporality, unsent: AtomicUsize::new(0) }
    }

    fn set_unsent(&self, points: usize) {
        let mut standing = lock(&self.link.standing);
        if !standing.is_closed {
            standing.waiting = standing.waiting + points - self.unsent.swap(points, Relaxed);
        }
    }
}

impl PushMetricExporter for Collections {
    async fn export(&self, collection: &ResourceMetrics) -> OTelSdkResult {
        let (Self { link, sender, temporality, .. }, start) = (self, Instant::now());
        let (mut points, is_cumulative) = (0, *temporality == Temporality::Cumulative);
        points::for_each(collection, |_, _, _| points += 1);
        self.set_unsent(points);
        while !lock(&link.standing).is_closed {
            match link.send(sender, collection) {
                // The next cumulative collection has all that this one has, but a delta comes only once.
                Reply::Lost(Reason::UNANSWERED, cause) if is_cumulative => {
                    return Err(OTelSdkError::InternalFailure(cause));
                }
                Reply::Busy(_, cause) | Reply::Failed(cause) => {
                    if is_cumulative && link.gives_up(start) {
                        return Err(OTelSdkError::InternalFailure(cause));
                    }
                }
                reply => {
                    self.set_unsent(0);
                    link.count(&reply, points);
                    link.warn_of_loss();
                    break;
                }
            }
        }
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        self.temporality
    }
}
