//! Finds the files of a policy folder, and says what each is for by its name.

use std::{fs, io, path::Path};

use crate::GuardianError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Rules,
    Tests,
    Data,
}

impl Kind {
    pub fn of(name: &str) -> Option<Self> {
        match name.rsplit('/').next()?.to_ascii_lowercase().as_str() {
            "data.json" | "data.yaml" | "data.yml" => Some(Self::Data),
            name if name.ends_with("_test.rego") => Some(Self::Tests),
            name => name.ends_with(".rego").then_some(Self::Rules),
        }
    }
}

/// Splits a name into the tenant that the file belongs to, if any, and the rest.
pub fn tenant_of(name: &str) -> (Option<&str>, &str) {
    let parts = name.strip_prefix("tenants/").and_then(|rest| rest.split_once('/'));
    parts.map_or((None, name), |(tenant, rest)| (Some(tenant), rest))
}

/// The Rego and data files under `dir`, in order, each named by its path from `dir` with `/` between the parts.
pub fn policy_files(dir: &Path) -> Result<Vec<(String, Vec<u8>)>, GuardianError> {
    let mut files = Vec::new();
    collect(dir, "", &mut files)?;
    files.sort();
    Ok(files)
}

fn collect(dir: &Path, prefix: &str, files: &mut Vec<(String, Vec<u8>)>) -> Result<(), GuardianError> {
    let unreadable = |path: &Path, cause: io::Error| GuardianError::Unreadable { path: path.to_owned(), cause };
    for entry in fs::read_dir(dir).map_err(|cause| unreadable(dir, cause))? {
        let entry = entry.map_err(|cause| unreadable(dir, cause))?;
        let (path, own_name) = (entry.path(), entry.file_name());
        // Editors keep their lock files under such names, and Kubernetes a second copy of a mounted folder.
        if own_name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let name = format!("{prefix}{}", own_name.display());
        // A broken link may have led to rules, so it is an error and not a file to skip.
        if fs::metadata(&path).map_err(|cause| unreadable(&path, cause))?.is_dir() {
            collect(&path, &format!("{name}/"), files)?;
        } else if Kind::of(&name).is_some() {
            files.push((name, fs::read(&path).map_err(|cause| unreadable(&path, cause))?));
        }
    }
    Ok(())
}
