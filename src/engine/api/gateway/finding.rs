//! Who is calling, and the run that the call belongs to.

use std::sync::Arc;

use super::turn::{Begun, Turn};
use crate::domain::Error;
use crate::domain::access::{Drive, May};
use crate::domain::conversation::{Digest, GatewaySettings, Lead, MOST_NOTES, Note, Speaker};
use crate::domain::id::RunId;
use crate::domain::json::shorten;
use crate::domain::llm::{Exchange, Request};
use crate::domain::record::{Change, Record, Scope, fingerprint};
use crate::domain::run::{Context, IDLE_CONVERSATION, LabelledRun, NewRun, RunEvent, SharedCaps};
use crate::domain::spending::Subject;
use crate::domain::trace_context::TraceParent;
use crate::engine::agent::{AgentHandle, Published};
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::lookup::digests::Finding;
use crate::engine::run::{Asking, BudgetOwner, Locked, RunActor, refuse_start_if_no_room};
use crate::engine::storage::journal::Journal;
use crate::engine::{Engine, Result};

/// A request that got no answer finds its run again for up to this long.
const REPEAT_MILLIS: u64 = 3_600_000;

/// What a request's headers say of its run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Whose {
    Run(RunId),
    /// The run is in this session.
    Session(String),
    /// A client's own id for its session, which becomes the run's `external_id`. The hook may have
    /// a session of that name, which another key may not join.
    ClientSession(String),
    Unsaid,
}

/// A key for one agent, and the subject that it calls for.
#[derive(Clone)]
pub struct Conversant {
    pub caller: May<Drive>,
    subject: Option<Subject>,
    /// For a run that it starts.
    pub trace_parent: Option<TraceParent>,
    pub speaker: Speaker,
    pub(super) handle: Arc<AgentHandle>,
    agent: Arc<Published>,
}

impl Conversant {
    pub fn settings(&self) -> &GatewaySettings {
        &self.agent.config.agent.settings.gateway
    }

    /// As it is now, which may be later than when the request came.
    pub fn agent_version(&self) -> u64 {
        self.handle.published().config.agent.version
    }

    /// Takes the run up again if it was idle. Naming another subject's run would spend its budget.
    pub(super) fn enter(&self, run: &mut RunActor, engine: &Engine) -> Result<()> {
        let own = &run.live.run.shares().subject;
        if self.subject.is_some() && self.subject != *own {
            let why = "the run that is named is not for this subject; name one that is";
            return Err(Error::Forbidden(why.into()).into());
        }
        run.act(engine, |run, context| run.reopen(context))
    }

    /// Refuses what the agent may not ask for, and stored things that this key was not given.
    async fn check(&self, engine: &Engine, request: &Request) -> Result<()> {
        let lists = self.agent.gateway_lists(engine).await?;
        request.models.iter().try_for_each(|model| lists.check_model(model))?;
        request.provider_tools.iter().try_for_each(|tool| lists.check_provider_tool(tool))?;
        let Some(first) = request.stored.first() else { return Ok(()) };
        // Under one provider key, any other id could show another agent's conversation.
        let digests = request.stored.iter().map(|own| self.speaker.digest(&own.key)).collect();
        if engine.core.digests.knows_all(engine, digests).await? {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "`{}`, as in `{}`, must name something that this key was given in a run's last \
             {MOST_NOTES} turns; send the content itself",
            first.member,
            shorten(&first.id, 80),
        ))
        .into())
    }

    /// For a request that has no run to halt.
    pub fn refuse_if_killed(&self) -> Result<()> {
        Ok(self.handle.published().config.agent.refuse_if_killed()?)
    }

    /// Clients repeat a request that was refused or failed, and that must not start another run.
    /// An edit of the agent may have lifted what refused it.
    fn digest_of_unanswered(&self, engine: &Engine, request: &Request) -> Digest {
        let (version, period) =
            (self.agent.config.agent.version, engine.now().millis() / REPEAT_MILLIS);
        let numbers = [version, period, request.bytes() as u64].map(u64::to_le_bytes);
        self.speaker.digest(&fingerprint(&[&request.input_digest(), numbers.as_flattened()]))
    }
}

impl Engine {
    pub fn conversant(&self, caller: May<Drive>, subject: Option<Subject>) -> Result<Conversant> {
        let why = "this route takes a key for one agent; make one with `checkrein keys create \
                   NAME --role agent --agent AGENT`";
        let agent = caller.agent.ok_or_else(|| Error::Forbidden(why.into()))?;
        let (handle, subject) =
            (self.core.directory.agent(agent)?, self.subject_for(&caller, subject)?);
        let speaker = Speaker::new(caller.key, subject.as_deref());
        Ok(Conversant {
            caller,
            subject,
            trace_parent: None,
            speaker,
            agent: handle.published(),
            handle,
        })
    }

    /// Finds or starts a request's run, and logs what is new in its history. An error comes with
    /// the run, if that is known.
    pub async fn begin_turn(
        &self,
        who: Conversant,
        whose: Whose,
        request: Request,
    ) -> Result<(Turn, Exchange), (Option<RunId>, crate::engine::Error)> {
        let (whose, no_run) = (who.caller.run.map_or(whose, Whose::Run), |error| (None, error));
        who.check(self, &request).await.map_err(no_run)?;
        let _ticket = self.admit(Lane::Write).await.map_err(no_run)?;
        let unanswered =
            matches!(whose, Whose::Unsaid).then(|| who.digest_of_unanswered(self, &request));
        let mut asking = Asking::new(request, who.speaker);
        let repeated = unanswered.and_then(|own| self.core.digests.take_from_memory(own));
        let mut found = match repeated {
            Some(run) => Some(run),
            None => self
                .find_run(&who, &whose, &asking.leads, Finding::Continues)
                .await
                .map_err(no_run)?,
        };
        loop {
            let run = self.found_or_started(&who, &whose, found).await.map_err(no_run)?;
            let by_history = whose == Whose::Unsaid && repeated.is_none() && found == Some(run);
            match Turn::begin(self, who.clone(), (run, by_history), asking, unanswered).await {
                Ok(Begun::Turn(turn, exchange)) => return Ok((turn, exchange)),
                Ok(Begun::OtherConversation(own)) => (asking, found) = (own, None),
                Err(error) => return Err(((!error.is_not_found()).then_some(run), error)),
            }
        }
    }

    /// The run of a call that brings no conversation. It is taken up again if it was idle.
    pub async fn run_for(&self, who: &Conversant, whose: Whose) -> Result<RunId> {
        let (ticket, whose) =
            (self.admit(Lane::Write).await?, who.caller.run.map_or(whose, Whose::Run));
        let found = self.find_run(who, &whose, &[], Finding::Any).await?;
        let id = self.found_or_started(who, &whose, found).await?;
        let own = who.clone();
        let enter = async move |run: &mut RunActor, engine: &Engine| own.enter(run, engine);
        self.ask_run(Some(*who.caller), id, ticket, enter).durable(self).await.map(|()| id)
    }

    async fn found_or_started(
        &self,
        who: &Conversant,
        whose: &Whose,
        found: Option<RunId>,
    ) -> Result<RunId> {
        match found {
            Some(run) if matches!(whose, Whose::Run(_)) || self.is_there(run).await? => Ok(run),
            _ => self.start_for(who, whose, found).await,
        }
    }

    /// For a request that costs nothing, and so starts no run and logs nothing.
    pub async fn free_exchange(
        &self,
        who: &Conversant,
        whose: Whose,
        request: Request,
    ) -> Result<Exchange> {
        who.check(self, &request).await?;
        let (ticket, asking) = (self.admit(Lane::Read).await?, Asking::new(request, who.speaker));
        let whose = who.caller.run.map_or(whose, Whose::Run);
        match self.find_run(who, &whose, &asking.leads, Finding::Any).await? {
            Some(run) if self.is_there(run).await? => {
                let open = async |run: &mut RunActor, _: &Engine| Ok(run.exchange_for(asking));
                self.ask_run(Some(*who.caller), run, ticket, open).durable(self).await
            }
            _ => Ok(Exchange::new(asking.request, [], None)),
        }
    }

    /// It may have been erased since it was indexed.
    async fn is_there(&self, run: RunId) -> Result<bool> {
        match self.ask_run(None, run, Ticket::EXEMPT, async |_, _| Ok(())).early().await.0 {
            Err(error) if error.is_not_found() => Ok(false),
            found => found.map(|()| true),
        }
    }

    async fn find_run(
        &self,
        who: &Conversant,
        whose: &Whose,
        leads: &[Lead],
        finding: Finding,
    ) -> Result<Option<RunId>> {
        match whose {
            Whose::Run(run) => Ok(Some(*run)),
            Whose::Session(name) | Whose::ClientSession(name) => {
                self.core
                    .digests
                    .find(self, &[who.speaker.session(name).into()], Finding::Any)
                    .await
            }
            Whose::Unsaid => self.core.digests.find(self, leads, finding).await,
        }
    }

    /// `erased` is the run that the session had.
    async fn start_for(
        &self,
        who: &Conversant,
        whose: &Whose,
        erased: Option<RunId>,
    ) -> Result<RunId> {
        let mut new = NewRun {
            subject: who.subject.clone(),
            trace_parent: who.trace_parent,
            ..NewRun::default()
        };
        let name = match whose {
            Whose::Session(name) => new.session.insert(name.clone()).clone(),
            Whose::ClientSession(name) => new.external_id.insert(name.clone()).clone(),
            Whose::Run(_) | Whose::Unsaid => return self.start_conversation(who, new, None),
        };
        let (who, session) = (who.clone(), who.speaker.session(&name));
        let start_once = async move |engine: &Engine| {
            let found = engine.core.digests.find(engine, &[session.into()], Finding::Any).await?;
            if let Some(run) = found.filter(|run| Some(*run) != erased) {
                return Ok(run);
            }
            if let Some(shared) = &new.session {
                engine.check_session_owner(*who.caller, shared).await?;
            }
            engine.start_conversation(&who, new, Some(session))
        };
        Box::pin(self.core.turns.by_session(self, &name, start_once)).await
    }

    /// It sends the agent no message, so that one agent's conversations can start on every core.
    fn start_conversation(
        &self,
        who: &Conversant,
        new: NewRun,
        session: Option<Digest>,
    ) -> Result<RunId> {
        let (handle, now, mut shared_caps) = (&who.handle, self.now(), SharedCaps::default());
        let agent = handle.published();
        if agent.has_budgets() {
            let owner = BudgetOwner::new(handle, agent.clone(), new.subject.as_ref());
            drop(Locked::new(&mut [owner], &mut shared_caps, now));
        }
        let context = Context { shared_caps: &shared_caps, ..agent.context(self, now) };
        let mut started = new.start(&who.caller, None, context)?;
        started.run.shares.get_or_insert_default().is_conversation = true;
        refuse_start_if_no_room(&handle.memory, &started, agent.has_budgets())?;
        let (id, LabelledRun { run, labels }) = (started.run.id, started.clone());
        let note = session.map(|name| Arc::new(Note::Session(name)));
        let events = Vec::from_iter(note.map(|note| RunEvent::Noted((0, Some(note)))));
        let mut change = Change::RunStarted { run: Box::new(run), labels };
        if !events.is_empty() {
            change =
                Change::Together(vec![change, Change::Run { run: id, events: events.clone() }]);
        }
        self.core.runs.add(self, id, || {
            let seq =
                self.append_for(who.caller.project, &Record { at: now, change, receipt: None });
            let mut actor =
                RunActor::new(started, handle.clone(), Journal::new(Scope::Run(id), seq));
            actor.announce_start(self);
            actor.absorb(self, now, events);
            self.core.digests.add(self, session.as_slice(), id, seq);
            actor
        });
        Ok(id)
    }

    /// Completes the gateway's runs that are idle. Those whose agent has an idle timeout are
    /// completed at that.
    pub async fn complete_idle_conversations(&self) -> Result<u64> {
        let (engine, cutoff) = (self.clone(), self.now().minus(IDLE_CONVERSATION));
        let idle = self.read(move |view| {
            view.conversations_silent_since(cutoff, |run| {
                engine.core.directory.agent(run.agent).is_ok_and(|own| own.idle_timeout().is_none())
            })
        });
        let complete = async |run: &mut RunActor, engine: &Engine| run.fail_if_idle(engine);
        self.ask_each(idle.await?.into_iter().map(|id| (id, complete)).collect()).await
    }

    /// Lets the records that `work` appends between two waits share one sync.
    pub fn with_shared_syncs<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        // An `async fn` would hold room for `work` twice.
        let mut work = Box::pin(work);
        std::future::poll_fn(move |context| self.core.log.gathering(|| work.as_mut().poll(context)))
    }
}
