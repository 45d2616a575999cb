use std::{
    borrow::Cow,
    fmt::{self, Display},
    ops::Range,
    sync::OnceLock,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Serialize, Serializer};

/// The day of a price table. It is displayed and serialised as `2026-12-28`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PriceDate {
    /// Since 1 January 1970.
    days: u32,
}

#[cfg_attr(not(feature = "prices"), allow(dead_code, reason = "only the price table makes dates"))]
impl PriceDate {
    /// The day of `time` in UTC.
    pub(super) fn of(time: SystemTime) -> Self {
        Self { days: (time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 86_400) as u32 }
    }

    pub(super) fn start(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(u64::from(self.days) * 86_400)
    }

    /// Reads `YYYY-MM-DD`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let number = |range: Range<usize>| text.get(range)?.parse::<u32>().ok();
        let (year, month, day) = (number(0..4)?, number(5..7)?, number(8..10)?);
        let earlier_months: u32 = month_lengths(year).iter().take(month as usize - usize::from(month > 0)).sum();
        let date = Self { days: (days_before(year.max(1970)) + earlier_months + day).checked_sub(1)? };
        // A day or a month that is out of range gives another date, which is written differently.
        (date.to_string() == text).then_some(date)
    }

    pub(super) fn days_until(self, later: Self) -> u32 {
        later.days.saturating_sub(self.days)
    }
}

impl PriceDate {
    /// Every priced span has this text, and a process has few tables, so the first dates are written only once.
    pub(crate) fn text(self) -> Cow<'static, str> {
        static WRITTEN: [OnceLock<(PriceDate, String)>; 8] = [const { OnceLock::new() }; 8];
        let mut written = WRITTEN.iter().map(|place| place.get_or_init(|| (self, self.to_string())));
        written.find(|(date, _)| *date == self).map_or_else(|| self.to_string().into(), |(_, text)| text.into())
    }
}

/// The days from 1970 to the start of `year`.
fn days_before(year: u32) -> u32 {
    let leap_days = |year: u32| year / 4 - year / 100 + year / 400;
    (year - 1970) * 365 + leap_days(year - 1) - leap_days(1969)
}

fn month_lengths(year: u32) -> [u32; 12] {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    [31, 28 + u32::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
}

impl Display for PriceDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut year = 1970 + self.days / 366;
        while days_before(year + 1) <= self.days {
            year += 1;
        }
        let (lengths, mut month, mut day) = (month_lengths(year), 0, self.days - days_before(year));
        while day >= lengths[month] {
            (day, month) = (day - lengths[month], month + 1);
        }
        write!(f, "{year}-{:02}-{:02}", month + 1, day + 1)
    }
}

impl fmt::Debug for PriceDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Serialize for PriceDate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
