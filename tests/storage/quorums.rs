//! People who have signed in, as approvers.

use std::time::Duration;

use checkrein::domain::access::{Caller, Role};
use checkrein::domain::agent::Edit;
use checkrein::domain::approval::Quorum;
use checkrein::domain::people::{Claims, Grant, Mapping, ProviderAccount};
use checkrein::domain::run::{Choice, Review};
use checkrein::engine::Options;

use crate::world::{World, tools};

const HOUR: Duration = Duration::from_hours(1);
const ISSUER: &str = "https://id.example";

fn sign_in(world: &World, subject: &str, address: &str, is_verified: bool, group: &str) -> Caller {
    let claims = Claims {
        account: ProviderAccount { issuer: ISSUER.into(), subject: subject.into() },
        name: Some("cfo".into()),
        address: Some(address.into()),
        is_verified,
        groups: vec!["staff".into(), group.into()],
    };
    let session = world.wait(world.engine.sign_in_person(claims, None)).unwrap();
    world.engine.session(session.token.0.as_bytes()).unwrap().caller
}

#[test]
fn a_person_counts_once_and_only_by_a_verified_address_or_a_group() {
    let projects = vec!["default".into()];
    let staff = Grant {
        role: Role::Approver,
        addresses: Vec::new(),
        groups: vec!["staff".into()],
        projects,
    };
    let mapping = Mapping {
        issuer: Some(ISSUER.into()),
        grants: vec![staff],
        session_lifetime: HOUR,
        group_lifetime: HOUR,
    };
    let (world, [_, mut ask]) = (World::with(Options { mapping, ..Options::default() }), tools());
    let approvers = ["cfo", "Ana@Acme.com", "group:finance"].map(String::from).into();
    ask.quorum = Quorum { approvers, approvals_needed: Some(2) };
    world.edit(Edit { tools: Some([ask].into()), ..Edit::default() });
    let run = world.start();
    let id = world.escalate(run);
    let sign = |who: Caller| {
        let review = Review::new(Choice::Approve { edited_args: None });
        let signed =
            world.wait(world.engine.decide_approval(who.may().unwrap(), run, id, review, None));
        signed.map(|it| it.status().name()).unwrap_or_else(|error| error.code())
    };

    assert_eq!(sign(sign_in(&world, "1", "ana@acme.com", false, "sales")), "forbidden");
    assert_eq!(sign(sign_in(&world, "2", "ANA@acme.com", true, "sales")), "pending");
    assert_eq!(sign(sign_in(&world, "2", "ana@acme.com", true, "finance")), "pending");
    assert_eq!(sign(sign_in(&world, "3", "ana@acme.com", false, "finance")), "already_signed");
    assert_eq!(sign(sign_in(&world, "4", "bo@acme.com", true, "finance")), "approved");
}
