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
        Detail, Endpoint,
        formats::Codec,
        json::{Parser, Value},
        reply::Interpreter,
    },
};

/// A file that starts with more damaged lines than this, or with longer ones, is not a batch's.
const MAX_DOUBTFUL_LINES: usize = 3;
const MAX_DOUBTFUL_BYTES: usize = 256 << 10;

/// What the download has proved to be.
enum Identity {
    /// With the positions of the damaged lines so far, and the bytes that were skipped in them.
    InDoubt(Vec<u64>, usize),
    Batch,
    OtherFile,
}

/// Is given each result that may have been billed.
pub(super) type Found<'a> = &'a mut dyn FnMut(BatchResult<'_>);

/// Takes the pieces of each result, and hands on what it says.
pub(super) struct Results {
    pub(super) source: BatchSource,
    /// Whether the body is a part of its file.
    pub(super) is_range: bool,
    identity: Identity,
    /// Held only inside a result.
    parser: Option<Box<Parser>>,
    position: u64,
    model: Option<String>,
}

impl Results {
    pub(super) fn new(source: BatchSource, is_batch: bool, is_range: bool) -> Self {
        let identity = if is_batch { Identity::Batch } else { Identity::InDoubt(Vec::new(), 0) };
        Self { source, is_range, identity, parser: None, position: 0, model: None }
    }

    pub(super) fn is_batch(&self) -> bool {
        matches!(self.identity, Identity::Batch)
    }

    fn needs_proof(&self) -> bool {
        self.source.provider.is_none() && !self.is_batch()
    }

    /// Whether this is the first line of a range. The range before it reports the result that is cut.
    fn is_at_cut_edge(&self) -> bool {
        self.is_range && self.position == 0
    }

    pub(super) fn is_inside_result(&self) -> bool {
        self.parser.is_some()
    }

    pub(super) fn wants_more(&self) -> bool {
        !matches!(self.identity, Identity::OtherFile)
    }

    /// A result that is repeated in a second array has the same position there, and so the same id.
    pub(super) fn start_array(&mut self) {
        self.position = 0;
    }

    pub(super) fn name_model(&mut self, model: &[u8]) {
        self.model = Value::as_code(model).map(String::from);
    }

    /// Parses on. Once the result has ended or failed, returns the input that is left.
    pub(super) fn part<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        self.parser.get_or_insert_with(|| Parser::new(&envelope::SHAPE, false)).feed(input)
    }

    pub(super) fn skip(&mut self, bytes: usize) {
        if let Identity::InDoubt(_, skipped) = &mut self.identity {
            *skipped += bytes;
            if *skipped > MAX_DOUBTFUL_BYTES {
                self.identity = Identity::OtherFile;
            }
        }
    }

    /// Reads what was parsed as one result. Returns whether it was whole.
    pub(super) fn end(&mut self, found: Found<'_>) -> bool {
        let Some(mut parser) = self.parser.take() else { return false };
        let is_whole = parser.is_done();
        if is_whole {
            self.read(parser.root(), found);
        } else if !self.is_at_cut_edge() {
            self.damaged(found);
        }
        parser.recycle();
        self.position += 1;
        is_whole
    }

    fn read(&mut self, result: Value<'_>, found: Found<'_>) {
        match envelope::open(result, self.source.layout == Layout::GeminiFile) {
            // Only usage tells a batch on an unknown host from an application's own file of the same shape.
            Contents::Reply(_, reply) if self.needs_proof() && !envelope::has_usage(reply) => self.damaged(found),
            Contents::NotBilled if self.needs_proof() => {}
            Contents::NotAResult if self.is_at_cut_edge() => {}
            Contents::Reply(codec, reply) => {
                self.confirm(found);
                self.read_reply(codec, result, reply, found);
            }
            Contents::NotBilled => self.confirm(found),
            Contents::BareFailure => {}
            Contents::NotAResult if self.is_batch() => self.damaged(found),
            Contents::NotAResult => self.identity = Identity::OtherFile,
        }
    }

    fn read_reply(&mut self, codec: &'static Codec, result: Value<'_>, reply: Value<'_>, found: Found<'_>) {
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
        response.model = response.model.take().or_else(|| self.model.clone().map(Into::into));
        let id = match (envelope::provider_id(result, reply), envelope::key(result)) {
            (b"", b"") => self.id_at(self.position),
            (b"", key) => self.source.id.with(&[b"key", key]),
            (id, key) => ResultId::of(&[b"result", id, key]),
        };
        found(BatchResult::Read { id, operation: codec.operation, format_provider: codec.provider, response });
    }

    fn id_at(&self, position: u64) -> ResultId {
        self.source.page.with(&[b"position", &position.to_le_bytes()])
    }

    /// The download has proved to be a batch's, so the damaged lines before this one were results.
    fn confirm(&mut self, found: Found<'_>) {
        if let Identity::InDoubt(damaged, _) = std::mem::replace(&mut self.identity, Identity::Batch) {
            damaged.into_iter().for_each(|position| found(self.missed(position)));
        }
    }

    fn damaged(&mut self, found: Found<'_>) {
        match &mut self.identity {
            Identity::Batch => found(self.missed(self.position)),
            Identity::InDoubt(damaged, _) if damaged.len() < MAX_DOUBTFUL_LINES => damaged.push(self.position),
            identity => *identity = Identity::OtherFile,
        }
    }

    fn missed(&self, position: u64) -> BatchResult<'static> {
        // Its id is not that of the result, which a later download may bring whole.
        BatchResult::Damaged(self.id_at(position).with(&[b"damaged"]))
    }
}
