//! All that can be known of a run before anything is changed. `run`, `run --dry-run` and `doctor`
//! start here, so they refuse the same things.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Error, Experiment};
use crate::host::checks::variants::{self, TOOLS_FIX};
use crate::host::checks::{Description, Level, Survey};
use crate::host::reboot::grub;
use crate::host::{self, lab};
use crate::image::{self, Image, Source};
use crate::plan::{Draft, Plan, Setting, Site, Variant, Versions};
use crate::store::{Folder, Held};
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
    pub source: Source,
}

pub struct Proposal {
    pub draft: Draft,
    pub survey: Survey,
    /// The plan, but for the versions of its packages.
    pub preview: Plan,
    setting: Setting,
    image: Option<PathBuf>,
}

impl Proposal {
    pub fn new(mut draft: Draft, request: Request) -> Result<Self, Error> {
        let site = match request {
            Request { lab: true, .. } => Site::Lab(draft.matrix.lab),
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
        let asked = Setting {
            keep_traces: request.keep_traces,
            allow_domains: request.allow_domains,
            source: request.source,
            ..Setting::at(site, &host)
        };
        let first = draft.plan(&asked, &Versions::default());
        let survey = match &request.saved {
            Some(host) => Survey::of_saved(&first, host),
            None => Survey::of(&first, request.disks_unlock),
        };
        if survey.needs_idt {
            draft.add_xen_options("fred=0").map_err(Error::Input)?;
            draft.notes.push(
                "Every variant gets `fred=0`, because FRED's entry code does nothing for XPTI."
                    .into(),
            );
        }
        let setting = Setting {
            site: survey
                .entry
                .clone()
                .map_or(asked.site, |entry| Site::Grub { entry }),
            emulated: survey.emulated,
            pcpus: survey.pcpus,
            usual_build: survey.build.clone(),
            usual_options: survey.usual_options.clone(),
            ..asked
        };
        let mut proposal = Self {
            preview: draft.plan(&setting, &Versions::default()),
            draft,
            survey,
            setting,
            image: request.image,
        };
        if request.saved.is_none() && !request.lab && proposal.survey.pcpus.is_some() {
            let guests = proposal.preview.variants.iter().map(|it| &it.guest);
            let guests = guests.chain(proposal.preview.neighbour.iter().map(|it| &it.guest));
            for copy in guests.filter_map(|it| it.config.as_ref()).unique() {
                proposal
                    .survey
                    .users_guest(proposal.draft.original(copy).unwrap_or(copy));
            }
        }
        if proposal.draft.matrix.mitigations.is_some() {
            proposal.leave_out_each()?;
        }
        Ok(proposal)
    }

    /// Turns `[mitigations]` into variants. In the lab that takes the image, to ask its Xen.
    fn leave_out_each(&mut self) -> Result<(), Error> {
        if self.survey.worst() > Level::Warning {
            self.draft.notes.push("The mitigations can be found only where the matrix can run, so this is the baseline alone.".into());
            return Ok(());
        }
        if self.preview.site.is_lab() {
            self.survey.mitigations = self.with_image(|image| self.scout(image))?;
        }
        let Some(usual) = self.survey.mitigations.clone() else {
            self.survey.problem(
                "Xen's log does not show its mitigations, so there are none to leave out",
                "boot Xen with conring_size=1M, or give the whole of `xl dmesg`",
            );
            return Ok(());
        };
        if let Err(why) = self
            .draft
            .leave_out_each(&usual, self.survey.dom0_type.unwrap_or(GuestType::Pv))
        {
            self.survey.problem(why.to_string(), "take `spec-ctrl=no` off the host's command line, or change `xen` or `only` in the matrix");
        }
        self.preview = self.draft.plan(&self.setting, &Versions::default());
        Ok(())
    }

    /// The mitigations that the lab's baseline hypervisor has by default. `None` outside the lab.
    fn scout(&self, image: Option<&Image>) -> Result<Option<Mitigations>, Error> {
        let (Site::Lab(machine), Some(image)) = (&self.preview.site, image) else {
            return Ok(None);
        };
        let named = self.preview.baseline_variant().hypervisor.as_ref();
        let usual = image.folder.join(image::XEN);
        let hypervisor = named
            .and_then(|named| self.draft.original(&named.file))
            .unwrap_or(&usual);
        lab::scout::mitigations(&self.preview, *machine, hypervisor, &image.folder)
            .map(Some)
            .map_err(Error::Host)
    }

    /// What [`Survey::controls`] finds in the lab, where there is no running Xen to ask.
    fn lab_controls(&self, image: Option<&Image>) -> Result<Survey, Error> {
        let controls = |variant: &Variant| {
            ["spec-ctrl", "pv-l1tf"]
                .iter()
                .any(|name| variant.xen.values(name).next().is_some())
        };
        let mut survey = Survey::default();
        if self.draft.matrix.mitigations.is_none()
            && self.preview.variants.iter().any(controls)
            && let Some(usual) = self.scout(image)?
        {
            survey.controls(&self.preview, &usual);
        }
        Ok(survey)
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
            let (wants, source) = (self.preview.wants(), &self.setting.source);
            image::obtain(&wants, source, |image| Ok(then(Some(image)))).map_err(Error::Host)?
        }
    }

    fn check_with(&mut self, image: &Image) -> Result<(), Error> {
        self.plan_with(Some(image))?;
        let found = self.lab_controls(Some(image))?;
        self.survey.findings.extend(found.findings);
        Ok(())
    }

    /// Refuses what needs no image to be found out. `tolerated` is the worst finding that passes.
    pub fn check(&self, tolerated: Level) -> Result<(), Error> {
        let plan = &self.preview;
        if self.survey.worst() > tolerated {
            return Err(Error::Host(anyhow!(
                "this machine cannot run the matrix as it is"
            )));
        }
        for variant in &plan.variants {
            variants::check_tools(variant, None, |_| true).map_err(with_tools_fix)?;
        }
        variants::check_kernels(plan).map_err(|why| Error::Input(why.into()))?;
        variants::check_counters(plan).map_err(|why| Error::Host(why.into()))?;
        match &self.survey.entry {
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
        match image::foresee(&self.preview.wants(), &self.setting.source) {
            Ok(forecast) => match &forecast.cached {
                Some(image) => self.check_with(image),
                None => check_lab_tools(&self.preview, forecast.xen),
            },
            Err(error) if !error.is::<image::NoPackageLists>() => Err(Error::Host(error)),
            Err(error) => {
                self.survey.warn(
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
            image.check_serves(&self.preview.wants())?;
            image.check_has_files_of(&self.preview.wants())?;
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
        let plan = self.draft.plan(&setting, &versions);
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
    pub fn create(proposal: &Proposal, root: &Path) -> Result<Self, Error> {
        proposal.check(Level::Warning)?;
        let create = |image: Option<&Image>| {
            let plan = proposal.plan_with(image)?;
            for finding in proposal.lab_controls(image)?.findings {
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
            Held::create(root, &proposal.draft, plan, fill).map_err(Error::Host)
        };
        proposal.with_image(create).map(Self::holding)
    }
}
