//! `countersign init`: a config, a flow with its tests, and a policy that run as they are.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::terminal::{GOOD, PLAIN, Text, program, quoted};

const FILES: [(&str, &str); 4] = [
    ("countersign.toml", include_str!("starter/countersign.toml")),
    ("flows/expense.yaml", include_str!("starter/expense.yaml")),
    ("flows/expense.test.yaml", include_str!("starter/expense.test.yaml")),
    ("policies/limits.rego", include_str!("starter/limits.rego")),
];

#[derive(clap::Args)]
pub struct Init {
    /// Where to write them
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Init {
    pub fn run(self) -> Result<()> {
        if let Some(taken) =
            FILES.iter().map(|(name, _)| self.dir.join(name)).find(|path| path.symlink_metadata().is_ok())
        {
            bail!("{} already exists, so nothing was written; name another folder", taken.display());
        }
        write_new(&self.dir, &FILES)?;
        let mut text = Text::new();
        for (name, _) in FILES {
            text = text.add(GOOD, "wrote ").line(PLAIN, name);
        }
        text = text.end().line(PLAIN, "Run the flow here. An amount above 100 asks you first:");
        if self.dir != Path::new(".") {
            text = text.command(format_args!("cd {}", quoted(self.dir.display())));
        }
        let program = program();
        text.command(format_args!("{program} run flows/expense.yaml --input '{{\"amount\": 250}}'"))
            .end()
            .line(PLAIN, "Run its tests, in which three days pass at once:")
            .command(format_args!("{program} test"))
            .end()
            .line(PLAIN, "Or serve it. Publish it from another terminal, with the key that the server shows:")
            .command(format_args!("{program} up"))
            .command(format_args!("{program} flows save flows/expense.yaml --publish"))
            .out()?;
        Ok(())
    }
}

/// Writes files that must not exist yet, with their folders.
pub fn write_new(dir: &Path, files: &[(&str, &str)]) -> Result<()> {
    files.iter().try_for_each(|(name, content)| {
        let path = dir.join(name);
        let written = fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| File::create_new(&path)?.write_all(content.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))
    })
}
