//! Gemini repeats its usage so far in every event. Of a run of events that bring only text and higher counts, only the
//! last has to be parsed.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::wire::framing::Sieve;

/// An event whose usage and later members are longer is parsed at once, so that an idle stream holds little.
const MAX_USAGE: usize = 432;
/// Room for the counts to grow, so that later events allocate nothing.
const MORE_DIGITS: usize = 16;

static USAGE_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""usageMetadata":"#));
static TEXT_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""text":"#));

/// The latest counts of a stream.
#[derive(Default)]
pub(super) struct RunningTotals {
    /// Their event, from its key `usageMetadata` on.
    usage: Vec<u8>,
    is_unread: bool,
}

/// An event, cut before its usage.
pub(super) struct Event<'a> {
    before: &'a [u8],
    /// It is empty if the event has none, or is too long to keep.
    usage: &'a [u8],
}

impl<'a> Event<'a> {
    pub(super) fn new(data: &'a [u8]) -> Self {
        let start = USAGE_KEY.find(data).filter(|start| data.len() - start <= MAX_USAGE);
        let (before, usage) = data.split_at(start.unwrap_or(data.len()));
        Self { before, usage }
    }

    /// Whether it has text before its usage, and nothing else that matters.
    pub(super) fn is_routine(&self, sieve: &Sieve) -> bool {
        sieve.find(self.before).is_none() && TEXT_KEY.find(self.before).is_some()
    }

    /// Vertex AI's usage has no counts until the end.
    pub(super) fn has_counts(&self, sieve: &Sieve) -> bool {
        sieve.find(self.usage).is_some()
    }
}

impl RunningTotals {
    /// Whether the event's usage differs only in its numbers, so that it overwrites every one of these counts.
    pub(super) fn are_replaced_by(&self, event: &Event<'_>) -> bool {
        !event.usage.is_empty() && differ_only_in_numbers(&self.usage, event.usage)
    }

    pub(super) fn keep(&mut self, event: &Event<'_>, is_unread: bool) {
        self.usage.clear();
        if self.usage.capacity() < event.usage.len() {
            self.usage.reserve_exact(event.usage.len() + MORE_DIGITS);
        }
        self.usage.extend_from_slice(event.usage);
        self.is_unread = is_unread;
    }

    pub(super) fn forget(&mut self) {
        self.usage.clear();
    }

    #[inline]
    pub(super) fn is_unread(&self) -> bool {
        self.is_unread
    }

    /// The members that have yet to be parsed, and their closing brace.
    pub(super) fn take_unread(&mut self) -> &[u8] {
        self.is_unread = false;
        &self.usage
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
