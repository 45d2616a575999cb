use http::{HeaderMap, HeaderName};

use super::{
    Detail, Endpoint, Gap, StreamOptions,
    decode::Decoder,
    endpoint::Dialect,
    form::Form,
    formats::Background,
    json::{Parser, Value},
    request_size::RequestSize,
};
use crate::model::{Input, ModelRequest};

/// InvokeModel names its guardrail here, since the body is the model's own.
static GUARDRAIL: HeaderName = HeaderName::from_static("x-amzn-bedrock-guardrailidentifier");

/// What a request said.
#[derive(Debug)]
pub(crate) struct RequestReading {
    pub(crate) request: Box<ModelRequest>,
    pub(crate) gap: Option<Gap>,
    /// Whether the body has the members that its format requires.
    pub(crate) has_shape: bool,
    /// Settled, unless this is a whole request for a stream whose usage is optional.
    pub(crate) stream_options: StreamOptions,
}

/// Reads a request whose body is in memory.
pub(crate) fn read_request(call: &Endpoint, headers: &HeaderMap, detail: Detail, whole_body: &[u8]) -> RequestReading {
    let mut reader = RequestReader::new(call, headers, detail);
    reader.feed(whole_body);
    reader.finish()
}

/// Reads a request's body as it passes.
pub(crate) struct RequestReader {
    call: Endpoint,
    content: bool,
    guardrail_id: Option<Box<str>>,
    decoder: Decoder,
    /// Taken at the first byte.
    parser: Option<Box<Parser>>,
    /// Set for a multipart body, whose fields reach the parser at the end.
    form: Option<Box<Form>>,
    size: RequestSize,
}

impl RequestReader {
    pub(crate) fn new(call: &Endpoint, headers: &HeaderMap, Detail { content, .. }: Detail) -> Self {
        let Endpoint { path, dialect, .. } = call;
        let guardrail_id = path.model.as_ref().and_then(|_| headers.get(&GUARDRAIL)?.to_str().ok()).map(Into::into);
        let form = dialect.codec().takes_uploads.then(|| Form::new(headers, content)).flatten();
        let (decoder, size) = (Decoder::new(headers), RequestSize::default());
        Self { call: call.clone(), content, guardrail_id, decoder, parser: None, form, size }
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        if let Some(form) = &mut self.form {
            self.size.total += bytes.len() as u64;
            return self.decoder.feed(bytes, |bytes| form.feed(bytes));
        }
        let dialect = &self.call.dialect;
        let parser = self.parser.get_or_insert_with(|| dialect.parser(dialect.codec().request_shape, self.content));
        self.decoder.feed(bytes, |bytes| {
            self.size.feed(bytes);
            parser.feed(bytes).is_none()
        });
    }

    /// Call it once, whether or not the body has ended.
    pub(crate) fn finish(&mut self) -> RequestReading {
        let call = &self.call;
        let (codec, mut request) = (call.dialect.codec(), Box::<ModelRequest>::default());
        request.operation = call.operation();
        let (gap, stream_options) = (self.decoder.gap(), StreamOptions::Settled);
        let mut reading = RequestReading { request, gap, has_shape: false, stream_options };
        let mut media_bytes = self.size.media();
        if let Some(form) = self.form.take() {
            media_bytes = self.size.total;
            reading.gap = reading.gap.or(form.gap());
            self.parser.insert(Parser::new(codec.request_shape, self.content)).feed(form.to_json().as_bytes());
        }
        if let Some(mut parser) = self.parser.take() {
            let gap = parser.gap().or(parser.is_midway().then_some(Gap::Malformed));
            // A body that is not JSON from its first byte is the upload itself.
            let is_upload = codec.takes_uploads && !parser.root().exists();
            reading.gap = reading.gap.or(gap.filter(|_| !is_upload));
            media_bytes = if is_upload { self.size.total } else { media_bytes };
            self.read(parser.root(), &mut reading.request);
            reading.has_shape = codec.fits.is_none_or(|fits| fits(parser.root()));
            let is_stream = reading.request.stream || call.path.stream;
            if is_stream && codec.usage_is_optional && reading.has_shape && reading.gap.is_none() {
                reading.stream_options = StreamOptions::of(parser.root());
            }
            parser.recycle();
        }
        let request = &mut reading.request;
        (request.terms.text_bytes, request.terms.media_bytes) = (self.size.total - media_bytes, media_bytes);
        request.openai_api_type = codec.openai_api_type.or(request.openai_api_type);
        request.output_type = request.output_type.or(codec.output_type);
        request.terms.runs_until_finished |=
            codec.background == Background::WithRunningTotals && call.polled_response_id().is_some();
        request.model = request.model.take().or_else(|| call.path.model.clone());
        request.guardrail_id = request.guardrail_id.take().or_else(|| self.guardrail_id.take().map(String::from));
        request.stream |= call.path.stream;
        reading
    }

    fn read(&self, body: Value<'_>, request: &mut ModelRequest) {
        match &self.call.dialect {
            Dialect::BuiltIn(codec) => {
                codec.read_request(body, self.content, request);
                request.model.take_if(|_| codec.model_is_in_path && self.call.path.model.is_some());
            }
            Dialect::Custom(format) if body.exists() => {
                format.read_request(&body.to_serde(), request);
                if !self.content {
                    request.input = Input::default();
                }
            }
            Dialect::Custom(_) => {}
        }
    }
}
