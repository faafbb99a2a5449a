//! A project's webhooks for extractions.

use std::sync::Arc;

use crate::domain::Error;
use crate::domain::access::{Administer, May};
use crate::domain::audit::{Act, Action};
use crate::domain::delivery::Receiver;
use crate::domain::extraction::{ExtractionChange, MAX_WEBHOOKS, Webhook, WebhookSettings};
use crate::domain::id::{Id, ProjectId, WebhookId};
use crate::domain::record::Idempotency;
use crate::engine::limits::admission::Lane;
use crate::engine::{Engine, Result};

impl Engine {
    /// The secret is blanked in the answer, which shows only whether there is one.
    pub async fn create_webhook(
        &self,
        caller: May<Administer>,
        settings: WebhookSettings,
        idempotency: Option<Idempotency>,
    ) -> Result<Webhook> {
        self.save_webhook(caller, Action::WebhookCreated, idempotency, move |engine, others| {
            if others.len() >= MAX_WEBHOOKS {
                let cure = format!("a project may have {MAX_WEBHOOKS} webhooks; delete one first");
                return Err(Error::Invalid(cure));
            }
            let (project, created_at) = (caller.project, engine.now());
            Ok(Webhook { id: engine.core.ids.mint(created_at), project, settings, created_at })
        })
        .await
    }

    pub async fn edit_webhook(
        &self,
        caller: May<Administer>,
        id: WebhookId,
        edit: impl FnOnce(WebhookSettings) -> WebhookSettings + Send + 'static,
        idempotency: Option<Idempotency>,
    ) -> Result<Webhook> {
        self.save_webhook(caller, Action::WebhookEdited, idempotency, move |_, all| {
            let webhook = find(all, id)?;
            Ok(Webhook { settings: edit(webhook.settings), ..webhook })
        })
        .await
    }

    async fn save_webhook(
        &self,
        caller: May<Administer>,
        action: Action,
        idempotency: Option<Idempotency>,
        make: impl FnOnce(&Engine, &[Webhook]) -> Result<Webhook, Error> + Send + 'static,
    ) -> Result<Webhook> {
        let (project, ticket) = (caller.project, self.admit(Lane::Write).await?);
        let save = self.ask_project(project, ticket, async move |actor, engine| {
            if let Some(first) = actor.journal.first_answer(engine, idempotency).await? {
                return Ok(first);
            }
            let all = engine.webhooks_of(project).await?;
            let mut webhook = make(engine, &all)?;
            let is_changed = !all.contains(&webhook);
            actor
                .journal
                .audit(Act::new(&caller, action, webhook.id).detail(&webhook.settings.name));
            let change = ExtractionChange::WebhookSaved(Box::new(webhook.clone()));
            webhook.settings.secret.iter_mut().for_each(|secret| secret.0.clear());
            actor.change_catalog(engine, project, change, idempotency, &webhook);
            if is_changed {
                engine.mended(project, Receiver::Webhook(webhook.id));
            }
            Ok(webhook)
        });
        save.await
    }

    pub async fn delete_webhook(
        &self,
        caller: May<Administer>,
        id: WebhookId,
        idempotency: Option<Idempotency>,
    ) -> Result<()> {
        let (project, ticket) = (caller.project, self.admit(Lane::Urgent).await?);
        let delete = self.ask_project(project, ticket, async move |actor, engine| {
            if actor.journal.first_answer::<()>(engine, idempotency).await?.is_none() {
                let name = engine.webhook_of(project, id).await?.settings.name;
                actor.journal.audit(Act::new(&caller, Action::WebhookDeleted, id).detail(name));
                let change = ExtractionChange::WebhookDeleted { project, id };
                actor.change_catalog(engine, project, change, idempotency, &());
            }
            Ok(())
        });
        delete.await
    }

    /// Oldest first.
    pub async fn webhooks(&self, caller: May<Administer>) -> Result<Arc<[Webhook]>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.webhooks_of(caller.project).await
    }

    pub async fn webhook(&self, caller: May<Administer>, id: WebhookId) -> Result<Webhook> {
        Ok(find(&self.webhooks(caller).await?, id)?)
    }

    pub(super) async fn webhook_of(&self, project: ProjectId, id: WebhookId) -> Result<Webhook> {
        Ok(find(&self.webhooks_of(project).await?, id)?)
    }

    pub(super) async fn webhooks_of(&self, project: ProjectId) -> Result<Arc<[Webhook]>> {
        let loading = async {
            let webhooks = self.query_catalog(move |view| view.webhooks(project)).await?;
            let weight = |webhook: &Webhook| 1024 + webhook.settings.url.len();
            let weight = 256 + webhooks.iter().map(weight).sum::<usize>();
            Ok((webhooks.into(), weight))
        };
        self.core.catalog.webhooks.get_or_load((project, ()), loading).await
    }
}

fn find(all: &[Webhook], id: WebhookId) -> Result<Webhook, Error> {
    all.iter().find(|webhook| webhook.id == id).cloned().ok_or_else(|| id.not_found())
}
