//! Frames of audio cost no allocation.

use std::hint::black_box;

use serde_json::json;
use tower_genai::{
    Budget, Config, ContentMode, Scope,
    socket::{Connection, Payload, SocketTracer},
};

use super::link::*;
use crate::support::Recorder;

/// A tenth of a second of 16-bit samples at 24 kHz, in base64.
const TENTH_OF_A_SECOND: usize = 6400;

struct Talk {
    connection: Connection,
    up: String,
    down: String,
    end: String,
}

impl Talk {
    /// A response is running on each. `json!` sorts keys, so that `type` follows the audio, which is the slower order.
    fn all(config: &Config, size: usize) -> [Self; 2] {
        let audio = "Ab3/".repeat(size / 4);
        let delta = json!({"type": "response.output_audio.delta", "response_id": "a", "item_id": "i", "delta": audio});
        let live_speech = json!({"realtimeInput": {"audio": {"mimeType": "audio/pcm", "data": audio}}});
        [
            (REALTIME, with(speech(), json!({"audio": audio})), delta, done("a", 7, 3)),
            (LIVE, live_speech, spoken(&audio), turn_usage(7, 3)),
        ]
        .map(|(url, up, down, end)| {
            let mut connection = SocketTracer::new().config(config.clone()).connection(url);
            connection.received(Payload::Data(created("a").to_string().as_bytes()));
            let mut talk = Self { connection, up: up.to_string(), down: down.to_string(), end: end.to_string() };
            talk.exchange_frames();
            talk
        })
    }

    fn exchange_frames(&mut self) {
        self.connection.sending(Payload::Data(black_box(self.up.as_bytes()))).unwrap();
        self.connection.received(Payload::Data(black_box(self.down.as_bytes())));
    }
}

#[test]
fn an_hour_of_frames_allocates_nothing() {
    for mode in [ContentMode::NoContent, ContentMode::SpanOnly] {
        let recorder = Recorder::new();
        let _scope = Scope::new().budget(Budget::new().tokens(1000)).context().attach();
        for mut talk in Talk::all(&recorder.config().capture_content(mode), TENTH_OF_A_SECOND) {
            let hour = allocation_counter::measure(|| (0..36_000).for_each(|_| talk.exchange_frames()));
            assert_eq!((hour.count_total, hour.bytes_max), (0, 0));
            talk.connection.received(Payload::Data(talk.end.as_bytes()));
        }
        assert_eq!(recorder.billed(), (14, 6));
    }
}

#[test]
fn an_hour_of_short_responses_holds_under_a_mebibyte() {
    let [mut talk, _] = Talk::all(&Config::new().count_usage(true), 64);
    let hour = allocation_counter::measure(|| {
        for id in (0..3600).map(|id| id.to_string()) {
            talk.connection.received(Payload::Data(created(&id).to_string().as_bytes()));
            talk.exchange_frames();
            talk.connection.received(Payload::Data(done(&id, 7, 3).to_string().as_bytes()));
        }
    });
    println!("{} bytes at most", hour.bytes_max);
    assert!(hour.bytes_max < 1 << 20);
}
