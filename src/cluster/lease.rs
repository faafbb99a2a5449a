//! The lease: claiming it, and the thread that watches or renews it.
//!
//! A leader counts its lease from before it sent the renewal. A successor counts from after it read
//! that renewal, and claims only if there has been no other. So the first ends before the second
//! begins, whatever the delays, as long as their clocks run at nearly the same rate.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use wal::{Epoch, Lease, Seq};

use super::node::{Held, Leader, Node, Reporter, Vacancy};
use super::postgres::{Connection, check_durability, number};
use super::{Error, Result, random_id};
use crate::store::FORMAT;

pub(super) const BETWEEN_RECONNECTS: Duration = Duration::from_millis(200);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
const MOST_BETWEEN_RENEWALS: Duration = Duration::from_millis(250);
const BETWEEN_CHECK_INS: Duration = Duration::from_secs(1);
const LEASES_WITHOUT_PROGRESS: u32 = 10;
/// After this many renewals have been missed, new requests wait for the next leader.
const RENEWALS_UNTIL_SILENT: u32 = 3;
/// A node that has just restarted may see its former self renew, so it does not warn at once.
const RENEWALS_UNTIL_WARNING: i64 = 8;
const RENEWALS_BETWEEN_WARNINGS: i64 = 64;
/// The part of its lease that a leader uses. The rest allows for clocks that run apart.
const USED_SHARE: f64 = 0.95;

/// A lease that has been won.
pub(super) struct Claim {
    pub epoch: Epoch,
    /// Where the log ends. The claim's own commit has proved that all of it is replicated.
    pub after: Seq,
    pub held: Arc<Held>,
}

impl Node {
    fn lease_end_from_now(&self) -> Duration {
        Lease::now() + self.settings.lease.mul_f64(USED_SHARE)
    }

    /// `None` if another node was quicker, or if a live one could not read what this one writes.
    pub(super) fn claim(&self, connection: &mut Connection, of: Vacancy) -> Result<Option<Claim>> {
        let (salt, lease) = (random_id(), Arc::new(Lease::until(self.lease_end_from_now())));
        let won = connection.script(&self.claim_script(of, salt)).and_then(|()| {
            const WON: &str = "
                SELECT epoch, after_seq, lost_epoch FROM checkrein_epochs
                JOIN checkrein_lease USING (epoch, salt) WHERE salt = $1";
            let Some(row) = connection.rows(WON, &[&(salt as i64)])?.pop() else { return Ok(None) };
            let lost_epoch = number(&row, "lost_epoch")?;
            self.publish(|own| (own.leader, own.lost_epoch) = (None, lost_epoch));
            Ok(Some((number(&row, "epoch")?, number(&row, "after_seq")?)))
        });
        let hold = |after: Seq| {
            let (lease, acknowledged, appended_bytes) = (lease.clone(), after.into(), 0.into());
            let progressed_at = Instant::now().into();
            let held = Arc::new(Held { salt, lease, acknowledged, appended_bytes, progressed_at });
            *self.held.lock() = Some(held.clone());
            self.wake_keeper.notify_one();
            held
        };
        match won {
            Ok(won) => Ok(won.map(|(number, after)| Claim {
                epoch: Epoch { number, salt },
                after,
                held: hold(after),
            })),
            Err(Error::Locked) => connection.script(END_STALLED_SESSIONS).map(|()| None),
            Err(error) => {
                // It may have committed, so the keeper is to release it.
                lease.end();
                hold(0);
                Err(error)
            }
        }
    }

    /// Closing the old epoch waits for its append in flight, and only then is the tail read.
    fn claim_script(&self, Vacancy { salt: old_salt, beat }: Vacancy, salt: u64) -> String {
        let (millis, url) = (self.settings.lease.as_millis(), &self.settings.advertise_url);
        let certificate = self.settings.certificate.as_deref().unwrap_or_default();
        let (url, certificate) = (hex::encode(url), hex::encode(certificate));
        format!(
            "UPDATE checkrein_lease SET epoch = epoch + 1, salt = {salt}, beat = 0,
                millis = {millis}, is_released = false, is_leaving = false, format = {FORMAT},
                url = convert_from(decode('{url}', 'hex'), 'UTF8'),
                certificate = decode('{certificate}', 'hex'),
                lost_epoch = CASE WHEN is_released THEN lost_epoch ELSE epoch END
            WHERE salt = {old_salt} AND beat = {beat} AND (format = {FORMAT} OR format < {FORMAT}
                AND NOT EXISTS (SELECT FROM checkrein_live_nodes AS n WHERE n.format < {FORMAT}));
            UPDATE checkrein_epochs SET is_open = false
                WHERE salt = {old_salt} AND EXISTS (SELECT FROM checkrein_lease WHERE salt = {salt});
            INSERT INTO checkrein_epochs
                SELECT epoch, salt, last_seq, true FROM checkrein_lease, checkrein_tail
                WHERE salt = {salt};
            SELECT pg_notify('checkrein', '') FROM checkrein_lease WHERE salt = {salt}"
        )
    }

    /// Tells the others that this node is there, unless it is leaving. Its commit also proves that
    /// the database takes writes, and that all which was visible before is replicated.
    pub(super) fn check_in(&self, connection: &mut Connection) -> Result<()> {
        const STAY: &str = "
            WITH gone AS (DELETE FROM checkrein_nodes
                WHERE node <> $1 AND seen_at < now() - interval '1 hour')
            INSERT INTO checkrein_nodes VALUES ($1, $2, $3, now())
                ON CONFLICT (node) DO UPDATE SET seen_at = now()";
        const LEAVE: &str = "
            WITH own AS (DELETE FROM checkrein_nodes WHERE node = $1),
            lease AS (UPDATE checkrein_lease SET is_leaving = true WHERE salt = $2)
            SELECT NOT EXISTS (SELECT FROM checkrein_live_nodes WHERE node <> $1),
                pg_notify('checkrein', '')::text";
        check_durability(connection)?;
        if self.is_leaving() {
            let salt = self.held.lock().as_ref().map(|held| held.salt as i64);
            let is_last = connection.row(LEAVE, &[&self.id, &salt])?.try_get(0)?;
            self.publish(|own| own.is_last = is_last);
        } else {
            connection.rows(STAY, &[&self.id, &self.settings.advertise_url, &(FORMAT as i32)])?;
        }
        Ok(())
    }

    /// Runs for as long as the process does, since even a node that is leaving forwards requests.
    pub(super) fn start_keeper(self: &Arc<Self>) -> Result<()> {
        let node = self.clone();
        thread::Builder::new().name("lease".into()).spawn(move || {
            let mut heard_at = Instant::now();
            loop {
                let Err(error) = Keeper::connect(&node).and_then(|own| own.run(&mut heard_at));
                if heard_at.elapsed() >= node.settings.lease {
                    node.publish(|own| (own.leader, own.is_out_of_touch) = (None, true));
                }
                node.held.lock().iter().for_each(|held| held.lease.end());
                node.set_vacancy(None);
                node.report(Reporter::Keeper, Some(&error));
                thread::sleep(BETWEEN_RECONNECTS);
            }
        })?;
        Ok(())
    }
}

/// A leader that was cut off in the middle of a message would keep its lock until TCP gives up.
const END_STALLED_SESSIONS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND wait_event = 'ClientRead'
        AND pid IN (SELECT pid FROM pg_locks WHERE mode IN ('RowShareLock', 'RowExclusiveLock')
            AND relation IN ('checkrein_lease'::regclass, 'checkrein_epochs'::regclass))";

fn between_renewals(lease: Duration) -> Duration {
    MOST_BETWEEN_RENEWALS.min(lease / 8)
}

struct Keeper<'a> {
    node: &'a Node,
    connection: Connection,
    /// The lease as it was last read, and since when it has been so. A new connection counts
    /// afresh, so that a leader which is still there has time to say what it had acknowledged.
    seen: Option<(Vacancy, Instant)>,
}

impl<'a> Keeper<'a> {
    fn connect(node: &'a Node) -> Result<Self> {
        let mut connection =
            Connection::open_notifying(&node.settings.address, node.wake_keeper.clone())?;
        check_durability(&mut connection)?;
        connection.script("LISTEN checkrein")?;
        Ok(Self { node, connection, seen: None })
    }

    fn run(mut self, heard_at: &mut Instant) -> Result<std::convert::Infallible> {
        let (node, mut checked_in) = (self.node, None::<(Instant, bool)>);
        loop {
            let (held, is_leaving) = (node.held.lock().clone(), node.is_leaving());
            self.connection.lease = None;
            let rest = match held {
                Some(held) if held.lease.is_held() => self.renew(&held)?,
                Some(held) => self.release(&held)?,
                None => self.look()?,
            };
            let is_due = |(at, was_leaving): (Instant, bool)| {
                at.elapsed() >= BETWEEN_CHECK_INS || was_leaving != is_leaving
            };
            if checked_in.is_none_or(is_due) {
                node.check_in(&mut self.connection)?;
                checked_in = Some((Instant::now(), is_leaving));
                node.report(Reporter::Keeper, None);
            }
            *heard_at = Instant::now();
            node.publish(|own| own.is_out_of_touch = false);
            self.connection.rest(rest, &node.wake_keeper);
        }
    }

    /// This and the next two give how long to rest.
    fn renew(&mut self, held: &Held) -> Result<Duration> {
        const RENEW: &str = "
            UPDATE checkrein_lease SET beat = beat + 1, acknowledged = greatest(acknowledged, $2)
            WHERE salt = $1 AND NOT is_released RETURNING true";
        if held.progressed_at.lock().elapsed() > self.node.settings.lease * LEASES_WITHOUT_PROGRESS
        {
            tracing::error!(
                "the store makes no progress, so the lease is given up; check the disk"
            );
            held.lease.end();
            return Ok(Duration::ZERO);
        }
        self.node.set_vacancy(None);
        self.node.publish(|own| own.leader = None);
        let (end, acknowledged) = (self.node.lease_end_from_now(), held.acknowledged.load(Relaxed));
        // A lease that is given up meanwhile is no fault of the database's, so this waits no less.
        self.connection.lease = Some(Arc::new(Lease::until(end)));
        match self.connection.rows(RENEW, &[&(held.salt as i64), &(acknowledged as i64)])?.len() {
            0 => held.lease.end(),
            _ => held.lease.extend(end),
        }
        Ok(between_renewals(self.node.settings.lease))
    }

    /// The lease has ended here for good, so a successor need not wait it out.
    fn release(&mut self, held: &Held) -> Result<Duration> {
        const RELEASE: &str = "
            UPDATE checkrein_lease SET is_released = true, acknowledged = greatest(acknowledged, $2)
            WHERE salt = $1 RETURNING pg_notify('checkrein', '')::text";
        let acknowledged = held.acknowledged.load(Relaxed) as i64;
        self.connection.rows(RELEASE, &[&(held.salt as i64), &acknowledged])?;
        self.node.held.lock().take_if(|own| own.salt == held.salt);
        Ok(Duration::ZERO)
    }

    fn look(&mut self) -> Result<Duration> {
        const LOOK: &str = "
            SELECT epoch, salt, beat, millis, is_released, is_leaving, url, certificate, lost_epoch
            FROM checkrein_lease";
        let row = self.connection.row(LOOK, &[])?;
        let state = Vacancy { salt: row.try_get("salt")?, beat: row.try_get("beat")? };
        let (url, certificate): (String, Vec<u8>) =
            (row.try_get("url")?, row.try_get("certificate")?);
        let is_own_url = url == self.node.settings.advertise_url;
        if let Some((before, _)) = self.seen.take_if(|(before, _)| *before != state)
            && is_own_url
            && before.salt == state.salt
            && state.beat % RENEWALS_BETWEEN_WARNINGS == RENEWALS_UNTIL_WARNING
        {
            tracing::error!(url, "the leader has this node's `advertise_url`; give each its own");
        }
        let (_, since) = *self.seen.get_or_insert((state, Instant::now()));
        let lease = Duration::from_millis(number(&row, "millis")?);
        let left = lease.saturating_sub(since.elapsed());
        let is_released = row.try_get::<_, bool>("is_released")?;
        self.node.set_vacancy((is_released || left.is_zero()).then_some(state));

        let (epoch, lost_epoch) = (number(&row, "epoch")?, number(&row, "lost_epoch")?);
        let certificate = (!certificate.is_empty()).then(|| certificate.into());
        let is_silent = since.elapsed() > between_renewals(lease) * RENEWALS_UNTIL_SILENT;
        let leader = Leader { epoch, url, certificate, is_leaving: row.try_get("is_leaving")? };
        let leader = (!is_released && !is_own_url && !is_silent).then(|| leader.into());
        self.node
            .publish(|own| (own.leader, own.lost_epoch) = (leader, lost_epoch.max(own.lost_epoch)));
        Ok(if left.is_zero() { BETWEEN_LOOKS } else { BETWEEN_LOOKS.min(left) })
    }
}
