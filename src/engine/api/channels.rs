//! A project's notification channels.

use std::sync::Arc;

use crate::domain::Error;
use crate::domain::access::{Administer, May};
use crate::domain::audit::{Act, Action};
use crate::domain::channel::{Channel, ChannelSettings, MAX_CHANNELS};
use crate::domain::delivery::Receiver;
use crate::domain::id::{AgentId, ChannelId, ProjectId};
use crate::domain::outbox::{DELIVERY_BYTES, MarkKey, Outbox};
use crate::domain::record::Change;
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::Lane;
use crate::engine::outbox::mark_behind;
use crate::engine::project::ProjectActor;
use crate::engine::{Engine, Result};
use crate::memory::Use;

impl Engine {
    pub async fn create_channel(
        &self,
        caller: May<Administer>,
        settings: ChannelSettings,
    ) -> Result<Channel> {
        self.save_channel(caller, move |engine, all| {
            if all.len() >= MAX_CHANNELS {
                let cure = format!("a project may have {MAX_CHANNELS} channels; delete one first");
                return Err(Error::Invalid(cure));
            }
            let (project, now) = (caller.project, engine.now());
            let id = engine.core.ids.mint(now);
            Ok(Channel { id, project, version: 1, created_at: now, updated_at: now, settings })
        })
        .await
    }

    /// `channel` is an id or a name.
    pub async fn edit_channel(
        &self,
        caller: May<Administer>,
        channel: String,
        if_version: Option<u64>,
        edit: impl FnOnce(ChannelSettings) -> Result<ChannelSettings, Error> + Send + 'static,
    ) -> Result<Channel> {
        self.save_channel(caller, move |engine, all| {
            let old = find(all, &channel)?;
            let settings = edit(old.settings.clone())?;
            if settings == old.settings {
                return Ok(old);
            }
            old.refuse_unless_at(if_version)?;
            Ok(Channel { version: old.version + 1, updated_at: engine.now(), settings, ..old })
        })
        .await
    }

    async fn save_channel(
        &self,
        caller: May<Administer>,
        make: impl FnOnce(&Engine, &[Channel]) -> Result<Channel, Error> + Send + 'static,
    ) -> Result<Channel> {
        let (project, ticket) = (caller.project, self.admit(Lane::Write).await?);
        let save = self.ask_project(project, ticket, async move |actor, engine| {
            let all = engine.core.outbox.channels_of(project);
            let channel = make(engine, &all)?;
            let (id, ChannelSettings { name, destination, storm_after, .. }) =
                (channel.id, &channel.settings);
            if all.iter().any(|other| other.id != id && other.settings.name == *name) {
                let cure = format!("another channel is named `{name}`; choose a different `name`");
                return Err(Error::Conflict(cure).into());
            }
            let old = all.iter().find(|own| own.id == id);
            if old == Some(&channel) {
                return Ok(channel);
            }
            if old.is_none_or(|old| old.settings.storm_after < *storm_after) {
                // About what it can be owed while it is dead.
                let most = 32 * (*storm_after as usize + 1) * DELIVERY_BYTES;
                engine.memory_of(project).has_room(Use::Counters, most)?;
            }
            let receiver = Receiver::Channel(id);
            let action = if old.is_some() { Action::ChannelEdited } else { Action::ChannelCreated };
            actor.journal.audit(Act::new(&caller, action, id).detail(name));
            actor.change_channels(engine, project, |outbox, now| {
                outbox.save_channel(channel.clone());
                mark_behind(outbox, receiver, now);
            });
            if old.is_some_and(|old| old.settings.destination != *destination) {
                engine.mended(project, receiver);
            }
            engine.schedule_catch_up(project, receiver);
            engine.schedule_reminders(|own| own == project);
            Ok(channel)
        });
        save.await
    }

    /// What it is still owed fails.
    pub async fn delete_channel(&self, caller: May<Administer>, channel: String) -> Result<()> {
        let (project, ticket) = (caller.project, self.admit(Lane::Urgent).await?);
        let delete = self.ask_project(project, ticket, async move |actor, engine| {
            let Channel { id, settings, .. } =
                find(&engine.core.outbox.channels_of(project), &channel)?;
            actor
                .journal
                .audit(Act::new(&caller, Action::ChannelDeleted, id).detail(settings.name));
            actor.change_channels(engine, project, |outbox, _| {
                outbox.delete_channel(id);
                outbox.unmark(MarkKey::behind(Receiver::Channel(id)));
            });
            engine.mended(project, Receiver::Channel(id));
            Ok(())
        });
        delete.await
    }

    /// Oldest first.
    pub async fn channels(&self, caller: May<Administer>) -> Result<Arc<[Channel]>> {
        let all = self.core.outbox.channels_of(caller.project);
        self.core.log.wait(self.core.log.appended()).await?;
        Ok(all)
    }

    pub async fn channel(&self, caller: May<Administer>, channel: &str) -> Result<Channel> {
        Ok(find(&self.channels(caller).await?, channel)?)
    }

    /// The ids of the agents that a channel's filter names, each once. Deleted ones may still run.
    pub fn agent_ids(&self, caller: May<Administer>, agents: &[String]) -> Result<Vec<AgentId>> {
        let mut ids = Vec::new();
        for agent in agents {
            let unknown =
                |_| Error::Invalid(format!("`agents`: {}", Error::not_found("agent", agent)));
            let id = self.core.directory.find_agent(&caller, agent).map_err(unknown)?.id();
            ids.extend((!ids.contains(&id)).then_some(id));
        }
        Ok(ids)
    }

    /// Of any project, for a request that must prove itself with the channel's own secret.
    pub fn channel_with_id(&self, id: ChannelId) -> Option<Channel> {
        let all = self.core.outbox.channels.load();
        all.values().flat_map(|own| own.iter()).find(|channel| channel.id == id).cloned()
    }

    /// Whether this is the first request with this signature. It is remembered until `stale_at`.
    pub async fn is_first_request(
        &self,
        project: ProjectId,
        signature: &[u8],
        stale_at: Timestamp,
    ) -> Result<bool> {
        let _ticket = self.admit(Lane::Urgent).await?;
        let key = MarkKey::request(signature);
        let (is_first, record) = self.change_outbox(project, |outbox| outbox.mark(key, stale_at));
        self.core.log.wait(record).await?;
        Ok(is_first)
    }
}

impl ProjectActor {
    fn change_channels(
        &mut self,
        engine: &Engine,
        project: ProjectId,
        work: impl FnOnce(&mut Outbox, Timestamp),
    ) {
        engine.with_outbox(project, |outbox| {
            let now = engine.now();
            work(outbox, now);
            let change = Change::Outbox { project, changes: outbox.take_changes() };
            self.journal.commit(engine, project, now, change, None, &());
            engine.core.outbox.publish(project, outbox.channels());
        });
    }
}

fn find(all: &[Channel], text: &str) -> Result<Channel, Error> {
    let by_id = text.parse().ok().and_then(|id| all.iter().find(|own| own.id == id));
    let found = by_id.or_else(|| all.iter().find(|own| own.settings.name == text));
    found.cloned().ok_or_else(|| Error::not_found("channel", text))
}
