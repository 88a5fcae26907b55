//! The `[[variant]]` tables, or the `[cross]` or `[mitigations]` table that stands for them.

use std::path::Path;

use super::document::{NamedPath, Node, Place, Result, Table, normal};
use super::{Counters, GuestKeys, LAB_KEYS, Platform, Revision, suggest};
use crate::xen::{BuiltFrom, Mitigations, Options};
use xptibench_workloads::Size;

const MOST: usize = super::Matrix::MOST_VARIANTS;
const KEYS: &[&str] = &[
    "name",
    "xen",
    "linux",
    "dom0",
    "hypervisor",
    "rev",
    "tools",
    "guest",
    "counters",
];

/// One variant as the matrix states it.
#[derive(Clone, Debug)]
pub struct VariantKeys {
    pub place: Place,
    pub name: String,
    pub xen: Options,
    /// For dom0's kernel.
    pub dom0: Options,
    pub hypervisor: Option<NamedPath>,
    /// Building it fills in `hypervisor` and `built_from`, and `tools` if they are needed.
    pub rev: Option<Revision>,
    pub built_from: Option<BuiltFrom>,
    pub tools: Option<NamedPath>,
    pub guest: GuestKeys,
    /// In place of the matrix's.
    pub counters: Option<Counters>,
    /// Under `[cross]`: its choice from each list.
    pub choices: Vec<String>,
}

/// The `[mitigations]` table.
#[derive(Clone, Debug)]
pub struct MitigationKeys {
    /// Those to leave out, if not all that are in force.
    pub only: Option<Vec<&'static str>>,
}

impl MitigationKeys {
    pub(super) fn read(node: Node<'_>) -> Result<Self> {
        let known: Vec<_> = Mitigations::known_names()
            .into_iter()
            .map(|name| (name, name))
            .collect();
        let only = |list: Node<'_>| {
            list.items()
                .iter()
                .map(|item| item.choice(&known))
                .collect()
        };
        Ok(Self {
            only: node.table(&["only"])?.read("only", only)?,
        })
    }
}

impl VariantKeys {
    /// What every variant starts from.
    fn common(matrix: &Table<'_>, guest: &GuestKeys, base: &Path, size: Size) -> Result<Self> {
        let lab = matrix.read("lab", |node| node.table(LAB_KEYS))?;
        let in_lab = lab
            .and_then(|lab| lab.get("xen"))
            .map(|node| options(node, &Options::default()))
            .transpose()?;
        let first = in_lab.filter(|_| size == Size::Lab).unwrap_or_default();
        Ok(Self {
            place: matrix.node.place,
            name: String::new(),
            xen: matrix
                .read("xen", |node| options(node, &first))?
                .unwrap_or(first),
            dom0: Options::default(),
            hypervisor: None,
            rev: None,
            built_from: None,
            tools: matrix.read("tools", |node| node.path(base))?,
            guest: guest.clone(),
            counters: None,
            choices: Vec::new(),
        })
    }

    fn named(&self, name: &str, node: Node<'_>) -> Self {
        Self {
            place: node.place,
            name: name.to_owned(),
            ..self.clone()
        }
    }
}

pub fn read(
    matrix: &Table<'_>,
    guest: &GuestKeys,
    base: &Path,
    size: Size,
) -> Result<Vec<VariantKeys>> {
    let common = VariantKeys::common(matrix, guest, base, size)?;
    let made = match ["variant", "cross", "mitigations"].map(|key| matrix.get(key)) {
        [Some(list), None, None] if list.items().len() > MOST => return Err(too_many(list)),
        [Some(list), None, None] => (list.items().into_iter())
            .map(|node| listed(node, &common, base))
            .collect::<Result<_>>()?,
        [None, Some(cross), None] => crossed(cross, &common)?,
        [None, None, Some(node)] if guest.platform == Platform::PlainLinux => {
            return Err(node.error("[mitigations] are Xen's, and with type = \"none\" there is no Xen; remove one of them"));
        }
        [None, None, Some(node)] => vec![common.named("baseline", node)],
        [None, None, None] => Vec::new(),
        [.., Some(node)] => {
            return Err(node.error(
                "[mitigations] stands in place of [[variant]] and [cross]; keep one of them",
            ));
        }
        [_, Some(cross), None] => {
            return Err(cross.error("[cross] stands in place of [[variant]]; keep one of them"));
        }
    };
    if made.is_empty() {
        return Err(matrix.node.error(
            "a comparison needs two variants or more; add [[variant]] tables, \
             each with a `name` and its `xen` options",
        ));
    }
    let mut variants: Vec<VariantKeys> = Vec::new();
    for variant in made {
        let node = matrix.node.at(variant.place);
        let name = &variant.name;
        if variants
            .iter()
            .any(|other| normal(&other.name) == normal(name))
        {
            return Err(node.error(format!("two variants are named `{name}`; rename one")));
        }
        check_guest(&variant).map_err(|why| node.error(format!("variant `{name}`: {why}")))?;
        if variants
            .first()
            .is_some_and(|first| first.guest.platform != variant.guest.platform)
        {
            return Err(node.error(
                "type = \"none\" must hold for every variant or for none; make two matrices",
            ));
        }
        variants.push(variant);
    }
    Ok(variants)
}

/// The variant that each commit of a range is given. The matrix need not have any.
pub fn template(
    matrix: &Table<'_>,
    guest: &GuestKeys,
    base: &Path,
    size: Size,
    name: Option<&str>,
) -> Result<VariantKeys> {
    if let Some(node) = matrix.get("mitigations") {
        return Err(
            node.error("commits are compared under one set of options; remove [mitigations]")
        );
    }
    let mut all = match matrix.get("variant").or(matrix.get("cross")) {
        Some(_) => read(matrix, guest, base, size)?,
        None => vec![VariantKeys::common(matrix, guest, base, size)?.named("xen", matrix.node)],
    };
    if all[0].guest.platform == Platform::PlainLinux {
        return Err(matrix
            .node
            .error("with type = \"none\" there is no Xen to build; use another matrix"));
    }
    let names: Vec<String> = all.iter().map(|variant| variant.name.clone()).collect();
    all.retain(|variant| name.is_none_or(|name| normal(name) == normal(&variant.name)));
    match (&all[..], name) {
        ([only], _) => Ok(VariantKeys {
            hypervisor: None,
            rev: Some(Revision {
                name: String::new(),
                place: only.place,
            }),
            ..only.clone()
        }),
        (_, Some(name)) => Err(matrix.node.error(format!(
            "it has no variant `{name}`; {}",
            suggest(name, &names)
        ))),
        (_, None) => Err(matrix.node.error(format!(
            "it has several variants; choose one with --variant, from {}",
            names.join(", ")
        ))),
    }
}

fn too_many(node: Node<'_>) -> super::MatrixError {
    node.error(format!("a matrix holds at most {MOST} variants; split it"))
}

fn listed(node: Node<'_>, common: &VariantKeys, base: &Path) -> Result<VariantKeys> {
    let table = node.table(KEYS)?;
    let mut variant = common.named(table.require("name", "\"xpti-on\"")?.name()?, node);
    if let Some(overrides) = table.get("guest") {
        variant.guest = common.guest.with(overrides, base)?;
    }
    for key in OPTION_KEYS {
        table.read(key, |node| append(&mut variant, node))?;
    }
    variant.counters = table.read("counters", |node| node.choice(&Counters::NAMES))?;
    variant.hypervisor = table.read("hypervisor", |node| node.path(base))?;
    variant.rev = table.read("rev", Revision::read)?;
    if variant.rev.is_some() && variant.hypervisor.is_some() {
        return Err(node.error("`rev` stands in place of `hypervisor`; keep one of them"));
    }
    variant.tools = table
        .read("tools", |node| node.path(base))?
        .or(variant.tools);
    Ok(variant)
}

const OPTION_KEYS: [&str; 3] = ["xen", "dom0", "linux"];

/// Adds the options under one of `OPTION_KEYS` to the variant.
fn append(variant: &mut VariantKeys, node: Node<'_>) -> Result<()> {
    let target = match normal(node.key).as_str() {
        "xen" => &mut variant.xen,
        "dom0" => &mut variant.dom0,
        _ => &mut variant.guest.linux,
    };
    *target = options(node, target)?;
    Ok(())
}

/// Every combination, the first list changing slowest. A variant is named by its options.
fn crossed(node: Node<'_>, common: &VariantKeys) -> Result<Vec<VariantKeys>> {
    let mut variants = vec![common.named("", node)];
    for entry in node.table(&OPTION_KEYS)?.entries {
        let items = entry.items();
        let nested = items.iter().any(|item| item.value.is_array());
        for axis in if nested { items } else { vec![entry] } {
            let choices = axis.items();
            if variants.len() * choices.len() > MOST {
                return Err(too_many(axis));
            }
            let mut longer = Vec::new();
            for variant in &variants {
                for &choice in &choices {
                    let mut variant = variant.clone();
                    append(&mut variant, choice)?;
                    let words = options(choice, &Options::default())?;
                    variant.name = format!("{} {words}", variant.name).trim().to_owned();
                    variant.choices.push(words.to_string());
                    longer.push(variant);
                }
            }
            variants = longer;
        }
    }
    for unnamed in variants
        .iter_mut()
        .filter(|variant| variant.name.is_empty())
    {
        unnamed.name = "default".into();
    }
    Ok(variants)
}

fn check_guest(variant: &VariantKeys) -> std::result::Result<(), &'static str> {
    let guest = &variant.guest;
    let uses_xen = !variant.xen.is_empty()
        || !variant.dom0.is_empty()
        || variant.hypervisor.is_some()
        || variant.rev.is_some()
        || variant.tools.is_some();
    if guest.platform == Platform::PlainLinux
        && (uses_xen || guest.has_copies() || guest.cpus.is_some() || guest.config.is_some())
    {
        return Err(
            "with type = \"none\" there is no Xen and no guest; a variant can set `linux` and `kernel`",
        );
    }
    if guest.config.is_some() && (guest.kernel.is_some() || !guest.linux.is_empty()) {
        return Err(
            "a guest with its own `config` takes its kernel and options from there; \
                    remove `kernel` and `linux`, or give each variant a config",
        );
    }
    Ok(())
}

/// `earlier`, followed by the options in a string or a list of strings.
pub fn options(node: Node<'_>, earlier: &Options) -> Result<Options> {
    node.items().iter().try_fold(earlier.clone(), |all, item| {
        Options::try_from(item.string()?.to_owned())
            .and_then(|more| all.and(&more))
            .map_err(|error| item.error(error))
    })
}
