//! Telling what kind of message this is without parsing it.
//!
//! Nearly every message is a frame of audio: a few short strings and one long one. Going from quote to quote takes at
//! most one `memchr` pass, and copies nothing.

use memchr::memchr;

/// A string in a JSON text, as it was written.
pub(super) struct Quoted<'a> {
    pub(super) text: &'a [u8],
    pub(super) is_key: bool,
    depth: usize,
}

/// The strings of a JSON object, in order, as far as it is whole. Anything else has none.
pub(super) struct Strings<'a> {
    rest: &'a [u8],
    depth: usize,
}

impl<'a> Strings<'a> {
    pub(super) fn of(data: &'a [u8]) -> Self {
        let data = data.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(data).trim_ascii_start();
        Self { rest: data.strip_prefix(b"{").unwrap_or_default(), depth: 1 }
    }
}

impl<'a> Iterator for Strings<'a> {
    type Item = Quoted<'a>;

    fn next(&mut self) -> Option<Quoted<'a>> {
        let mut rest = std::mem::take(&mut self.rest);
        loop {
            let (&byte, after) = rest.split_first()?;
            rest = after;
            match byte {
                b'"' => break,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.checked_sub(1)?,
                _ => {}
            }
        }
        let mut end = memchr(b'"', rest)?;
        while rest[..end].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1 {
            end += 1 + memchr(b'"', &rest[end + 1..])?;
        }
        self.rest = rest[end + 1..].trim_ascii_start();
        Some(Quoted { text: &rest[..end], is_key: self.rest.first() == Some(&b':'), depth: self.depth })
    }
}

/// The member `key` of the outermost object, if it is a string that is not empty. Nothing after it is looked at.
pub(super) fn member<'a>(data: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let mut strings = Strings::of(data);
    strings.find(|string| string.is_key && string.depth == 1 && string.text == key)?;
    strings.next().filter(|value| !value.is_key && value.depth == 1 && !value.text.is_empty()).map(|value| value.text)
}
