//! Each format's speed on recorded traffic, beside that of OpenAI's Chat Completions.

use tower::Layer;
use tower_genai::Config;

use super::{
    Options,
    bodies::{changed, empty_bodies, ours},
    corpus::Group,
};
use crate::support::{
    layers,
    provider::{Exchange, Frames, Provider},
    recorder,
    timing::measure,
};

const REFERENCE: &str = "openai.chat";

struct Speed<'a> {
    group: &'a Group,
    /// Of the request and the reply, for the mean call.
    bytes: f64,
    micros: f64,
    fixed_micros: f64,
}

impl Speed<'_> {
    /// In MB/s: of the whole call, and of the call less its fixed cost.
    fn rates(&self) -> [f64; 2] {
        [self.bytes / self.micros, self.bytes / (self.micros - self.fixed_micros)]
    }
}

pub fn formats(options: &Options) {
    let Some(groups) = &options.corpus else { return println!("Skipped: it needs `--corpus FOLDER`.") };
    let groups: Vec<_> = groups.iter().filter_map(read_correctly).collect();
    let probes = |group: &Group| [ours("", &group.workload), ours("", &changed(&group.workload, least_bodies))];
    let figures = measure(&mut groups.iter().flat_map(probes).collect::<Vec<_>>(), options.rounds);
    let speeds = groups.iter().zip(figures.chunks(2)).map(|(group, figures)| {
        let bytes: usize = group.workload.iter().map(|call| call.request.size() + call.reply.size()).sum();
        let bytes = bytes as f64 / group.workload.len() as f64;
        Speed { group, bytes, micros: figures[0].nanos / 1e3, fixed_micros: figures[1].nanos / 1e3 }
    });
    let speeds: Vec<_> = speeds.collect();

    println!(
        "| Format                       | Calls | KB a call | µs a call | Fixed µs |  MB/s | Ratio | Net MB/s | Ratio |"
    );
    println!(
        "|------------------------------|------:|----------:|----------:|---------:|------:|------:|---------:|------:|"
    );
    for is_streamed in [false, true] {
        let speeds = || speeds.iter().filter(|speed| speed.group.is_streamed == is_streamed);
        let reference = speeds().find(|speed| speed.group.api == REFERENCE).map_or([f64::NAN; 2], Speed::rates);
        for speed @ Speed { group, bytes, micros, fixed_micros } in speeds() {
            let name = format!("{}{}", group.api, if is_streamed { ", streamed" } else { "" });
            let (calls, size, [whole, net]) = (group.workload.len(), bytes / 1e3, speed.rates());
            print!("| {name:28} | {calls:5} | {size:9.1} | {micros:9.1} | {fixed_micros:8.1} ");
            println!("| {whole:5.0} | {:5.2} | {net:8.0} | {:5.2} |", whole / reference[0], net / reference[1]);
        }
    }
}

/// On a host that is not known, only a request with its format's members is taken for a model call.
fn least_bodies(exchange: &mut Exchange) {
    empty_bodies(exchange);
    exchange.request = Frames::whole(r#"{"model":"m","messages":0,"input":0,"prompt":0,"query":0,"texts":0}"#);
}

/// A wrong reading has no speed worth knowing, so it is named and left out.
fn read_correctly(group: &Group) -> Option<Group> {
    let provider = Provider::new(&group.workload);
    let mut service = layers::three(&Config::new()).layer(provider.clone());
    let is_right = |exchange: &&Exchange| {
        // A reply that bills a second model makes a span for that too, and the timing expects one span a call.
        let [span] = &*recorder::keep(|| layers::call(&provider, &mut service)) else { return false };
        let wrong = exchange.expected.iter().find(|(key, value)| span.attributes.get(*key) != Some(value));
        wrong.inspect(|(key, value)| eprintln!("Left out: {key} is not {value} for {}", exchange.uri)).is_none()
    };
    let calls: Vec<_> = group.workload.iter().filter(is_right).cloned().collect();
    (!calls.is_empty()).then(|| Group {
        api: group.api.clone(),
        is_streamed: group.is_streamed,
        workload: calls.into(),
    })
}
