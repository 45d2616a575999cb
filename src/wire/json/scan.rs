//! Finds JSON's structure in blocks of 64 bytes, as masks with one bit for each byte.
//!
//! Everything here is inlined, so that it is compiled for the vector level that the caller dispatched to.

use fearless_simd::{Level, dispatch, mask8x64, prelude::*, u8x64};

pub(super) const BLOCK: usize = 64;
const ODD_BITS: u64 = 0xAAAA_AAAA_AAAA_AAAA;

/// Up to 64 bytes of input.
#[derive(Clone, Copy)]
pub(super) struct Block<S: Simd> {
    bytes: u8x64<S>,
    /// How many leading lanes are not part of the block.
    padding: usize,
}

impl<S: Simd> Block<S> {
    /// The block that starts at `at`, which must be inside `input`.
    #[inline(always)]
    pub(super) fn at(simd: S, input: &[u8], at: usize) -> Self {
        let rest = &input[at..];
        if let Some(bytes) = rest.first_chunk::<BLOCK>() {
            return Self { bytes: u8x64::from_slice(simd, bytes), padding: 0 };
        }
        let padding = BLOCK - rest.len();
        // Loading earlier bytes again is cheaper than copying the last ones.
        if let Some(bytes) = input.last_chunk::<BLOCK>() {
            return Self { bytes: u8x64::from_slice(simd, bytes), padding };
        }
        let mut bytes = [0; BLOCK];
        bytes[padding..].copy_from_slice(rest);
        Self { bytes: u8x64::from_slice(simd, &bytes), padding }
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        BLOCK - self.padding
    }

    #[inline(always)]
    fn bits(self, mask: mask8x64<S>) -> u64 {
        mask.to_bitmask() >> self.padding
    }

    #[inline(always)]
    pub(super) fn find(self, byte: u8) -> u64 {
        self.bits(self.bytes.simd_eq(byte))
    }

    /// For the inside of a string: the bytes that may be wrong there, or may start `;base64,`. `before` has the byte
    /// before each of this block's.
    #[inline(always)]
    pub(super) fn suspects(self, before: Self) -> u64 {
        let (bytes, after_backslash) = (self.bytes, before.bytes.simd_eq(b'\\'));
        let quotes = bytes.simd_eq(b'"');
        let usual_escapes = quotes | bytes.simd_eq(b'n') | bytes.simd_eq(b't');
        let markers = before.bytes.simd_eq(b';') & bytes.simd_eq(b'b');
        self.bits(bytes.simd_lt(b' ') | (quotes & !after_backslash) | (after_backslash & !usual_escapes) | markers)
    }

    /// The brackets, commas and colons.
    #[inline(always)]
    pub(super) fn punctuation(self) -> u64 {
        let folded = self.bytes | 0x20;
        self.bits(folded.simd_eq(b'{') | folded.simd_eq(b'}') | self.bytes.simd_eq(b',') | self.bytes.simd_eq(b':'))
    }

    /// The opening and the closing brackets. One bit tells `[` from `{`, and `]` from `}`.
    #[inline(always)]
    pub(super) fn brackets(self) -> (u64, u64) {
        let folded = self.bytes | 0x20;
        (self.bits(folded.simd_eq(b'{')), self.bits(folded.simd_eq(b'}')))
    }
}

/// What one block must know of the strings in those before it.
#[derive(Clone, Copy, Default)]
pub(super) struct Strings {
    /// All ones inside a string.
    pub(super) inside: u64,
    /// One if the next byte is escaped.
    pub(super) escape: u64,
}

impl Strings {
    /// The bytes that a backslash escapes. The subtraction carries through each run of backslashes, and so finds
    /// those of odd length; the method is simdjson's.
    #[inline(always)]
    fn escaped<S: Simd>(&mut self, block: Block<S>) -> u64 {
        let backslashes = block.find(b'\\');
        let starts = backslashes & !self.escape;
        let runs = ((starts << 1) | ODD_BITS).wrapping_sub(starts) ^ ODD_BITS;
        let escaped = runs ^ (backslashes | self.escape);
        self.escape = ((runs & backslashes) >> (block.len() - 1)) & 1;
        escaped
    }

    /// The bytes that are outside strings.
    #[inline(always)]
    pub(super) fn outside<S: Simd>(&mut self, block: Block<S>) -> u64 {
        let inside = prefix_xor(block.find(b'"') & !self.escaped(block)) ^ self.inside;
        self.inside = (inside.cast_signed() >> 63).cast_unsigned();
        !inside
    }
}

/// Sets each bit that has an odd number of set bits at or below it, which turns quotes into strings.
#[inline(always)]
fn prefix_xor(mut bits: u64) -> u64 {
    for shift in [1, 2, 4, 8, 16, 32] {
        bits ^= bits << shift;
    }
    bits
}

/// How deep the input is inside a container that is being skipped.
#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    /// The containers that are open inside it.
    open: u32,
    pub(super) exceeded: bool,
}

impl Depth {
    const LIMIT: u32 = 1024;

    /// Follows a block's brackets, and returns the bit of the one that ends the container.
    #[inline(always)]
    pub(super) fn follow(&mut self, opening: u64, closing: u64) -> Option<u64> {
        let (deepest, closed) = (self.open + opening.count_ones(), closing.count_ones());
        if closed <= self.open && (deepest < Self::LIMIT || self.exceeded) {
            self.open = deepest - closed;
            return None;
        }
        let mut brackets = opening | closing;
        while brackets != 0 {
            let bit = brackets & brackets.wrapping_neg();
            brackets ^= bit;
            if opening & bit == 0 && self.open == 0 {
                return Some(bit);
            }
            self.open = if opening & bit == 0 { self.open - 1 } else { self.open + 1 };
            self.exceeded |= self.open >= Self::LIMIT;
        }
        None
    }
}

/// How far the string that is open at `start` goes on. It may stop short of the string's end.
#[inline(always)]
pub(super) fn string_run<S: Simd>(simd: S, input: &[u8], start: usize, strings: &mut Strings) -> usize {
    /// After this much text, the string may well be media, which has no quote at all and suits a plain search.
    const STRIDE: usize = 32 * BLOCK;
    let mut at = start;
    while let Some(before) = at.checked_sub(2) {
        let len = escaped_quotes(simd, &input[before..input.len().min(at + STRIDE)]);
        at += len;
        if len < STRIDE {
            break;
        }
        at += media_run(&input[at..]);
    }
    if at > start && input[at - 1] != b'\\' {
        strings.escape = 0;
        return at;
    }
    let backslashes = input[start..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
    strings.escape = (backslashes as u64 & 1) ^ if backslashes == at - start { strings.escape } else { 0 };
    at
}

/// Kept out of the loops that call it, which would have no registers left.
#[cold]
#[inline(never)]
fn media_run(input: &[u8]) -> usize {
    dispatch!(Level::new(), simd => quiet_run::<_, true>(simd, input))
}

/// The length of a run, after the first two bytes, in which each quote follows exactly one backslash. It leaves out a
/// last block that is not whole.
#[inline(always)]
fn escaped_quotes<S: Simd>(simd: S, input: &[u8]) -> usize {
    let mut rest = input;
    while let Some(window) = rest.first_chunk::<{ BLOCK + 2 }>() {
        let quotes = u8x64::from_slice(simd, &window[2..]).simd_eq(b'"');
        let after_one = u8x64::from_slice(simd, &window[1..=BLOCK]).simd_eq(b'\\');
        let after_two = u8x64::from_slice(simd, &window[..BLOCK]).simd_eq(b'\\');
        let others = quotes & (after_two | !after_one);
        if others.any_true() {
            return input.len() - rest.len() + others.to_bitmask().trailing_zeros() as usize;
        }
        rest = &rest[BLOCK..];
    }
    input.len() - rest.len()
}

/// The length of a prefix that is [quiet](is_quiet), as base64 and a vector of numbers are. It may stop short.
#[inline(always)]
pub(super) fn quiet_run<S: Simd, const IN_STRING: bool>(simd: S, input: &[u8]) -> usize {
    if input.len() < BLOCK || !is_quiet::<S, IN_STRING>(simd, &input[..BLOCK]) {
        return 0;
    }
    // Loads that straddle cache lines would halve the speed.
    let mut rest = &input[BLOCK - input.as_ptr().addr() % BLOCK..];
    while let Some((blocks, after)) = rest.split_first_chunk::<{ 8 * BLOCK }>()
        && is_quiet::<S, IN_STRING>(simd, blocks)
    {
        rest = after;
    }
    while let Some((block, after)) = rest.split_first_chunk::<BLOCK>()
        && is_quiet::<S, IN_STRING>(simd, block)
    {
        rest = after;
    }
    input.len() - rest.len()
}

/// Whether these blocks have no quote, and outside a string no backslash or bracket either.
#[inline(always)]
fn is_quiet<S: Simd, const IN_STRING: bool>(simd: S, blocks: &[u8]) -> bool {
    /// XOR with a quote makes a quote zero, and puts `{` lowest among the brackets and the backslash. Digits, signs,
    /// white space and `e` fall between the two.
    const BRACE: u8 = b'{' ^ b'"';
    let (mut lowest, mut highest) = (u8x64::splat(simd, u8::MAX), u8x64::splat(simd, 0));
    for block in blocks.chunks_exact(BLOCK) {
        let bytes = u8x64::from_slice(simd, block) ^ b'"';
        (lowest, highest) = (lowest.min(bytes), if IN_STRING { highest } else { highest.max(bytes) });
    }
    !(lowest.simd_eq(0) | highest.simd_ge(BRACE)).any_true()
}
