//! Accepting connections, and the threads that serve them.
//!
//! Actix's own server cannot be given a runtime. In the one that it makes, a task that another
//! thread has woken gets one turn in 31. The log and the pools answer from other threads, so a kill
//! that was already on disk could wait most of a second behind a flood of connections.

use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{spawn_local, yield_now};

/// Tasks that other threads have woken get every second turn.
const TURNS_PER_REMOTE_TASK: u32 = 2;
/// How many new connections a worker begins between two looks at those that it has.
const BEGUN_AT_ONCE: usize = 8;
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

type Accepted = (TcpStream, OwnedSemaphorePermit);

pub(super) struct Workers {
    inboxes: Vec<mpsc::UnboundedSender<Accepted>>,
    /// One for each connection that may be open. That bounds the inboxes too.
    places: Arc<Semaphore>,
    capacity: u32,
    /// Closes when the last thread has ended.
    ended: mpsc::Receiver<()>,
}

impl Workers {
    /// Each thread runs `prepare`, which gives the function that serves one connection.
    pub fn start<Serve, Serving>(
        count: usize,
        capacity: u32,
        prepare: impl AsyncFnOnce() -> Serve + Clone + Send + 'static,
    ) -> io::Result<Self>
    where
        Serve: Fn(tokio::net::TcpStream) -> Serving,
        Serving: Future<Output = ()> + 'static,
    {
        let (running, ended) = mpsc::channel(1);
        let start_one = |number| {
            let ((inbox, accepted), prepare) = (mpsc::unbounded_channel(), prepare.clone());
            let ((report, started), running) = (std::sync::mpsc::channel(), running.clone());
            thread::Builder::new().name(format!("http-{number}")).spawn(move || {
                let _running = running;
                let runtime = Builder::new_current_thread()
                    .enable_all()
                    .global_queue_interval(TURNS_PER_REMOTE_TASK)
                    .build_local(LocalOptions::default());
                match runtime {
                    Err(error) => _ = report.send(Err(error)),
                    Ok(runtime) => runtime.block_on(async {
                        let serve = prepare().await;
                        let _ = report.send(Ok(()));
                        begin_each(accepted, serve).await;
                    }),
                }
            })?;
            started.recv().map_err(io::Error::other)?.map(|()| inbox)
        };
        let inboxes = (0..count).map(start_one).collect::<io::Result<_>>()?;
        Ok(Self { inboxes, places: Arc::new(Semaphore::new(capacity as usize)), capacity, ended })
    }

    /// Deals connections out in turn, and waits while every place is taken. Dropping it closes the
    /// listener.
    pub async fn accept(&self, listener: TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        for inbox in self.inboxes.iter().cycle() {
            let place = self.places.clone().acquire_owned().await.map_err(io::Error::other)?;
            match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => inbox.send((stream, place)).map_err(|_| ErrorKind::BrokenPipe)?,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::error!(%error, "cannot accept a connection");
                    tokio::time::sleep(AFTER_FAILED_ACCEPT).await;
                }
            }
        }
        Ok(())
    }

    /// Gives the open connections `patience` to end, and then drops them.
    pub async fn stop(mut self, patience: Duration) {
        let _ = tokio::time::timeout(patience, self.places.acquire_many(self.capacity)).await;
        self.inboxes.clear();
        self.ended.recv().await;
    }
}

async fn begin_each<Serving: Future<Output = ()> + 'static>(
    mut inbox: mpsc::UnboundedReceiver<Accepted>,
    serve: impl Fn(tokio::net::TcpStream) -> Serving,
) {
    let mut accepted = Vec::new();
    while inbox.recv_many(&mut accepted, BEGUN_AT_ONCE).await > 0 {
        for (stream, place) in accepted.drain(..) {
            match stream.try_into() {
                Ok(stream) => drop(spawn_local(serve(stream).map(|()| drop(place)))),
                Err(error) => tracing::warn!(%error, "cannot serve a connection"),
            }
        }
        yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::poll_fn;
    use std::rc::Rc;
    use std::task::Poll;

    use futures_util::future::join_all;
    use tokio::sync::oneshot;

    use super::*;

    const WOKEN: usize = 100;

    /// How many turns a busy task gets before the tasks that another thread woke have all had one.
    async fn turns_of_a_busy_task() -> usize {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..WOKEN).map(|_| oneshot::channel::<()>()).unzip();
        let woken = join_all(receivers.into_iter().map(spawn_local).collect::<Vec<_>>());
        tokio::time::sleep(Duration::from_millis(1)).await;
        thread::spawn(|| drop(senders)).join().unwrap();
        let turns = Rc::new(Cell::new(0));
        let counted = turns.clone();
        spawn_local(poll_fn(move |context| {
            counted.set(counted.get() + 1);
            context.waker().wake_by_ref();
            Poll::<()>::Pending
        }));
        woken.await;
        turns.get()
    }

    #[tokio::test]
    async fn an_answer_from_another_thread_does_not_wait_behind_a_busy_worker() {
        let (report, turns) = std::sync::mpsc::channel();
        let workers = Workers::start(1, 1, async move || {
            report.send(turns_of_a_busy_task().await).unwrap();
            |_| async {}
        });
        workers.unwrap().stop(Duration::ZERO).await;
        let turns = turns.recv().unwrap();
        assert!(turns <= 2 * WOKEN, "{turns}");
    }
}
