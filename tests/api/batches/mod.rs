//! Batch results, counted where they are downloaded.

mod bills;
mod creation;
mod damage;
mod edges;
mod files;
mod levels;
mod memory;
mod once;
mod providers;
mod repeats;
