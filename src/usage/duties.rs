use std::ops::BitOr;

/// A set of things that must be done once for each model call, however many layers see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Duties(pub(super) u8);

impl Duties {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(u8::MAX);
    /// Putting the usage on a span.
    pub(crate) const SPAN: Self = Self(1);
    /// Recording the token and cost metrics.
    pub(crate) const METRICS: Self = Self(1 << 1);
    /// Adding the usage to the totals and the budgets.
    pub(crate) const TOTALS: Self = Self(1 << 2);
    /// Giving the hook a record.
    pub(crate) const RECORD: Self = Self(1 << 3);
    /// Counting the call in the totals.
    pub(crate) const COUNT: Self = Self(1 << 4);
    /// Recording the duration metrics.
    pub(crate) const TIMING: Self = Self(1 << 5);
    /// Sending the details event.
    pub(crate) const EVENT: Self = Self(1 << 6);

    /// What a layer leaves undone when something else reports the call. Its record and totals remain.
    pub(crate) const TELEMETRY: Self = Self(Self::SPAN.0 | Self::METRICS.0);
    /// All that reads a call's usage.
    pub(crate) const BILLING: Self = Self(Self::TELEMETRY.0 | Self::TOTALS.0 | Self::RECORD.0);

    /// Whether any of `duties` is in this set.
    pub(crate) fn has(self, duties: Self) -> bool {
        self.0 & duties.0 != 0
    }

    pub(crate) fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    pub(crate) fn only(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Duties {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
