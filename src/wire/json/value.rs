use std::{borrow::Cow, iter, str};

use super::{
    Parser,
    builder::{Extent, JsonNode, Kind, key_bit},
    string::{OMITTED, to_text},
};
use crate::model::{Text, shared_name, without_uri_secrets};

/// The longest model name, tool name or setting that is recorded.
const MAX_NAME: usize = 256;
/// The longest id. Some gateways wrap their own state in one.
const MAX_ID: usize = 1024;
const MAX_CODE: usize = 64;
/// How many members a look-up tries. It keeps the time linear whatever an object holds.
const MAX_SEARCH: usize = 256;

/// A value in a parsed document, or the absence of one.
///
/// Every accessor gives "nothing" for a missing value or a wrong type, so look-ups chain without checks. A container
/// that the parser skipped is there, but empty.
#[derive(Clone, Copy)]
pub(in crate::wire) struct Value<'a> {
    parser: &'a Parser,
    node: &'a JsonNode,
}

impl<'a> Value<'a> {
    pub(super) fn root(parser: &'a Parser) -> Self {
        Self { parser, node: parser.builder.nodes.first().unwrap_or(&JsonNode::MISSING) }
    }

    /// A value that is not there.
    pub(in crate::wire) fn missing(self) -> Self {
        Self { node: &JsonNode::MISSING, ..self }
    }

    /// A scalar as it was written; empty for anything else.
    pub(in crate::wire) fn literal(self) -> &'a [u8] {
        self.text_at(self.node.text)
    }

    fn text_at(self, extent: Extent) -> &'a [u8] {
        &self.parser.text[extent.range()]
    }

    fn descendants(self) -> &'a [JsonNode] {
        match self.node.descendants {
            0 => &[],
            len => &self.parser.builder.nodes[Extent { len, ..self.node.text }.range()],
        }
    }

    #[inline]
    fn children(self, kind: Kind) -> impl Iterator<Item = Self> {
        let mut nodes = if self.node.kind == kind { self.descendants() } else { &[] }.iter();
        iter::from_fn(move || {
            let node = nodes.next()?;
            if let Some(last) = node.descendants.checked_sub(1) {
                nodes.nth(last as usize);
            }
            Some(Self { node, ..self })
        })
    }

    /// An object's members. Keys are as they were written: escapes are not decoded.
    pub(in crate::wire) fn members(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        self.children(Kind::Object).map(move |child| (self.text_at(child.node.key), child))
    }

    pub(in crate::wire) fn has_members(self) -> bool {
        self.is_object() && self.node.descendants > 0
    }

    /// An object's first member of this name.
    #[inline(always)]
    pub(in crate::wire) fn get(self, key: &str) -> Self {
        let key = key.as_bytes();
        if self.node.summary & key_bit(key.len(), key[0]) == 0 { self.missing() } else { self.search(key) }
    }

    fn search(self, key: &[u8]) -> Self {
        for child in self.children(Kind::Object).take(MAX_SEARCH) {
            if child.node.key.len as usize == key.len() && self.text_at(child.node.key) == key {
                return Self { node: child.node, ..self };
            }
        }
        self.missing()
    }

    /// The members of these names, found in one pass.
    #[inline(always)]
    pub(in crate::wire) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut found = [self.missing(); N];
        for (key, value) in self.members() {
            if let Some(place) = keys.iter().position(|wanted| wanted.as_bytes() == key) {
                found[place] = found[place].or(value);
            }
        }
        found
    }

    /// The first of these members that is there and not `null`.
    #[inline(always)]
    pub(in crate::wire) fn any<const N: usize>(self, keys: [&str; N]) -> Self {
        for key in keys {
            let value = self.get(key);
            if value.exists() {
                return value;
            }
        }
        self.missing()
    }

    /// Whether one of these members is there and not `null`.
    #[inline(always)]
    pub(in crate::wire) fn has<const N: usize>(self, keys: [&str; N]) -> bool {
        self.any(keys).exists()
    }

    /// This value, or `other` if it is missing or `null`.
    pub(in crate::wire) fn or(self, other: Self) -> Self {
        if self.exists() { self } else { other }
    }

    /// An array's elements.
    #[inline]
    pub(in crate::wire) fn items(self) -> impl Iterator<Item = Self> {
        self.children(Kind::Array)
    }

    /// An array's elements, or else the value itself: many fields take one thing or a list.
    pub(in crate::wire) fn one_or_many(self) -> impl Iterator<Item = Self> {
        self.items().chain((self.exists() && !self.is_array()).then_some(self))
    }

    pub(in crate::wire) fn first(self) -> Self {
        self.items().next().unwrap_or(self.missing())
    }

    /// The length of an array of numbers that was read with [`Shape::First`](super::Shape::First).
    pub(in crate::wire) fn vector_len(self) -> Option<u64> {
        self.first().float().map(|_| self.node.summary.max(1))
    }

    /// About how many bytes a copy of it would take.
    pub(in crate::wire) fn size(self) -> usize {
        let size = |node: &JsonNode| (node.key.len + node.text.len) as usize + size_of::<JsonNode>();
        if self.node.kind == Kind::Missing { 0 } else { self.descendants().iter().chain([self.node]).map(size).sum() }
    }

    /// Whether it is there and not `null`.
    pub(in crate::wire) fn exists(self) -> bool {
        !matches!(self.node.kind, Kind::Missing | Kind::Null)
    }

    pub(in crate::wire) fn is_object(self) -> bool {
        self.node.kind == Kind::Object
    }

    pub(in crate::wire) fn is_array(self) -> bool {
        self.node.kind == Kind::Array
    }

    pub(in crate::wire) fn is_string(self) -> bool {
        self.node.kind == Kind::String
    }

    /// Whether it is a string that was short enough to keep.
    pub(in crate::wire) fn is_whole_string(self) -> bool {
        // One that was cut can end in a quote too, but in one that is escaped.
        let [b'"', inside @ .., b'"'] = self.literal() else { return false };
        inside.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0
    }

    pub(in crate::wire) fn bool(self) -> Option<bool> {
        match self.literal() {
            b"true" => Some(true),
            b"false" => Some(false),
            _ => None,
        }
    }

    /// The inside of a string, still escaped and not validated; empty for anything else.
    #[inline]
    pub(in crate::wire) fn bytes(self) -> &'a [u8] {
        match if self.is_string() { self.literal() } else { &[] } {
            // A string that was too long to keep has lost its closing quote.
            [_, inside @ .., b'"'] | [_, inside @ ..] => inside,
            [] => &[],
        }
    }

    /// A piece of streamed text. Some servers send a piece that is all digits as a number.
    pub(in crate::wire) fn piece(self) -> &'a [u8] {
        match self.literal() {
            number @ [b'0'..=b'9' | b'-', ..] if self.float().is_some() => number,
            _ => self.bytes(),
        }
    }

    /// A whole number from zero to `i64::MAX`, the range of an attribute. `28.0` and `"28"` count too.
    #[inline(always)]
    pub(in crate::wire) fn count(self) -> Option<u64> {
        if self.exists() { self.parse_count() } else { None }
    }

    #[inline]
    fn parse_count(self) -> Option<u64> {
        digits(self.literal()).or_else(|| self.integer()?.try_into().ok())
    }

    #[inline(never)]
    pub(in crate::wire) fn integer(self) -> Option<i64> {
        let exact = |float: &f64| float.fract() == 0.0 && float.abs() < 9e15;
        self.number()?.parse().ok().or_else(|| self.float().filter(exact).map(|float| float as i64))
    }

    pub(in crate::wire) fn float(self) -> Option<f64> {
        match self.literal() {
            [] => None,
            // A setting such as 0.7 is one division of two exact numbers, which rounds as the library does.
            [whole @ b'0'..=b'9', b'.', tenths @ b'0'..=b'9'] => {
                Some(f64::from((whole - b'0') * 10 + (tenths - b'0')) / 10.0)
            }
            _ => self.number()?.parse().ok().filter(|float: &f64| float.is_finite()),
        }
    }

    /// Protobuf's JSON form puts large numbers in quotes.
    fn number(self) -> Option<&'a str> {
        str::from_utf8(if self.is_string() { self.bytes() } else { self.literal() }).ok()
    }

    /// A string that is content.
    pub(in crate::wire) fn text(self) -> Option<Text> {
        self.is_string().then(|| to_text(self.bytes()))
    }

    /// Some servers take bare base64 in place of a URL. It has no colon, and so no scheme.
    pub(in crate::wire) fn has_scheme(self) -> bool {
        self.bytes().iter().take(32).any(|&byte| byte == b':')
    }

    /// A string that is a URI, without inline media and the parts that can hold a credential.
    pub(in crate::wire) fn uri(self) -> Option<Text> {
        let text = self.text()?;
        let uri = without_uri_secrets(&text.to_plain());
        Some(if uri.starts_with("data:") { format!("{uri},{OMITTED}") } else { uri }.into())
    }

    /// A string that names something, unless it is empty or too long.
    pub(in crate::wire) fn name(self) -> Option<String> {
        self.short_string(MAX_NAME)
    }

    /// A [name](Self::name) that many calls share, such as a model's.
    pub(in crate::wire) fn label(self) -> Option<Cow<'static, str>> {
        shared_name(self.bytes()).map(Cow::Borrowed).or_else(|| self.name().map(Cow::Owned))
    }

    /// A string that identifies something, unless it is empty or too long.
    pub(in crate::wire) fn id(self) -> Option<String> {
        self.short_string(MAX_ID)
    }

    fn short_string(self, limit: usize) -> Option<String> {
        let bytes = self.bytes();
        if bytes.is_empty() || bytes.len() > limit {
            return None;
        }
        // The copy is aligned, which makes it quicker to check than the original.
        match String::from_utf8(bytes.to_vec()) {
            Ok(plain) if memchr::memchr(b'\\', bytes).is_none() => Some(plain),
            _ => Some(to_text(bytes).to_plain().into_owned()),
        }
    }

    /// A string that is one short word, and so cannot be prose that quotes a prompt.
    pub(in crate::wire) fn code(self) -> Option<&'a str> {
        Self::as_code(self.bytes())
    }

    /// The same check, for text that is not from a document.
    pub(in crate::wire) fn as_code(bytes: &[u8]) -> Option<&str> {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
        let is_word = (1..=MAX_CODE).contains(&bytes.len()) && bytes.iter().all(is_allowed);
        is_word.then(|| str::from_utf8(bytes).ok())?
    }
}

fn digits(text: &[u8]) -> Option<u64> {
    if !(1..=18).contains(&text.len()) {
        return None;
    }
    text.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0')))
}
