//! Which version of which program gives each workload's figures.

use std::process::Command;
use std::time::Duration;

use super::Plan;
use crate::image::Manifest;
use crate::process;

impl Plan {
    /// With no image, the programs are this machine's own.
    pub fn record_packages(&mut self, image: Option<&Manifest>) {
        let version_of = |package: &str| match image {
            Some(image) => image.packages.get(package).cloned(),
            None => {
                let mut query = Command::new("dpkg-query");
                process::run(
                    query.args(["-W", "-f=${Version}", package]),
                    Duration::from_secs(60),
                )
                .ok()
            }
        };
        let own = image.map_or(&self.tool_version, |image| &image.tool_version);
        for workload in &mut self.workloads {
            let needs = workload.job.needs();
            let names = needs
                .crates
                .iter()
                .map(|built| &built.name)
                .chain(&needs.packages);
            let versions: Vec<String> = names
                .filter_map(|name| Some(format!("{name} {}", version_of(name)?)))
                .collect();
            workload.tool = match needs.packages.is_empty() {
                true => Some(format!("built in, xptibench {own}")),
                false => (!versions.is_empty()).then(|| versions.join(", ")),
            };
        }
        self.packages = image
            .map(|image| image.packages.clone())
            .unwrap_or_default();
    }
}
