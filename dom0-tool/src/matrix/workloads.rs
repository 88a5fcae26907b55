//! The `workloads` list and the `[workload.NAME]` tables: parameters and sweeps.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use toml::de::DeValue;
use xptibench_workloads::{Job, JobError, Size, Value, names, parameter_names};

use super::document::{NamedPath, Node, Result, Table, normal, suggest};
use super::{MatrixError, own};

const MOST: usize = 500;

/// One workload, or one point of its sweep, as the matrix states it.
#[derive(Clone, Debug)]
pub struct WorkloadKeys {
    pub name: String,
    pub job: Job,
    /// The swept parameters: `groups=4`.
    pub point: Option<String>,
    pub files: Vec<NamedPath>,
}

impl WorkloadKeys {
    pub(super) fn new(job: Job, point: Option<String>, files: Vec<NamedPath>) -> Self {
        let family = job.workload();
        Self {
            name: (point.as_ref()).map_or(family.to_owned(), |point| format!("{family}[{point}]")),
            job,
            point,
            files,
        }
    }
}

/// The `[workload.NAME]` tables, and which of them have been asked for.
pub struct Definitions<'a> {
    tables: Vec<Node<'a>>,
    used: Vec<String>,
    base: &'a Path,
    size: Size,
}

impl<'a> Definitions<'a> {
    pub fn read(matrix: &Table<'a>, base: &'a Path, size: Size) -> Result<Self> {
        let tables = matrix.read("workload", |node| node.open_table())?;
        Ok(Self {
            tables: tables.map_or_else(Vec::new, |tables| tables.entries),
            used: Vec::new(),
            base,
            size,
        })
    }

    pub fn listed(&mut self, matrix: &Table<'_>) -> Result<Vec<WorkloadKeys>> {
        let list = matrix.require("workloads", "[\"hackbench\", \"stress-ng-msg\"]")?;
        let mut workloads = Vec::new();
        for item in list.items() {
            let name = item.name()?;
            if self.used.contains(&normal(name)) {
                return Err(item.error(format!("`{name}` is listed twice; use `repeats` for that")));
            }
            workloads.extend(self.points(item)?);
            if workloads.len() > MOST {
                return Err(too_many(item));
            }
        }
        if workloads.is_empty() {
            return Err(list.error("`workloads` is empty; `xptibench list` shows the choices"));
        }
        Ok(workloads)
    }

    /// Of the workload that `item` names.
    pub fn points(&mut self, item: Node<'_>) -> Result<Vec<WorkloadKeys>> {
        let name = item.name()?;
        self.used.push(normal(name));
        let table = self.tables.iter().find(|it| normal(it.key) == normal(name));
        match (built_in(name), table) {
            (None, Some(table)) if is_own(table) => own::points(name, *table, self.base, self.size),
            (Some(name), table) => points(name, item, table, self.size),
            (None, _) => Err(unknown(item, name, &self.tables)),
        }
    }

    /// A sentence for each table that nothing has asked for.
    pub fn unused(&self) -> Result<Vec<String>> {
        let unused = self
            .tables
            .iter()
            .filter(|it| !self.used.contains(&normal(it.key)));
        let note = |table: &Node<'_>| match built_in(table.key).is_some() || is_own(table) {
            true => Ok(format!(
                "[workload.{0}] is not used, because `{0}` is not in `workloads`.",
                table.key
            )),
            false => Err(unknown(*table, table.key, &[])),
        };
        unused.map(note).collect()
    }
}

fn built_in(name: &str) -> Option<&'static str> {
    names().into_iter().find(|known| *known == normal(name))
}

fn is_own(table: &Node<'_>) -> bool {
    let has_script = |table: Table<'_>| {
        ["command", "setup", "server"]
            .iter()
            .any(|key| table.get(key).is_some())
    };
    table.open_table().is_ok_and(has_script)
}

fn unknown(node: Node<'_>, name: &str, tables: &[Node<'_>]) -> MatrixError {
    let mut known = names();
    known.extend(tables.iter().filter(|t| is_own(t)).map(|t| t.key));
    node.error(format!(
        "unknown workload `{name}`; {}",
        suggest(name, &known)
    ))
}

fn too_many(node: Node<'_>) -> MatrixError {
    node.error(format!(
        "a matrix holds at most {MOST} workloads, counting each point of a sweep; split it"
    ))
}

/// One workload for each combination of the swept parameters.
fn points(
    name: &'static str,
    item: Node<'_>,
    table: Option<&Node<'_>>,
    size: Size,
) -> Result<Vec<WorkloadKeys>> {
    let keys = parameter_names(name);
    let table = table.map(|node| node.table(&keys)).transpose()?;
    let given = keys
        .into_iter()
        .filter_map(|key| Some((key, table.as_ref()?.get(key)?)));
    let lists = given.map(|(key, entry)| Ok((key, entry, sweep(entry, value)?)));
    let made = combinations(lists)?.into_iter().map(|(point, parameters)| {
        let job = Job::new(name, &parameters, size)
            .map_err(|error| at_its_key(&error, table.as_ref(), item))?;
        Ok(WorkloadKeys::new(job, point, Vec::new()))
    });
    made.collect()
}

fn value(item: Node<'_>) -> Result<Value> {
    match (item.unsigned(), item.value) {
        (Some(number), _) => Ok(Value::Integer(number)),
        (None, DeValue::Boolean(flag)) => Ok(Value::Flag(*flag)),
        (None, DeValue::String(text)) => Ok(Value::Text(text.to_string())),
        _ => Err(item.must_be("a whole number of 0 or more, true, false or text")),
    }
}

/// A point's name, if anything is swept, and its value for every key.
type Point<V> = (Option<String>, BTreeMap<String, V>);

/// `lists` has each key, its place and its values.
pub(super) fn combinations<'a, V: Clone + Display>(
    lists: impl Iterator<Item = Result<(&'a str, Node<'a>, Vec<V>)>>,
) -> Result<Vec<Point<V>>> {
    let mut points: Vec<Point<V>> = vec![Point::default()];
    for list in lists {
        let (key, entry, values) = list?;
        if points.len() * values.len() > MOST {
            return Err(too_many(entry));
        }
        let with = |(mut point, mut parameters): Point<V>, value: &V| {
            if values.len() > 1 {
                let earlier = point.map(|point| point + ",").unwrap_or_default();
                point = Some(format!("{earlier}{key}={value}"));
            }
            parameters.insert(key.to_owned(), value.clone());
            (point, parameters)
        };
        let longer = |point: Point<V>| values.iter().map(move |value| with(point.clone(), value));
        points = points.into_iter().flat_map(longer).collect();
    }
    Ok(points)
}

pub(super) fn sweep<V: Display>(
    entry: Node<'_>,
    read: fn(Node<'_>) -> Result<V>,
) -> Result<Vec<V>> {
    let items = entry.items();
    if items.is_empty() || items.len() > MOST {
        return Err(entry.must_be(format!("a value, or a list of 1 to {MOST} values")));
    }
    let mut values: Vec<V> = Vec::new();
    for &item in &items {
        let value = read(item)?;
        let shown = value.to_string();
        if values
            .iter()
            .any(|other| other.to_string().trim() == shown.trim())
        {
            return Err(item.error(format!("`{}` lists {value} twice; keep one", item.key)));
        }
        // It becomes part of a workload's name.
        if items.len() > 1
            && (shown.contains(',') || !shown.is_empty() && item.check_name(&shown).is_err())
        {
            return Err(item
                .error("a swept value must be one line of at most 100 characters, with no comma"));
        }
        values.push(value);
    }
    Ok(values)
}

pub(super) fn at_its_key(error: &JobError, table: Option<&Table<'_>>, or: Node<'_>) -> MatrixError {
    let key = table
        .zip(error.parameter())
        .and_then(|(table, key)| table.get(key));
    key.unwrap_or(or).error(error)
}
