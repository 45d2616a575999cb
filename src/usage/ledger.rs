//! The two operations that change totals and budgets: [`Claim::admit`] and [`Claim::settle`].
//!
//! Each layer that sees a call has a [`Claim`]. All views of one response settle on one of those claims, its *line*:
//! that of the innermost layer, or of the call that queued the response. The first view to take a duty there does it.
//! A view with no bill enters an estimate, and a later view with the bill replaces that entry.

use std::{
    borrow::Cow,
    mem::{replace, take},
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{
            AtomicBool, AtomicU8,
            Ordering::{AcqRel, Acquire, Release},
        },
    },
    time::Instant,
};

use super::{
    Account, Amounts, Budgets, CallCounts, CallEvent, CallOutcome, Denial, Duties, Estimate, Fingerprint, Place,
    RecordId, ScopeAttributes, Sums, UsageHook, UsageRecord, hold::Hold, same_call::Beneath,
};
use crate::{
    model::{CallFacts, CallKind, Operation, without_brackets},
    unwind::lock,
};

/// One layer's view of one model call.
#[derive(Default)]
pub(crate) struct Claim {
    operation: Operation,
    /// What the call adds to the totals while it is open. A poll or a batch adds nothing.
    is_call: bool,
    is_llm_request: bool,
    host: Option<Arc<str>>,
    port: Option<u16>,
    /// The duties that were done on this line, and those of them that were done with the bill.
    done: AtomicU8,
    billed: AtomicU8,
    promised: AtomicU8,
    /// Whether a budget refused this call, or one beneath it.
    is_refused: AtomicBool,
    /// Whether the layer still has the request of a call that waited.
    pub(crate) is_deferred: AtomicBool,
    completion_window: OnceLock<Cow<'static, str>>,
    running: Mutex<Underway>,
    estimated: Mutex<Option<Box<Estimated>>>,
}

/// What a claim has while its call runs.
#[derive(Default)]
struct Underway {
    /// The account in which the call is shown as open, and what shows it there.
    shown: Option<(Arc<Account>, CallCounts)>,
    /// The claim of the layer above.
    outer: Option<Arc<Claim>>,
    beneath: Option<Box<Beneath>>,
    hold: Hold,
    /// The dollars and tokens that the hold took over from the layer above.
    borrowed: Option<Box<Amounts>>,
    /// How many calls beneath have borrowed from this hold, and what it gets back when the last of them has ended.
    lent: Option<Box<(usize, Amounts)>>,
}

/// An entry that was made without the bill.
struct Estimated {
    estimate: Option<Estimate>,
    scope: ScopeAttributes,
    agent: Option<Arc<str>>,
    /// Where and when the entry was charged, until it is replaced.
    charged: Option<(Option<Arc<Account>>, Budgets, Sums, Instant)>,
    /// The hook is not kept alive, since an application may wait for its channel to close.
    record: Option<(RecordId, Weak<UsageHook>)>,
}

/// Who pays for a call.
#[derive(Clone, Copy)]
pub(crate) struct Payer<'a> {
    pub(crate) account: Option<&'a Arc<Account>>,
    pub(crate) budgets: &'a Budgets,
}

/// What one layer knows at the end of a call, beside its record.
pub(crate) struct View<'a> {
    pub(crate) payer: Payer<'a>,
    /// The claim of an earlier view of this very exchange, such as the one that an inner layer left on the response.
    pub(crate) mark: Option<&'a Arc<Claim>>,
    /// The line of the response, if another exchange began it.
    pub(crate) line: Option<&'a Arc<Claim>>,
    /// The duties that this layer can do, and those that are not this process's.
    pub(crate) able: Duties,
    pub(crate) yielded: Duties,
    pub(crate) has_bill: bool,
    pub(crate) may_be_billed: bool,
    /// Whether the exchange counts as a call that was made.
    pub(crate) is_made: bool,
    pub(crate) hook: Option<&'a Arc<UsageHook>>,
}

/// What is left for the layer to do once its view is settled.
#[derive(Default)]
pub(crate) struct Settled {
    pub(crate) duties: Duties,
    /// The estimate that the bill replaces, and those of the duties that were done with it.
    replaced: Option<(Estimate, Duties)>,
    /// The hook that got the record which this one replaces.
    pub(crate) hook: Option<Arc<UsageHook>>,
}

impl Settled {
    /// The estimate that the reader with this duty has, and that no longer counts.
    pub(crate) fn replaced_in(&self, duty: Duties) -> Option<Estimate> {
        self.replaced.filter(|(_, duties)| duties.intersects(duty)).map(|(estimate, _)| estimate)
    }
}

impl Claim {
    pub(crate) fn new(facts: &CallFacts) -> Self {
        let is_call = matches!(facts.kind, CallKind::Wire | CallKind::Described);
        Self {
            operation: facts.request.operation,
            is_call,
            is_llm_request: is_call && facts.request.operation.is_inference(),
            host: facts.destination.address.clone().filter(|_| facts.kind != CallKind::Batch),
            port: facts.destination.port,
            ..Self::default()
        }
    }

    /// The mark of a layer that shares no response with this one, and is known to do these duties.
    pub(crate) fn doing(duties: Duties) -> Self {
        Self { done: duties.bits().into(), billed: duties.bits().into(), ..Self::default() }
    }

    /// Shows the call as open to its payer and to the layer above, and asks the budgets to hold `wanted` for it.
    ///
    /// It can be repeated, after a wait or for a caller that became known late.
    pub(crate) fn admit(
        &self,
        payer: Payer<'_>,
        outer: Option<&Arc<Self>>,
        wanted: Option<Amounts>,
        place: Option<&Place>,
    ) -> Result<(), Box<Denial>> {
        let mut running = lock(&self.running);
        if let Some(previous) = replace(&mut running.outer, outer.cloned()) {
            self.tell(&previous, |beneath| beneath.open -= 1);
        }
        outer.and_then(|outer| self.tell(outer, |beneath| beneath.open += 1));
        let wanted = wanted.filter(|_| !running.hold.budgets.cover(payer.budgets));
        let result = wanted.map_or(Ok(()), |wanted| self.hold(&mut running, payer.budgets, wanted, place));
        if let Some((previous, shown)) = running.shown.take() {
            previous.count(CallCounts::default() - shown, false, None);
        }
        running.shown = payer.account.map(|account| (Arc::clone(account), CallCounts::default()));
        self.show(&mut running, wanted.filter(|_| result.is_ok()).map(|_| CallEvent::Admitted));
        result
    }

    /// The layer above may be tracing this very call, and must not be in its way. So this call takes over that hold.
    fn hold(
        &self,
        running: &mut Underway,
        budgets: &Budgets,
        mut wanted: Amounts,
        place: Option<&Place>,
    ) -> Result<(), Box<Denial>> {
        let mut replaced = take(&mut running.hold);
        if let Some(outer) = &running.outer {
            let may_be_same = outer.operation.is_like(self.operation);
            let mut outer = lock(&outer.running);
            replaced = outer.hold.split_off(|all| if may_be_same { all } else { all.spending() });
            let (borrowers, lent) = &mut **outer.lent.get_or_insert_default();
            (*borrowers, *lent) =
                (*borrowers + usize::from(running.borrowed.is_none()), *lent + replaced.amounts.spending());
            let borrowed = running.borrowed.get_or_insert_default();
            **borrowed = **borrowed + replaced.amounts.spending();
            wanted = wanted.at_least(**borrowed);
        }
        running.hold = budgets.hold(wanted, replaced, place)?;
        Ok(())
    }

    /// A call beneath is most likely this very call, so while one is open it is shown instead of this one.
    fn show(&self, running: &mut Underway, event: Option<CallEvent>) {
        let Underway { shown: Some((account, shown)), beneath, .. } = running else { return };
        let counts = CallCounts {
            open: (self.is_call && beneath.as_ref().is_none_or(|beneath| beneath.open == 0)).into(),
            llm_requests: (self.is_llm_request && beneath.is_none()).into(),
            ..CallCounts::default()
        };
        account.count(counts - replace(shown, counts), false, event);
    }

    /// Edits what `outer` knows of the calls beneath it, if it could be tracing this one.
    fn tell<T>(&self, outer: &Self, edit: impl FnOnce(&mut Beneath) -> T) -> Option<T> {
        let mut running = outer.operation.is_like(self.operation).then(|| lock(&outer.running))?;
        let result = edit(running.beneath.get_or_insert_default());
        outer.show(&mut running, None);
        Some(result)
    }

    /// Puts the record in place of the hold, and of any estimate that was entered for the same response.
    pub(crate) fn settle(
        self: &Arc<Self>,
        record: &mut UsageRecord,
        fingerprint: impl FnOnce() -> Fingerprint,
        view: View<'_>,
    ) -> Settled {
        let mut running = lock(&self.running);
        let own = (running.outer.is_some() || running.beneath.is_some()).then(fingerprint);
        let (found, done_beneath) = self.find_same(&mut running, own.as_ref().filter(|_| view.mark.is_none()));
        let exchange = view.mark.or(found.as_ref()).unwrap_or(self);
        let line = view.line.unwrap_or(exchange);

        // Whatever others report is marked as done, so that no layer above does it either.
        let (others, billing) = (view.yielded | done_beneath, view.able.intersection(Duties::BILLING));
        let take_in = |set: &AtomicU8, duties: Duties| Duties::from_bits_retain(set.fetch_or(duties.bits(), AcqRel));
        let offered = billing | others.intersection(Duties::BILLING);
        let billed = take_in(&line.billed, if view.has_bill { offered } else { others });
        let estimated = take_in(&line.done, offered).difference(billed);
        let of_exchange =
            view.able.difference(billing).difference(take_in(&exchange.done, view.able.difference(billing)));
        let of_line = billing.difference(billed | estimated.when(!view.has_bill)).when(view.may_be_billed);
        let mut settled = Settled { duties: (of_exchange | of_line).difference(others), ..Settled::default() };

        let is_summed = view.payer.account.is_some() || !view.payer.budgets.is_empty() || !estimated.is_empty();
        let mut sums =
            if is_summed && settled.duties.intersects(Duties::TOTALS) { Sums::of(record) } else { Sums::default() };
        if !view.has_bill && settled.duties.intersects(Duties::BILLING) {
            line.note_estimate(record, &sums, settled.duties, &view);
        } else if view.has_bill && estimated != Duties::empty() {
            line.replace_estimate(record, &mut sums, estimated, &mut settled);
        }
        let is_counted = view.is_made && settled.duties.intersects(Duties::COUNT);
        let charge = Amounts { calls: is_counted.into(), ..Amounts::of(&sums) };
        sums.calls.llm_requests = (is_counted && self.is_llm_request).into();
        let event = match record.outcome {
            _ if !view.is_made => self.is_refused().then_some(CallEvent::Refused),
            outcome => (sums.calls.llm_requests > 0).then_some(CallEvent::Ended(outcome == CallOutcome::Failed)),
        };
        if let Some((outer, own)) = running.outer.as_ref().zip(own) {
            self.tell(outer, |beneath| beneath.remember(own, exchange));
        }
        sums.calls = sums.calls - self.close(&mut running, view.payer.budgets, charge);
        view.payer.account.inspect(|account| account.add(&sums, event));
        settled
    }

    /// The claim of a layer above or beneath that has ended with the same response, and the duties that the calls
    /// beneath do for it together.
    fn find_same(&self, running: &mut Underway, own: Option<&Fingerprint>) -> (Option<Arc<Self>>, Duties) {
        let Some(own) = own else { return (None, Duties::empty()) };
        let has_ended = |outer: &Arc<Self>| self.tell(outer, |beneath| beneath.has_ended_with(own)) == Some(true);
        match running.beneath.as_mut().map_or(Err(Duties::empty()), |beneath| beneath.same_as(own)) {
            Ok(inner) => (Some(inner), Duties::empty()),
            Err(done_beneath) => (running.outer.clone().filter(has_ended), done_beneath),
        }
    }

    fn note_estimate(&self, record: &UsageRecord, sums: &Sums, duties: Duties, View { payer, hook, .. }: &View<'_>) {
        let mut entry = lock(&self.estimated);
        let entry = entry.get_or_insert_with(|| {
            let (estimate, scope, agent) = (record.estimate, record.scope.clone(), record.agent.clone());
            Box::new(Estimated { estimate, scope, agent, charged: None, record: None })
        });
        if duties.intersects(Duties::TOTALS) {
            // A lock starts any period that is due. That must come first, or the entry would pass for the last period's.
            payer.budgets.iter().for_each(|budget| drop(budget.lock()));
            entry.charged = Some((payer.account.cloned(), payer.budgets.clone(), *sums, Instant::now()));
        }
        if let Some(hook) = hook.filter(|_| duties.intersects(Duties::RECORD)) {
            entry.record = Some((record.id, Arc::downgrade(hook)));
        }
    }

    /// The bill goes to whoever was charged the estimate, and so is taken out of `sums`.
    fn replace_estimate(&self, record: &mut UsageRecord, sums: &mut Sums, estimated: Duties, settled: &mut Settled) {
        let Some(entry) = &mut *lock(&self.estimated) else { return };
        (record.scope, record.agent) = (entry.scope.clone(), entry.agent.clone());
        settled.replaced = entry.estimate.map(|estimate| (estimate, estimated.intersection(settled.duties)));
        if let Some((id, hook)) = entry.record.take() {
            self.billed.fetch_or(Duties::RECORD.bits(), AcqRel);
            (record.replaces, settled.hook) = (Some(id), hook.upgrade());
        }
        let is_totalled = settled.duties.intersects(Duties::TOTALS);
        if let Some((account, budgets, estimate, at)) = entry.charged.take_if(|_| is_totalled) {
            budgets.settle(Amounts::default(), Amounts::of(sums), Some((Amounts::of(&estimate), at)));
            account.inspect(|account| account.add(&(*sums - estimate), None));
            *sums = Sums::default();
        }
    }

    /// Returns what showed the call as open in its account.
    fn close(&self, running: &mut Underway, budgets: &Budgets, charge: Amounts) -> CallCounts {
        if let Some(outer) = running.outer.take() {
            if running.borrowed.take().is_some() {
                let Underway { hold, lent, .. } = &mut *lock(&outer.running);
                lent.iter_mut().for_each(|lent| lent.0 = lent.0.saturating_sub(1));
                lent.take_if(|lent| lent.0 == 0).inspect(|lent| hold.grow(lent.1));
            }
            self.tell(&outer, |beneath| beneath.open -= 1);
        }
        if running.hold.budgets.is_empty() {
            budgets.charge(charge);
        }
        running.hold.settle(charge);
        running.shown.take().map(|(_, shown)| shown).unwrap_or_default()
    }

    /// Ends what proved not to be a model call.
    pub(crate) fn withdraw(&self, payer: Payer<'_>) {
        let shown = self.close(&mut lock(&self.running), payer.budgets, Amounts::default());
        payer.account.inspect(|account| account.count(CallCounts::default() - shown, false, None));
    }

    /// The provider has finished, so the call is no longer in flight. One that it rejected need hold nothing either.
    pub(crate) fn land(&self, is_rejected: bool) {
        let given_back =
            |held: Amounts| Amounts { calls: 0, ..if is_rejected { held } else { held - held.spending() } };
        drop(lock(&self.running).hold.split_off(given_back));
    }

    /// Only the request that queues a response names its window, so the line keeps it for the view that has the bill.
    pub(crate) fn share_window(&self, window: &mut Option<Cow<'static, str>>) {
        match window {
            Some(window) => _ = self.completion_window.set(window.clone()),
            None => *window = self.completion_window.get().cloned(),
        }
    }

    pub(crate) fn is_to(&self, host: &str, port: Option<u16>) -> bool {
        self.port == port && self.host.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(without_brackets(host)))
    }

    pub(crate) fn has_open_calls_beneath(&self) -> bool {
        lock(&self.running).beneath.as_ref().is_some_and(|beneath| beneath.open > 0)
    }

    pub(crate) fn mark_refused(&self) {
        self.is_refused.store(true, Release);
        let outer = lock(&self.running).outer.clone();
        outer.inspect(|outer| outer.mark_refused());
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.is_refused.load(Acquire)
    }

    pub(super) fn done(&self) -> Duties {
        Duties::from_bits_retain(self.done.load(Acquire))
    }

    pub(crate) fn is_billed(&self) -> bool {
        Duties::from_bits_retain(self.billed.load(Acquire)).intersects(Duties::TOTALS)
    }

    /// Adds to what the layers over this response will report, and returns all of it. A gateway tells its caller so.
    pub(crate) fn promise(&self, duties: Duties) -> Duties {
        Duties::from_bits_retain(self.promised.fetch_or(duties.bits(), AcqRel)) | duties
    }
}
