use std::{
    borrow::Cow,
    fmt,
    sync::OnceLock,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jiff::{Timestamp, civil::Date, tz::TimeZone};

use crate::model::{debug_as_text, serialize_as_text};

const SECONDS_A_DAY: u64 = 86_400;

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
    /// The day of `time` in UTC.
    pub(super) fn of(time: SystemTime) -> Self {
        Self { days: (time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / SECONDS_A_DAY) as u32 }
    }

    pub(super) fn start(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(u64::from(self.days) * SECONDS_A_DAY)
    }

    /// Reads `YYYY-MM-DD`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let midnight = TimeZone::UTC.to_timestamp(text.parse::<Date>().ok()?.into()).ok()?;
        Some(Self::of(midnight.try_into().ok()?)).filter(|date| date.to_string() == text)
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
        TimeZone::UTC.to_datetime(Timestamp::try_from(self.start()).unwrap_or(Timestamp::MAX)).date().fmt(f)
    }
}
