//! `xptibench manuals`: man pages and shell completions, from the definition that gives `--help`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit, Failure, OrExit};

/// Where each shell looks, on Debian.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "xptibench"),
    (Shell::Zsh, "zsh/vendor-completions", "_xptibench"),
    (Shell::Fish, "fish/vendor_completions.d", "xptibench.fish"),
];

#[derive(clap::Args)]
pub struct Args {
    /// A folder laid out like /usr/share
    #[arg(value_name = "DIR")]
    share: PathBuf,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    write(&args.share)
        .with_context(|| format!("cannot write in {}", args.share.display()))
        .or_exit(Exit::BadInput)?;
    Ok(Exit::Done)
}

fn write(share: &Path) -> io::Result<()> {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
    for (shell, place, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "xptibench", &mut script);
        fs::write(folder(place)?.join(name), script)?;
    }
    Ok(())
}
