//! Records which version of which program produces each workload's figures.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use xptibench_workloads::Job;

use super::Plan;
use crate::image::{Manifest, files_key};
use crate::sys::process;

/// The versions of the packages that workloads run from. The default value lists no packages.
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
    /// Lists the packages installed on this machine. Without dpkg the list is empty.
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

    pub(super) fn image_packages(&self) -> BTreeMap<String, String> {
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
                .filter(|(package, _)| belongs_to(name, package))
                .map(|(package, version)| format!("{package} {version}"))
        });
        let built_in = job
            .is_built_in()
            .then(|| format!("built in, xptibench {xptibench}"));
        let files = needs.files.iter().map(|file| files_key(file));
        let files = files.filter_map(|key| Some(format!("{key} {}", self.by_package.get(&key)?)));
        let parts: Vec<String> = built_in.into_iter().chain(programs).chain(files).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    /// Names a benchmark, kernel or hypervisor version that the plan was made with and that is
    /// missing from these packages.
    pub fn lacks(&self, plan: &Plan) -> Option<String> {
        let mut workloads = plan.workloads.iter();
        let benchmark = workloads.find(|it| it.tool != self.describe(&it.job, &plan.tool_version));
        let is_booted = |package: &str| {
            let prefixes = ["linux-image-", "linux-binary-", "xen-hypervisor-"];
            prefixes.iter().any(|prefix| package.starts_with(prefix))
        };
        let booted = (plan.packages.iter()).find(|&(package, version)| {
            is_booted(package) && self.by_package.get(package) != Some(version)
        });
        (benchmark.and_then(|workload| workload.tool.clone()))
            .or(booted.map(|(package, version)| format!("{package} {version}")))
    }
}

/// Whether `package` is `name` or a numbered release of it. The metapackage `postgresql` keeps its
/// version when `postgresql-15`, which contains the server, is updated.
fn belongs_to(name: &str, package: &str) -> bool {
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
    fn built_in_benchmarks_list_the_programs_that_they_start() {
        for (job, with) in [
            (job("schbench"), ""),
            (job("unix-index"), ", grep 3.8"),
            (job("probe-cpu").with_perf(true), ", linux-perf 6.1"),
        ] {
            assert_eq!(tool(&job), Some(format!("built in, xptibench 1.0{with}")));
        }
    }

    #[test]
    fn other_workloads_are_not_described_as_built_in() {
        let command = UserCommand {
            command: "echo 7".into(),
            seconds: 1,
            ..UserCommand::default()
        };
        assert_eq!(tool(&Job::user_command("mine", command).unwrap()), None);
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
