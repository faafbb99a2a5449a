//! The work that a call's conditions may do. It is counted, not timed, so a verdict is repeatable.

use super::doubt::{Fault, Problem};

/// What is left, in units of about 10 ns. A unit also pays for four bytes of memory.
#[derive(Debug)]
pub struct Work(u64);

impl Work {
    pub fn new(units: u64) -> Self {
        Self(units)
    }

    pub fn left(&self) -> u64 {
        self.0
    }

    /// Once this has failed, nothing is left.
    #[inline]
    pub(super) fn spend(&mut self, units: usize) -> Result<(), Fault> {
        let left = self.0.checked_sub(units as u64);
        self.0 = left.unwrap_or(0);
        left.map(drop).ok_or(Problem::OutOfWork.into())
    }

    /// For comparing or counting bytes, which is done many at a time.
    #[inline]
    pub(super) fn compare(&mut self, bytes: usize) -> Result<(), Fault> {
        self.spend(1 + bytes / 64)
    }

    /// For reading text a character at a time.
    pub(super) fn scan(&mut self, bytes: usize) -> Result<(), Fault> {
        self.spend(1 + bytes / 4)
    }

    pub(super) fn allocate(&mut self, bytes: usize) -> Result<(), Fault> {
        self.spend(6 + bytes / 4)
    }
}
