//! Loads config files as users write them.

use std::{fs, path::Path};

use super::*;

fn load_in(folder: &Path, text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    let file = folder.join("c.toml");
    fs::write(&file, text).unwrap();
    let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
    Config::load_with(Some(&file), variables)
        .map_err(|error| error.to_string().replace(&format!("{}/", folder.display()), ""))
}

fn load(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    load_in(tempfile::tempdir().unwrap().path(), text, variables)
}

const KEY: &str = "[[keys]]\nsubject = 'a'\nkind = 'human'\n";
const TOOL: &str = "[tools.Send-Mail]\nurl = 'http://127.0.0.1:1/'\n";

#[test]
fn no_file_gives_the_defaults_but_a_named_file_must_exist() {
    let config = Config::load_with(None, []).unwrap();
    assert_eq!((config.store.data.as_path(), config.policies.dir), (Path::new(".countersign"), None));
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Config::load_with(Some(&folder.path().join("gone.toml")), []).unwrap_err().to_string().contains("gone.toml")
    );
}

#[test]
fn paths_are_relative_to_the_file_unless_a_variable_gives_them() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let config = load_in(folder, "[mcp_servers.git]\ncommand = ['git']", &[]).unwrap();
    assert_eq!((config.store.data, config.policies.dir), (folder.join(".countersign"), None));
    assert_eq!(config.mcp_servers["git"].cwd.as_deref(), Some(folder));

    fs::create_dir(folder.join("policies")).unwrap();
    assert_eq!(load_in(folder, "", &[]).unwrap().policies.dir, Some(folder.join("policies")));
    let config = load_in(folder, "policies.dir = 'rules'", &[("COUNTERSIGN_STORE_DATA", "2030")]).unwrap();
    assert_eq!((config.store.data, config.policies.dir), ("2030".into(), Some(folder.join("rules"))));
}

#[test]
fn variables_override_the_file_at_any_depth() {
    let variables = [
        ("COUNTERSIGN_GATEWAY_LISTEN", "[::1]:9"),
        ("COUNTERSIGN_GATEWAY_CORS_ORIGINS", r#"["https://a.example"]"#),
        ("COUNTERSIGN_EXECUTOR_MAX_ACTIVE_RUNS", "7"),
        ("COUNTERSIGN_APPROVALS_EXPIRES_IN", ""),
        ("COUNTERSIGN_TOOLS_SEND_MAIL__TIMEOUT_MS", "50"),
        ("COUNTERSIGN_MCP_SERVERS_GIT__COMMAND", r#"["git", "mcp"]"#),
        ("COUNTERSIGN_MCP_SERVERS_GIT__ENV__GIT_DIR", "repo"),
    ];
    let config = load(&format!("executor.max_active_runs = 1\n{TOOL}"), &variables).unwrap();
    assert_eq!(config.gateway.listen.to_string(), "[::1]:9");
    assert_eq!(config.gateway.cors_origins, ["https://a.example"]);
    assert_eq!((config.executor.max_active_runs, config.tools["Send-Mail"].timeout_ms), (7, Some(50)));
    assert!(matches!(&config.mcp_servers["git"].env["GIT_DIR"], Setting::Text(text) if text == "repo"));
}

#[test]
fn client_variables_and_secrets_are_not_settings_but_a_slip_in_a_section_is_refused() {
    let text = format!(
        "{KEY}token_env = 'COUNTERSIGN_GATEWAY_TOKEN'\n{TOOL}headers.X-Key = {{ env = 'COUNTERSIGN_TOOLS_KEY' }}"
    );
    let names = ["URL", "TOKEN", "LOG", "GATEWAY_TOKEN", "TOOLS_KEY"].map(|name| format!("COUNTERSIGN_{name}"));
    assert!(load(&text, &names.each_ref().map(|name| (name.as_str(), "x"))).is_ok());
    assert_eq!(
        load("", &[("COUNTERSIGN_GATEWAY_LISTN", "x")]).unwrap_err(),
        "COUNTERSIGN_GATEWAY_LISTN: gateway.listn: unknown key; did you mean \"listen\"?"
    );
    let error = load("", &[("COUNTERSIGN_TOOLS_PAY__EFFECT", "read")]).unwrap_err();
    assert_eq!(error, "COUNTERSIGN_TOOLS_PAY__EFFECT: tools.pay: the key \"url\" is missing");
}

#[test]
fn a_fault_names_its_line_and_a_mend_in_a_file_saved_on_windows() {
    let error = |text: &str| load(&format!("\u{feff}# Mine\n{text}").replace('\n', "\r\n"), &[]).unwrap_err();
    assert_eq!(error("\n[polices]\ndir = 'x'"), "c.toml:3: polices: unknown key; did you mean \"policies\"?");
    assert_eq!(
        error(&format!("{TOOL}efect = 'read'")),
        "c.toml:4: tools.Send-Mail.efect: unknown key; did you mean \"effect\"?"
    );
    assert_eq!(
        error(&format!("{KEY}token_env = 'A'\n{KEY}token_env = 'B'\nroles = [\n'runner',\n'aprover']")),
        "c.toml:12: keys.1.roles.1: unknown value; did you mean \"approver\"?"
    );
    assert_eq!(error(&format!("{KEY}token_env = 'A'\n{KEY}")), "c.toml:6: keys.1: the key \"token_env\" is missing");
    assert!(error("\n\nx = = 1").starts_with("c.toml:4: not valid TOML"));
}

#[test]
fn a_secret_pasted_anywhere_is_never_echoed() {
    let secret = "sk_live_4eC39HqLyjWDarjtT1zdp7dc4eC39HqLyjWDarjtT1zdp7dc";
    for text in [
        format!("{KEY}token = '@'"),
        format!("{KEY}token_env = '@'"),
        format!("{KEY}token_env = @"),
        format!("{KEY}token_env = \"@"),
        format!("{KEY}token_env = 'A'\nroles = ['@']"),
        format!("{KEY}token_env = 'A'\nscopes = '@'"),
        format!("{TOOL}headers.Authorization = 'Bearer @'"),
        format!("{TOOL}headers.X-Key = {{ env = '@' }}"),
        format!("{TOOL}headers.X-Key = {{ value = '@' }}"),
        format!("{TOOL}timeout_ms = '@'"),
        "approvals.expires_in = '@'".to_owned(),
        "gateway.listen = '@'".to_owned(),
        "keys = ['@']".to_owned(),
        "@".to_owned(),
    ] {
        let error = load(&text.replace('@', secret), &[]).unwrap_err();
        assert!(error.starts_with("c.toml:") && !error.contains("4eC39"), "{error}");
    }
}

#[test]
fn a_variable_in_small_letters_is_accepted_once_it_is_set() {
    let text = format!("{KEY}token_env = 'my_token'");
    assert!(load(&text, &[]).unwrap_err().contains("name of a variable"));
    assert!(load(&text, &[("my_token", "x")]).is_ok());
}

#[test]
fn every_broken_rule_is_reported_at_once() {
    let text = "[tools.'a b']\nurl = 'x'\ntenant = '../up'\nfinal_statuses = [200]\n[mcp_servers.a__b]\n";
    let error = load(text, &[]).unwrap_err();
    let places: Vec<_> = error.lines().map(|line| line.split(": ").take(2).collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "c.toml:1 tools.a b",
        "c.toml:3 tools.a b.tenant",
        "c.toml:4 tools.a b.final_statuses",
        "c.toml:5 mcp_servers.a__b",
        "c.toml:5 mcp_servers.a__b",
    ];
    assert_eq!(places, expected);
}
