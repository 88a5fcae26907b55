//! The `workloads` list and the `[workload.NAME]` tables: parameters, sweeps and users' commands.

use std::collections::BTreeMap;
use std::path::Path;

use toml::de::DeValue;
use xptibench_workloads::{
    Better, Job, JobError, Size, UserCommand, Value, names, parameter_names,
};

use super::document::{NamedPath, Node, Result, Table, normal, suggest};

const MOST: usize = 500;
const COMMAND_KEYS: &[&str] = &[
    "command", "pattern", "metric", "unit", "better", "packages", "files", "seconds", "perf",
];

/// One workload, or one point of its sweep, as the matrix states it.
#[derive(Clone, Debug)]
pub struct WorkloadKeys {
    pub name: String,
    pub job: Job,
    /// The swept parameters: `groups=4`.
    pub point: Option<String>,
    pub files: Vec<NamedPath>,
}

pub fn read(
    matrix: &Table<'_>,
    base: &Path,
    size: Size,
    notes: &mut Vec<String>,
) -> Result<Vec<WorkloadKeys>> {
    let list = matrix.require("workloads", "[\"hackbench\", \"stress-ng-msg\"]")?;
    let tables = matrix.read("workload", |node| node.open_table())?;
    let tables = tables.map_or_else(Vec::new, |tables| tables.entries);
    let mut listed: Vec<String> = Vec::new();
    let mut workloads = Vec::new();
    for item in list.items() {
        let name = item.name()?;
        if listed.contains(&normal(name)) {
            return Err(item.error(format!("`{name}` is listed twice; use `repeats` for that")));
        }
        listed.push(normal(name));
        let table = tables
            .iter()
            .find(|table| normal(table.key) == normal(name));
        match (built_in(name), table) {
            (None, Some(table)) if has_command(table) => {
                workloads.push(user_command(name, *table, base)?)
            }
            (Some(name), table) => workloads.extend(points(name, item, table, size)?),
            (None, _) => return Err(unknown(item, name, &tables)),
        }
        if workloads.len() > MOST {
            return Err(too_many(item));
        }
    }
    if workloads.is_empty() {
        return Err(list.error("`workloads` is empty; `xptibench list` shows the choices"));
    }
    for table in tables
        .iter()
        .filter(|table| !listed.contains(&normal(table.key)))
    {
        if built_in(table.key).is_none() && !has_command(table) {
            return Err(unknown(*table, table.key, &[]));
        }
        notes.push(format!(
            "[workload.{0}] is not used, because `{0}` is not in `workloads`.",
            table.key
        ));
    }
    Ok(workloads)
}

fn built_in(name: &str) -> Option<&'static str> {
    names().into_iter().find(|known| *known == normal(name))
}

fn has_command(table: &Node<'_>) -> bool {
    (table.open_table()).is_ok_and(|table| table.get("command").is_some())
}

fn unknown(node: Node<'_>, name: &str, tables: &[Node<'_>]) -> super::MatrixError {
    let mut known = names();
    known.extend(tables.iter().filter(|t| has_command(t)).map(|t| t.key));
    node.error(format!(
        "unknown workload `{name}`; {}",
        suggest(name, &known)
    ))
}

fn too_many(node: Node<'_>) -> super::MatrixError {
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
    let mut points = vec![(Vec::new(), BTreeMap::new())];
    for key in keys {
        let Some(entry) = table.as_ref().and_then(|table| table.get(key)) else {
            continue;
        };
        let values = sweep(entry)?;
        if points.len() * values.len() > MOST {
            return Err(too_many(entry));
        }
        let mut longer = Vec::new();
        for point in &points {
            for value in &values {
                let (mut labels, mut parameters) = point.clone();
                if values.len() > 1 {
                    labels.push(format!("{key}={value}"));
                }
                parameters.insert(key.to_owned(), value.clone());
                longer.push((labels, parameters));
            }
        }
        points = longer;
    }
    let made = points.into_iter().map(|(labels, parameters)| {
        let job = Job::new(name, &parameters, size)
            .map_err(|error| at_its_key(&error, table.as_ref(), item))?;
        let point = (!labels.is_empty()).then(|| labels.join(","));
        let name = (point.as_ref()).map_or(name.to_owned(), |point| format!("{name}[{point}]"));
        Ok(WorkloadKeys {
            name,
            job,
            point,
            files: Vec::new(),
        })
    });
    made.collect()
}

fn sweep(entry: Node<'_>) -> Result<Vec<Value>> {
    let items = entry.items();
    if items.is_empty() || items.len() > MOST {
        return Err(entry.must_be(format!("a value, or a list of 1 to {MOST} values")));
    }
    let mut values: Vec<Value> = Vec::new();
    for item in items {
        let value = match (item.unsigned(), item.value) {
            (Some(number), _) => Value::Integer(number),
            (None, DeValue::Boolean(flag)) => Value::Flag(*flag),
            (None, DeValue::String(text)) => Value::Text(text.to_string()),
            _ => return Err(item.must_be("a whole number of 0 or more, true, false or text")),
        };
        if values
            .iter()
            .any(|other| other.to_string() == value.to_string())
        {
            return Err(item.error(format!("`{}` lists {value} twice; keep one", item.key)));
        }
        values.push(value);
    }
    Ok(values)
}

fn user_command(name: &str, node: Node<'_>, base: &Path) -> Result<WorkloadKeys> {
    let table = node.table(COMMAND_KEYS)?;
    let directions = [("higher", Better::Higher), ("lower", Better::Lower)];
    let packages = table
        .get("packages")
        .map_or_else(Vec::new, |list| list.items());
    let own = UserCommand {
        command: table.require("command", "\"...\"")?.string()?.to_owned(),
        pattern: (table.require("pattern", "'took ([0-9.]+) s'")?.string()?).to_owned(),
        metric: (table
            .read("metric", |node| node.name())?
            .unwrap_or("result"))
        .to_owned(),
        unit: table.require("unit", "\"s\"")?.name()?.to_owned(),
        better: table.require("better", "\"lower\"")?.choice(&directions)?,
        packages: (packages.iter())
            .map(|package| package.name().map(str::to_owned))
            .collect::<Result<_>>()?,
        seconds: (table.read("seconds", |node| node.number(1..=86_400))?).map_or(60, u64::from),
    };
    let files = table
        .get("files")
        .map_or_else(Vec::new, |list| list.items());
    let files: Vec<NamedPath> = files
        .iter()
        .map(|item| item.path(base))
        .collect::<Result<_>>()?;
    let perf = table.read("perf", |node| {
        node.value
            .as_bool()
            .ok_or_else(|| node.must_be("true or false"))
    })?;
    let job = Job::user_command(name, own)
        .map(|job| job.with_perf(perf == Some(true)))
        .and_then(|job| job.with_files(files.iter().map(|file| file.path.clone()).collect()))
        .map_err(|error| at_its_key(&error, Some(&table), node))?;
    Ok(WorkloadKeys {
        name: name.to_owned(),
        job,
        point: None,
        files,
    })
}

fn at_its_key(error: &JobError, table: Option<&Table<'_>>, or: Node<'_>) -> super::MatrixError {
    let key = table
        .zip(error.parameter())
        .and_then(|(table, key)| table.get(key));
    key.unwrap_or(or).error(error)
}
