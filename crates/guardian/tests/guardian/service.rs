//! The service over its link, on real folders.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use countersign_evidence::{Chain, PublicKey, bundle};
use countersign_guardian::{Guardian, policy_files};
use countersign_host::{config::Config, link::Links};
use countersign_proto::{Decision, GetEvidenceKeyRequest, SealRunRequest};
use serde_json::json;
use tempfile::tempdir;

use crate::{call, policy};

fn open(data: &Path, policies: Option<&Path>) -> Result<Links, String> {
    let mut config = Config::default();
    (config.store.data, config.policies.dir) = (data.to_owned(), policies.map(Path::to_owned));
    let links = Links::default();
    Guardian::open(&config).map_err(|error| error.to_string())?.bind(&links);
    Ok(links)
}

#[tokio::test]
async fn small_and_large_calls_are_judged_over_the_link() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("p.rego"), policy("deny contains \"long\" if count(input.args.text) > 10")).unwrap();
    let links = open(dir.path(), Some(dir.path())).unwrap();
    for (length, decision) in [(1, Decision::Allow), (5 << 20, Decision::Deny)] {
        let call = call(&json!({"text": "a".repeat(length)}).to_string());
        assert_eq!(links.guardian().judge_call(call).await.unwrap().get_ref().decision(), decision);
    }
}

#[tokio::test]
async fn a_seal_verifies_with_the_key_given_before_a_restart() {
    let dir = tempdir().unwrap();
    let first = open(dir.path(), None).unwrap().guardian().get_evidence_key(GetEvidenceKeyRequest {}).await.unwrap();
    let key = PublicKey::from_pem(&first.get_ref().public_key_pem).unwrap();
    assert_eq!(fs::metadata(dir.path().join("evidence.key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);

    let (tenant, run_id, status) = ("acme".into(), "run".into(), "running".into());
    let request = SealRunRequest { tenant, run_id, events: 0, head: Chain::new("run").head.to_string(), status };
    let seal = open(dir.path(), None).unwrap().guardian().seal_run(request).await.unwrap().into_inner().seal_json;
    let verified = bundle::verify(&[&bundle::opening("run")[..], &seal].concat()[..], &key).unwrap();
    assert_eq!((verified.tenant.as_str(), verified.status.as_str()), ("acme", "running"));
}

#[test]
fn a_damaged_key_stops_start_up_and_is_kept() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("evidence.key"), "secret").unwrap();
    let error = open(dir.path(), None).err().unwrap();
    assert!(error.contains("evidence.key") && !error.contains("secret"), "{error}");
    assert_eq!(fs::read_to_string(dir.path().join("evidence.key")).unwrap(), "secret");
}

#[test]
fn a_missing_folder_or_a_broken_policy_stops_start_up() {
    let dir = tempdir().unwrap();
    let folder = dir.path().join("rules");
    assert!(open(dir.path(), Some(&folder)).err().unwrap().contains(folder.to_str().unwrap()));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("p.rego"), policy("deny if true")).unwrap();
    assert!(open(dir.path(), Some(&folder)).err().unwrap().starts_with(&format!("{}/p.rego:2: ", folder.display())));
}

#[test]
fn a_folder_mounted_through_links_is_read_once() {
    let dir = tempdir().unwrap();
    fs::create_dir_all(dir.path().join("..data/lib")).unwrap();
    for name in ["p.rego", "lib/data.yaml", "README.md"] {
        fs::write(dir.path().join("..data").join(name), "").unwrap();
    }
    for name in ["p.rego", "lib", "README.md"] {
        std::os::unix::fs::symlink(Path::new("..data").join(name), dir.path().join(name)).unwrap();
    }
    let names: Vec<_> = policy_files(dir.path()).unwrap().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["lib/data.yaml", "p.rego"]);
}
