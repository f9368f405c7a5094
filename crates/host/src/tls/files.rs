//! Reads PEM files, and reads them again when they change.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use tokio::{sync::watch, task::spawn_blocking, time::timeout};

use super::{TlsError, provider};

/// How often files are read again, and how often an open connection's certificate is checked again.
pub(super) const PERIOD: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub(super) struct Pem {
    pub path: PathBuf,
    bytes: Vec<u8>,
}

impl Pem {
    pub fn read(path: &Path) -> Result<Self, TlsError> {
        let bytes = fs::read(path).map_err(|error| TlsError(format!("cannot read {}: {error}", path.display())))?;
        Ok(Self { path: path.to_owned(), bytes: bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec() })
    }

    /// Every section of one kind, of which there must be one.
    pub fn all<T: PemObject>(&self, what: &str) -> Result<Vec<T>, TlsError> {
        let sections = T::pem_slice_iter(&self.bytes).collect::<Result<Vec<_>, _>>();
        (sections.ok().filter(|sections| !sections.is_empty()))
            .ok_or_else(|| TlsError::at(&self.path, format!("it holds no whole {what} in PEM form")))
    }

    pub fn roots(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.all::<CertificateDer>("certificate")? {
            roots.add(certificate).map_err(|error| TlsError::at(&self.path, error))?;
        }
        Ok(roots)
    }

    /// This chain of certificates with its key.
    pub fn with_key(&self, key: &Self) -> Result<CertifiedKey, TlsError> {
        let secret = key.all::<PrivateKeyDer>("private key without a password")?.swap_remove(0);
        CertifiedKey::from_der(self.all("certificate")?, secret, &provider())
            .map_err(|error| TlsError::at(&key.path, format!("it is not the key of {}: {error}", self.path.display())))
    }
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    Pem::read(path)?.all("certificate")
}

/// The authorities in a file.
pub fn roots(path: &Path) -> Result<RootCertStore, TlsError> {
    Pem::read(path)?.roots()
}

/// What `build` last made of the files. A change that it refuses, such as half of a renewal, changes nothing.
///
/// Contents are compared, because times and file events miss the swapped links by which secrets are often mounted.
pub(super) fn watched<T: Send + Sync + 'static, const N: usize>(
    paths: [PathBuf; N],
    build: impl Fn(&[Pem; N]) -> Result<T, TlsError> + Send + 'static,
) -> Result<watch::Receiver<Arc<T>>, TlsError> {
    let read = move || {
        let files = paths.iter().map(|path| Pem::read(path)).collect::<Result<Vec<_>, _>>()?;
        Ok::<[Pem; N], TlsError>(files.try_into().ok().expect("there is one file for each path"))
    };
    let mut loaded = read()?;
    let (sender, receiver) = watch::channel(Arc::new(build(&loaded)?));
    tokio::spawn(async move {
        let mut logged = None;
        while timeout(PERIOD, sender.closed()).await.is_err()
            && let Ok(files) = spawn_blocking(read.clone()).await
        {
            let reloaded = files.and_then(|files| {
                if files != loaded {
                    sender.send_replace(Arc::new(build(&files)?));
                    tracing::info!(file = %files[0].path.display(), "reloaded the certificates");
                    loaded = files;
                }
                Ok(())
            });
            let fault = reloaded.err().map(|error| error.0);
            if let Some(cause) = fault.as_ref().filter(|_| fault != logged) {
                tracing::warn!(cause, "keeping the certificates that were loaded before");
            }
            logged = fault;
        }
    });
    Ok(receiver)
}
