//! Memory that each thread reuses from record to record, so that sending allocates nothing.

use std::cell::{Cell, RefCell};

use klamm_protocol::records::{Header, Headers};

/// A rare huge record must not stay with every thread that has seen one.
const MAX_KEPT_BYTES: usize = 1 << 20;

thread_local! {
    static FIELDS: RefCell<[Vec<u8>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
    static HEADERS: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Lends two empty buffers, for a key and a value.
#[inline]
pub(super) fn with_buffers<T>(job: impl FnOnce(&mut [Vec<u8>; 2]) -> T) -> T {
    FIELDS.with(|kept| {
        // They are taken only if a serializer is itself sending.
        let (mut kept, mut fresh) = (kept.try_borrow_mut(), Default::default());
        let buffers = kept.as_deref_mut().unwrap_or(&mut fresh);
        buffers.iter_mut().for_each(Vec::clear);
        let outcome = job(buffers);
        for buffer in buffers.iter_mut().filter(|buffer| buffer.capacity() > MAX_KEPT_BYTES) {
            *buffer = Vec::new();
        }
        outcome
    })
}

/// The headers of a record that is being made, in their wire form.
#[derive(Debug, Clone, Default)]
pub(super) struct HeaderList {
    count: u32,
    encoded: Vec<u8>,
}

impl HeaderList {
    #[inline]
    pub(super) fn push(&mut self, header: Header<'_>) {
        if self.encoded.capacity() == 0 {
            self.encoded = HEADERS.take();
        }
        header.encode(&mut self.encoded);
        self.count += 1;
    }

    #[inline]
    pub(super) fn view(&self) -> Headers<'_> {
        Headers::new(self.count, &self.encoded)
    }
}

impl<'a> FromIterator<Header<'a>> for HeaderList {
    fn from_iter<I: IntoIterator<Item = Header<'a>>>(headers: I) -> Self {
        let mut list = Self::default();
        headers.into_iter().for_each(|header| list.push(header));
        list
    }
}

impl Drop for HeaderList {
    #[inline]
    fn drop(&mut self) {
        if (1..=MAX_KEPT_BYTES).contains(&self.encoded.capacity()) {
            self.encoded.clear();
            let _ = HEADERS.try_with(|kept| kept.set(std::mem::take(&mut self.encoded)));
        }
    }
}
