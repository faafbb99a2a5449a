//! How much the HTTP client holds of an answer that comes faster than it is taken.
//!
//! Hyper doubles a connection's buffer whenever one read fills it, and reqwest neither bounds nor
//! reports that. But the chunks of one read lie side by side, so they show how large it was.

use std::ops::Range;

/// Hyper's first buffer, which is counted with the connection, and its largest.
const USUAL_BYTES: usize = 8 << 10;
const MOST_BYTES: usize = 408 << 10;
/// More than HTTP puts between two chunks.
const FRAMING_BYTES: usize = 32;

#[derive(Default)]
pub struct ReadBuffer {
    /// The addresses of the latest read's chunks so far.
    read: Range<usize>,
    largest_read: usize,
}

impl ReadBuffer {
    /// Takes each chunk of the answer, in order.
    pub fn note(&mut self, chunk: &[u8]) {
        let start = chunk.as_ptr().addr();
        if !(self.read.end..self.read.end + FRAMING_BYTES).contains(&start) {
            self.read.start = start;
        }
        self.read.end = start + chunk.len();
        self.largest_read = self.largest_read.max(self.read.len());
    }

    /// The buffer that the latest chunk keeps alive, and the next, which may be twice as large.
    pub fn grown_bytes(&self) -> usize {
        match self.largest_read > USUAL_BYTES / 2 {
            true => (3 * self.largest_read).min(2 * MOST_BYTES),
            false => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> usize {
        let mut buffer = ReadBuffer::default();
        chunks.for_each(|chunk| buffer.note(chunk));
        buffer.grown_bytes()
    }

    #[test]
    fn only_chunks_that_were_read_together_count_together() {
        let read = vec![0; 1 << 20];
        assert_eq!(after(std::iter::repeat_n(&read[..200], 1000)), 0);
        assert_eq!(after(read[..20_000].chunks(200).map(|chunk| &chunk[6..])), 3 * 19_994);
        assert_eq!(after(read.chunks(200)), 2 * MOST_BYTES);
    }
}
