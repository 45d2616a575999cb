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

#[cfg(test)]
mod tests {
    use super::{Period::*, *};

    #[test]
    fn a_period_follows_the_calendar_of_its_zone() {
        let ms = |time: &str| time.parse::<Timestamp>().unwrap().as_millisecond();
        for (period, zone, moment, start, end) in [
            (Month, "UTC", "2027-01-31T23:59:59.999Z", "2027-01-01T00:00Z", "2027-02-01T00:00Z"),
            (Month, "UTC", "2027-12-31T12:00Z", "2027-12-01T00:00Z", "2028-01-01T00:00Z"),
            (Month, "UTC", "2028-02-29T00:00Z", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
            (Month, "Europe/Oslo", "2027-02-28T23:00Z", "2027-03-01T00:00+01", "2027-04-01T00:00+02"),
            (Day, "Europe/Oslo", "2027-03-28T12:00Z", "2027-03-28T00:00+01", "2027-03-29T00:00+02"),
            (Day, "Europe/Oslo", "2027-10-31T22:30Z", "2027-10-31T00:00+02", "2027-11-01T00:00+01"),
            // This day has no midnight.
            (Day, "America/Sao_Paulo", "2018-11-04T12:00Z", "2018-11-04T01:00-02", "2018-11-05T00:00-02"),
            (Hour, "Europe/Oslo", "2027-10-31T02:30+01", "2027-10-31T02:00+01", "2027-10-31T03:00+01"),
            (Hour, "Asia/Kolkata", "2027-01-01T00:10Z", "2026-12-31T23:30Z", "2027-01-01T00:30Z"),
            (Minute, "UTC", "2027-01-01T00:10:59Z", "2027-01-01T00:10Z", "2027-01-01T00:11Z"),
        ] {
            let calendar = Calendar { period: Some(period), zone: TimeZone::get(zone).unwrap() };
            assert_eq!(calendar.bounds(ms(moment)), Some((ms(start), ms(end))), "{moment}");
        }
    }
}
