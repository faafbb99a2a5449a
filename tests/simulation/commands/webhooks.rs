//! Attempts to deliver webhooks. Nothing is sent: the simulation makes the outcome up.

use std::rc::Rc;

use checkrein::domain::delivery::SendResult;

use super::{Choice, Dice, Request};
use crate::client::Client;
use crate::model::{RESOLVED, State, Visible};

pub const CHOICES: &[Choice] = &[(7, attempt)];

/// After a start, every webhook that is owed is queued, and the oldest is due at once.
pub fn check_outbox(client: &Client, seen: &Visible) -> Result<(), String> {
    let (queued, due) = (client.engine.deliveries_owed(None), client.engine.take_due_delivery());
    let approvals = seen.runs.values().flat_map(|run| run.approvals.values());
    let webhooks = approvals.flat_map(|approval| approval.webhooks.values());
    let owed =
        webhooks.filter(|webhook| webhook.delivered_at.is_none()).count() + seen.closings_owed;
    if queued != owed || due.is_some() != (owed > 0) {
        return Err(format!(
            "{owed} webhooks are owed, but {queued} are queued and {due:?} is due"
        ));
    }
    client.known.borrow_mut().deliveries = Vec::from_iter(due);
    Ok(())
}

fn attempt(dice: &mut Dice) -> Option<Request> {
    let mut known = dice.client.known.borrow_mut();
    known.deliveries.extend(dice.client.engine.take_due_delivery());
    let index = dice.random.choice(0..known.deliveries.len())?;
    let topic = known.deliveries[index].topic;
    let (&asked, &(run, _)) =
        known.approvals.iter().find(|(_, it)| Some(it.1) == topic.approval().map(|of| of.id))?;
    let (delivery, succeeds) = (known.deliveries.swap_remove(index), dice.random.bool());
    let effect = move |state: &mut State, now| {
        if succeeds && topic.name() == RESOLVED && state.closings.remove(&asked) {
            state.visible.closings_owed -= 1;
            return Ok(String::new());
        }
        let webhook = state.approval(run, asked)?.webhooks.get_mut(topic.name()).ok_or("gone")?;
        webhook.attempts += 1;
        webhook.delivered_at = succeeds.then_some(now);
        Ok(String::new())
    };
    Some(Request::of_many("attempt", vec![Rc::new(effect)], async move |client| {
        let outcome = SendResult::Answered(if succeeds { 200 } else { 503 });
        client.engine.record_attempt(delivery.clone(), outcome);
        Vec::new() // No one waits for its record, so it is never acknowledged.
    }))
}
