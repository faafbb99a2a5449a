//! Reserving budget, watching the brakes, topping up, and reading what an agent has spent.

use super::wire::{
    BrakesView, BucketView, NewHold, ReleasedView, ReservationView, RunView, parse_reservation,
    parse_top_up,
};
use crate::domain::access::{Administer, Drive, Read};
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::params;
use crate::http::response::respond::{Answer, List, created, ok};

fields! {
    pub(super) const SPEND: SpendParams = {
        subject: optional(kind::text),
    };
    pub(super) const BRAKES: BrakesParams = {
        wait: optional(|| kind::described(kind::amount(), "Seconds to wait while the run goes on.")),
    };
}

pub(super) async fn reserve(mut call: Authorized<Drive>) -> Answer {
    let run = call.id("run")?;
    let (new, once) = call.body("reserve", parse_reservation).await?;
    let (engine, caller) = (call.engine(), call.caller);
    created(match new {
        NewHold::Amounts { cost, ttl } => {
            ReservationView::new(engine.reserve(caller, run, cost, ttl, once).await?, false)
        }
        NewHold::WorstCase { call, wait } => {
            engine.hold_call(caller, run, *call, wait, once).await?.into()
        }
    })
}

pub(super) async fn brakes(call: Authorized<Read>) -> Answer {
    let wait = params(&call.request, &BRAKES)?.wait.wait()?;
    let status = call.engine().brakes(call.caller, call.id("run")?, wait).await?;
    call.check_key_again()?;
    ok(BrakesView::from(status))
}

pub(super) async fn release(mut call: Authorized<Drive>) -> Answer {
    let (run, id) = (call.id("run")?, call.id("reservation")?);
    let once = call.no_body(format!("release {id}")).await?;
    call.engine().release(call.caller, run, id, once).await?;
    ok(ReleasedView { id, released: true })
}

pub(super) async fn top_up(mut call: Authorized<Administer>) -> Answer {
    let run = call.id("run")?;
    let (edit, once) = call.body("top up", parse_top_up).await?;
    ok(RunView::from(&call.engine().top_up(call.caller, run, edit, once).await?))
}

pub(super) async fn spend(call: Authorized<Read>) -> Answer {
    let subject = params(&call.request, &SPEND)?.subject;
    let standings =
        call.engine().spend(call.caller, &call.name(), subject.value.map(Into::into)).await?;
    ok(List::of("buckets", standings.iter().map(BucketView::from)))
}
