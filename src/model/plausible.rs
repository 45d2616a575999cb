//! Rules for names and figures that come from a model or a peer, and would otherwise reach spans and metrics unchecked.

use std::borrow::Cow;

use super::{ModelRequest, ModelResponse, Units, Usage};

const MAX_WORD_BYTES: usize = 128;
/// Bedrock's model ids are ARNs, and can be this long.
const MAX_LABEL_BYTES: usize = 1024;
const MAX_SPACES: usize = 3;
/// No provider allows more stop sequences or encodings than this.
pub(crate) const MAX_LIST_ITEMS: usize = 32;
/// No single response is billed this many tokens, or this many of any other unit.
pub(crate) const MAX_COUNT: u64 = 1_000_000_000;
const MAX_COST_USD: f64 = 1e6;

/// Whether `text` is one word, as the name of a tool is.
pub(crate) fn is_word(text: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | ':' | '/');
    (1..=MAX_WORD_BYTES).contains(&text.len()) && text.chars().all(is_allowed)
}

/// Whether `text` could name or identify something. A local model goes by its file's path, so a few spaces pass.
#[inline(never)]
pub(crate) fn is_label(text: &str) -> bool {
    /// What each byte counts towards the limit on spaces. One that only prose has passes the limit by itself.
    static WEIGHTS: [u8; 256] = {
        let (mut weights, mut byte) = ([0; 256], 0);
        while byte < weights.len() {
            weights[byte] = match byte as u8 {
                ..b' ' | b'"' | b'\'' | b'{' | b'}' | b'<' | b'>' | b'?' | 0x7F => MAX_SPACES as u8 + 1,
                b' ' => 1,
                _ => 0,
            };
            byte += 1;
        }
        weights
    };
    // Most labels are long ids, which are told a vector at a time.
    #[inline(always)]
    fn is_of_id(part: &[u8; 16]) -> bool {
        part.iter().fold(true, |all, byte| all & matches!(byte, b'('..=b';' | b'@'..=b'z'))
    }
    let bytes = text.as_bytes();
    let is_id = bytes.last_chunk().is_some_and(is_of_id) && bytes.as_chunks().0.iter().all(is_of_id);
    bytes.len() <= MAX_LABEL_BYTES
        && (is_id || bytes.iter().map(|&byte| usize::from(WEIGHTS[usize::from(byte)])).sum::<usize>() <= MAX_SPACES)
}

pub(crate) fn is_possible_cost(usd: f64) -> bool {
    (0.0..=MAX_COST_USD).contains(&usd)
}

fn keep_label(field: &mut Option<impl AsRef<str>>) {
    field.take_if(|text| !is_label(text.as_ref()));
}

/// A borrowed name is a literal, or a [shared name](super::shared_name) that was checked when it was first seen.
fn keep_name(field: &mut Option<Cow<'static, str>>) {
    field.take_if(|name| matches!(name, Cow::Owned(name) if !is_label(name)));
}

impl ModelRequest {
    /// Leaves out each name that is not one, and what is too long to be a setting.
    pub(crate) fn keep_plausible(&mut self) {
        keep_name(&mut self.model);
        for field in [
            &mut self.reasoning_level,
            &mut self.previous_response_id,
            &mut self.conversation_id,
            &mut self.prompt_name,
            &mut self.prompt_version,
            &mut self.input_type,
            &mut self.service_tier,
            &mut self.guardrail_id,
            &mut self.voice,
            &mut self.language,
        ] {
            keep_label(field);
        }
        self.encoding_formats.retain(|format| is_word(format));
        self.encoding_formats.truncate(MAX_LIST_ITEMS);
        self.stop_sequences.retain(|sequence| sequence.len() <= MAX_WORD_BYTES);
        self.stop_sequences.truncate(MAX_LIST_ITEMS);
    }
}

impl ModelResponse {
    /// Leaves out each name that is not one, and a bill that cannot be true. Returns whether the bill was possible.
    pub(crate) fn keep_plausible(&mut self) -> bool {
        keep_label(&mut self.id);
        [&mut self.model, &mut self.service_tier, &mut self.system_fingerprint, &mut self.completion_window]
            .into_iter()
            .for_each(keep_name);
        self.charges.iter_mut().for_each(|charge| keep_label(&mut charge.model));

        let has_possible_cost = self.cost_usd.take_if(|cost| !is_possible_cost(*cost)).is_none();
        let has_possible_counts = are_possible(&self.usage, &self.units)
            && self.charges.iter().all(|charge| are_possible(&charge.usage, &charge.units))
            && self.breakdown.iter().all(|(_, usage)| are_possible(usage, &Units::default()));
        // The other counts alone would give a cost that is too low.
        if !has_possible_counts {
            (self.usage, self.units, self.charges, self.breakdown) = Default::default();
        }
        has_possible_cost && has_possible_counts
    }
}

fn are_possible(usage: &Usage, units: &Units) -> bool {
    let totals = [
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.cache_write_1h_tokens,
        usage.cache_write_12h_tokens,
        usage.reasoning_tokens,
    ];
    let others =
        [units.web_searches, units.file_searches, units.images, units.characters, units.search_units, units.pages];
    let fit = |counts: &[u64]| counts.iter().all(|&count| count <= MAX_COUNT);
    totals.iter().all(|&count| count <= Some(MAX_COUNT))
        && [usage.text, usage.image, usage.audio, usage.video]
            .iter()
            .all(|it| fit(&[it.input, it.output, it.cache_read]))
        && fit(&others)
        && [units.audio_seconds, units.video_seconds].iter().all(|seconds| (0.0..=MAX_COUNT as f64).contains(seconds))
}
