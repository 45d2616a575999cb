//! The fast lane for the usual document: a short one that is valid and arrives in one piece.
//!
//! It follows JSON's grammar, and so spares the work that resuming at any byte takes. At anything unusual it gives
//! up, and the parser starts again. Either way the [`Builder`] decides what is entered, and the nodes are the same.

use fearless_simd::{prelude::*, u8x32};

use super::{
    builder::{Builder, Next},
    scan::{Block, Depth, Strings},
    skip::{skip_blocks, string_run},
    tape::{Kind, Node, Span},
};

/// No document of this length reaches a limit on size.
pub(super) const MAX_LEN: usize = 8 << 10;
/// The text must end with this many zeros, so that a key can be looked for at any byte of the document.
pub(super) const PADDING: usize = VECTOR + 4;
const VECTOR: usize = 32;

/// Returns the offset after the document.
#[inline(always)]
pub(super) fn read<S: Simd>(simd: S, builder: &mut Builder, text: &[u8], nodes: &mut Vec<Node>) -> Option<usize> {
    let (mut at, mut byte) = token(text, 0)?;
    loop {
        let mut key = Span::EMPTY;
        if builder.is_in_object() {
            // A key that has an escape, or is longer than a vector, is unusual.
            let ahead: &[u8; PADDING] = text.get(at..)?.first_chunk()?;
            let length = next_quote(simd, ahead[1..].first_chunk()?).ok()?;
            if (byte, ahead[length + 2]) != (b'"', b':') {
                return None;
            }
            key = builder.note_key(at + 1, &ahead[1..][..length]);
            (at, byte) = match (at + length + 3, ahead[length + 3]) {
                (space, ..=b' ') => token(text, space + 1)?,
                value => value,
            };
        }
        let mut end = if matches!(byte, b'{' | b'[') {
            match builder.open_member(text, nodes, key, byte) {
                Next::Skip => container_end(simd, text, at + 1)?,
                Next::Read => match token(text, at + 1)? {
                    (end, b'}' | b']') => end,
                    first => {
                        (at, byte) = first;
                        continue;
                    }
                },
                _ => return None,
            }
        } else {
            let (kind, end) = match byte {
                b'"' => (Kind::String, string_end(simd, text, at + 1)? + 1),
                b'n' if text.get(at..at + 4)? == b"null" => (Kind::Null, at + 4),
                _ => (Kind::Bare, bare_end(text, at)?),
            };
            nodes.push(Node { key, inside: Span::new(at, end), next: nodes.len() as u32 + 1, summary: 0, kind });
            end
        };
        (at, byte) = loop {
            if let Some(&[b',', next @ b'!'..=u8::MAX]) = text.get(end..)?.first_chunk() {
                break (end + 1, next);
            }
            match token(text, end)? {
                (comma, b',') => break token(text, comma + 1)?,
                (bracket, mark @ (b'}' | b']')) => {
                    end = bracket + 1;
                    if builder.close_member(nodes, mark)? {
                        return Some(end);
                    }
                }
                _ => return None,
            }
        };
    }
}

/// The first byte from `at` on that is not white space, and its offset.
#[inline(always)]
fn token(text: &[u8], mut at: usize) -> Option<(usize, u8)> {
    while *text.get(at)? <= b' ' {
        at += 1;
    }
    Some((at, text[at]))
}

/// The offset after the number or the boolean at `start`.
#[inline(always)]
fn bare_end(text: &[u8], start: usize) -> Option<usize> {
    static IS_BARE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte < table.len() {
            table[byte] = matches!(byte as u8, b'-'..=b'9' | b'a'..=b'z' | b'E' | b'+');
            byte += 1;
        }
        table
    };
    let ahead: &[u8; VECTOR] = text.get(start..)?.first_chunk()?;
    ahead.iter().position(|&byte| !IS_BARE[usize::from(byte)]).filter(|&length| length > 0).map(|length| start + length)
}

/// The offset of a quote that comes before any backslash, or else how many bytes can be passed over.
#[inline(always)]
fn next_quote<S: Simd>(simd: S, bytes: &[u8; VECTOR]) -> Result<usize, usize> {
    let vector = u8x32::from_slice(simd, bytes);
    let first = ((vector.simd_eq(b'"') | vector.simd_eq(b'\\')).to_bitmask() as u32).trailing_zeros() as usize;
    match bytes.get(first) {
        Some(b'"') => Ok(first),
        Some(_) => Err(first + 2),
        None => Err(VECTOR),
    }
}

/// The offset of the quote that ends the string which is open at `at`.
#[inline(always)]
fn string_end<S: Simd>(simd: S, text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match next_quote(simd, text.get(at..)?.first_chunk()?) {
            Ok(length) => return Some(at + length),
            Err(passed) => at += passed,
        }
        let mut strings = Strings::default();
        at = string_run(simd, text, at.min(text.len()), &mut strings) + strings.escape as usize;
    }
}

/// The offset of the bracket that ends the container which is open at `at`.
#[inline(always)]
fn container_end<S: Simd>(simd: S, text: &[u8], mut at: usize) -> Option<usize> {
    if matches!(text.get(at)?, b'}' | b']') {
        return Some(at);
    }
    let (mut strings, mut depth) = (Strings::default(), Depth { open: 1, exceeded: false });
    at += skip_blocks(simd, &text[at..], &mut strings, &mut depth);
    let block = Block::at(simd, text, (at < text.len()).then_some(at)?);
    let (outside, (opening, closing)) = (strings.outside(block), block.brackets());
    let end = depth.follow(opening & outside, closing & outside).filter(|_| !depth.exceeded)?;
    Some(at + end.trailing_zeros() as usize)
}
