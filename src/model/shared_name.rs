//! The names of models and tiers, kept once for the process.
//!
//! Each call copies these names to its span, its record and its metrics. A `&'static str` makes those copies free.

use std::{str, sync::OnceLock};

use super::plausible::is_word;

const SLOTS: usize = 256;
/// How many slots a name may be in.
const PROBES: usize = 4;
const MAX_BYTES: usize = 64;

/// Nothing is ever taken out. A name that finds no slot is copied for each call, as one that is too long is.
struct Names([OnceLock<Box<str>>; SLOTS]);

/// The process's copy of `name`, if it is one short word and there is room for it.
pub(crate) fn shared_name(name: &[u8]) -> Option<&'static str> {
    static NAMES: Names = Names::new();
    NAMES.get(name, is_word)
}

/// The same for a backend's fingerprint. Those change more often, and must not crowd out the models.
pub(crate) fn shared_fingerprint(fingerprint: &[u8]) -> Option<&'static str> {
    static NAMES: Names = Names::new();
    NAMES.get(fingerprint, is_word)
}

/// The same for a span's name, which is these two with a space between them.
pub(crate) fn shared_span_name(operation: &str, subject: &str) -> Option<&'static str> {
    static NAMES: Names = Names::new();
    let mut room = [b' '; MAX_BYTES];
    let name = room.get_mut(..operation.len() + 1 + subject.len())?;
    name[..operation.len()].copy_from_slice(operation.as_bytes());
    name[operation.len() + 1..].copy_from_slice(subject.as_bytes());
    NAMES.get(name, |_| true)
}

impl Names {
    const fn new() -> Self {
        Self([const { OnceLock::new() }; SLOTS])
    }

    fn get(&self, name: &[u8], is_fit: fn(&str) -> bool) -> Option<&str> {
        let ([first, .., before_last, last], ..=MAX_BYTES) = (name, name.len()) else { return None };
        let sample = u32::from_le_bytes([*first, name[name.len() / 2], *before_last, *last]);
        let home = (sample ^ name.len() as u32).wrapping_mul(0x9E37_79B9) as usize >> 24;
        (home..home + PROBES).find_map(|index| {
            let slot = &self.0[index % SLOTS];
            let kept = slot.get().map(|kept| &**kept).or_else(|| fill(slot, name, is_fit))?;
            (kept.as_bytes() == name).then_some(kept)
        })
    }
}

/// Returns what the slot then holds, which may be another thread's name.
#[cold]
fn fill<'a>(slot: &'a OnceLock<Box<str>>, name: &[u8], is_fit: fn(&str) -> bool) -> Option<&'a str> {
    let name = str::from_utf8(name).ok().filter(|name| is_fit(name))?;
    Some(slot.get_or_init(|| name.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_kept_once_until_the_table_is_full() {
        let names = Names::new();
        let first = names.get(b"gpt-4o", is_word).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let others: Vec<String> = (0..5000).map(|_| (0..8).map(|_| random.alphanumeric()).collect()).collect();
        let kept = others.iter().filter_map(|name| Some((name, names.get(name.as_bytes(), is_word)?)));
        assert_eq!(kept.inspect(|(name, kept)| assert_eq!(name, kept)).count(), SLOTS - 1);
        assert!(std::ptr::eq(first, names.get(b"gpt-4o", is_word).unwrap()));
    }

    #[test]
    fn only_short_words_are_kept() {
        for name in [&b""[..], b"my secret", br"a\/b", b"ab\xFF", &[b'a'; MAX_BYTES + 1]] {
            assert_eq!(Names::new().get(name, is_word), None);
        }
    }
}
