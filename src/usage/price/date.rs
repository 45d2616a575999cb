use std::{borrow::Cow, fmt, sync::OnceLock};

use jiff::{
    ToSpan,
    civil::{Date, date},
};

use crate::model::{debug_as_text, serialize_as_text};

pub(super) const DAY_MS: i64 = 86_400_000;
const EPOCH: Date = date(1970, 1, 1);

/// The day of a price table. It is displayed and serialised as `2026-12-28`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PriceDate {
    /// Since 1 January 1970.
    pub(super) days: u32,
}

debug_as_text!(PriceDate);
serialize_as_text!(PriceDate);

#[cfg_attr(not(feature = "prices"), allow(dead_code, reason = "only the price table makes dates"))]
impl PriceDate {
    /// The day in UTC of a time in milliseconds since 1970.
    pub(super) fn of(time: i64) -> Self {
        Self { days: (time.max(0) / DAY_MS) as u32 }
    }

    /// The first day of 1970 was a Thursday.
    pub(super) fn is_weekend(self) -> bool {
        matches!(self.days % 7, 2 | 3)
    }

    /// Reads `YYYY-MM-DD`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let days = (text.parse::<Date>().ok()? - EPOCH).get_days().try_into().ok()?;
        Some(Self { days }).filter(|date| date.to_string() == text)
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
        EPOCH.saturating_add(i64::from(self.days).days()).fmt(f)
    }
}
