//! Cuts a download into its results, holding none of them.

use memchr::{memchr, memchr2};

use super::results::{Found, Results};
use crate::wire::json::Parser;

/// Longer than any key that matters, and than a model's name.
const MAX_STRING: usize = 256;

/// One result a line. A line feed cannot be inside JSON's strings, so a damaged line never costs the next one.
#[derive(Default)]
pub(super) struct Lines {
    /// Whether the rest of a damaged line is due.
    is_skipping: bool,
}

impl Lines {
    pub(super) fn feed(&mut self, mut input: &[u8], results: &mut Results, found: Found<'_>) {
        while !input.is_empty() && results.wants_more() {
            let end = memchr(b'\n', input);
            let mut line = &input[..end.unwrap_or(input.len())];
            while !self.is_skipping && (results.is_inside_result() || !line.iter().all(|&it| Parser::is_padding(it))) {
                let Some(rest) = results.part(line) else { break };
                (self.is_skipping, line) = (!results.end(found) || !results.wants_more(), rest);
            }
            results.skip(if self.is_skipping { line.len() } else { 0 });
            let Some(end) = end else { return };
            results.end(found);
            (self.is_skipping, input) = (false, &input[end + 1..]);
        }
    }
}

/// The elements of a document's array of results. It follows only strings and brackets, so an element whose damage
/// leaves those in order costs only itself.
#[derive(Default)]
pub(super) struct Document {
    depth: usize,
    /// The depth inside the array of results, while that is open.
    array: Option<usize>,
    in_string: bool,
    is_escaped: bool,
    /// The start of the latest string outside the results.
    string: Vec<u8>,
    /// The key whose value comes next.
    key: Member,
    pub(super) is_done: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Member {
    Results,
    Model,
    #[default]
    Other,
}

impl Document {
    pub(super) fn feed(&mut self, input: &[u8], results: &mut Results, found: Found<'_>) {
        let (mut at, mut result_start) = (0, 0);
        while at < input.len() && !self.is_done {
            if self.in_string {
                at += self.read_string(&input[at..], results);
                continue;
            }
            match input[at] {
                byte if self.depth == 0 && byte != b'{' => self.is_done = !Parser::is_padding(byte),
                b'"' => {
                    self.in_string = true;
                    self.string.clear();
                }
                bracket @ (b'{' | b'[') => {
                    if self.array == Some(self.depth) {
                        result_start = at;
                    } else if self.array.is_none() && bracket == b'[' && self.key == Member::Results {
                        self.array = Some(self.depth + 1);
                        results.start_array();
                    }
                    (self.depth, self.key) = (self.depth + 1, Member::Other);
                }
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.array == Some(self.depth) {
                        results.part(&input[result_start..=at]);
                        results.end(found);
                    }
                    self.array.take_if(|array| *array > self.depth);
                    self.is_done = self.depth == 0 || !results.wants_more();
                }
                b':' if self.array.is_none() => self.key = self.latest_key(),
                b',' => self.key = Member::Other,
                _ => {}
            }
            at += 1;
        }
        if self.array.is_some_and(|array| self.depth > array) && !self.is_done {
            results.part(&input[result_start..]);
        }
    }

    fn latest_key(&self) -> Member {
        match (self.depth, self.string.as_slice()) {
            // xAI's and Mistral's, then Gemini's in `response` and again in `metadata.output`.
            (1, b"results" | b"outputs") | (3 | 4, b"inlinedResponses") => Member::Results,
            (2, b"model") => Member::Model,
            _ => Member::Other,
        }
    }

    /// Returns how many bytes it took, which is at least one.
    fn read_string(&mut self, input: &[u8], results: &mut Results) -> usize {
        if std::mem::take(&mut self.is_escaped) {
            return 1;
        }
        let end = memchr2(b'"', b'\\', input);
        if self.array.is_none() {
            let kept = end.unwrap_or(input.len()).min(MAX_STRING - self.string.len());
            self.string.extend_from_slice(&input[..kept]);
        }
        let Some(end) = end else { return input.len() };
        self.is_escaped = input[end] == b'\\';
        self.in_string = self.is_escaped;
        // Gemini's embeddings do not name their model, but their batch does.
        if !self.in_string
            && self.key == Member::Model
            && let Some(model) = self.string.strip_prefix(b"models/")
        {
            results.name_model(model);
        }
        end + 1
    }
}
