//! How events lie in a body: as server-sent events, as the elements of an array, or as one value.

use std::num::NonZeroUsize;

use sse_core::{SseDecoder, SseEvent};

use super::Failure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    Whole,
    Events,
    /// Gemini's stream without `alt=sse`.
    Array,
}

pub(super) fn too_large(limit: usize) -> Failure {
    Failure::unreadable(&format!("it is larger than {} MiB", limit >> 20))
}

/// Splits a provider's body into events.
pub(super) struct Splitter {
    state: State,
    /// The bytes of the event that has begun.
    pending: usize,
    limit: usize,
}

enum State {
    Whole(Vec<u8>),
    Events(SseDecoder),
    Array(Elements),
}

impl Splitter {
    /// `limit` is the size of the largest event.
    pub fn new(framing: Framing, limit: usize) -> Self {
        let state = match framing {
            Framing::Whole => State::Whole(Vec::new()),
            Framing::Events => State::Events(SseDecoder::with_limit(
                NonZeroUsize::new(limit).unwrap_or(NonZeroUsize::MIN),
            )),
            Framing::Array => State::Array(Elements::default()),
        };
        Self { state, pending: 0, limit }
    }

    pub fn pending(&self) -> usize {
        self.pending
    }

    /// Takes from `bytes` up to the end of the next event, or all of them.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<String>, Failure> {
        let before = bytes.len();
        let event = match &mut self.state {
            State::Whole(body) => {
                body.extend(std::mem::take(bytes));
                None
            }
            State::Events(decoder) => loop {
                match decoder.next(bytes).transpose().map_err(|_| too_large(self.limit))? {
                    Some(SseEvent::Message(event)) => break Some(event.data),
                    Some(_) => {}
                    None => break None,
                }
            },
            State::Array(elements) => elements.next(bytes)?.map(utf8).transpose()?,
        };
        self.pending += before - bytes.len();
        if self.pending > self.limit {
            return Err(too_large(self.limit));
        }
        self.pending = if event.is_some() { 0 } else { self.pending };
        Ok(event)
    }

    /// The event that the end of the body completes.
    pub fn end(&mut self) -> Result<Option<String>, Failure> {
        match &mut self.state {
            State::Whole(body) => {
                self.pending = 0;
                utf8(std::mem::take(body)).map(Some)
            }
            // Some servers leave out the last blank line. Half an event fails as JSON.
            State::Events(_) => self.next(&mut &b"\n\n"[..]),
            State::Array(elements) if elements.is_closed => Ok(None),
            State::Array(_) => Err(Failure::unfinished()),
        }
    }
}

fn utf8(bytes: Vec<u8>) -> Result<String, Failure> {
    String::from_utf8(bytes).map_err(|_| Failure::unreadable("it is not UTF-8"))
}

/// Finds the objects in an array as its bytes arrive. Each is checked as JSON afterwards.
#[derive(Default)]
struct Elements {
    element: Vec<u8>,
    /// The array itself is the first level.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    is_closed: bool,
}

impl Elements {
    fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        while let Some(&byte) = bytes.split_off_first() {
            match (self.depth, byte) {
                (0 | 1, b' ' | b'\t' | b'\r' | b'\n') | (1, b',') => {}
                (0, b'[') if !self.is_closed => self.depth = 1,
                (1, b']') => (self.depth, self.is_closed) = (0, true),
                (1, b'{') | (2.., _) => {
                    self.element.push(byte);
                    match byte {
                        _ if self.is_escaped => self.is_escaped = false,
                        b'\\' if self.is_in_string => self.is_escaped = true,
                        b'"' => self.is_in_string = !self.is_in_string,
                        b'{' if !self.is_in_string => self.depth += 1,
                        b'}' if !self.is_in_string => self.depth -= 1,
                        _ => {}
                    }
                    if self.depth == 1 {
                        return Ok(Some(std::mem::take(&mut self.element)));
                    }
                }
                _ => return Err(Failure::unreadable("it is not a list of objects")),
            }
        }
        Ok(None)
    }
}

/// Writes the client's body. An answer that is not streamed has no events.
pub(super) struct Writer {
    pub framing: Framing,
    pub bytes: Vec<u8>,
    has_element: bool,
}

impl Writer {
    pub fn new(framing: Framing) -> Self {
        Self { framing, bytes: Vec::new(), has_element: false }
    }

    pub fn is_stream(&self) -> bool {
        self.framing != Framing::Whole
    }

    pub fn event(&mut self, name: &str, json: &str) {
        if self.framing == Framing::Events {
            ["event: ", name, "\n"].iter().for_each(|piece| self.raw(piece));
        }
        self.data(json);
    }

    /// An event with no name.
    pub fn data(&mut self, json: &str) {
        match self.framing {
            Framing::Whole => {}
            Framing::Events => {
                self.raw("data: ");
                let start = self.bytes.len();
                self.raw(json);
                // JSON has line breaks only where a space would do.
                for at in memchr::memchr2_iter(b'\n', b'\r', json.as_bytes()) {
                    self.bytes[start + at] = b' ';
                }
                self.raw("\n\n");
            }
            Framing::Array => {
                let opening = if self.has_element { ",\r\n" } else { "[" };
                self.has_element = true;
                [opening, json].iter().for_each(|piece| self.raw(piece));
            }
        }
    }

    pub fn raw(&mut self, text: &str) {
        self.bytes.extend(text.as_bytes());
    }

    /// Moves what has been written to `out`.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        let bytes = std::mem::take(&mut self.bytes);
        if out.capacity() == 0 { *out = bytes } else { out.extend(bytes) }
    }
}
