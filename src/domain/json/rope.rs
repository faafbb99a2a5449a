//! Output that is never moved once written, and that shares large values instead of copying them.

use std::cell::Cell;
use std::io;

use bytes::Bytes;

use super::Json;

/// From this size on, users' JSON is shared.
const SHARED_BYTES: usize = 32 << 10;
const USUAL_BYTES: usize = 1 << 10;
const SEGMENT_BYTES: usize = 64 << 10;

thread_local! {
    /// A serializer hands its writer only borrowed bytes, so their owner goes this way.
    static BEING_WRITTEN: Cell<Option<Json>> = const { Cell::new(None) };
}

/// Lets a `Rope` share `json`, if `write` sends its text to one.
pub(super) fn sharing<T>(json: &Json, write: impl FnOnce() -> T) -> T {
    if json.text().len() < SHARED_BYTES {
        return write();
    }
    BEING_WRITTEN.set(Some(json.clone()));
    let written = write();
    BEING_WRITTEN.set(None);
    written
}

struct JsonBytes(Json);

impl AsRef<[u8]> for JsonBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.text().as_bytes()
    }
}

pub struct Rope {
    closed: Vec<Bytes>,
    closed_bytes: usize,
    open: Vec<u8>,
}

impl Default for Rope {
    fn default() -> Self {
        Self { closed: Vec::new(), closed_bytes: 0, open: Vec::with_capacity(USUAL_BYTES) }
    }
}

impl Rope {
    pub fn bytes(&self) -> usize {
        self.closed_bytes + self.open.len()
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if bytes.len() < SHARED_BYTES && self.open.len() + bytes.len() <= SEGMENT_BYTES {
            self.open.extend_from_slice(bytes);
        } else {
            self.push_long(bytes);
        }
    }

    fn push_long(&mut self, mut bytes: &[u8]) {
        let is_owner = |json: &Json| std::ptr::eq(json.text().as_bytes(), bytes);
        if let Some(json) = BEING_WRITTEN.take().filter(is_owner) {
            return self.push_shared(Bytes::from_owner(JsonBytes(json)));
        }
        while let Some(fitting) = bytes.split_off(..SEGMENT_BYTES - self.open.len()) {
            self.open.extend_from_slice(fitting);
            self.close();
            self.open.reserve_exact(SEGMENT_BYTES);
        }
        self.open.extend_from_slice(bytes);
    }

    pub fn push_shared(&mut self, bytes: Bytes) {
        if bytes.len() < SHARED_BYTES {
            return self.push(&bytes);
        }
        self.close();
        self.closed_bytes += bytes.len();
        self.closed.push(bytes);
    }

    /// In JSON a raw line break can only be white space, kept from a user's own text.
    pub fn blank_line_breaks_from(&mut self, start: usize) {
        let is_break = |byte: u8| matches!(byte, b'\n' | b'\r');
        let blank = |bytes: &mut [u8]| {
            bytes.iter_mut().for_each(|byte| *byte = if is_break(*byte) { b' ' } else { *byte })
        };
        let mut part_start = self.closed_bytes;
        blank(self.open.get_mut(start.saturating_sub(part_start)..).unwrap_or_default());
        for part in self.closed.iter_mut().rev() {
            if part_start <= start {
                break;
            }
            part_start -= part.len();
            let from = start.saturating_sub(part_start);
            if part[from..].contains(&b'\n') || part[from..].contains(&b'\r') {
                let mut copy = part.to_vec();
                blank(&mut copy[from..]);
                *part = copy.into();
            }
        }
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed_bytes += self.open.len();
            self.closed.push(std::mem::take(&mut self.open).into());
        }
    }

    /// Its bytes, if they are few and none are shared.
    pub fn into_short(self) -> Result<Vec<u8>, Self> {
        if self.closed.is_empty() { Ok(self.open) } else { Err(self) }
    }

    /// None is empty.
    pub fn into_parts(mut self) -> Vec<Bytes> {
        self.close();
        self.closed
    }
}

impl io::Write for Rope {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.push(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::json::write;

    fn text_of(bytes: usize) -> Json {
        serde_json::Value::from("x".repeat(bytes)).into()
    }

    #[test]
    fn a_large_value_is_shared_and_not_copied() {
        let (large, mut rope) = (text_of(SHARED_BYTES), Rope::default());
        write(&mut rope, &(1, &large, 2)).unwrap();
        let [before, shared, after] = rope.into_parts().try_into().unwrap();
        assert_eq!([before, after], ["[1,", ",2]"]);
        assert!(std::ptr::eq(&shared[..], large.text().as_bytes()));
    }

    #[test]
    fn line_breaks_are_blanked_only_from_where_asked() {
        let (mut rope, mut expected) = (Rope::default(), String::new());
        for breaks in [0, 3, SHARED_BYTES / 2 - 9, SHARED_BYTES / 2 - 9, 5000, SEGMENT_BYTES, 1] {
            let (start, text) = (rope.bytes(), format!("[{}]", "\r\n".repeat(breaks)));
            write(&mut rope, &Json::parse(&text).unwrap()).unwrap();
            rope.blank_line_breaks_from(start);
            rope.push(b"\n");
            expected += &(text.replace(['\r', '\n'], " ") + "\n");
        }
        assert!(rope.into_parts().concat() == expected.as_bytes());
    }

    #[test]
    fn it_holds_what_a_vector_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut rope, mut plain) = (Rope::default(), Vec::new());
        for _ in 0..200 {
            let mut size = || (SHARED_BYTES << 2 >> random.usize(..18)) + random.usize(..4) - 1;
            let value = (text_of(size()), "y".repeat(size()));
            write(&mut rope, &value).unwrap();
            write(&mut plain, &value).unwrap();
            assert_eq!(rope.bytes(), plain.len());
        }
        let parts = rope.into_parts();
        assert!(parts.iter().all(|part| !part.is_empty()));
        assert!(parts.concat() == plain);
    }
}
