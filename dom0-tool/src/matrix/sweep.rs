//! Expands sweeps. A workload parameter with a list of values gives one workload, called a point,
//! for each value. Built-in and user-defined workloads share this code.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;

use xptibench_workloads::{Job, JobError};

use super::document::{MatrixError, NamedPath, Result, TomlNode, TomlTable};

pub const MAX_WORKLOADS: usize = 500;

/// One workload, or one point of its sweep, as the matrix describes it.
#[derive(Clone, Debug)]
pub struct WorkloadKeys {
    pub name: String,
    pub job: Job,
    /// The values of the swept parameters, such as `groups=4`.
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

/// A point's name, which is `None` if nothing is swept, and its value for every parameter.
type SweepPoint<V> = (Option<String>, BTreeMap<String, V>);

/// Returns every combination of the parameters' values. Each parameter is given as its name and
/// its TOML entry, and `read` parses one value.
pub fn combinations<'a, V: Clone + Display>(
    parameters: impl Iterator<Item = (&'a str, TomlNode<'a>)>,
    read: fn(TomlNode<'_>) -> Result<V>,
) -> Result<Vec<SweepPoint<V>>> {
    let mut points: Vec<SweepPoint<V>> = vec![SweepPoint::default()];
    for (key, entry) in parameters {
        let values = read_values(entry, read)?;
        if points.len() * values.len() > MAX_WORKLOADS {
            return Err(too_many(entry));
        }
        let extend = |((mut name, mut parameters), value): (SweepPoint<V>, &V)| {
            if values.len() > 1 {
                let earlier = name.map(|name| name + ",").unwrap_or_default();
                name = Some(format!("{earlier}{key}={value}"));
            }
            parameters.insert(key.to_owned(), value.clone());
            (name, parameters)
        };
        points = itertools::iproduct!(points, &values).map(extend).collect();
    }
    Ok(points)
}

/// Reads one parameter's value or list of values.
fn read_values<V: Display>(
    entry: TomlNode<'_>,
    read: fn(TomlNode<'_>) -> Result<V>,
) -> Result<Vec<V>> {
    let items = entry.items();
    if items.is_empty() || items.len() > MAX_WORKLOADS {
        return Err(entry.must_be(format!("a value, or a list of 1 to {MAX_WORKLOADS} values")));
    }
    let (mut values, mut seen) = (Vec::new(), HashSet::new());
    for &item in &items {
        let value = read(item)?;
        let shown = value.to_string();
        if !seen.insert(shown.trim().to_owned()) {
            return Err(item.error(format!("`{}` lists {value} twice; keep one", item.key)));
        }
        // A swept value becomes part of the workload's name.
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

pub fn too_many(node: TomlNode<'_>) -> MatrixError {
    node.error(format!(
        "a matrix holds at most {MAX_WORKLOADS} workloads, counting each point of a sweep; split it"
    ))
}

/// Reports a job's error on the line of the parameter that caused it, or else at `fallback`.
pub fn error_at_key(
    error: &JobError,
    table: Option<&TomlTable<'_>>,
    fallback: TomlNode<'_>,
) -> MatrixError {
    let key = error.parameter().and_then(|key| table?.get(key));
    key.unwrap_or(fallback).error(error)
}
