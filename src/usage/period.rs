//! The periods after which a budget starts again.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::{Timestamp, civil::Date, tz::TimeZone};

pub(super) const MINUTE_MS: i64 = 60_000;

/// How often a [`Budget`](crate::Budget) starts again. See [`Budget::per`](crate::Budget::per).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Period {
    /// A minute of the clock for dollars. Tokens and calls are a rate, which refills steadily.
    Minute,
    /// An hour of the clock.
    Hour,
    /// From midnight to midnight.
    Day,
    /// From midnight on the first of a calendar month.
    Month,
}

/// A period in a time zone.
#[derive(Clone)]
pub(super) struct Calendar {
    pub(super) period: Option<Period>,
    pub(super) zone: TimeZone,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { period: None, zone: TimeZone::UTC }
    }
}

impl Calendar {
    pub(super) fn is_rate(&self) -> bool {
        self.period == Some(Period::Minute)
    }

    /// The start and the end of the period that has this moment. All are in milliseconds since 1970.
    pub(super) fn bounds(&self, moment: i64) -> Option<(i64, i64)> {
        let (period, time) = (self.period?, Timestamp::from_millisecond(moment).ok()?);
        let of_length = |length: i64| {
            let start = moment - (moment + i64::from(self.zone.to_offset(time).seconds()) * 1_000).rem_euclid(length);
            Some((start, start + length))
        };
        let midnight = |date: Date| Some(self.zone.to_timestamp(date.into()).ok()?.as_millisecond());
        let of_days = |first: Date, last: Date| Some((midnight(first)?, midnight(last.tomorrow().ok()?)?));
        let today = self.zone.to_datetime(time).date();
        match period {
            Period::Minute => of_length(MINUTE_MS),
            Period::Hour => of_length(60 * MINUTE_MS),
            Period::Day => of_days(today, today),
            Period::Month => of_days(today.first_of_month(), today.last_of_month()),
        }
    }

    /// What tells a stored budget from another of the same name.
    pub(super) fn label(&self) -> String {
        let Some(period) = self.period else { return "total".to_owned() };
        format!("{period:?}@{}", self.zone.iana_name().unwrap_or("UTC")).to_lowercase()
    }
}

pub(super) fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub(super) fn time_of(milliseconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(milliseconds.unsigned_abs())
}
