//! The least that any server must do: one actix worker that reads a body and decides nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{env, io, thread};

use actix_web::web::{self, Bytes, Data, PayloadConfig};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use clap::ValueEnum;
use tokio::sync::oneshot;

use crate::harness::Server;
use crate::options::Options;
use crate::rounds::Contender;
use crate::wrk::{Load, Requests};

const RING_BYTES: u64 = 128 << 20;
const MAX_BODY_BYTES: usize = 10 << 20;
const SIZED: &str = "/bytes/";

#[derive(Clone, Copy, ValueEnum)]
pub enum Floor {
    /// Answers at once.
    Empty,
    /// Answers once the body is on disk. Waiting requests share one `fdatasync`.
    Synced,
}

impl Floor {
    /// It ignores its key, which makes its requests as long as the server's.
    pub fn start(self) -> Server {
        let name = self.to_possible_value().expect("a name");
        let program = env::current_exe().expect("this program's path");
        Server::stand_in(program, &["--serve-floor", name.get_name()])
    }

    /// The path at which it answers with this many bytes.
    pub fn path_answering(bytes: usize) -> String {
        format!("{SIZED}{bytes}")
    }

    /// Timed with the requests that the server gets, for made-up runs.
    pub fn contender<'a>(
        self,
        options: &'a Options,
        connections: u32,
        requests: impl Fn(&[String]) -> Requests + 'a,
    ) -> Contender<'a> {
        let name = match self {
            Self::Empty => "empty floor",
            Self::Synced => "synced floor",
        };
        let runs: Vec<_> =
            (0..crate::workload::LIVE_RUNS).map(|run| format!("{run:027}")).collect();
        Contender::new(name, move || {
            let floor = self.start();
            let load = Load::new(floor.endpoint(), &requests(&runs), connections);
            load.served_by(floor.usage()).time(options.seconds())
        })
    }

    pub fn serve(self) -> io::Result<()> {
        let (queue, waiting) = mpsc::channel();
        if let Self::Synced = self {
            let ring = prefilled_ring()?;
            thread::spawn(move || commit_in_groups(&ring, &waiting).expect("a working disk"));
        }
        let app = move || {
            let route = match self {
                Self::Empty => {
                    web::to(|request: HttpRequest, _: Bytes| async move { done(&request) })
                }
                Self::Synced => web::to(store),
            };
            App::new()
                .app_data(Data::new(queue.clone()))
                .app_data(PayloadConfig::new(MAX_BODY_BYTES))
                .default_service(route)
        };
        let server = HttpServer::new(app).workers(1).bind("127.0.0.1:0")?;
        println!("listening on http://{}", server.addrs()[0]);
        actix_web::rt::System::new().block_on(async { server.run().await })
    }
}

struct Write {
    body: Bytes,
    synced: oneshot::Sender<()>,
}

fn done(request: &HttpRequest) -> HttpResponse {
    match request.path().strip_prefix(SIZED).and_then(|bytes| bytes.parse().ok()) {
        Some(bytes) => HttpResponse::Ok().body(vec![b' '; bytes]),
        None => HttpResponse::Ok().content_type("application/json").body(r#"{"ok":true}"#),
    }
}

async fn store(request: HttpRequest, body: Bytes, queue: Data<Sender<Write>>) -> HttpResponse {
    let (synced, on_disk) = oneshot::channel();
    // If the writer has died, this drops `synced`, and the wait fails.
    let _ = queue.send(Write { body, synced });
    on_disk.await.map_or_else(|_| HttpResponse::InternalServerError().finish(), |()| done(&request))
}

/// A file that never grows, so that a sync has no metadata to write.
fn prefilled_ring() -> io::Result<File> {
    let (ring, zeros) = (File::create("ring")?, [0; 4096]);
    for offset in (0..RING_BYTES).step_by(zeros.len()) {
        ring.write_all_at(&zeros, offset)?;
    }
    ring.sync_all()?;
    Ok(ring)
}

fn commit_in_groups(ring: &File, waiting: &Receiver<Write>) -> io::Result<()> {
    let (mut offset, mut bytes, mut group) = (0, Vec::new(), Vec::new());
    for first in waiting {
        group.push(first);
        group.extend(waiting.try_iter());
        bytes.clear();
        group.iter().for_each(|write| bytes.extend_from_slice(&write.body));
        if offset + bytes.len() as u64 > RING_BYTES {
            offset = 0;
        }
        ring.write_all_at(&bytes, offset)?;
        ring.sync_data()?;
        offset += bytes.len() as u64;
        group.drain(..).for_each(|write| _ = write.synced.send(()));
    }
    Ok(())
}
