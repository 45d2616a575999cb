//! What the SDK lacks between a provider and an exporter: a queue bounded by bytes, splitting, and the count of losses.

mod backlog;
mod item;
mod keys;
mod limits;
mod link;
mod loss;
mod metrics;
mod parts;
mod queue;
mod record;
mod signal;

pub(super) use self::{
    item::{Item, Log},
    limits::AttributeLimits,
    link::{Link, Patience, Reply, Sender},
    loss::{Reason, count_losses},
    metrics::Collections,
    parts::Parts,
    queue::{Batching, Processor},
    signal::Signal,
};
