//! Standard types as their own codecs. The codec's value is not looked at.

use bytes::Bytes;

use super::{Deserializer, Serializer, required};
use crate::error::BoxError;

type Serialized<'a> = Result<Option<&'a [u8]>, BoxError>;

macro_rules! borrowing_serializers {
    ($($codec:ty: $input:ty),*) => {$(
        impl Serializer for $codec {
            type Input = $input;

            #[inline]
            fn serialize<'a>(&self, input: &'a $input, _: &'a mut Vec<u8>) -> Serialized<'a> {
                Ok(Some(input.as_ref()))
            }
        }
    )*};
}

borrowing_serializers!(Bytes: [u8], Vec<u8>: [u8], String: str);

impl Deserializer for Bytes {
    type Output = Self;

    fn deserialize(&self, bytes: Option<&[u8]>) -> Result<Self, BoxError> {
        required(bytes).map(Self::copy_from_slice)
    }

    #[inline]
    fn deserialize_shared(&self, bytes: Option<&[u8]>, buffer: &Bytes) -> Result<Self, BoxError> {
        required(bytes).map(|bytes| buffer.slice_ref(bytes))
    }
}

impl Deserializer for Vec<u8> {
    type Output = Self;

    fn deserialize(&self, bytes: Option<&[u8]>) -> Result<Self, BoxError> {
        required(bytes).map(<[u8]>::to_vec)
    }
}

impl Deserializer for String {
    type Output = Self;

    #[inline]
    fn deserialize(&self, bytes: Option<&[u8]>) -> Result<Self, BoxError> {
        Ok(str::from_utf8(required(bytes)?)?.to_owned())
    }
}

macro_rules! big_endian_codecs {
    ($($number:ty),*) => {$(
        impl Serializer for $number {
            type Input = Self;

            #[inline]
            fn serialize<'a>(&self, input: &'a Self, scratch: &'a mut Vec<u8>) -> Serialized<'a> {
                scratch.extend_from_slice(&input.to_be_bytes());
                Ok(Some(scratch))
            }
        }

        impl Deserializer for $number {
            type Output = Self;

            #[inline]
            fn deserialize(&self, bytes: Option<&[u8]>) -> Result<Self, BoxError> {
                let bytes = required(bytes)?;
                let (name, size) = (stringify!($number), size_of::<Self>());
                let wrong = |_| format!("it has {} bytes, and an {name} has {size}", bytes.len());
                Ok(Self::from_be_bytes(bytes.try_into().map_err(wrong)?))
            }
        }
    )*};
}

big_endian_codecs!(i16, i32, i64, f32, f64);

impl Serializer for () {
    type Input = Self;

    fn serialize<'a>(&self, (): &'a (), _: &'a mut Vec<u8>) -> Serialized<'a> {
        Ok(None)
    }
}

impl Deserializer for () {
    type Output = Self;

    fn deserialize(&self, _: Option<&[u8]>) -> Result<(), BoxError> {
        Ok(())
    }
}

/// Runs `job` with the codec that `option` holds, or else with the default one.
#[inline]
fn with_inner<C: Default, T>(option: Option<&C>, job: impl FnOnce(&C) -> T) -> T {
    match option {
        Some(codec) => job(codec),
        None => job(&C::default()),
    }
}

impl<C: Serializer + Default> Serializer for Option<C> {
    type Input = C::Input;

    #[inline]
    fn serialize<'a>(&self, input: &'a C::Input, scratch: &'a mut Vec<u8>) -> Serialized<'a> {
        with_inner(self.as_ref(), |codec| codec.serialize(input, scratch))
    }
}

impl<C: Deserializer + Default> Deserializer for Option<C> {
    type Output = Option<C::Output>;

    fn deserialize(&self, bytes: Option<&[u8]>) -> Result<Self::Output, BoxError> {
        bytes.map(|_| with_inner(self.as_ref(), |codec| codec.deserialize(bytes))).transpose()
    }

    #[inline]
    fn deserialize_shared(
        &self,
        bytes: Option<&[u8]>,
        buffer: &Bytes,
    ) -> Result<Self::Output, BoxError> {
        let read = |codec: &C| codec.deserialize_shared(bytes, buffer);
        bytes.map(|_| with_inner(self.as_ref(), read)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_big_endian_and_of_their_exact_size() {
        assert_eq!(0i32.serialize(&-2, &mut Vec::new()).unwrap(), Some(&[255, 255, 255, 254][..]));
        assert_eq!(0i64.deserialize(Some(&[0, 0, 0, 0, 0, 0, 1, 2])).unwrap(), 258);
        let error = 0i64.deserialize(Some(&[1, 2, 3, 4])).unwrap_err();
        assert_eq!(error.to_string(), "it has 4 bytes, and an i64 has 8");
    }

    #[test]
    fn null_is_an_error_unless_the_codec_is_optional() {
        assert!(String::new().deserialize(None).unwrap_err().to_string().contains("`Option`"));
        assert_eq!(None::<String>.deserialize(None).unwrap(), None);
        assert_eq!(None::<String>.deserialize(Some(b"")).unwrap(), Some(String::new()));
    }
}
