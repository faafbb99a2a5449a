//! Which buckets an agent counts in. A change of zone does not empty those that are in progress.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Bucket;
use crate::domain::agent::Agent;
use crate::domain::id::AgentId;
use crate::domain::time::Timestamp;
use crate::domain::tool::Period;
use crate::domain::zone::Zone;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calendar {
    pub zone: Zone,
    /// For each period, the bucket that was in progress when the zone last changed.
    carried: Option<[Carried; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Carried {
    bucket: Bucket,
    opens_at: Timestamp,
    closes_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ZoneChange {
    /// `None` if it is the server's zone that changed.
    pub agent: Option<AgentId>,
    pub at: Timestamp,
    /// For an agent, `None` is the server's zone. For the server, it is that none was recorded.
    pub from: Option<Zone>,
    pub to: Option<Zone>,
}

impl ZoneChange {
    /// Longer than any bucket that it carries.
    pub const KEPT_FOR: Duration = Duration::from_hours(70 * 24);
}

impl From<Zone> for Calendar {
    fn from(zone: Zone) -> Self {
        Self { zone, carried: None }
    }
}

impl Calendar {
    /// `changes` are every agent's and the server's, oldest first. They lead to the present zones.
    pub fn after(changes: &[ZoneChange], agent: &Agent, server: Zone) -> Self {
        let changes = changes.iter().filter(|change| match change.agent {
            Some(whose) => whose == agent.id,
            None => change.at >= agent.created_at,
        });
        let first = |whose| changes.clone().find(|change| change.agent == whose);
        let mut own = first(Some(agent.id)).map_or(agent.settings.timezone, |change| change.from);
        let mut servers =
            first(None).and_then(|change| change.from.or(change.to)).unwrap_or(server);
        let mut calendar = Self::from(own.unwrap_or(servers));
        for change in changes.clone() {
            match change.agent {
                Some(_) => own = change.to,
                None => servers = change.to.unwrap_or(servers),
            }
            calendar = calendar.moved_to(own.unwrap_or(servers), change.at);
        }
        // It differs only if the clock went back between two changes.
        Self { zone: agent.timezone(server), ..calendar }
    }

    /// Each period in progress keeps its bucket until it turns in either zone. It goes on past that
    /// while the new zone's date has not moved beyond it, since a bucket is named by its date.
    pub fn moved_to(self, zone: Zone, now: Timestamp) -> Self {
        if zone == self.zone {
            return self;
        }
        let carry = |period| {
            let (bucket, opens_at, old_end) = self.period(now, period);
            let turns_at = old_end.min(Bucket::containing(now, period, zone).span(zone).1);
            let is_past = Bucket::containing(turns_at, period, zone) > bucket;
            let closes_at = if is_past { turns_at } else { bucket.span(zone).1 };
            Carried { bucket, opens_at, closes_at }
        };
        Self { zone, carried: Some(Period::ALL.map(carry)) }
    }

    fn carried(&self, now: Timestamp, period: Period) -> Option<Carried> {
        let carried = self.carried?[period as usize];
        (carried.opens_at..carried.closes_at).contains(&now).then_some(carried)
    }

    /// Counting in all three means that editing a limit's period does not start it afresh.
    pub fn buckets(&self, now: Timestamp) -> [Bucket; 3] {
        Bucket::in_zone(now, self.zone)
            .map(|own| self.carried(now, own.period).map_or(own, |carried| carried.bucket))
    }

    /// The bucket that `now` is in, and the instants at which it opens and closes.
    pub fn period(&self, now: Timestamp, period: Period) -> (Bucket, Timestamp, Timestamp) {
        if let Some(Carried { bucket, opens_at, closes_at }) = self.carried(now, period) {
            return (bucket, opens_at, closes_at);
        }
        let bucket = Bucket::containing(now, period, self.zone);
        let (opens_at, closes_at) = bucket.span(self.zone);
        let ended = self.carried.map(|all| all[period as usize].closes_at).filter(|at| *at <= now);
        (bucket, opens_at.max(ended.unwrap_or_default()), closes_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_change_of_zone_empties_a_bucket_or_reopens_one() {
        let names =
            "UTC Pacific/Kiritimati Etc/GMT+12 Asia/Kolkata Asia/Kathmandu America/New_York";
        let zones = Vec::from_iter(names.split(' ').map(|name| Zone::named(name).unwrap()));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            // Over the end of a month, and New York's change of clocks.
            let mut now = Timestamp::from_millis(1_793_300_000_000);
            let mut calendar = Calendar::from(zones[random.usize(..zones.len())]);
            for _ in 0..300 {
                let before = Period::ALL.map(|period| calendar.period(now, period));
                let moves = random.u8(..10) == 0;
                match moves {
                    true => calendar = calendar.moved_to(zones[random.usize(..zones.len())], now),
                    false => now = now.plus(Duration::from_mins(random.u64(..90))),
                }
                for (bucket, (old, opened_at, closes_at)) in
                    calendar.buckets(now).into_iter().zip(before)
                {
                    assert!(opened_at <= now && bucket >= old, "{calendar:?} at {now:?}");
                    assert_eq!(bucket == old, now < closes_at, "{calendar:?} at {now:?}");
                    assert!(bucket.forgotten_at() > now);
                }
            }
        }
    }
}
