//! The bounds of a period at a given moment, which a store sets with its clock and reads in the request.

use std::sync::mpsc::{Sender, channel};

use jiff::Timestamp;
use tower::BoxError;
use tower_genai::{
    BudgetStore,
    Period::{Day, Hour, Minute, Month},
    usage::store::{Backend, Balance, Request, Response},
};

/// A store whose clock stands still, and that passes on the period of each budget that it hears of.
struct Stopped {
    now: i64,
    periods: Sender<Option<(i64, i64)>>,
}

impl Backend for Stopped {
    fn name(&self) -> String {
        "stopped".to_owned()
    }

    fn exchange(&mut self, request: &Request) -> Result<Response, BoxError> {
        let mut response = Response::default();
        response.now = self.now;
        // A request of any other millisecond is ignored, so the process sends another at once by this clock.
        if request.judged_at == Some(self.now) {
            request.budgets.iter().try_for_each(|budget| self.periods.send(budget.period))?;
            response.applied = request.number;
            response.budgets = vec![Balance::default(); request.budgets.len()];
        }
        Ok(response)
    }
}

#[tokio::test]
async fn a_period_follows_the_calendar_of_its_zone() {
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
        let (periods, heard) = channel();
        let store = BudgetStore::new(Stopped { now: ms(moment), periods }).unwrap();
        store.budget("a").per(period).time_zone(zone).fetch().await.unwrap();
        assert_eq!(heard.try_recv(), Ok(Some((ms(start), ms(end)))), "{moment}");
    }
}
