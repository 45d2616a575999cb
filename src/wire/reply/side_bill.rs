use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::tally::add;
use crate::model::{ModelResponse, Units, Usage};

/// The most queries, hand-overs or other models that are kept for one reply. It bounds the time and the memory.
pub(in crate::wire) const MAX_ENTRIES: usize = 256;

/// What few replies have, and what bears on the bill at the end.
#[derive(Default)]
pub(in crate::wire) struct SideBill {
    /// The server's tool calls and images, counted as they pass.
    pub(in crate::wire) seen: Units,
    /// The server's own count of its web searches, which outranks those that were seen before it.
    pub(in crate::wire) stated_searches: Option<u64>,
    /// Whether a search tool opened a page, or looked inside one.
    pub(in crate::wire) opened_page: bool,
    /// For each model that declined and handed over, in order: whether it is billed even with no output.
    pub(in crate::wire) declines: Vec<bool>,
    /// The model that a header names, which outranks the body's.
    pub(in crate::wire) served_model: Option<String>,
    /// The tier that a header names. It outranks the body's, which on Bedrock is the model's maker's.
    pub(in crate::wire) served_tier: Option<String>,
    /// The input and output by a server's own statistics, which stand in for a missing `usage`.
    pub(in crate::wire) spare_counts: [Option<u64>; 2],
    /// Cache reads under a name that the format does not have, which stand in for a missing or zero count.
    pub(in crate::wire) spare_cache_read: u64,
    /// Hashes, since a query is content.
    queries: Vec<u64>,
}

impl SideBill {
    /// Counts a web search, unless its query is empty or was seen before. Returns false if there is no room to tell.
    pub(in crate::wire) fn search(&mut self, query: &[u8]) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(query);
        if query.is_empty() || self.queries.contains(&hash) {
            return true;
        }
        let has_room = self.queries.len() < MAX_ENTRIES;
        if has_room {
            self.queries.push(hash);
            self.seen.web_searches += 1;
            self.stated_searches = self.stated_searches.map(|stated| stated.max(self.seen.web_searches));
        }
        has_room
    }

    /// Forgets what was counted as it passed, for a reply that is about to repeat it.
    pub(in crate::wire) fn forget_seen(&mut self) {
        (self.seen, self.queries) = Default::default();
    }

    /// Adds one step's share to the counts that stand in for a missing `usage`.
    pub(in crate::wire) fn add_spare(&mut self, step: Usage) {
        add(&mut self.spare_counts[0], step.input_tokens.unwrap_or(0));
        add(&mut self.spare_counts[1], step.output_tokens.unwrap_or(0));
        self.spare_cache_read = self.spare_cache_read.saturating_add(step.cache_read_tokens.unwrap_or(0));
    }

    /// Applies what holds in every format. The format itself turns the rest into units and charges.
    pub(super) fn settle(&mut self, response: &mut ModelResponse) {
        if let Some(tier) = self.served_tier.take() {
            response.service_tier = Some(tier.into());
        }
        if let Some(model) = self.served_model.take() {
            response.later_model = response.model.replace(model.into());
        }
        self.fill_from_spares(&mut response.usage);
    }

    fn fill_from_spares(&self, usage: &mut Usage) {
        if !usage.is_reported() || (usage.is_zero() && self.spare_counts[0] > Some(0)) {
            [usage.input_tokens, usage.output_tokens] = self.spare_counts;
        }
        if self.spare_cache_read > 0 && usage.cache_read_tokens.unwrap_or(0) == 0 {
            usage.cache_read_tokens = Some(self.spare_cache_read);
            // An input count that is smaller than the cache reads cannot include them.
            if usage.input_tokens < usage.cache_read_tokens {
                add(&mut usage.input_tokens, self.spare_cache_read);
            }
        }
    }
}
