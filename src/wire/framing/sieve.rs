use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x64};

const LANES: usize = 64;
/// How many of each word's last bytes the vector search looks at.
const ENDING: usize = 4;
const WINDOW: usize = LANES + ENDING - 1;
const MAX_WORD: usize = 16;
/// A word, and the two bytes before it that can show that it is prose.
const LOOK_BEHIND: usize = MAX_WORD + 2;
/// How many bytes after a word can show that it has no value.
const LOOK_AHEAD: usize = 8;
/// These matter in every format.
const ALWAYS: [&str; 2] = ["error", "[DONE]"];

/// Finds the words that make an event worth parsing, in one pass.
///
/// Nearly every event of a stream carries only more text. A format lists words of which every other event has one.
/// A word does not count when it is a key whose value is `null`, `false` or `""`, nor when it starts a string of prose.
pub(in crate::wire) struct Sieve {
    words: [&'static [u8]; 8],
    /// For each byte of the ending, by its low four bits: the words that it fits, one bit each.
    tables: [[u8; 16]; ENDING],
}

impl Sieve {
    /// Takes up to six words of 4 to 16 bytes.
    pub(in crate::wire) const fn new(words: &[&'static str]) -> Self {
        let (mut sieve, mut step) = (Self { words: [&[]; 8], tables: [[0; 16]; ENDING] }, 0);
        while step < (words.len() + ALWAYS.len()) * ENDING {
            let (index, position) = (step / ENDING, step % ENDING);
            let word = if index < words.len() { words[index] } else { ALWAYS[index - words.len()] }.as_bytes();
            assert!(word.len() <= MAX_WORD);
            sieve.words[index] = word;
            sieve.tables[position][(word[word.len() - ENDING + position] & 0xF) as usize] |= 1 << index;
            step += 1;
        }
        sieve
    }

    /// Where the first word that counts starts.
    pub(in crate::wire) fn find(&self, text: &[u8]) -> Option<usize> {
        dispatch!(Level::new(), simd => self.find_between(simd, text, 0, 0))
    }

    /// The same, for a text whose first `start` and last `end` bytes are those of one in which no word counts.
    #[inline(always)]
    pub(super) fn find_between<S: Simd>(&self, simd: S, text: &[u8], start: usize, end: usize) -> Option<usize> {
        let mut padded;
        let mut windows = text;
        if text.len() < WINDOW {
            padded = [0; WINDOW];
            padded[..text.len()].copy_from_slice(text);
            windows = &padded;
        }
        let mut at = start.saturating_sub(ENDING + LOOK_AHEAD);
        let stop = (text.len() - end + LOOK_BEHIND).min(text.len() + 1).saturating_sub(ENDING);
        while at < stop {
            // The last window overlaps the one before it.
            let from = at.min(windows.len() - WINDOW);
            let candidates = self.candidates(simd, &windows[from..from + WINDOW]) >> (at - from);
            if candidates != 0
                && at + (candidates.trailing_zeros() as usize) < stop
                && let Some(found) = self.confirm(text, at, candidates)
            {
                return Some(found);
            }
            at += LANES;
        }
        None
    }

    /// The lanes at which a word's ending may start.
    #[inline(always)]
    fn candidates<S: Simd>(&self, simd: S, window: &[u8]) -> u64 {
        let mut words = u8x64::splat(simd, 0xFF);
        for (position, table) in self.tables.iter().enumerate() {
            let shifted = u8x64::from_slice(simd, &window[position..position + LANES]);
            let table = u8x64::block_splat(u8x16::from_slice(simd, table));
            words &= simd.swizzle_dyn_within_blocks_u8x64(table, shifted & 0xF);
        }
        !words.simd_eq(0).to_bitmask()
    }

    #[inline(never)]
    fn confirm(&self, text: &[u8], offset: usize, mut candidates: u64) -> Option<usize> {
        while candidates != 0 {
            let (before, after) = text.split_at_checked(offset + candidates.trailing_zeros() as usize + ENDING)?;
            candidates &= candidates - 1;
            if is_empty_member(after) {
                continue;
            }
            let ending = self.tables.iter().zip(before.last_chunk::<ENDING>()?);
            let fitting = ending.fold(u8::MAX, |all, (table, byte)| all & table[usize::from(byte & 0xF)]);
            let word = (0..8).find(|&index| fitting >> index & 1 == 1 && before.ends_with(self.words[index]));
            let start = word.map(|index| before.len() - self.words[index].len());
            if start.is_some_and(|start| !is_prose(before.split_at(start), after)) {
                return start;
            }
        }
        None
    }
}

/// Whether a word is the first of a string, with a space beside it. A model's tokens look like that, and no key does.
fn is_prose((before, word): (&[u8], &[u8]), after: &[u8]) -> bool {
    match (before, after) {
        ([.., b'"', b' '], _) => true,
        // After a closing quote, the space may be the one between a key and its colon.
        ([.., b'"'], [b' ', ..]) => !word.ends_with(b"\""),
        _ => false,
    }
}

/// Whether the text after a word makes it a key with no value to speak of.
fn is_empty_member(after: &[u8]) -> bool {
    // Not line ends: what follows one may belong to another field of the event.
    fn skip_blanks(text: &[u8]) -> &[u8] {
        &text[text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()..]
    }
    let after = &after[..after.len().min(LOOK_AHEAD)];
    let value = after.strip_prefix(b"\"").and_then(|rest| skip_blanks(rest).strip_prefix(b":")).map(skip_blanks);
    matches!(value, Some([b'n' | b'f', ..] | [b'"', b'"', ..]))
}
