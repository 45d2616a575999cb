//! What is kept of a document: its wanted values, in order.

use std::ops::Range;

pub(super) struct Tape {
    /// The blocks of input that hold something wanted.
    pub(super) text: Vec<u8>,
    /// The first is the root.
    pub(super) nodes: Vec<Node>,
}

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

/// A range of [`Tape::text`] or of [`Tape::nodes`].
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    pub(super) const EMPTY: Self = Self { start: 0, end: 0 };

    #[inline(always)]
    pub(super) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline(always)]
    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        (self.end - self.start) as usize
    }
}

/// A value. Its descendants follow it.
#[derive(Clone, Copy)]
pub(super) struct Node {
    /// Without its quotes.
    pub(super) key: Span,
    /// A scalar's text, or a container's descendants.
    pub(super) inside: Span,
    /// The index after its last descendant.
    pub(super) next: u32,
    /// For an object, the [`key_bit`] of every member; for a [`Shape::First`](super::Shape::First) array of scalars,
    /// its length.
    pub(super) summary: u64,
    pub(super) kind: Kind,
}

impl Node {
    pub(super) const MISSING: Self =
        Self { key: Span::EMPTY, inside: Span::EMPTY, next: 0, summary: 0, kind: Kind::Missing };
}

/// A one-bit hash, which answers most look-ups of absent keys without a search.
#[inline(always)]
pub(super) fn key_bit(key: &[u8]) -> u64 {
    1 << ((key.len() * 5 + usize::from(key.first().copied().unwrap_or(0))) % 64)
}
