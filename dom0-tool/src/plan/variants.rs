//! The `[[variant]]` tables, or the `[cross]` table that stands for them.

use std::path::{Path, PathBuf};

use super::document::{Node, Result, Table, normal};
use super::{Counters, Guest, GuestType, Hypervisor, Options, Variant};
use crate::xen::{Build, toolset};

const MOST: usize = 64;
const KEYS: &[&str] = &[
    "name",
    "xen",
    "linux",
    "dom0",
    "hypervisor",
    "tools",
    "guest",
    "counters",
];

pub fn read(matrix: &Table<'_>, guest: &Guest, base: &Path) -> Result<Vec<Variant>> {
    let made = match (matrix.get("variant"), matrix.get("cross")) {
        (Some(_), Some(cross)) => {
            return Err(cross.error("[cross] stands in place of [[variant]]; keep one of them"));
        }
        (Some(list), None) if list.items().len() > MOST => return Err(too_many(list)),
        (Some(list), None) => (list.items().into_iter())
            .map(|node| Ok((node, listed(node, guest, base)?)))
            .collect::<Result<_>>()?,
        (None, Some(cross)) => crossed(cross, guest)?,
        (None, None) => Vec::new(),
    };
    if made.len() < 2 {
        return Err(matrix.node.error(
            "a comparison needs two variants or more; add [[variant]] tables, \
             each with a `name` and its `xen` options",
        ));
    }
    let mut variants: Vec<Variant> = Vec::new();
    for (node, variant) in made {
        let name = &variant.name;
        if variants
            .iter()
            .any(|other| normal(&other.name) == normal(name))
        {
            return Err(node.error(format!("two variants are named `{name}`; rename one")));
        }
        check_guest(&variant).map_err(|why| node.error(format!("variant `{name}`: {why}")))?;
        let is_plain = |variant: &Variant| variant.guest.kind == GuestType::None;
        if variants
            .first()
            .is_some_and(|first| is_plain(first) != is_plain(&variant))
        {
            return Err(node.error(
                "type = \"none\" must hold for every variant or for none; make two matrices",
            ));
        }
        variants.push(variant);
    }
    Ok(variants)
}

fn too_many(node: Node<'_>) -> super::MatrixError {
    node.error(format!("a matrix holds at most {MOST} variants; split it"))
}

fn listed(node: Node<'_>, guest: &Guest, base: &Path) -> Result<Variant> {
    let table = node.table(KEYS)?;
    let mut variant = Variant::named(table.require("name", "\"xpti-on\"")?.name()?, guest);
    if let Some(overrides) = table.get("guest") {
        variant.guest = guest.with(overrides, base)?;
    }
    for key in OPTION_KEYS {
        table.read(key, |node| append(&mut variant, node))?;
    }
    variant.counters = table.read("counters", |node| node.choice(&Counters::NAMES))?;
    variant.hypervisor = table.read("hypervisor", |node| {
        let file = existing_file(node, base)?;
        let build = Build::read(&file).map_err(|error| node.error(format!("{error:#}")))?;
        Ok(Hypervisor { file, build })
    })?;
    variant.tools = table.read("tools", |node| {
        let folder = base.join(node.string()?);
        toolset::Toolset::find(&folder).map_err(|error| node.error(format!("{error:#}")))?;
        Ok(folder)
    })?;
    Ok(variant)
}

const OPTION_KEYS: [&str; 3] = ["xen", "dom0", "linux"];

/// Adds the options under one of `OPTION_KEYS` to the variant.
fn append(variant: &mut Variant, node: Node<'_>) -> Result<()> {
    let target = match normal(node.key).as_str() {
        "xen" => &mut variant.xen,
        "dom0" => &mut variant.dom0,
        _ => &mut variant.guest.linux,
    };
    *target = options(node, target)?;
    Ok(())
}

/// Every combination, the first list changing slowest. A variant is named by its options.
fn crossed<'a>(node: Node<'a>, guest: &Guest) -> Result<Vec<(Node<'a>, Variant)>> {
    let mut variants = vec![Variant::named("", guest)];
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
    Ok(variants
        .into_iter()
        .map(|variant| (node, variant))
        .collect())
}

fn check_guest(variant: &Variant) -> std::result::Result<(), &'static str> {
    let guest = &variant.guest;
    let uses_xen = !variant.xen.is_empty()
        || !variant.dom0.is_empty()
        || variant.hypervisor.is_some()
        || variant.tools.is_some();
    if guest.kind == GuestType::None
        && (uses_xen || guest.count > 1 || guest.cpus.is_some() || guest.config.is_some())
    {
        return Err(
            "with type = \"none\" there is no Xen and no guest; a variant can set `linux` and `kernel`",
        );
    }
    if guest.kind == GuestType::Pv && guest.linux.values("pti").last() == Some("on") {
        return Err("Linux ignores `pti=on` in a PV guest; give the guest type = \"pvh\"");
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

pub fn existing_file(node: Node<'_>, base: &Path) -> Result<PathBuf> {
    let file = base.join(node.string()?);
    if !file.is_file() {
        return Err(node.error(format!(
            "the {} file {} does not exist; paths start at the matrix file's folder",
            normal(node.key),
            file.display()
        )));
    }
    Ok(file)
}
