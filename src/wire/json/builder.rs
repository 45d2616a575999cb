//! What is kept of a document: its wanted values, in order, and the rules for which those are.

use std::{mem, ops::Range};

use super::Shape;
use crate::wire::Gap;

/// The bytes that a document's values may take, without content and with it. Past that, arrays end early.
const BUDGET: usize = 2 << 20;
const CONTENT_BUDGET: usize = 64 << 20;
/// Allowed beyond the budget, so that usage at the end of a huge document is still read.
const RESERVE: usize = 1 << 20;
/// Captured JSON is nested in a message, and common readers stop at 128 levels.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Missing,
    Null,
    /// A number, a boolean, or any other text that has no quotes.
    Bare,
    String,
    Object,
    Array,
}

/// A range of the text that is kept.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub(super) start: u32,
    pub(super) len: u32,
}

impl Extent {
    pub(super) const NONE: Self = Self::new(0, 0);

    pub(super) const fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    /// A key follows a quote, so it starts at zero only if there is none.
    pub(super) fn is_key(self) -> bool {
        self.start != 0
    }
}

/// A value. Its descendants follow it.
pub(super) struct JsonNode {
    /// Without its quotes.
    pub(super) key: Extent,
    /// A scalar's text. A container has none, and keeps the index of its first descendant as the start.
    pub(super) text: Extent,
    pub(super) descendants: u32,
    /// For an object, the [`key_bit`] of every member; for a [`Shape::First`] array of scalars, its length.
    pub(super) summary: u64,
    pub(super) kind: Kind,
}

impl JsonNode {
    pub(super) const MISSING: Self =
        Self { key: Extent::NONE, text: Extent::NONE, descendants: 0, summary: 0, kind: Kind::Missing };
}

/// A one-bit hash, which answers most look-ups of absent keys without a search.
pub(super) fn key_bit(len: usize, first: u8) -> u64 {
    1 << ((len * 5 + usize::from(first)) % 64)
}

/// What the parser does with the input that comes next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// Look for the first bracket.
    Start,
    Read,
    /// Gather the text up to the next punctuation mark, and take the two.
    Gather,
    /// Skip to the end of the innermost container.
    Skip,
    /// The same, counting commas.
    Count,
    Done,
    Fail,
}

/// A container that has not ended.
#[derive(Clone, Copy)]
struct Container {
    node: u32,
    summary: u64,
    kind: Kind,
    shape: &'static Shape,
}

/// Each `at` is the length of the text that has been kept so far.
pub(super) struct Builder {
    /// The first is the root.
    pub(super) nodes: Vec<JsonNode>,
    pub(super) gap: Option<Gap>,
    /// The key whose value has yet to be gathered.
    pub(super) pending_key: Extent,
    innermost: Container,
    outer: [Container; MAX_DEPTH + 1],
    depth: usize,
    content: bool,
    /// Text that is held only because it was copied ahead is added to this, and so costs nothing.
    pub(super) budget: usize,
}

impl Builder {
    pub(super) fn new() -> Self {
        let innermost = Container { node: 0, summary: 0, kind: Kind::Missing, shape: &Shape::All };
        let (nodes, outer) = (Vec::with_capacity(64), [innermost; MAX_DEPTH + 1]);
        Self { nodes, gap: None, pending_key: Extent::NONE, innermost, outer, depth: 0, content: false, budget: 0 }
    }

    pub(super) fn reset(&mut self, shape: &'static Shape, content: bool) {
        self.nodes.clear();
        (self.depth, self.content) = (0, content);
        (self.innermost.kind, self.innermost.shape, self.gap, self.pending_key) =
            (Kind::Missing, shape, None, Extent::NONE);
        self.budget = if content { CONTENT_BUDGET } else { BUDGET };
    }

    /// The bytes that the document takes here.
    pub(super) fn size(&self, at: usize) -> usize {
        at + size_of_val(self.nodes.as_slice())
    }

    pub(super) fn wants_content(&self, at: usize) -> bool {
        self.content && self.size(at) < self.budget
    }

    pub(super) fn is_in_object(&self) -> bool {
        self.innermost.kind == Kind::Object
    }

    pub(super) fn fail(&mut self, gap: Gap) -> Step {
        self.gap.get_or_insert(gap);
        Step::Fail
    }

    /// Whether `more` bytes of text are sure to fit the budget, even if each is a value.
    pub(super) fn has_room(&self, at: usize, more: usize) -> bool {
        self.size(at) + more * (1 + size_of::<JsonNode>()) < self.budget
    }

    /// Takes any `mark`, and the text before it, which is at `piece` and has no white space around it.
    pub(super) fn take(&mut self, text: &[u8], piece: Extent, mark: u8) -> Step {
        let (at, has_key) = (text.len(), self.pending_key.is_key());
        let is_in_place = has_key == self.is_in_object();
        match (&text[piece.range()], mark) {
            ([b'"', .., b'"'], b':') if !has_key => {
                let start = piece.start as usize + 1;
                self.pending_key = self.key(start, piece.len as usize - 2, text[start]);
                return Step::Read;
            }
            ([], b'{' | b'[') if is_in_place => {
                let key = mem::take(&mut self.pending_key);
                return self.open(at, text, key, mark);
            }
            ([], b',') => {}
            ([], b'}' | b']') if !has_key => {}
            (scalar @ [first, ..], b',' | b'}' | b']') => {
                let bare = if scalar == b"null" { Kind::Null } else { Kind::Bare };
                let key = mem::take(&mut self.pending_key);
                self.push(key, if *first == b'"' { Kind::String } else { bare }, piece);
                if !is_in_place {
                    return self.fail(Gap::Malformed);
                }
            }
            _ => return self.fail(Gap::Malformed),
        }
        let step = match mark {
            b',' if self.size(at) < self.budget => return self.comma(),
            b',' => {
                self.gap.get_or_insert(Gap::SizeLimit);
                if self.is_in_object() { Step::Read } else { Step::Skip }
            }
            _ => self.close(mark),
        };
        if step == Step::Read && self.size(at) >= self.budget + RESERVE { self.fail(Gap::SizeLimit) } else { step }
    }

    pub(super) fn key(&mut self, start: usize, len: usize, first: u8) -> Extent {
        self.innermost.summary |= key_bit(len, first);
        Extent::new(start, len)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Extent, kind: Kind, text: Extent) {
        self.nodes.push(JsonNode { key, text, descendants: 0, summary: 0, kind });
    }

    #[inline(always)]
    pub(super) fn open(&mut self, at: usize, text: &[u8], key: Extent, bracket: u8) -> Step {
        let shape = match self.innermost.shape {
            shape if key.is_key() => shape.member(&text[key.range()]),
            Shape::List => None,
            shape => Some(shape),
        };
        let (node, kind) = (self.nodes.len(), if bracket == b'{' { Kind::Object } else { Kind::Array });
        self.push(key, kind, Extent::new(node + 1, 0));
        self.outer[self.depth] = self.innermost;
        self.depth += 1;
        self.innermost = Container { node: node as u32, summary: 0, kind, shape: shape.unwrap_or(&Shape::FLAT) };
        match shape {
            Some(Shape::Skip) => Step::Skip,
            None if !self.wants_content(at) => Step::Skip,
            _ if self.depth > MAX_DEPTH => {
                self.gap.get_or_insert(Gap::DepthLimit);
                Step::Skip
            }
            _ => Step::Read,
        }
    }

    #[inline(always)]
    pub(super) fn comma(&mut self) -> Step {
        if self.is_in_object() || !matches!(self.innermost.shape, Shape::First) {
            return Step::Read;
        }
        let has_scalars = self.nodes.get(self.innermost.node as usize + 1).is_some_and(|first| first.text.len > 0);
        self.innermost.summary = if has_scalars { 2 } else { 0 };
        if has_scalars { Step::Count } else { Step::Skip }
    }

    /// Adds to the length of the array whose commas are being counted.
    pub(super) fn count(&mut self, commas: usize) {
        self.innermost.summary += commas as u64;
    }

    #[inline(always)]
    pub(super) fn close(&mut self, bracket: u8) -> Step {
        if (bracket == b'}') != self.is_in_object() {
            return self.fail(Gap::Malformed);
        }
        self.leave();
        if self.depth == 0 { Step::Done } else { Step::Read }
    }

    #[inline(always)]
    fn leave(&mut self) {
        let (position, last) = (self.innermost.node as usize, self.nodes.len() - 1);
        let node = &mut self.nodes[position];
        (node.descendants, node.summary) = ((last - position) as u32, self.innermost.summary);
        self.depth -= 1;
        self.innermost = self.outer[self.depth];
    }

    /// Ends the containers that are still open, so that a broken document gives what it had.
    pub(super) fn seal(&mut self) {
        while self.depth > 0 {
            self.leave();
        }
    }
}
