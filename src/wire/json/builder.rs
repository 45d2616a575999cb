//! Builds a [`Tape`]'s nodes from one punctuation mark at a time.

use std::{mem, ops::Range};

use super::{
    Shape,
    string::is_blob,
    tape::{Kind, Node, Span, Tape, key_bit},
};
use crate::wire::Gap;

/// The most that is kept of a string that is not content. A base64 vector of 6,000 dimensions fits.
const SHORT_STRING: usize = 32 << 10;
const CONTENT_STRING: usize = 16 << 20;
/// The bytes that a document's values may take, without content and with it. Past that, arrays end early.
const BUDGET: isize = 2 << 20;
const CONTENT_BUDGET: isize = 64 << 20;
/// Allowed beyond the budget, so that usage at the end of a huge document is still read.
const RESERVE: isize = 1 << 20;
/// What a mark is charged on top of the text before it.
const MARK_COST: isize = 32;
/// Captured JSON is nested in a message, and common readers stop at 128 levels.
const MAX_DEPTH: usize = 64;

/// A container that has not ended.
#[derive(Clone, Copy)]
struct Level {
    node: u32,
    summary: u64,
    kind: Kind,
    shape: &'static Shape,
}

/// What the parser does after a punctuation mark.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    Read,
    /// Skip to the end of the innermost container.
    Skip,
    /// The same, counting commas.
    Count,
    Done,
    Fail,
}

pub(super) struct Builder {
    pub(super) gap: Option<Gap>,
    /// Where the text after the last mark starts.
    pub(super) piece: usize,
    level: Level,
    outer: Vec<Level>,
    /// The key whose value comes next. It follows a quote, so it starts at zero only if there is none.
    key: Span,
    content: bool,
    /// The bytes left, without the reserve.
    budget: isize,
    /// The start of the last long piece, and how much of it to keep.
    long_piece: (usize, usize),
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            gap: None,
            piece: 0,
            level: Level { node: 0, summary: 0, kind: Kind::Missing, shape: &Shape::All },
            outer: Vec::new(),
            key: Span::EMPTY,
            content: false,
            budget: 0,
            long_piece: (0, 0),
        }
    }

    pub(super) fn reset(&mut self, shape: &'static Shape, content: bool) {
        self.outer.clear();
        self.level = Level { node: 0, summary: 0, kind: Kind::Missing, shape };
        self.budget = if content { CONTENT_BUDGET } else { BUDGET };
        (self.gap, self.piece, self.key, self.content, self.long_piece) = (None, 0, Span::EMPTY, content, (0, 0));
    }

    /// Takes the `marks` of the block at `base` in the tape's text, until one asks for more than reading on. Returns
    /// what it asks for, and the marks from that one on.
    ///
    /// It is not inlined, so that it has the registers to itself and is compiled once for all vector levels.
    #[inline(never)]
    pub(super) fn read(&mut self, tape: &mut Tape, base: usize, mut marks: u64) -> (Next, u64) {
        let (text, nodes) = (tape.text.as_slice(), &mut tape.nodes);
        while marks != 0 {
            let at = base + marks.trailing_zeros() as usize;
            let (start, mark) = (mem::replace(&mut self.piece, at + 1), text[at]);
            let next = match (&text[start..at], mark) {
                // The usual key is taken first, since it needs no trimming.
                ([b'"', key @ .., b'"'], b':') if key.len() < SHORT_STRING - 2 => {
                    self.budget -= key.len() as isize + 2 + MARK_COST;
                    self.name(start, key)
                }
                (piece, _) => {
                    let (start, piece) = self.take_piece(start, piece);
                    self.take_mark(text, nodes, start, piece, mark)
                }
            };
            if next != Next::Read {
                return (next, marks);
            }
            marks &= marks - 1;
        }
        (Next::Read, 0)
    }

    #[inline(always)]
    fn take_mark(&mut self, text: &[u8], nodes: &mut Vec<Node>, start: usize, piece: &[u8], mark: u8) -> Next {
        match (piece, mark) {
            ([], b',') => self.comma(false),
            ([], b'{' | b'[') => self.open(text, nodes, mark),
            ([], b'}' | b']') => self.close(nodes, mark),
            ([_, ..], b',') if self.scalar(nodes, start, piece) => self.comma(true),
            ([b'"', key @ .., b'"'], b':') => self.name(start, key),
            ([_, ..], b'}' | b']') if self.scalar(nodes, start, piece) => self.close(nodes, mark),
            _ => self.fail(Gap::Malformed),
        }
    }

    /// Charges for the text between two marks. Returns it and its start, without white space, and shortened if it is
    /// too long.
    #[inline(always)]
    fn take_piece<'a>(&mut self, start: usize, mut piece: &'a [u8]) -> (usize, &'a [u8]) {
        if piece.len() > SHORT_STRING {
            piece = self.shorten(start, piece);
        }
        self.budget -= piece.len() as isize + MARK_COST;
        if !matches!(piece, [..=b' ', ..] | [.., ..=b' ']) {
            return (start, piece);
        }
        let inside = trimmed(piece);
        (start + inside.start, &piece[inside])
    }

    #[cold]
    fn shorten<'a>(&mut self, start: usize, piece: &'a [u8]) -> &'a [u8] {
        let len = piece.len().min(self.long_piece_limit(start, piece));
        if len == CONTENT_STRING {
            self.gap.get_or_insert(Gap::SizeLimit);
        }
        &piece[..len]
    }

    /// Whether all that will be kept of the current piece is already in `text`.
    #[inline(always)]
    pub(super) fn piece_is_full(&mut self, text: &[u8]) -> bool {
        let len = text.len() - self.piece;
        len > SHORT_STRING && len > self.long_piece_limit(self.piece, &text[self.piece..])
    }

    #[cold]
    fn long_piece_limit(&mut self, start: usize, piece: &[u8]) -> usize {
        if self.long_piece.0 != start {
            let is_content = self.wants_content() && !is_blob(&piece[..SHORT_STRING]);
            self.long_piece = (start, if is_content { CONTENT_STRING } else { SHORT_STRING });
        }
        self.long_piece.1
    }

    #[inline(always)]
    fn wants_content(&self) -> bool {
        self.content && self.budget > 0
    }

    #[inline(always)]
    fn has_key(&self) -> bool {
        self.key.start != 0
    }

    #[cold]
    fn fail(&mut self, gap: Gap) -> Next {
        self.gap.get_or_insert(gap);
        Next::Fail
    }

    #[inline(always)]
    fn name(&mut self, start: usize, key: &[u8]) -> Next {
        if self.has_key() {
            return self.fail(Gap::Malformed);
        }
        self.key = self.note_key(start + 1, key);
        Next::Read
    }

    #[inline(always)]
    pub(super) fn note_key(&mut self, start: usize, key: &[u8]) -> Span {
        self.level.summary |= key_bit(key);
        Span::new(start, start + key.len())
    }

    #[inline(always)]
    pub(super) fn is_in_object(&self) -> bool {
        self.level.kind == Kind::Object
    }

    /// Opens a container for a reader that has taken the key by itself. It gives `Count` for an array of which only the
    /// first element is wanted.
    #[inline(always)]
    pub(super) fn open_member(&mut self, text: &[u8], nodes: &mut Vec<Node>, key: Span, mark: u8) -> Next {
        let next = self.enter(text, nodes, key, mark);
        if mark == b'[' && matches!(self.level.shape, Shape::First) { Next::Count } else { next }
    }

    /// Forgets what has been built.
    pub(super) fn restart(&mut self) {
        self.reset(self.outer.first().unwrap_or(&self.level).shape, self.content);
    }

    #[inline(always)]
    fn scalar(&mut self, nodes: &mut Vec<Node>, start: usize, piece: &[u8]) -> bool {
        let kind = match piece {
            [b'"', ..] => Kind::String,
            _ if piece == b"null" => Kind::Null,
            _ => Kind::Bare,
        };
        self.push(nodes, kind, Span::new(start, start + piece.len()))
    }

    /// Adds a value. Fails unless it has a key just when it is in an object.
    #[inline(always)]
    fn push(&mut self, nodes: &mut Vec<Node>, kind: Kind, inside: Span) -> bool {
        nodes.push(Node { key: self.key, inside, next: nodes.len() as u32 + 1, summary: 0, kind });
        let is_in_place = self.has_key() == (self.level.kind == Kind::Object);
        self.key = Span::EMPTY;
        is_in_place
    }

    #[inline(always)]
    fn open(&mut self, text: &[u8], nodes: &mut Vec<Node>, mark: u8) -> Next {
        if self.has_key() != self.is_in_object() {
            return self.fail(Gap::Malformed);
        }
        let key = mem::replace(&mut self.key, Span::EMPTY);
        self.enter(text, nodes, key, mark)
    }

    #[inline(always)]
    fn enter(&mut self, text: &[u8], nodes: &mut Vec<Node>, key: Span, mark: u8) -> Next {
        let shape = match self.level.shape {
            shape if key.start != 0 => shape.member(&text[key.range()]),
            Shape::List => None,
            shape => Some(shape),
        };
        let (kind, node) = (if mark == b'{' { Kind::Object } else { Kind::Array }, nodes.len());
        nodes.push(Node { key, inside: Span::new(node + 1, node + 1), next: node as u32 + 1, summary: 0, kind });
        let level = Level { node: node as u32, summary: 0, kind, shape: shape.unwrap_or(&Shape::FLAT) };
        self.outer.push(mem::replace(&mut self.level, level));
        match shape {
            Some(Shape::Skip) => Next::Skip,
            None if !self.wants_content() => Next::Skip,
            _ if self.outer.len() > MAX_DEPTH => {
                self.gap.get_or_insert(Gap::DepthLimit);
                Next::Skip
            }
            _ => Next::Read,
        }
    }

    #[inline(always)]
    fn comma(&mut self, is_after_scalar: bool) -> Next {
        let in_array = self.level.kind == Kind::Array;
        if self.budget <= 0 {
            self.gap.get_or_insert(Gap::SizeLimit);
            return if in_array { Next::Skip } else { self.go_on() };
        }
        if in_array && matches!(self.level.shape, Shape::First) {
            self.level.summary = if is_after_scalar { 2 } else { 0 };
            return if is_after_scalar { Next::Count } else { Next::Skip };
        }
        Next::Read
    }

    /// Adds to the length of the array whose commas are being counted.
    pub(super) fn count(&mut self, commas: usize) {
        self.level.summary += commas as u64;
    }

    #[inline(always)]
    fn close(&mut self, nodes: &mut [Node], mark: u8) -> Next {
        if self.has_key() {
            return self.fail(Gap::Malformed);
        }
        match self.close_member(nodes, mark) {
            Some(true) => Next::Done,
            Some(false) => self.go_on(),
            None => self.fail(Gap::Malformed),
        }
    }

    /// Closes a container for a reader that has no key pending. Returns whether it was the root.
    #[inline(always)]
    pub(super) fn close_member(&mut self, nodes: &mut [Node], mark: u8) -> Option<bool> {
        ((mark == b'}') == self.is_in_object()).then(|| self.leave(nodes)).map(|()| self.outer.is_empty())
    }

    #[inline(always)]
    fn go_on(&mut self) -> Next {
        if self.budget <= -RESERVE { self.fail(Gap::SizeLimit) } else { Next::Read }
    }

    #[inline(always)]
    fn leave(&mut self, nodes: &mut [Node]) {
        if let Some(outer) = self.outer.pop() {
            let level = mem::replace(&mut self.level, outer);
            let end = nodes.len() as u32;
            let node = &mut nodes[level.node as usize];
            (node.inside.end, node.next, node.summary) = (end, end, level.summary);
        }
    }

    /// Ends the containers that are still open, so that a broken document gives what it had.
    pub(super) fn seal(&mut self, nodes: &mut [Node]) {
        while !self.outer.is_empty() {
            self.leave(nodes);
        }
    }
}

/// The part of `piece` that is not white space. Inlined, its loops would slow the pieces that have none.
#[inline(never)]
fn trimmed(piece: &[u8]) -> Range<usize> {
    let Some(start) = piece.iter().position(|&byte| byte > b' ') else { return 0..0 };
    start..piece.iter().rposition(|&byte| byte > b' ').map_or(start, |last| last + 1)
}
