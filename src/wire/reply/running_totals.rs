//! Gemini repeats its usage so far in every event. Of a run of events that bring only text and higher counts, only the
//! last has to be parsed.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::wire::framing::Sieve;

/// A longer event is parsed at once, so that an idle stream holds little.
const MAX_EVENT: usize = 1024;

static USAGE_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""usageMetadata":"#));
static TEXT_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""text":"#));

/// The latest event that had usage.
#[derive(Default)]
pub(super) struct RunningTotals {
    event: Vec<u8>,
    usage_start: usize,
    is_unread: bool,
}

/// How an event follows the one before it.
#[derive(Clone, Copy)]
pub(super) struct Succession {
    usage_start: Option<usize>,
    /// From its usage on it differs only in its numbers, so it overwrites every count that the other gave.
    pub(super) supersedes: bool,
}

impl Succession {
    /// Whether `event` has only text beside what it repeats.
    pub(super) fn is_routine(self, event: &[u8], sieve: &Sieve) -> bool {
        let before_usage = &event[..self.usage_start.unwrap_or(0)];
        self.supersedes
            && event.len() <= MAX_EVENT
            && sieve.find(before_usage).is_none()
            && TEXT_KEY.find(before_usage).is_some()
    }
}

impl RunningTotals {
    pub(super) fn compare(&self, event: &[u8]) -> Succession {
        let usage_start = USAGE_KEY.find(event);
        let is_alike = |start| differ_only_in_numbers(&self.event[self.usage_start..], &event[start..]);
        Succession { usage_start, supersedes: usage_start.is_some_and(is_alike) }
    }

    /// Puts `event` in the place of the one before it.
    pub(super) fn keep(&mut self, event: &[u8], succession: Succession, is_unread: bool) {
        self.event.clear();
        (self.usage_start, self.is_unread) = (0, is_unread);
        if let Some(start) = succession.usage_start.filter(|_| event.len() <= MAX_EVENT) {
            self.event.reserve_exact(MAX_EVENT);
            self.event.extend_from_slice(event);
            self.usage_start = start;
        }
    }

    /// The event, if it has yet to be parsed.
    #[inline]
    pub(super) fn unread(&self) -> Option<&[u8]> {
        self.is_unread.then_some(&self.event)
    }

    pub(super) fn mark_read(&mut self) {
        self.is_unread = false;
    }
}

fn differ_only_in_numbers(mut a: &[u8], mut b: &[u8]) -> bool {
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    loop {
        let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).take_while(|(a, b)| a == b).count();
        let same = words * 8 + a[words * 8..].iter().zip(&b[words * 8..]).take_while(|(a, b)| a == b).count();
        if same == a.len() && same == b.len() {
            return true;
        }
        let (in_a, in_b) = (digits(&a[same..]), digits(&b[same..]));
        let is_inside_number = same > 0 && a[same - 1].is_ascii_digit();
        if in_a + in_b == 0 || !(is_inside_number || in_a.min(in_b) > 0) {
            return false;
        }
        (a, b) = (&a[same + in_a..], &b[same + in_b..]);
    }
}
