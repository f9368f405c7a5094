//! Keeps the evidence key in the data folder.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::Path,
};

use countersign_evidence::SigningKey;
use tempfile::NamedTempFile;

use crate::GuardianError;

/// The key within a data folder.
pub const KEY_FILE: &str = "evidence.key";

/// Reads the key, making it first if there is none. A key that cannot be read is never replaced.
pub fn open(folder: &Path) -> Result<SigningKey, GuardianError> {
    let path = folder.join(KEY_FILE);
    let read = || {
        if !path.try_exists()? {
            create(folder, &path)?;
        }
        fs::read_to_string(&path)
    };
    match read() {
        Ok(pem) => SigningKey::from_pem(&pem).map_err(|cause| GuardianError::BadKey { path, cause }),
        Err(cause) => Err(GuardianError::KeyFile { path, cause }),
    }
}

fn create(folder: &Path, path: &Path) -> io::Result<()> {
    // A temporary file has mode 0600 from its first moment.
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(SigningKey::generate_pem().as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        // Where replicas race, the first key wins and all of them read it.
        _ => File::open(folder)?.sync_all(),
    }
}
