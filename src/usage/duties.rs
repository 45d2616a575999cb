bitflags::bitflags! {
    /// A set of things that must be done once for each model call, however many layers see it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Duties: u8 {
        /// Putting the usage on a span.
        const SPAN = 1;
        /// Recording the token and cost metrics.
        const METRICS = 1 << 1;
        /// Adding the usage to the totals and the budgets.
        const TOTALS = 1 << 2;
        /// Giving the hook a record.
        const RECORD = 1 << 3;
        /// Counting the call in the totals.
        const COUNT = 1 << 4;
        /// Recording the duration metrics.
        const TIMING = 1 << 5;
        /// Sending the details event.
        const EVENT = 1 << 6;
        /// What a layer leaves undone when something else reports the call. Its record and totals remain.
        const TELEMETRY = Self::SPAN.bits() | Self::METRICS.bits();
        /// All that reads a call's usage.
        const BILLING = Self::TELEMETRY.bits() | Self::TOTALS.bits() | Self::RECORD.bits();
    }
}

impl Duties {
    pub(crate) fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}
