//! Reads a few fields of a `multipart/form-data` body as it passes, and searches past its files.
//!
//! The multipart libraries pull from a stream that they own, and buffer it. Here the client owns the body.

use std::mem;

use http::{HeaderMap, header::CONTENT_TYPE};
use memchr::memmem::Finder;
use serde_json::{Map, Value};

use super::Gap;

/// The fields whose values a format reads.
const SETTINGS: [&str; 7] = ["model", "model_id", "n", "stream", "temperature", "language", "seed"];
/// The fields of which only the presence matters. The prompt's text is kept too, if content is wanted.
const OTHERS: [&str; 8] = [PROMPT, "file", "file_url", "file_id", "url", "image", "size", "response_format"];
const PROMPT: &str = "prompt";

const MAX_BOUNDARY: usize = 256;
const MAX_HEAD: usize = 8 << 10;
const MAX_SETTING: usize = 256;
/// OpenAI allows an image's prompt 32,000 characters.
const MAX_PROMPT: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    /// In a file, an unwanted field or the preamble.
    Skipping,
    /// In a part's headers.
    Head,
    /// In a wanted field.
    Value { name: &'static str, limit: usize },
    /// After the last delimiter.
    Closed,
}

/// However the body is cut, the result is the same.
pub(super) struct Form {
    delimiter: Finder<'static>,
    /// How much of the delimiter the input so far ends in.
    matched: usize,
    parts: Parts,
}

struct Parts {
    section: Section,
    /// The headers or the value of the current part.
    held: Vec<u8>,
    fields: Map<String, Value>,
    content: bool,
    gap: Option<Gap>,
}

impl Form {
    /// `None` unless the headers announce a form and its boundary.
    pub(super) fn new(headers: &HeaderMap, content: bool) -> Option<Box<Self>> {
        let label = headers.get(CONTENT_TYPE)?.as_bytes();
        let boundary = parameter(after(label, b"multipart/")?, b"boundary=")?;
        (1..=MAX_BOUNDARY).contains(&boundary.len()).then(|| {
            let delimiter = Finder::new(&[b"\r\n--", boundary].concat()).into_owned();
            let parts = Parts { section: Section::Skipping, held: Vec::new(), fields: Map::new(), content, gap: None };
            // The first delimiter needs no line end before it.
            Box::new(Self { delimiter, matched: 2, parts })
        })
    }

    /// Returns whether more is wanted.
    pub(super) fn feed(&mut self, mut input: &[u8]) -> bool {
        let delimiter = self.delimiter.needle();
        if self.matched > 0 {
            let due = &delimiter[self.matched..];
            if let Some(rest) = input.strip_prefix(due) {
                self.parts.next();
                input = rest;
            } else if due.starts_with(input) {
                self.matched += input.len();
                return true;
            } else {
                // Only its first byte is a carriage return, so no other match can have begun inside this one.
                self.parts.take(&delimiter[..self.matched]);
            }
        }
        while let Some(at) = self.delimiter.find(input) {
            self.parts.take(&input[..at]);
            self.parts.next();
            input = &input[at + delimiter.len()..];
        }
        let tail = &input[input.len().saturating_sub(delimiter.len())..];
        let begun = memchr::memrchr(b'\r', tail).map(|at| &tail[at..]).filter(|end| delimiter.starts_with(end));
        self.matched = begun.map_or(0, <[u8]>::len);
        self.parts.take(&input[..input.len() - self.matched]);
        self.parts.section != Section::Closed
    }

    pub(super) fn gap(&self) -> Option<Gap> {
        self.parts.gap.or((self.parts.section != Section::Closed).then_some(Gap::Malformed))
    }

    /// The fields that ended, as the JSON request that says the same. A value that was not kept is an empty object.
    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(&self.parts.fields).unwrap_or_default()
    }
}

impl Parts {
    /// Takes bytes that are not part of a delimiter.
    fn take(&mut self, mut bytes: &[u8]) {
        while let (Section::Head, Some((&byte, rest))) = (self.section, bytes.split_first()) {
            self.held.push(byte);
            bytes = rest;
            if self.held == b"--" {
                self.section = Section::Closed;
            } else if self.held.ends_with(b"\r\n\r\n") {
                self.section = self.open();
                self.held.clear();
            } else if self.held.len() == MAX_HEAD {
                self.give_up(Gap::SizeLimit);
            }
        }
        match self.section {
            Section::Value { limit, .. } if self.held.len() + bytes.len() > limit => self.give_up(Gap::SizeLimit),
            Section::Value { .. } => self.held.extend_from_slice(bytes),
            _ => {}
        }
    }

    fn give_up(&mut self, gap: Gap) {
        self.gap.get_or_insert(gap);
        self.section = Section::Skipping;
    }

    /// What to do with the part whose headers are held.
    fn open(&mut self) -> Section {
        let disposition = self.held.split(|&byte| byte == b'\n').find_map(|line| after(line, b"content-disposition:"));
        let Some((disposition, name)) = disposition.and_then(|line| Some((line, parameter(line, b"name=")?))) else {
            self.gap.get_or_insert(Gap::Malformed);
            return Section::Skipping;
        };
        let name = name.strip_suffix(b"[]").unwrap_or(name);
        let Some(name) = SETTINGS.into_iter().chain(OTHERS).find(|known| known.as_bytes() == name) else {
            return Section::Skipping;
        };
        self.fields.entry(name).or_insert_with(|| Map::new().into());
        match name {
            _ if parameter(disposition, b"filename").is_some() => Section::Skipping,
            PROMPT if self.content => Section::Value { name, limit: MAX_PROMPT },
            _ if SETTINGS.contains(&name) => Section::Value { name, limit: MAX_SETTING },
            _ => Section::Skipping,
        }
    }

    /// A delimiter has passed.
    fn next(&mut self) {
        match mem::replace(&mut self.section, Section::Head) {
            Section::Value { name: "stream", .. } => {
                self.fields.insert("stream".to_owned(), self.held.eq_ignore_ascii_case(b"true").into());
            }
            Section::Value { name, .. } => {
                self.fields.insert(name.to_owned(), String::from_utf8_lossy(&self.held).into());
            }
            Section::Head => self.gap = self.gap.or(Some(Gap::Malformed)),
            Section::Closed => self.section = Section::Closed,
            Section::Skipping => {}
        }
        self.held.clear();
    }
}

/// What follows `start`, which may be in any letter case.
fn after<'a>(text: &'a [u8], start: &[u8]) -> Option<&'a [u8]> {
    let (first, rest) = text.split_at_checked(start.len())?;
    first.eq_ignore_ascii_case(start).then_some(rest)
}

/// The rest of a header's first parameter that begins with `start`, without its quotes.
fn parameter<'a>(header: &'a [u8], start: &[u8]) -> Option<&'a [u8]> {
    let value = header.split(|&byte| byte == b';').skip(1).find_map(|it| after(it.trim_ascii(), start))?;
    Some(value.strip_prefix(b"\"").and_then(|inside| inside.strip_suffix(b"\"")).unwrap_or(value))
}
