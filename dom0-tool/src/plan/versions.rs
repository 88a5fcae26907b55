//! Which version of which program gives each workload's figures.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use xptibench_workloads::Job;

use super::Plan;
use crate::image::{Manifest, files_key};
use crate::sys::process;

/// The packages that workloads will run from. The default knows of none.
#[derive(Default)]
pub struct Versions {
    by_package: BTreeMap<String, String>,
    in_image: bool,
}

impl From<&Manifest> for Versions {
    fn from(image: &Manifest) -> Self {
        Self {
            by_package: image.packages.clone(),
            in_image: true,
        }
    }
}

impl Versions {
    /// This machine's. Where there is no dpkg, only xptibench's version is known.
    pub fn installed() -> Self {
        let mut query = Command::new("dpkg-query");
        query.args(["-W", "-f=${db:Status-Status} ${Package} ${Version}\n"]);
        let list = process::run(&mut query, Duration::from_secs(60)).unwrap_or_default();
        let by_package = (list.lines())
            .filter_map(|line| line.strip_prefix("installed ")?.split_once(' '))
            .map(|(package, version)| (package.to_owned(), version.to_owned()));
        Self {
            by_package: by_package.collect(),
            in_image: false,
        }
    }

    pub(super) fn of_image(&self) -> BTreeMap<String, String> {
        match self.in_image {
            true => self.by_package.clone(),
            false => BTreeMap::new(),
        }
    }

    pub(super) fn describe(&self, job: &Job, xptibench: &str) -> Option<String> {
        let needs = job.needs();
        let crates = needs.crates.iter().map(|built| &built.name);
        let programs = crates.chain(&needs.packages).flat_map(|name| {
            (self.by_package.iter())
                .filter(|(package, _)| stands_for(name, package))
                .map(|(package, version)| format!("{package} {version}"))
        });
        let ours = job
            .is_built_in()
            .then(|| format!("built in, xptibench {xptibench}"));
        let files = needs.files.iter().map(|file| files_key(file));
        let files = files.filter_map(|key| Some(format!("{key} {}", self.by_package.get(&key)?)));
        let parts: Vec<String> = ours.into_iter().chain(programs).chain(files).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    /// A benchmark, kernel or hypervisor that the plan was made with, and that these lack.
    pub fn lacks(&self, plan: &Plan) -> Option<String> {
        let mut workloads = plan.workloads.iter();
        let benchmark = workloads.find(|it| it.tool != self.describe(&it.job, &plan.tool_version));
        let boots = |package: &str| {
            package.starts_with("linux-image-") || package.starts_with("xen-hypervisor-")
        };
        let booted = (plan.packages.iter()).find(|&(package, version)| {
            boots(package) && self.by_package.get(package) != Some(version)
        });
        (benchmark.and_then(|workload| workload.tool.clone()))
            .or(booted.map(|(package, version)| format!("{package} {version}")))
    }
}

/// `postgresql` keeps its version when `postgresql-15`, which holds the server, gets a new one.
fn stands_for(name: &str, package: &str) -> bool {
    package == name
        || package
            .rsplit_once('-')
            .is_some_and(|(stem, release)| stem == name && release.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use xptibench_workloads::{Size, UserCommand};

    use super::*;

    fn tool(job: &Job) -> Option<String> {
        let versions = [
            ("grep", "3.8"),
            ("linux-perf", "6.1"),
            ("postgresql", "15+248"),
            ("postgresql-15", "15.20"),
            ("postgresql-common", "248"),
        ];
        let versions = versions.map(|(package, version)| (package.into(), version.into()));
        Versions {
            by_package: versions.into(),
            in_image: true,
        }
        .describe(job, "1.0")
    }

    fn job(name: &str) -> Job {
        Job::new(name, &BTreeMap::new(), Size::Lab).unwrap()
    }

    #[test]
    fn our_benchmarks_are_named_as_ours_whatever_they_start() {
        for (job, with) in [
            (job("schbench"), ""),
            (job("unix-index"), ", grep 3.8"),
            (job("probe-cpu").with_perf(true), ", linux-perf 6.1"),
        ] {
            assert_eq!(tool(&job), Some(format!("built in, xptibench 1.0{with}")));
        }
    }

    #[test]
    fn nothing_else_is() {
        let own = UserCommand {
            command: "echo 7".into(),
            seconds: 1,
            ..UserCommand::default()
        };
        assert_eq!(tool(&Job::user_command("mine", own).unwrap()), None);
        assert_eq!(tool(&job("dbench")), None);
    }

    #[test]
    fn the_server_behind_a_metapackage_is_recorded() {
        assert_eq!(
            tool(&job("postgresql")).unwrap(),
            "postgresql 15+248, postgresql-15 15.20"
        );
    }
}
