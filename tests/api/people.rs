//! People and sessions. `tests/browser` has the sign-in through a real provider.

use std::sync::Arc;
use std::time::Duration;

use checkrein::domain::access::{KeyRequest, Role};
use checkrein::domain::agent::Edit;
use checkrein::domain::people::{Claims, Grant, Mapping, ProviderAccount};
use checkrein::domain::run::NewRun;
use checkrein::engine::{Engine, Options};

use crate::dashboard::sign_in;
use crate::support::*;

const ISSUER: &str = "https://id.test";

fn claims(subject: &str, address: &str, groups: &[&str]) -> Claims {
    Claims {
        account: ProviderAccount { issuer: ISSUER.into(), subject: subject.into() },
        name: None,
        address: Some(address.into()),
        is_verified: true,
        groups: groups.iter().map(ToString::to_string).collect(),
    }
}

/// Opens the folder with the clock this many hours on, and closes it after `work`.
fn with_engine<T>(folder: &std::path::Path, hours: u64, work: impl AsyncFnOnce(&Engine) -> T) -> T {
    let grant = Grant {
        role: Role::Approver,
        addresses: vec!["ann@example.com".into()],
        groups: vec!["finance".into()],
        projects: vec!["default".into()],
    };
    let admins = Grant {
        role: Role::Admin,
        addresses: vec!["root@example.com".into()],
        groups: Vec::new(),
        projects: vec!["default".into()],
    };
    let mapping = Mapping {
        issuer: Some(ISSUER.into()),
        session_lifetime: Duration::from_hours(1),
        group_lifetime: Duration::from_hours(3),
        grants: vec![grant, admins],
    };
    let clock = Options::default().clock;
    let clock = Arc::new(move || clock().plus(Duration::from_hours(hours)));
    let options = Options { mapping, clock, min_free_bytes: 0, ..Options::default() };
    let (engine, threads) =
        Engine::open(Arc::new(wal::Folder::lock(folder).unwrap()), options).unwrap();
    let done = actix_web::rt::System::new().block_on(async {
        engine.configure_admin_key("an admin key").await.unwrap();
        work(&engine).await
    });
    threads.shut_down().unwrap();
    done
}

#[test]
fn a_person_is_the_same_by_every_way_in_and_has_groups_only_for_a_while() {
    let folder = tempfile::tempdir().unwrap();
    let by_address = async |engine: &Engine, address: &str| {
        let project = engine.operator().await.unwrap().project;
        let caller = engine.caller_for_address(project, address).await.ok()?;
        assert_eq!((caller.role, caller.acts_for_others), (Role::Approver, false));
        Some(engine.identity(&caller).unwrap())
    };
    let by_provider = async |engine: &Engine, claims| {
        let token = engine.sign_in_person(claims, None).await.unwrap().token.0;
        (engine.session(token.as_bytes()).unwrap().identity, token)
    };
    let (ann, bob, token) = with_engine(folder.path(), 0, async |engine| {
        let ann = by_address(engine, "ANN@example.com").await.unwrap();
        assert_eq!(by_provider(engine, claims("1", "ann@example.com", &[])).await.0.id, ann.id);
        assert_eq!(by_address(engine, "bob@example.com").await, None);
        let (bob, token) = by_provider(engine, claims("2", "bob@example.com", &["finance"])).await;
        assert!(!bob.is_same_as(&ann));
        (ann, bob, token)
    });
    with_engine(folder.path(), 2, async |engine| {
        assert!(engine.session(token.as_bytes()).is_none());
        assert_eq!(by_address(engine, "bob@example.com").await.as_ref(), Some(&bob));
    });
    with_engine(folder.path(), 4, async |engine| {
        assert_eq!(by_address(engine, "bob@example.com").await, None);
        let (renamed, _) = by_provider(engine, claims("2", "rob@example.com", &["finance"])).await;
        assert_eq!(renamed.id, bob.id);

        // An address that passes to another account takes its role along.
        let (_, token) = by_provider(engine, claims("1", "ann@example.com", &[])).await;
        let (heir, _) = by_provider(engine, claims("3", "ann@example.com", &[])).await;
        assert!(heir.id != ann.id && heir.is_same_as(&ann));
        assert!(engine.session(token.as_bytes()).is_none());
        assert_eq!(by_address(engine, "ann@example.com").await, Some(heir));
    });
}

#[test]
fn a_person_who_is_an_admin_can_make_a_key_for_one_run() {
    with_engine(tempfile::tempdir().unwrap().path(), 0, async |engine| {
        let project = engine.operator().await.unwrap().project;
        let root = engine.caller_for_address(project, "root@example.com").await.unwrap();
        let saving = engine.upsert_agent(root.may().unwrap(), "a".into(), Edit::default(), None);
        saving.await.unwrap();
        let starting = engine.start_run(root.may().unwrap(), "a", NewRun::default(), None);
        let run = Some(starting.await.unwrap().run.id);
        let request = KeyRequest { run, ..KeyRequest::new("k", Role::Agent) };
        let made = engine.create_key(root.may().unwrap(), request, None).await.unwrap();
        assert_eq!(made.key.run, run);
    });
}

#[test]
fn a_session_outlasts_a_crash_and_its_secrets_are_not_stored() {
    // The same host whatever the port, since the cookie is named after it.
    let server = Server::new();
    let client = server.with_header("Host", "checkrein.test");
    let (kept, left) = (sign_in(&client), sign_in(&client));
    left.script.post("/sign-out", "").raw(204);
    server.crash();
    kept.script.get("/agents").ok();
    left.script.get("/agents").refused(401, "unauthorized");
    assert!(!server.has_on_disk("rel_"));
}

#[test]
fn a_page_acts_only_in_the_session_that_it_was_made_for() {
    let server = Server::new();
    let name_of = |client: &Client| {
        let page = sign_in(client).pages.get("/");
        page.raw(200).split("data-session=\"").nth(1).unwrap().split('"').next().unwrap().to_owned()
    };
    let (own, other) = (name_of(&server), name_of(&server.new_project()));
    let create = |name: &str| {
        let script = sign_in(&server).script.with_header("X-Checkrein-Session", name);
        script.post("/keys", json!({"name": "new", "role": "viewer"}))
    };
    create(&other).refused(409, "session_changed");
    create(&own).created();
}

#[test]
fn a_wrong_setting_for_people_stops_the_start_and_says_why() {
    for (settings, why) in [
        ("[people.a]\nrole = 'agent'\ngroups = ['g']", "`people.a`: `role` must be"),
        ("[people.a]\nrole = 'admin'", "needs `addresses` or `groups`"),
        ("[people.a]\nrole = 'admin'\naddresses = ['*@example.com']", "not one whole address"),
        ("[people.a]\nrole = 'admin'\ngroup = ['g']", "unknown field `group`"),
        ("oidc_client_id = 'c'", "set both or neither"),
    ] {
        let refusal = Launch::default().file("config.toml", settings).refusal();
        assert!(refusal.contains(why), "{refusal}");
    }
}
