//! Keeping a place free for the next connection, which may bring the kill switch.
//!
//! Actix stops accepting when every place is taken. So a full server cuts the connections that
//! have kept it waiting longest and, if there are too few of those, the oldest streams and long
//! polls. A connection that is in steady use is closed after its next answer.

use std::any::Any;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use actix_web::HttpRequest;
use actix_web::body::{BodySize, MessageBody};
use actix_web::dev::{Extensions, ServiceResponse};
use actix_web::http::ConnectionType;
use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::net::{Shutdown, connect_unspec, shutdown};
use tokio::net::TcpStream;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// A connection is not cut within this time, so that it can send a request or be answered.
const GRACE: Duration = Duration::from_secs(1);
const BETWEEN_CUTS: Duration = Duration::from_millis(20);
/// One connection in this many is cut at a time, since choosing them scans them all.
const SHARE_CUT: usize = 64;
/// The bit of a connection's rank that is set while the server is working on its request.
const SERVING: u64 = 1 << 63;

pub(super) struct Connections {
    capacity: usize,
    /// For the connections that get no second descriptor, and so cannot be cut.
    uncut_places: Arc<Semaphore>,
    opened_at: Instant,
    next_number: AtomicU64,
    open: Mutex<HashMap<u64, Open>>,
    is_full: AtomicBool,
    filled: Notify,
}

struct Open {
    /// A second descriptor, since Actix offers no way to end a connection. `None` if it has none
    /// or has been cut.
    socket: Option<OwnedFd>,
    /// `SERVING` or not, and the millisecond since which that is so. The lowest is cut first.
    rank: Arc<AtomicU64>,
}

/// Lives as long as its connection.
struct Place {
    among: Arc<Connections>,
    number: u64,
    rank: Arc<AtomicU64>,
    _uncut: Option<OwnedSemaphorePermit>,
}

impl Connections {
    /// With fewer spare descriptors than places, only the last places to fill can be freed.
    pub fn new(capacity: usize, spare_descriptors: usize) -> Arc<Self> {
        let uncut_places = Arc::new(Semaphore::new(capacity.saturating_sub(spare_descriptors)));
        let (next_number, open, is_full, filled) = Default::default();
        Arc::new(Self {
            capacity,
            uncut_places,
            opened_at: Instant::now(),
            next_number,
            open,
            is_full,
            filled,
        })
    }

    pub fn admit(self: &Arc<Self>, stream: &dyn Any, data: &mut Extensions) {
        let uncut = self.uncut_places.clone().try_acquire_owned().ok();
        let stream = stream.downcast_ref::<TcpStream>().filter(|_| uncut.is_none());
        let socket = stream.and_then(|stream| stream.as_fd().try_clone_to_owned().ok());
        let (number, rank) = (self.next_number.fetch_add(1, Relaxed), Arc::new(self.now().into()));
        self.change(|open| open.insert(number, Open { socket, rank: Arc::clone(&rank) }));
        data.insert(Place { among: self.clone(), number, rank, _uncut: uncut });
    }

    pub async fn keep_room(&self) {
        loop {
            self.filled.notified().await;
            while self.is_full.load(Relaxed) {
                self.take_stalest().into_iter().for_each(cut);
                tokio::time::sleep(BETWEEN_CUTS).await;
            }
        }
    }

    fn now(&self) -> u64 {
        self.opened_at.elapsed().as_millis() as u64
    }

    fn change<T>(&self, change: impl FnOnce(&mut HashMap<u64, Open>) -> T) -> T {
        let mut open = self.open.lock();
        let result = change(&mut open);
        self.is_full.store(open.len() >= self.capacity, Relaxed);
        if open.len() >= self.capacity {
            self.filled.notify_one();
        }
        result
    }

    /// Idle connections too new to cut count toward the number to cut, so that a flood of them
    /// does not get a stream cut in their place.
    fn take_stalest(&self) -> Vec<OwnedFd> {
        let (mut open, now) = (self.open.lock(), self.now());
        let uncut = open.values_mut().filter(|open| open.socket.is_some());
        let mut ranked: Vec<_> = uncut.map(|open| (open.rank.load(Relaxed), open)).collect();
        let share = self.capacity.div_ceil(SHARE_CUT);
        if share < ranked.len() {
            ranked.select_nth_unstable_by_key(share, |(rank, _)| *rank);
            ranked.truncate(share);
        }
        ranked.retain(|(rank, _)| (rank & !SERVING) + GRACE.as_millis() as u64 <= now);
        ranked.into_iter().filter_map(|(_, open)| open.socket.take()).collect()
    }
}

/// Either call may fail, if the other has worked or the client has left.
fn cut(socket: OwnedFd) {
    // Linux resets the connection, which ends a long poll too. A shutdown lets that run its course.
    let _ = connect_unspec(&socket);
    let _ = shutdown(&socket, Shutdown::Both);
}

impl Drop for Place {
    fn drop(&mut self) {
        self.among.change(|open| open.remove(&self.number));
    }
}

pub(super) fn serving(request: &HttpRequest) {
    if let Some(place) = request.conn_data::<Place>() {
        place.rank.store(SERVING | place.among.now(), Relaxed);
    }
}

/// Counts the connection as waiting for its client while `reading` lasts.
pub(super) async fn waiting_for<T>(request: HttpRequest, reading: impl Future<Output = T>) -> T {
    if let Some(place) = request.conn_data::<Place>() {
        place.rank.fetch_and(!SERVING, Relaxed);
    }
    let read = reading.await;
    serving(&request);
    read
}

/// A streamed answer counts as being served until the next request.
pub(super) fn answered(mut response: ServiceResponse) -> ServiceResponse {
    let is_streamed = response.response().body().size() == BodySize::Stream;
    if let Some(place) = response.request().conn_data::<Place>().filter(|_| !is_streamed) {
        place.rank.store(place.among.now(), Relaxed);
        if place.among.is_full.load(Relaxed) {
            response.response_mut().head_mut().set_connection_type(ConnectionType::Close);
        }
    }
    response
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    struct Pair {
        client: TcpStream,
        server: TcpStream,
        _place: Extensions,
    }

    impl Pair {
        async fn among(connections: &Arc<Connections>) -> Self {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (server, mut place) = (listener.accept().await.unwrap().0, Extensions::new());
            connections.admit(&server, &mut place);
            Self { client, server, _place: place }
        }

        async fn gets_cut(mut self, connections: &Connections) {
            tokio::select! {
                read = self.client.read_u8() => assert!(read.is_err()),
                () = connections.keep_room() => {}
                () = tokio::time::sleep(60 * GRACE) => panic!("no room was made"),
            }
        }
    }

    #[tokio::test]
    async fn one_spare_descriptor_is_enough_to_keep_making_room() {
        let connections = Connections::new(3, 1);
        let descriptors = || connections.open.lock().values().flat_map(|o| &o.socket).count();
        let (first, mut second) =
            (Pair::among(&connections).await, Pair::among(&connections).await);
        assert_eq!(descriptors(), 0);
        Pair::among(&connections).await.gets_cut(&connections).await;

        drop(first);
        let _in_its_place = Pair::among(&connections).await;
        let last = Pair::among(&connections).await;
        assert_eq!(descriptors(), 1);
        last.gets_cut(&connections).await;

        second.client.write_u8(7).await.unwrap();
        assert_eq!(second.server.read_u8().await.unwrap(), 7);
    }
}
