//! Fast lanes, for stretches of input in which the parser has nothing to do.

use fearless_simd::{prelude::*, u8x64};
use memchr::memchr;

use super::scan::{BLOCK, Block, Depth, Strings};

/// Passes over input, up to the block in which the skipped container ends. Returns its length.
#[inline(always)]
pub(super) fn skip_blocks<S: Simd>(simd: S, input: &[u8], strings: &mut Strings, depth: &mut Depth) -> usize {
    let (mut rest, mut state) = (input, (*strings, *depth));
    while let Some((bytes, after)) = rest.split_first_chunk() {
        let block = Block::whole(simd, bytes);
        let mut next = state;
        let outside = next.0.outside(block);
        let (opening, closing) = block.brackets();
        if next.1.follow(opening & outside, closing & outside).is_some() {
            break;
        }
        (state, rest) = (next, after);
        // A block that is all string, or has no string, is likely to be followed by more of the same.
        if outside == 0 {
            rest = &input[string_run(simd, input, input.len() - rest.len(), &mut state.0)..];
        } else if outside == u64::MAX && state.0.escape == 0 {
            rest = &rest[quiet_run(simd, rest)..];
        }
    }
    (*strings, *depth) = state;
    input.len() - rest.len()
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
        at = memchr(b'"', &input[at..]).map_or(input.len(), |quote| at + quote);
    }
    let backslashes = input[start..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
    strings.escape = (backslashes as u64 & 1) ^ if backslashes == at - start { strings.escape } else { 0 };
    at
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

/// The length of a prefix with no quote, backslash or bracket, as in a vector of numbers. It may stop short.
#[inline(always)]
pub(super) fn quiet_run<S: Simd>(simd: S, input: &[u8]) -> usize {
    /// XOR with a quote makes a quote zero, and puts `{` lowest among the brackets and the backslash. Digits, signs,
    /// white space and `e` fall between the two.
    const BRACE: u8 = b'{' ^ b'"';
    #[inline(always)]
    fn is_quiet<S: Simd>(simd: S, blocks: &[u8]) -> bool {
        let (mut lowest, mut highest) = (u8x64::splat(simd, u8::MAX), u8x64::splat(simd, 0));
        for block in blocks.chunks_exact(BLOCK) {
            let bytes = u8x64::from_slice(simd, block) ^ b'"';
            (lowest, highest) = (lowest.min(bytes), highest.max(bytes));
        }
        !(lowest.simd_eq(0) | highest.simd_ge(BRACE)).any_true()
    }

    if input.len() < BLOCK || !is_quiet(simd, &input[..BLOCK]) {
        return 0;
    }
    // Loads that straddle cache lines would halve the speed.
    let mut rest = &input[BLOCK - input.as_ptr().addr() % BLOCK..];
    while let Some((blocks, after)) = rest.split_first_chunk::<{ 4 * BLOCK }>()
        && is_quiet(simd, blocks)
    {
        rest = after;
    }
    while let Some((block, after)) = rest.split_first_chunk::<BLOCK>()
        && is_quiet(simd, block)
    {
        rest = after;
    }
    input.len() - rest.len()
}
