//! JSON, read at the speed of memory.
//!
//! A [`Parser`] takes a document in pieces. It keeps the parts that a [`Shape`] asks for and skips the rest 64 bytes
//! at a time, without validating them. What it kept is read through [`Value`], where a wrong type costs one field.

mod builder;
mod parser;
mod scan;
mod shape;
mod string;
#[cfg(test)]
mod tests;
mod usual;
mod value;
mod write;

pub(super) use parser::{Parser, parse};
pub(super) use shape::{Shape, shape};
pub(super) use string::to_text;
pub(super) use value::Value;
pub(super) use write::embedded_json;
pub(crate) use write::without_media;
