use std::{cell::Cell, mem};

use fearless_simd::{Level, Simd, dispatch};

use super::{
    Shape, Value,
    builder::{Builder, Extent, Step},
    scan::{Block, Depth, Strings, quiet_run, string_run},
    string::is_blob,
    usual,
};
use crate::wire::Gap;

/// Twice the largest embeddings reply that OpenAI allows.
const MAX_DOCUMENT: usize = 256 << 20;
/// A parser that kept more than this is freed and not reused.
const MAX_SPARE: usize = 384 << 10;
/// The most that is kept of a string that is not content. A base64 vector of 6,000 dimensions fits.
const SHORT_STRING: usize = 32 << 10;
const CONTENT_STRING: usize = 16 << 20;
/// How much input is copied at a time, before it is known to be wanted. Of a long document most is skipped, unless its
/// content is wanted, so there a quarter of this is copied.
const WINDOW: usize = 8 << 10;

thread_local! {
    /// Parsers belong to the thread between documents, so an event allocates nothing and an idle stream holds nothing.
    /// The second is for JSON inside a string.
    static SPARE: [Cell<Option<Box<Parser>>>; 2] = const { [Cell::new(None), Cell::new(None)] };
}

/// Parses a document that is in memory for `read`, which is also told whether the document is whole.
pub(in crate::wire) fn parse<T>(
    data: &[u8],
    shape: &'static Shape,
    content: bool,
    read: impl FnOnce(Value<'_>, bool) -> T,
) -> T {
    let mut parser = Parser::new(shape, content);
    let is_whole = parser.feed(data).is_some() && parser.is_done();
    let result = read(parser.root(), is_whole);
    parser.recycle();
    result
}

/// Reads one JSON object or array. However the input is cut, the result is the same.
pub(in crate::wire) struct Parser {
    /// The input, without what was skipped and the ends of strings that are too long.
    pub(super) text: Vec<u8>,
    pub(super) builder: Builder,
    step: Step,
    place: Place,
}

/// What the input that comes next is in the middle of.
#[derive(Default)]
struct Place {
    /// The bytes that came before it.
    offset: usize,
    strings: Strings,
    skipped: Depth,
    /// How much has been gathered since the last mark, and once that is long, the most that will be.
    gathered: usize,
    limit: Option<usize>,
}

impl Parser {
    /// A parser that keeps what `shape` names, and with `content` all else too.
    pub(in crate::wire) fn new(shape: &'static Shape, content: bool) -> Box<Self> {
        let spare = SPARE.try_with(|spare| spare.iter().find_map(Cell::take)).ok().flatten();
        let mut parser = spare.unwrap_or_else(|| {
            let text = Vec::with_capacity(2048);
            Box::new(Self { text, builder: Builder::new(), step: Step::Start, place: Place::default() })
        });
        parser.text.clear();
        parser.builder.reset(shape, content);
        (parser.step, parser.place) = (Step::Start, Place::default());
        parser
    }

    /// Leaves the buffers for this thread's next document.
    pub(in crate::wire) fn recycle(self: Box<Self>) {
        if self.kept() <= MAX_SPARE {
            let _ = SPARE.try_with(|[first, second]| first.replace(Some(self)).map(|other| second.set(Some(other))));
        }
    }

    /// Reads on. Once the document has ended or failed, returns the input that is left.
    pub(in crate::wire) fn feed<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let (allowed, mut at) = (&input[..input.len().min(MAX_DOCUMENT - self.place.offset)], 0);
        self.place.offset += allowed.len();
        loop {
            (at, self.step) = match self.step {
                Step::Done | Step::Fail => return Some(&input[at..]),
                _ if at == input.len() => return None,
                _ if at == allowed.len() => (at, self.builder.fail(Gap::SizeLimit)),
                Step::Start if Self::is_padding(input[at]) => (at + 1, Step::Start),
                Step::Start if !matches!(input[at], b'{' | b'[') => (at, self.builder.fail(Gap::Malformed)),
                Step::Start | Step::Read => self.read(allowed, at),
                Step::Gather => self.gather(allowed, at),
                step @ (Step::Skip | Step::Count) => self.skip(allowed, at, step),
            };
        }
    }

    /// White space, or part of a byte-order mark.
    pub(in crate::wire) fn is_padding(byte: u8) -> bool {
        matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF)
    }

    /// Whether the closing bracket has passed.
    pub(in crate::wire) fn is_done(&self) -> bool {
        self.step == Step::Done
    }

    /// Whether the document has begun, and more of it is due.
    pub(in crate::wire) fn is_midway(&self) -> bool {
        !matches!(self.step, Step::Start | Step::Done | Step::Fail)
    }

    pub(in crate::wire) fn gap(&self) -> Option<Gap> {
        self.place.skipped.exceeded.then_some(Gap::DepthLimit).or(self.builder.gap)
    }

    /// The document, as far as it was read. Nothing may be fed after this.
    pub(in crate::wire) fn root(&mut self) -> Value<'_> {
        self.builder.seal();
        Value::root(self)
    }

    /// The bytes that the document takes here.
    pub(super) fn kept(&self) -> usize {
        self.builder.size(self.text.len())
    }

    fn read(&mut self, input: &[u8], at: usize) -> (usize, Step) {
        let (start, rest) = (self.text.len(), &input[at..]);
        let is_dense = rest.len() <= WINDOW || self.builder.wants_content(start);
        let window = &rest[..rest.len().min(if is_dense { WINDOW } else { WINDOW / 4 })];
        if self.builder.pending_key.is_key() || !self.builder.has_room(start, window.len()) {
            return (at, Step::Gather);
        }
        self.text.extend_from_slice(window);
        self.text.extend_from_slice(&[0; usual::PADDING]);
        let mut from = 0;
        loop {
            let Err((end, step)) =
                dispatch!(Level::new(), simd => usual::read(simd, &self.text, start + from, &mut self.builder));
            let kept = window.len().min(end - start);
            let (next, step) = if step == Step::Skip { self.skip(input, at + kept, step) } else { (at + kept, step) };
            from = next - at;
            // Early in a document, it is cheaper to leave what was skipped in the text than to copy the rest again.
            if step != Step::Read || from >= window.len() || start > WINDOW {
                self.text.truncate(start + kept);
                return (next, step);
            }
            self.builder.budget += from - kept;
        }
    }

    /// Takes what is unusual, long, or cut by the end of a frame.
    fn gather(&mut self, input: &[u8], at: usize) -> (usize, Step) {
        let end = dispatch!(Level::new(), simd => next_mark(simd, input, at, &mut self.place.strings));
        self.keep(&input[at..end]);
        let Some(&mark) = input.get(end) else { return (end, Step::Gather) };
        let Self { text, builder, place, .. } = self;
        let gathered = text[text.len() - mem::take(&mut place.gathered)..].iter();
        let start = text.len() - gathered.len() + gathered.take_while(|&&byte| byte <= b' ').count();
        let len = text[start..].iter().rposition(|&byte| byte > b' ').map_or(0, |last| last + 1);
        (place.strings, place.limit) = Default::default();
        text.push(mark);
        (end + 1, builder.take(text, Extent::new(start, len), mark))
    }

    /// Adds to what has been gathered, as far as there is room.
    fn keep(&mut self, mut more: &[u8]) {
        let Self { text, builder, place, .. } = self;
        loop {
            let (kept, rest) = more.split_at(more.len().min(place.limit.unwrap_or(SHORT_STRING) - place.gathered));
            text.extend_from_slice(kept);
            (place.gathered, more) = (place.gathered + kept.len(), rest);
            if place.gathered == CONTENT_STRING {
                builder.gap.get_or_insert(Gap::SizeLimit);
            }
            if more.is_empty() || place.limit.is_some() {
                return;
            }
            let start = text.len() - SHORT_STRING;
            let is_content = builder.wants_content(start) && !is_blob(&text[start..]);
            place.limit = Some(if is_content { CONTENT_STRING } else { SHORT_STRING });
        }
    }

    /// Passes over input, up to the bracket that ends the innermost container.
    fn skip(&mut self, input: &[u8], at: usize, step: Step) -> (usize, Step) {
        dispatch!(Level::new(), simd => self.skip_blocks(simd, input, at, step))
    }

    #[inline(always)]
    fn skip_blocks<S: Simd>(&mut self, simd: S, input: &[u8], mut at: usize, step: Step) -> (usize, Step) {
        /// A string that fills the block from this byte on is likely to go on for long.
        const LONG_FROM: u32 = 40;
        let (mut strings, mut depth) = (self.place.strings, self.place.skipped);
        while at < input.len() {
            let block = Block::at(simd, input, at);
            let (outside, (opening, closing)) = (strings.outside(block), block.brackets());
            let end = depth.follow(opening & outside, closing & outside);
            if step == Step::Count {
                let commas = block.find(b',') & outside & end.unwrap_or(0).wrapping_sub(1);
                self.builder.count(commas.count_ones() as usize);
            }
            if let Some(end) = end {
                (self.place.strings, self.place.skipped) = (Strings::default(), depth);
                return (at + end.trailing_zeros() as usize, Step::Read);
            }
            at += block.len();
            if outside >> LONG_FROM == 0 {
                at = string_run(simd, input, at, &mut strings);
            } else if outside == u64::MAX && strings.escape == 0 {
                let numbers = &input[at..at + quiet_run::<S, false>(simd, &input[at..])];
                at += numbers.len();
                if step == Step::Count {
                    self.builder.count(memchr::memchr_iter(b',', numbers).count());
                }
            }
        }
        (self.place.strings, self.place.skipped) = (strings, depth);
        (at, step)
    }
}

/// The offset of the next bracket, comma or colon outside strings, or else the length of `input`.
#[inline(always)]
fn next_mark<S: Simd>(simd: S, input: &[u8], mut at: usize, strings: &mut Strings) -> usize {
    while at < input.len() {
        let block = Block::at(simd, input, at);
        let marks = strings.outside(block) & block.punctuation();
        if marks != 0 {
            return at + marks.trailing_zeros() as usize;
        }
        at += block.len();
        if strings.inside != 0 {
            at = string_run(simd, input, at, strings);
        }
    }
    at
}
