//! The services by name, as commands, certificates and errors call them.

use std::{fmt, str::FromStr};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Gateway,
    Orchestrator,
    Guardian,
    Executor,
}

impl Service {
    pub const ALL: [Self; 4] = [Self::Gateway, Self::Orchestrator, Self::Guardian, Self::Executor];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Orchestrator => "orchestrator",
            Self::Guardian => "guardian",
            Self::Executor => "executor",
        }
    }

    /// The services that this one calls.
    pub fn peers(self) -> impl Iterator<Item = Self> {
        let peers: &[Self] = match self {
            Self::Gateway => &[Self::Executor, Self::Guardian, Self::Orchestrator],
            Self::Orchestrator => &[Self::Executor],
            Self::Guardian => &[],
            Self::Executor => &[Self::Guardian, Self::Orchestrator],
        };
        peers.iter().copied()
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Service {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown = || format!("the services are {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|service| service.name() == name).ok_or_else(unknown)
    }
}
