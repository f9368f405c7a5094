//! `countersign test`: runs flow tests on the real executor and policies, with stand-in tools and skipped time.

mod case;
mod pattern;
mod place;
mod play;
mod stage;
mod stand_in;
mod suite;
mod verdict;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Result, bail};
use case::Case;
use countersign_guardian::Policies;
use countersign_host::config::Config;
use place::Fault;
use suite::Suite;

use crate::{
    files::{self, FlowFile},
    services::ConfigFile,
    terminal::{BAD, BOLD, DIM, GOOD, PLAIN, Text, counted},
};

/// The most faults, and the most lines of progress, shown for one case.
const MOST_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Test {
    /// Test files (*.test.yaml), or folders to search for them
    #[arg(value_name = "FILE_OR_FOLDER", default_value = ".")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Test {
    /// It blocks, since each case has a runtime and a clock of its own.
    pub fn run(self) -> Result<ExitCode> {
        let config = self.config.load()?;
        let policies = Arc::new(Policies::load(&config.policies)?);
        let mut runner = Runner { config, policies, passed: 0, failed: 0 };
        let mut seen = BTreeSet::new();
        for path in &self.paths {
            match find(path) {
                Ok(found) => (found.iter())
                    .filter(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_path_buf())))
                    .try_for_each(|path| runner.file(path))?,
                Err(error) => runner.fail(Text::new().message(PLAIN, format_args!("{error:#}")))?,
            }
        }
        let Runner { passed, failed, .. } = runner;
        Text::new()
            .line(if failed == 0 { GOOD } else { BAD }, format_args!("{passed} passed, {failed} failed"))
            .out()?;
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// The test files that one argument stands for. There is at least one.
fn find(path: &Path) -> Result<Vec<PathBuf>> {
    fn search(folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
        for (path, is_folder) in files::entries(folder)? {
            match is_folder {
                true => search(&path, found)?,
                false => found.extend(files::is_test(&path).then_some(path)),
            }
        }
        Ok(())
    }
    let mut found = Vec::new();
    if path.is_dir() {
        search(path, &mut found)?;
    } else if files::is_test(path) {
        found.push(path.to_owned());
    }
    if found.is_empty() {
        bail!("{}: no flow test found; the tests of refund.yaml go in refund.test.yaml", path.display());
    }
    Ok(found)
}

struct Runner {
    config: Config,
    policies: Arc<Policies>,
    passed: usize,
    failed: usize,
}

impl Runner {
    fn fail(&mut self, why: Text) -> Result<()> {
        self.failed += 1;
        Ok(why.out()?)
    }

    fn file(&mut self, path: &Path) -> Result<()> {
        Text::new().line(BOLD, path.display()).out()?;
        let file = match FlowFile::read(path) {
            Ok(file) => file,
            Err(error) => return self.fail(Text::new().message(PLAIN, format_args!("{error:#}"))),
        };
        let suite = match Suite::read(&file, &self.config) {
            Ok(suite) => suite,
            Err(problems) => return self.fail(problems),
        };
        for place in &suite.cases {
            let name = place.value["name"].as_str().unwrap_or("a case with no name");
            let (faults, progress) = match Case::read(place, &suite) {
                Ok(case) => play::play(&self.config, &self.policies, &suite, case)?,
                Err(fault) => (vec![fault], Vec::new()),
            };
            if faults.is_empty() {
                self.passed += 1;
                Text::new().add(GOOD, "  ✓ ").line(PLAIN, name).out()?;
            } else {
                self.fail(Text::new().add(BAD, "  ✗ ").line(PLAIN, name).then(explain(path, &faults, progress)))?;
            }
        }
        Ok(())
    }
}

/// The first faults, and the end of the run's progress.
fn explain(path: &Path, faults: &[Fault], progress: Vec<Text>) -> Text {
    let shown = faults.iter().take(MOST_SHOWN);
    let mut text = shown.fold(Text::new(), |text, fault| text.add(PLAIN, "    ").then(fault.show(path)));
    if faults.len() > MOST_SHOWN {
        text = text.line(DIM, format_args!("    and {} more", faults.len() - MOST_SHOWN));
    }
    let hidden = progress.len().saturating_sub(MOST_SHOWN);
    if hidden > 0 {
        text = text.line(DIM, format_args!("    after {}:", counted(hidden, "earlier step")));
    }
    progress.into_iter().skip(hidden).fold(text, Text::then)
}
