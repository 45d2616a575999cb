//! A model call's dealings with the budgets around it: being let through, and being debited when it ends.

use super::agent::note_admission;
use crate::{
    config::Settings,
    span::Enclosing,
    usage::{Budgets, CallOutcome, Debit, Duties, Spend, UsageClaim, UsageRecord},
};

/// What the budgets said to one layer's model call.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Admission {
    /// No `BudgetLayer` was there to return a refusal, or the request was not yet known to be a model call.
    #[default]
    Unenforced,
    Admitted,
    /// The call must not be made.
    Refused,
}

/// How a call ended, as far as its budgets care.
pub(super) struct Ended<'a> {
    pub(super) record: &'a UsageRecord,
    pub(super) claimed: Duties,
    /// Whether this layer is the one that counts the call as made.
    pub(super) is_counted: bool,
    /// Whether the layer that counts the call found no usage in a reply that is billed and final.
    pub(super) lacks_usage: bool,
    /// Whether the reply is billed by tokens and shows only other units.
    pub(super) hides_tokens: bool,
    /// Whether the budgets have the reply already as a whole one, from an inner layer or an earlier event. If the usage
    /// is this layer's to debit, that entry had none.
    pub(super) is_entered_already: bool,
}

impl Admission {
    /// Asks the budgets of `outer` for one call, in place of any earlier answer.
    #[inline]
    pub(super) fn ask(claim: &UsageClaim, outer: &Enclosing, is_described: bool) -> Self {
        if outer.budgets.is_empty() {
            return Self::Unenforced;
        }
        claim.give_back_tickets();
        let gate = outer.gate.as_ref().filter(|gate| gate.is_open());
        // A described call has no head at which it stops being awaited, and its stream may be held for ever.
        let awaiting = gate.filter(|_| !is_described);
        let answer = outer.budgets.admit().map(|ticket| claim.hold_ticket(ticket.awaited_by(awaiting)));
        let Some(gate) = gate else { return Self::Unenforced };
        note_admission(outer, answer.is_err());
        let Err(refusal) = answer else { return Self::Admitted };
        claim.mark_refused();
        gate.refuse(refusal);
        Self::Refused
    }

    /// Enters the call in `budgets`.
    #[inline]
    pub(super) fn debit(self, claim: &UsageClaim, budgets: &Budgets, ended: Ended<'_>, settings: &Settings) {
        if budgets.is_empty() {
            return;
        }
        let Ended { record, claimed, is_counted, lacks_usage, hides_tokens, is_entered_already } = ended;
        let (has_usage, succeeded) = (claimed.has(Duties::TOTALS), record.outcome == CallOutcome::Success);
        // A stream that a user stops, or a timeout, must not lock a tenant out, so only a whole reply needs usage.
        let is_unpriced = if has_usage { record.cost_usd().is_none() } else { lacks_usage && succeeded };
        let corrects_entry = has_usage && is_entered_already;
        let is_inference = record.operation.is_inference();
        let unpriced_item = record.items.iter().find(|item| item.cost_usd.is_none());
        let debit = Debit {
            spend: if has_usage { Spend::of(record) } else { Spend::default() },
            calls: is_counted.into(),
            calls_in_flight: 0,
            unpriced_calls: i64::from(is_unpriced) - i64::from(corrects_entry),
            uncounted_calls: i64::from((lacks_usage || (has_usage && hides_tokens)) && succeeded && is_inference)
                - i64::from(corrects_entry && is_inference),
            model: unpriced_item.and_then(|item| item.model.as_deref()),
        };
        match claim.take_ticket() {
            Some(mut ticket) => ticket.settle(&debit),
            None => budgets.add(&debit),
        }
        if is_counted && self == Self::Unenforced {
            settings.warn(
                "nothing enforces a Budget on one of its model calls, which is counted but can never be refused; put a \
                 BudgetLayer outside the ChatLayer or ModelCallLayer, or run a ModelCall's block with `BudgetLayer::run` or `run_sync`, \
                 and give a Route for an unknown host whose requests are streamed",
            );
        }
    }
}
