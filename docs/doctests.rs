//! Makes doctests of the manual's Rust blocks.
//!
//! A block that is marked `rust,ignore` is a recipe. `tests/interop/tests/recipes.rs` checks that a test has its code.

#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../CHANGELOG.md")]
struct Changelog;

#[doc = include_str!("architecture.md")]
struct Architecture;

#[doc = include_str!("billing.md")]
struct Billing;

#[doc = include_str!("budgets.md")]
struct Budgets;

#[doc = include_str!("clients.md")]
struct Clients;

#[doc = include_str!("context.md")]
struct Context;

#[doc = include_str!("export.md")]
struct Export;

#[doc = include_str!("guide.md")]
struct Guide;

#[doc = include_str!("performance.md")]
struct Performance;

#[doc = include_str!("providers.md")]
struct Providers;

#[doc = include_str!("reference.md")]
struct Reference;
