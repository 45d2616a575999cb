use std::cell::Cell;

use fearless_simd::{Level, Simd, dispatch};
use memchr::memchr_iter;

use super::{
    Shape, Value,
    builder::{Builder, Next},
    scan::{BLOCK, Block, Depth, Strings},
    skip::{quiet_run, skip_blocks, string_run},
    tape::Tape,
    whole,
};
use crate::wire::Gap;

/// Twice the largest embeddings reply that OpenAI allows.
const MAX_DOCUMENT: usize = 256 << 20;
/// A parser that kept more than this is freed and not reused.
const MAX_SPARE: usize = 384 << 10;

thread_local! {
    /// Parsers belong to the thread between documents, so an event allocates nothing and an idle stream holds nothing.
    /// The second is for JSON inside a string.
    static SPARE: [Cell<Option<Box<Parser>>>; 2] = const { [Cell::new(None), Cell::new(None)] };
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Before,
    Inside,
    Done,
    Failed,
}

/// Reads one JSON object or array. However the input is cut, the result is the same.
pub(in crate::wire) struct Parser {
    tape: Tape,
    builder: Builder,
    stage: Stage,
    strings: Strings,
    skipped: Depth,
    counting: bool,
    allowance: usize,
}

impl Parser {
    /// A parser that keeps what `shape` names, and with `content` all else too.
    pub(in crate::wire) fn new(shape: &'static Shape, content: bool) -> Box<Self> {
        let spare = SPARE.try_with(|spare| spare.iter().find_map(Cell::take)).ok().flatten();
        let mut parser = spare.unwrap_or_else(Self::allocate);
        parser.tape.text.clear();
        parser.tape.nodes.clear();
        parser.builder.reset(shape, content);
        (parser.strings, parser.skipped, parser.counting) = Default::default();
        (parser.stage, parser.allowance) = (Stage::Before, MAX_DOCUMENT);
        parser
    }

    #[cold]
    fn allocate() -> Box<Self> {
        let tape = Tape { text: Vec::with_capacity(2048), nodes: Vec::with_capacity(64) };
        let (builder, (strings, skipped)) = (Builder::new(), Default::default());
        Box::new(Self { tape, builder, stage: Stage::Before, strings, skipped, counting: false, allowance: 0 })
    }

    /// Leaves the buffers for this thread's next document.
    pub(in crate::wire) fn recycle(self: Box<Self>) {
        if self.kept() <= MAX_SPARE {
            let _ = SPARE.try_with(|[first, second]| {
                if let Some(other) = first.replace(Some(self)) {
                    second.set(Some(other));
                }
            });
        }
    }

    /// Reads on. Once the document has ended or failed, returns the input that is left.
    pub(in crate::wire) fn feed<'a>(&mut self, mut input: &'a [u8]) -> Option<&'a [u8]> {
        if self.stage == Stage::Before {
            input = &input[input.iter().position(|&byte| !Self::is_padding(byte))?..];
            self.stage = if matches!(input[0], b'{' | b'[') { Stage::Inside } else { self.fail(Gap::Malformed) };
            let may_be_whole = input.len() <= whole::MAX_LEN && matches!(input.trim_ascii_end(), [b'{', .., b'}']);
            if may_be_whole && let Some(end) = self.read_whole(input) {
                self.stage = Stage::Done;
                return Some(&input[end..]);
            }
        }
        if self.stage != Stage::Inside {
            return Some(input);
        }
        let allowed = &input[..input.len().min(self.allowance)];
        self.allowance -= allowed.len();
        match dispatch!(Level::new(), simd => self.scan(simd, allowed)) {
            Some(end) => Some(&input[end..]),
            None if self.allowance == 0 => {
                self.stage = self.fail(Gap::SizeLimit);
                Some(&input[allowed.len()..])
            }
            None => None,
        }
    }

    fn read_whole(&mut self, input: &[u8]) -> Option<usize> {
        let Self { tape: Tape { text, nodes }, builder, .. } = self;
        text.extend_from_slice(input);
        text.extend_from_slice(&[0; whole::PADDING]);
        let end = dispatch!(Level::new(), simd => whole::read(simd, builder, text, nodes));
        if end.is_none() {
            text.clear();
            nodes.clear();
            builder.restart();
        }
        end
    }

    /// White space, or part of a byte-order mark.
    pub(in crate::wire) fn is_padding(byte: u8) -> bool {
        matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF)
    }

    /// Whether the closing bracket has passed.
    pub(in crate::wire) fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// Whether the document has begun, and more of it is due.
    pub(in crate::wire) fn is_midway(&self) -> bool {
        self.stage == Stage::Inside
    }

    pub(in crate::wire) fn gap(&self) -> Option<Gap> {
        self.skipped.exceeded.then_some(Gap::DepthLimit).or(self.builder.gap)
    }

    /// The document, as far as it was read. Nothing may be fed after this.
    pub(in crate::wire) fn root(&mut self) -> Value<'_> {
        self.builder.seal(&mut self.tape.nodes);
        Value::root(&self.tape)
    }

    /// The bytes that the document takes here.
    pub(super) fn kept(&self) -> usize {
        self.tape.text.len() + size_of_val(self.tape.nodes.as_slice())
    }

    #[cfg(test)]
    pub(super) fn was_read_whole(&self) -> bool {
        self.is_done() && self.builder.piece == 0
    }

    fn fail(&mut self, gap: Gap) -> Stage {
        self.builder.gap.get_or_insert(gap);
        Stage::Failed
    }

    /// Returns the offset after the last byte of the document, if that is in `input`.
    #[inline(always)]
    fn scan<S: Simd>(&mut self, simd: S, input: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            let mut is_full = false;
            if self.skipped.open > 0 && self.counting {
                at += self.count_numbers(simd, &input[at..]);
            } else if self.skipped.open > 0 {
                at += skip_blocks(simd, &input[at..], &mut self.strings, &mut self.skipped);
            } else if self.tape.text.len() - self.builder.piece >= BLOCK {
                is_full = self.builder.piece_is_full(&self.tape.text);
                at = self.read_long_string(simd, input, at, is_full);
            }
            if at == input.len() {
                return None;
            }
            let block = Block::at(simd, input, at);
            if let Some(end) = self.read_block(block, &input[at..], is_full) {
                return Some(at + end);
            }
            at += block.len();
        }
    }

    /// Passes over some of an array whose length is wanted.
    #[inline(always)]
    fn count_numbers<S: Simd>(&mut self, simd: S, input: &[u8]) -> usize {
        let len = if self.strings.inside | self.strings.escape == 0 { quiet_run(simd, input) } else { 0 };
        self.builder.count(memchr_iter(b',', &input[..len]).count());
        len
    }

    /// Passes over some of a string that has filled a block already, and keeps that unless enough has been kept.
    /// Returns where it stopped.
    #[inline(always)]
    fn read_long_string<S: Simd>(&mut self, simd: S, input: &[u8], at: usize, piece_is_full: bool) -> usize {
        /// How far to go before asking again whether the piece is full.
        const STRIDE: usize = 4096;
        if self.strings.inside == 0 {
            return at;
        }
        let input = if piece_is_full { input } else { &input[..input.len().min(at + STRIDE)] };
        let end = string_run(simd, input, at, &mut self.strings);
        if !piece_is_full {
            self.tape.text.extend_from_slice(&input[at..end]);
        }
        end
    }

    #[inline(always)]
    fn read_block<S: Simd>(&mut self, block: Block<S>, bytes: &[u8], piece_is_full: bool) -> Option<usize> {
        let mut marks = self.strings.outside(block) & block.punctuation();
        let base = self.tape.text.len();
        if self.skipped.open > 0 {
            marks = self.skip(block, base, marks)?;
        } else if piece_is_full && marks == 0 {
            return None;
        }
        match bytes.first_chunk::<BLOCK>() {
            Some(whole) => self.tape.text.extend_from_slice(whole),
            None => self.keep_last(bytes),
        }
        loop {
            let (next, unread) = self.builder.read(&mut self.tape, base, marks);
            match next {
                Next::Read => return None,
                Next::Skip | Next::Count => (self.skipped.open, self.counting) = (1, next == Next::Count),
                Next::Done | Next::Fail => {
                    self.stage = if next == Next::Done { Stage::Done } else { Stage::Failed };
                    return Some(unread.trailing_zeros() as usize + 1);
                }
            }
            marks = self.skip(block, base, unread & (unread - 1))?;
        }
    }

    /// Kept apart, or the compiler would copy whole blocks with this same call, and not with two instructions.
    #[inline(never)]
    fn keep_last(&mut self, bytes: &[u8]) {
        self.tape.text.extend_from_slice(bytes);
    }

    /// Drops the `marks` before the bracket that ends the skipped container, if that is in this block.
    #[inline(always)]
    fn skip<S: Simd>(&mut self, block: Block<S>, base: usize, marks: u64) -> Option<u64> {
        let (opening, closing) = block.brackets();
        let end = self.skipped.follow(opening & marks, closing & marks);
        let before_end = end.unwrap_or(0).wrapping_sub(1);
        if self.counting {
            self.builder.count((block.find(b',') & marks & before_end).count_ones() as usize);
        }
        self.builder.piece = base + end?.trailing_zeros() as usize;
        Some(marks & !before_end)
    }
}
