//! OpenAI starts every event with the same id, model and other scalars. They have to be parsed only when they change.

use std::sync::LazyLock;

use memchr::{memchr2, memmem::Finder};

/// A longer head is parsed each time, so that an idle stream holds little.
const MAX_HEAD: usize = 320;
const CHOICES: &[u8] = br#","choices":"#;

static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(CHOICES));

/// The start of the last event that was parsed in full, up to the end of the key `choices`. It may be empty.
#[derive(Default)]
pub(super) struct RepeatedHead(Vec<u8>);

impl RepeatedHead {
    /// The members of `event` from `choices` on, and its closing brace, if those before have been read already.
    pub(super) fn skip<'a>(&self, event: &'a [u8]) -> Option<&'a [u8]> {
        let comma = self.0.len().checked_sub(CHOICES.len())?;
        event.starts_with(&self.0).then(|| &event[comma + 1..])
    }

    /// Takes the head of a valid event, unless that holds a container, such as usage.
    pub(super) fn learn(&mut self, event: &[u8]) {
        self.0.clear();
        let [b'{', members @ ..] = &event[..event.len().min(MAX_HEAD)] else { return };
        if let Some(comma) = FINDER.find(members).filter(|&comma| memchr2(b'{', b'[', &members[..comma]).is_none()) {
            self.0.extend_from_slice(&event[..1 + comma + CHOICES.len()]);
        }
    }
}
