//! Which answers and which states the model allows.
//!
//! Requests that race may take effect in any order, and a crash may keep any prefix of what was
//! not acknowledged. So the oracle holds every possibility, and each answer rules some out. It
//! never looks at the log, so it does not rely on what it is there to check.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::model::{Answer, Millis, State, Visible};

pub const LOST: &str = "the recovered state is none that the model allows";

/// One turn of an actor, as the model runs it. Most are one record.
pub type Effect = Rc<dyn Fn(&mut State, Millis) -> Answer>;
pub type EffectId = u64;

/// All that could be read at one time.
pub struct Seen {
    pub visible: Visible,
    pub now: Millis,
    /// The latest that the clock has read.
    pub latest: Millis,
}

pub struct Oracle {
    worlds: Vec<World>,
    unanswered: BTreeMap<EffectId, (Effect, Millis)>,
    next_id: EffectId,
}

#[derive(Clone)]
struct World {
    state: Rc<State>,
    /// What each unanswered effect will say, and whether it changed the state.
    answers: BTreeMap<EffectId, (Answer, bool)>,
    /// Where a crash may land.
    landings: Vec<Rc<Landing>>,
}

struct Landing {
    state: Rc<State>,
    after: BTreeSet<EffectId>,
}

impl World {
    fn at(state: Rc<State>) -> Self {
        let landings = vec![Rc::new(Landing { state: state.clone(), after: BTreeSet::new() })];
        Self { state, answers: BTreeMap::new(), landings }
    }

    /// Any real answer rules this world out.
    fn without(&self, id: EffectId) -> Self {
        let mut next = self.clone();
        next.answers.insert(id, (Err("store_failed"), false));
        next
    }

    fn after(&self, id: EffectId, (effect, now): &(Effect, Millis)) -> Self {
        let (mut next, mut state) = (self.clone(), State::clone(&self.state));
        let answer = effect(&mut state, *now);
        for state in std::mem::take(&mut state.midway) {
            let after = self.answers.keys().copied().collect();
            next.landings.push(Rc::new(Landing { state: Rc::new(state), after }));
        }
        next.answers.insert(id, (answer, state != *self.state));
        next.state = Rc::new(state);
        let after = next.answers.keys().copied().collect();
        next.landings.push(Rc::new(Landing { state: next.state.clone(), after }));
        next
    }
}

/// Worlds with the same future become one, whichever way they came.
fn merged(worlds: impl IntoIterator<Item = World>) -> Vec<World> {
    let mut merged = Vec::<World>::new();
    for world in worlds {
        match merged.iter_mut().find(|it| it.answers == world.answers && it.state == world.state) {
            Some(same) => {
                let known: BTreeSet<_> = same.landings.iter().map(Rc::as_ptr).collect();
                let is_new = |landing: &Rc<Landing>| !known.contains(&Rc::as_ptr(landing));
                same.landings.extend(world.landings.into_iter().filter(is_new));
            }
            None => merged.push(world),
        }
    }
    merged
}

impl Oracle {
    pub fn new() -> Self {
        Self { worlds: vec![World::at(Rc::default())], unanswered: BTreeMap::new(), next_id: 0 }
    }

    /// One of the possible states, good enough to aim commands by.
    pub fn likely(&self) -> Rc<State> {
        self.worlds[0].state.clone()
    }

    /// Every state that the answers so far allow.
    pub fn possible(&self) -> Vec<Rc<State>> {
        self.worlds.iter().map(|world| world.state.clone()).collect()
    }

    pub fn possibilities(&self) -> usize {
        self.worlds.len()
    }

    pub fn register(&mut self, effect: Effect, now: Millis) -> EffectId {
        self.next_id += 1;
        self.unanswered.insert(self.next_id, (effect, now));
        self.next_id
    }

    /// The effects of each chain happened in order, and the chains interleaved in any way. If the
    /// disk is down, any of them may have been stopped by a read, and be waiting to say so.
    pub fn interleave(&mut self, chains: &[Vec<EffectId>], disk_is_down: bool) {
        let mut frontier = BTreeMap::from([(vec![0; chains.len()], self.worlds.clone())]);
        // Progress only grows, so each entry is complete by the time it is the least.
        while let Some((progress, worlds)) = frontier.pop_first() {
            self.worlds = merged(worlds);
            for (index, chain) in chains.iter().enumerate() {
                let Some(id) = chain.get(progress[index]) else { continue };
                let mut further = progress.clone();
                further[index] += 1;
                let next = self.worlds.iter().map(|world| world.after(*id, &self.unanswered[id]));
                let stopped =
                    self.worlds.iter().filter(|_| disk_is_down).map(|world| world.without(*id));
                frontier.entry(further).or_default().extend(next.chain(stopped));
            }
        }
    }

    /// A caller was told of this effect, so no crash may undo it, or anything that `answer` shows.
    pub fn acknowledge(&mut self, id: EffectId, answer: Option<&Answer>) -> Result<(), String> {
        let (effect, now) = self.unanswered.remove(&id).expect("one answer for each effect");
        let (mut fitting, mut expected) = (Vec::new(), Vec::new());
        for mut world in std::mem::take(&mut self.worlds) {
            let (predicted, changed) = world.answers.remove(&id).expect("it was interleaved");
            if answer.is_some_and(|answer| *answer != predicted) {
                expected.push(predicted);
                continue;
            }
            let says_the_same = |state: &State| {
                answer.is_none_or(|answer| effect(&mut state.clone(), now) == *answer)
            };
            world.landings.retain(|landing| {
                landing.after.contains(&id) || (!changed && says_the_same(&landing.state))
            });
            fitting.push(world);
        }
        self.worlds = merged(fitting);
        match self.worlds.is_empty() {
            true => Err(format!("the answer was {answer:?}, but the model allows {expected:?}")),
            false => Ok(()),
        }
    }

    /// `seen` was read with nothing in flight.
    pub fn audit(&mut self, seen: &Seen) -> Result<(), String> {
        self.restart_from(&self.possible(), seen, "the state is not the model's")
    }

    /// `seen` was read after a crash.
    pub fn recover(&mut self, seen: &Seen) -> Result<(), String> {
        let landings = self.worlds.iter().flat_map(|world| &world.landings);
        let states: Vec<_> = landings.map(|landing| landing.state.clone()).collect();
        self.restart_from(&states, seen, LOST)
    }

    fn restart_from(
        &mut self,
        states: &[Rc<State>],
        &Seen { ref visible, now, latest }: &Seen,
        complaint: &str,
    ) -> Result<(), String> {
        let (seen, likely) = (visible.lasting(now, latest), self.likely());
        let read = |state: &Rc<State>| {
            let mut state = State::clone(state);
            state.reach_below(None, now); // As the reader has done.
            State { midway: Vec::new(), ..state }
        };
        let fitting = states.iter().map(read).filter(|it| it.visible.lasting(now, latest) == seen);
        self.worlds = merged(fitting.map(Rc::new).map(World::at));
        self.unanswered.clear();
        if self.worlds.is_empty() {
            let difference = first_difference(&seen, &read(&likely).visible.lasting(now, latest));
            return Err(format!("{complaint}; against its latest state:\n{difference}"));
        }
        Ok(())
    }
}

fn first_difference(seen: &Visible, model: &Visible) -> String {
    let parts = |it: &Visible| {
        let runs = it.runs.iter().map(|run| format!("run {run:?}"));
        let rest =
            [format!("{:?}", it.agents), format!("{:?}", it.books), format!("{:?}", it.keys)];
        runs.chain(rest).chain([format!("{} closings", it.closings_owed)]).collect::<Vec<_>>()
    };
    let differing = parts(seen).into_iter().zip(parts(model)).find(|(seen, model)| seen != model);
    differing.map(|(seen, model)| format!(" seen: {seen}\nmodel: {model}")).unwrap_or_default()
}
