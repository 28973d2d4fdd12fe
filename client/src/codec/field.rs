//! Keys and values with their types erased, so that one interceptor can serve every topic.

use std::any::Any;

/// A type that can be a key or value: `str`, `[u8]`, and every `Sized` type that is `Send`,
/// `Sync` and holds no borrow. There is nothing to implement.
pub trait Field: Send + Sync + 'static {
    #[doc(hidden)]
    fn erase(&self) -> Erased<'_>;

    #[doc(hidden)]
    fn restore(erased: Erased<'_>) -> Option<&Self>;
}

/// `Any`, extended to the two unsized types that codecs take.
#[derive(Debug, Clone, Copy)]
pub enum Erased<'a> {
    Sized(&'a (dyn Any + Send + Sync)),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl<T: Send + Sync + 'static> Field for T {
    fn erase(&self) -> Erased<'_> {
        Erased::Sized(self)
    }

    fn restore(erased: Erased<'_>) -> Option<&Self> {
        if let Erased::Sized(value) = erased { value.downcast_ref() } else { None }
    }
}

impl Field for str {
    fn erase(&self) -> Erased<'_> {
        Erased::Text(self)
    }

    fn restore(erased: Erased<'_>) -> Option<&Self> {
        match erased {
            Erased::Text(text) => Some(text),
            _ => String::restore(erased).map(String::as_str),
        }
    }
}

impl Field for [u8] {
    fn erase(&self) -> Erased<'_> {
        Erased::Bytes(self)
    }

    fn restore(erased: Erased<'_>) -> Option<&Self> {
        match erased {
            Erased::Bytes(bytes) => Some(bytes),
            _ => Vec::<u8>::restore(erased).map(Vec::as_slice),
        }
    }
}
