//! What the events of a stream repeat, and so need not be parsed each time.
//!
//! OpenAI starts every event with the same id, model and other scalars. They have to be parsed only when they change.
//! Gemini repeats its usage so far. Of a run of events that bring only text and higher counts, only the last is parsed.

use std::sync::LazyLock;

use memchr::{memchr2, memmem::Finder};

use crate::wire::framing::Sieve;

/// A longer head, or longer usage with the members after it, is parsed each time, so that an idle stream holds little.
const MAX_HEAD: usize = 320;
const MAX_USAGE: usize = 432;
/// Room for the counts to grow, so that later events allocate nothing.
const MORE_DIGITS: usize = 16;
const CHOICES: &[u8] = br#","choices":"#;

static CHOICES_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(CHOICES));
static USAGE_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""usageMetadata":"#));
static TEXT_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""text":"#));

#[derive(Default)]
pub(super) struct Repeated {
    /// The start of the last event that was parsed in full, up to the end of the key `choices`; or the latest event with
    /// counts, from its key `usageMetadata` on. It may be empty.
    pub(super) text: Vec<u8>,
    /// Whether those counts have yet to be parsed.
    pub(super) is_unread: bool,
}

impl Repeated {
    /// The members of `event` from `choices` on, and its closing brace, if those before have been read already.
    pub(super) fn skip_head<'a>(&self, event: &'a [u8]) -> Option<&'a [u8]> {
        let comma = self.text.len().checked_sub(CHOICES.len())?;
        event.starts_with(&self.text).then(|| &event[comma + 1..])
    }

    /// Takes the head of a valid event, unless that holds a container, such as usage.
    pub(super) fn learn_head(&mut self, event: &[u8]) {
        self.text.clear();
        let [b'{', members @ ..] = &event[..event.len().min(MAX_HEAD)] else { return };
        if let Some(comma) = CHOICES_KEY.find(members).filter(|&at| memchr2(b'{', b'[', &members[..at]).is_none()) {
            self.text.extend_from_slice(&event[..1 + comma + CHOICES.len()]);
        }
    }

    /// Whether an event has only text before its usage, and that usage overwrites every one of these counts.
    pub(super) fn is_replaced_by(&self, (before, usage): (&[u8], &[u8]), sieve: &Sieve) -> bool {
        !usage.is_empty()
            && differ_only_in_numbers(&self.text, usage)
            && sieve.find(before).is_none()
            && TEXT_KEY.find(before).is_some()
    }

    pub(super) fn keep_usage(&mut self, usage: &[u8], is_unread: bool) {
        self.text.clear();
        if self.text.capacity() < usage.len() {
            self.text.reserve_exact(usage.len() + MORE_DIGITS);
        }
        self.text.extend_from_slice(usage);
        self.is_unread = is_unread;
    }
}

/// Cuts an event before its usage. The second part is empty if the event has none, or if that is too long to keep.
pub(super) fn split_at_usage(event: &[u8]) -> (&[u8], &[u8]) {
    event.split_at(USAGE_KEY.find(event).filter(|start| event.len() - start <= MAX_USAGE).unwrap_or(event.len()))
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
