//! Which tools a suggestion lists. Registering a tool changes more than its own rules: its
//! arguments must be an object, and names that resemble its own are blocked.

use std::cmp::Reverse;

use super::learner::Usage;
use super::rules::Draft;
use super::{Omitted, Room, Suggestion};
use crate::domain::guard::{Match, Names, RuleSet};

/// A new tool may block one call in this many, since so few are mistakes.
const CALLS_PER_MISTAKE: u64 = 20;

/// `all` starts with the tools that `rules` have.
pub fn suggest(rules: &RuleSet, all: &[Usage], room: Room) -> Suggestion {
    let registered = rules.tools().tools();
    let (obstacles, blocked) = obstacles(rules, all, room);
    let listed = Vec::from_iter(obstacles.iter().map(Option::is_none));
    let mut order = Vec::from_iter(0..all.len());
    order[registered.len()..].sort_unstable_by_key(|at| &all[*at].name);

    let mut suggestion = Suggestion::default();
    for at in order {
        if let Some(reason) = obstacles[at] {
            let Usage { name, calls, .. } = &all[at];
            suggestion.omitted.push(Omitted { tool: name.clone(), calls: *calls, reason });
            continue;
        }
        let mut draft = Draft::new(rules, registered.get(at), (all, &listed), at);
        draft.add_schema(blocked[at], room.schema_bytes);
        let (tool, evidence) = draft.with_policy();
        suggestion.tools.push(tool);
        suggestion.evidence.extend(evidence);
    }
    suggestion
}

/// For each tool: why it cannot be listed, and how many calls listing it would block.
fn obstacles(rules: &RuleSet, all: &[Usage], room: Room) -> (Vec<Option<&'static str>>, Vec<u64>) {
    let registered = rules.tools().tools().len();
    let mut order = Vec::from_iter(0..all.len());
    order[registered..].sort_unstable_by_key(|at| (Reverse(all[*at].calls), &all[*at].name));
    let (mut obstacles, mut blocked) = (vec![None; all.len()], vec![0; all.len()]);
    let is_too_many = |at: usize, blocked: u64| blocked * CALLS_PER_MISTAKE > all[at].calls;

    let (mut met, mut listed, mut count) = (Names::default(), Names::default(), 0);
    for at in order {
        let Usage { name, shapeless, .. } = &all[at];
        let is_respelt = met.insert(name, at).is_err();
        if at >= registered {
            blocked[at] = *shapeless;
            obstacles[at] = rules.why_not_register(name).or(if is_respelt {
                Some("it is another spelling of a tool that is called more often")
            } else if is_too_many(at, *shapeless) {
                Some("its arguments are often not an object, and those calls would be blocked")
            } else if count >= room.tools {
                Some("the agent would have more tools than the server allows")
            } else {
                None
            });
        }
        if obstacles[at].is_none() {
            count += usize::from(listed.insert(name, at).is_ok());
        }
    }

    for (usage, _) in all.iter().zip(&obstacles).filter(|(_, obstacle)| obstacle.is_some()) {
        if let Match::Tool(at) | Match::NearMiss(at) = listed.find(&usage.name)
            && at >= registered
        {
            blocked[at] += usage.args.values() + usage.shapeless;
        }
    }
    for at in (registered..all.len()).filter(|at| is_too_many(*at, blocked[*at])) {
        obstacles[at]
            .get_or_insert("it is often spelt otherwise, and those calls would be blocked");
    }
    (obstacles, blocked)
}
