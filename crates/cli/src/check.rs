//! `countersign check`: every problem of the given flows and policies, in one pass.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use countersign_connectors::Toolbox;
use countersign_flow::Catalog;
use countersign_guardian::{check_policies, policy_files};

use crate::{
    files::{self, FLOW_EXTENSIONS, FlowFile, has_extension},
    services::ConfigFile,
    terminal::{BAD, DIM, GOOD, PLAIN, Text, counted},
};

#[derive(clap::Args)]
pub struct Check {
    /// Flows (JSON or YAML), policies (.rego), or folders of them
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Check {
    pub async fn run(self) -> Result<ExitCode> {
        let config = self.config.load()?;
        let tools = Toolbox::describe(&config).await?.into_iter().map(|tool| (tool.name, tool.input_schema));
        let catalog = Catalog { tools: tools.collect(), flows: None };
        let mut checker = Checker {
            knows_tools: self.config.path.is_some() || Path::new("countersign.toml").exists(),
            policy_dir: config.policies.dir.and_then(|dir| dir.canonicalize().ok()),
            catalog,
            ..Checker::default()
        };
        for path in &self.paths {
            let checked = checker.argument(path);
            checker.count_failure(checked);
        }
        for (root, names) in std::mem::take(&mut checker.policies) {
            let checked = checker.policy_folder(&root, &names);
            checker.count_failure(checked);
        }

        let Checker { mut text, files, problems, knows_tools, .. } = checker;
        if !knows_tools {
            text = text.line(DIM, "note: there is no countersign.toml here, so tools are not checked; see --config");
        }
        match (problems, counted(files, "file")) {
            (0, files) => text.line(GOOD, format_args!("No problems in {files}.")),
            (_, files) => text.line(BAD, format_args!("{} in {files}.", counted(problems, "problem"))),
        }
        .out()?;
        Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

#[derive(Default)]
struct Checker {
    catalog: Catalog,
    knows_tools: bool,
    policy_dir: Option<PathBuf>,
    /// Policies refer to each other, so they are checked a folder at a time: its files that were asked about, by name.
    policies: BTreeMap<PathBuf, BTreeMap<PathBuf, PathBuf>>,
    seen: BTreeSet<PathBuf>,
    text: Text,
    files: usize,
    problems: usize,
}

impl Checker {
    fn say(&mut self, line: Text) {
        self.text = std::mem::take(&mut self.text).then(line);
    }

    fn problem(&mut self, line: Text) {
        self.problems += 1;
        self.say(line);
    }

    fn count_failure(&mut self, checked: Result<()>) {
        if let Err(error) = checked {
            self.problem(Text::new().message(PLAIN, format_args!("{error:#}")));
        }
    }

    fn argument(&mut self, path: &Path) -> Result<()> {
        if !path.is_dir() {
            self.file(path, None)?;
        } else if !self.folder(path, path)? {
            bail!("{}: there is no flow or policy in this folder", path.display());
        }
        Ok(())
    }

    /// Says whether it held anything to check.
    fn folder(&mut self, folder: &Path, top: &Path) -> Result<bool> {
        let mut found = false;
        for (path, is_folder) in files::entries(folder)? {
            let checked = if is_folder { self.folder(&path, top) } else { self.file(&path, Some(top)) };
            found |= *checked.as_ref().unwrap_or(&true);
            self.count_failure(checked.map(drop));
        }
        Ok(found)
    }

    /// Says whether it is a flow or a policy. A file that was named must be one; one found under `top` need not be.
    fn file(&mut self, path: &Path, top: Option<&Path>) -> Result<bool> {
        if files::is_test(path) {
            if top.is_none() {
                let note = format_args!("{}: note: not checked; `countersign test` runs flow tests", path.display());
                self.say(Text::new().line(DIM, note));
            }
            return Ok(false);
        }
        let is_data = path.file_stem().is_some_and(|stem| stem == "data") && has_extension(path, &FLOW_EXTENSIONS);
        let is_rego = has_extension(path, &["rego"]);
        if top.is_some() && !is_rego && !has_extension(path, &FLOW_EXTENSIONS) {
            return Ok(false);
        }
        let unreadable = || format!("cannot read {}", path.display());
        let folder = std::path::absolute(path)?.parent().unwrap_or(path).canonicalize().with_context(unreadable)?;
        let full = folder.join(path.file_name().unwrap_or_default());
        let configured = self.policy_dir.clone().filter(|dir| full.starts_with(dir));
        if !self.seen.insert(full.clone()) {
            return Ok(true);
        }
        if is_rego || is_data && configured.is_some() {
            path.metadata().with_context(unreadable)?;
            let root = configured.or(top.map(Path::canonicalize).transpose()?).unwrap_or(folder);
            self.policies.entry(root.clone()).or_default().insert(full.strip_prefix(root)?.to_owned(), path.to_owned());
        } else {
            let file = FlowFile::read(path).inspect_err(|_| self.files += 1)?;
            if top.is_some() && ["flow_id", "nodes"].iter().all(|key| file.document.value.get(key).is_none()) {
                self.seen.remove(&full);
                return Ok(false);
            }
            self.flow(&file);
        }
        self.files += 1;
        Ok(true)
    }

    fn flow(&mut self, file: &FlowFile) {
        let report = countersign_flow::check(&file.document, &self.catalog);
        for problem in report.problems {
            if self.knows_tools || problem.code != "unknown_tool" {
                self.problem(files::problem(&file.path, problem.line, &problem.message));
            }
        }
        for note in report.notes {
            self.say(Text::new().line(DIM, format_args!("{}: note: {note}", file.path.display())));
        }
    }

    /// The configured folder is read whole, as the guardian reads it. Elsewhere, only the named rules go together.
    fn policy_folder(&mut self, root: &Path, asked: &BTreeMap<PathBuf, PathBuf>) -> Result<()> {
        let whole = self.policy_dir.as_deref() == Some(root);
        let read = |(name, path): (&PathBuf, &PathBuf)| Ok((name.display().to_string(), files::read(path)?));
        let sources = if whole { policy_files(root)? } else { asked.iter().map(read).collect::<Result<_>>()? };
        for problem in check_policies(&sources, &self.catalog.tools) {
            if let Some(path) = asked.get(Path::new(&problem.file)) {
                self.problem(files::problem(path, problem.line, &problem.message));
            }
        }
        Ok(())
    }
}
