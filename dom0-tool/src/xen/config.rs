//! xl.cfg files: ours are written here, and users' are read for their guest's shape.

use std::fmt::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use serde::{Deserialize, Serialize};

use crate::units::Mebibytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuestType {
    Pv,
    Pvh,
    Hvm,
}

impl GuestType {
    pub const NAMES: [(&str, Self); 3] = [("pv", Self::Pv), ("pvh", Self::Pvh), ("hvm", Self::Hvm)];
}

impl fmt::Display for GuestType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

/// An xl.cfg's `type`, `vcpus` and `memory`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    #[serde(rename = "type")]
    pub kind: GuestType,
    pub vcpus: u32,
    pub memory: Mebibytes,
}

/// One domain of ours.
pub struct Config<'a> {
    pub name: &'a str,
    pub shape: Shape,
    /// Hard affinity.
    pub cpus: Option<&'a str>,
    pub source: Source<'a>,
    pub disk: Option<&'a Path>,
    pub bridge: Option<&'a str>,
}

pub enum Source<'a> {
    Image {
        kernel: &'a Path,
        ramdisk: &'a Path,
        command_line: &'a str,
    },
    /// The text of the user's own xl.cfg.
    User(&'a str),
}

impl Config<'_> {
    /// The last setting of a key wins, so ours can follow the user's.
    pub fn text(&self) -> Result<String> {
        let guest = self.shape;
        let mut text = String::new();
        match self.source {
            Source::User(theirs) => writeln!(text, "{theirs}\n\n# Set by xptibench:")?,
            Source::Image {
                kernel,
                ramdisk,
                command_line,
            } => {
                writeln!(text, "kernel = {}", quote(utf8(kernel)?)?)?;
                writeln!(text, "ramdisk = {}", quote(utf8(ramdisk)?)?)?;
                writeln!(text, "cmdline = {}", quote(command_line)?)?;
                // Xen would otherwise trap RDTSC wherever it distrusts the host's counter.
                writeln!(text, "tsc_mode = \"native\"")?;
                if guest.kind == GuestType::Hvm {
                    writeln!(text, "vnc = 0\nvga = \"none\"\nserial = \"pty\"")?;
                }
            }
        }
        writeln!(text, "name = {}", quote(self.name)?)?;
        writeln!(text, "type = \"{}\"", guest.kind)?;
        writeln!(text, "vcpus = {}\nmemory = {}", guest.vcpus, guest.memory.0)?;
        match (self.cpus, &self.source) {
            (Some(cpus), _) => writeln!(text, "cpus = {}", quote(cpus)?)?,
            // Any value keeps xl from choosing NUMA nodes differently in each boot.
            (None, Source::Image { .. }) => writeln!(text, "cpus = \"all\"")?,
            (None, Source::User(_)) => {}
        }
        if let Some(disk) = self.disk {
            // `target` takes the rest of the string, commas included.
            let spec = format!(
                "format=raw,vdev=xvda,access=rw,backendtype=phy,target={}",
                utf8(disk)?
            );
            writeln!(text, "disk = [{}]", quote(&spec)?)?;
        }
        if let Some(bridge) = self.bridge {
            writeln!(
                text,
                "vif = [{}]",
                quote(&format!("type=vif,bridge={bridge}"))?
            )?;
        }
        Ok(text)
    }
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str()
        .with_context(|| format!("{} is not UTF-8; rename it", path.display()))
}

/// xl's hex and octal escapes do not work, so what would need one is refused.
fn quote(text: &str) -> Result<String> {
    ensure!(
        !text.contains(char::is_control),
        "xl.cfg cannot hold {text:?}; rename it"
    );
    Ok(format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"")
    ))
}

pub fn read_shape(file: &Path) -> Result<Shape> {
    shape(&crate::sys::text::read_settings(file)?).with_context(|| format!("in {}", file.display()))
}

fn shape(text: &str) -> Result<Shape> {
    let value = |wanted: &str| {
        let code = text.lines().filter_map(|line| line.split('#').next());
        let mut settings = code
            .flat_map(|line| line.split(';'))
            .filter_map(|s| s.split_once('='));
        let last = settings.rfind(|(key, _)| key.trim() == wanted);
        last.map(|(_, value)| value.trim().trim_matches(['"', '\'']))
    };
    let kind = match value("type").or(value("builder")) {
        Some("hvm") => GuestType::Hvm,
        Some("pvh") => GuestType::Pvh,
        _ => GuestType::Pv,
    };
    let vcpus = value("vcpus").map_or(Ok(1), str::parse);
    let memory = value("memory").and_then(|memory| memory.parse().ok());
    Ok(Shape {
        kind,
        vcpus: vcpus.context("`vcpus` must be a whole number")?,
        memory: Mebibytes(memory.context("`memory` must be set, as a whole number of MiB")?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_inside_its_quotes() {
        assert_eq!(quote(r#"a"; b=$c\"#).unwrap(), r#""a\"; b=$c\\""#);
        assert!(quote("a\nb").is_err());
    }

    #[test]
    fn finds_the_shape_that_xl_would() {
        let text = "# memory = 1\nbuilder='hvm'; vcpus = 2 # two\nmemory=512\nmemory = \"768\"\n";
        let Shape {
            kind,
            vcpus,
            memory,
        } = shape(text).unwrap();
        assert_eq!((kind, vcpus, memory), (GuestType::Hvm, 2, Mebibytes(768)));
        assert!(
            shape("name = 'a'")
                .unwrap_err()
                .to_string()
                .contains("`memory`")
        );
    }
}
