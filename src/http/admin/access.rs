//! `/keys` and `/projects`.

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::access::{Administer, IssueKeys, Key, KeyRequest, Operate, Role};
use crate::domain::id::{AgentId, KeyId, ProjectId, RunId};
use crate::domain::time::Timestamp;
use crate::engine::Engine;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::no_params;
use crate::http::response::respond::{Answer, Deleted, List, created, deleted, ok};
use crate::http::server::router::Routes;

fields! {
    const NEW_KEY: KeyFields = {
        name: required(kind::name),
        role: required(|| kind::one_of(&Role::ALL, Role::name)),
        agent: optional(|| {
            let meaning = "An agent's id or name. The key starts only that agent's runs, and \
                reaches only those that it started.";
            kind::described(kind::text(), meaning)
        }),
        subject: optional(|| {
            kind::described(kind::name(), "With `agent`: the subject of every run that it starts.")
        }),
        run_id: optional(|| {
            let meaning = "The key reaches only this run, and stops working when the run ends. \
                Any key that may drive the run may make one.";
            kind::described(kind::id(), meaning)
        }),
        acts_for_others: optional(|| {
            kind::described(kind::flag(), "Whether it may state any `decided_by`.")
        }),
        expires_at: optional(kind::time),
    };
    const NEW_PROJECT: NewProjectFields = {
        name: required(kind::name),
    };
}

pub(in crate::http) fn routes(routes: &mut Routes) {
    routes.post("/keys", create_key, "Create a key, whose secret is shown once", |op| {
        op.once().takes(&NEW_KEY).gives::<KeyView>(201).fails(&[404, 409])
    });
    routes.get("/keys", list_keys, "List keys", |op| op.query(&[]).gives_list::<KeyView>("keys"));
    routes.delete("/keys/{key}", delete_key, "Revoke a key", |op| {
        op.once().gives::<Deleted>(200).fails(&[409])
    });
    routes.post("/projects", create_project, "Create a project and its admin key", |op| {
        op.once().takes(&NEW_PROJECT).gives::<ProjectView>(201)
    });
}

#[derive(Serialize, ToSchema)]
struct KeyView<'a> {
    id: KeyId,
    name: &'a str,
    role: &'static str,
    agent: Option<String>,
    agent_id: Option<AgentId>,
    subject: Option<&'a str>,
    run_id: Option<RunId>,
    acts_for_others: bool,
    expires_at: Option<Timestamp>,
    created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
}

impl<'a> KeyView<'a> {
    fn new(key: &'a Key, engine: &Engine) -> Self {
        Self {
            id: key.id,
            name: &key.name,
            role: key.role.name(),
            agent: key.agent.map(|agent| engine.agent_name(agent)),
            agent_id: key.agent,
            subject: key.subject.as_deref(),
            run_id: key.run,
            acts_for_others: key.caller().acts_for_others,
            expires_at: key.expires_at,
            created_at: key.created_at,
            key: None,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct ProjectView {
    id: ProjectId,
    name: String,
    created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    api_key: Option<String>,
    message: &'static str,
}

async fn create_key(mut call: Authorized<IssueKeys>) -> Answer {
    let parse = |text: &str| {
        let given = NEW_KEY.read(text)?;
        Ok(KeyRequest {
            role: given.role.required(|role| role.one_of(&Role::ALL, Role::name))?,
            name: given.name.required(Field::name)?,
            agent: given.agent.text()?,
            subject: given.subject.name()?.map(Into::into),
            run: given.run_id.text()?.map(|id| id.parse()).transpose()?,
            acts_for_others: given.acts_for_others.flag()?.unwrap_or_default(),
            expires_at: given.expires_at.time()?,
        })
    };
    let (request, once) = call.body("create key", parse).await?;
    let new = call.engine().create_key(call.caller, request, once).await?;
    created(KeyView {
        key: new.secret.map(|secret| secret.0),
        ..KeyView::new(&new.key, call.engine())
    })
}

async fn list_keys(call: Authorized<Administer>) -> Answer {
    no_params(&call.request)?;
    let keys = call.engine().keys(call.caller).await?;
    ok(List::of("keys", keys.iter().map(|key| KeyView::new(key, call.engine()))))
}

async fn delete_key(mut call: Authorized<IssueKeys>) -> Answer {
    let id = call.id("key")?;
    let once = call.no_body(format!("delete key {id}")).await?;
    call.engine().revoke_key(call.caller, id, once).await?;
    deleted()
}

async fn create_project(mut call: Authorized<Operate>) -> Answer {
    let parse = |text: &str| NEW_PROJECT.read(text)?.name.required(Field::name);
    let (name, once) = call.body("create project", parse).await?;
    let (project, new) = call.engine().create_project(call.caller, name, once).await?;
    created(ProjectView {
        id: project.id,
        name: project.name,
        created_at: project.created_at,
        api_key: new.secret.map(|secret| secret.0),
        message: "The key is shown only once.",
    })
}
