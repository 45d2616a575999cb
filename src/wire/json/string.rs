//! Turns the inside of a JSON string, as it came, into [`Text`] that is sure to be valid.

use std::{borrow::Cow, fmt::Write, sync::LazyLock};

use fearless_simd::{Level, Simd, dispatch};
use memchr::memmem::Finder;

use super::scan::{BLOCK, Block};
use crate::model::Text;

/// Stands for the bytes of an image, a sound or a file.
pub(super) const OMITTED: &str = "[omitted]";

/// Valid input, which is nearly all, is checked and copied. In the rest, what is wrong becomes U+FFFD.
pub(in crate::wire) fn to_text(escaped: &[u8]) -> Text {
    Text::from_escaped(to_valid(escaped).into_owned())
}

/// Adds the string to `json` as [`to_text`] gives it, but may leave bytes that are not UTF-8 for the caller to replace.
pub(super) fn push_escaped(escaped: &[u8], json: &mut Vec<u8>) {
    match validity(escaped) {
        Validity::Valid => json.extend_from_slice(escaped),
        _ => json.extend_from_slice(to_valid(escaped).as_bytes()),
    }
}

fn validity(escaped: &[u8]) -> Validity {
    // Most keys are one short word, which would have to be copied to fill a block.
    if escaped.len() <= 16 && escaped.iter().all(u8::is_ascii_lowercase) {
        return Validity::Valid;
    }
    dispatch!(Level::new(), simd => judge(simd, escaped))
}

fn to_valid(escaped: &[u8]) -> Cow<'_, str> {
    match (simdutf8::basic::from_utf8(escaped), validity(escaped)) {
        (Ok(text), Validity::Valid) => Cow::Borrowed(text),
        (Ok(text), Validity::MayHoldMedia) => without_data_uris(text),
        _ => Cow::Owned(without_data_uris(&repair(&String::from_utf8_lossy(escaped))).into_owned()),
    }
}

/// What a string's escapes and control characters allow.
enum Validity {
    Valid,
    /// Valid, and it has a `;b` that may be a `;base64,`.
    MayHoldMedia,
    Invalid,
}

#[inline(always)]
fn judge<S: Simd>(simd: S, text: &[u8]) -> Validity {
    let (Some((&first, bytes)), Some((&last, before))) = (text.split_first(), text.split_last()) else {
        return Validity::Valid;
    };
    let mut validity = Validity::Valid;
    // The end of the last escape that was checked by itself, which may be a surrogate pair.
    let mut checked = 0;
    let mut start = 0;
    while start < bytes.len() {
        let mut suspects = Block::at(simd, bytes, start).suspects(Block::at(simd, before, start));
        while suspects != 0 {
            let at = start + suspects.trailing_zeros() as usize;
            suspects &= suspects - 1;
            match (before[at], bytes[at]) {
                (b';', b'b') => validity = Validity::MayHoldMedia,
                (b'\\', b' '..) if at < checked => {}
                (b'\\', b' '..) => match escape_len(&text[at..]) {
                    // A quote after an escaped backslash looks escaped, and is not.
                    Some(len) if text.get(at + len) != Some(&b'"') => checked = at + len,
                    _ => return Validity::Invalid,
                },
                _ => return Validity::Invalid,
            }
        }
        start += BLOCK;
    }
    let ends_inside_escape = last == b'\\' && checked < text.len();
    if ends_inside_escape || first < b' ' || first == b'"' { Validity::Invalid } else { validity }
}

/// The length of the escape that `text` starts with, if it is valid. A surrogate pair is one escape.
fn escape_len(text: &[u8]) -> Option<usize> {
    match text.get(1)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(2),
        _ => match code_unit(text)? {
            0xD800..0xDC00 => matches!(code_unit(&text[6..])?, 0xDC00..0xE000).then_some(12),
            0xDC00..0xE000 => None,
            _ => Some(6),
        },
    }
}

fn code_unit(text: &[u8]) -> Option<u32> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
}

fn repair(mut text: &str) -> String {
    let mut valid = String::with_capacity(text.len());
    while let Some(at) = text.bytes().position(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        valid.push_str(&text[..at]);
        let rest = &text.as_bytes()[at..];
        let mut len = 1;
        if rest[0] != b'\\' {
            let _ = write!(valid, "\\u{:04x}", rest[0]);
        } else if let Some(escape) = escape_len(rest) {
            len = escape;
            valid.push_str(&text[at..at + len]);
        } else {
            len = if code_unit(rest).is_some() { 6 } else { 1 };
            valid.push(char::REPLACEMENT_CHARACTER);
        }
        text = &text[at + len..];
    }
    valid + text
}

/// Replaces the payload of each `data:` URI in valid escaped text, unless it is too short to be real media.
fn without_data_uris(text: &str) -> Cow<'_, str> {
    const MARKER: &str = ";base64,";
    const SHORTEST: usize = 32;
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(MARKER));
    let (mut kept, mut copied) = (String::new(), 0);
    for start in FINDER.find_iter(text.as_bytes()).map(|at| at + MARKER.len()) {
        let len = base64_len(&text.as_bytes()[start..]);
        if len >= SHORTEST {
            kept.extend([&text[copied..start], OMITTED]);
            copied = start + len;
        }
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(kept + &text[copied..]) }
}

/// The length of the base64 that `text` starts with. Some encoders escape its `/`, `+` or `=`.
fn base64_len(text: &[u8]) -> usize {
    let mut len = 0;
    loop {
        len += match text[len..] {
            [b'\\', b'/', ..] => 2,
            [b'\\', ..] if matches!(code_unit(&text[len..]), Some(0x2B | 0x2F | 0x3D)) => 6,
            [byte, ..] if byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=' | b'-' | b'_') => 1,
            _ => return len,
        };
    }
}

/// Whether a long string, given from its start, is encoded bytes and not text.
pub(super) fn is_blob(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    let start = start.strip_prefix(b"\"").unwrap_or(start);
    let Some(sample) = start.get(128..start.len().min(2048)).filter(|sample| sample.len() >= 128) else { return false };
    let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    // The sample may end in the middle of an escape.
    base64_len(sample) + 5 >= sample.len()
        && (start.starts_with(b"data:") || kinds.iter().all(|is_kind| sample.iter().any(is_kind)))
}
