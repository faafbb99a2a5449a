//! Reading the outbox: channels, marks and deliveries.

use super::Error;
use super::index::{Page, Tag, Window, select};
use super::tables::{APPROVALS, CHANNELS, DELIVERIES, Key, MARKS, Rows, View};
use crate::domain::approval::{Approval, ApprovalStatus};
use crate::domain::channel::Channel;
use crate::domain::delivery::{Delivery, DeliveryStatus};
use crate::domain::id::{AgentId, ChannelId, DeliveryId, Id, ProjectId, RunId};
use crate::domain::outbox::Mark;

#[derive(Clone, Copy, Debug, Default)]
pub struct DeliveryFilter {
    pub agent: Option<AgentId>,
    pub channel: Option<ChannelId>,
    pub run: Option<RunId>,
    pub status: Option<DeliveryStatus>,
}

impl DeliveryFilter {
    fn tags(self, project: Option<ProjectId>) -> Vec<Tag> {
        Tag::given([
            self.run.map(|run| Tag::DeliveryOfRun(run.ordinal())),
            self.status.map(Tag::DeliveryIn),
            self.channel.map(|channel| Tag::DeliveryToChannel(channel.ordinal())),
            self.agent.map(|agent| Tag::DeliveryOfAgent(agent.ordinal())),
            project.map(|project| Tag::DeliveryOfProject(project.ordinal())),
        ])
    }
}

impl View {
    /// Of every project, oldest first.
    pub fn channels(&self) -> Result<Vec<Channel>, Error> {
        self.all(CHANNELS, Key::EMPTY)
    }

    pub fn outbox_marks(&self) -> Result<Vec<Mark>, Error> {
        self.all(MARKS, Key::EMPTY)
    }

    pub fn delivery(&self, id: DeliveryId) -> Result<Option<Delivery>, Error> {
        Ok(self.get(DELIVERIES, &Key::of(id))?.filter(|delivery| delivery.id == id))
    }

    pub fn deliveries(
        &self,
        project: ProjectId,
        filter: DeliveryFilter,
        window: Window,
    ) -> Result<Page<Delivery>, Error> {
        select(self, &filter.tags(Some(project)), window)?
            .load(|key| self.require(DELIVERIES, &key))
    }

    /// Of every project, newest first, and read one at a time.
    pub fn each_delivery(
        &self,
        filter: DeliveryFilter,
    ) -> Result<impl Iterator<Item = Result<Delivery, Error>>, Error> {
        let ordinals = select(self, &filter.tags(None), Window::ALL)?.items.into_iter();
        Ok(ordinals.map(|ordinal| self.require(DELIVERIES, &Key::number(ordinal))))
    }

    /// How many approvals of `agents` are pending, and each of them, oldest first. With no
    /// `agents`, those of the whole project.
    pub fn pending_approvals(
        &self,
        project: ProjectId,
        agents: &[AgentId],
    ) -> Result<(u64, impl Iterator<Item = Result<Approval, Error>> + use<'_>), Error> {
        let of_agents = agents.iter().map(|agent| Tag::ApprovalOfAgent(agent.ordinal()));
        let of_project = agents.is_empty().then_some(Tag::ApprovalOfProject(project.ordinal()));
        let mut ordinals = Vec::new();
        for owner in of_agents.chain(of_project) {
            let tags = [Tag::ApprovalIn(ApprovalStatus::Pending), owner];
            ordinals.extend(select(self, &tags, Window::ALL)?.items);
        }
        ordinals.sort_unstable();
        let read = |ordinal| self.require(APPROVALS, &Key::number(ordinal));
        Ok((ordinals.len() as u64, ordinals.into_iter().map(read)))
    }
}
