//! An OTLP receiver on loopback, for HTTP and gRPC on one port.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::poll_fn,
    io::{self, Read},
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
    thread,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use opentelemetry_proto::tonic::{
    collector::{
        logs::v1::ExportLogsServiceRequest,
        metrics::v1::ExportMetricsServiceRequest,
        trace::v1::{ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse},
    },
    common::v1::{KeyValue, any_value::Value},
    logs::v1::LogRecord,
    metrics::v1::Metric,
    trace::v1::Span,
};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

/// How a 400 explains itself.
const REFUSAL: &str = "the key \"sk-SECRET\" has no project";

#[derive(Clone, Copy)]
pub(crate) enum Answer {
    Accept,
    /// Accepts traces, and gives the rest this status, or gRPC's `UNIMPLEMENTED`.
    TracesOnly(StatusCode),
    /// Gives everything this status, or gRPC's like.
    Refuse(StatusCode),
    /// Gives the next request this status, and accepts the rest.
    RefuseOnce(StatusCode),
    /// Accepts, but says that it rejected this many items of each request.
    Reject(i64),
    /// Refuses a request of more bytes than this.
    UpTo(usize),
    /// Accepts after this long, up to the usual 4 MiB.
    After(Duration),
    /// Gives the next request this status and asks for this pause, and accepts the rest.
    Throttle(StatusCode, Pause),
    /// Gives a 502 to any request that holds a span of this name.
    Choke(&'static str),
    /// Over HTTP, gives this status, content type and body.
    Say(u16, &'static str, &'static [u8]),
    HangUp,
    /// Falls silent for good on each connection that sends anything now.
    Freeze,
    Never,
}

#[derive(Clone, Copy)]
pub(crate) enum Pause {
    Seconds(u64),
    /// Over HTTP, as a date at least this many seconds away.
    Date(u64),
}

/// One request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Export {
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    /// Of the spans, metrics or events.
    pub(crate) names: Vec<String>,
    pub(crate) resource: HashMap<String, String>,
    pub(crate) spans: Vec<Span>,
    pub(crate) metrics: Vec<Metric>,
    pub(crate) logs: Vec<LogRecord>,
    pub(crate) bytes: usize,
    pub(crate) is_accepted: bool,
    pub(crate) received: Option<Instant>,
}

#[derive(Clone)]
pub(crate) struct Collector {
    pub(crate) url: String,
    answer: Arc<Mutex<Answer>>,
    exports: Arc<Mutex<Vec<Export>>>,
}

impl Collector {
    /// Serves on a thread of its own.
    pub(crate) fn start(answer: Answer) -> Self {
        Self::start_with(answer, None)
    }

    pub(crate) fn start_with(answer: Answer, tls: Option<TlsAcceptor>) -> Self {
        let (collector, server) = Self::bind(answer, tls);
        thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(server));
        collector
    }

    /// The collector, and the future that serves it.
    pub(crate) fn bind(answer: Answer, tls: Option<TlsAcceptor>) -> (Self, impl Future<Output = ()> + Send) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let collector = Self { url, answer: Arc::new(Mutex::new(answer)), exports: Arc::default() };
        (collector.clone(), async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                if matches!(*collector.answer.lock().unwrap(), Answer::HangUp) {
                    continue;
                }
                let (collector, tls) = (collector.clone(), tls.clone());
                tokio::spawn(async move {
                    let Some(tls) = tls else { return collector.serve(stream).await };
                    if let Ok(stream) = tls.accept(stream).await {
                        collector.serve(stream).await;
                    }
                });
            }
        })
    }

    pub(crate) fn set(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    /// One part of every request that was accepted.
    pub(crate) fn accepted<T: Clone>(&self, part: fn(&Export) -> &Vec<T>) -> Vec<T> {
        self.exports.lock().unwrap().iter().filter(|export| export.is_accepted).flat_map(part).cloned().collect()
    }

    pub(crate) fn request_sizes(&self) -> Vec<usize> {
        self.exports.lock().unwrap().iter().map(|export| export.bytes).collect()
    }

    pub(crate) fn exports(&self) -> Vec<Export> {
        self.exports.lock().unwrap().clone()
    }

    /// The names of everything that arrived, sorted.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.exports().into_iter().flat_map(|export| export.names).collect();
        names.sort();
        names
    }

    /// The first request that carried `name`.
    #[track_caller]
    pub(crate) fn export_of(&self, name: &str) -> Export {
        self.exports().into_iter().find(|export| export.names.iter().any(|found| found == name)).unwrap()
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let answer = Arc::clone(&self.answer);
        let service = service_fn(move |request| self.clone().receive(request));
        let builder = auto::Builder::new(TokioExecutor::new());
        let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let is_frozen = || matches!(*answer.lock().unwrap(), Answer::Freeze);
        if poll_fn(|cx| if is_frozen() { Poll::Ready(true) } else { serving.as_mut().poll(cx).map(|_| false) }).await {
            std::future::pending().await
        }
    }

    async fn receive(self, request: Request<Incoming>) -> io::Result<Response<BoxBody<Bytes, Infallible>>> {
        let (head, body) = request.into_parts();
        let is_grpc = head.headers["content-type"] == "application/grpc";
        let mut body =
            body.collect().await.map_err(io::Error::other)?.to_bytes()[if is_grpc { 5 } else { 0 }..].to_vec();
        if head.headers.contains_key("content-encoding") || head.headers.contains_key("grpc-encoding") {
            flate2::read::GzDecoder::new(&std::mem::take(&mut body)[..]).read_to_end(&mut body).unwrap();
        }
        let mut export = Export::decode(head.uri.path_and_query().unwrap().to_string(), head.headers, &body);

        let answer = {
            let mut answer = self.answer.lock().unwrap();
            let next =
                if matches!(*answer, Answer::RefuseOnce(_) | Answer::Throttle(..)) { Answer::Accept } else { *answer };
            std::mem::replace(&mut *answer, next)
        };
        let status = match answer {
            Answer::UpTo(limit) if body.len() > limit => StatusCode::PAYLOAD_TOO_LARGE,
            Answer::After(_) if body.len() > 4 << 20 => StatusCode::PAYLOAD_TOO_LARGE,
            Answer::TracesOnly(_) if !export.spans.is_empty() => StatusCode::OK,
            Answer::TracesOnly(status) | Answer::Refuse(status) | Answer::RefuseOnce(status) => status,
            Answer::Throttle(status, _) => status,
            Answer::Choke(name) if export.names.iter().any(|found| found == name) => StatusCode::BAD_GATEWAY,
            Answer::HangUp => return Err(io::ErrorKind::ConnectionReset.into()),
            _ => StatusCode::OK,
        };
        export.is_accepted = status.is_success() && !matches!(answer, Answer::Never);
        self.exports.lock().unwrap().push(export);

        let mut partial_success = None;
        match answer {
            Answer::Throttle(status, pause) => return Ok(throttle(is_grpc, status, pause)),
            // Without a pause, gRPC's counterpart would be final.
            _ if is_grpc && status == 429 => return Ok(throttle(is_grpc, status, Pause::Seconds(1))),
            Answer::Say(status, content_type, body) => {
                let response = Response::builder().status(status).header("content-type", content_type);
                return Ok(response.body(Full::from(body).boxed()).unwrap());
            }
            Answer::Never => std::future::pending().await,
            Answer::After(latency) => tokio::time::sleep(latency).await,
            Answer::Reject(rejected_spans) => {
                partial_success = Some(ExportTracePartialSuccess { rejected_spans, error_message: "too old".into() });
            }
            _ => {}
        }
        // The responses of the three signals have the same encoding.
        let message = ExportTraceServiceResponse { partial_success }.encode_to_vec();
        Ok(if is_grpc { grpc_response(status, &message) } else { http_response(status, message) })
    }
}

fn throttle(is_grpc: bool, status: StatusCode, pause: Pause) -> Response<BoxBody<Bytes, Infallible>> {
    let retry_after = match pause {
        #[cfg(feature = "otlp-grpc")]
        Pause::Seconds(seconds) | Pause::Date(seconds) if is_grpc => {
            use tonic::{Code, Status};
            use tonic_types::{ErrorDetails, StatusExt};

            let code = if status == 429 { Code::ResourceExhausted } else { Code::Unavailable };
            let details = ErrorDetails::with_retry_info(Some(Duration::from_secs(seconds)));
            return Status::with_error_details(code, "", details).into_http();
        }
        Pause::Seconds(seconds) => seconds.to_string(),
        // A date has whole seconds.
        Pause::Date(seconds) => httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(seconds + 1)),
    };
    assert!(!is_grpc);
    Response::builder().status(status).header("retry-after", retry_after).body(BoxBody::default()).unwrap()
}

fn http_response(status: StatusCode, message: Vec<u8>) -> Response<BoxBody<Bytes, Infallible>> {
    let response = Response::builder().status(status).header("location", "/elsewhere/v1/traces");
    // A `google.rpc.Status` with only its message, which is field 2.
    let message = if status == 400 { [&[0x12, REFUSAL.len() as u8], REFUSAL.as_bytes()].concat() } else { message };
    response.body(Full::from(message).boxed()).unwrap()
}

fn grpc_response(status: StatusCode, message: &[u8]) -> Response<BoxBody<Bytes, Infallible>> {
    let (code, words) = match status.as_u16() {
        200 => (0, ""),
        400 => (3, REFUSAL),
        401 => (16, ""),
        413 => (8, "grpc: received message larger than max"),
        507 => (8, "no quota"),
        502 | 503 => (14, ""),
        _ => (12, ""),
    };
    let trailers = HeaderMap::from_iter([
        ("grpc-status".parse().unwrap(), code.into()),
        ("grpc-message".parse().unwrap(), words.parse().unwrap()),
    ]);
    let frame = [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat();
    let body = Full::from(frame).with_trailers(async { Some(Ok(trailers)) });
    Response::builder().header("content-type", "application/grpc").body(body.boxed()).unwrap()
}

impl Export {
    fn decode(target: String, headers: HeaderMap, body: &[u8]) -> Self {
        let mut export = Self { target, headers, bytes: body.len(), received: Some(Instant::now()), ..Self::default() };
        let resource = if export.target.contains("metrics") {
            let all = ExportMetricsServiceRequest::decode(body).unwrap().resource_metrics.remove(0);
            export.metrics = all.scope_metrics.into_iter().flat_map(|scope| scope.metrics).collect();
            export.names = export.metrics.iter().map(|metric| metric.name.clone()).collect();
            all.resource
        } else if export.target.contains("logs") {
            let all = ExportLogsServiceRequest::decode(body).unwrap().resource_logs.remove(0);
            export.logs = all.scope_logs.into_iter().flat_map(|scope| scope.log_records).collect();
            export.names = export.logs.iter().map(|record| record.event_name.clone()).collect();
            all.resource
        } else {
            let all = ExportTraceServiceRequest::decode(body).unwrap().resource_spans.remove(0);
            export.spans = all.scope_spans.into_iter().flat_map(|scope| scope.spans).collect();
            export.names = export.spans.iter().map(|span| span.name.clone()).collect();
            all.resource
        };
        Self { resource: texts(&resource.unwrap().attributes), ..export }
    }
}

/// Attributes with their values as text.
pub(crate) fn texts(attributes: &[KeyValue]) -> HashMap<String, String> {
    let text = |attribute: &KeyValue| match attribute.value.clone().and_then(|value| value.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    attributes.iter().map(|attribute| (attribute.key.clone(), text(attribute))).collect()
}
