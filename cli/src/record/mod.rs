//! The JSON form of a record, which `consume` writes and `produce` reads back whole.
//!
//! Bytes are a string if they are UTF-8, and `{"base64": "…"}` if they are not.

mod read;
mod write;

pub(crate) use read::Parser;
pub(crate) use write::Printed;
