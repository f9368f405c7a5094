//! `countersign certs`: a local authority for the cluster's certificates.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use countersign_data::{Span, did_you_mean};
use countersign_host::{
    Caller, Kind, Role, Service,
    config::DEFAULT_TENANT,
    tls::{Authority, Identity, Issued, Standing},
};

use crate::{
    client::named,
    terminal::{DIM, PLAIN, Text, counted},
};

const DEFAULT_FOLDER: &str = "certs";

#[derive(clap::Subcommand)]
pub enum Certs {
    /// Make an authority, a certificate for each service, NATS and Postgres, and the evidence key; keeps what exists
    Init {
        #[arg(default_value = DEFAULT_FOLDER)]
        dir: PathBuf,
        #[command(flatten)]
        hosts: Hosts,
        #[command(flatten)]
        life: Life,
    },
    /// Make a client certificate, with which software calls the gRPC API
    Issue {
        /// Its folder, and the subject that its calls are made as
        name: String,
        /// admin, author, publisher, approver, runner or auditor; may be repeated
        #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', value_parser = named::<Role>)]
        roles: Vec<Role>,
        /// A scope that policies see; may be repeated
        #[arg(long = "scope", value_name = "SCOPE")]
        scopes: Vec<String>,
        #[arg(long, default_value = DEFAULT_TENANT)]
        tenant: String,
        /// service, or agent where a model decides
        #[arg(long, default_value = "service", value_parser = named::<Kind>)]
        kind: Kind,
        #[command(flatten)]
        life: Life,
        #[command(flatten)]
        folder: Folder,
    },
    /// Replace keys and certificates; running services take them up
    Renew {
        /// [default: all that are not revoked]
        name: Option<String>,
        #[command(flatten)]
        hosts: Hosts,
        #[command(flatten)]
        life: Life,
        #[command(flatten)]
        folder: Folder,
    },
    /// Revoke a holder's certificates; running services close its connections
    Revoke {
        name: String,
        /// Only those that a renewal has replaced
        #[arg(long)]
        replaced: bool,
        #[command(flatten)]
        folder: Folder,
    },
    /// List every certificate that was issued
    List(Folder),
}

#[derive(clap::Args)]
pub struct Folder {
    /// The folder that `certs init` made
    #[arg(long, default_value = DEFAULT_FOLDER)]
    dir: PathBuf,
}

#[derive(clap::Args)]
pub struct Hosts {
    /// A further DNS name or IP address for servers' certificates; may be repeated
    #[arg(long = "host", value_name = "HOST")]
    names: Vec<String>,
}

#[derive(clap::Args)]
pub struct Life {
    /// How long certificates last
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
}

impl Life {
    fn span(&self) -> Span {
        Span::seconds((self.days * 24 * 3600).into())
    }
}

impl Folder {
    fn open(&self) -> Result<(Authority, Vec<Issued>)> {
        let authority = Authority::open(&self.dir).map_err(anyhow::Error::from_boxed)?;
        let all = authority.list().map_err(anyhow::Error::from_boxed)?;
        Ok((authority, all))
    }
}

/// The certificates of one holder, the newest last.
fn held_by<'a>(name: &str, all: &'a [Issued]) -> Result<Vec<&'a Issued>> {
    let held: Vec<_> = all.iter().filter(|it| it.name == name).collect();
    let mend = || did_you_mean(name, all.iter().map(|it| it.name.as_str()));
    ensure!(!held.is_empty(), "no certificate was issued to {name:?}{}", mend());
    Ok(held)
}

fn purpose(certificate: &Issued) -> String {
    match &certificate.identity {
        Some(Identity::Client(Caller { kind, tenant, roles, scopes, .. })) => {
            let rights: Vec<_> = roles.iter().map(Role::to_string).chain(scopes.iter().cloned()).collect();
            format!("{kind} of {tenant}: {}", if rights.is_empty() { "no role".to_owned() } else { rights.join(", ") })
        }
        _ => format!("server: {}", certificate.hosts.join(", ")),
    }
}

impl Certs {
    pub fn run(self) -> Result<()> {
        let text = match self {
            Self::Init { dir, hosts, life } => {
                let (_locked, made) =
                    Authority::init(&dir, &hosts.names, life.span()).map_err(|error| anyhow!(error))?;
                countersign_guardian::open_key(&dir.join(Service::Guardian.name()))?;
                let summary = match made.is_empty() {
                    true => format!("{} has every certificate, and they are kept.", dir.display()),
                    false => format!("Made certificates in {} for {}.", dir.display(), made.join(", ")),
                };
                Text::new()
                    .line(PLAIN, summary)
                    .line(DIM, "Give each service its own folder, and none of them authority/.")
            }
            Self::Issue { name, roles, scopes, tenant, kind, life, folder } => {
                let caller = Caller { tenant, sub: name.clone(), azp: name.clone(), kind, roles, scopes };
                folder.open()?.0.issue(caller, life.span()).map_err(|error| anyhow!(error))?;
                Text::new().line(PLAIN, format!("Made a client certificate in {}.", folder.dir.join(name).display()))
            }
            Self::Renew { name, hosts, life, folder } => {
                let (authority, all) = folder.open()?;
                let due: Vec<_> = match &name {
                    Some(name) => held_by(name, &all)?.pop().into_iter().collect(),
                    None => all.iter().filter(|it| it.in_use && it.standing != Standing::Revoked).collect(),
                };
                for old in &due {
                    let is_client = matches!(old.identity, Some(Identity::Client(_)));
                    if is_client && old.standing == Standing::Revoked {
                        bail!("{} is revoked; to let it in again, use `countersign certs issue`", old.name);
                    }
                    let hosts = if is_client { &[] } else { &hosts.names[..] };
                    authority.renew(old, hosts, life.span()).map_err(|error| anyhow!(error))?;
                }
                Text::new().line(PLAIN, format!("Renewed {}.", counted(due.len(), "certificate")))
            }
            Self::Revoke { name, replaced, folder } => {
                let (authority, all) = folder.open()?;
                let mut held = held_by(&name, &all)?;
                held.retain(|it| it.standing != Standing::Revoked && !(replaced && it.in_use));
                authority.revoke(&held).map_err(|error| anyhow!(error))?;
                Text::new()
                    .line(PLAIN, format!("Revoked {} of {name}.", counted(held.len(), "certificate")))
                    .line(DIM, "Each folder has the new crl.pem. Copy it to services that read theirs elsewhere.")
            }
            Self::List(folder) => {
                let row = |it: Issued| {
                    let serial = it.serial.iter().map(|byte| format!("{byte:02x}")).collect();
                    let standing = format!("{:?}", it.standing).to_lowercase();
                    [it.name.clone(), standing, it.expires_at.to_string(), serial, purpose(&it)]
                };
                Text::new().table(["NAME", "STATUS", "EXPIRES", "SERIAL", "FOR"], folder.open()?.1.into_iter().map(row))
            }
        };
        Ok(text.out()?)
    }
}
