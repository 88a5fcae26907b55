//! "What next?" for an inquiry, answered from its journal and its finished steps alone.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::charter::{Charter, Entry, Layout, Question};
use crate::analysis::analyse;
use crate::analysis::bisection::{BisectionRound, Figures, Need, Purpose, Search};
use crate::dataset::Dataset;
use crate::experiment::roughly;
use crate::plan::Plan;
use crate::report::commits::{self, Commits, Conclusion, Step};
use crate::source::Built;
use crate::store::Folder;
use crate::store::journal::Reader;
use crate::{host, import};

pub struct Course {
    pub layout: Layout,
    pub charter: Charter,
    /// By commit, with the first error of one that is broken.
    pub builds: BTreeMap<usize, Result<Built, String>>,
    /// Those that [`Self::next`] has found finished.
    pub steps: Vec<Step>,
    pub last: Option<Entry>,
    /// A series has none.
    pub search: Option<Search>,
}

pub enum Task {
    Build(usize),
    Measure(Order),
    Conclude,
}

pub struct Order {
    pub commits: Vec<usize>,
    /// What a bisection wants of them. A series wants the whole matrix.
    pub trial: Option<BisectionRound>,
}

impl Course {
    pub fn read(root: &Path) -> Result<Self> {
        let layout = Layout {
            root: fs_err::canonicalize(root)?,
        };
        let charter = layout.charter()?;
        let search = match charter.question {
            Question::Series => None,
            Question::Bisect { .. } => {
                let workloads = charter.template.matrix(charter.request.lab)?.workloads;
                let only = workloads.into_iter().map(|it| it.name).exactly_one().ok();
                Some(Search::new(charter.commits.len(), only, charter.margin))
            }
        };
        let entries = Reader::new(&layout.journal());
        let mut course = Self {
            layout,
            charter,
            builds: BTreeMap::new(),
            steps: Vec::new(),
            last: None,
            search,
        };
        for entry in entries {
            course.learn(entry?);
        }
        Ok(course)
    }

    pub fn learn(&mut self, entry: Entry) {
        let known = 0..self.charter.commits.len();
        match entry.clone() {
            Entry::Built { commit, built } if known.contains(&commit) => {
                self.builds.insert(commit, Ok(built));
            }
            Entry::Broken { commit, error } if known.contains(&commit) => {
                self.builds.insert(commit, Err(error));
            }
            _ => {}
        }
        self.last = Some(entry);
    }

    pub fn code_of(&self, commit: usize) -> Option<&String> {
        Some(&self.builds.get(&commit)?.as_ref().ok()?.code)
    }

    /// The first task that has not been done.
    pub fn next(&mut self) -> Result<Task> {
        loop {
            match self.wanted() {
                Task::Build(commit)
                    if self.search.is_some() && self.builds.contains_key(&commit) =>
                {
                    let code = self.code_of(commit).cloned();
                    if let Some(search) = &mut self.search {
                        search.built(commit, code);
                    }
                }
                Task::Measure(order) => match self.results_of(&order)? {
                    Some(dataset) => self.take(order, dataset)?,
                    None => return Ok(Task::Measure(order)),
                },
                task => return Ok(task),
            }
        }
    }

    fn wanted(&self) -> Task {
        match self.search.as_ref().map(Search::need) {
            Some(Need::Build(commit)) => Task::Build(*commit),
            Some(Need::Measure(trial)) => Task::Measure(Order {
                commits: trial.commits.clone(),
                trial: Some(trial.clone()),
            }),
            Some(Need::Nothing(_)) => Task::Conclude,
            None => self.wanted_of_series(),
        }
    }

    /// Everything is built first. Then each code is measured once, all in one plan.
    fn wanted_of_series(&self) -> Task {
        let all = 0..self.charter.commits.len();
        if matches!(self.builds.get(&0), Some(Err(_))) || !self.steps.is_empty() {
            return Task::Conclude;
        }
        if let Some(commit) = all.clone().find(|it| !self.builds.contains_key(it)) {
            return Task::Build(commit);
        }
        let built = all.filter(|&commit| self.code_of(commit).is_some());
        match built
            .unique_by(|&commit| self.code_of(commit))
            .collect_vec()
        {
            commits if commits.len() > 1 => Task::Measure(Order {
                commits,
                trial: None,
            }),
            _ => Task::Conclude,
        }
    }

    /// Nothing, unless the next step's folder is finished.
    fn results_of(&self, order: &Order) -> Result<Option<Dataset>> {
        let path = self.layout.step(self.steps.len());
        if !Folder::is_at(&path) {
            return Ok(None);
        }
        let folder = Folder::open(&path)?;
        let names = order
            .commits
            .iter()
            .map(|&at| self.charter.commits[at].short());
        let boots = order.trial.as_ref().map(|trial| trial.boots);
        ensure!(
            folder.plan.variants.iter().map(|it| &*it.name).eq(names)
                && boots.is_none_or(|boots| boots == folder.plan.rounds()),
            "{} does not follow from the steps before it; move it and the later ones away",
            path.display()
        );
        let finished = folder.state()?.is_finished();
        finished
            .then(|| import::folder::dataset(&folder))
            .transpose()
    }

    fn take(&mut self, order: Order, dataset: Dataset) -> Result<()> {
        if let Some((search, trial)) = self.search.as_mut().zip(order.trial.as_ref()) {
            let analysis = analyse(&dataset, self.charter.margin)?;
            let mut figures = Figures::new();
            let judged = analysis.series.iter();
            for series in judged.filter(|it| it.key.primary && !it.key.artefact) {
                let earlier = self
                    .steps
                    .iter()
                    .filter_map(|step| step.primary_of(series.key.workload));
                if let Some(other) = earlier
                    .into_iter()
                    .find(|it| !series.key.metric.is_empty() && *it != series.key.metric)
                {
                    bail!(
                        "{} is judged by {} in {}, and was by {other}; see `xptibench report` of that folder",
                        series.key.workload,
                        series.key.metric,
                        self.layout.step(self.steps.len()).display()
                    );
                }
                let costs = (0..order.commits.len()).map(|column| series.log_costs(column));
                let by_commit = order.commits.iter().copied().zip(costs);
                figures.insert(series.key.workload.into(), by_commit.collect());
            }
            ensure!(
                !figures.is_empty(),
                "no workload of {} has a verdict to bisect on; `xptibench report` of that folder says why",
                self.layout.step(self.steps.len()).display()
            );
            search.measured(trial, figures);
        }
        self.steps.push(Step {
            folder: Layout::step_name(self.steps.len()),
            trial: order.trial,
            dataset,
        });
        Ok(())
    }

    pub fn last_step(&self) -> Result<Option<Folder>> {
        let last = self.steps.len().checked_sub(1);
        last.map(|index| Folder::open(&self.layout.step(index)))
            .transpose()
    }

    /// What a step that is about to begin is for.
    pub fn describe(&self, order: &Order, plan: &Plan) -> String {
        let slots = (0..plan.slots.len()).collect_vec();
        let (boots, time) = (
            slots.len(),
            roughly(plan.time_for(&slots, host::parallel_jobs(plan))),
        );
        let Some((search, trial)) = self.search.as_ref().zip(order.trial.as_ref()) else {
            let builds = order.commits.len();
            return format!("{builds} builds differ in code: {boots} boots, about {time}.");
        };
        let names = plan.variants.iter().map(|it| &it.name).join(" and ");
        let [low, high] = search.bracket();
        let what = match trial.purpose {
            Purpose::Ends => format!("do the ends, {names}, differ?"),
            Purpose::Middle => format!("{} commits are left; trying {names}.", high - low),
            Purpose::Confirm => format!("confirming with {names}."),
        };
        format!(
            "Step {}: {what} {boots} boots, about {time}.",
            self.steps.len() + 1
        )
    }

    pub fn conclusion(&self) -> Result<Conclusion> {
        let charter = &self.charter;
        let lab = charter.request.lab.then(|| "--lab".into());
        let commits = Commits {
            repository: &charter.repository,
            arguments: charter
                .template
                .arguments()
                .into_iter()
                .chain(lab)
                .collect(),
            all: &charter.commits,
            builds: &self.builds,
            steps: &self.steps,
            own_config: charter.config.is_some(),
            margin: charter.margin,
        };
        Ok(match &self.search {
            Some(search) => commits::bisection(&commits, search)?,
            None => commits::cover_letter(&commits)?,
        })
    }
}
