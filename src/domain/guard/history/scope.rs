//! How far back a rule looks, and which history answers it.

use serde::{Deserialize, Serialize};

use super::History;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    Run,
    /// With its ancestors and all their descendants.
    Family,
    /// Its family, if the run has no session.
    Session,
    /// A bundle's `session` outside its facts: the run alone, if it has no session.
    SessionOrRun,
}

/// Which groups of runs a run belongs to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Membership {
    pub family: bool,
    pub session: bool,
}

impl Scope {
    /// Those that users write, and that each have a history.
    pub const KEPT: [Self; 3] = [Self::Run, Self::Family, Self::Session];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Family => "family",
            Self::Session | Self::SessionOrRun => "session",
        }
    }

    /// The one of [`Scope::KEPT`] that it comes to for such a run.
    pub fn resolve(self, member: Membership) -> Self {
        match self {
            Self::Session | Self::SessionOrRun if member.session => Self::Session,
            Self::Session | Self::Family if member.family => Self::Family,
            _ => Self::Run,
        }
    }

    /// Whether a history of scope `kept` must hold what a rule of this scope asks. A family's
    /// history serves members with a session and without.
    pub fn is_held_by(self, kept: Self, member: Membership) -> bool {
        self.resolve(member) == kept || (self, kept) == (Self::Session, Self::Family)
    }
}

/// The histories that one call is judged by, under one rule set.
#[derive(Default)]
pub struct Past<'a> {
    pub member: Membership,
    /// By [`Scope::KEPT`]. Each that the call's rules read must be there.
    pub histories: [Option<&'a mut History>; 3],
}

impl<'a> Past<'a> {
    /// For a run that belongs to no group.
    pub fn of_run(history: &'a mut History) -> Self {
        Self { member: Membership::default(), histories: [Some(history), None, None] }
    }

    pub(in crate::domain::guard) fn get(&self, scope: Scope) -> &History {
        let history = self.histories[scope.resolve(self.member) as usize].as_deref();
        history.expect("each history that a call's rules read is brought up to date for it")
    }

    pub(in crate::domain::guard) fn get_mut(&mut self, scope: Scope) -> &mut History {
        let history = self.histories[scope.resolve(self.member) as usize].as_deref_mut();
        history.expect("each history that a call's rules read is brought up to date for it")
    }

    /// What all the runs of the session have spent, if there is a session.
    pub fn session_tokens(&self) -> Option<u64> {
        self.member.session.then(|| self.get(Scope::Session).tokens)
    }
}
