//! Deciding what each channel is owed for some news: a message, a place in a storm, or nothing.

use std::time::Duration;

use super::{MarkKey, News, Outbox};
use crate::domain::channel::{Channel, ChannelSettings, Event};
use crate::domain::counter::Bucket;
use crate::domain::delivery::{BudgetUse, Delivery, Topic};
use crate::domain::id::{AgentId, Ordinals};
use crate::domain::time::Timestamp;

/// All agents together get this many times one agent's `storm_after`.
const AGENTS_BEFORE_A_STORM: usize = 4;
pub(super) const AGENTS_COUNTED: usize = 20;
/// Of one event. Past this, a storm that has been attempted grows, rather than another starting.
const MOST_STORMS: usize = 3;
/// How long a burst's message waits, so that its count says more than the threshold.
const BURST_GATHERING: Duration = Duration::from_secs(3);
/// A burst that goes on for longer is told again.
const LONGEST_BURST: Duration = Duration::from_hours(1);
/// A mark is removed when its approval closes. This is for those whose run is erased first.
const SHOWN_FOR: Duration = Duration::from_hours(365 * 24);
/// No channel's `window` is longer.
const LONGEST_WINDOW: Duration = Duration::from_hours(1);

/// One agent's latest blocks.
pub(super) struct Burst {
    pub since: Timestamp,
    pub count: u64,
    latest: Timestamp,
    is_told: bool,
}

/// The channel that is being told, and when.
#[derive(Clone, Copy)]
struct Telling<'a> {
    channel: &'a Channel,
    ids: &'a Ordinals,
    now: Timestamp,
}

impl Telling<'_> {
    fn delivery(self, topic: Topic) -> Delivery {
        let delivery =
            Delivery::new(self.ids.mint(self.now), self.channel.project, topic, self.now);
        Delivery { channel: Some(self.channel.id), ..delivery }
    }
}

impl Outbox {
    pub fn tell_all(&mut self, news: &[News], ids: &Ordinals, now: Timestamp) {
        for channel in self.channels.clone().iter() {
            news.iter().for_each(|news| self.tell(channel, *news, ids, now));
        }
    }

    pub fn tell(&mut self, channel: &Channel, news: News, ids: &Ordinals, now: Timestamp) {
        let to = Telling { channel, ids, now };
        match news {
            News::Of(topic @ Topic::ApprovalUpdated(of)) => {
                let is_redrawn =
                    |own: &Delivery| own.topic == topic && !self.is_in_flight(channel.id, own.id);
                if self.is_marked(MarkKey::shown(channel.id, of.id))
                    && !self.pending(channel.id).any(is_redrawn)
                {
                    self.owe(to.delivery(topic));
                }
            }
            // A Slack message shows its outcome whatever the filter says, and even in a storm.
            News::Of(topic @ Topic::ApprovalResolved(of))
                if self.unmark(MarkKey::shown(channel.id, of.id)) =>
            {
                self.owe(to.delivery(topic))
            }
            News::Of(topic) => self.announce(to, topic),
            News::Expiring(of, expiry) => {
                if channel.settings.wants(Event::ApprovalExpiring, of.agent)
                    && self.mark(MarkKey::reminded(channel.id, of.id, expiry), expiry)
                {
                    self.announce(to, Topic::ApprovalExpiring(of));
                }
            }
            News::Blocked(agent) => self.count_block(to, agent),
            News::Spent { usage, is_short } => self.weigh_budget(to, usage, is_short),
        }
    }

    fn weigh_budget(&mut self, to: Telling, usage: BudgetUse, is_short: bool) {
        let Channel { id, settings, .. } = to.channel;
        if !usage.has_reached(settings.budget_percent) {
            return;
        }
        // Calls that are held before they are made stop a little short of the cap.
        let is_exhausted = (is_short || usage.has_reached(100))
            && settings.wants(Event::BudgetExhausted, usage.agent);
        if is_exhausted || settings.wants(Event::BudgetWarning, usage.agent) {
            let until = Bucket { period: usage.period, start: usage.bucket_start }.forgotten_at();
            // A warning after the exhaustion would read as good news.
            let is_first = self.mark(MarkKey::budget(*id, &usage, false), until);
            if if is_exhausted {
                self.mark(MarkKey::budget(*id, &usage, true), until)
            } else {
                is_first
            } {
                self.announce(to, Topic::Budget { usage, is_exhausted });
            }
        }
    }

    /// At start-up, for the blocks that the store has counted since `since`.
    pub fn load_blocks(&mut self, agent: AgentId, since: Timestamp, count: u64, now: Timestamp) {
        for Channel { id, settings, .. } in self.channels.iter() {
            let is_told = count >= settings.block_burst.into();
            self.bursts.insert((*id, agent), Burst { since, count, latest: now, is_told });
        }
    }

    /// Blocks are counted for a window from the first. Once they are a burst, it lasts until a
    /// whole window has none.
    fn count_block(&mut self, to: Telling, agent: AgentId) {
        let (Channel { id, settings, .. }, now) = (to.channel, to.now);
        if !settings.wants(Event::BlockBurst, agent) {
            return;
        }
        let fresh = || Burst { since: now, count: 0, latest: now, is_told: false };
        let burst = self.bursts.entry((*id, agent)).or_insert_with(fresh);
        let (age, quiet) = (now.since(burst.since), now.since(burst.latest));
        if quiet > settings.window
            || age > if burst.is_told { LONGEST_BURST } else { settings.window }
        {
            *burst = fresh();
        }
        (burst.count, burst.latest) = (burst.count + 1, now);
        if !burst.is_told && burst.count >= settings.block_burst.into() {
            burst.is_told = true;
            let topic = Topic::BlockBurst { agent, since: burst.since, count: burst.count };
            self.announce(to, topic);
        }
    }

    /// Owes a message for `topic`, or counts it in a storm, if the channel wants it.
    fn announce(&mut self, to: Telling, topic: Topic) {
        let Channel { id, settings, .. } = to.channel;
        let Some((event, agent)) = topic.event().zip(topic.agent()) else { return };
        if !settings.wants(event, agent) {
            return;
        }
        if !self.gets_own_message(to, event, agent) {
            return self.count_in_storm(to, event, agent);
        }
        let mut delivery = to.delivery(topic);
        match topic {
            Topic::BlockBurst { .. } => {
                delivery = delivery.due_at(to.now.plus(BURST_GATHERING.min(settings.window)))
            }
            Topic::ApprovalRequested(of) if settings.slack().is_some() => {
                self.mark(MarkKey::shown(*id, of.id), to.now.plus(SHOWN_FOR));
            }
            _ => {}
        }
        self.owe(delivery);
    }

    /// The limits are on recent messages and on those still owed, which bounds a dead channel's queue.
    fn gets_own_message(&mut self, to: Telling, event: Event, agent: AgentId) -> bool {
        let Channel { id, settings: ChannelSettings { storm_after, window, .. }, .. } = *to.channel;
        let (for_agent, now) = (storm_after as usize, to.now);
        let for_all = AGENTS_BEFORE_A_STORM * for_agent;
        let recent = |outbox: &mut Self, whose| {
            let times = outbox.recent.entry((id, event, whose)).or_default();
            while times.pop_front_if(|at| now.since(*at) >= window).is_some() {}
            times.len()
        };
        let is_owed = |own: &&Delivery| own.topic.event() == Some(event) && own.counts.is_empty();
        let has_room = recent(self, Some(agent)) < for_agent
            && recent(self, None) < for_all
            && self.pending(id).filter(is_owed).count() < for_all;
        for (whose, most) in
            [(Some(agent), for_agent)].into_iter().chain(has_room.then_some((None, for_all)))
        {
            let times = self.recent.entry((id, event, whose)).or_default();
            times.push_back(now);
            times.drain(..times.len().saturating_sub(most));
        }
        has_room
    }

    fn count_in_storm(&mut self, to: Telling, event: Event, agent: AgentId) {
        let (Channel { id, settings, .. }, now) = (to.channel, to.now);
        let is_storm = |own: &&Delivery| own.topic.event() == Some(event) && !own.counts.is_empty();
        let storms = || self.pending(*id).rev().filter(is_storm);
        // A receiver may have had an attempt that seemed to fail, and would ignore the same id again.
        let open = storms().find(|own| !self.is_in_flight(*id, own.id));
        let open = open.filter(|own| own.attempt_count == 0 || storms().count() >= MOST_STORMS);
        let mut storm = open.cloned().unwrap_or_else(|| {
            let storm = to.delivery(Topic::Storm { event, count: 0, until: now });
            storm.due_at(now.plus(settings.window))
        });
        if let Topic::Storm { count, until, .. } = &mut storm.topic {
            (*count, *until) = (*count + 1, now);
        }
        match storm.counts.iter().position(|(own, _)| *own == agent) {
            Some(place) => storm.counts[place].1 += 1,
            None if storm.counts.len() < AGENTS_COUNTED => storm.counts.push((agent, 1)),
            None => {}
        }
        self.owe(storm);
    }

    /// Frees what can no longer matter. The store drops its own marks.
    pub fn forget_old(&mut self, now: Timestamp) {
        let is_recent = |at: &Timestamp| now.since(*at) <= LONGEST_WINDOW;
        self.marks.retain(|_, until| *until >= now);
        self.recent.retain(|_, times| times.back().is_some_and(is_recent));
        self.bursts.retain(|_, burst| is_recent(&burst.latest));
    }
}

impl Delivery {
    /// Whether it is a storm that has told, or will tell, of the approvals of `agent` that were
    /// pending at `time`.
    pub fn lists_approvals(&self, agent: AgentId, time: Timestamp) -> bool {
        let Topic::Storm { event: Event::ApprovalRequested, until, .. } = self.topic else {
            return false;
        };
        let is_counted = self.counts.iter().any(|(own, _)| *own == agent);
        until >= time && (is_counted || self.counts.len() == AGENTS_COUNTED)
    }
}
