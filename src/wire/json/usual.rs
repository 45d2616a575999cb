//! Reads a run of members and elements that are usual: well formed, whole in the text, and far from any limit on size.
//!
//! It stops before anything else, which the parser then takes one punctuation mark at a time.

use std::convert::Infallible;

use fearless_simd::{mask8x32, prelude::*, u8x32};

use super::{
    builder::{Builder, Extent, Kind, Step},
    scan::{Strings, string_run},
};

/// The text must end with this many zeros, so that a key, a value and a mark can be looked for at any byte.
pub(super) const PADDING: usize = 3 * VECTOR + 8;
const VECTOR: usize = 32;

/// Reads `text` from `at` on. It ends only by stopping, and then gives the offset and what is to be done there.
#[inline(always)]
pub(super) fn read<S: Simd>(
    simd: S,
    text: &[u8],
    mut at: usize,
    builder: &mut Builder,
) -> Result<Infallible, (usize, Step)> {
    loop {
        while builder.is_in_object()
            && let Some(ahead @ [b'"', ..]) = ahead(text, at)
        {
            let len = first(vector(simd, &ahead[1..]).simd_eq(b'"'));
            let start = match &ahead[len..] {
                [b'\\', ..] => return Err((at, Step::Gather)),
                [_, end @ ..] if end.starts_with(b"\":") => len + 3 + usize::from(end[2] == b' '),
                [_, end @ ..] if end.starts_with(b"\" : ") => len + 5,
                _ => return Err((at, Step::Gather)),
            };
            let key = builder.key(at + 1, len, ahead[1]);
            at = value::<S, true>(simd, text, &ahead[start..], at + start, key, builder)?.ok_or((at, Step::Gather))?;
        }
        let ahead = ahead(text, at).ok_or((at, Step::Read))?;
        at = match ahead[0] {
            b'}' | b']' => match after(at, builder.close(ahead[0]))? {
                end if ahead[1] == b',' && builder.is_in_object() => end + 1,
                end => end,
            },
            b',' => after(at, builder.comma())?,
            ..=b' ' => at + first(vector(simd, ahead).simd_gt(b' ')),
            _ if builder.is_in_object() => return Err((at, Step::Gather)),
            _ => value::<S, false>(simd, text, ahead, at, Extent::NONE, builder)?.ok_or((at, Step::Gather))?,
        };
    }
}

fn ahead(text: &[u8], at: usize) -> Option<&[u8; PADDING]> {
    text.get(Extent::new(at, PADDING).range())?.first_chunk()
}

/// Goes on after the mark at `at`, or stops there.
fn after(at: usize, step: Step) -> Result<usize, (usize, Step)> {
    if step == Step::Read { Ok(at + 1) } else { Err((at + 1, step)) }
}

/// Takes the scalar or the opening bracket at `at`, which `ahead` starts with. Returns its end, if it is usual.
#[inline(always)]
fn value<S: Simd, const IS_MEMBER: bool>(
    simd: S,
    text: &[u8],
    ahead: &[u8],
    at: usize,
    key: Extent,
    builder: &mut Builder,
) -> Result<Option<usize>, (usize, Step)> {
    let (kind, len, rest) = if ahead[0] == b'"' {
        match first(vector(simd, &ahead[1..]).simd_eq(b'"')) {
            len @ ..VECTOR if ahead[len] != b'\\' => (Kind::String, len + 2, &ahead[len + 2..][..=VECTOR]),
            _ => match string_end(simd, text, at + 1) {
                Some(end) => (Kind::String, end + 1 - at, &text[end + 1..][..=VECTOR]),
                None => return Ok(None),
            },
        }
    } else if ahead[0] | 0x20 == b'{' {
        return match builder.open(at, text, key, ahead[0]) {
            // An empty container is not worth stopping for.
            Step::Skip if matches!(ahead[1], b'}' | b']') => Ok(Some(at + 1)),
            step => after(at, step).map(Some),
        };
    } else {
        let bytes = vector(simd, ahead);
        match first(bytes.simd_le(b',') | bytes.simd_eq(b':') | (bytes | 0x20).simd_gt(b'z')) {
            0 => return Ok(None),
            len => (if ahead[..len] == *b"null" { Kind::Null } else { Kind::Bare }, len, &ahead[len..][..=VECTOR]),
        }
    };
    let end = match rest[0] {
        // A comma in an object decides nothing.
        b',' if IS_MEMBER => at + len + 1,
        _ if matches!(rest[first(vector(simd, rest).simd_gt(b' '))], b',' | b'}' | b']') => at + len,
        _ => return Ok(None),
    };
    // With no list to grow, the loop keeps its state in registers.
    if builder.nodes.len() == builder.nodes.capacity() {
        return Ok(None);
    }
    builder.push(key, kind, Extent::new(at, len));
    Ok(Some(end))
}

#[inline(always)]
fn vector<S: Simd>(simd: S, bytes: &[u8]) -> u8x32<S> {
    u8x32::from_slice(simd, &bytes[..VECTOR])
}

/// The first lane that is set, or else the number of lanes.
#[inline(always)]
fn first<S: Simd>(lanes: mask8x32<S>) -> usize {
    (lanes.to_bitmask() as u32).trailing_zeros() as usize
}

/// The offset of the quote that ends the string which is open at `at`.
#[inline(always)]
fn string_end<S: Simd>(simd: S, text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        // The padding is longer than a block, so a run that stops short of a quote has passed the end.
        let mut strings = Strings::default();
        at = string_run(simd, text, at, &mut strings);
        match (text.get(at), strings.escape) {
            (Some(b'"'), 0) => return Some(at),
            (Some(b'"'), _) => at += 1,
            _ => return None,
        }
    }
}
