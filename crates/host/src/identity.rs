//! Who is asking, and the two tests that every rule is made of: a role, and being a person.

use std::fmt;

use countersign_proto as proto;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// What holds a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Human,
    /// Ordinary software.
    Service,
    /// Software in which a model decides.
    Agent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Holds every other role too.
    Admin,
    Author,
    Publisher,
    Approver,
    Runner,
    Auditor,
}

const KINDS: [(Kind, proto::CallerKind); 3] = [
    (Kind::Human, proto::CallerKind::Human),
    (Kind::Service, proto::CallerKind::Service),
    (Kind::Agent, proto::CallerKind::Agent),
];

const ROLES: [(Role, proto::Role); 6] = [
    (Role::Admin, proto::Role::Admin),
    (Role::Author, proto::Role::Author),
    (Role::Publisher, proto::Role::Publisher),
    (Role::Approver, proto::Role::Approver),
    (Role::Runner, proto::Role::Runner),
    (Role::Auditor, proto::Role::Auditor),
];

impl Role {
    pub const ALL: [Self; 6] =
        [Self::Admin, Self::Author, Self::Publisher, Self::Approver, Self::Runner, Self::Auditor];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An authenticated caller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub tenant: String,
    /// On whose authority the caller acts.
    pub sub: String,
    /// Who acts. For a key, its subject.
    pub azp: String,
    pub kind: Kind,
    pub roles: Vec<Role>,
    pub scopes: Vec<String>,
}

impl Caller {
    /// Whether the caller is an admin or holds one of `roles`.
    pub fn holds(&self, roles: &[Role]) -> bool {
        self.roles.iter().any(|role| *role == Role::Admin || roles.contains(role))
    }

    /// Refuses a caller that holds none of `roles`. `action` completes the sentence "To …, …".
    pub fn require(&self, roles: &[Role], action: &str) -> Result<(), Problem> {
        if self.holds(roles) {
            return Ok(());
        }
        let roles = roles.iter().map(Role::to_string).collect::<Vec<_>>().join(" or ");
        Err(Problem::forbidden("missing_role", format!("to {action}, a key needs the role {roles}")))
    }

    /// As [`Self::require`], and refuses anyone but a person, whatever roles another kind of key holds.
    pub fn require_person(&self, roles: &[Role], action: &str) -> Result<(), Problem> {
        if self.kind != Kind::Human {
            let message = format!("only a person may {action}, and this key's kind is \"{}\"", self.kind);
            return Err(Problem::forbidden("people_only", message));
        }
        self.require(roles, action)
    }

    /// The caller of a gRPC request.
    pub fn from_wire(caller: Option<proto::Caller>) -> Result<Self, Problem> {
        let missing = || Problem::unauthenticated("the request names no caller with a tenant, a subject and a kind");
        let caller = caller.filter(|caller| !caller.tenant.is_empty() && !caller.sub.is_empty()).ok_or_else(missing)?;
        let (kind, _) = *KINDS.iter().find(|(_, wire)| *wire == caller.kind()).ok_or_else(missing)?;
        let roles = ROLES.iter().filter(|(_, wire)| caller.roles().any(|role| role == *wire)).map(|(role, _)| *role);
        let roles = roles.collect();
        Ok(Self { tenant: caller.tenant, sub: caller.sub, azp: caller.azp, kind, roles, scopes: caller.scopes })
    }

    /// The value for a gRPC request's `caller` field.
    pub fn to_wire(&self) -> Option<proto::Caller> {
        let (_, kind) = KINDS.iter().find(|(kind, _)| *kind == self.kind)?;
        Some(proto::Caller {
            tenant: self.tenant.clone(),
            sub: self.sub.clone(),
            azp: self.azp.clone(),
            kind: (*kind).into(),
            roles: ROLES.iter().filter(|(role, _)| self.roles.contains(role)).map(|(_, wire)| (*wire).into()).collect(),
            scopes: self.scopes.clone(),
        })
    }
}
