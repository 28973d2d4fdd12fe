//! The JSON codec.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Deserializer, Field, Serializer, required};
use crate::error::BoxError;

/// Writes and reads `T` as JSON.
pub struct Json<T>(PhantomData<fn() -> T>);

impl<T: Serialize + Field> Serializer for Json<T> {
    type Input = T;

    fn serialize<'a>(
        &self,
        input: &'a T,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>, BoxError> {
        serde_json::to_writer(&mut *scratch, input)?;
        Ok(Some(scratch))
    }
}

impl<T: DeserializeOwned> Deserializer for Json<T> {
    type Output = T;

    fn deserialize(&self, bytes: Option<&[u8]>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(required(bytes)?)?)
    }
}

// Deriving these would ask the same of `T`.
impl<T> Default for Json<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T> fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Json<{}>", std::any::type_name::<T>())
    }
}
