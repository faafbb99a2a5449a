//! Replaying a run or all of an agent's, and the saved reports.

use super::wire::{AgentReplayView, ReplayView, parse_agent_replay, parse_replay};
use crate::domain::access::{Administer, Oversee};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::Paging;
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, List, as_created, encode_onto, written};

pub(super) async fn replay(mut call: Authorized<Administer>) -> Answer {
    let (run, limits, reader) = (call.id("run")?, call.limits(), call.caller.read());
    let ((tried, agent), once) =
        call.body("replay", move |text| parse_replay(text, limits)).await?;
    let engine = call.engine();
    let own_agent = engine.run(reader, run).await?.run.agent.to_string();
    let config = engine.agent_even_if_deleted(reader, &agent.unwrap_or(own_agent)).await?;
    let replay = engine.replay(call.caller, run, tried.applied_to(config), once).await?;
    as_created(call.render(move || written(&ReplayView::from(&*replay))).await)
}

pub(super) async fn replay_agent(mut call: Authorized<Administer>) -> Answer {
    let limits = call.limits();
    let ((tried, span, selection), _) =
        call.body("replay", move |text| parse_agent_replay(text, limits)).await?;
    let config = call.engine().agent_even_if_deleted(call.caller.read(), &call.name()).await?;
    let agent = config.agent.id;
    let replay = call.engine().replay_agent(call.caller, tried.applied_to(config), span, selection);
    let (report, unlisted) = replay.await?;
    call.render(move || written(&AgentReplayView::new(agent, &report, unlisted))).await
}

pub(super) async fn show(call: Authorized<Oversee>) -> Answer {
    let replay = call.engine().saved_replay(call.caller, call.id("replay")?).await?;
    call.render(move || written(&ReplayView::from(&replay))).await
}

pub(super) async fn list(call: Authorized<Oversee>) -> Answer {
    let paging = Paging::of(&call.request, 100)?;
    let page = call.engine().replays(call.caller, call.id("run")?, paging.window()).await?;
    let envelope = List::of("replays", [(); 0]).paged(paging, page.total);
    let format = array(envelope, |out, one| encode_onto(out, &ReplayView::from(one)));
    listing::answer(call.caller.read(), page, format).await
}
