//! Telling a reply that is audio, an image or plain text from one that is JSON or events.

use super::json::Parser;

const LEN: usize = 16;

/// The first bytes of a body, after any white space. One byte is too few: raw audio and subtitles start with any.
#[derive(Clone, Copy, Default)]
pub(super) struct Opening {
    bytes: [u8; LEN],
    len: u8,
}

impl Opening {
    /// Takes bytes from `input`. Once it has enough, returns those that are left.
    pub(super) fn fill<'a>(&mut self, mut input: &'a [u8]) -> Option<&'a [u8]> {
        let len = usize::from(self.len);
        if len == 0 {
            input = &input[input.iter().position(|&byte| !Parser::is_padding(byte))?..];
        }
        let (taken, rest) = input.split_at(input.len().min(LEN - len));
        self.bytes[len..len + taken.len()].copy_from_slice(taken);
        self.len += taken.len() as u8;
        (usize::from(self.len) == LEN).then_some(rest)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    /// Whether it starts a JSON object, an event or a web page.
    pub(super) fn is_readable(&self) -> bool {
        let bytes = self.bytes();
        let starts_with = |start: &[u8]| bytes.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
        let is_object = |text: &[u8]| {
            let inside = text.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
            matches!(inside, Some([] | [b'"' | b'}', ..]))
        };
        let is_text = bytes.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace());
        is_text
            && (is_object(bytes.strip_prefix(b"data:").unwrap_or(bytes))
                || bytes.starts_with(b"event:")
                || starts_with(b"<!doctype")
                || starts_with(b"<html"))
    }
}
