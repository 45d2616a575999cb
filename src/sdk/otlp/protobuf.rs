//! Writes attributes in protobuf's wire format, straight from OpenTelemetry's types.
//!
//! The generated messages own their strings, so going through them copies every key and value to the heap first.

use opentelemetry::{Array, KeyValue, Value};
use opentelemetry_proto::tonic::common::v1::AnyValue;
use prost::Message;

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const DELIMITED: u8 = 2;

// The numbers of the fields of `KeyValue`, `AnyValue` and `ArrayValue`.
const KEY: u8 = 1;
const VALUE: u8 = 2;
const STRING_VALUE: u8 = 1;
const BOOL_VALUE: u8 = 2;
const INT_VALUE: u8 = 3;
const DOUBLE_VALUE: u8 = 4;
const ARRAY_VALUE: u8 = 5;
const VALUES: u8 = 1;

/// Protobuf merges fields in any order, so these and generated messages can follow each other. Field numbers are
/// below 16.
#[derive(Default)]
pub(super) struct Writer(pub(super) Vec<u8>);

impl Writer {
    /// Adds the fields of a generated message.
    pub(super) fn fields_of(&mut self, message: &impl Message) {
        message.encode(&mut self.0).expect("a `Vec` grows as needed");
    }

    /// Adds a field that is a message, whose own fields `write` adds.
    #[inline]
    pub(super) fn message(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        // Most lengths take one byte.
        self.0.extend([field << 3 | DELIMITED, 0]);
        let start = self.0.len();
        write(self);
        match self.0.len() - start {
            short @ ..0x80 => self.0[start - 1] = short as u8,
            long => {
                let size = prost::length_delimiter_len(long);
                self.0.splice(start - 1..start, std::iter::repeat_n(0, size));
                self.0[start - 1..].iter_mut().zip(varint(long as u64)).for_each(|(place, byte)| *place = byte);
            }
        }
    }

    pub(super) fn attribute(&mut self, field: u8, attribute: &KeyValue) {
        self.message(field, |pair| {
            pair.bytes(KEY, attribute.key.as_str().as_bytes());
            pair.message(VALUE, |any| any.value(&attribute.value));
        });
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.bytes(STRING_VALUE, text.as_str().as_bytes()),
            Value::Bool(flag) => self.number(BOOL_VALUE << 3 | VARINT, u64::from(*flag)),
            Value::I64(number) => self.number(INT_VALUE << 3 | VARINT, number.cast_unsigned()),
            Value::F64(number) => {
                self.0.push(DOUBLE_VALUE << 3 | FIXED_64);
                self.0.extend(number.to_le_bytes());
            }
            Value::Array(Array::String(texts)) => self.message(ARRAY_VALUE, |list| {
                texts
                    .iter()
                    .for_each(|text| list.message(VALUES, |any| any.bytes(STRING_VALUE, text.as_str().as_bytes())));
            }),
            other => self.fields_of(&AnyValue::from(other.clone())),
        }
    }

    pub(super) fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.number(field << 3 | DELIMITED, bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    fn number(&mut self, tag: u8, number: u64) {
        self.0.push(tag);
        varint(number).for_each(|byte| self.0.push(byte));
    }
}

/// Seven bits a byte, the lowest first. The top bit says that more follow.
fn varint(number: u64) -> impl Iterator<Item = u8> {
    let rests = std::iter::successors(Some(number), |rest| Some(rest >> 7).filter(|&rest| rest > 0));
    rests.map(|rest| rest as u8 & 0x7f | u8::from(rest >= 0x80) << 7)
}
