//! Projects, their keys, and what each role may do.

use std::marker::PhantomData;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Error;
use super::agent::{Agent, Secret};
use super::id::{AgentId, Id, KeyId, ProjectId, RunId};
use super::run::Run;
use super::spending::Subject;
use super::time::Timestamp;

pub const RUN_KEY: &str = "a run's key";
const SUBJECT_KEY: &str = "a subject's key";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Project {
    pub id: ProjectId,
    pub name: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub id: KeyId,
    pub project: ProjectId,
    pub name: String,
    pub role: Role,
    pub hash: KeyHash,
    /// Whether it came from the server's own settings rather than from a request.
    pub configured: bool,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    /// It starts only this agent's runs, and reaches only the runs that it started.
    #[serde(default)]
    pub agent: Option<AgentId>,
    /// Whether an approver's key may decide under any name, as a chat bot's must.
    #[serde(default)]
    pub acts_for_others: bool,
    #[serde(default)]
    pub expires_at: Option<Timestamp>,
    /// The subject of every run that it starts. A key for one run has that run's.
    #[serde(default)]
    pub subject: Option<Subject>,
    /// It starts no run and reaches only this one, until that completes, fails or is erased.
    #[serde(default)]
    pub run: Option<RunId>,
    /// The key that made a key for one run.
    #[serde(default)]
    pub made_by: Option<KeyId>,
}

/// What a new key is to be.
#[derive(Clone, Debug)]
pub struct KeyRequest {
    pub name: String,
    pub role: Role,
    /// An id or a name.
    pub agent: Option<String>,
    pub acts_for_others: bool,
    pub expires_at: Option<Timestamp>,
    pub subject: Option<Subject>,
    pub run: Option<RunId>,
}

impl KeyRequest {
    pub fn new(name: impl Into<String>, role: Role) -> Self {
        let (agent, acts_for_others, expires_at, subject, run) = Default::default();
        Self { name: name.into(), role, agent, acts_for_others, expires_at, subject, run }
    }

    pub fn check(&self, now: Timestamp) -> Result<(), Error> {
        let problem = if self.agent.is_some() && self.role != Role::Agent {
            "`agent` is only for a key with role `agent`"
        } else if self.run.is_some() && self.role != Role::Agent {
            "`run_id` is only for a key with role `agent`"
        } else if self.subject.is_some() && self.agent.is_none() && self.run.is_none() {
            "`subject` is only for a key for one agent; give `agent` too"
        } else if self.acts_for_others && !Decide::ROLES.contains(&self.role) {
            "`acts_for_others` is only for a key that decides approvals"
        } else if self.expires_at.is_some_and(|at| at <= now) {
            "`expires_at` must be in the future"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.into()))
    }
}

impl Key {
    pub fn revoked(&self, at: Timestamp) -> Self {
        Self { revoked_at: Some(at), ..self.clone() }
    }

    /// Its name in whatever outlives a subject, after whom the key may be named.
    pub fn lasting_name(&self) -> &str {
        match (self.run, &self.subject) {
            (Some(_), _) => RUN_KEY,
            (None, Some(_)) => SUBJECT_KEY,
            (None, None) => &self.name,
        }
    }

    pub fn without_subject(&self) -> Self {
        Self { name: self.lasting_name().into(), subject: None, ..self.clone() }
    }

    pub fn caller(&self) -> Caller {
        let &Self { project, id: key, role, agent, run, expires_at, .. } = self;
        let acts_for_others = self.acts_for_others || role == Role::Admin;
        Caller { project, key, role, agent, run, acts_for_others, expires_at }
    }

    /// The subject to use when a request with this key states `stated`.
    pub fn subject_for(&self, stated: Option<Subject>) -> Result<Option<Subject>, Error> {
        if self.subject.is_none() && self.run.is_none() {
            return Ok(stated);
        }
        if stated.is_none() || stated == self.subject {
            return Ok(self.subject.clone());
        }
        Err(Error::Forbidden(match &self.subject {
            Some(own) => format!("this key is only for subject `{own}`"),
            None => "this key is only for one run, which has no subject".into(),
        }))
    }

    /// There may be a key for every run, so those leave no record once they are revoked.
    pub fn is_discarded(&self) -> bool {
        self.run.is_some() && self.revoked_at.is_some()
    }

    /// A project always keeps one of these, so that it is never left with no admin.
    pub fn is_lasting_admin(&self) -> bool {
        self.role == Role::Admin && self.revoked_at.is_none() && self.expires_at.is_none()
    }

    /// The name under which it decides an approval, given the one that its request states.
    pub fn deciding_as(&self, stated: Option<String>) -> Result<Option<String>, Error> {
        let Some(stated) = stated else {
            return Ok((self.role != Role::Admin).then(|| self.name.clone()));
        };
        if stated == self.name || stated == principal(self.id) || self.caller().acts_for_others {
            return Ok(Some(stated));
        }
        Err(Error::Forbidden(format!(
            "this key decides only as `{}`; leave `decided_by` out, or use a key made with \
             `acts_for_others`",
            self.name
        )))
    }
}

/// How `/v0` names whoever holds a key.
pub fn principal(key: KeyId) -> String {
    format!("service:{key}")
}

/// A fresh secret of 128 random bits.
pub fn new_secret() -> (Secret, KeyHash) {
    let mut bits = [0; 16];
    getrandom::fill(&mut bits).expect("no key is safe without the system's randomness");
    let secret = format!("rel_{}", hex::encode(bits));
    let hash = KeyHash::of(secret.as_bytes());
    (Secret(secret), hash)
}

/// All that is kept of a key's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyHash([u8; 32]);

impl KeyHash {
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Admin,
    Agent,
    Approver,
    Viewer,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Admin, Self::Agent, Self::Approver, Self::Viewer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Agent => "agent",
            Self::Approver => "approver",
            Self::Viewer => "viewer",
        }
    }
}

/// Whoever presented a valid key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caller {
    pub project: ProjectId,
    pub key: KeyId,
    pub role: Role,
    pub agent: Option<AgentId>,
    /// The only run that it reaches. `agent` is then that run's.
    pub run: Option<RunId>,
    pub acts_for_others: bool,
    pub expires_at: Option<Timestamp>,
}

impl Caller {
    /// Its key, if that is for one agent and so owns the runs that it starts.
    pub fn owner(&self) -> Option<KeyId> {
        self.agent.map(|_| self.key)
    }

    pub fn reaches_run(&self, run: &Run) -> bool {
        run.project == self.project
            && match self.run {
                Some(only) => only == run.id,
                None => self.owner().is_none_or(|key| run.owner == Some(key)),
            }
    }

    /// What its lists are narrowed to: the runs that a key started, or one run.
    pub fn list_limits(&self) -> (Option<KeyId>, Option<RunId>) {
        (self.owner().filter(|_| self.run.is_none()), self.run)
    }

    pub fn reaches_agent(&self, agent: &Agent) -> bool {
        agent.project == self.project && self.agent.is_none_or(|own| own == agent.id)
    }

    pub fn may<P: Permission>(self) -> Result<May<P>, Error> {
        if !P::ROLES.contains(&self.role) {
            let roles: Vec<_> = P::ROLES.iter().map(|role| role.name()).collect();
            let (role, roles) = (self.role.name(), roles.join("` or `"));
            return Err(Error::Forbidden(format!(
                "a key with role `{role}` cannot {}; use one with role `{roles}`",
                P::ACTION
            )));
        }
        if P::EXTENT != Extent::Agent && self.agent.is_some() {
            return Err(Error::Forbidden(format!("a key for one agent cannot {}", P::ACTION)));
        }
        if P::EXTENT == Extent::Server && self.project.ordinal() != 0 {
            let message = format!("only an admin key of the first project can {}", P::ACTION);
            return Err(Error::Forbidden(message));
        }
        Ok(May(self, PhantomData))
    }
}

/// Proof that a caller holds permission `P`. Every `Engine` method asks for one, so no door into
/// the product can forget the check.
#[derive(Clone, Copy, Debug)]
pub struct May<P>(Caller, PhantomData<P>);

impl<P> May<P> {
    /// Every role may read.
    pub fn read(self) -> May<Read> {
        May(self.0, PhantomData)
    }
}

impl<P> Deref for May<P> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}

pub trait Permission: Copy + Send + 'static {
    const ACTION: &'static str;
    const ROLES: &'static [Role];
    const EXTENT: Extent;
}

/// How much a key must reach to hold a permission.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    /// Any key will do. Whatever takes the permission must hold to what the caller reaches.
    Agent,
    Project,
    /// Only the first project's keys.
    Server,
}

macro_rules! permissions {
    ($($name:ident: $action:literal, [$($role:ident),*], $extent:ident;)*) => {$(
        #[doc = concat!("Permission to ", $action, ".")]
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl Permission for $name {
            const ACTION: &'static str = $action;
            const ROLES: &'static [Role] = &[$(Role::$role),*];
            const EXTENT: Extent = Extent::$extent;
        }
    )*};
}

permissions! {
    Read: "read", [Admin, Agent, Approver, Viewer], Agent;
    Oversee: "read across the project", [Admin, Agent, Approver, Viewer], Project;
    Drive: "start or drive runs", [Admin, Agent], Agent;
    Halt: "halt runs", [Admin, Agent, Approver], Agent;
    IssueKeys: "make or revoke keys", [Admin, Agent], Agent;
    Decide: "decide approvals", [Admin, Approver], Project;
    Kill: "kill or change agents", [Admin, Approver], Project;
    Administer: "administer the project", [Admin], Project;
    Operate: "create projects or back the server up", [Admin], Server;
}
