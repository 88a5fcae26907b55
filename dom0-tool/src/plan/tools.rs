//! Which version of which program gives each workload's figures.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use xptibench_workloads::Job;

use super::Plan;
use crate::image::Manifest;
use crate::sys::process;

/// By package.
type Versions = BTreeMap<String, String>;

impl Plan {
    /// With no image, the programs are this machine's own.
    pub fn record_packages(&mut self, image: Option<&Manifest>) {
        let versions = image.map_or_else(installed, |image| image.packages.clone());
        let own = image.map_or(&self.tool_version, |image| &image.tool_version);
        for workload in &mut self.workloads {
            workload.tool = describe(&workload.job, own, &versions);
        }
        if image.is_some() {
            self.packages = versions;
        }
    }
}

/// Nothing, where there is no dpkg.
fn installed() -> Versions {
    let mut query = Command::new("dpkg-query");
    query.args(["-W", "-f=${db:Status-Status} ${Package} ${Version}\n"]);
    let list = process::run(&mut query, Duration::from_secs(60)).unwrap_or_default();
    list.lines()
        .filter_map(|line| line.strip_prefix("installed ")?.split_once(' '))
        .map(|(package, version)| (package.to_owned(), version.to_owned()))
        .collect()
}

fn describe(job: &Job, own_version: &str, versions: &Versions) -> Option<String> {
    let needs = job.needs();
    let crates = needs.crates.iter().map(|built| &built.name);
    let programs = crates.chain(&needs.packages).flat_map(|name| {
        versions
            .iter()
            .filter(|(package, _)| stands_for(name, package))
            .map(|(package, version)| format!("{package} {version}"))
    });
    let ours = job
        .is_built_in()
        .then(|| format!("built in, xptibench {own_version}"));
    let parts: Vec<String> = ours.into_iter().chain(programs).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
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
    use xptibench_workloads::{Better, Own, Size};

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
        describe(job, "1.0", &versions.into())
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
        let own = Own {
            command: "echo 7".into(),
            pattern: "([0-9]+)".into(),
            metric: "time".into(),
            unit: "s".into(),
            better: Better::Lower,
            packages: Vec::new(),
            seconds: 1,
        };
        assert_eq!(tool(&Job::own("mine", own).unwrap()), None);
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
