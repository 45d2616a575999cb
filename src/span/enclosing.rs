//! The one value that this crate keeps in an OpenTelemetry context.

use std::{
    ptr,
    sync::{Arc, LazyLock, OnceLock},
};

use opentelemetry::{Context, TraceId};

use crate::{
    config::{Config, SharedSettings},
    usage::{Account, Budgets, Claim, GatewayCaller, LentPlace, Payer, ReportingRules, ScopeAttributes},
};

static NOTHING: LazyLock<Enclosing> = LazyLock::new(Enclosing::default);

/// What the layers around some code have established for it.
#[derive(Clone, Default)]
pub(crate) struct Enclosing {
    pub(crate) scope: ScopeAttributes,
    /// The innermost level or attempt.
    pub(crate) account: Option<Arc<Account>>,
    pub(crate) budgets: Budgets,
    /// Set by an adapter that will wait and send the request again, if the call has something to wait for.
    pub(crate) turn: Option<LentPlace>,
    /// What levels and scopes have passed down.
    pub(crate) settings: SharedSettings,
    pub(crate) reporting: Option<Arc<ReportingRules>>,
    /// The innermost model call.
    pub(crate) call: Option<Arc<Claim>>,
    pub(crate) gateway_caller: Option<Arc<GatewayCaller>>,
    /// The trace and the surroundings that an explicit parent overrode. Futures that were made there belong here.
    pub(super) overridden: Option<Arc<(TraceId, Enclosing)>>,
}

/// An [`Enclosing`] as a context holds it.
struct Entered {
    at_call: Enclosing,
    /// Set if the layer learned of its caller at its first poll. Tasks that took a copy of the context then follow.
    at_first_poll: OnceLock<Box<Enclosing>>,
}

impl Enclosing {
    #[inline]
    pub(crate) fn of(context: &Context) -> &Self {
        Self::find(context).unwrap_or_else(|| &NOTHING)
    }

    /// `None` if none of our layers is around the context.
    #[inline]
    pub(crate) fn find(context: &Context) -> Option<&Self> {
        context.get().map(|it: &Entered| it.at_first_poll.get().map_or(&it.at_call, |later| later))
    }

    /// The accounts of the levels and attempts, from the innermost outwards.
    pub(crate) fn accounts(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.account.iter().flat_map(Account::outwards)
    }

    /// The name of the innermost agent.
    pub(crate) fn agent(&self) -> Option<&Arc<str>> {
        self.account.as_ref()?.agent()
    }

    pub(crate) fn payer(&self) -> Payer<'_> {
        Payer { account: self.account.as_ref(), budgets: &self.budgets }
    }

    pub(crate) fn with_settings(&self, settings: SharedSettings) -> Self {
        Self { settings, ..self.clone() }
    }

    /// This, inside a level or a scope that has these settings and budgets.
    pub(crate) fn narrowed(&self, config: &Config, budgets: &Budgets) -> Self {
        let settings = config.pass_down(&self.settings).unwrap_or_else(|| self.settings.clone());
        Self { settings, budgets: self.budgets.joined(budgets), ..self.clone() }
    }

    /// `context` with this in place of the value that it has.
    pub(crate) fn enter(self, context: &Context) -> Context {
        context.with_value(Entered { at_call: self, at_first_poll: OnceLock::new() })
    }

    /// Makes a context that a layer [entered](Self::enter) during `call`, and every copy of it, give this value.
    pub(crate) fn correct(&self, entered: &Context) {
        entered.get().inspect(|entered: &&Entered| _ = entered.at_first_poll.set(Box::new(self.clone())));
    }

    /// The value that `context` had before any [correction](Self::correct).
    #[inline]
    pub(super) fn as_entered(context: &Context) -> &Self {
        context.get().map_or_else(|| &*NOTHING, |it: &Entered| &it.at_call)
    }

    /// Whether both contexts hold the very same value.
    #[inline]
    pub(super) fn is_same_in(one: &Context, other: &Context) -> bool {
        ptr::eq(Self::as_entered(one), Self::as_entered(other))
    }

    /// Whether this has all that `earlier` has, and perhaps more layers inside it.
    pub(super) fn is_within(&self, earlier: &Self) -> bool {
        let account = |earlier| self.account.as_ref().is_some_and(|account| account.is_within(earlier));
        self.scope.is_within(&earlier.scope)
            && earlier.account.as_ref().is_none_or(account)
            && (earlier.settings.follows_process() || !self.settings.follows_process())
            && self.budgets.cover(&earlier.budgets)
            && (earlier.reporting.is_none() || self.reporting.is_some())
            && (earlier.call.is_none() || self.call.is_some())
            && (earlier.gateway_caller.is_none() || self.gateway_caller.is_some())
    }
}
