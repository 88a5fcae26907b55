//! Fetches and unpacks Debian packages with an apt state of our own, as any user.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::cache::digest;
use crate::sys::process;
use crate::sys::say;

const LIMIT: Duration = Duration::from_secs(1800);
const LISTS_LAST: Duration = Duration::from_secs(24 * 3600);
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Where packages come from. With neither, the machine's own apt sources.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Source {
    /// Take packages from this Debian suite, such as trixie, not from this machine's apt sources
    #[arg(long, value_name = "NAME", value_parser = word)]
    pub suite: Option<String>,
    /// Take packages from this Debian mirror
    #[arg(long, value_name = "URL", value_parser = word)]
    pub mirror: Option<String>,
}

fn word(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_graphic() && !"\"#[]".contains(c);
    let valid = !text.is_empty() && text.chars().all(plain);
    valid
        .then(|| text.to_owned())
        .ok_or("it must be one word, without quotes, # or brackets")
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package {
    pub name: String,
    pub version: String,
}

pub struct Apt {
    state: PathBuf,
    unpacked: PathBuf,
}

impl Apt {
    pub fn open(cache: &Path, source: &Source) -> Result<Self> {
        let line = source_line(source)?;
        let apt = Self {
            state: cache.join("apt").join(digest([format!("{line:?}")])),
            unpacked: cache.join("packages"),
        };
        for folder in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(apt.state.join(folder))?;
        }
        fs::create_dir_all(&apt.unpacked)?;
        let state = apt
            .state
            .to_str()
            .filter(|state| !state.contains(['"', '\n']));
        let state = state.context("apt cannot use that cache folder; set XPTIBENCH_CACHE")?;
        // An empty status file makes apt list every dependency. The machine's hooks are not run.
        let mut config = format!(
            "Dir::State \"{state}\";\nDir::State::status \"/dev/null\";\nDir::Cache \"{state}\";\n\
             Dir::Cache::pkgcache \"pkgcache.bin\";\nDir::Cache::srcpkgcache \"\";\n\
             Dir::Etc::Preferences \"/dev/null\";\nDir::Etc::PreferencesParts \"{state}/none\";\n\
             APT::Install-Recommends \"false\";\nAPT::Sandbox::User \"root\";\n\
             Acquire::Languages \"none\";\nAcquire::Retries \"3\";\n\
             Acquire::IndexTargets::deb::DEP-11::DefaultEnabled \"false\";\n\
             #clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n\
             #clear APT::Update::Post-Invoke-Success;\n"
        );
        if let Some(line) = line {
            fs::write(apt.state.join("sources.list"), line)?;
            config += &format!(
                "Dir::Etc::SourceList \"{state}/sources.list\";\n\
                 Dir::Etc::SourceParts \"{state}/none\";\n#clear APT::Default-Release;\n"
            );
        }
        fs::write(apt.state.join("apt.conf"), config)?;
        let age = apt.stamp().metadata().and_then(|meta| meta.modified());
        if !age.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < LISTS_LAST)) {
            apt.update()?;
        }
        Ok(apt)
    }

    fn stamp(&self) -> PathBuf {
        self.state.join("updated")
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = process::installed(program, "apt").context(
            "images are made from Debian's packages; run `xptibench image build --out DIR` on a \
             Debian machine, copy DIR here, and give it as --image DIR",
        )?;
        command.arg("-c").arg(self.state.join("apt.conf")).arg("-q");
        Ok(command)
    }

    /// A source that cannot be reached is no error while Debian's lists are there.
    pub fn update(&self) -> Result<()> {
        say!("Reading Debian's package lists");
        let finished = process::finish(self.command("apt-get")?.arg("update"), LIMIT)?;
        ensure!(
            self.candidate("linux-image-amd64").is_ok(),
            "apt finds no Debian packages; check the network, or give --suite and --mirror\n{}",
            process::last_lines(&finished.stderr, 6)
        );
        Ok(fs::write(self.stamp(), "")?)
    }

    fn field(&self, name: &str, field: &str) -> Result<String> {
        let mut show = self.command("apt-cache")?;
        let text = process::run(show.args(["show", "--no-all-versions", name]), LIMIT)?;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(": "));
        Ok(value
            .with_context(|| format!("the package {name} has no {field}"))?
            .to_owned())
    }

    pub fn candidate(&self, name: &str) -> Result<Package> {
        Ok(Package {
            name: name.to_owned(),
            version: self.field(name, "Version")?,
        })
    }

    /// The package that a metapackage stands for today: its dependency whose name starts so.
    pub fn behind(&self, meta: &str, start: &str) -> Result<Package> {
        let depends = self.field(meta, "Depends")?;
        let name = depends
            .split([' ', ','])
            .find(|word| word.starts_with(start));
        self.candidate(name.with_context(|| format!("{meta} depends on no {start}*"))?)
    }

    /// These packages and all that they depend on.
    pub fn closure(&self, names: &[String]) -> Result<Vec<Package>> {
        let mut install = self.command("apt-get")?;
        let text = process::run(install.args(["-s", "install", "--"]).args(names), LIMIT)?;
        let package = |line: &str| {
            let (name, rest) = line.strip_prefix("Inst ")?.split_once(" (")?;
            Some(Package {
                name: name.to_owned(),
                version: rest.split(' ').next()?.to_owned(),
            })
        };
        let mut packages: Vec<Package> = text.lines().filter_map(package).collect();
        packages.sort();
        Ok(packages)
    }

    pub fn folder_of(&self, package: &Package) -> PathBuf {
        self.unpacked
            .join(format!("{}_{}", package.name, package.version))
    }

    pub fn unpack(&self, packages: &[Package]) -> Result<()> {
        let mut missing: Vec<&Package> = packages
            .iter()
            .filter(|p| !self.folder_of(p).exists())
            .collect();
        missing.sort();
        missing.dedup();
        if missing.is_empty() {
            return Ok(());
        }
        say!("Downloading {} Debian packages", missing.len());
        let scratch = tempfile::tempdir_in(&self.unpacked)?;
        let wanted = missing.iter().map(|p| format!("{}={}", p.name, p.version));
        let mut download = self.command("apt-get")?;
        download
            .arg("download")
            .args(wanted)
            .current_dir(scratch.path());
        if let Err(error) = process::run(&mut download, LIMIT) {
            fs::remove_file(self.stamp())?;
            return Err(error.context("the download failed; run this again, to read fresh lists"));
        }
        for entry in fs::read_dir(scratch.path())?.collect::<Result<Vec<_>, _>>()? {
            let file = entry.file_name();
            let name = file.to_string_lossy();
            let package = missing
                .iter()
                .find(|p| name.split('_').next() == Some(&p.name));
            let package = package.with_context(|| format!("apt fetched {name} unasked"))?;
            let part = scratch.path().join("part");
            let mut extract = process::installed("dpkg-deb", "dpkg")?;
            process::run(extract.arg("-x").arg(entry.path()).arg(&part), LIMIT)?;
            fs::rename(part, self.folder_of(package))?;
        }
        Ok(())
    }
}

fn source_line(source: &Source) -> Result<Option<String>> {
    if source.suite.is_none() && source.mirror.is_none() {
        return Ok(None);
    }
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let own_suite = release
        .lines()
        .find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let suite = source
        .suite
        .as_deref()
        .or(own_suite)
        .context("give --suite as well")?;
    let mirror = source.mirror.clone().map_or_else(own_mirror, Ok)?;
    Ok(Some(format!(
        "deb [arch=amd64 signed-by={KEYRING}] {mirror} {suite} main\n"
    )))
}

/// The first of this machine's sources that is Debian's main archive.
fn own_mirror() -> Result<String> {
    let mut targets = process::installed("apt-get", "apt")?;
    targets.args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
    ]);
    let text = process::run(&mut targets, LIMIT)?;
    let found = text
        .lines()
        .find(|uri| uri.ends_with("/debian/") || uri.ends_with("/debian.list/"));
    Ok(found
        .context("this machine's apt has no Debian mirror; give --mirror")?
        .to_owned())
}
