//! Reads each result with the format of its reply, and finds out whether the download is a batch's at all.

use http::StatusCode;

use super::{
    BatchResult, ResultId,
    envelope::{self, Contents},
    source::{BatchSource, Layout},
};
use crate::{
    model::Operation,
    wire::{
        Detail, Endpoint, Gap,
        formats::Codec,
        json::{Parser, Value},
        reply::Interpreter,
    },
};

/// A file that starts with more damaged lines than this, or with longer ones, is not a batch's.
const MAX_DOUBTFUL_LINES: usize = 3;
const MAX_DOUBTFUL_BYTES: usize = 256 << 10;

enum Verdict {
    /// With the positions of the damaged lines so far, and the bytes that were skipped in them.
    InDoubt(Vec<u64>, usize),
    Batch,
    OtherFile,
}

/// What lasts from one frame to the next.
pub(super) struct State {
    pub(super) source: BatchSource,
    /// Whether the body is a part of its file.
    pub(super) is_range: bool,
    verdict: Verdict,
    /// Held only inside a result.
    parser: Option<Box<Parser>>,
    position: u64,
    model: Option<String>,
}

impl State {
    pub(super) fn new(source: BatchSource, is_batch: bool, is_range: bool) -> Self {
        let verdict = if is_batch { Verdict::Batch } else { Verdict::InDoubt(Vec::new(), 0) };
        Self { source, is_range, verdict, parser: None, position: 0, model: None }
    }

    pub(super) fn is_batch(&self) -> bool {
        matches!(self.verdict, Verdict::Batch)
    }

    fn needs_proof(&self) -> bool {
        self.source.provider.is_none() && !self.is_batch()
    }

    /// Whether this is the first line of a range. The range before it reports the result that is cut.
    fn is_at_cut_edge(&self) -> bool {
        self.is_range && self.position == 0
    }

    pub(super) fn is_inside_result(&self) -> bool {
        self.parser.as_ref().is_some_and(|parser| !parser.is_done())
    }

    pub(super) fn wants_more(&self) -> bool {
        !matches!(self.verdict, Verdict::OtherFile)
    }
}

/// Takes the pieces of each result, and hands on what it says.
pub(super) struct Results<'a> {
    pub(super) state: &'a mut State,
    pub(super) found: &'a mut dyn FnMut(BatchResult<'_>),
}

impl Results<'_> {
    pub(super) fn wants_more(&self) -> bool {
        self.state.wants_more()
    }

    /// A result that is repeated in a second array has the same position there, and so the same id.
    pub(super) fn start_array(&mut self) {
        self.state.position = 0;
    }

    pub(super) fn name_model(&mut self, model: &[u8]) {
        self.state.model = Value::as_code(model).map(String::from);
    }

    /// Parses on. Once the result has ended or failed, returns the input that is left.
    pub(super) fn part<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        self.state.parser.get_or_insert_with(|| Parser::new(&envelope::SHAPE, false)).feed(input)
    }

    pub(super) fn skip(&mut self, bytes: usize) {
        if let Verdict::InDoubt(_, skipped) = &mut self.state.verdict {
            *skipped += bytes;
            if *skipped > MAX_DOUBTFUL_BYTES {
                self.state.verdict = Verdict::OtherFile;
            }
        }
    }

    /// Reads what was parsed as one result. Returns whether it was whole.
    pub(super) fn end(&mut self) -> bool {
        let Some(mut parser) = self.state.parser.take() else { return false };
        let is_whole = parser.is_done();
        if is_whole {
            self.read(parser.root());
        } else if !self.state.is_at_cut_edge() {
            self.damaged();
        }
        parser.recycle();
        self.state.position += 1;
        is_whole
    }

    fn read(&mut self, result: Value<'_>) {
        match envelope::open(result, self.state.source.layout == Layout::GeminiFile) {
            // Only usage tells a batch on an unknown host from an application's own file of the same shape.
            Contents::Reply(_, reply) if self.state.needs_proof() && !envelope::has_usage(reply) => self.damaged(),
            Contents::NotBilled if self.state.needs_proof() => {}
            Contents::NotAResult if self.state.is_at_cut_edge() => {}
            Contents::Reply(codec, reply) => {
                self.confirm();
                self.read_reply(codec, result, reply);
            }
            Contents::NotBilled => self.confirm(),
            Contents::BareFailure => {}
            Contents::NotAResult if self.state.is_batch() => self.damaged(),
            Contents::NotAResult => self.state.verdict = Verdict::OtherFile,
        }
    }

    fn read_reply(&mut self, codec: &'static Codec, result: Value<'_>, reply: Value<'_>) {
        let endpoint = Endpoint::of_format(codec);
        let mut interpreter = Interpreter::new(&endpoint, StatusCode::OK, Detail::default());
        interpreter.read_document(reply);
        let response = interpreter.finish();
        if codec.operation == Operation::Embeddings {
            // Gemini's batches have a name of their own for this count.
            response.usage.input_tokens = response.usage.input_tokens.or(reply.get("tokenCount").count());
        }
        match response.error {
            Some(_) if !response.has_bill() => return,
            Some(_) => {}
            None => response.forget_zeros(),
        }
        response.batched = true;
        response.model = response.model.take().or_else(|| self.state.model.clone().map(Into::into));
        let id = match (envelope::provider_id(result, reply), envelope::key(result)) {
            (b"", b"") => self.id_at(self.state.position),
            (b"", key) => self.state.source.id.with(&[b"key", key]),
            (id, key) => ResultId::of(&[b"result", id, key]),
        };
        (self.found)(BatchResult::Read { id, operation: codec.operation, format_provider: codec.provider, response });
    }

    fn id_at(&self, position: u64) -> ResultId {
        self.state.source.page.with(&[b"position", &position.to_le_bytes()])
    }

    /// The download has proved to be a batch's, so the damaged lines before this one were results.
    fn confirm(&mut self) {
        if let Verdict::InDoubt(damaged, _) = std::mem::replace(&mut self.state.verdict, Verdict::Batch) {
            damaged.into_iter().for_each(|position| self.miss(position));
        }
    }

    fn damaged(&mut self) {
        match &mut self.state.verdict {
            Verdict::Batch => self.miss(self.state.position),
            Verdict::InDoubt(damaged, _) if damaged.len() < MAX_DOUBTFUL_LINES => damaged.push(self.state.position),
            verdict => *verdict = Verdict::OtherFile,
        }
    }

    fn miss(&mut self, position: u64) {
        // Its id is not that of the result, which a later download may bring whole.
        let id = self.id_at(position).with(&[b"damaged"]);
        (self.found)(BatchResult::Damaged { id, gap: Gap::Malformed });
    }
}
