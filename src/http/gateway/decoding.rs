//! Decoding a compressed body, to no more than a limit.

use std::io::{self, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};

use crate::domain::llm::Failure;

/// 8 MiB, the most that HTTP lets a zstd body ask for.
const LARGEST_WINDOW_LOG: u32 = 23;

pub(super) enum Decoder {
    Gzip(Box<MultiGzDecoder<Bounded>>),
    Deflate(Box<ZlibDecoder<Bounded>>),
    Zstd(Box<zstd::stream::write::Decoder<'static, Bounded>>),
}

pub(super) struct Bounded {
    bytes: Vec<u8>,
    most: usize,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.most {
            let why = format!("it decodes to more than {} bytes", self.most);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Decoder {
    /// `encodings` are the values of `Content-Encoding`. No piece may decode to more than `most`.
    pub fn new<'a>(
        encodings: impl Iterator<Item = &'a [u8]>,
        most: usize,
    ) -> Result<Option<Self>, String> {
        let mut named = encodings.map(<[u8]>::to_ascii_lowercase).filter(|own| own != b"identity");
        let (Some(name), second) = (named.next(), named.next()) else { return Ok(None) };
        let out = Bounded { bytes: Vec::new(), most };
        Ok(Some(match (&name[..], second) {
            (b"gzip" | b"x-gzip", None) => Self::Gzip(MultiGzDecoder::new(out).into()),
            (b"deflate", None) => Self::Deflate(ZlibDecoder::new(out).into()),
            (b"zstd", None) => {
                let mut decoder =
                    zstd::stream::write::Decoder::new(out).map_err(|why| why.to_string())?;
                decoder.window_log_max(LARGEST_WINDOW_LOG).map_err(|why| why.to_string())?;
                Self::Zstd(decoder.into())
            }
            _ => return Err("`Content-Encoding` must be one of gzip, deflate and zstd".into()),
        }))
    }

    pub fn piece(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        fn write<W: Write>(
            decoder: &mut W,
            bytes: &[u8],
            out: fn(&mut W) -> &mut Bounded,
        ) -> io::Result<Vec<u8>> {
            decoder.write_all(bytes).and_then(|()| decoder.flush())?;
            Ok(std::mem::take(&mut out(decoder).bytes))
        }
        match self {
            Self::Gzip(decoder) => write(decoder, bytes, |own| own.get_mut()),
            Self::Deflate(decoder) => write(decoder, bytes, |own| own.get_mut()),
            Self::Zstd(decoder) => write(decoder, bytes, |own| own.get_mut()),
        }
    }

    /// For a request's body. One that is cut short is found out when it is read as JSON.
    pub fn whole(mut self, bytes: &[u8]) -> Result<Vec<u8>, Failure> {
        self.piece(bytes).map_err(|why| {
            let (status, code) = match why.kind() {
                io::ErrorKind::FileTooLarge => (413, "body_too_large"),
                _ => (400, "validation_error"),
            };
            Failure::new(status, code, format!("the compressed body cannot be read: {why}"))
        })
    }
}
