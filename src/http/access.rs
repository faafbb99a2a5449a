//! `/keys` and `/projects`.

use serde::Serialize;
use utoipa::ToSchema;

use super::authorized::Authorized;
use super::fields::{Field, fields};
use super::openapi::{kind, required};
use super::query::no_params;
use super::respond::{Answer, Deleted, List, created, deleted, ok};
use super::router::Routes;
use crate::domain::access::{Administer, Key, Operate, Role};
use crate::domain::id::{KeyId, ProjectId};
use crate::domain::time::Timestamp;

fields! {
    const NEW_KEY: KeyFields = {
        name: required(kind::name),
        role: required(|| kind::one_of(&Role::ALL, Role::name)),
    };
    const NEW_PROJECT: NewProjectFields = {
        name: required(kind::name),
    };
}

pub(super) fn routes(routes: &mut Routes) {
    routes.post("/keys", create_key, "Create a key, whose secret is shown once", |op| {
        op.once().takes(&NEW_KEY).gives::<KeyView>(201)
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
    created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
}

impl<'a> From<&'a Key> for KeyView<'a> {
    fn from(key: &'a Key) -> Self {
        let (id, name, role) = (key.id, &key.name, key.role.name());
        Self { id, name, role, created_at: key.created_at, key: None }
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

async fn create_key(mut call: Authorized<Administer>) -> Answer {
    let parse = |text: &str| {
        let KeyFields { name, role } = NEW_KEY.read(text)?;
        let role = role.required(|role| role.one_of(&Role::ALL, Role::name))?;
        Ok((name.required(Field::name)?, role))
    };
    let ((name, role), once) = call.body("create key", parse).await?;
    let new = call.engine().create_key(call.caller, name, role, once).await?;
    created(KeyView { key: new.secret.map(|secret| secret.0), ..(&new.key).into() })
}

async fn list_keys(call: Authorized<Administer>) -> Answer {
    no_params(&call.request)?;
    let keys = call.engine().keys(call.caller).await?;
    ok(List::of("keys", keys.iter().map(KeyView::from)))
}

async fn delete_key(mut call: Authorized<Administer>) -> Answer {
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
