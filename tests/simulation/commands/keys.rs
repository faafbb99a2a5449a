//! Making and revoking keys.

use checkrein::domain::access::{KeyRequest, Role};

use super::{Choice, Dice, Request};
use crate::client::idempotency;

pub const CHOICES: &[Choice] = &[(2, create), (2, revoke)];

fn create(dice: &mut Dice) -> Option<Request> {
    let (ticket, key) = (dice.ticket, dice.key());
    let request = Request::new(
        "create key",
        move |state, _| {
            state.once(key, |state| {
                state.visible.keys.insert(ticket);
                Ok(ticket.to_string())
            })
        },
        async move |client| {
            let (name, key) = (ticket.to_string(), idempotency(key));
            let made = client
                .engine
                .create_key(client.may(), KeyRequest::new(name, Role::Agent), key)
                .await?;
            let mut known = client.known.borrow_mut();
            known.keys.insert(ticket, made.key.id);
            known.secrets.extend(made.secret.map(|secret| (ticket, secret.0)));
            Ok(made.key.name)
        },
    );
    request.keyed(key)
}

fn revoke(dice: &mut Dice) -> Option<Request> {
    let (all, valid) = (Vec::from_iter(dice.client.known.borrow().keys.clone()), &dice.state.keys);
    let ((made, id), key) = (dice.among(all, |(made, _)| valid.contains(made))?, dice.key());
    let request = Request::new(
        "revoke key",
        move |state, _| {
            state.once(key, |state| {
                state.visible.keys.remove(&made).then(String::new).ok_or("not_found")
            })
        },
        async move |client| {
            client.engine.revoke_key(client.may(), id, idempotency(key)).await?;
            Ok(String::new())
        },
    );
    request.keyed(key)
}
