//! Telling whether two stacked layers saw the same call, when no mark came with the response.

use std::{borrow::Cow, sync::Arc};

use super::{Claim, Duties};
use crate::model::{CallFacts, ModelResponse};

/// The most calls beneath one layer that are kept for comparison.
const MAX_BENEATH: usize = 16;

/// The calls of a like operation that were made beneath a layer.
#[derive(Default)]
pub(super) struct Beneath {
    pub(super) open: usize,
    latest: Vec<(Fingerprint, Arc<Claim>)>,
    /// The tokens and duties of all of them, for a client that splits one call into batches.
    sum: ((u64, u64), Duties),
    /// What this layer saw, if it ended with a bill before a call beneath it did.
    own: Option<Fingerprint>,
}

/// What tells one call's response from another's.
#[derive(Clone)]
pub(crate) struct Fingerprint {
    id: Option<String>,
    model: Option<Cow<'static, str>>,
    asked_for: Option<Cow<'static, str>>,
    /// `None` if the response had no bill.
    tokens: Option<(u64, u64)>,
    is_described: bool,
    succeeded: bool,
}

impl Fingerprint {
    pub(crate) fn new(facts: &CallFacts, response: &ModelResponse, succeeded: bool) -> Self {
        let tokens = (response.usage.input_tokens.unwrap_or(0), response.usage.output_tokens.unwrap_or(0));
        Self {
            id: response.id.clone(),
            model: response.model.clone(),
            asked_for: facts.request.model.clone(),
            tokens: response.has_bill().then_some(tokens),
            is_described: facts.is_described(),
            succeeded,
        }
    }

    /// Whether an outer layer that saw `self` was tracing the call that gave `inner`.
    fn repeats(&self, inner: &Self) -> bool {
        let differs = |own: Option<&str>, other: Option<&str>| own.is_some() && other.is_some() && own != other;
        let has_other_id = differs(self.id.as_deref(), inner.id.as_deref());
        if self.id.is_some() && self.id == inner.id {
            true
        } else if self.is_described || inner.is_described {
            // A described call has no response to mark, and its id and its model may be the user's own names.
            let is_other = has_other_id && differs(self.model.as_deref(), inner.model.as_deref());
            // One that ends badly with no usage may have made only another call so far, such as a guardrail's.
            let is_covered = self.succeeded || !inner.succeeded || self.asked_for == inner.asked_for;
            !is_other && self.tokens.map_or(is_covered, |tokens| inner.tokens == Some(tokens))
        } else {
            // A failure has no response to mark, so one that passes through both layers is known only by being alike.
            let is_alike = if self.succeeded { inner.succeeded && inner.tokens.is_none() } else { !inner.succeeded };
            is_alike && self.tokens.is_none() && !has_other_id
        }
    }
}

impl Beneath {
    pub(super) fn remember(&mut self, inner: Fingerprint, claim: &Arc<Claim>) {
        let (((input, output), all_done), tokens) = (self.sum, inner.tokens.unwrap_or_default());
        self.sum = ((input.saturating_add(tokens.0), output.saturating_add(tokens.1)), all_done | claim.done());
        if self.latest.len() == MAX_BENEATH {
            self.latest.remove(0);
        }
        self.latest.push((inner, Arc::clone(claim)));
    }

    /// The claim of the call beneath that gave the response `own`. If no single call did, the duties that the calls
    /// beneath have done, or will do, for it.
    pub(super) fn same_as(&mut self, own: &Fingerprint) -> Result<Arc<Claim>, Duties> {
        if own.tokens.is_none() && self.open > 0 {
            return Err(Duties::all());
        }
        let same = self.latest.iter().rev().find(|(inner, _)| own.repeats(inner)).map(|(_, claim)| Arc::clone(claim));
        let is_split = own.is_described && self.latest.len() > 1 && own.tokens == Some(self.sum.0);
        self.own = (same.is_none() && own.tokens.is_some()).then(|| own.clone());
        same.ok_or(self.sum.1.when(is_split))
    }

    /// Whether this layer has ended already with the response that gave `inner`.
    pub(super) fn has_ended_with(&mut self, inner: &Fingerprint) -> bool {
        self.own.take_if(|own| own.repeats(inner)).is_some()
    }
}
