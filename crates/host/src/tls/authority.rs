//! A local certificate authority: a folder of its own, and beside it one for each holder.

use std::{
    error::Error,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use countersign_data::{Digest, Span, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose as Usage, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams, SanType,
};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName};
use x509_parser::extensions::GeneralName;

use super::{
    CA, CERT, CRL, Identity, KEY, TlsError,
    files::Pem,
    identity::{DOMAIN, alternative_names, client_uri},
    server_name,
};
use crate::{Caller, Kind, Service, config::is_name, now};

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

/// Its key, its revocation list, and under `ISSUED` a copy of every certificate that it has signed.
const OWN: &str = "authority";
const ISSUED: &str = "authority/issued";
/// The servers besides our services that `init` makes certificates for.
const SERVERS: [&str; 2] = ["nats", "postgres"];
const LIFE: Duration = Duration::from_secs(20 * 365 * 24 * 3600);
/// Certificates start this long ago, for machines whose clocks lag.
const SKEW: Duration = Duration::from_secs(3600);
const PUBLIC: u32 = 0o644;
const SECRET: u32 = 0o600;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// The one in its holder's folder.
    Current,
    /// Renewed, and still valid.
    Replaced,
    Expired,
    Revoked,
}

pub struct Issued {
    pub name: String,
    pub serial: Vec<u8>,
    pub expires_at: Timestamp,
    pub standing: Standing,
    pub identity: Option<Identity>,
    pub hosts: Vec<String>,
    /// Whether its holder's folder has it.
    pub in_use: bool,
}

pub struct Authority {
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    /// Two commands at once would each write a list without the other's revocation.
    _lock: File,
}

impl Authority {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::locked(folder, lock(folder)?)
    }

    fn locked(folder: &Path, lock: File) -> Result<Self> {
        let read = |file| {
            let path = folder.join(OWN).join(file);
            fs::read_to_string(&path).map_err(|error| TlsError::at(&path, error))
        };
        let issuer = Issuer::from_ca_cert_pem(&read(CA)?, KeyPair::from_pem(&read(KEY)?)?)?;
        Ok(Self { folder: folder.to_owned(), issuer, _lock: lock })
    }

    /// Makes the authority and each server's certificate, where they are missing, and names the latter.
    pub fn init(folder: &Path, hosts: &[String], lasts: Span) -> Result<(Self, Vec<&'static str>)> {
        hosts.iter().try_for_each(|host| host_name(host).map(drop))?;
        let made = fs::create_dir_all(folder)
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(folder.join(ISSUED)));
        made.map_err(|error| TlsError::at(folder, error))?;
        let (lock, own) = (lock(folder)?, folder.join(OWN));
        // The certificate is written last, so a start that was cut short begins again.
        if !own.join(CA).try_exists()? && fs::read_dir(folder.join(ISSUED))?.next().is_none() {
            let (key, mut params) = (KeyPair::generate()?, params(&format!("Countersign CA {}", now()), LIFE));
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            write(&own.join(KEY), &key.serialize_pem(), SECRET)?;
            write(&own.join(CRL), &revocation_list(&Issuer::from_params(&params, &key), Vec::new())?, PUBLIC)?;
            write(&own.join(CA), &params.self_signed(&key)?.pem(), PUBLIC)?;
        }
        let (authority, mut made) = (Self::locked(folder, lock)?, Vec::new());
        authority.share(CA, folder)?;
        for name in Service::ALL.map(Service::name).into_iter().chain(SERVERS) {
            if !folder.join(name).join(CERT).try_exists()? {
                let own = [name, "localhost", "127.0.0.1", "::1"].map(str::to_owned);
                authority.sign(
                    name,
                    name.parse().ok().map(Identity::Service).as_ref(),
                    &[&own, hosts].concat(),
                    lasts,
                )?;
                made.push(name);
            }
        }
        Ok((authority, made))
    }

    /// Makes a certificate that calls the gRPC API as `caller`, in the folder of its subject's name.
    pub fn issue(&self, caller: Caller, lasts: Span) -> Result<()> {
        let name = caller.sub.clone();
        if !is_name(&name) || !is_name(&caller.tenant) {
            Err("a name or a tenant is 1 to 64 letters, digits, _, - or . and starts with a letter or digit")?;
        }
        let lower = name.to_lowercase();
        if lower.parse::<Service>().is_ok() || SERVERS.contains(&&*lower) || [OWN, CA].contains(&&*lower) {
            Err(format!("the name {name} is the cluster's own; choose another"))?;
        }
        if caller.kind == Kind::Human {
            Err("a certificate cannot be a person; people use keys at the gateway")?;
        }
        let valid = |it: &Issued| matches!(it.standing, Standing::Current | Standing::Replaced);
        if self.list()?.iter().any(|it| it.name.eq_ignore_ascii_case(&name) && valid(it)) {
            Err(format!("{name} has a certificate; renew it, or revoke it first to change what it may do"))?;
        }
        self.sign(&name, Some(&Identity::Client(caller)), &[], lasts)
    }

    /// Gives a holder a new key and certificate with the same identity. The old one stays valid.
    pub fn renew(&self, old: &Issued, more_hosts: &[String], lasts: Span) -> Result<()> {
        let more = more_hosts.iter().filter(|host| !old.hosts.contains(host));
        let hosts: Vec<_> = old.hosts.iter().chain(more).cloned().collect();
        self.sign(&old.name, old.identity.as_ref(), &hosts, lasts)
    }

    /// Adds to the revocation list, and puts it in every holder's folder.
    pub fn revoke(&self, certificates: &[&Issued]) -> Result<()> {
        let mut revoked = self.revoked()?;
        let fresh = certificates.iter().filter(|it| it.standing != Standing::Revoked);
        revoked.extend(fresh.map(|it| (it.serial.clone(), SystemTime::now())));
        write(&self.folder.join(OWN).join(CRL), &revocation_list(&self.issuer, revoked)?, PUBLIC)?;
        let holders = self.list()?.into_iter().filter(|it| it.in_use);
        holders.into_iter().try_for_each(|holder| self.share(CRL, &self.folder.join(holder.name)))
    }

    /// Every certificate ever issued, by name and then by expiry.
    pub fn list(&self) -> Result<Vec<Issued>> {
        let (revoked, mut all) = (self.revoked()?, Vec::new());
        let leaf =
            |path: &Path| Ok::<_, TlsError>(Pem::read(path)?.all::<CertificateDer>("certificate")?.swap_remove(0));
        for entry in fs::read_dir(self.folder.join(ISSUED))? {
            let path = entry?.path();
            if path.extension().is_none_or(|extension| extension != "pem") {
                continue;
            }
            let der = leaf(&path)?;
            let (_, certificate) =
                x509_parser::parse_x509_certificate(&der).map_err(|error| TlsError::at(&path, error))?;
            let name = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok()).unwrap_or_default();
            let in_use = leaf(&self.folder.join(name).join(CERT)).is_ok_and(|held| held == der);
            let serial = certificate.serial.to_bytes_be();
            let expires_at = Timestamp(certificate.validity().not_after.timestamp() * 1000);
            let standing = match () {
                () if revoked.iter().any(|(listed, _)| *listed == serial) => Standing::Revoked,
                () if expires_at < now() => Standing::Expired,
                () if in_use => Standing::Current,
                () => Standing::Replaced,
            };
            let hosts = alternative_names(&certificate).iter().filter_map(host).collect();
            all.push(Issued {
                name: name.to_owned(),
                serial,
                expires_at,
                standing,
                identity: Identity::of(&der),
                hosts,
                in_use,
            });
        }
        // Expiries are whole seconds, so they can tie.
        all.sort_by_key(|it| (it.name.clone(), it.in_use, it.expires_at, it.standing != Standing::Revoked));
        Ok(all)
    }

    fn revoked(&self) -> Result<Vec<(Vec<u8>, SystemTime)>> {
        let file = Pem::read(&self.folder.join(OWN).join(CRL))?;
        let der = file.all::<CertificateRevocationListDer>("revocation list")?.swap_remove(0);
        let (_, list) = x509_parser::parse_x509_crl(&der).map_err(|error| TlsError::at(&file.path, error))?;
        Ok(list
            .iter_revoked_certificates()
            .map(|it| (it.serial().to_bytes_be(), it.revocation_date.to_datetime().into()))
            .collect())
    }

    fn sign(&self, name: &str, identity: Option<&Identity>, hosts: &[String], lasts: Span) -> Result<()> {
        let (key, mut params) = (KeyPair::generate()?, params(name, lasts.duration().min(LIFE)));
        let (own_name, usages) = match identity {
            Some(Identity::Service(service)) => {
                (Some(SanType::DnsName(server_name(*service).try_into()?)), vec![Usage::ServerAuth, Usage::ClientAuth])
            }
            Some(Identity::Client(caller)) => {
                (Some(SanType::URI(client_uri(caller).try_into()?)), vec![Usage::ClientAuth])
            }
            None => (None, vec![Usage::ServerAuth]),
        };
        params.subject_alt_names =
            own_name.map(Ok).into_iter().chain(hosts.iter().map(|it| host_name(it))).collect::<Result<_>>()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let (pem, folder) = (certificate.pem(), self.folder.join(name));
        // On record before anyone holds it, so that it can always be revoked.
        let record = format!("{name}-{:.16}.pem", hex::encode(Digest::of(&[certificate.der()]).0));
        write(&self.folder.join(ISSUED).join(record), &pem, PUBLIC)?;
        fs::create_dir_all(&folder).map_err(|error| TlsError::at(&folder, error))?;
        self.share(CA, &folder)?;
        self.share(CRL, &folder)?;
        write(&folder.join(KEY), &key.serialize_pem(), SECRET)?;
        Ok(write(&folder.join(CERT), &pem, PUBLIC)?)
    }

    fn share(&self, file: &str, with: &Path) -> Result<()> {
        Ok(write(&with.join(file), &fs::read_to_string(self.folder.join(OWN).join(file))?, PUBLIC)?)
    }
}

fn lock(folder: &Path) -> Result<File> {
    let lock = File::open(folder.join(OWN)).map_err(|error| {
        TlsError::at(
            folder,
            format!("no authority here ({error}); make one with `countersign certs init`, or give --dir"),
        )
    })?;
    lock.lock()?;
    Ok(lock)
}

fn params(name: &str, lasts: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((SystemTime::now() - SKEW).into(), (SystemTime::now() + lasts).into());
    params
}

/// A host that a server may be reached at. It must not make the certificate pass for a service's.
fn host_name(host: &str) -> Result<SanType> {
    match ServerName::try_from(host) {
        Ok(ServerName::IpAddress(address)) => Ok(SanType::IpAddress(address.into())),
        Ok(_) if !host.to_lowercase().contains(DOMAIN) => Ok(SanType::DnsName(host.try_into()?)),
        _ => {
            Err(format!("--host takes an IP address or a DNS name outside {}, and {host:?} is neither", &DOMAIN[1..]))?
        }
    }
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) if !name.ends_with(DOMAIN) => Some(name.to_owned()),
        GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
        GeneralName::IPAddress(bytes) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
        _ => None,
    }
}

fn revocation_list(issuer: &Issuer<'_, impl rcgen::SigningKey>, revoked: Vec<(Vec<u8>, SystemTime)>) -> Result<String> {
    let entry = |(serial, time): (Vec<u8>, SystemTime)| RevokedCertParams {
        serial_number: serial.into(),
        revocation_time: time.into(),
        reason_code: None,
        invalidity_date: None,
    };
    let list = CertificateRevocationListParams {
        this_update: (SystemTime::now() - SKEW).into(),
        next_update: (SystemTime::now() + LIFE).into(),
        crl_number: now().0.unsigned_abs().into(),
        issuing_distribution_point: None,
        revoked_certs: revoked.into_iter().map(entry).collect(),
        key_identifier_method: KeyIdMethod::Sha256,
    };
    Ok(list.signed_by(issuer)?.pem()?)
}

/// Replaces a file in one step. It keeps its owner, who may be the user that a server runs as.
fn write(path: &Path, text: &str, mode: u32) -> Result<(), TlsError> {
    let replace = || {
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        if let Ok(old) = fs::metadata(path) {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    replace().map_err(|error: io::Error| TlsError(format!("cannot write {}: {error}", path.display())))
}
