//! Which records a producer takes now: any, those of one transaction, or none.

use std::sync::atomic::{AtomicU64, Ordering};

/// What a record shows at the gate. Each transaction has its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct Pass(u64);

impl Pass {
    /// That of a producer without transactions.
    pub(super) const PLAIN: Self = Self(0);

    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// It starts open to [`Pass::PLAIN`]. The locks that it is read and written under order it.
#[derive(Debug, Default)]
pub(super) struct Gate(AtomicU64);

impl Gate {
    #[inline]
    pub(super) fn admits(&self, pass: Pass) -> bool {
        self.0.load(Ordering::Relaxed) == pass.0
    }

    pub(super) fn open(&self, pass: Pass) {
        self.0.store(pass.0, Ordering::Relaxed);
    }

    pub(super) fn shut(&self) {
        self.0.store(u64::MAX, Ordering::Relaxed);
    }
}
