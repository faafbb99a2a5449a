//! Serving as one of several nodes on PostgreSQL: stand by, lead, step down, and again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use actix_web::rt::{System, SystemRunner};

use super::config::Config;
use super::serve::Server;
use super::services::Services;
use super::{Failure, about};
use crate::cluster::{Address, Error, Leadership, Member, Node, Settings};
use crate::engine::Options;
use crate::http::{Backend, Front};
use crate::outbound::tls::Identity;

const SHORTEST_LEASE: Duration = Duration::from_millis(500);
/// Requests wait meanwhile, and traces are not worth that.
const LAST_TRACES: Duration = Duration::from_millis(50);

pub(super) fn serve(
    server: &Server,
    options: Options,
    identity: Option<Identity>,
    postgres: Address,
) -> Result<(), Failure> {
    let config = server.config;
    if config.lease_duration < SHORTEST_LEASE {
        return Err(format!("`lease_duration` must be at least {SHORTEST_LEASE:?}").into());
    }
    let (listener, address) = server.listen(identity)?;
    let advertise_url = advertise_url(config, address, &postgres)?;
    tracing::info!(advertise_url, "joining the nodes on PostgreSQL");
    let node = Node::new(Settings {
        address: postgres,
        advertise_url,
        certificate: server.certificate.clone(),
        lease: config.lease_duration,
        snapshot_after_bytes: config.postgres_snapshot_bytes,
        wipe_after: options.wipe_after,
        allows_async_replicas: config.postgres_allow_async_replicas,
    });
    let memory = options.memory.clone();
    let front = Front::new(node.clone(), server.options, memory.clone(), config.handover_timeout);
    let roles =
        Roles { config, services: &server.services, disk: &server.disk, address, front: &front };
    thread::scope(|scope| {
        let playing = thread::Builder::new().name("member".into()).spawn_scoped(scope, || {
            let system = System::new();
            let played = roles.play(&system, node, options).map_err(|error| error.to_string());
            system.block_on(front.stop());
            played
        })?;
        let served = server.system.block_on(async {
            actix_web::rt::spawn(memory.watch_process());
            let leaving = front.clone();
            server
                .run(Backend::Node(front.clone()), listener, address, move || leaving.leave())
                .await
        });
        front.leave();
        playing.join().map_err(|_| "the node's own thread panicked")??;
        served
    })
}

struct Roles<'a> {
    config: &'a Config,
    services: &'a Services<'a>,
    disk: &'a Arc<wal::Folder>,
    address: SocketAddr,
    front: &'a Front,
}

impl Roles<'_> {
    fn play(
        &self,
        system: &SystemRunner,
        node: Arc<Node>,
        options: Options,
    ) -> Result<(), Failure> {
        let explain = |error: Error| match error {
            Error::Store(_) => about(&self.config.data_dir)(error),
            _ => error.into(),
        };
        let joined = Member::join(node, self.disk.clone(), options).map_err(explain)?;
        let Some(mut member) = joined else { return Ok(()) };
        while let Some(leadership) = member.stand_by().map_err(explain)? {
            let led = self.lead(system, &leadership);
            member.step_down(leadership).map_err(explain)?;
            led?;
        }
        Ok(())
    }

    fn lead(&self, system: &SystemRunner, leadership: &Leadership) -> Result<(), Failure> {
        let Leadership { engine, threads, lease, .. } = leadership;
        let running = match self.services.start(system, self.disk, self.address, engine, threads) {
            Err(_) if !lease.is_held() => return Ok(()),
            running => running?,
        };
        system.block_on(async {
            let leading = self.front.lead(engine.clone(), running.outbound.clone(), lease.clone());
            tokio::select! { () = leading => {}, () = leadership.show_progress() => {} }
            let _ = tokio::time::timeout(LAST_TRACES, running.finish()).await;
        });
        Ok(())
    }
}

fn advertise_url(
    config: &Config,
    mut own: SocketAddr,
    postgres: &Address,
) -> Result<String, Failure> {
    if let Some(url) = &config.advertise_url {
        return Ok(url.clone());
    }
    if own.ip().is_unspecified() {
        let unknown =
            "cannot tell this node's address from the route to PostgreSQL; set `advertise_url`";
        own.set_ip(postgres.local_ip().ok_or(unknown)?);
    }
    Ok(format!("{}://{own}", config.scheme()))
}
