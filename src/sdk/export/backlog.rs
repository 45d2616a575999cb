//! The items that wait, sorted so that the least valuable is found without a search.

use std::collections::VecDeque;

use super::item::{Item, Weight};

/// A lane that has emptied keeps room for this many items, and returns what a burst took beyond that.
const SPARE: usize = 1024;
const CONTENT: usize = 1;
const USAGE: usize = 2;

#[derive(Clone, Copy, Default)]
pub(super) struct Tag {
    /// Items are numbered as they arrive.
    pub(super) number: u64,
    /// The order of sending. An item that comes back takes a new turn, so that it blocks no other.
    turn: u64,
    pub(super) weight: Weight,
    /// How many exports the backend had taken when one that held this item last failed.
    pub(super) failed_at: Option<u64>,
    /// How many times such an export has failed again, though the backend took others in between.
    pub(super) strikes: u8,
    /// The most items that it may be sent with.
    pub(super) max_company: Option<usize>,
}

pub(super) struct Backlog<T> {
    /// From the least valuable: plain, with content, with usage, with both.
    lanes: [VecDeque<(T, Tag)>; 4],
    pub(super) next_turn: u64,
    pub(super) len: usize,
    pub(super) bytes: usize,
}

impl<T: Item> Backlog<T> {
    pub(super) fn new() -> Self {
        Self { lanes: Default::default(), next_turn: 0, len: 0, bytes: 0 }
    }

    pub(super) fn add(&mut self, item: T, weight: Weight) {
        self.push(item, Tag { number: self.next_turn, weight, ..Tag::default() });
    }

    pub(super) fn push(&mut self, item: T, tag: Tag) {
        let lane = usize::from(tag.weight.has_usage) * USAGE + usize::from(tag.weight.has_content) * CONTENT;
        self.lanes[lane].push_back((item, Tag { turn: self.next_turn, ..tag }));
        (self.next_turn, self.len, self.bytes) = (self.next_turn + 1, self.len + 1, self.bytes + tag.weight.bytes);
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = &Tag> {
        self.lanes.iter().flatten().map(|(_, tag)| tag)
    }

    /// Takes the next items that fit, and at least one.
    pub(super) fn take(&mut self, mut max_items: usize, max_bytes: usize) -> (Vec<T>, Vec<Tag>) {
        let (mut batch, mut bytes) = ((Vec::new(), Vec::new()), 0);
        let head = |lanes: &[VecDeque<(T, Tag)>], lane: usize| Some((lane, lanes[lane].front()?.1));
        while let Some((lane, next)) = (0..4).filter_map(|lane| head(&self.lanes, lane)).min_by_key(|(_, tag)| tag.turn)
        {
            (max_items, bytes) = (max_items.min(next.max_company.unwrap_or(usize::MAX)), bytes + next.weight.bytes);
            if !batch.1.is_empty() && (batch.1.len() >= max_items || bytes > max_bytes) {
                break;
            }
            batch.extend(self.pop(lane));
        }
        self.lanes.iter_mut().filter(|lane| lane.is_empty()).for_each(|lane| lane.shrink_to(SPARE));
        batch
    }

    /// Takes the content from one item, if any has some.
    pub(super) fn shed_content(&mut self) -> bool {
        let Some((mut item, tag)) = self.pop(CONTENT).or_else(|| self.pop(USAGE + CONTENT)) else { return false };
        let weight = item.without_content();
        self.push(item, Tag { weight, ..tag });
        true
    }

    /// Drops one item. One with usage goes only if there is no other.
    pub(super) fn evict(&mut self) -> bool {
        (0..4).any(|lane| self.pop(lane).is_some())
    }

    fn pop(&mut self, lane: usize) -> Option<(T, Tag)> {
        let (item, tag) = self.lanes[lane].pop_front()?;
        (self.len, self.bytes) = (self.len - 1, self.bytes - tag.weight.bytes);
        Some((item, tag))
    }
}
