//! All that can be known of a run before anything is changed. `run`, `run --dry-run` and `doctor`
//! start here, so they refuse the same things.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Error, Experiment};
use crate::host::checks::variants::{self, TOOLS_FIX};
use crate::host::checks::{Description, HostCheck, Severity};
use crate::host::reboot::grub;
use crate::host::{self, lab};
use crate::image::{self, Image, PackageSource};
use crate::plan::{Plan, PlanContext, ResolvedMatrix, Site, Variant, Versions};
use crate::store::{Folder, LockedFolder};
use crate::sys::{interrupt, say};
use crate::xen::{Build, GuestType, Mitigations, Release};

/// What the command line adds to a matrix.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub lab: bool,
    pub no_reboot: bool,
    pub allow_domains: bool,
    pub disks_unlock: bool,
    /// Another host, to check in place of this machine.
    #[serde(skip)]
    pub saved: Option<Description>,
    pub keep_traces: bool,
    /// What reports call the machine, if not its host name.
    pub host: Option<String>,
    /// An image to use as it is.
    pub image: Option<PathBuf>,
    pub source: PackageSource,
}

pub struct Preflight {
    pub resolved: ResolvedMatrix,
    pub host_check: HostCheck,
    /// The plan, but for the versions of its packages.
    pub preview: Plan,
    setting: PlanContext,
    image: Option<PathBuf>,
}

impl Preflight {
    pub fn new(mut resolved: ResolvedMatrix, request: Request) -> Result<Self, Error> {
        let site = match request {
            Request { lab: true, .. } => Site::Lab(resolved.matrix.lab),
            Request {
                no_reboot: true, ..
            } => Site::ByHand,
            _ => Site::Grub {
                entry: String::new(),
            },
        };
        let host = match request.host {
            Some(name) => name,
            None if request.lab => "lab".into(),
            None => nix::unistd::gethostname()
                .context("this machine has no host name; give --host")
                .map_err(Error::Host)?
                .to_string_lossy()
                .into_owned(),
        };
        let asked = PlanContext {
            keep_traces: request.keep_traces,
            allow_domains: request.allow_domains,
            source: request.source,
            ..PlanContext::at(site, &host)
        };
        let first = resolved.plan(&asked, &Versions::default());
        let host_check = match &request.saved {
            Some(host) => HostCheck::of_saved(&first, host),
            None => HostCheck::of(&first, request.disks_unlock),
        };
        if host_check.needs_idt {
            resolved.add_xen_options("fred=0").map_err(Error::Input)?;
            resolved.notes.push(
                "Every variant gets `fred=0`, because FRED's entry code does nothing for XPTI."
                    .into(),
            );
        }
        let setting = PlanContext {
            site: host_check
                .entry
                .clone()
                .map_or(asked.site, |entry| Site::Grub { entry }),
            emulated: host_check.emulated,
            pcpus: host_check.pcpus,
            usual_build: host_check.build.clone(),
            usual_options: host_check.usual_options.clone(),
            ..asked
        };
        let mut preflight = Self {
            preview: resolved.plan(&setting, &Versions::default()),
            resolved,
            host_check,
            setting,
            image: request.image,
        };
        if request.saved.is_none() && !request.lab && preflight.host_check.pcpus.is_some() {
            let guests = preflight.preview.variants.iter().map(|it| &it.guest);
            let guests = guests.chain(preflight.preview.neighbour.iter().map(|it| &it.guest));
            for copy in guests.filter_map(|it| it.config.as_ref()).unique() {
                preflight
                    .host_check
                    .users_guest(preflight.resolved.original(copy).unwrap_or(copy));
            }
        }
        if preflight.resolved.matrix.mitigations.is_some() {
            preflight.leave_out_each()?;
        }
        Ok(preflight)
    }

    /// Turns `[mitigations]` into variants. In the lab that takes the image, to ask its Xen.
    fn leave_out_each(&mut self) -> Result<(), Error> {
        if self.host_check.worst() > Severity::Warning {
            self.resolved.notes.push("The mitigations can be found only where the matrix can run, so this is the baseline alone.".into());
            return Ok(());
        }
        if self.preview.site.is_lab() {
            self.host_check.mitigations = self.with_image(|image| self.probe_boot(image))?;
        }
        let Some(usual) = self.host_check.mitigations.clone() else {
            self.host_check.problem(
                "Xen's log does not show its mitigations, so there are none to leave out",
                "boot Xen with conring_size=1M, or give the whole of `xl dmesg`",
            );
            return Ok(());
        };
        if let Err(why) = self
            .resolved
            .leave_out_each(&usual, self.host_check.dom0_type.unwrap_or(GuestType::Pv))
        {
            self.host_check.problem(why.to_string(), "take `spec-ctrl=no` off the host's command line, or change `xen` or `only` in the matrix");
        }
        self.preview = self.resolved.plan(&self.setting, &Versions::default());
        Ok(())
    }

    /// The mitigations that the lab's baseline hypervisor has by default. `None` outside the lab.
    fn probe_boot(&self, image: Option<&Image>) -> Result<Option<Mitigations>, Error> {
        let (Site::Lab(machine), Some(image)) = (&self.preview.site, image) else {
            return Ok(None);
        };
        let named = self.preview.baseline_variant().hypervisor.as_ref();
        let usual = image.folder.join(image::XEN);
        let hypervisor = named
            .and_then(|named| self.resolved.original(&named.file))
            .unwrap_or(&usual);
        lab::probe_boot::mitigations(&self.preview, *machine, hypervisor, &image.folder)
            .map(Some)
            .map_err(Error::Host)
    }

    /// What [`HostCheck::controls`] finds in the lab, where there is no running Xen to ask.
    fn lab_controls(&self, image: Option<&Image>) -> Result<HostCheck, Error> {
        let controls = |variant: &Variant| {
            ["spec-ctrl", "pv-l1tf"]
                .iter()
                .any(|name| variant.xen.values(name).next().is_some())
        };
        let mut host_check = HostCheck::default();
        if self.resolved.matrix.mitigations.is_none()
            && self.preview.variants.iter().any(controls)
            && let Some(usual) = self.probe_boot(image)?
        {
            host_check.controls(&self.preview, &usual);
        }
        Ok(host_check)
    }

    /// Gives `then` the plan's image, which is built if need be.
    fn with_image<T>(
        &self,
        then: impl FnOnce(Option<&Image>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if !self.preview.needs_image() {
            then(None)
        } else if let Some(image) = self.given_image()? {
            then(Some(&image))
        } else {
            let (requirements, source) = (self.preview.image_requirements(), &self.setting.source);
            image::obtain(&requirements, source, |image| Ok(then(Some(image))))
                .map_err(Error::Host)?
        }
    }

    fn check_with(&mut self, image: &Image) -> Result<(), Error> {
        self.plan_with(Some(image))?;
        let found = self.lab_controls(Some(image))?;
        self.host_check.findings.extend(found.findings);
        Ok(())
    }

    /// Refuses what needs no image to be found out. `tolerated` is the worst finding that passes.
    pub fn check(&self, tolerated: Severity) -> Result<(), Error> {
        let plan = &self.preview;
        if self.host_check.worst() > tolerated {
            return Err(Error::Host(anyhow!(
                "this machine cannot run the matrix as it is"
            )));
        }
        for variant in &plan.variants {
            variants::check_tools(variant, None, |_| true).map_err(with_tools_fix)?;
        }
        variants::check_kernels(plan).map_err(|why| Error::Input(why.into()))?;
        variants::check_counters(plan).map_err(|why| Error::Host(why.into()))?;
        match &self.host_check.entry {
            Some(entry) => grub::rehearse(plan, entry).map_err(Error::Input),
            None => Ok(()),
        }
    }

    /// Refuses what the image would show, as far as that is known without building it.
    pub fn check_image(&mut self) -> Result<(), Error> {
        if !self.preview.needs_image() {
            return Ok(());
        }
        if let Some(image) = self.given_image()? {
            return self.check_with(&image);
        }
        match image::resolve_without_building(
            &self.preview.image_requirements(),
            &self.setting.source,
        ) {
            Ok(forecast) => match &forecast.cached {
                Some(image) => self.check_with(image),
                None => check_lab_tools(&self.preview, forecast.xen),
            },
            Err(error) if !error.is::<image::NoPackageLists>() => Err(Error::Host(error)),
            Err(error) => {
                self.host_check.warn(
                    format!("no image can be built here, so its packages were not checked: {error:#}"),
                    "build one elsewhere with `xptibench image build --out`, and give `run` --image",
                );
                Ok(())
            }
        }
    }

    fn given_image(&self) -> Result<Option<Image>, Error> {
        let open = |folder: &Path| {
            let image = Image::open(folder)?;
            image.check_serves(&self.preview.image_requirements())?;
            image.check_has_files_of(&self.preview.image_requirements())?;
            Ok(image)
        };
        self.image
            .as_deref()
            .map(open)
            .transpose()
            .map_err(Error::Input)
    }

    /// With no image, the programs are this machine's.
    fn plan_with(&self, image: Option<&Image>) -> Result<Plan, Error> {
        let mut setting = self.setting.clone();
        if let Some(image) = image.filter(|_| setting.site.is_lab()) {
            lab::check_guest_memory(&self.preview, &image.folder).map_err(Error::Input)?;
            if !self.preview.is_plain_linux() {
                let build = Build::read(&image.folder.join(image::XEN)).map_err(Error::Input)?;
                check_lab_tools(&self.preview, build.release)?;
                setting.usual_build = Some(build);
            }
        }
        let versions = image.map_or_else(Versions::installed, |image| (&image.manifest).into());
        let plan = self.resolved.plan(&setting, &versions);
        variants::check_counters(&plan).map_err(|why| Error::Host(why.into()))?;
        Ok(plan)
    }
}

/// The lab's dom0 has the tools of the image's hypervisor, and no others.
fn check_lab_tools(plan: &Plan, usual: Option<Release>) -> Result<(), Error> {
    let mut all = plan.variants.iter().filter(|_| plan.site.is_lab());
    all.try_for_each(|variant| {
        variants::check_tools(variant, usual, |release| Some(release) == usual)
    })
    .map_err(with_tools_fix)
}

fn with_tools_fix(why: variants::Unfit) -> Error {
    Error::Input(anyhow!("{why}; {TOOLS_FIX}"))
}

impl Experiment {
    /// Gets the image, settles the plan, and makes its folder at `root`.
    pub fn create(preflight: &Preflight, root: &Path) -> Result<Self, Error> {
        preflight.check(Severity::Warning)?;
        let create = |image: Option<&Image>| {
            let plan = preflight.plan_with(image)?;
            for finding in preflight.lab_controls(image)?.findings {
                say!("{finding}");
            }
            let fill = |folder: &Folder| {
                image
                    .map(|image| image.copy_to(&folder.work()))
                    .transpose()?;
                host::of(&folder.plan, host::Departure::Reboot).equip(folder)
            };
            // A signal now waits for a folder that can be resumed.
            interrupt::catch().map_err(|error| Error::Host(error.into()))?;
            LockedFolder::create(root, &preflight.resolved, plan, fill).map_err(Error::Host)
        };
        preflight.with_image(create).map(Self::holding)
    }
}
