//! Bodies by size, by frame and by encoding.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::{
    Compression,
    bufread::{GzDecoder, GzEncoder},
};
use http::{HeaderValue, header::CONTENT_ENCODING};
use tower_genai::Config;

use super::{Options, sdk_span, table};
use crate::support::{
    floors, layers,
    provider::{Exchange, Frames, Workload},
    timing::{Batch, Probe},
    workloads,
};

const FRAME: usize = 16 << 10;

pub fn ours(label: impl Into<String>, workload: &Workload) -> Probe {
    layers::traced(label, workload, &Config::new())
}

pub fn changed(workload: &[Exchange], change: impl Fn(&mut Exchange)) -> Workload {
    let mut exchanges = workload.to_vec();
    exchanges.iter_mut().for_each(change);
    exchanges.into()
}

pub fn sizes(options: &Options) {
    let empty = changed(&workloads::small(), empty_bodies);
    let small = vec![sdk_span::chat_floor(), ours("empty bodies", &empty), ours("1 KB each way", &workloads::small())];
    let large = |label, workload: Workload, body| vec![floors::memchr(&workload, body), ours(label, &workload)];
    let large = [
        large("200 KB conversation", workloads::long(), |exchange| &exchange.request),
        large("5 MB image", workloads::image(), |exchange| &exchange.request),
        large("3 MB of embeddings", workloads::embeddings(), |exchange| &exchange.reply),
        large("1,000 events", workloads::stream(), |exchange| &exchange.reply),
    ];
    table(options, [small].into_iter().chain(large));
}

/// Leaves what a call costs whatever its size: routing, the span and the header.
pub fn empty_bodies(exchange: &mut Exchange) {
    (exchange.request, exchange.reply) = (Frames::whole("{}"), Frames::whole("{}"));
    exchange.reply_headers.insert("content-type", HeaderValue::from_static("application/json"));
    exchange.expected.clear();
}

pub fn frames(options: &Options) {
    let group = |(name, shape, workload): (&str, &str, Workload)| {
        let split = changed(&workload, |exchange| {
            (exchange.request, exchange.reply) = (exchange.request.split(FRAME), exchange.reply.split(FRAME));
        });
        vec![ours(format!("{name}, {shape}"), &workload), ours(format!("{name}, 16 KB frames"), &split)]
    };
    let workloads = [
        ("200 KB conversation", "one frame", workloads::long()),
        ("5 MB image", "one frame", workloads::image()),
        ("3 MB of embeddings", "one frame", workloads::embeddings()),
        ("1,000 events", "one a frame", workloads::stream()),
    ];
    let mut groups = workloads.map(group);
    let [.., on_stream] = &mut groups;
    on_stream.push(ours("1,000 events, usage asked for by the layer", &changed(&workloads::stream(), without_options)));
    table(options, groups);
}

/// Makes the layer add `include_usage` itself, and so take the usage chunk out of the reply.
fn without_options(exchange: &mut Exchange) {
    let request = String::from_utf8_lossy(&exchange.request.bytes()).into_owned();
    exchange.request = Frames::whole(request.replace(r#","stream_options":{"include_usage":true}"#, ""));
}

type Coder = fn(&[u8]) -> Box<dyn Read + '_>;

/// Each name with its encoder, at a level that servers use, and its decoder.
const ENCODINGS: [(&str, Coder, Coder); 3] = [
    ("gzip", |bytes| Box::new(GzEncoder::new(bytes, Compression::new(4))), |bytes| Box::new(GzDecoder::new(bytes))),
    (
        "br",
        |bytes| Box::new(brotli::CompressorReader::new(bytes, FRAME, 4, 22)),
        |bytes| Box::new(brotli_decompressor::Decompressor::new(bytes, FRAME)),
    ),
    (
        "zstd",
        |bytes| Box::new(zstd::stream::read::Encoder::with_buffer(bytes, 3).expect("an encoder")),
        |bytes| Box::new(zstd::Decoder::with_buffer(bytes).expect("a decoder")),
    ),
];

pub fn compressed(options: &Options) {
    let (small, stream, embeddings) = (workloads::small(), workloads::stream(), workloads::embeddings());
    let replies = [("1 KB reply", &small[..]), ("1,000 events", &stream[..]), ("3 MB of embeddings", &embeddings[..2])];
    let group = |(name, workload): (&str, &[Exchange]), (encoding, encoder, decoder): (&'static str, Coder, Coder)| {
        let workload = changed(workload, |exchange| {
            let mut bytes = Vec::new();
            encoder(&exchange.reply.bytes()).read_to_end(&mut bytes).expect("compression");
            exchange.reply = Frames::whole(bytes).split(FRAME);
            exchange.reply_headers.insert(CONTENT_ENCODING, HeaderValue::from_static(encoding));
        });
        vec![decoding(encoding, &workload, decoder), ours(format!("{name}, {encoding}"), &workload)]
    };
    table(options, replies.into_iter().flat_map(|reply| ENCODINGS.map(|encoding| group(reply, encoding))));
}

fn decoding(encoding: &str, workload: &Workload, decoder: Coder) -> Probe {
    let bodies: Vec<Bytes> = workload.iter().map(|exchange| exchange.reply.bytes()).collect();
    let mut turns = bodies.into_iter().cycle();
    let decode = move || {
        io::copy(&mut decoder(&turns.next().expect("a body")), &mut io::sink()).expect("decompression");
    };
    Probe::total(format!("decoding {encoding} alone"), Batch::new(workload.len(), 0, decode))
}
