use std::{borrow::Cow, fmt, sync::OnceLock};

use jiff::civil::Date;

/// The day of a price table. It is displayed and serialised as `2026-12-28`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PriceDate(pub(super) Date);

crate::model::debug_as_text!(PriceDate);
crate::model::serialize_as_text!(PriceDate);

impl PriceDate {
    /// Reads `YYYY-MM-DD`.
    #[cfg(feature = "prices")]
    pub(super) fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self).filter(|date| date.to_string() == text)
    }

    /// Every priced span has this text, and a process has few tables, so the first dates are written only once.
    pub(crate) fn text(self) -> Cow<'static, str> {
        static WRITTEN: [OnceLock<(PriceDate, String)>; 8] = [const { OnceLock::new() }; 8];
        let mut written = WRITTEN.iter().map(|place| place.get_or_init(|| (self, self.to_string())));
        written.find(|(date, _)| *date == self).map_or_else(|| self.to_string().into(), |(_, text)| text.into())
    }
}

impl fmt::Display for PriceDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
