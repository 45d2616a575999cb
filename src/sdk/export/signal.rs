#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sdk) struct Signal {
    pub(in crate::sdk) name: &'static str,
    /// What the signal's losses are counted in.
    pub(super) item: &'static str,
    /// How the variables of the signal's processor begin.
    pub(in crate::sdk) processor: &'static str,
}

impl Signal {
    pub(in crate::sdk) const TRACES: Self = Self { name: "traces", item: "span", processor: "OTEL_BSP" };
    pub(in crate::sdk) const METRICS: Self = Self { name: "metrics", item: "data point", processor: "OTEL_METRIC" };
    pub(in crate::sdk) const LOGS: Self = Self { name: "logs", item: "log record", processor: "OTEL_BLRP" };

    pub(in crate::sdk) fn exporter_variable(self) -> String {
        format!("OTEL_{}_EXPORTER", self.name.to_uppercase())
    }
}
