//! Requests in flight: sending them, and handing their answers to the oracle.

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::task::JoinHandle;

use super::Tally;
use crate::client::Client;
use crate::commands::{Answers, Request};
use crate::machine::Machine;
use crate::oracle::{EffectId, Oracle};
use crate::stepping::{FAILURES, give_way, settle};

#[derive(Default)]
pub struct Traffic(Vec<InFlight>);

struct InFlight {
    request: Request,
    effects: Vec<EffectId>,
    task: JoinHandle<Answers>,
    answers: Option<Answers>,
}

impl InFlight {
    fn poll(&mut self) {
        if self.answers.is_none() && self.task.is_finished() {
            let finished = tokio::task::unconstrained(&mut self.task).now_or_never();
            self.answers = Some(finished.expect("it has finished").expect("a request panicked"));
        }
    }

    fn said(&self, codes: &[&str]) -> Option<&'static str> {
        let mut errors = self.answers.iter().flatten().flatten().filter_map(|it| it.clone().err());
        errors.find(|code| codes.contains(code))
    }
}

impl Traffic {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns once the actors have done them, but before anything is written. Gives how many
    /// were turned away for lack of space.
    pub async fn send(
        &mut self,
        burst: Vec<Request>,
        client: &Client,
        oracle: &mut Oracle,
        random: &mut Rng,
        machine: &Machine,
    ) -> usize {
        let now = machine.now();
        let mut sent = Vec::new();
        for request in burst {
            let (delay, sending) = (random.usize(..6), (request.send)(client.clone()));
            let task = actix::spawn(give_way(delay).then(|()| sending));
            sent.push(InFlight { request, effects: Vec::new(), task, answers: None });
        }
        settle().await;
        sent.iter_mut().for_each(InFlight::poll);
        let refused = sent.extract_if(.., |it| it.said(&["disk_full"]).is_some()).count();
        let mut chains = Vec::new();
        for InFlight { request, effects, .. } in &mut sent {
            effects.extend(request.effects.iter().map(|it| oracle.register(it.clone(), now)));
            let length = if request.in_order { effects.len().max(1) } else { 1 };
            chains.extend(effects.chunks(length).map(<[_]>::to_vec));
        }
        // Each effect that may have been stopped doubles the worlds, so batches and sweeps get no such
        // allowance.
        let is_small = sent.iter().all(|it| it.effects.len() == 1);
        oracle.interleave(&chains, machine.is_down() && is_small);
        self.0.extend(sent);
        refused
    }

    /// Checks the answers that have come. Gives the code of one that says the engine has failed.
    pub async fn collect(
        &mut self,
        oracle: &mut Oracle,
        story: &mut Vec<String>,
        tally: &mut Tally,
    ) -> Result<Option<&'static str>, String> {
        settle().await;
        self.0.iter_mut().for_each(InFlight::poll);
        let mut failure = None;
        for done in self.0.extract_if(.., |it| it.answers.is_some()) {
            let Request { name, ticket, .. } = done.request;
            story.push(format!("< {name} #{ticket}: {:?}", done.answers));
            if let Some(code) = done.said(&FAILURES) {
                failure = Some(code);
                continue;
            }
            for (effect, answer) in done.effects.iter().zip(done.answers.iter().flatten()) {
                oracle.acknowledge(*effect, answer.as_ref())?;
                let outcome = answer.clone().and_then(Result::err).unwrap_or("ok");
                *tally.entry(format!("{name}: {outcome}")).or_default() += 1;
            }
        }
        Ok(failure)
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.0.iter().for_each(|in_flight| in_flight.task.abort());
    }
}
