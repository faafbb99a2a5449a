//! A connection's bytes, through TLS if the server ends it.
//!
//! The handshake happens in the first read, so it has a request's time limit and can be cut.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{Accept, TlsAcceptor};

use super::connections::Link;
use super::socket::Socket;

pub(in crate::http) struct Transport {
    pub link: Arc<Link>,
    layer: Layer,
}

enum Layer {
    Plain(Socket),
    Handshaking(Box<Accept<Socket>>),
    Encrypted(Box<TlsStream<Socket>>),
    Failed,
}

impl Transport {
    pub fn new(socket: Socket, tls: Option<&TlsAcceptor>) -> Self {
        let link = socket.link().clone();
        let layer = match tls {
            Some(tls) => Layer::Handshaking(Box::new(tls.accept(socket))),
            None => Layer::Plain(socket),
        };
        Self { link, layer }
    }

    fn write<T>(
        &mut self,
        write: impl FnOnce(Pin<&mut (dyn AsyncWrite + Unpin)>) -> Poll<io::Result<T>>,
    ) -> Option<Poll<io::Result<T>>> {
        match &mut self.layer {
            Layer::Plain(socket) => Some(write(Pin::new(socket))),
            Layer::Encrypted(stream) => Some(write(Pin::new(&mut **stream))),
            Layer::Handshaking(_) | Layer::Failed => None,
        }
    }
}

fn not_connected<T>() -> Poll<io::Result<T>> {
    Poll::Ready(Err(ErrorKind::NotConnected.into()))
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.layer {
            Layer::Plain(socket) => Pin::new(socket).poll_read(context, buffer),
            Layer::Handshaking(handshake) => {
                let shaken = ready!(Pin::new(&mut **handshake).poll(context));
                self.layer = shaken.map_or(Layer::Failed, |own| Layer::Encrypted(Box::new(own)));
                self.poll_read(context, buffer)
            }
            Layer::Encrypted(stream) => {
                let room = buffer.remaining();
                let read = Pin::new(&mut **stream).poll_read(context, buffer);
                // TLS has an end of its own, which the socket does not see as one.
                if read.is_ready() && room > 0 && buffer.remaining() == room {
                    self.link.has_left.store(true, Relaxed);
                }
                read
            }
            Layer::Failed => not_connected(),
        }
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(|out| out.poll_write(context, bytes)).unwrap_or_else(not_connected)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(|out| out.poll_write_vectored(context, parts)).unwrap_or_else(not_connected)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|out| out.poll_flush(context)).unwrap_or(Poll::Ready(Ok(())))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|out| out.poll_shutdown(context)).unwrap_or(Poll::Ready(Ok(())))
    }
}
