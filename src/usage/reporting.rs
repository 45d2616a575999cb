//! Who else reports a call, by the user's word or by a gateway's.

use std::sync::{Arc, Mutex};

use super::Duties;
use crate::{
    model::{Hosts, Operation},
    unwind::lock,
};

/// The user's word on who else reports the calls beneath a layer.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReportingRules {
    pub(crate) report_usage: Option<bool>,
    /// Gateways that report their calls by themselves.
    pub(crate) gateways: Hosts,
}

impl ReportingRules {
    /// These rules added to those of the layers further out.
    pub(crate) fn inside(self: &Arc<Self>, outer: Option<&Arc<Self>>) -> Arc<Self> {
        let Some(outer) = outer else { return Arc::clone(self) };
        let (report_usage, gateways) = (self.report_usage.or(outer.report_usage), self.gateways.union(&outer.gateways));
        Arc::new(Self { report_usage, gateways })
    }
}

/// A gateway's word on one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Answer {
    /// What the gateway, or a further one behind it, reports.
    pub(crate) reported: Duties,
    pub(crate) not_billed: bool,
}

impl Answer {
    /// A chain of gateways may each send an answer, so what they report adds up.
    pub(crate) fn followed_by(self, later: Self) -> Self {
        Self { reported: self.reported | later.reported, not_billed: later.not_billed }
    }
}

/// The request that a gateway is serving.
pub(crate) struct GatewayCaller {
    /// The operation of the call that the caller offers to leave to the gateway, if it made an offer.
    pub(crate) offered: Option<Operation>,
    latest: Mutex<Option<Answer>>,
}

impl GatewayCaller {
    pub(crate) fn new(offered: Option<Operation>) -> Self {
        Self { offered, latest: Mutex::new(None) }
    }

    /// Notes what will be reported of a model call that is made for this caller.
    pub(crate) fn hear_of(&self, operation: Operation, answer: Answer) {
        if self.offered.unwrap_or_default().is_like(operation) {
            *lock(&self.latest) = Some(answer);
        }
    }

    /// The answer for the latest model call, if there has been one.
    pub(crate) fn answer(&self) -> Option<Answer> {
        *lock(&self.latest)
    }
}
